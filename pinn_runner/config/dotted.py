"""Nested settings addressed by dotted keys, as on the command line."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from functools import reduce
from typing import Any

from pinn_runner.config.schema import Config


def flatten_settings(settings: Mapping[str, Any] | Config, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in (asdict(settings) if isinstance(settings, Config) else settings).items():
        flat |= flatten_settings(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


DEFAULT_SETTINGS = flatten_settings(Config())


def is_within(key: str, *sections: str) -> bool:
    """Whether `key` is one of `sections`, or nested in one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _to_dict(section: Any) -> dict[str, Any]:
    return section if isinstance(section, dict) else vars(section)


def replace_settings(config: Config, values: Mapping[str, object]) -> Config:
    """A deep copy of `config` with `values`. A key may name an entry of a dict, as equation.coefficients.g does."""
    config = copy.deepcopy(config)
    for key, value in values.items():
        *path, name = key.split(".")
        reduce(lambda section, part: _to_dict(section[part]), path, vars(config))[name] = copy.copy(value)
    return config


def fill_defaults(config: Config, defaults: Mapping[str, object]) -> Config:
    """A deep copy of `config` in which each key that is `None` has its value from `defaults`."""
    settings = flatten_settings(config)
    return replace_settings(config, {key: value for key, value in defaults.items() if settings.get(key) is None})
