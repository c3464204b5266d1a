"""Initialization for an intensity near a stationary state, such as a trapped condensate or a guided mode.

There the potential balances the other terms, each of which may be far larger than the remaining motion. From a zero
potential such a wave disperses, and the continuation shrinks the unknown coefficients instead of finding the potential.
"""

import numpy as np
import torch

from pinn_runner.errors import TrainingError
from pinn_runner.inference.diagnostics import compute_masked_rms
from pinn_runner.solvers.shooting.continuation import fit_under_white_noise
from pinn_runner.solvers.shooting.estimate import Estimate, create_initial_guess
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.options import INITIALIZATION
from pinn_runner.solvers.shooting.scales import WaveScales


def select_initial_guess(scales: WaveScales, budget: IterationBudget, device: torch.device) -> Estimate:
    """The plain initial guess, or a stationary one if that fits the first third of the frames better."""
    data, plain = scales.data, create_initial_guess(scales, device)
    if not data.is_nearly_stationary:
        return plain
    horizon = max(data.max_frame_count // 3, 4)

    def compute_error(estimate: Estimate) -> float:
        residuals = ForwardModel(estimate.discretization, horizon).compute_residuals(estimate.parameters)
        return float(np.nan_to_num(compute_masked_rms(residuals, [m[:horizon] for m in data.inlier_masks]), nan=np.inf))

    def compute_fitted_error(estimate: Estimate) -> float:
        try:
            return compute_error(fit_under_white_noise(estimate, data.inlier_masks, budget, horizon=horizon))
        except TrainingError:
            return np.inf

    candidates = [plain] if scales.initial_guesses else [plain, create_initial_guess(WaveScales(data, {}), device)]
    for name, guess in scales.initial_guesses.items():
        values = np.copysign(scales.units[name], guess) * 2 ** np.arange(
            0, INITIALIZATION.max_coefficient_octaves + 0.5, 0.5
        )
        scan = [
            create_initial_guess(WaveScales(data, scales.bounded_guesses | {name: v}), device) for v in values.tolist()
        ]
        errors = np.array([np.inf, *map(compute_error, scan), np.inf])
        minima = np.flatnonzero((errors[1:-1] <= errors[:-2]) & (errors[1:-1] < errors[2:]))
        candidates += [
            scan[n] for n in sorted(minima, key=lambda n: errors[n + 1])[: INITIALIZATION.fitted_minimum_count]
        ]
    return min(candidates, key=compute_fitted_error)
