"""The interface between a parametric function and the collocation objective."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from pinn_runner.numerics.linalg import add_gram
from pinn_runner.numerics.taylor import Orders
from pinn_runner.optimizers.banded import BandedNormalMatrix, BandStructure


class Ansatz(ABC):
    """Maps points to real outputs and their derivatives. The caller holds the weights, as one flat vector.

    Points are the last axis of every tensor: jets are [outputs, orders, points], and their cotangents are
    [outputs, rows, orders, points], for several residual rows at each point.
    """

    output_count: int
    size: int  # the number of weights
    is_linear = False  # in the weights

    @property
    def dense_size(self) -> int:
        """`size` plus the structural zeros of block-diagonal layers, as the first paper counts the weights."""
        return self.size

    @property
    def band(self) -> BandStructure:
        """The sparsity of JᵀJ."""
        return BandStructure(1, self.size, 0)

    def split_weights(self, weights: Tensor) -> list[Tensor]:
        """Views of `weights` in their natural shapes."""
        return [weights]

    def argsort_points(self, points: np.ndarray) -> np.ndarray:
        """The permutation to apply to `points` before they are split into chunks."""
        return np.arange(len(points))

    @abstractmethod
    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        """The number of points to evaluate at a time."""

    @abstractmethod
    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> Any:
        """Everything that depends on `points` but not on the weights, with the dtype and device of `template`."""

    @abstractmethod
    def forward(self, weights: Tensor, prepared: Any, orders: Orders, record: bool) -> tuple[Tensor, Any]:
        """The jets and, if `record`, a tape for the methods below."""

    @abstractmethod
    def compute_vjp(self, tape: Any, cotangent: Tensor) -> Tensor:
        """[size]: the vector-Jacobian product for a `cotangent` of one row, summed over the points."""

    def compute_jacobian(self, tape: Any, cotangent: Tensor) -> Tensor:
        """[size, rows, points]: the vector-Jacobian product of each row and point separately."""
        raise NotImplementedError

    def accumulate_normal_matrix(
        self, normal: BandedNormalMatrix, tape: Any, cotangent: Tensor, border: Tensor | None, whitener: Tensor | None
    ) -> Tensor | None:
        """Add this ansatz's blocks of JᵀJ, given the border's Jᵀ. Returns the ansatz's Jᵀ if it was formed."""
        jacobian = self.compute_jacobian(tape, cotangent).flatten(1)
        if whitener is not None:
            jacobian = jacobian @ whitener.T
        add_gram(normal.panels[0], jacobian)
        if border is not None:
            normal.border.addmm_(jacobian, border.T)
        return jacobian


def to_tensor(array: np.ndarray, template: Tensor) -> Tensor:
    """A contiguous copy with the dtype and device of `template`."""
    return template.new_tensor(np.ascontiguousarray(array))
