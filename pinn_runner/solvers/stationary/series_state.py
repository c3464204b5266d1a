"""The result of `model=pseudospectral`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pinn_runner.numerics.series import FourierSeries


@dataclass
class SeriesState:
    """A `Fitted`."""

    series: FourierSeries
    coefficients: dict[str, float]

    @property
    def parameter_counts(self) -> tuple[int, int]:
        return (2 * self.series.modes.size + 2,) * 2

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return self.series.evaluate(*points.T)

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        raise KeyError(f"a stationary problem has no unknown function {name}")

    def to_state(self) -> dict[str, Any]:
        return {"series": self.series.to_state(), "coefficients": self.coefficients}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SeriesState":
        return cls(FourierSeries.from_state(state["series"]), state["coefficients"])
