"""From the `equation` config to the `Equation` that training sees, and the formulas that only data and scoring see."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product

from pinn_runner.config.schema import FIELD_FORMULA_KEYS, EquationConfig
from pinn_runner.equations import formula
from pinn_runner.equations.conditions import (
    ForwardConditions,
    StationaryConditions,
    build_forward_conditions,
    build_stationary_conditions,
)
from pinn_runner.equations.equation import Equation, UnknownFunction
from pinn_runner.equations.nonlocal_terms import WAVENUMBERS, expand_nonlocal_terms
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import AXES

FIELD_NAME = "u"
POTENTIAL_NAME = "V"
STATE_NAME = "state"
MAX_TERMS = 5000  # nested definitions and complex products can grow a formula exponentially
_NONLOCAL_TASKS = {
    "reflect": "task=forward and task=stationary",
    "fourier": "task=stationary with model=pseudospectral",
}

# Each spelling of a derivative's suffix, and its canonical form: u_tx is u_xt.
_CANONICAL_SUFFIXES = {"": ""} | {
    f"_{''.join(axes)}": f"_{''.join(sorted(axes, key=AXES.index))}"
    for axes in [
        *(mixed for order in (1, 2, 3) for mixed in product(AXES, repeat=order)),
        *(axis * order for order in (4, 5, 6) for axis in AXES),
    ]
}
# z is also a common name for a charge or a distance, so it is an axis only if no coefficient has that name.
_RESERVED_NAMES = {*AXES, POTENTIAL_NAME, *formula.CONSTANTS, *formula.FUNCTIONS} - {"z"}
_RESERVED_FIELD_NAMES = {*_RESERVED_NAMES, *AXES, *WAVENUMBERS, STATE_NAME, "shot", "file"}  # the last two in field.npz


@dataclass(frozen=True)
class Formulas:
    """The parsed `equation` config. Training gets `equation`, and the conditions of a task without observations."""

    equation: Equation | None
    solutions: tuple[formula.Formula, ...]  # of each field, or empty
    potential: formula.Formula | None
    edge_potential: formula.Formula | None
    initial_conditions: tuple[formula.Formula, ...]  # likewise
    forward_conditions: ForwardConditions | None = None
    stationary_conditions: StationaryConditions | None = None

    @property
    def solution(self) -> formula.Formula | None:
        """Of a scalar equation."""
        return next(iter(self.solutions), None)

    @property
    def initial_condition(self) -> formula.Formula | None:
        """Of a scalar equation."""
        return next(iter(self.initial_conditions), None)


def build_scalar_equation(
    residual: formula.Formula,
    axes: tuple[str, ...],
    unknown_coefficients: tuple[str, ...] = (),
    initial_guesses: tuple[float, ...] = (),
    is_real: bool = False,
    is_pt_symmetric: bool = False,
) -> Equation:
    """The equation for the field u. If `residual` uses V, that is an unknown function of the transverse axes."""
    potential = UnknownFunction(POTENTIAL_NAME, axes[:-1], is_real, is_pt_symmetric)
    functions = (potential,) if POTENTIAL_NAME in formula.collect_names(residual) else ()
    return Equation((FIELD_NAME,), (residual,), axes, functions, unknown_coefficients, initial_guesses)


class _KeyParser:
    """Parses the formulas of the keys, with the definitions and the known coefficients substituted."""

    def __init__(self, config: EquationConfig, state: formula.Formula | None) -> None:
        self.config, self.fields = config, _list_fields(config)
        self._definitions: dict[str, formula.Formula] = {} if state is None else {STATE_NAME: state}
        self.names = [*dict.fromkeys([*config.coefficients, *config.unknown]), *config.definitions, *self._definitions]
        self.derivative_names = {
            field + suffix: field + canonical
            for field in self.fields
            for suffix, canonical in _CANONICAL_SUFFIXES.items()
        }
        _check_names(self.names, config.unknown, self.derivative_names)
        self.coordinates, self.wavenumbers = set(AXES) - set(self.names), set(WAVENUMBERS) - set(self.names)
        self.complex_names = {*self.derivative_names, POTENTIAL_NAME}
        self.used_names: set[str] = set()
        for name, text in config.definitions.items():
            self._definitions[name] = self._expand_text(f"definitions.{name}", text)
            if formula.estimate_term_count(self._definitions[name]) > MAX_TERMS:
                raise InputError(f"equation.definitions.{name} expands to more than {MAX_TERMS} terms")

    def _expand_text(self, key: str, text: str) -> formula.Formula:
        known_names = {*self.coordinates, *self.wavenumbers, *self.complex_names, *self.names}
        parsed = formula.parse_formula(text, known_names, f"equation.{key}")
        self.used_names.update(formula.collect_names(parsed))
        return formula.substitute_names(parsed, self.derivative_names | self._definitions)

    def parse_key(
        self, key: str, variables: Collection[str] | None, free_names: tuple[str, ...] = ()
    ) -> tuple[formula.Formula, ...]:
        """One formula or one for each field, or none if `key` is unset. Without `variables` they are dropped."""
        formulas = []
        for label, text in self._list_texts(key).items():
            coefficients = self.config.coefficients
            values = {name: float(value) for name, value in coefficients.items() if name not in free_names}
            parsed = formula.substitute_names(self._expand_text(label, text), values)
            if variables is None:
                continue
            if missing := min(formula.collect_names(parsed) - {*variables, *free_names}, default=None):
                if missing not in self.names:
                    raise InputError(
                        f"equation.{label} is a formula of {', '.join(variables)}; it cannot use {missing}"
                    )
                raise InputError(f"equation.{label} needs a value for {missing}: set equation.coefficients.{missing}")
            if not formula.is_finite(parsed):
                raise InputError(f"equation.{label} is not finite with the coefficients {coefficients}")
            calls = formula.collect_calls(parsed)
            if key != "residual" and (operators := calls & formula.NONLOCAL_OPERATORS.keys()):
                raise InputError(f"equation.{label} cannot use {min(operators)}, which is for equation.residual")
            if key != "initial" and "series" in calls:
                raise InputError(f"equation.{label} cannot use {STATE_NAME}, which is for equation.initial")
            formulas.append(parsed)
        return tuple(formulas)

    def _list_texts(self, key: str) -> dict[str, str]:
        if (value := getattr(self.config, key)) is None:
            return {}
        if isinstance(value, str) and (len(self.fields) == 1 or key not in FIELD_FORMULA_KEYS):
            return {key: value}
        if isinstance(value, str) or set(value) != set(self.fields):
            usage = ", ".join(f"{field}: FORMULA" for field in self.fields)
            raise InputError(f"equation.{key} needs a formula for each field of equation.residual, as in {{{usage}}}")
        return {f"{key}.{field}": value[field] for field in self.fields}


def parse_equation_config(
    config: EquationConfig, has_user_data: bool, task: str = "inverse", state: formula.Formula | None = None
) -> Formulas:
    """Parse and cross-check the formulas. With `has_user_data`, those that generate data are dropped.

    Unless `task` is inverse, the potential is known, and is substituted in the residual. `state` is `equation.state`.
    """
    parser = _KeyParser(config, state)
    equation = _parse_equation(parser, has_user_data, task)
    axes = equation.axes if equation else ("x", "t")

    def parse_key(key: str, has_time: bool) -> tuple[formula.Formula, ...]:
        variables = axes if has_time and task != "stationary" else axes[:-1]
        return parser.parse_key(key, None if has_user_data else variables)

    formulas = Formulas(
        equation,
        solutions=parse_key("solution", True),
        potential=next(iter(parse_key("potential", task == "forward")), None),
        edge_potential=next(iter(parse_key("edge_potential", False)), None),
        initial_conditions=parse_key("initial", task == "forward"),
    )
    boundary_values = parse_key("boundary_values", True)
    if task == "forward":
        assert equation is not None
        initial = formulas.initial_conditions or formulas.solutions
        conditions = build_forward_conditions(equation, initial, config.boundary, boundary_values, formulas.solutions)
        formulas = replace(formulas, forward_conditions=conditions)
    elif task == "stationary":
        stationary = build_stationary_conditions(formulas.initial_condition, config.power)
        formulas = replace(formulas, stationary_conditions=stationary)
    if state is not None and STATE_NAME not in parser.used_names:
        raise InputError(
            f"equation.state would have no effect: use it in a formula, as in equation.initial={STATE_NAME}"
        )
    if unused := set(parser.names) - parser.used_names:
        known = ", ".join(sorted(parser.used_names & set(parser.names))) or "no coefficients"
        raise InputError(f"no formula uses {min(unused)!r}; the equation has {known}")
    return formulas


def parse_initial_conditions(
    config: EquationConfig, texts: list[str], equation: Equation, state: formula.Formula | None
) -> list[formula.Formula]:
    """Each of `texts`, in place of `config.initial`."""
    parsers = (_KeyParser(replace(config, initial=text), state) for text in texts)
    return [parser.parse_key("initial", equation.transverse_axes)[0] for parser in parsers]


def _parse_equation(parser: _KeyParser, has_user_data: bool, task: str) -> Equation | None:
    config, unknown = parser.config, tuple(dict.fromkeys(parser.config.unknown))
    residuals = parser.parse_key("residual", parser.coordinates | parser.wavenumbers | parser.complex_names, unknown)
    if task == "inverse" and (calls := set().union(*map(formula.collect_calls, residuals)) & _NONLOCAL_TASKS.keys()):
        raise InputError(
            f"task=inverse takes local equations only; {formula.NONLOCAL_OPERATORS[min(calls)]} is supported by "
            f"{_NONLOCAL_TASKS[min(calls)]}"
        )
    if task != "inverse":
        potential = parser.parse_key("potential", sorted(parser.coordinates))
        if bool(potential) != any(POTENTIAL_NAME in formula.collect_names(residual) for residual in residuals):
            raise InputError(f"task={task} needs equation.potential if equation.residual uses V, and only then")
        values = dict(zip([POTENTIAL_NAME], potential, strict=False))
        residuals = tuple(formula.substitute_names(residual, values) for residual in residuals)
    names = set().union(*map(formula.collect_names, residuals))
    if absent := set(unknown) - names:
        raise InputError(f"equation.unknown lists {min(absent)}, which equation.residual does not use")
    if not residuals:
        return None
    if not (derivatives := names & parser.derivative_names.keys()):
        raise InputError(f"equation.residual does not involve {' or '.join(parser.fields)}")
    if max(formula.estimate_term_count(residual, parser.complex_names) for residual in residuals) > MAX_TERMS:
        raise InputError(f"equation.residual expands to more than {MAX_TERMS} real terms")
    coordinates = names & parser.coordinates | {WAVENUMBERS[name] for name in names & parser.wavenumbers}
    max_orders = {axis: max((name.partition("_")[2].count(axis) for name in derivatives), default=0) for axis in AXES}
    axes = (_infer_stationary_axes if task == "stationary" else _infer_axes)(coordinates, max_orders)
    if collisions := set(axes) & set(parser.names):
        raise InputError(f"{min(collisions)!r} cannot name a coefficient or definition: it is an axis of this equation")
    # Generated data use the configured value of a coefficient, so as an initial guess it would leak the truth.
    guesses = tuple(float(config.coefficients.get(name, 1.0)) if has_user_data else 1.0 for name in unknown)
    equation = build_scalar_equation(
        residuals[0], axes, unknown, guesses, config.real_potential, config.symmetry == "pt"
    )
    equation = replace(equation, fields=parser.fields, residuals=residuals, real_fields=tuple(config.real_fields))
    equation = expand_nonlocal_terms(equation, parser.wavenumbers)
    if task == "forward" and equation.multipliers:
        raise InputError(
            f"task=forward trains networks, which have no Fourier transform; fourier(u, SYMBOL) is "
            f"supported by {_NONLOCAL_TASKS['fourier']}"
        )
    return equation


def _list_fields(config: EquationConfig) -> tuple[str, ...]:
    fields = tuple(config.residual) if isinstance(config.residual, dict) else (FIELD_NAME,)
    for field in fields:
        if field in _RESERVED_FIELD_NAMES or not re.fullmatch("[A-Za-z][A-Za-z0-9]*", field):
            raise InputError(
                f"equation.residual: {field!r} cannot name a field: it is reserved, or not ASCII letters and digits"
            )
    if others := set(config.real_fields) - set(fields):
        raise InputError(f"equation.real_fields lists {min(others)}, and the fields are {', '.join(fields)}")
    return fields


def _check_names(names: list[str], unknown: list[str], derivative_names: Collection[str]) -> None:
    normalized_names = list(map(formula.normalize_name, names))
    for name, normalized in zip(names, normalized_names, strict=True):
        if normalized in _RESERVED_NAMES or normalized in derivative_names or not name.isidentifier():
            raise InputError(f"{name!r} cannot name a coefficient or definition: it is reserved, or not an identifier")
        if normalized_names.count(normalized) > 1:
            raise InputError(f"{name!r} is defined twice, or with two characters for the same letter")
        if name in unknown and f"{name}_std" in unknown:
            raise InputError(f"equation.unknown: rename {name}_std, which in the results is {name}'s standard error")


def _infer_stationary_axes(coordinates: set[str], max_orders: dict[str, int]) -> tuple[str, ...]:
    """The axes that the residual uses, then one that it does not."""
    axes = [axis for axis in AXES if axis in coordinates or max_orders[axis]] or ["x"]
    if time := next((axis for axis in ("z", "t") if max_orders[axis] == 1), None):
        raise InputError(
            f"task=stationary has no evolution coordinate: in equation.residual, replace I*u_{time} by -mu*u, and set "
            "equation.unknown=[mu]"
        )
    if len(axes) > 2:
        raise InputError(f"task=stationary takes one or two axes, and equation.residual names {', '.join(axes)}")
    return *axes, next(axis for axis in reversed(AXES) if axis not in axes)


def _infer_axes(coordinates: set[str], max_orders: dict[str, int]) -> tuple[str, ...]:
    """The evolution coordinate is an axis whose highest derivative is of first order, or else the last axis."""
    axes = [axis for axis in AXES if axis in coordinates or max_orders[axis]]
    if len(axes) > 3:
        raise InputError("equation.residual names x, y, z and t; the limit is two transverse axes and one of evolution")
    if axes in ([], ["x"]):
        return "x", "t"
    if len(axes) == 1 or not {"x", "z"} & set(axes):  # the field varies along x even if the residual does not use x
        return "x", *axes
    evolution = next((axis for axis in ("z", "t", "y", "x") if max_orders[axis] == 1), axes[-1])
    return *(axis for axis in axes if axis != evolution), evolution
