"""A block of pointwise residuals, and the evaluation and differentiation of one chunk of its points."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import get_partner_name
from pinn_runner.equations.kernel import Channel, Kernel
from pinn_runner.models.ansatz import to_tensor
from pinn_runner.models.paired import PairedAnsatz
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.taylor import compute_downward_closure


class ResidualBlock(NamedTuple):
    """The residuals scale · (kernel - target). The arrays broadcast to [rows, points].

    A loss term is the sum of squares of its residuals, so for a mean over N points `scale` includes 1/√N.
    """

    kernel: Kernel
    points: np.ndarray  # [points, axes]
    term: np.ndarray | int  # an index into LOSS_TERMS
    scale: np.ndarray | float
    target: np.ndarray | float = 0.0
    whitener: np.ndarray | None = None  # a square matrix applied to the flattened residuals, if they are correlated
    # From each point to a second one, at which the kernel reads each field under its `get_partner_name`.
    find_partners: Callable[[np.ndarray], np.ndarray] | None = None


def merge_blocks(blocks: Sequence[ResidualBlock]) -> list[ResidualBlock]:
    """Blocks that differ only in their arrays become one, and so share a pass through the network."""
    groups: dict[object, list[ResidualBlock]] = {}
    for block in blocks:
        groups.setdefault((block.kernel, id(block.whitener), block.find_partners), []).append(block)

    def concatenate_field(group: list[ResidualBlock], name: str) -> np.ndarray:
        return np.hstack([np.broadcast_to(getattr(b, name), (len(b.kernel.rows), len(b.points))) for b in group])

    return [
        group[0]._replace(
            points=np.concatenate([block.points for block in group]),
            term=concatenate_field(group, "term"),
            scale=concatenate_field(group, "scale"),
            target=concatenate_field(group, "target"),
        )
        for group in groups.values()
    ]


class Chunk(NamedTuple):
    """The tensors of a subset of a block's points."""

    prepared: Any
    coordinates: Tensor  # [axes, points]
    target: Tensor
    scale: Tensor


class BlockEvaluator:
    """Supplies each input of a block's kernel from the field model's jets or from a row of the `UnknownTable`."""

    def __init__(self, block: ResidualBlock, model: PointwiseModel, table_channels: list[Channel]) -> None:
        self.kernel, self.ansatz, channels = block.kernel, model.field_model, block.kernel.channels
        self.whitener = None if block.whitener is None else to_tensor(block.whitener, model.weights)
        self.orders = compute_downward_closure(channel.order for channel in channels if channel not in table_channels)
        self.table_rows = [table_channels.index(channel) for channel in channels if channel in table_channels]
        names = list(model.output_names)
        if block.find_partners:
            self.ansatz = PairedAnsatz(self.ansatz, block.find_partners)
            names += map(get_partner_name, model.output_names)
        jets = [Channel(name, part, order) for name in names for part in (0, 1) for order in self.orders]
        # The inputs are the flattened jets, then the table's rows. A channel that is in both is taken from the table.
        indices = {channel: index for index, channel in enumerate(jets + table_channels)}
        self.input_indices = [indices[channel] for channel in channels]
        self._jet_count, self._input_count = len(jets), len(jets) + len(table_channels)

    # Evaluators that do the same work are equal, so that resampled points reuse the compiled code.
    def __hash__(self) -> int:
        return hash(self.kernel)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlockEvaluator) and (self.kernel, self.input_indices) == (
            other.kernel,
            other.input_indices,
        )

    def forward(self, weights: Tensor, chunk: Chunk, table: Tensor, record: bool) -> tuple[Tensor, Any, list[Tensor]]:
        """The residuals [rows, points], the field model's tape, and the kernel's inputs."""
        inputs, tape = table.unbind(), None
        if self.orders:
            jets, tape = self.ansatz.forward(weights, chunk.prepared, self.orders, record)
            inputs = jets.flatten(0, 1).unbind() + inputs
        channels = [inputs[index] for index in self.input_indices]
        residuals = (self.kernel.evaluate_rows(chunk.coordinates.unbind(), channels) - chunk.target) * chunk.scale
        if self.whitener is not None:
            residuals = (self.whitener @ residuals.flatten()).view_as(residuals)
        return residuals, tape, channels

    def compute_input_cotangents(
        self, chunk: Chunk, channels: list[Tensor], cotangent: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the kernel's `cotangent` [rows, directions, points], those of the jets and of the table's rows."""
        slopes = dict(
            zip(self.input_indices, self.kernel.compute_vjp(chunk.coordinates, channels, cotangent), strict=True)
        )
        zero = torch.zeros_like(cotangent[0])
        stacked = torch.stack([slopes.get(index, zero) for index in range(self._input_count)])
        jets = stacked[: self._jet_count].view(self.ansatz.output_count, len(self.orders), *zero.shape)
        return jets.transpose(1, 2), stacked[self._jet_count :]

    def compute_vjp(
        self, weights: Tensor, chunk: Chunk, table: Tensor, cotangent: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The residuals r, and Jᵀ · `cotangent` (by default Jᵀr) for the field model's weights and the table's rows."""
        residuals, tape, channels = self.forward(weights, chunk, table, True)
        cotangent = residuals if cotangent is None else cotangent.view_as(residuals)
        if self.whitener is not None:
            cotangent = (cotangent.flatten() @ self.whitener).view_as(cotangent)
        jets, rows = self.compute_input_cotangents(chunk, channels, (cotangent * chunk.scale)[:, None])
        return residuals, self.ansatz.compute_vjp(tape, jets) if self.orders else torch.zeros_like(weights), rows[:, 0]
