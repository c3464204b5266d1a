"""The residual rows and their partial derivatives at given values, in NumPy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from pinn_runner.equations.equation import Derivative, Equation, get_partner_name
from pinn_runner.equations.kernel import Channel, build_kernel, build_residual_rows
from pinn_runner.numerics.taylor import compute_downward_closure, compute_nested_jets


class Linearization(NamedTuple):
    residual: np.ndarray  # [rows, points]: the real and the imaginary part for each field
    slopes: dict[Channel, np.ndarray]  # [rows, points]: the partial derivative by each real input
    inputs: dict[Channel, np.ndarray]  # [points]


def reflect_points(points: np.ndarray) -> np.ndarray:
    """[points, axes] with every axis negated but the last, which is the evolution coordinate."""
    return np.column_stack([-points[:, :-1], points[:, -1]])


def compute_derivatives(
    equation: Equation, evaluate_parts: Callable[[torch.Tensor], torch.Tensor], points: np.ndarray
) -> dict[str, np.ndarray]:
    """Each of `equation.derivatives` at `points`, of the fields whose real and imaginary parts the function gives."""
    orders = compute_downward_closure(order for _, order in equation.derivatives.values())
    sources = {equation.fields: points}
    if equation.has_reflections:
        sources[tuple(map(get_partner_name, equation.fields))] = reflect_points(points)
    jets: dict[Any, np.ndarray] = {}
    for fields, positions in sources.items():
        parts = compute_nested_jets(evaluate_parts, torch.tensor(positions), orders).detach().numpy()
        jets |= dict(zip(fields, np.moveaxis(parts[..., ::2] + 1j * parts[..., 1::2], -1, 0), strict=True))
    return {name: jets[field][orders.index(order)] for name, (field, order) in equation.derivatives.items()}


def linearize_equation(equation: Equation, points: np.ndarray, values: Mapping[str, Any]) -> Linearization:
    """`values` has a number or an array [points] for each derivative, function and unknown coefficient, by name."""
    kernel = build_kernel(build_residual_rows(equation), len(equation.axes))
    names = {derivative: name for name, derivative in equation.derivatives.items()}
    inputs = {}
    for channel in kernel.channels:
        value = np.full(len(points), values[names.get(Derivative(channel.quantity, channel.order), channel.quantity)])
        inputs[channel] = value.imag if channel.part else value.real
    tensors, coordinates = list(map(torch.tensor, inputs.values())), torch.tensor(points.T)
    identity = torch.eye(len(kernel.rows), dtype=torch.float64)[..., None].expand(-1, -1, len(points))
    slopes = dict(zip(inputs, map(torch.Tensor.numpy, kernel.compute_vjp(coordinates, tensors, identity)), strict=True))
    return Linearization(kernel.evaluate_rows(coordinates.unbind(), tensors).numpy(), slopes, inputs)
