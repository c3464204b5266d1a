"""A periodic grid on the domain. Its points are cell centers, so that it is symmetric and avoids round numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy import fft

from pinn_runner.numerics.periodic import PeriodicAxis, find_fast_fft_size
from pinn_runner.numerics.series import FourierSeries

_MAX_POINT_COUNTS = {1: 8192, 2: 320}  # along an axis, by the number of axes: a solution then takes up to a minute
_REFINEMENT_FACTOR = 1.4


@dataclass(frozen=True)
class StateGrid:
    """Its functions act on the last axes of an array."""

    bounds: tuple[tuple[float, float], ...]
    shape: tuple[int, ...]

    @cached_property
    def axes(self) -> list[PeriodicAxis]:
        pairs = zip(self.bounds, self.shape, strict=True)
        return [PeriodicAxis(low + (high - low) / (2 * count), high - low, count) for (low, high), count in pairs]

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return np.meshgrid(*(axis.points for axis in self.axes), indexing="ij")

    @cached_property
    def wavenumbers(self) -> tuple[np.ndarray, ...]:
        return np.meshgrid(*(axis.wavenumbers for axis in self.axes), indexing="ij")

    @cached_property
    def points(self) -> np.ndarray:
        """[points, axes], with the equation's evolution coordinate at zero."""
        return np.column_stack([*(x.ravel() for x in self.coordinates), np.zeros(prod(self.shape))])

    @property
    def cell_volume(self) -> float:
        return prod(axis.spacing for axis in self.axes)

    @property
    def array_axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    def refine(self, is_refined: Iterable[bool] = (True, True), is_limited: bool = True) -> "StateGrid":
        """With more points along each axis for which `is_refined`, if `is_limited` only up to the maximum."""
        limit = _MAX_POINT_COUNTS[len(self.shape)] * (1 if is_limited else 2)
        pairs = zip(self.shape, is_refined, strict=False)
        shape = (min(find_fast_fft_size(_REFINEMENT_FACTOR * n), limit) if flag else n for n, flag in pairs)
        return replace(self, shape=tuple(shape))

    def to_modes(self, values: np.ndarray) -> np.ndarray:
        return fft.fftn(values, axes=self.array_axes, norm="forward")

    def to_values(self, modes: np.ndarray) -> np.ndarray:
        return fft.ifftn(modes, axes=self.array_axes, norm="forward")

    def apply_symbol(self, symbol: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.to_values(symbol * self.to_modes(values))

    def to_series(self, values: np.ndarray) -> FourierSeries:
        """The interpolant, without the Nyquist modes, whose sign of k is ambiguous."""
        modes = self.to_modes(values)
        for k, axis in zip(self.wavenumbers, self.axes, strict=True):
            modes = modes * np.exp(-0.5j * k * axis.spacing) * (k > k.min())
        return FourierSeries(modes, list(map(list, self.bounds)))

    def interpolate(self, values: np.ndarray, finer: "StateGrid") -> np.ndarray:
        modes = np.zeros(finer.shape, complex)
        modes[np.ix_(*(np.rint(fft.fftfreq(n, 1 / n)).astype(int) for n in self.shape))] = self.to_series(values).modes
        shifts = sum(k * axis.spacing / 2 for k, axis in zip(finer.wavenumbers, finer.axes, strict=True))
        return finer.to_values(modes * np.exp(1j * shifts))

    def measure_tails(self, values: np.ndarray) -> np.ndarray:
        """Along each axis, the relative norm of the outer fifth of the spectrum."""
        modes = self.to_modes(values)
        tails = [np.linalg.norm(modes[abs(k) > 0.8 * abs(k).max()]) for k in self.wavenumbers]
        return np.array(tails) / np.linalg.norm(modes)

    def measure_edge_amplitude(self, values: np.ndarray) -> float:
        """The largest modulus in the outer 2 % of any axis, over the peak. A single point could be a node."""
        faces = (
            np.moveaxis(abs(values), axis, 0)[np.r_[: 1 + n // 50, -1 - n // 50 : 0]]
            for axis, n in enumerate(self.shape)
        )
        return float(max(face.max() for face in faces) / abs(values).max())

    def measure_moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each coordinate, under the density |values|²."""
        density = abs(values) ** 2 / np.sum(abs(values) ** 2)
        centers = np.array([np.sum(density * x) for x in self.coordinates])
        variances = [np.sum(density * (x - center) ** 2) for x, center in zip(self.coordinates, centers, strict=True)]
        return centers, np.maximum(np.sqrt(variances), [axis.spacing / 2 for axis in self.axes])
