"""The shooting solver's timed fit, and the task that gives its discretization and priors to a baseline."""

from types import SimpleNamespace
from unittest import mock

import numpy as np

from benchmarks.common import build_config
from pinn_runner.inference.nodal_function import REFERENCE_AMPLITUDE
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs.case import build_case
from pinn_runner.runs.training import solve_problem
from pinn_runner.solvers.shooting import solve

TARGET_ERROR_RATIO = 1.2
MIN_RELATIVE_VARIANCE = 1e-9  # directions of a prior with less than this fraction of its largest variance are omitted


def time_shooting_solver(overrides):
    """Return the seconds until the target error and until the posterior is complete, and the baseline's task."""
    config = build_config(*overrides, "model=propagator")
    case, trainer = build_case(config), Trainer()
    original_step, iterates = LevenbergMarquardt.step, []

    def record_step(optimizer):
        result = original_step(optimizer)
        iterates.append((trainer.seconds, optimizer.problem.discretization, optimizer.weights.numpy().copy()))
        return result

    with (
        mock.patch.object(solve, "build_solution", wraps=solve.build_solution) as build_solution,
        mock.patch.object(LevenbergMarquardt, "step", record_step),
    ):
        solve_problem(case.problem, config, trainer)
    total_seconds, fit = trainer.seconds, build_solution.call_args.args[0]
    task, final = build_task(fit, case), fit.discretization
    errors = (
        (seconds, task.compute_error(final.interpolate_parameters(discretization, parameters)[final.layout["V"]]))
        for seconds, discretization, parameters in iterates
    )
    return next(seconds for seconds, error in errors if error < task.target_error), total_seconds, task


def compute_covariance_factor(precision):
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    is_retained = eigenvalues < eigenvalues[0] / MIN_RELATIVE_VARIANCE
    return eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])


def whiten_parameters(fit):
    """Return the covariance factor of each prior, and the initial parameters in whitened coordinates.

    Each initial condition starts as the first frame, as far as its prior can represent that to within the noise.
    """
    discretization, ridge = fit.discretization, fit.likelihood.noise[0].level ** 2
    blocks = [discretization.layout["V"], *discretization.segment_blocks]
    priors = [prior for block_priors in (fit.priors.functions["V"], *fit.priors.segments) for prior in block_priors]
    initial = discretization.create_initial_parameters()[np.r_[*blocks]]
    factors = [compute_covariance_factor(prior.precision) for prior in priors]
    whitened = [
        np.linalg.solve(factor.T @ factor + ridge * np.eye(factor.shape[1]), factor.T @ values)
        for factor, values in zip(factors, np.split(initial, np.cumsum([p.size for p in priors[:-1]])), strict=True)
    ]
    return factors, np.concatenate(whitened)


def build_error_function(fit, case):
    """Return the map from the nodal values of V to its relative error where |u| is large."""
    discretization, data = fit.discretization, fit.discretization.data
    pixels = data.shots[0].frames.pixel_coordinates
    amplitude = fit._compute_max_amplitude(pixels).ravel()
    points = build_grid_points(dict(enumerate(pixels)))[amplitude > REFERENCE_AMPLITUDE * amplitude.max()]
    basis = discretization.scales.units["V"] * discretization.function_nodes.evaluate_basis(points)
    truth = case.true_potential(points)

    def compute_error(nodal_values):
        parts = nodal_values.reshape(-1, len(basis))
        error = np.array([1, 1j])[: len(parts)] @ parts @ basis - truth
        offset = error.real.mean() if data.operator.is_phase_invariant else 0
        return np.linalg.norm(error - offset) / np.linalg.norm(truth)

    return compute_error


def build_task(fit, case):
    discretization, data, grid = fit.discretization, fit.discretization.data, fit.discretization.grid
    frames, (potential,) = data.shots[0].frames, discretization.functions
    interval, interval_count = frames.times[1] - frames.times[0], len(frames.times) - 1
    steps_per_frame = int(np.ceil(interval / discretization.resolution.step - 1e-9))
    step = interval / steps_per_frame
    midpoints = frames.times[0] + step * (np.arange(steps_per_frame * interval_count) + 0.5)
    wavenumbers = np.meshgrid(*(axis.wavenumbers for axis in grid), indexing="ij")
    source = discretization.build_source(frames.times)
    source_design = source.build_design_matrix(midpoints).numpy() if source else np.zeros(0)
    covariance_factors, initial_weights = whiten_parameters(fit)
    compute_error = build_error_function(fit, case)
    arrays = {
        "covariance_factors": covariance_factors,
        "potential_basis": [matrix.numpy() for matrix in discretization._function_bases[0]],
        "envelope_basis": [np.stack(matrices) for matrices in zip(*discretization._envelope_bases, strict=True)],
        "phase_basis": [matrix.numpy() for matrix in discretization._phase_basis],
        "synthesis": [
            axis.build_synthesis_matrix(x) / axis.point_count
            for axis, x in zip(grid, frames.pixel_coordinates, strict=True)
        ],
        "half_drift": np.exp(-0.25j * step * sum(k**2 for k in wavenumbers)),
        "absorption": discretization.absorption,
        "source_shapes": source.shapes.numpy() if source else np.zeros(0),
        "source_design": source_design.reshape(interval_count, steps_per_frame, discretization.resolution.source_size),
        "observed": np.stack([shot.frames.values for shot in data.shots], 1),
    }
    return SimpleNamespace(
        arrays=arrays,
        initial_weights=initial_weights,
        step=float(step),
        noise_level=float(fit.likelihood.noise[0].level),
        potential_unit=float(discretization.scales.units["V"]),
        kerr_coefficient=float(discretization.scales.amplitude**2),
        part_count=potential.part_count,
        shot_count=len(data.shots),
        has_phase=data.operator.is_invertible,
        potential_shape=discretization.function_nodes.shape,
        initial_shape=discretization.initial_nodes.shape,
        compute_error=compute_error,
        target_error=TARGET_ERROR_RATIO * compute_error(fit.estimate.parameters[discretization.layout["V"]]),
    )
