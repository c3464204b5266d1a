"""High-order finite differences, for fields that are known on a grid only."""

from math import factorial

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import Equation, Order
from pinn_runner.equations.kernel import build_kernel, build_residual_rows
from pinn_runner.numerics.grids import Grid

_MARGIN = 4  # points at each end of an axis that have no centered stencil; the stencils are of order 8


def _choose_margin(point_count: int, order: int) -> int:
    """A short axis gets a narrower stencil, so that it has an interior, but one wide enough for `order`."""
    return max(min(_MARGIN, (point_count - 2) // 3), min((order + 1) // 2, (point_count - 2) // 2), 1)


def build_difference_matrix(points: np.ndarray, order: int, margin: int) -> np.ndarray:
    """[interior, points]: the derivative of that `order` by centered stencils, on a grid that need not be uniform."""
    interior = np.arange(margin, len(points) - margin)
    if order > 2 * margin:  # the stencil has too few points
        return np.full((len(interior), len(points)), np.nan)
    stencils = interior[:, None] + np.arange(-margin, margin + 1)
    offsets = points[stencils] - points[interior, None]
    radii = np.abs(offsets).max(axis=1, keepdims=True)
    powers = np.arange(2 * margin + 1)
    moments = (offsets / radii)[:, None, :] ** powers[:, None]
    weights = np.linalg.solve(moments, np.where(powers == order, factorial(order), 0)) / radii**order
    matrix = np.zeros((len(interior), len(points)))
    np.put_along_axis(matrix, stencils, weights, axis=1)
    return matrix


class GridResidual:
    """The residual rows of an equation without unknown functions on the interior of `grid`, differentiable by autograd.

    They are computed in the dtype and on the device of `template`.
    """

    def __init__(
        self, equation: Equation, grid: Grid, template: Tensor, coefficients: dict[str, float] | None = None
    ) -> None:
        self._fields = equation.fields
        self._kernel = build_kernel(build_residual_rows(equation), len(grid))
        self._coefficients = {name: template.new_tensor(value) for name, value in (coefficients or {}).items()}
        margins = list(map(_choose_margin, map(len, grid.values()), equation.max_orders))
        self.interior = tuple(slice(margin, -margin) for margin in margins)
        self.axis_coordinates = [points[inner] for points, inner in zip(grid.values(), self.interior, strict=True)]
        self._coordinates = torch.meshgrid(*map(template.new_tensor, self.axis_coordinates), indexing="ij")
        self._matrices = {
            (axis, order[axis]): template.new_tensor(build_difference_matrix(points, order[axis], margins[axis]))
            for _, order in equation.derivatives.values()
            for axis, points in enumerate(grid.values())
            if order[axis]
        }

    def __call__(self, parts: Tensor) -> Tensor:
        """[rows, interior...] from `parts` [2 · fields, grid...], the real and the imaginary part of each field."""
        orders = {order for quantity, _, order in self._kernel.channels if quantity in self._fields}
        jets = {order: self._differentiate_parts(parts, order) for order in orders}
        channels = [
            jets[order][2 * self._fields.index(name) + part] if name in self._fields else self._coefficients[name]
            for name, part, order in self._kernel.channels
        ]
        return self._kernel.evaluate_rows(self._coordinates, channels)

    def _differentiate_parts(self, parts: Tensor, order: Order) -> Tensor:
        for axis, n in enumerate(order):
            moved = parts.movedim(axis + 1, -1)
            parts = (moved @ self._matrices[axis, n].T if n else moved[..., self.interior[axis]]).movedim(-1, axis + 1)
        return parts
