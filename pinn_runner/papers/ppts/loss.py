"""The published loss of a pointwise model, with the first paper's adaptive sampling and adaptive weights."""

from functools import partial

import numpy as np

from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.optimizers.protocols import LOSS_TERMS, LossEvaluation
from pinn_runner.papers.ppts.models import PaperNetworkSettings
from pinn_runner.solvers.collocation.assembly import assemble_plain_blocks
from pinn_runner.solvers.collocation.loss import CollocationLoss

_CANDIDATES_PER_POINT = 8  # of adaptive sampling
_WEIGHT_MOMENTUM = 0.5  # the fraction of its previous value that an adaptive weight keeps
_MAX_WEIGHT_RATIO = 1e3


class PublishedLoss(CollocationLoss):
    def __init__(self, problem: Problem, model: PointwiseModel, settings: PaperNetworkSettings, scales: Scales) -> None:
        self.problem, self.settings = problem, settings
        term_weights = settings.get_term_weights(problem)
        build_blocks = partial(assemble_plain_blocks, problem, model, scales, term_weights, settings.points)
        super().__init__(model, build_blocks, term_weights, has_fixed_points=not settings.adaptive_sampling)
        self.set_points(self._build_collocation_points())
        if settings.v_schedule == "own":
            self.groups = self.separate_groups

    def advance_epoch(self) -> bool:
        self.epoch += 1
        is_due = self.epoch > 1 and (self.epoch - 1) % self.settings.adapt_every == 0
        if is_due and self.settings.adaptive_sampling and "pde" in self.term_weights:
            self.set_points(self._sample_by_residual())
        if is_due and self.settings.adaptive_weights:
            self._balance_gradient_norms()
        return is_due and (self.settings.adaptive_sampling or self.settings.adaptive_weights)

    def evaluate(self) -> LossEvaluation:
        residuals, gradient = self.differentiate()
        adaptive_weights = self.term_weights if self.settings.adaptive_weights else {}
        columns = {f"weight_{term}": weight for term, weight in adaptive_weights.items()}
        return LossEvaluation(lambda: self.compute_losses(residuals) | columns, gradient)

    def compute_gradient_norms(self) -> dict[str, float]:
        """Of each term without its weight."""
        objective, residuals = self.objective, self.objective.compute_residuals(self.weights)
        cotangents = {
            term: residuals.where(objective.row_terms == LOSS_TERMS.index(term), 0) for term in objective.term_weights
        }
        return {
            term: float(objective.compute_vjp(self.weights, cotangent)[1].norm()) / objective.term_weights[term]
            for term, cotangent in cotangents.items()
        }

    def _build_collocation_points(self) -> np.ndarray:
        """The published grid, plus the samples' points if they are noisy. The second paper uses only the latter."""
        sample_points, counts = self.problem.dataset.points, self.settings.points.pde
        if not self.problem.functions:
            return sample_points
        grid = build_grid_points({a: np.linspace(*span, getattr(counts, a)) for a, span in self.problem.domain.items()})
        return grid if self.settings.preset == "clean" else np.concatenate([grid, sample_points])

    def _balance_gradient_norms(self) -> None:
        """Move each weight toward the value that gives its term the gradient norm of the `pde` term."""
        norms = self.compute_gradient_norms()
        for term, norm in norms.items():
            target = min(
                max(norms.get("pde", norms["data"]) / (norm + 1e-30), 1 / _MAX_WEIGHT_RATIO), _MAX_WEIGHT_RATIO
            )
            self.term_weights[term] = _WEIGHT_MOMENTUM * self.term_weights[term] + (1 - _WEIGHT_MOMENTUM) * target
        self.objective.set_term_weights(self.term_weights)

    def _sample_by_residual(self) -> np.ndarray:
        """Draw as many points as before, with a density proportional to |r| / mean |r| + 1."""
        rng, count = np.random.default_rng([self.settings.seed, self.epoch]), len(self.points)
        low, high = self.problem.bounds
        candidates = rng.uniform(low, high, (_CANDIDATES_PER_POINT * count, len(low)))
        modulus = self.compute_pde_residuals(candidates)
        density = modulus / modulus.mean() + 1
        return candidates[rng.choice(len(candidates), count, replace=False, p=density / density.sum())]
