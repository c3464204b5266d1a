"""Formulas are parsed through an allow-list over Python's syntax tree, so a formula can never run code."""

import ast
import difflib
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pinn_runner.errors import InputError
from pinn_runner.numerics.series import FourierSeries

MAX_LENGTH = 2000
MAX_DEPTH = 100
CONSTANTS = {"I": 1j, "pi": np.pi}
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "USub": operator.neg,
    "UAdd": operator.pos,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "conj": np.conj,
    "re": np.real,
    "im": np.imag,
    "sqrt": np.emath.sqrt,
    "exp": np.exp,
    "log": np.emath.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "sech": lambda z: 1 / np.cosh(z),
    "arctan": np.arctan,
}
NONLOCAL_OPERATORS = {"reflect": "reflect(u)", "fourier": "fourier(u, SYMBOL)"}  # with their usage
ALIASES = {"ln": "log", "atan": "arctan", "Abs": "abs", "conjugate": "conj", "real": "re", "imag": "im"}
# Python's keywords, such as lambda, are ordinary names in a formula. A prefix gets them through Python's parser.
_KEYWORD = re.compile(rf"\b(?=({'|'.join(keyword.kwlist)})\b)")
_PREFIX = "_keyword_"


@dataclass(frozen=True)
class Call:
    """An entry of `OPERATORS`, `FUNCTIONS` or `NONLOCAL_OPERATORS`, or else `series`, applied to sub-formulas."""

    name: str
    arguments: tuple["Formula", ...]
    series: FourierSeries | None = field(default=None, repr=False)


Formula = Call | str | float | complex  # a string is a name


def normalize_name(name: str) -> str:
    """`name` as Python's parser returns it: for example, the micro sign becomes mu."""
    return unicodedata.normalize("NFKC", name)


def parse_formula(text: str, known_names: Collection[str], key: str) -> Formula:
    """Parse `text`, which may use `known_names`. Error messages begin with the config `key`."""

    def resolve_name(name: str) -> Formula:
        if name in namespace:
            return namespace[name]
        if (derivative := re.fullmatch("(.+_[xyzt])[xyzt]{3,}", name)) and derivative[1] in namespace:
            limit = "the limit is 6 along one axis, and 3 for a mixed derivative"
            raise InputError(f"{key}: {name} is of too high an order: {limit}")
        matches = ["I"] if name in ("i", "j") else difflib.get_close_matches(name, namespace, 1)
        hint = f"did you mean {matches[0]}? " if matches else ""
        raise InputError(
            f"{key}: unknown name {name!r}; {hint}a coefficient is set with equation.coefficients.{name}=..."
        )

    def convert_node(node: ast.expr, depth: int) -> Formula:
        if depth > MAX_DEPTH:
            raise InputError(f"{key}: the formula is nested more than {MAX_DEPTH} deep")
        match node:
            case ast.Constant(value=complex() as number):
                return number
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return float(str(number))  # as a float, 9**9**9 overflows at once instead of exhausting the memory
            case ast.Name(id=name):
                return resolve_name(name.removeprefix(_PREFIX))
            case ast.BinOp(op=op, left=left, right=right) if type(op).__name__ in OPERATORS:
                return Call(type(op).__name__, (convert_node(left, depth + 1), convert_node(right, depth + 1)))
            case ast.UnaryOp(op=op, operand=operand) if type(op).__name__ in OPERATORS:
                return Call(type(op).__name__, (convert_node(operand, depth + 1),))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in NONLOCAL_OPERATORS:
                if len(arguments) != 1 + NONLOCAL_OPERATORS[name].count(","):
                    raise InputError(f"{key}: {name} is written {NONLOCAL_OPERATORS[name]}")
                return Call(name, tuple(convert_node(argument, depth + 1) for argument in arguments))
            case ast.Call(func=ast.Name(id=name)) if ALIASES.get(name, name) not in FUNCTIONS:
                name = name.removeprefix(_PREFIX)
                raise InputError(f"{key}: {name} is not a function; {_explain_call(name, namespace, node)}")
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
                return Call(ALIASES.get(name, name), (convert_node(argument, depth + 1),))
        segment = str(ast.get_source_segment(source, node)).replace(_PREFIX, "")
        raise InputError(
            f"{key}: {segment!r} is not allowed; a formula has numbers, names, + - * / ** and one-argument functions"
        )

    if len(text) > MAX_LENGTH:
        raise InputError(f"{key}: the formula has {len(text)} characters; the limit is {MAX_LENGTH}")
    namespace: dict[str, Formula] = {**CONSTANTS, **{normalize_name(name): name for name in known_names}}
    source = _KEYWORD.sub(_PREFIX, " ".join(text.replace("^", "**").replace("\N{MINUS SIGN}", "-").split()))
    try:
        return convert_node(ast.parse(source, mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{key}: cannot read {text!r} ({getattr(error, 'msg', error)}); "
            "write |u| as abs(u), every product with *, and leave out '= 0'"
        ) from error


def _explain_call(name: str, known_names: Collection[str], call: ast.Call) -> str:
    """The hint for a `call` of `name`, which is not a function."""
    if name not in known_names:
        return f"use {', '.join(FUNCTIONS)}. The only unknown function is V"
    if any(isinstance(argument, ast.UnaryOp) for argument in call.args):
        return f"{name} at −x is written reflect({name})"
    scope = "; an unknown V depends on the transverse axes only" if name == "V" else ""
    return f"write {name} without an argument{scope}"


def fold_formula[T](
    formula: Formula, convert_leaf: Callable[[Any], T], operations: Mapping[str, Callable[..., T]]
) -> T:
    """Interpret `formula` from its leaves up: `convert_leaf` takes each name and number, and `operations` each call."""
    if not isinstance(formula, Call):
        return convert_leaf(formula)
    arguments = [fold_formula(part, convert_leaf, operations) for part in formula.arguments]
    return operations[formula.name](*[formula.series] * bool(formula.series), *arguments)


_NUMPY_OPERATIONS = OPERATORS | FUNCTIONS | {"series": FourierSeries.evaluate}


def evaluate_formula(formula: Formula, values: Mapping[str, Any]) -> np.ndarray:
    """The value of `formula` on NumPy arrays. Overflow and division by zero give inf or nan."""
    with np.errstate(all="ignore"):
        return np.asarray(
            fold_formula(
                formula, lambda leaf: np.asarray(values[leaf] if isinstance(leaf, str) else leaf), _NUMPY_OPERATIONS
            )
        )


def sample_formula(formula: Formula, axes: tuple[str, ...], points: np.ndarray) -> np.ndarray:
    """The complex values of a formula of the coordinates `axes`, at `points` [points, axes]."""
    return evaluate_formula(formula, dict(zip(axes, points.T, strict=True))) + np.zeros(len(points), complex)


def collect_names(formula: Formula) -> set[str]:
    if isinstance(formula, Call):
        return set().union(*map(collect_names, formula.arguments))
    return {formula} if isinstance(formula, str) else set()


def collect_calls(formula: Formula) -> set[str]:
    return {formula.name}.union(*map(collect_calls, formula.arguments)) if isinstance(formula, Call) else set()


def estimate_term_count(formula: Formula, complex_names: Collection[str] = ()) -> int:
    """The approximate number of terms after `complex_names` are split into real and imaginary parts."""

    def count_terms(part: Formula) -> tuple[int, bool]:
        if not isinstance(part, Call):
            return 1, part in complex_names
        counts, are_complex = zip(*map(count_terms, part.arguments), strict=True)
        is_nonlinear = part.name not in ("Add", "Sub", "USub", "UAdd")
        is_doubled = are_complex[0] if part.name == "Pow" else is_nonlinear and all(are_complex)
        return 1 + sum(counts) * (2 if is_doubled else 1), any(are_complex) and part.name not in ("abs", "re", "im")

    return count_terms(formula)[0]


def substitute_names(formula: Formula, values: Mapping[str, Formula]) -> Formula:
    """Replace the names in `values`, and fold the constants."""
    if not isinstance(formula, Call):
        return values.get(formula, formula) if isinstance(formula, str) else formula
    arguments = tuple(substitute_names(argument, values) for argument in formula.arguments)
    call = Call(formula.name, arguments, formula.series)
    if call.name in NONLOCAL_OPERATORS or any(isinstance(argument, Call | str) for argument in call.arguments):
        return call
    number = complex(evaluate_formula(call, {}))
    return number if number.imag else number.real


def serialize_formula(formula: Formula) -> Any:
    """As plain data, in which a call is [name, *arguments], with a series in place of its name."""
    if not isinstance(formula, Call):
        return formula
    return [formula.series.to_state() if formula.series else formula.name, *map(serialize_formula, formula.arguments)]


def deserialize_formula(state: Any) -> Formula:
    if not isinstance(state, list):
        return state
    head, arguments = state[0], tuple(map(deserialize_formula, state[1:]))
    return Call(head, arguments) if isinstance(head, str) else Call("series", arguments, FourierSeries.from_state(head))


def is_finite(formula: Formula) -> bool:
    """Whether every number in `formula` is finite."""
    if isinstance(formula, Call):
        return all(map(is_finite, formula.arguments))
    return isinstance(formula, str) or bool(np.isfinite(formula))
