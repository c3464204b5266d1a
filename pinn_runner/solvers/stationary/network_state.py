"""A network of stretched coordinates that represents a stationary state."""

from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.pointwise import PointwiseModel, append_time


class Stretch(NamedTuple):
    """The map from the box `bounds` [2, axes] to [-1, 1] that is linear in asinh((x - center) / width)."""

    bounds: list[list[float]]
    centers: list[float]
    widths: list[float]

    @property
    def ends(self) -> np.ndarray:
        return np.arcsinh((np.array(self.bounds) - self.centers) / self.widths)

    def to_inputs(self, points: Tensor) -> Tensor:
        low, high = points.new_tensor(self.ends)
        stretched = torch.asinh((points - points.new_tensor(self.centers)) / points.new_tensor(self.widths))
        return (2 * stretched - low - high) / (high - low)

    def build_quadrature(self, count: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The coordinates along each axis and the weights [points] of the midpoint rule in the stretched coordinates.

        It converges exponentially for a smooth function that decays.
        """
        low, high = self.ends
        stretched = low + (high - low) * (np.arange(count)[:, None] + 0.5) / count
        weights = (self.widths * np.cosh(stretched) * (high - low) / count).T
        coordinates = (self.centers + self.widths * np.sinh(stretched)).T
        return list(coordinates), weights[0] if len(weights) == 1 else np.outer(*weights).ravel()


@dataclass(eq=False)
class StretchedAnsatz(ModuleAnsatz):
    """The network's inputs are stretched, so that the state fills much of [-1, 1] however wide the domain is."""

    stretch: Stretch | None = None

    def embed_points(self, points: Tensor) -> Tensor:
        assert self.stretch is not None
        return self.stretch.to_inputs(points[:, :-1]).to(self._output_matrix)

    @classmethod
    def from_ansatz(cls, ansatz: ModuleAnsatz, stretch: Stretch) -> "StretchedAnsatz":
        return cls(**{f.name: getattr(ansatz, f.name) for f in fields(ansatz) if f.init}, stretch=stretch)


@dataclass
class NetworkState:
    """A `Fitted`."""

    model: PointwiseModel

    @property
    def eigenvalue(self) -> complex:
        return complex(*self.model.coefficients.values())

    @property
    def coefficients(self) -> dict[str, float]:
        return dict(islice(self.model.coefficients.items(), 1))

    @property
    def parameter_counts(self) -> tuple[int, int]:
        return self.model.parameter_counts

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return self.model.evaluate_field(append_time(points, 0.0))

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        raise KeyError(f"a stationary problem has no unknown function {name}")

    def to_state(self) -> dict[str, Any]:
        model, ansatz = self.model, self.model.field_model
        assert isinstance(ansatz, StretchedAnsatz) and ansatz.stretch is not None
        return {
            "state_network": ansatz.to_state(),
            "stretch": list(ansatz.stretch),
            "fields": model.output_names,
            "weights": model.weights.cpu().clone(),
            "coefficient_scales": model.coefficient_scales,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "NetworkState":
        network = ModuleAnsatz.from_state(state["state_network"], state["weights"])
        ansatz = StretchedAnsatz.from_ansatz(network, Stretch(*state["stretch"]))
        return cls(
            PointwiseModel(ansatz, state["fields"], state["weights"], coefficient_scales=state["coefficient_scales"])
        )
