from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest
from equation_support import rename_equation
from support import (
    FLOAT64_TEMPLATE,
    SHARED_DATA,
    TINY,
    build_config,
    build_problem,
    build_problem_and_settings,
    needs_shared_data,
)

from pinn_runner.errors import InputError
from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.regression_spline import fit_regression_spline
from pinn_runner.optimizers.stopping import StopReason
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation import stage
from pinn_runner.solvers.collocation.context import CollocationContext
from pinn_runner.solvers.collocation.initialization import create_initial_fit
from pinn_runner.solvers.collocation.noise_strategies import NoisyStrategy


def build_context(*overrides):
    return CollocationContext(*build_problem_and_settings(*overrides), Trainer(), FLOAT64_TEMPLATE)


@pytest.mark.parametrize(("model", "limit"), [("ppts", 3e-5), ("mpinn", 1e-4), ("spectral", 1e-8)])
@pytest.mark.parametrize("equation", ["cqnlse", "log_nlse"])
def test_noiseless_potential_error_is_far_below_the_published_one(run, equation, model, limit):
    result = run(f"equation={equation}", f"model={model}")
    assert max(result.metrics["v_re_rel_l2"], result.metrics["v_im_rel_l2"]) < limit
    assert result.metrics["noise_estimate_kind"] == "none"
    assert result.info["warnings"] == []
    assert StopReason.EPOCH_LIMIT not in [record["stopped"] for record in result.info["stages"]]


@pytest.mark.parametrize(
    ("kind", "expected_kind", "limit"), [("relative_sign", "relative", 6e-3), ("gaussian", "additive", 2e-2)]
)
def test_noise_is_estimated_and_does_not_bias_the_potential(run, kind, expected_kind, limit):
    metrics = run("noise=5pct", f"noise.kind={kind}").metrics
    assert metrics["noise_estimate_kind"] == expected_kind
    assert metrics["noise_estimate"] == pytest.approx(0.05 if expected_kind == "relative" else 0.044, rel=0.08)
    assert max(metrics["v_re_rel_l2"], metrics["v_im_rel_l2"]) < limit


@pytest.mark.parametrize("model", ["ppts", "mpinn"])
def test_initial_network_is_near_the_field_and_damped_by_its_error(model):
    context = build_context(f"model={model}", "noise=5pct")
    fit, dataset = create_initial_fit(context, context.sizer.initial_size), context.problem.dataset
    unexplained = np.mean(np.abs(fit.model.evaluate_field(dataset.points) - dataset.values) ** 2) / dataset.rms**2
    assert unexplained < 0.1
    assert fit.damping == pytest.approx(0.1 * unexplained, rel=0.5)


def test_only_the_first_stage_with_exact_conditions_is_coarse(run, monkeypatch):
    is_coarse, build_objective = [], stage.build_objective

    def record_stage(context, fit):
        is_coarse.append(fit.is_coarse)
        return build_objective(context, fit)

    monkeypatch.setattr(stage, "build_objective", record_stage)
    run("model=ppts", "noise=1pct")
    assert is_coarse[0] and len(is_coarse) > 2 and not any(is_coarse[1:])


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=spectral"],
        ["model=ppts", "recipe.epochs=4"],
        ["model=mpinn", "recipe.epochs=4"],
        [*TINY, "recipe.epochs=4"],
    ],
    ids=["spectral", "ppts", "mpinn", "paper"],
)
def test_result_does_not_depend_on_the_names_of_the_field_and_the_function(overrides):
    problem, settings = build_problem_and_settings("noise=1pct", "equation.unknown=[alpha]", *overrides)
    problem = replace(problem, conditions=None)
    renamed = replace(problem, equation=rename_equation(problem.equation, {"u": "psi", "V": "W"}))
    expected, actual = (
        resolve_name(settings.solver)(p, settings, Trainer(), FLOAT64_TEMPLATE) for p in (problem, renamed)
    )
    x = np.linspace(-1, 1, 9)
    np.testing.assert_allclose(
        actual.model.evaluate_function("W", x), expected.model.evaluate_function("V", x), atol=1e-6
    )
    assert actual.model.coefficients == pytest.approx(expected.model.coefficients, rel=1e-6)
    assert actual.losses == pytest.approx(expected.losses, rel=1e-5)
    assert actual.metrics.keys() == expected.metrics.keys()
    assert actual.warnings == [warning.replace("V", "W") for warning in expected.warnings]


def test_result_is_a_function_of_the_seed(run):
    first, again, other = (run("noise=1pct", "recipe.epochs=8", f"seed={seed}").field["u"] for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_training_does_not_use_the_true_potential(run):
    baseline, altered = (
        run("model=ppts", "recipe.epochs=6", *more) for more in ([], ["equation.potential=7 + V0*W0*x"])
    )
    np.testing.assert_array_equal(baseline.potential["v_re"], altered.potential["v_re"])
    assert baseline.metrics["v_re_linf"] != altered.metrics["v_re_linf"]


def test_result_can_be_evaluated_between_the_samples(run):
    result = run("equation=log_nlse", "model=spectral")
    x = np.array([[-0.37], [0.81]])
    np.testing.assert_allclose(result.V(x), x**2 + 0.2j * x, atol=1e-7)
    np.testing.assert_allclose(
        np.abs(result.u(x, [0.1, 0.55, 0.9])), np.exp(-(5**0.5 + 1) / 4 * x**2) * np.ones(3), atol=1e-8
    )


@needs_shared_data
def test_potential_error_on_the_authors_files_is_below_the_published_one(run):
    stem = SHARED_DATA / "ppts" / "cqnlse_5pct"
    metrics = run(f"data.path={stem}_real.mat", f"data.imag_path={stem}_imag.mat", "data.benchmark=true").metrics
    assert metrics["v_re_rel_l2"] < 6.55e-3
    assert metrics["v_im_rel_l2"] < 6.01e-3


def test_binning_preserves_the_total_precision_and_calibration():
    overrides = "equation.grid.x=200", "equation.grid.t=100", "noise=0.05", "noise.kind=gaussian", "noise.scale=1"
    problem = build_problem(*overrides)
    spline, std = fit_regression_spline(problem.dataset, problem.bounds), np.full((2, 20_000), 0.05)
    binned, binned_std = NoisyStrategy(problem, compute_data_statistics(problem)).bin_observations(
        problem.dataset, std, spline, 1200
    )
    binned_std /= np.sqrt(20_000 / len(binned))
    x, t = binned.points.T
    truth = np.sqrt(1 + 0.25 / 9) / np.cosh(x) * np.exp(1j * (t + np.arctan(np.sinh(x)) / 6))
    assert len(binned) < 1400
    assert np.sum(binned_std**-2.0) == pytest.approx(np.sum(std**-2.0))
    assert np.std((binned.values - truth).real / binned_std[0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("equation", "axes"), [("cqnlse", "xt"), ("rogue_wave", "xy")])
def test_specified_collocation_counts_are_used(equation, axes):
    overrides = f"equation={equation}", *(f"recipe.points.pde.{axis}=9" for axis in axes)
    context = build_context(*overrides)
    assert len(stage.build_collocation_points(context, context.sizer.initial_size)) == 81


def test_ppts_warns_of_a_field_with_too_much_detail(run):
    wave = "equation.solution=amplitude*exp(25*I*(x - t))", "equation.grid.x=120"
    result = run("model=ppts", *wave, "equation.grid.t=80", "recipe.epochs=1")
    assert "width" in result.info["chosen"]
    assert any("model=auto" in warning for warning in result.info["warnings"])
    assert result.info["stages"][0]["stopped"] == StopReason.EPOCH_LIMIT


def test_ppts_recovers_the_potential_in_a_plane(run):
    small = "model.width=12", "model.v_width=16", *(f"recipe.points.pde.{axis}=9" for axis in "xyt")
    result = run("equation=scarf_2d", "model=ppts", *small, "recipe.epochs=25")
    assert max(result.metrics["v_re_rel_l2"], result.metrics["v_im_rel_l2"]) < 0.02
    np.testing.assert_allclose(result.potential["v_im"], -result.potential["v_im"][::-1], atol=1e-12)


def test_binary_layers_have_blocks_or_are_refused(run):
    binary, dense = (run(f"model.layers={kind}", "recipe.epochs=1").metrics for kind in ("binary", "dense"))
    assert binary["parameters"] < binary["parameters_dense"]
    assert dense["parameters"] == dense["parameters_dense"]
    with pytest.raises(InputError, match="third hidden layer"):
        build_config("model.layers=binary", "model.depth=2")
