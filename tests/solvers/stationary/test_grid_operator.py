"""The residual on a grid against closed forms, and its derivatives against finite differences."""

import numpy as np
import pytest
import torch

from pinn_runner.config.schema import EquationConfig
from pinn_runner.equations.config_parser import parse_equation_config
from pinn_runner.solvers.stationary.grid import StateGrid
from pinn_runner.solvers.stationary.grid_operator import make_eigenvalue_complex
from pinn_runner.solvers.stationary.grid_state import GridState
from pinn_runner.solvers.stationary.pseudospectral import StateProblem

RESIDUALS = [
    "u_xx + I*x*u_x + u*log(abs(u)**2) - mu*u",
    "u_xxx + u**2*conj(reflect(u)) + reflect(x*u_x) - mu**2*u",
    "u*fourier(abs(u)**2 + fourier(mu*conj(u), I*kx), 1/(1 + kx**2)) + fourier(u, -abs(kx)**1.5) - mu*u",
    "u_xx + x*u_xy + reflect(fourier(u*u_y, exp(I*ky)))*u - mu*u",
]


def create_state(residual, evaluate, shape=(64, 48)):
    config = EquationConfig(residual=residual, unknown=["mu"], initial="1", power=1.0)
    equation = make_eigenvalue_complex(parse_equation_config(config, False, "stationary").equation)
    count = len(equation.transverse_axes)
    grid = StateGrid(((-7.0, 7.0), (-6.0, 6.0))[:count], shape[:count])
    return GridState(equation, grid, evaluate(*grid.coordinates) + 0j, 0.7 + 0.2j)


def test_reflections_and_multipliers_match_closed_forms():
    def gaussian(x):
        return np.exp(-((x - 0.5) ** 2))

    residual = (
        "reflect(x*u_x) + 2*reflect(fourier(u, exp(I*kx))) + 3*reflect(reflect(u)) + mu*fourier(reflect(u), I*kx)"
    )
    state = create_state(residual, gaussian)
    (x,) = state.grid.coordinates
    slope = 2 * (x + 0.5) * gaussian(-x)  # u_x at -x
    expected = -x * slope + 2 * gaussian(1 - x) + 3 * gaussian(x) - state.eigenvalue * slope
    np.testing.assert_allclose(state.residual, expected, atol=1e-12)


@pytest.mark.parametrize("residual", RESIDUALS)
def test_the_jacobian_matches_finite_differences_and_its_transpose(residual):
    rng = np.random.default_rng(0)
    problem = StateProblem(create_state(residual, lambda x, y=0: (2 + np.sin(x + y)) * np.exp(1j * np.cos(x)), (12, 8)))
    parameters = problem.get_initial_parameters()
    parameters = 1.3 * parameters + 0.01 * torch.tensor(rng.normal(size=len(parameters)))
    apply, apply_transpose = problem.build_jacobian_products(parameters)
    tangent = rng.normal(size=len(parameters))
    after, before = (problem.compute_residuals(parameters + step * torch.tensor(tangent)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(apply(tangent), (after - before) / 2e-6, atol=1e-7)
    cotangent = rng.normal(size=len(after))
    np.testing.assert_allclose(apply_transpose(cotangent), apply(np.eye(len(tangent))) @ cotangent, atol=1e-12)


def test_the_series_interpolates_in_numpy_and_in_torch():
    def evaluate(x, y):
        return np.exp(-((x - 0.5) ** 2) - y**2 + 1j * y)

    state = create_state("u_xx + u_yy - mu*u", evaluate)
    series, points = state.grid.to_series(state.u), np.random.default_rng(0).uniform(-2, 2, (2, 5))
    np.testing.assert_allclose(series.evaluate(*points), evaluate(*points), atol=1e-12)
    np.testing.assert_allclose(series.evaluate(*torch.tensor(points), library=torch), evaluate(*points), atol=1e-12)
    finer = state.move_to_grid(state.grid.refine())
    np.testing.assert_allclose(finer.u, evaluate(*finer.grid.coordinates), atol=1e-12)
