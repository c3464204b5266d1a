"""The unknown functions and coefficients, evaluated once at the distinct positions of all residual blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.kernel import Channel
from pinn_runner.models.pointwise import COEFFICIENT_BLOCK, FunctionTable, PointwiseModel
from pinn_runner.numerics.parameter_layout import ParameterLayout
from pinn_runner.numerics.taylor import compute_downward_closure
from pinn_runner.observations.operators import to_parts
from pinn_runner.solvers.collocation.residual_block import ResidualBlock


class UnknownTable:
    """A matrix with a row for each of `channels` and a column for each position.

    `call` is `operator.call`, or a `Compiler`.
    """

    def __init__(self, model: PointwiseModel, blocks: Sequence[ResidualBlock]) -> None:
        self._layout, zero_order = model.layout, (0,) * (blocks[0].points.shape[1] - 1)
        using = [b for b in blocks if any(c.quantity in model.function_models for c in b.kernel.channels)]
        self._keys = np.unique(np.concatenate([_to_keys(block.points) for block in using] or [np.zeros(1)]))
        self._tables = {}
        for name in model.function_models:
            orders = [c.order[:-1] for block in using for c in block.kernel.channels if c.quantity == name]
            positions = to_parts(self._keys)[: len(zero_order)].T
            self._tables[name] = FunctionTable.from_positions(
                model, name, positions, compute_downward_closure([zero_order, *orders])
            )
        self._scales = model.weights.new_tensor(list(model.coefficient_scales.values()))
        channels = {
            name: [Channel(name, part, (*order, 0)) for part in (0, 1) for order in table.orders]
            for name, table in self._tables.items()
        } | {COEFFICIENT_BLOCK: [Channel(name, 0, (*zero_order, 0)) for name in model.coefficient_scales]}
        self._rows = ParameterLayout({name: len(rows) for name, rows in channels.items()})
        self.channels = [channel for rows in channels.values() for channel in rows]

    def find_columns(self, points: np.ndarray) -> Tensor:
        """For a block that uses no function any column is valid, as the coefficients are the same in all."""
        columns = np.searchsorted(self._keys, _to_keys(points)).clip(max=len(self._keys) - 1)
        return torch.as_tensor(columns, device=self._scales.device)

    def evaluate(self, weights: Tensor, call: Callable[..., Any]) -> Tensor:
        blocks = self._layout.split(weights)
        rows = [call(FunctionTable.evaluate, table, blocks[name]).flatten(0, 1) for name, table in self._tables.items()]
        return torch.cat([*rows, (blocks[COEFFICIENT_BLOCK] * self._scales)[:, None].expand(-1, len(self._keys))])

    def compute_vjp(self, weights: Tensor, cotangent: Tensor, call: Callable[..., Any]) -> list[Tensor]:
        """For each block of the layout after the field model's."""
        blocks, rows = self._layout.split(weights), self._rows
        gradients = [
            call(FunctionTable.compute_vjp, table, blocks[name], cotangent[rows[name]].view(2, -1, len(self._keys)))
            for name, table in self._tables.items()
        ]
        return [*gradients, cotangent[rows[COEFFICIENT_BLOCK]].sum(1) * self._scales]

    def compute_row_jacobians(self, weights: Tensor) -> list[tuple[slice, Tensor]]:
        """For each row, the slice of the weights after the field model's on which it depends, and [slice, columns]."""
        jacobians = {name: table.compute_jacobian(weights[self._layout[name]]) for name, table in self._tables.items()}
        jacobians[COEFFICIENT_BLOCK] = self._scales.diag()[..., None].expand(-1, -1, len(self._keys))
        border = ParameterLayout({name: len(jacobian) for name, jacobian in jacobians.items()})
        return [(border[name], row) for name, jacobian in jacobians.items() for row in jacobian.unbind(1)]


def _to_keys(points: np.ndarray) -> np.ndarray:
    """As complex numbers, positions in a plane can be sorted and searched like those on a line."""
    return points[:, :-1] @ np.array([1, 1j])[: points.shape[1] - 1]
