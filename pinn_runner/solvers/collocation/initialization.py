"""The initial model and damping of a fit of the fast recipe."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.ansatz import to_tensor
from pinn_runner.models.network import Network
from pinn_runner.models.pointwise import COEFFICIENT_BLOCK, FIELD_BLOCK, PointwiseModel
from pinn_runner.models.spline import TensorSpline
from pinn_runner.numerics.memory import require_memory
from pinn_runner.observations.operators import to_parts
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.model_factory import assemble_model, build_module_model, build_network_model
from pinn_runner.solvers.collocation.models import NORMAL_MATRIX_BYTES
from pinn_runner.solvers.collocation.module_settings import ModuleSettings
from pinn_runner.solvers.collocation.sizing import ModelSize, NetworkSize, NetworkSizer, SplineSize


@dataclass(frozen=True)
class _InitializationOptions:
    """All are heuristic, and affect the number of steps to convergence."""

    sample_count: int = 300  # on which a network's output layer is fitted and its initial error is measured
    ridge: float = 1e-2  # keeps the output weights small, so that a step can still change the hidden layers
    network_damping: float = 0.1  # times the fraction of the field's power that the network does not explain
    spline_damping: float = 1e-9  # a spline starts near its solution


_OPTIONS = _InitializationOptions()


def create_initial_fit(
    context: CollocationContext, size: ModelSize, previous: PointwiseModel | None = None
) -> CollocationFit:
    """Splines interpolate the `previous` model or the regression spline. Networks keep only its coefficients."""
    if isinstance(size, SplineSize):
        model, damping = _create_splines(context, size, previous), _OPTIONS.spline_damping
    else:
        model, damping = _create_networks(context, size)
    estimates = previous.coefficients if previous else context.statistics.coefficients
    scaled = [estimates[name] / scale for name, scale in model.coefficient_scales.items()]
    model.weight_blocks[COEFFICIENT_BLOCK].copy_(model.weights.new_tensor(scaled))
    return CollocationFit(model, size, context.strategy.initial_noise, context.training_spline.fitted_values, damping)


def _create_splines(context: CollocationContext, size: SplineSize, previous: PointwiseModel | None) -> PointwiseModel:
    low, high = context.problem.bounds.tolist()
    field_model = TensorSpline(low, high, size.intervals, size.degree, context.scales.amplitude)
    splines = {function.name: context.build_nodal_spline(function, size) for function in context.problem.functions}
    model = assemble_model(field_model, splines, context.problem, context.scales, context.template)
    weights = {
        FIELD_BLOCK: field_model.interpolate(previous.evaluate_field if previous else context.training_spline.spline)
    }
    if previous:
        weights |= {
            name: spline.interpolate(partial(previous.evaluate_function, name)) for name, spline in splines.items()
        }
    for name, values in weights.items():
        model.weight_blocks[name].copy_(torch.from_numpy(values))
    return model


def _create_networks(context: CollocationContext, size: NetworkSize) -> tuple[PointwiseModel, float]:
    """The model and its damping."""
    sizer, problem = context.sizer, context.problem
    assert isinstance(sizer, NetworkSizer)
    settings = sizer.get_settings(size)
    node_count = max((len(context.build_nodal_spline(f, size).nodes) for f in problem.functions), default=0)
    settings.v_width = settings.v_width or 4 * ceil(max(12, node_count / (6 if size.has_2d_function else 2)) / 4)
    if isinstance(settings, ModuleSettings):
        splines = {function.name: context.build_nodal_spline(function, size) for function in problem.functions}
        function_sizes = {"width": settings.v_width, "depth": 2}
        model = build_module_model(settings, problem, context.scales, context.template, {}, function_sizes, splines)
        require_memory({"model.network": NORMAL_MATRIX_BYTES * len(model.weights) ** 2})
        return model, _OPTIONS.network_damping
    # Weight decay favors slopes of order one in the inputs, so the domain is then mapped to [-3, 3].
    radii = np.ptp(problem.bounds, axis=0) / (6 if sizer.uses_weight_decay else 2)
    model = build_network_model(settings, problem, context.scales, radii.tolist(), True, context.template)
    rng = np.random.default_rng([settings.seed, 1, size.width])
    frequencies = [
        settings.omega or (max(0.7, 0.25 * k) if sizer.uses_weight_decay else max(0.75 * k, 0.8 * n**0.5, 0.25 * n))
        for k, n in zip(context.statistics.wavenumbers, sizer.intervals, strict=True)
    ]
    indices = np.random.default_rng(0).permutation(len(problem.dataset))[: _OPTIONS.sample_count]
    points, values = problem.dataset.points[indices], context.training_spline.fitted_values[indices]
    for name, network in model.ansatzes.items():
        assert isinstance(network, Network)
        weights, axis_count = model.weight_blocks[name], len(network.center)
        if name == FIELD_BLOCK:
            _initialize_randomly(network, weights, rng, frequencies)
            if not sizer.uses_weight_decay:
                _fit_output_layer(network, weights, points, values)
        elif (network.depth, network.activation) == (1, "sine"):
            _initialize_fourier_features(network, weights)
        else:
            _initialize_randomly(network, weights, rng, [0.25 * network.width ** (1 / axis_count)] * axis_count)
    unexplained = float(np.mean(np.abs(model.evaluate_field(points) - values) ** 2)) / context.scales.amplitude**2
    return model, _OPTIONS.network_damping * min(1.0, unexplained)


def _initialize_randomly(network: Network, weights: Tensor, rng: np.random.Generator, frequencies: list[float]) -> None:
    """Diverse features, nearly linear hidden layers and a small output, from which Levenberg–Marquardt converges fast.

    `frequencies` is the standard deviation of the first layer's weights along each axis. The features' centers are
    uniform over the domain.
    """
    tensors = network.split_weights(weights)
    first = rng.normal(0, frequencies, tensors[0].shape)
    tensors[0].copy_(torch.from_numpy(first))
    tensors[1].copy_(torch.from_numpy((first[0] * rng.uniform(-1, 1, first[0].shape)).sum(1)))
    for layer, (matrix, bias) in enumerate(zip(tensors[2::2], tensors[3::2], strict=True), 1):
        gain, max_bias = (0.8, 1.0) if layer < network.depth else (0.1, 0.0)
        matrix.copy_(torch.from_numpy(rng.normal(0, gain / matrix.shape[-1] ** 0.5, matrix.shape)))
        bias.copy_(torch.from_numpy(rng.uniform(-max_bias, max_bias, bias.shape)))


def _fit_output_layer(network: Network, weights: Tensor, points: np.ndarray, values: np.ndarray) -> None:
    """Ridge regression of the field's `values` on the last hidden layer, which saves the first few steps."""
    orders = ((0,) * points.shape[1],)
    _, tape = network.forward(weights, network.prepare_points(points, orders, weights), orders, False)
    features = np.vstack([tape.inputs[-1][:, 0].cpu().numpy(), np.ones(len(points))])
    normal = features @ features.T + _OPTIONS.ridge * len(points) * np.eye(len(features))
    solution = to_tensor(np.linalg.solve(normal, features @ to_parts(values / network.scale[0]).T).T, weights)
    matrix, bias = network.split_weights(weights)[-2:]
    matrix[0, :2], bias[:2] = solution[:, :-1], solution[:, -1]


def _initialize_fourier_features(network: Network, weights: Tensor) -> None:
    """One hidden layer of sines and cosines with evenly spaced frequencies, and a zero output.

    Their period is longer than the domain, so they span smooth nonperiodic functions too, and the fit is nearly linear.
    """
    matrix, bias = network.split_weights(weights)[:2]
    index = torch.arange(network.width).to(weights).repeat(network.copies)
    frequencies = 1.2 * (index + 1)
    if len(network.center) == 2:  # a Fibonacci spiral covers the half plane evenly
        frequencies = torch.view_as_real(torch.polar(1.2 * (index + 0.5).sqrt(), torch.pi * (index * 0.618034 % 1)))
    matrix.copy_(frequencies.view_as(matrix))
    bias.copy_(torch.pi / 4 + torch.pi / 2 * (index % 2))
