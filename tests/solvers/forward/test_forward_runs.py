"""`task=forward` from the config to the saved files."""

import numpy as np
import pytest
from support import assert_runs_equal, build_config, interrupt_run

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment
from pinn_runner.runs.case import build_case

LITERATURE = [
    "two_soliton",
    "peregrine",
    "scarf",
    "defocusing_rogue_wave",
    "cubic_quintic",
    "hirota",
    "line_soliton_2d",
]
PACKET = ["equation=custom", "equation.residual=I*u_t + 0.5*u_xx", "equation.domain.x=[0,3.141592653589793]"]
PACKET += ["equation.domain.t=[0,0.5]", "equation.grid.x=33", "equation.grid.t=6"]
SHORT = ["equation=peregrine", "equation.domain.t=[-1,-0.4]", "recipe.tolerance=1e-3"]


def solve(directory, *overrides):
    return api.run("task=forward", "figures=false", *overrides, folder=directory, progress=False)


@pytest.mark.parametrize("name", LITERATURE)
def test_each_closed_form_solves_its_problem(name):
    case = build_case(build_config("task=forward", f"equation={name}"))
    assert case.true_u is not None and not case.notes and case.config.model.name == "mlp"


@pytest.mark.parametrize(("boundary", "mode"), [("dirichlet", np.sin), ("neumann", np.cos), ("periodic", np.cos)])
def test_each_boundary_condition_gives_its_modes(boundary, mode, tmp_path):
    initial = f"equation.initial={mode.__name__}(2*x) + 0.2*{mode.__name__}(4*x)"
    run = solve(tmp_path, *PACKET, initial, f"equation.boundary={boundary}", "recipe.tolerance=1e-3")
    x, t = np.meshgrid(*run.grid.values(), indexing="ij")
    expected = mode(2 * x) * np.exp(-2j * t) + 0.2 * mode(4 * x) * np.exp(-8j * t)
    np.testing.assert_allclose(run.reference["u_true"], expected, atol=1e-9)
    assert run.metrics["u_rel_l2"] < 1.5 * run.metrics["error_estimate"] < 5e-3 and not run.info["warnings"]
    np.testing.assert_allclose(api.load(tmp_path).u(x, t), run.field["u"], atol=1e-12)


def test_neumann_values_are_outward_derivatives(tmp_path):
    conditions = [
        "equation.initial=x**2",
        "equation.boundary=neumann",
        "equation.boundary_values=2*x",
        "equation.domain.x=[0,1]",
    ]
    run = solve(tmp_path / "upper", *PACKET, *conditions, "recipe.tolerance=1e-3")
    assert run.u(0.5, 0.5) == pytest.approx(0.25 + 0.5j, abs=2e-3) and "u_rel_l2" not in run.metrics
    mirrored = ["equation.boundary_values=-2*x", "equation.domain.x=[-1,0]", "recipe.exact_boundary=true"]
    run = solve(tmp_path / "lower", *PACKET, *conditions, *mirrored, "recipe.tolerance=1e-3")
    assert run.u(-0.5, 0.5) == pytest.approx(0.25 + 0.5j, abs=2e-3)


def test_units_do_not_matter(tmp_path):
    scaled = ["equation.residual=1e-34*I*u_t + 0.5e-43*u_xx", "equation.domain.x=[0,3.141592653589793e-6]"]
    scaled += ["equation.domain.t=[0,5e-4]", "equation.initial=1e5*sin(2e6*x)"]
    assert solve(tmp_path, *PACKET, *scaled, "recipe.tolerance=1e-3").metrics["u_rel_l2"] < 1e-3


def test_a_closed_form_that_breaks_the_conditions_is_not_the_reference():
    case = build_case(
        build_config("task=forward", "equation=hirota", "equation.domain.x=[-6,6]", "equation.domain.t=[0,0.1]")
    )
    assert "equation.solution does not meet the boundary condition" in case.notes[0]


@pytest.mark.parametrize("recipe", [[], ["recipe=standard", "recipe.time_windows=2", "recipe.epochs=12"]], ids=str)
def test_a_resumed_run_equals_an_uninterrupted_one(recipe, tmp_path, monkeypatch):
    overrides = ["task=forward", *SHORT[: 2 if recipe else 3], *recipe, "recipe.checkpoint_every=5"]
    unbroken = solve(tmp_path / "unbroken", *overrides)
    assert unbroken.history["window"].max() == unbroken.info["chosen"]["time_windows"] > 1
    interrupt_run(overrides, tmp_path / "broken", unbroken.metrics["epochs"] - 1, monkeypatch)
    assert_runs_equal(experiment.resume_experiment(tmp_path / "broken"), unbroken)


def test_a_solution_that_fails_between_its_points_is_repaired_or_warns(tmp_path):
    few_points = ["recipe=standard", "recipe.stages=[lm:25]", "recipe.points.pde.x=3", "recipe.points.pde.t=2"]
    run = solve(tmp_path / "standard", "equation=peregrine", "model.width=10", *few_points)
    assert run.metrics["loss_total"] < 1e-6 and run.metrics["u_rel_l2"] > 0.1
    assert "not between them" in run.info["warnings"][0]
    limited = solve(tmp_path / "fast", "equation=peregrine", "recipe.epochs=2")
    assert len(limited.info["warnings"]) == 2 and limited.metrics["epochs"] == 2


def test_a_frozen_kink_and_a_missing_boundary_condition_get_warnings(tmp_path):
    overrides = ["equation=hirota", "equation.boundary=dirichlet", "equation.boundary_values=1", "recipe=standard"]
    warnings = " ".join(solve(tmp_path, *overrides, "recipe.epochs=1", "recipe.exact_initial=true").info["warnings"])
    assert "keeps that jump" in warnings and "needs 3 boundary conditions" in warnings


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (PACKET, "set equation.initial"),
        ([*PACKET, "equation.initial=0"], "zero, and so is the solution"),
        ([*PACKET, "equation.initial=exp(1000*x)"], "equation.initial is not finite"),
        ([*PACKET, "equation.initial=1", "equation.residual=u_tt - u_xx"], "first order in t"),
        ([*PACKET, "equation.initial=1", "equation.residual=I*u_t + V*u"], "needs equation.potential"),
        (["equation=custom", "equation.residual=I*u_t + u_xx", "equation.initial=1"], "needs a domain"),
        (["equation=raissi", "equation.boundary_values=1"], "no effect with equation.boundary=periodic"),
        (["equation=raissi", "noise=1pct"], "no observations"),
        (["equation=hirota", "equation.unknown=[b]"], "no observations to determine"),
        (["model=ppts"], "not solve forward problems; use mlp"),
        (["recipe=paper"], "no recipe=paper"),
        (["recipe.weights.pde=0"], "undetermined"),
        (["task=inverse", "equation.boundary=periodic"], "needs task=forward"),
    ],
)
def test_a_mistake_is_named(overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        solve(tmp_path, *overrides)


def test_samples_of_the_conditions_alone_are_directed_to_the_forward_task(tmp_path):
    line = np.linspace(0, 1, 20)
    x, t = np.r_[line, 0 * line, 0 * line + 1], np.r_[0 * line, line, line]
    with pytest.raises(InputError, match="task=forward"):
        api.fit({"x": x, "t": t, "u": np.exp(1j * (x - t))}, residual="I*u_t + u_xx", folder=tmp_path)
