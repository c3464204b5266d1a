"""Each operator has the mathematical properties that it declares."""

import numpy as np
import pytest
import torch

from pinn_runner.observations.operators import OPERATORS, select_operator

U, TANGENT = np.random.default_rng(0).normal(size=(2, 50, 2)) @ [1, 1j]

pytestmark = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def test_declared_properties_hold(operator):
    samples = operator.apply(U)
    assert select_operator(samples) is operator
    assert operator.part_count == samples.view(float).size // U.size
    assert operator.is_linear == np.allclose(operator.apply(U + TANGENT), samples + operator.apply(TANGENT))
    assert operator.is_invertible == np.allclose(operator.invert(samples), U)
    assert operator.is_nonnegative == np.allclose(np.abs(samples), samples)
    assert operator.is_phase_invariant == np.allclose(operator.apply(np.exp(0.7j) * U), samples)
    assert operator.is_conjugation_invariant == np.allclose(operator.apply(U.conj()), samples)
    np.testing.assert_allclose(operator.apply(3 * U), 3**operator.degree * samples)
    np.testing.assert_allclose(operator.apply(operator.invert(samples)), samples)
    np.testing.assert_allclose(operator.to_modulus(np.abs(samples)), np.abs(U))


def test_jvp_matches_autograd_on_arrays_and_tensors(operator):
    tensors = torch.tensor(U), torch.tensor(TANGENT)
    samples, expected = torch.autograd.functional.jvp(operator.apply, *tensors)
    np.testing.assert_allclose(operator.apply(U), samples)
    np.testing.assert_allclose(operator.compute_jvp(U, TANGENT), expected)
    np.testing.assert_allclose(operator.compute_jvp(*tensors), expected)
