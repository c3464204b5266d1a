"""The choice among the results of a solver from several starts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Fitted
from pinn_runner.solvers.stationary.grid_state import GridState
from pinn_runner.solvers.stationary.initialization import MAX_LOCALIZED_EDGE, Guess, Start


@dataclass(frozen=True)
class SearchOptions:
    """All are heuristic."""

    min_overlap: float = 0.8  # with the guess, of a state of the same shape
    max_failure_count: int = 3  # starts that give no localized state; each takes far longer than a success
    max_edge_amplitude: float = 1e-3  # the state's error is about as large
    max_error: float = 1e-3  # of a state that counts as found
    imaginary_margin: float = 30.0  # Im μ is significant at this multiple of the state's error


OPTIONS = SearchOptions()


class Result(NamedTuple):
    model: Fitted
    state: GridState  # the model on a grid
    error: float  # from the residual at points that the solver did not use
    losses: dict[str, float]
    selected_settings: dict[str, object]
    is_stalled: bool  # the residual at the solver's own points has a local minimum above zero

    @property
    def is_converged(self) -> bool:
        return self.error < OPTIONS.max_error and not self.is_stalled

    @property
    def is_localized(self) -> bool:
        return self.state.edge_amplitude < OPTIONS.max_edge_amplitude

    @property
    def fills_domain(self) -> bool:
        return self.state.edge_amplitude > MAX_LOCALIZED_EDGE

    @property
    def is_eigenvalue_real(self) -> bool:
        threshold = OPTIONS.imaginary_margin * max(self.error, 1e-12) * self.state.jacobian.eigenvalue_scale
        return abs(self.state.eigenvalue.imag) <= threshold


def find_best_result(
    problem: Problem,
    seed: int,
    solve: Callable[[Start], Result],
    can_continue: Callable[[], bool],
    max_count: int | None = None,
) -> Result:
    """The first localized state with a real eigenvalue and the shape of the guess, or else the nearest to that."""
    ranked, guess = [], Guess(problem)
    for start in islice(guess.iterate_starts(seed), max_count):
        result = solve(start)
        overlap = guess.measure_overlap(result.state)
        faults = (
            result.fills_domain,
            not result.is_converged,
            not result.is_eigenvalue_real,
            overlap < OPTIONS.min_overlap,
        )
        ranked.append(((*faults, round(1 - overlap, 3) if result.is_converged else result.error), result))
        failure_count = sum(any(key[:2]) for key, _ in ranked)
        if not any(faults) or failure_count == OPTIONS.max_failure_count or not can_continue():
            break
    return min(ranked, key=lambda pair: pair[0])[1]
