"""Tensor-product spline interpolation of complex values on a grid."""

from collections.abc import Iterable

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline


def build_knots(low: float, high: float, interval_count: int, degree: int) -> np.ndarray:
    """The clamped knot vector of uniform intervals."""
    return np.pad(np.linspace(low, high, interval_count + 1), degree, "edge")


def compute_greville_points(low: float, high: float, count: int, degree: int) -> np.ndarray:
    """The points at which `count` B-splines interpolate stably: uniform inside, closer together at the ends."""
    degree = min(degree, count - 1)
    knots = build_knots(low, high, count - degree, degree)
    return np.convolve(knots[1:-1], np.ones(degree) / degree, "valid").clip(low, high)


def build_interpolant(axis_coordinates: Iterable[np.ndarray], values: np.ndarray, degree: int) -> NdBSpline:
    """The spline through `values` [grid...], to be called on [points, axes]."""
    splines = []
    for axis, coordinates in enumerate(axis_coordinates):
        splines.append(make_interp_spline(coordinates, values, min(degree, len(coordinates) - 1), axis=axis))
        values = np.moveaxis(splines[-1].c, 0, axis)
    return NdBSpline(tuple(s.t for s in splines), np.ascontiguousarray(values), tuple(s.k for s in splines))
