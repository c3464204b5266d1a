"""One setting of a table or a sweep, with a run for each seed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pinn_runner.config.dotted import flatten_settings, is_within
from pinn_runner.config.schema import Config
from pinn_runner.reporting.settings import apply_chosen_settings
from pinn_runner.reporting.spread import Spread, compute_spread
from pinn_runner.storage.records import Record, Row

# The residual published for DdONN-PINNs has no derivative terms: it is |u|²u, which `cubic_term_mean` measures.
RESIDUAL_COLUMNS = ("residual_mean", "residual_std", "residual_gradient_mean")

# The keys that define a problem. Every other key, such as equation.symmetry, belongs to the method that solves it.
DATA_KEYS = ("task", "data", "noise")
EQUATION_KEYS = tuple(
    f"equation.{name}"
    for name in (
        *(
            "name",
            "residual",
            "coefficients",
            "definitions",
            "unknown",
            "solution",
            "potential",
            "initial",
        ),
        *("boundary", "boundary_values", "domain", "grid", "state", "power", "real_fields"),
    )
)

OPTIMIZER_NAMES = {
    **{"adam": "Adam", "adamw": "AdamW", "amos": "Amos", "soap": "SOAP", "lbfgs": "L-BFGS", "l-bfgs": "L-BFGS"},
    **{"ssbroyden": "self-scaled Broyden", "lm": "Levenberg–Marquardt"},
}


@dataclass(frozen=True)
class Variant:
    labels: Row
    config: Config
    default_config: Config  # without the user's overrides
    run_directories: list[Path]
    failed_count: int = 0  # of runs that are not among `run_directories`

    @cached_property
    def records(self) -> list[Record]:
        return list(map(Record, self.run_directories))

    @cached_property
    def effective_config(self) -> Config:
        return apply_chosen_settings(self.config, self.records[0]) if self.records else self.config

    @cached_property
    def problem(self) -> str:
        """Equal for variants whose errors can be compared. Equations fitted to one data file compete as methods."""
        keys = DATA_KEYS if self.config.data.path else DATA_KEYS + EQUATION_KEYS
        return repr([item for item in flatten_settings(self.config).items() if is_within(item[0], *keys)])

    @cached_property
    def optimizers(self) -> str:
        """The optimizers that took a step, in order of first use. The config may list stages that never started."""
        sequences = (
            dict.fromkeys(_get_optimizer_name(stage["name"]) for stage in record.info["stages"] if stage["epochs"])
            for record in self.records
        )
        return " or ".join(dict.fromkeys(" + ".join(sequence) for sequence in sequences if sequence))

    def omit_failed_runs(self) -> "Variant":
        finished = [directory for directory in self.run_directories if Record(directory).status == "finished"]
        return replace(self, run_directories=finished, failed_count=len(self.run_directories) - len(finished))

    def list_values(self, column: str) -> list[float]:
        values = (_get_metric(record, column) for record in self.records)
        return [value for value in values if isinstance(value, int | float)]

    def compute_spread(self, column: str) -> Spread | None:
        return compute_spread(values) if (values := self.list_values(column)) else None

    def compute_center(self, column: str, statistic: str = "median") -> float | None:
        return spread.get_center(statistic) if (spread := self.compute_spread(column)) else None

    @property
    def shortening_note(self) -> str:
        """Empty unless the user's overrides shortened the training."""
        recipe, default = self.config.recipe, self.default_config.recipe
        if not self.records or (recipe.epochs, recipe.stages) == (default.epochs, default.stages):
            return ""
        epochs = self.compute_center("epochs")
        if recipe.name != "paper":
            return f"limited to {epochs:g} epochs"
        return f"{epochs:g} of {default.epochs} epochs" if epochs and epochs < (default.epochs or 0) else ""

    def is_comparable(self, column: str) -> bool:
        """Whether the measured and the published value of `column` are the same quantity."""
        config, default = self.config, self.default_config
        if (config.equation, config.noise, config.data) != (default.equation, default.noise, default.data):
            return False
        if column.startswith("loss_"):
            # The gradient term in the authors' code is half of the one in their paper, which is implemented here.
            has_gradient_term = column in ("loss_gradient", "loss_total") and config.recipe.weights.gradient
            is_same_loss = config.recipe.weights == default.recipe.weights and not config.recipe.adaptive_weights
            return config.recipe.name == "paper" and is_same_loss and not has_gradient_term
        # The epochs of the fast recipe are steps of other optimizers.
        return config.recipe.name == "paper" if column == "epochs" else column not in RESIDUAL_COLUMNS


def _get_metric(record: Record, column: str) -> object:
    device_column = "cpu_seconds" if record.info["hardware"]["device"] == "cpu" else "gpu_seconds"
    return record.metrics.get("train_seconds" if column in ("seconds", device_column) else column)


def _get_optimizer_name(stage_name: str) -> str:
    """A stage's name is its optimizer, with details such as "(all data)"."""
    words = re.findall(r"[\w-]+", stage_name)
    return next((OPTIMIZER_NAMES[word] for word in words if word in OPTIMIZER_NAMES), stage_name)


def format_size(variants: Iterable[Variant]) -> str:
    """The parameter count, or its range over seeds and `variants`. Empty for the published sizes of recipe=paper."""
    variants = [variant for variant in variants if variant.records and variant.config.recipe.name != "paper"]
    if not (counts := [count for variant in variants for count in variant.list_values("parameters")]):
        return ""
    if min(counts) != max(counts):
        return f"{min(counts)}–{max(counts)}"
    model = variants[0].effective_config.model
    return f"{counts[0]} ({model.depth} × {model.width})" if model.depth and model.width else str(counts[0])


def join_shortening_notes(variants: Iterable[Variant]) -> str:
    return "; ".join(dict.fromkeys(variant.shortening_note for variant in variants if variant.shortening_note))


def group_by_problem(variants: Iterable[Variant]) -> list[list[Variant]]:
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(variant.problem, []).append(variant)
    return list(groups.values())


def list_varying_keys(variants: list[Variant]) -> list[str]:
    return [key for key, label in variants[0].labels.items() if any(other.labels[key] != label for other in variants)]


def list_method_keys(variants: list[Variant]) -> list[str]:
    """The keys whose labels differ between `variants` that solve the same problem."""
    keys = {key for group in group_by_problem(variants) for key in list_varying_keys(group)}
    return [key for key in variants[0].labels if key in keys]
