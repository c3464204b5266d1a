"""From a solver's result to the metrics, the stability spectrum and the warnings of a run."""

from collections.abc import Iterator

import numpy as np

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import EPOCH_LIMIT_WARNING, Solution
from pinn_runner.solvers.stationary.initialization import Guess
from pinn_runner.solvers.stationary.models import StationarySettings
from pinn_runner.solvers.stationary.search import OPTIONS, Result
from pinn_runner.solvers.stationary.stability import compute_stability

_MAX_EXCESS = 10.0  # of the error over the tolerance, without a note
_MAX_BASIS_ERROR = 1e-2
_MAX_FREQUENCY = 5.0  # in units of the state's rate; an unconverged mode beyond it is the basis's own
_MIN_UNCONVERGED_GROWTH = 0.01  # in the same units


def build_solution(
    problem: Problem, result: Result, settings: StationarySettings, has_remaining_epochs: bool
) -> Solution:
    assert settings.tolerance is not None
    state, name = result.state, result.state.equation.unknown_coefficients[0]
    metrics = {
        "power": float(np.sum(abs(state.u) ** 2) * state.grid.cell_volume),
        "peak_amplitude": float(abs(state.u).max()),
        "edge_amplitude": state.edge_amplitude,
        "error_estimate": max(result.error, state.edge_amplitude),
        "guess_overlap": Guess(problem).measure_overlap(state),
        "converged": int(result.is_converged),
    }
    arrays = {"modes": state.grid.to_series(state.u).modes}
    solution = Solution(result.model, result.losses, None, metrics, result.selected_settings, arrays=arrays)
    solution.warnings += _find_warnings(result)
    if not has_remaining_epochs:
        solution.warnings.append(EPOCH_LIMIT_WARNING)
    if not result.is_converged or result.fills_domain:
        return solution
    if (overlap := metrics["guess_overlap"]) < OPTIONS.min_overlap:
        solution.warnings.append(
            f"the state has another shape than equation.initial (their overlap is {overlap:.2f}), so it may be on "
            "another branch: solve at a nearby equation.power first, and continue from there with equation.state"
        )
    if result.error > _MAX_EXCESS * max(settings.tolerance, state.edge_amplitude):
        solution.notes.append(f"the error estimate is above recipe.tolerance={settings.tolerance:g}")
    if result.is_eigenvalue_real:
        _add_stability(solution, result)
    else:
        solution.metrics[f"coefficient_{name}_imag"] = state.eigenvalue.imag
    return solution


def _find_warnings(result: Result) -> Iterator[str]:
    state, name = result.state, result.state.equation.unknown_coefficients[0]
    if not result.is_converged:
        yield (
            f"the iteration did not converge: the residual allows a relative error of {result.error:.2g}, so this is "
            "not a stationary state. There may be none at this equation.power; otherwise give a closer equation.initial"
        )
    elif not result.is_eigenvalue_real:
        yield (
            f"no state with a real eigenvalue was found: {name} = {state.eigenvalue:.7g}, so gain and loss do not "
            "balance at this equation.power, as when PT symmetry is broken or absent"
        )
    if not result.is_localized:
        yield (
            f"the state does not decay within the domain: at the boundary |u| is {state.edge_amplitude:.2g} of its "
            "peak. Widen equation.domain; if that does not help, no localized state was found at this equation.power"
        )


def _add_stability(solution: Solution, result: Result) -> None:
    if (stability := compute_stability(result.state, result.error)) is None:
        name = result.state.equation.unknown_coefficients[0]
        solution.notes.append(f"there is no stability spectrum, as {name} does not enter the residual as c*{name}*u")
        return
    eigenvalues, growth_rate = stability.eigenvalues, stability.growth_rate
    solution.metrics |= {
        "growth_rate": growth_rate,
        "growth_rate_resolution": stability.resolution,
        "stable": int(growth_rate == 0),
    }
    columns = eigenvalues.real, eigenvalues.imag, stability.drifts, stability.is_converged.astype(int)
    solution.spectrum = dict(zip(("re", "im", "drift", "converged"), columns, strict=True))
    unconverged = eigenvalues[~stability.is_converged & (abs(eigenvalues.imag) < _MAX_FREQUENCY * stability.rate)]
    if stability.basis_error > max(_MAX_BASIS_ERROR, result.state.edge_amplitude):
        solution.warnings.append(
            f"the stability spectrum may miss growing modes: its basis leaves out "
            f"{stability.basis_error:.2g} of the state"
        )
    elif (rate := unconverged.real.max(initial=0)) > max(growth_rate, _MIN_UNCONVERGED_GROWTH * stability.rate):
        solution.notes.append(
            f"growth_rate omits eigenvalues with real parts up to {rate:.2g}, which change with the domain or the "
            "basis: see whether they persist on a wider equation.domain"
        )
