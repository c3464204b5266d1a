"""A window's exact conditions under random weights, and its residual blocks against plain differences."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TEMPLATE, build_problem_and_settings

from pinn_runner.equations.formula import sample_formula
from pinn_runner.numerics.taylor import compute_downward_closure
from pinn_runner.solvers.collocation.linear_solver import linearize_network
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.forward.setup import ForwardSetup
from pinn_runner.solvers.forward.validation import PointDensity
from pinn_runner.solvers.forward.window import WindowedModel

PERIODIC_PLANE = ["equation.solution=exp(I*(pi*(x + 2*y)/5 + t))", "equation.boundary=periodic"]
PROBLEMS = {
    "dirichlet": ["equation=peregrine"],
    "neumann": ["equation=peregrine", "equation.boundary=neumann"],
    "periodic": ["equation=hirota"],
    "dirichlet plane": ["equation=line_soliton_2d"],
    "neumann plane": ["equation=line_soliton_2d", "equation.boundary=neumann"],
    "periodic plane": ["equation=line_soliton_2d", *PERIODIC_PLANE],
}
GRID = ["equation.grid.x=5", "equation.grid.t=3"]


def build_setup(*overrides):
    return ForwardSetup(*build_problem_and_settings("task=forward", *GRID, *overrides), FLOAT64_TEMPLATE)


def create_second_window(setup, is_exact):
    start, end = setup.problem.time_range
    network = setup.build_network(is_exact, 1.0, width=4, depth=2)
    window = setup.create_next_window(setup.create_first_window(network, (start + end) / 2, is_exact, is_exact), end)
    window.weights.add_(torch.tensor(np.random.default_rng(0).normal(0, 0.3, len(window.weights))))
    return window


def compute_jets(window, points, orders):
    jets = window.ansatz.forward(
        window.weights, window.ansatz.prepare_points(points, orders, window.weights), orders, False
    )[0]
    return (jets[0] + 1j * jets[1]).numpy()


@pytest.mark.parametrize("name", PROBLEMS)
def test_exact_conditions_hold_for_any_weights(name):
    setup = build_setup(*PROBLEMS[name])
    window, rng, conditions = create_second_window(setup, True), np.random.default_rng(1), setup.functions.conditions
    model = WindowedModel.from_state(WindowedModel(("u",), window).to_state())
    points = rng.uniform(*window.ansatz.network.bounds, (7, setup.axis_count))

    def project(axis, value):
        return np.where(np.arange(setup.axis_count) == axis, value, points)

    def evaluate_solution(points):
        return sample_formula(conditions.initial[0], setup.equation.axes, points)

    first, joint = (project(setup.axis_count - 1, time) for time in (setup.problem.time_range[0], window.ansatz.start))
    np.testing.assert_allclose(model.evaluate_field(first), evaluate_solution(first), atol=1e-12)
    np.testing.assert_allclose(window.to_model(("u",)).evaluate_field(joint), model.evaluate_field(joint), atol=1e-12)
    for axis, step in enumerate(1e-5 * np.eye(setup.axis_count, dtype=int)[:-1]):
        orders = compute_downward_closure([tuple((step > 0).astype(int).tolist())])
        faces = [project(axis, corner[axis]) for corner in setup.problem.bounds]
        jets = [compute_jets(window, face, orders) for face in faces]
        for face, (value, slope) in zip(faces, jets, strict=True):
            if conditions.boundary == "dirichlet":
                np.testing.assert_allclose(value, evaluate_solution(face), atol=1e-12)
            elif conditions.boundary == "neumann":
                expected = (evaluate_solution(face + step) - evaluate_solution(face - step)) / 2e-5
                np.testing.assert_allclose(slope, expected, atol=1e-8)
            else:
                np.testing.assert_allclose(*jets, atol=1e-6)
    assert np.abs(model.evaluate_field(points) - evaluate_solution(points)).max() > 1e-2  # the interior is not revealed


@pytest.mark.parametrize("name", ["dirichlet", "neumann plane", "periodic"])
@pytest.mark.parametrize(("is_exact", "point_count"), [(False, 30), (True, 8)], ids=["soft and tall", "exact and wide"])
def test_a_step_solves_the_normal_equations_of_finite_differences(name, is_exact, point_count):
    setup = build_setup(*PROBLEMS[name])
    window = create_second_window(setup, is_exact)
    points = PointDensity.from_frames(setup, setup.initial_values).sample_points(point_count, 5, 3)
    objective, weights = (
        Objective(window.to_model(("u",)), setup.build_blocks(window, points, 1, 1), {}),
        window.weights,
    )
    steps = 1e-6 * torch.eye(len(weights)).double()
    jacobian = (
        torch.stack(
            [objective.compute_residuals(weights + s) - objective.compute_residuals(weights - s) for s in steps], 1
        )
        / 2e-6
    )
    equations = linearize_network(objective, weights)
    normal = jacobian.T @ jacobian
    expected = torch.linalg.solve(
        normal + 0.1 * normal.diagonal().mean() * 1e6 * steps, jacobian.T @ equations.residuals
    )
    torch.testing.assert_close(equations.factorize(0.1)(equations.gradient), expected, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(objective.compute_vjp(weights)[1], equations.gradient)


@pytest.mark.parametrize(
    ("overrides", "is_smooth"),
    [
        (["equation=two_soliton"], True),
        (["equation=peregrine", "equation.boundary=neumann"], True),
        (["equation=line_soliton_2d"], True),
        (["equation=raissi"], False),
        (["equation=raissi", "equation.initial=exp(-4*abs(x - 0.3))"], False),
        (["equation=raissi", "equation.boundary=dirichlet"], False),
    ],
    ids=str,
)
def test_a_kink_or_a_jump_of_the_initial_condition_is_found(overrides, is_smooth):
    defect = build_setup(*overrides).initial_defect
    assert defect < 1e-5 if is_smooth else defect > 1e-2
