"""The entries of the papers' settings tables, read from a resolved config."""

import copy
import math
from collections.abc import Callable

from pinn_runner.config.schema import AxisCounts, Config
from pinn_runner.storage.records import Record

Value = int | float | str | None  # of a table's cell


def _count_points(counts: AxisCounts) -> int | None:
    sizes = [size for size in (counts.x, counts.y, counts.z, counts.t) if size]
    return math.prod(sizes) if sizes else None


def _count_gradient_points(config: Config) -> int | None:
    weight = config.recipe.weights.gradient
    return None if weight is None else _count_points(config.recipe.points.pde) if weight else 0


def _get_element(values: list[float] | None, index: int = -1) -> float | None:
    return values[index] if values else None


def _compute_dx(config: Config) -> float | None:
    interval, count = config.equation.domain.x, config.equation.grid.x
    return (interval[1] - interval[0]) / (count - 1) if interval and count else None


SETTINGS: dict[str, Callable[[Config], Value]] = {
    "hidden_layers": lambda config: config.model.depth,
    "u_width": lambda config: config.model.width,
    "v_width": lambda config: config.model.v_width,
    "pde_points": lambda config: _count_points(config.recipe.points.pde),
    "boundary_points": lambda config: None if (count := config.recipe.points.boundary) is None else 2 * count,
    "initial_points": lambda config: config.recipe.points.initial,
    "data_points": lambda config: config.data.samples or _count_points(config.equation.grid),
    "gradient_points": _count_gradient_points,
    "epochs": lambda config: config.recipe.epochs,
    "lr": lambda config: config.recipe.lr,
    "min_lr": lambda config: config.recipe.min_lr,
    "weight_decay": lambda config: config.recipe.weight_decay,
    "warmup_epochs": lambda config: config.recipe.warmup_epochs,
    "ramp_epochs": lambda config: config.recipe.ramp_epochs,
    "seed": lambda config: config.seed,
    "grid_x": lambda config: config.equation.grid.x,
    "grid_y": lambda config: config.equation.grid.y,
    "x_max": lambda config: _get_element(config.equation.domain.x),
    "y_max": lambda config: _get_element(config.equation.domain.y),
    "width": lambda config: config.model.width,
    "sine_layers": lambda config: config.model.depth,
    "diffraction_layers": lambda config: len(config.model.distances),
    "first_distance": lambda config: _get_element(config.model.distances, 0),
    "last_distance": lambda config: _get_element(config.model.distances),
    "kernel_size": lambda config: 3 if config.model.convolution else 0,
    "initial_wavelength": lambda config: config.model.wavelength,
    "core_x_max": lambda config: _get_element(config.model.core.x),
    "core_y_max": lambda config: _get_element(config.model.core.y),
    "noise_level": lambda config: config.noise.level,
    "dx": _compute_dx,
    "core_weight": lambda config: config.recipe.weights.core,
    "edge_weight": lambda config: 1.0,  # `core_weight` is relative to it
    "smooth_weight": lambda config: config.recipe.weights.smooth,
    "gradient_weight": lambda config: config.recipe.weights.gradient,
    "scale_weight": lambda config: config.recipe.weights.scale,
}


def apply_chosen_settings(config: Config, record: Record) -> Config:
    """Return a copy of `config` with its unset values replaced by those that the fast recipe chose in `record`."""
    config, chosen = copy.deepcopy(config), record.info["chosen"]
    for section in (config.model, config.recipe, config.recipe.weights):
        for name, value in vars(section).items():
            if value is None:
                setattr(section, name, chosen.get(name))
    for axis, count in zip(record.grid, chosen.get("collocation", []), strict=False):
        setattr(config.recipe.points.pde, axis, getattr(config.recipe.points.pde, axis) or count)
    return config


def get_setting(name: str, config: Config) -> Value:
    """Return "auto" for a setting that the fast recipe chooses, if the run recorded no single value for it."""
    return "auto" if (value := SETTINGS[name](config)) is None else value
