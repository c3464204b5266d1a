"""What the frames of a through-focus stack show before any fit: their kind, focus, shifts and background."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from pinn_runner.errors import InputError
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background
from pinn_runner.solvers.shooting.through_focus.model import ThroughFocusModel
from pinn_runner.solvers.shooting.through_focus.options import INITIALIZATION


@dataclass(frozen=True)
class StackStatistics:
    scales: WaveScales
    requires_background: bool = False

    @property
    def data(self) -> PreprocessedProblem:
        return self.scales.data

    @cached_property
    def _smoothed(self) -> np.ndarray:
        return ndimage.uniform_filter(self.data.shots[0].filled_values, 3, axes=(1, 2))

    @cached_property
    def _border(self) -> np.ndarray:
        return np.concatenate(
            [*self._smoothed[:, [0, -1]].swapaxes(0, 1), *self._smoothed.T[[0, -1]].swapaxes(1, 2)], 1
        )

    @cached_property
    def is_beam(self) -> bool:
        """Whether the border is the darkest part. On a bright field, what an object focuses is missing elsewhere."""
        excess = self._smoothed - np.median(self._border, 1)[:, None, None]
        significant = excess[np.abs(excess) > self.data.noise_floor]
        if -significant[significant < 0].sum() > INITIALIZATION.max_deficit * significant[significant > 0].sum():
            return False
        return bool(-excess.min((1, 2)).sum() < INITIALIZATION.max_border_level * np.ptp(excess, axis=(1, 2)).sum())

    @cached_property
    def has_dark_border(self) -> bool:
        """Whether the beam leaves a uniform border, which then shows the background."""
        spread = np.median(np.ptp(np.quantile(self._border, [0.25, 0.75], 1), axis=0))
        limit = self.data.noise_floor + INITIALIZATION.max_border_spread * np.median(
            np.ptp(self._smoothed, axis=(1, 2))
        )
        return self.is_beam and bool(spread < limit)

    @cached_property
    def background_kind(self) -> Background:
        if self.data.instrument.background is None or self.requires_background:
            return Background.CONSTANT
        is_fitted = self.has_dark_border and "background" in self.data.instrument.automatic
        return Background.PER_FRAME if is_fitted else Background.FIXED

    @property
    def initial_background_kind(self) -> Background:
        """It stays at a dark border's level until a prior applies, as speckle above a lower level fits the noise."""
        return Background.FIXED if self.has_dark_border else self.background_kind

    @cached_property
    def backgrounds(self) -> np.ndarray:
        levels = np.median(self._border, 1) if self.has_dark_border else self._border.min(1)
        if self.background_kind is Background.FIXED or not self.is_beam:
            return np.zeros_like(levels)
        return levels if self.background_kind is Background.PER_FRAME else np.full_like(levels, levels.mean())

    def check_illumination(self) -> None:
        """A blank plane would get a gain of zero, and the field's amplitude is defined by the gains' geometric mean."""
        powers = self._smoothed.mean((1, 2)) - self.backgrounds
        is_blank = powers < INITIALIZATION.min_plane_power * np.median(powers)
        is_blank &= np.ptp(self._smoothed, axis=(1, 2)) < INITIALIZATION.max_blank_range * self.data.noise_floor
        if is_blank.any():
            times = ", ".join(f"{time:g}" for time in self.data.shots[0].frames.times[is_blank])
            raise InputError(f"the frames at {self.data.equation.axes[-1]} = {times} show only noise: leave them out")

    @cached_property
    def _beam(self) -> np.ndarray:
        """Each frame's bright part, with a sum of 1."""
        signal = self._smoothed - np.median(self._border, 1)[:, None, None]
        beam = (signal - INITIALIZATION.centroid_threshold * signal.max((1, 2), keepdims=True)).clip(1e-30)
        return beam / beam.sum((1, 2), keepdims=True)

    @cached_property
    def centroids(self) -> np.ndarray:
        """[planes, 2], in pixels."""
        return np.array([ndimage.center_of_mass(frame) for frame in self._beam])

    @cached_property
    def covariances(self) -> np.ndarray:
        """[planes, 2, 2]: the central second moments."""
        offsets = np.indices(self._beam.shape[1:]) - self.centroids[..., None, None]
        return np.einsum("pixy,pjxy,pxy->pij", offsets, offsets, self._beam)

    @cached_property
    def sharpest_plane(self) -> int:
        """A weak object on a bright field has the least contrast in focus, and a beam has the least second moment."""
        if not self.is_beam:
            values = self.data.shots[0].filled_values
            return int(np.argmin(values.std((1, 2)) / np.abs(values.mean((1, 2))).clip(1e-30)))
        return int(np.argmin(np.linalg.trace(self.covariances)))

    @cached_property
    def shifts(self) -> np.ndarray:
        """[planes, 2], in pixels. An untilted beam's centroid is the same in every plane."""
        if not self.is_beam:
            return np.zeros((len(self._smoothed), 2))
        centroids, times = self.centroids, self.data.shots[0].frames.times
        if self.data.instrument.frame_shift is False:
            basis = np.vander(times - times.mean(), 2)
            centroids = basis @ np.linalg.pinv(basis) @ centroids
        return centroids - centroids[self.sharpest_plane]

    @cached_property
    def binning(self) -> int:
        data, binning = self.data, 1
        bandwidth = max(s.half_width * size for s, size in zip(data.spectra, data.pixel_sizes, strict=True)) / np.pi
        min_size, max_wavenumber = min(self._smoothed.shape[1:]), self._estimate_divergence() if self.is_beam else 0.0
        while (
            2 * binning * bandwidth < INITIALIZATION.max_binned_bandwidth
            and 2 * binning * max_wavenumber < np.pi
            and min_size >= 2 * binning * INITIALIZATION.min_binned_size
        ):
            binning *= 2
        return binning

    def _estimate_divergence(self) -> float:
        """The wavenumber in radians per pixel that spreads the beam. Far from the focus, no one frame shows it."""
        times, pixel_size = self.data.shots[0].frames.times, self.data.pixel_sizes[0]
        plane = np.abs(times - times[self.sharpest_plane]).argmax()
        far, near = np.sqrt(np.linalg.trace(self.covariances[[plane, self.sharpest_plane]]) / 2)
        dispersion = 2 * self.scales.compute_frequency(self.scales.initial_guesses, [1 / pixel_size, 0.0])
        travel = dispersion * abs(times[plane] - times[self.sharpest_plane])
        return float(INITIALIZATION.divergence_factor * (far - near) / travel) if travel else 0.0

    def build_model(self, binning: int, device: torch.device) -> ThroughFocusModel:
        shape = np.array(self._smoothed.shape[1:])
        min_periods = shape + np.maximum(INITIALIZATION.padding_fraction * shape, np.ptp(self.shifts, 0)).clip(
            INITIALIZATION.min_padding
        )
        return ThroughFocusModel(self.scales, self.sharpest_plane, min_periods, binning, device)
