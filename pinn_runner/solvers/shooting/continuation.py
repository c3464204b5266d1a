"""Horizon continuation, which finds the basin of attraction.

Late frames depend on the parameters too nonlinearly to be fitted from a poor guess. So the fit starts on the first few
frames, and extends its horizon to later ones as it comes to predict them.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from pinn_runner.errors import TrainingError
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.solvers.shooting.estimate import Estimate
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.least_squares import ROUGH_CRITERION, IterationBudget, ShootingProblem
from pinn_runner.solvers.shooting.likelihood import DataLikelihood


@dataclass(frozen=True)
class HorizonSchedule:
    max_error: float  # a frame of the field is included once its relative prediction error is below this
    min_growth: float  # and the horizon grows by at least this factor
    noise_fraction: float  # of the present rms residual, which is treated as noise so that early steps stay smooth


FAST_SCHEDULE, CONSERVATIVE_SCHEDULE = HorizonSchedule(0.6, 2.0, 0.15), HorizonSchedule(0.2, 1.2, 0.6)


def run_horizon_continuation(
    estimate: Estimate,
    masks: list[np.ndarray],
    budget: IterationBudget,
    schedule: HorizonSchedule = FAST_SCHEDULE,
) -> Estimate:
    """Fit the samples in `masks`."""
    data, horizon, full_fits_left = estimate.discretization.data, 1, 3
    # While the coefficients are unknown the resolution is provisional, and a good prediction may be chance.
    limit = max(data.max_frame_count // 8, 2) if data.equation.unknown_coefficients else data.max_frame_count
    while full_fits_left:
        estimate, errors = estimate.align_phases(horizon)
        predicted = horizon + int(np.argmin(np.r_[errors[horizon:] < schedule.max_error / data.operator.degree, False]))
        horizon = min(data.max_frame_count, max(min(predicted, limit), ceil(schedule.min_growth * horizon)))
        limit = max(limit, 3 * horizon)
        fitted = fit_under_white_noise(estimate, masks, budget, schedule, horizon)
        estimate = fitted.adapt_resolution()
        if horizon == data.max_frame_count:
            full_fits_left = 0 if estimate is fitted else full_fits_left - 1
    return estimate


def fit_under_white_noise(
    estimate: Estimate,
    masks: list[np.ndarray],
    budget: IterationBudget,
    schedule: HorizonSchedule = FAST_SCHEDULE,
    horizon: int | None = None,
) -> Estimate:
    """At the full horizon, the assumed noise level falls with the residual until the two agree."""
    data, forward = estimate.discretization.data, ForwardModel(estimate.discretization, horizon)
    priors = estimate.create_default_priors()
    weights = [mask[:horizon] * frames.weight for mask, frames in zip(masks, forward.frames, strict=True)]
    count = sum(map(np.count_nonzero, weights)) * data.operator.part_count
    evaluation = DataLikelihood(forward, [NoiseModel.create_white(1.0, w) for w in weights]).evaluate(
        estimate.parameters
    )
    if not np.isfinite(evaluation.chi2):
        raise TrainingError("the equation's solution from the first frame is not finite")
    rms = np.sqrt(evaluation.chi2 / count)
    while True:
        level = max(data.noise_floor, schedule.noise_fraction * rms)
        likelihood = DataLikelihood(forward, [NoiseModel.create_white(level, weight) for weight in weights])
        problem = ShootingProblem(
            likelihood, priors, priors, likelihood.evaluate(evaluation.parameters, evaluation.modes)
        )
        evaluation = budget.minimize("search", problem, ROUGH_CRITERION)
        rms = level * np.sqrt(evaluation.chi2 / count)
        if (
            horizon not in (None, data.max_frame_count)
            or level < 1.5 * max(rms, data.noise_floor)
            or budget.is_exhausted
        ):
            return estimate._replace(parameters=evaluation.parameters)
