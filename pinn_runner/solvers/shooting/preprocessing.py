"""The data before any fit: frames normalized to a peak of one, screened for outliers and split into segments."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pinn_runner.data.frames import Frames, SpectralSupport, build_frames, estimate_spectral_support
from pinn_runner.inference.diagnostics import compute_overlaps
from pinn_runner.inference.problem import Problem
from pinn_runner.integrators.splitting import split_equation
from pinn_runner.observations.operators import ObservationOperator
from pinn_runner.observations.outliers import find_spikes, find_stuck_pixels
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, INITIALIZATION


@dataclass(frozen=True)
class Segment:
    """Frames that follow from one unknown initial condition: a whole shot, or a shooting segment of a long one."""

    frames: Frames
    is_usable: np.ndarray  # present, and not a stuck pixel
    is_inlier: np.ndarray  # and not a spike either
    shot: int

    def __getitem__(self, index: slice) -> "Segment":
        return Segment(self.frames[index], self.is_usable[index], self.is_inlier[index], self.shot)

    @cached_property
    def filled_values(self) -> np.ndarray:
        return self.frames.fill_unusable(self.is_inlier)

    @cached_property
    def overlaps(self) -> np.ndarray:
        return compute_overlaps(self.filled_values)

    @property
    def has_uniform_pixels(self) -> bool:
        return all(np.ptp(np.diff(x)) < 1e-3 * (x[1] - x[0]) for x in self.frames.pixel_coordinates)

    def compute_shape_changes(self, noise_power: float) -> np.ndarray:
        """The distance between successive normalized frames, up to a phase and corrected for the noise."""
        noise_fraction = noise_power / np.mean(np.abs(self.filled_values) ** 2)
        return np.sqrt(2 * (1 - np.abs(self.overlaps) - 2 * noise_fraction).clip(0))

    def estimate_spectra(self, index: slice = slice(None)) -> list[SpectralSupport]:
        coordinates = enumerate(self.frames.pixel_coordinates, 1)
        return [estimate_spectral_support(self.filled_values[index], x, axis) for axis, x in coordinates]


class PreprocessedProblem:
    """Depends on the data and the equation alone, and does not change during a fit."""

    def __init__(self, problem: Problem) -> None:
        assert problem.equation is not None
        self.problem, self.equation = problem, problem.equation
        self.instrument, self.operator = problem.instrument, problem.operator
        shots = [self._screen_frames(frames, shot) for shot, frames in enumerate(build_frames(problem.dataset))]
        self.peak = max(float(np.quantile(np.abs(s.filled_values), 0.999)) for s in shots) or problem.dataset.rms
        self.weight_scale = float(np.median(np.concatenate([s.frames.weight[s.is_usable] for s in shots])))
        self.shots = [replace(shot, frames=self._normalize_frames(shot.frames)) for shot in shots]
        by_axis = zip(*(shot.estimate_spectra() for shot in self.shots), strict=True)
        self.spectra = [self._merge_spectra(spectra) for spectra in by_axis]
        self.noise_floor = max(min(spectrum.noise_floor for spectrum in self.spectra), ERROR_FLOOR)
        self.noise_power = self.operator.part_count * self.noise_floor**2
        self.segments, self.initial_spectra = [], []
        for shot in self.shots:
            first, *others = split_into_segments(shot, self.operator, self.noise_power)
            self.segments += [first, *others]
            # A later segment may begin when the wave is faint, and its first frame then shows no spectrum of its own.
            self.initial_spectra += [first.estimate_spectra(slice(1)), *(self.spectra for _ in others)]
        self.fits_background = self.instrument.background is None or "background" in self.instrument.automatic
        self.inlier_masks = [segment.is_inlier for segment in self.segments]
        self.duration = max(float(np.ptp(segment.frames.times)) for segment in self.segments)
        self.max_frame_count = max(len(segment.frames.times) for segment in self.segments)
        self.window = list(problem.dataset.domain.values())[:-1]
        self.pixel_sizes = [float(np.median(np.diff(x))) for x in self.shots[0].frames.pixel_coordinates]

    @cached_property
    def dark_level(self) -> float:
        """The lower quartile of the samples' moduli."""
        return float(np.quantile(np.abs(np.concatenate([s.filled_values for s in self.shots], axis=None)), 0.25))

    @cached_property
    def has_phase_jumps(self) -> bool:
        """As stated, or else whether similar frames advance in phase by a different angle each time."""
        if self.operator.is_phase_invariant or self.instrument.frame_phase is not None:
            return bool(self.instrument.frame_phase) and not self.operator.is_phase_invariant
        changes = np.concatenate([segment.overlaps[1:] * segment.overlaps[:-1].conj() for segment in self.segments])
        jitter = np.abs(np.angle(changes[np.abs(changes) > INITIALIZATION.similar_frame_overlap]))
        return len(jitter) > 0 and bool(np.median(jitter) > INITIALIZATION.max_phase_jitter)

    @cached_property
    def is_nearly_stationary(self) -> bool:
        """Of one shot of intensities. Several shots would each need a potential of their own to be stationary in."""
        frames = self.shots[0].filled_values
        if self.operator.is_invertible or not self.equation.functions or len(self.shots) > 1:
            return False
        return bool(frames.var(0).mean() < INITIALIZATION.max_stationary_variation**2 * np.mean(frames.mean(0) ** 2))

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """The index of each of the dataset's samples in the flattened and concatenated frames of the segments."""
        dataset = self.problem.dataset
        indices, offset = np.empty(len(dataset), int), 0
        for index, frames in enumerate(shot.frames for shot in self.shots):
            rows = slice(None) if dataset.shot is None else dataset.shot == index
            cells = map(
                np.searchsorted, (frames.times, *frames.pixel_coordinates), np.roll(dataset.points[rows], 1, 1).T
            )
            indices[rows] = offset + np.ravel_multi_index(tuple(cells), frames.values.shape)
            offset += frames.values.size
        return indices

    def to_recorded_units(self, values: np.ndarray) -> np.ndarray:
        return self.peak * values + (self.instrument.background or 0.0)

    def _screen_frames(self, frames: Frames, shot: int) -> Segment:
        is_usable = is_inlier = frames.weight > 0
        if self.instrument.outliers:
            is_usable = is_usable & ~find_stuck_pixels(frames)
            is_inlier = is_usable & ~find_spikes(frames, is_usable)
        values = frames.values - (self.instrument.background or 0.0)
        return Segment(replace(frames, values=values), is_usable, is_inlier, shot)

    def _normalize_frames(self, frames: Frames) -> Frames:
        return replace(frames, values=frames.values / self.peak, weight=frames.weight / self.weight_scale)

    def _merge_spectra(self, spectra: tuple[SpectralSupport, ...]) -> SpectralSupport:
        """One support for all shots, centered on zero unless a carrier wave keeps every shot on one side of it."""
        low, high = min(s.center - s.half_width for s in spectra), max(s.center + s.half_width for s in spectra)
        # A term such as conj(u) or u² leaves the carrier's support.
        center = (low + high) / 2 if low * high > 0 and split_equation(self.equation).remainder is None else 0.0
        return SpectralSupport(center, max(high - center, center - low), min(s.noise_floor for s in spectra))


def split_into_segments(shot: Segment, operator: ObservationOperator, noise_power: float) -> list[Segment]:
    """Multiple shooting: late in a long record, the phases of weak modes are too nonlinear in the parameters to fit.

    The credible intervals account for the lost continuity. The split depends on the data alone, so that the evidences
    of two equations stay comparable. It needs samples that determine u, from which each segment can start.
    """
    frame_count, length = len(shot.frames.times), shot.compute_shape_changes(noise_power).sum()
    count = min(int(length / INITIALIZATION.segment_length), frame_count // INITIALIZATION.min_segment_frames)
    if not (count and length > INITIALIZATION.min_split_length and operator.is_invertible):
        return [shot]
    return [shot[index * frame_count // count : (index + 1) * frame_count // count] for index in range(count)]
