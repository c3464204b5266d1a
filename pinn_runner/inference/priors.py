"""A mixture of Gaussian-process priors, whose particles are drawn from a `KernelFamily` by their marginal likelihood.

No single kernel is selected: where several explain the data equally well, the posterior averages over all of them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pinn_runner.inference.kernel_family import KernelFamily
from pinn_runner.inference.likelihood import GaussianLikelihood, compute_cholesky, invert_cholesky
from pinn_runner.inference.smc import SmcSampler, sample_by_tempering, sample_from_mode

DEFAULT_CORRELATION_LENGTH = 3.0  # in node spacings


@dataclass(frozen=True)
class _PopulationOptions:
    """All are heuristic, and trade the sampler's time against its Monte Carlo error."""

    work: int = 1800  # particles times parameters, which takes about 0.05 s
    particle_count_range: tuple[int, int] = (6, 32)
    temperature: float = 2.0  # tempers the weights of two populations, whose median log-evidence is a noisy estimate


_OPTIONS = _PopulationOptions()


@dataclass(frozen=True)
class MixturePrior:
    """On `copy_count` independent functions that share their kernel, such as a real and an imaginary part."""

    family: KernelFamily
    copy_count: int
    covariances: np.ndarray  # [particles, nodes, nodes]
    hyperparameters: np.ndarray | None = None  # [particles, components, hyperparameters]; `None` until fitted

    @classmethod
    def create_default(cls, family: KernelFamily, std: float, length: float, copy_count: int = 1) -> "MixturePrior":
        return cls(family, copy_count, family.compute_default_covariance(std, length)[None])

    def reset_to_default(self) -> "MixturePrior":
        """A default prior that keeps only the variance of a fitted one."""
        if self.hyperparameters is None:
            return self
        std = np.sqrt(self.covariances.mean(0).diagonal().max() - self.family.offset_std**2)
        return self.create_default(self.family, max(std, 1.0), DEFAULT_CORRELATION_LENGTH, self.copy_count)

    @property
    def size(self) -> int:
        return self.copy_count * self.family.node_count

    @cached_property
    def precision(self) -> np.ndarray:
        """Of the Gaussian with the mixture's covariance. The widest particles dominate it, so it is conservative."""
        return np.kron(np.eye(self.copy_count), invert_cholesky(compute_cholesky(self.covariances.mean(0))))

    def fit_hyperparameters(
        self, likelihood: GaussianLikelihood, rng: np.random.Generator, effort: float = 1.0
    ) -> "MixturePrior":
        """Draw new particles and pool them with any earlier ones, since one population can miss the best mode.

        With an `effort` of 0 the earlier particles only take a few Metropolis moves.
        """
        observation, family, populations = likelihood.to_observation(), self.family, []
        if self.hyperparameters is None:
            family = family.adapt_wavenumber_proposal(*observation)
        if effort:
            count = int(np.clip(effort**0.5 * _OPTIONS.work / self.size, *_OPTIONS.particle_count_range))
            sample = sample_by_tempering if len(family.coordinates) == 1 else sample_from_mode
            populations.append(sample(family, observation, count, rng))
        if self.hyperparameters is not None:
            populations.append(SmcSampler(family, observation, self.hyperparameters.copy()))
            populations[-1].move_particles(1.0, rng)
        fractions = softmax([np.median(population.log_posterior) / _OPTIONS.temperature for population in populations])
        counts = np.diff(np.round(len(populations[0]) * fractions.cumsum()).astype(int), prepend=0)
        draws = [(p, rng.choice(len(p), count, count > len(p))) for p, count in zip(populations, counts, strict=True)]
        return replace(
            self,
            family=family,
            covariances=np.concatenate([population.covariances[indices] for population, indices in draws]),
            hyperparameters=np.concatenate([population.hyperparameters[indices] for population, indices in draws]),
        )
