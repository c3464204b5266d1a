"""A model that can be evaluated at any point: the ansatzes of the field and functions, and the coefficients."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.config_parser import FIELD_NAME, POTENTIAL_NAME
from pinn_runner.models.ansatz import Ansatz
from pinn_runner.models.serialization import deserialize_ansatz, serialize_ansatz
from pinn_runner.numerics.parameter_layout import ParameterLayout
from pinn_runner.numerics.taylor import Orders

FIELD_BLOCK = "field model"
COEFFICIENT_BLOCK = "unknown coefficients"


@dataclass
class PointwiseModel:
    """An unknown function has an ansatz of the position in `function_models`, or else is an output of `field_model`."""

    field_model: Ansatz
    output_names: tuple[str, ...]  # the complex outputs of `field_model`: the field, then any functions (mPINN)
    weights: Tensor  # ordered by `layout`
    function_models: dict[str, Ansatz] = field(default_factory=dict)
    symmetric_functions: tuple[str, ...] = ()  # those of `function_models` that are PT-symmetric by construction
    coefficient_scales: dict[str, float] = field(default_factory=dict)
    start_time: float = 0.0  # at which a function that is an output of `field_model` is evaluated

    @property
    def ansatzes(self) -> dict[str, Ansatz]:
        """By the name of their block of `layout`."""
        return {FIELD_BLOCK: self.field_model} | self.function_models

    @cached_property
    def layout(self) -> ParameterLayout:
        sizes = {name: ansatz.size for name, ansatz in self.ansatzes.items()}
        return ParameterLayout(sizes | {COEFFICIENT_BLOCK: len(self.coefficient_scales)})

    @property
    def weight_blocks(self) -> dict[str, Tensor]:
        return self.layout.split(self.weights)

    @property
    def parameter_counts(self) -> tuple[int, int]:
        """The number of weights, without and with the structural zeros of block-diagonal layers."""
        return len(self.weights), len(self.coefficient_scales) + sum(a.dense_size for a in self.ansatzes.values())

    @property
    def is_linear(self) -> bool:
        return all(ansatz.is_linear for ansatz in self.ansatzes.values())

    @property
    def coefficients(self) -> dict[str, float]:
        pairs = zip(self.coefficient_scales.items(), self.weight_blocks[COEFFICIENT_BLOCK].tolist(), strict=True)
        return {name: scale * weight for (name, scale), weight in pairs}

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate_fields(points)[0]

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        positions = positions.reshape(len(positions), -1)
        if name not in self.function_models:
            return self.evaluate_fields(append_time(positions, self.start_time))[self.output_names.index(name)]
        table = FunctionTable.from_positions(self, name, positions, ((0,) * positions.shape[1],))
        real, imaginary = table.evaluate(self.weight_blocks[name])[:, 0].double().cpu().numpy()
        return real + 1j * imaginary

    def evaluate_fields(self, points: np.ndarray) -> np.ndarray:
        """Complex [output_names, points]."""
        ansatz = self.field_model
        weights = self.weight_blocks[FIELD_BLOCK]
        orders = ((0,) * points.shape[1],)
        parts, chunk_size = np.empty((ansatz.output_count, len(points))), ansatz.get_chunk_size(1, 1, False)
        permutation = ansatz.argsort_points(points)
        for indices in (permutation[start : start + chunk_size] for start in range(0, len(points), chunk_size)):
            jets, _ = ansatz.forward(weights, ansatz.prepare_points(points[indices], orders, weights), orders, False)
            parts[:, indices] = jets[:, 0].cpu().numpy()
        return parts[::2] + 1j * parts[1::2]

    def to_state(self) -> dict[str, Any]:
        """Checkpoint format 1, which holds at most one function and no names."""
        (function_model,) = self.function_models.values() or (None,)
        return {
            "wave": serialize_ansatz(self.field_model),
            "profile": serialize_ansatz(function_model) if function_model else None,
            "weights": self.weights.cpu().clone(),
            "symmetric": bool(self.symmetric_functions),
            "coefficient_scales": self.coefficient_scales,
            "start_time": self.start_time,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PointwiseModel":
        field_model = deserialize_ansatz(state["wave"], state["weights"])
        return cls(
            field_model,
            (FIELD_NAME, POTENTIAL_NAME)[: field_model.output_count // 2],
            state["weights"],
            {POTENTIAL_NAME: deserialize_ansatz(state["profile"], state["weights"])} if state["profile"] else {},
            (POTENTIAL_NAME,) if state["symmetric"] else (),
            state["coefficient_scales"],
            state["start_time"],
        )


def append_time(positions: np.ndarray, time: float) -> np.ndarray:
    return np.column_stack([positions, np.full(len(positions), time)])


class FunctionTable(NamedTuple):
    """An unknown function f and its derivatives at fixed positions. Under PT symmetry it is (f(x) + conj f(-x)) / 2."""

    ansatz: Ansatz
    prepared: Tensor  # under symmetry, of the positions followed by their mirror images
    parity: Tensor | None  # under symmetry, [2, orders, 1]: the sign of each entry at the mirror image
    orders: Orders

    @classmethod
    def from_positions(cls, model: PointwiseModel, name: str, positions: np.ndarray, orders: Orders) -> "FunctionTable":
        ansatz, parity = model.function_models[name], None
        if name in model.symmetric_functions:
            positions = np.concatenate([positions, -positions])
            parity = model.weights.new_tensor([[[sign * (-1) ** sum(order)] for order in orders] for sign in (1, -1)])
        return cls(ansatz, ansatz.prepare_points(positions, orders, model.weights), parity, orders)

    def evaluate(self, weights: Tensor) -> Tensor:
        """[2, orders, positions]."""
        jets, _ = self.ansatz.forward(weights, self.prepared, self.orders, False)
        if self.parity is None:
            return jets
        direct, mirrored = jets.chunk(2, -1)
        return (direct + self.parity * mirrored) / 2

    def compute_vjp(self, weights: Tensor, cotangent: Tensor) -> Tensor:
        _, tape = self.ansatz.forward(weights, self.prepared, self.orders, True)
        return self.ansatz.compute_vjp(tape, self._mirror_cotangent(cotangent[:, None]))

    def compute_jacobian(self, weights: Tensor) -> Tensor:
        """[size, 2 · orders, positions]."""
        jets, tape = self.ansatz.forward(weights, self.prepared, self.orders, True)
        row_count, count = 2 * jets.shape[1], jets.shape[2] // (1 if self.parity is None else 2)
        identity = torch.eye(row_count).to(jets).view(row_count, 2, -1, 1).transpose(0, 1)
        jacobian = self.ansatz.compute_jacobian(tape, self._mirror_cotangent(identity.expand(-1, -1, -1, count)))
        return jacobian if self.parity is None else jacobian[..., :count] + jacobian[..., count:]

    def _mirror_cotangent(self, cotangent: Tensor) -> Tensor:
        """The transpose of the symmetrization."""
        return cotangent if self.parity is None else torch.cat([cotangent, self.parity[:, None] * cotangent], -1) / 2
