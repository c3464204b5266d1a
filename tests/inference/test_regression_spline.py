from dataclasses import replace

import numpy as np
import pytest
from support import build_problem

from pinn_runner.data.dataset import Dataset
from pinn_runner.data.synthetic import add_noise
from pinn_runner.inference.regression_spline import fit_regression_spline, refit_on_training_set
from pinn_runner.inference.validation import split_dataset
from pinn_runner.numerics.grids import build_grid_points


def test_the_grid_and_the_scattered_solver_agree():
    problem = build_problem("noise=1pct", "equation.domain.x=[-3,3]")
    gridded = problem.dataset
    by_axes, by_rows = (
        fit_regression_spline(dataset, problem.bounds)
        for dataset in (gridded, Dataset(gridded.axes, gridded.points, gridded.values))
    )
    assert by_axes.intervals == by_rows.intervals
    np.testing.assert_allclose(by_axes.fitted_values, by_rows.fitted_values, atol=1e-5)


def test_a_carrier_that_coarse_splines_miss_is_resolved():
    grid = {"x": np.linspace(0, 1, 200), "t": np.linspace(0, 1, 30)}
    field = np.exp(1j * build_grid_points(grid) @ [90, 2])
    noisy = Dataset.from_grid(grid, add_noise(field, "gaussian", 0.02, 1.0, np.random.default_rng(0)))
    assert fit_regression_spline(noisy, np.array([[0, 0], [1, 1.0]])).noise_variance ** 0.5 == pytest.approx(
        0.02, rel=0.05
    )


def test_the_z_score_ignores_one_large_residual_and_detects_a_small_bias():
    problem = build_problem("noise=0.05", "noise.kind=gaussian")
    regression = fit_regression_spline(problem.dataset, problem.bounds)
    residuals = regression.fitted_values - problem.dataset.values
    assert (
        regression.compute_chi2_z_score(np.append(residuals[1:], 100))
        < 4
        < regression.compute_chi2_z_score(residuals + 0.03)
    )


def test_validation_values_do_not_affect_the_training_fit():
    problem = build_problem("noise=1pct")
    gridded, split = problem.dataset, split_dataset(problem.dataset, 0)
    regression, corrupted = fit_regression_spline(gridded, problem.bounds), gridded.values.copy()
    corrupted[split.validation_indices] = 99
    variants = gridded, replace(gridded, values=corrupted), replace(gridded, values=corrupted, grid=None)
    expected, on_grid, by_rows = (
        refit_on_training_set(regression, data, problem.bounds, split).fitted_values for data in variants
    )
    np.testing.assert_array_equal(expected, on_grid)
    np.testing.assert_allclose(on_grid, by_rows, atol=1e-5)
