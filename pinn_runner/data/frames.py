"""A shot as a stack of frames, and the spectral support of its samples."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from pinn_runner.data.dataset import MIN_GRID_FILL, Dataset

# Relative to the peak of the power spectrum. Heuristic: a lower value starts the fit on a finer, slower grid, and a
# higher one leaves more refinements to its resolution check.
MIN_RELATIVE_POWER = 3e-4


@dataclass(frozen=True)
class Frames:
    times: np.ndarray
    pixel_coordinates: list[np.ndarray]  # along each transverse axis
    values: np.ndarray  # [frames, pixels...]
    weight: np.ndarray  # 1 / sigma, or 1 if the dataset has no sigma; 0 for a missing sample

    def __getitem__(self, frames: slice) -> "Frames":
        return replace(self, times=self.times[frames], values=self.values[frames], weight=self.weight[frames])

    def fill_unusable(self, is_usable: np.ndarray) -> np.ndarray:
        """Return `values` with each unusable one replaced by the nearest usable one, in the same frame if possible."""
        if is_usable.all():
            return self.values
        spacing = [max(is_usable.shape), *(1 for _ in self.pixel_coordinates)]
        nearest = ndimage.distance_transform_edt(~is_usable, spacing, return_distances=False, return_indices=True)
        return self.values[tuple(nearest)]


def is_framed(dataset: Dataset) -> bool:
    """Whether every shot fills at least MIN_GRID_FILL of the tensor grid of its coordinates."""
    return all(
        len(shot) >= MIN_GRID_FILL * prod(len(np.unique(column)) for column in shot.points.T)
        for shot in _split_shots(dataset)
    )


def _split_shots(dataset: Dataset) -> list[Dataset]:
    if dataset.shot is None:
        return [dataset]
    return [dataset.select_samples(dataset.shot == index) for index in range(dataset.shot_count)]


def build_frames(dataset: Dataset) -> list[Frames]:
    """Return the frames of each shot. Samples at the same point are averaged with inverse-variance weights."""
    return [_build_shot_frames(shot) for shot in _split_shots(dataset)]


def _build_shot_frames(shot: Dataset) -> Frames:
    time_first = np.roll(shot.points, 1, axis=1)
    coordinates, indices = zip(*(np.unique(column, return_inverse=True) for column in time_first.T), strict=True)
    shape = [len(values) for values in coordinates]
    precision = np.ones(len(shot)) if shot.sigma is None else shot.sigma**-2.0
    total_precision, weighted_sum = np.zeros(shape), np.zeros(shape, shot.values.dtype)
    np.add.at(total_precision, indices, precision)
    np.add.at(weighted_sum, indices, precision * shot.values)
    mean = weighted_sum / np.where(total_precision > 0, total_precision, 1)
    return Frames(coordinates[0], list(coordinates[1:]), mean, np.sqrt(total_precision))


@dataclass(frozen=True)
class SpectralSupport:
    """The interval of wavenumbers along one axis in which the power spectrum exceeds the noise floor."""

    center: float
    half_width: float
    noise_floor: float  # per part of a sample: the standard deviation of white noise at the spectrum's first quartile


def estimate_spectral_support(values: np.ndarray, coordinates: np.ndarray, axis: int) -> SpectralSupport:
    """Estimate it from the smoothed periodogram along `axis`, averaged over the other axes."""
    count, step = len(coordinates), np.ptp(coordinates) / (len(coordinates) - 1)
    if np.ptp(np.diff(coordinates)) > 0.01 * step:
        values = make_interp_spline(coordinates, values, 3, axis=axis)(
            np.linspace(coordinates[0], coordinates[-1], count)
        )
    rows = np.moveaxis(values, axis, -1).reshape(-1, count)
    # A Tukey window, whose flat top attenuates little of a beam near the ends of the axis.
    edge_distance = np.minimum(np.arange(count), np.arange(count)[::-1]) + 1
    window = np.sin(np.pi / 2 * (edge_distance / (0.15 * count)).clip(max=1)) ** 2
    power = np.fft.fftshift(np.mean(np.abs(np.fft.fft(rows * window)) ** 2, 0)) / np.sum(window**2)
    # The mean of few periodograms fluctuates more, so it needs more smoothing and a higher threshold (heuristic).
    smoothing_width, min_snr = (3, 3) if len(rows) > 8 else (5, 5)
    power = ndimage.uniform_filter1d(power, smoothing_width, mode="wrap")
    k = 2 * np.pi * np.fft.fftshift(np.fft.fftfreq(count, step))
    noise_power = float(np.quantile(np.abs(power), 0.25))
    is_signal = power >= np.clip(min_snr * noise_power, MIN_RELATIVE_POWER * power.max(), power.max())
    center, part_count = (np.average(k[is_signal], weights=power[is_signal]), 2) if np.iscomplexobj(values) else (0, 1)
    half_width = np.abs(k[is_signal] - center).max() + k[1] - k[0]
    return SpectralSupport(float(center), float(half_width), float(np.sqrt(noise_power / part_count)))
