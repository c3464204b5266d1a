"""Phase retrieval from a through-focus stack, under a linear equation with constant coefficients."""

from pinn_runner.solvers.shooting.through_focus.solve import is_through_focus_problem, solve_through_focus

__all__ = ["is_through_focus_problem", "solve_through_focus"]
