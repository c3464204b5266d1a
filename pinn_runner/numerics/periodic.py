"""Fields as Fourier series on a periodic grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class PeriodicAxis:
    """`point_count` points from `origin` over one `period`, and as many modes, centered on the wavenumber `carrier`."""

    origin: float
    period: float
    point_count: int
    carrier: float = 0.0

    @property
    def spacing(self) -> float:
        return self.period / self.point_count

    @property
    def points(self) -> np.ndarray:
        return self.origin + self.spacing * np.arange(self.point_count)

    @property
    def wavenumbers(self) -> np.ndarray:
        lowest = round(self.carrier * self.period / (2 * np.pi)) - self.point_count // 2
        return 2 * np.pi / self.period * ((np.arange(self.point_count) - lowest) % self.point_count + lowest)

    def build_synthesis_matrix(self, points: np.ndarray) -> np.ndarray:
        """[modes, points]: the value of each mode."""
        return np.exp(1j * np.outer(self.wavenumbers, points - self.origin))

    def refine_spacing(self, factor: float) -> "PeriodicAxis":
        return replace(self, point_count=find_fast_fft_size(self.point_count * factor))


PeriodicGrid = tuple[PeriodicAxis, ...]


def find_fast_fft_size(min_size: float) -> int:
    """The next of 4, 5, 6 or 7 times a power of two: transforms of other sizes are up to three times slower."""
    unit = 2 ** max(int(np.log2(max(min_size, 1))) - 2, 0)
    return unit * int(np.ceil(min_size / unit))


def to_modes(field: Tensor, axis_count: int) -> Tensor:
    """The Fourier coefficients over the last `axis_count` axes."""
    return (torch.fft.fft if axis_count == 1 else torch.fft.fft2)(field, norm="forward")


def to_points(modes: Tensor, axis_count: int) -> Tensor:
    return (torch.fft.ifft if axis_count == 1 else torch.fft.ifft2)(modes, norm="forward")


def sample_modes(grid: PeriodicGrid, modes: Tensor, frame_indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The field at `positions` [points, axes], each in its frame of `modes` [frames, grid...]."""
    coordinates, indices = zip(*(np.unique(column, return_inverse=True) for column in positions.T), strict=True)
    if len(modes) * np.prod([float(len(x)) for x in coordinates]) <= 8 * len(positions):  # nearly a tensor grid
        matrices = [modes.new_tensor(axis.build_synthesis_matrix(x)) for axis, x in zip(grid, coordinates, strict=True)]
        return contract_axes(modes, matrices).cpu().numpy()[frame_indices, *indices]
    values, frames = np.empty(len(positions), complex), modes.cpu().numpy()
    for batch in np.array_split(np.arange(len(positions)), 1 + len(positions) * modes[0].numel() // 2**22):
        contracted = frames[frame_indices[batch]]
        for axis, column in zip(grid, positions[batch].T, strict=True):
            contracted = np.einsum("pk...,kp->p...", contracted, axis.build_synthesis_matrix(column))
        values[batch] = contracted
    return values


def contract_axes(array: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one [old, new] matrix to each of the last one or two axes."""
    array = array @ matrices[-1]
    return array if len(matrices) == 1 else matrices[0].T @ array
