"""The settings of `recipe=standard`, and the models that are a `torch.nn.Module`. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pinn_runner.config.schema import Config
from pinn_runner.config.targets import NETWORKS, SAMPLERS, TARGET, WEIGHTINGS
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import Task, UnusedKeys
from pinn_runner.solvers.collocation.models import CollocationSettings, PointwiseSpec
from pinn_runner.solvers.collocation.module_settings import (
    ForwardFastSettings,
    ForwardSettings,
    ModuleFastSettings,
    ModuleSettings,
)
from pinn_runner.solvers.collocation.staged_settings import StagedSettings
from pinn_runner.solvers.stationary.models import StationaryNetworkSettings

NETWORK_SIZE = {"width": 32, "depth": 4}  # where a network's is `auto`
POTENTIAL_NETWORK_SIZE = {"width": 16, "depth": 2}
# By the number of axes: collocation points along each, and points along each axis of the initial time and of a face.
_POINT_COUNTS = {2: ((64, 32), 128, 32), 3: ((16, 16, 16), 24, 12)}
_LEARNING_RATE = 3e-3
_DEFAULT_EPOCHS, _DEFAULT_LM_EPOCHS, _UNLIMITED_EPOCHS = 5000, 100, 10**9


@dataclass(kw_only=True)
class StandardSettings(StagedSettings, CollocationSettings):
    sampler: dict[str, Any]
    weighting: dict[str, Any]
    seconds: float | None
    compile: bool | None

    solver = "pinn_runner.solvers.standard.recipe:solve_inverse"

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        defaults: dict[str, object] = {"recipe.stages": ["adam"], "recipe.lr": _LEARNING_RATE}
        defaults["recipe.schedule"] = "cosine"
        for key, options, default in (("sampler", SAMPLERS, "sobol"), ("weighting", WEIGHTINGS, "fixed")):
            target = getattr(config, key).get(TARGET) or options[default]
            names = {built_in: name for name, built_in in options.items()}
            defaults |= {f"{key}.{TARGET}": target, f"{key}.name": names.get(target, str(target).rpartition(".")[2])}
        if task.equation:
            counts, initial, boundary = _POINT_COUNTS[len(task.axes)]
            defaults |= {f"recipe.points.pde.{axis}": count for axis, count in zip(task.axes, counts, strict=True)}
            defaults |= {"recipe.points.initial": initial, "recipe.points.boundary": boundary}
        return super().get_defaults(config, task) | defaults

    @property
    def optimizers(self) -> list[tuple[str, int]]:
        """A stage whose epochs are not stated runs for its share of `seconds`, or else for a default number."""
        defaults = {"lm": _DEFAULT_LM_EPOCHS}
        return [
            (name, epochs or (_UNLIMITED_EPOCHS if self.seconds else defaults.get(name, _DEFAULT_EPOCHS)))
            for name, epochs in super().optimizers
        ]

    @property
    def planned_epochs(self) -> int | None:
        return count if (count := self.count_epochs()) < _UNLIMITED_EPOCHS else None

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if "pde" not in self.get_term_weights(task):
            yield "sampler", "here its loss has no pde term"

    def estimate_epoch_seconds(self, task: Task) -> float:
        return 5e-3

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        return min(super().estimate_seconds(task), self.seconds or np.inf)

    def should_use_gpu(self, sample_count: int, gpu_bytes: float) -> bool:
        return False


@dataclass(kw_only=True)
class ModuleStandardSettings(ModuleSettings, StandardSettings):
    pass


@dataclass(kw_only=True)
class ForwardStandardSettings(ForwardSettings, StandardSettings):
    solver = "pinn_runner.solvers.standard.recipe:solve_forward"


class ModuleSpec(PointwiseSpec):
    def check_equation_support(self, task: Task) -> str | None:
        if task.equation and task.equation.multipliers:
            return "has no Fourier transform, which fourier(u, SYMBOL) needs"
        return super().check_equation_support(task) if task.name == "inverse" else None

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        return float(self.name == "mlp" and (task.name != "inverse" or task.recipe == "standard"))

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        from pinn_runner.solvers.forward.window import WindowedModel
        from pinn_runner.solvers.stationary.network_state import NetworkState

        if "state_network" in state:
            return NetworkState.from_state(state)
        return WindowedModel.from_state(state) if "windows" in state else super().load_fitted(state, field)


MODELS = [
    ModuleSpec(
        name,
        {"fast": ModuleFastSettings, "standard": ModuleStandardSettings},
        {"fast": ForwardFastSettings, "standard": ForwardStandardSettings},
        {"fast": StationaryNetworkSettings},
    )
    for name in NETWORKS
]
