"""The DdONN family, and the plain network `siren` with which it is compared. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pinn_runner.config.dotted import flatten_settings
from pinn_runner.config.schema import AlphaKeys, AxisRanges, Config, DdONNKeys, FirstOrderKeys, NetworkKeys
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.selection import Candidate
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import MIN_GPU_SAMPLE_COUNT, SolverSpec, Task, UnusedKeys
from pinn_runner.numerics.grids import AXES
from pinn_runner.papers.ppts.models import (
    PaperNetworkSettings,
    load_published_defaults,
)
from pinn_runner.solvers.collocation.models import FastNetworkSettings, PointwiseSpec, WeightedLossSettings
from pinn_runner.solvers.collocation.staged_settings import StagedSettings, find_unused_schedule_keys

_PUBLISHED_PATH = Path(__file__).with_name("published.yaml")
_MAX_SPLINE_DOF = 1600  # the weights of the largest network: a field that needs more is too detailed for it


@dataclass(kw_only=True)
class RampedSettings(AlphaKeys, WeightedLossSettings):
    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if task.equation is None:
            keys = ["alpha"] if self.weights.scale or self.weights.smooth else vars(AlphaKeys())
            yield from ((f"recipe.{key}", "there is no equation") for key in keys)
        if self.alpha != "linear":
            yield "recipe.ramp_epochs", "it needs recipe.alpha=linear"


@dataclass(kw_only=True)
class DdONNSettings(DdONNKeys, NetworkKeys, FirstOrderKeys, RampedSettings):
    balance: bool | None
    residual_weighting: bool | None

    indirect_keys = ("equation.core",)

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        """`equation.core` describes the built-in field only."""
        has_user_data = config.data.path is not None and not task.is_built_in
        uses_equation_core = not has_user_data and config.model.core in (AxisRanges(), config.equation.core)
        core = flatten_settings(asdict(config.equation.core), "model.core.") if uses_equation_core else {}
        return super().get_defaults(config, task) | core

    @property
    def has_box(self) -> bool:
        return self.mask == "box" or (self.mask == "auto" and self.core != AxisRanges())

    def get_loss_terms(self, task: Task | Problem) -> list[str]:
        return [*super().get_loss_terms(task), *(["core"] if self.decomposed else []), "scale", "smooth"]

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        quantiles = "amplitude_quantile", "gradient_quantile"
        if not self.decomposed:
            yield from ((f"model.{key}", "it has one head") for key in ("mask", "core", "fusion", *quantiles))
        for key in quantiles if self.has_box else ["core"]:
            yield f"model.{key}", f"the core is {'a box' if self.has_box else 'found by thresholds'}; see model.mask"
        yield from ((f"model.core.{axis}", "the core lies in the first two axes") for axis in task.axes[2:])
        if self.fusion != "blend":
            yield "model.blend_rate", "it needs model.fusion=blend"
        if not self.distances:
            yield "model.wavelength", "there are no Fresnel layers"
        if "pde" not in self.get_term_weights(task):
            yield from ((f"recipe.{key}", "there is no pde term") for key in ("balance", "residual_weighting"))

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        if self.has_box and self.core == AxisRanges():
            raise InputError("model.mask=box needs the box: set model.core.x=[low,high] and model.core.y=[low,high]")

    def get_bytes_per_weight(self) -> int:
        return 40

    def estimate_memory(self, task: Task) -> dict[str, float]:
        """Autograd keeps each layer's input and output at every point."""
        width, depth = self.width or 32, self.depth or 4
        required = self.get_bytes_per_weight() * width**2 * depth + 10 * task.sample_count * width * (depth + 1)
        return super().estimate_memory(task) | {"model.width, model.depth or the grid": required}


@dataclass(kw_only=True)
class DdONNFastSettings(DdONNSettings):
    solver = "pinn_runner.papers.ddonn.fast:solve"
    default_precision = "float32"

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        yield from find_unused_schedule_keys(self.schedule)
        if not (self.weights.pde or self.weights.scale or self.weights.smooth):
            yield "recipe.ramp_epochs", "the recipe ramps the physics itself unless recipe.weights.pde is stated"

    def should_use_gpu(self, sample_count: int, gpu_bytes: float) -> bool:
        return sample_count >= MIN_GPU_SAMPLE_COUNT


@dataclass(kw_only=True)
class DdONNPaperSettings(StagedSettings, DdONNSettings):
    solver = "pinn_runner.papers.ddonn.recipe:solve"

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        inherited = super().get_defaults(config, task) | DdONNSettings.get_defaults(config, task)
        return inherited | load_published_defaults(_PUBLISHED_PATH)

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        if self.count_epochs("lm"):
            raise InputError("this model has absolute-value loss terms, which the lm stage cannot take")


@dataclass(kw_only=True)
class SirenFastSettings(FastNetworkSettings):
    layers: str | None

    # With noise and no exact conditions, a deeper network with weight decay adapts its resolution to the field.
    weights_per_function = 0.5
    high_detail_depth = 4
    uses_weight_decay = True


@dataclass(kw_only=True)
class SirenPaperSettings(PaperNetworkSettings, RampedSettings):
    solver = "pinn_runner.papers.ddonn.siren:solve"
    initialization = "siren"

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        return super().get_defaults(config, task) | load_published_defaults(_PUBLISHED_PATH, model=config.model.name)

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        yield "recipe.points", "the equation is imposed at the observations"


class SirenSpec(PointwiseSpec):
    def check_equation_support(self, task: Task) -> str | None:
        return "reconstructs a wavefield, and recovers no V" if task.functions else None

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        return 1.0

    def can_outperform(self, best: Candidate, problem: Problem) -> bool:
        return not best.needs_propagator and best.effective_dof < _MAX_SPLINE_DOF


class DdONNSpec(SolverSpec):
    def check_equation_support(self, task: Task) -> str | None:
        if task.has_unknowns:
            return "reconstructs a wavefield, and fits neither V nor coefficients"
        return "needs observations on a grid" if task.is_scattered else None

    def check_data_support(self, problem: Problem) -> str | None:
        # The centered stencil of the highest derivative, or of a second one, must fit at two interior points.
        order = max(2, *problem.equation.max_orders) if problem.equation else 2
        min_count = order + order % 2 + 2
        if problem.dataset.grid is None or min(map(len, problem.dataset.grid.values())) < min_count:
            return f"needs observations on a grid of at least {min_count} points a side"
        return super().check_data_support(problem)

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        return 2.0 if (self.name, task.recipe) == ("ddonn", "paper") else 0.0

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        from pinn_runner.papers.ddonn.sampled_field import SampledField

        grid = {axis: coordinates for axis, coordinates in field.items() if axis in AXES}
        (values,) = (array for name, array in field.items() if name not in grid)
        return SampledField(grid, values, state)


MODELS = [
    SirenSpec("siren", {"fast": SirenFastSettings, "paper": SirenPaperSettings}),
    *(
        DdONNSpec(name, {"fast": DdONNFastSettings, "paper": DdONNPaperSettings})
        for name in ("ddonn", "nodd", "relu_ddonn", "relu_nodd")
    ),
]
