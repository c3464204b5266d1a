"""Builds a pointwise model for a problem, under any recipe."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.models.ansatz import Ansatz
from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.module_checks import build_module_ansatz
from pinn_runner.models.network import Network
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.taylor import compute_downward_closure
from pinn_runner.solvers.collocation.models import NetworkSettings
from pinn_runner.solvers.collocation.module_settings import ModuleSettings, create_baseline


def get_function_bounds(problem: Problem, function: UnknownFunction) -> np.ndarray:
    """[2, transverse axes]: the box on which `function` is represented. Under PT symmetry it is symmetric about 0."""
    bounds = problem.bounds[:, :-1]
    return np.abs(bounds).max(0) * [[-1], [1]] if function.is_pt_symmetric else bounds


def build_network_model(
    settings: NetworkSettings,
    problem: Problem,
    scales: Scales,
    radii: list[float],
    is_centered: bool,
    template: Tensor,
    function_radii: list[float] | None = None,
) -> PointwiseModel:
    """The field's network, with each unknown function as further outputs or as a network for each of its parts.

    An input is divided by its radius, after subtracting the domain's center if `is_centered`. `function_radii` defaults
    to half the width of each function's bounds.
    """
    assert settings.width and settings.depth and settings.activation
    layer_options = (settings.activation, settings.layers == "binary")
    output_scales = []
    function_models = {}
    for function in problem.functions:
        scale, bounds = scales.functions[function.name], get_function_bounds(problem, function)
        part_scales = [scale, 0.0 if function.is_real else scale]
        if settings.has_function_networks:
            assert settings.v_width
            function_models[function.name] = Network(
                (bounds.mean(0) if is_centered else np.zeros(bounds.shape[1])).tolist(),
                function_radii or (np.ptp(bounds, axis=0) / 2).tolist(),
                part_scales,
                settings.v_width,
                settings.v_depth or settings.depth,
                *layer_options,
                copies=function.part_count,
            )
        else:
            output_scales += part_scales
    center = (problem.bounds.mean(0) if is_centered else np.zeros(len(radii))).tolist()
    network = Network(
        center, radii, [scales.amplitude] * 2 + output_scales, settings.width, settings.depth, *layer_options
    )
    return assemble_model(network, function_models, problem, scales, template)


def build_module_model(
    settings: ModuleSettings,
    problem: Problem,
    scales: Scales,
    template: Tensor,
    sizes: Mapping[str, int],
    function_sizes: Mapping[str, int],
    splines: Mapping[str, Ansatz] | None = None,
) -> PointwiseModel:
    """With the modules' own initial weights. Without model.potential_network, a function is its spline, or an MLP."""
    orders = compute_downward_closure(
        [
            (0,) * len(problem.domain),
            *(d.order for d in (problem.equation.derivatives.values() if problem.equation else ())),
        ]
    )
    network = settings.resolve_network(settings.network, **sizes)
    field_model = build_module_ansatz(
        network, "model.network", problem.bounds, [scales.amplitude] * 2, orders, settings.seed, template
    )
    function_models = dict(splines or {})
    for index, function in enumerate(problem.functions if settings.potential_network or splines is None else (), 1):
        scale, bounds = scales.functions[function.name], get_function_bounds(problem, function)
        function_models[function.name] = build_module_ansatz(
            settings.resolve_network(settings.potential_network or create_baseline("mlp"), **function_sizes),
            "model.potential_network",
            bounds,
            [scale, 0.0 if function.is_real else scale],
            ((0,) * bounds.shape[1],),
            settings.seed + index,
            template,
        )
    model = assemble_model(field_model, function_models, problem, scales, template)
    for name, ansatz in model.ansatzes.items():
        if isinstance(ansatz, ModuleAnsatz):
            model.weight_blocks[name].copy_(ansatz.function.get_initial_weights())
    return model


def assemble_model(
    field_model: Ansatz, function_models: Mapping[str, Ansatz], problem: Problem, scales: Scales, template: Tensor
) -> PointwiseModel:
    """The ansatzes' weights are zero, and the scaled coefficients are one."""
    (field,) = problem.equation.fields if problem.equation else ("field",)
    size = field_model.size + sum(ansatz.size for ansatz in function_models.values())
    return PointwiseModel(
        field_model,
        (field, *(function.name for function in problem.functions if function.name not in function_models)),
        torch.cat([template.new_zeros(size), template.new_ones(len(scales.coefficients))]),
        dict(function_models),
        tuple(f.name for f in problem.functions if f.is_pt_symmetric and f.name in function_models),
        scales.coefficients,
        float(problem.time_range[0]),
    )
