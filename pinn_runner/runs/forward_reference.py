"""The reference solution of a forward problem, which only scoring sees."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pinn_runner.equations.config_parser import Formulas
from pinn_runner.equations.formula import sample_formula
from pinn_runner.equations.linearization import compute_derivatives, linearize_equation
from pinn_runner.equations.torch_formula import evaluate_parts
from pinn_runner.integrators.bounded import integrate_in_box
from pinn_runner.integrators.simulation import PointFunction
from pinn_runner.integrators.splitting import check_explicit_form
from pinn_runner.numerics.grids import Domain, Grid, build_grid_points, sample_low_discrepancy
from pinn_runner.numerics.interpolation import build_interpolant
from pinn_runner.solvers.forward.conditions import ConditionFunctions

_MAX_DEFECT = 1e-5  # relative; a soliton's tail at a periodic boundary may leave this much
_MAX_REFERENCE_ERROR = 1e-3


class Reference(NamedTuple):
    fields: dict[str, PointFunction]  # empty if there is no reference
    note: str | None = None


def find_reference(formulas: Formulas, domain: Domain, grid: Grid) -> Reference:
    """`equation.solution` if it solves this problem, or else the integrator's solution, which is exact on `grid`."""
    equation, conditions = formulas.equation, formulas.forward_conditions
    assert equation is not None and conditions is not None
    functions = ConditionFunctions(conditions, equation.axes, np.array(list(domain.values())).T.tolist())
    prefix = ""
    if formulas.solutions:
        if not (violated := _find_violation(formulas, functions)):
            pairs = zip(equation.fields, formulas.solutions, strict=True)
            return Reference({field: partial(sample_formula, solution, equation.axes) for field, solution in pairs})
        prefix = f"equation.solution does not meet {violated}, so "
    if not functions.is_homogeneous or check_explicit_form(equation):
        return Reference({}, f"{prefix}there is no reference solution to score against" if prefix else None)

    def evaluate_initial(positions: np.ndarray) -> np.ndarray:
        points = np.column_stack([positions, np.full(len(positions), functions.bounds[0][-1])])
        return np.array([sample_formula(formula, equation.axes, points) for formula in conditions.initial])

    samples = np.abs(evaluate_initial(build_grid_points(dict(list(grid.items())[:-1]))))
    if not 0 < samples.max() < np.inf:
        return Reference({})
    fields, error = integrate_in_box(equation, domain, evaluate_initial, conditions.boundary, grid)
    if not error < _MAX_REFERENCE_ERROR:
        return Reference({}, f"{prefix}there is no reference solution, as the split-step integrator does not converge")
    note = f"{prefix}the reference is the split-step integrator's solution, which is accurate to about {error:.0e}"
    arrays = zip(equation.fields, fields, strict=True)
    return Reference({name: build_interpolant(grid.values(), values, 1) for name, values in arrays}, note)


def _find_violation(formulas: Formulas, functions: ConditionFunctions) -> str | None:
    equation, (low, high) = formulas.equation, np.array(functions.bounds)
    assert equation is not None
    solution = partial(evaluate_parts, formulas.solutions, equation.axes)
    points = torch.tensor(low + (high - low) * sample_low_discrepancy(256, len(low)))
    values = compute_derivatives(equation, solution, points.numpy())
    residual, slopes, inputs = linearize_equation(equation, points.numpy(), values)
    if not np.abs(residual).max() <= _MAX_DEFECT * max(np.abs(slopes[c] * inputs[c]).max() for c in inputs):
        return "equation.residual"
    tolerance = _MAX_DEFECT * max(np.abs(values[field]).max() for field in equation.fields)
    if (
        not (solution(functions.project_to_face(points, len(low) - 1, 0)) - functions.evaluate_initial(points))
        .abs()
        .max()
        <= tolerance
    ):
        return "equation.initial"
    for axis in range(len(low) - 1):
        traces = [functions.compute_trace(solution, points, axis, side) for side in (0, 1)]
        if functions.kind == "periodic":  # the outward slopes are opposite
            ends = [solution(functions.project_to_face(points, axis, side)) for side in (0, 1)]
            defects = [ends[0] - ends[1], traces[0] + traces[1]]
        else:
            defects = [trace - functions.evaluate_boundary(points, axis, side) for side, trace in enumerate(traces)]
        if not torch.cat(defects).abs().max() <= tolerance:
            return "the boundary condition"
    return None
