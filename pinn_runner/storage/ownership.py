"""Ownership of an output directory: a command locks it first, and overwrites or deletes only files that it wrote."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pinn_runner.errors import InputError
from pinn_runner.storage.records import Row, write_json

_LOCK_FILE = ".pinn-runner.lock"


@contextmanager
def lock_directory(directory: Path, manifest_name: str = "run.json", blocking: bool = False) -> Iterator[None]:
    """Create and lock `directory`, reentrantly. If `manifest_name` is never written, remove what was created."""
    directory = directory.resolve()
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = FileLock(directory / _LOCK_FILE, is_singleton=True)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=blocking)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{directory} cannot be a directory: it, or a parent, is a file") from error
    except Timeout as error:
        raise InputError(f"another process is still running {directory}") from error
    try:
        yield
    finally:
        is_unused = lock.lock_counter == 1 and not (directory / manifest_name).exists()
        if is_unused:
            with suppress(OSError):  # Windows cannot delete an open file
                (directory / _LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):  # the directory is not empty
            for path in created if is_unused else []:
                path.rmdir()


def check_no_overwrite(directory: Path, names: Iterable[str], owned_names: Iterable[str] = ()) -> None:
    """Raise `InputError` if writing `names` would overwrite a file that is not among `owned_names`."""
    for name in sorted(set(names) - set(owned_names)):
        path = directory / name
        if os.path.lexists(existing := path.parent if path.parent.is_file() else path):
            raise InputError(f"{existing} already exists, and is never overwritten: move it, or use another directory")


def register_files(manifest_path: Path, manifest: Row, names: list[str]) -> None:
    """Write `manifest` with `names` added to the `files` that its command owns."""
    check_no_overwrite(manifest_path.parent, names, manifest["files"])
    write_json(manifest_path, manifest | {"files": sorted({*manifest["files"], *names})})


def list_figure_files(*stems: str) -> list[str]:
    return [f"{stem}.{suffix}" for stem in stems for suffix in ("png", "pdf")]
