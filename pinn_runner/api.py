"""The Python interface: fit arrays or run a config, load a run, and evaluate its u and V."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from pinn_runner.cli.compose import compose_config
from pinn_runner.config import targets
from pinn_runner.config.dotted import flatten_settings
from pinn_runner.data.readers import to_arrays
from pinn_runner.equations.config_parser import POTENTIAL_NAME
from pinn_runner.errors import InputError
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import evaluate_field_by_shot
from pinn_runner.inference.uncertainty import FunctionUncertainty
from pinn_runner.integrators.propagation import propagate_field
from pinn_runner.integrators.simulation import build_extrapolant
from pinn_runner.numerics.grids import Grid, build_grid_points
from pinn_runner.runs import experiment, models, observations, stored
from pinn_runner.runs.resolve import parse_formulas, resolve_config
from pinn_runner.storage.checkpoint import load_checkpoint
from pinn_runner.storage.ownership import check_no_overwrite, lock_directory
from pinn_runner.storage.records import Record, Row, write_arrays


@dataclass(frozen=True)
class Run(Record):
    """A finished run: its saved files, as in `Record`, and its trained model."""

    trust_code: bool = False  # whether the model may import the user's networks that the run names

    @cached_property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The fitted range of each transverse axis, then of the evolution axis."""
        ranges = self.info.get("domain") or self.grid
        return {axis: (float(min(coordinates)), float(max(coordinates))) for axis, coordinates in ranges.items()}

    @cached_property
    def _checkpoint(self) -> Row:
        return load_checkpoint(self.output_directory)

    @cached_property
    def _model(self) -> Fitted:
        directories = stored.find_trusted_directories(self, [str(Path.cwd())] if self.trust_code else None)
        with targets.trust_code(directories):
            return models.get_model_spec(str(self.metrics["model"])).load_fitted(self._checkpoint["model"], self.field)

    def u(self, *coordinates: ArrayLike) -> np.ndarray:
        """The complex field at coordinates that broadcast together: those of `domain`, then any shot."""
        if self.info["problem"] == "forward":
            return self.evaluate("u", *coordinates)
        labels = self.field.get("shot")
        points, shape = self._build_points(
            "u", [*self.domain] if labels is None else [*self.domain, "shot"], coordinates
        )
        if labels is None:
            return self._model.evaluate_field(points).reshape(shape)
        if not (matches := points[:, -1:] == labels).any(1).all():
            raise InputError(f"this run's shots are {labels.tolist()}")
        return evaluate_field_by_shot(self._model, points[:, :-1], matches.argmax(1)).reshape(shape)

    def evaluate(self, name: str, *coordinates: ArrayLike) -> np.ndarray:
        """As `u`, for any of `field_names`. A real field gives a real array."""
        if name not in self.field_names:
            raise InputError(
                f"this run has no field {name}: use evaluate(NAME, ...) with {' or '.join(self.field_names)}"
            )
        if self.info["problem"] != "forward":
            return self.u(*coordinates)
        points, shape = self._build_points(name, [*self.domain], coordinates)
        values = cast(Any, self._model).evaluate_fields(points)[self.field_names.index(name)].reshape(shape)
        return values if np.iscomplexobj(self.field[name]) else values.real

    def V(self, *coordinates: ArrayLike, **named: ArrayLike) -> np.ndarray:
        """The complex potential, at coordinates along the transverse axes."""
        axes = list(self._potential_grid)
        coordinates += tuple(named[axis] for axis in axes[len(coordinates) :] if axis in named)
        points, shape = self._build_points("V", axes, coordinates)
        return self._model.evaluate_function(POTENTIAL_NAME, points).reshape(shape)

    def sample_V(self, count: int, seed: int = 0) -> np.ndarray:
        """[count, rows of potential.csv]: complex samples from the posterior of V."""
        points = build_grid_points(self._potential_grid)
        if not (state := self._checkpoint.get("band")):
            raise InputError(f"{self.output_directory} holds no posterior of V: fit it again with recipe=fast")
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count must be a positive integer, not {count!r}")
        errors = FunctionUncertainty.from_state(state).sample_errors(points, count, np.random.default_rng(seed))
        return self._model.evaluate_function(POTENTIAL_NAME, points) + errors

    def propagate(self, u0: ArrayLike, times: ArrayLike, start: float | None = None) -> np.ndarray:
        """[transverse axes..., times]: the solution from `u0` under the recovered V and coefficients.

        `u0` is given on the transverse axes of `field` at the time `start`, by default the start of `domain`.
        `times` may lie before `start` as well as after it.
        """
        if self.info["problem"] in ("forward", "stationary"):
            raise InputError(
                "propagate takes a run of task=inverse; use task=forward with equation.initial or equation.state"
            )
        if (equation := parse_formulas(stored.load_config(self)).equation) is None:
            raise InputError(f"{self.output_directory} was fitted without an equation, so nothing can be propagated")
        grid, time_axis = {axis: self.grid[axis] for axis in equation.transverse_axes}, equation.axes[-1]
        u0, times = np.asarray(u0, complex), np.asarray(times, float)
        start = self.domain[time_axis][0] if start is None else start
        if u0.shape != (shape := tuple(map(len, grid.values()))) or not np.isfinite(u0).all():
            raise InputError(f"u0 must be finite and of shape {shape}, on the {', '.join(grid)} of run.field")
        if not (times.size and np.isfinite(times).all() and np.isfinite(start)):
            raise InputError(f"times and start must be finite values of {time_axis}, and times must not be empty")
        functions = {}
        if equation.functions:
            values = self.V(*np.ix_(*self._potential_grid.values()))
            functions[POTENTIAL_NAME] = build_extrapolant(self._potential_grid, values)
        field = propagate_field(equation, grid, u0, start, times.ravel(), functions, self._model.coefficients)
        return field.reshape(shape + times.shape)

    @property
    def _potential_grid(self) -> Grid:
        if self.potential is None:
            raise InputError(f"{self.output_directory} is a {self.info['problem']} run; it has no potential")
        return {axis: np.unique(self.potential[axis]) for axis in list(self.domain)[:-1]}

    def _build_points(
        self, name: str, axes: list[str], coordinates: Sequence[ArrayLike]
    ) -> tuple[np.ndarray, tuple[int, ...]]:
        """The points [points, axes], which must lie in `domain`, and the shape that `coordinates` broadcast to."""
        if len(coordinates) != len(axes):
            raise InputError(f"this run's {name} takes the coordinates {', '.join(axes)}")
        arrays = np.broadcast_arrays(*(np.asarray(values, float) for values in coordinates))
        for (axis, (low, high)), values in zip(self.domain.items(), arrays, strict=False):
            margin = observations.COORDINATE_TOLERANCE * (high - low)
            if (outside := values[~((low - margin <= values) & (values <= high + margin))]).size:
                raise InputError(f"{name} was fitted for {axis} in [{low}, {high}], and is unknown at {outside[0]}")
        return np.column_stack([array.ravel() for array in arrays]), arrays[0].shape


def run(*overrides: str, folder: str | Path, progress: bool = True, config_dir: str | Path | None = None) -> Run:
    """Train with command-line `overrides`, and save the run in the directory `folder`. `config_dir` is --config-dir."""
    experiment.run_experiment(resolve_config(compose_config(overrides, config_dir)), Path(folder), progress)
    return load(folder, trust_code=True)


def fit(
    data: object,
    *overrides: str,
    residual: str | None = None,
    folder: str | Path,
    unknown: str | Iterable[str] | Mapping[str, float] = (),
    progress: bool = True,
    **settings: object,
) -> Run:
    """Fit a mapping of arrays, a DataFrame or an xarray object. It is saved in `folder`, so that the run can resume.

    `unknown` names the coefficients to fit, or maps them to initial guesses. `settings` are overrides as keywords:
    `seed=1`, or `measurement={"blur": "fit"}`.
    """
    directory, arrays = Path(folder), to_arrays(data)
    names = [unknown] if isinstance(unknown, str) else list(unknown)
    guesses = unknown if isinstance(unknown, Mapping) else {}
    equation = flatten_settings({"residual": residual, "unknown": names or None, "coefficients": guesses}, "equation.")
    values = {key: value for key, value in equation.items() if value is not None} | flatten_settings(settings)
    keyword_overrides = [f"{key}={_format_override_value(value)}" for key, value in values.items()]
    input_path = directory.resolve() / "input.npz"
    with lock_directory(directory):
        stored.check_no_existing_run(directory)
        check_no_overwrite(directory, [input_path.name])
        try:
            write_arrays(input_path, arrays)
            group = "equation=none" if residual is None else "equation=custom"
            return run(
                group, *keyword_overrides, *overrides, f"data.path={input_path}", folder=folder, progress=progress
            )
        finally:
            if not (directory / "run.json").exists():
                input_path.unlink(missing_ok=True)


def _format_override_value(value: object) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{','.join(map(_format_override_value, value))}]"
    return "null" if value is None else str(value)


def load(folder: str | Path, trust_code: bool = False) -> Run:
    """The finished run in the directory `folder`. Evaluating a user's network imports it, and needs `trust_code`."""
    loaded = Run(Path(folder), trust_code)
    if (status := loaded.info["status"]) != "finished":
        raise InputError(f"the run in {folder} is {status}, not finished; continue it with resume={folder}")
    return loaded
