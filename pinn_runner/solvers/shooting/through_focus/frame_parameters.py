"""Which gains, shifts and backgrounds the planes may have, and which of their combinations belong to the field.

A common gain or shift is the field's own. So is a shift in proportion to z: it gives the same images as a tilt.
"""

from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from pinn_runner.solvers.shooting.through_focus.model import (
    SHIFTS,
    FocusParameters,
    ThroughFocusModel,
)
from pinn_runner.solvers.shooting.through_focus.options import INITIALIZATION


class Background(Enum):
    FIXED = auto()
    CONSTANT = auto()
    PER_FRAME = auto()


def _build_trend_regression(model: ThroughFocusModel) -> tuple[Tensor, Tensor]:
    """The basis [planes, 2] of a constant and of z over its range, and the matrix that fits it to the shifts.

    A plane with little contrast, such as a phase object's in focus, cannot be registered, and so has little weight.
    """
    distances, variances = model.distances, model.scales.data.shots[0].filled_values.var((1, 2)) + 1e-300
    basis = torch.stack([torch.ones_like(distances), distances / _get_z_range(model)], 1)
    weights = basis.new_tensor((variances / np.median(variances) / INITIALIZATION.min_registered_variance).clip(max=1))
    return basis, (weights[:, None] * basis).pinverse() * weights


def _get_z_range(model: ThroughFocusModel) -> float:
    return float(model.distances[-1] - model.distances[0]) or 1.0


def build_frame_projectors(model: ThroughFocusModel, background: Background, allows_trend: bool) -> Tensor:
    """For `Objective.frame_projectors`. With `allows_trend` the shifts may stand in for the field's tilt."""
    instrument, (basis, estimator) = model.scales.data.instrument, _build_trend_regression(model)
    identity = torch.eye(len(basis)).to(basis)
    mean, trend, zero = torch.full_like(identity, 1 / len(basis)), basis @ estimator, 0 * identity
    gain = zero if instrument.frame_gain is False else identity - mean
    shift = zero if instrument.frame_shift is False else identity - trend
    if allows_trend:
        shift = shift + trend
    backgrounds = {Background.FIXED: zero, Background.CONSTANT: mean, Background.PER_FRAME: identity}
    return torch.stack([gain, shift, shift, backgrounds[background]])


def compute_dispersion_matrix(model: ThroughFocusModel, coefficients: Tensor) -> np.ndarray:
    """∂²ω/∂k∂k at k = 0, in pixels: times a wavevector it is that wave's drift for each unit of z."""
    frequency = -model.compute_rate(coefficients).imag.roll((1, 1), (0, 1))[:3, :3].double().cpu().numpy()
    steps = np.array([2 * np.pi / axis.point_count for axis in model.grid])
    mixed = (frequency[2, 2] + frequency[0, 0] - frequency[0, 2] - frequency[2, 0]) / 4
    along_rows, along_columns = np.diff(frequency[:, 1], 2)[0], np.diff(frequency[1], 2)[0]
    return np.array([[along_rows, mixed], [mixed, along_columns]]) / np.outer(steps, steps)


def absorb_frame_trends(model: ThroughFocusModel, parameters: FocusParameters) -> FocusParameters:
    """Move the mean shift and the shifts' linear trend into the field."""
    (basis, estimator), frames = _build_trend_regression(model), parameters.frames.clone()
    offset, slope = estimator @ frames[:, SHIFTS]
    frames[:, SHIFTS] -= offset + basis[:, 1:] * slope
    rows, columns = model.compute_shift_factors(offset)
    field = torch.fft.ifft2(torch.fft.fft2(parameters.field) * rows * columns)
    drift = (slope / _get_z_range(model)).cpu().numpy()
    wavevector = np.linalg.pinv(compute_dispersion_matrix(model, parameters.coefficients), 1e-4) @ drift
    return parameters._replace(field=field * build_plane_wave(model, wavevector), frames=frames)


def build_plane_wave(model: ThroughFocusModel, wavevector: np.ndarray) -> Tensor:
    """exp(ik·x) within the frame. It must be periodic, so the padding unwinds what exceeds a whole number of cycles."""
    phases = []
    for k, axis, count in zip(wavevector, model.grid, model.shape, strict=True):
        index, excess = np.arange(axis.point_count), np.angle(np.exp(1j * k * axis.point_count))
        depth = ((index - count + 1) / (axis.point_count - count + 1)).clip(0)
        phases.append(k * index - excess * (depth - np.sin(2 * np.pi * depth) / (2 * np.pi)))
    return torch.exp(1j * model.distances.new_tensor(np.add.outer(*phases)))


def compute_mean_wavevector(model: ThroughFocusModel, field: Tensor) -> np.ndarray:
    """The tilt of `field` [grid...] within the frame, in radians per pixel."""
    window = field[: model.shape[0], : model.shape[1]]
    overlaps = (window[1:] * window[:-1].conj()).sum(), (window[:, 1:] * window[:, :-1].conj()).sum()
    return torch.stack(overlaps).angle().double().cpu().numpy()


def compute_drift(model: ThroughFocusModel, parameters: FocusParameters) -> np.ndarray:
    """The distance in pixels along each axis by which the field's tilt moves it from the first plane to the last."""
    wavevector = compute_mean_wavevector(model, parameters.field[0])
    return compute_dispersion_matrix(model, parameters.coefficients) @ wavevector * _get_z_range(model)
