"""A least-squares spline through the samples, without the equation. It estimates the field's detail and the noise."""

from dataclasses import dataclass, replace
from functools import cache, reduce
from math import prod

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, NdBSpline
from scipy.linalg import solveh_banded
from scipy.sparse.linalg import LinearOperator, cg

from pinn_runner.data.dataset import Dataset
from pinn_runner.inference.validation import ValidationSplit
from pinn_runner.numerics.interpolation import build_knots

SPLINE_DEGREE = 5

Intervals = tuple[int, ...]  # between knots, along each axis


@dataclass(frozen=True)
class _KnotSearchOptions:
    growth: float = 1.35  # of the intervals in one step, which divides a smooth field's error by 1.35⁶ = 6
    target_error: float = 1e-6  # relative: with this error the samples count as noiseless, and the search ends
    detail_error: float = 1e-3  # relative: the smallest spline this close to the best measures the field's detail
    # Heuristic limits on the basis. With one function for each grid line, a uniform spline oscillates at its ends.
    max_functions_per_line: float = 0.8
    max_functions_per_sample: float = 0.7
    max_banded_work: float = 3e10  # operations in one solve
    # A long scattered record is scored on a subset of the larger of these sizes.
    min_sample_count: int = 20_000
    samples_per_function: int = 8


_OPTIONS = _KnotSearchOptions()
_MAX_SAMPLE_CHI2 = 50.0  # Gaussian noise exceeds this with probability exp(-25)


@dataclass(frozen=True)
class RegressionSpline:
    spline: NdBSpline
    intervals: Intervals
    fitted_values: np.ndarray  # at the samples
    noise_variance: float  # of each part, corrected for the fit's degrees of freedom
    scores: dict[Intervals, float]  # the cross-validated mean square error of every size that was tried

    @property
    def basis_size(self) -> int:
        return count_basis_functions(self.intervals)

    def compute_chi2_z_score(self, residuals: np.ndarray) -> float:
        """How far the χ² of another fit's `residuals` lies above that of the noise, in standard errors."""
        # The error at one validation sample in an empty corner is unbounded, and must not decide the result.
        chi2 = float(np.sum((np.abs(residuals) ** 2 / max(self.noise_variance, 1e-300)).clip(max=_MAX_SAMPLE_CHI2)))
        return (chi2 - 2 * len(residuals)) / (4 * self.basis_size) ** 0.5

    def find_coarsest_intervals(self, rms: float) -> Intervals:
        """The smallest size tried whose error exceeds the best by at most `detail_error` times `rms`."""
        limit = self.scores[self.intervals] + (_OPTIONS.detail_error * rms) ** 2
        return min((size for size, score in self.scores.items() if score <= limit), key=count_basis_functions)


def fit_regression_spline(dataset: Dataset, bounds: np.ndarray) -> RegressionSpline:
    """Select the number of knots along each axis by generalized cross-validation."""
    solver, growth, axes = _SplineLeastSquares(dataset, bounds), _OPTIONS.growth, tuple(range(len(dataset.axes)))
    target_score = (_OPTIONS.target_error * dataset.rms) ** 2
    scores: dict[Intervals, float] = {}

    def get_score(size: Intervals) -> float:
        if size not in scores:
            scores[size] = solver.cross_validate(size) if solver.is_feasible(size) else np.inf
        return scores[size]

    def scale_size(size: Intervals, axes: tuple[int, ...], factor: float) -> Intervals:
        counts = [max(n + 1, round(n * factor)) if factor > 1 else min(n - 1, round(n * factor)) for n in size]
        return tuple(
            int(np.clip(counts[a], 1, solver.max_intervals[a])) if a in axes else n for a, n in enumerate(size)
        )

    # A spline too coarse for a carrier wave misses it, so failures count only once most of the signal is fit.
    best, size, failures = (1,) * len(axes), (1,) * len(axes), 0
    while get_score(best) > target_score and failures < 2 and (finer := scale_size(size, axes, growth)) != size:
        if not np.isfinite(get_score(size := finer)):
            break
        best = min(best, size, key=get_score)
        failures = failures + 1 if best != size and scores[best] < 0.1 * dataset.rms**2 else 0
    previous = None
    while best != previous:
        factors = (1 / growth, growth, growth**2) if scores[best] > target_score else (1 / growth,)
        sizes = [best, *(scale_size(best, (axis,), factor) for axis in axes for factor in factors)]
        previous, best = best, min(sizes, key=lambda s: (max(get_score(s), target_score), count_basis_functions(s)))
    for axis in axes:  # candidates for `find_coarsest_intervals`
        get_score(scale_size(best, (axis,), 0.5))
    coefficients, fitted = solver.fit_samples(best, slice(None))
    residual_dof = 2 * max(len(dataset) - count_basis_functions(best), 1)
    variance = float(np.sum(np.abs(fitted - dataset.values) ** 2)) / residual_dof
    spline = NdBSpline(tuple(map(solver.build_axis_knots, axes, best)), coefficients, SPLINE_DEGREE)
    return RegressionSpline(spline, best, fitted, variance, scores)


def refit_on_training_set(
    regression: RegressionSpline, dataset: Dataset, bounds: np.ndarray, split: ValidationSplit
) -> RegressionSpline:
    """The spline with the same knots through the training samples alone."""
    solver, size = _SplineLeastSquares(dataset, bounds), regression.intervals
    if solver.is_full_grid:
        coefficients, _ = solver.fit_grid(size, solver.impute_validation_values(size, split))
    else:
        coefficients, _ = solver.fit_samples(size, split.train_indices)
    spline = NdBSpline(regression.spline.t, coefficients, SPLINE_DEGREE)
    return replace(regression, spline=spline, fitted_values=spline(dataset.points))


def count_basis_functions(size: Intervals) -> int:
    return prod(n + SPLINE_DEGREE for n in size)


class _SplineLeastSquares:
    """Solved axis by axis on a full grid, and by banded normal equations otherwise."""

    def __init__(self, dataset: Dataset, bounds: np.ndarray) -> None:
        self.dataset, self.bounds = dataset, bounds
        self.coordinates = list(dataset.grid.values() if dataset.grid else map(np.unique, dataset.points.T))
        self.is_full_grid = dataset.grid is not None and prod(map(len, self.coordinates)) == len(dataset)
        self.max_intervals = [
            max(1, int(_OPTIONS.max_functions_per_line * len(x)) - SPLINE_DEGREE) for x in self.coordinates
        ]
        self._permutation = np.random.default_rng(0).permutation(len(dataset))
        self._get_axis_matrices = cache(self._compute_axis_matrices)

    def build_axis_knots(self, axis: int, intervals: int) -> np.ndarray:
        return build_knots(self.bounds[0, axis], self.bounds[1, axis], intervals, SPLINE_DEGREE)

    def is_feasible(self, size: Intervals) -> bool:
        count = count_basis_functions(size)
        work = 0 if self.is_full_grid else count * (SPLINE_DEGREE * count / (max(size) + SPLINE_DEGREE)) ** 2
        is_determined = count <= _OPTIONS.max_functions_per_sample * len(self.dataset)
        return (is_determined and work <= _OPTIONS.max_banded_work) or max(size) == 1

    def cross_validate(self, size: Intervals) -> float:
        """The generalized cross-validation score on all samples, extrapolated from a subset if that is enough."""
        basis_size, total = count_basis_functions(size), len(self.dataset)
        count = max(_OPTIONS.min_sample_count, _OPTIONS.samples_per_function * basis_size)
        indices = slice(None) if self.is_full_grid or count >= total else self._permutation[:count]
        residuals = self.fit_samples(size, indices)[1] - self.dataset.values[indices]
        corrections = (max(1 - basis_size / n, 0.01) for n in (len(residuals), total))
        return float(np.mean(np.abs(residuals) ** 2)) / prod(corrections)

    def impute_validation_values(self, size: Intervals, split: ValidationSplit) -> np.ndarray:
        """The values, with those of the validation set replaced by the fixed point z = (H y)[validation].

        H is the hat matrix. Such values do not influence the fit, and keep the grid full. Where the training samples do
        not determine z, it stays near a training neighbor.
        """
        values, train, validation = self.dataset.values.copy(), split.train_indices, split.validation_indices
        values[validation] = values[train[np.searchsorted(train, validation).clip(max=len(train) - 1)]]

        def apply_residual_matrix(change: np.ndarray) -> np.ndarray:
            embedded = np.zeros_like(values)
            embedded[validation] = change
            return change - self.fit_grid(size, embedded)[1][validation]

        operator = LinearOperator((len(validation),) * 2, apply_residual_matrix, dtype=complex)
        values[validation] += cg(
            operator, (self.fit_grid(size, values)[1] - values)[validation], rtol=1e-10, maxiter=100
        )[0]
        return values

    def fit_grid(self, size: Intervals, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and the fitted values."""
        designs, inverses = zip(*map(self._get_axis_matrices, range(len(size)), size), strict=True)
        coefficients = _apply_along_axes(inverses, values.reshape([len(x) for x in self.coordinates]))
        return np.ascontiguousarray(coefficients), _apply_along_axes(designs, coefficients).reshape(-1)

    def fit_samples(self, size: Intervals, indices: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the fitted values at the samples `indices`, which on a full grid must be all."""
        if self.is_full_grid:
            return self.fit_grid(size, self.dataset.values)
        order = np.argsort(size)[::-1].tolist()  # the longest axis varies slowest, which minimizes the bandwidth
        counts = [size[axis] + SPLINE_DEGREE for axis in order]
        points, values = np.ascontiguousarray(self.dataset.points[indices][:, order]), self.dataset.values[indices]
        design = NdBSpline.design_matrix(points, tuple(self.build_axis_knots(a, size[a]) for a in order), SPLINE_DEGREE)
        design.resize(len(points), prod(counts))
        normal = design.T @ design
        # A weak penalty on first differences of the coefficients continues the spline across gaps in the samples.
        for axis, count in enumerate(counts):
            factors = [sparse.eye_array(n) for n in counts]
            factors[axis] = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(count - 1, count))
            differences = reduce(sparse.kron, factors)
            normal = normal + 1e-8 * len(points) / prod(counts) * (differences.T @ differences)
        lower = sparse.tril(normal, format="coo")
        band = np.zeros((int((lower.row - lower.col).max()) + 1, prod(counts)))
        band[lower.row - lower.col, lower.col] = lower.data
        right_side = design.T @ np.column_stack([values.real, values.imag])
        coefficients = solveh_banded(band, right_side, lower=True, overwrite_ab=True) @ [1, 1j]
        return np.ascontiguousarray(coefficients.reshape(counts).transpose(np.argsort(order))), design @ coefficients

    def _compute_axis_matrices(self, axis: int, intervals: int) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix, and its pseudoinverse with a weak penalty on second differences."""
        identity = np.eye(intervals + SPLINE_DEGREE)
        design = BSpline(self.build_axis_knots(axis, intervals), identity, SPLINE_DEGREE)(self.coordinates[axis])
        differences = np.diff(identity, 2, axis=0)
        return design, np.linalg.solve(design.T @ design + 1e-11 * differences.T @ differences, design.T)


def _apply_along_axes(matrices: tuple[np.ndarray, ...], array: np.ndarray) -> np.ndarray:
    """One real matrix along each axis of a complex array, as real products, which take half the operations."""
    for axis, matrix in enumerate(matrices):
        moved = np.ascontiguousarray(np.moveaxis(array, axis, 0))
        product = (matrix @ moved.view(float).reshape(len(moved), -1)).view(complex)
        array = np.moveaxis(product.reshape(len(matrix), *moved.shape[1:]), 0, axis)
    return array
