import numpy as np
import pytest

from pinn_runner.inference.uncertainty import FunctionUncertainty
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.nodal_basis import NodalBasis

NODES = NodalBasis([np.linspace(-1, 1, 7), np.linspace(-2, 2, 8)])
GRID = {"x": np.linspace(-0.5, 1, 9), "y": np.linspace(-2, 1, 5)}
POINTS = build_grid_points(GRID)


@pytest.fixture(params=[(2, False), (2, True), (1, False)], ids=["complex", "PT-symmetric", "real"])
def uncertainty(request):
    part_count, is_pt_symmetric = request.param
    return FunctionUncertainty(NODES, np.random.default_rng(0).normal(size=(part_count, 56, 70)), is_pt_symmetric)


def compute_reference_errors(uncertainty):
    """[2, points, directions], with the dense basis."""
    basis, errors = NODES.evaluate_basis(POINTS).T, np.zeros((2, len(POINTS), 70))
    mirrored = NODES.evaluate_basis(-POINTS).T
    for part, factor in enumerate(uncertainty.covariance_factor):
        errors[part] = ((basis + (-1) ** part * mirrored) / 2 if uncertainty.is_pt_symmetric else basis) @ factor
    return errors


def test_standard_errors_and_draws_match_the_dense_basis(uncertainty):
    expected = np.linalg.norm(compute_reference_errors(uncertainty), axis=-1)
    restored = FunctionUncertainty.from_state(uncertainty.to_state())
    np.testing.assert_allclose(restored.compute_std_on_grid(GRID), expected, atol=1e-12)
    draws = uncertainty.sample_errors(POINTS, 4000, np.random.default_rng(1))
    np.testing.assert_allclose([draws.real.std(0), draws.imag.std(0)], expected, rtol=0.06, atol=1e-12)


def test_subtracting_the_mean_affects_only_the_real_part(uncertainty):
    expected = compute_reference_errors(uncertainty)
    expected[0] -= expected[0, :20].mean(0)
    np.testing.assert_allclose(compute_reference_errors(uncertainty.subtract_mean(POINTS[:20])), expected, atol=1e-12)
