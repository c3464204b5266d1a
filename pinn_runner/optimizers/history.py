"""The values of every epoch of a run."""

import math
from array import array
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pinn_runner.optimizers.protocols import LOSS_TERMS

LOSS_KEYS = (*LOSS_TERMS, "scale", "total", "held_out")  # the keys of `StepResult.values` that get the prefix `loss_`
_ORDERED_KEYS = ("seconds", *LOSS_KEYS, "lr", "alpha")
_PERMANENT_KEYS = ("seconds", "lr", "alpha")  # history.csv has these columns even if they are empty


class History:
    """A table with a row for each epoch. A key becomes a column when it first occurs, and NaN is a missing value."""

    def __init__(self, state: Mapping[str, Tensor] | None = None) -> None:
        self._columns = {key: array("d") for key in _PERMANENT_KEYS}
        for key, column in (state or {}).items():
            if not column.isnan().all():
                self._columns[key] = array("d", column.tolist())
        for values in self._columns.values():
            values.extend([math.nan] * (len(self) - len(values)))
        self.revision = 0  # incremented when a column is added or rows are deleted

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def seconds(self) -> array:
        return self._columns["seconds"]

    def append_row(self, seconds: float, values: Mapping[str, float]) -> None:
        for column in self._columns.values():
            column.append(math.nan)
        self.update_last_row(values)
        self.seconds[-1] = seconds

    def update_last_row(self, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            if key not in self._columns:
                self._columns[key] = array("d", [math.nan]) * len(self)
                self.revision += 1
            self._columns[key][-1] = value

    def truncate_rows(self, row_count: int) -> None:
        if row_count < len(self):
            for column in self._columns.values():
                del column[row_count:]
            self.revision += 1

    def get_columns(self, start: int = 0, stop: int | None = None) -> dict[str, np.ndarray]:
        """The rows from index `start` to before `stop`, under the names and in the order of history.csv."""
        keys = dict.fromkeys([*(key for key in _ORDERED_KEYS if key in self._columns), *self._columns])
        columns = {f"loss_{key}" if key in LOSS_KEYS else key: np.array(self._columns[key][start:stop]) for key in keys}
        return {"epoch": start + 1 + np.arange(len(columns["seconds"]))} | columns

    def state_dict(self) -> dict[str, Tensor]:
        return {key: torch.from_numpy(np.array(column)) for key, column in self._columns.items()}
