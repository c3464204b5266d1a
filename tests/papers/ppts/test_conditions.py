import numpy as np
import pytest
from support import build_config, build_problem

from pinn_runner.runs.case import build_case


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["equation=cqnlse"], 1 / np.cosh(1) ** 2 + 0.5j * np.tanh(1) / np.cosh(1)),
        (["equation=log_nlse"], 1 + 0.2j),
        (["equation=log_nlse_published"], 1 + 0.2j),
        (["equation=log_nlse_published", "equation.edge_potential=null"], 1 - 7.2949e-4 + 0.2j),
    ],
)
def test_conditions_determine_the_boundary_potential(overrides, expected):
    known = build_problem(*overrides).conditions.get_function_values("V")
    np.testing.assert_allclose(known.values, [np.conj(expected), expected], atol=2e-8)


def test_conditions_determine_the_boundary_potential_in_a_plane():
    case = build_case(build_config("equation=scarf_2d"))
    _, points, values = case.problem.conditions.get_function_values("V")
    np.testing.assert_array_equal(np.abs(points[:, :2]).max(1), 1)
    np.testing.assert_allclose(values, case.true_potential(points[:, :2]), atol=1e-7)


@pytest.mark.parametrize("override", ["equation.unknown=[alpha]", "equation.domain.x=[-30,30]"])
def test_boundary_potential_is_undetermined_with_a_coefficient_or_a_vanishing_field(override):
    assert build_problem(override).conditions.get_function_values("V") is None
