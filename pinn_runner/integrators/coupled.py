"""The split-step integrator for several fields and for `reflect`, without unknowns or tangents.

A drift applies each field's own dispersion exactly. A kick is a Runge–Kutta step of all other terms, at a fixed time.
"""

from functools import cache, partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import Equation, get_partner_name
from pinn_runner.equations.formula import collect_names
from pinn_runner.equations.torch_formula import evaluate_in_torch
from pinn_runner.integrators.integrator import GAUSS_NODES, EventSchedule, take_runge_kutta_step
from pinn_runner.integrators.splitting import build_product, build_sum, separate_dispersion, solve_for_rate
from pinn_runner.numerics.periodic import PeriodicGrid, to_modes, to_points


class CoupledIntegrator:
    """`equation` must pass `check_explicit_form`. With `reflect`, −x must be a point of `grid` up to a period."""

    def __init__(self, equation: Equation, grid: PeriodicGrid) -> None:
        self._equation, self._axis_count = equation, len(grid)
        self._zero = torch.zeros([axis.point_count for axis in grid], dtype=torch.complex128)
        points = map(torch.tensor, np.meshgrid(*(axis.points for axis in grid), indexing="ij"))
        self._coordinates = dict(zip(equation.transverse_axes, points, strict=True))
        parts = [separate_dispersion(equation, field, solve_for_rate(equation, field)) for field in equation.fields]
        self._dispersions = [dispersion for dispersion, _ in parts]
        self._remainders = [build_sum(*(build_product(*term) for term in terms)) for _, terms in parts]
        names = set().union(*map(collect_names, self._remainders))
        self._derivatives = {name: derivative for name, derivative in equation.derivatives.items() if name in names}
        ik = np.meshgrid(*(1j * axis.wavenumbers for axis in grid), indexing="ij")
        self._symbols = {
            order[:-1]: torch.tensor(prod(map(pow, ik, order))) for _, order in equation.derivatives.values()
        }
        mirrors = [(round(-2 * a.origin / a.spacing) - np.arange(a.point_count)) % a.point_count for a in grid]
        self._mirror = tuple(map(torch.tensor, np.ix_(*mirrors)))

    def compute_frames(self, initial_condition: Tensor, events: EventSchedule) -> Tensor:
        """The modes [frames, fields, grid...], from the fields [fields, grid...] at the first event."""
        modes, frames = to_modes(initial_condition, self._axis_count), []
        compute_factor = cache(self._compute_drift_factor)
        is_autonomous = not any(collect_names(c) for dispersion in self._dispersions for c in dispersion.values())
        for drift, time, kick in zip(events.drift_lengths, events.times, events.kick_lengths, strict=True):
            modes = modes * (compute_factor(drift, 0.0) if is_autonomous else self._compute_drift_factor(drift, time))
            if kick:
                values = self._coordinates | {self._equation.axes[-1]: torch.tensor(time)}
                fields = to_points(modes, self._axis_count)
                fields = take_runge_kutta_step(fields, torch.tensor(kick), partial(self._evaluate_remainders, values))
                modes = to_modes(fields, self._axis_count)
            else:
                frames.append(modes)
        return torch.stack(frames)

    def _compute_drift_factor(self, length: float, end: float) -> Tensor:
        times = [
            {self._equation.axes[-1]: torch.tensor(end - node * length, dtype=torch.float64)} for node in GAUSS_NODES
        ]
        rates = [
            sum(
                (evaluate_in_torch(c, t) * self._symbols[order] for order, c in dispersion.items() for t in times),
                self._zero,
            )
            for dispersion in self._dispersions
        ]
        return torch.exp(torch.stack(rates) * length / 2)

    def _evaluate_remainders(self, values: dict[str, Tensor], fields: Tensor) -> Tensor:
        names, values = self._equation.fields, dict(values)
        sources = dict(zip([*names, *map(get_partner_name, names)], fields.unbind() * 2, strict=True))
        for name, (field, order) in self._derivatives.items():
            jet = sources[field]
            if any(order):
                jet = to_points(to_modes(jet, self._axis_count) * self._symbols[order[:-1]], self._axis_count)
            values[name] = jet if field in names else jet[self._mirror]
        return torch.stack([self._zero + evaluate_in_torch(remainder, values) for remainder in self._remainders])
