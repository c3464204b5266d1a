"""The loss of a network for a stationary state: the equation, zero on the boundary, and integral constraints."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.kernel import build_kernel, build_residual_rows, build_value_kernel
from pinn_runner.equations.linearization import reflect_points
from pinn_runner.models.pointwise import PointwiseModel, append_time
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.interpolation import build_interpolant
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.stationary.initialization import Start
from pinn_runner.solvers.stationary.network_state import Stretch


class ConstrainedObjective(Objective):
    """With a further residual for each constraint Σ (a z + b z²) = c on the real values z of the `values` block."""

    def __init__(
        self,
        model: PointwiseModel,
        blocks: Sequence[ResidualBlock],
        values: ResidualBlock,
        a: np.ndarray,
        b: np.ndarray,
        c: np.ndarray,
    ) -> None:
        """`a` and `b` are [constraints, 2, points], for the real and the imaginary part."""
        super().__init__(model, blocks, {})
        self._values = Objective(model, [values], {}, for_jacobian=False)
        parts = np.concatenate([np.arange(2).repeat(len(columns)) for _, _, columns in self._values.chunks])
        self._a, self._b = (model.weights.new_tensor(array[:, parts, self._values.row_points]) for array in (a, b))
        self._c = model.weights.new_tensor(c)

    def _compute_defects(self, z: Tensor) -> Tensor:
        return self._a @ z + self._b @ z.square() - self._c

    def compute_residuals(self, weights: Tensor) -> Tensor:
        return torch.cat(
            [super().compute_residuals(weights), self._compute_defects(self._values.compute_residuals(weights))]
        )

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        return super().compute_losses(residuals[: -len(self._c)]) | {"total": float(residuals @ residuals)}

    def compute_dense_jacobian(self, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        (residuals, chunks), z = super().compute_dense_jacobian(weights), self._values.compute_residuals(weights)
        rows = [self._values.compute_vjp(weights, cotangent)[1] for cotangent in self._a + 2 * self._b * z]
        return torch.cat([residuals, self._compute_defects(z)]), [*chunks, torch.stack(rows)]


class StateLoss:
    """Each residual is scaled as the relative error of u that it causes. `count` is the points along each axis."""

    def __init__(self, model: PointwiseModel, start: Start, stretch: Stretch) -> None:
        self._model, self._start, self._stretch, self._equation = model, start, stretch, start.state.equation
        self._value_kernel = build_value_kernel(self._equation.fields[0], len(self._equation.axes))
        self._power = np.sum(abs(start.state.u) ** 2) * start.state.grid.cell_volume

    def _build_points(self, coordinates: list[np.ndarray]) -> np.ndarray:
        return append_time(build_grid_points(dict(zip(self._equation.axes, coordinates, strict=False))), 0.0)

    def _sample_start(self, count: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """The coordinates along each axis, the points, their weights over the power, and the start [2, points]."""
        coordinates, weights = self._stretch.build_quadrature(count)
        values = self._start.evaluate((points := self._build_points(coordinates))[:, :-1])
        return coordinates, points, weights / self._power, np.array([values.real, values.imag])

    def build_start_objective(self, count: int) -> Objective:
        _, points, weights, start = self._sample_start(count)
        block = ResidualBlock(self._value_kernel, points, LOSS_TERMS.index("initial"), np.sqrt(weights), start)
        return Objective(self._model, [block], {})

    def build_objective(self, count: int) -> Objective:
        equation, state = self._equation, self._start.state
        coordinates, points, weights, start = self._sample_start(count)
        grid_coordinates = [axis.points for axis in state.grid.axes]
        positions = points[:, :-1].clip(*np.array([(x[0], x[-1]) for x in grid_coordinates]).T)
        potential_weight = build_interpolant(grid_coordinates, state.jacobian.potential_weight, 1)(positions)
        interior = ResidualBlock(
            build_kernel(build_residual_rows(equation), len(equation.axes)),
            points,
            LOSS_TERMS.index("pde"),
            np.sqrt(weights) * potential_weight / state.jacobian.rate,
            find_partners=reflect_points if equation.has_reflections else None,
        )
        faces = np.concatenate(
            [
                self._build_points([*coordinates[:axis], ends, *coordinates[axis + 1 :]])
                for axis, ends in enumerate(np.transpose(self._stretch.bounds))
            ]
        )
        boundary = ResidualBlock(
            self._value_kernel, faces, LOSS_TERMS.index("boundary"), len(faces) ** -0.5 / abs(state.u).max()
        )
        values = ResidualBlock(self._value_kernel, points, 0, np.sqrt(weights))
        return ConstrainedObjective(
            self._model, [interior, boundary], values, *self._build_constraints(points, start * np.sqrt(weights))
        )

    def _build_constraints(self, points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, ...]:
        """The power, and the start's phase and center wherever a symmetry of the equation leaves them free."""
        equation, state, zero = self._equation, self._start.state, np.zeros_like(start)
        constraints = [(zero, zero + 0.5, 0.5)]
        turned = state.operator.compute_residual(np.exp(1j) * state.u, state.eigenvalue)
        if state.jacobian.measure_error(turned - np.exp(1j) * state.residual) < 1e-10:
            constraints.append((np.array([-start[1], start[0]]), zero, 0))
        for axis, x, center, width in zip(equation.transverse_axes, points.T, *self._stretch[1:], strict=False):
            if axis not in equation.names and not equation.has_reflections:
                constraints.append((zero, zero + (x - center) / width, 0))
        return tuple(map(np.array, zip(*constraints, strict=True)))
