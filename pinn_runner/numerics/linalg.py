"""The matrix products that dominate training, each dispatched to the fastest backend."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pinn_runner.numerics.threads import count_task_threads, map_in_parallel

_MIN_ONEDNN_SIZE = 32  # a product with a smaller dimension does not amortize oneDNN's setup
# Until glibc has freed one block this large, it unmaps memory at once, and every epoch has to fault it in again.
torch.empty(31 * 2**20, dtype=torch.uint8)


def get_chunk_factor(template: Tensor) -> int:
    """Chunks of points are sized for a CPU's cache. The device of `template` needs this many times more."""
    return 16 if template.is_cuda else 1


def _multiply_with_onednn(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")


def _should_use_onednn(operand: Tensor, min_dimension: int) -> bool:
    """torch sends float32 products to MKL, which leaves AVX-512 unused on AMD CPUs; oneDNN is twice as fast there."""
    return (
        min_dimension >= _MIN_ONEDNN_SIZE
        and operand.is_cpu
        and operand.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


# A custom operator is opaque to torch.compile, which would otherwise copy the transposed operand.
_library = torch.library.Library("pinn_runner", "DEF")
_library.define("multiply_with_onednn(Tensor a, Tensor b) -> Tensor")
_library.impl("multiply_with_onednn", _multiply_with_onednn, "CPU")
_library.impl("multiply_with_onednn", torch.mm, "Meta")


def multiply_batched(a: Tensor, b: Tensor) -> Tensor:
    """Batched a @ b, without autograd."""
    if len(a) == 1 and _should_use_onednn(a, min(*a.shape[1:], b.shape[2])):
        return torch.ops.pinn_runner.multiply_with_onednn(a[0], b[0])[None]
    return multiply_batched_as_dense(a, b) if a.is_cuda and a.shape[2] > 8 * b.shape[2] else torch.bmm(a, b)


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, without autograd. NumPy's OpenBLAS is twice as fast as MKL on thin float64 matrices, but is not traced."""
    if a.is_cpu and a.dtype == b.dtype == torch.float64 and not is_in_torch_dispatch_mode():
        return torch.from_numpy(a.detach().numpy() @ b.detach().numpy())
    return (
        torch.ops.pinn_runner.multiply_with_onednn(a, b) if _should_use_onednn(a, min(*a.shape, b.shape[1])) else a @ b
    )


def multiply_batched_as_dense(a: Tensor, b: Tensor) -> Tensor:
    """Batched a @ b as the diagonal blocks of one product: cuBLAS parallelizes a long sum only if there is no batch."""
    dense = a.flatten(0, 1) @ b.mT.flatten(0, 1).T
    return dense.view(len(a), a.shape[1], len(b), -1).diagonal(dim1=0, dim2=2).permute(2, 0, 1)


def compute_gram(rows: Tensor) -> Tensor:
    """rows @ rows.T, at about half the cost of a general product."""
    if rows.is_cpu and rows.dtype == torch.float64:
        array = (rows if 1 in rows.stride() else rows.contiguous()).numpy()
        return torch.from_numpy(array @ array.T)  # NumPy detects the symmetry and calls syrk
    lower, block_size = rows.new_zeros(len(rows), len(rows)), max(-(-len(rows) // 5), 256)
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        lower[start:, block] = multiply_batched(rows[None, start:], rows[None, block].mT)[0]
    return lower.tril() + lower.tril(-1).T


def sum_grams_in_parallel(rows: Tensor) -> Tensor:
    """rows @ rows.T, with a part of the columns for each of `map_in_parallel`'s threads."""
    return reduce(Tensor.add_, map_in_parallel(compute_gram, rows.tensor_split(count_task_threads(), 1)))


def factorize_cholesky(matrix: Tensor, shift: Tensor) -> Callable[[Tensor], Tensor] | None:
    """v ↦ (matrix + diag shift)⁻¹ v, or `None` if that symmetric matrix is not positive definite."""
    shifted = matrix.clone().T  # in LAPACK's layout, so that it is factorized in place
    shifted.diagonal().add_(shift)
    lower, status = torch.linalg.cholesky_ex(shifted, out=(shifted, shift.new_empty((), dtype=torch.int32)))

    def solve(vector: Tensor) -> Tensor:  # unlike `cholesky_solve`, this does not copy the factor
        half = torch.linalg.solve_triangular(lower, vector[:, None], upper=False)
        return torch.linalg.solve_triangular(lower.T, half, upper=True)[:, 0]

    return None if status else solve


def add_gram(target: Tensor, rows: Tensor) -> None:
    """Add rows @ rows.T to at least the lower triangle of `target`. torch has no syrk, so this bisects recursively."""
    if len(rows) < 128:
        target.addmm_(rows, rows.T)
    else:
        half = len(rows) // 2
        add_gram(target[:half, :half], rows[:half])
        add_gram(target[half:, half:], rows[half:])
        target[half:, :half].addmm_(rows[half:], rows[:half].T)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, matrix)
        return _multiply_with_onednn(inputs, matrix.T, bias)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (inputs, matrix), (cotangent,) = ctx.saved_tensors, cotangents
        return _multiply_with_onednn(cotangent, matrix), _multiply_with_onednn(cotangent.T, inputs), cotangent.sum(0)


def apply_linear_layer(inputs: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    """`torch.nn.functional.linear`, with autograd, through oneDNN where that is faster."""
    if _should_use_onednn(matrix, min(len(inputs), *matrix.shape) // 2):
        return _OneDnnLinear.apply(inputs, matrix, bias)
    return torch.nn.functional.linear(inputs, matrix, bias)
