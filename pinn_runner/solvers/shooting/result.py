"""From a fit and its posterior to the `Solution`."""

from dataclasses import replace

import numpy as np
import torch

from pinn_runner.inference.nodal_function import REFERENCE_AMPLITUDE
from pinn_runner.inference.posterior import Posterior
from pinn_runner.inference.solution import Solution
from pinn_runner.integrators.integrator import BoundarySource
from pinn_runner.observations.imaging import PHASE
from pinn_runner.solvers.shooting import messages, metrics
from pinn_runner.solvers.shooting.discretization import Discretization
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.fitted import FittedPropagator, FittedSegment, SplineFunction
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import DIFFUSE


def build_solution(fit: Fit, posterior: Posterior, fit_warnings: list[str], validation_indices: np.ndarray) -> Solution:
    discretization, data, scales = fit.discretization, fit.discretization.data, fit.discretization.scales
    uncertainty = posterior.to_uncertainty({name: scales.units[name] for name in scales.initial_guesses})
    model, warnings, notes, offsets = _build_model(fit, posterior.mean), list(posterior.warnings), posterior.notes, {}
    for function in posterior.model.functions:
        name, points, spline = function.name, function.find_reference_points(), model.functions[function.name]
        mean = float(spline.evaluate(points).real.mean())
        if not data.operator.is_phase_invariant and fit.priors.structure.frames[PHASE] != DIFFUSE:
            warnings += messages.check_aliasing(scales, name, mean)
            continue
        model.functions[name] = spline._replace(values=spline.values - mean)
        uncertainty.functions[name] = uncertainty.functions[name].subtract_mean(points)
        offsets[name] = -float(
            _build_functions(discretization, fit.estimate.parameters)[name].evaluate(points).real.mean()
        )
        notes.append(
            f"these data cannot see a constant in Re {name}, so Re {name} and its credible interval are relative to "
            f"its mean where |u| exceeds {REFERENCE_AMPLITUDE:.0%} of its peak and is well above the noise"
        )
    if not any(warning.startswith(messages.MODEL_ERROR_WARNING) for warning in fit_warnings):
        notes += messages.describe_instrument(fit)  # otherwise they would describe the model's error
    held_out_error, optimism = metrics.compute_held_out_error(fit, validation_indices)
    first_shot = slice(sum(segment.shot == 0 for segment in data.segments))
    stacks = fit.predictions, [-whitened for whitened in fit.linearization.evaluation.whitened], fit.masks
    return Solution(
        replace(model, frequency_shift=scales.compute_frequency_shift(model.coefficients, offsets))
        if offsets
        else model,
        metrics.compute_losses(fit),
        uncertainty,
        metrics=metrics.compute_fit_statistics(fit)
        | metrics.estimate_instrument(fit, posterior)
        | {"held_out_rel_l2": held_out_error},
        selected_settings=_list_settings(fit),
        warnings=warnings + fit_warnings,
        notes=notes,
        relative_functions=tuple(offsets),
        arrays=build_figure_arrays(data, *(np.concatenate(stack[first_shot]) for stack in stacks)),
        predictions=data.to_recorded_units(np.concatenate(fit.predictions, axis=None)[data.cell_indices]),
        optimism=optimism,
    )


def build_figure_arrays(
    data: PreprocessedProblem, predicted: np.ndarray, whitened: np.ndarray, is_used: np.ndarray
) -> dict[str, np.ndarray]:
    """For reference.npz: the first shot's frames, with the evolution coordinate last."""
    frames = data.shots[0].frames
    stacks = {
        "measured": np.where(frames.weight > 0, data.to_recorded_units(frames.values), np.nan),
        "predicted": data.to_recorded_units(predicted),
        "whitened": np.where(is_used, whitened, np.nan),
        "outliers": (frames.weight > 0) & ~is_used,
    }
    axes = zip(data.equation.axes, (*frames.pixel_coordinates, frames.times), strict=True)
    return {name: np.moveaxis(stack, 0, -1) for name, stack in stacks.items()} | {f"measured_{a}": x for a, x in axes}


def _list_settings(fit: Fit) -> dict[str, object]:
    """Under the keys that run.json documents."""
    discretization, resolution = fit.discretization, fit.discretization.resolution
    return {
        "grid": [axis.point_count for axis in discretization.refined.grid],
        "legs": len(discretization.data.segments),
        "step": float(fit.reference.step),
        "padding": [float(width) for width in resolution.layer_widths or ()],
        "inflow_functions": int(resolution.source_size),
        "potential_nodes": list(discretization.function_nodes.shape) if discretization.functions else [],
        "first_frame_nodes": list(discretization.initial_nodes.shape),
        "integration_error_over_noise": float(fit.reference.error),
    }


def _build_functions(discretization: Discretization, parameters: np.ndarray) -> dict[str, SplineFunction]:
    splines = {}
    for function in discretization.functions:
        parts = parameters[discretization.layout[function.name]].reshape(function.part_count, -1)
        values = discretization.scales.units[function.name] * np.array([1, 1j])[: len(parts)] @ parts
        splines[function.name] = SplineFunction(discretization.function_nodes, values, function.is_pt_symmetric)
    return splines


def _build_model(fit: Fit, posterior_mean: np.ndarray) -> FittedPropagator:
    """u stays at the fit's optimum: the step from there to the posterior mean is linear, and the wave is not."""
    discretization, segments = fit.discretization.refined, []
    for index, segment in enumerate(discretization.data.segments):
        inputs = discretization.build_inputs(torch.tensor(fit.estimate.parameters, device=discretization.device), index)
        fitted = FittedSegment(segment.shot, float(segment.frames.times[0]), inputs.initial_condition.cpu())
        if (source := discretization.build_source(segment.frames.times)) and inputs.source_coefficients is not None:
            fitted = fitted._replace(
                source=BoundarySource(source.shapes.cpu(), source.knots),
                source_coefficients=inputs.source_coefficients.cpu(),
            )
        segments.append(fitted)
    unknowns = discretization.layout.get_indices(
        [*discretization.data.equation.function_names, *discretization.scales.initial_guesses]
    )
    return FittedPropagator(
        discretization.data.equation,
        discretization.grid,
        float(fit.reference.step),
        discretization.absorption,
        {name: value.cpu() for name, value in inputs.values.items() if name not in discretization.scales.perturbations},
        segments,
        len(unknowns) + sum(block.stop - block.start for block in discretization.segment_blocks),
        discretization.get_coefficients(posterior_mean),
        _build_functions(discretization, posterior_mean),
    )
