"""What the trainer needs of an optimizer, and what a gradient-based optimizer needs of a loss."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from pinn_runner.optimizers.stopping import StopReason

LOSS_TERMS = ("pde", "gradient", "stationary", "smooth", "data", "boundary", "initial", "prior", "decay")


class StepResult(NamedTuple):
    values: dict[str, float]  # each loss term and `total`; any other key, such as `lr`, is a history column
    stop_reason: StopReason | None = None


class Stateful(Protocol):
    weights: Tensor  # updated in place

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Optimizer(Stateful, Protocol):
    def step(self) -> StepResult: ...


class ParameterGroup(NamedTuple):
    """Weights that share a learning-rate schedule."""

    span: slice
    split_tensors: Callable[[Tensor], list[Tensor]]  # views of the span in their natural shapes
    monitored_loss: str = "total"  # by a plateau schedule
    lr_factor: float = 1.0


class LossEvaluation(NamedTuple):
    """Valid until the next evaluation. On a GPU it is asynchronous, and only `read_losses` synchronizes."""

    read_losses: Callable[[], dict[str, float]]
    gradient: Tensor  # of the total


class Loss(Stateful, Protocol):
    groups: list[ParameterGroup]

    def advance_epoch(self) -> bool:
        """Return whether the function has changed, as it does with new term weights or collocation points."""

    def evaluate(self) -> LossEvaluation:
        """At `weights`."""
