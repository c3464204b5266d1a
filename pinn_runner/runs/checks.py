"""Validation of a config, before any data are read."""

import math
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pinn_runner.config.dotted import DEFAULT_SETTINGS, flatten_settings, is_within
from pinn_runner.config.schema import FIELD_FORMULA_KEYS, Config
from pinn_runner.data.readers import list_data_files
from pinn_runner.equations.conditions import BOUNDARY_KINDS
from pinn_runner.equations.config_parser import Formulas
from pinn_runner.equations.equation import Equation
from pinn_runner.errors import InputError
from pinn_runner.inference.solver_spec import Task, UnusedKeys
from pinn_runner.numerics.grids import AXES
from pinn_runner.observations.instrument import Instrument
from pinn_runner.papers.ppts.models import PRESET_NOISE_LEVELS
from pinn_runner.runs.models import MODELS, list_specified_keys, reject_unused_keys
from pinn_runner.runs.monitoring.loggers import check_logger
from pinn_runner.solvers.collocation.staged_settings import OPTIMIZERS

MAX_GENERATED_SAMPLES = 20_000_000
_NOISE_KINDS = ("relative_sign", "relative_gaussian", "gaussian", "shot")
_CHOICES = {
    "task": ("inverse", "forward", "stationary"),
    "equation.boundary": BOUNDARY_KINDS,
    "equation.symmetry": ("pt", "none"),
    "equation.solution_symmetry": ("pt", "none"),
    "equation.published_as": ("cqnlse", "log_nlse"),
    "equation.default_model": tuple(MODELS),
    "equation.noise_kind": _NOISE_KINDS,
    "noise.kind": _NOISE_KINDS,
    "measurement.name": ("auto", "field", "intensity"),
    "model.activation": ("tanh", "silu", "sine", "relu"),
    "model.layers": ("binary", "dense"),
    "model.start.fans": ("branch", "dense"),
    "model.start.draw": ("uniform", "normal"),
    "model.mask": ("auto", "box", "threshold"),
    "model.fusion": ("hard", "blend"),
    "recipe.name": ("fast", "paper", "standard"),
    "recipe.preset": tuple(PRESET_NOISE_LEVELS),
    "recipe.precision": ("float32", "float64"),
    "recipe.schedule": ("plateau", "cosine", "warm_restarts", "constant"),
    "recipe.v_schedule": ("shared", "own"),
    "recipe.alpha": ("linear", "gradient_norm", "loss_ratio"),
    "device.name": ("auto", "cpu", "cuda"),
}
_BOUNDS: dict[tuple[float, float], tuple[str, ...]] = {
    (0, math.inf): (
        *("noise.level", "recipe.weights.*", "recipe.min_lr", "recipe.weight_decay", "recipe.plateau_threshold"),
        *("recipe.warmup_epochs", "recipe.ramp_epochs", "model.start.u_bias"),
        *("noise.frame_*", "noise.phase_walk", "noise.blur", "noise.dead_pixels"),
    ),
    (0, 2**32 - 1): ("seed",),
    (0, 1): ("model.*_quantile", "noise.outliers", "noise.correlation.*"),
    (1, math.inf): ("recipe.epochs", "recipe.*_every", "recipe.restart_epochs"),
    (1, 4096): ("model.width", "model.v_width", "model.intervals.*", "device.threads"),
    (1, 1000): ("recipe.time_windows",),
    (1e-12, 1): ("recipe.tolerance",),
    (1, 32): ("model.depth", "model.v_depth"),
    (2, 10_000): ("recipe.points.*",),
    (2, 100_000): ("equation.grid.*",),
    (30, MAX_GENERATED_SAMPLES): ("data.samples",),
}
_POSITIVE_KEYS = (
    *("noise.scale", "equation.noise_scale", "recipe.lr", "recipe.clip", "recipe.weights.data", "recipe.weights.core"),
    *("model.omega", "model.blend_rate", "model.wavelength", "model.start.v_im_gain", "recipe.seconds"),
    "equation.power",
)
_RANGE_KEYS = ("equation.domain.*", "data.extent.*", "model.core.*")


def has_user_data(config: Config) -> bool:
    return config.data.path is not None and not config.data.benchmark


def get_potential_file(config: Config) -> Path | None:
    """The CSV file that tabulates V for a simulation, if `equation.potential` names one."""
    text = config.equation.potential or ""
    return Path(text).expanduser() if not has_user_data(config) and text.lower().endswith(".csv") else None


def list_imperfection_keys(config: Config) -> list[str]:
    """The `noise` keys of the instrument effects that a simulation adds."""
    keys = (key for key, value in flatten_settings(config).items() if value and key.startswith("noise."))
    return [key for key in keys if key not in ("noise.level", "noise.kind", "noise.scale")]


def check_values(config: Config) -> None:
    if config.logger.name not in ("mlflow", "wandb"):
        reason = "only logger=mlflow and logger=wandb take it"
        reject_unused_keys(
            list_specified_keys(config), ((f"logger.{key}", reason) for key in ("project", "use_environment"))
        )
    if config.equation.functions:
        raise InputError(
            "equation.functions is not supported: a fit recovers V, a function of the transverse axes, and the "
            "constants in equation.unknown. Write another function as a formula with unknown coefficients"
        )
    Instrument.from_config(config.measurement)
    check_logger(config.logger)
    for key, value in flatten_settings(config).items():
        if value is not None and (requirement := _find_unmet_requirement(key, value)):
            raise InputError(f"{key} must be {requirement}, not {value!r}")


def _find_unmet_requirement(key: str, value: Any) -> str | None:
    def matches_key(patterns: tuple[str, ...]) -> bool:
        return any(fnmatchcase(key, pattern) for pattern in patterns)

    if any(isinstance(v, float) and not math.isfinite(v) for v in (value if isinstance(value, list) else [value])):
        return "finite"
    if key in _CHOICES and value not in _CHOICES[key]:
        return f"one of {', '.join(_CHOICES[key])}"
    for (low, high), patterns in _BOUNDS.items():
        if matches_key(patterns) and not low <= value <= high:
            return f"at least {low}" if value < low else f"at most {high}"
    if matches_key(_POSITIVE_KEYS) and value <= 0:
        return "positive"
    if matches_key(_RANGE_KEYS) and not (len(value) == 2 and value[0] < value[1]):
        return "[low,high] with low below high"
    stage_pattern = rf"({'|'.join(OPTIMIZERS)})(:[1-9]\d*)?"
    if key == "recipe.stages" and not (value and all(re.fullmatch(stage_pattern, stage) for stage in value)):
        return f"a list of {', '.join(OPTIMIZERS)}, each optionally with its epochs as in [adam:5000,lm:50]"
    return None


def check_data_source(config: Config, formulas: Formulas) -> None:
    """There must be exactly one usable source of observations."""
    equation, data = config.equation, config.data
    if formulas.equation is None and equation.name != "none":
        raise InputError(f'equation={equation.name} needs a formula, such as equation.residual="I*u_t + u_xx + V*u"')
    if (potential_file := get_potential_file(config)) and not potential_file.is_file():
        raise InputError(f"equation.potential: there is no file {potential_file}")
    if potential_file and formulas.initial_condition is None:
        raise InputError("equation.potential is a file only for a simulation: set equation.initial")
    list_data_files(data)  # raises if a path matches no file
    if data.path is None:
        for key, value in flatten_settings(config).items():
            if value and key.startswith("data.") and key != "data.samples":
                raise InputError(f"{key} describes a file, but data.path is not set")
    elif data.samples is not None:
        raise InputError("data.samples sets how many observations are generated; it does not apply to data.path")
    elif not data.benchmark:
        keys = config.specified_keys
        if equation.solution and keys is not None and not keys & {"equation", "equation.residual"}:
            raise InputError(
                'data.path needs the equation that the data obey: add equation=custom equation.residual="...", '
                f"equation=none to fit without one, or a built-in one such as equation={equation.name}"
            )
        return
    elif formulas.solution is None:
        raise InputError(f"data.benchmark=true needs a built-in solution, and equation={equation.name} has none")
    if formulas.equation is None:
        raise InputError("equation=none reconstructs the field in a file: set data.path")
    if formulas.solution is None and formulas.initial_condition is None:
        raise InputError(
            "there are no observations: set data.path, or equation.initial to simulate them, or task=forward"
        )
    if formulas.initial_condition is not None and formulas.equation.functions and formulas.potential is None:
        raise InputError("simulating from equation.initial needs the potential too: set equation.potential")
    check_domain(config, formulas.equation.axes)


def check_domain(config: Config, axes: tuple[str, ...]) -> None:
    for axis in axes:
        if getattr(config.equation.domain, axis) is None:
            subject = "generated observations need" if config.task == "inverse" else f"task={config.task} needs"
            raise InputError(f"{subject} a domain: set equation.domain.{axis}=[low,high]")
    if math.prod(getattr(config.equation.grid, axis) or 1 for axis in axes) > MAX_GENERATED_SAMPLES:
        raise InputError(f"equation.grid specifies more than {MAX_GENERATED_SAMPLES:,} samples")


def check_symmetric_domain(config: Config, equation: Equation) -> None:
    for axis in equation.transverse_axes if equation.has_reflections else ():
        if sum(bounds := getattr(config.equation.domain, axis)):
            raise InputError(f"reflect(u) is u at −{axis}, so equation.domain.{axis} must be [-L,L], not {bounds}")


def check_task_support(config: Config) -> None:
    """Reject the kinds of equation that belong to another task."""
    equation, task = config.equation, config.task
    is_system = equation.real_fields or any(isinstance(getattr(equation, key), dict) for key in FIELD_FORMULA_KEYS)
    if is_system and task != "forward":
        raise InputError(
            f"task={task} takes one complex field u; a formula for each field and equation.real_fields are supported "
            "by task=forward"
        )
    if equation.power is not None and task != "stationary":
        raise InputError(f"equation.power describes a stationary state: use task=stationary, not task={task}")


def check_problem_without_observations(config: Config) -> None:
    equation, keys, task = config.equation, list_specified_keys(config), config.task
    if equation.residual is None:
        example = "I*u_t + u_xx + abs(u)**2*u" if task == "forward" else "u_xx + abs(u)**2*u - mu*u"
        raise InputError(f'task={task} needs a formula, such as equation.residual="{example}"')
    if task == "forward" and equation.unknown:
        raise InputError(f"task=forward has no observations to determine equation.unknown={equation.unknown}")
    if task == "stationary":
        if len(equation.unknown) != 1 or equation.unknown[0] in equation.coefficients:
            raise InputError(
                "task=stationary needs the eigenvalue's name as the one entry of equation.unknown, without a value in "
                'equation.coefficients: equation.residual="u_xx + abs(u)**2*u - mu*u" equation.unknown=[mu]'
            )
        reason = "a stationary state decays at the boundary"
        stated = [f"equation.{key}" for key in ("boundary", "boundary_values") if getattr(equation, key)]
        reject_unused_keys(stated, ((key, reason) for key in stated))
    if isinstance(equation.initial, str) and ";" in equation.initial.strip("; "):
        raise InputError(f"task={task} takes one equation.initial: sweep over several with -m")
    if get_potential_file(config):
        raise InputError(f"task={task} takes equation.potential as a formula, not as a file")
    keys += [
        key
        for key, value in flatten_settings(config).items()
        if is_within(key, "data", "noise", "measurement") and value != DEFAULT_SETTINGS.get(key)
    ]
    inverse_keys = "symmetry real_potential edge_potential solution_symmetry noise_kind noise_scale default_model"
    sections = ["data", "noise", "measurement", *(f"equation.{name}" for name in inverse_keys.split())]
    reject_unused_keys(keys, ((section, f"task={task} has no observations and no unknown V") for section in sections))


def check_problem_keys(config: Config, task: Task) -> None:
    """Reject specified keys that have no effect on this problem under any model.

    A key that only an equation's config file sets describes that equation, and may be unused.
    """
    is_changed = {
        "noise.kind": config.noise.kind not in (None, config.equation.noise_kind),
        "noise.scale": config.noise.scale is not None,
    }
    keys = [*list_specified_keys(config), *list_imperfection_keys(config), *filter(is_changed.get, is_changed)]
    reject_unused_keys(keys, _find_unused_keys(config, task))


def _find_unused_keys(config: Config, task: Task) -> UnusedKeys:
    equation, noise, has_no_grid = config.equation, config.noise, config.data.path or config.data.samples
    scale_keys = ["noise.scale", "equation.noise_scale"]
    generator_names = "domain solution solution_symmetry potential initial core noise_scale default_model"
    potential_names = "symmetry solution_symmetry potential real_potential"
    phase_keys = ["measurement.frame_phase", "noise.frame_phase", "noise.phase_walk"]
    for condition, keys, reason in (
        (has_user_data(config), [f"equation.{name}" for name in generator_names.split()], "the data are from a file"),
        (True, ["equation.boundary", "equation.boundary_values"], "it needs task=forward"),
        (has_user_data(config), ["equation.state"], "the data are from a file"),
        (equation.initial, ["equation.solution"], "the observations are simulated from equation.initial"),
        (has_no_grid, ["equation.grid"], "no grid of observations is generated"),
        (not task.functions, [f"equation.{name}" for name in potential_names.split()], "there is no V"),
        (not task.has_conditions, ["equation.edge_potential"], "there are no exact boundary values"),
        (has_no_grid, list_imperfection_keys(config), "it acts on generated frames, and there are none"),
        (config.measurement.name == "intensity", phase_keys, "an intensity has no phase"),
        (True, [f"noise.correlation.{axis}" for axis in AXES if axis not in task.axes], "there is no such axis"),
        (not noise.level, ["noise.correlation", "noise.kind", "equation.noise_kind", *scale_keys], "noise.level is 0"),
        ((noise.kind or equation.noise_kind).startswith("relative"), scale_keys, "the noise is relative"),
    ):
        yield from ((key, reason) for key in keys if condition)
    if has_user_data(config):
        used_names = set(re.findall(r"\w+", equation.residual or ""))
        for name, text in reversed(equation.definitions.items()):  # a definition may use the earlier ones
            used_names |= set(re.findall(r"\w+", text)) if name in used_names else set()
        for section in ("coefficients", "definitions"):
            for name in getattr(equation, section).keys() - used_names:
                yield f"equation.{section}.{name}", "the data are from a file, and equation.residual does not use it"
