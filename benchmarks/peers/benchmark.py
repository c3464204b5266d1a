"""What the trials, the tables and the plot need to know of a benchmark."""

from abc import ABC, abstractmethod
from math import inf
from typing import ClassVar

from benchmarks.common import build_config

TARGET_ERROR = 1e-4


class Benchmark(ABC):
    ours: ClassVar[tuple[str, ...]]
    peers: ClassVar[tuple[str, ...]]
    legend: ClassVar[str]
    error_label: ClassVar[str | None] = None  # of the plot; without one, nothing is plotted

    name: str
    title: str
    # By name, the largest error of each quantity.
    targets: ClassVar[dict[str, dict[str, float]]] = {}
    is_monitored = True  # whether our solver is scored after each step, as well as at its end
    has_timed_first_step = True  # whether the timeout counts the first step, which may compile
    has_target_error = True  # whether a trial ends at `--stop`

    @abstractmethod
    def get_overrides(self, model):
        """Of our config."""

    @abstractmethod
    def create_task(self, peer, seed):
        """A `Task` with the settings of `peer`."""

    @abstractmethod
    def create_scorer(self):
        """A function from an estimate to its relative ℓ2 errors, by quantity."""

    def get_estimate(self, model):
        """Of our solver's `model`."""
        return model.evaluate_field

    def get_peer_module(self, peer):
        return f"benchmarks.peers.with_{peer}"

    def build_case(self, model, seed):
        from pinn_runner.runs.case import build_case

        return build_case(build_config(*self.get_overrides(model), "device=cpu", f"seed={seed}"))

    def summarize_curve(self, curve):
        """One row of the table."""
        summary = {"compile s": curve[-1].compile_seconds}
        for target, limits in self.targets.items():
            first = next((p for p in curve if all(p.errors[name] <= limit for name, limit in limits.items())), None)
            summary[f"s to {target}"] = first.seconds if first else inf
            summary[f"s to {target}, less compile"] = first.seconds - first.compile_seconds if first else inf
        return summary | {"best error": min(point.error for point in curve), "last error": curve[-1].error}
