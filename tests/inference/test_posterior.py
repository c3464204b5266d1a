import numpy as np
import pytest
from inference_support import (
    X,
    assert_moments_equal,
    build_likelihood,
    compute_reference_moments,
    create_function,
    create_linear_model,
)
from scipy.linalg import block_diag

from pinn_runner.inference.kernel_family import KernelFamily
from pinn_runner.inference.posterior import FIXED_PRIOR_STD, HierarchicalModel
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.numerics.parameter_layout import ParameterLayout

N = len(X)


def observe_directly(function, truth, extra_columns=None, prior_stds=None, labels=None):
    """The posterior from samples of a real function with noise of 0.01, to which each scalar adds its column."""
    rng, columns = np.random.default_rng(0), extra_columns or {}
    design = 100 * np.column_stack([np.eye(N), *columns.values()])
    likelihood = build_likelihood(design, 100 * truth + rng.normal(size=N), np.r_[truth, np.zeros(len(columns))])
    layout = ParameterLayout({function.name: N} | dict.fromkeys(columns, 1))
    return HierarchicalModel(likelihood, layout, [function], prior_stds or {}, labels or {}).compute_posterior(rng)


def test_posterior_has_the_moments_of_the_mixture(monkeypatch):
    monkeypatch.setattr(MixturePrior, "fit_hyperparameters", lambda prior, *_: prior)
    family = KernelFamily([X])
    kernels = np.array(
        [family.compute_default_covariance(*pair) + 1e-3 * np.eye(N) for pair in ((1, 2), (0.1, 8), (0.3, 1))]
    )
    function = create_function(priors=[MixturePrior(family, 1, kernels), MixturePrior(family, 1, kernels[::-1])])
    design, observed, likelihood = create_linear_model(2 * N + 2, 80)
    layout = ParameterLayout({"a": 1, "W": 2 * N, "b": 1})
    posterior = HierarchicalModel(likelihood, layout, [function], {"b": 0.01, "a": 2.0}).compute_posterior(None)

    real, imaginary = likelihood.values[1:-1].reshape(2, -1).var(1)
    ratio = min(imaginary / real, 1)
    priors = [block_diag(4.0, k, other + ratio * k, 1e-4) for k, other in zip(kernels, kernels[::-1], strict=True)]
    means, covariances = zip(*(compute_reference_moments(design, observed, prior) for prior in priors), strict=True)
    covariance, factor = np.mean(covariances, 0) + np.cov(np.transpose(means), bias=True), posterior.covariance_factor
    assert_moments_equal((posterior.mean, factor @ factor.T), (np.mean(means, 0), covariance))
    assert (posterior.warnings, posterior.notes) == ([], [])

    uncertainty, std = posterior.to_uncertainty({"b": 5.0}, inflation=3.0), np.sqrt(covariance.diagonal())
    assert uncertainty.coefficient_std == {"b": pytest.approx(15 * std[-1])}
    expected = 3 * function.scale * std[1:-1].reshape(2, N)
    np.testing.assert_allclose(uncertainty.functions["W"].compute_std_on_grid({"x": X}), expected)


def test_several_functions_are_recovered_in_any_block_order():
    rng, y = np.random.default_rng(0), np.linspace(0, 2, 70)
    functions = [create_function("W"), create_function("D", [y], is_real=True)]
    truth = {"D": np.sin(2 * y), "g": np.array([0.7]), "W": np.r_[X**2, 0.2 * X]}
    layout, values = ParameterLayout({name: len(block) for name, block in truth.items()}), np.r_[*truth.values()]
    design = rng.normal(size=(400, layout.size))
    likelihood = build_likelihood(design, design @ values + rng.normal(size=400), values)
    posterior = HierarchicalModel(likelihood, layout, functions, {"g": 10.0}).compute_posterior(rng)
    assert {name: len(priors) for name, priors in posterior.priors.items()} == {"W": 2, "D": 1}
    assert np.mean(np.abs(posterior.mean - values) < 2 * posterior.std) > 0.85
    errors, without_priors = posterior.mean - values, likelihood.compute_moments()[0] - values
    for name in ("W", "D"):
        assert np.linalg.norm(errors[layout[name]]) < 0.7 * np.linalg.norm(without_priors[layout[name]])


def test_coefficients_alone_have_the_gaussian_posterior():
    design, observed, likelihood = create_linear_model(2)
    model = HierarchicalModel(likelihood, ParameterLayout({"a": 1, "b": 1}), [], {"a": 1.0, "b": 2.0})
    posterior, (mean, covariance) = (
        model.compute_posterior(None),
        compute_reference_moments(design, observed, np.diag([1, 4])),
    )
    assert_moments_equal((posterior.mean, posterior.std**2), (mean, covariance.diagonal()))


def test_a_low_snr_region_gets_wide_errors_and_a_note():
    posterior = observe_directly(create_function(amplitude=lambda x: 1.0 * (x < 0.5), is_real=True), X**2)
    assert posterior.std[X < 0.5].max() < 0.01 and posterior.std[X > 0.5].min() > 1
    assert posterior.notes == ["the wave never rises above the noise for x in [0.565, 1], so W is not determined there"]
    np.testing.assert_array_equal(posterior.model.functions[0].find_reference_points()[:, 0], X[X < 0.5])


def test_the_note_for_two_axes_gives_a_percentage():
    (note,) = create_function(coordinates=[X, X], amplitude=lambda x: 1.0 * (x < 0.5)).describe_low_snr_region()
    assert "in 25 % of the window" in note


def test_pt_symmetry_illuminates_the_mirror_image():
    function = create_function(amplitude=lambda x: 1.0 * (x < 0.5), is_pt_symmetric=True)
    assert function.describe_low_snr_region() == [] and not function.error_stds.any()


def test_a_wrong_value_at_an_unreliable_node_is_ignored():
    is_edge = X == 1
    posterior = observe_directly(create_function(is_unreliable=is_edge, is_real=True), X**2 + is_edge)
    assert np.abs(posterior.mean - X**2).max() < 0.03 and posterior.notes == []


@pytest.mark.parametrize("amplitude", [1.0, 0.0], ids=["high SNR", "low SNR"])
def test_a_confounded_coefficient_is_reported_and_leaves_the_priors_unfitted(amplitude):
    function = create_function(amplitude=lambda x: np.full_like(x, amplitude), is_real=True)
    posterior = observe_directly(function, X**2, {"g": np.cos(9 * X)}, {"g": 10.0}, {"g": "the gain"})
    (warning,) = posterior.warnings
    assert warning.startswith("these data cannot tell the gain apart from Re W")
    assert posterior.priors["W"][0] is function.priors[0] and posterior.std[-1] > 0.1


def test_a_confounded_coefficient_resets_fitted_priors():
    priors = observe_directly(create_function(is_real=True), X**2).priors["W"]
    posterior = observe_directly(create_function(priors=priors, is_real=True), X**2, {"g": np.cos(9 * X)}, {"g": 10.0})
    assert priors[0].hyperparameters is not None and posterior.priors["W"][0].hyperparameters is None
    assert posterior.std[-1] > 0.1


def test_a_fixed_parameter_is_exempt_from_the_identifiability_check():
    posterior = observe_directly(create_function(is_real=True), X**2, {"g": np.cos(9 * X)}, {"g": FIXED_PRIOR_STD})
    assert posterior.warnings == [] and abs(posterior.mean[-1]) < 1e-6
