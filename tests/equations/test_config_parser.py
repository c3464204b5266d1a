from dataclasses import replace

import numpy as np
import pytest
import torch
from support import FLOAT64_TEMPLATE, build_config

from pinn_runner.config.schema import EquationConfig
from pinn_runner.equations.config_parser import build_scalar_equation, parse_equation_config
from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.equations.finite_differences import GridResidual
from pinn_runner.equations.formula import Call, collect_names, sample_formula, substitute_names
from pinn_runner.equations.kernel import build_gradient_rows, build_kernel, build_residual_rows
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.runs.resolve import parse_formulas


def parse_equation(residual, **settings):
    return parse_equation_config(EquationConfig(residual=residual, **settings), has_user_data=True).equation


@pytest.mark.parametrize(
    ("residual", "axes"),
    [
        ("I*u_t + u_xx", "xt"),
        ("I*u_y + u_xx", "xy"),
        ("I*u_z - u_tt + u_tttttt + V*u", "tz"),
        ("I*u_z + u_t + u_xx", "xtz"),
        ("I*u_z + u_xx + u_yy + V*u", "xyz"),
        ("I*u_t + u_zz", "zt"),
        ("I*u_x + u_tt", "tx"),
        ("I*u_z + u", "xz"),
        ("u_xx + u_yy + u", "xy"),
        ("u_tt - u_xx + u_t", "xt"),
        ("u_x + u", "xt"),
        ("I*u_t + V*u", "xt"),
        ("I*u_t + u_yy", "xyt"),
    ],
)
def test_the_residual_determines_the_evolution_coordinate(residual, axes):
    equation = parse_equation(residual)
    assert (equation.axes, equation.transverse_axes) == (tuple(axes), tuple(axes[:-1]))


def test_the_potential_and_initial_condition_are_parse_formulas_the_transverse_axes():
    config = EquationConfig(residual="I*u_z + u_xx + u_tt + V*u", potential="x*t", initial="exp(-t**2)")
    assert collect_names(parse_equation_config(config, has_user_data=False).potential) == {"x", "t"}
    with pytest.raises(InputError, match="formula of x, t; it cannot use z"):
        parse_equation_config(replace(config, potential="z"), has_user_data=False)
    rows = build_gradient_rows(parse_equation_config(config, has_user_data=False).equation)
    assert {c.order for c in build_kernel(rows, 3).channels if c.quantity == "V"} == {(0, 0, 0), (1, 0, 0), (0, 1, 0)}


def test_the_config_describes_the_potential():
    equation = parse_equation("I*u_z + u_xx + u_yy + V*u", real_potential=True, symmetry="pt")
    assert (equation.fields, equation.functions) == (("u",), (UnknownFunction("V", ("x", "y"), True, True),))
    assert equation.functions[0].part_count == 1
    assert parse_equation("I*u_t + V*u").functions[0].part_count == 2
    assert parse_equation("I*u_t + u_xx", real_potential=True).functions == ()


def test_mixed_derivatives_commute():
    assert parse_equation("I*u_t + u_tx + u_xtx") == parse_equation("I*u_t + u_xt + u_xxt")
    assert parse_equation("I*u_z + u_tz + u_tttt").derivatives["u_zt"] == ("u", (1, 1))


@pytest.mark.parametrize("name", ["lambda", "in", "None", "β", "\N{MICRO SIGN}", "γ_2", "z"])
def test_a_coefficient_may_be_named_by_any_identifier(name):
    residual = f"I*u_t + {name}*u_xx"
    assert parse_equation(residual, coefficients={name: 2}) == parse_equation("I*u_t + 2*u_xx")
    assert name in {
        c.quantity for c in build_kernel(build_residual_rows(parse_equation(residual, unknown=[name])), 2).channels
    }


@pytest.mark.parametrize(
    ("residual", "unknown", "cause"),
    [
        ("I*u_t + a*u_xx + a_std*u", ["a", "a_std"], "rename a_std"),
        ("I*u_z + z*u_xx", ["z"], "is an axis"),
        ("I*u_t + μ*u", ["\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"], "same letter"),
        ("I*u_t + lambda*u", [], "unknown name 'lambda'"),
        ("I*u_t + u_xxxxxxx", [], "the limit is 6"),
        ("I*u_t + u_xx + u_yy + u_zz", [], "two transverse axes"),
    ],
)
def test_colliding_names_are_refused(residual, unknown, cause):
    with pytest.raises(InputError, match=cause):
        parse_equation(residual, unknown=unknown)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("equation.residual=i*u_t + u_xx + V*u", "did you mean I"),
        ("equation.residual=I*u_t + |u|^2*u + V*u", "abs"),
        ("equation.residual=I*u_t + 9**9**9**9*u + V*u", "not finite"),
        ("equation.residual=I*u_t + V" + "*u" * 40, "expands to more"),
        ("equation.coefficients.alhpa=2", "alhpa"),
        ("equation.coefficients.alpha=0", "not finite"),
        ("equation.unknown=[gamma]", "gamma"),
    ],
)
def test_an_invalid_equation_is_refused_with_its_cause(override, cause):
    with pytest.raises(InputError, match=cause):
        build_config(override)


def compute_mean_residual(*overrides, shift=0.0):
    """The mean |residual| of the built-in solution, by finite differences on a small fine patch."""
    formulas = parse_formulas(build_config(*overrides))
    equation = formulas.equation
    if formulas.potential is not None:
        potential = Call("Add", (formulas.potential, shift))
        equation = build_scalar_equation(substitute_names(equation.residuals[0], {"V": potential}), equation.axes)
    grid = {axis: np.linspace(0.1, 0.5, 25) for axis in equation.axes}
    u = sample_formula(formulas.solution, equation.axes, build_grid_points(grid)).reshape([25] * len(grid))
    return float(
        GridResidual(equation, grid, FLOAT64_TEMPLATE)(torch.tensor(np.stack([u.real, u.imag]))).norm(dim=0).mean()
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["equation=cqnlse"],
        ["equation.coefficients.beta=0.7", "equation.coefficients.alpha=2", "equation.coefficients.W0=1.2"],
        ["equation=log_nlse"],
        ["equation=log_nlse", "equation.coefficients.sigma=0.5", "equation.coefficients.V0=3"],
        ["equation=rogue_wave"],
        ["equation=line_rogue_wave"],
        ["equation=scarf_2d"],
    ],
)
def test_each_solution_solves_its_equation(overrides):
    assert compute_mean_residual(*overrides) < 1e-7


def test_wrong_potentials_and_published_fields_have_a_nonzero_residual():
    assert compute_mean_residual("equation=cqnlse", shift=0.01) > 1e-3
    assert compute_mean_residual("equation=rogue_wave_published") > 1
    assert compute_mean_residual("equation=log_nlse_published") > 5e-4
    assert compute_mean_residual("equation=log_nlse_published", shift=-7.295e-4) < 1e-6
