"""Rewrites `reflect(f)` and `fourier(f, SYMBOL)` as names, so that a residual is a pointwise function of its names."""

from dataclasses import replace

from pinn_runner.equations.equation import Equation, FourierMultiplier, get_partner_name
from pinn_runner.equations.formula import Call, Formula, collect_names, substitute_names
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import AXES

WAVENUMBERS = {f"k{axis}": axis for axis in AXES}


def expand_nonlocal_terms(equation: Equation, wavenumbers: set[str]) -> Equation:
    """`wavenumbers` are those of `WAVENUMBERS` that do not name a coefficient."""
    mirror: dict[str, Formula] = {}
    for name, (field, _) in equation.derivatives.items():
        partner = get_partner_name(field) + name.removeprefix(field)
        mirror |= {name: partner, partner: name}
    allowed = {name for name in wavenumbers if WAVENUMBERS[name] in equation.transverse_axes}
    mirror |= {name: Call("USub", (name,)) for name in (*equation.transverse_axes, *allowed)}
    multipliers: dict[tuple[Formula, ...], FourierMultiplier] = {}

    def expand_reflections(formula: Formula) -> Formula:
        if not isinstance(formula, Call):
            return formula
        arguments = tuple(map(expand_reflections, formula.arguments))
        if formula.name == "reflect":
            return substitute_names(arguments[0], mirror)
        return replace(formula, arguments=arguments)

    def extract_multipliers(formula: Formula) -> Formula:
        if not isinstance(formula, Call):
            return formula
        arguments = tuple(map(extract_multipliers, formula.arguments))
        if formula.name != "fourier":
            return replace(formula, arguments=arguments)
        if others := collect_names(arguments[1]) - allowed:
            raise InputError(
                f"equation.residual: the SYMBOL of fourier(u, SYMBOL) is a formula of {', '.join(sorted(allowed))} "
                f"and of known coefficients; it cannot use {min(others)}"
            )
        return multipliers.setdefault(arguments, FourierMultiplier(f"fourier {len(multipliers)}", *arguments)).name

    residuals = tuple(extract_multipliers(expand_reflections(residual)) for residual in equation.residuals)
    equation = replace(equation, residuals=residuals, multipliers=tuple(multipliers.values()))
    if misplaced := equation.names & wavenumbers:
        raise InputError(
            f"equation.residual: {min(misplaced)} is a wavenumber, which only the SYMBOL of fourier(u, SYMBOL) can "
            f"use; a coefficient is set with equation.coefficients.{min(misplaced)}=..."
        )
    return equation
