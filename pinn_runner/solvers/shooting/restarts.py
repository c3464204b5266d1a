"""A poor fit may be due to a local minimum, the discretization or the scale of the data, rather than the equation.

A strategy repeats the fit in another way if its condition holds, and returns the better of the two fits.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from pinn_runner.errors import TrainingError
from pinn_runner.observations.imaging import PHASE
from pinn_runner.solvers.shooting.continuation import (
    CONSERVATIVE_SCHEDULE,
    fit_under_white_noise,
    run_horizon_continuation,
)
from pinn_runner.solvers.shooting.discretization import BLUR_VARIANCE
from pinn_runner.solvers.shooting.estimate import Estimate, create_initial_guess
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.options import INITIALIZATION, MODEL_CHECKS, OPTIMIZATION
from pinn_runner.solvers.shooting.perturbations import KERR_PERTURBATION
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import DIFFUSE, FramePriors, create_frame_priors, get_frame_switches
from pinn_runner.solvers.shooting.refinement import linearize_fit, refine_resolution, refine_until_converged
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.search import CheckedFit, Search


def try_restarts[T](fit: T, strategies: Iterable[Callable[[T, Search], T]], search: Search) -> T:
    for retry in strategies:
        if not search.budget.is_exhausted:
            with suppress(TrainingError):
                fit = retry(fit, search)
    return fit


def select_first_scales(stated: WaveScales) -> WaveScales:
    """With a free scale if the stated one makes the nonlinear terms implausibly fast."""
    return _release_scale(stated) if _is_scale_implausible(stated) else stated


def retry_with_stated_scale(fit: Fit, search: Search) -> Fit:
    stated = search.stated_scales
    is_possible = stated.nonlinear_rate_ratio < _get_rate_ratio_limits(stated)[1]
    if _is_scale_implausible(stated) and is_possible and fit.diagnostics.is_suspect:
        return search.find_optimum(stated)
    return fit


def retry_blurred_fit(fit: Fit, search: Search) -> Fit:
    """A blur hides the detail that would stop the continuation from extending its horizon into a local minimum."""
    if fit.estimate.parameters[fit.discretization.layout[BLUR_VARIANCE]] <= INITIALIZATION.min_restart_blur**2:
        return fit
    if BLUR_VARIANCE not in fit.remove_unsupported_effects().structure.released:
        return fit
    other = replace(search, schedule=CONSERVATIVE_SCHEDULE).find_optimum(fit.discretization.scales)
    return max(fit, other, key=lambda each: each.log_evidence)


def retry_with_finer_grid(fit: Fit, search: Search) -> Fit:
    if not fit.needs_restart:
        return fit
    resolution = replace(refine_resolution(fit.discretization.resolution, True, True, True), requires_sources=True)
    estimate = fit_under_white_noise(fit.estimate.adapt_resolution(resolution), fit.masks, search.budget)
    return _select_by_residual(fit, estimate, search, adds_parameters=True)


def retry_with_conservative_schedule(fit: Fit, search: Search) -> Fit:
    if not fit.needs_restart:
        return fit
    estimate = _run_conservative_continuation(fit, fit.priors.structure.frames, search)
    return _select_by_residual(fit, estimate, search, adds_parameters=False)


def retry_with_free_frames(fit: Fit, search: Search) -> Fit:
    """With every frame parameter free, and with the opposite assumption on phase jumps unless the user stated one."""
    if not fit.needs_restart:
        return fit
    data, has_free_phases = fit.discretization.data, fit.priors.structure.frames[PHASE] == DIFFUSE
    has_free_phases = not has_free_phases if get_frame_switches(data)[PHASE] is None else has_free_phases
    frame_priors = create_frame_priors(data, set(range(fit.discretization.frame_kind_count)), has_free_phases)
    estimate = _run_conservative_continuation(fit, frame_priors, search)
    return _select_by_residual(fit, estimate, search, adds_parameters=True)


def retry_with_free_scale(checked: CheckedFit, search: Search) -> CheckedFit:
    """The scale is tested before the equation is blamed. One that is far from 1 needs a new initial guess."""
    stated, diagnostics = search.stated_scales, checked.result.fit.diagnostics
    remedies = {model.name for model in checked.alternatives if model.is_adequate}
    may_be_scale = KERR_PERTURBATION in remedies or (diagnostics.model_error and not remedies)
    if not (may_be_scale and _may_fit_scale(stated)) or _is_scale_implausible(stated):
        return checked
    fit = search.find_optimum(_release_scale(stated))
    if fit.diagnostics.rms >= MODEL_CHECKS.max_residual_ratio * diagnostics.rms:
        return checked
    result = search.run_empirical_bayes(refine_until_converged(fit, search.budget))
    return checked if result.fit.diagnostics.is_suspect else search.check_model(result, fit)


# Every strategy, in order, by the stage of the solver that it follows.
AFTER_CONTINUATION = retry_with_stated_scale, retry_blurred_fit
AFTER_REFINEMENT = retry_with_finer_grid, retry_with_conservative_schedule, retry_with_free_frames
AFTER_MODEL_CHECKING = (retry_with_free_scale,)


def _run_conservative_continuation(fit: Fit, frame_priors: FramePriors, search: Search) -> Estimate:
    structure = fit.priors.structure._replace(frames=frame_priors)
    guess = create_initial_guess(fit.discretization.scales, search.device, structure)
    return run_horizon_continuation(guess, fit.masks, search.budget, CONSERVATIVE_SCHEDULE)


def _select_by_residual(fit: Fit, estimate: Estimate, search: Search, adds_parameters: bool) -> Fit:
    """Without more parameters, any gain that leaves only noise is real."""
    other = linearize_fit(estimate)
    ratio = OPTIMIZATION.restart_residual_ratio if adds_parameters or other.diagnostics.is_suspect else 1.0
    return refine_until_converged(other, search.budget) if other.diagnostics.rms < ratio * fit.diagnostics.rms else fit


def _may_fit_scale(stated: WaveScales) -> bool:
    return "scale" in stated.data.problem.instrument.automatic and stated.nonlinear_rate_ratio > 0


def _is_scale_implausible(stated: WaveScales) -> bool:
    return _may_fit_scale(stated) and stated.nonlinear_rate_ratio > _get_rate_ratio_limits(stated)[0]


def _get_rate_ratio_limits(stated: WaveScales) -> tuple[float, float]:
    """The largest plausible `nonlinear_rate_ratio`, and the largest possible one."""
    if stated.data.is_nearly_stationary:
        return INITIALIZATION.max_stationary_rate_ratios
    return INITIALIZATION.max_nonlinear_rate_ratio, INITIALIZATION.max_nonlinear_rate_ratio


def _release_scale(stated: WaveScales) -> WaveScales:
    problem = stated.data.problem
    return WaveScales(PreprocessedProblem(replace(problem, instrument=replace(problem.instrument, scale=None))))
