"""A collocation objective as the `Loss` of a sequence of optimizers. A subclass changes its points and weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.network import Network
from pinn_runner.models.pointwise import COEFFICIENT_BLOCK, PointwiseModel
from pinn_runner.numerics.cuda_graphs import CudaGraph
from pinn_runner.optimizers.protocols import LOSS_TERMS, LossEvaluation, ParameterGroup
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.collocation.residual_block import ResidualBlock

BlockFactory = Callable[[np.ndarray], Sequence[ResidualBlock]]  # from the collocation points


def _differentiate(objective: Objective, weights: Tensor, in_parallel: bool = False) -> tuple[Tensor, Tensor]:
    residuals, half_gradient = objective.compute_vjp(weights, in_parallel=in_parallel)
    return residuals, half_gradient.mul_(2)


class CollocationLoss:
    def __init__(
        self, model: PointwiseModel, build_blocks: BlockFactory, term_weights: dict[str, float], has_fixed_points: bool
    ) -> None:
        self.model, self.build_blocks, self.term_weights = model, build_blocks, term_weights
        self.weights, self.has_fixed_points = model.weights, has_fixed_points
        self.epoch = 0
        self.optimizer_kind = "first_order"  # or quasi_newton, or lm
        self._compiler: Callable[..., Any] | None = None
        # With noise the total levels off at the noise, so a function's own schedule monitors the residual alone.
        self.separate_groups = [
            ParameterGroup(
                model.layout[name], ansatz.split_weights, "pde" if name in model.function_models else "total"
            )
            for name, ansatz in model.ansatzes.items()
        ] + (
            [ParameterGroup(model.layout[COEFFICIENT_BLOCK], lambda block: [block])] if model.coefficient_scales else []
        )
        self.groups = [ParameterGroup(slice(None), self._split_tensors)]

    def _split_tensors(self, flat: Tensor) -> list[Tensor]:
        return [tensor for group in self.separate_groups for tensor in group.split_tensors(flat[group.span])]

    def advance_epoch(self) -> bool:
        raise NotImplementedError

    def evaluate(self) -> LossEvaluation:
        raise NotImplementedError

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        return self.objective.compute_losses(residuals)

    def build_objective(self, for_jacobian: bool) -> Objective:
        return Objective(self.model, self.build_blocks(self.points), self.term_weights, for_jacobian)

    def set_compiler(self, compiler: Callable[..., Any]) -> None:
        self._compiler = compiler
        self.set_points(self.points)

    def set_optimizer_kind(self, kind: str) -> None:
        """Levenberg–Marquardt needs chunks of another size."""
        was_lm, self.optimizer_kind = self.optimizer_kind == "lm", kind
        if was_lm != (kind == "lm"):
            self.set_points(self.points)

    def set_points(self, points: np.ndarray) -> None:
        self.points = points
        self.objective = self.build_objective(self.optimizer_kind == "lm")
        # A module may create tensors from host data, which a CUDA graph cannot capture.
        is_capturable = all(isinstance(ansatz, Network) for ansatz in self.model.ansatzes.values())
        self._graph = CudaGraph(self.weights) if is_capturable else lambda function: function()
        self._is_traced = False
        # With one chunk in each block, the calls cost as much as the work, so the whole loss is compiled as one
        # function. That fixes its points. On a GPU, the CUDA graph removes the calls instead.
        is_small = len({id(evaluator) for evaluator, _, _ in self.objective.chunks}) == len(self.objective.chunks)
        self._is_one_task = is_small and self.weights.is_cpu and self.has_fixed_points
        if self._compiler and not self._is_one_task and self.optimizer_kind != "lm":
            self.objective.call = self._compiler

    def differentiate(self) -> tuple[Tensor, Tensor]:
        """The weighted residuals and the gradient of their sum of squares, valid until the next call."""
        return self._graph(self._call_kernels)

    def _call_kernels(self) -> tuple[Tensor, Tensor]:
        if self._compiler and self._is_one_task:
            return self._compiler(_differentiate, self.objective, self.weights)
        in_parallel = self._is_traced and not self._is_one_task  # the first call compiles, which is not thread-safe
        self._is_traced = True
        return _differentiate(self.objective, self.weights, in_parallel)

    def compute_pde_residuals(self, points: np.ndarray) -> np.ndarray:
        """The modulus of the equation's residual at each point, in the units of its loss."""
        term = LOSS_TERMS.index("pde")
        blocks = [block for block in self.build_blocks(points) if np.any(np.equal(block.term, term))]
        objective = Objective(self.model, blocks, {}, for_jacobian=False)
        squares = objective.compute_residuals(self.weights).square().where(objective.row_terms == term, 0)
        return np.sqrt(len(points) * np.bincount(objective.row_points, squares.double().cpu().numpy()))

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "weights": dict(self.term_weights), "points": torch.tensor(self.points)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.term_weights = state["epoch"], dict(state["weights"])
        self.set_points(state["points"].numpy())
