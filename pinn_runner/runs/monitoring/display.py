"""The progress bar in a terminal, and periodic log lines anywhere else.

A thread writes them, so they cost an epoch nothing, and continue during a long step, a compilation or a posterior.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Literal

from tqdm import tqdm

from pinn_runner.optimizers.progress import Estimate
from pinn_runner.optimizers.trainer import Trainer

Progress = bool | Literal["lines"]  # "lines" is for parallel jobs, which cannot share a bar

_BAR_SECONDS = 0.2
_FIRST_LINE_SECONDS, _LINE_SECONDS = 10.0, 30.0


@contextmanager
def show_progress(trainer: Trainer, errors: Mapping[str, float], progress: Progress, run_name: str) -> Iterator[None]:
    """`errors` holds the latest errors, and is updated during training."""
    if not progress or sys.stderr is None:
        yield
        return
    has_bar = progress is True and sys.stderr.isatty()
    bar = tqdm(disable=not has_bar, leave=False, dynamic_ncols=True, bar_format="{desc}")

    def draw_bar() -> None:
        estimate = trainer.estimate_progress()
        bar.n, bar.total = min(trainer.epoch, estimate.total_epochs or 0), estimate.total_epochs
        bar.bar_format = "{desc} |{bar}|" if bar.total else "{desc}"
        bar.set_description_str(format_progress(trainer, estimate))

    def print_line() -> None:
        line = format_progress(trainer, trainer.estimate_progress())
        line += "".join(f", {name} {error:.2e}" for name, error in dict(errors).items())
        sys.stderr.write(f"[{run_name}] {line}\n" if progress == "lines" else f"{line}\n")
        sys.stderr.flush()

    stop_event = Event()
    schedule = (draw_bar, _BAR_SECONDS, _BAR_SECONDS) if has_bar else (print_line, _FIRST_LINE_SECONDS, _LINE_SECONDS)
    thread = Thread(target=_call_periodically, args=(stop_event, *schedule), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        bar.close()


def _call_periodically(stop_event: Event, function: Callable[[], None], delay: float, period: float) -> None:
    with suppress(OSError):  # the reader of stderr has exited
        while not stop_event.wait(delay):
            function()
            delay = period


def format_progress(trainer: Trainer, estimate: Estimate) -> str:
    """A `~` marks an extrapolated total. Without a total, the limit of the current stage is given instead."""
    elapsed = tqdm.format_interval(trainer.seconds)
    if not trainer.stages:
        return f"{elapsed} preparing"
    stage = trainer.stages[-1]
    text = f"{elapsed} {'after ' if stage.stop_reason else ''}{stage.name}: epoch {trainer.epoch}"
    if estimate.total_epochs:
        text += f"/{'~' if estimate.is_extrapolated else ''}{estimate.total_epochs}"
    elif not stage.stop_reason and 1 < trainer.stage_epoch_limit < sys.maxsize:
        text += f" (this stage: {stage.epochs} of at most {trainer.stage_epoch_limit})"
    if estimate.remaining_seconds is not None:
        text += f", ETA {tqdm.format_interval(estimate.remaining_seconds)}"
    return text + (f", loss {stage.values['total']:.2e}" if stage.values else "")
