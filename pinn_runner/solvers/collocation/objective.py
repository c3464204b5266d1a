"""A loss made of residual blocks: its value, gradient and normal equations, computed one chunk of points at a time."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.ansatz import to_tensor
from pinn_runner.models.pointwise import FIELD_BLOCK, PointwiseModel
from pinn_runner.numerics.linalg import add_gram, get_chunk_factor
from pinn_runner.numerics.threads import map_in_parallel
from pinn_runner.optimizers.banded import BandedNormalMatrix
from pinn_runner.optimizers.least_squares import LeastSquaresProblem
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.residual_block import BlockEvaluator, Chunk, ResidualBlock
from pinn_runner.solvers.collocation.unknown_table import UnknownTable

_MAX_STORED_JACOBIAN_VALUES = 2**25  # 270 MB in float64
_PARTIAL_SUM_COUNT = 32  # for each term, so that a GPU's atomic additions do not all contend for one address


class Linearization(NamedTuple):
    normal: BandedNormalMatrix
    residuals: Tensor
    gradient: Tensor  # Jᵀr
    jacobian: list[tuple[slice, slice, Tensor]]  # (weights, rows, that block of Jᵀ); empty if it is too large to store

    def apply_transpose(self, cotangent: Tensor) -> Tensor:
        gradient = torch.zeros_like(self.gradient)
        for weights, rows, block in self.jacobian:
            gradient[weights].addmv_(block, cotangent[rows])
        return gradient


class Objective(LeastSquaresProblem):
    """Σ over terms of weight · Σ residual². A term that is not in `term_weights` has the weight one."""

    def __init__(
        self,
        model: PointwiseModel,
        blocks: Sequence[ResidualBlock],
        term_weights: dict[str, float],
        for_jacobian: bool = True,
    ) -> None:
        self.model = model
        self.table = UnknownTable(model, blocks)
        template = model.weights
        self.call: Callable[..., Any] = operator.call  # or a `Compiler`
        self.chunks: list[tuple[BlockEvaluator, Chunk, Tensor]] = []  # with each point's column of the table
        terms, scales, point_indices, point_count = [], [], [], 0
        for block in blocks:
            evaluator = BlockEvaluator(block, model, self.table.channels)
            ansatz, shape = evaluator.ansatz, (len(block.kernel.rows), len(block.points))
            term, scale, target = (np.broadcast_to(array, shape) for array in (block.term, block.scale, block.target))
            partition = [np.arange(shape[1])]
            if evaluator.orders and block.whitener is None:
                chunk_size = ansatz.get_chunk_size(len(evaluator.orders), shape[0], for_jacobian) * get_chunk_factor(
                    template
                )
                partition = np.array_split(ansatz.argsort_points(block.points), -(-shape[1] // chunk_size))
            for indices in partition:
                points = block.points[indices]
                prepared = ansatz.prepare_points(points, evaluator.orders, template) if evaluator.orders else None
                tensors = (to_tensor(array, template) for array in (points.T, target[:, indices], scale[:, indices]))
                self.chunks.append((evaluator, Chunk(prepared, *tensors), self.table.find_columns(points)))
                terms.append(term[:, indices].flatten())
                scales.append(scale[:, indices].flatten())
                point_indices.append(np.tile(point_count + indices, shape[0]))
            point_count += shape[1]
        self.points = np.concatenate([block.points for block in blocks])
        self.row_points = np.concatenate(point_indices)  # the index in `points` of each residual of a block
        # Weight decay adds a residual for each weight of the field model.
        terms.append(np.full(model.field_model.size if term_weights.get("decay") else 0, LOSS_TERMS.index("decay")))
        self._row_counts = [len(term) for term in terms]
        self._unweighted_scale = to_tensor(np.concatenate([*scales, np.ones(self._row_counts[-1])]), template)
        self.row_terms = torch.as_tensor(np.concatenate(terms), device=template.device)
        offsets = torch.arange(len(self.row_terms), device=template.device) % _PARTIAL_SUM_COUNT
        self._partial_sum_indices = self.row_terms * _PARTIAL_SUM_COUNT + offsets
        self.term_weights = {LOSS_TERMS[index]: 1.0 for index in self.row_terms.unique().tolist()}
        self.set_term_weights(term_weights)

    def set_term_weights(self, term_weights: dict[str, float], row_weights: Tensor | None = None) -> None:
        """Change the weights of some terms, to positive values, and give each residual's square a further factor.

        Compiled code and CUDA graphs remain valid.
        """
        self.term_weights = {term: term_weights.get(term, weight) for term, weight in self.term_weights.items()}
        factors = self._unweighted_scale.new_tensor([self.term_weights.get(term, 0.0) for term in LOSS_TERMS]).sqrt()
        self.row_factors = factors[self.row_terms] * (1 if row_weights is None else row_weights.sqrt())
        *scales, self._decay_scale = (self._unweighted_scale * self.row_factors).split(self._row_counts)
        for (_, chunk, _), scale in zip(self.chunks, scales, strict=True):
            chunk.scale.copy_(scale.view_as(chunk.scale))

    def sum_terms(self, residuals: Tensor) -> Tensor:
        """The weighted loss of each of LOSS_TERMS."""
        sums = residuals.new_zeros(len(LOSS_TERMS) * _PARTIAL_SUM_COUNT, dtype=torch.float64)
        return (
            sums.index_add_(0, self._partial_sum_indices, residuals.square().double()).view(len(LOSS_TERMS), -1).sum(1)
        )

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        """Each term without its weight, and the weighted total."""
        sums = dict(zip(LOSS_TERMS, self.sum_terms(residuals).tolist(), strict=True))
        return {term: sums[term] / weight for term, weight in self.term_weights.items()} | {"total": sum(sums.values())}

    def compute_residuals(self, weights: Tensor) -> Tensor:
        field_weights, table = weights[self.model.layout[FIELD_BLOCK]], self.table.evaluate(weights, self.call)
        residuals = [
            evaluator.forward(field_weights, chunk, table.index_select(1, columns), False)[0].flatten()
            for evaluator, chunk, columns in self.chunks
        ]
        return torch.cat([*residuals, self._decay_scale * field_weights[: len(self._decay_scale)]])

    def compute_vjp(
        self, weights: Tensor, cotangent: Tensor | None = None, in_parallel: bool = False
    ) -> tuple[Tensor, Tensor]:
        """With `in_parallel`, the chunks are tasks for `map_in_parallel`."""
        field_weights, table = weights[self.model.layout[FIELD_BLOCK]], self.table.evaluate(weights, self.call)
        cotangents = [None] * len(self._row_counts) if cotangent is None else cotangent.split(self._row_counts)

        def compute_chunk_vjp(index: int) -> tuple[Tensor, Tensor, Tensor]:
            evaluator, chunk, columns = self.chunks[index]
            return self.call(
                BlockEvaluator.compute_vjp,
                evaluator,
                field_weights,
                chunk,
                table.index_select(1, columns),
                cotangents[index],
            )

        results = (map_in_parallel if in_parallel else map)(compute_chunk_vjp, range(len(self.chunks)))
        # A GPU adds in a nondeterministic order. With this sum in float64, float32 runs are still reproducible.
        residuals = []
        gradient = torch.zeros_like(field_weights)
        table_cotangent = torch.zeros_like(table, dtype=torch.float64)
        for (evaluator, _, columns), (chunk_residuals, chunk_gradient, rows) in zip(self.chunks, results, strict=True):
            residuals.append(chunk_residuals.flatten())
            gradient += chunk_gradient
            if evaluator.table_rows:
                table_cotangent.index_add_(1, columns, rows.double())
        if len(self._decay_scale):
            residuals.append(self._decay_scale * field_weights)
            gradient += self._decay_scale * (residuals[-1] if cotangents[-1] is None else cotangents[-1])
        return torch.cat(residuals), torch.cat(
            [gradient, *self.table.compute_vjp(weights, table_cotangent.to(weights), self.call)]
        )

    def linearize(self, weights: Tensor) -> Linearization:
        """JᵀJ is a band for the field model's weights, with a dense border for the functions and coefficients."""
        ansatz = self.model.field_model
        field = self.model.layout[FIELD_BLOCK]
        border = slice(self.model.field_model.size, None)
        table, row_jacobians = self.table.evaluate(weights, self.call), self.table.compute_row_jacobians(weights)
        normal = BandedNormalMatrix.create_zeros(ansatz.band, len(weights[border]), weights)
        is_stored = not ansatz.is_linear and len(weights) * len(self.row_terms) <= _MAX_STORED_JACOBIAN_VALUES
        gradient, residuals, stored, rows = torch.zeros_like(weights), [], [], slice(0, 0)
        for evaluator, chunk, columns in self.chunks:
            chunk_residuals, tape, jet_cotangent, border_jacobian = self._linearize_chunk(
                weights, evaluator, chunk, columns, table, row_jacobians
            )
            residuals.append(chunk_residuals.flatten())
            rows, field_jacobian = slice(rows.stop, rows.stop + len(residuals[-1])), None
            if border_jacobian is not None:
                add_gram(normal.corner, border_jacobian)
            if evaluator.orders:
                field_jacobian = ansatz.accumulate_normal_matrix(
                    normal, tape, jet_cotangent, border_jacobian, evaluator.whitener
                )
                if field_jacobian is None:
                    gradient[field] += ansatz.compute_vjp(
                        tape, (jet_cotangent * chunk_residuals[:, None]).sum(1, keepdim=True)
                    )
            for span, jacobian in ((field, field_jacobian), (border, border_jacobian)):
                if jacobian is not None:
                    gradient[span].addmv_(jacobian, residuals[-1])
                    stored += [(span, rows, jacobian)] if is_stored else []
        if len(self._decay_scale):
            residuals.append(self._decay_scale * weights[field])
            gradient[field] += self._decay_scale * residuals[-1]
            normal.panels.diagonal(dim1=1, dim2=2).add_(self._decay_scale.view(len(normal.panels), -1) ** 2)
            stored += [(field, slice(rows.stop, None), self._decay_scale.diag())] if is_stored else []
        normal.corner = normal.corner.tril() + normal.corner.tril(-1).T
        return Linearization(normal, torch.cat(residuals), gradient, stored)

    def compute_dense_jacobian(self, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The residuals, and J [rows, weights] of each chunk. For a network, without weight decay or a whitener."""
        table, row_jacobians = self.table.evaluate(weights, self.call), self.table.compute_row_jacobians(weights)
        field_size = self.model.field_model.size

        def linearize_chunk(task: tuple[BlockEvaluator, Chunk, Tensor]) -> tuple[Tensor, Tensor]:
            residuals, tape, cotangent, border = self._linearize_chunk(weights, *task, table, row_jacobians)
            evaluator, row_count = task[0], residuals.numel()
            if evaluator.orders:
                jacobian = evaluator.ansatz.compute_jacobian(tape, cotangent).flatten(1).T
            else:
                jacobian = weights.new_zeros(row_count, field_size)
            if len(weights) > field_size:
                border = weights.new_zeros(len(weights) - field_size, row_count) if border is None else border
                jacobian = torch.cat([jacobian, border.T], 1)
            return residuals.flatten(), jacobian

        residuals, jacobians = zip(*map_in_parallel(linearize_chunk, self.chunks), strict=True)
        return torch.cat(residuals), list(jacobians)

    def _linearize_chunk(
        self,
        weights: Tensor,
        evaluator: BlockEvaluator,
        chunk: Chunk,
        columns: Tensor,
        table: Tensor,
        row_jacobians: list[tuple[slice, Tensor]],
    ) -> tuple[Tensor, Any, Tensor, Tensor | None]:
        """The residuals, the field model's tape and cotangent, and Jᵀ of the other weights if it is not zero."""
        field_weights = weights[self.model.layout[FIELD_BLOCK]]
        residuals, tape, channels = evaluator.forward(field_weights, chunk, table.index_select(1, columns), True)
        identity = torch.diag_embed(chunk.scale.T, dim1=0, dim2=1)
        jet_cotangent, table_cotangent = evaluator.compute_input_cotangents(chunk, channels, identity)
        if not evaluator.table_rows:
            return residuals, tape, jet_cotangent, None
        border = chunk.scale.new_zeros(len(weights) - len(field_weights), *chunk.scale.shape)
        for row in evaluator.table_rows:
            block, slopes = row_jacobians[row]
            border[block].addcmul_(slopes.index_select(1, columns)[:, None], table_cotangent[row])
        border = border.flatten(1)
        return residuals, tape, jet_cotangent, border if evaluator.whitener is None else border @ evaluator.whitener.T


def compute_block_norm(block: ResidualBlock, model: PointwiseModel) -> float:
    return float(Objective(model, [block], {}, for_jacobian=False).compute_residuals(model.weights).norm())
