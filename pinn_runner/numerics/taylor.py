"""Taylor-mode differentiation of a pointwise activation, and the adjoint of that step.

A jet is a list of tensors, one for each derivative order in a downward-closed set. With y = f(z) and g = f'(z),
dy = g dz, so Leibniz's rule gives both directions:

    y[γ + e] = Σ_{β ≤ γ} C(γ, β) g[γ - β] z[β + e]        z̄[β] = Σ_{α ≥ β} C(α, β) g[α - β] ȳ[α]
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from math import comb, prod

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

Order = tuple[int, ...]
Orders = tuple[Order, ...]
Activation = Callable[[Tensor, int], list[Tensor]]  # (z, n) -> f(z) and its first n derivatives
_Rule = list[tuple[int, int, int]]  # the sum of factor · left[i] · right[j] over its (factor, i, j)


def compute_downward_closure(orders: Iterable[Order]) -> Orders:
    """`orders` and every order below them, lowest first."""
    closure = {lower for order in orders for lower in product(*(range(n + 1) for n in order))}
    return tuple(sorted(closure, key=lambda order: (sum(order), order[::-1])))


def differentiate_tanh(z: Tensor, n: int, tanh: Callable[[Tensor], Tensor] = torch.tanh) -> list[Tensor]:
    """Leibniz's rule on t' = 1 - t², with the symmetric terms merged."""
    t = [tanh(z)]
    for k in range(n):
        rule = [(-comb(k, j) * (2 if 2 * j < k else 1), j, k - j) for j in range(k // 2 + 1)]
        t.append(_apply_rule(rule, t, t) if k else 1 - t[0] * t[0])
    return t


def _differentiate_silu(z: Tensor, n: int) -> list[Tensor]:
    """z·s(z) for the logistic function s, which obeys s' = s(1 - s)."""
    s = [torch.sigmoid(z)]
    complement = [1 - s[0]]
    for k in range(n):
        s.append(_apply_rule([(comb(k, j), j, k - j) for j in range(k + 1)], s, complement))
        complement.append(-s[-1])
    return [z * s[0], *(torch.addcmul(k * s[k - 1], z, s[k]) for k in range(1, n + 1))]


def _differentiate_sine(z: Tensor, n: int) -> list[Tensor]:
    derivatives = [torch.sin(z), torch.cos(z)] if n else [torch.sin(z)]
    for k in range(n - 1):
        derivatives.append(-derivatives[k])
    return derivatives


ACTIVATIONS: dict[str, Activation] = {
    "tanh": differentiate_tanh,
    "silu": _differentiate_silu,
    "sine": _differentiate_sine,
    "relu": lambda z, n: [torch.relu(z), (z > 0).to(z.dtype), *[torch.zeros_like(z)] * n][: n + 1],
}


def apply_activation(
    activation: Activation, z: Sequence[Tensor], orders: Orders, extra_derivative_count: int = 0
) -> list[list[Tensor]]:
    """The jet of f(z), then those of the first `extra_derivative_count` derivatives of f.

    `z` may be shorter than `orders`: its higher derivatives are then zero.
    """
    max_order = sum(orders[-1]) + extra_derivative_count
    derivatives = activation(z[0], max_order)
    rules = [[term for term in rule if term[2] < len(z)] for rule in _build_forward_rules(orders)]
    jets: list[list[Tensor]] = [[]]
    for k in range(max_order, -1, -1):
        needed = [rule for order, rule in zip(orders[1:], rules, strict=True) if sum(order) <= max_order - k]
        jets.insert(0, [derivatives[k], *(_apply_rule(rule, jets[0], z) for rule in needed)])
    return jets[: extra_derivative_count + 1]


def compute_activation_vjp(
    slope: Sequence[Tensor], cotangent: Sequence[Tensor], orders: Orders, entry_count: int
) -> list[Tensor]:
    """The cotangent of the first `entry_count` entries of z from that of f(z), given the jet `slope` of f'(z)."""
    return [_apply_rule(rule, slope, cotangent) for rule in _build_adjoint_rules(orders)[:entry_count]]


def apply_stacked_activation(
    activation: Activation, z: Tensor, orders: Orders, needs_slope: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    """`apply_activation` for a jet stacked along its first axis: that of f(z), and if `needs_slope` the jet of f'(z).

    The functions on stacked jets suit eager execution. Each rule has a term with the underived left factor, so one
    operation gives that term of all rules, and no copy is needed to stack them. While they are traced for
    the compiler, which fuses operations but not updates of slices, they compute each order separately.
    """
    if is_in_torch_dispatch_mode():
        jet, *slopes = apply_activation(activation, z.unbind(), orders, needs_slope)
        return torch.stack(jet), slopes[0] if slopes else ()
    max_order, parts, rules = sum(orders[-1]) + needs_slope, z.unbind(), _build_forward_rules(orders)
    derivatives, result = activation(parts[0], max_order), torch.empty_like(z)
    slope = jet = [derivatives[max_order]]
    for k in reversed(range(max_order)):
        count = sum(sum(order) <= max_order - k for order in orders)
        entries = torch.mul(jet[0], z[1:count], out=None if k else result[1:]).unbind()
        _add_remaining_terms(entries, rules, jet, parts)
        slope, jet = jet, [derivatives[k], *entries]
    result[0] = derivatives[0]
    return result, slope


def multiply_jets(a: Sequence[Tensor], b: Tensor, orders: Orders) -> Tensor:
    """The jet of a product, stacked as `b` is."""
    if is_in_torch_dispatch_mode():
        return torch.stack([_apply_rule(rule, a, b.unbind()) for rule in _build_product_rules(orders)])
    product = a[0] * b
    _add_remaining_terms(product.unbind(), _build_product_rules(orders), a, b.unbind())
    return product


def compute_product_vjp(factor: Sequence[Tensor], cotangent: Tensor, orders: Orders) -> Tensor:
    """The stacked cotangent of a jet from that of its product with `factor`."""
    if is_in_torch_dispatch_mode():
        return torch.stack(compute_activation_vjp(factor, cotangent.unbind(), orders, len(orders)))
    result = factor[0] * cotangent
    _add_remaining_terms(result.unbind(), _build_adjoint_rules(orders), factor, cotangent.unbind())
    return result


def _add_remaining_terms(
    totals: Sequence[Tensor], rules: list[_Rule], left: Sequence[Tensor], right: Sequence[Tensor]
) -> None:
    for total, rule in zip(totals, rules, strict=False):
        for factor, i, j in rule:
            if i:
                total.addcmul_(left[i], right[j], value=factor)


def differentiate_sum(values: Tensor, inputs: Tensor) -> Tensor:
    """Where each value depends on its own inputs alone, this is each one's gradient. It is differentiable."""
    if not values.requires_grad:
        return torch.zeros_like(inputs)
    return torch.autograd.grad(values.sum(), inputs, create_graph=True, materialize_grads=True)[0]


def compute_nested_jets(function: Callable[[Tensor], Tensor], points: Tensor, orders: Orders) -> Tensor:
    """[orders, points, outputs] of any pointwise `function` of [points, axes], by nested reverse-mode autograd."""

    @cache
    def compute_gradients(order: Order) -> Tensor:
        return torch.stack([differentiate_sum(column, points) for column in compute_derivative(order).unbind(1)], 1)

    @cache
    def compute_derivative(order: Order) -> Tensor:
        if not any(order):
            return function(points)
        axis = max(index for index, n in enumerate(order) if n)
        return compute_gradients(shift_order(order, axis, -1))[..., axis]

    points = points.detach().requires_grad_()
    with torch.enable_grad():
        return torch.stack(list(map(compute_derivative, orders)))


def _apply_rule(rule: _Rule, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    (factor, i, j), *others = rule
    total = left[i] * right[j]
    if factor != 1:
        total *= factor
    for factor, i, j in others:
        total.addcmul_(left[i], right[j], value=factor)
    return total


def _list_leibniz_terms(order: Order) -> list[tuple[int, Order, Order]]:
    """(C(order, β), order - β, β) for every β ≤ order."""
    return [
        (prod(map(comb, order, lower)), tuple(a - b for a, b in zip(order, lower, strict=True)), lower)
        for lower in compute_downward_closure([order])
    ]


def shift_order(order: Order, axis: int, step: int) -> Order:
    return *order[:axis], order[axis] + step, *order[axis + 1 :]


@cache
def _build_forward_rules(orders: Orders) -> list[_Rule]:
    rules = []
    for order in orders[1:]:
        axis = max(index for index, n in enumerate(order) if n)
        terms = _list_leibniz_terms(shift_order(order, axis, -1))
        rules.append([(c, orders.index(rest), orders.index(shift_order(lower, axis, 1))) for c, rest, lower in terms])
    return rules


@cache
def _build_product_rules(orders: Orders) -> list[_Rule]:
    terms = map(_list_leibniz_terms, orders)
    return [[(c, orders.index(rest), orders.index(lower)) for c, rest, lower in rule] for rule in terms]


@cache
def _build_adjoint_rules(orders: Orders) -> list[_Rule]:
    terms = [(index, *term) for index, order in enumerate(orders) for term in _list_leibniz_terms(order)]
    return [[(c, orders.index(rest), index) for index, c, rest, lower in terms if lower == order] for order in orders]
