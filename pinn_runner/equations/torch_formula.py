"""Formulas on torch tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.formula import FUNCTIONS, OPERATORS, Formula, fold_formula

TORCH_OPERATIONS: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    **{name: getattr(torch, name) for name in FUNCTIONS if hasattr(torch, name)},
    "re": torch.real,
    "im": lambda z: z.imag if z.is_complex() else 0 * z,
    "sech": lambda z: 1 / torch.cosh(z),
}


def _apply_on_principal_branch(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """A real tensor stays real where it can, as a complex power has no derivative at zero."""
    return function(z if z.is_complex() or (z >= 0).all() else z + 0j)


def _raise_to_power(base: Any, exponent: Any) -> Tensor:
    if not isinstance(base, Tensor):
        return torch.exp(exponent * np.emath.log(base).item())
    if isinstance(exponent, float) and exponent.is_integer():
        return base ** int(exponent)
    return _apply_on_principal_branch(lambda z: z**exponent, base)


# These agree with `evaluate_formula` on negative numbers, and have finite derivatives in the tails of a sech.
_DIFFERENTIABLE_OPERATIONS: dict[str, Callable[..., Any]] = {
    **TORCH_OPERATIONS,
    **{name: partial(_apply_on_principal_branch, getattr(torch, name)) for name in ("sqrt", "log")},
    "Pow": _raise_to_power,
    "series": lambda series, *coordinates: series.evaluate(*coordinates, library=torch),
    "sech": lambda z: 2 * (decay := torch.exp(torch.where(z.real > 0, -z, z))) / (1 + decay**2),
}


def evaluate_in_torch(
    formula: Formula, values: Mapping[str, Tensor], operations: Mapping[str, Callable[..., Any]] = TORCH_OPERATIONS
) -> Any:
    return fold_formula(formula, lambda leaf: values[leaf] if isinstance(leaf, str) else leaf, operations)


def evaluate_parts(formulas: Sequence[Formula], axes: Sequence[str], points: Tensor) -> Tensor:
    """[points, the real and the imaginary part of each formula], differentiable by the float64 `points`."""
    values = dict(zip(axes, points.unbind(1), strict=True))
    zero = points.new_zeros(len(points), dtype=torch.complex128)
    columns = [zero + evaluate_in_torch(formula, values, _DIFFERENTIABLE_OPERATIONS) for formula in formulas]
    return torch.view_as_real(torch.stack(columns, 1)).flatten(1)
