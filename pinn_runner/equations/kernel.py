"""From complex residuals to real pointwise functions, their gradients and their vector-Jacobian products.

SymPy does the algebra on expressions built node by node from the parsed formula; it is never given text.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import sympy
import torch
from sympy import Expr, S
from sympy.printing.lambdarepr import LambdaPrinter
from torch import Tensor

from pinn_runner.equations.equation import Equation, Order, get_partner_name
from pinn_runner.equations.formula import FUNCTIONS, fold_formula
from pinn_runner.numerics.taylor import shift_order

Pair = tuple[Expr, Expr]  # the real and the imaginary part


class Channel(NamedTuple):
    """A real input of a kernel: a derivative of one part (0 real, 1 imaginary) of a field, function or coefficient."""

    quantity: str
    part: int
    order: Order


_CHANNELS: dict[sympy.Symbol, Channel] = {}


@cache
def _get_symbol(channel: Channel) -> sympy.Symbol:
    # Hexadecimal keeps a user's name out of the generated code, and sorts the same way in every process.
    name = f"q{channel.quantity.encode().hex()}_{channel.part}_{''.join(map(str, channel.order))}"
    _CHANNELS[symbol := sympy.Symbol(name, real=True)] = channel
    return symbol


def get_part_symbols(quantity: str, order: Order) -> Pair:
    return _get_symbol(Channel(quantity, 0, order)), _get_symbol(Channel(quantity, 1, order))


def _get_coordinate_symbol(axis: int) -> sympy.Symbol:
    return sympy.Symbol(f"axis{axis}", real=True)


def _find_channels(*rows: Expr) -> list[Channel]:
    return sorted({_CHANNELS[symbol] for row in rows for symbol in row.free_symbols if symbol in _CHANNELS})


class Kernel:
    """Real rows r(coordinates, channels), evaluated point by point."""

    def __init__(self, rows: Sequence[Expr], axis_count: int) -> None:
        self.rows = rows
        self.channels = _find_channels(*rows)
        self._arguments = [*map(_get_coordinate_symbol, range(axis_count)), *map(_get_symbol, self.channels)]
        self._rows_function = _generate_function(self._arguments, rows)

    def evaluate_rows(self, coordinates: Sequence[Tensor], channels: Sequence[Tensor]) -> Tensor:
        """[rows, ...] from one tensor for each axis and one for each of `self.channels`."""
        rows = self._rows_function(*coordinates, *channels)
        return torch.stack(torch.broadcast_tensors(*(_fill_constant(row, coordinates[0]) for row in rows)))

    def compute_vjp(self, coordinates: Tensor, channels: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        """Σ_r cotangent[r] ∂r/∂c for each channel c, from `cotangent` [rows, ..., points]."""
        return [
            _fill_constant(slope, cotangent[0]) for slope in self._vjp_function(*coordinates, *channels, *cotangent)
        ]

    @cached_property
    def _vjp_function(self) -> Callable[..., list[Tensor | float]]:
        cotangent = sympy.symbols(f"w:{len(self.rows)}", real=True)
        slopes = [
            sum(weight * _differentiate(row, symbol) for weight, row in zip(cotangent, self.rows, strict=True))
            for symbol in map(_get_symbol, self.channels)
        ]
        return _generate_function([*self._arguments, *cotangent], slopes)


build_kernel = cache(Kernel)


def build_value_kernel(quantity: str, axis_count: int) -> Kernel:
    """The kernel whose rows are the two parts of a field or function."""
    return build_kernel(get_part_symbols(quantity, (0,) * axis_count), axis_count)


@cache
def build_residual_rows(equation: Equation) -> tuple[Expr, ...]:
    """The real and the imaginary part of each field's residual."""
    underived = (0,) * len(equation.axes)
    real_fields = {*equation.real_fields, *map(get_partner_name, equation.real_fields)}
    pairs = {
        **{
            name: (get_part_symbols(*derivative)[0], S.Zero)
            if derivative.field in real_fields
            else get_part_symbols(*derivative)
            for name, derivative in equation.derivatives.items()
        },
        **{name: get_part_symbols(name, underived) for name, _, _ in equation.multipliers},
        **{name: get_part_symbols(name, underived) for name in equation.function_names},
        **{name: (get_part_symbols(name, underived)[0], S.Zero) for name in equation.unknown_coefficients},
        **{name: (_get_coordinate_symbol(axis), S.Zero) for axis, name in enumerate(equation.axes)},
    }

    def split_leaf(leaf: str | complex) -> Pair:
        return pairs[leaf] if isinstance(leaf, str) else (_to_number(leaf.real), _to_number(leaf.imag))

    return tuple(row for residual in equation.residuals for row in fold_formula(residual, split_leaf, _OPERATIONS))


def build_gradient_rows(equation: Equation, functions_depend_on_all_axes: bool = False) -> tuple[Expr, ...]:
    """The total derivative of every residual row along the first axis, then along the second, and so on."""

    def differentiate_row(row: Expr, axis: int) -> Expr:
        varying = [
            f.name for f in equation.functions if functions_depend_on_all_axes or equation.axes[axis] in f.arguments
        ]
        total = _differentiate(row, _get_coordinate_symbol(axis))
        for channel in _find_channels(row):
            if channel.quantity in (*equation.fields, *varying):
                order = shift_order(channel.order, axis, 1)
                total += _differentiate(row, _get_symbol(channel)) * _get_symbol(channel._replace(order=order))
        return total

    rows = build_residual_rows(equation)
    return tuple(differentiate_row(row, axis) for axis in range(len(equation.axes)) for row in rows)


def _differentiate(expression: Expr, variable: sympy.Symbol) -> Expr:
    """The partial derivative. The sum and product rules are applied here, because SymPy's `diff` is slow on them."""
    if variable not in expression.free_symbols:
        return S.Zero
    args = expression.args
    if expression.is_Add:
        return sympy.Add(*(_differentiate(term, variable) for term in args))
    if expression.is_Mul:
        return sympy.Add(
            *(sympy.Mul(*args[:i], _differentiate(f, variable), *args[i + 1 :]) for i, f in enumerate(args))
        )
    return S.One if expression == variable else _normalize_expression(expression.diff(variable))


def _fill_constant(value: Tensor | float, template: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else torch.full_like(template, value)


def _compute_atan2(y: Tensor | float, x: Tensor | float) -> Tensor:
    """`torch.atan2` does not accept a Python number."""
    template = torch.as_tensor(x * y)
    return torch.atan2(_fill_constant(y, template), _fill_constant(x, template))


_TORCH_NAMESPACE = {
    **{
        name: getattr(torch, name)
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan")
    },
    "atan2": _compute_atan2,
    "_Abs": torch.abs,
    "_Sign": torch.sign,
}


def _generate_function(arguments: list[Expr], rows: Sequence[Expr]) -> Callable[..., list[Tensor | float]]:
    """The terms stay in their stored order, which is the same in every process: sorting them is slow."""
    settings = {"fully_qualified_modules": False, "inline": True, "allow_unknown_functions": True, "order": "none"}
    return sympy.lambdify(
        arguments,
        list(map(_normalize_expression, rows)),
        [_TORCH_NAMESPACE],
        LambdaPrinter(settings),
        use_imps=False,
        cse=partial(sympy.cse, order="none", list=False),
        docstring_limit=0,
    )


def _to_number(value: float) -> Expr:
    # Small integers stay exact, so that abs(u)**2 has no square root and a zero coefficient removes its term.
    return sympy.Integer(value) if value.is_integer() and abs(value) <= 64 else sympy.Float(value, 17)


class _Abs(sympy.Function):
    """|a| of a real a. The derivatives of `sympy.Abs` contain delta functions, and real and imaginary parts."""

    is_nonnegative = True

    @classmethod
    def eval(cls, a: Expr) -> Expr | None:
        return abs(a) if a.is_number or a.is_nonnegative else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return _Sign(*self.args)


class _Sign(sympy.Function):
    is_real = True

    @classmethod
    def eval(cls, a: Expr) -> Expr | None:
        return sympy.sign(a) if a.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


@cache
def _normalize_expression(expression: Expr) -> Expr:
    """Replace what SymPy's simplifications introduce and torch cannot evaluate: constants such as log(10), and Abs."""
    if expression.is_number and not (expression.is_Rational and max(abs(expression.p), expression.q) < 2**31):
        value = complex(expression)
        return sympy.nan if value.imag or not math.isfinite(value.real) else _to_number(value.real)
    arguments = tuple(map(_normalize_expression, expression.args))
    if isinstance(expression, sympy.Abs):
        return _Abs(*arguments)
    return expression if arguments == expression.args else _normalize_expression(expression.func(*arguments))


def _multiply_pairs(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _invert_pair(a: Pair) -> Pair:
    squared_norm = a[0] ** 2 + a[1] ** 2
    return a[0] / squared_norm, -a[1] / squared_norm


def _raise_to_power(base: Pair, exponent: Pair) -> Pair:
    if base[1] == 0 and exponent[1] == 0:
        return base[0] ** exponent[0], S.Zero
    if exponent[1] == 0 and exponent[0].is_Integer:
        power = S.One, S.Zero
        for bit in f"{abs(int(exponent[0])):b}":  # by squaring, as each product doubles the size of the expression
            power = _multiply_pairs(power, power)
            power = _multiply_pairs(power, base) if bit == "1" else power
        return power if exponent[0] >= 0 else _invert_pair(power)
    return _apply_function("exp", _multiply_pairs(exponent, _apply_function("log", base)))


def _apply_function(name: str, z: Pair) -> Pair:
    re, im = z
    if name in ("sqrt", "log") and im == 0 and not re.is_nonnegative:  # the principal value, as in `evaluate_formula`
        value, indicator = _apply_function(name, (_Abs(re), S.Zero))[0], (1 - _Sign(re)) / 2  # of re < 0
        return (value, math.pi * indicator) if name == "log" else (value * (1 - indicator), value * indicator)
    if name == "sqrt":
        return _raise_to_power(z, (S.Half, S.Zero))
    if im == 0:
        return getattr(sympy, "atan" if name == "arctan" else name)(re), S.Zero
    if name == "log":
        return sympy.log(re**2 + im**2) / 2, sympy.atan2(im, re)
    if name == "arctan":  # (i/2) log((i + z) / (i − z))
        ratio = _multiply_pairs((re, im + 1), _invert_pair((-re, 1 - im)))
        return _multiply_pairs((S.Zero, S.Half), _apply_function("log", ratio))
    a, b = sympy.symbols("a b", real=True)
    return tuple(part.xreplace({a: re, b: im}) for part in getattr(sympy, name)(a + sympy.I * b).as_real_imag())


_RULES: dict[str, Callable[..., Pair]] = {
    **{name: partial(_apply_function, name) for name in FUNCTIONS},
    "Add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "Sub": lambda a, b: (a[0] - b[0], a[1] - b[1]),
    "Mult": _multiply_pairs,
    "Div": lambda a, b: _multiply_pairs(a, _raise_to_power(b, (S.NegativeOne, S.Zero))),
    "Pow": _raise_to_power,
    "USub": lambda a: (-a[0], -a[1]),
    "UAdd": lambda a: a,
    "abs": lambda a: (_Abs(sum(a)) if 0 in a else sympy.sqrt(a[0] ** 2 + a[1] ** 2), S.Zero),
    "conj": lambda a: (a[0], -a[1]),
    "re": lambda a: (a[0], S.Zero),
    "im": lambda a: (a[1], S.Zero),
    "sech": lambda a: _raise_to_power(_apply_function("cosh", a), (S.NegativeOne, S.Zero)),
}
_OPERATIONS: dict[str, Callable[..., Pair]] = {
    name: lambda *pairs, rule=rule: tuple(map(_normalize_expression, rule(*pairs))) for name, rule in _RULES.items()
}
