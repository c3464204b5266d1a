"""The residual of one field u, solved for the evolution derivative and split into three operators:

    u_t = Σ_α c_α(t) ∂^α u  +  (w₀(x, t) + Σ_j a_j(x, t) f_j(|u|²)) u  +  N(u, ∂u, x, t)

The first is diagonal in Fourier space. The second is a pointwise multiplication. N is the remainder.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from pinn_runner.equations.equation import Equation, Order
from pinn_runner.equations.formula import Call, Formula, collect_names, evaluate_formula, substitute_names

DENSITY = "|u|²"  # not an identifier, so it cannot collide with a user's name
DENSITY_POWERS: dict[int, Formula] = {1: DENSITY, 2: Call("Pow", (DENSITY, 2.0))}  # the integrator's fast cases
_MIN_DENSITY = 1e-300  # keeps log |u| and the derivative of |u| finite where u vanishes
_REAL, _IMAGINARY = 0, 1  # as powers of i

Term = list[Formula]  # its factors


@dataclass(frozen=True)
class Splitting:
    """If there is a `remainder`, it holds everything except `dispersion`, and `linear` and `nonlinear` are empty."""

    equation: Equation
    terms: tuple[Formula, ...]  # of u_t, before splitting
    dispersion: dict[Order, Formula]  # c_α, by the order along each transverse axis
    linear: Formula = 0.0  # w₀
    nonlinear: tuple[tuple[Formula, Formula], ...] = ()  # each a_j and f_j
    remainder: Formula | None = None

    @property
    def field(self) -> str:
        return self.equation.fields[0]


def build_product(*factors: Formula) -> Formula:
    """Numbers come first, so that they fold into one constant."""
    ordered = sorted(factors, key=lambda factor: isinstance(factor, Call | str))
    return substitute_names(reduce(lambda a, b: Call("Mult", (a, b)), ordered), {}) if ordered else 1.0


def build_sum(*terms: Formula) -> Formula:
    return substitute_names(reduce(lambda a, b: Call("Add", (a, b)), terms), {}) if terms else 0.0


def check_integrator_support(equation: Equation) -> str | None:
    """The reason why the integrator cannot solve `equation`, or `None` if it can."""
    if not equation.is_local_scalar or any({*f.arguments} - {*equation.transverse_axes} for f in equation.functions):
        return "the equation must have one field, and its unknown functions may depend on the transverse axes only"
    return check_explicit_form(equation)


def check_explicit_form(equation: Equation) -> str | None:
    """The reason why the residuals cannot each be solved for their own field's evolution derivative, or `None`."""
    time = equation.axes[-1]
    evolution_names = {name for name, (_, order) in equation.derivatives.items() if order[-1]}
    for field, residual in zip(equation.fields, equation.residuals, strict=True):
        if collect_names(residual) & evolution_names != {u_t := f"{field}_{time}"}:
            return f"the residual must have {u_t} and no other derivative along {time}"
        terms = _expand_residual(equation, field)
        if any([factor for factor in term if u_t in collect_names(factor)] not in ([], [u_t]) for term in terms):
            return f"the residual must be linear in {u_t}"
    return None


def solve_for_rate(equation: Equation, field: str) -> list[Term]:
    """The terms of the evolution derivative of `field`. `equation` must pass `check_explicit_form`."""
    u_t, terms = f"{field}_{equation.axes[-1]}", _expand_residual(equation, field)
    leading_coefficient = build_sum(*(build_product(*_remove_factor(term, u_t)) for term in terms if u_t in term))
    return [[*term, Call("Div", (-1.0, leading_coefficient))] for term in terms if u_t not in term]


def separate_dispersion(equation: Equation, field: str, terms: list[Term]) -> tuple[dict[Order, Formula], list[Term]]:
    """c_α of the `terms` that are a derivative of `field` times a factor that is uniform in space, and the others."""
    uniform_names = {*equation.unknown_coefficients, equation.axes[-1]}
    dispersion: dict[Order, Formula] = {}
    other_terms = []
    for term in terms:
        match [factor for factor in term if not collect_names(factor) <= uniform_names]:
            case [str() as name] if name in equation.derivatives and equation.derivatives[name].field == field:
                order = equation.derivatives[name].order[:-1]
                dispersion[order] = build_sum(dispersion.get(order, 0.0), build_product(*_remove_factor(term, name)))
            case _:
                other_terms.append(term)
    return dispersion, other_terms


@cache
def split_equation(equation: Equation) -> Splitting:
    """`equation` must pass `check_integrator_support`."""
    (u,) = equation.fields
    terms = solve_for_rate(equation, u)
    dispersion, other_terms = separate_dispersion(equation, u, terms)
    products = tuple(build_product(*term) for term in terms)
    if (strengths := _group_local_terms(equation, other_terms)) is None:
        return Splitting(equation, products, dispersion, remainder=build_sum(*(build_product(*t) for t in other_terms)))
    linear = strengths.pop(1.0, 0.0)
    return Splitting(equation, products, dispersion, linear, tuple((a, f) for f, a in strengths.items()))


def _group_local_terms(equation: Equation, terms: list[Term]) -> dict[Formula, Formula] | None:
    """a_j by f_j, with w₀ under 1. `None` unless `terms` have that form and each a_j f_j is imaginary."""
    (u,) = equation.fields
    strengths: dict[Formula, Formula] = {}
    for term in terms:
        rate = [_rewrite_in_density(factor, u) for factor in (_remove_factor(term, u) if u in term else term)]
        if u not in term or collect_names(build_product(*rate)) & equation.derivatives.keys():
            return None
        nonlinearity = build_product(*(factor for factor in rate if DENSITY in collect_names(factor)))
        strength = build_product(*(factor for factor in rate if DENSITY not in collect_names(factor)))
        strengths[nonlinearity] = build_sum(strengths.get(nonlinearity, 0.0), strength)
    # An imaginary rate conserves |u|, on which the integrator's closed form for the nonlinear terms relies.
    rates = [build_product(f, a) for f, a in strengths.items() if f != 1.0]
    return None if any(_REAL in _infer_nonzero_parts(rate, equation.function_names) for rate in rates) else strengths


def compute_plane_wave_rate(
    splitting: Splitting, terms: Iterable[Formula], values: Mapping[str, Any], amplitude: float, k: Any
) -> np.ndarray:
    """The contribution of `terms` to u_t / u, for u = amplitude · e^{ikx}."""
    jets = {
        name: amplitude * np.prod((1j * np.array(k)) ** order[:-1])
        for name, (_, order) in splitting.equation.derivatives.items()
    }
    return sum((evaluate_formula(term, {**values, **jets}) for term in terms), np.zeros(())) / amplitude


def _expand_residual(equation: Equation, field: str) -> list[Term]:
    return _expand_sums(
        equation.residuals[equation.fields.index(field)], {*equation.derivatives, *equation.function_names}
    )


def _expand_sums(formula: Formula, names: set[str]) -> list[Term]:
    """Multiply out the sums that contain any of `names`."""
    if isinstance(formula, Call) and collect_names(formula) & names:
        first, last = formula.arguments[0], formula.arguments[-1]
        match formula.name:
            case "Add" | "UAdd":
                return [term for argument in formula.arguments for term in _expand_sums(argument, names)]
            case "Sub" | "USub":
                minuend = _expand_sums(first, names) if formula.name == "Sub" else []
                return minuend + [[-1.0, *term] for term in _expand_sums(last, names)]
            case "Mult":
                return [a + b for a in _expand_sums(first, names) for b in _expand_sums(last, names)]
            case "Div":
                return [[*term, Call("Div", (1.0, last))] for term in _expand_sums(first, names)]
    return [] if formula == 0 else [[formula]]


def _remove_factor(term: Term, factor: Formula) -> Term:
    index = term.index(factor)
    return term[:index] + term[index + 1 :]


def _rewrite_in_density(formula: Formula, field: str) -> Formula:
    match formula:
        case Call("Pow", (Call("abs", (argument,)), 2.0 | 4.0 as exponent)) if argument == field:
            return DENSITY_POWERS[1 if exponent == 2 else 2]
        case Call("abs", (argument,)) if argument == field:
            return Call("sqrt", (Call("Add", (DENSITY, _MIN_DENSITY)),))
        case Call(name, arguments):
            return Call(name, tuple(_rewrite_in_density(argument, field) for argument in arguments))
    return formula


def _infer_nonzero_parts(formula: Formula, complex_names: Collection[str]) -> set[int]:
    """The parts of `formula`, _REAL and _IMAGINARY, that can be nonzero. Every name not in `complex_names` is real.

    The result may be a superset, which costs a slower integration step but no accuracy.
    """
    if isinstance(formula, str):
        return {_REAL, _IMAGINARY} if formula in complex_names else {_REAL}
    if not isinstance(formula, Call):
        # Constant folding leaves rounding errors in a part that is exactly zero.
        return {part for part, value in enumerate((formula.real, formula.imag)) if abs(value) > 1e-14 * abs(formula)}
    parts = [_infer_nonzero_parts(argument, complex_names) for argument in formula.arguments]
    if formula.name in ("Mult", "Div"):
        return {(left + right) % 2 for left in parts[0] for right in parts[1]}
    if formula.name in ("Add", "Sub", "UAdd", "USub", "conj"):
        return parts[0] | parts[-1]
    is_real = formula.name in ("abs", "re", "im") or _IMAGINARY not in parts[0] | parts[-1]
    return {_REAL} if is_real else {_REAL, _IMAGINARY}
