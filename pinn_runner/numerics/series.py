"""A localized function as a Fourier series on a box. Nothing here imports torch."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np

_TAPER_WIDTH = 0.01  # of the period; the taper's spectrum then falls by e⁻¹⁰ within 100 modes
_MAX_BATCH_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class FourierSeries:
    """Σ modes[n] exp(2πi n (x - low) / (high - low)) over one or two axes, with n in the order of an FFT."""

    modes: np.ndarray
    bounds: list[list[float]]  # [low, high] of each axis
    is_tapered: bool = False  # falls smoothly to zero at the bounds, instead of being periodic

    def evaluate(self, *coordinates: Any, library: Any = np) -> Any:
        """At `coordinates` of one shape. With torch as the `library` they are tensors, and it is differentiable."""
        size, columns = _MAX_BATCH_VALUES // max(self._factors[0].shape), [x.reshape(-1) for x in coordinates]
        starts = range(0, max(len(columns[0]), 1), size)
        batches = [self._sum_modes([x[start : start + size] for x in columns], library) for start in starts]
        return library.concatenate(batches).reshape(coordinates[0].shape)

    def _sum_modes(self, columns: list[Any], library: Any) -> Any:
        fractions = [(x - low) / (high - low) for x, (low, high) in zip(columns, self.bounds, strict=True)]
        matrix, *frequencies = self._factors
        first, second = (
            library.exp(2j * np.pi * fraction[:, None] * library.asarray(n))
            for fraction, n in zip((fractions[0], fractions[-1]), frequencies, strict=True)
        )
        values = (first @ library.asarray(matrix) * second).sum(1)
        for fraction in fractions if self.is_tapered else ():
            values = values * (library.tanh(fraction / _TAPER_WIDTH) + library.tanh((1 - fraction) / _TAPER_WIDTH)) / 2
        return values

    @cached_property
    def _factors(self) -> tuple[np.ndarray, ...]:
        """The modes as a matrix, and the n of its rows and columns. N modes of one axis then need 2√N exponentials."""
        if self.modes.ndim == 2:
            return self.modes, *(np.fft.fftfreq(count, 1 / count) for count in self.modes.shape)
        count, side = len(self.modes), 1 + isqrt(len(self.modes))
        matrix = np.pad(np.fft.fftshift(self.modes), (0, side**2 - count)).reshape(side, side)
        return matrix, side * np.arange(side, dtype=float) - count // 2, np.arange(side, dtype=float)

    def to_state(self) -> dict[str, Any]:
        return {"modes": self.modes.tolist(), "bounds": self.bounds, "is_tapered": self.is_tapered}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FourierSeries":
        return cls(np.array(state["modes"]), state["bounds"], state["is_tapered"])
