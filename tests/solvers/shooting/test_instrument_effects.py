"""Each instrument effect is detected and reported, and V stays within its credible interval."""

import re

import numpy as np
import pytest
from shooting_support import (
    CAMERA,
    PACKET,
    TWO_SHOTS,
    V,
    X,
    assert_recovered,
    assert_within_errors,
    fit_frames,
    get_instrument_note,
    simulate_frames,
)


def parse_note_value(words, run):
    return float(re.search(rf"{words} \(([\d.]+)", get_instrument_note(run))[1])


def test_phase_and_gain_jitter_is_estimated(run):
    fit = run(*PACKET, "noise.frame_phase=0.1", "noise.frame_gain=0.05")
    assert_recovered(fit, 0.15)
    assert parse_note_value("own phase", fit) == pytest.approx(0.1, rel=0.5)
    assert parse_note_value("own gain", fit) == pytest.approx(5, rel=0.5)
    assert "shift" not in get_instrument_note(fit) and "correlated" not in get_instrument_note(fit)


def test_free_frame_phases_leave_only_the_offset_of_re_v_undetermined(run):
    fit = run(*PACKET, "noise.frame_phase=3")
    assert_recovered(fit, 0.05)
    assert get_instrument_note(fit) == "found and modelled: each frame has its own phase"
    assert any("cannot see a constant in Re V" in note for note in fit.info["notes"])


def test_frame_shifts_are_estimated(run):
    fit = run(*PACKET, "noise.frame_shift=0.1")
    assert_recovered(fit, 0.15)
    assert parse_note_value("own shift along x", fit) == pytest.approx(0.1 / (X[1] - X[0]), rel=0.5)
    assert "phase" not in get_instrument_note(fit) and "gain" not in get_instrument_note(fit)


def test_exactly_the_hot_dead_and_sentinel_samples_are_excluded(tmp_path):
    frames = simulate_frames()
    corrupted = simulate_frames("noise.outliers=0.01")
    corrupted[30], corrupted[[5, 22, 40, 41], [0, 3, 7, 11]], corrupted[26, 4] = 0, -9999, np.nan
    fit, is_outlier = fit_frames(tmp_path, corrupted), (corrupted != frames) & np.isfinite(corrupted)
    assert_recovered(fit, 0.04, np.interp(fit.potential["x"], X, V))
    np.testing.assert_array_equal(fit.reference["outliers"], is_outlier)
    assert fit.metrics["outliers"] == is_outlier.sum()
    assert get_instrument_note(fit) == f"found and modelled: {is_outlier.sum()} outliers excluded"


def test_correlated_noise_is_whitened(run):
    fit = run(*PACKET, "noise.correlation.x=0.7")
    assert_recovered(fit, 0.08)
    assert parse_note_value("correlated between neighbors", fit) == pytest.approx(0.7, abs=0.1)
    assert "along t" not in get_instrument_note(fit)
    whitened = fit.reference["whitened"]
    assert abs(np.nanmean(whitened[1:] * whitened[:-1].conj())) < 0.2 * np.nanmean(np.abs(whitened) ** 2)


def test_shot_noise_is_weighted_by_the_signal(run):
    fit = run(*PACKET, "noise.kind=shot")
    assert_recovered(fit, 0.05)
    assert fit.metrics["noise_estimate_kind"] == "growing"
    assert get_instrument_note(fit).startswith("found and modelled: the noise grows with the signal")
    assert fit.metrics["outliers"] <= 1


def test_stated_blur_is_deconvolved(run):
    fit = run(*PACKET, "noise.blur=0.35", "measurement.blur=0.35")
    # With the draw of the noise, the error runs from 0.02 to 0.07 and the largest |z| from 0.7 to 1.9.
    assert_recovered(fit, 0.1, min_z_rms=0.35)
    assert fit.metrics["u_rel_l2"] < 0.015


def test_intensity_blur_is_fitted_with_a_stated_background(run):
    effects = ["noise.blur=0.3", "noise.background=0.2", "measurement.blur=fit", "measurement.background=0.2"]
    fit = run(*PACKET, *CAMERA, TWO_SHOTS, *effects)
    assert_recovered(fit, 0.01, min_z_rms=0.2)  # a Gaussian V is smoother than its prior under an intensity
    assert_within_errors(fit, "blur", 0.3, 0.02)


def test_field_offset_is_fitted(run):
    fit = run(*PACKET, "noise.background=0.2", "measurement.background=fit")
    assert_recovered(fit, 0.05)
    assert_within_errors(fit, "background", 0.2, 0.005)


def test_scale_is_identifiable_only_with_a_known_kerr_coefficient(tmp_path):
    counts, scale = 250 * simulate_frames(), "measurement.scale=fit"
    fit = fit_frames(tmp_path / "known", counts, scale)
    assert_recovered(fit, 0.08, np.interp(fit.potential["x"], X, V))
    assert_within_errors(fit, "scale", 250, 10)
    both = fit_frames(tmp_path / "both", counts, scale, residual="I*u_t + 0.5*u_xx + g*abs(u)**2*u + V*u", unknown="g")
    assert any("the scale" in warning and re.search(r"\bg\b", warning) for warning in both.info["warnings"])


def test_intensity_background_is_fitted(run):
    effects = ["noise.blur=0.3", "noise.background=0.2", "measurement.blur=fit", "measurement.background=fit"]
    assert_within_errors(run(*PACKET, *CAMERA, TWO_SHOTS, *effects), "background", 0.2, 0.002)
