"""The settings of a recipe that runs the optimizers of `recipe.stages`. Nothing here imports torch."""

from dataclasses import dataclass
from typing import ClassVar

from pinn_runner.config.schema import Config, FirstOrderKeys
from pinn_runner.inference.solver_spec import Task, UnusedKeys
from pinn_runner.solvers.collocation.models import WeightedLossSettings

FIRST_ORDER_OPTIMIZERS = ("adam", "adamw", "amos", "soap")
OPTIMIZERS = (*FIRST_ORDER_OPTIMIZERS, "lbfgs", "ssbroyden", "lm")
_MIN_GPU_EPOCHS = 1000  # with fewer, a GPU saves at most seconds, less its startup time (benchmarks/devices.py)


def parse_stages(stages: list[str] | None, default_epochs: int | None) -> list[tuple[str, int]]:
    """Each optimizer's name with its number of epochs."""
    return [(name, int(epochs or default_epochs or 0)) for name, _, epochs in (s.partition(":") for s in stages or [])]


def find_unused_schedule_keys(schedule: str | None) -> UnusedKeys:
    if schedule != "plateau":
        yield "recipe.plateau_threshold", "it needs recipe.schedule=plateau"
    if schedule != "warm_restarts":
        yield "recipe.restart_epochs", "it needs recipe.schedule=warm_restarts"
    if schedule == "constant":
        yield "recipe.min_lr", "the schedule is constant"


@dataclass(kw_only=True)
class StagedSettings(FirstOrderKeys, WeightedLossSettings):
    """The optimizers of `stages`, in sequence."""

    stages: list[str]
    precision: str

    gpu_epoch_seconds: ClassVar[float] = 1.6e-3

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        # Second-order steps need double precision, and so do arbitrary units.
        is_second_order = any(name not in FIRST_ORDER_OPTIMIZERS for name, _ in parse_stages(config.recipe.stages, 0))
        has_user_data = config.data.path is not None and not task.is_built_in
        return {"recipe.precision": "float64" if is_second_order or has_user_data else "float32"}

    @property
    def optimizers(self) -> list[tuple[str, int]]:
        return parse_stages(self.stages, self.epochs)

    def count_epochs(self, *names: str) -> int:
        """Of the stages with these optimizers, or of all stages."""
        return sum(epochs for name, epochs in self.optimizers if name in names or not names)

    def list_deferred_imports(self) -> list[str]:
        modules = {"torch._dynamo": FIRST_ORDER_OPTIMIZERS, "pytorch_optimizer": ("amos", "soap")}
        return [
            *super().list_deferred_imports(),
            *(module for module, names in modules.items() if self.count_epochs(*names)),
        ]

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if all(":" in stage for stage in self.stages):
            yield "recipe.epochs", "each of recipe.stages states its own"
        if not self.count_epochs(*FIRST_ORDER_OPTIMIZERS):
            yield from ((f"recipe.{key}", "no stage is of first order") for key in vars(FirstOrderKeys()))
        if not self.count_epochs("adam", "adamw"):
            yield "recipe.weight_decay", "only adam and adamw take it"
        yield from find_unused_schedule_keys(self.schedule)

    def estimate_epoch_seconds(self, task: Task) -> float:
        return 70e-3 * task.sample_count / 64**2

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        return self.count_epochs() * (self.gpu_epoch_seconds if on_gpu else self.estimate_epoch_seconds(task))

    def should_use_gpu(self, sample_count: int, gpu_bytes: float) -> bool:
        return self.count_epochs() >= _MIN_GPU_EPOCHS

    def get_bytes_per_weight(self) -> int:
        """Its value, gradient and moments with their checkpoint copies, and the history of L-BFGS."""
        return (4 if self.precision == "float32" else 8) * (210 if self.count_epochs("lbfgs") else 10)
