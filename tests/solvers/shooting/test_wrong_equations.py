"""The parameters that model the instrument must not absorb the error of a wrong equation."""

import re
from functools import partial

import numpy as np
import pytest
from shooting_support import KERR, LINEAR, T, V, X, assert_recovered, assert_within_errors, fit_frames, simulate_frames

from pinn_runner import api
from pinn_runner.solvers.shooting.messages import MODEL_ERROR_WARNING, UNIDENTIFIED_TERM_ADVICE

QUINTIC = f"{KERR} + q*abs(u)**4*u"
# A short record, as each wrong fit tries every restart strategy.
BRIGHT = ["equation.initial=1.3*exp(-(x + 1)**2/4 + 0.5*I*x)", "equation.domain.t=[0,1]", "equation.grid.t=6"]
fit_short_record = partial(fit_frames, t=np.linspace(0, 1, 6))


@pytest.fixture(scope="module")
def frames():
    return simulate_frames(*BRIGHT)


@pytest.fixture(scope="module")
def correct_fit(frames, tmp_path_factory):
    return fit_short_record(tmp_path_factory.mktemp("correct_fit"), frames)


@pytest.mark.parametrize(
    ("residual", "remedy", "size"),
    [
        (LINEAR, r"Adding (\S+)\*abs\(u\)\*\*2\*u", 1.0),
        (KERR.replace("0.5", "0.25"), r"A dispersion (\S+) times as large", 2.0),
        (f"-{KERR}", "The opposite sign convention fits", None),
    ],
    ids=["no Kerr term", "half the dispersion", "opposite sign"],
)
def test_wrong_equation_warning_names_the_alternative_model(frames, correct_fit, residual, remedy, size, tmp_path):
    wrong = fit_short_record(tmp_path, frames, residual=residual)
    (warning,) = (warning for warning in wrong.info["warnings"] if warning.startswith(MODEL_ERROR_WARNING))
    assert (found := re.search(remedy, warning)), warning
    assert size is None or float(found[1]) == pytest.approx(size, rel=0.25)
    assert wrong.metrics["log_evidence"] < correct_fit.metrics["log_evidence"] - 20
    assert wrong.metrics["chi2_reduced"] > 1.2 * correct_fit.metrics["chi2_reduced"]


@pytest.mark.parametrize(
    ("term", "size"),
    [("abs(u)**4*u", -0.3), ("I*abs(u)**2*u", 0.15), ("I*u_x", 0.3), ("I*u_xx", -0.05), ("I*u_xxx", 0.03)],
)
def test_missing_term_is_named_with_its_coefficient(term, size, tmp_path):
    frames = simulate_frames(*BRIGHT, f"equation.residual={KERR} + ({size})*{term}", "noise=0.003")
    (warning,) = fit_short_record(tmp_path, frames).info["warnings"]
    assert (found := re.search(rf"Adding (\S+)\*{re.escape(term)} to", warning)), warning
    assert float(found[1]) == pytest.approx(size, rel=0.3)


def test_frame_shifts_do_not_hide_a_wrong_dispersion_in_intensities(tmp_path):
    camera = "measurement=intensity", "equation.potential=exp(-x**2)", "equation.grid.t=12", "noise=0.005"
    frames, residual = simulate_frames(*camera), KERR.replace("0.5", "0.56")
    (warning,) = fit_frames(tmp_path, frames, "equation.real_potential=true", residual=residual).info["warnings"]
    assert float(re.search(r"A dispersion (\S+) times", warning)[1]) == pytest.approx(0.5 / 0.56, abs=0.04)


def test_no_remedy_is_named_for_a_potential_that_oscillates_in_time(tmp_path):
    frames = simulate_frames(*BRIGHT, f"equation.residual={KERR} + 2*sin(7*t)*V*u")
    (warning,) = fit_short_record(tmp_path, frames).info["warnings"]
    assert warning.startswith(MODEL_ERROR_WARNING) and "fits" not in warning


def test_no_remedy_is_named_for_a_misfit_so_small_that_another_term_could_explain_it(tmp_path):
    frames = simulate_frames(*BRIGHT, f"equation.residual={KERR} - 0.03*I*u_xx", "noise=0.01")
    (warning,) = fit_short_record(tmp_path, frames).info["warnings"]
    assert warning.endswith(UNIDENTIFIED_TERM_ADVICE)


def test_evidence_rejects_a_spurious_quintic_term(frames, correct_fit, tmp_path):
    assert_recovered(correct_fit, 0.05, np.interp(correct_fit.potential["x"], X, V), min_z_rms=0.5)
    richer = fit_short_record(tmp_path, frames, residual=QUINTIC, unknown="q")
    assert_within_errors(richer, "coefficient_q", 0.0, 0.02)
    assert richer.metrics["log_evidence"] < correct_fit.metrics["log_evidence"]


def test_evidence_detects_a_true_quintic_term(tmp_path):
    frames = simulate_frames(*BRIGHT, f"equation.residual={QUINTIC}", "equation.coefficients.q=-0.15")
    richer = fit_short_record(tmp_path / "richer", frames, residual=QUINTIC, unknown="q")
    assert_within_errors(richer, "coefficient_q", -0.15, 0.02)
    cubic = fit_short_record(tmp_path / "cubic", frames, "measurement.scale=1")
    assert richer.metrics["log_evidence"] > cubic.metrics["log_evidence"] + 10
    # A scale mimics the missing term well, but must not hide it.
    assert fit_short_record(tmp_path / "scaled", frames).info["warnings"][0].startswith(MODEL_ERROR_WARNING)


def test_smooth_residual_above_the_stated_sigma_is_a_model_error(tmp_path):
    frames = simulate_frames("noise=0.1", "noise.correlation.x=0.8", "noise.correlation.t=0.5")
    sigma = np.full(frames.shape, 0.2 * np.std((frames - simulate_frames("noise.level=0")).real))
    fit = api.fit({"x": X, "t": T, "u": frames, "sigma": sigma}, "figures=false", residual=KERR, folder=tmp_path)
    assert "times the stated sigma" in fit.info["warnings"][0]
