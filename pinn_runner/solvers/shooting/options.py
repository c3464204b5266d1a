"""The thresholds of the shooting solver. They are heuristic unless a comment derives them."""

from dataclasses import dataclass

# Relative to the peak sample. The solver aims no closer to noiseless data, and treats an error of this size as noise.
ERROR_FLOOR = 2e-4


@dataclass(frozen=True)
class SupportOptions:
    """Which problems the solver accepts, and which `model=auto` gives it."""

    min_pixel_count: int = 12
    # Splines can follow at least this many frames, if successive ones overlap this much.
    dense_frame_count: int = 12
    dense_overlap: float = 0.93
    min_dof_fraction: float = (
        1 / 3
    )  # of its parameters: the fewest that were effective in benchmarks/model_selection.py


@dataclass(frozen=True)
class ResolutionOptions:
    """The first discretization, and its refinement. A pair is for one and for two transverse axes."""

    # The highest wavenumber of a grid over the bandwidth of single frames. Many frames together resolve detail of an
    # unknown function that each loses in the noise, but two dimensions pay the square of any oversampling.
    field_oversampling: float = 2.0
    function_oversampling: tuple[float, float] = (2.0, 1.3)
    initial_condition_oversampling: float = 1.3
    min_intervals: tuple[int, int] = (32, 16)  # across the window
    absorbing_intervals: tuple[int, int] = (10, 7)  # on each side
    absorption_strength: float = 7.5  # the peak rate times the time that the fastest wave takes to cross one layer
    source_offset: float = 3.5  # in grid steps; a Gaussian one step wide then puts 0.2 % on the outermost pixel
    cheap_source_size: int = 30  # spline functions in time; with more, sources are used only if the wave is at an edge
    max_source_size: int = 150
    background_function_counts: tuple[int, int] = (10, 5)  # Gaussians along each axis, for a smooth background
    max_phase_advance: float = 3.1  # of the highest mode in one step: beyond π it resonates with the kicks
    max_step_fraction: float = 0.2  # of the time in which the wave changes
    # Parameters of the unknown functions and one segment. A Jacobian costs their square times the number of samples.
    large_parameter_count: int = 500  # beyond it, Jacobians are reused and the continuation runs on a coarser grid
    max_parameter_count: int = 3600
    refinement_factor: float = 1.45
    max_refinements: int = 5
    high_mode_fraction: float = 0.25  # of a spline's modes, which should hold nothing but noise
    negligible_chi2: float = 0.01  # per sample: enough samples detect any ripple of u, however little it matters
    integration_tolerance: float = 0.05  # of the noise, for the reference solution
    max_defect: float = 0.03  # of the signal: the coarse solution's Jacobian is then as good as the reference's


@dataclass(frozen=True)
class InitializationOptions:
    # Shooting segments. The lengths count how often the wave changes its shape.
    min_split_length: float = 12.0
    segment_length: float = 3.0
    min_segment_frames: int = 25
    # A larger guess, in its coefficient's unit, is probably in the wrong units, and would need an endless integration.
    max_initial_guess: float = 100.0
    guess_error_ratio: float = 0.7  # to the error from zero: a large guess that wins by chance makes every step slow
    # Frames that overlap this much should advance in phase steadily; beyond this jitter in radians they do not.
    similar_frame_overlap: float = 0.7
    max_phase_jitter: float = 0.5
    min_phase_advance: float = 1.0  # radians between frames, beyond which a potential's constant is initialized
    # The nonlinear rate that the stated scale implies, over the observed rate, beyond which the scale is fitted first.
    # In a stationary state a potential can balance more, and the stated scale remains the second choice up to the last.
    max_nonlinear_rate_ratio: float = 10.0
    max_stationary_rate_ratios: tuple[float, float] = (100.0, 1000.0)
    min_restart_blur: float = 1.0  # in pixels: with a wider blur, the fit is repeated with the slower continuation
    # The stationary initialization.
    max_stationary_variation: float = 0.25  # the frames' rms departure from their mean, relative to that mean
    max_coefficient_octaves: float = 9.0  # each coefficient is scanned in half octaves upward from its unit
    fitted_minimum_count: int = 3  # of that scan's local minima
    min_modulus: float = 0.05  # of the peak: where u is smaller, its phase advance is noise


@dataclass(frozen=True)
class PriorOptions:
    """Standard deviations are in the solver's units, in which a value of one changes the wave at its typical rate."""

    coefficient_std: float = 30.0
    wide_std: float = 3.0  # of the logarithm of the amplitude, and of a perturbation that is being tested
    initial_condition_std: float = 0.5
    initial_phase_std: float = 2.0  # radians across an initial condition of which only the intensity is observed
    # A frame's phase, gain, offset and shifts in pixels where they seem to vary, until their priors are fitted.
    frame_stds: tuple[float, ...] = (0.1, 0.1, 0.02, 1.0, 1.0)
    # The log evidence by which varying frames must win. Steady ones seldom pass 3; the rest allows for model error.
    frame_evidence_margin: float = 7.0
    # The fraction of the residual's power that frame parameters must explain to be freed before the fit has settled.
    # Correlated noise alone reaches a third of it.
    frame_power_fraction: float = 0.2
    max_tested_frames: int = 100  # of each segment; the cost is cubic
    max_unwrappable_phase_std: float = 0.3  # radians: with more jitter, turns cannot be counted from frame to frame
    # The instrument effects that are left to the data: the prior probability of each, and its prior if it is present.
    effect_probability: float = 0.25
    blur_probability: float = 0.98  # nearly every camera has some, so the intervals allow for one unless it is excluded
    effect_evidence_margin: float = 5.0  # of the log odds: priors that are fitted while an effect is free favor it
    blur_exponent_std: float = 2.0  # of k²σ²/2 at the edge of the observed spectrum
    max_background_std: float = 0.1  # of the peak
    smooth_background_stds: tuple[float, ...] = (0.003, 0.01, 0.05)
    max_rounds: int = 12  # of empirical Bayes
    nuisance_effort: float = 0.5  # of the sampler on initial conditions, relative to that on the unknown functions


@dataclass(frozen=True)
class OptimizationOptions:
    max_stage_steps: int = 30
    # The predicted decrease of χ² that ends a stage. The posterior takes the last step itself, so only the curvature
    # has to be right.
    rough_chi2_tolerance: float = 20.0
    rough_relative_tolerance: float = 0.3
    final_chi2_tolerance: float = 16.0
    final_chi2_tolerance_per_sample: float = 1e-3
    # The fit has converged when the step to the optimum under the final priors is below this many standard errors.
    # Further rounds take the tighter tolerance, and the run warns if the step is still twice as long after the last.
    max_remaining_step: float = 1.0
    max_coefficient_change: float = 1.5  # in standard errors, since the priors were fitted
    tight_chi2_tolerance: float = 1.0
    # The relative change of u up to which a large problem reuses its Jacobian. Under a nonlinear observation operator
    # most of a change is a smooth phase, which matters less.
    max_field_change: float = 0.1
    max_nonlinear_field_change: float = 0.25
    adjoint_cost: int = 25_000  # tangent directions times grid points that take as long as one adjoint gradient
    max_quasi_newton_iterations: int = 40
    restart_residual_ratio: float = 0.8  # a restart is kept if it lowers the rms residual to this fraction


@dataclass(frozen=True)
class ModelCheckOptions:
    perturbation_stds: tuple[float, ...] = (0.1, 1.0)  # equally probable priors of a perturbation of the equation
    evidence_margin: float = 2.0  # the log Bayes factor within which two models fit equally well
    max_fitted_perturbations: int = 2  # of those that the linearized evidence ranks first
    evidence_error: float = 10.0  # of a log evidence, from linearizing and from sampling the priors
    max_background_variance_fraction: float = 0.5  # of a coefficient's; the smooth background's prior is not fitted
    max_log_amplitude_std: float = 0.5  # beyond it, the nonlinear terms are compatible with zero
    max_step_count_ratio: float = 5.0  # of a fit with the axes exchanged to the stated one; beyond it none is tried
    min_perturbation: float = 0.01  # relative to the equation's other terms
    max_residual_ratio: float = 1.1  # of an alternative's first fit to the stated model's; beyond it, it is dropped
    white_noise_z_score: float = 2.5  # the rms of white noise exceeds that of its white part by about z / √samples
    # The χ² that a term must explain to be named, over the excess that the white-noise test detects. At 3, a true term
    # whose effect correlates with it by less than 0.87 would have failed that test.
    min_identified_chi2_ratio: float = 3.0
    min_chi2_rise: float = 0.6  # at two standard errors, relative to the linearization's; below it the interval widens
    max_relative_residual: float = 0.8
    dense_frame_overlap: float = 0.9  # below it, the continuation may well end in a local minimum
    max_phase_advance: float = 2.2  # radians between frames from a function's mean: near π an alias is as plausible


SUPPORT, RESOLUTION, INITIALIZATION = SupportOptions(), ResolutionOptions(), InitializationOptions()
PRIORS, OPTIMIZATION, MODEL_CHECKS = PriorOptions(), OptimizationOptions(), ModelCheckOptions()
