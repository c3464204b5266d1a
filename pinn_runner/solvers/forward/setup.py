"""What both recipes share on a forward problem: its scales, its windows, their residual blocks and their error."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import get_partner_name
from pinn_runner.equations.kernel import build_kernel, build_residual_rows, get_part_symbols
from pinn_runner.equations.linearization import compute_derivatives, linearize_equation, reflect_points
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.module_checks import build_module_ansatz
from pinn_runner.models.pointwise import append_time
from pinn_runner.numerics.grids import build_grid_points, sample_low_discrepancy
from pinn_runner.numerics.taylor import compute_downward_closure, compute_nested_jets, shift_order
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.module_settings import ForwardSettings
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.forward.conditions import ConditionFunctions
from pinn_runner.solvers.forward.window import Window, WindowAnsatz, WindowedModel

_PROBE_COUNTS = {1: 512, 2: 64}  # along each transverse axis, by their number


class WindowPoints(NamedTuple):
    """Fractions of a window's extent along each axis. A weight is the point's share of the volume, with a mean of 1."""

    interior: np.ndarray  # [points, axes]
    interior_weights: np.ndarray | float
    initial: np.ndarray  # [points, transverse axes]
    initial_weights: np.ndarray | float
    boundary_count: int  # on each face


class ForwardSetup:
    def __init__(self, problem: Problem, settings: ForwardSettings, template: Tensor) -> None:
        assert problem.equation is not None and problem.forward_conditions is not None
        self.problem, self.equation, self.settings, self.template = problem, problem.equation, settings, template
        self.functions = ConditionFunctions(problem.forward_conditions, self.equation.axes, problem.bounds.tolist())
        self.axis_count = len(self.equation.axes)
        self.orders = compute_downward_closure(order for _, order in self.equation.derivatives.values())
        # At cell centers, as a singularity of a formula is most likely at a round number.
        count = _PROBE_COUNTS[self.axis_count - 1]
        fractions = dict.fromkeys(self.equation.transverse_axes, (np.arange(count) + 0.5) / count)
        self.probe_shape = (count,) * len(fractions)
        self.probes = self.to_points(build_grid_points(fractions | {"time": np.zeros(1)}), problem.bounds)
        self._measure_scales()

    @staticmethod
    def to_points(fractions: np.ndarray, bounds: np.ndarray | list[list[float]]) -> np.ndarray:
        return np.multiply(1 - fractions, bounds[0]) + np.multiply(fractions, bounds[1])

    def _measure_scales(self) -> None:
        """From the equation on the initial condition, whose time derivative counts as zero."""
        equation, extents = self.equation, np.ptp(self.problem.bounds, axis=0)
        slope_orders = [shift_order(self.orders[0], axis, 1) for axis in range(self.axis_count - 1)]
        orders = compute_downward_closure([*self.orders, *slope_orders])
        parts = compute_nested_jets(self.functions.evaluate_initial, torch.tensor(self.probes), orders).detach().numpy()
        jets = dict(zip(orders, (parts[..., ::2] + 1j * parts[..., 1::2]).swapaxes(1, 2), strict=True))
        self.initial_values = jets[orders[0]]  # [fields, probes]
        boundary_points = torch.tensor(
            self.to_points(sample_low_discrepancy(256, self.axis_count), self.problem.bounds)
        )
        lift = self.functions.evaluate_lift(boundary_points).detach().numpy()
        values = compute_derivatives(equation, self.functions.evaluate_initial, self.probes)
        residual, slopes, inputs = linearize_equation(equation, self.probes, values)
        for name, array in (("initial", parts), ("boundary_values", lift), ("residual", residual)):
            if not np.isfinite(array).all():
                raise InputError(f"equation.{name} is not finite everywhere in equation.domain at the first time")
        for field in equation.real_fields:
            for name, array in (("initial", parts[0]), ("boundary_values", lift)):
                if abs(array[:, 2 * equation.fields.index(field) + 1]).max() > 1e-12 * abs(array).max():
                    raise InputError(f"equation.real_fields lists {field}, but its equation.{name} is complex")
        # The coefficient of each field's time derivative, which turns a residual into a rate of change.
        squares = sum(slope**2 for channel, slope in slopes.items() if channel.order[-1] and not channel.part)
        self.time_coefficients = np.sqrt(np.reshape(squares, (len(equation.fields), 2, -1)).sum(1).mean(1)).repeat(2)
        rates = residual / self.time_coefficients[:, None]
        driven = compute_rms(lift.T) or compute_rms(rates) * extents[-1]  # by the boundary, or by a source
        self.amplitude = compute_rms(self.initial_values) or driven
        if not self.amplitude:
            raise InputError("the initial condition and the boundary values are zero, and so is the solution")
        self.peak = float(np.abs(self.initial_values).max()) or driven
        self.rate = max(compute_rms(rates) / self.amplitude, 1 / extents[-1])
        # Each field's amplitude over the largest. One that starts at zero gets what it is driven to.
        arrays = parts[0].T, lift.T, rates / self.rate
        peaks = np.max([np.abs(array[::2] + 1j * array[1::2]).max(1) for array in arrays], 0)
        self.field_scales = np.where(peaks > 0, peaks / (peaks.max() or 1), 1.0)
        terms = [np.nan_to_num(slopes[channel] * value) for channel, value in inputs.items()]
        max_term = max(np.abs(term / self.time_coefficients[:, None]).max() for term in terms)
        self.max_rate = max(max_term / self.peak, self.rate)
        self.lengths = [
            1 / max(compute_rms(jets[order]) / self.amplitude, 1 / extent)
            for order, extent in zip(slope_orders, extents, strict=False)
        ]

    @cached_property
    def initial_defect(self) -> float:
        """The largest jump of the initial condition or of its slope, within the domain or against the boundary's.

        A window that meets such a condition exactly would keep the jump forever, at no cost in its pointwise residual.
        Jumps are relative to the peak, and found as what the Euler–Maclaurin formula misses between neighboring points.
        """
        defects, functions = [0.0], self.functions
        for axis, (low, high) in enumerate(self.problem.bounds.T[:-1]):
            orders = tuple(shift_order(self.orders[0], axis, n) for n in range(4))
            lines = self.probes[:: len(self.probes) // 7] if self.axis_count > 2 else self.probes[:1]
            nodes = np.r_[low, np.linspace(low, high, 4096)[1:-1], high]
            points = lines.repeat(len(nodes), 0)
            points[:, axis] = np.tile(nodes, len(lines))
            jets = compute_nested_jets(functions.evaluate_initial, torch.tensor(points), orders).detach().numpy()
            jets, step = jets.reshape(4, len(lines), len(nodes), -1), nodes[1] - nodes[0]
            changes, means = np.diff(jets, axis=2), (jets[:, :, 1:] + jets[:, :, :-1]) / 2
            jumps = [changes[:2] - step * means[1:3] + step**2 / 12 * changes[2:]]
            if functions.kind == "periodic":
                jumps.append(jets[:2, :, -1:] - jets[:2, :, :1])
            else:
                order = int(functions.kind == "neumann")
                for side in (0, 1):
                    trace = functions.evaluate_boundary(torch.tensor(lines), axis, side).detach().numpy()
                    jumps.append(np.zeros_like(jumps[0][:, :, :1]))
                    jumps[-1][order, :, 0] = jets[order, :, -side] * (2 * side - 1) ** order - trace
            units = self.peak / np.array([1, self.lengths[axis]])
            defects += list(np.nan_to_num(np.abs(np.concatenate(jumps, 2)), nan=np.inf).max((1, 2, 3)) / units)
        return float(max(defects))

    def build_network(self, has_exact_boundary: bool, scale: float, **sizes: int) -> ModuleAnsatz:
        """On the whole domain. `sizes` are the recipe's choice of the keys that are `auto`."""
        kind = self.functions.kind if has_exact_boundary and self.functions.kind != "dirichlet" else "linear"
        return build_module_ansatz(
            self.settings.resolve_network(self.settings.network, **sizes),
            "model.network",
            self.problem.bounds,
            self._get_output_scales(scale),
            self.orders,
            self.settings.seed,
            self.template,
            [*[kind] * (self.axis_count - 1), "linear"],
        )

    def _get_output_scales(self, max_scale: float) -> list[float]:
        """The network has no output for the imaginary part of a real field."""
        has_parts = [(True, field not in self.equation.real_fields) for field in self.equation.fields]
        return (max_scale * self.field_scales[:, None] * has_parts).ravel().tolist()

    def create_first_window(
        self, network: ModuleAnsatz, end: float, exact_boundary: bool, exact_initial: bool
    ) -> Window:
        phases = [0.0] * len(self.equation.fields)
        ansatz = WindowAnsatz(network, self.functions, exact_boundary, exact_initial, phases, None)
        return Window(ansatz, network.function.get_initial_weights()).move_to_span(self.problem.time_range[0], end)

    def create_next_window(self, window: Window, end: float) -> Window:
        """With the weights of `window`, and turned by the phase that each field gained in it."""
        first, last = (self.sample_frame(window, time) for time in (window.ansatz.start, window.ansatz.end))
        phases = window.ansatz.phases + np.angle(np.sum(first.conj() * last, 1))
        phases[[field in self.equation.real_fields for field in self.equation.fields]] = 0
        peaks, network = np.abs(last).max(1), window.ansatz.network
        self.field_scales = np.maximum(self.field_scales, peaks / (peaks.max() or 1))
        network = replace(network, scale=self._get_output_scales(max(network.scale)))
        return window.move_to_span(window.ansatz.end, end, phases=phases.tolist(), previous=window, network=network)

    def sample_frame(self, window: Window, time: float) -> np.ndarray:
        """[fields, probes]."""
        points = append_time(self.probes[:, :-1], time)
        return window.to_model(self.equation.fields).evaluate_fields(points)

    def build_blocks(self, window: Window, points: WindowPoints, amplitude: float, rate: float) -> list[ResidualBlock]:
        """Mean squares of the equation over `amplitude` · `rate`, and of each soft condition over `amplitude`."""
        ansatz, bounds = window.ansatz, window.ansatz.network.bounds
        amplitudes = amplitude * self.field_scales.repeat(2)[:, None]  # of each row
        scale = np.sqrt(points.interior_weights / len(points.interior)) / (
            amplitudes * rate * self.time_coefficients[:, None]
        )
        rows = build_residual_rows(self.equation)
        is_used = [row != 0 for row in rows]  # a real field has one row
        kernel, term = build_kernel(tuple(compress(rows, is_used)), self.axis_count), LOSS_TERMS.index("pde")
        partners = reflect_points if self.equation.has_reflections else None
        blocks = [
            ResidualBlock(kernel, self.to_points(points.interior, bounds), term, scale[is_used], find_partners=partners)
        ]
        if not ansatz.has_exact_initial:
            initial = self.to_points(np.pad(points.initial, [(0, 0), (0, 1)]), bounds)
            if ansatz.previous:
                values = WindowedModel(self.equation.fields, ansatz.previous).evaluate_fields(initial)
                target = np.stack([values.real, values.imag], 1).reshape(-1, len(initial))
            else:
                target = self.functions.evaluate_initial(torch.tensor(initial)).numpy().T
            scale = np.sqrt(points.initial_weights / len(initial)) / amplitudes
            kernel = build_kernel(self._get_symbols(self.orders[0]), self.axis_count)
            blocks.append(ResidualBlock(kernel, initial, LOSS_TERMS.index("initial"), scale, target))
        if not ansatz.has_exact_boundary:
            blocks += self._build_boundary_blocks(bounds, points.boundary_count, amplitudes)
        return blocks

    def _build_boundary_blocks(
        self, bounds: list[list[float]], count: int, amplitudes: np.ndarray
    ) -> Iterator[ResidualBlock]:
        kind, term = self.functions.kind, LOSS_TERMS.index("boundary")
        face_fractions = sample_low_discrepancy(count, self.axis_count - 1)
        scale = (2 * count * (self.axis_count - 1)) ** -0.5 / amplitudes
        for axis, length in enumerate(self.lengths):
            faces = [self.to_points(np.insert(face_fractions, axis, side, 1), bounds) for side in (0, 1)]
            if kind == "periodic":  # the field, and each derivative below the equation's order
                orders = [shift_order(self.orders[0], axis, n) for n in range(max(self.equation.max_orders[axis], 1))]
                rows = [
                    a - b for o in orders for a, b in zip(self._get_symbols(o), self._get_symbols(o, True), strict=True)
                ]
                scales = 2**0.5 * np.concatenate([scale * length**n for n in range(len(orders))])
                shift = partial(np.add, faces[1][0] - faces[0][0])
                yield ResidualBlock(
                    build_kernel(tuple(rows), self.axis_count), faces[0], term, scales, find_partners=shift
                )
                continue
            order = int(kind == "neumann")
            traces = [
                (2 * side - 1) ** order
                * self.functions.evaluate_boundary(torch.tensor(face), axis, side).detach().numpy()
                for side, face in enumerate(faces)
            ]
            kernel = build_kernel(self._get_symbols(shift_order(self.orders[0], axis, order)), self.axis_count)
            yield ResidualBlock(kernel, np.concatenate(faces), term, scale * length**order, np.concatenate(traces).T)

    def _get_symbols(self, order: tuple[int, ...], at_partner: bool = False) -> tuple:
        names = map(get_partner_name, self.equation.fields) if at_partner else self.equation.fields
        return tuple(symbol for name in names for symbol in get_part_symbols(name, order))


def compute_rms(values: np.ndarray) -> float:
    """Of the norm over the first axis."""
    return float(np.sqrt(np.sum(np.abs(values) ** 2, 0).mean()))
