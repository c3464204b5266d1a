"""The complex field or its intensity, from whichever parts the file stores, and its standard error."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.formats import read_variables
from pinn_runner.data.readers.headers import AXIS_NAMES, FIELD_TOKENS, RADIANS_PER_UNIT, ROLE_TOKENS, tokenize_name
from pinn_runner.data.readers.roles import PHASE_KEYS, Roles, get_configured_keys, matches_key
from pinn_runner.data.readers.samples import Samples
from pinn_runner.data.readers.variable import Variable, format_variables, prefix_errors
from pinn_runner.errors import InputError

MAX_WRAPPED_PHASE = 7.0  # 2π, plus a margin for noise
MAX_NEGATIVE_FRACTION = 0.25  # of an intensity's peak: five standard deviations of 5 % noise
PHASE_LIKE_NAME = re.compile(r"phase|\b(ph[aisz]?\d*|arg\w?|ang\w*|\w*theta|θ|deg\w*|m?rad|radians?)\b")


def read_field(variables: list[Variable], config: DataConfig, imag_path: Path | None) -> tuple[Samples, Roles]:
    """Return the field with its standard error, and the roles of `variables`."""
    keys = {role: name for role, name in get_configured_keys(config).items() if not (imag_path and role == "im")}
    roles = Roles(variables, keys)
    field = _read_file_pair(roles, imag_path, config) if imag_path else _read_single_file(roles)
    return _attach_sigma(field, roles), roles


def _read_single_file(roles: Roles) -> Samples:
    """Read the first representation present (complex, Cartesian, polar), unless `data.keys` selects one."""
    readers = {
        _read_complex: {"u"},
        _read_cartesian: {"re", "im"},
        _read_polar: {"amplitude", "intensity", *PHASE_KEYS},
    }
    configured_readers = [reader for reader, keys in readers.items() if keys & roles.configured.keys()]
    if len(configured_readers) > 1:
        raise InputError("data.keys mixes representations of the field. Name u, or re and im, or amplitude and phase.")
    for reader in configured_readers or readers:
        if field := reader(roles):
            return field
    if not configured_readers and (field := _wrap_if_complex(roles.find_unnamed())):
        return field
    key_hint = "data.keys.u=NAME, data.keys.re=NAME data.keys.im=NAME, or data.keys.amplitude=NAME data.keys.phase=NAME"
    if unrecognized := [
        v for v in roles.unassigned if v.header.partial_role in ("amplitude", "intensity") and not v.header.role
    ]:
        raise InputError(
            f"the name or unit of {format_variables(unrecognized)} is not recognized. If it is |u|, set "
            f"data.keys.amplitude='{unrecognized[0].name}'; if |u|², data.keys.intensity='{unrecognized[0].name}'."
        )
    if real := roles.find_variable("u") or roles.find_variable("re") or roles.find_unnamed():
        hint = f"If it is |u|², set data.keys.intensity='{real.name}'; if the real part, data.imag_path=FILE."
        raise roles.create_error(f"{real} is real. {hint} Or name the field with {key_hint}.")
    raise roles.create_error(f"found no field. Name it with {key_hint}.")


def _read_file_pair(roles: Roles, imag_path: Path, config: DataConfig) -> Samples:
    def find_part(roles: Roles, role: str) -> Variable:
        if variable := roles.find_variable(role) or roles.find_variable("u") or roles.find_unnamed():
            return variable
        raise roles.create_error(f"cannot determine which variable is {role}. Name it with data.keys.{role}=NAME.")

    real, keys = find_part(roles, "re"), get_configured_keys(config)
    with prefix_errors(f"its imaginary part, {imag_path}"):
        variables = read_variables(imag_path, config)
        # Coordinates are optional in `imag_path`, so only the keys that match a variable there apply.
        present = {role for role, name in keys.items() if any(matches_key(v.name, name) for v in variables)}
        imag_roles = Roles(variables, {role: keys[role] for role in keys if role in present - {"re"} | {"im"}})
        for role in (*AXIS_NAMES, "shot"):
            first, other = roles.find_variable(role), imag_roles.find_variable(role)
            if first and other and not np.array_equal(first.values, other.values, first.values.dtype == float):
                raise InputError(f"{other} differs. Both files must list the same points in the same order.")
        return _combine_parts(real, find_part(imag_roles, "im"))


def _combine_parts(real: Variable, imaginary: Variable) -> Samples:
    values = real.get_real_values("a real part") + 1j * imaginary.get_aligned_values(real, "an imaginary part")
    return Samples(values, {real: "re", imaginary: "im"})


def _wrap_if_complex(variable: Variable | None) -> Samples | None:
    return Samples(variable.values, {variable: "u"}) if variable and np.iscomplexobj(variable.values) else None


def _read_complex(roles: Roles) -> Samples | None:
    u = roles.find_variable("u")
    parts = [part for role in ("re", "phase", "intensity") for part in roles.get_candidates(role)]
    # A `u` of lower rank than the other parts is a profile, such as the initial condition.
    is_profile = u and "u" not in roles.configured and any(len(part.shape) > len(u.shape) for part in parts)
    return None if is_profile else _wrap_if_complex(u)


def _read_cartesian(roles: Roles) -> Samples | None:
    real, imaginary = roles.find_variable("re"), roles.find_variable("im")
    if not (real and imaginary):
        return None
    ignored_tokens = ROLE_TOKENS["re"] | ROLE_TOKENS["im"] | FIELD_TOKENS | {"part"}
    quantities = [
        set(tokenize_name(f"{part.header.quantity} {part.header.unit}")) - ignored_tokens for part in (real, imaginary)
    ]
    if not {"re", "im"} & roles.configured.keys() and all(quantities) and quantities[0] != quantities[1]:
        raise InputError(f"{real} and {imaginary} differ in quantity or unit. If they are u's parts, set data.keys.re.")
    return _combine_parts(real, imaginary)


def _read_polar(roles: Roles) -> Samples | None:
    """Read an amplitude or an intensity. Without a phase, return |u|², unless an unnamed variable is complex."""
    role = "intensity" if "intensity" in roles.configured or not roles.get_candidates("amplitude") else "amplitude"
    phase_role = next((key for key in PHASE_KEYS if key in roles.configured), "phase")
    magnitude, phase = roles.find_variable(role), roles.find_variable(phase_role)
    if not magnitude:
        return None
    if not phase:
        with suppress(InputError):  # the unnamed variable may be a text column
            if role not in roles.configured and (field := _wrap_if_complex(roles.find_unnamed())):
                return field
        _reject_ambiguous_phase(magnitude, roles)
    label, magnitudes = _convert_to_linear(role, magnitude)
    if not phase:
        return Samples(magnitudes**2 if role == "amplitude" else magnitudes, {magnitude: label})
    if (magnitudes < 0).any():
        if (minimum := np.nanmin(magnitudes)) < -MAX_NEGATIVE_FRACTION * np.nanmax(magnitudes):
            raise InputError(
                f"{magnitude} has minimum {minimum:g}, but an intensity cannot be negative beyond its noise."
            )
        label, magnitudes = f"{label} (0 for {(magnitudes < 0).sum():,} negative values)", np.maximum(magnitudes, 0)
    angles, (unit, radians) = phase.get_aligned_values(magnitude, "its phase"), _get_phase_unit(phase, phase_role)
    values = (np.sqrt(magnitudes) if role == "intensity" else magnitudes) * np.exp(1j * radians * angles)
    return Samples(values, {magnitude: label, phase: f"phase in {unit}"})


def _convert_to_linear(role: str, magnitude: Variable) -> tuple[str, np.ndarray]:
    """Return a label for the summary, and the values of `magnitude` on a linear scale."""
    values = magnitude.get_real_values(f"an {role}")
    if logarithm := magnitude.header.logarithm:
        bases = {"log10": 10.0, "ln": np.e} if magnitude.header.role == role else {}
        bases["dB"] = 10 ** (1 / 20 if role == "amplitude" else 1 / 10)
        if logarithm not in bases:
            raise InputError(f"{magnitude} is a logarithm with an unknown base. Convert it to a linear {role}.")
        return f"{role} in {logarithm}", bases[logarithm] ** values
    finite = values[np.isfinite(values)]
    if finite.min(initial=0) < 0 and (role == "amplitude" or finite.max() <= 0):
        raise InputError(f"{magnitude} has minimum {finite.min():g}, but an {role} cannot be negative.")
    return role, values


def _get_phase_unit(phase: Variable, role: str) -> tuple[str, float]:
    """Return the name of the unit of `phase` and its value in radians."""
    name_units = [word for word in tokenize_name(phase.header.quantity) if word in RADIANS_PER_UNIT]
    unit = role.partition("_")[2] or "".join(name_units + tokenize_name(phase.header.unit))
    hint = f"Specify the unit with data.keys.phase_deg='{phase.name}' or data.keys.phase_rad='{phase.name}'."
    if unit in RADIANS_PER_UNIT and not (role == "phase" and {"pi", "2pi"} & set(name_units)):
        return unit, RADIANS_PER_UNIT[unit]
    if unit not in ("", "-", "1"):
        raise InputError(f"the unit of {phase} is not recognized. It may be degrees or radians. {hint}")
    if (maximum := np.abs(phase.values[np.isfinite(phase.values)]).max(initial=0)) > MAX_WRAPPED_PHASE:
        raise InputError(f"{phase} reaches {maximum:g}, so it is in degrees or in unwrapped radians. {hint}")
    return "radians (no unit given)", 1.0


def _reject_ambiguous_phase(magnitude: Variable, roles: Roles) -> None:
    for other in [] if "phase" in roles.disabled else roles.unassigned:
        tokens = " ".join(tokenize_name(f"{other.name} {other.units}"))
        if (
            other is not magnitude
            and other.shape == magnitude.shape
            and not other.header.role
            and PHASE_LIKE_NAME.search(tokens)
        ):
            raise InputError(
                f"{other} may be a phase, but its name is not recognized. Set "
                f"data.keys.phase_rad='{other.name}', data.keys.phase_deg='{other.name}' or data.keys.phase=none."
            )


def _get_error_role(error: Variable) -> str | None:
    """Return the role that `error` refers to, such as `re` for re_err."""
    tokens = set(tokenize_name(error.header.quantity))
    return next((role for role, names in ROLE_TOKENS.items() if role != "sigma" and names & tokens), None)


def _attach_sigma(field: Samples, roles: Roles) -> Samples:
    source, source_role = field.source, field.sources[field.source].split()[0]
    has_phase, is_configured = np.iscomplexobj(field.values), "sigma" in roles.configured
    candidates = [v for v in roles.get_candidates("sigma") if is_configured or sorted(v.shape) == sorted(source.shape)]

    def select_errors(part: str | None) -> list[Variable]:
        return [v for v in candidates if (None if is_configured else _get_error_role(v)) == part]

    errors = select_errors(None) + select_errors("u" if has_phase else source_role)
    if has_phase and select_errors("re") and select_errors("im"):
        errors += select_errors("re") + select_errors("im")
    if not errors:
        return field
    hint = "Name the standard error with data.keys.sigma=NAME, or ignore it with data.keys.sigma=none."
    sigma, *others = (
        v.get_aligned_values(source, "its standard error") if v.shape else v.get_real_values("an error") for v in errors
    )
    if not all(np.array_equal(sigma, other, equal_nan=True) for other in others):
        raise InputError(f"{format_variables(errors)} differ, and each could be sigma. {hint}")
    is_ambiguous = errors[0].header.unit not in ("", source.header.unit) or (has_phase and source_role == "intensity")
    if source.header.logarithm and source_role in ("amplitude", "intensity") or is_ambiguous and not is_configured:
        raise InputError(f"{errors[0]} is ambiguous as the error of {'u' if has_phase else source}. {hint}")
    if ((sigma <= 0) & np.isfinite(field.values)).any():
        raise InputError(f"{errors[0]} has minimum {np.nanmin(sigma):g}, but must be positive. {hint}")
    if source_role == "amplitude" and not has_phase:
        sigma = sigma * np.sqrt(4 * field.values + 2 * sigma**2)  # Var a² = 4a²σ² + 2σ⁴ for Gaussian a
    sources = field.sources | dict.fromkeys(errors, "sigma")
    return replace(field, sigma=np.broadcast_to(sigma, field.values.shape), sources=sources)
