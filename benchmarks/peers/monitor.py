"""The timer, which is the same for every solver."""

import time
from math import nan
from typing import NamedTuple

_TIME_RESOLUTION = 0.01  # relative; scoring every step of a long trial would take longer than the trial


class TrialFinished(Exception):
    """Raised by a callback, to leave a training loop that has no other way to stop."""


class Point(NamedTuple):
    seconds: float
    compile_seconds: float  # the part of `seconds` spent compiling
    step: int
    errors: dict[str, float]  # relative ℓ2, by quantity

    @property
    def error(self):
        return max(self.errors.values(), default=nan)


class Monitor:
    """The timer starts at construction, and is paused while `compute_errors(estimate)` runs."""

    def __init__(self, compute_errors, timeout, target_error, has_timed_first_step=True):
        self._has_timed_first_step = has_timed_first_step
        self.curve = []
        self._compute_errors, self._timeout, self._target_error = compute_errors, timeout, target_error
        self._compile_spans = []
        self._start_time = time.perf_counter()

    def record_compilation(self, start, end):
        """Spans are reported when they end, so a span replaces those nested in it."""
        self._compile_spans = [span for span in self._compile_spans if span[0] < start] + [(start, end)]

    def record_step(self, step, estimate, is_last=False):
        """Record the errors of the function `estimate`, and return whether the trial is finished."""
        pause_time, compile_spans = time.perf_counter(), self._compile_spans
        seconds = pause_time - self._start_time
        if not self.curve and not self._has_timed_first_step:
            self._timeout += seconds
        if seconds > self._timeout:
            return True
        if self.curve and not is_last:
            last = self.curve[-1]
            if seconds - last.seconds < _TIME_RESOLUTION * (
                last.seconds - max(last.compile_seconds, self.curve[0].seconds)
            ):
                return False
        compile_seconds = sum((end - start for start, end in compile_spans), 0.0)
        self.curve.append(Point(seconds, compile_seconds, step, self._compute_errors(estimate)))
        self._compile_spans = compile_spans  # compilation for `estimate` is not timed either
        self._start_time += time.perf_counter() - pause_time
        return self.curve[-1].error <= self._target_error
