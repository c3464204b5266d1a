"""Nonlinear least squares, min ‖r(θ)‖², and the linear solvers for its normal equations (JᵀJ + λD) δ = -Jᵀr."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pinn_runner.numerics.linalg import factorize_cholesky

LinearMap = Callable[[Tensor], Tensor]


class LeastSquaresProblem(ABC):
    """A real residual vector r(θ) with Jacobian J. The products with J default to automatic differentiation."""

    @abstractmethod
    def compute_residuals(self, parameters: Tensor) -> Tensor: ...

    def compute_jvp(self, parameters: Tensor, tangent: Tensor) -> Tensor:
        """J · tangent."""
        return torch.func.jvp(self.compute_residuals, (parameters,), (tangent,))[1]

    def compute_vjp(self, parameters: Tensor, cotangent: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """r and Jᵀ · cotangent. The default cotangent is r, which gives half the gradient of the loss."""
        residuals, apply_transpose, *_ = torch.func.vjp(self.compute_residuals, parameters)
        return residuals, apply_transpose(residuals if cotangent is None else cotangent)[0]

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        """The named terms for the training history, and `total`."""
        return {"total": float(residuals @ residuals)}

    def is_step_acceptable(self, residuals: Tensor, trial_residuals: Tensor) -> bool:
        """A condition that a step must meet besides lowering the loss."""
        return True

    def state_dict(self) -> dict[str, Any]:
        """Whatever a resumed stage needs besides the parameters."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass


class NormalEquations(NamedTuple):
    """A problem linearized at one point."""

    residuals: Tensor
    gradient: Tensor  # Jᵀr
    apply_damping: LinearMap  # v ↦ Dv
    factorize: Callable[[float], LinearMap | None]  # λ ↦ (JᵀJ + λD)⁻¹, or `None` if that is not positive definite
    apply_transpose: LinearMap | None = None  # v ↦ Jᵀv, if that costs far less than a factorization


# A structured problem brings its own: the collocation objective's is banded, and the shooting problem's is by blocks.
LinearSolver = Callable[[Any, Tensor], NormalEquations]


def linearize_dense(problem: LeastSquaresProblem, parameters: Tensor) -> NormalEquations:
    """The linear solver for a small problem: Cholesky on a Jacobian from JVPs, with Marquardt's D = diag JᵀJ."""
    tangents = torch.eye(len(parameters)).to(parameters)
    transpose = torch.stack([problem.compute_jvp(parameters, tangent) for tangent in tangents])
    residuals, curvature = problem.compute_residuals(parameters), transpose @ transpose.T
    scale = curvature.diagonal().clamp(min=torch.finfo(curvature.dtype).tiny)
    return NormalEquations(
        residuals,
        transpose @ residuals,
        scale.mul,
        lambda damping: factorize_cholesky(curvature, damping * scale),
        transpose.mv,
    )
