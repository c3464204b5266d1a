"""`model=pseudospectral`: Levenberg–Marquardt on the values of u on a Fourier grid, which is refined to the tolerance.

It is Newton's method with a trust region, which tolerates the null directions of phase, translation and rotation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Solution
from pinn_runner.numerics.linalg import factorize_cholesky
from pinn_runner.optimizers.least_squares import LeastSquaresProblem, LinearMap, NormalEquations
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt, LevenbergMarquardtOptions
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.stationary.grid_state import GridState
from pinn_runner.solvers.stationary.initialization import Start
from pinn_runner.solvers.stationary.models import PseudospectralSettings
from pinn_runner.solvers.stationary.report import build_solution
from pinn_runner.solvers.stationary.search import Result, find_best_result
from pinn_runner.solvers.stationary.series_state import SeriesState


@dataclass(frozen=True)
class PseudospectralOptions:
    """All are heuristic, and trade robustness against time."""

    max_dense_size: int = 800  # parameters; beyond it, conjugate gradients are faster than a factorization
    max_cg_iterations: int = 300
    cg_tolerance: float = 1e-3
    max_steps: int = 80  # on one grid
    stall_gain: float = 0.2  # of the loss, over `stall_window` steps
    stall_window: int = 6
    damping_factor: float = 5.0
    min_damping: float = 1e-12  # above the rounding error of JᵀJ, whose norm is about 1
    min_refinement_gain: float = 2.0
    max_grid_residual: float = 5e-3  # that a start's grid can cause, unless a finer one shows much more
    max_tail_ratio: float = 30.0  # an axis whose spectral tail is this far below the other's is not refined


OPTIONS = PseudospectralOptions()


class StateProblem(LeastSquaresProblem):
    """The parameters are v, of which u is the multiple with the power of `start`, and the scaled eigenvalue.

    The residuals are R / ‖u‖ under the preconditioner of `start`, so that J is of order one.
    """

    def __init__(self, start: GridState) -> None:
        self.start, self._norm = start, np.linalg.norm(start.u)
        self._eigenvalue_scale = start.jacobian.eigenvalue_scale

    def get_initial_parameters(self) -> Tensor:
        values = np.append(self.start.u / self._norm, self.start.eigenvalue / self._eigenvalue_scale + 0j)
        return torch.from_numpy(values.view(float))

    def _split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.ascontiguousarray(parameters).view(complex)
        return values[..., :-1].reshape(values.shape[:-1] + self.start.grid.shape), values[..., -1]

    def to_state(self, parameters: Tensor) -> GridState:
        v, eigenvalue = self._split(parameters.numpy())
        return replace(
            self.start, u=self._norm / np.linalg.norm(v) * v, eigenvalue=complex(eigenvalue) * self._eigenvalue_scale
        )

    def compute_residuals(self, parameters: Tensor) -> Tensor:
        state = self.to_state(parameters)
        residual = self.start.operator.compute_residual(state.u, state.eigenvalue)
        return torch.from_numpy((self.start.jacobian.precondition(residual) / self._norm).ravel().view(float))

    def build_jacobian_products(self, parameters: Tensor) -> tuple[Callable[[np.ndarray], np.ndarray], ...]:
        """J, which also takes a batch [tangents, parameters], and Jᵀ."""
        state, precondition = self.to_state(parameters), self.start.jacobian.precondition
        jacobian, direction = self.start.operator.linearize(state.u, state.eigenvalue), state.u / self._norm
        slopes = jacobian.eigenvalue_slopes * self._eigenvalue_scale / self._norm
        length, array_axes = float(parameters[:-2].norm()), state.grid.array_axes

        def project(v: np.ndarray) -> np.ndarray:
            """The derivative of v / ‖v‖."""
            return (v - direction * np.sum((direction.conj() * v).real, array_axes, keepdims=True)) / length

        def apply(tangents: np.ndarray) -> np.ndarray:
            changes = jacobian.apply(project(self._split(tangents)[0])) + np.tensordot(tangents[..., -2:], slopes, 1)
            return precondition(changes).reshape(*tangents.shape[:-1], -1).view(float)

        def apply_transpose(cotangent: np.ndarray) -> np.ndarray:
            weight = precondition(cotangent.view(complex).reshape(state.grid.shape))
            v = project(jacobian.apply_transpose(weight))
            return np.append(v.ravel().view(float), [np.vdot(slope, weight).real for slope in slopes])

        return apply, apply_transpose


def linearize_state(problem: StateProblem, parameters: Tensor) -> NormalEquations:
    apply, apply_transpose = problem.build_jacobian_products(parameters)
    residuals, size = problem.compute_residuals(parameters), len(parameters)
    gradient = torch.from_numpy(apply_transpose(residuals.numpy()))
    if size <= OPTIONS.max_dense_size:
        transpose = torch.from_numpy(apply(np.eye(size)))
        gram = transpose @ transpose.T

        def factorize(damping: float) -> LinearMap | None:
            return factorize_cholesky(gram, gram.new_full((size,), max(damping, OPTIONS.min_damping)))

        return NormalEquations(residuals, gradient, torch.clone, factorize, transpose.mv)

    def solve_iteratively(damping: float, vector: Tensor) -> Tensor:
        normal = LinearOperator((size, size), lambda v: apply_transpose(apply(v)) + damping * v, dtype=float)
        return torch.from_numpy(
            cg(normal, vector.numpy(), rtol=OPTIONS.cg_tolerance, maxiter=OPTIONS.max_cg_iterations)[0]
        )

    return NormalEquations(residuals, gradient, torch.clone, lambda damping: partial(solve_iteratively, damping))


def solve(problem: Problem, settings: PseudospectralSettings, trainer: Trainer, template: Tensor) -> Solution:
    def can_continue() -> bool:
        return trainer.count_remaining_epochs(settings.epochs) > 0

    with np.errstate(all="ignore"):
        solve_start = partial(_solve_start, settings=settings, trainer=trainer)
        result = find_best_result(problem, settings.seed, solve_start, can_continue)
        return build_solution(problem, result, settings, can_continue())


def _solve_start(start: Start, settings: PseudospectralSettings, trainer: Trainer) -> Result:
    assert settings.tolerance is not None
    state, tolerance, previous_error = start.state, settings.tolerance, np.inf
    while True:
        state, loss = _run_stage(state, settings, trainer)
        tails, error = state.grid.measure_tails(state.u), state.move_to_grid(state.grid.refine(is_limited=False)).error
        # The periodic boundary limits the accuracy, however fine the grid.
        target = max(tolerance, min(state.edge_amplitude / 100, 1e-5))
        # A coarse grid may have no exact solution, so only a residual that a finer grid does not lower has stalled.
        is_stalled = state.error > max(target, previous_error / OPTIONS.min_refinement_gain)
        is_stalled |= state.error > max(OPTIONS.max_grid_residual, error / OPTIONS.min_refinement_gain)
        previous_error = error
        finer = state.grid.refine(tails > tails.max() / OPTIONS.max_tail_ratio)
        if error <= target or is_stalled or finer == state.grid or trainer.count_remaining_epochs(settings.epochs) <= 0:
            break
        state = state.move_to_grid(finer)
    model = SeriesState(state.grid.to_series(state.u), {state.equation.unknown_coefficients[0]: state.eigenvalue.real})
    selected: dict[str, object] = {"grid": dict(zip(state.equation.axes, state.grid.shape, strict=False))}
    return Result(model, state, error, {"pde": loss, "total": loss}, selected, is_stalled)


def _run_stage(state: GridState, settings: PseudospectralSettings, trainer: Trainer) -> tuple[GridState, float]:
    assert settings.tolerance is not None
    problem = StateProblem(state)
    # An error can be much larger than its residual, near a bifurcation.
    target = max(settings.tolerance / 100, 1e-14) ** 2
    criterion = StoppingCriterion(OPTIONS.stall_gain, target, OPTIONS.stall_window, target)
    options = LevenbergMarquardtOptions(OPTIONS.damping_factor, max_corrections=2)
    parameters = problem.get_initial_parameters()
    optimizer = LevenbergMarquardt(problem, parameters, linearize_state, criterion, options, state.error**2)
    name, epochs = (
        f"lm ({' × '.join(map(str, state.grid.shape))} points)",
        trainer.count_remaining_epochs(settings.epochs),
    )
    stage = trainer.run_stage(name, optimizer, epochs, planned_epochs=OPTIONS.max_steps)
    return problem.to_state(parameters), stage.values["total"]
