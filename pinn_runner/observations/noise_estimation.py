"""Estimates the noise model and the outliers from a fit's residuals, by penalized maximum likelihood.

Only second moments are used, so the noise need not be Gaussian. `effective_dof` is always the effective number of real
parameters that were fitted to the samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pinn_runner.data.frames import Frames
from pinn_runner.observations.instrument import Instrument
from pinn_runner.observations.noise_model import (
    MAX_AUTOREGRESSION_ORDER,
    NoiseModel,
    VarianceFunction,
    compute_relative_variance,
)
from pinn_runner.observations.operators import select_operator, to_parts
from pinn_runner.observations.outliers import find_residual_outliers


@dataclass(frozen=True)
class _SelectionOptions:
    """All are heuristic. They trade the detection of a weak feature of the noise against fitting one by chance."""

    min_log_likelihood_gain: float = 12.0  # of a variance function or an autoregression over white noise
    sample_count: int = 40_000  # larger records are subsampled to between one and two times this
    # The m^power at which the variance has doubled, relative to the peak's.
    peak_knees: tuple[float, ...] = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
    # The m at which it has doubled, relative to the rms of m. Any lower, the fit's error would set the weights.
    rms_knees: tuple[float, ...] = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0)
    min_correlation: float = 0.1  # between neighbors; a fit leaves them slightly anticorrelated
    # Lower limits on the noise's spectrum along an axis, relative to its mean. The product of two spectra would predict
    # almost no noise where both frequencies are high, although white noise remains there, so further axes get more.
    first_spectrum_floor: float = 0.01
    further_spectrum_floor: float = 0.3


_OPTIONS = _SelectionOptions()


def estimate_noise(
    residual: np.ndarray,
    prediction: np.ndarray,
    effective_dof: float,
    weight: np.ndarray | float = 1.0,
    candidates: Sequence[VarianceFunction] = (),
) -> NoiseModel:
    """The level of independent noise, and its variance function if one of the `candidates` beats a constant.

    `weight` is one over each sample's stated error, or zero to exclude it. The default candidates are multiplicative
    noise on the modulus and on each part. They suit a model whose own error is largest at the peak of the field: a knee
    near the peak would take that error for noise, and down-weight the samples that could correct it.
    """
    mean_square = float(np.mean(np.abs(prediction) ** 2)) or 1.0
    candidates = candidates or [
        VarianceFunction(2, knee**2 * mean_square / (2 if is_per_part else 1), is_per_part)
        for knee in _OPTIONS.rms_knees
        for is_per_part in (True, False)
    ]
    # An exact fit is given a residual below rounding, since the level is a divisor.
    residual = residual if residual.any() else np.full_like(residual, 1e-17 * mean_square**0.5)
    is_used = np.broadcast_to(weight, residual.shape) > 0
    function = _select_variance_function(candidates, (residual * weight)[is_used], prediction[is_used])
    weight = weight / np.sqrt(compute_relative_variance(function, prediction))
    return _fit_level(NoiseModel(1.0, weight, (None,) * residual.ndim, function), residual, effective_dof)


def estimate_frame_noise(
    frames: Frames,
    usable: np.ndarray,
    residual: np.ndarray,
    used: np.ndarray,
    effective_dof: float,
    instrument: Instrument,
    error_floor: float,
) -> NoiseModel:
    """`estimate_noise` with outliers and correlations, for frames with a peak of one.

    The variance and the outliers among the `usable` samples are each estimated given the other, starting from `used`.
    A residual below `error_floor` is the solver's discretization error, and is modeled as white noise of that level.
    """
    prediction = frames.values + residual
    candidates = [VarianceFunction(power, knee) for power in (1, 2) for knee in _OPTIONS.peak_knees]
    for _ in range(2):
        noise = estimate_noise(residual, prediction, effective_dof, frames.weight * used, candidates)
        weight = frames.weight / np.sqrt(compute_relative_variance(noise.variance_function, prediction))
        std = np.maximum(noise.level / weight.clip(1e-300), 2 * error_floor)
        previous, used = used, usable & ~find_residual_outliers(residual, std, 1.0) if instrument.outliers else usable
        if np.array_equal(previous, used):
            break
    if np.sqrt(np.mean(np.abs(residual[used]) ** 2)) < 2 * error_floor:
        return NoiseModel.create_white(error_floor, frames.weight * used)
    if (stated := instrument.correlation) is None:
        correlations = _estimate_correlations(residual * weight, used)
    else:  # between adjacent pixels, and not between frames
        correlations = (None, *(stated ** np.arange(count) if stated else None for count in used.shape[1:]))
    return _fit_level(replace(noise, weight=weight * used, correlations=correlations), residual, effective_dof)


def estimate_white_fraction(residual: np.ndarray, used: np.ndarray) -> float:
    """The white fraction of a residual's power, from its fourth differences, which vanish for a smooth error."""
    masked = np.where(used, residual, np.nan)
    powers = [np.nanmean(np.abs(np.diff(masked, 4, axis)) ** 2) / comb(8, 4) for axis in range(1, masked.ndim)]
    return float(np.nan_to_num(min(powers) / np.nanmean(np.abs(masked) ** 2), nan=1.0))


def is_close(new: NoiseModel, old: NoiseModel) -> bool:
    """Whether rescaling `old` can replace a refit under `new`. The heuristic tolerances trade time for bias."""
    return bool(
        new.variance_function == old.variance_function
        and np.count_nonzero(new.is_used != old.is_used) <= 1 + 1e-3 * new.weight.size
        and np.allclose(new.neighbor_correlations, old.neighbor_correlations, atol=0.04)
        and 0.8 < new.level / old.level < 1.25
    )


def _subsample(values: np.ndarray) -> np.ndarray:
    """The stride is odd, so that it does not select the same pixels in every frame of an even size."""
    return values[:: 1 + 2 * (len(values) // (2 * _OPTIONS.sample_count))]


def _select_variance_function(
    candidates: Sequence[VarianceFunction], residual: np.ndarray, prediction: np.ndarray
) -> VarianceFunction | None:
    if not residual.any():
        return None
    squares, prediction = to_parts(_subsample(residual)) ** 2, _subsample(prediction)
    # The effective sample size of a first-order autoregression, for estimating a variance.
    correlation = np.abs(np.vdot(residual[1:], residual[:-1])) / np.vdot(residual, residual).real
    count = select_operator(residual).part_count * len(prediction) * (1 - correlation**2) / (1 + correlation**2)

    def compute_cost(function: VarianceFunction | None) -> float:
        """The negative log-likelihood with the level profiled out, plus the penalty."""
        variance = compute_relative_variance(function, prediction)
        penalty = _OPTIONS.min_log_likelihood_gain if function else 0.0
        return count / 2 * (np.log(np.mean(squares / variance)) + np.log(variance).mean()) + penalty

    return min([None, *candidates], key=compute_cost)


def _fit_level(noise: NoiseModel, residual: np.ndarray, effective_dof: float) -> NoiseModel:
    """At least a tenth of the samples count as degrees of freedom of the residual, as `effective_dof` is rough."""
    parts = to_parts(residual)[: select_operator(residual).part_count]
    count = np.count_nonzero(np.broadcast_to(noise.weight, parts.shape))
    variance = np.sum((parts * noise.weight) ** 2) / max(count - effective_dof, 0.1 * count)
    return replace(noise, level=float(np.sqrt(variance)))


def _estimate_correlations(scaled: np.ndarray, used: np.ndarray) -> tuple[np.ndarray | None, ...]:
    fits = [_fit_autoregression(scaled, used, axis) for axis in range(scaled.ndim)]
    first_axis = max(range(len(fits)), key=lambda axis: (fits[axis] is not None, axis > 0))
    floors = np.where(
        np.arange(len(fits)) == first_axis, _OPTIONS.first_spectrum_floor, _OPTIONS.further_spectrum_floor
    )
    return tuple(
        None if coefficients is None else _compute_autocorrelation(coefficients, count, floor)
        for coefficients, count, floor in zip(fits, scaled.shape, floors, strict=True)
    )


def _fit_autoregression(scaled: np.ndarray, used: np.ndarray, axis: int) -> np.ndarray | None:
    """The coefficients by forward-backward least squares, of the order that Schwarz's criterion selects."""
    max_order = min(MAX_AUTOREGRESSION_ORDER, scaled.shape[axis] // 4)
    windows = _subsample(
        sliding_window_view(np.where(used, scaled, np.nan), max_order + 1, axis).reshape(-1, max_order + 1)
    )
    windows = windows[np.isfinite(windows).all(1)]
    if not max_order or len(windows) < 10 * max_order:
        return None
    moments = (windows.conj().T @ windows).real
    moments = moments + moments[::-1, ::-1] + 1e-9 * moments[0, 0] * np.eye(max_order + 1)
    count = len(windows) * select_operator(scaled).part_count
    fits = [np.linalg.solve(moments[1 : p + 1, 1 : p + 1], moments[1 : p + 1, 0]) for p in range(1, max_order + 1)]
    gains = [
        -count / 2 * np.log(1 - a @ moments[1 : len(a) + 1, 0] / moments[0, 0]) - len(a) * np.log(count) / 2
        for a in fits
    ]
    is_significant = max(gains) > _OPTIONS.min_log_likelihood_gain
    return (
        fits[np.argmax(gains)] if is_significant and moments[0, 1] > _OPTIONS.min_correlation * moments[0, 0] else None
    )


def _compute_autocorrelation(coefficients: np.ndarray, lag_count: int, spectrum_floor: float) -> np.ndarray:
    power = np.abs(np.fft.rfft(np.r_[1, -coefficients], 4 * max(lag_count, 256))) ** -2.0
    lags = np.fft.irfft(np.maximum(power / power.mean(), spectrum_floor))[:lag_count]
    return lags / lags[0]
