from functools import partial

import numpy as np
import pytest
from equation_support import build_equation

from pinn_runner.config.schema import EquationConfig
from pinn_runner.equations.config_parser import parse_equation_config
from pinn_runner.equations.formula import sample_formula
from pinn_runner.errors import InputError
from pinn_runner.integrators.simulation import Simulation, build_extrapolant
from pinn_runner.numerics.grids import build_grid_points

FREE = "I*u_t + 0.5*u_xx"


def format_gaussian_beam(x, time):
    return f"exp(-{x}**2/(2*(1 + I*{time})))/sqrt(1 + I*{time})"


def build_simulation(residual, solution, spans, potential=None):
    formulas = parse_equation_config(EquationConfig(residual=residual, solution=solution, potential=potential), False)
    axes = formulas.equation.axes
    exact, domain = partial(sample_formula, formulas.solution, axes), dict(zip(axes, spans, strict=True))
    functions = {"V": partial(sample_formula, formulas.potential, axes[:-1])}
    return Simulation(formulas.equation, domain, lambda x: exact(np.c_[x, np.zeros(len(x))]), functions), exact, domain


@pytest.mark.parametrize(
    ("residual", "solution", "spans", "potential"),
    [
        (FREE, format_gaussian_beam("(x - 4*t)", "t") + "*exp(4*I*x - 8*I*t)", [(-4, 4), (0, 3)], None),
        (f"{FREE} - abs(u)**2*u", "tanh(x)*exp(-I*t)", [(-4, 4), (0, 1)], None),
        ("I*(1 + t)*u_t + 0.5*u_xx", format_gaussian_beam("x", "log(1 + t)"), [(-5, 5), (0, 3)], None),
        (f"{FREE} + V*u", "exp(-(x - cos(t))**2/2 + I*(sin(2*t)/4 - x*sin(t) - t/2))", [(-4, 4), (0, 7)], "-x**2/2"),
        ("u_t + 6*u*u_x + u_xxx", "0.5*sech((x - t)/2)**2", [(-12, 12), (0, 0.5)], None),
        (
            f"{FREE} + 0.5*u_yy + V*u",
            format_gaussian_beam("x", "t") + "*sech(y)*exp(I*t/2)",
            [(-4, 4), (-5, 6), (0, 1)],
            "sech(y)**2",
        ),
    ],
    ids=["outgoing", "background", "time-dependent", "trap", "KdV", "2D"],
)
def test_exact_solutions_are_reproduced_on_a_grid_and_at_scattered_points(residual, solution, spans, potential):
    simulation, exact, domain = build_simulation(residual, solution, spans, potential)
    grid_points = build_grid_points({axis: np.linspace(*span, 23) for axis, span in domain.items()})
    for points in (grid_points, np.random.default_rng(0).uniform(*np.transpose(spans), (1500, len(spans)))):
        assert np.abs(simulation(points) - exact(points)).max() < (1e-8 if len(spans) == 2 else 3e-6)


def test_each_function_is_sampled_at_its_own_arguments():
    equation = build_equation({"psi": "I*psi_t + (psi_xx + psi_yy)/2 + (P + Q)*psi"}, "xyt", {"P": "x", "Q": "y"})
    functions = {"P": lambda x: -(x[:, 0] ** 2) / 2, "Q": lambda y: np.cosh(y[:, 0]) ** -2}

    def compute_mode(points):
        return np.exp(-(points[:, 0] ** 2) / 2) / np.cosh(points[:, 1])  # its two eigenvalues cancel

    simulation = Simulation(equation, {"x": (-4, 4), "y": (-5, 5), "t": (0, 0.3)}, compute_mode, functions, {}, 1e-4)
    points = np.array([[0.5, -1.0, 0.3], [-1.0, 0.2, 0.1]])
    np.testing.assert_allclose(simulation(points), compute_mode(points), atol=1e-4)


@pytest.mark.parametrize(
    ("residual", "initial_condition", "message"),
    [
        ("I*u_t + u_xx + abs(u)**4*u", "2*exp(-x**2)", "blows up"),
        (FREE, "exp(-abs(x))", "smooth"),
        (FREE, "0*x", "not zero"),
        (FREE, "exp(x**4)", "finite"),
        ("u_tt - u_xx", "exp(-x**2)", "cannot be simulated"),
    ],
)
def test_unsolvable_problems_are_refused(residual, initial_condition, message):
    with pytest.raises(InputError, match=message):
        build_simulation(residual, initial_condition, [(-5, 5), (0, 1)])


def test_the_extrapolant_has_a_continuous_slope_and_saturates():
    x = np.linspace(0, 1, 21)
    values = build_extrapolant({"x": x}, x**2)(np.array([[0.51], [1.0001], [5.0], [50.0]]))
    np.testing.assert_allclose(values, [0.51**2, 1.0002, 2 - 0.95**2, 2 - 0.95**2], atol=1e-7)
