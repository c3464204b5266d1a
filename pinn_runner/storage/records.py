"""Writing and reading the files of a run directory. Nothing here imports torch, and pandas is imported lazily."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from pinn_runner.errors import InputError

FORMAT = 1
CHECKPOINT_FILE = "checkpoint.pt"
HISTORY_FILE = "history.csv"
SPECTRUM_FILE = "spectrum.csv"

Row = dict[str, Any]


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete, so that SIGKILL never truncates `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, BadZipFile, RecursionError) as error:
        raise create_corruption_error(path, " ".join(str(error).split())) from error


def create_corruption_error(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is missing or damaged, and cannot be used ({reason})")


def check_format(path: Path, format_version: int) -> None:
    if format_version != FORMAT:
        raise InputError(f"{path} has format {format_version}; this version reads format {FORMAT}")


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` under the union of their keys. `None`, NaN and absent keys give empty cells."""
    import pandas as pd

    escaped = [{_escape_formula(key): _escape_formula(value) for key, value in row.items()} for row in rows]
    # With dtype=object, integers stay integers in a column that has empty cells.
    write_text(path, pd.DataFrame(escaped, dtype=object).to_csv(index=False, lineterminator="\n"))


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    import pandas as pd

    write_text(path, pd.DataFrame(columns).to_csv(index=False, lineterminator="\n"))


def format_history(columns: Mapping[str, np.ndarray], has_header: bool = True) -> str:
    """Lines of history.csv, with 7 significant digits. NaN gives an empty cell."""
    template = ",".join("%d" if name == "epoch" else "%.7g" for name in columns) + "\n"
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    header = ",".join(columns) + "\n" if has_header else ""
    return header + "".join(template % row for row in rows).replace("nan", "")


def _escape_formula(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from evaluating text as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def read_csv(path: Path) -> list[Row]:
    """The rows, with numbers parsed and empty cells omitted."""
    import pandas as pd

    # Read as text, because pandas would give a whole column one type.
    with _convert_read_errors(path):
        rows = pd.read_csv(path, dtype=object, keep_default_na=False, na_values=[""], index_col=False).to_dict(
            "records"
        )
    return [{key: _parse_cell(text) for key, text in row.items() if isinstance(text, str)} for row in rows]


def read_columns(path: Path) -> dict[str, np.ndarray]:
    import pandas as pd

    with _convert_read_errors(path):
        table = pd.read_csv(path, dtype=float, index_col=False)
        return {key: table[key].astype(int if key == "epoch" else float).to_numpy(copy=True) for key in table}


def _parse_cell(text: str) -> int | float | str:
    with suppress(ValueError):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return text


def write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, schema: Row) -> Row:
    """`schema` maps each required key to a type, a nested schema, or [the schema of every item]."""
    with _convert_read_errors(path):
        content = json.loads(path.read_bytes())
        _check_schema(content, schema)
    return content


def _check_schema(content: Any, schema: Any, name: str = "its content") -> None:
    if not isinstance(content, type(schema) if isinstance(schema, dict | list) else schema):
        raise ValueError(f"{name} is missing or has the wrong type")
    if isinstance(schema, dict) and isinstance(content, dict):
        for key, value_schema in schema.items():
            _check_schema(content.get(key), value_schema, key)
    elif isinstance(schema, list):
        for item in content:
            _check_schema(item, schema[0], f"an item of {name}")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with write_atomically(path) as file:
        np.savez(file, **arrays)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with _convert_read_errors(path), np.load(path) as arrays:
        return dict(arrays)


_REQUIRED_SCHEMA: Row = {
    "status": str,
    "problem": str,
    "config": {
        "equation": {"name": str, "unknown": [str]},
        "model": {"name": str},
        "recipe": {"name": str},
        "noise": dict,
    },
    "data_hash": str | None,
    "versions": dict,
    "hardware": {"cpu": str, "cores": int | None, "threads": int, "device": str},
    "stages": [{"name": str, "epochs": int, "stopped": str | None}],
}
_OPTIONAL_SCHEMA: Row = {"files": [str], "notes": [str], "units": dict, "domain": dict, "code_directories": [str]}
_FINISHED_SCHEMA: Row = {"chosen": dict, "warnings": [str], "notes": [str]}
_REQUIRED_NUMBERS = ("noise", "seed", "parameters", "epochs", "train_seconds")
_OPTIONAL_NUMBERS = re.compile("_(l2|linf|mse)|^(coefficient|loss|residual)_|^noise_estimate$")


@dataclass(frozen=True)
class Record:
    """A saved run, read lazily. docs/run-folder.md describes each file."""

    output_directory: Path

    @property
    def status(self) -> str | None:
        """`None` if the directory holds no run."""
        return self.info["status"] if (self.output_directory / "run.json").exists() else None

    @cached_property
    def info(self) -> Row:
        if not (path := self.output_directory / "run.json").exists():
            raise InputError(f"{self.output_directory} is not a run directory: it has no run.json")
        info = read_json(path, {"format": int})
        check_format(path, info["format"])
        schema = _REQUIRED_SCHEMA | {key: value for key, value in _OPTIONAL_SCHEMA.items() if key in info}
        with _convert_read_errors(path):
            _check_schema(info, schema | _FINISHED_SCHEMA if info.get("status") == "finished" else schema)
        return info

    @cached_property
    def metrics(self) -> Row:
        row = next(iter(read_csv(path := self.output_directory / "metrics.csv")), {})
        coefficients = [f"coefficient_{name}" for name in self.info["config"]["equation"]["unknown"]]
        for key in ("equation", "model", "recipe", *_REQUIRED_NUMBERS, *coefficients):
            if key not in row:
                raise create_corruption_error(path, f"it has no {key}")
        for key, value in row.items():
            if isinstance(value, str) and (key in _REQUIRED_NUMBERS or _OPTIONAL_NUMBERS.search(key)):
                raise create_corruption_error(path, f"{key} is not a number")
        return row

    @cached_property
    def history(self) -> dict[str, np.ndarray]:
        columns = read_columns(self.output_directory / HISTORY_FILE)
        return {name: column for name, column in columns.items() if not np.isnan(column).all()}

    @cached_property
    def potential(self) -> dict[str, np.ndarray] | None:
        return read_columns(self.output_directory / "potential.csv") if self.info["problem"] == "potential" else None

    @cached_property
    def spectrum(self) -> dict[str, np.ndarray] | None:
        """The linear stability spectrum of a stationary state, if it was computed."""
        return read_columns(self.output_directory / SPECTRUM_FILE) if "growth_rate" in self.metrics else None

    @property
    def field_names(self) -> list[str]:
        residual = self.info["config"]["equation"].get("residual")
        return list(residual) if isinstance(residual, dict) else ["u"]

    @cached_property
    def field(self) -> dict[str, np.ndarray]:
        return _read_arrays(self.output_directory / "field.npz")

    @cached_property
    def grid(self) -> dict[str, np.ndarray]:
        """The coordinates along each transverse axis and the evolution axis, which index u before any shot."""
        return {
            axis: coordinates for axis, coordinates in self.field.items() if axis not in (*self.field_names, "shot")
        }

    @cached_property
    def reference(self) -> dict[str, np.ndarray]:
        """The observations and any ground truth, for the figures."""
        return _read_arrays(self.output_directory / "reference.npz")
