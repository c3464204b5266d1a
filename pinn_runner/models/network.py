"""A multilayer perceptron with block-diagonal layers, Taylor-mode derivatives and a hand-derived reverse pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.ansatz import Ansatz, to_tensor
from pinn_runner.numerics import taylor
from pinn_runner.numerics.linalg import multiply_batched

_CHUNK_VALUE_COUNT = 2**19  # in one layer's jets, so that a few such tensors fit in the cache
_JACOBIAN_VALUE_COUNT = 2**22  # in one chunk's Jacobian


class Tape(NamedTuple):
    orders: taylor.Orders
    matrices: list[Tensor]
    inputs: list[Tensor]  # [features, orders, points] of each layer
    slopes: list[list[Tensor]]  # the jet of the activation's derivative in each hidden layer


@dataclass(eq=False)
class Network(Ansatz):
    """`copies` independent networks on the same input, each with `output_count // copies` outputs.

    With `binary`, hidden layer l ≥ 2 has 2^(l-2) square blocks. The input is (point - center) / radius, and each
    output is multiplied by its `scale`, so that the weights are of order one in any units.
    """

    center: list[float]
    radius: list[float]
    scale: list[float]
    width: int
    depth: int
    activation: str
    binary: bool = False
    copies: int = 1

    def __post_init__(self) -> None:
        self.output_count = len(self.scale)
        block_counts = [2**layer if self.binary else 1 for layer in range(self.depth - 1)]
        self.shapes = [  # the number of blocks in each layer, and one block's fan-out and fan-in
            (1, self.copies * self.width, len(self.center)),
            *((self.copies * count, self.width // count, self.width // count) for count in block_counts),
            (self.copies, self.output_count // self.copies, self.width),
        ]
        self._sizes = [size for count, rows, columns in self.shapes for size in (count * rows * columns, count * rows)]
        self.size = sum(self._sizes)

    @property
    def dense_size(self) -> int:
        return self.size + sum(self.copies * self.width**2 - size for size in self._sizes[2:-2:2])

    def split_weights(self, weights: Tensor) -> list[Tensor]:
        """Each layer's matrices [blocks, fan-out, fan-in] and biases, alternately."""
        tensors = list(weights.split(self._sizes))
        tensors[::2] = [tensor.view(shape) for tensor, shape in zip(tensors[::2], self.shapes, strict=True)]
        return tensors

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        if for_jacobian:
            return max(256, _JACOBIAN_VALUE_COUNT // (self.size * row_count))
        return max(256, _CHUNK_VALUE_COUNT // (self.width * order_count))

    def prepare_points(self, points: np.ndarray, orders: taylor.Orders, template: Tensor) -> Tensor:
        """The input's jets. It is linear in the coordinates, so they end with the first derivatives."""
        slopes = [np.divide(order, self.radius) for order in orders if sum(order) == 1]
        jets = np.stack(np.broadcast_arrays((points - self.center) / self.radius, *slopes))
        return to_tensor(jets.transpose(2, 0, 1), template)

    def forward(self, weights: Tensor, prepared: Tensor, orders: taylor.Orders, record: bool) -> tuple[Tensor, Tape]:
        tensors = self.split_weights(weights)
        tape, jets = Tape(orders, tensors[::2], [], []), prepared
        for layer, (matrix, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            tape.inputs.append(jets)
            z = list(_apply_blocks(matrix, jets).unbind(1))
            z[0] = z[0] + bias[:, None]
            if layer < self.depth:
                z, *slope = taylor.apply_activation(taylor.ACTIVATIONS[self.activation], z, orders, int(record))
                tape.slopes.extend(slope)
            jets = _stack_orders(z, 1)
        return self._scale_outputs(jets), tape

    def compute_vjp(self, tape: Tape, cotangent: Tensor) -> Tensor:
        gradients: list[Tensor] = []
        for layer, z in self._backpropagate(tape, cotangent):
            count, fan_out, fan_in = self.shapes[layer]
            matrix = multiply_batched(z.view(count, fan_out, -1), tape.inputs[layer].view(count, fan_in, -1).mT)
            gradients[:0] = matrix.flatten(), z[:, 0, 0].sum(-1)
        return torch.cat(gradients)

    def compute_jacobian(self, tape: Tape, cotangent: Tensor) -> Tensor:
        _, rows, _, points = cotangent.shape
        jacobian = cotangent.new_empty(self.size, rows, points)
        blocks = jacobian.split(self._sizes)
        for layer, z in self._backpropagate(tape, cotangent):
            count, fan_out, fan_in = self.shapes[layer]
            left = z.view(count, fan_out, 1, rows, -1, points).unbind(4)
            right = tape.inputs[layer].view(count, 1, fan_in, 1, -1, points).unbind(4)
            total = torch.mul(left[0], right[0], out=blocks[2 * layer].view(count, fan_out, fan_in, rows, points))
            for order in range(1, len(left)):
                total.addcmul_(left[order], right[order])
            blocks[2 * layer + 1].copy_(z[:, :, 0])
        return jacobian

    def _backpropagate(self, tape: Tape, cotangent: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The cotangent [features, rows, orders, points] of each layer's pre-activation, last layer first."""
        cotangent = self._scale_outputs(cotangent).contiguous()
        for layer in range(self.depth, 0, -1):
            yield layer, cotangent
            slope = [part[:, None] for part in tape.slopes[layer - 1]]
            incoming = _apply_blocks(tape.matrices[layer].mT, cotangent).unbind(2)
            order_count = tape.inputs[layer - 1].shape[1]
            cotangent = _stack_orders(taylor.compute_activation_vjp(slope, incoming, tape.orders, order_count), 2)
        yield 0, cotangent

    def _scale_outputs(self, tensor: Tensor) -> Tensor:
        """The scales stay Python numbers, as a CUDA graph cannot capture the creation of a tensor from host data."""
        if len(set(self.scale)) == 1:
            return tensor * self.scale[0]
        return torch.stack([output * scale for output, scale in zip(tensor, self.scale, strict=True)])


def _apply_blocks(matrix: Tensor, jets: Tensor) -> Tensor:
    return multiply_batched(matrix, jets.view(len(matrix), matrix.shape[2], -1)).view(-1, *jets.shape[1:])


def _stack_orders(jets: list[Tensor], axis: int) -> Tensor:
    """A single order is not copied."""
    return torch.stack(jets, axis) if len(jets) > 1 else jets[0].unsqueeze(axis)
