"""The starts of both solvers, from the guess by the variational approximation.

The guess gives the shape of the state: its nodes, humps and vortices. The power gives the amplitude. The width and the
center are the nearest values p at which Re ⟨∂u/∂p, R⟩ = 0, which for a Hamiltonian equation make the energy stationary.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pinn_runner.equations.formula import sample_formula
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.solvers.stationary.grid_operator import make_eigenvalue_complex
from pinn_runner.solvers.stationary.grid_state import GridState, create_grid, sample_on_grid

MAX_LOCALIZED_EDGE = 0.1  # a state with more of its peak amplitude at the boundary fills the domain


@dataclass(frozen=True)
class InitializationOptions:
    """All are heuristic."""

    max_tail: float = 3e-3  # of the spectrum, on a start's grid
    log_dilation_step: float = 0.25
    shift_step: float = 0.5  # in standard deviations of the start
    shift_growth: float = 1.2  # of each step over the last, as a narrow state may be far from its equilibrium
    max_step_count: int = 14  # in each direction of a search for a root
    sweep_count: int = 2  # over the width and the center
    negligible_force: float = 1e-6  # the cosine between ∂u/∂p and R, in units of the terms of R
    accurate_guess: float = 0.02  # the error of a guess that is tried as it stands, before any other start
    restart_dilations: tuple[float, ...] = (1, 0.75, 1.3, 0.55, 0.85, 0.65)  # relative to the variational one
    restart_shift: float = 0.4  # the standard deviation of their centers, in units of the start's
    perturbation: float = 0.1  # of the restarts, without which the iteration keeps any symmetry of the guess


OPTIONS = InitializationOptions()


class Start(NamedTuple):
    state: GridState
    evaluate: Callable[[np.ndarray], np.ndarray]  # u at [points, transverse axes]


class Guess:
    """A `placement` is the center along each axis, then the logarithm of the dilation."""

    def __init__(self, problem: Problem) -> None:
        assert problem.equation is not None and problem.stationary_conditions is not None
        self._equation, self._power = make_eigenvalue_complex(problem.equation), problem.stationary_conditions.power
        self._evaluate = partial(sample_formula, problem.stationary_conditions.guess, self._equation.transverse_axes)
        self._grid = create_grid(problem)
        grid, values = sample_on_grid(self._evaluate, self._grid, OPTIONS.max_tail)
        if not (np.isfinite(values).all() and values.any()):
            raise InputError("equation.initial must be finite everywhere in equation.domain, and not zero")
        self._center, self._width = grid.measure_moments(values)

    def _evaluate_offsets(self, offsets: np.ndarray) -> np.ndarray:
        """At [points, axes] from the center. It may overflow beyond the domain, where it then counts as zero."""
        return np.nan_to_num(self._evaluate(self._center + offsets), posinf=0, neginf=0)

    def measure_overlap(self, state: GridState) -> float:
        """|⟨u, guess⟩| of the two normalized functions, after the guess is given the center and the widths of u."""
        center, width = state.grid.measure_moments(state.u)
        values = self._evaluate_offsets((state.grid.points[:, :-1] - center) * self._width / width)
        return float(abs(np.vdot(values, state.u)) / (np.linalg.norm(values) * np.linalg.norm(state.u) or np.inf))

    def iterate_starts(self, seed: int) -> Iterator[Start]:
        original = self._create_start(placement := np.append(self._center, 0.0))
        if not np.isfinite(original.state.error):
            raise InputError(
                "equation.residual or its derivative is not finite at equation.initial, or does not depend on the "
                "eigenvalue there"
            )
        if is_accurate := original.state.error < OPTIONS.accurate_guess:
            yield original
        for index in [-1, *range(len(self._center))] * OPTIONS.sweep_count:
            placement = self._balance_force(placement, index)
        yield self._create_start(placement)
        if not is_accurate:
            yield original
        rng = np.random.default_rng(seed)
        for factor in OPTIONS.restart_dilations:
            shift = OPTIONS.restart_shift * self._width * np.exp(placement[-1]) * rng.normal(size=len(self._center))
            tilt = OPTIONS.perturbation * rng.normal(size=(len(self._center), 2)) @ [1, 1j]
            yield self._create_start(placement + np.append(shift, np.log(factor)), tilt)

    def _create_start(self, placement: np.ndarray, tilt: np.ndarray | float = 0.0) -> Start:
        def evaluate(points: np.ndarray) -> np.ndarray:
            offsets = (points - placement[:-1]) / np.exp(placement[-1])
            return self._evaluate_offsets(offsets) * (1 + np.sum(tilt * np.tanh(offsets / self._width), 1))

        grid, u = sample_on_grid(evaluate, self._grid, OPTIONS.max_tail)
        factor = (self._power / grid.cell_volume) ** 0.5 / np.linalg.norm(u)
        state = GridState(self._equation, grid, factor * u, 1.0).fit_eigenvalue()
        return Start(state, lambda points: factor * evaluate(points))

    def _compute_force(self, placement: np.ndarray, index: int) -> float:
        """Re ⟨∂u/∂p, R⟩ for p = placement[index], normalized. NaN if u is not localized or not resolved."""
        state = self._create_start(placement).state
        grid, u = state.grid, state.u
        if state.edge_amplitude > MAX_LOCALIZED_EDGE or grid.measure_tails(u).max() > OPTIONS.max_tail:
            return np.nan
        slopes = [grid.apply_symbol(1j * k * (k > k.min()), u) for k in grid.wavenumbers]
        terms = zip(grid.coordinates, placement, slopes, strict=False)
        tangent = slopes[index] if index >= 0 else sum((x - center) * slope + u / 2 for x, center, slope in terms)
        return np.vdot(tangent, state.residual).real / (
            np.linalg.norm(tangent) * np.linalg.norm(u) * state.jacobian.rate
        )

    def _balance_force(self, placement: np.ndarray, index: int) -> np.ndarray:
        """With placement[index] at the nearest change of sign of its force, or unchanged if there is none."""
        step = np.zeros_like(placement)
        step[index] = (
            OPTIONS.log_dilation_step if index < 0 else OPTIONS.shift_step * self._width[index] * np.exp(placement[-1])
        )
        if abs(force := self._compute_force(placement, index)) < OPTIONS.negligible_force:
            return placement
        forces = {-1: force, 1: force}  # the latest in each direction that is still searched
        lengths = (1 if index < 0 else OPTIONS.shift_growth) ** np.arange(OPTIONS.max_step_count)
        for length, distance in zip(lengths, lengths.cumsum(), strict=True):
            roots = []
            for sign, previous in list(forces.items()):
                forces[sign] = force = self._compute_force(placement + sign * distance * step, index)
                if force * previous < 0 and abs(force - previous) > OPTIONS.negligible_force:
                    roots.append(sign * (distance - length * force / (force - previous)))
                elif np.isnan(force) and not np.isnan(previous):
                    del forces[sign]
            if roots:
                return placement + min(roots, key=abs) * step
        return placement
