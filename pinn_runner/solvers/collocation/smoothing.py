"""The fast recipe without an equation: the validation error selects the model's size and its regularization."""

from dataclasses import replace
from math import prod

import numpy as np
import torch

from pinn_runner.equations.kernel import build_kernel, get_part_symbols
from pinn_runner.inference.validation import Trial, search_hyperparameter
from pinn_runner.numerics.taylor import compute_downward_closure
from pinn_runner.observations.operators import to_parts
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.initialization import create_initial_fit
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.collocation.sizing import NetworkSizer, SplineSizer
from pinn_runner.solvers.collocation.stage import build_collocation_points, build_objective, run_stage

_WEIGHT_DECAYS = (20.0, 6.0, 2.0, 0.6, 0.2, 0.05)  # decreasing, so that each fit is warm-started from a smoother one


def fit_without_physics(context: CollocationContext, may_widen: bool = True) -> Trial[CollocationFit]:
    if isinstance(context.sizer, SplineSizer):
        return _fit_penalized_spline(context, context.sizer)
    if context.sizer.uses_weight_decay:
        return _fit_regularized_network(context, context.sizer, may_widen)
    fit = create_initial_fit(context, context.sizer.initial_size)
    return context.validate_fit(run_stage(context, "data", fit, context.strategy.smoothing_criterion, 150))


def refit_on_all_samples(context: CollocationContext, fit: CollocationFit) -> CollocationFit:
    fit, max_steps = replace(fit, uses_validation_samples=True), 1 if fit.model.is_linear else 10
    return context.update_noise_estimate(
        run_stage(context, "all data", fit, context.strategy.smoothing_criterion, max_steps)
    )


def _fit_regularized_network(
    context: CollocationContext, sizer: NetworkSizer, may_widen: bool
) -> Trial[CollocationFit]:
    """Select the activation, then the weight decay, then the width."""

    def fit_activation(activation: str, _: Trial[CollocationFit] | None) -> Trial[CollocationFit]:
        fit = create_initial_fit(context, replace(sizer.initial_size, activation=activation))
        return _fit_with_decay(context, fit, _WEIGHT_DECAYS[0])

    activations = [sizer.settings.activation] if sizer.settings.activation else ["sine", "tanh"]
    first = search_hyperparameter(activations, fit_activation)
    best = search_hyperparameter(
        _WEIGHT_DECAYS, lambda decay, last: _fit_with_decay(context, last.fit, decay) if last else first
    )
    # A network is wide enough if the prior determines half of its weights.
    is_saturated = best.effective_dof > 0.5 * best.fit.model.field_model.size
    if may_widen and is_saturated and (size := sizer.find_larger_size(best.fit.size, best.fit.model)):
        wider = _fit_with_decay(context, create_initial_fit(context, size), best.fit.weight_decay)
        return min(best, wider, key=lambda trial: trial.score)
    return best


def _fit_with_decay(context: CollocationContext, fit: CollocationFit, weight_decay: float) -> Trial[CollocationFit]:
    """The risk pools the validation error with Mallows' C_p, χ² + 2 · effective dof, of the training samples."""
    fit = run_stage(context, "data", replace(fit, weight_decay=weight_decay), context.strategy.smoothing_criterion, 50)
    normal = build_objective(context, fit).linearize(fit.model.weights).normal
    ridge = weight_decay / context.strategy.chi2_scale
    effective_dof = float((1 - ridge / torch.linalg.eigvalsh(normal.panels[0]).clamp(min=ridge)).sum())
    std = fit.noise.compute_std(context.training_spline.fitted_values)
    chi2 = float(np.sum((to_parts(context.problem.compute_residual(fit.field_values)) / std) ** 2))
    return replace(context.validate_fit(fit), risk=chi2 + 2 * effective_dof, effective_dof=effective_dof)


def _fit_penalized_spline(context: CollocationContext, sizer: SplineSizer) -> Trial[CollocationFit]:
    """A P-spline with twice the regression spline's intervals, and a penalty on the second or third derivatives."""
    problem = context.problem
    # In three dimensions a tile's cost grows with the sixth power of the degree.
    degree, penalty_orders = (5, (2, 3)) if len(problem.domain) == 2 else (3, (2,))
    max_intervals = [max(0.9 * len(np.unique(column)) - degree, 1) for column in problem.dataset.points.T]
    intervals = np.minimum(2.0 * np.array(context.statistics.regression_spline.intervals), max_intervals)
    initial = replace(create_initial_fit(context, sizer.limit_size(intervals.tolist(), degree)), damping=1e-12)
    points, noise = build_collocation_points(context, initial.size), context.compute_relative_noise(initial)
    spacings = np.ptp(problem.bounds, axis=0) / initial.size.intervals

    def fit_penalty(penalty: tuple[int, float], _: Trial[CollocationFit] | None) -> Trial[CollocationFit]:
        total_order, strength = penalty
        orders = [o for o in compute_downward_closure([(total_order,) * len(spacings)]) if sum(o) == total_order]
        rows = tuple(row for order in orders for row in get_part_symbols(initial.model.output_names[0], order))
        scale = np.repeat([prod(spacings**order) for order in orders], 2)[:, None] * np.sqrt(strength / len(points))
        block = ResidualBlock(
            build_kernel(rows, len(spacings)),
            points,
            LOSS_TERMS.index("smooth"),
            scale / (noise * context.scales.amplitude),
        )
        # The problem is linear, so one step solves it.
        fit = run_stage(context, "data", replace(initial, penalties=(block,)), StoppingCriterion(np.inf, window=1), 1)
        return context.validate_fit(fit)

    # Correlated noise needs stronger smoothing.
    strengths = 3.0 ** np.arange(6 if context.is_correlated else 0, -20, -1) * min(1.0, 100 * noise) ** 2
    trials = [search_hyperparameter([(order, s) for s in strengths], fit_penalty) for order in penalty_orders]
    return min(trials, key=lambda trial: trial.score)
