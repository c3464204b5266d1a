"""From a through-focus fit to the `Solution`, with its metrics, warnings and notes."""

import numpy as np
import torch

from pinn_runner.inference.solution import EPOCH_LIMIT_WARNING, Solution
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.solvers.shooting.fitted import FittedPropagator, FittedSegment
from pinn_runner.solvers.shooting.result import build_figure_arrays
from pinn_runner.solvers.shooting.through_focus import messages
from pinn_runner.solvers.shooting.through_focus.checks import HeldOutError
from pinn_runner.solvers.shooting.through_focus.fit import StackFit, to_array
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background
from pinn_runner.solvers.shooting.through_focus.model import LOG_GAIN, SHIFTS
from pinn_runner.solvers.shooting.through_focus.options import REFINEMENT


def build_solution(fit: StackFit, held_out: HeldOutError, is_exhausted: bool) -> Solution:
    data, model, frames = fit.data, _build_model(fit), to_array(fit.parameters.frames)
    warnings = [EPOCH_LIMIT_WARNING] if is_exhausted else messages.build_warnings(fit, held_out)
    whitened = -fit.residual * fit.white_noise.weight / fit.white_noise.level
    arrays = {
        "fixed_pattern": fit.pattern,
        "frame_gain": np.exp(frames[:, LOG_GAIN]),
        "frame_shift": frames[:, SHIFTS] * data.pixel_sizes,
        "frame_background": data.to_recorded_units(fit.backgrounds.ravel()),
    }
    return Solution(
        model,
        dict.fromkeys(("data", "total"), fit.diagnostics.rms**2),
        metrics=_compute_metrics(fit) | {"held_out_rel_l2": held_out.relative_l2},
        selected_settings={
            "grid": [axis.point_count for axis in model.grid],
            "sharpest_plane": model.segments[0].start_time,
        },
        warnings=warnings,
        notes=messages.build_notes(fit),
        arrays=build_figure_arrays(data, fit.predictions, whitened, fit.noise.is_used) | arrays,
        predictions=data.to_recorded_units(fit.predictions.ravel()[data.cell_indices]),
    )


def _compute_metrics(fit: StackFit) -> dict[str, float | str]:
    data, diagnostics, chi2 = fit.data, fit.diagnostics, fit.chi2_reduced
    if fit.noise.is_correlated and not messages.find_model_error(fit):
        chi2 = float(np.sum(fit.noise.whiten(fit.residual) ** 2) / np.count_nonzero(fit.noise.is_used))
    metrics: dict[str, float | str] = {
        "noise_estimate": data.peak * max(diagnostics.rms, REFINEMENT.error_floor),
        "noise_estimate_kind": "none" if fit.noise.level <= REFINEMENT.error_floor else fit.white_noise.kind,
        "propagation_rel_l2": diagnostics.relative_rms,
        "chi2_reduced": chi2,
        "unexplained_contrast": diagnostics.rms / fit.contrast,
        "outliers": fit.outlier_count,
    }
    if fit.background_kind is not Background.FIXED:
        metrics["background"] = float(data.to_recorded_units(fit.backgrounds).mean())
    return metrics


def _build_model(fit: StackFit) -> FittedPropagator:
    model, field = fit.model, fit.parameters.field[0].cpu().to(torch.complex128)
    coefficients = {name: value.item() for name, value in model.get_coefficients(fit.parameters.coefficients).items()}
    values = coefficients | {AMPLITUDE: model.scales.amplitude}
    return FittedPropagator(
        fit.data.equation,
        model.grid,
        np.inf,
        np.zeros(()),
        {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()},
        [FittedSegment(0, float(fit.frames.times[model.reference_plane]), field)],
        2 * field.numel(),
        coefficients,
    )
