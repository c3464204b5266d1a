"""The model size that the samples require, and the next size to try when that is too small."""

from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from pinn_runner.inference.regression_spline import count_basis_functions
from pinn_runner.models.pointwise import FIELD_BLOCK, PointwiseModel
from pinn_runner.models.spline import TensorSpline
from pinn_runner.numerics.memory import require_memory
from pinn_runner.solvers.collocation.models import FastNetworkSettings, FastSettings, FastSplineSettings
from pinn_runner.solvers.collocation.noise_strategies import NoiseStrategy


@dataclass(frozen=True)
class _SizeLimits:
    """All but `max_band_values` are heuristic, and trade accuracy against time."""

    # For a regression spline with fewer basis functions, a high degree and refining every axis cost little, and
    # operations are too small for several threads.
    small_basis_size: int = 500
    max_band_values: float = 1.1e8  # a spline's JᵀJ and its factor take 16 bytes for each, 1.8 GB in all
    cheap_band_values: float = 1.5e6  # a step then takes a fraction of a second, and at ten times as many, seconds
    min_transverse_intervals: int = 8  # an unknown function may have more detail than the noisy samples show
    max_network_weights: int = 1600  # a step costs their square times the number of points
    small_network_weights: int = 500  # with fewer, the matrix products are too small for several threads
    shallow_basis_size: int = 150  # two hidden layers suffice for a field with less detail


_LIMITS = _SizeLimits()


@dataclass(frozen=True)
class SplineSize:
    intervals: list[int]
    degree: int

    @property
    def band_values(self) -> float:
        """The number of entries in the band of JᵀJ."""
        counts = [count + self.degree for count in self.intervals]
        return (2 * prod(counts)) ** 2 / max(counts) * (self.degree + 1)

    @property
    def is_cheap(self) -> bool:
        return self.band_values < _LIMITS.cheap_band_values

    @property
    def collocation_counts(self) -> list[int]:
        """Along each axis. There are more points than basis functions, so that the residual is small between them."""
        return [ceil(1.5 * count) + self.degree + 3 for count in self.intervals]

    @property
    def function_node_counts(self) -> list[float]:
        return [count + 9 for count in self.intervals[:-1]]

    def get_max_steps(self, is_first: bool, is_final: bool = False) -> int:
        """Of a stage. From a poor regression spline it takes about six steps, and the final stage takes one."""
        if not is_final:
            return 12
        return 3 if self.band_values <= 10 * _LIMITS.cheap_band_values else 1


@dataclass(frozen=True)
class NetworkSize:
    intervals: tuple[float, ...]  # along each axis, of the coarsest spline that resolves the field
    width: int
    depth: int
    activation: str
    extra_time_points: int
    has_2d_function: bool = False

    is_cheap = False

    @property
    def collocation_counts(self) -> list[int]:
        """Three points for each interval, more transverse ones for the functions, and at most a few for each weight."""
        times = self.extra_time_points
        extras = [10, 10, times - 3] if self.has_2d_function else [25, times, times]
        counts = [ceil(3 * count) + extra for count, extra in zip(self.intervals, extras, strict=False)]
        max_total = 2 * len(counts) * max(self.width**2 * (self.depth - 1) + 6 * self.width, 400)
        return [ceil(count * min(1, (max_total / prod(counts)) ** (1 / len(counts)))) for count in counts]

    @property
    def function_node_counts(self) -> list[float]:
        return [*self.collocation_counts[:2]] if self.has_2d_function else [0.7 * self.collocation_counts[0]]

    def get_max_steps(self, is_first: bool, is_final: bool = False) -> int:
        return 120 if is_first else 40


ModelSize = SplineSize | NetworkSize


class SplineSizer:
    def __init__(self, settings: FastSplineSettings, strategy: NoiseStrategy) -> None:
        self._problem = strategy.problem
        self._statistics = strategy.statistics
        spline = strategy.statistics.regression_spline
        self._specified = [getattr(settings.intervals, axis) for axis in self._problem.domain]
        self.is_small = spline.basis_size < _LIMITS.small_basis_size
        first, *others = (strategy.spline_margin * count for count in spline.intervals)
        max_order = max(self._problem.equation.max_orders) if self._problem.equation else 0
        degree = max(9 if self.is_small else 7, max_order + 3)
        self.initial_size = self.limit_size([max(first, _LIMITS.min_transverse_intervals), *others], degree)

    def limit_size(self, requested: list[float], degree: int) -> SplineSize:
        """The user's intervals, or else the `requested` ones, reduced until JᵀJ fits in memory."""
        intervals = np.array([given or count for given, count in zip(self._specified, requested, strict=True)], float)
        while (
            size := SplineSize([max(1, ceil(n - 1e-9)) for n in intervals], degree)
        ).band_values > _LIMITS.max_band_values:
            intervals *= 0.95
        return size

    def find_larger_size(self, size: ModelSize, model: PointwiseModel) -> ModelSize | None:
        """Refine the axes whose knots cause the largest error in the equation's derivatives."""
        spline, equation = model.field_model, self._problem.equation
        assert isinstance(spline, TensorSpline) and equation is not None
        spacings = np.ptp(self._problem.bounds, axis=0) / spline.intervals
        gains = (4 * np.array(self._statistics.scales.lengths) / spacings) ** equation.max_orders
        errors = spline.estimate_knot_errors(model.weight_blocks[FIELD_BLOCK]) * gains
        # With few intervals the estimate is poor, and refining every axis is cheap.
        is_refined = (self.is_small | (errors >= 0.1 * errors.max())) & [count is None for count in self._specified]
        for factor in (1.5, 1.25):
            finer = SplineSize(
                np.ceil(np.where(is_refined, factor, 1) * spline.intervals).astype(int).tolist(), spline.degree
            )
            if is_refined.any() and finer.band_values <= _LIMITS.max_band_values:
                return finer
        return None


class NetworkSizer:
    def __init__(self, settings: FastNetworkSettings, strategy: NoiseStrategy) -> None:
        self.settings = settings
        spline = strategy.statistics.regression_spline
        functions = strategy.problem.functions
        self.intervals = spline.find_coarsest_intervals(strategy.statistics.scales.amplitude)
        self.uses_weight_decay = settings.uses_weight_decay and not strategy.statistics.is_noiseless
        basis_size = count_basis_functions(self.intervals)
        has_2d_function = any(len(f.arguments) == 2 for f in functions)
        is_shallow = basis_size < _LIMITS.shallow_basis_size ** (1.5 if has_2d_function else 1)
        self._depth = settings.depth or (2 if is_shallow else settings.high_detail_depth)
        required = settings.estimate_required_weights(basis_size)
        self.exceeds_max_weights = bool(functions) and required > _LIMITS.max_network_weights
        self.is_small = spline.basis_size < _LIMITS.small_basis_size and required < _LIMITS.small_network_weights
        weight_count = min(required, _LIMITS.max_network_weights / (2 if self.uses_weight_decay else 1))
        self.initial_size = NetworkSize(
            self.intervals,
            settings.width or self._compute_width(weight_count),
            self._depth,
            settings.activation or settings.default_activation,
            strategy.extra_time_points,
            has_2d_function,
        )
        # The checks that ran before the data were read assumed the smallest depth.
        self.get_settings(self.initial_size).check_blocks()
        require_memory(self.get_settings(self.initial_size).estimate_normal_matrix_bytes())

    def get_settings(self, size: NetworkSize) -> FastNetworkSettings:
        return replace(self.settings, width=size.width, depth=size.depth, activation=size.activation)

    def find_larger_size(self, size: ModelSize, model: PointwiseModel) -> ModelSize | None:
        """Twice the weights, and so √2 times the intervals along each axis, unless the user specified the width."""
        assert isinstance(size, NetworkSize)
        if self.settings.has_fixed_width or (weight_count := 2 * model.field_model.size) > _LIMITS.max_network_weights:
            return None
        return replace(size, intervals=tuple(1.4 * n for n in size.intervals), width=self._compute_width(weight_count))

    def _compute_width(self, weight_count: float) -> int:
        """The root w of a w² + b w = `weight_count`, rounded to a multiple of the number of blocks."""
        a, b = self.settings.count_hidden_matrices(self._depth), self._depth + len(self.intervals) + 2
        block_count = self.settings.count_blocks(self._depth)
        return block_count * max(1, round(2 * weight_count / (b + np.sqrt(b**2 + 4 * a * weight_count)) / block_count))


def create_sizer(settings: FastSettings, strategy: NoiseStrategy) -> SplineSizer | NetworkSizer:
    if isinstance(settings, FastSplineSettings):
        return SplineSizer(settings, strategy)
    assert isinstance(settings, FastNetworkSettings)
    return NetworkSizer(settings, strategy)
