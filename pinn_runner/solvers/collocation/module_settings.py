"""The settings of a model that is a `torch.nn.Module`, and those of forward problems. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Any

from pinn_runner.config.schema import Config
from pinn_runner.config.targets import NETWORKS, TARGET
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solver_spec import Settings, Task, UnusedKeys
from pinn_runner.solvers.collocation.models import CollocationSettings, FastNetworkSettings

_AUTOMATIC_KEYS = ("width", "depth", "activation")


def create_baseline(name: str) -> dict[str, Any]:
    return {TARGET: NETWORKS[name]} | dict.fromkeys(_AUTOMATIC_KEYS, "auto")


def get_network_defaults(key: str, given: dict[str, Any], baseline: str) -> dict[str, object]:
    """The dotted keys of a built-in network, unless `given`, the value of `key`, names another."""
    target = given.get(TARGET) or NETWORKS[baseline]
    entries = next((create_baseline(name) for name in NETWORKS if NETWORKS[name] == target), {})
    return {f"{key}.{name}": value for name, value in entries.items()}


@dataclass(kw_only=True)
class ModuleSettings(Settings):
    """An entry `width`, `depth` or `activation` of a network may be `auto`: the model's key, or else the recipe's."""

    network: dict[str, Any]
    potential_network: dict[str, Any]
    width: int | None
    depth: int | None
    activation: str | None

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        defaults = get_network_defaults("model.network", config.model.network, config.model.name)
        if config.model.potential_network:
            defaults |= get_network_defaults("model.potential_network", config.model.potential_network, "mlp")
        return super().get_defaults(config, task) | defaults

    @property
    def has_automatic_width(self) -> bool:
        return self.network.get("width") == "auto" and self.width is None

    def list_deferred_imports(self) -> list[str]:
        return [*super().list_deferred_imports(), "torch.fx.experimental.symbolic_shapes"]

    def resolve_network(self, network: dict[str, Any], **choices: object) -> dict[str, Any]:
        specified = {key: getattr(self, key) for key in _AUTOMATIC_KEYS if getattr(self, key)}
        choices = {"activation": "tanh"} | choices | (specified if network is self.network else {})
        return {key: choices.get(key, value) if value == "auto" else value for key, value in network.items()}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        for key in _AUTOMATIC_KEYS:
            if self.network.get(key) != "auto":
                yield f"model.{key}", f"it sets model.network.{key} only where that is auto"
        if not task.functions:
            yield "model.potential_network", "there is no unknown V"

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        if "relu" in (self.activation, self.network.get("activation")) and task.equation:
            raise InputError("this model needs second derivatives, which are zero with model.activation=relu")


@dataclass(kw_only=True)
class ModuleFastSettings(ModuleSettings, FastNetworkSettings):
    weights_per_function = 2.0
    default_activation = "tanh"

    @property
    def has_fixed_width(self) -> bool:
        return not self.has_automatic_width

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        yield "model.omega", "it acts on the two papers' networks only"


@dataclass(kw_only=True)
class ForwardSettings(ModuleSettings, CollocationSettings):
    time_windows: int | None
    exact_initial: bool | None
    exact_boundary: bool | None

    def get_loss_terms(self, task: Task | Problem) -> list[str]:
        return ["pde", *["boundary"] * (not self.exact_boundary), *["initial"] * (not self.exact_initial)]

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        for term in self.get_loss_terms(task):
            if getattr(self.weights, term) == 0:
                raise InputError(f"recipe.weights.{term}=0 leaves the solution of a forward problem undetermined")


@dataclass(kw_only=True)
class ForwardFastSettings(ForwardSettings):
    tolerance: float | None

    solver = "pinn_runner.solvers.forward.marching:solve"

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        return 30.0
