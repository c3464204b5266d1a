import numpy as np
import pytest
from inference_support import assert_moments_equal, build_likelihood, compute_reference_moments, create_linear_model
from scipy.linalg import block_diag

from pinn_runner.errors import TrainingError
from pinn_runner.inference.likelihood import compute_cholesky


def test_priors_marginals_and_conditionals_match_the_closed_form():
    design, observed, likelihood = create_linear_model(7, sample_count=5)
    first, last = np.eye(3) + 0.5, np.diag([1.0, 2, 3, 4])
    joint = likelihood.add_prior(np.linalg.inv(first), slice(3)).add_prior(np.linalg.inv(last), slice(3, None))
    mean, covariance = compute_reference_moments(design, observed, block_diag(first, last))
    assert_moments_equal(joint.compute_moments(), (mean, covariance))
    for kept in (slice(2, 5), np.array([6, 0]), slice(None)):
        assert_moments_equal(joint.compute_marginal(kept).compute_moments(), (mean[kept], covariance[kept][:, kept]))
    expected = compute_reference_moments(design[:, :3], observed - design[:, 3:] @ likelihood.values[3:], first)
    assert_moments_equal(joint.restrict_to(np.arange(7) < 3).compute_moments(), expected)


def test_equivalent_observation_is_the_least_squares_solution():
    design, observed, likelihood = create_linear_model(6)
    expected = np.linalg.pinv(design) @ observed, np.linalg.inv(design.T @ design)
    assert_moments_equal(likelihood.to_observation(), expected)
    without_first = build_likelihood(design * (np.arange(6) > 0), observed, np.zeros(6))
    assert without_first.to_observation()[1][0, 0] > 1e5


def test_errors_add_their_variance_and_keep_the_mean():
    likelihood, stds = create_linear_model(4)[2], np.array([0.0, 3.0, 0.0, 0.5])
    mean, covariance = likelihood.compute_moments()
    assert_moments_equal(likelihood.add_errors(stds).compute_moments(), (mean, covariance + np.diag(stds**2)))


def test_cholesky_accepts_a_singular_matrix_and_rejects_an_indefinite_one():
    lower = compute_cholesky(np.ones((3, 3)))
    np.testing.assert_allclose(lower @ lower.T, 1, atol=1e-9)
    for matrix in ([[1.0, 2], [2, 1]], [[np.nan, 0], [0, 1]]):
        with pytest.raises(TrainingError, match="not positive definite"):
            compute_cholesky(np.array(matrix))
