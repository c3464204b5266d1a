"""Exact derivatives of the integrator's frames: forward mode along many directions at once, and the adjoint.

Between two transforms every step is pointwise, so a tangent δ becomes A δ + B δ̄. Autograd computes A and B once, on
the primal trajectory. Each direction then costs two transforms and a few products per step, in single precision.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import torch
from torch import Tensor

from pinn_runner.integrators.integrator import (
    SOURCE,
    EventSchedule,
    Integrator,
    IntegratorInputs,
    Trajectory,
    Values,
    take_runge_kutta_step,
)
from pinn_runner.numerics.linalg import get_chunk_factor
from pinn_runner.numerics.periodic import to_modes, to_points

_CACHED_VALUES = 2**16  # directions advance in batches that fit in the CPU's cache
_YIELDED_VALUES = 2**22  # bounds the memory of the frames' tangents
_MODES = "Fourier modes"

Slopes = dict[str, list[Tensor]]  # [A, B] for each input, or [A] if B vanishes
Forcing = list[tuple[str, slice, Tensor]]  # an input, the directions of a batch that change it, and its tangents


@dataclass(frozen=True)
class TangentDirections:
    """Tangents of the inputs. An entry is the index of its first direction, and its tangents [directions, ...]."""

    direction_count: int
    initial_condition: tuple[int, Tensor]
    values: Mapping[str, tuple[int, Tensor]]
    source_offset: int | None = None  # from here on, the B-splines of each source's real part and imaginary part


def compute_tangents(
    integrator: Integrator,
    inputs: IntegratorInputs,
    directions: TangentDirections,
    dtype: torch.dtype = torch.complex64,
) -> Iterator[Tensor]:
    """The tangents of the modes, as [directions, frames, grid...], a few frames at a time."""
    axis_count, direction_count = integrator.axis_count, directions.direction_count
    modes = to_modes(inputs.initial_condition, axis_count)
    state = modes.new_zeros(direction_count, *integrator.shape, dtype=dtype)
    offset, tangents = directions.initial_condition
    state[offset : offset + len(tangents)] = to_modes(tangents.to(dtype), axis_count)
    value_tangents = [(name, offset, tangents.to(dtype)) for name, (offset, tangents) in directions.values.items()]
    batch_size = ceil(direction_count / ceil(state.numel() / (_CACHED_VALUES * get_chunk_factor(modes) ** 2)))

    for events in integrator.iterate_segments(max(1, _YIELDED_VALUES // state.numel())):
        trajectory = Trajectory([], [])
        with torch.inference_mode():
            modes, frames = integrator.advance_modes(modes, inputs, events, trajectory)
        segment = _LinearizedSegment(integrator, inputs, events, trajectory, directions.source_offset, dtype)
        recorded = state.new_empty(direction_count, len(frames), *integrator.shape)
        with torch.inference_mode():
            for start in range(0, direction_count, batch_size):
                rows = slice(start, start + batch_size)
                forcing = [part for entry in value_tangents for part in _select_forcing(*entry, rows)]
                state[rows] = segment.advance_tangents(state[rows], rows, forcing, recorded[rows])
        if frames:
            yield recorded


class _LinearizedSegment:
    """The slopes of each drift and kick of `events`, about `trajectory`."""

    def __init__(
        self,
        integrator: Integrator,
        inputs: IntegratorInputs,
        events: EventSchedule,
        trajectory: Trajectory,
        source_offset: int | None,
        dtype: torch.dtype,
    ) -> None:
        self._integrator, self._events, self._scales, self._dtype = integrator, events, inputs.scales, dtype
        modes = torch.stack(trajectory.modes)
        self._drifts = self._compute_slopes(
            lambda leaves: leaves[_MODES] * integrator.compute_drift_factors(leaves, events),
            {name: value for name, value in inputs.values.items() if not value.ndim} | {_MODES: modes},
            modes.shape,
        )
        self._stages: list[list[Slopes]] = []  # of the kicks: one stage, or the four of a Runge–Kutta step
        self._kick_lengths = integrator.to_event_tensor(events.kicks.kick_lengths)
        self._source = None
        if trajectory.fields:
            self._linearize_kicks(inputs, torch.stack(trajectory.fields))
            if source_offset is not None and (source := integrator.boundary_source) is not None:
                shapes = torch.stack([source.shapes, 1j * source.shapes], 1).flatten(0, 1)[:, None]
                splines = source.build_design_matrix(events.kicks.times)[(..., *[None] * integrator.axis_count)]
                self._source = source_offset, shapes.to(dtype), splines.to(dtype)

    def _linearize_kicks(self, inputs: IntegratorInputs, fields: Tensor) -> None:
        integrator, field = self._integrator, self._integrator.splitting.field
        values = integrator.collect_values(inputs, self._events)
        variables = {name: value for name, value in values.items() if name in inputs.values or name == SOURCE}

        def apply_kicks(leaves: Values) -> Tensor:
            merged = {**values, **leaves}
            return integrator.apply_kick(leaves[field], merged, integrator.prepare_kicks(merged, self._events))

        def evaluate_remainder(leaves: Values) -> Tensor:
            return integrator.evaluate_remainder({**values, **leaves})

        def record_stage(u: Tensor) -> Tensor:
            leaves = variables | integrator.compute_jets(u)
            self._stages.append(self._compute_slopes(evaluate_remainder, leaves, u.shape))
            return evaluate_remainder(leaves)

        if integrator.splitting.remainder is None:
            self._stages.append(self._compute_slopes(apply_kicks, variables | {field: fields}, fields.shape))
        else:
            take_runge_kutta_step(fields, self._kick_lengths, record_stage)

    def _compute_slopes(self, function: Callable[[Values], Tensor], inputs: Values, shape: torch.Size) -> list[Slopes]:
        """For each event, of a `function` whose output at each point of `shape` depends on that point alone."""
        leaves = {name: tensor.detach().expand(shape).clone().requires_grad_() for name, tensor in inputs.items()}
        output = function(leaves)
        real, imaginary = (
            torch.autograd.grad(part.sum(), list(leaves.values()), retain_graph=True, allow_unused=True)
            for part in (output.real, output.imag)
        )
        # In the unit of its input's scale, a slope is within the range of single precision.
        slopes = {
            name: [(part * self._scales.get(name, 1.0)).to(self._dtype).unbind() for part in _to_wirtinger(p, q)]
            for name, p, q in zip(leaves, real, imaginary, strict=True)
            if p is not None
        }
        return [{name: [part[event] for part in parts] for name, parts in slopes.items()} for event in range(shape[0])]

    def advance_tangents(self, tangents: Tensor, rows: slice, forcing: Forcing, recorded: Tensor) -> Tensor:
        """The tangents of the directions `rows` after the segment. Those of its frames are written to `recorded`."""
        axis_count, kick, frames = self._integrator.axis_count, 0, iter(recorded.unbind(1))
        for slopes, kick_length in zip(self._drifts, self._events.kick_lengths, strict=True):
            tangents = _apply_slopes(slopes, {_MODES: tangents}, forcing)
            if kick_length:
                tangents = to_modes(self._apply_kick(kick, to_points(tangents, axis_count), rows, forcing), axis_count)
                kick += 1
            else:
                next(frames).copy_(tangents)
        return tangents

    def _apply_kick(self, kick: int, tangents: Tensor, rows: slice, forcing: Forcing) -> Tensor:
        if self._source is not None:
            offset, shapes, splines = self._source
            forcing = forcing + _select_forcing(SOURCE, offset, (shapes * splines[kick]).flatten(0, 1), rows)
        if self._integrator.splitting.remainder is None:
            return _apply_slopes(self._stages[0][kick], {self._integrator.splitting.field: tangents}, forcing)
        stages = iter(self._stages)
        return take_runge_kutta_step(
            tangents,
            self._kick_lengths[kick].to(self._dtype),
            lambda u: _apply_slopes(next(stages)[kick], self._integrator.compute_jets(u), forcing),
        )


def _to_wirtinger(p: Tensor, q: Tensor) -> list[Tensor]:
    """The slopes from the gradients `p` of the real part of the output and `q` of its imaginary part."""
    if not p.is_complex():
        return [torch.complex(p, q)]
    a, b = (p.conj() + 1j * q.conj()) / 2, (p + 1j * q) / 2
    return [a, b] if b.abs().max() > 1e-13 * a.abs().max() else [a]  # a holomorphic step has B = 0, up to rounding


def _select_forcing(name: str, offset: int, tangents: Tensor, rows: slice) -> Forcing:
    """Those of `tangents`, whose directions begin at `offset`, that belong to the batch `rows`."""
    start, stop = max(offset, rows.start), min(offset + len(tangents), rows.stop)
    within_batch = slice(start - rows.start, stop - rows.start)
    return [(name, within_batch, tangents[start - offset : stop - offset])] if start < stop else []


def _apply_slopes(slopes: Slopes, tangents: Values, forcing: Forcing) -> Tensor:
    """Σ A δ + B δ̄ over the inputs in `tangents` and `forcing`."""
    total: Any = None
    for name, tangent in tangents.items():
        for is_conjugate, slope in enumerate(slopes.get(name, ())):
            factor = tangent.conj() if is_conjugate else tangent
            total = factor * slope if total is None else total.addcmul_(factor, slope)
    for name, rows, tangent in forcing:
        for is_conjugate, slope in enumerate(slopes.get(name, ())):
            total[rows].addcmul_(tangent.conj() if is_conjugate else tangent, slope)
    return total


def compute_adjoint_gradient(
    integrator: Integrator, inputs: IntegratorInputs, cotangent: Tensor, parameters: Tensor
) -> Tensor:
    """The gradient of Re Σ conj(cotangent) · modes by the `parameters` from which autograd has computed `inputs`.

    Only the states between segments are stored. Each segment is solved again during the backward pass.
    """
    segments = list(integrator.iterate_segments())
    initial_modes = to_modes(inputs.initial_condition, integrator.axis_count)
    checkpoints = [initial_modes.detach()]
    with torch.no_grad():
        for events in segments[:-1]:
            checkpoints.append(integrator.advance_modes(checkpoints[-1], inputs, events)[0])
    gradient, adjoint, remaining = torch.zeros_like(parameters), torch.zeros_like(initial_modes), list(cotangent)
    for events in reversed(segments):
        before = checkpoints.pop().requires_grad_()
        after, frames = integrator.advance_modes(before, inputs, events)
        cotangents = [adjoint, *(remaining.pop() for _ in frames)]
        adjoint, contribution = compute_vjp([after, *frames[::-1]], cotangents, [before, parameters])
        gradient += contribution
    return gradient + compute_vjp([initial_modes], [adjoint], [parameters])[0]


def compute_vjp(outputs: list[Tensor], cotangents: list[Tensor], inputs: list[Tensor]) -> tuple[Tensor, ...]:
    """A vector-Jacobian product as the gradient of a scalar: with `grad_outputs`, autograd would import SymPy."""
    total = torch.sum(torch.stack(outputs) * torch.stack(cotangents).conj()).real
    return torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)
