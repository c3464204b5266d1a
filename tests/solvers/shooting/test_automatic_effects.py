"""A blur, a background and a scale are found without being stated, and not found where there is none."""

from dataclasses import replace

import numpy as np
import pytest
from shooting_support import (
    CAMERA,
    KERR,
    PACKET,
    TWO_SHOTS,
    T,
    V,
    X,
    assert_recovered,
    assert_within_errors,
    fit_frames,
    get_instrument_note,
    simulate_frames,
)

from pinn_runner.solvers.shooting import messages


def test_an_ideal_instrument_gets_no_effect(run):
    fit = run(*PACKET)
    assert get_instrument_note(fit) == "" and not {"blur", "background", "scale"} & fit.metrics.keys()


@pytest.mark.parametrize(
    ("measurement", "min_z_rms"), [([], 0.3), ([*CAMERA, TWO_SHOTS], 0.2)], ids=["field", "intensity"]
)
def test_unstated_blur_is_found(run, measurement, min_z_rms):
    fit = run(*PACKET, *measurement, "noise.blur=0.35")
    assert_recovered(fit, 0.1, min_z_rms=min_z_rms)
    assert_within_errors(fit, "blur", 0.35, 0.03)
    assert get_instrument_note(fit) == "found and modelled: a blur"


def test_unstated_offset_is_found(run):
    fit = run(*PACKET, "noise.background=0.05")
    assert_recovered(fit, 0.05)
    assert_within_errors(fit, "background", 0.05, 0.005)
    assert get_instrument_note(fit) == "found and modelled: a constant background"


def test_a_stated_ideal_value_is_not_fitted(run):
    assert "blur" not in run(*PACKET, "noise.blur=0.1", "measurement.blur=0").metrics


@pytest.mark.parametrize("scale", [0.05, 1.3, 3000])
def test_unstated_scale_is_found(scale, tmp_path):
    fit = fit_frames(tmp_path, scale * simulate_frames())
    assert_recovered(fit, 0.08, np.interp(fit.potential["x"], X, V))
    assert_within_errors(fit, "scale", scale, 0.04 * scale)


def test_a_nonlinear_term_that_the_data_lack_is_not_hidden_in_the_scale(tmp_path):
    fit = fit_frames(tmp_path, simulate_frames(f"equation.residual={KERR} - abs(u)**2*u"))
    (warning,) = fit.info["warnings"]
    assert "no nonlinear term" in warning or "*abs(u)**2*u to I*u_t fits" in warning


@pytest.mark.parametrize(
    ("background", "finding"),
    [
        (0.08 * np.exp(-((X[:, None] - 1) ** 2) / 10), "a smooth background"),
        (0.02 * np.random.default_rng(0).normal(size=len(T)), "each frame has its own background"),
    ],
    ids=["static and smooth", "in each frame"],
)
def test_stray_light_is_found(background, finding, tmp_path):
    fit = fit_frames(tmp_path, simulate_frames(*CAMERA) + background, "equation.real_potential=true")
    assert finding in get_instrument_note(fit) and fit.metrics["chi2_reduced"] < 1.1
    rows = np.abs(fit.potential["x"]) < 2
    error = (fit.potential["v_re"] - np.exp(-(fit.potential["x"] ** 2)))[rows]
    assert np.mean(np.abs(error - error.mean()) < 3 * fit.potential["v_re_std"][rows]) > 0.9


def test_a_coefficient_that_a_smooth_background_can_mimic_gets_a_warning(tmp_path, monkeypatch):
    # This wave changes enough for the background to add only a little to the variance of g.
    monkeypatch.setattr(messages, "MODEL_CHECKS", replace(messages.MODEL_CHECKS, max_background_variance_fraction=0.05))
    residual, t = "I*u_t + 0.5*u_xx - g*abs(u)**2*u - V*u", np.linspace(0, 4, 24)
    trap = "equation.potential=x**2/2", "equation.initial=0.6*exp(-(x - 0.4)**2/6)", "equation.coefficients.g=5"
    sampling = "noise=0.08", "equation.domain.t=[0,4]", "equation.grid.t=24"
    frames = simulate_frames(*CAMERA, *trap, *sampling, f"equation.residual={residual}")
    cloud = 0.12 * np.exp(-(X[:, None] ** 2) / 6)
    fit = fit_frames(tmp_path, frames + cloud, "equation.real_potential=true", residual=residual, unknown="g", t=t)
    assert_within_errors(fit, "coefficient_g", 5, 0.3)
    assert any("cannot tell g apart from the smooth background" in warning for warning in fit.info["warnings"])
