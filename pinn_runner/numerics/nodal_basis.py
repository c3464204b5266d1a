"""The cardinal splines of a tensor grid of nodes, in which a function's coefficients are its values at the nodes."""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline


@dataclass(frozen=True, eq=False)
class NodalBasis:
    """For one or two axes. Beyond the outermost nodes, a function is constant."""

    axis_coordinates: list[np.ndarray]
    degree: int = 5

    @classmethod
    def from_ranges(cls, ranges: list[tuple[float, float]], spacings: list[float]) -> "NodalBasis":
        """Uniform nodes at most `spacings` apart, and enough of them for the default degree."""
        pairs = zip(ranges, spacings, strict=True)
        return cls([np.linspace(*span, max(int(np.ceil(np.ptp(span) / step)), cls.degree) + 1) for span, step in pairs])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axis_coordinates))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def _splines(self) -> list[BSpline]:
        return [make_interp_spline(x, np.eye(len(x)), min(self.degree, len(x) - 1)) for x in self.axis_coordinates]

    def evaluate_axis_basis(self, axis: int, points: np.ndarray) -> np.ndarray:
        """[nodes along `axis`, points]."""
        return self._splines[axis](points.clip(*self.axis_coordinates[axis][[0, -1]])).T

    def evaluate_basis(self, points: np.ndarray, parity: int = 0) -> np.ndarray:
        """[nodes, points], from [points, axes]. With `parity` 1 or −1, the even or the odd part about 0."""
        if parity:
            return (self.evaluate_basis(points) + parity * self.evaluate_basis(-points)) / 2
        factors = map(self.evaluate_axis_basis, range(len(self.shape)), points.T)
        return reduce(lambda a, b: (a[:, None] * b).reshape(-1, len(points)), factors)

    def interpolate_values(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """[points] from `values` [nodes]."""
        first, *others = map(self.evaluate_axis_basis, range(len(self.shape)), points.T)
        contracted = first.T @ values.reshape(self.shape)
        return (contracted * others[0].T).sum(1) if others else contracted

    def resample_values(self, values: np.ndarray, axis_coordinates: list[np.ndarray]) -> np.ndarray:
        """[..., grid...] from `values` [..., nodes], one axis at a time."""
        values = values.reshape(*values.shape[:-1], *self.shape)
        for axis, coordinates in enumerate(axis_coordinates, -len(axis_coordinates)):
            values = np.moveaxis(np.moveaxis(values, axis, -1) @ self.evaluate_axis_basis(axis, coordinates), -1, axis)
        return values
