"""Every use of a non-public interface of Hydra or submitit, each with its reason.

This module is why pyproject.toml pins Hydra below 1.4. tests/cli/test_internals.py tests each function.
"""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.types import HydraContext
from omegaconf import DictConfig


def parse_hydra_arguments(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options and any unknown arguments. The public `hydra.main` rejects an option between two overrides."""
    with allow_lazy_help():
        return get_args_parser().parse_known_intermixed_args(arguments)


def create_config_loader(package_configs: Path, user_configs: Path | None) -> ConfigLoader:
    """The public `initialize` replaces the global Hydra instance, which a caller of `api.run` may be using."""
    search_path = create_config_search_path(str(package_configs))
    if user_configs is not None:
        search_path.prepend("command-line", f"file://{user_configs.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def create_context(loader: ConfigLoader, composed: DictConfig) -> HydraContext:
    """`run_job` and the launchers are public, but the `Callbacks` class that they require is not."""
    return HydraContext(loader, Callbacks(composed))


def allow_lazy_help() -> AbstractContextManager[None]:
    """Python 3.14's argparse rejects the lazily built help text of one of Hydra's options."""
    return patch_attribute(argparse.ArgumentParser, "_check_help", lambda *_: None)


def await_all_submitit_jobs() -> AbstractContextManager[None]:
    """The launcher calls `Job.results`, which raises at the first killed job while the others still run."""
    import submitit

    return patch_attribute(submitit.Job, "results", lambda job: [job.wait()])


def get_preemption_signal() -> int:
    """SIGUSR2, unless SUBMITIT_PREEMPT_SIGNAL names another. submitit has no public accessor for it."""
    import submitit

    return submitit.JobEnvironment._usr_sig()


@contextmanager
def patch_attribute(target: object, name: str, value: object) -> Iterator[None]:
    original = getattr(target, name, None)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, original)
