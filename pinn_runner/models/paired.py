"""An ansatz at two points at once, for residuals that couple them, such as a periodic boundary condition."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.ansatz import Ansatz
from pinn_runner.numerics.taylor import Orders


class PairedAnsatz(Ansatz):
    """The outputs of `inner` at each point, followed by those at its partner."""

    def __init__(self, inner: Ansatz, find_partners: Callable[[np.ndarray], np.ndarray]) -> None:
        self.inner, self.find_partners = inner, find_partners
        self.output_count, self.size = 2 * inner.output_count, inner.size

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        return self.inner.get_chunk_size(order_count, row_count, for_jacobian) // 2

    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> Any:
        return self.inner.prepare_points(np.concatenate([points, self.find_partners(points)]), orders, template)

    def forward(self, weights: Tensor, prepared: Any, orders: Orders, record: bool) -> tuple[Tensor, Any]:
        jets, tape = self.inner.forward(weights, prepared, orders, record)
        return torch.cat(jets.chunk(2, -1)), tape

    def compute_vjp(self, tape: Any, cotangent: Tensor) -> Tensor:
        return self.inner.compute_vjp(tape, torch.cat(cotangent.chunk(2), -1))

    def compute_jacobian(self, tape: Any, cotangent: Tensor) -> Tensor:
        return torch.add(*self.inner.compute_jacobian(tape, torch.cat(cotangent.chunk(2), -1)).chunk(2, -1))
