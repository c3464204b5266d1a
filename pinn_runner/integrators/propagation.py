"""The solution from a field that is tabulated on a grid, at later and at earlier times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch

from pinn_runner.equations.equation import Equation
from pinn_runner.equations.formula import Call, collect_names, substitute_names
from pinn_runner.errors import InputError
from pinn_runner.integrators.integrator import Integrator, build_schedule
from pinn_runner.integrators.simulation import TABULATED_TOLERANCE, PointFunction, Simulation, build_extrapolant
from pinn_runner.integrators.splitting import check_integrator_support, split_equation
from pinn_runner.numerics.grids import Grid, build_grid_points
from pinn_runner.numerics.periodic import PeriodicAxis, find_fast_fft_size


@dataclass(frozen=True)
class _PaddingOptions:
    """In samples on each side of the grid. All are heuristic."""

    min_width: int = 32
    max_widths: tuple[int, int] = (2**16, 2**9)  # with one and with two transverse axes: about a second for each time
    decay_baseline: int = 3  # over which the decay toward an edge is measured
    min_mode_count: int = 16  # along an axis, that must stay within the padding for the result to be resolved


_OPTIONS = _PaddingOptions()


def is_diagonal_in_fourier_space(equation: Equation) -> bool:
    """Whether `equation` is linear with constant coefficients, so that any two times are one transform apart."""
    if check_integrator_support(equation):
        return False
    splitting = split_equation(equation)
    is_autonomous = not any(equation.axes[-1] in collect_names(c) for c in splitting.dispersion.values())
    return is_autonomous and (splitting.remainder, splitting.linear, splitting.nonlinear) == (None, 0, ())


def propagate_field(
    equation: Equation,
    grid: Grid,
    field: np.ndarray,
    start_time: float,
    times: np.ndarray,
    functions: Mapping[str, PointFunction],
    coefficients: Mapping[str, float],
) -> np.ndarray:
    """[grid..., times]: the solution in unbounded space that is `field` on the transverse `grid` at `start_time`."""
    result = np.multiply.outer(field, np.ones(len(times), complex))
    if not field.any():
        return result
    if is_diagonal_in_fourier_space(equation) and all(np.ptp(np.diff(x)) < 1e-3 * (x[1] - x[0]) for x in grid.values()):
        for index in np.flatnonzero(times != start_time):
            result[..., index] = _apply_transfer_function(
                equation, grid, field, times[index] - start_time, coefficients
            )
        return result
    time_axis, window = equation.axes[-1], {axis: (x[0], x[-1]) for axis, x in grid.items()}
    for sign, directed in (1, equation), (-1, _reverse_time(equation)):
        if (is_selected := sign * times > sign * start_time).any():
            selected_times = sign * times[is_selected]
            domain = window | {time_axis: (sign * start_time, selected_times.max())}
            initial_condition = build_extrapolant(grid, field)
            simulation = Simulation(directed, domain, initial_condition, functions, coefficients, TABULATED_TOLERANCE)
            values = simulation(build_grid_points(grid | {time_axis: selected_times}))
            result[..., is_selected] = values.reshape(*field.shape, -1)
    return result


def _reverse_time(equation: Equation) -> Equation:
    """The equation of u(x, -t)."""
    names = [equation.axes[-1], *(name for name, (_, order) in equation.derivatives.items() if order[-1] % 2)]
    negated = {name: Call("USub", (name,)) for name in names}
    return replace(equation, residuals=tuple(substitute_names(residual, negated) for residual in equation.residuals))


def _apply_transfer_function(
    equation: Equation, grid: Grid, field: np.ndarray, distance: float, coefficients: Mapping[str, float]
) -> np.ndarray:
    """The band-limited angular spectrum method (Matsushima and Shimobaba, 2009), which takes detail at every sample."""
    spacings, shape = [np.ptp(x) / (len(x) - 1) for x in grid.values()], np.array(field.shape)

    def compute_exponents(counts: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The transfer function's logarithm, and the number of samples that each mode travels along each axis."""
        axes = tuple(PeriodicAxis(0.0, h * count, int(count)) for h, count in zip(spacings, counts, strict=True))
        events = build_schedule(np.zeros(1), np.inf, 2)
        integrator = Integrator(split_equation(equation), axes, events, torch.device("cpu"))
        values = {name: torch.tensor(value, dtype=torch.float64) for name, value in coefficients.items()}
        exponents = distance * integrator.compute_dispersion(values, np.zeros(1))[0].numpy()
        slopes = (np.gradient(np.fft.fftshift(exponents.imag), 2 * np.pi / n, axis=a) for a, n in enumerate(counts))
        return exponents, [np.abs(np.fft.ifftshift(slope)) for slope in slopes]

    max_travels = np.array([travel.max() for travel in compute_exponents(shape)[1]])
    widths = (_OPTIONS.min_width + max_travels).clip(max=_OPTIONS.max_widths[len(shape) - 1])
    counts = np.array([find_fast_fft_size(size) for size in shape + 2 * widths])
    exponents, travels = compute_exponents(counts)
    # A faster mode has left the grid from wherever it started, and would only reenter from the other side.
    is_retained = prod(travel < (count + size) / 2 for travel, count, size in zip(travels, counts, shape, strict=True))
    for axis in range(field.ndim):
        field = _extend_field(field, axis, int(counts[axis]))
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.fft.ifftn(np.fft.fftn(field) * np.exp(exponents) * is_retained)[*map(slice, shape)]
    if not np.isfinite(result).all() or np.sum(is_retained) < _OPTIONS.min_mode_count ** len(shape):
        raise InputError(f"a distance of {distance:g} along {equation.axes[-1]} is too long to propagate on this grid")
    return result


def _extend_field(field: np.ndarray, axis: int, count: int) -> np.ndarray:
    """To a period of `count` samples. Each edge continues with its mean phase gradient and decay, then tapers off.

    So a beam falls to zero, and a tilted plane wave goes on.
    """
    rows = np.moveaxis(field, axis, -1)
    size, baseline = rows.shape[-1], min(_OPTIONS.decay_baseline, rows.shape[-1] - 1)
    depths = np.arange(1, count - size + 1)
    half_width = (count - size + 1) / 2
    taper = np.sin(np.pi / 2 * (2 * (half_width - depths) / _OPTIONS.min_width).clip(0, 1)) ** 2
    tails = []
    for inward in rows[..., ::-1], rows:
        decay = np.linalg.norm(inward[..., 0]) / max(np.linalg.norm(inward[..., baseline]), 1e-300)
        ratio = min(decay, 1.0) ** (1 / baseline) * np.exp(1j * np.angle(np.vdot(inward[..., 1], inward[..., 0])))
        tails.append(inward[..., :1] * ratio**depths * taper)
    return np.moveaxis(np.concatenate([rows, tails[0] + tails[1][..., ::-1]], -1), -1, axis)
