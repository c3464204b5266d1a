"""`recipe=fast` for the pointwise models: size the model, impose the equation, and compute the posterior."""

import numpy as np
from torch import Tensor

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import (
    CONTRADICTION_RESIDUAL,
    PHYSICS_UNUSED_NOTE,
    Solution,
    compute_fit_metrics,
    format_contradiction_warning,
)
from pinn_runner.inference.validation import Trial
from pinn_runner.models.network import Network
from pinn_runner.numerics.threads import use_task_parallelism
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.continuation import ContinuationResult, fit_with_physics, run_final_stage
from pinn_runner.solvers.collocation.diagnostics import build_warnings
from pinn_runner.solvers.collocation.initialization import create_initial_fit
from pinn_runner.solvers.collocation.models import FastSettings
from pinn_runner.solvers.collocation.module_settings import ModuleSettings
from pinn_runner.solvers.collocation.repropagation import check_phase_aliasing, compute_propagation_error
from pinn_runner.solvers.collocation.sizing import NetworkSizer, SplineSize
from pinn_runner.solvers.collocation.smoothing import fit_without_physics, refit_on_all_samples
from pinn_runner.solvers.collocation.stage import compute_relative_residual

_MAX_ERROR_RATIO = 3.0  # heuristic: a larger one gives a warning, and inflates the standard errors in proportion


def solve(problem: Problem, settings: FastSettings, trainer: Trainer, template: Tensor) -> Solution:
    context = CollocationContext(problem, settings, trainer, template)
    with use_task_parallelism(context.sizer.is_small):
        if "pde" in settings.get_term_weights(problem):
            return _solve_with_physics(context)
        trial = fit_without_physics(context)
        return _build_solution(context, trial, refit_on_all_samples(context, trial.fit), [])


def _solve_with_physics(context: CollocationContext) -> Solution:
    sizer = context.sizer
    uses_weight_decay = isinstance(sizer, NetworkSizer) and sizer.uses_weight_decay
    smoothed = fit_without_physics(context, may_widen=False) if uses_weight_decay else None
    initial_fit = smoothed.fit if smoothed else create_initial_fit(context, sizer.initial_size)
    result, is_large_enough = fit_with_physics(context, initial_fit)
    trial, warnings = context.validate_fit(result.fit), _check_continuation(context, result, is_large_enough)
    if result.error_ratio > 1 and not context.problem.has_unknowns and context.remaining_epochs > 0:
        smoothed = smoothed or fit_without_physics(context)
        if smoothed.validation_error < trial.validation_error:
            solution = _build_solution(context, smoothed, refit_on_all_samples(context, smoothed.fit), warnings)
            solution.notes.append(PHYSICS_UNUSED_NOTE)
            return solution
    fit, posterior = run_final_stage(context, result)
    solution = _build_solution(context, trial, fit, warnings or check_phase_aliasing(context, fit))
    solution.selected_settings |= {
        "physics_tolerance": fit.pde_residual_std,
        "collocation": fit.size.collocation_counts,
    }
    solution.metrics["relative_residual"] = compute_relative_residual(context, fit)
    if posterior:
        solution.warnings += posterior.warnings
        solution.notes += posterior.notes
        inflation = max(1.0, result.error_ratio / _MAX_ERROR_RATIO)
        solution.uncertainty = posterior.to_uncertainty(fit.model.coefficient_scales, inflation)
    return solution


def _check_continuation(context: CollocationContext, result: ContinuationResult, is_large_enough: bool) -> list[str]:
    problem, is_spline = context.problem, result.fit.model.is_linear
    if isinstance(context.sizer, NetworkSizer) and context.sizer.exceeds_max_weights:
        return ["the wave has more detail than a network fits well or in reasonable time: use model=auto"]
    if result.error_ratio <= _MAX_ERROR_RATIO or context.remaining_epochs <= 0:
        return []
    # A larger network may also fail to improve because its optimization did not converge.
    if is_large_enough and (is_spline or result.residual > CONTRADICTION_RESIDUAL):
        return [format_contradiction_warning(result.residual, any(f.is_pt_symmetric for f in problem.functions))]
    remedy = "a shorter record" if is_spline or len(problem.domain) > 2 else "model=spectral"
    return [
        f"the fit leaves {result.residual:.1e} of the equation unmet, more than the noise explains: either the model "
        f"is too small (try {remedy}) or the data contradict the equation"
    ]


def _build_solution(
    context: CollocationContext, trial: Trial[CollocationFit], fit: CollocationFit, warnings: list[str]
) -> Solution:
    """`trial` is the last fit without the validation samples, and `fit` the final one."""
    problem, size = context.problem, fit.size
    metrics = compute_fit_metrics(fit.noise, context.is_noiseless(fit), trial, context.validation_set)
    if fit.pde_residual_std and not context.is_noiseless(fit):
        # With the fit's own estimate of the noise this would always be one, so the regression spline's is used.
        chi2 = (
            np.sum(np.abs(problem.compute_residual(fit.field_values)) ** 2)
            / context.statistics.regression_spline.noise_variance
        )
        metrics["chi2_reduced"] = float(chi2 / max(2 * len(problem.dataset) - context.estimate_effective_dof(fit), 1))
    if (
        problem.has_unknowns
        and not problem.conditions
        and (error := compute_propagation_error(context, fit)) is not None
    ):
        metrics["propagation_rel_l2"] = error
    keys = ["intervals"] if isinstance(size, SplineSize) else ["width", "depth", "activation"]
    if isinstance(context.settings, ModuleSettings):
        keys = [key for key in keys if context.settings.network.get(key) == "auto"]
    selected = {key: getattr(size, key) for key in keys}
    if networks := [ansatz for ansatz in fit.model.function_models.values() if isinstance(ansatz, Network)]:
        selected["v_width"] = networks[0].width
    return Solution(
        fit.model,
        context.trainer.stages[-1].values,
        metrics=metrics,
        selected_settings=selected,
        warnings=build_warnings(problem, fit.field_values, metrics, context.remaining_epochs, warnings),
        optimism=trial.validation_error - context.validate_fit(fit).validation_error,
    )
