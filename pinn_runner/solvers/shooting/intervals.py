"""Widens the posterior for what its Gaussian approximation leaves out."""

from dataclasses import replace

import numpy as np
import torch

from pinn_runner.inference.posterior import Posterior
from pinn_runner.solvers.shooting.discretization import BLUR_VARIANCE
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.least_squares import ShootingProblem
from pinn_runner.solvers.shooting.options import MODEL_CHECKS


def widen_posterior(fit: Fit, posterior: Posterior) -> Posterior:
    """For effects that may be present, a blur that rests on the priors, and profiles flatter than linearized."""
    factor, layout = posterior.covariance_factor, fit.discretization.layout
    variance_ratios = {}
    for index in layout.get_indices(fit.discretization.scales.initial_guesses):
        if (rise := measure_chi2_rise(fit, index)) < MODEL_CHECKS.min_chi2_rise:
            variance_ratios[index] = 1 / max(rise, 0.01)
    if BLUR_VARIANCE in fit.priors.structure.released:
        variance_ratios[layout[BLUR_VARIANCE].start] = _compute_blur_variance_ratio(fit, posterior)
    columns = [factor @ factor[[i]].T * (ratio - 1) ** 0.5 / posterior.std[i] for i, ratio in variance_ratios.items()]
    omitted = fit.effect_selection.compute_omission_factor()
    return replace(posterior, covariance_factor=np.hstack([factor, omitted, *columns]))


def _compute_blur_variance_ratio(fit: Fit, posterior: Posterior) -> float:
    """The mean squared error of the blur under the default priors, over its posterior variance; at least 1.

    Less blur with a smoother V and initial condition fits almost equally well. The fitted priors describe just that
    smoothness, so they favor too little blur, with a confidence that the data do not give.
    """
    default, index = fit.with_default_priors, fit.discretization.layout[BLUR_VARIANCE].start
    mean, covariance = default.shared_likelihood.add_prior(default.priors.shared_precision).compute_moments()
    squared_error = covariance[index, index] + (mean[index] - posterior.mean[index]) ** 2
    return max(squared_error / posterior.std[index] ** 2, 1.0)


def measure_chi2_rise(fit: Fit, index: int) -> float:
    """The mean rise of the profile loss at ±2 standard errors of one parameter, over its linearized value of 4."""
    problem = ShootingProblem(fit.likelihood, fit.priors, fit.priors, fit.linearization)
    equations = fit.normal_equations
    start = torch.tensor(problem.start.parameters)
    linearized = problem.build_normal_equations(start)
    assert linearized.apply_transpose is not None
    direction = torch.from_numpy(equations.solve(np.eye(1, len(start), index)[0]))
    losses = []
    for sign in (1, -1):
        parameters = start + 2 * sign * direction / direction[index].sqrt()
        residuals = problem.compute_residuals(parameters)
        loss, gradient = float(residuals @ residuals), linearized.apply_transpose(residuals) - linearized.gradient
        # One Gauss–Newton step with the parameter held, which follows the valley's curvature.
        step = torch.from_numpy(equations.solve(gradient.numpy()))
        losses.append(loss - float(gradient @ (step - direction * step[index] / direction[index])))
    return (np.mean(losses) - float(linearized.residuals @ linearized.residuals)) / 4
