"""The instrument's properties as the user states them. An entry of `None` is estimated from the data."""

import math
from dataclasses import dataclass
from typing import Any

from pinn_runner.config.schema import MeasurementConfig
from pinn_runner.errors import InputError

IDEAL_VALUES = {"blur": 0.0, "scale": 1.0, "background": 0.0}


@dataclass(frozen=True)
class Instrument:
    frame_phase: bool | None = None
    frame_gain: bool | None = None
    frame_shift: bool | None = None
    outliers: bool = True
    correlation: float | None = None  # between neighboring pixels
    blur: float | None = 0.0
    scale: float | None = 1.0
    background: float | None = 0.0
    automatic: frozenset[str] = frozenset()  # those of the last three that are ideal unless the data show otherwise

    @classmethod
    def from_config(cls, config: MeasurementConfig) -> "Instrument":
        def read_value(key: str, is_valid: bool, expected: str) -> Any:
            if (value := getattr(config, key)) != "auto" and not is_valid:
                raise InputError(f"measurement.{key} must be auto, {expected}, not {value!r}")
            return IDEAL_VALUES.get(key) if value == "auto" else value

        def read_switch(key: str) -> bool | None:
            return read_value(key, isinstance(getattr(config, key), bool), "true or false")

        def read_number(key: str, low: float, high: float, expected: str) -> float | None:
            value = getattr(config, key)
            is_valid = value == "fit" and key in IDEAL_VALUES if isinstance(value, str) else low <= value < high
            value = read_value(key, is_valid, expected)
            return None if value in (None, "fit") else float(value)

        return cls(
            read_switch("frame_phase"),
            read_switch("frame_gain"),
            read_switch("frame_shift"),
            read_switch("outliers") is not False,
            read_number("correlation", 0, 1, "false, or a number from 0 to below 1"),
            read_number("blur", 0, math.inf, "fit, or a length of at least 0"),
            read_number("scale", math.ulp(0), math.inf, "fit, or a positive number"),
            read_number("background", -math.inf, math.inf, "fit, or a number"),
            frozenset(key for key in IDEAL_VALUES if getattr(config, key) == "auto"),
        )
