"""A problem as the peers are given it. The formulas take NumPy, JAX and torch arrays alike.

Points are [..., (x, t)], complex quantities are (real, imaginary) pairs, and `xp` is the array module.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    points: np.ndarray  # [samples, (x, t)]
    values: np.ndarray  # [samples, (Re u, Im u)]
    weight: float  # of their mean square error, against 1 for the equation's


class Task(ABC):
    seed: int
    bounds: np.ndarray  # [(low, high), (x, t)]
    collocation: np.ndarray
    samples: dict[str, Samples]
    layer_sizes: list[tuple[int, ...]]  # of each tanh network; the first gives u
    optimizer_options: dict  # as the peer's module reads them
    module_class: type | None = None  # a `torch.nn.Module` that replaces those networks

    def evaluate_field(self, network, points, xp):
        """[..., (Re u, Im u)]."""
        return network(points)

    @abstractmethod
    def compute_residual(self, networks, points, u, u_t, u_xx):
        """For one point each part is a scalar, and for a batch it is [points]."""

    @abstractmethod
    def create_estimate(self, networks):
        """The function that the benchmark scores, from `networks` on NumPy arrays."""

    def update_points(self, networks, loss):
        """Set `collocation` and `samples` for the next step, and return whether they are in a new time window."""
        return False
