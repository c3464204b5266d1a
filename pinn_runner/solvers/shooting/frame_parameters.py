"""Selects by the evidence whether each frame has its own phase, gain, offset or shift, and under which prior."""

from functools import partial

import numpy as np
from scipy.linalg import null_space

from pinn_runner.inference.likelihood import compute_cholesky, compute_log_determinant, solve_lower
from pinn_runner.observations.imaging import PHASE
from pinn_runner.solvers.shooting.estimate import Estimate
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.likelihood import Linearization
from pinn_runner.solvers.shooting.normal_equations import BlockNormalEquations
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, PRIORS
from pinn_runner.solvers.shooting.priors import (
    DIFFUSE,
    FIXED,
    FrameParameterPrior,
    FramePriors,
    Priors,
    get_frame_switches,
)

_CANDIDATES = [FrameParameterPrior(2.0**power, is_walk) for power in range(-11, 4) for is_walk in (False, True)]


def find_varying_kinds(estimate: Estimate) -> set[int]:
    """The kinds of frame parameter that explain much of the residual, and would pass for correlated noise."""
    discretization, forward = estimate.discretization, ForwardModel(estimate.discretization)
    parameters = forward.to_tensor(estimate.parameters)
    explained = np.zeros(discretization.frame_kind_count)
    total = 0.0
    modes = forward.compute_modes(parameters)
    for n, residual in enumerate(forward.compute_residuals(estimate.parameters, modes)):
        imaging, weight = forward.imaging[n], discretization.data.inlier_masks[n] * forward.frames[n].weight
        columns = imaging.compute_frame_jacobian(modes[n], *forward.get_imaging_parameters(parameters, n)).cpu().numpy()
        columns = (columns * weight).reshape(*columns.shape[:2], -1)
        residual = (residual * weight).reshape(len(weight), -1)
        explained += np.sum(np.vecdot(columns, residual).real ** 2 / np.vecdot(columns, columns).real.clip(1e-300), 1)
        total += max(np.sum(np.abs(residual) ** 2), ERROR_FLOOR**2 * residual.size)
    if explained.sum() <= PRIORS.frame_power_fraction * total:
        return set()
    return set(np.flatnonzero(explained > PRIORS.frame_power_fraction * explained.max()).tolist())


def fit_frame_priors(linearization: Linearization, priors: Priors, may_release: bool) -> FramePriors:
    """Unless `may_release`, a kind that is fixed stays fixed."""
    discretization, fitted = priors.discretization, list(priors.structure.frames)
    part_count = max((function.part_count for function in discretization.functions), default=0)
    for kind, switch in enumerate(get_frame_switches(discretization.data)):
        if switch is False or (fitted[kind] == FIXED and not may_release):
            continue
        fitted[kind] = DIFFUSE
        equations = BlockNormalEquations(linearization, priors.replace_structure(frames=tuple(fitted)))
        optimum, estimates = linearization.evaluation.parameters - equations.solve(equations.gradient), []
        for index, segment in enumerate(discretization.data.segments):
            times = segment.frames.times[: PRIORS.max_tested_frames]
            selection = kind * len(segment.frames.times) + np.arange(len(times))
            values = optimum[discretization.frame_blocks[index]][selection]
            covariance = equations.compute_frame_covariance(index, selection)
            # Condition on a sum of zero: what all frames share belongs to the initial condition.
            gain = covariance.sum(1) / covariance.sum()
            values, covariance = values - gain * values.sum(), covariance - np.outer(gain, covariance.sum(1))
            # A linear trend in phase or gain is a constant in the potential's real or imaginary part.
            contrasts = null_space(np.vander(times - times[0], 2 if kind < part_count else 1).T).T
            estimates.append((values, covariance, contrasts))
        compute_evidence = partial(_compute_log_evidence, estimates)
        best = max(_CANDIDATES, key=compute_evidence)
        if compute_evidence(best) < compute_evidence(FIXED) + PRIORS.frame_evidence_margin:
            best = FrameParameterPrior(PRIORS.frame_stds[PHASE]) if switch else FIXED
        fitted[kind] = DIFFUSE if kind == PHASE and (switch or best.std > PRIORS.max_unwrappable_phase_std) else best
    return tuple(fitted)


def _compute_log_evidence(
    estimates: list[tuple[np.ndarray, np.ndarray, np.ndarray]], prior: FrameParameterPrior
) -> float:
    """From each segment's values, their covariance, and the contrasts among them that are evidence of variation."""
    total = 0.0
    for values, covariance, contrasts in estimates:
        lower = compute_cholesky(contrasts @ (covariance + prior.compute_covariance(len(values))) @ contrasts.T)
        total -= (np.sum(solve_lower(lower, contrasts @ values) ** 2) + compute_log_determinant(lower)) / 2
    return total


def unwrap_phases(estimate: Estimate) -> np.ndarray:
    """The parameters, with multiples of 2π added so that each frame's phase continues the trend of the earlier ones."""
    parameters = estimate.parameters.copy()
    for index, segment in enumerate(estimate.discretization.data.segments):
        phases, times = estimate.discretization.get_frame_parameters(parameters, index)[PHASE], segment.frames.times
        for n in range(1, len(times)):
            rate = (phases[n - 1] - phases[0]) / (times[n - 1] - times[0]) if n > 1 else 0.0
            expected = phases[n - 1] + rate * (times[n] - times[n - 1])
            phases[n] -= 2 * np.pi * np.round((phases[n] - expected) / (2 * np.pi))
    return parameters
