"""What a solver returns, and the metrics and messages that solvers share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:  # config checks import this module, and must not load torch
    from pinn_runner.data.dataset import Dataset
    from pinn_runner.inference.problem import Problem
    from pinn_runner.inference.uncertainty import FunctionUncertainty
    from pinn_runner.inference.validation import Trial
    from pinn_runner.observations.noise_model import NoiseModel

ILLUMINATION_THRESHOLD = 0.1  # of the peak |u|: above it, an unknown function counts as well determined
CONTRADICTION_RESIDUAL = 0.03  # heuristic: a relative residual that a small model's approximation error cannot explain
EPOCH_LIMIT_WARNING = "recipe.epochs ended the fit before it stopped by itself"
USE_PROPAGATOR = "use model=propagator"
PHYSICS_UNUSED_NOTE = "the held-out error is lower without the physics, so the result does not use it"


class Fitted(Protocol):
    """A trained model. Coordinates and values are in the user's units."""

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        """The complex field at [points, axes]."""

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        """The complex values of one of `equation.functions` at [points, arguments]."""

    @property
    def coefficients(self) -> dict[str, float]:
        """The fitted value of each of `equation.unknown_coefficients`."""

    @property
    def parameter_counts(self) -> tuple[int, int]:
        """The number of trainable parameters, and that number with structural zeros included."""

    def to_state(self) -> dict[str, Any]:
        """Plain data and tensors for the checkpoint, which `SolverSpec.load_fitted` takes."""


@dataclass
class Uncertainty:
    """The posterior's spread, by the name of each unknown function and coefficient."""

    functions: dict[str, FunctionUncertainty]
    coefficient_std: dict[str, float]


@dataclass
class Solution:
    model: Fitted
    losses: dict[str, float]
    uncertainty: Uncertainty | None = None
    metrics: dict[str, Any] = field(default_factory=dict)  # those that need no reference solution
    selected_settings: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    relative_functions: tuple[str, ...] = ()  # those whose real part is known only up to a constant
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # for reference.npz
    spectrum: dict[str, np.ndarray] = field(default_factory=dict)  # the columns of a stationary state's spectrum.csv
    predictions: np.ndarray | None = None  # of each sample, from a solver that models the instrument
    optimism: float = 0.0  # the validation samples' MSE in a fit without them, minus that in the final fit

    def predict_samples(self, problem: Problem) -> np.ndarray:
        """The noise-free value of each sample of `problem.dataset`, as the instrument records it."""
        if self.predictions is not None:
            return self.predictions
        return problem.operator.apply(self.model.evaluate_field(problem.dataset.points))


def format_contradiction_warning(residual: float, is_pt_symmetric: bool) -> str:
    """The warning for a residual, relative to the equation's largest term, that cannot fall while the data are fit."""
    claim = "the equation or the assumed PT symmetry" if is_pt_symmetric else "the equation"
    return f"the data contradict {claim}: a field that fits them leaves {100 * residual:.2g} % of the equation unmet"


def compute_fit_metrics(noise: NoiseModel, is_noiseless: bool, trial: Trial, validation_set: Dataset) -> dict[str, Any]:
    return {
        "noise_estimate": noise.reported_level,
        "noise_estimate_kind": "none" if is_noiseless else noise.kind,
        "held_out_rel_l2": trial.validation_error**0.5 / validation_set.rms,
    }


def build_fit_warnings(metrics: dict[str, Any], remaining_epochs: int) -> list[str]:
    """From the result of `compute_fit_metrics`. A prediction of zero has a relative error of 1."""
    if remaining_epochs <= 0:
        return [EPOCH_LIMIT_WARNING]
    if metrics["held_out_rel_l2"] > 0.8:
        return ["the fit predicts almost nothing of the held-out samples: they are noise, or too sparse for the wave"]
    return []
