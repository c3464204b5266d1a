"""What a sampler or a loss weighting is shown of the training. docs/extending.md documents this interface."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.loss import CollocationLoss

_NTK_PROBE_COUNT = 8  # a trace's relative error is then at most √(2/8), and the moving average lowers it further


class TermRows(NamedTuple):
    points: Tensor
    rows: Tensor  # the term's indices in the residual vector
    row_points: Tensor  # the index in `points` of each

    def sum_by_point(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.points)).index_add_(0, self.row_points, values[self.rows]).double().cpu()


class TrainingState:
    """Valid during one call. A term is `pde`, `initial`, `boundary`, `data`, or another of the loss's terms."""

    def __init__(
        self,
        loss: CollocationLoss,
        bounds: np.ndarray,
        counts: list[int],
        weights: dict[str, float | Tensor],
        term_rows: dict[str, TermRows],
        get_residuals: Callable[[], Tensor],
    ) -> None:
        self._loss, self._term_rows, self._get_residuals = loss, term_rows, get_residuals
        self.weights = weights  # each term's current weight: a number, or one for each of its points
        self.epoch = loss.epoch  # completed in this time window
        self.bounds = torch.tensor(bounds)  # [2, axes]: the window's corners, the evolution axis last
        self.counts = counts  # recipe.points.pde along each axis

    @property
    def points(self) -> dict[str, Tensor]:
        """[points, axes] of each term. It is empty at a sampler's first call."""
        return {term: rows.points for term, rows in self._term_rows.items()}

    @cached_property
    def residuals(self) -> dict[str, Tensor]:
        """[points] of each term: the modulus of its unweighted residual, such that their mean square is its loss."""
        squares = self._get_residuals().square() if self._term_rows else torch.empty(0)
        return {term: rows.sum_by_point(squares).mul(len(rows.points)).sqrt() for term, rows in self._term_rows.items()}

    @property
    def losses(self) -> dict[str, float]:
        return {term: float(residual.square().mean()) for term, residual in self.residuals.items()}

    def compute_residuals(self, points: Tensor) -> Tensor:
        """[points]: the modulus of the equation's residual at any `points` within `bounds`."""
        return torch.from_numpy(self._loss.compute_pde_residuals(torch.as_tensor(points).double().cpu().numpy()))

    def compute_gradient_norms(self) -> dict[str, float]:
        """Of each term's unweighted loss, by all parameters."""
        residuals = self._get_residuals()
        return {term: 2 * float(self._compute_vjp(term, residuals).norm()) for term in self._term_rows}

    def compute_ntk_traces(self) -> dict[str, float]:
        """The trace of each term's neural tangent kernel over its number of points, by Hutchinson's estimator."""
        template = self._loss.objective.row_factors
        probes = (2 * torch.randint(2, (_NTK_PROBE_COUNT, len(template))) - 1).to(template)
        return {
            term: sum(float(self._compute_vjp(term, probe).square().sum()) for probe in probes) / len(probes)
            for term in self._term_rows
        }

    def _compute_vjp(self, term: str, cotangent: Tensor) -> Tensor:
        """Of the term's unweighted residuals."""
        objective = self._loss.objective
        cotangent = (cotangent / objective.row_factors).where(objective.row_terms == LOSS_TERMS.index(term), 0)
        return objective.compute_vjp(self._loss.weights, cotangent)[1]
