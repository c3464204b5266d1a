"""The model registry: builds each model's settings, and selects among the models. Nothing here imports torch."""

from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path

from pinn_runner.config.dotted import DEFAULT_SETTINGS, fill_defaults, flatten_settings, is_within, replace_settings
from pinn_runner.config.schema import AxisCounts, Config
from pinn_runner.config.targets import NETWORKS
from pinn_runner.errors import IncompatibleError, InputError, UnusedKeyError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solver_spec import Settings, SolverSpec, Task, UnusedKeys
from pinn_runner.numerics.memory import require_memory
from pinn_runner.observations.instrument import IDEAL_VALUES

MODELS: dict[str, SolverSpec] = {
    model.name: model
    for package in ("solvers", "papers")
    for path in sorted((Path(__file__).parent.parent / package).glob("*/models.py"))
    for model in import_module(f"pinn_runner.{package}.{path.parent.name}.models").MODELS
}
_COMMON_KEYS = ("model.name", "measurement.name", "recipe.name", "recipe.checkpoint_every")  # every run reads these
_SOLVER_SECTIONS = ("model", "recipe", "measurement", "sampler", "weighting")
_AXIS_SECTIONS = (
    "model.intervals",
    "model.core",
    "recipe.points.pde",
    "equation.domain",
    "equation.grid",
    "equation.core",
)


def get_model_spec(name: str) -> SolverSpec:
    """A name that is not built in labels the user's model.network."""
    return MODELS.get(name) or replace(MODELS["mlp"], name=name)


def build_settings(config: Config) -> Settings:
    """`config` must come from `select_model`. `model=auto` gets those of `spectral`, with `siren`'s GPU threshold."""
    spec = get_model_spec("spectral" if config.model.name == "auto" else config.model.name)
    settings_class = spec.get_recipes(config.task)[config.recipe.name]
    values = vars(config) | vars(config.recipe) | vars(config.model)
    return settings_class(**{field.name: values[field.name] for field in fields(settings_class) if field.init})


def select_model(config: Config, task: Task, problem: Problem | None = None) -> Config:
    """The only candidate, or `config` itself if training selects among several."""
    candidates = list_candidates(config, task, problem)
    return candidates[0] if len(candidates) == 1 else config


def list_candidates(config: Config, task: Task, problem: Problem | None) -> list[Config]:
    """Copies of `config` with a model and its defaults, in the order of fitting. Raises `InputError` if none runs."""
    if config.model.name != "auto":
        return [_configure_model(config, get_model_spec(config.model.name), task, problem)]
    priorities = {name: MODELS[name].get_priority(task, problem) for name in _list_supported_models(task, problem)}
    selects_by_validation = problem is not None and task.recipe == "fast" and not task.has_unknowns
    # The equation's default_model was measured on its built-in solution, not on a user's data.
    has_user_data = config.data.path is not None and not task.is_built_in
    if (default := config.equation.default_model) in priorities and task.recipe == "fast" and not has_user_data:
        priorities[str(default)] += 10
        selects_by_validation = False
    names = [name for name in sorted(priorities, key=lambda name: -priorities[name]) if priorities[name] > 0]
    # If the selection depends on the data, it also depends on the keys: model.width implies a network.
    candidates = _configure_models(config, names if problem else names[:1], task, problem)
    return list(candidates) if selects_by_validation else [next(candidates)]


def check_any_model_runs(config: Config, task: Task) -> None:
    """For `model=auto`, before the data are read."""
    next(_configure_models(config, _list_supported_models(task, None), task, None))


def _configure_models(config: Config, names: list[str], task: Task, problem: Problem | None) -> Iterator[Config]:
    """Yield a config for each of the named models that can run, and raise `InputError` if none can."""
    errors = []
    for name in names:
        try:
            yield _configure_model(config, MODELS[name], task, problem)
        except InputError as error:
            errors.append(error)
    if len(errors) < len(names):
        return
    if errors:  # the most informative is from a model that accepts the keys and rejects their values
        raise min(errors, key=lambda error: isinstance(error, IncompatibleError))
    names = _list_supported_models(task, None) or [name for name in MODELS if MODELS[name].get_recipes(task.name)]
    reasons = {_check_support(MODELS[name], task, problem): name for name in reversed(names)}
    details = "; ".join(f"{name} {reason}" for reason, name in reasons.items() if reason)
    raise IncompatibleError(f"no model takes this problem under recipe={task.recipe}: {details}")


def _list_supported_models(task: Task, problem: Problem | None) -> list[str]:
    return [name for name, model in MODELS.items() if not _check_support(model, task, problem)]


def _check_support(model: SolverSpec, task: Task, problem: Problem | None) -> str | None:
    """The reason why `model` does not support the problem, or `None`."""
    if not model.get_recipes(task.name):
        return f"does not solve {task.name} problems"
    if task.recipe not in model.get_recipes(task.name):
        return f"has no recipe={task.recipe}"
    return model.check_equation_support(task) or (model.check_data_support(problem) if problem else None)


def _configure_model(requested: Config, model: SolverSpec, task: Task, problem: Problem | None) -> Config:
    if reason := _check_support(model, task, problem):
        hint = f"; use {', '.join(names)}" if (names := _list_supported_models(task, problem)) else ""
        raise IncompatibleError(f"model={model.name} does not fit: it {reason}{hint}")
    config = replace_settings(requested, {"model.name": model.name})
    defaults = model.get_recipes(task.name)[task.recipe].get_defaults(config, task)
    settings = build_settings(config := fill_defaults(config, defaults))
    # Only `resolve_config` validates the values of a named model, so that a stored config is never rejected.
    checks_values = problem is None or requested.model.name == "auto"
    keys = list_specified_keys(requested, defaults if checks_values else None)
    reject_unused_keys(keys, _find_unused_keys(keys, settings, task), f" with model={model.name} recipe={task.recipe}")
    if checks_values:
        settings.check_values(task)
    require_memory(settings.estimate_memory(task))
    return config


def list_specified_keys(config: Config, defaults: dict[str, object] | None = None) -> list[str]:
    """The keys that an override sets and, given a model's `defaults`, the solver keys that a config file changes.

    Keys that only disable a symmetry or an instrument effect are omitted, because every model satisfies them.
    """
    sections = [key for key in config.specified_keys or () if "." in key]
    overridden, changed = [], []
    for key, value in flatten_settings(config).items():
        is_switch = is_within(key, "measurement", "equation.real_potential")
        ideal = IDEAL_VALUES.get(key.removeprefix("measurement."), False)
        is_off = value in (DEFAULT_SETTINGS[key], ideal) if is_switch else (key, value) == ("equation.symmetry", "none")
        if value is None or is_off:
            continue
        if is_within(key, *sections):
            overridden.append(key)
        elif defaults is not None and is_within(key, *_SOLVER_SECTIONS):
            changed += [] if value in (DEFAULT_SETTINGS.get(key), defaults.get(key)) else [key]
    return overridden + changed


def _find_unused_keys(keys: Collection[str], settings: Settings, task: Task) -> UnusedKeys:
    supported = [*_list_supported_keys(type(settings)), *_COMMON_KEYS]
    for key in keys:
        if is_within(key, *_SOLVER_SECTIONS, "equation.core", "equation.published_as") and not is_within(
            key, *supported
        ):
            yield key, f"it is not among their settings{_suggest_model(key, task)}"
    for axis in vars(AxisCounts()):
        if task.axes and axis not in task.axes:
            yield from ((f"{section}.{axis}", f"the axes are {', '.join(task.axes)}") for section in _AXIS_SECTIONS)
    yield from settings.find_unused_keys(task)


def _list_supported_keys(settings_class: type[Settings]) -> list[str]:
    names = [field.name for field in fields(settings_class) if field.init]
    return [
        *(f"{section}.{name}" for name in names for section in ("model", "recipe")),
        *names,
        *settings_class.indirect_keys,
    ]


def _suggest_model(key: str, task: Task) -> str:
    for recipe in (task.recipe, "paper", "standard"):
        for name, model in sorted(MODELS.items(), key=lambda item: item[0] in NETWORKS):
            supported = _list_supported_keys(model.get_recipes(task.name).get(recipe, Settings))
            if is_within(key, *supported) and not model.check_equation_support(task):
                return f"; model={name} recipe={recipe} takes it"
    return ""


def reject_unused_keys(keys: Collection[str], unused: UnusedKeys, context: str = "") -> None:
    for section, reason in unused:
        for key in keys:
            if is_within(key, section):
                raise UnusedKeyError(f"{key} would have no effect{context}: {reason}", key)
