"""Checks of a fit against the time evolution that its own equation implies. They need no reference solution."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import make_interp_spline

from pinn_runner.inference.regression_spline import SPLINE_DEGREE
from pinn_runner.inference.solution import USE_PROPAGATOR
from pinn_runner.integrators.integrator import BoundarySource, Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.splitting import check_integrator_support, compute_plane_wave_rate, split_equation
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.interpolation import build_interpolant
from pinn_runner.numerics.periodic import PeriodicAxis, find_fast_fft_size, to_points
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit


@dataclass(frozen=True)
class _PropagationOptions:
    """All are heuristic, and trade the accuracy of the metric against its cost."""

    # The solution relaxes toward the fit in a layer of this fraction of the domain on both sides of each boundary.
    layer_fraction: float = 0.1
    relaxation: float = 0.5  # in one step, at the boundary and beyond
    max_step_count: int = 20_000
    negligible_error: float = 1e-3  # the step is not refined below this


_OPTIONS = _PropagationOptions()


def check_phase_aliasing(context: CollocationContext, fit: CollocationFit) -> list[str]:
    """Frames determine the phase only modulo 2π, so they cannot distinguish potentials that differ by 2π / Δt."""
    equation, points = context.problem.equation, context.problem.dataset.points
    if equation is None or not equation.functions or check_integrator_support(equation):
        return []
    brightest, splitting = points[np.argsort(np.abs(fit.field_values))[-100:]], split_equation(equation)
    known = dict(zip(equation.axes, brightest.T, strict=True)) | fit.model.coefficients
    fitted = {name: fit.model.evaluate_function(name, brightest[:, :-1]) for name in equation.function_names}
    with_functions, without = (
        compute_plane_wave_rate(
            splitting, splitting.terms, known | functions, context.scales.amplitude, [0] * len(equation.transverse_axes)
        )
        for functions in (fitted, dict.fromkeys(fitted, 0.0))
    )
    phase_advance = abs(np.mean((with_functions - without).imag)) * np.diff(np.unique(points[:, -1])).min()
    name = " + ".join(fitted)
    if not phase_advance > np.pi:
        return []
    return [
        f"Re {name} turns the phase by {phase_advance:.1f} rad between frames, so a {name} whose phase advance is "
        "smaller by a multiple of 2π fits as well: the frames are too far apart for this model. Add frames, or "
        f"{USE_PROPAGATOR}"
    ]


def compute_propagation_error(context: CollocationContext, fit: CollocationFit) -> float | None:
    """The relative ℓ2 error on the validation samples of the equation's solution from the fit's initial condition.

    `None` if the integrator does not support the equation, or would need too many steps.
    """
    problem, model, validation_set = context.problem, fit.model, context.validation_set
    if problem.equation is None or len(problem.domain) > 2 or check_integrator_support(problem.equation):
        return None
    (low, start), (high, end) = problem.bounds
    x_count, time_count = np.array(context.statistics.regression_spline.intervals) + SPLINE_DEGREE
    layer = _OPTIONS.layer_fraction * (high - low)
    axis = PeriodicAxis(low - layer, high - low + 2 * layer, find_fast_fft_size(max(96, 2.5 * x_count)))
    x, times = axis.points, np.linspace(start, end, max(41, 3 * time_count))
    clipped = x.clip(low, high)
    nearest, mirrored = (
        model.evaluate_field(build_grid_points({"x": positions, "t": times})).reshape(len(x), -1)
        for positions in (clipped, 2 * clipped - x)
    )
    # Odd reflection about the boundary values extends the fit with a continuous slope, and a taper makes it periodic.
    extended = (2 * nearest - mirrored) * np.cos(np.pi / 2 * ((x - clipped) / layer) ** 2)[:, None] ** 2
    profile = (1 - np.minimum(x - low, high - x) / layer).clip(0, 1) ** 3
    sources = make_interp_spline(times, extended[profile > 0].T, 3)
    values = model.coefficients | {f.name: model.evaluate_function(f.name, clipped[:, None]) for f in problem.functions}
    tensors = {name: torch.tensor(np.asarray(value)) for name, value in values.items()}
    inputs = IntegratorInputs(torch.tensor(extended[:, 0]), tensors, torch.tensor(sources.c.T))
    # A solution that is as accurate as the fit needs no smaller step.
    target = max(
        1.03 * context.validate_fit(fit).validation_error ** 0.5 / validation_set.rms, _OPTIONS.negligible_error
    )
    previous_error, step_count = np.nan, 4 * (len(times) - 1)
    while step_count <= _OPTIONS.max_step_count:
        step = (end - start) / step_count
        rate = _OPTIONS.relaxation / step * profile
        source = BoundarySource(torch.tensor(np.diag(rate + 0j)[profile > 0]), sources.t)
        schedule = build_schedule(times, step, 2)
        integrator = Integrator(split_equation(problem.equation), (axis,), schedule, torch.device("cpu"), rate, source)
        solution, error = to_points(integrator.compute_frames(inputs), 1).numpy().T, np.nan
        if np.isfinite(solution).all():
            residual = problem.compute_residual(
                build_interpolant([x, times], solution, 5)(validation_set.points), validation_set
            )
            error = float(np.linalg.norm(residual) / np.linalg.norm(validation_set.values))
        if error < target or abs(error - previous_error) < 0.1 * error:
            return error
        previous_error, step_count = error, 3 * step_count
    return None
