"""Levenberg–Marquardt on a collocation objective, with a banded or a dense Cholesky factorization."""

import torch
from torch import Tensor

from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.linalg import factorize_cholesky, sum_grams_in_parallel
from pinn_runner.optimizers.least_squares import LinearMap, NormalEquations
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt, LevenbergMarquardtOptions
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.collocation.objective import Objective

# A spline's problem is so mildly nonlinear that the damping can change in large factors, and its factorization costs
# far more than a gradient.
_SPLINE_OPTIONS = LevenbergMarquardtOptions(damping_factor=20.0, negligible_damping=1e-9, quasi_newton_iterations=10)


def compute_damping_scale(model: PointwiseModel, diagonal: Tensor) -> Tensor:
    """The diagonal of D: that of JᵀJ for a spline, and its mean for a network, whose weights are alike in size."""
    networks = [name for name, ansatz in model.ansatzes.items() if not ansatz.is_linear]
    blocks = model.layout.split(diagonal)
    scale = torch.cat(
        [d.mean().expand_as(d) if name in networks else d + 1e-6 * d.mean() for name, d in blocks.items()]
    )
    return scale.clamp(min=1e-20 * float(diagonal.max()))


def linearize_banded(objective: Objective, weights: Tensor) -> NormalEquations:
    linearization = objective.linearize(weights)
    scale = compute_damping_scale(objective.model, linearization.normal.get_diagonal())
    return NormalEquations(
        linearization.residuals,
        linearization.gradient,
        scale.mul,
        lambda damping: linearization.normal.factorize(damping * scale),
        linearization.apply_transpose if linearization.jacobian else None,
    )


def linearize_network(objective: Objective, weights: Tensor) -> NormalEquations:
    """With J stored. If that has fewer rows than columns, JJᵀ is factorized, by Woodbury's identity."""
    residuals, chunks = objective.compute_dense_jacobian(weights)
    jacobian = chunks[0] if len(chunks) == 1 else torch.cat(chunks)
    del chunks
    if is_wide := len(residuals) < len(weights):
        scale = compute_damping_scale(objective.model, torch.linalg.vector_norm(jacobian, dim=0).square())
        gram, shift = sum_grams_in_parallel(jacobian / scale.sqrt()), torch.ones_like(residuals)
    else:
        gram = sum_grams_in_parallel(jacobian.T)
        scale = shift = compute_damping_scale(objective.model, gram.diagonal())

    def factorize(damping: float) -> LinearMap | None:
        solve = factorize_cholesky(gram, damping * shift)
        if solve is None or not is_wide:
            return solve
        return lambda vector: (vector - jacobian.T @ solve(jacobian @ (vector / scale))) / (damping * scale)

    return NormalEquations(residuals, jacobian.T @ residuals, scale.mul, factorize, jacobian.T.mv)


def estimate_jacobian_bytes(objective: Objective) -> float:
    """Of `linearize_network`: J twice, and its Gram matrix from each of two threads with a factor."""
    shape = len(objective.row_terms), len(objective.model.weights)
    return objective.model.weights.element_size() * (2 * shape[0] * shape[1] + 4 * min(shape) ** 2)


def create_levenberg_marquardt(
    objective: Objective, criterion: StoppingCriterion, damping: float = 1e-3
) -> LevenbergMarquardt:
    options = _SPLINE_OPTIONS if objective.model.is_linear else LevenbergMarquardtOptions()
    return LevenbergMarquardt(objective, objective.model.weights, linearize_banded, criterion, options, damping)
