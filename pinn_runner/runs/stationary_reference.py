"""The reference solution of a stationary problem, which only scoring sees."""

from functools import partial

import numpy as np

from pinn_runner.equations.config_parser import Formulas
from pinn_runner.equations.formula import sample_formula
from pinn_runner.inference.problem import Problem
from pinn_runner.runs.forward_reference import Reference
from pinn_runner.solvers.stationary.grid_operator import make_eigenvalue_complex
from pinn_runner.solvers.stationary.grid_state import GridState, create_grid, sample_on_grid

_MAX_DEFECT = 1e-6  # relative, beyond what the solution's amplitude at the boundary explains


def find_reference(formulas: Formulas, problem: Problem) -> Reference:
    """`equation.solution` if it solves this problem, as it may not in a sweep over the power or a coefficient."""
    equation, conditions = formulas.equation, formulas.stationary_conditions
    assert equation is not None and conditions is not None
    if formulas.solution is None:
        return Reference({})
    evaluate = partial(sample_formula, formulas.solution, equation.transverse_axes)
    with np.errstate(all="ignore"):
        grid, u = sample_on_grid(evaluate, create_grid(problem), _MAX_DEFECT / 10)
        state = GridState(make_eigenvalue_complex(equation), grid, u, 1.0).fit_eigenvalue()
        power_defect = abs(np.sum(abs(u) ** 2) * grid.cell_volume / conditions.power - 1)
        for key, defect in ("residual", state.error), ("power", power_defect):
            if not defect < _MAX_DEFECT + min(state.edge_amplitude, 1e-2):
                return Reference(
                    {}, f"equation.solution does not meet equation.{key}, so there is no reference solution"
                )
    return Reference({equation.fields[0]: evaluate})
