import numpy as np
import pytest
from inference_support import X, build_likelihood, create_function
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from pinn_runner.inference.kernel_family import COMPONENT_COUNT, KernelFamily
from pinn_runner.inference.posterior import HierarchicalModel
from pinn_runner.inference.smc import SmcSampler
from pinn_runner.numerics.parameter_layout import ParameterLayout


@pytest.mark.parametrize("coordinates", [[X], [X[::4], X[::5]]], ids=["one axis", "two axes"])
def test_particles_are_covariances_with_the_gaussian_marginal_likelihood(coordinates):
    rng, family = np.random.default_rng(1), KernelFamily(coordinates)
    observed, noise = rng.normal(size=2 * family.node_count), np.diag(rng.uniform(0.25, 1, 2 * family.node_count))
    sampler = SmcSampler(family, (observed, noise), rng.random((30, COMPONENT_COUNT, family.hyperparameter_count)))
    for _ in range(3):  # a move updates the covariances and densities in place
        sampler.move_particles(0.01, rng)
    particles = sampler.hyperparameters
    covariances = sum(family.compute_component_covariances(particles[:, n], n == 0) for n in range(COMPONENT_COUNT))
    assert np.linalg.eigvalsh(covariances).min() > 0
    densities = [multivariate_normal(cov=block_diag(k, k) + noise).logpdf(observed) for k in covariances]
    assert np.ptp(sampler.log_posterior - densities - family.compute_log_prior(particles)) < 1e-6


def denoise_samples(coordinates, truth, seed):
    """The posterior's rms error, coverage of two standard errors and mean standard error, under noise of 0.1."""
    rng, count = np.random.default_rng(seed), truth.size
    likelihood = build_likelihood(10 * np.eye(count), 10 * truth.ravel() + rng.normal(size=count), np.zeros(count))
    function = create_function("W", coordinates, is_real=True)
    posterior = HierarchicalModel(likelihood, ParameterLayout({"W": count}), [function], {}).compute_posterior(rng)
    error = posterior.mean - truth.ravel()
    return np.sqrt(np.mean(error**2)), np.mean(np.abs(error) < 2 * posterior.std), posterior.std.mean()


@pytest.mark.parametrize("shape", [lambda x: 0.5 + x**2, lambda x: np.cos(25 * x), lambda x: np.exp(-50 * x**2)])
def test_fitted_priors_halve_the_noise_for_any_shape(shape):
    x = np.linspace(-1, 1, 60)
    error, coverage, std = denoise_samples([x], shape(x), 2)
    assert error < 0.05 and std < 0.06 and coverage > 0.85


def test_a_lattice_with_a_trend_has_few_degrees_of_freedom():
    x = np.linspace(-1, 1, 60)
    errors = [denoise_samples([x], np.cos(16 * x + seed) + x, seed)[0] for seed in range(5)]
    assert np.median(errors) < 0.1 * (9 / 60) ** 0.5


def test_a_localized_function_of_two_axes_gets_a_confined_prior():
    x = np.linspace(-1, 1, 16)
    error, coverage, _ = denoise_samples([x, x], np.exp(-12 * ((x[:, None] - 0.3) ** 2 + x**2)), 0)
    assert error < 0.025 and coverage > 0.85
