"""A saved run's config and files, and the hashes that tie it to its data and code."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path

from omegaconf.errors import OmegaConfBaseException

from pinn_runner.config.dotted import flatten_settings, is_within, replace_settings
from pinn_runner.config.schema import DATA_PATH_KEYS, Config
from pinn_runner.config.targets import find_source_files, list_user_targets
from pinn_runner.data.readers.series import find_series, list_data_files
from pinn_runner.errors import InputError
from pinn_runner.observations.instrument import IDEAL_VALUES
from pinn_runner.runs.checks import get_potential_file
from pinn_runner.runs.saved_state import get_state_file
from pinn_runner.storage.configs import parse_config
from pinn_runner.storage.ownership import list_figure_files
from pinn_runner.storage.records import (
    CHECKPOINT_FILE,
    HISTORY_FILE,
    SPECTRUM_FILE,
    Record,
    Row,
    create_corruption_error,
)

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
STATE_FILES = ["run.json", CHECKPOINT_FILE]
# These directories cannot change a run's numbers (conf/ does so only through the config).
_UNHASHED_DIRECTORIES = ("cli", "reporting", "conf")

DataPaths = Mapping[str, str | None]  # from `resolve_data_paths`


def list_result_files(config: Config) -> list[str]:
    figures = ["potential", "field", "fit", "error", "residual", "loss"] if config.figures else []
    tables = ["metrics.csv", "potential.csv", HISTORY_FILE, "field.npz", "reference.npz"]
    if config.task == "stationary":
        tables.append(SPECTRUM_FILE)
        figures = ["field", "spectrum", "loss"] if config.figures else []
    return tables + list_figure_files(*(f"figures/{name}" for name in figures))


def list_owned_files(record: Record) -> list[str]:
    """A run.json without `files` is from a release whose runs owned all of the default names."""
    hydra_files = [f".hydra/{name}.yaml" for name in ("config", "hydra", "overrides")]
    return record.info.get("files") or [*STATE_FILES, *list_result_files(load_config(record)), *hydra_files]


def check_no_existing_run(directory: Path) -> None:
    if (directory / "run.json").exists():
        override = shlex.quote(f"resume={directory}")
        raise InputError(f"{directory} already holds a run: use another directory, or continue it with {override}")


def delete_run(record: Record) -> None:
    delete_temporary_files(record)
    for path in _list_owned_paths(record):
        path.unlink(missing_ok=True)


def delete_temporary_files(record: Record) -> None:
    """Delete the `.PID.NAME` files that `write_atomically` leaves after SIGKILL. The caller must hold the lock."""
    for path in _list_owned_paths(record):
        for candidate in path.parent.glob(".*"):
            if re.fullmatch(rf"\.\d+\.{re.escape(path.name)}", candidate.name):
                candidate.unlink()


def _list_owned_paths(record: Record) -> list[Path]:
    """With run.json last, and without any path outside the run directory."""
    paths = (record.output_directory / name for name in sorted(list_owned_files(record), key="run.json".__eq__))
    return [path for path in paths if path.parent.resolve().is_relative_to(record.output_directory.resolve())]


def load_config(record: Record, new_paths: DataPaths | None = None) -> Config:
    """The run's config, with the `new_paths` of moved data files. It is not resolved or validated again."""
    config = parse_stored_config(record.info["config"], record.output_directory / "run.json")
    for key, path in (new_paths or {}).items():
        if (path is None) != ((old_path := flatten_settings(config)[key]) is None):
            raise InputError(f"cannot resume {record.output_directory} with other settings: {key} was {old_path}")
    return replace_settings(config, new_paths or {})


def parse_stored_config(settings: Row, source: Path) -> Config:
    """Keys that were added to the schema after `source` was written get their defaults."""
    try:
        return parse_config(settings)
    except (OmegaConfBaseException, ValueError) as error:
        raise create_corruption_error(source, str(error).splitlines()[0]) from error


def describe_differences(stored: Config, requested: Config) -> str:
    """The settings other than `logger` that differ, or "". Data files are compared by their hash, not their paths."""
    old, new = flatten_settings(stored), flatten_settings(requested)
    keys = [key for key in old | new if old.get(key) != new.get(key) and not is_within(key, "logger")]
    keys = [key for key in keys if not (key in DATA_PATH_KEYS and old.get(key) and new.get(key))]
    if stored.model.name != "propagator":  # these defaulted to their ideal values, which is all that other models take
        keys = [key for key in keys if key.removeprefix("measurement.") not in IDEAL_VALUES]
    if requested.model.name == "auto":  # the stored config names the selected model, and has its defaults
        keys = [key for key in keys if key != "model.name" and new.get(key) is not None]
    return "; ".join(f"{key} is {old.get(key)}, not {new.get(key)}" for key in keys)


def compute_data_hash(config: Config) -> str | None:
    """`None` for generated observations that the config alone determines."""
    if config.data.path is None:
        paths = [path for path in (get_potential_file(config), get_state_file(config)) if path]
        return hash_files(paths) if paths else None
    content_hash = hash_files(list_data_files(config.data))
    # The numbers in the file names of a series are coordinates, and so part of the data.
    coordinates = [numbers for series in find_series(config.data).values() for numbers in series.values() if numbers]
    return f"{content_hash}-{hash_json(coordinates)}" if coordinates else content_hash


def compute_source_hash(config: Config) -> str | None:
    """Of the source files of the user's targets; `None` if there are none."""
    if not (targets := list_user_targets(asdict(config))):
        return None
    return hash_files(path for target in targets for path in find_source_files(target, config.code_directories or ()))


def find_trusted_directories(record: Record, directories: Sequence[str] | None) -> tuple[str, ...] | None:
    """Where a stored run's targets are imported from: `directories`, then its own. `None` stands for no trust.

    Raises `InputError` if their source has changed since the run began.
    """
    config = load_config(record)
    if directories is None or not (targets := list_user_targets(asdict(config))):
        return None
    for candidate in (directories, record.info.get("code_directories", [])):
        config.code_directories = tuple(candidate)
        with suppress(InputError):
            if compute_source_hash(config) == record.info.get("source_hash"):
                return config.code_directories
    raise InputError(
        f"the source of {' or '.join(targets)} has changed or moved since the run in {record.output_directory} began: "
        "restore it, name its directory with --config-dir, or train again in another directory"
    )


def hash_files(paths: Iterable[Path]) -> str:
    """SHA-256 of the files' contents, independent of their paths."""
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_json(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def read_sources(paths: Iterable[Path]) -> dict[str, str]:
    files = (path for path in paths if path.suffix in (".py", ".yaml"))
    return {path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_text(encoding="utf-8") for path in files}


@cache
def compute_code_hash() -> str:
    """A run's `revision`: the hash of all sources and library versions that could change its numbers."""
    paths = PACKAGE_DIRECTORY.rglob("*")
    hashed = (path for path in paths if path.relative_to(PACKAGE_DIRECTORY).parts[0] not in _UNHASHED_DIRECTORIES)
    libraries = ("torch", "numpy", "scipy", "sympy", "pytorch-optimizer")
    return hash_json(read_sources(hashed), list(map(version, libraries)))
