"""Taylor-mode differentiation of ordinary torch code: a `Jet` stands in for a tensor and carries its derivatives.

One pass then gives every derivative that a PDE needs, and autograd differentiates that pass by the weights. An
operation without a rule raises `NotImplementedError`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pinn_runner.numerics import jet_kernels, taylor

_OPERATORS = [*(prefix + name for name in ("add", "sub", "mul", "truediv") for prefix in ("", "r"))]
_OPERATORS += ["pow", "neg", "matmul", "getitem", "len"]
_PROPERTIES = {"shape", "dtype", "device", "ndim", "is_cuda", "requires_grad"}
# These do not depend on the values, so their results are constants.
_QUERIES = {
    *("size", "dim", "numel", "len"),
    *("ones_like", "zeros_like", "full_like", "new_ones", "new_zeros", "new_tensor"),
}
# These are linear in their tensors, so they act on each derivative alike.
_LINEAR = {
    *("getitem", "cat", "concat", "concatenate", "stack", "hstack", "column_stack", "split", "chunk", "unbind"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "narrow"),
    *("expand", "repeat", "repeat_interleave", "index_select", "flip", "roll", "sum", "mean", "cumsum"),
    *("clone", "contiguous", "to", "float", "double"),
}
_ELEMENTWISE = {
    *("tan", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "pow", "abs", "erf", "sigmoid"),
    *("sinh", "cosh", "asinh", "atan", "arctan", "sinc", "gelu", "softplus", "elu", "selu", "celu", "mish"),
    *("leaky_relu", "softsign", "log_sigmoid", "tanhshrink", "clamp"),
}


class WeightUse(NamedTuple):
    """An operation on a jet and a tensor `operand` that depends on the weights but not on the points."""

    operand: Tensor
    result: Tensor
    # Given the result's cotangent, adds each point's gradient to [the operand's shape..., points].
    add_gradients: Callable[[Tensor, Tensor], object]


class Jet:
    """`stack` is [orders, points, ...]. Each use of a weight is appended to `uses`, which related jets share."""

    def __init__(self, stack: Tensor, orders: taylor.Orders, uses: list[WeightUse]) -> None:
        self.stack, self.orders, self.uses = stack, orders, uses

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _apply_operation(function.__name__.strip("_"), function, *args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return getattr(self.stack[0], name)
        return partial(_apply_operation, name, getattr(Tensor, name), self)

    def derive(self, stack: Tensor) -> "Jet":
        return Jet(stack, self.orders, self.uses)

    def record_use(self, operand: Any, add_gradients: Callable[[Tensor, Tensor], object]) -> "Jet":
        if isinstance(operand, Tensor) and operand.requires_grad:
            self.uses.append(WeightUse(operand, self.stack, add_gradients))
        return self


for _name in _OPERATORS:
    setattr(
        Jet, f"__{_name}__", lambda *args, name=_name: _apply_operation(name, getattr(Tensor, f"__{name}__"), *args)
    )


def _apply_operation(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if name in _RULES:
        return _RULES[name](*args, **kwargs)
    if name in _LINEAR:
        return _apply_to_each_order(function, args, kwargs)
    jet, *others = args
    if name in _QUERIES:
        return function(jet.stack[0], *others, **kwargs)
    if name in jet_kernels.ACTIVATIONS and kwargs.get("approximate", "none") == "none":
        return _apply_elementwise(jet_kernels.ACTIVATIONS[name], jet)
    if name in _ELEMENTWISE and not any(isinstance(other, Jet) or torch.is_tensor(other) for other in others):
        kwargs.pop("inplace", None)
        return _apply_elementwise(
            partial(jet_kernels.differentiate_elementwise, lambda z: function(z, *others, **kwargs)), jet
        )
    raise NotImplementedError(f"{name} has no Taylor rule")


def _apply_to_each_order(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The first argument holds the operands. Those that are not jets are constants."""
    operands, structure = pytree.tree_flatten(args[0])
    jet = next(operand for operand in operands if isinstance(operand, Jet))
    columns = [
        x.stack.unbind() if isinstance(x, Jet) else [x, *[torch.zeros_like(x)] * len(jet.orders[1:])] for x in operands
    ]
    results = [
        function(pytree.tree_unflatten(row, structure), *args[1:], **kwargs) for row in zip(*columns, strict=True)
    ]
    return pytree.tree_map(lambda *parts: jet.derive(torch.stack(parts)), *results)


def _apply_elementwise(activation: taylor.Activation, jet: Jet) -> Jet:
    if not jet.stack.requires_grad:
        return jet.derive(taylor.apply_stacked_activation(activation, jet.stack, jet.orders, False)[0])
    return jet.derive(jet_kernels.Elementwise.apply(jet.stack, activation, jet.orders))


def _apply_linear(jet: Jet, weight: Tensor, bias: Tensor | None = None) -> Jet:
    def add_matrix_gradients(cotangent: Tensor, total: Tensor) -> None:
        # With the points last, an outer product of short vectors is still a long vectorized loop.
        left, right = (x.movedim(1, -1).flatten(0, -3).contiguous() for x in (cotangent, jet.stack.detach()))
        for column, row in zip(left[:, :, None], right, strict=True):
            total.addcmul_(column, row)

    if not isinstance(jet, Jet) or not torch.is_tensor(weight) or weight.ndim != 2:
        raise NotImplementedError("a matrix product has a Taylor rule only with a constant matrix on the right")
    if not torch.is_grad_enabled():
        return jet.derive(jet_kernels.apply_affine_map(jet.stack, weight, bias))
    result = jet.derive(jet_kernels.Linear.apply(jet.stack, weight, bias)).record_use(weight, add_matrix_gradients)
    return result.record_use(bias, _add_offset_gradients)


def _add_offset_gradients(cotangent: Tensor, total: Tensor) -> None:
    """Of an operand that is broadcast and added to the value."""
    shape = ((1,) * cotangent.ndim + total.shape)[1 - cotangent.ndim :]
    total += cotangent[0].movedim(0, -1).sum_to_size(shape).reshape(total.shape)


def _align_ranks(a: Any, b: Any) -> tuple[Jet, Tensor, Any]:
    """A jet among the operands, its stack and the other's stack or value, such that these broadcast as they would."""
    jet, other = (a, b) if isinstance(a, Jet) else (b, a)
    rank = max(jet.stack.ndim, getattr(other, "ndim", 0) + 1)
    first, second = (
        x.stack[(slice(None), *[None] * (rank - x.stack.ndim))] if isinstance(x, Jet) else x for x in (jet, other)
    )
    return jet, first, second


def _add(a: Any, b: Any) -> Jet:
    jet, stack, other = _align_ranks(a, b)
    if isinstance(a, Jet) and isinstance(b, Jet):
        return jet.derive(stack + other)
    return jet.derive(jet_kernels.Shift.apply(stack, other, 1)).record_use(other, _add_offset_gradients)


def _subtract(a: Any, b: Any) -> Jet:
    jet, stack, other = _align_ranks(a, b)
    if not isinstance(b, Jet):
        return _add(a, -b)
    if isinstance(a, Jet):
        return jet.derive(stack - other)
    return jet.derive(jet_kernels.Shift.apply(stack, a, -1)).record_use(a, _add_offset_gradients)


def _multiply(a: Any, b: Any) -> Jet:
    jet, stack, other = _align_ranks(a, b)
    if isinstance(a, Jet) and isinstance(b, Jet):
        return jet.derive(jet_kernels.Product.apply(stack, other, jet.orders))
    result = jet.derive(stack * other)
    return result.record_use(
        other, lambda cotangent, total: _add_offset_gradients((cotangent * stack.detach()).sum(0)[None], total)
    )


def _normalize_layer(jet: Any, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Jet:
    axes = tuple(range(-len(normalized_shape), 0))

    def compute_mean(x: Any) -> Any:
        return x.derive(x.stack.mean(axes, keepdim=True)) if isinstance(x, Jet) else x.mean(axes, keepdim=True)

    centered = jet - compute_mean(jet)
    result = centered * (compute_mean(centered.square()) + eps).rsqrt()
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


class DecomposedLayerNorm(torch.overrides.TorchFunctionMode):
    """For nested autograd. The third derivative of torch's `layer_norm` is wrong, and so is the gradient of u_xx."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return (_normalize_layer if function is torch.nn.functional.layer_norm else function)(*args, **kwargs or {})


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "radd"), _add),
    **dict.fromkeys(("mul", "rmul"), _multiply),
    **dict.fromkeys(("div", "truediv"), lambda a, b: _multiply(a, b**-1.0)),
    **dict.fromkeys(("matmul", "mm"), lambda jet, matrix: _apply_linear(jet, matrix.t())),
    **dict.fromkeys(("rtruediv", "rdiv"), lambda a, b: _multiply(b, a**-1.0)),
    "sub": _subtract,
    "rsub": lambda a, b: _subtract(b, a),
    "neg": lambda jet: jet.derive(-jet.stack),
    "square": lambda jet: _multiply(jet, jet),
    "linear": _apply_linear,
    "layer_norm": _normalize_layer,
}
