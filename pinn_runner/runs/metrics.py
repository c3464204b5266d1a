"""Errors against the ground truth, and statistics of the PDE residual on a grid."""

import numpy as np

from pinn_runner.inference.solution import ILLUMINATION_THRESHOLD
from pinn_runner.numerics.grids import Grid
from pinn_runner.numerics.interpolation import build_interpolant

REFERENCE_AMPLITUDE = 0.2  # fraction of the peak |u| above which the undetermined constant in Re V is matched


def compute_errors(name: str, estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The relative error is omitted if `truth` is identically zero."""
    error, truth_norm = np.abs(estimate - truth), float(np.linalg.norm(truth))
    relative = {f"{name}_rel_l2": float(np.linalg.norm(error)) / truth_norm} if truth_norm else {}
    return {f"{name}_linf": float(error.max()), **relative, f"{name}_mse": float(np.mean(error**2))}


def find_illuminated_points(
    positions: np.ndarray, grid: Grid, u: np.ndarray, threshold: float = ILLUMINATION_THRESHOLD
) -> np.ndarray:
    """The mask of `positions` [points, transverse axes] at which |u| exceeds `threshold` of its peak at some time."""
    axis_coordinates = list(grid.values())[: positions.shape[1]]
    max_amplitude = np.abs(u).reshape(*u.shape[: len(axis_coordinates)], -1).max(axis=-1)
    return build_interpolant(axis_coordinates, max_amplitude, 1)(positions) > threshold * max_amplitude.max()


def align_frame_phases(truth: np.ndarray, u: np.ndarray, transverse_axis_count: int) -> np.ndarray:
    """`truth`, with each frame multiplied by the phase factor that minimizes its distance from `u`."""
    overlap = np.sum(u * truth.conj(), axis=tuple(range(transverse_axis_count)), keepdims=True)
    return truth * np.exp(1j * np.angle(overlap))


def compute_amplitude_and_phase_errors(estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The phase difference is wrapped; otherwise single points across ±π would dominate it."""
    return {
        "amplitude_mse": float(np.mean((np.abs(estimate) - np.abs(truth)) ** 2)),
        "phase_mse": float(np.mean(np.angle(estimate * truth.conj()) ** 2)),
    }


def compute_wavefield_errors(estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return compute_amplitude_and_phase_errors(estimate, truth) | {
        "amplitude_mean_error": float(abs(np.abs(estimate).mean() - np.abs(truth).mean())),
        "energy_error": float(abs(np.mean(np.abs(estimate) ** 2) - np.mean(np.abs(truth) ** 2))),
    }


def compute_residual_statistics(
    residual: np.ndarray, u: np.ndarray, axis_coordinates: list[np.ndarray]
) -> dict[str, float]:
    """`residual` and `u` are given on the tensor grid of `axis_coordinates`."""

    def compute_gradient_norm(values: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.gradient(values, *axis_coordinates), axis=0)

    magnitude, amplitude_gradient = np.abs(residual).ravel(), compute_gradient_norm(np.abs(u)).ravel()
    statistics = {
        "residual_mean": float(magnitude.mean()),
        "residual_std": float(magnitude.std()),
        "residual_gradient_mean": float(compute_gradient_norm(residual).mean()),
    }
    if magnitude.std() and amplitude_gradient.std():
        statistics["residual_gradient_correlation"] = float(np.corrcoef(magnitude, amplitude_gradient)[0, 1])
    return statistics
