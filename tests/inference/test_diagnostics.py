"""Each diagnosis, on a residual that is constructed to have its cause."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pinn_runner.data.dataset import Dataset
from pinn_runner.data.frames import Frames
from pinn_runner.inference.diagnostics import ResidualDiagnostics, ShotResidual, find_instrument_fault
from pinn_runner.inference.problem import Problem
from pinn_runner.observations.instrument import Instrument
from pinn_runner.observations.noise_estimation import estimate_frame_noise

T, X = np.linspace(0, 1, 40), np.linspace(-6, 6, 100)
WAVE = np.exp(-((X - T[:, None]) ** 2) / 4 + 2j * X)
FRAME_DRAWS = np.random.default_rng(1).normal(size=(len(T), 1))
UNIFORM_DRAWS = np.random.default_rng(2).random(WAVE.shape)


def draw_noise(std, smoothing=(0, 0)):
    """`smoothing` is the width of a Gaussian filter along t and x, in samples."""
    draws = gaussian_filter(np.random.default_rng(0).normal(size=(*WAVE.shape, 2)) @ [1, 1j], smoothing, mode="wrap")
    return std * draws / draws.real.std()


def diagnose_error(error, sigma=None):
    wave, is_usable = WAVE[: len(error)], np.ones(error.shape, bool)
    frames = Frames(T[: len(error)], [X], wave + error, np.ones(error.shape))
    noise = estimate_frame_noise(frames, is_usable, -error, is_usable, 0.0, Instrument(), 2e-4)
    return ResidualDiagnostics([ShotResidual(frames, -error, noise, is_usable)], 2e-4, sigma and 1 / sigma)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (0.1 * WAVE * np.exp(-2j * X) + draw_noise(0.003), "smooth, nonuniform and correlated from frame to frame"),
        (draw_noise(0.02, (0, 2))[:6] * np.abs(WAVE[:6]), "the residual is smooth and nonuniform"),
        (draw_noise(0.2, (0, 1)), "the residual is smooth and large"),
        (draw_noise(0.01) + 5 * (UNIFORM_DRAWS < 0.002), None),
        (draw_noise(0.02), None),
        (draw_noise(0.02, (0, 1)), None),
        (0.002 * WAVE * np.exp(-2j * X), None),
    ],
    ids=["persistent", "few frames", "large", "few outliers", "white", "correlated", "negligible"],
)
def test_a_model_error_is_distinguished_from_noise(error, expected):
    diagnostics = diagnose_error(error)
    assert diagnostics.is_suspect == (expected is not None)
    assert diagnostics.model_error is None if expected is None else expected in diagnostics.model_error


def test_too_many_outliers_are_a_model_error():
    (shot,) = diagnose_error(draw_noise(0.02)).shots
    shot.noise.weight[UNIFORM_DRAWS < 0.15] = 0
    assert ResidualDiagnostics([shot], 2e-4).model_error == "more than a tenth of the samples are outliers"


def test_noise_correlated_along_every_axis_is_suspect_and_is_compared_with_a_stated_sigma():
    error = draw_noise(0.02, (0.8, 0.8))
    for diagnostics in (diagnose_error(error), diagnose_error(error, sigma=0.02)):
        assert diagnostics.is_suspect and diagnostics.model_error is None
    assert diagnose_error(error, sigma=0.005).model_error == "the residual is smooth and 5.6 times the stated sigma"


def test_statistics_exclude_outliers_and_separate_the_white_component():
    error = draw_noise(0.01) + 0.01 * 6**0.5
    diagnostics = diagnose_error(error + 5 * (UNIFORM_DRAWS < 0.002))
    assert diagnostics.rms == pytest.approx(0.01 * 8**0.5, rel=0.03)
    assert diagnostics.relative_rms == pytest.approx(np.linalg.norm(error) / np.linalg.norm(WAVE), rel=0.03)
    assert diagnostics.white_noise_ratio == pytest.approx(2, rel=0.05)


def find_fault(observed, fitted=WAVE, has_failed=False, **stated):
    dataset = Dataset.from_grid({"x": X, "t": T[: len(observed)]}, observed.T)
    problem = Problem(dataset, dataset.domain, None, instrument=Instrument(**stated))
    return find_instrument_fault(problem, fitted[: len(observed)].T.ravel(), has_failed)


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        (WAVE + draw_noise(0.01) + (UNIFORM_DRAWS < 0.002), "the data have outliers"),
        (WAVE * np.exp(0.05j * FRAME_DRAWS) + draw_noise(0.01), "its own phase or gain"),
        (WAVE * (1 + 0.04 * FRAME_DRAWS) + draw_noise(0.01), "its own phase or gain"),
        (WAVE + draw_noise(0.01, (0, 1)), "correlated"),
        (WAVE + draw_noise(0.01, (1, 0)), "correlated"),
        (WAVE + draw_noise(0.3), None),
        (WAVE + draw_noise(1e-4, (0, 1)), None),
        (WAVE + 0.1 * np.abs(WAVE) * np.exp(1.5j * np.arange(len(T)))[:, None] * np.sin(X), None),
    ],
    ids=["outliers", "phase", "gain", "along x", "along t", "white", "negligible", "smooth error on a carrier"],
)
def test_an_artifact_of_the_instrument_is_named(observed, expected):
    fault = find_fault(observed)
    assert fault is None if expected is None else expected in fault


def test_a_stated_correlation_is_not_a_fault():
    assert find_fault(WAVE + draw_noise(0.01, (0, 1)), correlation=0.8) is None


@pytest.mark.parametrize(
    "fitted", [WAVE[:6], WAVE * np.exp(1j * np.outer(np.arange(len(T)), X))], ids=["few", "unlike"]
)
def test_sparse_frames_are_reported_only_for_a_failed_fit(fitted):
    observed = fitted + draw_noise(0.01)[: len(fitted)]
    assert find_fault(observed, fitted) is None
    assert find_fault(observed, fitted, has_failed=True) == "the frames are too few or too far apart"
