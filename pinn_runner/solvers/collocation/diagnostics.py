"""The warnings for a fit that assumes a smooth field and independent noise."""

from typing import Any

import numpy as np

from pinn_runner.inference.diagnostics import find_instrument_fault
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import USE_PROPAGATOR, build_fit_warnings
from pinn_runner.integrators.splitting import check_integrator_support

_MAX_RELATIVE_ERROR = 0.1  # heuristic: an error of this size beyond the noise matters for any use of the result


def build_warnings(
    problem: Problem,
    field_values: np.ndarray,
    metrics: dict[str, Any],
    remaining_epochs: int,
    solver_warnings: list[str],
) -> list[str]:
    """A fault of the instrument explains the other warnings, and so replaces them."""
    warnings = build_fit_warnings(metrics, remaining_epochs) + solver_warnings
    if remaining_epochs <= 0:
        return warnings
    warnings = warnings or _check_validation_errors(problem, field_values, metrics)
    if not (fault := find_instrument_fault(problem, field_values, bool(warnings))):
        return warnings
    warning = f"{fault}, which this model cannot handle, so do not trust the result"
    if problem.equation is None:
        return [f"{warning}: state the equation and {USE_PROPAGATOR}"]
    return [warning if check_integrator_support(problem.equation) else f"{warning}: {USE_PROPAGATOR}"]


def _check_validation_errors(problem: Problem, field_values: np.ndarray, metrics: dict[str, Any]) -> list[str]:
    noise = np.linalg.norm(problem.compute_residual(field_values)) / np.linalg.norm(problem.dataset.values)
    for metric, subject in (("held_out", "the fit"), ("propagation", "solved forward from its first frame, the fit")):
        if (error := metrics.get(f"{metric}_rel_l2", 0.0)) > np.hypot(_MAX_RELATIVE_ERROR, 1.5 * noise):
            return [
                f"{subject} misses the held-out samples by {100 * error:.0f} %, far more than the noise: they are too "
                "sparse to resolve the wave and its phase, or the wave is unstable. Do not trust the result"
            ]
    return []
