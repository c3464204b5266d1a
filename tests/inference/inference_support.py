"""Linear models with Gaussian noise, for which the posterior is known in closed form."""

import numpy as np

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.inference.kernel_family import KernelFamily
from pinn_runner.inference.likelihood import GaussianLikelihood
from pinn_runner.inference.nodal_function import Illumination, NodalFunction
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.numerics.nodal_basis import NodalBasis

X = np.linspace(-1, 1, 24)


def build_likelihood(design, observed, values):
    """Of observed = design · parameters + unit noise, expanded about any `values`."""
    return GaussianLikelihood(values, design.T @ (design @ values - observed), design.T @ design)


def create_linear_model(parameter_count, sample_count=40):
    rng = np.random.default_rng(0)
    design, observed = rng.normal(size=(sample_count, parameter_count)), rng.normal(size=sample_count)
    return design, observed, build_likelihood(design, observed, rng.normal(size=parameter_count))


def compute_reference_moments(design, observed, prior_covariance):
    """By the Kalman gain."""
    gain = prior_covariance @ design.T @ np.linalg.inv(design @ prior_covariance @ design.T + np.eye(len(design)))
    return gain @ observed, prior_covariance - gain @ design @ prior_covariance


def assert_moments_equal(actual, expected):
    for actual_moment, expected_moment in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_moment, expected_moment, atol=1e-7)


def create_function(name="W", coordinates=(X,), priors=None, amplitude=np.ones_like, is_unreliable=False, **properties):
    """`amplitude` gives the largest |u| as a function of the first axis. The detection limit is 0.01."""
    definition = UnknownFunction(name, ("x", "y")[: len(coordinates)], **properties)
    default = MixturePrior.create_default(KernelFamily(list(coordinates), 3.0), 1.0, 3.0)
    grid = dict(zip(definition.arguments, coordinates, strict=True))
    illumination = Illumination(lambda axes: amplitude(np.meshgrid(*axes, indexing="ij")[0]), 0.01, grid)
    priors = priors or [default] * definition.part_count
    return NodalFunction(definition, NodalBasis(list(coordinates)), 2.0, priors, illumination, is_unreliable)
