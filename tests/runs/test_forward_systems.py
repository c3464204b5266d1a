"""Systems of fields and `reflect` in `task=forward`: their settings, their results and their refusals."""

import numpy as np
import pytest
from support import build_config

from pinn_runner import api
from pinn_runner.cli.compose import Composer, compose_config
from pinn_runner.cli.overrides import normalize_override
from pinn_runner.errors import InputError
from pinn_runner.runs.case import build_case

SHORT = ["equation.domain.t=[0,0.5]", "recipe.tolerance=1e-2"]
COUPLER = [
    "equation=custom",
    "equation.residual={p: I*p_t + p_xx + 0.001*q, q: I*q_t + q_xx + 0.001*p}",
    "equation.initial={p: exp(-x**2), q: 0}",
    "equation.domain.x=[-8,8]",
    "equation.domain.t=[0,0.3]",
]


def solve(directory, *overrides):
    return api.run("task=forward", "figures=false", *overrides, folder=directory, progress=False)


def test_formulas_for_each_field_need_no_quoting():
    expected = {"u": "I*u_t + fourier(v, -kx**2)", "v": "v_t - (u)^2"}
    override = "equation.residual={u: I*u_t + fourier(v, -kx**2), v: 'v_t - (u)^2'}"
    assert compose_config([override]).equation.residual == expected
    assert normalize_override(normalize_override(override)) == normalize_override(override)
    entries = [f"equation.residual.{field}={text}" for field, text in expected.items()]
    assert compose_config(entries).equation.residual == expected
    solution = compose_config(["equation=manakov", "equation.solution.v=0"]).equation.solution
    assert solution == {"u": "cos(theta)*soliton", "v": "0"}


def test_a_sweep_lists_several_mappings():
    override = normalize_override("equation.initial={u: sech(x), v: 0},{u: 1, v: f(x, 2)}", is_sweep=True)
    initials = [compose_config([job]).equation.initial for job in Composer().expand_override(override)]
    assert initials == [{"u": "sech(x)", "v": "0"}, {"u": "1", "v": "f(x, 2)"}]


@pytest.mark.parametrize(
    ("equation", "coefficient"), [("manakov", "speed=0.6"), ("yajima_oikawa", "speed=0.6"), ("nonlocal_nlse", "b=0.7")]
)
def test_each_shipped_system_is_solved(tmp_path, equation, coefficient):
    run = solve(tmp_path, f"equation={equation}", f"equation.coefficients.{coefficient}", *SHORT)
    assert run.info["notes"] == run.info["warnings"] == []  # so equation.solution solves the equation
    for field in run.field_names:
        assert run.metrics[f"{field}_rel_l2"] < 1e-2
        assert run.history[f"{field}_rel_l2"][-1] == pytest.approx(run.metrics[f"{field}_rel_l2"], rel=1e-6)
        assert np.isrealobj(run.field[field]) == ((equation, field) == ("yajima_oikawa", "v"))
        np.testing.assert_allclose(run.evaluate(field, *np.ix_(*run.grid.values())), run.field[field], atol=1e-12)


def test_a_weak_field_is_as_accurate_as_a_strong_one(tmp_path):
    run = solve(tmp_path, *COUPLER, "recipe.tolerance=1e-2")
    x, t = np.ix_(*run.grid.values())
    expected = 1j * np.sin(0.001 * t) * np.exp(-(x**2) / (1 + 4j * t)) / np.sqrt(1 + 4j * t)
    assert np.linalg.norm(run.field["q"] - expected) < 2e-2 * np.linalg.norm(expected)
    np.testing.assert_allclose(run.reference["q_true"], expected, atol=1e-10)
    with pytest.raises(InputError, match="no field u: .* p or q"):
        run.u(0, 0)


@pytest.mark.parametrize(
    "overrides",
    [
        ["equation=yajima_oikawa", "equation.boundary=neumann"],
        ["equation=manakov", "equation.boundary=periodic", "equation.domain.x=[-16,16]"],
        ["equation=nonlocal_nlse"],
    ],
)
def test_the_standard_recipe_solves_systems(tmp_path, overrides):
    recipe = ["recipe=standard", "recipe.stages=[lm:40]", "model.width=12", "model.depth=2", "recipe.points.pde.t=6"]
    run = solve(tmp_path, *overrides, "equation.domain.t=[0,0.3]", *recipe)
    assert max(run.metrics[f"{field}_rel_l2"] for field in run.field_names) < 0.05


def test_a_solution_with_one_wrong_field_is_no_reference():
    case = build_case(build_config("task=forward", "equation=manakov", "equation.solution.v=2*soliton"))
    assert not case.true_fields and "does not meet equation.residual" in case.notes[0]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["equation=manakov", "task=inverse"], "one complex field u.* task=forward"),
        (["equation=nonlocal_nlse", "task=inverse"], r"reflect\(u\) is supported by task=forward"),
        (["task=inverse", "equation.residual=I*u_t + fourier(u, kx) + V*u"], "supported by task=stationary"),
        (["task=inverse", "equation.functions.W={arguments: [x, t]}"], "equation.functions is not supported"),
        (["task=inverse", "equation.residual=I*u_t + V(x, t)*u"], "transverse axes only"),
        (["equation=raissi", "equation.residual=I*u_t + fourier(u, kx)"], "model=pseudospectral"),
        (["equation=raissi", "equation.residual=I*u_t + conj(u(-x))"], r"written reflect\(u\)"),
        (["equation=raissi", "equation.residual=I*u_t + fourier(u)"], r"written fourier\(u, SYMBOL\)"),
        (["equation=raissi", "equation.residual=I*u_t + kx*u"], "kx is a wavenumber"),
        (["equation=raissi", "equation.initial=reflect(x)"], "cannot use reflect"),
        (["equation=nonlocal_nlse", "equation.domain.x=[-3,5]"], r"must be \[-L,L\]"),
        (["equation=manakov", "equation.initial=sech(x)"], "a formula for each field"),
        (["equation=manakov", "equation.initial={u: 1, w: 1}"], "a formula for each field"),
        (["equation=manakov", "equation.initial={u 1}"], "FIELD: FORMULA"),
        (["equation=manakov", "equation.residual.v=v_xx - abs(u)**2"], "needs v_t"),
        (["equation=manakov", "equation.residual.x=x_t"], "cannot name a field"),
        (["equation=manakov", "equation.coefficients.v=1"], "reserved"),
        (["equation=manakov", "equation.real_fields=[w]"], "the fields are u, v"),
        (["equation=manakov", "equation.real_fields=[v]"], "would not stay real"),
    ],
)
def test_an_invalid_or_unsupported_equation_is_refused_with_its_cause(overrides, cause):
    with pytest.raises(InputError, match=cause):
        build_config("task=forward", *overrides)


def test_a_complex_initial_condition_of_a_real_field_is_refused(tmp_path):
    with pytest.raises(InputError, match="its equation.initial is complex"):
        solve(tmp_path, "equation=yajima_oikawa", "equation.initial={u: sech(x), v: I*sech(x)}")
