"""The posterior covariance of an unknown function, in the user's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pinn_runner.numerics.grids import Grid
from pinn_runner.numerics.nodal_basis import NodalBasis

_CHUNK_SIZE = 64  # directions that are resampled at once


@dataclass(frozen=True)
class FunctionUncertainty:
    """The function's error at the nodes is `covariance_factor` times independent unit normals."""

    nodes: NodalBasis
    covariance_factor: np.ndarray  # [parts, nodes, directions]; a real function has one part
    is_pt_symmetric: bool = False

    @property
    def _parities(self) -> tuple[int, int]:
        """Of the real and the imaginary part: 1 for even, -1 for odd, 0 for no symmetry."""
        return (1, -1) if self.is_pt_symmetric else (0, 0)

    def compute_std_on_grid(self, grid: Grid) -> np.ndarray:
        """[2, points]: the standard errors of the real and the imaginary part, by resampling one axis at a time."""
        coordinates = list(grid.values())
        variance = np.zeros((2, *map(len, coordinates)))
        for part, (factor, parity) in enumerate(zip(self.covariance_factor, self._parities, strict=False)):
            for directions in np.array_split(factor.T, 1 + factor.shape[1] // _CHUNK_SIZE):
                errors = self.nodes.resample_values(directions, coordinates)
                if parity:
                    errors = (errors + parity * self.nodes.resample_values(directions, [-x for x in coordinates])) / 2
                variance[part] += np.einsum("d...,d...->...", errors, errors)
        return np.sqrt(variance).reshape(2, -1)

    def sample_errors(self, positions: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Complex errors [count, points]."""
        draws = self.covariance_factor @ rng.normal(size=(self.covariance_factor.shape[-1], count))
        parts = zip(draws, self._parities, (1 + 0j, 1j), strict=False)
        return np.sum(
            [unit * (draw.T @ self.nodes.evaluate_basis(positions, parity)) for draw, parity, unit in parts], 0
        )

    def subtract_mean(self, positions: np.ndarray) -> "FunctionUncertainty":
        """The uncertainty of the function minus the mean of its real part over `positions`."""
        factor = self.covariance_factor.copy()
        factor[0] -= self.nodes.evaluate_basis(positions, self._parities[0]).mean(1) @ factor[0]
        return replace(self, covariance_factor=factor)

    def to_state(self) -> dict[str, Any]:
        return {
            "lines": list(map(torch.tensor, self.nodes.axis_coordinates)),
            "degree": self.nodes.degree,
            "root": torch.tensor(self.covariance_factor),
            "symmetric": self.is_pt_symmetric,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FunctionUncertainty":
        nodes = NodalBasis([x.numpy() for x in state["lines"]], state["degree"])
        return cls(nodes, state["root"].numpy(), state["symmetric"])
