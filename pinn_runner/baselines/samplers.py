"""Baseline samplers. Each returns collocation points [points, axes], at the start and then every `interval` epochs."""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from pinn_runner.solvers.standard.state import TrainingState


def _scale_to_bounds(state: TrainingState, fractions: Tensor) -> Tensor:
    return torch.lerp(state.bounds[0], state.bounds[1], fractions)


def _sample_uniformly(state: TrainingState, count: int) -> Tensor:
    return _scale_to_bounds(state, torch.rand(count, len(state.counts), dtype=torch.float64))


class Grid:
    """A tensor grid that includes the boundary."""

    def __call__(self, state: TrainingState) -> Tensor:
        axes = [torch.linspace(0, 1, count, dtype=torch.float64) for count in state.counts]
        return _scale_to_bounds(state, torch.cartesian_prod(*axes))


@dataclass
class Uniform:
    """Independent uniform points."""

    interval: int | None = None

    def __call__(self, state: TrainingState) -> Tensor:
        return _sample_uniformly(state, prod(state.counts))


@dataclass
class Sobol:
    """A scrambled Sobol sequence (Sobol, USSR Comput. Math. Math. Phys. 7, 86, 1967)."""

    interval: int | None = None

    def __call__(self, state: TrainingState) -> Tensor:
        engine = torch.quasirandom.SobolEngine(len(state.counts), scramble=True)
        return _scale_to_bounds(state, engine.draw(prod(state.counts), dtype=torch.float64))


@dataclass
class RAD:
    """Residual-based adaptive distribution, p ∝ |r|ᵏ / mean |r|ᵏ + c (Wu et al., CMAME 403, 115671, 2023)."""

    interval: int = 500
    k: float = 1.0
    c: float = 1.0
    candidates_per_point: int = 8

    def __call__(self, state: TrainingState) -> Tensor:
        if not state.points:
            return Sobol()(state)
        count = prod(state.counts)
        candidates = _sample_uniformly(state, self.candidates_per_point * count)
        power = state.compute_residuals(candidates) ** self.k
        return candidates[torch.multinomial(power / power.mean() + self.c, count)]


@dataclass
class RAR:
    """Residual-based adaptive refinement (Lu et al., SIAM Rev. 63, 208, 2021).

    Each call adds the candidates with the largest residuals, `fraction` times as many as there were points at first.
    """

    interval: int = 500
    fraction: float = 0.02
    candidates_per_point: int = 8

    def __call__(self, state: TrainingState) -> Tensor:
        if not state.points:
            return Sobol()(state)
        count = prod(state.counts)
        candidates = _sample_uniformly(state, self.candidates_per_point * count)
        worst = state.compute_residuals(candidates).topk(max(round(self.fraction * count), 1)).indices
        return torch.cat([state.points["pde"], candidates[worst]])
