"""Runs optimizers in stages, and checkpoints what is needed to resume them.

A recipe is a deterministic function that calls `Trainer.run_stage` repeatedly. Resuming calls the recipe again: each
saved stage returns its result at once, and the unfinished one continues.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor

from pinn_runner.errors import TrainingError
from pinn_runner.optimizers.history import History
from pinn_runner.optimizers.progress import Estimate, FixedPlan, ReportedFraction
from pinn_runner.optimizers.protocols import Optimizer
from pinn_runner.optimizers.stopping import StopReason

# Of checkpoint format 1, whose earlier checkpoints lack `seconds`.
_STAGE_KEYS = ("name", "weights", "epochs", "stopped", "values", "optimiser", "best", "seconds")
_MAX_TIMED_EPOCHS = 10_000  # for the ETA
_CHECKPOINT_SECONDS = 10.0
_MAX_CHECKPOINT_SECONDS = 600.0  # with `checkpoint_every`, whose period may exceed a scheduler's time limit


@dataclass
class Stage:
    """A checkpoint stores the fields, in this order, under `_STAGE_KEYS`."""

    name: str
    weights: Tensor
    epochs: int = 0
    stop_reason: str | None = None  # the value of a `StopReason`
    values: dict[str, float] = field(default_factory=dict)
    optimizer_state: dict[str, Any] | None = None
    best: dict[str, Any] | None = None  # for early stopping
    seconds: float = 0.0


@dataclass
class EarlyStopping:
    """Restores the weights with the lowest validation error, after `max_stalled_epochs` without a lower one."""

    compute_error: Callable[[], float]
    max_stalled_epochs: int
    interval: int = 1
    start_epoch: int = 0

    def update_stage(self, stage: Stage, weights: Tensor) -> None:
        if stage.stop_reason or (stage.epochs >= self.start_epoch and stage.epochs % self.interval == 0):
            error = stage.values["held_out"] = self.compute_error()
            if stage.best is None or error < stage.best["values"]["held_out"]:
                stage.best = {"epoch": stage.epochs, "values": stage.values, "weights": weights.clone()}
            elif stage.epochs - stage.best["epoch"] >= self.max_stalled_epochs:
                stage.stop_reason = StopReason.EARLY_STOPPING.value
        if stage.stop_reason and stage.best:
            weights.copy_(stage.best.pop("weights"))
            stage.values = stage.best["values"]


class Trainer:
    def __init__(
        self,
        save: Callable[[dict[str, Any]], None] = lambda state: None,
        state: dict[str, Any] | None = None,
        checkpoint_every: int | None = None,
    ) -> None:
        self.stages: list[Stage] = []
        self.epoch = 0
        self.history = History(state["history"] if state else None)
        self.stage_epoch_limit = sys.maxsize
        self.record_epoch: Callable[[], None] = lambda: None  # a callback for monitoring, with the clock paused
        self.on_step: Callable[[], None] = lambda: None  # a callback for benchmarks
        self.model: object = None  # the `Fitted` in training, if the solver has one, for the callbacks
        self._save, self._checkpoint_every = save, checkpoint_every
        self._saved_stages = [
            Stage(*(saved[key] for key in _STAGE_KEYS if key in saved)) for saved in (state["stages"] if state else [])
        ]
        self._plan: FixedPlan | ReportedFraction | None = None
        self._checkpoint_time = time.perf_counter()
        self._start_time = self._checkpoint_time - (self.history.seconds[-1] if self.history else 0.0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start_time

    @contextmanager
    def pause_clock(self) -> Iterator[None]:
        """The time in this context counts toward neither `seconds` nor a stage's time limit."""
        start_time = time.perf_counter()
        yield
        self._start_time += time.perf_counter() - start_time

    def count_remaining_epochs(self, limit: int | None) -> int:
        return sys.maxsize if limit is None else limit - self.epoch

    def plan_epochs(self, total: int | None, seconds: float | None = None) -> None:
        """For the progress display: the stages that follow have limits of `total` epochs and `seconds` in sum."""
        end_seconds = None if seconds is None else self._get_epoch_seconds() + seconds
        self._plan = FixedPlan(None if total is None else self.epoch + total, end_seconds)

    def report_progress(self, fraction: float) -> None:
        """For the progress display: `fraction` of the run's work is done, and the total is extrapolated from that."""
        self._plan = ReportedFraction(min(max(fraction, 0.0), 1.0), self.epoch, self._get_epoch_seconds())

    def estimate_progress(self) -> Estimate:
        if self._plan is None or not self.stages:
            return Estimate()
        epoch, count = self.epoch, min(self.stages[-1].epochs, _MAX_TIMED_EPOCHS)
        return self._plan.estimate(epoch, self.seconds, self.history.seconds[epoch - count : epoch])

    def _get_epoch_seconds(self) -> float:
        """When the current epoch ended. While saved stages are replayed, `seconds` is already beyond that."""
        return self.history.seconds[min(self.epoch, len(self.history)) - 1] if self.epoch else 0.0

    def run_stage(
        self,
        name: str,
        optimizer: Optimizer,
        epochs: int,
        early_stopping: EarlyStopping | None = None,
        planned_epochs: int | None = None,
        seconds: float | None = None,
    ) -> Stage:
        """Step until the optimizer stops, or until the first of `epochs`, the recipe's `planned_epochs` and `seconds`.

        `seconds` includes the time that the stage had trained before it was resumed.
        """
        limit_reason = StopReason.EPOCH_LIMIT
        if planned_epochs and planned_epochs <= epochs:
            epochs, limit_reason = planned_epochs, StopReason.PLANNED_EPOCHS
        self.stages.append(stage := self._restore_stage(name, optimizer))
        self.stage_epoch_limit = epochs
        start_seconds = self.seconds - stage.seconds
        while stage.stop_reason is None:
            stage.values, stop_reason = optimizer.step()
            stage.epochs += 1
            stage.seconds = self.seconds - start_seconds
            self.epoch += 1
            if not math.isfinite(stage.values["total"]):
                stage.optimizer_state = None  # if a recipe catches the error, resuming repeats this stage
                self.history.append_row(self.seconds, stage.values)
                raise TrainingError(f"the loss became {stage.values['total']} at epoch {self.epoch} ({name})")
            if stop_reason or stage.epochs >= epochs:
                stage.stop_reason = str(stop_reason or limit_reason)
            elif seconds is not None and stage.seconds >= seconds:
                stage.stop_reason = StopReason.TIME_LIMIT.value
            if early_stopping:
                early_stopping.update_stage(stage, optimizer.weights)
            self.history.append_row(self.seconds, stage.values)
            with self.pause_clock():
                self.record_epoch()
            self.on_step()
            if (is_due := self._is_checkpoint_due()) or stage.stop_reason:
                stage.weights, stage.optimizer_state = optimizer.weights.clone(), optimizer.state_dict()
            if is_due:
                self._save(self.state_dict())
                self._checkpoint_time = time.perf_counter()
        if isinstance(self._plan, FixedPlan):
            self._plan.discard_remainder(epochs - stage.epochs, 0.0 if seconds is None else seconds - stage.seconds)
        return stage

    def _is_checkpoint_due(self) -> bool:
        elapsed = time.perf_counter() - self._checkpoint_time
        if self._checkpoint_every:
            return self.epoch % self._checkpoint_every == 0 or elapsed > _MAX_CHECKPOINT_SECONDS
        return elapsed > _CHECKPOINT_SECONDS

    def _restore_stage(self, name: str, optimizer: Optimizer) -> Stage:
        saved = self._saved_stages.pop(0) if self._saved_stages else None
        if (
            saved is None
            or saved.optimizer_state is None
            or saved.name != name
            or saved.weights.shape != optimizer.weights.shape
        ):
            # The saved stages have ended, or a later release's recipe differs here: the rest is trained anew.
            self._saved_stages.clear()
            self.history.truncate_rows(self.epoch)
            return Stage(name, optimizer.weights)
        optimizer.weights.copy_(saved.weights)
        optimizer.load_state_dict(saved.optimizer_state)
        self.epoch += saved.epochs
        return saved

    def state_dict(self) -> dict[str, Any]:
        stages = [
            {key: getattr(stage, f.name) for key, f in zip(_STAGE_KEYS, fields(Stage), strict=True)}
            for stage in self.stages
        ]
        return {"stages": stages, "history": self.history.state_dict()}
