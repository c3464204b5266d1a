"""The total epoch count and the remaining time of a run, as far as its solver has stated them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Estimate(NamedTuple):
    """`None` where nothing supports a number."""

    total_epochs: int | None = None
    remaining_seconds: float | None = None
    is_extrapolated: bool = False  # whether `total_epochs` is


@dataclass
class FixedPlan:
    """Training ends at `end_epoch` or at `end_seconds`, whichever comes first."""

    end_epoch: int | None
    end_seconds: float | None = None

    def discard_remainder(self, epochs: int, seconds: float) -> None:
        """Shorten the plan by the `epochs` and `seconds` of its limits that a stage left unused."""
        if self.end_epoch is not None:
            self.end_epoch -= epochs
        if self.end_seconds is not None:
            self.end_seconds -= seconds

    def estimate(self, epoch: int, seconds: float, stage_seconds: Sequence[float]) -> Estimate:
        """`stage_seconds` holds the end times of the latest epochs of the current stage."""
        recent = stage_seconds[len(stage_seconds) // 2 :]  # the first epochs may include compilation
        period = (recent[-1] - recent[0]) / (len(recent) - 1) if len(recent) > 1 else None
        time_limit = math.inf if self.end_seconds is None else max(self.end_seconds - seconds, 0.0)
        if self.end_epoch is not None:
            remaining = max(self.end_epoch - epoch, 0) * period if period else None
            if remaining is None or remaining <= time_limit:
                return Estimate(max(self.end_epoch, epoch), remaining)
        if self.end_seconds is None:
            return Estimate()
        return Estimate(epoch + round(time_limit / period) if period else None, time_limit, True)


@dataclass(frozen=True)
class ReportedFraction:
    """The solver had done `fraction` of its work after `epoch` epochs and `seconds`."""

    fraction: float
    epoch: int
    seconds: float

    def estimate(self, epoch: int, seconds: float, stage_seconds: Sequence[float]) -> Estimate:
        """A linear extrapolation, which is void once training has exceeded it."""
        if not self.fraction or epoch > (total_epochs := round(self.epoch / self.fraction)):
            return Estimate()
        remaining = self.seconds / self.fraction - seconds
        return Estimate(total_epochs, remaining if remaining > 0 else None, True)
