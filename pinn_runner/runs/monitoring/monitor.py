"""The trainer's callback, which samples the errors and passes the history to its file and to the logger."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import cast

import numpy as np

from pinn_runner.inference.solution import Fitted
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs.case import Case
from pinn_runner.runs.monitoring.errors import ErrorSampler, select_errors
from pinn_runner.runs.monitoring.history_file import HistoryFile
from pinn_runner.runs.monitoring.loggers import LOGGERS, Logger, RunIdentity
from pinn_runner.storage.records import HISTORY_FILE, Row

_FILE_SECONDS = 1.0
_LOGGER_SECONDS = 5.0  # a call may wait for a server


class Monitor:
    """A failure of the logger or of the error sampler disables it and adds to `notes`, and training continues."""

    def __init__(self, trainer: Trainer, case: Case, output_directory: Path, run_id: str) -> None:
        self.latest_errors: dict[str, float] = {}
        self.notes: list[str] = []
        self._trainer, self._config, self._identity = trainer, case.config, RunIdentity(output_directory, run_id)
        self._field_names = list(case.true_fields)
        self._file = HistoryFile(output_directory / HISTORY_FILE, trainer.history)
        self._sampler = ErrorSampler(case) if ErrorSampler.supports_case(case) else None
        self._logger: Logger | None = None
        self._logged_row_count = 0
        self._file_time = self._logger_time = -math.inf

    def start(self) -> None:
        """Rewriting drops the rows that a killed run wrote after its last checkpoint."""
        with self._trainer.pause_clock():
            self._file.rewrite()
            if logger_type := LOGGERS.get(self._config.logger.name):
                with self._catch_logger_failure():
                    self._logger = logger_type(self._config, self._identity)
                    self._logged_row_count = self._logger.last_epoch
        self._trainer.record_epoch = self._record_epoch

    def finish(self, metrics: Row) -> None:
        """The last row gets the errors of the result, from its `metrics`."""
        history = self._trainer.history
        if history:
            history.update_last_row(select_errors(metrics, self._field_names))
        self._file.rewrite()
        self._log_rows(len(history))
        self._close_logger("finished", metrics)

    def abort(self, status: str) -> None:
        self._file.update()
        self._log_rows(len(self._trainer.history) - 1)
        self._close_logger(status, {})

    def _record_epoch(self) -> None:
        self._sample_errors()
        # The next stage may begin much later, so the end of a stage is written at once.
        if self._trainer.stages[-1].stop_reason or time.perf_counter() - self._file_time >= _FILE_SECONDS:
            self._file.update()
            self._file_time = time.perf_counter()
        if self._logger and time.perf_counter() - self._logger_time >= _LOGGER_SECONDS:
            self._log_rows(len(self._trainer.history) - 1)  # `finish` may yet change the last row
            self._logger_time = time.perf_counter()

    def _sample_errors(self) -> None:
        history, model = self._trainer.history, self._trainer.model
        if self._sampler is None or model is None:
            self.latest_errors.clear()
            return
        try:
            errors = self._sampler.sample_errors(cast(Fitted, model), history.seconds[-1])
        except Exception as error:
            self._sampler = None
            self._add_note(f"{HISTORY_FILE} has no errors from epoch {len(history)} until the last", error)
            return
        history.update_last_row(errors)
        self.latest_errors |= errors

    def _log_rows(self, row_count: int) -> None:
        """Pass the logger a selection of the first `row_count` rows that it has not had."""
        if not self._logger or row_count <= self._logged_row_count:
            return
        columns = self._trainer.history.get_columns(self._logged_row_count, row_count)
        self._logged_row_count = row_count
        is_selected, epochs = _select_logged_rows(columns), columns.pop("epoch")
        rows = {
            int(epochs[i]): {name: float(column[i]) for name, column in columns.items() if not np.isnan(column[i])}
            for i in np.flatnonzero(is_selected)
        }
        with self._catch_logger_failure():
            self._logger.log_rows(rows)

    def _close_logger(self, status: str, metrics: Row) -> None:
        logger, self._logger = self._logger, None
        if logger:
            with self._catch_logger_failure():
                logger.close(status, {name: float(v) for name, v in metrics.items() if isinstance(v, Real)})

    @contextmanager
    def _catch_logger_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._add_note(f"logger={self._config.logger.name} failed, so its record is incomplete", error)
            self._close_logger("failed", {})

    def _add_note(self, text: str, error: Exception) -> None:
        if not any(note.startswith(text) for note in self.notes):
            self.notes.append(f"{text} ({type(error).__name__}: {' '.join(str(error).split())})")
            print(f"Warning: {self.notes[-1]}", file=sys.stderr)


def _select_logged_rows(columns: dict[str, np.ndarray]) -> np.ndarray:
    """The mask of the epochs with at most two significant digits, those with errors, and the last.

    Logging every row would take longer than a fast epoch.
    """
    epochs = columns["epoch"]
    is_selected = epochs % 10 ** np.maximum(np.log10(epochs).astype(int) - 1, 0) == 0
    for name in (name for name in columns if name.endswith("_rel_l2")):
        is_selected |= ~np.isnan(columns[name])
    is_selected[-1] = True
    return is_selected
