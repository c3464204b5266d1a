"""The operations on a jet that is stacked as [orders, points, ...], each with a hand-derived backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.numerics import taylor
from pinn_runner.numerics.linalg import multiply_matrices


def _differentiate_gelu(z: Tensor, n: int) -> list[Tensor]:
    """z Φ(z), where the normal density obeys φ⁽ᵏ⁺¹⁾ = -z φ⁽ᵏ⁾ - k φ⁽ᵏ⁻¹⁾."""
    cdf = [(z * 0.5**0.5).erf_().add_(1).mul_(0.5), (z * z).mul_(-0.5).exp_().mul_((2 * np.pi) ** -0.5)]
    for k in range(n - 1):
        cdf.append(torch.addcmul(-k * cdf[k], z, cdf[k + 1], value=-1))
    return [z * cdf[0], *(torch.addcmul(k * cdf[k - 1], z, cdf[k]) for k in range(1, n + 1))]


# The common functions have closed forms. `differentiate_elementwise` takes any other.
ACTIVATIONS: dict[str, taylor.Activation] = {
    # By the logistic function, tanh takes half the time, and is accurate to the rounding of 1, as a layer needs.
    "tanh": partial(taylor.differentiate_tanh, tanh=lambda z: (s := (z + z).sigmoid_()).add_(s).sub_(1)),
    "sin": taylor.ACTIVATIONS["sine"],
    "cos": lambda z, n: taylor.ACTIVATIONS["sine"](z, n + 1)[1:],
    "exp": lambda z, n: [z.exp()] * (n + 1),
    "silu": taylor.ACTIVATIONS["silu"],
    "relu": taylor.ACTIVATIONS["relu"],
    "gelu": _differentiate_gelu,
}


def differentiate_elementwise(function: Callable[[Tensor], Tensor], z: Tensor, count: int) -> list[Tensor]:
    with torch.enable_grad():
        derivatives = [function(z := z.detach().requires_grad_())]
        for _ in range(count):
            derivatives.append(taylor.differentiate_sum(derivatives[-1], z))
    return [derivative.detach() for derivative in derivatives]


class Elementwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, activation: taylor.Activation, orders: taylor.Orders) -> Tensor:
        ctx.orders = orders
        result, ctx.slope = taylor.apply_stacked_activation(activation, z, orders, True)
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, None, None]:
        return taylor.compute_product_vjp(ctx.slope, cotangents[0], ctx.orders), None, None


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, orders: taylor.Orders) -> Tensor:
        ctx.orders, ctx.factors = orders, (b.detach().unbind(), a.detach().unbind())
        return taylor.multiply_jets(a.unbind(), b, orders)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.factors, ctx.needs_input_grad, strict=False)
        return *(
            taylor.compute_product_vjp(f, cotangents[0], ctx.orders) if is_needed else None for f, is_needed in pairs
        ), None


class Shift(torch.autograd.Function):
    """sign · jet + offset. Autograd sums each cotangent over the axes along which its operand was broadcast."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, offset: Tensor | float, sign: int) -> Tensor:
        ctx.sign = sign
        result = (sign * stack.expand(np.broadcast_shapes(stack.shape, getattr(offset, "shape", ())))).contiguous()
        result[0].add_(offset)
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        (cotangent,) = cotangents
        return cotangent if ctx.sign == 1 else -cotangent, cotangent[0] if ctx.needs_input_grad[1] else None, None


def apply_affine_map(stack: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """One matrix product for all orders. The bias changes only the value."""
    result = multiply_matrices(stack.flatten(0, -2), matrix.T).view(*stack.shape[:-1], -1)
    if bias is not None:
        result[0].add_(bias)
    return result


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(stack, matrix)
        return apply_affine_map(stack, matrix, bias)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        (stack, matrix), (cotangent,) = ctx.saved_tensors, cotangents
        rows, needs = cotangent.flatten(0, -2), ctx.needs_input_grad
        return (
            multiply_matrices(rows, matrix).view_as(stack) if needs[0] else None,
            multiply_matrices(rows.T, stack.flatten(0, -2)) if needs[1] else None,
            cotangent[0].flatten(0, -2).sum(0) if needs[2] else None,
        )
