"""The thresholds of the through-focus fit. They are heuristic unless a comment derives them."""

from dataclasses import dataclass
from typing import NamedTuple


class Effort(NamedTuple):
    """When a stage of L-BFGS stops."""

    max_iterations: int
    relative_tolerance: float  # of the loss, over `OptimizationOptions.stopping_window` iterations
    absolute_tolerance: float = 0.0


@dataclass(frozen=True)
class OptimizationOptions:
    max_jacobian_size: int = 1500  # parameters up to which unknown coefficients get the general fit's standard errors
    min_transfer: float = 1e-5  # regularizes the preconditioner at wavenumbers that no plane transfers
    detail_concentration: float = 15.0  # an object's detail over the mean across the frame, of which it fills a part
    min_intensity: float = 1e-4  # of the peak: bounds the derivative of a modulus
    huber_threshold: float = 6.0  # in median residuals: dust and hot pixels then cannot dominate
    lit_fraction: float = 0.5  # of the mean intensity: the pixels over which that median is taken
    history_size: int = 8
    stopping_window: int = 5
    rough: Effort = Effort(100, 4e-3)
    misfit_tolerance: float = 4e-3  # replaces the next relative tolerance if the residual is all smooth
    final: Effort = Effort(400, 1e-4, 1.0)  # the loss is χ² / 2


@dataclass(frozen=True)
class InitializationOptions:
    padding_fraction: float = 0.25  # of the frame: light that leaves it further reenters from the other side
    min_padding: int = 32  # pixels
    max_binned_bandwidth: float = 1.4  # of the intensities, in Nyquist wavenumbers of the binned pixels
    min_binned_size: int = 24
    # In a beam's frames, the border is at most this far from the darkest level toward the brightest.
    max_border_level: float = 0.2
    max_deficit: float = 0.4  # the power below the border's level over that above it; it is 1 for a phase object
    max_border_spread: float = 0.005  # a dark border's interquartile range, beyond the noise, over that same range
    # The bandwidth of a diverging beam, over the rms wavenumber of its part above `centroid_threshold`.
    divergence_factor: float = 7.0
    # A plane is blank below this fraction of the median power, if its smoothed range is within so many standard
    # deviations of the noise. Noise alone spans 2 to 3.
    min_plane_power: float = 0.1
    max_blank_range: float = 4.0
    centroid_threshold: float = 0.1  # of a frame's peak: stray light below it does not move the centroid
    min_registered_variance: float = 0.25  # of a plane, over the median: below it, its shift is uncertain
    modulus_offset: float = 3.0  # in standard deviations of the noise, so that the square root's argument is positive
    max_start_count: int = 4
    same_minimum_ratio: float = 1.02  # of two misfits: the search ends once two starts have reached the lowest
    mode_count: int = 3
    # On the power of all modes but the strongest, in successive stages, relative to the loss's curvature.
    mode_penalties: tuple[float, ...] = (0.0, 0.01, 0.04, 0.15)
    relaxation: Effort = Effort(20, 4e-3)


@dataclass(frozen=True)
class RefinementOptions:
    prior_smoothing: float = 1.5  # the standard deviation of the kernel that smooths a variance, in modes or in pixels
    max_round_count: int = 5
    stable_dof_ratio: float = 0.75  # of two successive fits
    error_floor: float = 1e-4  # of the peak: what L-BFGS reaches in single precision
    max_noise_sample_count: int = 80_000  # larger stacks are subsampled for the level of their white noise
    min_pattern_intensity: float = 0.05  # of the peak: dimmer pixels show no fixed pattern
    min_pattern_shrinkage: float = 0.2  # noise alone can reach this


@dataclass(frozen=True)
class CheckOptions:
    z_score: float = 4.0  # of a difference that is significant
    background_bias: float = 0.2  # of the noise, whose positive excursions |u|² fits, and of the beam's darkest tenth
    max_chi2: float = 1.05  # the noise level has a standard error of about 1 %
    # Of the contrast. A bright field with a larger misfit is not refitted with a background: one that is as bright as
    # the field leaves 0.18 behind a strong object.
    max_background_misfit: float = 0.2
    background_residual_ratio: float = 0.93  # below which that refit is accepted
    prior_adaptation: float = 1.0  # the χ² for each degree of freedom by which refitted priors are favored
    max_mirror_overlap: float = 0.9  # above it, the mirror image is the same field
    max_mirror_misfit: float = 0.3  # of the contrast: above it, the mirror image is not refitted
    # A misfit is localized if the mean of χ² over blocks of pixels exceeds its median by this factor. Stationary noise
    # gives 1 + 2 / 3n for n independent samples in a block.
    block_size: int = 16
    max_chi2_concentration: float = 1.15
    # In fractions of the contrast. Below the first no misfit is reported, and above the second no smooth one is noise.
    negligible_misfit: float = 0.01
    large_misfit: float = 0.25
    # A held-out plane is not predicted if its error exceeds both: in multiples of its residual, and of the contrast.
    max_held_out_ratio: float = 3.0
    max_held_out_misfit: float = 0.1
    max_predicted_misfit: float = 0.8  # of the contrast, whatever the residual is
    min_plane_count: int = 3
    min_reported_drift: float = 0.5  # in pixels


OPTIMIZATION, INITIALIZATION = OptimizationOptions(), InitializationOptions()
REFINEMENT, CHECKS = RefinementOptions(), CheckOptions()
