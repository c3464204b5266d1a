"""The forward model of a through-focus stack and its adjoint, in single precision.

Plane p records g_p Σ_m |u_m(x - s_p, z_p)|² + b_p, with a gain g, a shift s and a background b. The result has one
coherent mode u_m; more modes only serve the search for it. Each plane is one transform from the reference plane.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.integrators.integrator import Integrator, build_schedule
from pinn_runner.integrators.splitting import split_equation
from pinn_runner.numerics.periodic import PeriodicAxis, contract_axes, find_fast_fft_size, to_modes
from pinn_runner.solvers.shooting.scales import WaveScales

LOG_GAIN, SHIFTS, BACKGROUND = 0, slice(1, 3), 3  # the columns of `FocusParameters.frames`
ALL_PLANES = slice(None)

Planes = np.ndarray | slice


class FocusParameters(NamedTuple):
    field: Tensor  # [coherent modes, grid...], in the reference plane
    frames: Tensor  # [planes, 4]: log g, s in pixels of the grid, and b
    coefficients: Tensor  # divided by `WaveScales.units`


class Propagation(NamedTuple):
    """The intermediate results that the adjoint needs."""

    transfer: Tensor  # [planes, grid...], with the shift and the gain
    spectra: Tensor  # [coherent modes, planes, grid...]
    fields: Tensor  # [coherent modes, planes, pixels...]
    signal: Tensor  # [planes, pixels...], without the background


def compute_power(values: Tensor) -> Tensor:
    """|values|², several times faster than through `abs`."""
    return torch.addcmul(values.real.square(), values.imag, values.imag)


class ThroughFocusModel:
    """On pixels that are binned by `binning`, within a periodic grid of at least `min_periods` unbinned pixels."""

    def __init__(
        self, scales: WaveScales, reference_plane: int, min_periods: np.ndarray, binning: int, device: torch.device
    ) -> None:
        data, frames = scales.data, scales.data.shots[0].frames
        self.scales, self.reference_plane, self.binning = scales, reference_plane, binning
        self.shape = tuple(count // binning for count in frames.values.shape[1:])
        axes = zip(frames.pixel_coordinates, data.pixel_sizes, map(find_fast_fft_size, min_periods), strict=True)
        self.grid = tuple(PeriodicAxis(x[0] + size * (binning - 1) / 2, size * n, n // binning) for x, size, n in axes)
        self._integrator = Integrator(
            split_equation(data.equation), self.grid, build_schedule(frames.times, np.inf, 2), device
        )
        self.distances = torch.tensor(frames.times - frames.times[reference_plane], dtype=torch.float32, device=device)
        self.wavenumbers = [self.distances.new_tensor(axis.wavenumbers * axis.spacing) for axis in self.grid]
        self._fixed_transfer = None
        if not scales.initial_guesses:
            self._fixed_transfer = self._compute_transfer(self.distances[:0], ALL_PLANES)

    def get_coefficients(self, coefficients: Tensor) -> dict[str, Tensor]:
        """In the user's units."""
        pairs = zip(self.scales.initial_guesses, coefficients.double(), strict=True)
        return {name: value * self.scales.units[name] for name, value in pairs}

    def compute_rate(self, coefficients: Tensor) -> Tensor:
        """u_z / u for each Fourier mode."""
        rates = self._integrator.compute_dispersion(self.get_coefficients(coefficients), np.zeros(1))
        return rates[0].to(torch.complex64)

    def _compute_transfer(self, coefficients: Tensor, planes: Planes) -> Tensor:
        if self._fixed_transfer is not None:
            return self._fixed_transfer[planes]
        rate, distances = self.compute_rate(coefficients), self.distances[planes, None, None]
        phase, modulus = rate.imag * distances, (rate.real * distances).exp()
        return torch.complex(modulus * phase.cos(), modulus * phase.sin())

    def compute_shift_factors(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """The factors [..., rows, 1] and [..., 1, columns] on a spectrum for a translation by `shifts` [..., 2]."""
        rows, columns = (torch.exp(-1j * shifts[..., axis, None] * k) for axis, k in enumerate(self.wavenumbers))
        return rows[..., None], columns[..., None, :]

    def propagate_spectrum(self, spectrum: Tensor, frames: Tensor, coefficients: Tensor, planes: Planes) -> Propagation:
        """From the unitary transform of `FocusParameters.field`."""
        rows, columns = self.compute_shift_factors(frames[planes, SHIFTS])
        transfer = self._compute_transfer(coefficients, planes) * columns
        transfer *= rows * (frames[planes, LOG_GAIN, None, None] / 2).exp()
        spectra = spectrum[:, None] * transfer
        fields = torch.fft.ifft2(spectra, norm="ortho")[..., : self.shape[0], : self.shape[1]]
        power = compute_power(fields)
        return Propagation(transfer, spectra, fields, power[0] if len(power) == 1 else power.sum(0))

    def compute_vjp(
        self, propagation: Propagation, cotangent: Tensor, coefficients: Tensor, planes: Planes
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients by the spectrum, by the frame parameters of `planes` and by the coefficients.

        `cotangent` is the gradient by the predicted intensities. That by a complex number z is ∂/∂Re z + i ∂/∂Im z.
        """
        padded = torch.zeros_like(propagation.spectra)
        padded[..., : self.shape[0], : self.shape[1]] = propagation.fields * (2 * cotangent)
        adjoint = torch.fft.fft2(padded, norm="ortho").conj_physical_()
        products = adjoint * propagation.spectra  # the conjugate of the gradient by the transfer function's logarithm
        row_sums, column_sums = products.sum((0, 3)), products.sum((0, 2))
        frame_gradients = [
            row_sums.real.sum(1) / 2,
            row_sums.imag @ self.wavenumbers[0],
            column_sums.imag @ self.wavenumbers[1],
            cotangent.sum((1, 2)),
        ]
        coefficient_gradient = torch.zeros_like(coefficients)
        if len(coefficients):
            rate = self.compute_rate(leaf := coefficients.detach().requires_grad_())
            rate_gradient = (products * self.distances[planes, None, None]).sum((0, 1)).conj()
            (coefficient_gradient,) = torch.autograd.grad(rate, leaf, rate_gradient)
        spectrum_gradient = adjoint.mul_(propagation.transfer).sum(1).conj_physical_()
        return spectrum_gradient, torch.stack(frame_gradients, 1), coefficient_gradient

    def predict_signal(self, parameters: FocusParameters, planes: Planes = ALL_PLANES) -> Tensor:
        """The intensities without the background."""
        spectrum = torch.fft.fft2(parameters.field, norm="ortho")
        return self.propagate_spectrum(spectrum, parameters.frames, parameters.coefficients, planes).signal

    def predict_intensities(self, parameters: FocusParameters, planes: Planes = ALL_PLANES) -> Tensor:
        return self.predict_signal(parameters, planes) + parameters.frames[planes, BACKGROUND, None, None]

    def interpolate_parameters(self, coarse: "ThroughFocusModel", parameters: FocusParameters) -> FocusParameters:
        """`parameters` of the model `coarse`, on this model's grid."""
        axes = zip(coarse.grid, self.grid, strict=True)
        matrices = [parameters.field.new_tensor(old.build_synthesis_matrix(new.points)) for old, new in axes]
        frames = parameters.frames.clone()
        frames[:, SHIFTS] *= frames.new_tensor(
            [a.spacing / b.spacing for a, b in zip(coarse.grid, self.grid, strict=True)]
        )
        return parameters._replace(field=contract_axes(to_modes(parameters.field, 2), matrices), frames=frames)
