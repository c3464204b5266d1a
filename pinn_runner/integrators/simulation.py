"""An initial-value problem in unbounded space, refined until the solution within a window meets a tolerance.

The window is padded. The initial condition is tapered in the padding, and an absorbing layer removes outgoing waves.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.special import erfc
from torch import Tensor

from pinn_runner.equations.equation import Equation
from pinn_runner.errors import InputError
from pinn_runner.integrators.integrator import Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.splitting import check_integrator_support, compute_plane_wave_rate, split_equation
from pinn_runner.numerics.grids import Domain, Grid, build_grid_points
from pinn_runner.numerics.interpolation import build_interpolant
from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, contract_axes, find_fast_fft_size, sample_modes

PointFunction = Callable[[np.ndarray], np.ndarray]  # of [points, axes]

TABULATED_TOLERANCE = 1e-5  # values on a grid have no smooth continuation, and are themselves far less accurate
_DEFAULT_TOLERANCES = {1: 1e-9, 2: 1e-6}  # relative, by the number of transverse axes
_MAX_STORED_MODES = 2**25  # over all the frames between which scattered times are interpolated
# For each field of `_Resolution`: the factor of one refinement, and the likely cause if refining does not converge.
_REFINEMENTS = {
    "oversampling": (1.5, "blows up, or needs too fine a grid"),
    "padding": (2.0, "depends on what lies far beyond the domain"),
}


class _RefinementOptions(NamedTuple):
    """Except for `min_gain`, these are heuristics that trade the time before a refusal against the cases accepted."""

    frame_count: int = 8  # at which two resolutions are compared
    min_gain: float = 30  # of one refinement: both errors fall exponentially, on the benchmarks by 80 times or more
    unresolved: float = 0.01  # a spectral tail or a change this large means that the trial has no correct digits
    max_oversampling: float = 24  # a wave that needs more is collapsing
    max_point_counts: tuple[int, int] = (2**15, 2**10)  # along an axis, with one and with two transverse axes
    max_cost: float = 4e7  # steps × (points + step_overhead) of one trial: about ten seconds
    step_overhead: int = 1500


_OPTIONS = _RefinementOptions()


class _Resolution(NamedTuple):
    step_count: int = 0
    oversampling: float = 1.0  # of the grid that resolves the initial condition
    padding: float = 0.5  # on each side, in window widths


class Simulation:
    """The field at [points, axes] within `domain`, at whose first time it is `initial_condition`.

    `functions` gives each unknown function of `equation` at [points, its arguments].
    """

    def __init__(
        self,
        equation: Equation,
        domain: Domain,
        initial_condition: PointFunction,
        functions: Mapping[str, PointFunction] | None = None,
        coefficients: Mapping[str, float] | None = None,
        tolerance: float | None = None,
    ) -> None:
        if reason := check_integrator_support(equation):
            raise InputError(f"this equation cannot be simulated: {reason}")
        self._equation, self._initial_condition = equation, initial_condition
        self._functions, self._coefficients = functions or {}, coefficients or {}
        *self._window, self._span = domain.values()
        self._tolerance = tolerance or _DEFAULT_TOLERANCES[len(self._window)]
        self._window_point_counts = np.full(len(self._window), 32.0)
        self._resolve_initial_condition()
        self._speeds, self._frequency = self._estimate_rates()
        self._resolution = self._refine_until_converged()
        self._cache: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if self._cache is None or not np.array_equal(self._cache[0], points):
            times, frame_indices = np.unique(points[:, -1], return_inverse=True)
            grid, u, start = self._build_grid(self._resolution), np.empty(len(points), complex), 0
            # Stepping to each of many scattered times would cost a step for each.
            is_scattered = len(times) > max(4 * self._resolution.step_count, len(points) / 2)
            for modes in (
                self._interpolate_frames(times) if is_scattered else self._solve_frames(self._resolution, times)
            ):
                rows = np.flatnonzero((frame_indices >= start) & (frame_indices < start + len(modes)))
                u[rows] = sample_modes(grid, modes, frame_indices[rows] - start, points[rows, :-1])
                start += len(modes)
            if not np.isfinite(u).all():
                raise InputError("the simulation does not converge: the wave overflows at the final resolution")
            self._cache = points, u
        return self._cache[1].copy()

    def _build_grid(self, resolution: _Resolution) -> PeriodicGrid:
        breadth = 1 + 2 * resolution.padding
        counts = map(find_fast_fft_size, breadth * self._window_point_counts * resolution.oversampling)
        return tuple(
            PeriodicAxis(low - resolution.padding * (high - low), breadth * (high - low), count)
            for (low, high), count in zip(self._window, counts, strict=True)
        )

    def _compute_depths(self, resolution: _Resolution) -> tuple[np.ndarray, ...]:
        """Along each axis, the depth of each point in the padding: 0 at the window's edge, 1 at the period's end."""
        radii = [abs(2 * np.arange(axis.point_count) / axis.point_count - 1) for axis in self._build_grid(resolution)]
        depths = [1 - (1 - radius) * (1 + 0.5 / resolution.padding) for radius in radii]
        return np.meshgrid(*depths, indexing="ij", sparse=True)

    def _sample_inputs(self, resolution: _Resolution) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The tapered initial condition and each function, on the grid."""
        grid = dict(zip(self._equation.transverse_axes, (a.points for a in self._build_grid(resolution)), strict=True))
        points, shape = build_grid_points(grid), tuple(map(len, grid.values()))
        initial = self._initial_condition(points).reshape(shape) + 0j
        functions = {
            f.name: self._functions[f.name](points[:, list(map(list(grid).index, f.arguments))]).reshape(shape) + 0j
            for f in self._equation.functions
        }
        if not all(np.isfinite(values).all() for values in (initial, *functions.values())):
            raise InputError(f"to simulate, {self._describe_inputs()} must be finite, in the domain and well beyond it")
        return initial * prod(erfc(10 * (depth - 0.5)) / 2 for depth in self._compute_depths(resolution)), functions

    def _describe_inputs(self) -> str:
        return " and ".join(["the initial condition", *self._equation.function_names])

    def _resolve_initial_condition(self) -> None:
        """Also resolve each function times u: that is its first effect on u, so it weights the function's detail."""
        while 2 * self._window_point_counts.max() <= _OPTIONS.max_point_counts[len(self._window) - 1]:
            initial, functions = self._sample_inputs(_Resolution())
            is_unresolved = _measure_tails(np.fft.fftn(initial)) > 10 * self._tolerance
            for values in functions.values():
                is_unresolved |= _measure_tails(np.fft.fftn(initial * values)) > self._tolerance**0.5
            if initial.any() and not is_unresolved.any():
                return
            self._window_point_counts[is_unresolved | ~initial.any()] *= 1.25
        raise InputError(f"to simulate, {self._describe_inputs()} must be smooth, and the initial condition not zero")

    def _estimate_rates(self) -> tuple[list[float], float]:
        """The group velocity along each axis, and the frequency, at half the Nyquist wavenumber of the initial grid."""
        splitting, speeds, frequency = split_equation(self._equation), [], 0.0
        center = dict(zip(self._equation.axes, np.mean([*self._window, self._span], 1), strict=True))
        values = {**dict.fromkeys(self._equation.function_names, 0.0), **center, **self._coefficients}
        amplitude = abs(self._sample_inputs(_Resolution())[0]).max()
        for axis, direction in zip(self._build_grid(_Resolution()), np.eye(len(self._window)), strict=True):
            k = np.pi / 2 / axis.spacing * np.array([-1.01, -1, 1, 1.01])
            rates = [compute_plane_wave_rate(splitting, splitting.terms, values, amplitude, n * direction) for n in k]
            speeds.append(float(np.nan_to_num(abs((np.diff(rates) / np.diff(k)).imag[::2]).max())))
            frequency = max(frequency, float(np.nan_to_num(np.abs(rates).max(), posinf=0)))
        return speeds, frequency

    @torch.inference_mode()
    def _solve_frames(
        self, resolution: _Resolution, times: np.ndarray, max_frames: int | None = None
    ) -> Iterator[Tensor]:
        """The modes [frames, grid...] at ascending `times`, in batches of at most `max_frames`."""
        initial, functions = self._sample_inputs(resolution)
        # A wave at the typical speed is attenuated by e^-25 on its way through both paddings.
        absorption = sum(
            25 * speed / (resolution.padding * (high - low)) * erfc(12 * (0.6 - depth)) / 1.6
            for speed, (low, high), depth in zip(
                self._speeds, self._window, self._compute_depths(resolution), strict=True
            )
        )
        values = {name: torch.tensor(np.asarray(value)) for name, value in {**functions, **self._coefficients}.items()}
        events = build_schedule(np.r_[self._span[0], times], np.ptp(self._span) / resolution.step_count, 4)[1:]
        grid = self._build_grid(resolution)
        integrator = Integrator(split_equation(self._equation), grid, events, torch.device("cpu"), absorption)
        yield from map(
            torch.stack, integrator.iterate_frames(IntegratorInputs(torch.tensor(initial), values), max_frames)
        )

    def _solve_in_window(self, resolution: _Resolution) -> Tensor:
        """The field in the window at a few times: NaN if it overflows, and infinite if the grid does not resolve it."""
        frames = []
        for modes in self._solve_frames(resolution, np.linspace(*self._span, _OPTIONS.frame_count + 1)[1:], 1):
            if not modes.sum().isfinite():
                return torch.tensor(np.nan)
            if _measure_tails(modes[0].numpy()).max() > _OPTIONS.unresolved:
                return torch.tensor(np.inf)
            frames.append(modes)
        matrices = [
            torch.tensor(axis.build_synthesis_matrix(np.linspace(*span, int(count))))
            for axis, span, count in zip(
                self._build_grid(resolution), self._window, self._window_point_counts, strict=True
            )
        ]
        return contract_axes(torch.cat(frames), matrices)

    def _refine_until_converged(self) -> _Resolution:
        """Compare grids and paddings at a moderate step, whose error they share. Then extrapolate the step."""
        solve = cache(self._solve_in_window)

        def compute_difference(other: _Resolution) -> float:
            return float((solve(other) - solve(current)).norm() / solve(current).norm().clamp(min=initial_norm))

        phase_advance = self._frequency * np.ptp(self._span)
        current = _Resolution(2 * _OPTIONS.frame_count * (1 + int(phase_advance / 8 / _OPTIONS.frame_count)))
        initial_norm = float(np.linalg.norm(self._sample_inputs(current)[0]))
        step_tolerance = self._tolerance ** (2 / 3)
        step_error, pending, cause = np.inf, list(_REFINEMENTS), "blows up"
        while self._is_affordable(current):
            if not pending:
                factor = max((step_error / self._tolerance) ** 0.25, 1)
                return current._replace(step_count=int(current.step_count * factor))
            if not step_error <= step_tolerance:  # negated, so that NaN fails
                step_error = compute_difference(current._replace(step_count=current.step_count // 2)) / (2**4 - 1)
                if not step_error <= step_tolerance:
                    factor = _REFINEMENTS["oversampling"][0] if solve(current).isinf().all() else 1
                    current = _Resolution(2 * current.step_count, factor * current.oversampling, current.padding)
                continue
            factor, symptom = _REFINEMENTS[name := pending[0]]
            difference = compute_difference(finer := current._replace(**{name: factor * getattr(current, name)}))
            # Split steps excite fast spurious waves, which reach the end of the padding before the solution does.
            tolerance = max(self._tolerance, step_error / 100) if name == "padding" else self._tolerance
            if not difference <= tolerance:
                current, cause = finer, symptom
            if difference <= _OPTIONS.min_gain * tolerance:
                pending.pop(0)
            elif not difference <= _OPTIONS.unresolved:  # the earlier checks were made on a different solution
                step_error, pending = np.inf, list(_REFINEMENTS)
        raise InputError(
            f"the simulation does not converge: the wave {cause}, or the range of {self._equation.axes[-1]} is too long"
        )

    def _is_affordable(self, resolution: _Resolution) -> bool:
        step_cost = prod(axis.point_count for axis in self._build_grid(resolution)) + _OPTIONS.step_overhead
        is_collapsing = resolution.oversampling > _OPTIONS.max_oversampling
        return resolution.step_count * step_cost <= _OPTIONS.max_cost and not is_collapsing

    def _interpolate_frames(self, times: np.ndarray) -> Iterator[Tensor]:
        """As `_solve_frames`, by a spline of degree 7 through uniform frames. Half of them give 2⁸ times the error."""
        interval_count = 2 * max(self._resolution.step_count // 2, 16)
        point_count = prod(axis.point_count for axis in self._build_grid(self._resolution))
        while interval_count < len(times) and interval_count * point_count <= _MAX_STORED_MODES:
            knots = np.linspace(*self._span, interval_count + 1)
            modes = torch.cat(list(self._solve_frames(self._resolution, knots))).numpy()
            errors = make_interp_spline(knots[::2], modes[::2], 7)(knots[1::2]) - modes[1::2]
            if np.linalg.norm(errors) <= 2**7 * self._tolerance * np.linalg.norm(modes):
                batches = np.array_split(times, 1 + len(times) * point_count // 2**21)
                return map(torch.tensor, map(make_interp_spline(knots, modes, 7), batches))
            interval_count *= 2
        return self._solve_frames(self._resolution, times)


def _measure_tails(modes: np.ndarray) -> np.ndarray:
    """Along each axis, the largest amplitude in the outer tenth of the spectrum, relative to the peak."""
    spectrum = np.abs(modes)
    tails = [spectrum.compress(abs(np.fft.fftfreq(n)) > 0.45, axis).max() for axis, n in enumerate(modes.shape)]
    return np.array(tails) / (spectrum.max() or 1)


def build_extrapolant(grid: Grid, values: np.ndarray) -> PointFunction:
    """The spline through `values` on `grid`. Beyond an edge it continues with the same slope, then saturates."""
    spline = build_interpolant(grid.values(), values, 7)
    low, high = np.array([(coordinates[0], coordinates[-1]) for coordinates in grid.values()]).T
    saturation_length = 0.05 * (high - low)

    def extrapolate_values(points: np.ndarray) -> np.ndarray:
        edge = points.clip(low, high)
        return 2 * spline(edge) - spline(edge - saturation_length * np.tanh((points - edge) / saturation_length))

    return extrapolate_values
