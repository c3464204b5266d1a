"""The conditions as differentiable functions from [points, axes] to [points, the two parts of each field]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from pinn_runner.equations.conditions import ForwardConditions
from pinn_runner.equations.torch_formula import evaluate_parts
from pinn_runner.numerics.taylor import differentiate_sum

Function = Callable[[Tensor], Tensor]


def replace_coordinate(points: Tensor, axis: int, value: float) -> Tensor:
    return torch.where(torch.arange(points.shape[1]) == axis, value, points)


@dataclass(frozen=True)
class ConditionFunctions:
    """In float64 on the CPU. A `side` is 0 for the lower end of an axis and 1 for the upper."""

    conditions: ForwardConditions
    axes: tuple[str, ...]
    bounds: list[list[float]]  # [2, axes]

    @property
    def kind(self) -> str:
        return self.conditions.boundary

    @cached_property
    def is_homogeneous(self) -> bool:
        return self.kind == "periodic" or all(formula == 0 for formula in self.conditions.boundary_values)

    def evaluate_initial(self, points: Tensor) -> Tensor:
        """At the positions of `points`."""
        return evaluate_parts(self.conditions.initial, self.axes, self.project_to_face(points, len(self.axes) - 1, 0))

    def evaluate_boundary(self, points: Tensor, axis: int, side: int) -> Tensor:
        """The prescribed trace, at the projection of `points` on one face."""
        function = partial(evaluate_parts, self.conditions.boundary_values, self.axes)
        if self.conditions.are_normal_derivatives:
            return function(self.project_to_face(points, axis, side))
        return self.compute_trace(function, points, axis, side)

    def evaluate_lift(self, points: Tensor, axis_count: int | None = None) -> Tensor:
        """A function that meets the boundary conditions along the first `axis_count` axes, by default all.

        It is the transfinite interpolant (Gordon and Hall, 1973): each axis corrects the lift of those before it.
        """
        axis = len(self.axes) - 2 if axis_count is None else axis_count - 1
        if axis < 0 or self.is_homogeneous:
            return points.new_zeros(len(points), 2 * len(self.conditions.initial))
        lift = (previous := partial(self.evaluate_lift, axis_count=axis))(points)
        low, high = (corner[axis] for corner in self.bounds)
        for side, distance in enumerate([high - points[:, axis], points[:, axis] - low]):  # from the opposite face
            blend = distance / (high - low) if self.kind == "dirichlet" else distance**2 / (2 * (high - low))
            defect = self.evaluate_boundary(points, axis, side) - self.compute_trace(previous, points, axis, side)
            lift = lift + blend[:, None] * defect
        return lift

    def evaluate_mask(self, points: Tensor) -> Tensor:
        """[points]: zero on a Dirichlet boundary. An embedding imposes the other kinds, and their mask is one."""
        low, high = points.new_tensor(self.bounds)[:, :-1]
        factors = 4 * (points[:, :-1] - low) * (high - points[:, :-1]) / (high - low) ** 2
        return (
            factors[:, 0] * (factors[:, 1] if len(low) > 1 else 1) if self.kind == "dirichlet" else 1 + 0 * points[:, 0]
        )

    def project_to_face(self, points: Tensor, axis: int, side: int) -> Tensor:
        return replace_coordinate(points, axis, self.bounds[side][axis])

    def compute_trace(self, function: Function, points: Tensor, axis: int, side: int) -> Tensor:
        """The value of `function` on a face or, unless the condition is Dirichlet's, its outward derivative."""
        face = self.project_to_face(points, axis, side)
        if self.kind == "dirichlet":
            return function(face)
        with torch.enable_grad():
            face = face if face.requires_grad else face.requires_grad_()
            slopes = [differentiate_sum(part, face)[:, axis] for part in function(face).unbind(1)]
        return (2 * side - 1) * torch.stack(slopes, 1)
