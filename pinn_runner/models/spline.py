"""Spline bases: a tensor product for a field, and an interpolant through nodes for an unknown function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import khatri_rao
from torch import Tensor

from pinn_runner.models.ansatz import Ansatz, to_tensor
from pinn_runner.numerics.interpolation import build_knots, compute_greville_points
from pinn_runner.numerics.linalg import get_chunk_factor
from pinn_runner.numerics.taylor import Order, Orders
from pinn_runner.observations.operators import to_parts
from pinn_runner.optimizers.banded import BandedNormalMatrix, BandStructure

_TILE_INTERVALS = 3  # along each axis; the points of a tile share one small dense Jacobian
_CHUNK_VALUE_COUNT = 2**22
_BATCH_VALUE_COUNT = 2**18  # in the Gram matrices of a batch of tiles, so that they fit in the cache


class Tiles(NamedTuple):
    """Points packed into groups of equal size, each within one tile."""

    slots: Tensor  # [groups, slots]: the index of the point in each slot, or the point count for an empty slot
    slot_indices: Tensor  # [points]: the flat index of each point's slot
    columns: Tensor  # [groups, local functions]: the basis functions that are nonzero on the group's tile
    factors: list[Tensor]  # for each axis, [groups, orders, slots, local functions along it]

    def pack_values(self, values: Tensor) -> Tensor:
        """[..., points] -> [..., groups, slots], with zeros in the empty slots."""
        return torch.nn.functional.pad(values, (0, 1))[..., self.slots]


def _compute_tensor_product(factors: list[Tensor]) -> Tensor:
    """The basis [groups, orders, slots, local functions] that some of a tile's `factors` span."""
    return reduce(lambda basis, factor: (basis[..., :, None] * factor[..., None, :]).flatten(-2), factors)


@dataclass(eq=False)
class TensorSpline(Ansatz):
    """A complex field as B-splines of one degree on uniform knots.

    The axis with the most basis functions varies slowest in the weights, which minimizes the bandwidth of JᵀJ.
    """

    low: list[float]
    high: list[float]
    intervals: list[int]
    degree: int
    scale: float

    output_count = 2
    is_linear = True

    def __post_init__(self) -> None:
        self.knots = [build_knots(*axis, self.degree) for axis in zip(self.low, self.high, self.intervals, strict=True)]
        self.counts = [count + self.degree for count in self.intervals]
        self._axes = sorted(range(len(self.counts)), key=lambda axis: -self.counts[axis])
        self._tile_shape = [min(_TILE_INTERVALS, count) for count in self.intervals]
        self.size = 2 * prod(self.counts)

    @property
    def band(self) -> BandStructure:
        return BandStructure(max(self.counts), self.size // max(self.counts), self.degree)

    def interpolate(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The weights of the spline that interpolates a complex `function` of [points, axes]."""
        sites = [
            compute_greville_points(*axis, self.degree) for axis in zip(self.low, self.high, self.counts, strict=True)
        ]
        values = function(np.stack(np.meshgrid(*sites, indexing="ij"), -1).reshape(-1, len(sites))).reshape(self.counts)
        for axis, (coordinates, knots) in enumerate(zip(sites, self.knots, strict=True)):
            values = np.moveaxis(make_interp_spline(coordinates, values, self.degree, knots, axis=axis).c, 0, axis)
        return np.ascontiguousarray(values.transpose(self._axes) / self.scale).view(float).reshape(-1)

    def estimate_knot_errors(self, weights: Tensor) -> list[float]:
        """For each axis, the rms jump of the highest derivative across a knot, in units of the knot spacing."""
        coefficients = weights.cpu().numpy().reshape(*(self.counts[axis] for axis in self._axes), 2)
        errors = []
        for axis, knots in enumerate(self.knots):
            breakpoints = np.unique(knots)
            spline = BSpline(knots, coefficients, self.degree, axis=self._axes.index(axis))
            highest = spline((breakpoints[1:] + breakpoints[:-1]) / 2, self.degree)
            jumps = np.diff(highest, axis=spline.axis) if self.intervals[axis] > 1 else highest
            errors.append(float(np.sqrt(np.mean(jumps**2)) * (breakpoints[1] - breakpoints[0]) ** self.degree))
        return errors

    def argsort_points(self, points: np.ndarray) -> np.ndarray:
        return np.argsort(self._find_tiles(points)[1], kind="stable")

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        local_count = prod(count + self.degree for count in self._tile_shape)
        return _CHUNK_VALUE_COUNT // (local_count * max(order_count, 2 * row_count))

    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> Tiles:
        """`points` must be in the order of `argsort_points`."""
        starts, tile = self._find_tiles(points)
        _, first_indices, point_counts = np.unique(tile, return_index=True, return_counts=True)
        # The fullest tiles take several groups, so that the others need little padding.
        group_size = int(np.quantile(point_counts, 0.9, method="higher"))
        slot = (np.arange(len(points)) - np.repeat(first_indices, point_counts)) % group_size
        slot_indices = (np.cumsum(slot == 0) - 1) * group_size + slot
        slots = np.full((np.sum(slot == 0), group_size), len(points))
        slots.flat[slot_indices] = np.arange(len(points))
        columns, factors = np.zeros((len(slots), 1), int), []
        for axis in self._axes:
            local = starts[axis][:, None] + np.arange(self._tile_shape[axis] + self.degree)
            columns = (columns[:, :, None] * self.counts[axis] + local[slot == 0, None]).reshape(len(slots), -1)
            distinct, inverse = np.unique(points[:, axis], return_inverse=True)
            basis = BSpline.construct_fast(self.knots[axis], np.eye(self.counts[axis]), self.degree)
            values = {n: basis(distinct, n)[inverse[:, None], local] for n in {order[axis] for order in orders}}
            factor = np.zeros((len(orders), slots.size, local.shape[1]))
            factor[:, slot_indices] = [values[order[axis]] for order in orders]
            factors.append(to_tensor(factor.reshape(len(orders), *slots.shape, -1).swapaxes(0, 1), template))
        factors[0] *= self.scale
        to_device = partial(torch.as_tensor, device=template.device)
        return Tiles(to_device(slots), to_device(slot_indices), to_device(columns), factors)

    def forward(self, weights: Tensor, prepared: Tiles, orders: Orders, record: bool) -> tuple[Tensor, Tiles]:
        leading, others = prepared.factors[0], _compute_tensor_product(prepared.factors[1:])
        local = weights.view(-1, 2)[prepared.columns].view(len(leading), leading.shape[-1], -1)
        contracted = torch.bmm(leading.flatten(1, 2), local).view(*others.shape, 2)
        jets = (contracted * others[..., None]).sum(-2)
        return jets.permute(3, 1, 0, 2).flatten(2)[..., prepared.slot_indices], prepared

    def compute_vjp(self, tape: Tiles, cotangent: Tensor) -> Tensor:
        leading, others = tape.factors[0], _compute_tensor_product(tape.factors[1:])
        expanded = others[..., None] * tape.pack_values(cotangent[:, 0]).permute(2, 1, 3, 0)[..., None, :]
        local = torch.bmm(leading.flatten(1, 2).mT, expanded.flatten(3).flatten(1, 2)).reshape(-1, 2)
        return cotangent.new_zeros(self.size // 2, 2).index_add_(0, tape.columns.flatten(), local).flatten()

    def accumulate_normal_matrix(
        self, normal: BandedNormalMatrix, tape: Tiles, cotangent: Tensor, border: Tensor | None, whitener: Tensor | None
    ) -> None:
        assert whitener is None, "a whitener couples the points, so JᵀJ would not be banded"
        columns = torch.cat([2 * tape.columns, 2 * tape.columns + 1], 1)
        # Every tile has the same offsets from its first column, so their pattern in the panels is computed once.
        _, height, m = normal.panels.shape
        offsets = columns[0] - columns[0, 0]
        lower = offsets[:, None] - offsets // m * m
        i, j = ((offsets[:, None] >= offsets) & (lower < height)).nonzero().unbind(1)
        entries, pattern = i * len(offsets) + j, offsets[j] // m * height * m + lower[i, j] * m + offsets[j] % m
        origins = columns[:, 0] // m * height * m + columns[:, 0] % m * (m + 1)
        packed = tape.pack_values(cotangent).permute(3, 4, 1, 0, 2)  # [groups, slots, rows, parts, orders]
        points = tape.slots.clamp(max=cotangent.shape[-1] - 1)  # an empty slot's row is zero, so any index is valid
        batch_size = max(1, _BATCH_VALUE_COUNT * get_chunk_factor(cotangent) ** 2 // len(offsets) ** 2)
        for groups in (slice(start, start + batch_size) for start in range(0, len(columns), batch_size)):
            basis = _compute_tensor_product([factor[groups] for factor in tape.factors])
            # [groups, slots · rows, parts · local functions]
            jacobian = (packed[groups].flatten(2, 3) @ basis.transpose(1, 2)).view(len(basis), -1, len(offsets))
            gram = torch.bmm(jacobian.mT, jacobian).flatten(1).gather(1, entries.expand(len(basis), -1))
            normal.panels.view(-1).scatter_add_(0, (origins[groups, None] + pattern).flatten(), gram.flatten())
            if border is not None:
                packed_border = border.view(len(border), cotangent.shape[1], -1).permute(2, 1, 0)[points[groups]]
                cross_terms = torch.bmm(jacobian.mT, packed_border.flatten(1, 2))
                normal.border.index_add_(0, columns[groups].flatten(), cross_terms.flatten(0, 1))

    def _find_tiles(self, points: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """For each point, the first basis function of its tile along each axis, and the tile's flat index."""
        starts = []
        for knots, x, count, tile_size in zip(self.knots, points.T, self.intervals, self._tile_shape, strict=True):
            interval = (np.searchsorted(knots, x, "right") - 1 - self.degree).clip(0, count - 1)
            starts.append(np.minimum(interval // tile_size * tile_size, count - tile_size))
        return starts, np.ravel_multi_index([starts[a] for a in self._axes], [self.counts[a] for a in self._axes])


@dataclass(eq=False)
class NodalSpline(Ansatz):
    """A complex function whose weights are its values on a grid of nodes, as [parts, nodes] in units of `scale`."""

    low: list[float] | float
    high: list[float] | float
    count: list[int] | int
    scale: float
    part_count: int = 2

    output_count = 2
    is_linear = True

    def __post_init__(self) -> None:
        self.axis_coordinates, self._bases = [], []
        for low, high, count in np.broadcast(self.low, self.high, self.count):
            degree = min(9, count - 1)
            self.axis_coordinates.append(compute_greville_points(low, high, count, degree))
            knots = build_knots(low, high, count - degree, degree)
            self._bases.append(make_interp_spline(self.axis_coordinates[-1], np.eye(count), degree, knots))
        self.nodes = np.stack(np.meshgrid(*self.axis_coordinates, indexing="ij"), -1).reshape(-1, len(self._bases))
        self.size = self.part_count * len(self.nodes)

    def interpolate(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return to_parts(function(self.nodes))[: self.part_count].ravel() / self.scale

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        return _CHUNK_VALUE_COUNT // self.size

    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> Tensor:
        def evaluate_basis(order: Order) -> np.ndarray:
            return reduce(khatri_rao, (basis(x, n).T for basis, x, n in zip(self._bases, points.T, order, strict=True)))

        return to_tensor(self.scale * np.stack(list(map(evaluate_basis, orders)), 1), template)

    def forward(self, weights: Tensor, prepared: Tensor, orders: Orders, record: bool) -> tuple[Tensor, Tensor]:
        parts = torch.nn.functional.pad(weights, (0, 2 * len(self.nodes) - self.size)).view(2, -1)
        return torch.tensordot(parts, prepared, 1), prepared

    def compute_vjp(self, tape: Tensor, cotangent: Tensor) -> Tensor:
        return (cotangent[: self.part_count].flatten(1) @ tape.flatten(1).T).flatten()

    def compute_jacobian(self, tape: Tensor, cotangent: Tensor) -> Tensor:
        return torch.einsum("prcn,kcn->pkrn", cotangent[: self.part_count], tape).flatten(0, 1)
