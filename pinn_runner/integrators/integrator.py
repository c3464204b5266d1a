"""The split-step integrator on a periodic grid, shared by fitting, simulation, validation and prediction.

A drift applies the dispersion exactly in Fourier space. A kick applies the other terms pointwise, at a fixed time.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from pinn_runner.equations.torch_formula import evaluate_in_torch
from pinn_runner.errors import TrainingError
from pinn_runner.integrators.splitting import DENSITY, DENSITY_POWERS, Splitting
from pinn_runner.numerics.periodic import PeriodicGrid, to_modes, to_points

# The integrator's keys share a namespace with the user's names, so none of them is an identifier.
AMPLITUDE = "amplitude of u"  # the field is this multiple of the integrated state
SOURCE = "source of u"
GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)  # two-point quadrature keeps a drift or a kick exact to fourth order
_SEGMENT_VALUES = 2**17  # events × grid points that are prepared together, which bounds the memory
_MAX_STEP_COUNT = 10**6  # at fourth order, 144 MB of events and minutes for one solution; a fit needs hundreds of them

# The fraction of a step taken by each drift and by each kick between them, by order of accuracy: Strang splitting, and
# the six-stage scheme of Blanes and Moan (2002, table 2), whose backward steps are short enough to allow absorption.
_A, _B = (0.0792036964311957, 0.353172906049774, -0.0420650803577195), (0.209515106613362, -0.143851773179818)
_SCHEMES = {
    2: ((0.5, 0.5), (1.0,)),
    4: ((*_A, 1 - 2 * sum(_A), *_A[::-1]), (*_B, 0.5 - sum(_B), 0.5 - sum(_B), *_B[::-1])),
}

Values = Mapping[str, Tensor]


@dataclass(frozen=True)
class EventSchedule:
    """Each event is a drift that ends at its time, then a kick or, if the kick's length is zero, a recorded frame."""

    drift_lengths: np.ndarray
    times: np.ndarray
    kick_lengths: np.ndarray

    def __getitem__(self, index: slice | np.ndarray) -> "EventSchedule":
        return EventSchedule(self.drift_lengths[index], self.times[index], self.kick_lengths[index])

    @property
    def kicks(self) -> "EventSchedule":
        return self[self.kick_lengths != 0]


def build_schedule(times: np.ndarray, step: float, order: int) -> EventSchedule:
    """Equal steps of at most `step` between the frames at `times`. With an infinite `step` there are no kicks."""
    if not (duration := np.ptp(times)) <= _MAX_STEP_COUNT * step:  # negated, so that NaN fails
        raise TrainingError(
            f"equation.residual needs a step of {step:.1e} over a range of {duration:.3g}, which is more than "
            f"{_MAX_STEP_COUNT:,} steps: check its exponents, and the units of its coefficients and of the data"
        )
    drift_fractions, kick_fractions = _SCHEMES[order]
    drifts, kicks = [np.zeros(1)], [np.zeros(1)]
    for span in np.diff(times):
        step_count = int(np.ceil(abs(span) / step - 1e-9))  # a rounding error in `span` must not add a step
        fractions = np.append(np.tile(drift_fractions[:-1], step_count), 0.0 if step_count else 1.0)
        fractions[len(kick_fractions) :: len(kick_fractions)] += drift_fractions[-1]
        drifts.append(fractions * span / max(step_count, 1))
        kicks.append(np.append(np.tile(kick_fractions, step_count), 0.0) * span / max(step_count, 1))
    drift_lengths = np.concatenate(drifts)
    return EventSchedule(drift_lengths, times[0] + drift_lengths.cumsum(), np.concatenate(kicks))


class BoundarySource(NamedTuple):
    """Sources just outside the window. Each is a fixed shape in space times a cubic spline in time."""

    shapes: Tensor  # [sources, grid...]
    knots: np.ndarray

    def build_design_matrix(self, times: np.ndarray) -> Tensor:
        """[times, B-splines]."""
        matrix = BSpline.design_matrix(times.clip(self.knots[0], self.knots[-1]), self.knots, 3)
        return self.shapes.new_tensor(matrix.toarray())


@dataclass(frozen=True)
class IntegratorInputs:
    initial_condition: Tensor  # on the grid, divided by the amplitude
    values: dict[str, Tensor] = field(default_factory=dict)  # functions on the grid, coefficients and AMPLITUDE
    source_coefficients: Tensor | None = None  # [sources, B-splines]
    scales: dict[str, float] = field(default_factory=dict)  # the unit of the tangents of each of `values`


class Trajectory(NamedTuple):
    """The states within a segment: the modes before each drift, and the field before each kick."""

    modes: list[Tensor]
    fields: list[Tensor]


class Integrator:
    def __init__(
        self,
        splitting: Splitting,
        grid: PeriodicGrid,
        events: EventSchedule,
        device: torch.device,
        absorption: np.ndarray | float = 0.0,
        boundary_source: BoundarySource | None = None,
    ) -> None:
        self.splitting, self.events, self.boundary_source = splitting, events, boundary_source
        self.axis_count, self.shape = len(grid), tuple(axis.point_count for axis in grid)
        self._zero = torch.zeros(self.shape, dtype=torch.complex128, device=device)
        self._absorption = self._zero.real.new_tensor(absorption)
        *transverse_axes, self._time = splitting.equation.axes
        points = map(self._zero.real.new_tensor, np.meshgrid(*(axis.points for axis in grid), indexing="ij"))
        self._defaults = {**dict(zip(transverse_axes, points, strict=True)), AMPLITUDE: self._zero.real.new_ones(())}
        ik = np.meshgrid(*(1j * axis.wavenumbers for axis in grid), indexing="ij")
        self._orders = {name: order[:-1] for name, (_, order) in splitting.equation.derivatives.items()}
        orders = {*self._orders.values(), *splitting.dispersion}
        self._symbols = {order: self._zero.new_tensor(prod(map(pow, ik, order))) for order in orders}
        self._gauss_nodes = self.to_event_tensor(np.array(GAUSS_NODES))[:, None]

    def to_event_tensor(self, numbers: np.ndarray) -> Tensor:
        """[events, 1, ...], which broadcasts over the grid."""
        return self._zero.real.new_tensor(numbers).view(-1, *[1] * self.axis_count)

    def compute_frames(self, inputs: IntegratorInputs) -> Tensor:
        """The modes [frames, grid...] of every frame."""
        # Autograd's bookkeeping takes a third of a small step's time.
        with torch.inference_mode(not inputs.initial_condition.requires_grad):
            frames = [frame for batch in self.iterate_frames(inputs) for frame in batch]
        return torch.stack(frames)

    def iterate_frames(self, inputs: IntegratorInputs, max_frames: int | None = None) -> Iterator[list[Tensor]]:
        """The modes of the frames in each segment that has any."""
        modes = to_modes(inputs.initial_condition, self.axis_count)
        for events in self.iterate_segments(max_frames):
            modes, frames = self.advance_modes(modes, inputs, events)
            if frames:
                yield frames

    def iterate_segments(self, max_frames: int | None = None) -> Iterator[EventSchedule]:
        frame_indices, start = np.flatnonzero(self.events.kick_lengths == 0), 0
        while start < len(self.events.times):
            stop = start + max(_SEGMENT_VALUES // prod(self.shape), 4)
            if max_frames:
                stop = min(stop, int(frame_indices[frame_indices >= start][:max_frames][-1]) + 1)
            yield self.events[start:stop]
            start = stop

    def advance_modes(
        self, modes: Tensor, inputs: IntegratorInputs, events: EventSchedule, trajectory: Trajectory | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The modes after `events`, and those of the frames among them."""
        values, frames = self.collect_values(inputs, events), []
        prepared = self.prepare_kicks(values, events)
        kicks = (
            dict(zip(prepared, parts, strict=True)) for parts in zip(*map(torch.unbind, prepared.values()), strict=True)
        )
        factors = self.compute_drift_factors(inputs.values, events).unbind()
        for factor, kick_length in zip(factors, events.kick_lengths, strict=True):
            if trajectory:
                trajectory.modes.append(modes)
            modes = modes * factor
            if kick_length:
                u = to_points(modes, self.axis_count)
                if trajectory:
                    trajectory.fields.append(u)
                modes = to_modes(self.apply_kick(u, values, next(kicks)), self.axis_count)
            else:
                frames.append(modes)
        return modes, frames

    def compute_dispersion(self, values: Values, times: np.ndarray) -> Tensor:
        """[times or 1, grid...]: Σ_α c_α(t) (ik)^α."""
        values = {**values, self._time: self.to_event_tensor(times)}
        terms = (evaluate_in_torch(c, values) * self._symbols[order] for order, c in self.splitting.dispersion.items())
        return sum(terms, self._zero[None])

    def compute_drift_factors(self, values: Values, events: EventSchedule) -> Tensor:
        rates = [self.compute_dispersion(values, events.times - node * events.drift_lengths) for node in GAUSS_NODES]
        return torch.exp((rates[0] + rates[1]) * self.to_event_tensor(events.drift_lengths / 2))

    def collect_values(self, inputs: IntegratorInputs, events: EventSchedule) -> dict[str, Tensor]:
        """The value of each name other than the field, for all the kicks among `events`."""
        times, source = events.kicks.times, self.boundary_source
        values = {**self._defaults, **inputs.values, self._time: self.to_event_tensor(times)}
        if source is not None and inputs.source_coefficients is not None and len(times):
            strengths = source.build_design_matrix(times) @ inputs.source_coefficients.T
            values[SOURCE] = torch.tensordot(strengths, source.shapes, 1)
        return values

    def prepare_kicks(self, values: Values, events: EventSchedule) -> dict[str, Tensor]:
        """The arguments of `apply_kick` that do not depend on u, with the kicks along the first axis."""
        lengths = self.to_event_tensor(events.kicks.kick_lengths)
        if self.splitting.remainder is not None:
            return {name: values[name] for name in (self._time, SOURCE) if name in values} | {"kick length": lengths}
        exponent = (evaluate_in_torch(self.splitting.linear, values) - self._absorption + self._zero) * lengths
        growth = torch.exp(2 * exponent.real * self._gauss_nodes) * values[AMPLITUDE] ** 2
        prepared = {"half exponent": exponent / 2} | ({SOURCE: lengths * values[SOURCE]} if SOURCE in values else {})
        for index, (strength, nonlinearity) in enumerate(self.splitting.nonlinear):
            weight = evaluate_in_torch(strength, values) * lengths / 4
            if nonlinearity == DENSITY:  # the quadrature of a power of |u|² can be done in advance
                prepared["Kerr exponent"] = weight * growth.sum(0) + self._zero
            elif nonlinearity == DENSITY_POWERS[2]:
                prepared["quintic exponent"] = weight * growth.square().sum(0) + self._zero
            else:
                prepared |= {
                    f"weight {index}": weight,
                    "density growth": growth.movedim(0, 1),
                    self._time: values[self._time],
                }
        return prepared

    def apply_kick(self, u: Tensor, values: Values, prepared: Values) -> Tensor:
        """A Runge–Kutta step if there is a remainder, and otherwise u exp ∫ (w₀ + Σ_j a_j f_j) dt.

        |u|² then grows by the known factor exp(2t Re w₀), so the integral is a quadrature.
        """
        if self.splitting.remainder is not None:
            values = {**values, **prepared}
            return take_runge_kutta_step(
                u, values["kick length"], lambda stage: self.evaluate_remainder({**values, **self.compute_jets(stage)})
            )
        exponent = prepared["half exponent"]
        if "quintic exponent" in prepared:
            density = u * u.conj()
            slope = torch.addcmul(prepared.get("Kerr exponent", self._zero), prepared["quintic exponent"], density)
            exponent = torch.addcmul(exponent, slope, density)
        elif "Kerr exponent" in prepared:
            exponent = torch.addcmul(exponent, prepared["Kerr exponent"], u * u.conj())
        if "density growth" in prepared:
            density = (u * u.conj()).real * prepared["density growth"].movedim(-1 - self.axis_count, 0)
            values = {**values, **prepared, DENSITY: density}
            for index, (_, nonlinearity) in enumerate(self.splitting.nonlinear):
                if nonlinearity not in DENSITY_POWERS.values():
                    exponent = exponent + values[f"weight {index}"] * evaluate_in_torch(nonlinearity, values).sum(0)
        half_factor = exponent.exp()
        return (
            torch.addcmul(prepared[SOURCE], u, half_factor) if SOURCE in prepared else u * half_factor
        ) * half_factor

    def compute_jets(self, u: Tensor) -> dict[str, Tensor]:
        """The field, and its transverse derivatives that the residual uses, by name."""
        modes = to_modes(u, self.axis_count)
        return {self.splitting.field: u} | {
            name: to_points(modes * self._symbols[order].to(u.dtype), self.axis_count)
            for name, order in self._orders.items()
            if any(order)
        }

    def evaluate_remainder(self, values: Values) -> Tensor:
        """The state's rate of change from the remainder, the absorption and the source."""
        assert self.splitting.remainder is not None
        jets = {name: values[name] * values[AMPLITUDE] for name in self._orders if name in values}
        rate = evaluate_in_torch(self.splitting.remainder, {**values, **jets}) / values[AMPLITUDE]
        return rate - self._absorption * values[self.splitting.field] + values.get(SOURCE, 0.0)


def take_runge_kutta_step(u: Tensor, length: Tensor, compute_rate: Callable[[Tensor], Tensor]) -> Tensor:
    """The classical step of fourth order, for an autonomous equation."""
    k1 = compute_rate(u)
    k2 = compute_rate(u + length / 2 * k1)
    k3 = compute_rate(u + length / 2 * k2)
    return u + length / 6 * (k1 + 2 * (k2 + k3) + compute_rate(u + length * k3))
