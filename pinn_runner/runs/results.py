"""Scores a solution and writes its tables and arrays. Only it and monitoring/ see a model and the truth."""

from pathlib import Path

import numpy as np
import torch

from pinn_runner.equations.config_parser import FIELD_NAME, POTENTIAL_NAME
from pinn_runner.equations.finite_differences import GridResidual
from pinn_runner.errors import TrainingError
from pinn_runner.inference.solution import Solution
from pinn_runner.inference.solver_spec import evaluate_named_fields
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.optimizers.history import LOSS_KEYS
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs import metrics
from pinn_runner.runs.case import Case
from pinn_runner.runs.monitoring.errors import select_errors
from pinn_runner.storage import records

Arrays = dict[str, np.ndarray]

_SINGLE_PRECISION = {np.dtype(float): np.float32, np.dtype(complex): np.complex64}


def save_results(output_directory: Path, case: Case, solution: Solution, trainer: Trainer) -> records.Row:
    """Returns the metrics."""
    seconds = trainer.seconds
    config, model, dataset = case.config, solution.model, case.problem.dataset
    coordinates = case.grid if dataset.shot is None else case.grid | {"shot": dataset.labels}
    shape, points = list(map(len, coordinates.values())), build_grid_points(case.grid)
    fields = {
        name: values.reshape(shape) for name, values in evaluate_named_fields(model, case.problem, points).items()
    }
    if not all(np.isfinite(values).all() for values in fields.values()) or not np.isfinite(solution.losses["total"]):
        raise TrainingError("the field or the loss is not finite after the last step")
    row: records.Row = {
        "equation": config.equation.name,
        "model": solution.selected_settings.get("model", config.model.name),
        "recipe": config.recipe.name,
        "noise": config.noise.level,
        "seed": config.seed,
        "parameters": model.parameter_counts[0],
        "parameters_dense": model.parameter_counts[1],
        "epochs": trainer.epoch,
        "train_seconds": seconds,
    }
    reference = _build_reference_arrays(case, solution)
    for name, evaluate_truth in case.true_fields.items():
        truth = evaluate_truth(points).reshape(shape)
        if config.task == "stationary":
            truth = metrics.align_frame_phases(truth, fields[name], len(case.grid))
        elif solution.relative_functions or case.problem.operator.is_phase_invariant:
            truth = metrics.align_frame_phases(truth, fields[name], len(case.grid) - 1)
        reference[f"{name}_true"] = truth
    if case.problem.functions:
        row |= _save_and_score_potential(output_directory, case, solution, reference)
    elif len(dataset):
        row |= _score_wavefield(case, solution, fields[FIELD_NAME], reference)
        row |= {"grid": shape[0], "minutes": seconds / 60, "seconds_per_epoch": seconds / max(trainer.epoch, 1)}
    for name in case.true_fields:
        row |= metrics.compute_errors(name, fields[name], reference[f"{name}_true"])
    if config.noise.level and not case.true_fields:
        for name, values in (("file_mse", solution.predict_samples(case.problem)), ("input_file_mse", dataset.values)):
            row[name] = float(np.mean(np.abs(values - case.values_before_noise) ** 2))
    for name, value in model.coefficients.items():
        row[f"coefficient_{name}"] = value
        if solution.uncertainty:
            row[f"coefficient_{name}_std"] = solution.uncertainty.coefficient_std[name]
    row |= solution.metrics | {f"loss_{name}": value for name, value in solution.losses.items() if name in LOSS_KEYS}
    records.write_arrays(output_directory / "field.npz", coordinates | fields)
    if solution.spectrum:
        records.write_columns(output_directory / records.SPECTRUM_FILE, solution.spectrum)
    records.write_arrays(output_directory / "reference.npz", reference)
    records.write_csv(output_directory / "metrics.csv", [row])
    return row


def _build_reference_arrays(case: Case, solution: Solution) -> Arrays:
    dataset, reference = case.problem.dataset, dict(solution.arrays)
    if not len(dataset):
        return reference
    for name in reference.keys() & {"measured", "predicted", "whitened"}:  # these are only plotted
        reference[name] = reference[name].astype(_SINGLE_PRECISION.get(reference[name].dtype, reference[name].dtype))
    # For an image stack, the coordinates of every pixel would be most of the run directory.
    if "measured" not in reference or len(dataset.axes) == 2:
        reference |= {"points": dataset.points, "observed": dataset.values}
        reference |= {} if dataset.shot is None else {"shot": dataset.shot}
    if case.grid is dataset.grid and case.problem.operator.is_invertible:
        reference["u_observed"] = dataset.to_grid_array()
    return reference


def _save_and_score_potential(
    output_directory: Path, case: Case, solution: Solution, reference: Arrays
) -> dict[str, float]:
    """Write potential.csv, and add any `v_true` to `reference`."""
    positions = build_grid_points(case.potential_grid)
    potential = solution.model.evaluate_function(POTENTIAL_NAME, positions) + 0j
    columns = dict(zip(case.potential_grid, positions.T, strict=True))
    columns |= {"v_re": potential.real, "v_im": potential.imag}
    if solution.uncertainty and (uncertainty := solution.uncertainty.functions.get(POTENTIAL_NAME)):
        columns["v_re_std"], columns["v_im_std"] = uncertainty.compute_std_on_grid(case.potential_grid)
    records.write_columns(output_directory / "potential.csv", columns)
    if case.true_potential is None:
        return {}
    truth = reference["v_true"] = case.true_potential(positions)
    if POTENTIAL_NAME in solution.relative_functions:
        mask = metrics.find_illuminated_points(positions, case.grid, reference["u_true"], metrics.REFERENCE_AMPLITUDE)
        offset = (potential - truth).real[mask].mean()
        potential, reference["v_true"] = potential - offset, truth + offset
    scores = metrics.compute_errors("v_re", potential.real, truth.real)
    scores |= metrics.compute_errors("v_im", potential.imag, truth.imag)
    scores |= select_errors(metrics.compute_errors("v", potential, truth))
    mask = metrics.find_illuminated_points(positions, case.grid, reference["u_true"])
    if (error := metrics.compute_errors("v", potential[mask], truth[mask]).get("v_rel_l2")) is not None:
        scores["v_rel_l2_lit"] = error
    return scores


def _score_wavefield(case: Case, solution: Solution, u: np.ndarray, reference: Arrays) -> dict[str, float]:
    """Also add any `residual` to `reference`."""
    scores: dict[str, float] = {}
    dataset = case.problem.dataset
    if case.true_u is not None:
        scores |= metrics.compute_wavefield_errors(u, reference["u_true"])
        if case.problem.operator.is_invertible:
            truth = case.true_u(dataset.points[: len(dataset) // dataset.shot_count]).T.ravel()
            input_errors = metrics.compute_amplitude_and_phase_errors(dataset.values, truth)
            scores |= {f"input_{name}": value for name, value in input_errors.items()}
    # An integrated field satisfies its equation, so finite differences would show only their truncation error.
    if case.problem.equation is not None and min(u.shape) >= 4 and "predicted" not in solution.arrays:
        parts = torch.from_numpy(np.stack([u.real, u.imag])).double()
        operator = GridResidual(case.problem.equation, case.grid, parts, solution.model.coefficients)
        residual = torch.complex(*operator(parts)).numpy()
        scores |= metrics.compute_residual_statistics(residual, u[operator.interior], operator.axis_coordinates)
        reference["residual"] = np.full_like(u, np.nan)
        reference["residual"][operator.interior] = residual
    return scores | {"cubic_term_mean": float(np.mean(np.abs(u) ** 3))}
