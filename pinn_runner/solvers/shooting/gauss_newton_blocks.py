"""One segment's Gauss–Newton matrix JᵀJ, accumulated as the tangents are computed.

It is an integral of smooth functions over the window, so where the pixels are finer than the solver's grid it is taken
by a quadrature on fewer points. The gradient always uses every pixel.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, sparse
from torch import Tensor

from pinn_runner.numerics.linalg import compute_gram
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.periodic import contract_axes
from pinn_runner.observations.noise_model import MAX_AUTOREGRESSION_ORDER, NoiseModel
from pinn_runner.solvers.shooting.discretization import Discretization
from pinn_runner.solvers.shooting.forward_model import ForwardModel


class GaussNewtonBlocks(NamedTuple):
    dense: np.ndarray  # among the shared parameters and the segment's
    coupling: np.ndarray  # [frame parameters, those]
    frames: sparse.csc_array  # among the frame parameters


class BlockAccumulator:
    def __init__(
        self, forward: ForwardModel, segment: int, noise: NoiseModel, modes: Tensor, parameters: Tensor
    ) -> None:
        self._discretization = discretization = forward.discretization
        frames, instrument = forward.get_imaging_parameters(parameters, segment)
        # An intensity leaves some directions so weakly determined that single precision would swamp them.
        is_well_conditioned = discretization.data.operator.is_invertible
        self._dtype = torch.float32 if discretization.is_large and is_well_conditioned else torch.float64
        self._state = (modes, frames, instrument)
        self._frame_count = len(discretization.data.segments[segment].frames.times)
        points, weight, whiteners = _build_quadrature(discretization, forward.frames[segment].pixel_coordinates, noise)
        self._imaging = forward.build_imaging(points)
        self._weight = frames.new_tensor(weight / noise.level)
        self._pixel_whiteners = [frames.new_tensor(whitener.T) for whitener in whiteners]
        self._max_lag, self._time_whitener, self._earlier_rows = 0, None, frames.new_empty(0, dtype=self._dtype)
        if noise.whiteners[0] is not None:
            self._max_lag = 2 * MAX_AUTOREGRESSION_ORDER
            self._time_whitener = frames.new_tensor(noise.whiteners[0]).triu(-self._max_lag).to(self._dtype)

        frame_rows = self._imaging.compute_frame_jacobian(modes, frames, instrument)
        self._frame_rows = self._whiten_pixels(frame_rows, slice(None))  # [kinds, frames, rows]
        self._instrument_rows = self._imaging.compute_instrument_jacobian(modes, frames, instrument)
        self._dense = frames.new_zeros(discretization.direction_count, discretization.direction_count)
        self._coupling = frames.new_zeros(self._frame_count, discretization.frame_kind_count, len(self._dense))

    def _whiten_pixels(self, rows: Tensor, frames: slice) -> Tensor:
        """Real [directions, frames, rows]."""
        rows = rows * self._weight[frames].to(rows.real)
        if self._pixel_whiteners:
            rows = contract_axes(rows, [whitener.to(rows) for whitener in self._pixel_whiteners])
        return (torch.view_as_real(rows) if rows.is_complex() else rows).flatten(2).to(self._dtype)

    def add_tangents(self, tangents: Tensor, frames: slice) -> None:
        """Of the modes, as [directions, frames, grid...]."""
        modes, frame_parameters, instrument = self._state
        rows = self._imaging.compute_jvp(modes[frames], frame_parameters[frames], instrument, tangents)
        rows[self._discretization.instrument_block] = self._instrument_rows[:, frames].to(rows)
        rows = weighted_rows = self._whiten_pixels(rows, frames)
        coupled_frames = frames
        if self._time_whitener is not None:
            rows = torch.cat([self._earlier_rows, rows], 1)
            coupled_frames = slice(frames.stop - rows.shape[1], frames.stop)
            self._earlier_rows = rows[:, -self._max_lag :]
            rows = self._time_whitener[frames, coupled_frames] @ rows
            weighted_rows = self._time_whitener[frames, coupled_frames].T @ rows
        self._dense += compute_gram(rows.flatten(1))
        self._coupling[coupled_frames] += self._frame_rows[:, coupled_frames].transpose(0, 1) @ weighted_rows.permute(
            1, 2, 0
        )

    def to_blocks(self) -> GaussNewtonBlocks:
        rows, total_count = self._frame_rows.double().cpu().numpy(), self._frame_count
        (kind_count, count, _), whitener = rows.shape, self._time_whitener
        precision = None if whitener is None else (whitener.T @ whitener).cpu().numpy()
        diagonals = []
        for lag in range(-min(self._max_lag, count - 1), min(self._max_lag, count - 1) + 1):
            frames = np.arange(max(0, -lag), min(count, count - lag))
            products = np.einsum("kfr,lfr->klf", rows[:, frames], rows[:, frames + lag])
            products = products if precision is None else products * precision[frames, frames + lag]
            kind, other_kind, index = np.indices(products.shape)
            diagonals.append(
                (products, kind * total_count + frames[index], other_kind * total_count + frames[index] + lag)
            )
        entries, *indices = (np.concatenate(arrays, axis=None) for arrays in zip(*diagonals, strict=True))
        among_frames = sparse.csc_array((entries, tuple(indices)), (kind_count * total_count,) * 2)
        coupling = self._coupling.transpose(0, 1).flatten(0, 1)
        return GaussNewtonBlocks(self._dense.cpu().numpy(), coupling.cpu().numpy(), among_frames)


def _build_quadrature(
    discretization: Discretization, pixel_coordinates: list[np.ndarray], noise: NoiseModel
) -> tuple[list[np.ndarray], np.ndarray, list[np.ndarray]]:
    """The points, their weights, and any whitener along each axis, that replace the pixels and their noise."""
    points, precision, whiteners = [], noise.weight**2, []
    is_correlated = any(whitener is not None for whitener in noise.whiteners[1:])
    # Points per grid step. A nonlinear operator adds detail, and so does a source's ringing between the grid's points.
    density = 1 + 0.3 * (min(discretization.resolution.source_size, 1) + discretization.data.operator.degree - 1)
    if noise.is_correlated:
        # A notch in a smooth function would whiten into a spike, and count as information rather than as its loss.
        widths = [0.0 if whitener is None else 2.0 for whitener in noise.whiteners]
        precision = ndimage.gaussian_filter(precision, widths, mode="nearest")
    for axis, (x, whitener) in enumerate(zip(pixel_coordinates, noise.whiteners[1:], strict=True), 1):
        count = int(np.ceil(density * np.ptp(x) / discretization.grid[axis - 1].spacing)) + 2
        binning = interpolation = np.eye(len(x))
        if count < 0.9 * len(x):
            coarse = np.linspace(x[0], x[-1], count)
            binning, interpolation = (NodalBasis([coarse], degree).evaluate_axis_basis(0, x) for degree in (1, 5))
            x = coarse
        if is_correlated:
            binning = binning / binning.sum(1, keepdims=True).clip(1e-300)
            whiteners.append(np.linalg.qr(interpolation.T if whitener is None else whitener @ interpolation.T).R)
        precision = np.moveaxis(np.moveaxis(precision, axis, -1) @ binning.T, -1, axis)
        points.append(x)
    return points, np.sqrt(precision), whiteners
