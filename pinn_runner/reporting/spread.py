"""The center and the spread of a metric over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pinn_runner.errors import InputError


def check_statistic(statistic: str) -> None:
    if statistic not in ("median", "mean"):
        raise InputError(f"statistic is median (with quartiles) or mean (with standard deviation), not {statistic}")


@dataclass(frozen=True)
class Spread:
    """The sample standard deviation `sd` is NaN for one value. Quartiles are interpolated linearly."""

    median: float
    q1: float
    q3: float
    mean: float
    sd: float

    def get_center(self, statistic: str) -> float:
        return self.mean if statistic == "mean" else self.median

    def get_interval(self, statistic: str) -> tuple[float, float]:
        return (self.mean - self.sd, self.mean + self.sd) if statistic == "mean" else (self.q1, self.q3)


def compute_spread(values: Sequence[float]) -> Spread:
    ordered = sorted(values)
    if ordered[0] == ordered[-1]:  # exact, and an integer stays an integer
        return Spread(value := ordered[0], value, value, value, sd=0.0 if len(values) > 1 else np.nan)
    with np.errstate(invalid="ignore"):  # a value may be infinite
        q1, q3 = np.quantile(values, [0.25, 0.75]).tolist()
        return Spread(float(np.median(values)), q1, q3, float(np.mean(values)), float(np.std(values, ddof=1)))
