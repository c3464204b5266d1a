"""The registry entry of a model: its settings, the problems that it supports, and its priority. No torch import.

A directory of `solvers/` or `papers/` lists its entries as `MODELS` in a file `models.py`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np

from pinn_runner.config.schema import Config
from pinn_runner.equations.config_parser import FIELD_NAME
from pinn_runner.equations.equation import Equation
from pinn_runner.inference.problem import Problem, UnknownsMixin
from pinn_runner.inference.selection import Candidate
from pinn_runner.inference.solution import Fitted

UnusedKeys = Iterator[tuple[str, str]]  # a key or a whole section that would have no effect, and why

MIN_GPU_SAMPLE_COUNT = 2000  # with fewer, a GPU saves less than its startup time (benchmarks/devices.py)


@dataclass(frozen=True)
class Task(UnknownsMixin):
    """What the config says of a run. Before a file is read, `sample_count` is 0 and `axes` are the equation's."""

    equation: Equation | None
    recipe: str
    axes: tuple[str, ...]
    sample_count: int
    is_scattered: bool
    is_built_in: bool  # the observations sample the equation's stated solution
    name: str = "inverse"  # the key `task`

    @property
    def has_conditions(self) -> bool:
        return self.is_built_in and bool(self.functions)


@dataclass(kw_only=True)
class Settings:
    """A solver's settings. A field takes the key of its name in `model`, `recipe` or the top level of the config.

    Any other key of `model` or `recipe` is refused if the user states it. A field with `init=False` is not a key.
    """

    seed: int

    solver: ClassVar[str]  # "module:function", called as solve(problem, settings, trainer, template) -> Solution
    default_precision: ClassVar[str] = "float64"
    indirect_keys: ClassVar[tuple[str, ...]] = ()  # keys or sections that act through `get_defaults` or the problem

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        """By dotted key, the values of unset keys that need no data."""
        return {}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        """The keys that this task, or the other settings, leave without an effect."""
        yield from ()

    def list_deferred_imports(self) -> list[str]:
        """The slow modules that the libraries would import during training."""
        return []

    def check_values(self, task: Task) -> None:
        """Raise `InputError` for values that cannot work together."""

    def estimate_memory(self, task: Task) -> dict[str, float]:
        """The approximate peak memory in bytes, by the setting that causes it."""
        return {"the number of samples": 300.0 * task.sample_count}

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        """The approximate training time on two CPU cores; with `on_gpu`, on an H100 where that was measured."""
        return 2.0 if task.functions else 10.0 * task.sample_count / 64**2

    def should_use_gpu(self, sample_count: int, gpu_bytes: float) -> bool:
        """Whether `device=auto` should select a GPU with this much memory."""
        return False


@dataclass(frozen=True)
class SolverSpec:
    name: str
    recipes: Mapping[str, type[Settings]]
    forward_recipes: Mapping[str, type[Settings]] = field(default_factory=dict)
    stationary_recipes: Mapping[str, type[Settings]] = field(default_factory=dict)

    def get_recipes(self, task_name: str) -> Mapping[str, type[Settings]]:
        return {"forward": self.forward_recipes, "stationary": self.stationary_recipes}.get(task_name, self.recipes)

    def check_equation_support(self, task: Task) -> str | None:
        """Why the model does not support this task, as a phrase that follows its name; `None` if it does."""
        names = [function.name for function in task.functions if len(function.arguments) > 1]
        return f"recovers a {names[0]} of one transverse axis only" if names else None

    def check_data_support(self, problem: Problem) -> str | None:
        """Likewise, once the data are read. By default a model supports one shot of the complex field."""
        dataset = problem.dataset
        if not problem.operator.is_invertible:
            return "needs the field's phase, and these data have none"
        if dataset.shot_count > 1:
            return f"fits a single shot, and these data have {dataset.shot_count}"
        if dataset.sigma is not None:
            return "estimates the noise itself, and cannot use the data's sigma"
        return None

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        """`model=auto` selects the supported model with the highest positive priority.

        1 is for an adequate model, 2 for one that is usually the most accurate, and more overrides those. `problem` is
        `None` only where the selection needs no data: on unaltered built-in cases, and under `recipe=paper`. If only
        the field is unknown, the priorities order the candidates, and their validation errors decide.
        """
        return 0.0

    def can_outperform(self, best: Candidate, problem: Problem) -> bool:
        """Whether `model=auto` should fit this model too, given the `best` of the candidates so far."""
        return True

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        """From the checkpoint's `Fitted.to_state()` and the arrays of field.npz."""
        raise NotImplementedError


def evaluate_field_by_shot(model: Fitted, points: np.ndarray, shot: np.ndarray | int) -> np.ndarray:
    """The field at [points, axes], each in its `shot`. Only a model that supports several shots gets that argument."""
    if not np.any(shot):
        return model.evaluate_field(points)
    field, shots = np.empty(len(points), complex), np.broadcast_to(shot, len(points))
    for index in np.unique(shot):
        field[shots == index] = cast(Any, model).evaluate_field(points[shots == index], int(index))
    return field


def evaluate_named_fields(model: Fitted, problem: Problem, points: np.ndarray) -> dict[str, np.ndarray]:
    """Each field at [points, axes], with a last axis of shots if there are several. A real field is a real array."""
    if problem.forward_conditions and (equation := problem.equation):
        pairs = zip(equation.fields, cast(Any, model).evaluate_fields(points), strict=True)
        return {name: values.real if name in equation.real_fields else values for name, values in pairs}
    shots = [evaluate_field_by_shot(model, points, shot) for shot in range(problem.dataset.shot_count)]
    return {FIELD_NAME: shots[0] if len(shots) == 1 else np.stack(shots, -1)}
