"""The integrator of systems, against an adaptive Runge–Kutta solution of the same Fourier collocation equations."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from pinn_runner.config.schema import EquationConfig
from pinn_runner.equations.config_parser import parse_equation_config
from pinn_runner.equations.formula import sample_formula
from pinn_runner.integrators.bounded import integrate_in_box
from pinn_runner.integrators.coupled import CoupledIntegrator
from pinn_runner.integrators.integrator import build_schedule
from pinn_runner.integrators.splitting import check_explicit_form
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.periodic import PeriodicAxis

AXIS = PeriodicAxis(-np.pi + np.pi / 16, 2 * np.pi, 16)
TERMS = [
    "abs({1})**2*{0}",
    "{1}",
    "cos(x + t)*{0}",
    "I*{1}_x",
    "{0}**2*conj(reflect({1}))",
    "reflect({1}_x)*{0}",
    "t*{0}_xx/4",
    "re(conj({0})*{1}_x)",
]


def parse_system(residuals, **keys):
    config = EquationConfig(residual=residuals, **{"solution": dict.fromkeys(residuals, "0")} | keys)
    return parse_equation_config(config, False, "forward")


def solve_reference(rates, initial, duration):
    def compute_rates(t, state):
        values = {"x": AXIS.points, "t": t, "I": 1j, "conj": np.conj, "re": np.real, "cos": np.cos, "reflect": np.flip}
        for field, u in zip(rates, state.reshape(initial.shape), strict=True):
            for suffix, order in ("", 0), ("_x", 1), ("_xx", 2):
                values[field + suffix] = np.fft.ifft((1j * AXIS.wavenumbers) ** order * np.fft.fft(u))
        return np.concatenate([1j * eval(text, values) for text in rates.values()])

    return solve_ivp(compute_rates, (0, duration), initial.ravel(), "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]


@pytest.mark.parametrize("seed", range(6))
def test_a_random_system_converges_at_fourth_order(seed):
    rng, fields = np.random.default_rng(seed), "uvw"[: 1 + seed % 3]
    rates = {
        field: f"{rng.uniform(-0.5, 0.5)}*{field}_xx + abs({field})**2*{field}"
        + "".join(
            f" + {rng.uniform(-1, 1)}*{term.format(field, rng.choice([*fields]))}" for term in rng.choice(TERMS, 4)
        )
        for field in fields
    }
    equation = parse_system({field: f"I*{field}_t + {rate}" for field, rate in rates.items()}).equation
    initial = 0.3 * np.exp(rng.normal(0, 0.3, (len(fields), 2)) @ [[1], [1j]] * np.sin(AXIS.points + 0.4))
    expected, integrator, errors = solve_reference(rates, initial, 0.5), CoupledIntegrator(equation, (AXIS,)), []
    for step_count in 2, 4:
        modes = integrator.compute_frames(
            torch.tensor(initial), build_schedule(np.array([0, 0.5]), 0.5 / step_count, 4)
        )
        errors.append(np.linalg.norm(np.fft.ifft(modes[-1].numpy(), norm="forward").ravel() - expected))
    assert errors[1] < 1e-4 and np.log2(errors[0] / errors[1]) > 3.5


@pytest.mark.parametrize("boundary", ["periodic", "dirichlet"])
def test_a_reflection_in_a_box_matches_the_closed_form(boundary):
    solution = "1.5*sqrt(2)*exp(I*t - 4*x)/(1 + exp(0.75*I*t - 6*x))"
    formulas = parse_system({"u": "I*u_t + u_xx/16 + u**2*conj(reflect(u))"}, solution=solution)
    grid = {"x": np.linspace(-8, 8, 33), "t": np.linspace(0, 0.1, 3)}

    def evaluate_initial(positions):
        return sample_formula(formulas.solution, ("x", "t"), np.pad(positions, [(0, 0), (0, 1)]))[None]

    field, _ = integrate_in_box(formulas.equation, {"x": (-8, 8), "t": (0, 0.1)}, evaluate_initial, boundary, grid)
    expected = sample_formula(formulas.solution, ("x", "t"), build_grid_points(grid))
    np.testing.assert_allclose(field.ravel(), expected, atol=1e-6)


def test_a_potential_is_mirrored_with_the_field():
    equation = parse_system({"u": "I*u_t + u_xx + 2*sech(x)**2*u"}).equation
    grid = {"x": np.linspace(-15, 15, 31), "t": np.linspace(0, 0.2, 11)}
    domain = {"x": (-15, 15), "t": (0, 0.2)}
    field, error = integrate_in_box(equation, domain, lambda points: 1 / np.cosh(points[:, 0]) + 0j, "dirichlet", grid)
    np.testing.assert_allclose(field, np.outer(1 / np.cosh(grid["x"]), np.exp(1j * grid["t"])), atol=1e-5)
    assert error < 1e-5


def test_a_system_in_a_plane_matches_the_closed_form():
    equation = parse_system({"u": "I*u_t + u_xx + u_yy + reflect(v)", "v": "I*v_t + v_xx + v_yy + reflect(u)"}).equation
    domain = {"x": (-np.pi, np.pi), "y": (-np.pi, np.pi), "t": (0, 0.2)}
    grid = {axis: np.linspace(*bounds, 21) for axis, bounds in domain.items()}
    (_, v), error = integrate_in_box(
        equation, domain, lambda points: np.array([[1], [0]]) * np.exp(points @ [1j, 2j]), "periodic", grid
    )
    x, y, t = np.ix_(*grid.values())
    np.testing.assert_allclose(v, 1j * np.sin(t) * np.exp(-1j * (x + 2 * y + 5 * t)), atol=1e-9)
    assert error < 1e-8


def test_coupled_evolution_derivatives_are_refused():
    assert "no other derivative" in check_explicit_form(parse_system({"u": "u_t + v_t", "v": "v_t + u_x"}).equation)
