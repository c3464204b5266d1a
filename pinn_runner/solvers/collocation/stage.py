"""One Levenberg–Marquardt stage of the fast recipe, and its loss: χ² per sample.

The samples are weighted by the noise model. The equation counts as the same number of samples again, each with the
standard deviation `pde_residual_std`.
"""

from dataclasses import replace
from math import ceil, prod

import numpy as np

from pinn_runner.numerics.grids import build_grid_points, sample_low_discrepancy
from pinn_runner.numerics.interpolation import compute_greville_points
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason
from pinn_runner.solvers.collocation.assembly import (
    LossPoints,
    WeightedSamples,
    assemble_objective,
    build_physics_block,
)
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.linear_solver import create_levenberg_marquardt
from pinn_runner.solvers.collocation.objective import Objective, compute_block_norm
from pinn_runner.solvers.collocation.sizing import ModelSize, NetworkSize

_BINS_PER_FUNCTION = 4  # two along each axis, the Nyquist rate
_COARSE_FRACTION = 0.6  # of the collocation points along each axis; heuristic


def run_stage(
    context: CollocationContext, name: str, fit: CollocationFit, criterion: StoppingCriterion, max_steps: int
) -> CollocationFit:
    """Train a copy of the model of `fit`."""
    if context.remaining_epochs > 0:
        fit = replace(fit, model=replace(fit.model, weights=fit.model.weights.clone()))
        context.trainer.model = fit.model
        optimizer = create_levenberg_marquardt(build_objective(context, fit), criterion, fit.damping)
        stage = context.trainer.run_stage(f"lm ({name})", optimizer, context.remaining_epochs, planned_epochs=max_steps)
        # Rejected steps raise the damping far above what the next stage needs.
        has_failed = stage.stop_reason == StopReason.NO_DECREASE
        fit = replace(fit, damping=min(optimizer.damping, fit.damping) if has_failed else optimizer.damping)
    return replace(fit, field_values=fit.model.evaluate_field(context.problem.dataset.points))


def build_objective(context: CollocationContext, fit: CollocationFit) -> Objective:
    problem, counts, size = context.problem, context.settings.points, fit.size
    factors = context.settings.get_term_weights(problem)
    weights = {"data": factors["data"], "decay": fit.weight_decay / context.strategy.chi2_scale}
    if fit.pde_residual_std is not None:
        weights["pde"] = 2 * factors["pde"] / fit.pde_residual_std**2
        weights |= {term: weights["pde"] * factors[term] for term in factors.keys() & {"gradient", "stationary"}}
        # Exact values get a larger weight than both the samples and the equation.
        exact_std = min(context.compute_relative_noise(fit), fit.pde_residual_std / 3)
        weights |= {term: factors[term] / exact_std**2 for term in factors.keys() & {"boundary", "initial"}}
    points = LossPoints(
        build_collocation_points(context, size, fraction=_COARSE_FRACTION if fit.is_coarse else 1.0),
        compute_greville_points(*problem.time_range, counts.boundary or size.collocation_counts[-1] + 2, 5),
        compute_greville_points(*problem.transverse_range, counts.initial or size.collocation_counts[0], 5),
    )
    samples = _select_samples(context, fit)
    return assemble_objective(problem, fit.model, context.scales, weights, samples, points, fit.penalties + fit.priors)


def _select_samples(context: CollocationContext, fit: CollocationFit) -> WeightedSamples:
    indices, spline = context.split.train_indices, context.training_spline
    if fit.uses_validation_samples:
        indices, spline = np.arange(len(fit.field_values)), context.statistics.regression_spline
    ansatz = fit.model.field_model
    bin_count = _BINS_PER_FUNCTION * (ansatz.size // 2 if ansatz.is_linear else min(spline.basis_size, ansatz.size))
    return context.strategy.bin_observations(
        context.problem.dataset.select_samples(indices),
        fit.noise.compute_std(fit.field_values[indices]),
        spline,
        bin_count if fit.is_coarse else max(bin_count, context.strategy.min_bin_count),
    )


def build_collocation_points(
    context: CollocationContext, size: ModelSize, is_staggered: bool = False, fraction: float = 1.0
) -> np.ndarray:
    """[points, axes]. With `is_staggered`, points between those used for training."""
    domain, specified = context.problem.domain, context.settings.points.pde
    counts = {
        a: getattr(specified, a) or ceil(fraction * n) for a, n in zip(domain, size.collocation_counts, strict=True)
    }
    if isinstance(size, NetworkSize) and not context.problem.functions:
        # A grid would let the times share each position's function values. Without any, low discrepancy is better.
        count, (low, high) = prod(counts.values()), context.problem.bounds
        return low + (high - low) * sample_low_discrepancy(count, len(low), count if is_staggered else 0)
    grid = {axis: compute_greville_points(*span, counts[axis], 5) for axis, span in domain.items()}
    return build_grid_points({axis: (x[1:] + x[:-1]) / 2 if is_staggered else x for axis, x in grid.items()})


def compute_relative_residual(context: CollocationContext, fit: CollocationFit) -> float:
    """The equation's rms residual between the collocation points, relative to its largest term."""
    points = build_collocation_points(context, fit.size, is_staggered=True)
    return compute_block_norm(
        build_physics_block(context.problem, fit.model, context.scales, ["pde"], points), fit.model
    )
