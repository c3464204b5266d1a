"""The solver's stages: continuation, refinement, restarts, empirical Bayes, model checking, and the posterior."""

from contextlib import suppress

import numpy as np
from torch import Tensor

from pinn_runner.errors import SingularMatrixError, TrainingError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import EPOCH_LIMIT_WARNING, Solution
from pinn_runner.inference.validation import split_dataset
from pinn_runner.numerics.threads import use_task_parallelism
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.shooting import messages, restarts
from pinn_runner.solvers.shooting.alternative_models import (
    find_adequate_perturbation,
)
from pinn_runner.solvers.shooting.continuation import (
    CONSERVATIVE_SCHEDULE,
    FAST_SCHEDULE,
)
from pinn_runner.solvers.shooting.intervals import widen_posterior
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.models import ShootingSettings
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.refinement import refine_until_converged
from pinn_runner.solvers.shooting.result import build_solution
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.search import CheckedFit, Search
from pinn_runner.solvers.shooting.through_focus import is_through_focus_problem, solve_through_focus


def solve(problem: Problem, settings: ShootingSettings, trainer: Trainer, template: Tensor) -> Solution:
    data, budget = PreprocessedProblem(problem), IterationBudget(trainer, settings.epochs)
    scales, rng = WaveScales(data), np.random.default_rng([settings.seed, 2])
    if is_through_focus_problem(scales):
        return solve_through_focus(scales, budget, template.device)
    with use_task_parallelism(len(data.window) == 1 or len(data.segments) > 1):
        for schedule in (FAST_SCHEDULE, CONSERVATIVE_SCHEDULE):
            with suppress(SingularMatrixError):
                result, alternatives = _select_model(Search(scales, schedule, budget, rng, template.device))
                return build_solution(
                    result.fit,
                    widen_posterior(result.fit, result.posterior),
                    [EPOCH_LIMIT_WARNING] if budget.is_exhausted else messages.build_warnings(result, alternatives),
                    split_dataset(problem.dataset, settings.seed).validation_indices,
                )
    raise TrainingError(messages.describe_divergence(data))


def _select_model(search: Search) -> CheckedFit:
    fit = search.find_optimum(restarts.select_first_scales(search.stated_scales))
    fit = restarts.try_restarts(fit, restarts.AFTER_CONTINUATION, search)
    if not (known := find_adequate_perturbation(fit, search.budget)):
        fit = restarts.try_restarts(refine_until_converged(fit, search.budget), restarts.AFTER_REFINEMENT, search)
    checked = search.check_model(search.run_empirical_bayes(fit, may_release=not known), fit, known)
    return restarts.try_restarts(checked, restarts.AFTER_MODEL_CHECKING, search)
