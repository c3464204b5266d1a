"""The problems that the peer benchmarks pose must be the ones that they score."""

import numpy as np
import pytest
import torch

from benchmarks.peers.forward import SETTINGS, ForwardBenchmark, ForwardSettings, ForwardTask
from benchmarks.peers.solutions import SOLUTIONS
from benchmarks.peers.torch_shared import Field
from pinn_runner.numerics.grids import build_grid_points

pytestmark = pytest.mark.parametrize("equation", SOLUTIONS)


def test_solution_has_zero_residual(equation):
    task = ForwardBenchmark(equation).create_task("pina", 0)
    points = torch.tensor(task.collocation, requires_grad=True)
    u = SOLUTIONS[equation].evaluate(*points.T, torch)
    assert Field(task).compute_residual(points, u).abs().max() < 1e-10
    assert Field(task).compute_residual(points, 1.01 * u).abs().max() > 1e-2


def test_any_network_meets_the_conditions(equation):
    solution = SOLUTIONS[equation]
    field = Field(ForwardTask(solution, SETTINGS[equation]["pina"], 0)).double()
    x, t = np.linspace(*solution.bounds, 9).T
    initial, left, right = map(build_grid_points, ({"x": x, "t": t[:1]}, {"x": x[:1], "t": t}, {"x": x[-1:], "t": t}))
    estimate = field.create_estimate()
    np.testing.assert_allclose(estimate(left), estimate(right), atol=1e-14)
    for points in [initial] if solution.is_periodic else [initial, left]:
        np.testing.assert_allclose(estimate(points), solution.evaluate(*points.T, np) @ [1, 1j], atol=1e-13)


def test_next_window_starts_from_the_last_one(equation):
    task = ForwardTask(SOLUTIONS[equation], ForwardSettings((4,), 20, window_count=2, window_loss=1e-3), 0)
    first, second = [lambda inputs: np.sin(inputs[..., :2])], [lambda inputs: np.cos(inputs[..., :2])]
    assert not task.update_points(first, 1.0)
    assert task.update_points(first, 1e-4)
    assert not task.update_points(second, 1e-4)
    (points, values, _), middle = task.samples["initial"], task.bounds[:, 1].mean()
    assert (points[:, 1] == middle).all() and (task.collocation[:, 1] >= middle).all()
    np.testing.assert_allclose(task.create_estimate(second)(points), values @ [1, 1j])
