"""`KEY=VALUE` overrides: validates their keys, and rewrites their values into Hydra's override grammar."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import is_dataclass
from types import UnionType
from typing import get_args, get_origin, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from pinn_runner.config.dotted import is_within
from pinn_runner.config.schema import DATA_PATH_KEYS, FIELD_FORMULA_KEYS, Config
from pinn_runner.config.targets import TARGET_KEYS
from pinn_runner.errors import InputError

PATH_KEYS = (*DATA_PATH_KEYS, "equation.state", "resume", "hydra.run.dir", "hydra.sweep.dir")
_FIELD_KEYS = tuple(f"equation.{name}" for name in FIELD_FORMULA_KEYS)
_TEXT_KEYS = (*_FIELD_KEYS, "equation.potential", "equation.edge_potential", "equation.definitions", "data.keys")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def _collect_key_types(node: type, prefix: str = "") -> dict[str, type]:
    """The type of every key and section, with `X | None` as `X` and `list[X]` as `list`."""
    types: dict[str, type] = {}
    for name, hint in get_type_hints(node).items():
        hint = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        types[prefix + name] = get_origin(hint) or hint
        if isinstance(hint, type) and is_dataclass(hint):
            types |= _collect_key_types(hint, f"{prefix}{name}.")
    return types


KEY_TYPES = _collect_key_types(Config)


def _is_dict_entry(key: str) -> bool:
    """Whether the user chooses the last part of `key`, as in `equation.coefficients.NAME`."""
    section = key.rpartition(".")[0]
    return (
        KEY_TYPES.get(section) is dict
        or section in _FIELD_KEYS
        or is_within(section, *TARGET_KEYS, "equation.functions")
    )


def check_key(key: str) -> None:
    if key not in KEY_TYPES and not _is_dict_entry(key):
        raise InputError(f"there is no setting '{key}'.{suggest_name(key, [*KEY_TYPES, 'objective', 'trust_code'])}")


def suggest_name(name: str, known: Collection[str]) -> str:
    matches = [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(name, known, n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def get_key(override: str) -> str:
    """As the user typed it, without a prefix `+` or `~`."""
    return unescape_names(override.partition("=")[0].lstrip("+~"))


def is_hydra_override(override: str) -> bool:
    return get_key(override).startswith(("hydra.", "hydra/"))


def omit_keys(overrides: Iterable[str], keys: Collection[str]) -> list[str]:
    return [override for override in overrides if get_key(override) not in keys]


def omit_logger(overrides: Iterable[str]) -> list[str]:
    return [override for override in overrides if not is_within(get_key(override), "logger")]


def keep_last_per_key(overrides: Iterable[str]) -> list[str]:
    return list({get_key(override): override for override in overrides}.values())


def parse_value(override: str) -> object:
    if _NUMBER.fullmatch(text := override.partition("=")[2]):  # Hydra's parser takes seconds for a long range
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return OverridesParser.create().parse_overrides([override])[0].value()


def get_text(override: str) -> str:
    """The value as the user typed it, without the quotes and escapes that `normalize_override` adds."""
    return value if isinstance(value := parse_value(override), str) else unescape_names(override.partition("=")[2])


def to_labels(overrides: Iterable[str]) -> dict[str, object]:
    """The keys and values as the user typed them, with numbers parsed."""
    values = ((override, parse_value(override)) for override in overrides)
    return {
        get_key(override): value if type(value) in (int, float) else get_text(override) for override, value in values
    }


def _escape_names(text: str) -> str:
    """Hydra's grammar allows only ASCII in keys, so β is passed as _U0003B2_."""
    return re.sub(r"[^\0-\x7f]", lambda match: f"_U{ord(match[0]):06X}_", text)


def unescape_names(text: str) -> str:
    return re.sub(r"_U(0[0-9A-F]{5})_", lambda match: chr(int(match[1], 16)), text)


def _quote_items(items: Iterable[str]) -> str:
    return ",".join(QuotedString(item, Quote.single).with_quotes() for item in items)


def normalize_override(override: str, is_sweep: bool = False) -> str:
    """Rewrite `override` so that Hydra parses it as the user intended. Idempotent."""
    if override.startswith("~"):
        return override
    left, _, value = override.partition("=")
    if not value:
        raise InputError(f"'{override}' gives no value: settings are written KEY=VALUE, without spaces around '='")
    key_type = KEY_TYPES.get(key := get_key(override))
    if _is_dict_entry(key) or (key_type is dict and (key not in TARGET_KEYS or value.startswith("{"))):
        left = f"++{key}"
    if is_within(key, "equation.coefficients", "equation.definitions", "equation.unknown"):
        left = _escape_names(left)
        value = _escape_names(value) if key in ("equation.coefficients", "equation.unknown") else value
    if value == "null" or value[0] in "'\"":
        return f"{left}={value}"

    items = value.split(",")
    if key in PATH_KEYS:
        paths = items if is_sweep and not is_hydra_override(override) and not os.path.exists(value) else [value]
        value = _quote_items(map(os.path.expanduser, paths))
    elif key in _FIELD_KEYS and value.startswith("{"):
        left, value = f"++{key}", ",".join(_quote_mapping(key, text) for text in _split_outside_brackets(value))
    elif key_type is not dict and is_within(key, *_TEXT_KEYS):
        value = _quote_items(_split_outside_brackets(value) if is_sweep else [value])
    elif key == "noise" and (any(map(_NUMBER.fullmatch, items)) or value.startswith(("range(", "interval(", "tag("))):
        left, value = "noise.level", ",".join(map(to_noise_level, items))
    elif key_type is int:
        value = ",".join(map(_to_integer_literal, items))
    elif key_type is list and not is_sweep and not value.startswith(("[", "$")):
        value = f"[{value}]"
    return f"{left}={value}"


def normalize_overrides(overrides: Sequence[str], is_sweep: bool = False) -> list[str]:
    """The last override of each key wins, also if normalizing changes a key, as in `noise=0.02 noise=clean`."""
    last = set(keep_last_per_key(overrides))
    return keep_last_per_key(normalize_override(override, is_sweep) for override in overrides if override in last)


def _quote_mapping(key: str, text: str) -> str:
    """Quote each formula of `{u: FORMULA, v: FORMULA}`."""
    entries = []
    for entry in _split_outside_brackets(text.strip()[1:-1]):
        match = re.fullmatch(r"""\s*['"]?(\w+)['"]?\s*:\s*['"]?([^:'"]+)['"]?\s*""", entry)
        if not match or not text.rstrip().endswith("}"):
            raise InputError(f"{key} takes a formula or {{FIELD: FORMULA, FIELD: FORMULA}}, not {text}")
        formula = match[2].strip()
        entries.append(f"{match[1]}:{formula if formula == 'null' else _quote_items([formula])}")
    return f"{{{','.join(entries)}}}"


def _split_outside_brackets(text: str) -> list[str]:
    """Split `text` at the commas that are not inside parentheses or braces."""
    parts: list[str] = []
    for item in text.split(","):
        if parts and sum(map(parts[-1].count, "({")) > sum(map(parts[-1].count, ")}")):
            parts[-1] += f",{item}"
        else:
            parts.append(item)
    return parts


def to_noise_level(item: str) -> str:
    """Convert an option of the `noise` group, such as 5pct, so that one sweep can mix options and numbers."""
    match = re.fullmatch(r"(\d+)pct", item)
    return str(int(match[1]) / 100) if match else "0.0" if item == "clean" else item


def _to_integer_literal(item: str) -> str:
    """1e4 becomes 10000."""
    is_float_literal = _NUMBER.fullmatch(item) and not item.lstrip("+-").isdigit()
    return str(int(float(item))) if is_float_literal and float(item).is_integer() else item
