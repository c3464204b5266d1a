"""Sequential Monte Carlo over the hyperparameters η of a `KernelFamily`.

The target is p(η) N(y; 0, K(η) + Σ) for a direct observation y of the function with noise covariance Σ. If y is longer
than the family has nodes, it holds several independent functions that share K.
"""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import brentq, minimize
from scipy.special import expit, logsumexp, softmax

from pinn_runner.inference.kernel_family import COMPONENT_COUNT, HyperparameterBox, KernelFamily
from pinn_runner.inference.likelihood import compute_cholesky, compute_log_determinant, invert_cholesky, solve_cholesky

Observation = tuple[np.ndarray, np.ndarray]  # y and Σ


@dataclass(frozen=True)
class _TemperingOptions:
    """All are heuristic, and trade the sampler's time against its mixing."""

    stage_count: int = 10
    target_ess_fraction: float = 0.4  # the effective sample size after each increment, over the particle count
    # The components that a sweep moves. The first is nearly always present, and is the most constrained.
    sweep_order: tuple[int, ...] = (0, 1, 0, 2)
    independence_probability: float = 0.2  # that a proposal is drawn from the prior, and is not a random-walk step
    step_range: tuple[float, float] = (0.02, 15)  # the smallest random-walk step, and the largest over that
    coordinate_probability: float = 0.3  # that a random-walk step changes a given hyperparameter


@dataclass(frozen=True)
class _ModeSearchOptions:
    """All are heuristic, and trade time against the distance from the mode."""

    max_evaluations: int = 20
    log_evidence_tolerance: float = 0.05
    first_step: float = 0.1
    difference_step: float = 1e-4
    sweep_count: int = 3  # of Metropolis moves that disperse the particles from the mode


_TEMPERING, _MODE_SEARCH = _TemperingOptions(), _ModeSearchOptions()


class SmcSampler:
    """A population of particles. `box` confines the first component's hyperparameters."""

    def __init__(
        self,
        family: KernelFamily,
        observation: Observation,
        hyperparameters: np.ndarray,
        box: HyperparameterBox | None = None,
    ) -> None:
        self.family, self.hyperparameters, self._box = family, hyperparameters, box
        observed, noise = observation
        # With y as the last row of the matrix, the last row of its Cholesky factor is the whitened y.
        self._bordered = np.block([[noise, observed[:, None]], [observed, 1e300]])
        self._components = [
            family.compute_component_covariances(hyperparameters[:, n], n == 0) for n in range(COMPONENT_COUNT)
        ]
        self.log_posterior = self._compute_log_posterior(self.covariances, hyperparameters)

    def __len__(self) -> int:
        return len(self.hyperparameters)

    @property
    def covariances(self) -> np.ndarray:
        return sum(self._components[1:], self._components[0])

    def run_tempering(self, count: int, rng: np.random.Generator) -> float:
        """Bring draws from the prior to `count` particles of the target; return the log of its normalizing constant."""
        temperature = log_mass = 0.0
        for stage in range(_TEMPERING.stage_count):
            increment = 1 - temperature
            if stage < _TEMPERING.stage_count - 1:
                increment = self._find_temperature_increment(increment, count)
            log_mass += logsumexp(increment * self.log_posterior, b=1 / len(self))
            self._resample_particles(increment, count, rng)
            temperature += increment
            self.move_particles(temperature, rng)
        return log_mass

    def move_particles(self, temperature: float, rng: np.random.Generator) -> None:
        """One Metropolis-within-Gibbs sweep over the components. The proposals are symmetric."""
        family, (min_step, step_ratio) = self.family, _TEMPERING.step_range
        for n in _TEMPERING.sweep_order:
            old = self.hyperparameters[:, n]
            step = min_step * step_ratio ** rng.random((len(old), 1)) * rng.normal(size=old.shape)
            walked = old + step * (rng.random(old.shape) < _TEMPERING.coordinate_probability)
            is_independent = rng.random((len(old), 1)) < _TEMPERING.independence_probability
            low, width = self._box if self._box and n == 0 else (0.0, 1.0)
            reflected = 1 - np.abs(1 - (walked - low) / width % 2)
            proposed = self.hyperparameters.copy()
            proposed[:, n] = new = low + width * np.where(is_independent, rng.random(old.shape), reflected)
            # A component that stays absent changes the prior density only, and needs no factorization.
            is_active = family.is_present(old, n == 0) | family.is_present(new, n == 0)
            value = (
                self.log_posterior + family.compute_log_prior(proposed) - family.compute_log_prior(self.hyperparameters)
            )
            component = family.compute_component_covariances(new[is_active], n == 0)
            others = (other[is_active] for m, other in enumerate(self._components) if m != n)
            value[is_active] = self._compute_log_posterior(sum(others, component), proposed[is_active])
            is_accepted = np.log(rng.random(len(old))) < temperature * (value - self.log_posterior)
            old[is_accepted], self.log_posterior[is_accepted] = new[is_accepted], value[is_accepted]
            self._components[n][is_accepted & is_active] = component[is_accepted[is_active]]

    def _compute_log_posterior(self, covariances: np.ndarray, hyperparameters: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        matrices, size = np.tile(self._bordered, (len(covariances), 1, 1)), self.family.node_count
        for start in range(0, len(self._bordered) - 1, size):
            matrices[:, start : start + size, start : start + size] += covariances
        # LAPACK factorizes each matrix in place and, unlike NumPy, continues after one that is not positive definite.
        has_failed = np.array([lapack.dpotrf(matrix.T, 1, 0, 1)[1] for matrix in matrices], bool)
        matrices[has_failed] = 1
        whitened, diagonals = matrices[:, :-1, -1], np.einsum("mii->mi", matrices)[:, :-1]
        values = -np.sum(whitened**2, 1) / 2 - np.log(diagonals).sum(1) + self.family.compute_log_prior(hyperparameters)
        return np.where(has_failed, -1e300, values)

    def _compute_weights(self, increment: float) -> np.ndarray:
        return softmax(increment * (self.log_posterior - self.log_posterior.max()))

    def _find_temperature_increment(self, max_increment: float, count: int) -> float:
        def compute_ess_excess(log_increment: float) -> float:
            return (
                1 / np.sum(self._compute_weights(np.exp(log_increment)) ** 2) - _TEMPERING.target_ess_fraction * count
            )

        if max_increment <= 0 or compute_ess_excess(np.log(max_increment)) >= 0 or compute_ess_excess(-40) <= 0:
            return max_increment
        return float(np.exp(brentq(compute_ess_excess, -40, np.log(max_increment), xtol=0.05)))

    def _resample_particles(self, increment: float, count: int, rng: np.random.Generator) -> None:
        """Systematic resampling."""
        quantiles = (np.arange(count) + rng.random()) / count
        indices = np.searchsorted(self._compute_weights(increment).cumsum(), quantiles).clip(max=len(self) - 1)
        self.hyperparameters, self.log_posterior = self.hyperparameters[indices], self.log_posterior[indices]
        self._components = [component[indices] for component in self._components]


def sample_by_tempering(
    family: KernelFamily, observation: Observation, count: int, rng: np.random.Generator
) -> SmcSampler:
    """For one axis.

    A lattice overtakes the smooth kernels only at the last temperatures, when resampling has already removed it. So the
    box that holds the lattices is a separate stratum, which gets particles in proportion to its posterior mass.
    """
    shape = COMPONENT_COUNT, family.hyperparameter_count
    sampler = SmcSampler(family, observation, rng.random((3 * count, *shape)))
    log_mass = sampler.run_tempering(count, rng)
    if len(observation[0]) > family.node_count:
        return sampler
    box, draws = family.get_lattice_box(), rng.random((3 * (count // 2), *shape))
    draws[:, 0] = box.low + box.width * draws[:, 0]
    lattices = SmcSampler(family, observation, draws, box)
    # Any of the components could be the lattice.
    log_lattice_mass = lattices.run_tempering(count // 2, rng) + np.log(box.width).sum() + np.log(COMPONENT_COUNT)
    lattice_count = round(count * expit(log_lattice_mass - log_mass))
    strata = (
        rng.choice(lattices.hyperparameters, lattice_count),
        rng.choice(sampler.hyperparameters, count - lattice_count, replace=False),
    )
    if lattice_count:
        sampler = SmcSampler(family, observation, np.concatenate(strata))
    sampler.move_particles(1.0, rng)
    return sampler


def sample_from_mode(
    family: KernelFamily, observation: Observation, count: int, rng: np.random.Generator
) -> SmcSampler:
    """For two axes, where a particle costs too much for tempering to find the sharp modes of the marginal likelihood.

    Metropolis chains start from the best kernel of one component.
    """
    modes = [_find_mode(family, observation, start) for start in family.create_initial_particles()]
    modes.append(_find_mode(family, observation, family.to_matern(min(modes, key=itemgetter(0))[1])))
    hyperparameters = rng.random((count, COMPONENT_COUNT, family.hyperparameter_count)) / 2  # every component is absent
    hyperparameters[:, 0] = min(modes, key=itemgetter(0))[1]
    sampler = SmcSampler(family, observation, hyperparameters)
    for _ in range(_MODE_SEARCH.sweep_count):
        sampler.move_particles(1.0, rng)
    return sampler


def _find_mode(family: KernelFamily, observation: Observation, start: np.ndarray) -> tuple[float, np.ndarray]:
    """The minimum of the negative log marginal likelihood over one component's hyperparameters, and its point."""
    options, (observed, noise), size = _MODE_SEARCH, observation, family.node_count
    low, high = family.get_smooth_bounds(start)
    is_free, copy_count = low < high, len(observed) // size

    def compute_cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient tr[(C⁻¹ - C⁻¹y yᵀC⁻¹) ∂K] / 2, where C = K + Σ and ∂K is a forward difference."""
        points = np.tile(start, (1 + len(values), 1))
        points[:, is_free] = values + options.difference_step * np.eye(1 + len(values), len(values), -1)
        covariances = family.compute_component_covariances(points, True)
        lower = compute_cholesky(noise + np.kron(np.eye(copy_count), covariances[0]))
        solved = solve_cholesky(lower, observed)
        cotangent = (invert_cholesky(lower) - np.outer(solved, solved)).reshape(copy_count, size, copy_count, size)
        traces = covariances.reshape(len(points), -1) @ np.einsum("cicj->ij", cotangent).ravel()
        cost = (solved @ observed + compute_log_determinant(lower)) / 2
        return cost, (traces[1:] - traces[0]) / (2 * options.difference_step)

    def compute_scaled_cost(steps: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = compute_cost(options.first_step * steps)
        return (cost - first_cost) / scale, options.first_step * gradient / scale

    # L-BFGS-B's first step is the gradient itself, and its tolerance is absolute for values below one.
    first_cost, gradient = compute_cost(start[is_free])
    scale = 1 + options.first_step * np.linalg.norm(gradient)
    result = minimize(
        compute_scaled_cost,
        start[is_free] / options.first_step,
        jac=True,
        bounds=np.c_[low, high][is_free] / options.first_step,
        options={"maxfun": options.max_evaluations, "ftol": options.log_evidence_tolerance / scale, "gtol": 0},
    )
    mode = start.copy()
    mode[is_free] = options.first_step * result.x
    return first_cost + result.fun * scale, mode
