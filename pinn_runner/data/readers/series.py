"""Resolution of the `data` paths. A path with a {NAME} placeholder is a series along that axis or over shots."""

import glob
import re
from pathlib import Path

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import AXIS_NAMES
from pinn_runner.data.readers.images import IMAGE_READERS
from pinn_runner.errors import InputError

PLACEHOLDER = re.compile(r"\{(\w+)\}")
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SIGN_PREFIX = r"(?:m|n|p|neg|pos|minus|plus)[\W_]?\d"  # as in zm2.tif for z = -2
UNIT_PREFIX = re.compile(r"^[\W_]*[fpnuµμmc]?[ms](?![a-z])", re.IGNORECASE)

Series = dict[Path, dict[str, float]]  # each file, and the coordinates in its name


def list_data_files(config: DataConfig) -> list[Path]:
    """Return every input file: those of `path` and of `imag_path` by their numbers, then `flat` and `dark`."""
    return [path for series in find_series(config).values() for path in series]


def find_series(config: DataConfig) -> dict[str, Series]:
    patterns = {
        key: Path(name).expanduser() for key in ("path", "imag_path", "flat", "dark") if (name := getattr(config, key))
    }
    found = {key: _find_matches(f"data.{key}", path) for key, path in patterns.items()}
    known_stems = {path.resolve().with_suffix("") for series in found.values() for path in series}
    for key, series in found.items():
        if key in ("flat", "dark") and any(series.values()):
            raise InputError(f"data.{key} is one file, so it takes no {{NAME}}.")
        for path in _find_near_misses(patterns[key]) if any(series.values()) else []:
            if path.resolve().with_suffix("") not in known_stems:
                raise InputError(f"{path} almost matches data.{key}={patterns[key]}. Rename it, or move it elsewhere.")
    if "imag_path" in found and list(found["imag_path"].values()) != list(found.get("path", {}).values()):
        raise InputError("data.path and data.imag_path must name files with the same numbers.")
    return found


def _find_matches(key: str, pattern: Path) -> Series:
    parts = PLACEHOLDER.split(str(pattern))
    if pattern.is_file():
        return {pattern: {}}
    if not (names := parts[1::2]):
        hint = "this is a directory. Use a pattern such as DIRECTORY/z={z}.png" if pattern.is_dir() else "no such file"
        raise InputError(f"{key}={pattern}: {hint}.")
    if unknown := set(names) - {*AXIS_NAMES, "shot"}:
        raise InputError(
            f"{key} has {{{min(unknown)}}}, but only {', '.join(AXIS_NAMES)} and shot are valid placeholders."
        )
    exact_pattern = re.compile(f"({NUMBER})".join(map(re.escape, parts[::2])))
    found: dict[tuple[tuple[str, float], ...], Path] = {}
    for path in _list_candidate_files(pattern):
        if match := exact_pattern.fullmatch(str(path)):
            numbers = tuple(dict.fromkeys(zip(names, map(float, match.groups()), strict=True)))
            if len(numbers) == len(set(names)) and found.setdefault(numbers, path) != path:
                raise InputError(f"{found[numbers]} and {path} have the same number.")
    if not found:
        raise InputError(f"{key}={pattern}: no such file, with a number substituted for each {{NAME}}.")
    for index, (prefix, name) in enumerate(zip(parts[::2], names, strict=False), 1):
        # In frame-001, frame-002, ... the hyphen is more likely a separator than a minus sign.
        if prefix[-1:].isalnum() and all(exact_pattern.split(str(p))[index][0] == "-" for p in found.values()):
            raise InputError(
                f"{key}={pattern}: the hyphen in {min(found.values()).name} may be a separator or a minus sign. Write "
                f"-{{{name}}} in {key} for a separator, or rename the files as in {name}=-1 for a minus sign."
            )
    return {found[numbers]: dict(numbers) for numbers in sorted(found)}


def _list_candidate_files(pattern: Path) -> list[Path]:
    directories = PLACEHOLDER.sub("*", glob.escape(str(pattern.parent)))
    return [path for path in map(Path, sorted(glob.glob(str(Path(directories, "*"))))) if path.is_file()]


def _find_near_misses(pattern: Path) -> list[Path]:
    """Return the files that differ from `pattern` only in case, punctuation, number format or unit."""

    def relax_punctuation(literal: str) -> str:
        return r"[\W_]*".join(re.split(r"[\W_]+", literal))

    prefix, *literals = PLACEHOLDER.split(pattern.stem)[::2]
    loose_pattern = relax_punctuation(prefix)
    for literal in literals:
        remainder, has_unit = UNIT_PREFIX.subn("", literal)
        unit = r"\d[\W_]*[a-zµμ]{0,2}" if has_unit else ""
        loose_pattern += rf"(?:(?![a-z])|(?={SIGN_PREFIX})).*{unit}{relax_punctuation(remainder)}"
    suffixes = IMAGE_READERS if pattern.suffix.lower() in IMAGE_READERS else [pattern.suffix.lower()]
    return [
        path
        for path in _list_candidate_files(pattern)
        if path.suffix.lower() in suffixes and re.fullmatch(loose_pattern, path.stem, re.IGNORECASE)
    ]
