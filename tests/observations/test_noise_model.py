"""The covariance against its dense matrix, and its estimate on noise of a known distribution."""

from functools import reduce

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from pinn_runner.data.frames import Frames
from pinn_runner.data.synthetic import add_noise
from pinn_runner.observations import outliers
from pinn_runner.observations.instrument import Instrument
from pinn_runner.observations.noise_estimation import estimate_frame_noise, estimate_noise, estimate_white_fraction
from pinn_runner.observations.noise_model import NoiseModel

T, X = np.linspace(0, 1, 40), np.linspace(-6, 6, 100)
WAVE = np.exp(-((X - T[:, None]) ** 2) / 4 + 2j * X)
ALL_SAMPLES = np.ones(WAVE.shape, bool)


def draw_noise(along_t=0.0, along_x=0.0, shape=WAVE.shape, seed=0):
    """Of unit variance in each part, with these correlations between neighbors."""
    draws = np.random.default_rng(seed).normal(size=(*np.add(shape, 30), 2)) @ [1, 1j]
    for axis, correlation in enumerate((along_t, along_x)):
        draws = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], draws, axis)
    return draws[(slice(30, None),) * len(shape)]


def create_frames(values, weight=1.0):
    return Frames(T, [X], values, weight * np.ones(values.shape))


def estimate_from_error(error, weight=1.0, signal=WAVE, **stated):
    return estimate_frame_noise(
        create_frames(signal + error, weight), ALL_SAMPLES, -error, ALL_SAMPLES, 0.0, Instrument(**stated), 1e-6
    )


@pytest.mark.parametrize("correlation", [(0, 0, 0), (0, 0.8, 0), (0.5, 0.7, 0.3)])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_whitening_equals_the_dense_inverse_on_the_samples_in_use(correlation, missing):
    rng, shape = np.random.default_rng(0), (4, 6, 5)
    weight = rng.uniform(0.5, 2, shape) * (rng.random(shape) >= missing)
    lags = [rho ** np.arange(count) for rho, count in zip(correlation, shape, strict=True)]
    covariance = NoiseModel(0.3, weight, tuple(row if row[1] else None for row in lags))
    residual, used = draw_noise(shape=shape), weight > 0
    dense = reduce(np.kron, map(toeplitz, lags))[used.ravel()][:, used.ravel()]
    dense = 0.3**2 * dense / np.outer(weight[used], weight[used])
    whitened, gradient = covariance.whiten(residual), np.linalg.solve(dense, residual[used])
    assert np.vdot(whitened, whitened).real == pytest.approx(np.vdot(residual[used], gradient).real)
    np.testing.assert_allclose(
        covariance.compute_gradient(whitened)[used], gradient, atol=1e-4 * np.abs(gradient).max()
    )
    assert not covariance.compute_gradient(whitened)[~used].any()
    if not (missing and covariance.is_correlated):  # there it is only approximate
        assert covariance.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])


def test_white_noise_is_estimated_as_white():
    models = [estimate_from_error(0.02 * draw_noise(seed=seed)) for seed in range(10)]
    assert not any(model.is_correlated or model.variance_function for model in models)
    np.testing.assert_allclose([model.level for model in models], 0.02, rtol=0.03)
    assert sum(np.sum(model.weight == 0) for model in models) <= 2


@pytest.mark.parametrize("correlation", [(0, 0.8), (0.6, 0), (0.4, 0.7)])
def test_a_correlation_is_found_along_its_axis(correlation):
    model = estimate_from_error(error := 0.02 * draw_noise(*correlation))
    assert [0 if lags is None else lags[1] for lags in model.correlations] == pytest.approx(correlation, abs=0.04)
    assert model.variance_function is None
    assert np.mean(np.abs(model.whiten(error)) ** 2) / 2 == pytest.approx(1, abs=0.1)


def test_stated_properties_override_the_estimate():
    error = 0.02 * draw_noise(0, 0.8)
    error[3, 50] = 1
    assert not estimate_from_error(error, correlation=0.0).is_correlated
    model = estimate_from_error(error, correlation=0.5, outliers=False)
    assert model.correlations[0] is None and model.correlations[1][1] == 0.5 and model.weight.all()


@pytest.mark.parametrize("power", [1, 2])
def test_a_variance_function_is_found_unless_stated_errors_explain_it(power):
    std = 0.002 * np.sqrt(1 + np.abs(WAVE) ** power / 0.03)
    model = estimate_from_error(std * draw_noise())
    assert model.variance_function == (power, 0.03, False)
    np.testing.assert_allclose(model.level / model.weight, std, rtol=0.05)
    stated = estimate_from_error(std * draw_noise(), 1 / std)
    assert stated.variance_function is None and stated.level == pytest.approx(1, rel=0.03)


def test_isolated_residuals_are_outliers_and_a_smooth_one_is_not():
    error, is_hot = 0.01 * draw_noise(), np.random.default_rng(1).random(WAVE.shape) < 0.005
    model = estimate_from_error(error + 0.2 * is_hot)
    np.testing.assert_array_equal(model.weight == 0, is_hot)
    assert model.level == pytest.approx(0.01, rel=0.03) and model.variance_function is None
    assert not outliers.find_residual_outliers(error + 0.5 * WAVE, np.full(WAVE.shape, 0.01), 1.0)[
        np.abs(WAVE) > 0.3
    ].any()


def test_the_white_fraction_separates_noise_from_a_smooth_error():
    error, smooth = 0.1 * draw_noise(), 0.3 * WAVE
    fraction = np.mean(np.abs(error) ** 2) / np.mean(np.abs(error + smooth) ** 2)
    assert estimate_white_fraction(error + smooth, ALL_SAMPLES) == pytest.approx(fraction, rel=0.06)


def test_dead_saturated_and_sentinel_pixels_are_found_without_a_fit():
    clean = np.abs(WAVE) ** 2 + 0.01 * draw_noise().real
    saturated, with_sentinels = clean.clip(max=0.95), clean.copy()
    saturated[:, 17], with_sentinels[::7, 80] = 0, -9999
    for values in (saturated, with_sentinels):
        np.testing.assert_array_equal(outliers.find_stuck_pixels(create_frames(values)), values != clean)
    assert not outliers.find_stuck_pixels(create_frames(clean)).any()


def test_a_spike_is_an_outlier_and_a_narrow_peak_is_not():
    is_hot = np.random.default_rng(1).random(WAVE.shape) < 0.005
    np.testing.assert_array_equal(
        outliers.find_spikes(create_frames(WAVE + 0.01 * draw_noise() + 3 * is_hot), ALL_SAMPLES), is_hot
    )
    narrow = np.exp(-(((X - T[:, None]) / 0.2) ** 2)) + 0.001 * draw_noise()
    assert not outliers.find_spikes(create_frames(narrow), ALL_SAMPLES).any()


def test_a_few_sentinels_do_not_hide_saturation():
    clean = np.abs(WAVE) ** 2 + 0.01 * draw_noise().real
    values = clean.clip(max=0.95)
    values[::7, 80] = -9999
    np.testing.assert_array_equal(outliers.find_stuck_pixels(create_frames(values)), values != clean)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("relative_sign", "relative"), ("relative_gaussian", "relative"), ("gaussian", "additive"), ("shot", "growing")],
)
def test_the_kind_and_level_of_independent_noise_are_found(kind, expected):
    field = np.linspace(0.2, 3, 4000) * np.exp(1j * np.linspace(0, 40, 4000))
    residual = field - add_noise(field, kind, 0.03, 1.0, np.random.default_rng(0))
    model, parts = estimate_noise(residual, field, 0), np.stack([residual.real, residual.imag])
    assert model.kind == expected
    assert model.reported_level == pytest.approx(parts.std() if kind == "shot" else 0.03, rel=0.06)
    np.testing.assert_allclose(model.whiten(parts), parts / model.compute_std(field))
    assert np.mean(model.whiten(parts) ** 2) == pytest.approx(1)


def test_the_level_is_corrected_for_the_degrees_of_freedom():
    error = draw_noise()
    levels = [estimate_noise(error, WAVE, dof).level for dof in (0, error.size)]
    assert levels[1] / levels[0] == pytest.approx(2**0.5)


def test_an_exact_fit_has_a_finite_positive_level():
    assert 0 < estimate_noise(np.zeros_like(WAVE), WAVE, 0).level < 1e-15
