"""Detects samples that carry no information on the field: sentinel values, and hot, dead or saturated pixels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pinn_runner.data.frames import Frames, estimate_spectral_support


@dataclass(frozen=True)
class _OutlierOptions:
    """All but the first are heuristic, and trade a missed outlier against discarding a narrow feature of the field."""

    false_alarm_count: float = 0.05  # expected in a whole record of Gaussian noise
    max_stuck_fraction: float = 0.1  # if more pixels than this never change, the field itself is stationary
    # A spike differs from its neighbors' median by this fraction of the peak, plus this many median differences.
    spike_height: float = 0.25
    spike_noise_factor: float = 8.0
    max_peak_ratio: float = 30.0  # a larger sample is a spike whatever its neighbors are


_OPTIONS = _OutlierOptions()


def find_stuck_pixels(frames: Frames) -> np.ndarray:
    """Noisy samples do not repeat, so a constant pixel is dead, and a frequent maximum is saturation or a sentinel."""
    values, is_present = frames.values, frames.weight > 0
    is_constant = (values == values[0]).all(0) & is_present.all(0) & (len(values) > 2)
    is_stuck = np.broadcast_to(is_constant & (is_constant.mean() < _OPTIONS.max_stuck_fraction), values.shape).copy()
    modulus = np.abs(values)
    levels, counts = (column[::-1] for column in np.unique(modulus[is_present & ~is_stuck], return_counts=True))
    for rank in range(min(2, len(levels) - 1)):  # a sentinel may exceed the saturation level
        if 4 <= counts[rank] < is_present.sum() / 2 and counts[rank] > 3 * counts[rank + 1]:
            is_stuck |= is_present & (modulus >= levels[rank])
    return is_stuck


def find_spikes(frames: Frames, usable: np.ndarray) -> np.ndarray:
    """Outliers before any fit, from the modulus, which a carrier wave does not affect."""
    modulus = np.abs(frames.fill_unusable(usable))
    median = _apply_median_filter(modulus, 1)
    peak, jumps = np.median(median.reshape(len(modulus), -1).max(1)), np.abs(modulus - median)
    limit = _OPTIONS.spike_height * peak + _OPTIONS.spike_noise_factor * np.median(jumps)
    is_spike = usable & ((jumps > limit) | (modulus > _OPTIONS.max_peak_ratio * peak))
    if not is_spike.any():
        return is_spike
    # A spike's spectrum is white, so replacing it lowers the noise floor. Replacing a narrow peak raises the floor.
    before, after = (
        estimate_spectral_support(frames.fill_unusable(mask), frames.pixel_coordinates[0], 1).noise_floor
        for mask in (usable, usable & ~is_spike)
    )
    return is_spike & (after < before)


def find_residual_outliers(residual: np.ndarray, std: np.ndarray, peak: float) -> np.ndarray:
    """Residuals beyond the noise's range that are also isolated or exceed any field. A poor fit's error is smooth."""
    modulus = np.abs(residual)
    is_large = modulus > std * np.sqrt(2 * np.log(residual.size / _OPTIONS.false_alarm_count))
    if not is_large.any():
        return is_large
    is_isolated = np.any([modulus > 2 * _apply_median_filter(modulus, axis) for axis in range(1, modulus.ndim)], 0)
    return is_large & (is_isolated | (modulus > 2 * peak))


def _apply_median_filter(values: np.ndarray, axis: int) -> np.ndarray:
    return ndimage.median_filter(values, 5, mode="mirror", axes=[axis])
