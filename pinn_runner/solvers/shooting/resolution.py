"""The first choice of grid, step and absorbing layers. The fit then checks each, and refines it."""

from dataclasses import dataclass, field, replace
from math import ceil, pi

import numpy as np

from pinn_runner.errors import InputError
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, find_fast_fft_size
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, RESOLUTION
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.scales import Coefficients, WaveScales

Spacings = tuple[float, ...]  # along each transverse axis


@dataclass(frozen=True)
class Resolution:
    scales: WaveScales = field(repr=False)
    field_spacings: Spacings
    function_spacings: Spacings
    initial_spacings: Spacings  # of the initial conditions' nodes
    layer_widths: Spacings | None  # of the absorbing layers; `None` for periodic data
    absorption_rates: tuple[float, ...] = ()  # where the two layers of an axis meet
    source_size: int = 0  # spline functions in time, for each boundary source
    step: float = np.inf
    step_factor: float = 1.0
    requires_sources: bool = False
    is_coarse: bool = False  # for the horizon continuation only

    @classmethod
    def from_scales(cls, scales: WaveScales) -> "Resolution":
        data, dimension = scales.data, len(scales.data.window) - 1

        def compute_spacings(oversampling: float, bandwidths: list[float], min_intervals: float) -> Spacings:
            axes = zip(bandwidths, data.window, data.pixel_sizes, strict=True)
            return tuple(
                min(max(pi / (oversampling * k), pixel), np.ptp(span) / min_intervals) for k, span, pixel in axes
            )

        bandwidths = [spectrum.half_width / data.operator.bandwidth_ratio for spectrum in data.spectra]
        first_frames = np.max([[s.half_width for s in spectra] for spectra in data.initial_spectra], 0).tolist()
        intervals = RESOLUTION.min_intervals[dimension]
        spacings = compute_spacings(RESOLUTION.field_oversampling, bandwidths, intervals)
        functions = compute_spacings(RESOLUTION.function_oversampling[dimension], bandwidths, intervals)
        initial = compute_spacings(
            RESOLUTION.initial_condition_oversampling, first_frames if dimension else bandwidths, intervals / 2
        )
        widths = None if _is_periodic(data) else _scale_spacings(spacings, RESOLUTION.absorbing_intervals[dimension])
        return cls(scales, spacings, functions, initial, widths).adapt_to(dict.fromkeys(scales.initial_guesses, 0.0))

    def adapt_to(self, coefficients: Coefficients) -> "Resolution":
        """With the step, the absorption and the sources that suit the waves' speed under these coefficients."""
        scales, data, dimensions = self.scales, self.scales.data, len(self.field_spacings)
        rates = [0.0] * dimensions
        for axis, width in enumerate(self.layer_widths or ()):
            crossing_rate = max(scales.compute_group_velocity(coefficients, axis) / width, 1 / data.duration)
            rates[axis] = RESOLUTION.absorption_strength * crossing_rate
        highest = scales.compute_frequency(coefficients, [pi / spacing for spacing in self.field_spacings])
        nonlinear = scales.compute_nonlinear_rate(coefficients)
        step_rate = max(
            (highest / dimensions**1.5 + 2 * nonlinear) / RESOLUTION.max_phase_advance,
            max(scales.rate, nonlinear) / RESOLUTION.max_step_fraction,
        )
        if scales.splitting.remainder is not None:  # its Runge–Kutta step is stable up to 2.8 radians
            step_rate = max(step_rate, highest / 2, sum(rates))
        source_size = 0
        if self.layer_widths and dimensions == 1 and not scales.is_stationary:
            observed = scales.compute_frequency(coefficients, [data.spectra[0].half_width])
            frequency = max(observed, 2 * scales.rate, 2 * scales.phase_rate)
            size = min(ceil(frequency * data.duration / pi) + 3, RESOLUTION.max_source_size)
            is_cheap = size * len(data.segments) / len(data.shots) <= RESOLUTION.cheap_source_size
            source_size = max(size, 6) if is_cheap or self.requires_sources or reaches_boundary(data) else 0
        return replace(self, absorption_rates=tuple(rates), source_size=source_size, step=self.step_factor / step_rate)

    def limit_size(self) -> "Resolution":
        """With the functions' nodes up to twice as far apart, if the limit on the parameters demands it."""
        limited, limit = self, RESOLUTION.max_parameter_count
        while limited.parameter_count > limit:
            if limited.function_spacings[0] > 2 * self.function_spacings[0]:
                raise InputError(
                    f"this wave is too detailed for model=propagator: it needs {self.parameter_count:,} unknowns, "
                    f"and the limit is {limit:,}. Narrow the window with data.crop"
                )
            limited = replace(limited, function_spacings=_scale_spacings(limited.function_spacings, 1.05))
        return limited

    def coarsen_if_large(self) -> "Resolution":
        """The coarse features determine the basin of attraction, so a large problem uses fewer nodes for it."""
        if self.parameter_count < 1.5 * RESOLUTION.large_parameter_count:
            return self
        spacings = (
            _scale_spacings(s, 1.4) for s in (self.field_spacings, self.function_spacings, self.initial_spacings)
        )
        coarse = Resolution(
            self.scales, next(spacings), next(spacings), next(spacings), self.layer_widths, is_coarse=True
        )
        return coarse.adapt_to(dict.fromkeys(self.scales.initial_guesses, 0.0))

    def is_close(self, other: "Resolution") -> bool:
        """Whether a new discretization for `other` would gain next to nothing."""
        pairs = zip(*((*each.absorption_rates, each.source_size, each.step) for each in (self, other)), strict=True)
        return all(max(pair) <= 1.5 * min(pair) for pair in pairs) and other.step < 1.1 * self.step

    def build_grid(self) -> PeriodicGrid:
        data, axes = self.scales.data, []
        for axis, ((low, high), spacing) in enumerate(zip(data.window, self.field_spacings, strict=True)):
            width = self.layer_widths[axis] if self.layer_widths else 0.0
            period = high - low + (2 * width or data.pixel_sizes[axis])
            point_count = find_fast_fft_size(0.97 * period / spacing)  # a slight shortfall beats the next size
            axes.append(PeriodicAxis(low - width, period, point_count, data.spectra[axis].center))
        return tuple(axes)

    @property
    def function_nodes(self) -> NodalBasis:
        """They extend a little into the absorbing layers and, under PT symmetry, over the window's mirror image."""
        axes = zip(self.scales.data.window, self.field_spacings, strict=True)
        ranges = [(low - 2 * spacing, high + 2 * spacing) for (low, high), spacing in axes]
        if any(function.is_pt_symmetric for function in self.scales.data.equation.functions):
            ranges = [(min(low, -high), max(high, -low)) for low, high in ranges]
        return NodalBasis.from_ranges(ranges, list(self.function_spacings))

    @property
    def initial_nodes(self) -> NodalBasis:
        window = self.scales.data.window
        if self.layer_widths is None:
            return NodalBasis.from_ranges(window, [np.inf] * len(window))
        ranges = [
            (low - width / 2, high + width / 2) for (low, high), width in zip(window, self.layer_widths, strict=True)
        ]
        return NodalBasis.from_ranges(ranges, list(self.initial_spacings))

    @property
    def parameter_count(self) -> int:
        """Of the unknown functions and one segment."""
        part_count = sum(function.part_count for function in self.scales.data.equation.functions)
        return part_count * self.function_nodes.size + 2 * self.initial_nodes.size + 4 * self.source_size


def _scale_spacings(spacings: Spacings, factor: float) -> Spacings:
    return tuple(factor * spacing for spacing in spacings)


def reaches_boundary(data: PreprocessedProblem) -> bool:
    """Whether the power in the outermost 4 pixels, averaged over 4 frames, is ever 5 times that of the noise."""
    edges = (segment.filled_values[:, side] for segment in data.segments for side in (np.s_[:4], np.s_[-4:]))
    return any(np.convolve(np.mean(abs(edge) ** 2, 1), np.ones(4) / 4).max() > 5 * data.noise_power for edge in edges)


def _is_periodic(data: PreprocessedProblem, order: int = 6) -> bool:
    """Whether the field is noiseless, and its differences of this `order` are no larger across the ends."""
    if data.noise_floor > ERROR_FLOOR or not data.operator.is_invertible or data.instrument.blur != 0:
        return False
    for segment in data.segments:
        if not (segment.is_usable[0].all() and segment.has_uniform_pixels):
            return False
        for axis in range(1, segment.filled_values.ndim):
            values = np.moveaxis(segment.filled_values, axis, 0)
            windows = np.concatenate([values[-order:], values[:order]]), values[: 2 * order], values[-2 * order :]
            across, *beside = (np.abs(np.diff(window, order, axis=0)).max(initial=0) for window in windows)
            if across > max(3 * max(beside), ERROR_FLOOR):
                return False
    return True
