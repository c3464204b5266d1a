"""Objects that a config names by `_target_`: how they are found and built, and which source files define them.

Importing a module runs its code. So only the built-in targets can be built outside `trust_code`, which is entered for a
config that the user has written, and for a stored one only on request.
"""

import ast
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pinn_runner.errors import InputError

TARGET = "_target_"
TARGET_KEYS = ("model.network", "model.potential_network", "sampler", "weighting")


def _qualify_classes(module: str, **classes: str) -> dict[str, str]:
    return {name: f"pinn_runner.baselines.{module}.{class_name}" for name, class_name in classes.items()}


# By the name of their option in a config group.
NETWORKS = _qualify_classes(
    "networks", mlp="MLP", fourier_mlp="FourierMLP", modified_mlp="ModifiedMLP", pirate_net="PirateNet"
)
SAMPLERS = _qualify_classes("samplers", grid="Grid", uniform="Uniform", sobol="Sobol", rad="RAD", rar="RAR")
WEIGHTINGS = _qualify_classes("weightings", fixed="Fixed", grad_norm="GradNorm", ntk="NTK", rba="RBA", causal="Causal")
_BUILT_IN_TARGETS = {*NETWORKS.values(), *SAMPLERS.values(), *WEIGHTINGS.values()}

_trusted_directories: ContextVar[Sequence[str] | None] = ContextVar("trusted_directories", default=None)
_imported_sources: dict[str, dict[Path, bytes]] = {}  # by target


def list_user_targets(settings: object) -> list[str]:
    """The targets at any depth of `settings` that are not built in."""
    if isinstance(settings, Mapping):
        own = [] if str(settings.get(TARGET)) in (*_BUILT_IN_TARGETS, "None") else [str(settings[TARGET])]
        return own + list_user_targets(list(settings.values()))
    return [target for item in settings for target in list_user_targets(item)] if isinstance(settings, list) else []


@contextmanager
def trust_code(directories: Sequence[str] | None) -> Iterator[None]:
    """Allow any target. Its module is sought in `directories`, then among the installed packages.

    `None` allows only the built-in targets.
    """
    token = _trusted_directories.set(directories)
    try:
        yield
    finally:
        _trusted_directories.reset(token)


def instantiate_target(settings: Mapping[str, Any], key: str, **arguments: Any) -> Any:
    """Call the target of `settings`, the value of the config `key`, with `arguments` and its other entries."""

    def convert_value(value: Any, name: str) -> Any:
        if isinstance(value, Mapping) and TARGET in value:
            return instantiate_target(value, f"{key}.{name}")
        return [convert_value(item, name) for item in value] if isinstance(value, list) else value

    target = str(settings[TARGET])
    factory = _import_target(target, key)
    arguments |= {name: convert_value(value, name) for name, value in settings.items() if name != TARGET}
    with convert_user_errors(f"{key}: {target}({', '.join(arguments)}) cannot be built"):
        return factory(**arguments)


@contextmanager
def convert_user_errors(context: str) -> Iterator[None]:
    """Report an exception from the user's code in one message, with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        paths = {str(path) for sources in _imported_sources.values() for path in sources}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{context}: {type(error).__name__}: {error}{location}") from error


def require_no_user_targets(settings: object) -> None:
    if targets := list_user_targets(settings):
        raise _create_trust_error(targets[0])


def _create_trust_error(target: str) -> InputError:
    return InputError(
        f"this run needs {target}, and importing that would run its code. If you trust the run directory, "
        "add trust_code=true to the command, or trust_code=True to api.load"
    )


def _import_target(target: str, key: str) -> Any:
    if target in _BUILT_IN_TARGETS:
        return pkgutil.resolve_name(target)
    if (directories := _trusted_directories.get()) is None:
        raise _create_trust_error(target)
    sources = {path: path.read_bytes() for path in find_source_files(target, directories)}
    if (previous := _imported_sources.get(target, sources)) != sources:  # edited since this process imported them
        for name, module in list(sys.modules.items()):
            if Path(getattr(module, "__dict__", {}).get("__file__") or "") in previous:
                del sys.modules[name]
    _imported_sources[target] = sources
    importlib.invalidate_caches()
    sys.path[:0] = directories
    try:
        with convert_user_errors(f"{key}: {target} cannot be imported"):
            return pkgutil.resolve_name(target)
    finally:
        del sys.path[: len(directories)]


def find_source_files(target: str, directories: Sequence[str]) -> list[Path]:
    """Without importing anything: the modules on the path of `target`, and those of the user's that they import."""
    if target.startswith("__main__."):
        script = getattr(sys.modules["__main__"], "__file__", None)
        return [Path(script).resolve()] if script and Path(script).is_file() else []
    importlib.invalidate_caches()
    package = target.partition(".")[0]
    pending = _find_modules(target, [*directories, *sys.path])
    if not pending and importlib.util.find_spec(package) is None:
        raise InputError(
            f"{TARGET}={target}: there is no module {package} in {' or '.join(directories)}, nor is it installed"
        )
    is_local = bool(_find_modules(target, directories))
    found: list[Path] = []
    while pending:
        if (path := pending.pop(0)) not in found:
            found.append(path)
            # The imports of an installed package, such as torch, would take seconds to follow.
            pending += _find_imported_modules(path, directories) if is_local else []
    return found


def _find_modules(name: str, directories: Sequence[str]) -> list[Path]:
    """The source file of each package and module along the dotted `name`."""
    paths = []
    for part in name.split("."):
        if not directories or (spec := PathFinder.find_spec(part, list(directories))) is None:
            break
        paths += [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []
        is_namespace = spec.origin is None
        directories = (
            [str(Path(d, part)) for d in directories] if is_namespace else spec.submodule_search_locations or []
        )
    return paths


def _find_imported_modules(path: Path, directories: Sequence[str]) -> Iterator[Path]:
    with convert_user_errors(f"{path} cannot be read"):
        tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, roots = [alias.name for alias in node.names], directories
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            roots = [str(path.parents[node.level - 1])] if node.level else directories
        else:
            continue
        yield from (
            found for name in names if not name.startswith("pinn_runner") for found in _find_modules(name, roots)
        )
