"""The self-scaled Broyden method (Al-Baali, 1998), as Urbán, Stefanou and Pons (J. Comput. Phys. 523, 2025) use it.

With the step s, the change of gradient y and v = s / yᵀs - Hy / yᵀHy, the inverse Hessian becomes

    H ← (H - Hy yᵀH / yᵀHy + φ yᵀHy v vᵀ) / τ + s sᵀ / yᵀs

BFGS has τ = φ = 1. Here both follow from b = sᵀH⁻¹s / yᵀs and h = yᵀHy / yᵀs.
"""

from typing import Any

import torch
from torch import Tensor

from pinn_runner.optimizers.lbfgs import QuasiNewton


class SelfScaledBroyden(QuasiNewton):
    def __init__(self) -> None:
        super().__init__()
        self.inverse_hessian: Tensor | None = None
        self._direction: Tensor | None = None  # of the last step

    def compute_direction(self, gradient: Tensor) -> Tensor:
        if self.inverse_hessian is None or self._direction is None or self.previous is None:
            self.inverse_hessian = torch.diag(torch.full_like(gradient, min(1.0, 1 / float(gradient.norm() + 1e-300))))
            self._direction = -self.inverse_hessian.diagonal() * gradient
            return self._direction
        (step, last_gradient), product = self.previous, self.inverse_hessian @ gradient
        change, scaled_change = gradient - last_gradient, product + self._direction  # y and Hy
        curvature, scaled_curvature = float(change @ step), float(change @ scaled_change)
        if curvature > 0 and scaled_curvature > 0:
            # s = -length · H g, so sᵀH⁻¹s = -length · sᵀg.
            b = -float(step.norm() / self._direction.norm() * (step @ last_gradient)) / curvature
            tau, phi = _compute_scalings(b, scaled_curvature / curvature, len(gradient))
            vectors = torch.stack([scaled_change, step / curvature - scaled_change / scaled_curvature, step])
            factors = step.new_tensor([-1 / (tau * scaled_curvature), phi * scaled_curvature / tau, 1 / curvature])
            self.inverse_hessian.addmm_(vectors.T * factors, vectors, beta=1 / tau)
            product = product / tau + vectors.T @ (factors * (vectors @ gradient))
        self._direction = -product
        return self._direction

    def state_dict(self) -> dict[str, Any]:
        return {"vectors": [self.inverse_hessian, self._direction, *(self.previous or ())]}

    def load_state_dict(self, state: dict[str, Any], template: Tensor) -> None:
        self.inverse_hessian, self._direction, step, gradient = (tensor.to(template) for tensor in state["vectors"])
        self.previous = step, gradient


def _compute_scalings(b: float, h: float, size: int) -> tuple[float, float]:
    """τ and φ."""
    a = max(b * h - 1, 1e-12)  # bh ≥ 1 by the Cauchy–Schwarz inequality
    min_rho, rho = min(1.0, h * (1 - (a / (1 + a)) ** 0.5)), min(1.0, 1 / b)
    theta = max((min_rho - 1) / a, min(1 / min_rho, (1 - b) / b))
    sigma = 1 + a * theta
    power = sigma ** (1 / (1 - max(size, 2)))
    tau = rho * min(power, 1 / theta) if theta > 0 else min(rho * power, sigma)
    return tau, (1 - theta) / sigma
