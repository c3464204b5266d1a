"""Deserialization of a config from plain data, as run.json and the checkpoint store it."""

import re
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import OmegaConf

from pinn_runner.config.schema import Config


def parse_config(content: Mapping[str, Any]) -> Config:
    """Validate `content` against the schema. Strings are literal: no `${...}` in them is resolved."""
    escaped = _escape_interpolations(content)
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Config), escaped)))


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape_interpolations, value))
    # OmegaConf reads 2n + 1 backslashes before `${` as n backslashes and a literal `${`.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
