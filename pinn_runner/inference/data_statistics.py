"""Estimates from the samples before any training: the noise, the wavenumbers, the scales and the coefficients."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import khatri_rao
from scipy.optimize import least_squares

from pinn_runner.equations.equation import Equation
from pinn_runner.equations.linearization import Linearization, linearize_equation
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.inference.regression_spline import SPLINE_DEGREE, RegressionSpline, fit_regression_spline
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.interpolation import build_interpolant, build_knots, compute_greville_points
from pinn_runner.observations.noise_model import NoiseModel

NOISELESS_THRESHOLD = 2e-5  # a relative noise that no model here can distinguish from its own error
_POINT_COUNT = 600  # at which the equation is evaluated; eight times as many for a detailed field
_MARGIN = 0.08  # of each axis: a spline's derivatives are inaccurate at its ends


@dataclass(frozen=True)
class DataStatistics:
    regression_spline: RegressionSpline
    noise: NoiseModel
    scales: Scales
    wavenumbers: list[float]  # rms, along each axis, in radians per half-width of the domain
    coefficients: dict[str, float]  # first estimates of the unknown ones

    @property
    def relative_noise(self) -> float:
        """Relative to rms |u|."""
        return (2 * self.regression_spline.noise_variance) ** 0.5 / self.scales.amplitude

    @property
    def is_noiseless(self) -> bool:
        return self.relative_noise < NOISELESS_THRESHOLD


def compute_data_statistics(problem: Problem) -> DataStatistics:
    regression = fit_regression_spline(problem.dataset, problem.bounds)
    noise = problem.estimate_noise(regression.fitted_values, 2 * regression.basis_size)
    points, radii = _select_points(problem, regression), np.ptp(problem.bounds, axis=0) / 2
    slopes = [_compute_rms(regression.spline(points, nu=order)) for order in np.eye(len(radii), dtype=int)]
    wavenumbers = radii * slopes / _compute_rms(regression.spline(points))
    scales, coefficients = Scales((radii / wavenumbers.clip(1.0)).tolist(), problem.dataset.rms), {}
    if problem.equation is not None:
        residual = _SplineResidual(problem, problem.equation, regression, points)
        coefficients = residual.fit_coefficients() if problem.equation.unknown_coefficients else {}
        scales = residual.compute_scales(coefficients, scales.lengths, scales.amplitude)
    return DataStatistics(regression, noise, scales, wavenumbers.tolist(), coefficients)


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))


def _select_points(problem: Problem, regression: RegressionSpline) -> np.ndarray:
    """A random subset of the samples' points, away from the domain's boundary if enough are."""
    points, (low, high) = problem.dataset.points, problem.bounds
    is_interior = np.all(np.abs(2 * points - low - high) <= (1 - 2 * _MARGIN) * (high - low), axis=1)
    candidates = points[is_interior] if is_interior.sum() >= 20 else points
    count = _POINT_COUNT * (8 if regression.basis_size > _POINT_COUNT / 2 else 1)
    return np.random.default_rng(0).permutation(candidates)[:count]


class _SplineResidual:
    """The equation's residual for the regression spline, as a function of the unknown coefficients."""

    def __init__(self, problem: Problem, equation: Equation, regression: RegressionSpline, points: np.ndarray) -> None:
        self.bounds, self.equation, self.points, spline = problem.bounds, equation, points, regression.spline
        (self.field,) = equation.fields
        if (order := max(equation.max_orders)) >= SPLINE_DEGREE:  # that derivative of the spline is piecewise constant
            grid = {
                axis: compute_greville_points(*span, max(count + SPLINE_DEGREE, order + 4), order + 3)
                for (axis, span), count in zip(problem.domain.items(), regression.intervals, strict=True)
            }
            values = spline(build_grid_points(grid)).reshape([len(x) for x in grid.values()])
            spline = build_interpolant(grid.values(), values, order + 3)
        self.values = {name: spline(points, nu=derivative.order) for name, derivative in equation.derivatives.items()}

    def fit_coefficients(self) -> dict[str, float]:
        """Nonlinear least squares on the residual, with a coarse spline for each unknown function projected out."""
        names, guesses = self.equation.unknown_coefficients, np.array(self.equation.initial_guesses)
        residual, slopes, _ = self._linearize_finite(dict(zip(names, guesses, strict=True)))
        columns = [
            (basis_function * slope).ravel()
            for function in self.equation.functions
            for channel, slope in slopes.items()
            if channel.quantity == function.name
            for basis_function in self._build_coarse_basis(function.arguments)
        ]
        span = np.linalg.qr(np.array(columns).T)[0] if columns else np.zeros((residual.size, 0))
        # The residual is scaled by its value at zero, so that a guess of 1 for a true 1e-34 does not cancel the digits.
        at_zero = self._linearize(dict.fromkeys(names, 0.0)).residual
        scale = _compute_rms(at_zero if np.isfinite(at_zero).all() and at_zero.any() else residual)
        sensitivities = {channel.quantity: _compute_rms(slope) for channel, slope in slopes.items()}
        units = np.array([scale / sensitivities[name] if sensitivities[name] else 1.0 for name in names])

        def compute_system(values: np.ndarray) -> np.ndarray:
            """The projected residual in the first column, and its Jacobian in the others."""
            residual, slopes, _ = self._linearize(dict(zip(names, values * units, strict=True)))
            by_name = {channel.quantity: slope.ravel() for channel, slope in slopes.items()}
            system = np.column_stack([residual.ravel(), *(by_name[name] for name in names)]) * np.r_[1, units]
            return (system - span @ (span.T @ system)) / scale

        start = np.where(np.abs(guesses / units) < 1e6, guesses / units, 1.0)
        fit = least_squares(lambda v: compute_system(v)[:, 0], start, lambda v: compute_system(v)[:, 1:], max_nfev=30)
        return dict(zip(names, (fit.x * units).tolist(), strict=True))

    def compute_scales(self, coefficients: dict[str, float], lengths: list[float], amplitude: float) -> Scales:
        """The residual's scale is its largest term. An unknown's scale is the value that makes its term as large."""
        _, slopes, inputs = self._linearize_finite(coefficients)
        field_slopes = {channel: slope for channel, slope in slopes.items() if channel.quantity == self.field}
        terms = [
            np.sum([slope * inputs[channel] for channel, slope in field_slopes.items() if channel.order == order], 0)
            for order in {channel.order for channel in field_slopes}
        ]
        # A constant field has no large term, so a change by its amplitude across the domain gives a lower limit.
        radii = np.ptp(self.bounds, axis=0) / 2
        limit = max(_compute_rms(slope) * amplitude / np.prod(radii**c.order) for c, slope in field_slopes.items())
        scale = float(np.sqrt(2) * max(*map(_compute_rms, terms), 1e-2 * limit))
        sensitivities = {c.quantity: np.sqrt(2) * _compute_rms(slope) for c, slope in slopes.items() if c.part == 0}
        units = {name: float(scale / value) if value else 1.0 for name, value in sensitivities.items()}
        functions = {name: units.get(name, 1.0) for name in self.equation.function_names}
        return Scales(lengths, amplitude, scale, functions, {name: units[name] for name in coefficients})

    def _linearize(self, coefficients: dict[str, float]) -> Linearization:
        """With every unknown function at zero."""
        functions = dict.fromkeys(self.equation.function_names, 0.0)
        return linearize_equation(self.equation, self.points, self.values | functions | coefficients)

    def _linearize_finite(self, coefficients: dict[str, float]) -> Linearization:
        linearization = self._linearize(coefficients)
        if not np.isfinite(linearization.residual).all():
            raise InputError("equation.residual is not finite on these observations")
        return linearization

    def _build_coarse_basis(self, arguments: tuple[str, ...]) -> np.ndarray:
        """[basis functions, points] of a cubic tensor spline."""
        count, axes = 15 if len(arguments) == 1 else 7, map(self.equation.axes.index, arguments)
        knots = {axis: build_knots(self.bounds[0, axis], self.bounds[1, axis], count - 3, 3) for axis in axes}
        return reduce(khatri_rao, (BSpline(k, np.eye(count), 3)(self.points[:, axis]).T for axis, k in knots.items()))
