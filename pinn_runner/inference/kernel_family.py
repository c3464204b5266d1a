"""A broad family of Gaussian-process priors on a function's values at a tensor grid of nodes, in units of order one.

A kernel is that of a quadratic polynomial plus up to three independent components. Each has its own amplitude a,
correlation length ℓ and smoothness, may oscillate with the wavenumber κ, and may be confined by an envelope e:

    k(x, x') = a² e(x) e(x') m(|x - x'| / ℓ) cos(κ (x - x'))

In two dimensions it is a product of such factors. Every hyperparameter is a number in [0, 1], uniform a priori.
"""

from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from pinn_runner.inference.likelihood import compute_cholesky, solve_lower

COMPONENT_COUNT = 3


@dataclass(frozen=True)
class _Hyperprior:
    """Ranges are log-uniform, and coordinates run from -1 to 1. The probabilities are heuristic."""

    amplitudes: tuple[float, float] = (2e-3, 30.0)  # from what no data resolve to far above the equation's other terms
    min_lengths: tuple[float, float] = (1.5, 1.0)  # in node spacings, for one axis and for two, whose nodes are sparser
    max_length: float = 20.0  # beyond this the polynomial describes the function
    max_width: float = 1.2  # of an envelope exp(-|distance / width|^exponent)
    envelope_exponents: tuple[float, float] = (1.5, 6.0)
    max_harmonic: float = 0.6  # the amplitude of an oscillation's second or third harmonic: few lattices are sinusoids
    confined_probability: float = 0.6
    oscillation_probability: float = 0.3
    sinusoid_probability: float = 0.1  # of an oscillation without harmonics
    # The log-odds against the polynomial and against each further component. Without them nearly every particle holds
    # a component just too weak to be detected, and on random problems the credible intervals are twice too wide.
    log_odds_against: float = 5.0


class SmoothnessPrior(NamedTuple):
    """The probabilities of the correlation m, which is otherwise a squared exponential."""

    matern_probability: float  # at most 0.5, the initial particles' smoothness
    matern_32_probability: float  # of order 3/2; the other Matérn kernels are of order 5/2

    @property
    def matern_52_quantile(self) -> float:
        return (self.matern_32_probability + self.matern_probability) / 2

    def compute_correlation(self, distance: np.ndarray, quantile: np.ndarray | float) -> np.ndarray:
        """Matérn of order 3/2 or 5/2, or the squared exponential, as the hyperparameter `quantile` selects."""
        a, b = 3**0.5 * distance, 5**0.5 * distance
        matern = np.where(quantile < self.matern_32_probability, (1 + a) * np.exp(-a), (1 + b + b**2 / 3) * np.exp(-b))
        return np.where(quantile < self.matern_probability, matern, np.exp(-(distance**2 / 2).clip(max=100)))


_PRIOR = _Hyperprior()
MOSTLY_SMOOTH = SmoothnessPrior(0.15, 0.05)
# For data that resolve too little of a spectrum's tail to exclude a kernel that lacks one.
EQUALLY_ROUGH = SmoothnessPrior(0.5, 0.25)
_JITTER = 1e-9  # of the variance: keeps the covariance of a very smooth kernel invertible
# A component's hyperparameters. A wavenumber and a center follow for each axis.
_AMPLITUDE, _LENGTH, _SMOOTHNESS, _OSCILLATION, _CONFINEMENT, _WIDTH, _EXPONENT, _PRESENCE, _TREND = range(9)
_HARMONICS, _WAVENUMBER = [9, 10], 11


class HyperparameterBox(NamedTuple):
    """A box in one component's hyperparameters."""

    low: np.ndarray
    width: np.ndarray


class KernelFamily:
    def __init__(
        self, axis_coordinates: list[np.ndarray], offset_std: float = 0.0, smoothness: SmoothnessPrior = MOSTLY_SMOOTH
    ) -> None:
        """`offset_std` is the prior standard deviation of a constant term, which every kernel has."""
        self.coordinates = [(2 * x - x[0] - x[-1]) / np.ptp(x) for x in axis_coordinates]
        self.offset_std, self.node_count = offset_std, int(np.prod([len(x) for x in axis_coordinates]))
        self.smoothness = smoothness
        self.hyperparameter_count = _WAVENUMBER + 2 * len(axis_coordinates)  # of each component
        self._lags = [np.unique(np.abs(x[:, None] - x).round(12), return_inverse=True) for x in self.coordinates]
        linear = sum(np.outer(x, x) for x in np.meshgrid(*self.coordinates, indexing="ij"))
        self._polynomial = 1 + linear + linear**2
        # The proposal's distribution function at evenly spaced √κ, and its values on each side of the spectral peak.
        self._wavenumber_cdf = self._peak_range = np.array([0.0, 1.0])

    def adapt_wavenumber_proposal(self, observed: np.ndarray, noise: np.ndarray) -> "KernelFamily":
        """The same family, reparameterized so that half of all wavenumbers are drawn from the data's periodogram.

        A lattice's marginal likelihood is too narrow a peak to be found by uniform draws. `compute_log_prior` divides
        by the proposal's density.
        """
        if len(self.coordinates) > 1:
            return self
        (x,), adapted, count = self.coordinates, copy(self), self.node_count
        edges = np.linspace(0, 1, 8 * count + 1)
        waves = np.exp(0.5j * np.pi * (count - 1) * np.outer(x, (edges[1:] + edges[:-1]) ** 2 / 4))
        lower = compute_cholesky(noise[:count, :count] + self._polynomial)
        waves, whitened = solve_lower(lower, waves), solve_lower(lower, observed[:count])
        score = (np.abs(whitened @ waves) ** 2 / np.sum(np.abs(waves) ** 2, 0)) ** 2 + 1e-300
        adapted._wavenumber_cdf = np.r_[0, np.cumsum(1 + score / score.mean()) / (2 * len(score))]
        # Two cells on each side of the peak are about a tenth of its main lobe.
        adapted._peak_range = adapted._wavenumber_cdf[(np.argmax(score) + np.array([-2, 3])).clip(0, len(score))]
        return adapted

    def get_lattice_box(self) -> HyperparameterBox:
        """Sinusoids at the periodogram's peak, whose correlation length is in the top tenth and so spans the domain."""
        low, high = np.zeros(self.hyperparameter_count), np.ones(self.hyperparameter_count)
        low[[_LENGTH, _SMOOTHNESS]] = 0.9, self.smoothness.matern_probability
        low[[_CONFINEMENT, _PRESENCE]] = _PRIOR.confined_probability, 0.5
        high[_OSCILLATION] = _PRIOR.sinusoid_probability
        low[_WAVENUMBER], high[_WAVENUMBER] = self._peak_range
        return HyperparameterBox(low, high - low)

    def create_initial_particles(self) -> np.ndarray:
        """A smooth component of median amplitude with a polynomial: stationary, and confined to the center."""
        particles = np.full((2, self.hyperparameter_count), 0.5)
        particles[:, [_LENGTH, _WIDTH, _PRESENCE, _TREND]] = 0.15, 0.75, 0.75, 0.7
        particles[:, _CONFINEMENT] = (1 + _PRIOR.confined_probability) / 2, _PRIOR.confined_probability / 2
        return particles

    def to_matern(self, particle: np.ndarray) -> np.ndarray:
        """The same component with a Matérn kernel of order 5/2."""
        return np.where(np.arange(len(particle)) == _SMOOTHNESS, self.smoothness.matern_52_quantile, particle)

    def get_smooth_bounds(self, particle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The box around an initial particle in which the covariance is a smooth function of the hyperparameters."""
        free = [_AMPLITUDE, _LENGTH, _TREND]
        if particle[_CONFINEMENT] < _PRIOR.confined_probability:
            free += [_WIDTH, _EXPONENT, *range(_WAVENUMBER + 1, len(particle), 2)]
        low, high = particle.copy(), particle.copy()
        low[free], high[free], low[_TREND] = 0, 1, 0.501
        return low, high

    def compute_component_covariances(self, hyperparameters: np.ndarray, has_trend: bool) -> np.ndarray:
        """[particles, nodes, nodes] from [particles, hyperparameters]. `has_trend` adds the polynomial and offset."""
        values = hyperparameters.T[..., None]
        amplitude = _interpolate_log(*_PRIOR.amplitudes, values[_AMPLITUDE]) * (values[_PRESENCE] > 0.5)
        factors = [self._compute_factor(values, axis, 1.0 if axis else amplitude) for axis in range(len(self._lags))]
        covariance, variance = reduce(_compute_batched_kronecker, factors), amplitude**2
        if has_trend:
            trend = _interpolate_log(*_PRIOR.amplitudes, 2 * values[_TREND] - 1) ** 2 * (values[_TREND] > 0.5)
            covariance += trend[..., None] * self._polynomial
            covariance += self.offset_std**2
            variance = variance + trend + max(self.offset_std, 0.1) ** 2
        np.einsum("mii->mi", covariance)[:] += _JITTER * variance
        return covariance

    def is_present(self, hyperparameters: np.ndarray, has_trend: bool) -> np.ndarray:
        return (hyperparameters[:, _PRESENCE] > 0.5) | has_trend

    def compute_log_prior(self, hyperparameters: np.ndarray) -> np.ndarray:
        """From [particles, components, hyperparameters], up to a constant."""
        cdf = self._wavenumber_cdf
        term_count = (hyperparameters[:, 1:, _PRESENCE] > 0.5).sum(1) + (hyperparameters[:, 0, _TREND] > 0.5)
        cell = np.searchsorted(cdf, hyperparameters[..., _WAVENUMBER]).clip(1, len(cdf) - 1) - 1
        log_proposal = np.log(np.diff(cdf) * (len(cdf) - 1))[cell]
        oscillates = hyperparameters[..., _OSCILLATION] < _PRIOR.oscillation_probability
        return -_PRIOR.log_odds_against * term_count - np.sum(log_proposal * oscillates, 1)

    def compute_default_covariance(self, std: float, length: float) -> np.ndarray:
        """The prior before any fit: a stationary Matérn 5/2 kernel of `length` node spacings, and the polynomial."""
        quantile = self.smoothness.matern_52_quantile
        factors = [
            self.smoothness.compute_correlation(lags * (len(x) - 1) / (2 * length), quantile)[index]
            for x, (lags, index) in zip(self.coordinates, self._lags, strict=True)
        ]
        correlation = reduce(np.kron, factors) + 1e-6 * np.eye(self.node_count)
        return std**2 * (correlation + self._polynomial) + self.offset_std**2

    def _compute_factor(self, values: np.ndarray, axis: int, amplitude: np.ndarray | float) -> np.ndarray:
        """One axis's factor of the kernel, from `values` [hyperparameters, particles, 1]."""
        x, (lags, index), cdf = self.coordinates[axis], self._lags[axis], self._wavenumber_cdf
        spacing, (quantile, center) = 2 / (len(x) - 1), values[_WAVENUMBER + 2 * axis :][:2]
        length = _interpolate_log(_PRIOR.min_lengths[len(self._lags) - 1] * spacing, _PRIOR.max_length, values[_LENGTH])
        nyquist_fraction = np.interp(quantile, cdf, np.linspace(0, 1, len(cdf))) ** 2
        cosine = np.cos(
            lags * np.pi / spacing * nyquist_fraction * (values[_OSCILLATION] < _PRIOR.oscillation_probability)
        )
        second, third = (_PRIOR.max_harmonic * values[_HARMONICS]) ** 2 * (
            values[_OSCILLATION] > _PRIOR.sinusoid_probability
        )
        wave = (cosine + second * (2 * cosine**2 - 1) + third * cosine * (4 * cosine**2 - 3)) / (1 + second + third)
        distance = np.abs(x - (2 * center - 1)) / _interpolate_log(spacing, _PRIOR.max_width, values[_WIDTH])
        envelope = np.exp(-(distance ** _interpolate_log(*_PRIOR.envelope_exponents, values[_EXPONENT])).clip(max=50))
        envelope = np.where(values[_CONFINEMENT] < _PRIOR.confined_probability, envelope, 1.0) * amplitude
        factor = np.take(self.smoothness.compute_correlation(lags / length, values[_SMOOTHNESS]) * wave, index, axis=1)
        factor *= envelope[:, :, None]
        factor *= envelope[:, None, :]
        return factor


def _interpolate_log(low: float, high: float, fraction: np.ndarray) -> np.ndarray:
    return low * (high / low) ** fraction


def _compute_batched_kronecker(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None, :, None] * b[:, None, :, None, :]).reshape(len(a), *[a.shape[1] * b.shape[1]] * 2)
