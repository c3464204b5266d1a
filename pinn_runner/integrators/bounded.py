"""A reference solution in a box, with periodic boundary conditions, or with zero values or zero slopes on its faces."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.equation import Equation
from pinn_runner.equations.formula import Call, Formula, substitute_names
from pinn_runner.integrators.coupled import CoupledIntegrator
from pinn_runner.integrators.integrator import EventSchedule, Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.splitting import split_equation
from pinn_runner.numerics.grids import Domain, Grid, build_grid_points
from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, contract_axes

_TOLERANCE = 1e-9
_RESOLVED_CHANGE = 1e-6
_MAX_COST = 4e6  # steps × (points + overhead) of one trial: a second or two
_STEP_OVERHEAD = 1000
_REMAINDER_COST = 8  # of a step with terms that neither half of the splitting integrates exactly
_PARITIES = {"dirichlet": -1, "neumann": 1}


def integrate_in_box(
    equation: Equation, domain: Domain, initial_condition: Callable[[np.ndarray], np.ndarray], boundary: str, grid: Grid
) -> tuple[np.ndarray, float]:
    """The field on `grid`, whose times are uniform over `domain`, and its relative change under the last refinement.

    The initial condition and the result have a first axis of fields, which a local scalar equation may omit.
    Under a Dirichlet or Neumann condition the field is mirrored to twice the period. If the equation does not preserve
    that symmetry, the field breaks the condition, which then counts as its change.
    """
    *window, _ = domain.values()
    *positions, times = grid.values()
    if parity := _PARITIES.get(boundary):  # a potential is mirrored with the field
        folds: dict[str, Formula] = {
            axis: Call("Add", (float(low), Call("abs", (Call("Sub", (axis, float(low))),))))
            for axis, (low, _) in zip(domain, window, strict=False)
        }
        equation = replace(equation, residuals=tuple(substitute_names(r, folds) for r in equation.residuals))

    def solve(point_count: int, step_count: int) -> tuple[np.ndarray, float]:
        """With the relative size of the part that has the wrong symmetry."""
        periods = [(high - low) * (2 if parity else 1) for low, high in window]
        # Centered on the lower face if mirrored, and shifted by half a cell so that no point lies on a face.
        axes = tuple(
            PeriodicAxis(low + period * (0.5 / point_count - (0.5 if parity else 0)), period, point_count)
            for (low, _), period in zip(window, periods, strict=True)
        )
        points = build_grid_points(dict(zip(domain, (axis.points for axis in axes), strict=False)))
        offsets = points - [low for low, _ in window]
        signs = np.where(offsets < 0, parity or 1, 1).prod(1)
        initial = signs * initial_condition(points - offsets + np.abs(offsets))
        initial = initial.reshape(*initial.shape[:-1], *[point_count] * len(axes))
        modes = _compute_frames(
            equation, axes, torch.tensor(initial), build_schedule(times, np.ptp(times) / step_count, 4)
        )

        def sample(coordinates: list[np.ndarray]) -> np.ndarray:
            matrices = [torch.tensor(a.build_synthesis_matrix(x)) for a, x in zip(axes, coordinates, strict=True)]
            return np.moveaxis(contract_axes(modes, matrices).numpy(), 0, -1)

        field = sample(positions)
        mirrored = (
            sample([2 * low - x if index == axis else x for index, x in enumerate(positions)])
            for axis, (low, _) in enumerate(window if parity else ())
        )
        return field, max((_compute_difference(parity * image, field) for image in mirrored), default=0.0)

    sizes = [64, len(times) - 1]  # points along each axis, and steps
    field, asymmetry = solve(*sizes)
    changes = [np.inf, np.inf]  # from the last doubling of each
    max_cost = _MAX_COST / (
        1 if equation.is_local_scalar and split_equation(equation).remainder is None else _REMAINDER_COST
    )
    while max(changes) > _TOLERANCE:
        index = int(np.argmax(changes))
        sizes[index] *= 2
        if sizes[1] * (prod([sizes[0]] * len(window)) + _STEP_OVERHEAD) > max_cost:
            break
        (field, asymmetry), previous = solve(*sizes), field
        changes[index] = _compute_difference(previous, field)
        if index == 0 and changes[0] < _RESOLVED_CHANGE and np.isinf(changes[1]):
            sizes[0], field = sizes[0] // 2, previous  # the step is refined on the cheaper of two adequate grids
        elif index == 0 and changes[0] > changes[1]:  # a finer grid has faster waves, for which the step is untested
            changes[1] = changes[0] / 2
        elif index == 1 and np.isinf(changes[1]):  # an unstable step
            changes[0] = min(changes[0], 1.0)
    return field, max(*changes, asymmetry)


@torch.inference_mode()
def _compute_frames(equation: Equation, grid: PeriodicGrid, initial: Tensor, events: EventSchedule) -> Tensor:
    """The modes [frames, *initial.shape]."""
    if equation.is_local_scalar:
        integrator = Integrator(split_equation(equation), grid, events, torch.device("cpu"))
        frames = integrator.compute_frames(IntegratorInputs(initial.view(integrator.shape)))
        return frames.view(-1, *initial.shape)
    return CoupledIntegrator(equation, grid).compute_frames(initial, events)


def _compute_difference(field: np.ndarray, reference: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num(np.linalg.norm(field - reference) / np.linalg.norm(reference), nan=np.inf, posinf=np.inf)
        )
