"""The settings of the collocation solver, and `model=spectral`. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import prod
from typing import Any, ClassVar

import numpy as np

from pinn_runner.config.schema import AxisCounts, Config, LossWeights, NetworkKeys, PointCounts
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import MIN_GPU_SAMPLE_COUNT, Settings, SolverSpec, Task, UnusedKeys

_MIN_GPU_BYTES = 15e9  # the fast recipe sizes its normal matrices for main memory, which a small GPU cannot match
NORMAL_MATRIX_BYTES = 32  # for each entry of a dense JᵀJ: itself, a damped copy, its factor and one product
_DEFAULT_TERM_WEIGHTS = dict.fromkeys(("data", "pde", "boundary", "initial", "stationary"), 1.0)  # the others are zero


@dataclass(kw_only=True)
class WeightedLossSettings(Settings):
    """The settings of a loss that is a weighted sum of named terms."""

    epochs: int | None
    weights: LossWeights

    def get_loss_terms(self, task: Task | Problem) -> list[str]:
        """The terms that the loss can have."""
        physics = ["pde", "gradient"] if task.equation else []
        has_conditions = task.has_conditions if isinstance(task, Task) else task.conditions is not None
        return ["data", *physics, *(["boundary", "initial"] if has_conditions else [])]

    def get_term_weights(self, task: Task | Problem) -> dict[str, float]:
        """The terms that the loss has, with their positive weights. Every recipe selects its terms here."""
        weights = _DEFAULT_TERM_WEIGHTS | {term: w for term, w in asdict(self.weights).items() if w is not None}
        return {term: weights[term] for term in self.get_loss_terms(task) if weights.get(term)}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        terms = self.get_loss_terms(task)
        for term in asdict(self.weights).keys() - terms:
            yield f"recipe.weights.{term}", f"here its loss has only the terms {', '.join(terms)}"

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        if self.weights.pde == 0 and task.has_unknowns:
            raise InputError("recipe.weights.pde=0 leaves nothing that ties the unknowns to the observations")


@dataclass(kw_only=True)
class CollocationSettings(WeightedLossSettings):
    points: PointCounts

    point_bytes: ClassVar[int] = 800  # a point's coordinates, jets and residual rows, with NumPy's temporary copies

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        for term in {"pde", "boundary", "initial"} - self.get_term_weights(task).keys():
            yield f"recipe.points.{term}", f"here its loss has no {term} term"

    def estimate_memory(self, task: Task) -> dict[str, float]:
        # The recipe gives an unspecified axis some tens of points.
        pde_count = prod(getattr(self.points.pde, axis) or 30 for axis in task.axes)
        condition_count = max(self.points.boundary or 0, self.points.initial or 0) ** len(task.axes[1:])
        return super().estimate_memory(task) | {
            "recipe.points.pde": self.point_bytes * pde_count,
            "recipe.points.boundary or recipe.points.initial": self.point_bytes * condition_count,
        }


@dataclass(kw_only=True)
class NetworkSettings(NetworkKeys, Settings):
    """The shape of the networks. A subclass turns a field with `init=False` into a key by declaring it again."""

    layers: str | None = field(default="dense", init=False)
    v_width: int | None = field(default=None, init=False)
    v_depth: int | None = field(default=None, init=False)

    has_function_networks: ClassVar[bool] = False  # otherwise the field's network also outputs the unknown functions

    def count_blocks(self, depth: int | None) -> int:
        """In the last hidden layer."""
        return 2 ** max((depth or 2) - 2, 0) if self.layers == "binary" else 1

    def count_hidden_matrices(self, depth: int) -> float:
        """The number of weights between the hidden layers, in units of width²."""
        return sum(1 / self.count_blocks(layer) for layer in range(2, depth + 1))

    def estimate_weight_counts(self) -> tuple[float, float]:
        """Of the field's network and of the functions' networks. An unspecified size counts as the smallest."""
        width, v_width = self.width or 0, self.v_width or 0
        return (
            width * (width * self.count_hidden_matrices(self.depth or 2) + 6),
            2 * v_width * (v_width * self.count_hidden_matrices(self.v_depth or self.depth or 1) + 4),
        )

    def estimate_normal_matrix_bytes(self) -> dict[str, float]:
        """Of a Levenberg–Marquardt step."""
        field_count, function_count = self.estimate_weight_counts()
        key = "v_width" if function_count > field_count else "width"
        return {f"model.{key} or the depth": NORMAL_MATRIX_BYTES * (field_count + function_count) ** 2}

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if self.depth and max(self.depth, self.v_depth or 0) < 3:
            yield "model.layers", "blocks begin at the third hidden layer; raise model.depth"

    def check_values(self, task: Task) -> None:
        super().check_values(task)
        if self.activation == "relu":
            raise InputError("this model needs second derivatives, which are zero with model.activation=relu")
        self.check_blocks()

    def check_blocks(self) -> None:
        for key, width, depth in (("width", self.width, self.depth), ("v_width", self.v_width, self.v_depth)):
            if (width or 0) % (count := self.count_blocks(depth or self.depth)):
                raise InputError(
                    f"model.{key}={width} cannot be split into the {count} blocks of a binary network of this depth; "
                    f"use a multiple of {count}, or model.layers=dense"
                )


@dataclass(kw_only=True)
class FastSettings(CollocationSettings):
    solver = "pinn_runner.solvers.collocation.fast:solve"

    def get_loss_terms(self, task: Task | Problem) -> list[str]:
        """The gradient's weight is relative to that of `pde`."""
        return [term for term in super().get_loss_terms(task) if term != "gradient" or self.weights.pde != 0]

    def should_use_gpu(self, sample_count: int, gpu_bytes: float) -> bool:
        return sample_count >= MIN_GPU_SAMPLE_COUNT and gpu_bytes > _MIN_GPU_BYTES


@dataclass(kw_only=True)
class FastSplineSettings(FastSettings):
    intervals: AxisCounts

    point_bytes = 2500  # a point also holds the B-splines that are nonzero at it, and their derivatives
    indirect_keys = ("measurement.correlation",)

    def find_unused_keys(self, task: Task) -> UnusedKeys:
        yield from super().find_unused_keys(task)
        if task.equation:
            yield "measurement.correlation", "it acts only with equation=none; model=propagator takes it with one"


@dataclass(kw_only=True)
class FastNetworkSettings(NetworkSettings, FastSettings):
    weights_per_function: ClassVar[float]  # of the first network tried, for each basis function that the field needs
    high_detail_depth: ClassVar[int] = 3  # a field with little detail gets two hidden layers
    uses_weight_decay: ClassVar[bool] = False  # on noisy samples
    default_activation: ClassVar[str] = "sine"

    @property
    def has_fixed_width(self) -> bool:
        return self.width is not None

    @classmethod
    def get_defaults(cls, config: Config, task: Task) -> dict[str, object]:
        """Two hidden layers have no blocks, so specifying `model.layers` implies more."""
        return {"model.depth": cls.high_detail_depth} if config.model.layers else {}

    @classmethod
    def estimate_required_weights(cls, basis_size: int) -> float:
        return 200 + cls.weights_per_function * basis_size

    def estimate_memory(self, task: Task) -> dict[str, float]:
        return super().estimate_memory(task) | self.estimate_normal_matrix_bytes()


class PointwiseSpec(SolverSpec):
    """A solver whose result is a `PointwiseModel`."""

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        from pinn_runner.models.pointwise import PointwiseModel

        return PointwiseModel.from_state(state)


class SpectralSpec(PointwiseSpec):
    def check_equation_support(self, task: Task) -> str | None:
        return "takes an equation in two axes only" if task.equation and len(task.axes) > 2 else None

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        return 2.0


MODELS = [SpectralSpec("spectral", {"fast": FastSplineSettings})]
