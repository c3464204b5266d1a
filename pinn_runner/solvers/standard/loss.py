"""The loss of `recipe=standard`: a sampler gives its collocation points, and a weighting the weights of its terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.errors import InputError
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.optimizers.protocols import LOSS_TERMS, LossEvaluation
from pinn_runner.solvers.collocation.loss import BlockFactory, CollocationLoss
from pinn_runner.solvers.standard.callbacks import Callback
from pinn_runner.solvers.standard.models import StandardSettings
from pinn_runner.solvers.standard.state import TermRows, TrainingState

_MIN_WEIGHT = 1e-16  # a residual is recovered by dividing by its weight's root, even in single precision
_BOUNDS_TOLERANCE = 1e-6  # of an axis's range, for points that were computed in single precision


class StandardLoss(CollocationLoss):
    """A term's weight is the product of recipe.weights and the weighting's. The callbacks' tensors are on the CPU."""

    def __init__(
        self,
        model: PointwiseModel,
        build_blocks: BlockFactory,
        term_weights: dict[str, float],
        bounds: np.ndarray,
        point_counts: list[int],
        settings: StandardSettings,
        window_index: int = 0,
    ) -> None:
        self.bounds, self.point_counts, self._window_index = bounds, point_counts, window_index
        self._sampler = Callback(settings.sampler, "sampler", [settings.seed, window_index, 0])
        super().__init__(model, build_blocks, term_weights, has_fixed_points=self._sampler.interval is None)
        self._weighting = Callback(settings.weighting, "weighting", [settings.seed, window_index, 1])
        self.term_rows: dict[str, TermRows] = {}
        self.adaptive_weights: dict[str, float | Tensor] = {}
        self._residuals: Tensor | None = None  # unweighted, from the latest evaluation of a first-order optimizer
        self.set_points(self._sample_points() if "pde" in term_weights else np.empty((0, bounds.shape[1])))
        self._update_weights()

    def advance_epoch(self) -> bool:
        epoch, kind = self.epoch, self.optimizer_kind
        resamples = epoch > 0 and "pde" in self.term_rows and self._sampler.is_due(epoch, kind)
        reweights = epoch > 0 and self._weighting.is_due(epoch, kind)
        if resamples:
            self.set_points(self._sample_points())
        if reweights:
            self._update_weights()
        self.epoch += 1
        self._residuals = None
        return resamples or reweights

    def set_points(self, points: np.ndarray) -> None:
        """A term whose points change gives each the mean of their former weights."""
        super().set_points(points)
        objective, previous, self._residuals = self.objective, self.term_rows, None
        row_terms, self.term_rows = objective.row_terms.cpu().numpy(), {}
        for term in objective.term_weights:
            rows = np.flatnonzero(row_terms == LOSS_TERMS.index(term))
            used, row_points = np.unique(objective.row_points[rows], return_inverse=True)
            indices = (torch.as_tensor(array, device=self.weights.device) for array in (rows, row_points))
            self.term_rows[term] = TermRows(torch.from_numpy(objective.points[used]), *indices)
            weight = self.adaptive_weights.setdefault(term, 1.0)
            if isinstance(weight, Tensor) and not torch.equal(previous[term].points, self.term_rows[term].points):
                self.adaptive_weights[term] = float(weight.mean())
        self._apply_weights()

    def evaluate(self) -> LossEvaluation:
        residuals, gradient = self.differentiate()
        if self.optimizer_kind == "first_order":
            self._residuals = residuals / self.objective.row_factors
        return LossEvaluation(lambda: self.compute_losses(residuals), gradient)

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        sums = self.objective.sum_terms(residuals / self.objective.row_factors).tolist()
        losses = {term: sums[LOSS_TERMS.index(term)] for term in self.term_rows}
        return losses | {"total": float(residuals.double().square().sum())} | self._columns

    def _get_unweighted_residuals(self) -> Tensor:
        """Under a first-order optimizer they are one step old, which saves a forward pass in each epoch."""
        if self._residuals is None:
            self._residuals = self.objective.compute_residuals(self.weights) / self.objective.row_factors
        return self._residuals

    def _create_state(self) -> TrainingState:
        weights = dict(self.adaptive_weights)
        return TrainingState(
            self, self.bounds, self.point_counts, weights, self.term_rows, self._get_unweighted_residuals
        )

    def _sample_points(self) -> np.ndarray:
        result, (low, high) = self._sampler(self._create_state()), self.bounds
        points = torch.as_tensor(result).detach().double().cpu().numpy() if hasattr(result, "shape") else np.empty(0)
        if points.shape[1:] != low.shape or not len(points):
            actual = list(points.shape) if hasattr(result, "shape") else type(result).__name__
            raise InputError(f"{self._sampler.label} must return [points, {len(low)}] coordinates, not {actual}")
        margin = _BOUNDS_TOLERANCE * (high - low)
        if not ((low - margin <= points) & (points <= high + margin)).all():
            raise InputError(f"{self._sampler.label} returned points outside state.bounds = {self.bounds.tolist()}")
        return points.clip(low, high)

    def _update_weights(self) -> None:
        result, label = self._weighting(self._create_state()), self._weighting.label
        if not isinstance(result, Mapping) or not result.keys() <= self.term_rows.keys():
            actual = list(result) if isinstance(result, Mapping) else type(result).__name__
            raise InputError(f"{label} must return a dict with some of the keys {list(self.term_rows)}, not {actual}")
        for term, value in result.items():
            weight, count = torch.as_tensor(value, dtype=torch.float64).detach().cpu(), len(self.term_rows[term].points)
            if weight.shape not in ((), (count,)) or not (weight.isfinite() & (weight >= 0)).all():
                raise InputError(
                    f"{label} must give {term} a finite, nonnegative weight, or one for each of its {count} points; "
                    f"after {self.epoch} epochs it gave the shape {list(weight.shape)} and the minimum {weight.min():g}"
                )
            self.adaptive_weights[term] = weight.clone() if weight.ndim else float(weight)
        self._apply_weights()

    def _apply_weights(self) -> None:
        row_weights = self.weights.new_ones(len(self.objective.row_terms))
        self._columns: dict[str, float] = {"window": self._window_index + 1}
        for term, (_, rows, row_points) in self.term_rows.items():
            weight = torch.as_tensor(self.adaptive_weights[term], dtype=torch.float64)
            self._columns[f"weight_{term}"] = self.term_weights.get(term, 1.0) * float(weight.mean())
            row_weights[rows] = weight.to(row_weights)[row_points] if weight.ndim else float(weight)
        self.objective.set_term_weights(self.term_weights, row_weights.clamp(min=_MIN_WEIGHT))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "adaptive_weights": dict(self.adaptive_weights),
            "residuals": self._residuals,
            "callbacks": [self._sampler.state_dict(), self._weighting.state_dict()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adaptive_weights = {}
        super().load_state_dict(state)
        self.adaptive_weights = dict(state["adaptive_weights"])
        self._apply_weights()
        self._residuals = None if state["residuals"] is None else state["residuals"].to(self.weights)
        for callback, saved in zip((self._sampler, self._weighting), state["callbacks"], strict=True):
            callback.load_state_dict(saved)
