"""The fit as a least-squares problem: the whitened residuals of the data, followed by those of the priors."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from pinn_runner.errors import TrainingError
from pinn_runner.optimizers.least_squares import LeastSquaresProblem, LinearMap, NormalEquations
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt, LevenbergMarquardtOptions
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.shooting.discretization import BLUR_VARIANCE
from pinn_runner.solvers.shooting.likelihood import DataLikelihood, Evaluation, Linearization
from pinn_runner.solvers.shooting.normal_equations import BlockNormalEquations
from pinn_runner.solvers.shooting.options import OPTIMIZATION
from pinn_runner.solvers.shooting.priors import Priors

ROUGH_CRITERION = StoppingCriterion(OPTIMIZATION.rough_relative_tolerance, OPTIMIZATION.rough_chi2_tolerance, 1)


class ShootingProblem(LeastSquaresProblem):
    """Its vectors are float64 on the CPU, wherever the integrator runs. `metric` gives the damping matrix."""

    def __init__(
        self, likelihood: DataLikelihood, priors: Priors, metric: Priors, start: Evaluation | Linearization
    ) -> None:
        self.likelihood = likelihood
        self.priors = priors
        self.metric = metric
        self.discretization = priors.discretization
        self._linearization = start if isinstance(start, Linearization) else None
        self.start = start.evaluation if isinstance(start, Linearization) else start
        self._evaluations = deque([self.start], maxlen=3)
        self._linearization_point = self.start.parameters

    def evaluate(self, parameters: Tensor | np.ndarray) -> Evaluation:
        vector = parameters.numpy() if isinstance(parameters, Tensor) else parameters
        for evaluation in self._evaluations:
            if np.array_equal(evaluation.parameters, vector):
                return evaluation
        self._evaluations.append(self.likelihood.evaluate(vector.copy()))
        return self._evaluations[-1]

    def compute_residuals(self, parameters: Tensor) -> Tensor:
        return self._pack_residuals(self.evaluate(parameters).whitened, parameters)

    def compute_jvp(self, parameters: Tensor, tangent: Tensor) -> Tensor:
        forward, device = self.likelihood.forward, self.discretization.device
        with forward_ad.dual_level():
            # Requiring a gradient keeps the integrator out of inference mode, which would drop the tangent.
            dual = forward_ad.make_dual(parameters.detach().to(device).requires_grad_(), tangent.to(device))
            tangents = [
                forward_ad.unpack_dual(s).tangent for s in forward.apply_imaging(dual, forward.compute_modes(dual))
            ]
        pairs = zip(self.likelihood.noise, tangents, strict=True)
        return self._pack_residuals([noise.whiten(t.numpy(force=True)) for noise, t in pairs if t is not None], tangent)

    def compute_vjp(self, parameters: Tensor, cotangent: Tensor | None = None) -> tuple[Tensor, Tensor]:
        residuals = self.compute_residuals(parameters)
        return residuals, self._apply_transpose(
            self.evaluate(parameters), None, residuals if cotangent is None else cotangent
        )

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        """Per sample."""
        count = sum(int(noise.is_used.sum()) for noise in self.likelihood.noise)
        data, total = self._compute_chi2(residuals) / count, float(residuals @ residuals) / count
        return {"data": data, "prior": total - data, "total": total}

    def is_step_acceptable(self, residuals: Tensor, trial_residuals: Tensor) -> bool:
        """After a change of priors, their penalty can be so large that even a step that ruins χ² lowers the loss."""
        return self._compute_chi2(trial_residuals) < 1.5 * self._compute_chi2(residuals) + 100

    def linearize(self, parameters: Tensor | np.ndarray) -> Linearization:
        """A large problem keeps the curvature of an earlier point for as long as the wave has hardly changed."""
        evaluation, stored = self.evaluate(parameters), self._linearization
        if stored is None or not np.array_equal(stored.evaluation.parameters, self._linearization_point):
            stored = self._linearization = self.likelihood.linearize(self.evaluate(self._linearization_point))
        if np.array_equal(evaluation.parameters, self._linearization_point):
            return stored
        if self.discretization.is_large and self._is_field_close(evaluation, stored.evaluation):
            return Linearization(evaluation, self.likelihood.compute_gradient(evaluation), stored.blocks)
        self._linearization_point, self._linearization = evaluation.parameters, self.likelihood.linearize(evaluation)
        return self._linearization

    def build_normal_equations(self, parameters: Tensor) -> NormalEquations:
        """The linear solver: block elimination."""
        linearization = self.linearize(parameters)
        # A blur that the user has set to `fit` is unbounded in the last stages, so that they can converge near zero.
        is_blur_bounded = BLUR_VARIANCE in self.priors.structure.released and (
            self.priors is self.metric or self.discretization.data.instrument.blur is not None
        )

        def factorize(damping: float) -> LinearMap | None:
            try:
                equations = BlockNormalEquations(linearization, self.priors, damping, self.metric)
            except TrainingError:
                return None
            solve = _keep_blur_nonnegative(equations) if is_blur_bounded else equations.solve
            return lambda vector: torch.from_numpy(solve(vector.numpy()))

        return NormalEquations(
            self._pack_residuals(linearization.evaluation.whitened, parameters),
            torch.from_numpy(linearization.gradient + self.priors.apply_precision(parameters.numpy())),
            lambda vector: torch.from_numpy(self.metric.apply_precision(vector.numpy())),
            factorize,
            lambda cotangent: self._apply_transpose(linearization.evaluation, linearization.tangents, cotangent),
        )

    def state_dict(self) -> dict[str, Any]:
        return {"linearization_point": torch.tensor(self._linearization_point)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._linearization_point = state["linearization_point"].numpy()

    def _pack_residuals(self, whitened: list[np.ndarray], parameters: Tensor) -> Tensor:
        parts = [np.ravel(values).view(float) for values in whitened]
        return torch.from_numpy(np.concatenate([*parts, self.priors.whiten(parameters.numpy())]))

    def _apply_transpose(self, evaluation: Evaluation, tangents: list[Tensor] | None, cotangent: Tensor) -> Tensor:
        if not np.isfinite(evaluation.chi2):  # a line search has overshot, and will not use the gradient
            return torch.zeros(len(evaluation.parameters), dtype=torch.float64)
        *parts, prior_part = np.split(
            cotangent.numpy(), np.cumsum([values.nbytes // 8 for values in evaluation.whitened])
        )
        whitened = [part.view(w.dtype).reshape(w.shape) for part, w in zip(parts, evaluation.whitened, strict=True)]
        gradient = self.likelihood.compute_gradient(evaluation._replace(whitened=whitened), tangents)
        return torch.from_numpy(gradient + self.priors.whiten(prior_part, transpose=True))

    def _compute_chi2(self, residuals: Tensor) -> float:
        return float(residuals[: -self.discretization.layout.size].square().sum())

    def _is_field_close(self, new: Evaluation, old: Evaluation) -> bool:
        """Up to a phase advance of whole frames, which a constant in a potential gives and no curvature depends on."""
        operator = self.discretization.data.operator
        limit = OPTIMIZATION.max_field_change if operator.is_linear else OPTIMIZATION.max_nonlinear_field_change
        ignores_initial_phase = operator.is_phase_invariant and not self.discretization.resolution.source_size
        for new_modes, old_modes in zip(new.modes, old.modes, strict=True):
            overlaps = (new_modes * old_modes.conj()).flatten(1).sum(1)
            phasors = torch.sgn(overlaps if ignores_initial_phase else overlaps * overlaps[0].conj())
            if not (new_modes.flatten(1) - phasors[:, None] * old_modes.flatten(1)).norm() < limit * new_modes.norm():
                return False
        return True


def _keep_blur_nonnegative(equations: BlockNormalEquations) -> Callable[[np.ndarray], np.ndarray]:
    """The solver, with as much more damping on the blur as stops its variance at zero."""
    parameters = equations.linearization.evaluation.parameters
    index = equations.discretization.layout[BLUR_VARIANCE].start
    limit, decrease = max(parameters[index], 0.0), equations.solve(equations.gradient)[index]
    if decrease <= limit:
        return equations.solve
    column = equations.solve(np.eye(1, len(parameters), index)[0])
    return lambda vector: equations.solve(vector) - (1 - limit / decrease) * (column @ vector) / column[index] * column


@dataclass(frozen=True)
class IterationBudget:
    """Runs stages within the user's limit on the total number of steps."""

    trainer: Trainer
    limit: int | None

    @property
    def is_exhausted(self) -> bool:
        return self.trainer.count_remaining_epochs(self.limit) <= 0

    def minimize(self, name: str, problem: ShootingProblem, criterion: StoppingCriterion) -> Evaluation:
        discretization, parameters = problem.discretization, torch.tensor(problem.start.parameters)
        # As many gradients as cost one Jacobian.
        count = (
            discretization.direction_count
            * prod(a.point_count for a in discretization.grid)
            // OPTIMIZATION.adjoint_cost
        )
        options = LevenbergMarquardtOptions(
            damping_factor=8.0,
            negligible_damping=1.0,  # the damping matrix is a prior's precision
            max_corrections=3,
            quasi_newton_iterations=min(count, OPTIMIZATION.max_quasi_newton_iterations) if count > 1 else 0,
            quasi_newton_relative=0.002,
        )
        if not self.is_exhausted:
            optimizer = LevenbergMarquardt(
                problem, parameters, ShootingProblem.build_normal_equations, criterion, options, 0.0
            )
            epochs = self.trainer.count_remaining_epochs(self.limit)
            self.trainer.run_stage(f"lm ({name})", optimizer, epochs, planned_epochs=OPTIMIZATION.max_stage_steps)
        return problem.evaluate(parameters)
