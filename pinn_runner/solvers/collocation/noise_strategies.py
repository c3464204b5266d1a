"""How the fast recipe treats noisy and noiseless samples differently.

With noise the data residual is random, and every sample counts in χ². Without noise it is the model's approximation
error, which does not average out, so the aim is to reduce it by orders of magnitude.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pinn_runner.data.dataset import Dataset
from pinn_runner.inference.data_statistics import NOISELESS_THRESHOLD, DataStatistics
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.regression_spline import SPLINE_DEGREE, RegressionSpline
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.observations.operators import to_parts
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.solvers.collocation.assembly import WeightedSamples

_MIN_SAMPLES_PER_BIN = 1.5  # with fewer, binning saves little time


@dataclass(frozen=True)
class NoiseStrategy(ABC):
    """The resolutions are heuristic, and trade accuracy against time."""

    problem: Problem
    statistics: DataStatistics
    chi2_scale: int  # χ² is the loss times this
    initial_noise: NoiseModel
    smoothing_criterion: StoppingCriterion  # of a fit without the equation
    min_bin_count: int
    spline_margin: float  # intervals of the field's spline for each interval of the regression spline
    extra_time_points: int  # a network's collocation points along the later axes, beyond three for each interval

    @abstractmethod
    def estimate_noise(self, field_values: np.ndarray, effective_dof: float) -> NoiseModel:
        """From a fit's field at every sample."""

    @abstractmethod
    def compute_chi2_z_score(self, field_values: np.ndarray) -> float:
        """The number of standard errors by which a fit's data residual exceeds the noise."""

    @abstractmethod
    def is_noiseless(self, relative_noise: float) -> bool:
        """Given the `relative_noise` that a fit estimates."""

    def bin_observations(
        self, samples: Dataset, std: np.ndarray, spline: RegressionSpline, bin_count: int
    ) -> WeightedSamples:
        """About `bin_count` equivalent samples, so that a step's cost depends on the field's detail and not on N."""
        if len(samples) <= _MIN_SAMPLES_PER_BIN * bin_count:
            return samples, std
        (low, high), counts = self.problem.bounds, np.array(spline.intervals) + SPLINE_DEGREE
        counts = np.ceil(counts * (bin_count / counts.prod()) ** (1 / len(counts))).astype(int)
        # The outer bins are centered on the domain's boundary, so that samples there are kept.
        position = (samples.points - low) / (high - low) * (counts - 1)
        _, bins = np.unique(np.ravel_multi_index(tuple(position.round().astype(int).T), counts), return_inverse=True)
        return self._reduce_bins(samples, std, spline, bins, position - position.round())

    @abstractmethod
    def _reduce_bins(
        self, samples: Dataset, std: np.ndarray, spline: RegressionSpline, bins: np.ndarray, offsets: np.ndarray
    ) -> WeightedSamples:
        """One sample for each bin. `bins` holds each sample's bin, and `offsets` its offset from the bin's center."""


class NoiselessStrategy(NoiseStrategy):
    def __init__(self, problem: Problem, statistics: DataStatistics) -> None:
        level = max(statistics.regression_spline.noise_variance**0.5, 1e-12 * statistics.scales.amplitude)
        super().__init__(
            problem,
            statistics,
            chi2_scale=10,
            initial_noise=NoiseModel(level),
            smoothing_criterion=StoppingCriterion(0.1, window=5),
            min_bin_count=300,
            spline_margin=1.0,
            extra_time_points=6,
        )

    def estimate_noise(self, field_values: np.ndarray, effective_dof: float) -> NoiseModel:
        level = float(np.std(to_parts(self.problem.compute_residual(field_values))))
        return NoiseModel(max(level, 1e-14 * self.statistics.scales.amplitude))

    def compute_chi2_z_score(self, field_values: np.ndarray) -> float:
        return 0.0

    def is_noiseless(self, relative_noise: float) -> bool:
        return True

    def _reduce_bins(
        self, samples: Dataset, std: np.ndarray, spline: RegressionSpline, bins: np.ndarray, offsets: np.ndarray
    ) -> WeightedSamples:
        """The sample nearest to the bin's center."""
        order = np.lexsort([np.square(offsets).sum(1), bins])
        nearest = order[np.diff(bins[order], prepend=-1) > 0]
        return samples.select_samples(nearest), std[:, nearest]


class NoisyStrategy(NoiseStrategy):
    def __init__(self, problem: Problem, statistics: DataStatistics) -> None:
        super().__init__(
            problem,
            statistics,
            chi2_scale=len(problem.dataset),
            initial_noise=statistics.noise,
            smoothing_criterion=StoppingCriterion(1e-3, 3 / len(problem.dataset), 3),  # 3 in χ² is not significant
            min_bin_count=1200,
            spline_margin=1.7,  # under noise the regression spline is too coarse for second derivatives
            extra_time_points=12,
        )

    def estimate_noise(self, field_values: np.ndarray, effective_dof: float) -> NoiseModel:
        return self.problem.estimate_noise(field_values, effective_dof)

    def compute_chi2_z_score(self, field_values: np.ndarray) -> float:
        return self.statistics.regression_spline.compute_chi2_z_score(self.problem.compute_residual(field_values))

    def is_noiseless(self, relative_noise: float) -> bool:
        """The regression spline takes its own error on sparse samples for noise, until a fit gets ten times closer."""
        return relative_noise < max(0.1 * self.statistics.relative_noise, NOISELESS_THRESHOLD)

    def bin_observations(
        self, samples: Dataset, std: np.ndarray, spline: RegressionSpline, bin_count: int
    ) -> WeightedSamples:
        """The standard deviations are scaled so that the mean square of the whitened residuals is χ² / `chi2_scale`."""
        binned, binned_std = super().bin_observations(samples, std, spline, bin_count)
        return binned, binned_std * np.sqrt(self.chi2_scale / len(binned))

    def _reduce_bins(
        self, samples: Dataset, std: np.ndarray, spline: RegressionSpline, bins: np.ndarray, offsets: np.ndarray
    ) -> WeightedSamples:
        """The spline minus its weighted mean residual in the bin. A mean of the samples would reduce the curvature."""
        points = np.column_stack([np.bincount(bins, column) / np.bincount(bins) for column in samples.points.T])
        residual, precision = self.problem.compute_residual(spline.spline(samples.points), samples), std**-2.0
        totals = np.stack([np.bincount(bins, part) for part in precision])
        real, imaginary = np.stack([np.bincount(bins, part) for part in precision * to_parts(residual)]) / totals
        return Dataset(samples.axes, points, spline.spline(points) - real - 1j * imaginary), totals**-0.5
