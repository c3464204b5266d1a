"""What the fast recipe computes before it trains, and the state of one of its fits."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.regression_spline import refit_on_training_set
from pinn_runner.inference.validation import Trial, split_dataset
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.models.spline import NodalSpline
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.model_factory import get_function_bounds
from pinn_runner.solvers.collocation.models import FastSettings
from pinn_runner.solvers.collocation.noise_strategies import NoiselessStrategy, NoisyStrategy
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.collocation.sizing import ModelSize, create_sizer

_MAX_NODE_COUNT = 200  # fitting a function's prior takes some hundreds of Cholesky factorizations of this size
_CONSTRAINED_DOF_FRACTION = 0.3  # heuristic: of the field's weights, those that the equation leaves free to fit noise


@dataclass(frozen=True)
class CollocationFit:
    """A model, with the settings of the loss on which it was trained or will be."""

    model: PointwiseModel
    size: ModelSize
    noise: NoiseModel
    field_values: np.ndarray  # at every sample
    damping: float
    pde_residual_std: float | None = None  # relative to the equation's largest term; `None` leaves the equation out
    weight_decay: float = 0.0  # the precision of a Gaussian prior on the field network's weights
    penalties: tuple[ResidualBlock, ...] = ()  # on the field's roughness
    priors: tuple[ResidualBlock, ...] = ()  # on the unknown functions
    uses_validation_samples: bool = False
    is_coarse: bool = False  # on fewer points, for a stage that only initializes the next


class CollocationContext:
    def __init__(self, problem: Problem, settings: FastSettings, trainer: Trainer, template: Tensor) -> None:
        self.problem, self.settings, self.trainer, self.template = problem, settings, trainer, template
        self.statistics = compute_data_statistics(problem)
        self.scales = self.statistics.scales
        self.is_correlated = bool(problem.instrument.correlation) and problem.equation is None
        self.split = split_dataset(problem.dataset, settings.seed, self.is_correlated)
        self.validation_set = problem.dataset.select_samples(self.split.validation_indices)
        # A spline of noiseless samples nearly interpolates, and would oscillate without the validation samples. It is
        # then only the initial guess, on which the converged fit does not depend.
        self.training_spline = self.statistics.regression_spline
        if not self.statistics.is_noiseless:
            self.training_spline = refit_on_training_set(
                self.training_spline, problem.dataset, problem.bounds, self.split
            )
        self.strategy = (NoiselessStrategy if self.statistics.is_noiseless else NoisyStrategy)(problem, self.statistics)
        self.sizer = create_sizer(settings, self.strategy)

    @property
    def remaining_epochs(self) -> int:
        return self.trainer.count_remaining_epochs(self.settings.epochs)

    def build_nodal_spline(self, function: UnknownFunction, size: ModelSize) -> NodalSpline:
        """A spline for `function` that resolves as much detail as a field model of this `size` can determine."""
        low, high = get_function_bounds(self.problem, function)
        counts = np.ceil((high - low) / np.ptp(self.problem.bounds, axis=0)[:-1] * size.function_node_counts)
        counts = np.round(counts * min(1, _MAX_NODE_COUNT / counts.prod()) ** (1 / len(counts))).astype(int)
        scale = self.scales.functions[function.name]
        return NodalSpline(low.tolist(), high.tolist(), counts.tolist(), scale, function.part_count)

    def compute_relative_noise(self, fit: CollocationFit) -> float:
        """The rms modulus of the noise over that of the field."""
        return float(np.sqrt(2 * np.mean(fit.noise.compute_std(fit.field_values) ** 2))) / self.scales.amplitude

    def is_noiseless(self, fit: CollocationFit) -> bool:
        return self.strategy.is_noiseless(self.compute_relative_noise(fit))

    def estimate_effective_dof(self, fit: CollocationFit) -> float:
        weight_count = min(fit.model.field_model.size, 2 * self.statistics.regression_spline.basis_size)
        return weight_count * (_CONSTRAINED_DOF_FRACTION if fit.pde_residual_std else 1)

    def update_noise_estimate(self, fit: CollocationFit) -> CollocationFit:
        return replace(fit, noise=self.strategy.estimate_noise(fit.field_values, self.estimate_effective_dof(fit)))

    def validate_fit(self, fit: CollocationFit) -> Trial[CollocationFit]:
        residual = self.problem.compute_residual(fit.field_values[self.split.validation_indices], self.validation_set)
        return Trial(fit, np.abs(residual) ** 2)
