"""A system of residuals, with named fields, unknown functions and unknown coefficients."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pinn_runner.equations.formula import Formula, collect_names

Order = tuple[int, ...]  # the order of a derivative along each axis


@dataclass(frozen=True)
class UnknownFunction:
    """A function to be recovered, such as a potential. A residual uses it by its bare `name`."""

    name: str
    arguments: tuple[str, ...]
    is_real: bool = False
    is_pt_symmetric: bool = False  # f(−x) = conj f(x)

    @property
    def part_count(self) -> int:
        """The number of real-valued parts that are unknown."""
        return 1 if self.is_real else 2


def get_partner_name(field: str) -> str:
    """The name of `field` at a second point: in a residual, at the mirror image."""
    return f"{field}'"


class FourierMultiplier(NamedTuple):
    """The term `name` of a residual: the inverse transform of `symbol` times the transform of `argument`."""

    name: str
    argument: Formula  # it may use earlier multipliers
    symbol: Formula  # of the wavenumbers


class Derivative(NamedTuple):
    field: str  # or its `get_partner_name`
    order: Order


@dataclass(frozen=True)
class Equation:
    """One complex residual for each field, with the values of the known coefficients substituted.

    A residual names a derivative by its field and axes: psi_xxt is ∂³psi/∂x²∂t, and psi'_xxt is its value at −x.
    A stationary equation has an evolution coordinate too, on which nothing depends.
    """

    fields: tuple[str, ...]
    residuals: tuple[Formula, ...]
    axes: tuple[str, ...]  # one or two transverse axes, then the evolution coordinate
    functions: tuple[UnknownFunction, ...] = ()
    unknown_coefficients: tuple[str, ...] = ()
    initial_guesses: tuple[float, ...] = ()  # one for each of `unknown_coefficients`
    real_fields: tuple[str, ...] = ()
    multipliers: tuple[FourierMultiplier, ...] = ()

    @property
    def transverse_axes(self) -> tuple[str, ...]:
        return self.axes[:-1]

    @property
    def function_names(self) -> tuple[str, ...]:
        return tuple(function.name for function in self.functions)

    @cached_property
    def names(self) -> set[str]:
        """Those that the residuals and the arguments of the multipliers use."""
        return set().union(*map(collect_names, [*self.residuals, *(m.argument for m in self.multipliers)]))

    @property
    def has_reflections(self) -> bool:
        return any(field not in self.fields for field, _ in self.derivatives.values())

    @property
    def is_local_scalar(self) -> bool:
        """Whether it has one complex field, and neither `reflect` nor `fourier`."""
        return len(self.fields) == 1 and not (self.real_fields or self.has_reflections or self.multipliers)

    @cached_property
    def derivatives(self) -> dict[str, Derivative]:
        """Each field, and each derivative that a residual uses, by name."""
        names = self.names | set(self.fields)
        return {
            name: Derivative(field, tuple(map(name.removeprefix(field).count, self.axes)))
            for name in sorted(names - {*self.function_names, *self.unknown_coefficients})
            for field in (*self.fields, *map(get_partner_name, self.fields))
            if re.fullmatch(f"{field}(_[{''.join(self.axes)}]+)?", name)
        }

    @property
    def max_orders(self) -> Order:
        """The order of the highest derivative along each axis."""
        return tuple(map(max, zip(*(order for _, order in self.derivatives.values()), strict=True)))
