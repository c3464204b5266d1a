"""Baseline loss weightings. Each returns new weights by term, at the start and then every `interval` epochs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pinn_runner.solvers.standard.state import TrainingState

Weights = dict[str, float | Tensor]


def _equalize_terms(state: TrainingState, sizes: dict[str, float], momentum: float) -> Weights:
    """A moving average of Σ sizes / size. A term that the parameters cannot change keeps its weight."""
    total, old = sum(sizes.values()), state.weights
    return {term: momentum * old[term] + (1 - momentum) * total / size for term, size in sizes.items() if size > 0}


class Fixed:
    """The weights of recipe.weights."""

    def __call__(self, state: TrainingState) -> Weights:
        return {}


@dataclass
class GradNorm:
    """Equal norms of the terms' gradients (Wang, Sankaran, Wang and Perdikaris, arXiv:2308.08468, algorithm 1)."""

    interval: int = 100
    momentum: float = 0.9

    def __call__(self, state: TrainingState) -> Weights:
        return _equalize_terms(state, state.compute_gradient_norms(), self.momentum)


@dataclass
class NTK:
    """Equal mean eigenvalues of the terms' neural tangent kernels (Wang, Yu and Perdikaris, JCP 449, 110768, 2022)."""

    interval: int = 200
    momentum: float = 0.9

    def __call__(self, state: TrainingState) -> Weights:
        return _equalize_terms(state, state.compute_ntk_traces(), self.momentum)


@dataclass
class RBA:
    """Residual-based attention (Anagnostopoulos, Toscano, Stergiopulos and Karniadakis, CMAME 421, 116805, 2024).

    Each collocation point's residual has the multiplier λ ← decay · λ + rate · |r| / max |r|, which starts at 1.
    """

    interval: int = 1
    decay: float = 0.999
    rate: float = 0.01

    def __call__(self, state: TrainingState) -> Weights:
        if "pde" not in state.weights:
            return {}
        residual = state.residuals["pde"]
        return {"pde": (self.decay * state.weights["pde"] ** 0.5 + self.rate * residual / residual.max()) ** 2}


@dataclass
class Causal:
    """Causal training (Wang, Sankaran and Perdikaris, CMAME 421, 116813, 2024).

    The window is cut into `slab_count` ranges of time. Each has the weight exp(-epsilon · the earlier ones' losses).
    """

    interval: int = 1
    epsilon: float = 100.0
    slab_count: int = 32

    def __call__(self, state: TrainingState) -> Weights:
        if "pde" not in state.weights:
            return {}
        start, end = state.bounds[:, -1]
        slabs = (
            ((state.points["pde"][:, -1] - start) / (end - start) * self.slab_count)
            .long()
            .clamp(max=self.slab_count - 1)
        )
        losses = slabs.bincount(state.residuals["pde"].square()) / slabs.bincount().clamp(min=1)
        return {"pde": torch.exp(-self.epsilon * (losses.cumsum(0) - losses))[slabs]}
