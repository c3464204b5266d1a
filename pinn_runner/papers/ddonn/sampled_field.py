"""The result of a DdONN, which is defined on its grid only."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pinn_runner.numerics.grids import Grid
from pinn_runner.numerics.interpolation import build_interpolant


@dataclass
class SampledField:
    """Cubic splines interpolate between the grid points."""

    grid: Grid
    values: np.ndarray
    state: dict[str, Any]
    coefficients: dict[str, float] = field(default_factory=dict)

    @property
    def parameter_counts(self) -> tuple[int, int]:
        count = sum(tensor.numel() for tensor in self.state["named_weights"].values())
        return count, count

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return build_interpolant(self.grid.values(), self.values, 3)(points)

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        raise KeyError(f"a DdONN reconstructs a field, and has no function {name}")

    def to_state(self) -> dict[str, Any]:
        return self.state
