"""Empirical Bayes: estimate the priors, the noise model and the instrument effects, and refit until they converge."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pinn_runner.inference.posterior import FIXED_PRIOR_STD, Posterior, fit_priors
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.numerics.threads import map_in_parallel
from pinn_runner.observations.noise_estimation import is_close
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.shooting.estimate import Estimate
from pinn_runner.solvers.shooting.fit import Fit, estimate_segment_noise
from pinn_runner.solvers.shooting.frame_parameters import fit_frame_priors
from pinn_runner.solvers.shooting.gauss_newton_blocks import GaussNewtonBlocks
from pinn_runner.solvers.shooting.least_squares import ROUGH_CRITERION, IterationBudget, ShootingProblem
from pinn_runner.solvers.shooting.likelihood import Linearization
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, OPTIMIZATION, PRIORS
from pinn_runner.solvers.shooting.priors import FIXED, Priors


class BayesianFit(NamedTuple):
    fit: Fit
    posterior: Posterior
    is_converged: bool


def refit_under_fitted_priors(estimate: Estimate, budget: IterationBudget, rng: np.random.Generator) -> Estimate:
    """One preliminary round, for a nonlinear observation operator.

    Under the default priors an intensity lets the phase and the weak parts of the field follow the noise. Linearized
    about such a point, the marginal likelihood would select rough priors too.
    """
    fit = Fit.from_parameters(estimate.create_default_priors(), estimate.parameters)
    problem = _build_problem(fit, _fit_priors(fit, rng, is_fresh=True))
    return estimate._replace(parameters=budget.minimize("first priors", problem, ROUGH_CRITERION).parameters)


def fit_hyperparameters(
    fit: Fit, budget: IterationBudget, rng: np.random.Generator, may_release: bool = True
) -> BayesianFit:
    """Until the optimum under the final priors lies within the posterior's width of the point of linearization.

    Unless `may_release`, an instrument effect or frame parameter that is fixed stays fixed.
    """
    tolerance = OPTIMIZATION.final_chi2_tolerance_per_sample * sum(mask.sum() for mask in fit.masks)
    tolerance, is_fresh, step = max(OPTIMIZATION.final_chi2_tolerance, tolerance), True, 0.0
    for rounds_left in reversed(range(PRIORS.max_rounds)):
        priors = replace(fit, priors=_fit_priors(fit, rng, is_fresh)).remove_unsupported_effects()
        problem, is_fresh = _build_problem(fit, priors), False
        start = problem.start.parameters
        evaluation = budget.minimize("priors", problem, StoppingCriterion(0.0, tolerance, 1))
        fit = replace(fit, priors=priors, linearization=problem.linearize(evaluation.parameters))
        fit, has_new_noise = _update_noise(fit)
        may_continue = rounds_left and not budget.is_exhausted
        if may_continue and has_new_noise:
            continue
        if may_continue and may_release and (extended := _extend_structure(fit)):
            fit = replace(fit, priors=extended)
            is_fresh = extended.structure.released.keys() != priors.structure.released.keys()
            continue
        posterior = fit.build_hierarchical_model().compute_posterior(rng, 0.0 if fit.discretization.is_large else 1.0)
        step = 0.0 if posterior.warnings else _measure_remaining_step(fit, posterior)
        # About wrong coefficients, the priors of the initial conditions become rough and then hold the coefficients.
        indices = fit.discretization.layout.get_indices(fit.discretization.scales.initial_guesses)
        changes = np.abs(evaluation.parameters - start)[indices] / posterior.std[indices]
        has_settled = bool(posterior.warnings) or changes.max(initial=0) < OPTIMIZATION.max_coefficient_change
        if (step < OPTIMIZATION.max_remaining_step and has_settled) or not may_continue:
            break
        fit = replace(fit, priors=replace(fit.priors, functions=posterior.priors))
        tolerance, is_fresh = OPTIMIZATION.tight_chi2_tolerance, True
    return BayesianFit(fit, posterior, step < 2 * OPTIMIZATION.max_remaining_step)


def _fit_priors(fit: Fit, rng: np.random.Generator, is_fresh: bool) -> Priors:
    """In turn: of the frame parameters, each segment, and the unknown functions. `is_fresh` draws new particles."""
    fit = replace(
        fit, priors=fit.priors.replace_structure(frames=fit_frame_priors(fit.linearization, fit.priors, False))
    )
    # A wide prior on an initial condition lets noise pass for a wave, which biases the coefficients. So without an
    # unknown function it gets the sampler's full effort.
    effort = 1.0 if not fit.discretization.functions else PRIORS.nuisance_effort if is_fresh else 0.0
    equations, streams = fit.normal_equations, rng.spawn(len(fit.priors.segments))

    def fit_segment_priors(index: int) -> list[MixturePrior]:
        likelihood = equations.compute_segment_likelihood(index)
        marginal = likelihood.compute_marginal(slice(fit.discretization.shared_layout.size, None))
        return fit_priors(marginal, equations.priors.segments[index], streams[index], effort)

    fit = replace(fit, priors=replace(fit.priors, segments=map_in_parallel(fit_segment_priors, range(len(streams)))))
    return replace(fit.priors, functions=fit.build_hierarchical_model().fit_priors(rng, 1.0 if is_fresh else 0.0))


def _build_problem(fit: Fit, priors: Priors) -> ShootingProblem:
    return ShootingProblem(
        fit.likelihood, priors, replace(fit.default_priors, structure=priors.structure), fit.linearization
    )


def _update_noise(fit: Fit) -> tuple[Fit, bool]:
    """With the noise estimated from the residuals, and whether more than its level has changed."""
    (evaluation, gradient, blocks, tangents), old = fit.linearization, fit.likelihood.noise
    dofs = fit.normal_equations.compute_effective_dofs()
    new = estimate_segment_noise(fit.discretization.data, evaluation.residuals, fit.masks, dofs)
    if not all(map(is_close, new, old)):
        return replace(
            Fit.from_parameters(fit.priors, evaluation.parameters, new), default_priors=fit.default_priors
        ), True
    variance_ratio = float(np.mean([(after.level / before.level) ** 2 for after, before in zip(new, old, strict=True)]))
    likelihood = replace(
        fit.likelihood, noise=[replace(noise, level=variance_ratio**0.5 * noise.level) for noise in old]
    )
    blocks = [GaussNewtonBlocks._make(block / variance_ratio for block in segment) for segment in blocks]
    evaluation = likelihood.evaluate(evaluation.parameters, evaluation.modes)
    linearization = Linearization(evaluation, gradient / variance_ratio, blocks, tangents)
    return replace(fit, likelihood=likelihood, linearization=linearization), False


def _extend_structure(fit: Fit) -> Priors | None:
    """With the further instrument effects that the data ask for, or else frame parameters; `None` if there are none."""
    if all(noise.level <= ERROR_FLOOR for noise in fit.likelihood.noise):
        return None
    old = fit.priors.structure
    priors = fit.effect_selection.select_effects(may_release=True)
    frames = fit_frame_priors(fit.linearization, priors, True)
    if [prior == FIXED for prior in frames] != [prior == FIXED for prior in old.frames]:
        return priors.replace_structure(frames=frames)
    return priors if priors.structure.released.keys() != old.released.keys() else None


def _measure_remaining_step(fit: Fit, posterior: Posterior) -> float:
    """The Gauss–Newton step under the posterior's priors, in standard errors: the largest rms over any free block."""
    likelihood, priors = fit.shared_likelihood, replace(fit.priors, functions=posterior.priors)
    step = (
        likelihood.add_prior(priors.shared_precision).compute_moments()[0] - likelihood.values
    ) / posterior.std.clip(1e-300)
    blocks = fit.discretization.shared_layout.split(step)
    free = [name for name in blocks if priors.scalar_stds.get(name, np.inf) > FIXED_PRIOR_STD]
    return max((float(np.sqrt(np.mean(blocks[name] ** 2))) for name in free), default=0.0)
