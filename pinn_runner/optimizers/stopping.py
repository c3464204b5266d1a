"""When an optimizer stops, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class StopReason(StrEnum):
    """run.json stores the value for each stage."""

    CONVERGED = "converged"
    STALLED = "the loss stopped falling"
    NO_DECREASE = "no step lowers the loss"
    LINE_SEARCH_FAILED = "the line search found no lower loss"
    ITERATION_LIMIT = "it reached its iteration limit"
    PLANNED_EPOCHS = "it took the steps that the recipe plans for it"
    EPOCH_LIMIT = "the epochs ran out"
    TIME_LIMIT = "it reached its time limit"
    EARLY_STOPPING = "the held-out error stopped falling"


@dataclass(frozen=True)
class StoppingCriterion:
    """A decrease of the loss over `window` steps is negligible if it is below `relative` · loss + `absolute`."""

    relative: float = 1e-9
    absolute: float = 0.0
    window: int = 10
    target: float = 0.0  # a loss that is low enough, for Levenberg–Marquardt

    def compute_threshold(self, loss: float) -> float:
        return self.relative * loss + self.absolute

    def is_stalled(self, losses: Sequence[float]) -> bool:
        return len(losses) > self.window and losses[-1 - self.window] - losses[-1] < self.compute_threshold(losses[-1])
