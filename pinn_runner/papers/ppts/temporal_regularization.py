"""A reweighted Tikhonov penalty on a time derivative of the field, for problems with an exact initial condition.

From an exact initial condition, an error in the potential excites oscillations at the domain's eigenfrequencies, and an
unregularized fit uses them to fit the noise. The penalty is c |∂ₜ⁶u|² / s², where s is re-estimated as the rms of ∂ₜ⁶u.
It removes oscillations that the data do not support, and adds only c to χ² for a field that really oscillates.
"""

from dataclasses import replace

import numpy as np

from pinn_runner.equations.kernel import build_kernel, get_part_symbols
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.objective import compute_block_norm
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.collocation.stage import run_stage

_ORDER = 6
_STRENGTH = 4.0  # c; the fixed point removes oscillations of less than 2√c standard errors
_MIN_ROUGHNESS = 1e-3  # keeps the weight 1/s² finite
_CONVERGED_RATIO = 0.8  # heuristic: a round that leaves more than this fraction of s has reached the fixed point
_MAX_ROUNDS = 12
_MAX_STEPS = 15  # in each round


def regularize_time_derivative(
    context: CollocationContext, fit: CollocationFit, criterion: StoppingCriterion
) -> CollocationFit:
    axes = zip(context.problem.domain.items(), fit.size.collocation_counts, strict=True)
    points = build_grid_points({axis: np.linspace(*span, count // 2 + 3) for (axis, span), count in axes})
    scale = context.scales.lengths[-1] ** _ORDER / (context.scales.amplitude * np.sqrt(len(points)))
    rows = get_part_symbols(fit.model.output_names[0], (0,) * (points.shape[1] - 1) + (_ORDER,))
    derivative = ResidualBlock(build_kernel(rows, points.shape[1]), points, LOSS_TERMS.index("smooth"), scale)
    previous = np.inf
    for _ in range(_MAX_ROUNDS):
        roughness = max(compute_block_norm(derivative, fit.model), _MIN_ROUGHNESS)
        if roughness > _CONVERGED_RATIO * previous:
            break
        previous = roughness
        penalty = derivative._replace(scale=scale * np.sqrt(_STRENGTH / context.strategy.chi2_scale) / roughness)
        fit = run_stage(
            context, "all data", replace(fit, penalties=(penalty,)), replace(criterion, window=2), _MAX_STEPS
        )
    return fit
