"""Builds the ansatz of a module, after checking on trial points that it is pointwise and how to differentiate it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pinn_runner.config.targets import convert_user_errors, list_user_targets
from pinn_runner.errors import InputError
from pinn_runner.models.module import EMBEDDINGS, FunctionalModule, ModuleAnsatz
from pinn_runner.numerics.taylor import Orders

_TRIAL_POINT_COUNT = 11  # unlikely to equal a layer's width, which could hide a wrong axis
_WEIGHT_PERTURBATION = 0.1  # a layer that starts at zero would hide those before it


def build_module_ansatz(
    settings: dict[str, Any],
    key: str,
    bounds: np.ndarray,
    scale: Sequence[float],
    orders: Orders,
    seed: int,
    template: Tensor,
    embeddings: Sequence[str] = (),
) -> ModuleAnsatz:
    """`settings` is the value of the config `key`, and `orders` holds the derivatives that the equation needs."""
    embeddings = list(embeddings) or ["linear"] * bounds.shape[1]
    sizes = {
        "input_size": sum(len(EMBEDDINGS[name](torch.zeros(1))) for name in embeddings),
        "output_size": int(np.count_nonzero(scale)),
    }
    function = FunctionalModule(settings | sizes, key, seed, template)
    ansatz = ModuleAnsatz(function, bounds.tolist(), embeddings, list(map(float, scale)))
    if not list_user_targets(settings):  # the tests check the built-in networks
        return ansatz
    rng = np.random.default_rng(0)
    points = rng.uniform(bounds[0], bounds[1], (_TRIAL_POINT_COUNT, bounds.shape[1]))
    weights = function.get_initial_weights() + template.new_tensor(rng.normal(0, _WEIGHT_PERTURBATION, ansatz.size))
    with convert_user_errors(f"{function.label} fails on {template.dtype} inputs [points, {sizes['input_size']}]"):
        _check_pointwise(function, weights, ansatz.embed_points(torch.tensor(points)), sizes["output_size"])
        cotangent = template.new_tensor(rng.normal(size=(len(scale), 1, len(orders), len(points))))
        nested = replace(ansatz, uses_taylor_mode=False)
        expected = _differentiate(nested, weights, points, orders, cotangent)
    for order, derivative in zip(orders, expected[0].unbind(1), strict=True):
        if sum(order) == 2 and max(order) == 2 and not derivative.any():
            raise InputError(
                f"the second derivatives of {function.label} are zero, as with ReLU: use a smooth activation"
            )
    try:
        actual = _differentiate(ansatz, weights, points, orders, cotangent)
    except Exception:  # whatever the module does to a jet that only a tensor allows
        return nested
    return ansatz if all(map(_is_close, actual, expected)) else nested


def _differentiate(
    ansatz: ModuleAnsatz, weights: Tensor, points: np.ndarray, orders: Orders, cotangent: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    jets, tape = ansatz.forward(weights, ansatz.prepare_points(points, orders, weights), orders, True)
    return jets, ansatz.compute_jacobian(tape, cotangent), ansatz.compute_vjp(tape, cotangent)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """To half the digits."""
    tolerance = torch.finfo(expected.dtype).eps ** 0.5 * expected.norm()
    return actual.shape == expected.shape and bool((actual - expected).norm() <= tolerance)


def _check_pointwise(function: FunctionalModule, weights: Tensor, inputs: Tensor, output_size: int) -> None:
    module = copy.deepcopy(function.module)
    nn.utils.vector_to_parameters(weights, [parameter for parameter in module.parameters() if parameter.requires_grad])
    outputs: list[tuple[str, Any]] = []  # of each submodule, in the order in which they return
    for name, submodule in module.named_modules():
        label = f"its layer {name} ({type(submodule).__name__})" if name else "its forward method"
        submodule.register_forward_hook(lambda _, __, output, label=label: outputs.append((label, output)))

    def trace_layers(batch: Tensor) -> list[tuple[str, Any]]:
        outputs.clear()
        with torch.no_grad():
            module(batch.clone())
        return list(outputs)

    baseline = trace_layers(inputs)
    result, shape = baseline[-1][1], [len(inputs), output_size]
    if not isinstance(result, Tensor) or list(result.shape) != shape or not result.is_floating_point():
        actual = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(f"{function.label} must return real [points, output_size] = {shape}, and returns {actual}")
    if not result.isfinite().all():
        raise InputError(f"{function.label} returns values that are not finite for inputs in [-1, 1]")
    index = len(inputs) // 2
    others_changed = inputs.flip(1).roll(1, 0) / 2
    others_changed[index] = inputs[index]
    for batch, rows, fault in (
        (inputs, slice(None), "is random, as dropout is"),
        (others_changed, index, "mixes the points, as batch normalization does"),
    ):
        changed = [
            label
            for (label, before), (_, after) in zip(baseline, trace_layers(batch), strict=False)
            if isinstance(before, Tensor) and before.shape[:1] == inputs.shape[:1] and before.is_floating_point()
            if not _is_close(after[rows], before[rows])
        ]
        if baseline[-1][0] in changed:
            raise InputError(f"{function.label} must be a function of each point alone, but {changed[0]} {fault}")
