from dataclasses import replace
from itertools import product

from pinn_runner.equations.equation import Equation, UnknownFunction
from pinn_runner.equations.formula import parse_formula, substitute_names


def rename_equation(equation, new_names):
    """The same equation with other names for its fields and functions, such as {"u": "psi", "V": "W"}."""
    derivative_names = {
        name: new_names.get(field, field) + name.removeprefix(field)
        for name, (field, _) in equation.derivatives.items()
    }
    return replace(
        equation,
        fields=tuple(new_names.get(field, field) for field in equation.fields),
        residuals=tuple(substitute_names(residual, new_names | derivative_names) for residual in equation.residuals),
        functions=tuple(replace(f, name=new_names.get(f.name, f.name)) for f in equation.functions),
    )


def build_equation(residuals, axes="xt", functions=None, coefficients=()):
    """From the text of each field's residual, and the arguments of each function, such as {"W": "x"}."""
    functions = functions or {}
    names = {*axes, *functions, *coefficients, *residuals}
    names |= {
        f"{field}_{''.join(order)}" for field in residuals for n in (1, 2, 3) for order in product(axes, repeat=n)
    }
    return Equation(
        tuple(residuals),
        tuple(substitute_names(parse_formula(text, names, "test"), {}) for text in residuals.values()),
        tuple(axes),
        tuple(UnknownFunction(name, tuple(arguments)) for name, arguments in functions.items()),
        tuple(coefficients),
    )
