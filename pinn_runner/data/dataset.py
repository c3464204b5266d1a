"""Samples of a complex field or of its intensity."""

from dataclasses import dataclass, field, replace

import numpy as np

from pinn_runner.numerics.grids import Domain, Grid, build_grid_points

# Scattered points also lie on the tensor grid of all their coordinates, but fill almost none of it.
MIN_GRID_FILL = 0.25


@dataclass(frozen=True)
class Dataset:
    """Finite samples of u, or of |u|². `axes` names the columns of `points`, the evolution coordinate last.

    `grid` holds each axis's ascending coordinates when the samples lie on a tensor grid, with no repeats within a shot.
    The samples are then in the order of `build_grid_points(grid)`, shot by shot, with missing ones omitted.
    """

    axes: tuple[str, ...]
    points: np.ndarray  # float64 [samples, axes]
    values: np.ndarray  # [samples]: complex128 for u, float64 for an intensity
    grid: Grid | None = None
    shot: np.ndarray | None = None  # int [samples], counting from 0; `None` for a single shot
    sigma: np.ndarray | None = None  # [samples]: the file's standard error for each part of a value
    units: dict[str, str] = field(default_factory=dict)  # of the axes that have one
    shot_labels: np.ndarray | None = None  # [shots]: the file's label for each shot

    @classmethod
    def from_grid(cls, grid: Grid, values: np.ndarray) -> "Dataset":
        return cls(tuple(grid), build_grid_points(grid), values.reshape(-1), grid)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def has_phase(self) -> bool:
        return np.iscomplexobj(self.values)

    @property
    def shot_count(self) -> int:
        return 1 if self.shot is None else int(self.shot.max()) + 1

    @property
    def labels(self) -> np.ndarray:
        """The label of each shot."""
        return np.arange(self.shot_count) if self.shot_labels is None else self.shot_labels

    @property
    def domain(self) -> Domain:
        columns = self.grid.values() if self.grid else self.points.T
        return {axis: (float(c.min()), float(c.max())) for axis, c in zip(self.axes, columns, strict=True)}

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(np.abs(self.values) ** 2)))

    @property
    def grid_index(self) -> tuple[np.ndarray, ...]:
        """The index of each sample along each axis of `grid`."""
        assert self.grid is not None
        return tuple(map(np.searchsorted, self.grid.values(), self.points.T))

    def to_grid_array(self) -> np.ndarray:
        """Return `values` as an array [grid..., shots if there are several], with NaN for missing samples."""
        assert self.grid is not None
        array = np.full([*map(len, self.grid.values()), self.shot_count], np.nan, self.values.dtype)
        array[*self.grid_index, 0 if self.shot is None else self.shot] = self.values
        return array[..., 0] if self.shot is None else array

    def to_intensity(self) -> "Dataset":
        """For complex Gaussian noise of `sigma` per part, Var |u|² = 4σ²(|u|² + σ²)."""
        intensity = np.abs(self.values) ** 2
        sigma = None if self.sigma is None else 2 * self.sigma * np.sqrt(intensity + self.sigma**2)
        return replace(self, values=intensity, sigma=sigma)

    def select_samples(self, index: np.ndarray | slice) -> "Dataset":
        shot, sigma = (None if column is None else column[index] for column in (self.shot, self.sigma))
        return replace(self, points=self.points[index], values=self.values[index], shot=shot, sigma=sigma)
