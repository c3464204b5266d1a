"""The parameter vector, and the map from it to the integrator's inputs.

An absorbing layer surrounds the window. In one dimension each layer also holds an unknown boundary source, which
represents whatever lies outside: an incoming wave, a background or a reflection.
"""

from functools import cached_property, reduce

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.integrators.integrator import AMPLITUDE, BoundarySource, Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.sensitivity import TangentDirections
from pinn_runner.numerics.interpolation import build_knots
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.parameter_layout import ParameterLayout
from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, contract_axes
from pinn_runner.observations.imaging import SHIFT
from pinn_runner.solvers.shooting.options import RESOLUTION
from pinn_runner.solvers.shooting.resolution import Resolution

# The instrument's blocks: consecutive, and in the order that `ImagingModel` takes.
BLUR_VARIANCE, BACKGROUND_LEVEL, SMOOTH_BACKGROUND = "the blur", "the background", "a smooth background"


class Discretization:
    """The parameters are those that all segments share, then for each segment its own and those of its frames."""

    def __init__(self, resolution: Resolution, device: torch.device, grid: PeriodicGrid | None = None) -> None:
        self.resolution, self.scales, self.data = resolution, resolution.scales, resolution.scales.data
        self.device, self.grid = device, grid or resolution.build_grid()
        self.function_nodes, self.initial_nodes = resolution.function_nodes, resolution.initial_nodes
        self.functions = self.data.equation.functions
        self.scalar_names = [*self.scales.initial_guesses, AMPLITUDE, *self.scales.perturbations]  # in the equation
        self.frame_kind_count = SHIFT + len(self.grid)

        sizes = {function.name: function.part_count * self.function_nodes.size for function in self.functions}
        sizes |= dict.fromkeys([*self.scalar_names, BLUR_VARIANCE, BACKGROUND_LEVEL], 1)
        sizes[SMOOTH_BACKGROUND] = len(self.build_background_basis([np.zeros(1)] * len(self.grid))) - 1
        self.shared_layout = ParameterLayout(sizes)
        segment_size = 2 * self.initial_nodes.size + 4 * resolution.source_size
        for index, segment in enumerate(self.data.segments):
            sizes[f"segment {index}"] = segment_size  # the initial condition, then the sources
            sizes[f"frames {index}"] = self.frame_kind_count * len(segment.frames.times)
        self.layout, self.shared_block = ParameterLayout(sizes), slice(0, self.shared_layout.size)
        self.segment_blocks = [self.layout[f"segment {index}"] for index in range(len(self.data.segments))]
        self.frame_blocks = [self.layout[f"frames {index}"] for index in range(len(self.data.segments))]
        self.instrument_block = slice(self.layout[BLUR_VARIANCE].start, self.layout[SMOOTH_BACKGROUND].stop)
        self.direction_count = self.shared_layout.size + segment_size  # the parameters on which one segment depends
        self.is_large = self.direction_count > RESOLUTION.large_parameter_count

    @cached_property
    def refined(self) -> "Discretization":
        """The same parameters on a finer grid."""
        return Discretization(self.resolution, self.device, tuple(axis.refine_spacing(1.3) for axis in self.grid))

    def get_coefficients(self, parameters: np.ndarray) -> dict[str, float]:
        """In the user's units."""
        return {
            name: self.scales.units[name] * parameters[self.layout[name]].item() for name in self.scales.initial_guesses
        }

    def get_frame_parameters(self, parameters: np.ndarray, segment: int) -> np.ndarray:
        """A view [kinds, frames]."""
        return parameters[self.frame_blocks[segment]].reshape(self.frame_kind_count, -1)

    def build_background_basis(self, coordinates: list[np.ndarray]) -> np.ndarray:
        """[functions, points...]: a constant and, where light can add to the samples, Gaussians across the window."""
        constant = np.ones((1, *map(len, coordinates)))
        if not (self.data.operator.is_nonnegative and self.data.fits_background):
            return constant
        count, factors = RESOLUTION.background_function_counts[len(coordinates) - 1], []
        for x, (low, high) in zip(coordinates, self.data.window, strict=True):
            factors.append(
                np.exp(-(np.subtract.outer(np.arange(count), (count - 1) * (x - low) / (high - low)) ** 2) / 2)
            )
        return np.concatenate([constant, reduce(np.kron, factors).reshape(-1, *constant.shape[1:])])

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.complex128, device=self.device)

    @cached_property
    def _layer_depths(self) -> list[np.ndarray]:
        """Of each point along each axis, from 0 in the window to 1 where the two absorbing layers meet."""
        if not self.resolution.layer_widths:
            return [np.zeros(axis.point_count) for axis in self.grid]
        axes = zip(self.grid, self.data.window, strict=True)
        return [np.maximum(low - a.points, a.points - high).clip(0) / (low - a.origin) for a, (low, high) in axes]

    @cached_property
    def absorption(self) -> np.ndarray:
        """In two dimensions no source compensates for it, so it rises further from the window."""
        axes = zip(self.resolution.absorption_rates, self._layer_depths, strict=True)
        return reduce(np.add.outer, [rate * depth ** (2 * len(self.grid)) for rate, depth in axes])

    def build_source(self, times: np.ndarray) -> BoundarySource | None:
        """Scaled so that a coefficient of one launches a wave of about the peak amplitude."""
        if not self.resolution.source_size:
            return None
        (axis,), ((low, high),), (width,) = self.grid, self.data.window, self.resolution.field_spacings
        centers = np.array([[low - RESOLUTION.source_offset * width], [high + RESOLUTION.source_offset * width]])
        shapes = np.exp(-(((axis.points - centers) / width) ** 2) / 2 + 1j * axis.carrier * axis.points)
        knots = build_knots(times[0], times[-1], self.resolution.source_size - 3, 3)
        return BoundarySource(self._to_tensor(shapes * self.resolution.absorption_rates[0] / 3), knots)

    def build_integrator(self, times: np.ndarray, step: float, order: int, horizon: int | None = None) -> Integrator:
        events, source = build_schedule(times[:horizon], step, order), self.build_source(times)
        return Integrator(self.scales.splitting, self.grid, events, self.device, self.absorption, source)

    def _build_basis(self, nodes: NodalBasis, sign: int = 1) -> list[Tensor]:
        """The matrix along each axis from the nodes to the grid, or with `sign` -1 to its mirror image."""
        return [self._to_tensor(nodes.evaluate_axis_basis(n, sign * axis.points)) for n, axis in enumerate(self.grid)]

    @cached_property
    def _function_bases(self) -> list[list[Tensor]]:
        return [self._build_basis(self.function_nodes, sign) for sign in (1, -1)]

    def _evaluate_function(self, function: UnknownFunction, values: Tensor) -> Tensor:
        """[..., grid...] from [..., the function's parameters]."""
        real, *imaginary = values.unflatten(-1, (function.part_count, -1)).unbind(-2)
        nodal = (torch.complex(real, *imaginary) if imaginary else real + 0j).unflatten(-1, self.function_nodes.shape)
        on_grid = contract_axes(nodal, self._function_bases[0])
        return (
            (on_grid + contract_axes(nodal, self._function_bases[1]).conj()) / 2
            if function.is_pt_symmetric
            else on_grid
        )

    @cached_property
    def _phase_basis(self) -> list[Tensor]:
        return self._build_basis(self.initial_nodes)

    @cached_property
    def _envelope_bases(self) -> list[list[Tensor]]:
        """For each segment. The nodes hold the envelope of the carrier wave, tapered in the absorbing layers."""
        tapers = [np.cos(np.pi / 2 * (1.5 * depth - 0.5).clip(0)) ** 2 for depth in self._layer_depths]
        tapers = tapers if self.resolution.layer_widths else self._layer_depths  # zeros: periodic data fix the start
        return [
            [
                basis * self._to_tensor(taper * np.exp(1j * spectrum.center * axis.points))
                for basis, taper, spectrum, axis in zip(self._phase_basis, tapers, spectra, self.grid, strict=True)
            ]
            for spectra in self.data.initial_spectra
        ]

    def _evaluate_initial_parts(self, values: Tensor, segment: int) -> tuple[Tensor, Tensor]:
        """Each half of [..., an initial condition's parameters] on the grid."""
        first, second = (values + 0j).unflatten(-1, (2, *self.initial_nodes.shape)).unbind(-1 - len(self.grid))
        envelope = self._envelope_bases[segment]
        second_basis = envelope if self.data.operator.is_invertible else self._phase_basis
        return contract_axes(first, envelope), contract_axes(second, second_basis)

    def _evaluate_initial_condition(
        self, parameters: Tensor, segment: int
    ) -> tuple[Tensor, Tensor | complex, Tensor | complex]:
        """The initial condition, and its derivatives with respect to its two parts.

        If the samples determine u, those are its real and imaginary part. Otherwise they are its modulus and its phase:
        a large change of the weakly observed phase is then a straight line, and a beam's tilt and focus are the
        polynomial of the prior.
        """
        values = parameters[self.segment_blocks[segment]][: 2 * self.initial_nodes.size]
        first, second = self._evaluate_initial_parts(values, segment)
        if self.data.operator.is_invertible:
            return first + 1j * second, 1.0, 1j
        phasor = torch.exp(1j * second)
        return first * phasor, phasor, 1j * first * phasor

    @cached_property
    def _observed_initial_conditions(self) -> list[Tensor]:
        """The first frame of each segment, by Fourier interpolation: for noiseless periodic data."""
        conditions = []
        for segment in self.data.segments:
            axes = zip(segment.frames.pixel_coordinates, self.grid, strict=True)
            matrices = [PeriodicAxis(x[0], axis.period, len(x)).build_synthesis_matrix(axis.points) for x, axis in axes]
            modes = self._to_tensor(np.fft.fftn(segment.filled_values[0], norm="forward"))
            conditions.append(contract_axes(modes, list(map(self._to_tensor, matrices))))
        return conditions

    def build_inputs(self, parameters: Tensor, segment: int) -> IntegratorInputs:
        units, blocks = self.scales.units, self.shared_layout.split(parameters)
        values = {name: blocks[name][0] * units[name] for name in self.scalar_names if name != AMPLITUDE}
        values[AMPLITUDE] = self.scales.amplitude * blocks[AMPLITUDE][0].exp()
        values |= {f.name: units[f.name] * self._evaluate_function(f, blocks[f.name]) for f in self.functions}
        initial = self._evaluate_initial_condition(parameters, segment)[0]
        if not self.resolution.layer_widths:
            initial = initial + self._observed_initial_conditions[segment]
        sources = parameters[self.segment_blocks[segment]][2 * self.initial_nodes.size :]
        coefficients = torch.complex(*sources.view(2, 2, -1).unbind(1)) if len(sources) else None
        return IntegratorInputs(initial, values, coefficients, units | {AMPLITUDE: values[AMPLITUDE].item()})

    def build_directions(self, parameters: Tensor, segment: int) -> TangentDirections:
        """One for each shared parameter, and one for each of the segment's."""

        def build_identity(size: int) -> Tensor:
            return torch.eye(size, dtype=torch.float64, device=self.device)

        tangents = dict.fromkeys(self.scalar_names, build_identity(1).view(-1, *[1] * len(self.grid)))
        for function in self.functions:
            identity = build_identity(function.part_count * self.function_nodes.size)
            tangents[function.name] = self._evaluate_function(function, identity)
        values = {name: (self.layout[name].start, tangent) for name, tangent in tangents.items()}
        first, second = self._evaluate_initial_parts(build_identity(2 * self.initial_nodes.size), segment)
        _, first_slope, second_slope = self._evaluate_initial_condition(parameters, segment)
        initial = self.shared_layout.size, first_slope * first + second_slope * second
        source_offset = self.shared_layout.size + len(first) if self.resolution.source_size else None
        return TangentDirections(self.direction_count, initial, values, source_offset)

    def create_initial_parameters(self) -> np.ndarray:
        """All zero but the initial conditions, which are the smoothed first frames, of zero phase if unobserved."""
        parameters, data, nodes = np.zeros(self.layout.size), self.data, self.initial_nodes.axis_coordinates
        widths = np.array([x[1] - x[0] for x in nodes]) / data.pixel_sizes / 4
        for segment, spectra, block in zip(data.segments, data.initial_spectra, self.segment_blocks, strict=True):
            pixels = segment.frames.pixel_coordinates
            carrier = reduce(
                np.multiply.outer, [np.exp(-1j * s.center * x) for s, x in zip(spectra, pixels, strict=True)]
            )
            envelope = ndimage.gaussian_filter(segment.filled_values[0] * carrier, widths, mode="nearest")
            values = NodalBasis(pixels, 1).resample_values(data.operator.invert(envelope).ravel(), nodes).ravel()
            if self.resolution.layer_widths:
                parameters[block][: 2 * len(values)] = np.r_[values.real, values.imag]
        return parameters

    def interpolate_parameters(self, other: "Discretization", parameters: np.ndarray) -> np.ndarray:
        """The same functions, initial conditions and sources, from the `parameters` of another discretization."""
        blocks = other.layout.split(parameters)
        for function in self.functions:
            parts = blocks[function.name].reshape(function.part_count, -1)
            blocks[function.name] = other.function_nodes.resample_values(parts, self.function_nodes.axis_coordinates)
        old_times, new_times = (np.linspace(0, 1, each.resolution.source_size) for each in (other, self))
        for name in (f"segment {index}" for index in range(len(self.data.segments))):
            initial, old_sources = np.split(blocks[name], [2 * other.initial_nodes.size])
            initial = other.initial_nodes.resample_values(initial.reshape(2, -1), self.initial_nodes.axis_coordinates)
            sources = np.zeros(4 * len(new_times))
            if len(old_times) and len(new_times):
                ratio = other.resolution.absorption_rates[0] / self.resolution.absorption_rates[0]
                sources = ratio * NodalBasis([old_times], 1).resample_values(old_sources.reshape(4, -1), [new_times])
            blocks[name] = np.concatenate([initial, sources], axis=None)
        return np.concatenate(list(blocks.values()), axis=None)
