"""The residual R(u, μ) of a stationary equation on a grid, and its derivative, which is linear over the reals only."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from pinn_runner.equations.equation import Derivative, Equation
from pinn_runner.equations.formula import Call, Formula, evaluate_formula, substitute_names
from pinn_runner.equations.linearization import linearize_equation
from pinn_runner.errors import InputError
from pinn_runner.solvers.stationary.grid import StateGrid

IMAGINARY_PART = "Im eigenvalue"  # not an identifier, so it cannot collide with a user's name
_MIN_AMPLITUDE = 1e-100  # keeps log |u| and the derivative of |u| finite where u underflows
_FLAT_WEIGHT_RATES = 4.0  # within a soliton, the factor on δu is up to about 3 times the rate

Slopes = dict[str, tuple[np.ndarray, np.ndarray]]  # a and b in δf = Σ a δz + b conj δz, by the name of each input z


def make_eigenvalue_complex(equation: Equation) -> Equation:
    """There are then as many unknowns as equations, even with gain and loss. The result shows whether μ is real."""
    (name,) = equation.unknown_coefficients
    values = {name: Call("Add", (name, Call("Mult", (1j, IMAGINARY_PART))))}
    return replace(
        equation,
        residuals=(substitute_names(equation.residuals[0], values),),
        multipliers=tuple(m._replace(argument=substitute_names(m.argument, values)) for m in equation.multipliers),
        unknown_coefficients=(name, IMAGINARY_PART),
    )


class GridOperator:
    """`equation` is from `make_eigenvalue_complex`."""

    def __init__(self, equation: Equation, grid: StateGrid) -> None:
        self.equation, self.grid = equation, grid
        wavenumbers = {f"k{axis}": k for axis, k in zip(equation.transverse_axes, grid.wavenumbers, strict=True)}
        # The sign of the Nyquist wavenumber is ambiguous. The mean over both keeps real and even operators so.
        variants = wavenumbers, {name: np.where(k == k.min(), -k, k) for name, k in wavenumbers.items()}
        self.symbols: dict[str, np.ndarray] = {}
        for name, (_, order) in equation.derivatives.items():
            if any(order):
                symbols = [prod(map(pow, (1j * k for k in v.values()), order)) for v in variants]
                self.symbols[name] = np.asarray(sum(symbols) / 2)
        for name, _, symbol in equation.multipliers:
            self.symbols[name] = sum(evaluate_formula(symbol, variant) for variant in variants) / 2 + np.zeros(
                grid.shape
            )
            if not np.isfinite(self.symbols[name]).all():
                raise InputError("equation.residual: the SYMBOL of fourier(u, SYMBOL) must be finite, also at k = 0")

    def reflect(self, name: str, values: np.ndarray) -> np.ndarray:
        """The identity, unless the derivative `name` is taken at −x."""
        is_direct = self.equation.derivatives[name].field in self.equation.fields
        return values if is_direct else np.flip(values, self.grid.array_axes)

    def compute_derivatives(self, u: np.ndarray) -> dict[str, np.ndarray]:
        modes = self.grid.to_modes(u)
        return {
            name: self.reflect(name, self.grid.to_values(self.symbols[name] * modes) if name in self.symbols else u)
            for name in self.equation.derivatives
        }

    def compute_inputs(self, u: np.ndarray, eigenvalue: complex) -> dict[str, np.ndarray]:
        """The value of each name in the residual."""
        equation, shape = self.equation, self.grid.shape
        inputs = self.compute_derivatives(np.where(abs(u) < _MIN_AMPLITUDE, _MIN_AMPLITUDE, u))
        inputs |= dict(zip(equation.transverse_axes, self.grid.coordinates, strict=True))
        for name, part in zip(equation.unknown_coefficients, (eigenvalue.real, eigenvalue.imag), strict=True):
            inputs[name] = np.broadcast_to(part, shape)
        for name, argument, _ in equation.multipliers:
            inputs[name] = self.grid.apply_symbol(
                self.symbols[name], evaluate_formula(argument, inputs) + np.zeros(shape)
            )
        return inputs

    def compute_residual(self, u: np.ndarray, eigenvalue: complex) -> np.ndarray:
        return evaluate_formula(self.equation.residuals[0], self.compute_inputs(u, eigenvalue))

    def linearize(self, u: np.ndarray, eigenvalue: complex) -> "Jacobian":
        inputs = self.compute_inputs(u, eigenvalue)
        formulas = [*(m.argument for m in self.equation.multipliers), self.equation.residuals[0]]
        return Jacobian(self, u, [self._compute_slopes(formula, inputs) for formula in formulas])

    def _compute_slopes(self, formula: Formula, inputs: dict[str, np.ndarray]) -> Slopes:
        equation = replace(self.equation, residuals=(formula,))
        names = {derivative: name for name, derivative in equation.derivatives.items()}
        linearization = linearize_equation(equation, self.grid.points, {name: v.ravel() for name, v in inputs.items()})
        slopes: Slopes = {}
        for (quantity, part, order), rows in linearization.slopes.items():
            half = (rows[0] + 1j * rows[1]).reshape(self.grid.shape) / 2 * 1j**part
            a, b = slopes.get(name := names.get(Derivative(quantity, order), quantity), (0, 0))
            slopes[name] = a + (-1) ** part * half, b + half
        return slopes


@dataclass(eq=False)
class Jacobian:
    """At the state `u`. `slopes` are those of each multiplier's argument, and then those of the residual."""

    operator: GridOperator
    u: np.ndarray
    slopes: list[Slopes]

    def apply(self, perturbations: np.ndarray) -> np.ndarray:
        """The change of R for each of [..., grid...], at a fixed eigenvalue."""
        return self._propagate(self.operator.compute_derivatives(perturbations))

    def _propagate(self, changes: dict[str, np.ndarray]) -> np.ndarray:
        operator = self.operator
        for (name, _, _), slopes in zip(operator.equation.multipliers, self.slopes, strict=False):
            changes[name] = operator.grid.apply_symbol(operator.symbols[name], self._combine(slopes, changes))
        return self._combine(self.slopes[-1], changes)

    def _combine(self, slopes: Slopes, changes: dict[str, np.ndarray]) -> np.ndarray:
        terms = (a * changes[name] + b * changes[name].conj() for name, (a, b) in slopes.items() if name in changes)
        return sum(terms, np.zeros(self.u.shape, complex))

    def apply_transpose(self, cotangent: np.ndarray) -> np.ndarray:
        """Of `apply`, under the inner product Re ⟨f, g⟩."""
        operator, grid, totals = self.operator, self.operator.grid, dict[str, np.ndarray]()

        def distribute(slopes: Slopes, weight: np.ndarray) -> None:
            for name, (a, b) in slopes.items():
                if name not in operator.equation.unknown_coefficients:
                    totals[name] = totals.get(name, 0) + a.conj() * weight + b * weight.conj()

        distribute(self.slopes[-1], cotangent)
        for (name, _, _), slopes in reversed(list(zip(operator.equation.multipliers, self.slopes, strict=False))):
            if name in totals:
                distribute(slopes, grid.apply_symbol(operator.symbols[name].conj(), totals.pop(name)))
        values = {name: operator.reflect(name, total) for name, total in totals.items()}
        modes = [operator.symbols[n].conj() * grid.to_modes(values.pop(n)) for n in totals if n in operator.symbols]
        return sum(values.values(), grid.to_values(sum(modes, np.zeros_like(cotangent))))

    @cached_property
    def eigenvalue_slopes(self) -> np.ndarray:
        """[2, grid...]: the derivatives of R by the real and the imaginary part of the eigenvalue."""
        return np.array([self._propagate({name: np.ones(())}) for name in self.operator.equation.unknown_coefficients])

    @cached_property
    def potential(self) -> np.ndarray:
        """The factor on δu itself: V, the eigenvalue and the nonlinearity."""
        return self.slopes[-1].get(self.operator.equation.fields[0], [np.zeros(self.u.shape)])[0]

    @cached_property
    def dispersion(self) -> np.ndarray:
        """The symbol of the derivatives and multipliers, with their factors averaged over the density of the state."""
        equation, density = self.operator.equation, abs(self.u) ** 2 / np.sum(abs(self.u) ** 2)
        symbols = {name: self.operator.symbols.get(name, 1) for name in equation.derivatives}

        def combine(slopes: Slopes, names: Iterable[str]) -> np.ndarray:
            terms = (np.sum(density * slopes[name][0]) * symbols[name] for name in names if name in slopes)
            return sum(terms, np.zeros(self.u.shape, complex))

        for (name, _, _), slopes in zip(equation.multipliers, self.slopes, strict=False):
            symbols[name] = self.operator.symbols[name] * combine(slopes, symbols)
        return combine(self.slopes[-1], self.operator.symbols)

    @cached_property
    def rate(self) -> float:
        """The size of the terms that balance in R, per unit of u."""
        kinetic = self.operator.grid.apply_symbol(self.dispersion, self.u)
        return float((np.linalg.norm(self.potential * self.u) + np.linalg.norm(kinetic)) / np.linalg.norm(self.u))

    @cached_property
    def eigenvalue_scale(self) -> float:
        """The change of the eigenvalue that changes R by `rate` · u."""
        return float(self.rate * np.linalg.norm(self.u) / np.linalg.norm(self.eigenvalue_slopes[0]))

    @cached_property
    def potential_weight(self) -> np.ndarray:
        """Inversely proportional to a large potential. It is 1 near the state, which it would otherwise pin."""
        return 1 / np.maximum(abs(self.potential) / (_FLAT_WEIGHT_RATES * self.rate), 1)

    @cached_property
    def _preconditioner(self) -> tuple[np.ndarray, np.ndarray]:
        return self.potential_weight**0.5, 1 / (self.rate + abs(self.dispersion))

    def precondition(self, residuals: np.ndarray) -> np.ndarray:
        """A symmetric approximation of |∂R/∂u|⁻¹, which turns a residual into the size of the error in u."""
        weight, symbol = self._preconditioner
        return weight * self.operator.grid.apply_symbol(symbol, weight * residuals)

    def measure_error(self, residual: np.ndarray) -> float:
        """The relative error of u that `residual` suggests; infinite if it is not finite."""
        error = np.linalg.norm(self.precondition(residual)) / np.linalg.norm(self.u)
        return float(error) if np.isfinite(error) else np.inf
