"""Resolves a composed config: validates it, and fills in every default that does not depend on the data."""

import math
from dataclasses import replace
from pathlib import Path

from pinn_runner.config.dotted import fill_defaults, replace_settings
from pinn_runner.config.schema import DATA_PATH_KEYS, Config, EquationConfig, MeasurementConfig
from pinn_runner.equations.config_parser import Formulas, parse_equation_config
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solver_spec import Task
from pinn_runner.runs import checks, limits, models
from pinn_runner.runs.saved_state import get_state_directory, load_state
from pinn_runner.runs.user_code import name_user_targets

_DEFAULT_GRID_SIZES = (128, 64, 17)


def list_initial_conditions(config: Config) -> list[str]:
    """The formula of each simulated shot."""
    return [] if config.equation.initial is None else config.equation.initial.strip("; ").split(";")


def merge_shot_formulas(config: Config) -> EquationConfig:
    """`config.equation` as the parser takes it: `initial` is the sum of the shots, and a tabulated V is 0."""
    if isinstance(config.equation.initial, dict):
        return config.equation
    shots = list_initial_conditions(config)
    initial = " + ".join(f"({text})" for text in shots) if len(shots) > 1 else next(iter(shots), None)
    is_tabulated = (config.equation.potential or "").lower().endswith(".csv")
    return replace(config.equation, initial=initial, potential="0" if is_tabulated else config.equation.potential)


def parse_formulas(config: Config) -> Formulas:
    return parse_equation_config(
        merge_shot_formulas(config), checks.has_user_data(config), config.task, load_state(config)
    )


def get_grid_sizes(config: Config, axes: tuple[str, ...]) -> dict[str, int]:
    """The number of generated observations along each axis."""
    return {
        axis: vars(config.equation.grid)[axis] or size for axis, size in zip(axes, _DEFAULT_GRID_SIZES, strict=False)
    }


def build_task(config: Config, problem: Problem | None = None) -> Task:
    formulas, data = parse_formulas(config), config.data
    axes = formulas.equation.axes if formulas.equation else ()
    if config.task != "inverse":
        axes = axes[:-1] if config.task == "stationary" else axes
        return Task(formulas.equation, config.recipe.name, axes, 0, False, False, config.task)
    sample_count = 0 if data.path else data.samples or math.prod(get_grid_sizes(config, axes).values())
    sample_count *= max(len(list_initial_conditions(config)), 1)
    is_built_in = formulas.solution is not None and formulas.initial_condition is None
    task = Task(formulas.equation, config.recipe.name, axes, sample_count, data.samples is not None, is_built_in)
    return replace(task, axes=problem.dataset.axes, sample_count=len(problem.dataset)) if problem else task


def resolve_data_paths(config: Config) -> dict[str, str | None]:
    """The absolute path for each of `DATA_PATH_KEYS`."""
    paths = {key: getattr(config.data, key.removeprefix("data.")) for key in DATA_PATH_KEYS}
    return {key: str(Path(path).expanduser().resolve()) if path else path for key, path in paths.items()}


def resolve_config(config: Config) -> Config:
    """Raises `InputError` for anything that can be rejected without reading the data. Idempotent.

    `model=auto` remains if the selection depends on the data; `build_case` then makes it.
    """
    checks.check_values(config)
    config = name_user_targets(config)
    checks.check_task_support(config)
    if directory := get_state_directory(config):
        config = replace_settings(config, {"equation.state": str(directory.resolve())})
    if config.task != "inverse":
        checks.check_problem_without_observations(config)
        task = build_task(config)
        assert task.equation is not None
        checks.check_domain(config, task.axes)
        checks.check_symmetric_domain(config, task.equation)
        return models.select_model(config, task)
    limits.check_record_size(shot_count := max(len(list_initial_conditions(config)), 1))
    checks.check_data_source(config, parse_formulas(config))
    symmetry = "none" if checks.has_user_data(config) else config.equation.solution_symmetry
    resolved = fill_defaults(config, {"equation.symmetry": symmetry, "noise.kind": config.equation.noise_kind})
    task = build_task(resolved)
    if config.data.path is None and not task.is_scattered:
        limits.check_record_size(shot_count, shot_count * get_grid_sizes(config, task.axes)[task.axes[-1]])
    checks.check_problem_keys(config, task)
    resolved = replace_settings(resolved, resolve_data_paths(config))
    if potential_file := checks.get_potential_file(config):
        resolved.equation.potential = str(potential_file.resolve())
    if config.model.name == "auto" and _selection_depends_on_data(resolved, task):
        models.check_any_model_runs(resolved, task)
        return resolved
    return models.select_model(resolved, task)


def _selection_depends_on_data(config: Config, task: Task) -> bool:
    if task.recipe == "standard":
        return False
    if task.recipe == "paper":  # it has one model for V, but the model for a field depends on whether there is a grid
        return config.data.path is not None and not task.functions
    has_default_measurement = config.measurement in (MeasurementConfig(), MeasurementConfig("field"))
    if not task.is_built_in or not has_default_measurement or checks.list_imperfection_keys(config):
        return True
    # With other coefficients or another domain, the field may have far more detail than the paper's.
    return bool(task.functions) and any(key.startswith("equation.") for key in config.specified_keys or ())
