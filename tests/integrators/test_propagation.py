"""Tabulated fields, propagated forward and backward, against closed-form solutions."""

import numpy as np
import pytest
from equation_support import build_equation

from pinn_runner.errors import InputError
from pinn_runner.integrators.propagation import propagate_field

X = np.linspace(-8, 8, 81)
PLANE = {"x": X, "y": X[::2]}
FREE = build_equation({"u": "I*u_t + a*(u_xx + u_yy)"}, "xyt", coefficients=["a"])


def compute_beam(x, t):
    """[x, t]: a Gaussian beam under i u_t + ½ u_xx = 0."""
    return np.exp(-(x[:, None] ** 2) / (2 * (1 + 1j * t))) / np.sqrt(1 + 1j * t)


def propagate_freely(field, times, start_time=0.0):
    return propagate_field(FREE, PLANE, field, start_time, np.array(times), {}, {"a": 0.5})


def test_a_beam_is_propagated_both_ways_and_far_beyond_the_window():
    times = np.array([0.5, 2.0, -1.0, 60.0, -60.0])
    expected = compute_beam(PLANE["x"], times)[:, None] * compute_beam(PLANE["y"], times)
    errors = abs(propagate_freely(expected[..., 0], times, 0.5) - expected).max((0, 1))
    assert (errors < 1e-2 * abs(expected).max((0, 1))).all() and errors[:3].max() < 1e-8


def test_a_tilted_plane_wave_continues_beyond_the_window():
    wave = np.exp(1j * np.add.outer(0.7 * PLANE["x"], -1.3 * PLANE["y"]))
    expected = wave[..., None] * np.exp(-0.5j * (0.7**2 + 1.3**2) * np.array([1, -1]))
    np.testing.assert_allclose(propagate_freely(wave, [1, -1]), expected, atol=1e-3)


def test_detail_at_every_sample_returns_from_a_round_trip():
    envelope = np.exp(-np.add.outer(PLANE["x"] ** 2, PLANE["y"] ** 2))
    field = envelope * np.random.default_rng(0).normal(size=envelope.shape)
    forward = propagate_freely(field, [0.1])[..., 0]
    assert np.linalg.norm(forward - field) > np.linalg.norm(field)
    assert np.linalg.norm(propagate_freely(forward, [0.0], 0.1)[..., 0] - field) < 0.02 * np.linalg.norm(field)


def test_time_is_reversed_in_the_coefficients_too():
    equation, times = build_equation({"u": "I*(1 + t)*u_t + 0.5*u_xx"}), np.array([1.0, 0.2, 1.5, -0.4])
    expected = compute_beam(X, np.log(1 + times))
    actual = propagate_field(equation, {"x": X}, expected[:, 0], 1.0, times, {}, {})
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_distance_that_the_grid_cannot_resolve_is_refused():
    with pytest.raises(InputError, match="distance of 1e.06 along t is too long"):
        propagate_freely(np.ones((81, 41), complex), [1e6])
