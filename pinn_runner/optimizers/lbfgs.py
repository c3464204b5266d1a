"""L-BFGS with a strong Wolfe line search (Nocedal and Wright, Numerical Optimization, algorithms 3.5, 3.6 and 7.4).

torch.optim.LBFGS takes no preconditioner, and creating any torch optimizer imports the compiler, which takes longer
than a whole fit of the propagator. Without a preconditioner the iterates equal torch's to rounding.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from pinn_runner.optimizers.least_squares import LinearMap
from pinn_runner.optimizers.protocols import Loss, StepResult
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9  # the textbook's c₁ and c₂ for quasi-Newton methods


class Iterate(NamedTuple):
    parameters: Tensor
    loss: float
    gradient: Tensor


Evaluator = Callable[[Tensor], Iterate]


class _Trial(NamedTuple):
    length: float
    loss: float
    slope: float
    iterate: Iterate


class QuasiNewton(ABC):
    def __init__(self, max_evaluations: int = 25) -> None:
        self.max_evaluations = max_evaluations
        self.previous: tuple[Tensor, Tensor] | None = None  # the last step, and the gradient before it

    @abstractmethod
    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Record the curvature along the last step, and apply the inverse Hessian to -gradient."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any], template: Tensor) -> None: ...

    def search_line(self, evaluate: Evaluator, start: Iterate, direction: Tensor) -> Iterate:
        """The first iterate that meets the strong Wolfe conditions, else the lowest one, which may be `start`."""
        origin = low = _Trial(0.0, start.loss, float(start.gradient @ direction), start)
        high, length, was_near_end = None, 1.0, False
        for _ in range(self.max_evaluations if origin.slope < 0 else 0):
            iterate = evaluate(start.parameters + length * direction)
            trial = _Trial(length, iterate.loss, float(iterate.gradient @ direction), iterate)
            if not trial.loss < min(low.loss, origin.loss + _SUFFICIENT_DECREASE * length * origin.slope):
                high = trial
            elif abs(trial.slope) <= -_CURVATURE * origin.slope:
                low = trial
                break
            elif trial.slope * (high.length - low.length if high else 1.0) >= 0:
                low, high = trial, low
            elif high is None:
                low, length = trial, _minimize_cubic(low, trial, length + 0.01 * (length - low.length), 10 * length)
                continue
            else:
                low = trial
            left, right = sorted((low.length, high.length))
            length, margin = _minimize_cubic(low, high, left, right), 0.1 * (right - left)
            # Trials at the bracket's ends hardly shrink it, so the second in a row is moved inward.
            is_near_end = not left + margin <= length <= right - margin
            if is_near_end and (was_near_end or length in (left, right)):
                length, is_near_end = min(max(length, left + margin), right - margin), False
            was_near_end = is_near_end
        self.previous = low.length * direction, start.gradient
        return low.iterate


class LBFGS(QuasiNewton):
    """`precondition` applies the initial inverse Hessian; by default that is sᵀy / yᵀy of the latest pair."""

    def __init__(
        self, history_size: int = 50, precondition: LinearMap | None = None, max_evaluations: int = 25
    ) -> None:
        super().__init__(max_evaluations)
        self.history_size, self.precondition = history_size, precondition
        self.pairs: list[tuple[Tensor, Tensor]] = []  # each step s with its change of gradient y

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """By the two-loop recursion."""
        if self.previous and self.previous[0] @ (change := gradient - self.previous[1]) > 0:
            self.pairs = [*self.pairs, (self.previous[0], change)][-self.history_size :]
        direction, projections, inner_products = -gradient, [], [s @ y for s, y in self.pairs]
        for (s, y), inner_product in zip(self.pairs[::-1], inner_products[::-1], strict=True):
            projections.append(s @ direction / inner_product)
            direction.addcmul_(projections[-1], y, value=-1)
        if self.precondition:
            direction = self.precondition(direction)
        else:  # without curvature, the first trial step has unit ℓ1 norm
            direction *= inner_products[-1] / self.pairs[-1][1].square().sum() if self.pairs else 1 / gradient.norm(1)
        for (s, y), inner_product in zip(self.pairs, inner_products, strict=True):
            direction.addcmul_(projections.pop() - y @ direction / inner_product, s)
        return direction

    def minimize(
        self, evaluate: Evaluator, iterate: Iterate, max_iterations: int, criterion: StoppingCriterion
    ) -> tuple[Iterate, StopReason]:
        """With a preconditioner the quadratic model is trusted, and the decrease that it predicts is judged too."""
        losses = [iterate.loss]
        for _ in range(max_iterations):
            direction = self.compute_direction(iterate.gradient)
            if self.precondition and -(direction @ iterate.gradient) / 2 < criterion.compute_threshold(iterate.loss):
                return iterate, StopReason.CONVERGED
            iterate = self.search_line(evaluate, iterate, direction)
            if iterate.loss == losses[-1]:
                return iterate, StopReason.LINE_SEARCH_FAILED
            losses.append(iterate.loss)
            if criterion.is_stalled(losses):
                return iterate, StopReason.STALLED
        return iterate, StopReason.ITERATION_LIMIT

    def state_dict(self) -> dict[str, Any]:
        return {"vectors": [vector for pair in (*self.pairs, self.previous or ()) for vector in pair]}

    def load_state_dict(self, state: dict[str, Any], template: Tensor) -> None:
        vectors = state["vectors"] if "vectors" in state else _migrate_torch_state(state["optimiser"]["state"][0])
        vectors = [vector.to(template) for vector in vectors]
        *self.pairs, self.previous = zip(vectors[::2], vectors[1::2], strict=True)


def _minimize_cubic(a: _Trial, b: _Trial, left: float, right: float) -> float:
    """The minimum within [left, right] of the cubic through two trials, or the midpoint if it has none."""
    span = b.length - a.length
    try:
        d1 = a.slope + b.slope - 3 * (b.loss - a.loss) / span
        d2 = math.copysign(math.sqrt(d1**2 - a.slope * b.slope), span)
        length = b.length - span * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ArithmeticError):
        length = math.nan
    return min(max(length, left), right) if math.isfinite(length) else (left + right) / 2


class QuasiNewtonOptimizer:
    """One iteration in each epoch, on a loss that may change between epochs.

    Unless the loss `may_drift` without `advance_epoch` reporting it, a line search's last evaluation starts the next.
    """

    def __init__(self, loss: Loss, create_method: Callable[[], QuasiNewton] = LBFGS, may_drift: bool = True) -> None:
        self._may_drift = may_drift
        self.loss, self.weights, self._create_method = loss, loss.weights, create_method
        self._method = create_method()
        self._latest: tuple[Iterate, dict[str, float]] | None = None  # the last evaluation, with its loss terms

    def _evaluate(self, parameters: Tensor) -> Iterate:
        self.weights.copy_(parameters)
        read_losses, gradient = self.loss.evaluate()
        losses = read_losses()
        self._latest = Iterate(parameters, losses["total"], gradient.clone()), losses
        return self._latest[0]

    def step(self) -> StepResult:
        if self.loss.advance_epoch():
            self._method, self._latest = self._create_method(), None  # these belong to another function
        if self._latest is None or self._may_drift or not self._latest[0].parameters.equal(self.weights):
            self._evaluate(self.weights.clone())
        assert self._latest is not None
        start, losses = self._latest
        end = self._method.search_line(self._evaluate, start, self._method.compute_direction(start.gradient))
        self.weights.copy_(end.parameters)
        return StepResult(losses, StopReason.LINE_SEARCH_FAILED if end is start else None)

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss.state_dict(), **self._method.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss.load_state_dict(state["loss"])
        self._method.load_state_dict(state, self.weights)


def _migrate_torch_state(state: dict[str, Any]) -> list[Tensor]:
    """Earlier checkpoints hold the state of torch.optim.LBFGS on a loss multiplied by 1e12."""
    pairs = *zip(state["old_stps"], state["old_dirs"], strict=True), (state["t"] * state["d"], state["prev_flat_grad"])
    return [vector for step, gradient in pairs for vector in (step, gradient / 1e12)]
