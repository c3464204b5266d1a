"""Each ansatz against a reference implementation, in float64."""

import numpy as np
import pytest
import torch
from scipy.interpolate import NdBSpline

from benchmarks.nested_autograd import ACTIVATIONS, build_dense_networks, evaluate_mlp
from pinn_runner.models.network import Network
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.models.spline import NodalSpline, TensorSpline
from pinn_runner.numerics.taylor import compute_downward_closure


def sample_weights(size, std=0.5):
    return torch.tensor(np.random.default_rng(0).normal(0, std, size))


def evaluate_soliton(points):
    return np.exp(1j * points[:, 1]) / np.cosh(points[:, 0])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_taylor_derivatives_equal_nested_autograd(activation):
    network = Network([0.2, 0.1], [2.0, 0.5], [3.0, 3.0], 8, 3, activation, binary=True)
    weights = sample_weights(network.size)
    points = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    orders = compute_downward_closure([(4, 0), (2, 1), (1, 2)])
    jets, _ = network.forward(weights, network.prepare_points(points, orders, weights), orders, False)
    inputs = torch.tensor(points, requires_grad=True)
    scaled = (inputs - weights.new_tensor(network.center)) / weights.new_tensor(network.radius)
    output = 3 * evaluate_mlp(build_dense_networks(network, weights)[0], ACTIVATIONS[activation], scaled)[:, 1]
    for jet, order in zip(jets[1], orders, strict=True):
        expected = output
        for axis in [0] * order[0] + [1] * order[1]:
            expected = torch.autograd.grad(expected.sum(), inputs, create_graph=True)[0][:, axis]
        torch.testing.assert_close(jet, expected, rtol=1e-11, atol=1e-11)


def test_spline_derivatives_equal_scipy():
    spline = TensorSpline([-1.0, 0.0], [2.0, 1.0], [4, 7], 5, 2.0)
    weights = torch.tensor(spline.interpolate(evaluate_soliton))
    reference = NdBSpline(tuple(spline.knots), 2 * weights.numpy().view(complex).reshape(12, 9).T, 5)
    points = np.random.default_rng(0).uniform([-1, 0], [2, 1], (200, 2))
    values = PointwiseModel(spline, ("u",), weights).evaluate_field(points)
    np.testing.assert_allclose(values, evaluate_soliton(points), atol=2e-3)
    points, orders = points[spline.argsort_points(points)], compute_downward_closure([(2, 1)])
    real, imaginary = spline.forward(weights, spline.prepare_points(points, orders, weights), orders, False)[0].numpy()
    np.testing.assert_allclose(real + 1j * imaginary, [reference(points, nu=order) for order in orders], atol=1e-10)


def test_knot_error_is_the_jump_of_the_highest_derivative():
    spline = TensorSpline([0.0, 0.0], [2.0, 1.0], [2, 5], 3, 1.0)
    weights = torch.tensor(spline.interpolate(lambda points: (1 + 1j) * (points[:, 0] - 1).clip(0) ** 3))
    assert spline.estimate_knot_errors(weights) == pytest.approx([6, 0], abs=1e-10)


@pytest.mark.parametrize(
    "ansatz", [Network([0.0], [1.0], [1.0, 1.0], 4, 2, "tanh", copies=2), NodalSpline([-1.0], [1.0], [12], 1.0)]
)
def test_pt_symmetry_holds_for_any_weights(ansatz):
    field_model = TensorSpline([-1.0, 0.0], [1.0, 1.0], [1, 1], 1, 1.0)
    weights = sample_weights(field_model.size + ansatz.size)
    model = PointwiseModel(field_model, ("psi",), weights, {"W": ansatz}, ("W",))
    x = np.linspace(0.1, 1, 7)
    np.testing.assert_allclose(model.evaluate_function("W", -x), model.evaluate_function("W", x).conj(), atol=1e-13)
    assert np.abs(model.evaluate_function("W", x).imag).min() > 1e-4
