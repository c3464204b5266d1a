"""The settings of `task=stationary`, and `model=pseudospectral`. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pinn_runner.config.schema import Config, DeviceConfig
from pinn_runner.errors import IncompatibleError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import Settings, SolverSpec, Task
from pinn_runner.solvers.collocation.module_settings import ModuleSettings
from pinn_runner.solvers.stationary.series_state import SeriesState


@dataclass(kw_only=True)
class StationarySettings(Settings):
    epochs: int | None
    tolerance: float | None

    default_tolerances: ClassVar[dict[int, float]]  # by the number of axes

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        return super().get_defaults(config, task) | {"recipe.tolerance": cls.default_tolerances[len(task.axes)]}

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        return 3.0


@dataclass(kw_only=True)
class PseudospectralSettings(StationarySettings):
    device: DeviceConfig

    solver = "pinn_runner.solvers.stationary.pseudospectral:solve"
    default_tolerances: ClassVar[dict[int, float]] = {1: 1e-10, 2: 1e-7}

    def check_values(self, task: Task) -> None:
        if self.device.name == "cuda":
            raise IncompatibleError("model=pseudospectral runs on the CPU; use device=cpu, or model=mlp")


@dataclass(kw_only=True)
class StationaryNetworkSettings(ModuleSettings, StationarySettings):
    solver = "pinn_runner.solvers.stationary.network:solve"
    default_tolerances: ClassVar[dict[int, float]] = {1: 1e-7, 2: 1e-4}


class PseudospectralSpec(SolverSpec):
    def get_priority(self, task: Task, problem: Problem | None) -> float:
        return 2.0

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        return SeriesState.from_state(state)


MODELS = [PseudospectralSpec("pseudospectral", {}, stationary_recipes={"fast": PseudospectralSettings})]
