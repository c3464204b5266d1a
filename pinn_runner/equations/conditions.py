"""What determines a solution without observations: initial and boundary conditions, or a power and a guess."""

from dataclasses import dataclass

import numpy as np

from pinn_runner.equations.equation import Equation, get_partner_name
from pinn_runner.equations.formula import Formula, collect_names, evaluate_formula
from pinn_runner.errors import InputError

BOUNDARY_KINDS = ("dirichlet", "neumann", "periodic")


@dataclass(frozen=True)
class ForwardConditions:
    """A formula of all the axes for each field. Training evaluates it only at the first time, or on the boundary."""

    initial: tuple[Formula, ...]
    boundary: str  # one of `BOUNDARY_KINDS`
    boundary_values: tuple[Formula, ...]
    are_normal_derivatives: bool = False  # outward, of the fields; otherwise `boundary_values` are the fields


@dataclass(frozen=True)
class StationaryConditions:
    guess: Formula  # of the transverse axes
    power: float  # ∫|u|²


def build_forward_conditions(
    equation: Equation,
    initial: tuple[Formula, ...],
    kind: str | None,
    values: tuple[Formula, ...],
    solutions: tuple[Formula, ...],
) -> ForwardConditions:
    """The boundary `values` default to the `solutions`, and then to zero."""
    time = equation.axes[-1]
    if equation.max_orders[-1] != 1:
        raise InputError(f"task=forward needs equation.residual to be of first order in {time}")
    for field, residual in zip(equation.fields, equation.residuals, strict=True):
        derivatives = [equation.derivatives[name] for name in collect_names(residual) & equation.derivatives.keys()]
        if not any(derivative.field == field and derivative.order[-1] for derivative in derivatives):
            raise InputError(
                f"task=forward needs {field}_{time} in the residual of {field}, as every field must evolve"
            )
    if not initial:
        raise InputError(f"task=forward needs the field at the first {time}: set equation.initial")
    if equation.real_fields:
        _check_real_residuals(equation)
    if kind == "periodic":
        if values:
            raise InputError("equation.boundary_values would have no effect with equation.boundary=periodic")
        return ForwardConditions(initial, kind, ())
    if not values:
        return ForwardConditions(initial, kind or "dirichlet", solutions or (0.0,) * len(initial))
    return ForwardConditions(initial, kind or "dirichlet", values, kind == "neumann")


def _check_real_residuals(equation: Equation) -> None:
    """A real field has one unknown part, so one part of its residual must vanish identically."""
    rng, real_fields = np.random.default_rng(0), {*equation.real_fields, *map(get_partner_name, equation.real_fields)}
    values = {name: rng.uniform(0.1, 1, 8) + 0j for name in sorted(equation.names)}
    for name, (field, _) in equation.derivatives.items():
        if field not in real_fields:
            values[name] = rng.uniform(0.1, 1, 8) + 1j * rng.uniform(0.1, 1, 8)
    for field in equation.real_fields:
        residual = evaluate_formula(equation.residuals[equation.fields.index(field)], values)
        if min(abs(residual.real).max(), abs(residual.imag).max()) > 1e-12 * abs(residual).max():
            raise InputError(
                f"equation.real_fields lists {field}, but its residual is complex, so it would not stay real"
            )


def build_stationary_conditions(guess: Formula | None, power: float | None) -> StationaryConditions:
    if guess is None:
        raise InputError("task=stationary needs a guess of the state, such as equation.initial='exp(-x**2)'")
    if power is None:
        raise InputError("task=stationary needs the state's ∫|u|²: set equation.power")
    return StationaryConditions(guess, power)
