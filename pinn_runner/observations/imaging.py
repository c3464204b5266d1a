"""From the Fourier modes of a field to the samples that an instrument records of it:

    sample = blur[ exp(γ) q( exp(iφ) u(x - s) ) ] + b + background(x)

q is the observation operator. Each frame has its own phase φ, gain γ, offset b and shift s. The blur is a Gaussian.
The static background is a constant plus a combination of smooth basis functions.
"""

import numpy as np
import torch
from torch import Tensor

from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, contract_axes, to_modes
from pinn_runner.observations.operators import ObservationOperator

PHASE, GAIN, OFFSET, SHIFT = range(4)  # indices of a frame's parameters; a second transverse axis has a second shift
BLUR, BACKGROUND = range(2)  # indices of the instrument's: the blur's variance, then the background's coefficients
_NEGLIGIBLE_BLUR = 1e-6  # a variance in squared pixels; it changes a Jacobian by less than its single-precision error
_MAX_SHARPENING = 0.05  # unbounded, it would amplify the finest modes exponentially and absorb a wrong dispersion


class ImagingModel:
    """Shifts are in units of `pixel_sizes`, and the blur in that of the first axis."""

    def __init__(
        self,
        grid: PeriodicGrid,
        pixel_coordinates: list[np.ndarray],
        pixel_sizes: list[float],
        operator: ObservationOperator,
        background_basis: np.ndarray,
        device: torch.device,
    ) -> None:
        """`background_basis` is [functions, pixels...]."""

        def build_wavenumbers(axes: PeriodicGrid) -> Tensor:
            return torch.tensor(np.array(np.meshgrid(*(a.wavenumbers for a in axes), indexing="ij")), device=device)

        def build_synthesis(axes: PeriodicGrid, points: list[np.ndarray]) -> list[Tensor]:
            return [torch.tensor(a.build_synthesis_matrix(x), device=device) for a, x in zip(axes, points, strict=True)]

        self.operator, wavenumbers = operator, build_wavenumbers(grid)
        ones = torch.ones_like(wavenumbers[0]) + 0j
        shifts = [-1j * size * k for size, k in zip(pixel_sizes, wavenumbers, strict=True)]
        phase = (0 if operator.is_phase_invariant else 1j) * ones
        # The derivative of each mode's logarithm with respect to each of a frame's parameters.
        self._generators = torch.stack([phase, ones / operator.degree, 0 * ones, *shifts])
        self._to_pixels = build_synthesis(grid, pixel_coordinates)
        self._background_basis = torch.tensor(background_basis, device=device)
        if not operator.is_linear:  # it does not commute with the blur, which then needs a grid that resolves q(u)
            fine = tuple(PeriodicAxis(a.origin, a.period, operator.degree * a.point_count) for a in grid)
            self._to_fine_grid = build_synthesis(grid, [axis.points for axis in fine])
            self._fine_to_pixels, wavenumbers = build_synthesis(fine, pixel_coordinates), build_wavenumbers(fine)
        self._blur_exponent = (wavenumbers**2).sum(0) * pixel_sizes[0] ** 2 / 2

    def __call__(self, modes: Tensor, frames: Tensor, instrument: Tensor) -> Tensor:
        """[frames, pixels...] from `modes` [frames, grid...] and the frames' parameters [frames, kinds]."""
        modes, blur = modes * self._compute_multiplier(frames), instrument[BLUR]
        background = torch.tensordot(instrument[BACKGROUND:], self._background_basis, 1)
        offsets = frames[:, OFFSET].view(-1, *[1] * background.ndim)
        if self.operator.is_linear:
            samples = self.operator.apply(contract_axes(modes * self._compute_transfer(blur), self._to_pixels))
        else:
            samples = self._blur_samples(self.operator.apply(contract_axes(modes, self._to_fine_grid)), blur)
        return samples + offsets + background

    def compute_jvp(self, modes: Tensor, frames: Tensor, instrument: Tensor, tangents: Tensor) -> Tensor:
        """The samples' derivatives along `tangents` [directions, frames, grid...] of the modes, in their precision."""
        multiplier, blur = self._compute_multiplier(frames), instrument[BLUR]
        uses_fine_grid = not self.operator.is_linear and abs(blur) > _NEGLIGIBLE_BLUR
        if self.operator.is_linear:
            multiplier = multiplier * self._compute_transfer(blur)
        matrices = self._to_fine_grid if uses_fine_grid else self._to_pixels
        tangents = contract_axes(tangents * multiplier.to(tangents), [matrix.to(tangents) for matrix in matrices])
        rows = self.operator.compute_jvp(contract_axes(modes * multiplier, matrices).to(tangents), tangents)
        return self._blur_samples(rows, blur) if uses_fine_grid else rows

    def compute_frame_jacobian(self, modes: Tensor, frames: Tensor, instrument: Tensor) -> Tensor:
        """[kinds, frames, pixels...]: each frame's derivatives with respect to its own parameters."""
        rows = self.compute_jvp(modes, frames, instrument, self._generators[:, None] * modes)
        rows[OFFSET] = 1
        return rows

    def compute_instrument_jacobian(self, modes: Tensor, frames: Tensor, instrument: Tensor) -> Tensor:
        """[the instrument's parameters, frames, pixels...]. The blur's row is a central difference."""
        step = 1e-4 * torch.eye(len(instrument))[BLUR].to(instrument)
        blur_row = (self(modes, frames, instrument + step) - self(modes, frames, instrument - step)) / (2 * step[BLUR])
        return torch.cat([blur_row[None], self._background_basis[:, None].expand(-1, *blur_row.shape)])

    def _compute_multiplier(self, frames: Tensor) -> Tensor:
        return torch.exp(torch.tensordot(frames + 0j, self._generators, 1))

    def _compute_transfer(self, blur: Tensor) -> Tensor:
        """The blur's transfer function. A fit may step to a negative variance, where it is continued smoothly."""
        exponent = -blur * self._blur_exponent
        return torch.exp(exponent) if blur >= 0 else 1 + _MAX_SHARPENING * torch.tanh(exponent / _MAX_SHARPENING)

    def _blur_samples(self, samples: Tensor, blur: Tensor) -> Tensor:
        """From the fine grid to the pixels."""
        modes = to_modes(samples, len(self._to_pixels)) * self._compute_transfer(blur).to(samples)
        return contract_axes(modes, [matrix.to(modes) for matrix in self._fine_to_pixels]).real
