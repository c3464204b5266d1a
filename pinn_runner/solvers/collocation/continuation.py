"""The fast recipe with an equation: penalty continuation in its weight, with a model that grows until it fits.

Starting at the final weight converges slowly or not at all, and with an unweighted loss noise biases V by 10–20 %.
The equation's residual and its standard deviation τ are relative to its largest term, and the noise to the rms field.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

from pinn_runner.inference.posterior import Posterior
from pinn_runner.inference.solution import CONTRADICTION_RESIDUAL
from pinn_runner.inference.validation import Trial, run_penalty_continuation
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.initialization import create_initial_fit
from pinn_runner.solvers.collocation.posterior import build_default_priors, build_final_priors, compute_posterior
from pinn_runner.solvers.collocation.stage import compute_relative_residual, run_stage


@dataclass(frozen=True)
class _ContinuationOptions:
    """All are heuristic. They trade the number of stages and the model's size against the bias of the unknowns."""

    # The schedule of τ.
    error_amplification: float = 30.0  # an error δ in the field causes a residual of about this many δ
    initial_std: float = 0.1  # large enough that the samples select the basin of attraction
    initial_std_with_conditions: float = 3e-3  # exact initial and boundary values select it by themselves
    reduction_factor: float = 4.0  # a warm-started network converges after this reduction, and a spline its square
    min_reduction_factor: float = 1.5
    # Its end.
    noise_fraction: float = 0.25  # once τ is this fraction of the noise, only the noise limits the unknowns
    noise_fraction_with_conditions: float = 1e-3
    negligible_residual: float = 2e-4  # the equation then counts as solved at any noise level
    # What ends it early, or requires a larger model.
    max_chi2_z_score: float = 4.0
    validation_margin: float = 1.05  # with thousands of validation samples, a negligible increase is significant
    max_chi2_bias: float = 40.0  # plus a tenth of the regression spline's basis size
    max_coefficient_error_ratio: float = 0.3  # a function spreads the bias over its nodes, but a coefficient cannot
    max_growth_ratio: float = 0.7  # a larger model must reduce the error ratio to this fraction
    cheap_residual: float = 1e-10  # on noiseless samples, a cheap spline is refined until it reaches this


_OPTIONS = _ContinuationOptions()


@runtime_checkable
class FieldPrior(Protocol):
    """Conditions that also imply a prior on the field, and refit with it before the final stage."""

    def regularize(
        self, context: CollocationContext, fit: CollocationFit, criterion: StoppingCriterion
    ) -> CollocationFit: ...


class ContinuationResult(NamedTuple):
    fit: CollocationFit
    residual: float
    chi2_z_score: float
    error_ratio: float  # the larger of the two over its limit


def fit_with_physics(context: CollocationContext, initial_fit: CollocationFit) -> tuple[ContinuationResult, bool]:
    """The best result, and whether its error ratio is known not to be caused by the model's size."""
    best = _run_continuation(context, initial_fit)
    while context.remaining_epochs > 0:
        fit = best.fit
        if fit.weight_decay and best.residual > CONTRADICTION_RESIDUAL:
            return best, True  # this network has already fitted the samples without the equation
        max_ratio = _OPTIONS.max_coefficient_error_ratio if fit.model.coefficients and fit.model.is_linear else 1
        can_gain_digits = (
            context.statistics.is_noiseless and fit.size.is_cheap and best.residual > _OPTIONS.cheap_residual
        )
        needs_growth = best.error_ratio > max_ratio or can_gain_digits
        if not needs_growth or (size := context.sizer.find_larger_size(fit.size, fit.model)) is None:
            break
        std = fit.pde_residual_std if fit.model.is_linear else None  # only a spline is warm-started
        larger = replace(
            create_initial_fit(context, size, fit.model), weight_decay=fit.weight_decay, pde_residual_std=std
        )
        result = _run_continuation(context, larger)
        if result.error_ratio > _OPTIONS.max_growth_ratio * best.error_ratio:
            return min(best, result, key=lambda candidate: candidate.error_ratio), True
        best = result
    return best, False


def run_final_stage(context: CollocationContext, result: ContinuationResult) -> tuple[CollocationFit, Posterior | None]:
    """Add the validation samples, compute the posterior of the unknowns, and refit the field about its mean."""
    fit, conditions = replace(result.fit, uses_validation_samples=True), context.problem.conditions
    if context.statistics.is_noiseless:  # τ is the residual that the field's own error explains
        std = max(_OPTIONS.error_amplification * context.compute_relative_noise(fit), result.residual)
        fit = replace(fit, pde_residual_std=std)
    criterion = _select_criterion(context, fit, 1e-3, 1.0)
    if isinstance(conditions, FieldPrior) and not context.is_noiseless(fit):
        criterion = replace(criterion, relative=0.0, window=3)
        fit = conditions.regularize(context, fit, criterion)
    posterior = compute_posterior(context, fit) if context.problem.has_unknowns else None
    fit = replace(fit, priors=build_final_priors(context, fit, posterior) if posterior else ())
    fit = run_stage(context, "all data", fit, criterion, fit.size.get_max_steps(False, is_final=True))
    return context.update_noise_estimate(fit), posterior


def _run_continuation(context: CollocationContext, fit: CollocationFit) -> ContinuationResult:
    """On noiseless samples the initial τ is already the final one."""
    is_noisy, has_conditions = not context.statistics.is_noiseless, context.problem.conditions is not None
    # Noiseless samples with exact conditions determine the functions, and a prior would cost a spline two digits.
    if is_noisy or not has_conditions:
        fit = replace(fit, priors=build_default_priors(context, fit.size))
    max_std = _OPTIONS.initial_std_with_conditions if has_conditions else _OPTIONS.initial_std
    std = fit.pde_residual_std or min(max_std, _OPTIONS.error_amplification * context.compute_relative_noise(fit))
    # With exact conditions many stages follow, so a network's first one need not be accurate.
    is_coarse = is_noisy and has_conditions and not fit.model.is_linear
    trial = _run_physics_stage(context, replace(fit, pde_residual_std=std, is_coarse=is_coarse), is_first=True)
    if is_noisy:
        trial = run_penalty_continuation(trial, partial(_increase_penalty, context), _OPTIONS.validation_margin)
    return trial.fit


def _run_physics_stage(context: CollocationContext, fit: CollocationFit, is_first: bool) -> Trial[ContinuationResult]:
    fit = run_stage(
        context, "physics", fit, _select_criterion(context, fit, 0.02, 4.0), fit.size.get_max_steps(is_first)
    )
    fit = context.update_noise_estimate(replace(fit, is_coarse=False))
    residual, z_score = compute_relative_residual(context, fit), context.strategy.compute_chi2_z_score(fit.field_values)
    max_residual = _compute_max_unbiased_ratio(context) * _compute_noise_limited_std(context, fit)
    error_ratio = max(residual / max(_OPTIONS.negligible_residual, max_residual), z_score / _OPTIONS.max_chi2_z_score)
    return Trial(ContinuationResult(fit, residual, z_score, error_ratio), context.validate_fit(fit).squared_errors)


def _select_criterion(
    context: CollocationContext, fit: CollocationFit, relative: float, chi2: float
) -> StoppingCriterion:
    """With noise, a stage ends once the loss falls by less than `relative` of itself plus `chi2` units of χ².

    Without noise the loss is approximation error, which falls by factors. A network needs a window of several steps,
    as a single small one does not show convergence.
    """
    if context.is_noiseless(fit):
        return StoppingCriterion(0.1, window=1) if fit.model.is_linear else StoppingCriterion(0.25, window=5)
    return StoppingCriterion(relative, chi2 / context.strategy.chi2_scale, 1 if fit.model.is_linear else 3)


def _increase_penalty(context: CollocationContext, last: ContinuationResult) -> Trial[ContinuationResult] | None:
    """`None` once τ has reached its target or the model's own error, or the fit no longer explains the samples."""
    fit, options, noise = last.fit, _OPTIONS, context.compute_relative_noise(last.fit)
    assert fit.pde_residual_std is not None
    # The field's error keeps falling below the τ at which that of the unknowns levels off.
    target = _compute_noise_limited_std(context, fit) / (1 if context.problem.has_unknowns else 10)
    target = max(options.negligible_residual, target)
    if context.problem.conditions:
        target = max(options.negligible_residual / 40, options.noise_fraction_with_conditions * noise)
    factor = options.reduction_factor ** (2 if fit.model.is_linear else 1)
    std = min(fit.pde_residual_std / factor, options.error_amplification * noise)
    std = max(std, target, last.residual / options.reduction_factor)
    is_converged = std > fit.pde_residual_std / options.min_reduction_factor
    if is_converged or last.chi2_z_score > options.max_chi2_z_score or context.remaining_epochs <= 0:
        return None
    trial = _run_physics_stage(context, replace(fit, pde_residual_std=std), is_first=False)
    is_below_noise = std < _compute_noise_limited_std(context, trial.fit.fit) / 2
    is_biased = is_below_noise and trial.fit.residual > _compute_max_unbiased_ratio(context) * std
    return None if is_biased or trial.fit.chi2_z_score > options.max_chi2_z_score else trial


def _compute_noise_limited_std(context: CollocationContext, fit: CollocationFit) -> float:
    return _OPTIONS.noise_fraction * min(context.compute_relative_noise(fit), context.statistics.relative_noise)


def _compute_max_unbiased_ratio(context: CollocationContext) -> float:
    """The largest residual / τ that does not bias the unknowns.

    The residual that a model cannot remove adds N (residual / τ)² to χ², which favors fields that are easier to
    represent. Without unknowns that is only further smoothing.
    """
    max_bias = _OPTIONS.max_chi2_bias + 0.1 * context.statistics.regression_spline.basis_size
    return (max_bias / context.strategy.chi2_scale) ** 0.5 if context.problem.has_unknowns else 1.0
