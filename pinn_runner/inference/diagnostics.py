"""Whether a fit's residual on frames is noise, an error of the model, or an artifact of the instrument.

A wrong equation leaves a residual that is smooth along every axis, and whose power varies from region to region. Noise
and each artifact of the instrument are rough along at least one axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pinn_runner.data.frames import Frames, build_frames, is_framed
from pinn_runner.inference.problem import Problem
from pinn_runner.observations.noise_estimation import estimate_noise, estimate_white_fraction
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.observations.operators import select_operator
from pinn_runner.observations.outliers import find_residual_outliers, find_spikes, find_stuck_pixels


@dataclass(frozen=True)
class _ModelErrorOptions:
    """All are heuristic. They trade a missed wrong equation against a warning on correlated noise."""

    negligible_floors: float = 10.0  # a residual below so many error floors is the solver's or the simulation's error
    max_outlier_fraction: float = 0.1
    smooth_correlation: float = 0.15  # between neighbors
    large_residual: float = 0.25  # relative to the signal: a smooth residual of this size is never taken for noise
    max_sigma_ratio: float = 2.0  # rms |residual| over the stated errors, which is √2 for a complex field's noise
    # A model's error changes about as fast as the field, so only a dense sequence shows that it persists.
    dense_frame_count: int = 8
    dense_overlap: float = 0.98
    # The power is nonuniform if its logarithm varies between blocks by more than both of these.
    block_count: int = 6
    power_z_score: float = 2.2
    min_log_power_std: float = 0.2


@dataclass(frozen=True)
class _ArtifactOptions:
    """All are heuristic. They trade a missed artifact against blaming the instrument for the fit's own error."""

    negligible_residual: float = 2e-3  # relative to the signal
    outlier_std_factor: float = 1.5  # on the noise's σ, as the fit has not excluded outliers
    min_outlier_std: float = 0.01  # of the peak
    gross_residual: float = 0.25  # of the peak: an outlier even if the data alone show no spike
    min_frame_count: int = 9
    min_overlap: float = 0.8  # of successive frames, between which a smooth field can still interpolate
    frame_factor_ratio: float = 5.0  # the second differences of the frames' factors, over those that noise would give
    noise_correlation: float = 0.3  # between neighbors along one axis, with less than a third of it along another


_MODEL_ERROR, _ARTIFACT = _ModelErrorOptions(), _ArtifactOptions()
_SPARSE_FRAMES = "the frames are too few or too far apart"


def compute_masked_rms(arrays: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> float:
    squares = [np.abs(array[mask]) ** 2 for array, mask in zip(arrays, masks, strict=True)]
    return float(np.sqrt(np.mean(np.concatenate(squares))))


def compute_overlaps(values: np.ndarray) -> np.ndarray:
    """The normalized inner product of each frame of [frames, pixels...] with the one before."""
    rows = values.reshape(len(values), -1)
    norms = np.linalg.norm(rows, axis=1) + 1e-150
    return (rows[1:] * rows[:-1].conj()).sum(1) / (norms[1:] * norms[:-1])


def _compute_neighbor_correlations(values: np.ndarray) -> np.ndarray:
    """The complex autocorrelation at lag one, along each axis."""
    pairs = [(np.delete(values, -1, axis), np.delete(values, 0, axis)) for axis in range(values.ndim)]
    return np.array([np.vdot(a, b) / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300) for a, b in pairs])


@dataclass(frozen=True)
class ShotResidual:
    frames: Frames
    residual: np.ndarray  # prediction minus observation
    noise: NoiseModel  # estimated from this residual
    usable: np.ndarray  # the samples that were not excluded before the fit

    def find_model_error(self, relative_rms: float) -> str | None:
        """Why the residual is not noise, for a fit that models the instrument's artifacts."""
        options, noise = _MODEL_ERROR, self.noise
        if np.mean(~noise.is_used[self.usable]) > options.max_outlier_fraction:
            return "more than a tenth of the samples are outliers"
        in_time, *across = noise.neighbor_correlations
        if max(across) < options.smooth_correlation:
            return None
        if noise.variance_function or self._has_nonuniform_power():
            if in_time > options.smooth_correlation:
                return "the residual is smooth, nonuniform and correlated from frame to frame"
            overlap = np.median(np.abs(compute_overlaps(self.frames.fill_unusable(noise.is_used))))
            if len(self.residual) < options.dense_frame_count or overlap < options.dense_overlap:
                return "the residual is smooth and nonuniform"
        return "the residual is smooth and large" if relative_rms > options.large_residual else None

    def find_artifact(self, has_failed: bool, is_correlation_stated: bool) -> str | None:
        """What the instrument added, for a fit that assumes a smooth field and independent noise.

        Sparse frames are reported only if the fit `has_failed` by another criterion.
        """
        options, data, times = _ARTIFACT, self.frames.values, self.frames.times
        if outlier_count := self._count_outliers():
            return f"the data have outliers (at least {outlier_count})"
        if len(times) < options.min_frame_count or np.diff(times).max() > np.ptp(times) / (options.min_frame_count - 2):
            return _SPARSE_FRAMES if has_failed else None
        # Regress each frame's residual on the frame: a phase or a gain is one complex factor.
        pixels = tuple(range(1, data.ndim))
        power = np.sum(np.abs(data) ** 2, pixels, keepdims=True).clip(1e-300)
        factors = np.sum(data.conj() * self.residual, pixels, keepdims=True) / power
        remainder = self.residual - factors * data
        correlations = _compute_neighbor_correlations(remainder)
        # What noise would contribute to the factors, were it as correlated across a frame as the remainder is.
        expected = np.mean(np.abs(np.diff(remainder, 2, 0) * data[1:-1]) ** 2) / np.mean(np.abs(data) ** 2)
        expected *= np.prod((1 + np.abs(correlations[1:])) / (1.02 - np.abs(correlations[1:])))
        roughness = np.mean(np.abs(np.diff(factors, 2, 0)) ** 2 * power[1:-1])
        if roughness > max(options.frame_factor_ratio * expected, 2 * np.var(factors) * power.mean()):
            return "each frame has its own phase or gain"
        if has_failed and np.median(np.abs(compute_overlaps(data + self.residual))) < options.min_overlap:
            return _SPARSE_FRAMES
        # A smooth error on a carrier wave has an imaginary correlation, and is not rough.
        strongest, weakest = correlations.real.max(), np.maximum(correlations.real, np.abs(correlations.imag)).min()
        if strongest > max(options.noise_correlation, 3 * weakest) and not is_correlation_stated:
            return "the noise is correlated between neighbors"
        return None

    def _count_outliers(self) -> int:
        options, frames, prediction = _ARTIFACT, self.frames, self.frames.values + self.residual
        peak = np.abs(prediction).max()
        std = np.maximum(
            options.outlier_std_factor * self.noise.compute_std(prediction).max(0), options.min_outlier_std * peak
        )
        is_gross = np.abs(self.residual) > options.gross_residual * peak
        is_confirmed = find_spikes(frames, self.usable) | find_stuck_pixels(frames) | is_gross
        return int(np.sum(find_residual_outliers(self.residual, std, peak) & is_confirmed))

    def _has_nonuniform_power(self) -> bool:
        """Whether the power differs between blocks of frames or of pixels by more than the noise model allows."""
        options, power = _MODEL_ERROR, np.abs(self.residual * self.noise.weight) ** 2
        redundancy = np.prod([2 * np.sum(lags**2) - 1 for lags in self.noise.correlations if lags is not None])
        effective_count = power.size * select_operator(self.residual).part_count / redundancy
        for axis, count in enumerate(power.shape):
            means = [
                block.mean() / power.mean() for block in np.array_split(power, min(count, options.block_count), axis)
            ]
            limit = max(options.power_z_score * np.sqrt(2 * len(means) / effective_count), options.min_log_power_std)
            if np.std(np.log(np.maximum(means, 1e-300))) > limit:
                return True
        return False


@dataclass(frozen=True)
class ResidualDiagnostics:
    """The statistics exclude the outliers."""

    shots: Sequence[ShotResidual]
    error_floor: float  # the solver's discretization error, in the frames' unit
    sigma_scale: float | None = None  # turns the frames' weights into one over the stated errors, if there are any

    @cached_property
    def rms(self) -> float:
        return self._compute_rms([shot.residual for shot in self.shots])

    @cached_property
    def relative_rms(self) -> float:
        return self.rms / self._compute_rms([shot.frames.values for shot in self.shots])

    @cached_property
    def white_noise_ratio(self) -> float:
        """The rms over that of the residual's white component, or of the error floor if that is larger."""
        fractions = [estimate_white_fraction(s.residual * s.noise.weight, s.noise.is_used) for s in self.shots]
        return min(float(np.mean(fractions)) ** -0.5, max(self.rms / self.error_floor, 1.0))

    @cached_property
    def model_error(self) -> str | None:
        """Why the residual is not noise."""
        if self._is_negligible:
            return None
        if self.sigma_scale is not None and self._is_smooth:
            ratio = self.sigma_scale * self._compute_rms([shot.residual * shot.frames.weight for shot in self.shots])
            if ratio > _MODEL_ERROR.max_sigma_ratio:
                return f"the residual is smooth and {ratio:.2g} times the stated sigma"
        return next(filter(None, (shot.find_model_error(self.relative_rms) for shot in self.shots)), None)

    @property
    def is_suspect(self) -> bool:
        """Whether the residual is a model's error, or may be: noise can be correlated along every axis too."""
        return self.model_error is not None or (self._is_smooth and not self._is_negligible)

    @property
    def _is_negligible(self) -> bool:
        return self.rms <= _MODEL_ERROR.negligible_floors * self.error_floor

    @property
    def _is_smooth(self) -> bool:
        return any(all(lags is not None for lags in shot.noise.correlations) for shot in self.shots)

    def _compute_rms(self, arrays: Sequence[np.ndarray]) -> float:
        return compute_masked_rms(arrays, [shot.noise.is_used for shot in self.shots])


def find_instrument_fault(problem: Problem, field: np.ndarray, has_failed: bool) -> str | None:
    """`ShotResidual.find_artifact` for a fit of one shot, from its `field` at every sample."""
    dataset = problem.dataset
    relative_rms = np.linalg.norm(problem.compute_residual(field)) / np.linalg.norm(dataset.values)
    if (relative_rms < _ARTIFACT.negligible_residual and not has_failed) or not is_framed(dataset):
        return None
    (frames,), (fitted,) = build_frames(dataset), build_frames(replace(dataset, values=problem.operator.apply(field)))
    residual = fitted.values - frames.values
    shot = ShotResidual(frames, residual, estimate_noise(residual, fitted.values, 0, frames.weight), frames.weight > 0)
    return shot.find_artifact(has_failed, bool(problem.instrument.correlation))
