"""Levenberg–Marquardt with geodesic acceleration (Transtrum and Sethna, 2012), for any problem and linear solver."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pinn_runner.optimizers.lbfgs import LBFGS, Iterate
from pinn_runner.optimizers.least_squares import LeastSquaresProblem, LinearMap, LinearSolver, NormalEquations
from pinn_runner.optimizers.protocols import StepResult
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason

_MAX_ATTEMPTS = 12  # of one step; by then the damping has grown a millionfold or more


@dataclass(frozen=True)
class LevenbergMarquardtOptions:
    """The defaults suit a strongly nonlinear problem, such as training a network."""

    damping_factor: float = 3.5  # after a rejected step; an accurately predicted one divides by slightly more
    # Below this the damping hardly changes a step: a small predicted decrease then means convergence, and a rejected
    # step is retried with at least this much.
    negligible_damping: float = 0.0
    max_corrections: int = 10  # of one step for the curvature of the residuals
    # Where a factorization costs many gradients, it also preconditions this many L-BFGS iterations after each step.
    quasi_newton_iterations: int = 0
    quasi_newton_relative: float = 0.1  # they end at this fraction of the stopping criterion's relative tolerance


class LevenbergMarquardt:
    """Updates `weights` in place. Each step that ends the iteration gives its `StopReason`."""

    def __init__(
        self,
        problem: LeastSquaresProblem,
        weights: Tensor,
        linear_solver: LinearSolver,
        criterion: StoppingCriterion,
        options: LevenbergMarquardtOptions = LevenbergMarquardtOptions(),  # noqa: B008
        damping: float = 1e-3,
    ) -> None:
        self.problem, self.weights, self.linear_solver = problem, weights, linear_solver
        self.criterion, self.options, self.damping = criterion, options, damping
        self._losses: list[float] = []

    def replace_problem(self, problem: LeastSquaresProblem) -> None:
        """Keep the damping, and discard the losses, which are not comparable with the new problem's."""
        self.problem, self._losses = problem, []

    def step(self) -> StepResult:
        equations, options = self.linear_solver(self.problem, self.weights), self.options
        loss, stop_reason, max_predicted = _sum_squares(equations.residuals), StopReason.NO_DECREASE, 0.0
        self._losses = self._losses[-self.criterion.window :] or [loss]
        for attempt in range(_MAX_ATTEMPTS):
            if solve := equations.factorize(self.damping):
                step = -solve(equations.gradient)
                predicted = float(step @ (self.damping * equations.apply_damping(step) - equations.gradient))
                max_predicted = max(max_predicted, predicted)
                if predicted < self.criterion.absolute and self.damping < options.negligible_damping:
                    stop_reason = StopReason.CONVERGED
                    break
                if predicted < self.criterion.absolute and attempt and self.criterion.window == 1:
                    break  # longer steps have failed, and this one is not worth taking
                step, residuals = self._correct_step(equations, solve, step, loss - 0.8 * predicted)
                decrease = loss - _sum_squares(residuals)
                if decrease > 0 and self.problem.is_step_acceptable(equations.residuals, residuals):
                    factor = options.damping_factor**-1.3 if decrease > 0.6 * predicted else 0.8
                    self.damping = max(factor * self.damping, 1e-17)
                    return self._accept_step(equations, solve, step, residuals, max_predicted - decrease)
                if predicted < 1e-3 * self.criterion.relative * loss:
                    break
            self.damping = max(options.damping_factor * self.damping, options.negligible_damping)
        return StepResult(self.problem.compute_losses(equations.residuals), stop_reason)

    def _correct_step(
        self, equations: NormalEquations, solve: LinearMap, step: Tensor, target_loss: float
    ) -> tuple[Tensor, Tensor]:
        """The step and its residuals, after solving again for what the linear model missed.

        One correction is geodesic acceleration with the curvature taken over the whole step; more raise the order.
        """
        residuals = self.problem.compute_residuals(self.weights + step)
        for _ in range(self.options.max_corrections):
            loss = _sum_squares(residuals)
            is_done = loss <= target_loss and self.problem.is_step_acceptable(equations.residuals, residuals)
            if is_done or not math.isfinite(loss) or equations.apply_transpose is None:
                break
            corrected = step - solve(
                equations.apply_transpose(residuals) + self.damping * equations.apply_damping(step)
            )
            corrected_residuals = self.problem.compute_residuals(self.weights + corrected)
            if not _sum_squares(corrected_residuals) < loss:
                break
            step, residuals = corrected, corrected_residuals
        return step, residuals

    def _accept_step(
        self, equations: NormalEquations, solve: LinearMap, step: Tensor, residuals: Tensor, prediction_error: float
    ) -> StepResult:
        criterion, options = self.criterion, self.options
        stop_reason: StopReason | None = None
        self.weights += step
        if options.quasi_newton_iterations:
            lbfgs = LBFGS(precondition=lambda gradient: solve(gradient) / 2, max_evaluations=5)
            lbfgs.previous = step, 2 * equations.gradient
            tolerance = StoppingCriterion(options.quasi_newton_relative * criterion.relative, 0.1 * criterion.absolute)
            start = self._evaluate(self.weights.clone())
            end, reason = lbfgs.minimize(self._evaluate, start, options.quasi_newton_iterations, tolerance)
            if end is not start:
                residuals = self.problem.compute_residuals(self.weights.copy_(end.parameters))
            if reason == StopReason.CONVERGED and self.damping < options.negligible_damping:
                stop_reason = reason
        self._losses.append(_sum_squares(residuals))
        if self._losses[-1] < criterion.target:
            stop_reason = StopReason.CONVERGED
        # A single small decrease may be the linear model's failure, unless the model predicted it.
        is_conclusive = criterion.window > 1 or prediction_error < 0.05 * criterion.compute_threshold(self._losses[-1])
        if stop_reason is None and is_conclusive and criterion.is_stalled(self._losses):
            stop_reason = StopReason.STALLED
        return StepResult(self.problem.compute_losses(residuals), stop_reason)

    def _evaluate(self, parameters: Tensor) -> Iterate:
        residuals, half_gradient = self.problem.compute_vjp(parameters)
        return Iterate(parameters, _sum_squares(residuals), 2 * half_gradient)

    def state_dict(self) -> dict[str, Any]:
        return {"damping": self.damping, "losses": self._losses, **self.problem.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.damping, self._losses = state["damping"], list(state["losses"])
        self.problem.load_state_dict(state)


def _sum_squares(residuals: Tensor) -> float:
    return float(residuals @ residuals)
