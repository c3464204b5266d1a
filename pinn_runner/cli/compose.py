"""Composes a typed `Config` from overrides, and converts Hydra's errors to `InputError`."""

import copy
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pinn_runner.cli import internals
from pinn_runner.cli.overrides import (
    check_key,
    get_key,
    get_text,
    is_hydra_override,
    keep_last_per_key,
    normalize_overrides,
    parse_value,
    suggest_name,
    unescape_names,
)
from pinn_runner.config.dotted import flatten_settings, is_within
from pinn_runner.config.schema import Config
from pinn_runner.config.targets import TARGET_KEYS
from pinn_runner.errors import InputError
from pinn_runner.storage.configs import parse_config

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# conf/ is inside the package in a wheel, and beside it in a checkout.
CONFIG_DIRECTORY = (PACKAGE_DIRECTORY if (PACKAGE_DIRECTORY / "conf").is_dir() else PACKAGE_DIRECTORY.parent) / "conf"
MAX_JOBS = 2000  # results.csv is rewritten after every job, and each queued job is pickled with the list of all jobs
MAX_SLURM_TIMEOUTS = 100  # four days at the default timeout_min; finite, as a job may time out before its first epoch

ConfigStore.instance().store(name="schema", node=Config)
OmegaConf.register_new_resolver("uid", lambda: uuid.uuid4().hex[:6], use_cache=True, replace=True)


def enable_slurm_requeue() -> None:
    """Change the plugin's defaults, under which a timeout ends the job. A user's launcher file inherits these too."""
    Plugins.instance()  # plugin discovery registers the original defaults, so it must run first
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    defaults = SlurmQueueConf(max_num_timeout=MAX_SLURM_TIMEOUTS, additional_parameters={"requeue": True})
    ConfigStore.instance().store("submitit_slurm", defaults, group="hydra/launcher")


def compose_config(overrides: Sequence[str] = (), config_dir: str | Path | None = None) -> Config:
    """The unresolved config for command-line `overrides`."""
    if config_dir is None:
        return copy.deepcopy(_compose_from_package(tuple(overrides), Path.cwd()))
    return to_config(Composer(config_dir).compose(normalize_overrides(overrides)))


@cache  # unlike the files in a user's `config_dir`, the package's do not change
def _compose_from_package(overrides: tuple[str, ...], working_directory: Path) -> Config:
    return to_config(Composer().compose(normalize_overrides(overrides)))


class Composer:
    """Hydra's config loader for conf/ and the user's `config_dir`. It does not use the global Hydra instance."""

    def __init__(self, config_dir: str | Path | None = None, config_name: str = "config") -> None:
        version.setbase("1.3")
        setup_globals()
        if config_dir is not None and not Path(config_dir).is_dir():
            raise InputError(f"--config-dir: there is no directory {config_dir}")
        self.loader = internals.create_config_loader(CONFIG_DIRECTORY, None if config_dir is None else Path(config_dir))
        self.config_name = config_name
        self._get_group_options = cache(self.loader.get_group_options)  # each call copies Hydra's whole repository

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """One job's config, including the `hydra` section."""
        for override in overrides:
            self._check_override(override)
        with convert_hydra_errors():
            return self.loader.load_configuration(self.config_name, keep_last_per_key(overrides), RunMode.RUN)

    def parse_override(self, override: str) -> Override:
        with convert_hydra_errors(f"cannot read '{override}': "):
            return OverridesParser.create(self.loader).parse_overrides([override])[0]

    def expand_override(self, override: str) -> list[str]:
        """One override for each value of a sweep such as `seed=0,1` or `seed=range(5)`."""
        if not (parsed := self.parse_override(override)).is_sweep_override():
            return [override]
        if parsed.is_interval_sweep():
            raise InputError(f"'{override}' is a range to search, which takes -m and no table=")
        if isinstance(sweep := parsed.value(), RangeSweep):
            if not sweep.step:
                raise InputError(f"'{override}' has a step of 0")
            if ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step > MAX_JOBS:
                raise InputError(f"'{override}' lists more values than the limit of {MAX_JOBS:,} jobs in a sweep")
        if not (values := list(parsed.sweep_string_iterator())):
            raise InputError(f"'{override}' lists no values to sweep over; write them as A,B or range(START,STOP)")
        return [f"{parsed.get_key_element()}={value}" for value in values]

    def list_options(self, key: str) -> list[str]:
        """The options of the config group `key` in natural order, or [] if `key` is not a group."""
        names = self._get_group_options(key.partition("@")[0])
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))

    def read_option(self, group: str, option: str) -> Any:
        """One file of a config group, as dicts and lists."""
        self._check_override(f"{group}={option}")
        path = f"{group}/{option}.yaml"
        source = next(source for source in self.loader.get_sources() if source.is_config(path))
        with convert_hydra_errors():
            return OmegaConf.to_container(source.load_config(path).config)

    def _check_override(self, override: str) -> None:
        if len(self.expand_override(override)) > 1:
            hint = "Hydra's settings take one" if is_hydra_override(override) else "add -m to run each of them"
            raise InputError(f"'{override}' lists several values: {hint}")
        if options := self.list_options(key := get_key(override).partition("@")[0]):
            is_mapping = key in TARGET_KEYS and isinstance(parse_value(override), dict)
            if "=" in override and not is_mapping and (option := get_text(override)) not in (*options, "null"):
                hint = f"{suggest_name(option, options)} Options: {', '.join(options)}"
                raise InputError(f"there is no {key} '{option}'.{hint}")
        elif not is_hydra_override(override):
            check_key(key)


def to_config(composed: DictConfig) -> Config:
    """Validates against the schema again, because Hydra accepts any key from `+KEY=` or from a user's YAML file."""
    with convert_hydra_errors():
        settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        content: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
        config = parse_config(content)
    for key, value in flatten_settings(content).items():
        is_nested = isinstance(value, list) and any(isinstance(item, list | dict) for item in value)
        if is_nested and not is_within(key, *TARGET_KEYS):  # OmegaConf accepts these
            raise InputError(f"{key} takes a flat list such as [a,b], not {value}")
    equation = config.equation
    equation.coefficients = {unescape_names(name): value for name, value in equation.coefficients.items()}
    equation.definitions = {unescape_names(name): text for name, text in equation.definitions.items()}
    equation.unknown = list(map(unescape_names, equation.unknown))
    config.specified_keys = frozenset(map(get_key, composed.hydra.overrides.task))
    sources = composed.hydra.runtime.config_sources
    config.code_directories = (*(s.path for s in sources if s.provider == "command-line"), str(Path.cwd()))
    return config


def disable_hydra_output(composed: DictConfig) -> str | None:
    """Hydra would overwrite .hydra/ before the run checks its directory. Returns the former `hydra.output_subdir`."""
    output_subdir, composed.hydra.output_subdir = composed.hydra.output_subdir, None
    composed.hydra.overrides.hydra.append("hydra.output_subdir=null")
    return output_subdir


def render_hydra_files(settings: DictConfig, output_subdir: str | None) -> dict[str, str]:
    """The names and text of the files that Hydra would have written for the current job."""
    hydra = HydraConfig.get()
    nodes = {"config": settings, "hydra": {"hydra": hydra}, "overrides": hydra.overrides.task}
    files = {f"{output_subdir}/{name}.yaml": OmegaConf.to_yaml(node) for name, node in nodes.items()}
    return {} if output_subdir is None else files


@contextmanager
def convert_hydra_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except YAMLError as error:
        raise InputError(" ".join(str(error).split())) from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        # Hydra's first line names the override or file, and OmegaConf's the reason. Later lines are internal details.
        causes = (str(cause).strip() for cause in (error, error.__cause__) if cause)
        lines = [cause.replace(":\n", ": ").partition("\n")[0] for cause in causes]
        parts = dict.fromkeys(part.rstrip(".") for part in (getattr(error, "full_key", None), *lines) if part)
        raise InputError(prefix + ": ".join(parts)) from error
