"""What a solver is given: the samples, how they were observed, the equation, and any stated conditions."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pinn_runner.data.dataset import Dataset
from pinn_runner.equations.conditions import ForwardConditions, StationaryConditions
from pinn_runner.equations.equation import Equation, UnknownFunction
from pinn_runner.numerics.grids import Domain
from pinn_runner.observations.instrument import Instrument
from pinn_runner.observations.operators import FIELD, ObservationOperator

if TYPE_CHECKING:  # config checks import this module, and must not load SciPy
    from pinn_runner.observations.noise_model import NoiseModel


@dataclass(frozen=True)
class Scales:
    """Typical magnitudes, by which parameters and residuals are divided to be of order one."""

    lengths: list[float]  # along each axis
    amplitude: float = 1.0  # of the field
    residual: float = 1.0
    functions: dict[str, float] = field(default_factory=dict)
    coefficients: dict[str, float] = field(default_factory=dict)


class KnownValues(NamedTuple):
    term: str  # of the loss
    points: np.ndarray
    values: np.ndarray


class Conditions(Protocol):
    """Initial and boundary conditions, which are known exactly."""

    def get_field_values(self, times: np.ndarray, positions: np.ndarray) -> list[KnownValues]:
        """On the boundary at `times`, and at the initial time at `positions`."""

    def get_function_values(self, name: str) -> KnownValues | None:
        """Of an unknown function on the boundary."""


class UnknownsMixin:
    """What an optional equation leaves unknown besides the field."""

    equation: Equation | None

    @property
    def functions(self) -> tuple[UnknownFunction, ...]:
        return self.equation.functions if self.equation else ()

    @property
    def has_unknowns(self) -> bool:
        return self.equation is not None and bool(self.equation.functions or self.equation.unknown_coefficients)


@dataclass(frozen=True)
class Problem(UnknownsMixin):
    dataset: Dataset
    domain: Domain
    equation: Equation | None
    conditions: Conditions | None = None
    is_dimensionless: bool = True  # a user's data may come in any units
    operator: ObservationOperator = FIELD
    instrument: Instrument = Instrument()
    forward_conditions: ForwardConditions | None = None  # of task=forward, whose `dataset` is empty
    stationary_conditions: StationaryConditions | None = None  # likewise; its `domain` has no evolution axis

    def compute_residual(self, field: np.ndarray, samples: Dataset | None = None) -> np.ndarray:
        """Prediction minus observation, from the `field` at the points of `samples`, by default the whole dataset."""
        return self.operator.apply(field) - (self.dataset if samples is None else samples).values

    def estimate_noise(self, field: np.ndarray, effective_dof: float) -> "NoiseModel":
        """Independent noise, from the `field` of a fit with `effective_dof` real parameters at every sample."""
        from pinn_runner.observations.noise_estimation import estimate_noise

        return estimate_noise(self.compute_residual(field), self.operator.apply(field), effective_dof)

    @property
    def bounds(self) -> np.ndarray:
        """[2, axes]: the domain's lower and upper corner."""
        return np.array(list(self.domain.values())).T

    @property
    def transverse_range(self) -> tuple[float, float]:
        """The range of the first transverse axis."""
        return self.domain[self.dataset.axes[0]]

    @property
    def time_range(self) -> tuple[float, float]:
        """The range of the evolution coordinate."""
        return list(self.domain.values())[-1]
