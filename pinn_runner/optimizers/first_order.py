"""Adam, AdamW, Amos and SOAP, with their learning-rate schedules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import lr_scheduler

from pinn_runner.config.schema import FirstOrderKeys
from pinn_runner.optimizers.protocols import Loss, ParameterGroup, StepResult

_PLATEAU_FACTOR, _PLATEAU_EPOCHS = 0.95, 20  # as in the scripts of PPTS-PINNs


class FirstOrderOptimizer:
    """One torch optimizer and scheduler for each of the loss's parameter groups.

    Under a time limit, `get_time_fraction` gives the part that has passed, which a cosine schedule follows too.
    """

    def __init__(
        self,
        name: str,
        loss: Loss,
        recipe: FirstOrderKeys,
        epochs: int,
        get_time_fraction: Callable[[], float] | None = None,
    ) -> None:
        self.loss, self.weights, self.max_gradient_norm = loss, loss.weights, recipe.clip
        self._gradient = torch.zeros_like(self.weights)
        self._optimizers = [self._create_optimizer(name, group, recipe) for group in loss.groups]
        self._schedulers = [
            _create_scheduler(optimizer, recipe, (recipe.min_lr or 0.0) * group.lr_factor, epochs, get_time_fraction)
            for optimizer, group in zip(self._optimizers, loss.groups, strict=True)
        ]
        self._components: list[Any] = [loss, *self._optimizers, *self._schedulers]

    def _create_optimizer(self, name: str, group: ParameterGroup, recipe: FirstOrderKeys) -> torch.optim.Optimizer:
        # Adam treats every weight alike, so one flat tensor suffices. Amos and SOAP keep statistics for each tensor.
        parameters, gradients = (
            group.split_tensors(flat[group.span]) if name in ("amos", "soap") else [flat[group.span]]
            for flat in (self.weights, self._gradient)
        )
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        assert recipe.lr is not None
        lr = recipe.lr * group.lr_factor
        if name == "amos":
            from pytorch_optimizer import Amos

            # Amos decays weights by its own rule. The library's `extra_l2` has the wrong sign, so it stays 0.
            return Amos(parameters, lr=lr, extra_l2=0.0, eps=1e-30)
        if name == "soap":
            from pytorch_optimizer import SOAP

            return SOAP(parameters, lr=lr, weight_decay=0.0)  # Vyas et al., arXiv:2409.11321
        adam = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
        return adam(parameters, lr=lr, weight_decay=(recipe.weight_decay or 0.0) * group.lr_factor, fused=True)

    def step(self) -> StepResult:
        self.loss.advance_epoch()
        read_losses, gradient = self.loss.evaluate()
        if self.max_gradient_norm:
            gradient *= (self.max_gradient_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        self._gradient.copy_(gradient)
        for optimizer in self._optimizers:
            optimizer.step()
        values = read_losses() | {"lr": self._optimizers[0].param_groups[0]["lr"]}
        for scheduler, group in zip(self._schedulers, self.loss.groups, strict=True):
            if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
                scheduler.step(values[group.monitored_loss])
            else:
                scheduler.step()
        return StepResult(values)

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [component.state_dict() for component in self._components]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for component, saved in zip(self._components, state["parts"], strict=True):
            component.load_state_dict(saved)


def _create_scheduler(
    optimizer: torch.optim.Optimizer,
    recipe: FirstOrderKeys,
    min_lr: float,
    epochs: int,
    get_time_fraction: Callable[[], float] | None,
) -> Any:
    if recipe.schedule == "cosine" and get_time_fraction:
        floor = min_lr / optimizer.param_groups[0]["lr"]

        def compute_factor(epoch: int) -> float:
            fraction = min(max(epoch / epochs, get_time_fraction()), 1.0) if epoch else 0.0
            return floor + (1 - floor) * (1 + math.cos(math.pi * fraction)) / 2

        return lr_scheduler.LambdaLR(optimizer, compute_factor)
    if recipe.schedule == "plateau":
        threshold = recipe.plateau_threshold or 0.0
        return lr_scheduler.ReduceLROnPlateau(
            optimizer, "min", _PLATEAU_FACTOR, _PLATEAU_EPOCHS, threshold, min_lr=min_lr
        )
    if recipe.schedule == "cosine":
        return lr_scheduler.CosineAnnealingLR(optimizer, epochs, min_lr)
    if recipe.schedule == "warm_restarts":
        return lr_scheduler.CosineAnnealingWarmRestarts(optimizer, recipe.restart_epochs, eta_min=min_lr)
    return lr_scheduler.ConstantLR(optimizer, 1.0)
