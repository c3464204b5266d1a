"""Parsing of a column or array name into its role, quantity and unit."""

import re
from dataclasses import dataclass
from math import pi

AXIS_NAMES = ("x", "y", "z", "t")
FIELD_TOKENS = {"u", "uu", "usol", "udata", "psi", "field"}
ROLE_TOKENS = {
    "sigma": {"sigma", "std", "stdev", "stddev", "sd", "se", "sem", "err", "error", "stderr", "uncertainty"},
    "re": {"re", "real", "ur", "ure", "ureal"},
    "im": {"im", "imag", "imaginary", "ui", "uim", "uimag"},
    "intensity": {"intensity", "density"},
    "amplitude": {"amplitude", "amp", "abs", "magnitude", "mag", "modulus"},
    "phase": {"phase", "arg", "angle", "phi"},
    "u": FIELD_TOKENS,
    "shot": {"shot", "shots", "run", "experiment", "trial"},
    **{axis: {axis, 2 * axis} for axis in "xyz"},
    "t": {"t", "tt", "time"},
}
# Tokens that may accompany a role token without changing the role.
FIELD_QUALIFIERS = FIELD_TOKENS.union(
    {"e", "ex", "ey", "ez", "ewfd", "emw", "a", "wave", "electric", "optical", "signal", "of", "part"},
    {"data", "exact", "sol", "noisy", "complex", "measured", "normalized", "normalised", "wrapped", "unwrapped"},
)
AXIS_QUALIFIERS = {"pos", "position", "coord", "coords", "coordinate", "axis", "grid", "values", "vec", "data", "star"}
SHOT_QUALIFIERS = {"id", "no", "nr", "number", "index", "label", "name", "#"}
NON_FIELD_TOKENS = {"v", "potential", "index", "idx", "squared", "log", "log10", "ln", "fft", "conj", "-"}

LINEAR_UNIT = re.compile(
    r"[afpnuµμmckg]?(m|s|v|w|j|hz)\d?|\d+|au|arb|arbitrary|units?|counts?|adu|photons|atoms|px|pixels?|sqrt|squared"
    r"|normali[sz]ed|norm|dimensionless|linear|[-^%√*·]"
)
RADIANS_PER_UNIT = {
    **dict.fromkeys(("rad", "rads", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degs", "degree", "degrees"), pi / 180),
    **dict.fromkeys(("pi", "pirad", "piradians"), pi),
    **dict.fromkeys(("2pi", "2pirad", "cycles", "turns", "waves"), 2 * pi),
    "mrad": 1e-3,
}
SUBSTITUTIONS = {
    r"\|(.*)\|": r" abs \1 ",
    r"\.?(\^|\*\*)2(?![\d.])|²|(?<![a-z])(sq|sqr|square)(?![a-z])|((?<=abs)|(?<=amp)|(?<=mag))2": " squared ",
    r"\ba\. ?u\b|\barb\. ?u\b": "au",
    r"(in )?units of|×|(?<=[a-z])-(?=[a-z])": " ",
    **{"°": " deg", "π": "pi", "ψ": "psi", "[φϕ]": "phi", "σ": "sigma"},
}
BRACKETED_SUFFIX = re.compile(r"(.+?)\s*[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]")
FUNCTION_PREFIX = re.compile(r"(.*[\W_])?(re|im|real|imag|abs|arg|log10|log|ln)[(\[]", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    role: str | None  # set only if every token is recognized
    partial_role: str | None  # the role of the highest-priority token, even if other tokens are unrecognized
    quantity: str  # the name without its group and unit
    unit: str
    logarithm: str | None  # dB, log10, ln, or another token that starts with "log" or "ln"


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lower-case words and operators, as in '-psi_real^2' -> -, psi, real, squared."""
    name = name.lower()
    for pattern, token in SUBSTITUTIONS.items():
        name = re.sub(pattern, token, name)
    return re.findall(r"[^\W_]+|[^\w\s.,:/()\[\]{}'\"]", name)


def parse_header(name: str, units: str = "") -> Header:
    """A slash in `name` ends a group prefix if a role follows it (run/u), and otherwise starts a unit (x/mm)."""
    if "/" in name and (header := parse_header(name.rpartition("/")[2], units)).partial_role:
        return header
    # Strip an argument list, as in u(x,t), and split camel case, as in psiReal.
    quantity, unit = _split_unit(re.sub(r"\([xyzt](, ?[xyzt])+\)|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).strip())
    tokens, units = set(tokenize_name(quantity)), units.strip("()[] ")
    unit = units if units.startswith(unit) else unit if units in ("", "-", "1") else f"{unit} {units}"
    role = next((role for role, names in ROLE_TOKENS.items() if names & tokens), None)
    qualifiers = tokens - ROLE_TOKENS.get(role or "", set())
    if role in ("re", "im"):  # any quantity is accepted; the caller checks that both parts have the same one
        is_recognized = not qualifiers & (NON_FIELD_TOKENS | ROLE_TOKENS["phase"] - {"phi"})
    elif role in ("amplitude", "intensity"):
        if role == "amplitude" and "squared" in qualifiers and ("log" not in quantity or quantity.endswith(")")):
            role, qualifiers = "intensity", qualifiers - {"squared"}
        is_power = role == "amplitude" and re.fullmatch(r".?w|.?v ?(squared|2)|squared", " ".join(tokenize_name(unit)))
        is_known_unit = all(LINEAR_UNIT.fullmatch(token) or token.startswith("db") for token in tokenize_name(unit))
        is_recognized = qualifiers <= FIELD_QUALIFIERS | {"log10", "ln"} and is_known_unit and not is_power
    elif role == "sigma":
        parts = (ROLE_TOKENS[part] for part in ("re", "im", "amplitude", "intensity"))
        is_recognized = qualifiers <= FIELD_QUALIFIERS.union({"standard", "deviation", "dev", "noise"}, *parts)
    else:
        is_recognized = qualifiers <= (
            AXIS_QUALIFIERS if role in AXIS_NAMES else SHOT_QUALIFIERS if role == "shot" else FIELD_QUALIFIERS
        )
    scales = (
        "dB" if token.startswith("db") else token
        for token in tokenize_name(f"{quantity} {unit}")
        if re.match("db|log|ln", token)
    )
    return Header(role if is_recognized else None, role, quantity, unit, next(scales, None))


def _split_unit(name: str) -> tuple[str, str]:
    """'x (mm)', 'x/mm', 'x_mm' and 'x in mm' have a unit; 'Re(u)' and 're_V' have none."""
    if match := BRACKETED_SUFFIX.fullmatch(name):
        is_argument = FUNCTION_PREFIX.fullmatch(name[: match.start(2)]) or match[2].lower() in FIELD_TOKENS
        return (name, "") if is_argument else (match[1], match[2].strip())
    for separator in re.finditer(r"(?<=.)[ _,/]+((in|over)[ _])?", name):
        head, tail, is_ratio = name[: separator.start()], name[separator.end() :], "/" in separator[0] or separator[1]
        tokens = tokenize_name(tail)
        is_unit = "".join(tokens) in RADIANS_PER_UNIT or all(
            LINEAR_UNIT.fullmatch(token) or token.startswith("db") for token in tokens
        )
        is_ambiguous = re.fullmatch(r"v|2?pi", "".join(tokens)) and (not is_ratio or head.lower() in FIELD_TOKENS)
        if is_unit and re.match(r"[^\W\d]|°|2 ?(pi|π)|1/", tail) and tokens[0] != "squared" and not is_ambiguous:
            return head, tail
    return name, ""
