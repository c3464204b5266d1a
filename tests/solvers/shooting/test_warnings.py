"""Each of the solver's warnings, besides those in test_wrong_equations.py and test_two_dimensions.py."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from shooting_support import LINEAR, PACKET, T
from support import build_problem

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.shooting import alternative_models, messages
from pinn_runner.solvers.shooting.estimate import create_initial_guess
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.messages import build_fit_warnings, check_aliasing, check_conjugate_ambiguity
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.refinement import linearize_fit
from pinn_runner.solvers.shooting.scales import WaveScales


def build_scales(*overrides):
    return WaveScales(PreprocessedProblem(build_problem(*PACKET, *overrides)))


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """The solver's final `Fit` of four frames, under PT symmetry."""
    overrides = "equation.grid.t=4", "equation.symmetry=pt", "equation.potential=exp(-x**2)", "figures=false"
    fits = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "build_fit_warnings", lambda fit, _: fits.append(fit) or [])
        api.run(*PACKET, *overrides, folder=tmp_path_factory.mktemp("run"))
    return fits[0]


def override_diagnostics(fit, **values):
    changed = replace(fit)
    vars(changed.diagnostics).update(values)
    return changed


def test_building_a_warning_launches_no_fit(fit, monkeypatch):
    monkeypatch.delattr(Trainer, "run_stage")
    assert build_fit_warnings(fit, []) == []
    (warning,) = build_fit_warnings(override_diagnostics(fit, model_error="the residual is smooth"), [])
    assert "the residual is smooth. The frames are so far apart" in warning and warning.endswith("PT symmetry")


def test_fit_that_explains_almost_nothing_warns(fit):
    (warning,) = build_fit_warnings(override_diagnostics(fit, relative_rms=0.9, model_error=None), [])
    assert "explains almost nothing" in warning


def test_integration_error_above_the_noise_warns(fit):
    (warning,) = build_fit_warnings(replace(fit, reference=replace(fit.reference, error=1.5)), [])
    assert "integration error" in warning


@pytest.mark.parametrize(
    ("unknown", "measurement", "count"), [("[d]", "intensity", 1), ("[d]", "field", 0), ("[]", "intensity", 0)]
)
def test_conjugate_ambiguity_needs_an_intensity_and_every_sign_unknown(unknown, measurement, count):
    equation = "equation.residual=I*u_t + d*u_xx + V*u", "equation.coefficients.d=0.5", f"equation.unknown={unknown}"
    assert len(check_conjugate_ambiguity(build_scales(*equation, f"measurement={measurement}"))) == count


def test_aliasing_is_reported_for_a_mean_that_advances_the_phase_by_about_pi():
    scales, period = build_scales(), 2 * np.pi / (T[1] - T[0])
    (warning,) = check_aliasing(scales, "V", 0.45 * period)
    assert f"multiple of {period:.4g}" in warning
    assert check_aliasing(scales, "V", 0.2 * period) == []


def test_exchanged_axes_are_tried_and_named_as_the_cause(monkeypatch):
    problem = build_problem(*PACKET, "equation.grid.x=32", "equation.grid.t=16")
    exchanged = replace(problem.dataset, points=problem.dataset.points[:, ::-1], grid=None)
    scales = WaveScales(PreprocessedProblem(replace(problem, dataset=exchanged)))
    # Fitting the exchanged data would take minutes, so the initial guess stands in for their poor fit.
    poor_fit = linearize_fit(create_initial_guess(scales, torch.device("cpu")))
    poor_fit = override_diagnostics(poor_fit, model_error="the residual is smooth", is_suspect=True)
    monkeypatch.setattr(alternative_models, "_list_conjugated_data", lambda _: [])
    monkeypatch.setattr(alternative_models, "_list_perturbed_models", lambda *_: [])
    budget, rng = IterationBudget(Trainer(), None), np.random.default_rng(0)
    alternatives = alternative_models.find_alternative_models(poor_fit, poor_fit, None, budget, rng)
    assert "The data fit with x and t exchanged" in build_fit_warnings(poor_fit, alternatives)[0]


def test_too_many_parameters_are_refused_with_the_limit(tmp_path):
    x = np.linspace(0, 1, 6000)
    u = np.exp(3000j * x**2 * np.pi)[:, None] * np.ones(3)
    with pytest.raises(InputError, match="the limit is 3,600"):
        api.fit({"x": x, "t": [0, 1e-9, 2e-9], "u": u}, "model=propagator", residual=LINEAR, folder=tmp_path)
