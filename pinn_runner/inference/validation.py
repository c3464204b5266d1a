"""The validation split, and the selection of hyperparameters by the validation error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pinn_runner.data.dataset import Dataset


@dataclass(frozen=True)
class _ValidationOptions:
    fraction: float = 0.1
    max_sample_count: int = 5000  # that many estimate a mean square to 1.4 %
    frame_stride: int = 5  # where whole frames are held out
    # One trial is worse than another if it exceeds either limit. Both are heuristic, and trade a premature stop against
    # a late one. A few very large errors inflate the standard error as much as the mean, so the ratio must catch those.
    max_z_score: float = 2.5
    max_error_ratio: float = 1.5


_OPTIONS = _ValidationOptions()


@dataclass(frozen=True)
class ValidationSplit:
    train_indices: np.ndarray
    validation_indices: np.ndarray


def split_dataset(dataset: Dataset, seed: int, by_frame: bool = False) -> ValidationSplit:
    """`by_frame` holds out whole frames, since correlated noise could be predicted from neighboring pixels."""
    frame = np.unique(dataset.points[:, -1], return_inverse=True)[1] if by_frame else np.zeros(1, int)
    if (is_validation := (frame % _OPTIONS.frame_stride == 2) & (frame < frame.max())).any():
        return ValidationSplit(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))
    order = np.random.default_rng([seed, 2]).permutation(len(dataset))
    count = min(round(_OPTIONS.fraction * len(order)), _OPTIONS.max_sample_count)
    return ValidationSplit(np.sort(order[count:]), np.sort(order[:count]))


@dataclass
class Trial[Fit]:
    """A fitted candidate."""

    fit: Fit
    squared_errors: np.ndarray  # |prediction - observation|² at each validation sample
    risk: float | None = None  # an estimate of the prediction error with less variance, where the model allows one
    effective_dof: float = 0.0  # on which `risk` rests

    @property
    def score(self) -> float:
        return self.validation_error if self.risk is None else self.risk

    @property
    def validation_error(self) -> float:
        return float(self.squared_errors.mean())

    def is_worse_than(self, other: "Trial[Fit]") -> bool:
        """By a paired z-test, since both errors contain the same noise."""
        differences = self.squared_errors - other.squared_errors
        is_significant = differences.mean() > _OPTIONS.max_z_score * differences.std() / np.sqrt(len(differences))
        return bool(is_significant) or self.validation_error > _OPTIONS.max_error_ratio * other.validation_error


def search_hyperparameter[Value, Fit](
    values: Iterable[Value], fit: Callable[[Value, Trial[Fit] | None], Trial[Fit]], max_failures: int = 1
) -> Trial[Fit]:
    """Try the values in order until `max_failures` in a row fail to lower the score; return the best trial.

    `fit` also receives the best trial so far, for a warm start.
    """
    best, failures = None, 0
    for value in values:
        trial = fit(value, best)
        best, failures = (trial, 0) if best is None or trial.score < best.score else (best, failures + 1)
        if failures >= max_failures:
            break
    assert best is not None
    return best


def run_penalty_continuation[Fit](
    start: Trial[Fit], increase_penalty: Callable[[Fit], Trial[Fit] | None], margin: float = 1.0
) -> Trial[Fit]:
    """The fit with the largest weight on the equation that the validation error accepts.

    `increase_penalty` refits with a larger weight, or returns `None` to stop. A trial is rejected if its error is
    significantly above the lowest so far, and more than `margin` times as large.
    """
    accepted = best = start
    while trial := increase_penalty(accepted.fit):
        if trial.is_worse_than(best) and trial.validation_error > margin * best.validation_error:
            break
        accepted, best = trial, min(best, trial, key=lambda candidate: candidate.validation_error)
    return accepted
