"""The solution on one time window, with the conditions that it meets by construction, and on a sequence of windows.

    u(x, t) = g(x, t) + [u(x, t₀) - g(x, t₀)] + τ m(x) e^{iφ} N(x, t)

The lift g and the mask m impose the boundary conditions exactly, and are otherwise 0 and 1. The bracket and τ, which
rises from 0 to 1 over the window, impose the initial condition exactly, and are otherwise absent. With the phase φ, one
window's weights are a good initial guess for the next.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.conditions import ForwardConditions
from pinn_runner.equations.formula import deserialize_formula, serialize_formula
from pinn_runner.models.ansatz import Ansatz
from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.pointwise import PointwiseModel, append_time
from pinn_runner.numerics import taylor
from pinn_runner.numerics.taylor import Orders
from pinn_runner.solvers.forward.conditions import ConditionFunctions, replace_coordinate


class _Prepared(NamedTuple):
    inputs: Tensor
    offset: Tensor  # [outputs, orders, points]
    factor: Tensor  # [orders, points]


@dataclass(eq=False)
class WindowAnsatz(Ansatz):
    network: ModuleAnsatz  # its bounds are the window's
    functions: ConditionFunctions
    has_exact_boundary: bool
    has_exact_initial: bool
    phases: list[float]  # of each field
    previous: "Window | None"

    def __post_init__(self) -> None:
        self.output_count, self.size = self.network.output_count, self.network.size
        self.start, self.end = (corner[-1] for corner in self.network.bounds)
        rotations = [torch.tensor([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in self.phases]
        self._rotation = torch.block_diag(*rotations).to(self.network.function.parameters[0])

    def split_weights(self, weights: Tensor) -> list[Tensor]:
        return self.network.split_weights(weights)

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        return self.network.get_chunk_size(order_count, row_count, for_jacobian)

    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> _Prepared:
        offset = taylor.compute_nested_jets(self._evaluate_offset, torch.tensor(points), orders).detach()
        prepared = self._prepare_increment(points, orders, template)
        prepared.offset.copy_(offset.permute(2, 0, 1))
        if self.has_exact_initial and self.previous:
            # Each earlier window adds its increment. At their ends, all have the same inputs and factor as this one.
            spatial = tuple(order for order in orders if not order[-1])
            window: Window | None = self.previous
            ends = self._prepare_increment(append_time(points[:, :-1], self.end), spatial, template)
            while window:
                ends = ends._replace(offset=window.ansatz.forward(window.weights, ends, spatial, False)[0])
                window = window.ansatz.previous
            prepared.offset[:, list(map(orders.index, spatial))] += ends.offset
        return prepared

    def _prepare_increment(self, points: np.ndarray, orders: Orders, template: Tensor) -> _Prepared:
        factor = taylor.compute_nested_jets(self._evaluate_factor, torch.tensor(points), orders).detach()
        offset = template.new_zeros(self.output_count, len(orders), len(points))
        return _Prepared(self.network.prepare_points(points, orders, template), offset, factor[..., 0].to(template))

    def _evaluate_factor(self, points: Tensor) -> Tensor:
        factor = self.functions.evaluate_mask(points) if self.has_exact_boundary else torch.ones_like(points[:, 0])
        return (factor * (points[:, -1] - self.start) / (self.end - self.start) if self.has_exact_initial else factor)[
            :, None
        ]

    def _evaluate_offset(self, points: Tensor) -> Tensor:
        functions, offset = self.functions, points.new_zeros(len(points), self.output_count)
        if self.has_exact_boundary:
            offset = functions.evaluate_lift(points)
        if self.has_exact_initial:
            offset = offset + functions.evaluate_initial(points)
        if self.has_exact_boundary and self.has_exact_initial:
            offset = offset - functions.evaluate_lift(
                replace_coordinate(points, points.shape[1] - 1, functions.bounds[0][-1])
            )
        return offset

    def forward(self, weights: Tensor, prepared: _Prepared, orders: Orders, record: bool) -> tuple[Tensor, Any]:
        jets, tape = self.network.forward(weights, prepared.inputs, orders, record)
        jets = (self._rotation @ jets.flatten(1)).view_as(jets)
        product = taylor.multiply_jets(prepared.factor.unbind(), jets.transpose(0, 1), orders)
        return prepared.offset + product.transpose(0, 1), (tape, prepared.factor, orders)

    def compute_vjp(self, tape: Any, cotangent: Tensor) -> Tensor:
        return self.network.compute_vjp(tape[0], self._transpose(cotangent, *tape[1:]))

    def compute_jacobian(self, tape: Any, cotangent: Tensor) -> Tensor:
        return self.network.compute_jacobian(tape[0], self._transpose(cotangent, *tape[1:]))

    def _transpose(self, cotangent: Tensor, factor: Tensor, orders: Orders) -> Tensor:
        cotangent = taylor.compute_product_vjp(factor.unbind(), cotangent.movedim(2, 0), orders).movedim(0, 2)
        return (self._rotation.T @ cotangent.flatten(1)).view_as(cotangent)


class Window(NamedTuple):
    ansatz: WindowAnsatz
    weights: Tensor

    def to_model(self, fields: tuple[str, ...]) -> PointwiseModel:
        return PointwiseModel(self.ansatz, fields, self.weights)

    def move_to_span(self, start: float, end: float, **changes: Any) -> "Window":
        """With a copy of the weights, and `changes` to the fields of the ansatz."""
        network = changes.pop("network", self.ansatz.network)
        bounds = [[*corner[:-1], float(time)] for corner, time in zip(network.bounds, (start, end), strict=True)]
        return Window(replace(self.ansatz, network=replace(network, bounds=bounds), **changes), self.weights.clone())


@dataclass
class WindowedModel:
    """A `Fitted` for `last` and the windows before it. Beyond `last`, the solution keeps its final value."""

    fields: tuple[str, ...]
    last: Window

    @property
    def windows(self) -> list[Window]:
        windows = [self.last]
        while previous := windows[-1].ansatz.previous:
            windows.append(previous)
        return windows[::-1]

    @property
    def coefficients(self) -> dict[str, float]:
        return {}

    @property
    def parameter_counts(self) -> tuple[int, int]:
        count = sum(len(window.weights) for window in self.windows)
        return count, count

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate_fields(points)[0]

    def evaluate_fields(self, points: np.ndarray) -> np.ndarray:
        """Complex [fields, points]."""
        points = np.column_stack([points[:, :-1], points[:, -1].clip(max=self.last.ansatz.end)])
        windows, values = self.windows, np.empty((len(self.fields), len(points)), complex)
        indices = np.searchsorted([window.ansatz.end for window in windows], points[:, -1])
        for index in np.unique(indices):
            values[:, indices == index] = windows[index].to_model(self.fields).evaluate_fields(points[indices == index])
        return values

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        raise KeyError(f"a forward problem has no unknown function {name}")

    def to_state(self) -> dict[str, Any]:
        functions = self.last.ansatz.functions
        conditions = functions.conditions
        return {
            "fields": self.fields,
            "axes": functions.axes,
            "bounds": functions.bounds,
            "initial": list(map(serialize_formula, conditions.initial)),
            "boundary": conditions.boundary,
            "boundary_values": list(map(serialize_formula, conditions.boundary_values)),
            "are_normal_derivatives": conditions.are_normal_derivatives,
            "windows": [
                {
                    "network": ansatz.network.to_state(),
                    "arguments": [ansatz.has_exact_boundary, ansatz.has_exact_initial, ansatz.phases],
                    "weights": weights.cpu().clone(),
                }
                for ansatz, weights in self.windows
            ],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "WindowedModel":
        initial, values = (tuple(map(deserialize_formula, state[key])) for key in ("initial", "boundary_values"))
        conditions = ForwardConditions(initial, state["boundary"], values, state["are_normal_derivatives"])
        functions, window = ConditionFunctions(conditions, state["axes"], state["bounds"]), None
        for saved in state["windows"]:
            network = ModuleAnsatz.from_state(saved["network"], saved["weights"])
            has_exact_boundary, has_exact_initial, phases = saved["arguments"]
            ansatz = WindowAnsatz(network, functions, has_exact_boundary, has_exact_initial, phases, window)
            window = Window(ansatz, saved["weights"])
        assert window is not None
        return cls(state["fields"], window)
