"""A through-focus fit, with the noise model, the priors and the fixed pattern that are estimated from it in turn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pinn_runner.data.frames import Frames
from pinn_runner.inference.diagnostics import ResidualDiagnostics, ShotResidual
from pinn_runner.observations.noise_estimation import estimate_frame_noise
from pinn_runner.observations.noise_model import NoiseModel, compute_relative_variance
from pinn_runner.observations.outliers import find_residual_outliers
from pinn_runner.optimizers.least_squares import LinearMap
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.through_focus.frame_parameters import (
    Background,
    build_frame_projectors,
    build_plane_wave,
    compute_mean_wavevector,
)
from pinn_runner.solvers.shooting.through_focus.model import (
    BACKGROUND,
    FocusParameters,
    ThroughFocusModel,
    compute_power,
)
from pinn_runner.solvers.shooting.through_focus.objective import Objective, minimize_objective
from pinn_runner.solvers.shooting.through_focus.options import CHECKS, OPTIMIZATION, REFINEMENT


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.double().cpu().numpy()


@dataclass(frozen=True)
class StackFit:
    """Arrays are [planes, pixels...], in the unit of the normalized frames."""

    model: ThroughFocusModel
    parameters: FocusParameters
    background_kind: Background
    is_beam: bool
    is_converged: bool = False
    is_mirror_ambiguous: bool = False

    @property
    def data(self) -> PreprocessedProblem:
        return self.model.scales.data

    @property
    def frames(self) -> Frames:
        return self.data.shots[0].frames

    @property
    def backgrounds(self) -> np.ndarray:
        return to_array(self.parameters.frames[:, BACKGROUND, None, None])

    @cached_property
    def signal(self) -> np.ndarray:
        return to_array(self.model.predict_signal(self.parameters))

    def estimate_pattern(self, is_used: np.ndarray) -> np.ndarray:
        """A gain for each pixel by weighted least squares, shrunk toward 1 by leave-one-plane-out cross-validation."""
        signal, precision = self.signal, (self.frames.weight * is_used) ** 2
        residual = self.frames.values - signal - self.backgrounds
        numerator = precision * residual * signal
        denominator = precision * (signal**2 + (REFINEMENT.min_pattern_intensity * signal.max()) ** 2)
        left_out = signal * (numerator.sum(0) - numerator) / (denominator.sum(0) - denominator).clip(1e-300)
        shrinkage = np.sum(precision * left_out * residual) / max(np.sum(precision * left_out**2), 1e-300)
        shrinkage = min(shrinkage, 1.0) if shrinkage > REFINEMENT.min_pattern_shrinkage else 0.0
        return 1 + shrinkage * numerator.sum(0) / denominator.sum(0).clip(1e-300)

    @cached_property
    def pattern(self) -> np.ndarray:
        return self.estimate_pattern(self.data.shots[0].is_inlier)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.pattern * self.signal + self.backgrounds

    @cached_property
    def residual(self) -> np.ndarray:
        return self.predictions - self.frames.values

    @cached_property
    def spectral_variance(self) -> np.ndarray:
        """The prior variance of each Fourier mode: the field's own periodogram, smoothed, as in a Wiener filter.

        The strongest mode is left out of the smoothing. On a bright field it would free the broadest phase features.
        """
        periodogram = to_array(compute_power(torch.fft.fft2(self.parameters.field[0], norm="ortho")))
        peak, others = periodogram.argmax(), periodogram.clip(max=np.partition(periodogram, -2, None)[-2])
        variance = ndimage.gaussian_filter(others, REFINEMENT.prior_smoothing, mode="wrap")
        variance.flat[peak] = periodogram.flat[peak]
        return variance + 1e-3 * REFINEMENT.error_floor**2

    def _build_spatial_prior(self, noise: NoiseModel) -> tuple[Tensor | None, np.ndarray]:
        """The plane wave that illuminates a bright field, and the prior variance of the remainder at each point.

        Around a beam or an object, speckle would otherwise fit the noise.
        """
        scattered, illumination = self.parameters.field[0], None
        if not self.is_beam:
            illumination = build_plane_wave(self.model, compute_mean_wavevector(self.model, scattered))
            ratios = (scattered * illumination.conj())[: self.model.shape[0], : self.model.shape[1]]
            scattered = scattered - illumination * torch.complex(ratios.real.median(), ratios.imag.median())
        variance = ndimage.gaussian_filter(to_array(compute_power(scattered)), REFINEMENT.prior_smoothing, mode="wrap")
        # The floor keeps the prior's curvature below that of the data, which the preconditioner assumes.
        return illumination, variance + 1 / self._compute_data_precision(noise).max()

    @cached_property
    def white_noise(self) -> NoiseModel:
        """From the residual's second differences along both axes, which a smooth error of the model hardly enters.

        The residual itself would turn such an error into a variance function, and remove the beam from the fit.
        """
        (shot,), weight = self.data.shots, self.frames.weight
        differences = np.diff(np.diff(self.residual * weight, 2, 1), 2, 2) / 6  # the kernel has the norm 6
        # An outlier is recognized by being isolated, so the three columns that it enters are moved apart.
        rows = slice(None, None, 1 + differences.size // REFINEMENT.max_noise_sample_count)
        columns = np.argsort(np.arange(differences.shape[2]) % 3, kind="stable")
        is_usable, predictions = (
            stack[:, 1:-1, 1:-1][:, rows, columns]
            for stack in (ndimage.minimum_filter(shot.is_inlier, 3, axes=(1, 2)), self.predictions)
        )
        differences = differences[:, rows, columns] * is_usable
        frames = replace(self.frames, values=predictions - differences, weight=np.ones(predictions.shape))
        instrument = replace(self.data.instrument, correlation=0.0)
        noise = estimate_frame_noise(frames, is_usable, differences, is_usable, 0, instrument, REFINEMENT.error_floor)
        weight = weight * shot.is_usable / np.sqrt(compute_relative_variance(noise.variance_function, self.predictions))
        if instrument.outliers:
            weight *= ~find_residual_outliers(self.residual * weight, np.array(noise.level), np.inf)
        noise = replace(noise, weight=weight)
        is_high = np.ix_(*(np.abs(np.fft.fftfreq(count)) > 0.25 for count in self.spectral_variance.shape))
        absorbed_fraction = self._compute_dof(noise, self.spectral_variance[is_high]) / np.count_nonzero(weight)
        return replace(noise, level=noise.level / max(1 - absorbed_fraction, 0.1) ** 0.5)

    def _compute_data_precision(self, noise: NoiseModel) -> np.ndarray:
        """The inverse variance with which all planes measure the complex field at each pixel."""
        return np.sum(self.signal * noise.weight**2, 0) / noise.level**2 + 1e-300

    def _compute_dof(self, noise: NoiseModel, variances: np.ndarray) -> float:
        """Σ h S / (1 + h S) over position and wavenumber, for the data's precision h(x) and prior `variances` S(k)."""
        precisions, levels = self._compute_data_precision(noise), (np.arange(64) + 0.5) / 64
        ratios = np.outer(np.quantile(precisions, levels), np.quantile(variances, levels))
        return float(2 * precisions.size * np.mean(ratios / (1 + ratios)))

    @cached_property
    def effective_dof(self) -> float:
        return self._compute_dof(self.white_noise, self.spectral_variance)

    @cached_property
    def noise(self) -> NoiseModel:
        """From the whole residual, with its correlations and outliers."""
        usable = self.data.shots[0].is_usable
        return estimate_frame_noise(
            self.frames, usable, self.residual, usable, self.effective_dof, self.data.instrument, REFINEMENT.error_floor
        )

    @cached_property
    def diagnostics(self) -> ResidualDiagnostics:
        data = self.data
        sigma_scale = None if data.problem.dataset.sigma is None else data.weight_scale * data.peak
        shot = ShotResidual(self.frames, self.residual, self.noise, data.shots[0].is_usable)
        return ResidualDiagnostics([shot], REFINEMENT.error_floor, sigma_scale)

    @cached_property
    def smooth_fraction(self) -> float:
        """The part of the residual's power that is not white noise."""
        return 1 - 1 / max(self._compute_chi2_reduced(self.white_noise.is_used), 1.0)

    def _compute_chi2_reduced(self, is_used: np.ndarray) -> float:
        count = int(is_used.sum())
        return self.compute_chi2(self.residual * is_used) / max(count - self.effective_dof, 0.1 * count)

    @property
    def smooth_misfit(self) -> float:
        """The rms of that part, as a fraction of the contrast."""
        return self.diagnostics.rms / self.contrast * (1 - 1 / max(self.chi2_reduced, 1.0)) ** 0.5

    @cached_property
    def chi2_reduced(self) -> float:
        """The residual's power over that of its white component, without the outliers."""
        return self._compute_chi2_reduced(self.noise.is_used)

    @property
    def exceeds_noise(self) -> bool:
        """Whether χ² is significant. A fit absorbs less of the broad noise than of the fine, which raises it."""
        return self.chi2_reduced > CHECKS.max_chi2 + self.effective_dof / int(np.count_nonzero(self.white_noise.weight))

    @property
    def outlier_count(self) -> int:
        return int(np.sum((self.frames.weight > 0) & ~self.noise.is_used))

    @cached_property
    def contrast(self) -> float:
        """The rms variation within a plane."""
        return max(float(np.sqrt(np.mean(self.data.shots[0].filled_values.var((1, 2))))), REFINEMENT.error_floor)

    def compute_chi2(self, residual: np.ndarray) -> float:
        """Under `white_noise`."""
        return float(np.sum((residual * self.white_noise.weight) ** 2) / self.white_noise.level**2)

    def build_objective(
        self, is_held_out: np.ndarray | bool = False, noise_source: "StackFit | None" = None
    ) -> Objective:
        """With the priors that this fit gives, and its noise or that of `noise_source`, as independent samples."""
        to_tensor, noise = self.parameters.frames.new_tensor, (noise_source or self)._stationary_noise
        weights = np.where(is_held_out, 0.0, noise.weight / noise.level)
        whiten = None
        if self.pattern.std():
            residual = self.signal + self.backgrounds - self.frames.values
            whiten = _build_pattern_whitener(to_tensor(residual * weights), to_tensor(self.signal * weights))
        illumination, spatial_variance = self._build_spatial_prior(noise)
        return Objective(
            self.model,
            to_tensor(np.where(noise.is_used, self.frames.values, 0.0)),
            to_tensor(weights),
            build_frame_projectors(self.model, self.background_kind, allows_trend=False),
            prior_precision=to_tensor(2 / self.spectral_variance),
            spatial_precision=to_tensor(2 / spatial_variance),
            illumination=illumination,
            whiten=whiten,
        )

    @cached_property
    def _stationary_noise(self) -> NoiseModel:
        """`white_noise`, at the level of the whole residual if that is uniform: it may be correlated noise."""
        if self.has_localized_misfit:
            return self.white_noise
        return replace(self.white_noise, level=self.white_noise.level * max(self._block_chi2[0], 1.0) ** 0.5)

    @property
    def has_localized_misfit(self) -> bool:
        mean, median = self._block_chi2
        return mean > CHECKS.max_chi2_concentration * max(median, 1.0)

    @cached_property
    def _block_chi2(self) -> tuple[float, float]:
        """The mean and the median, over blocks of pixels, of the χ² of a sample."""
        noise = self.white_noise
        sums = np.stack([(self.residual * noise.weight / noise.level) ** 2, noise.is_used])
        for axis in 2, 3:
            sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], CHECKS.block_size), axis)
        squares, counts = sums[:, sums[1] > 0]
        return float(squares.sum() / counts.sum()), float(np.median(squares / counts))

    def refit(self, name: str, budget: IterationBudget, objective: Objective | None = None) -> "StackFit":
        objective = objective or self.build_objective()
        # A minimum need not be located more precisely than the model describes the data.
        tolerance = max(OPTIMIZATION.final.relative_tolerance, OPTIMIZATION.misfit_tolerance * self.smooth_fraction)
        effort = OPTIMIZATION.final._replace(relative_tolerance=tolerance)
        minimum = minimize_objective(name, objective, self.parameters, effort, budget)
        return replace(self, parameters=minimum.parameters, is_converged=minimum.is_converged)

    def refit_until_stable(self, budget: IterationBudget, min_count: int) -> "StackFit":
        """Each refit suppresses more of the modes that hold only noise."""
        fit = self
        for count in range(1, REFINEMENT.max_round_count + 1):
            previous, fit = fit, fit.refit("noise model", budget)
            is_stable = fit.effective_dof > REFINEMENT.stable_dof_ratio * previous.effective_dof
            if is_stable and fit.is_converged and count >= min_count:
                break
        return fit


def _build_pattern_whitener(residual: Tensor, sensitivity: Tensor) -> LinearMap:
    """Marginalize a random gain of each pixel, to which the `residual` [planes, pixels...] has this `sensitivity`.

    The gain adds variance along one direction for each pixel, so that component is scaled down to the others' size.
    """
    direction = torch.nn.functional.normalize(sensitivity, dim=0)
    along = (direction * residual).sum(0).square().mean()
    across = (residual.square().sum(0).mean() - along) / (len(residual) - 1)
    reduced = (1 - (across / along).sqrt().clamp(max=1)) * direction
    return lambda values: torch.addcmul(values, reduced, (direction * values).sum(0), value=-1)
