"""Runs the optimizers of `recipe.stages` in sequence."""

from typing import Any

import torch

from pinn_runner.numerics.memory import require_memory
from pinn_runner.numerics.threads import use_task_parallelism
from pinn_runner.optimizers.broyden import SelfScaledBroyden
from pinn_runner.optimizers.first_order import FirstOrderOptimizer
from pinn_runner.optimizers.lbfgs import LBFGS, QuasiNewtonOptimizer
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt
from pinn_runner.optimizers.protocols import Loss, Optimizer, StepResult
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.linear_solver import (
    create_levenberg_marquardt,
    estimate_jacobian_bytes,
    linearize_network,
)
from pinn_runner.solvers.collocation.loss import CollocationLoss
from pinn_runner.solvers.collocation.staged_settings import FIRST_ORDER_OPTIMIZERS, StagedSettings

_LM_CRITERION = StoppingCriterion(relative=1e-4)


def run_stages(
    loss: Loss, settings: StagedSettings, trainer: Trainer, seconds: float | None = None, is_standard: bool = False
) -> None:
    """Each stage gets an equal share of `seconds`. Under the paper recipe, an lm stage does not adapt the loss."""
    if not is_standard:
        trainer.plan_epochs(settings.count_epochs())
    seconds = seconds and seconds / len(settings.stages)
    for name, epochs in settings.optimizers:
        kind = "first_order" if name in FIRST_ORDER_OPTIMIZERS else "lm" if name == "lm" else "quasi_newton"
        has_tasks = False
        if isinstance(loss, CollocationLoss):
            loss.set_optimizer_kind(kind)
            # A module's passes hold the GIL for so long that a few chunks run faster with threads in each operation.
            has_many_chunks = len(loss.objective.chunks) > torch.get_num_threads() + 1
            has_tasks = loss.weights.is_cpu and (kind == "lm" or has_many_chunks if is_standard else kind != "lm")
        optimizer: Optimizer
        if kind == "lm":
            assert isinstance(loss, CollocationLoss)
            optimizer = _AdaptiveLM(loss) if is_standard else create_levenberg_marquardt(loss.objective, _LM_CRITERION)
        elif kind == "first_order":

            def get_time_fraction() -> float:
                return trainer.stages[-1].seconds / seconds if seconds else 0.0

            optimizer = FirstOrderOptimizer(name, loss, settings, epochs, get_time_fraction if seconds else None)
        else:
            if name == "ssbroyden":  # its matrix, with a checkpoint's copy
                require_memory({"the network's size": 3 * loss.weights.element_size() * len(loss.weights) ** 2})
            optimizer = QuasiNewtonOptimizer(loss, LBFGS if name == "lbfgs" else SelfScaledBroyden, not is_standard)
        with use_task_parallelism(has_tasks):
            trainer.run_stage(name, optimizer, epochs, seconds=seconds)


class _AdaptiveLM:
    """Levenberg–Marquardt on a loss whose points and weights may change between steps."""

    def __init__(self, loss: CollocationLoss) -> None:
        require_memory({"recipe.points or the network's size": estimate_jacobian_bytes(loss.objective)})
        self.loss, self.weights = loss, loss.weights
        self._optimizer = LevenbergMarquardt(loss.objective, loss.weights, linearize_network, _LM_CRITERION)

    def step(self) -> StepResult:
        if self.loss.advance_epoch():
            self._optimizer.replace_problem(self.loss.objective)
        stop_reason = self._optimizer.step().stop_reason
        return StepResult(self.loss.compute_losses(self.loss.objective.compute_residuals(self.weights)), stop_reason)

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss.state_dict(), **self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss.load_state_dict(state["loss"])
        self._optimizer.replace_problem(self.loss.objective)
        self._optimizer.load_state_dict(state)
