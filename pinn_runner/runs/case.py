"""Builds the problem that a solver is given, and keeps the ground truth separate from it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pinn_runner.config.schema import Config
from pinn_runner.data.dataset import Dataset
from pinn_runner.equations.config_parser import (
    FIELD_NAME,
    POTENTIAL_NAME,
    Formulas,
    parse_equation_config,
    parse_initial_conditions,
)
from pinn_runner.equations.formula import sample_formula
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.integrators.simulation import TABULATED_TOLERANCE, PointFunction, Simulation, build_extrapolant
from pinn_runner.numerics.grids import AXES, Domain, Grid, build_grid_points
from pinn_runner.observations.instrument import Instrument
from pinn_runner.observations.operators import select_operator
from pinn_runner.papers.ppts.conditions import ExactConditions
from pinn_runner.runs import checks, limits, models, observations, resolve
from pinn_runner.runs.saved_state import load_state
from pinn_runner.storage.records import read_columns

_SCORING_POINT_COUNT = 100  # along each axis, as in the PPTS paper
# Of field.npz, by the task and the number of axes.
_GRID_SIZES = {"forward": {2: (257, 101), 3: (65, 65, 21)}, "stationary": {1: (1025,), 2: (129, 129)}}


@dataclass(frozen=True)
class Case:
    problem: Problem
    config: Config  # from `select_model`
    grid: Grid  # of field.npz
    potential_grid: Grid  # of potential.csv
    true_fields: dict[str, PointFunction]  # of [points, axes], with a last axis of shots if there are several; or {}
    true_potential: PointFunction | None  # of [points, transverse axes]
    values_before_noise: np.ndarray  # the observations without the synthetic noise
    description: str | None = None  # a summary of the data files
    notes: tuple[str, ...] = ()  # on the ground truth

    @property
    def true_u(self) -> PointFunction | None:
        return self.true_fields.get(FIELD_NAME)


def build_case(config: Config) -> Case:
    if config.task != "inverse":
        return _build_case_without_observations(config)
    formulas, has_user_data = resolve.parse_formulas(config), checks.has_user_data(config)
    axes = formulas.equation.axes if formulas.equation else None
    rng = np.random.default_rng([config.seed, 0])
    domain: Domain = {} if has_user_data else {axis: tuple(vars(config.equation.domain)[axis]) for axis in axes or ()}
    true_potential = _build_true_potential(config, formulas, domain)
    shots = [] if has_user_data else _build_true_fields(config, formulas, domain, true_potential)

    def evaluate_true_field(points: np.ndarray) -> np.ndarray:
        return shots[0](points) if len(shots) == 1 else np.column_stack([shot(points) for shot in shots])

    if config.data.path is not None:
        clean, description = observations.read_observations(config, axes, domain)
    else:
        clean, description = observations.generate_observations(config, domain, evaluate_true_field, rng), None
    observations.check_observations(clean, domain)
    domain = domain or clean.domain

    task = resolve.build_task(config)
    if task.equation and not task.has_unknowns:
        observations.check_interior_samples(clean)
    has_conditions = task.has_conditions
    problem = Problem(
        observations.add_synthetic_noise(config, clean, rng),
        domain,
        formulas.equation,
        ExactConditions(formulas, domain, clean.rms) if has_conditions else None,
        is_dimensionless=formulas.solution is not None,
        operator=select_operator(clean.values),
        instrument=Instrument.from_config(config.measurement),
    )
    if config.specified_keys is not None:  # a stored run resumes at any size
        limits.check_problem(problem)

    size = _SCORING_POINT_COUNT
    size = size if has_conditions or len(domain) > 2 else max(size, round(len(clean) ** 0.5))
    uniform = {axis: np.linspace(*bounds, size) for axis, bounds in domain.items()}
    grid = uniform if clean.grid is None or (has_conditions and config.data.path is None) else clean.grid
    potential_grid = {axis: grid[axis] for axis in clean.axes[:-1]}
    if len(potential_grid) == 1:
        size = 101 if has_conditions else max(201, min(len(grid[clean.axes[0]]), 2001))
        potential_grid = {axis: np.linspace(*domain[axis], size) for axis in potential_grid}
    config = models.select_model(config, resolve.build_task(config, problem), problem)
    true_fields: dict[str, PointFunction] = {} if has_user_data else {FIELD_NAME: evaluate_true_field}
    return Case(problem, config, grid, potential_grid, true_fields, true_potential, clean.values, description)


def _build_case_without_observations(config: Config) -> Case:
    from pinn_runner.runs import forward_reference, stationary_reference

    formulas, axes = resolve.parse_formulas(config), resolve.build_task(config).axes
    domain: Domain = {axis: tuple(vars(config.equation.domain)[axis]) for axis in axes}
    sizes = zip(axes, _GRID_SIZES[config.task][len(axes)], strict=True)
    grid = {axis: np.linspace(*domain[axis], vars(config.equation.grid)[axis] or size) for axis, size in sizes}
    dataset = Dataset(axes, np.empty((0, len(axes))), np.empty(0, complex))
    problem = Problem(
        dataset,
        domain,
        formulas.equation,
        forward_conditions=formulas.forward_conditions,
        stationary_conditions=formulas.stationary_conditions,
    )
    if config.task == "forward":
        true_fields, note = forward_reference.find_reference(formulas, domain, grid)
    else:
        true_fields, note = stationary_reference.find_reference(formulas, problem)
    return Case(problem, config, grid, {}, true_fields, None, dataset.values, notes=(note,) if note else ())


def _build_true_potential(config: Config, formulas: Formulas, domain: Domain) -> PointFunction | None:
    axes = tuple(domain)[:-1]
    if (path := checks.get_potential_file(config)) is None:
        return None if formulas.potential is None else partial(sample_formula, formulas.potential, axes)
    columns, required = read_columns(path), [*axes, "v_re", "v_im"]
    if {*columns} & {*AXES, *required} != {*required} or not all(np.isfinite(columns[name]).all() for name in required):
        raise InputError(f"equation.potential: {path} must have finite numbers in the columns {', '.join(required)}")
    grid = {axis: np.unique(columns[axis]) for axis in axes}
    order = np.lexsort([columns[axis] for axis in reversed(axes)])
    if not np.array_equal(np.column_stack([columns[axis][order] for axis in axes]), build_grid_points(grid)):
        raise InputError(f"equation.potential: {path} must have one row for each point of a grid")
    for axis, coordinates in grid.items():
        low, high = domain[axis]
        margin = observations.COORDINATE_TOLERANCE * (high - low)
        if not len(coordinates) or low < coordinates[0] - margin or high > coordinates[-1] + margin:
            raise InputError(f"equation.domain.{axis} extends beyond the range of {axis} in {path}")
    values = (columns["v_re"] + 1j * columns["v_im"])[order]
    return build_extrapolant(grid, values.reshape(list(map(len, grid.values()))))


def _build_true_fields(
    config: Config, formulas: Formulas, domain: Domain, potential: PointFunction | None
) -> list[PointFunction]:
    """For each shot, u as a function of [points, axes]."""
    if formulas.initial_condition is None:
        assert formulas.solution is not None
        return [partial(sample_formula, formulas.solution, tuple(domain))]
    merged, state = replace(resolve.merge_shot_formulas(config), unknown=[]), load_state(config)
    functions = {} if potential is None else {POTENTIAL_NAME: potential}
    tolerance = TABULATED_TOLERANCE if checks.get_potential_file(config) or state else None
    equation = parse_equation_config(merged, False, state=state).equation
    assert equation is not None
    return [
        Simulation(
            equation, domain, partial(sample_formula, shot, equation.transverse_axes), functions, tolerance=tolerance
        )
        for shot in parse_initial_conditions(merged, resolve.list_initial_conditions(config), equation, state)
    ]
