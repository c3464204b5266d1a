"""`ppts` and `mpinn`, and the settings of `recipe=paper`. Nothing here imports torch."""

from dataclasses import dataclass, field
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, ClassVar

from omegaconf import OmegaConf

from pinn_runner.config.dotted import flatten_settings
from pinn_runner.config.schema import Config, EquationConfig, InitializationConfig
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solver_spec import Task, UnusedKeys
from pinn_runner.solvers.collocation.models import (
    CollocationSettings,
    FastNetworkSettings,
    NetworkSettings,
    PointwiseSpec,
)
from pinn_runner.solvers.collocation.staged_settings import FIRST_ORDER_OPTIMIZERS, StagedSettings
from pinn_runner.solvers.standard.models import NETWORK_SIZE, POTENTIAL_NETWORK_SIZE, StandardSettings

PRESET_NOISE_LEVELS = {"clean": 0.0, "1pct": 0.01, "5pct": 0.05}
_MAX_AUTO_WEIGHTS = 900  # with more weights than this, splines fit the field as well in a fifth of the time


def load_published_defaults(path: Path, **case: str) -> dict[str, Any]:
    """The values of every entry whose `when` matches `case`. Earlier entries take precedence."""
    matching = [flatten_settings(entry) for entry in _load_entries(path) if entry["when"].items() <= case.items()]
    return {key: value for entry in reversed(matching) for key, value in entry.items() if not key.startswith("when")}


@cache
def _load_entries(path: Path) -> Any:
    return OmegaConf.to_container(OmegaConf.load(path))


@dataclass(kw_only=True)
class PaperNetworkSettings(NetworkSettings, StagedSettings, CollocationSettings):
    layers: str | None
    compile: bool | None
    adaptive_sampling: bool
    adaptive_weights: bool
    adapt_every: int
    preset: str | None = field(default=None, init=False)
    v_schedule: str | None = field(default=None, init=False)

    solver = "pinn_runner.papers.ppts.recipe:solve"
    initialization: ClassVar[str] = "torch"  # of a model without `model.start`: siren | torch

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if self.count_epochs() == self.count_epochs("lm"):
            keys = ("compile", "adaptive_sampling", "adaptive_weights")
            yield from ((f"recipe.{key}", "it does not act during an lm stage") for key in keys)
        if "pde" not in self.get_term_weights(task):
            yield "recipe.adaptive_sampling", "here its loss has no pde term"
        if not (self.adaptive_sampling or self.adaptive_weights):
            yield "recipe.adapt_every", "it needs recipe.adaptive_sampling or recipe.adaptive_weights"

    def estimate_memory(self, task: Task) -> dict[str, float]:
        required = super().estimate_memory(task) | {
            "the number of samples": self.point_bytes * task.sample_count,
            "model.width, model.v_width or the depth": self.get_bytes_per_weight() * sum(self.estimate_weight_counts()),
        }
        required["recipe.points.pde"] *= 9 if self.adaptive_sampling else 1  # with the candidates
        return required | (self.estimate_normal_matrix_bytes() if self.count_epochs("lm") else {})


@dataclass(kw_only=True)
class PaperPotentialSettings(PaperNetworkSettings):
    preset: str | None

    indirect_keys = ("equation.published_as",)
    gpu_epoch_seconds = 0.7e-3
    epoch_seconds_by_preset: ClassVar[dict[str, float]]

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        nearest = min(PRESET_NOISE_LEVELS, key=lambda name: abs(PRESET_NOISE_LEVELS[name] - config.noise.level))
        case = {
            "model": config.model.name,
            "preset": config.recipe.preset or nearest,
            "published_as": config.equation.published_as,
        }
        values = load_published_defaults(Path(__file__).with_name("published.yaml"), **case)
        counts = [values.pop(f"recipe.points.pde.{role}") for role in ("transverse", "evolution")]
        if len(task.axes) == 3:  # the paper has no such case, so its point counts are distributed over the plane
            counts = [round(prod(counts) ** (1 / 3))] * 3
            values |= {key: round(values[key] ** 0.5) for key in ("recipe.points.boundary", "recipe.points.initial")}
        values |= {f"recipe.points.pde.{axis}": count for axis, count in zip(task.axes, counts, strict=True)}
        return super().get_defaults(config, task) | values | {"recipe.preset": case["preset"]}

    def estimate_epoch_seconds(self, task: Task) -> float:
        return self.epoch_seconds_by_preset[self.preset or "clean"]


@dataclass(kw_only=True)
class PptsPaperSettings(PaperPotentialSettings):
    v_width: int | None
    v_depth: int | None
    start: InitializationConfig
    equation: EquationConfig
    v_schedule: str | None

    has_function_networks = True
    epoch_seconds_by_preset = {"clean": 1e-3, "1pct": 8e-3, "5pct": 40e-3}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if self.layers == "dense":
            yield "model.start.fans", "dense layers have no branches"
        if self.equation.real_potential:
            yield "model.start.v_im_gain", "V is real"
        if self.schedule != "plateau" or not self.count_epochs(*FIRST_ORDER_OPTIMIZERS):
            yield "recipe.v_schedule", "it needs a first-order stage with recipe.schedule=plateau"


@dataclass(kw_only=True)
class PptsFastSettings(FastNetworkSettings):
    layers: str | None
    v_width: int | None
    v_depth: int | None

    has_function_networks = True
    weights_per_function = 2.0

    def __post_init__(self) -> None:
        self.layers, self.v_depth = self.layers or "binary", self.v_depth or 1


@dataclass(kw_only=True)
class MpinnSettings(NetworkSettings, CollocationSettings):
    def get_loss_terms(self, task: Task | Problem) -> list[str]:
        return [*super().get_loss_terms(task), "stationary"]

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        yield "equation.symmetry", "it never imposes a symmetry"


@dataclass(kw_only=True)
class MpinnPaperSettings(PaperPotentialSettings, MpinnSettings):
    epoch_seconds_by_preset = {"clean": 2e-3, "1pct": 15e-3, "5pct": 45e-3}


@dataclass(kw_only=True)
class MpinnFastSettings(MpinnSettings, FastNetworkSettings):
    weights_per_function = 3.0


@dataclass(kw_only=True)
class NetworkStandardSettings(NetworkSettings, StandardSettings):
    """The papers' architectures, at the size of the baselines."""

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        sizes: dict[str, object] = {f"model.{key}": value for key, value in NETWORK_SIZE.items()}
        if cls.has_function_networks:
            sizes |= {f"model.v_{key}": value for key, value in POTENTIAL_NETWORK_SIZE.items()}
            sizes["model.layers"] = "binary"
        return super().get_defaults(config, task) | sizes | {"model.activation": "tanh"}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        yield "model.omega", "the weights start from Glorot's distribution"


@dataclass(kw_only=True)
class PptsStandardSettings(NetworkStandardSettings):
    layers: str | None
    v_width: int | None
    v_depth: int | None

    has_function_networks = True


@dataclass(kw_only=True)
class MpinnStandardSettings(NetworkStandardSettings, MpinnSettings):
    pass


class PotentialSpec(PointwiseSpec):
    def check_equation_support(self, task: Task) -> str | None:
        return None if task.functions else "recovers a potential, and there is no V"


class PptsSpec(PotentialSpec):
    def get_priority(self, task: Task, problem: Problem | None) -> float:
        if not task.is_built_in or problem is None:
            return 3.0 if task.is_built_in else 1.0
        from pinn_runner.inference.regression_spline import count_basis_functions, fit_regression_spline

        intervals = fit_regression_spline(problem.dataset, problem.bounds).find_coarsest_intervals(problem.dataset.rms)
        return (
            3.0
            if PptsFastSettings.estimate_required_weights(count_basis_functions(intervals)) <= _MAX_AUTO_WEIGHTS
            else 1.0
        )


MODELS = [
    PptsSpec("ppts", {"fast": PptsFastSettings, "paper": PptsPaperSettings, "standard": PptsStandardSettings}),
    PotentialSpec("mpinn", {"fast": MpinnFastSettings, "paper": MpinnPaperSettings, "standard": MpinnStandardSettings}),
]
