"""`torch.compile`, for runs that are long enough to amortize it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree


class Compiler:
    """Compiles a function of tensors on first use, for each distinct set of shapes.

    The function is first traced to a flat graph, which is several times faster to compile and to call than its Python
    source. Its non-tensor arguments become constants of the graph, so they must be hashable.
    """

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._is_available = True

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self._is_available:
            return function(*arguments)
        leaves, structure = pytree.tree_flatten(arguments)
        key = function, *(leaf.shape if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if key not in self._compiled:

            def call_flattened(*tensors: torch.Tensor) -> Any:
                remaining = iter(tensors)
                filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
                return function(*pytree.tree_unflatten(filled, structure))

            # The kernels release the GIL only when they are called from C++, and threads need that to run concurrently.
            # tanh by way of exp saves a tenth of an epoch. It is accurate to the rounding of 1, as a layer needs.
            options: dict[str, Any] = {"cpp_wrapper": tensors[0].is_cpu, "cpp.use_decompose_tanh": True}
            graph = make_fx(call_flattened)(*tensors)
            self._compiled[key] = torch.compile(graph, dynamic=False, fullgraph=True, options=options)
        try:
            return self._compiled[key](*tensors)
        except RuntimeError as error:  # the public base of every compiler failure; any other error recurs uncompiled
            self._is_available = False
            cause = str(getattr(error, "inner_exception", error)).partition("\n")[0][:120]
            self._notify(
                f"torch.compile needs a working C++ compiler, and on a GPU Triton ({cause}); "
                "the run continues uncompiled, and slower"
            )
            return function(*arguments)
