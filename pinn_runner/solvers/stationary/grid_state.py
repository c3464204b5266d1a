"""A function and an eigenvalue on a grid, with their residual."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pinn_runner.equations.equation import Equation
from pinn_runner.inference.problem import Problem
from pinn_runner.solvers.stationary.grid import StateGrid
from pinn_runner.solvers.stationary.grid_operator import GridOperator, Jacobian

_FIRST_POINT_COUNTS = {1: 128, 2: 40}  # along each axis, by their number


@dataclass(frozen=True, eq=False)
class GridState:
    equation: Equation  # from `make_eigenvalue_complex`
    grid: StateGrid
    u: np.ndarray
    eigenvalue: complex

    @cached_property
    def operator(self) -> GridOperator:
        return GridOperator(self.equation, self.grid)

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.operator.linearize(self.u, self.eigenvalue)

    @cached_property
    def residual(self) -> np.ndarray:
        return self.operator.compute_residual(self.u, self.eigenvalue)

    @cached_property
    def error(self) -> float:
        return self.jacobian.measure_error(self.residual)

    @cached_property
    def edge_amplitude(self) -> float:
        return self.grid.measure_edge_amplitude(self.u)

    def move_to_grid(self, finer: StateGrid) -> "GridState":
        return replace(self, grid=finer, u=self.grid.interpolate(self.u, finer))

    def fit_eigenvalue(self) -> "GridState":
        """With the best real eigenvalue. If the residual is linear in it, one Gauss–Newton step suffices."""
        state = self
        for _ in range(8):
            slope = state.jacobian.eigenvalue_slopes[0]
            step = np.vdot(slope, state.residual).real / np.vdot(slope, slope).real
            if not abs(step) > 1e-6 * state.jacobian.eigenvalue_scale:
                break
            state = replace(state, eigenvalue=state.eigenvalue - step)
        return state


def create_grid(problem: Problem) -> StateGrid:
    count = len(problem.domain)
    return StateGrid(tuple(problem.domain.values()), (_FIRST_POINT_COUNTS[count],) * count)


def sample_on_grid(
    evaluate: Callable[[np.ndarray], np.ndarray], grid: StateGrid, max_tail: float
) -> tuple[StateGrid, np.ndarray]:
    """Refine `grid` until it resolves the function, or as far as it can be."""
    while True:
        values = evaluate(grid.points[:, :-1]).reshape(grid.shape)
        tails = grid.measure_tails(values) if values.any() else np.ones(len(grid.shape))
        if (finer := grid.refine(tails > max_tail)) == grid:
            return grid, values
        grid = finer
