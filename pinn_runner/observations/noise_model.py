"""Gaussian noise on frames or on scattered samples: its variance at each sample, and its correlation along each axis.

The covariance is level² D (C_t ⊗ C_x ⊗ C_y) D. The diagonal D holds the stated errors and the variance function.
Each C is that of an autoregression, so its inverse Cholesky factor W, which whitens, is a narrow band.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular, toeplitz
from scipy.sparse.linalg import LinearOperator, cg

from pinn_runner.observations.operators import to_parts

MAX_AUTOREGRESSION_ORDER = 12


class VarianceFunction(NamedTuple):
    """The variance is proportional to 1 + m^power / knee.

    m is the modulus of the noiseless sample or, with `is_per_part`, that of its real or imaginary part. Shot noise on
    an intensity has power 1, and multiplicative noise has power 2.
    """

    power: int
    knee: float
    is_per_part: bool = False


def compute_relative_variance(function: VarianceFunction | None, prediction: np.ndarray) -> np.ndarray:
    """[...] like `prediction`, or [2, ...] if it differs between the parts."""
    if function is None:
        return np.ones(prediction.shape)
    return 1 + np.abs(to_parts(prediction) if function.is_per_part else prediction) ** function.power / function.knee


@dataclass(frozen=True)
class NoiseModel:
    level: float  # the standard deviation of each part of a sample of unit weight
    # The diagonal of D⁻¹, with the variance function evaluated at the fit from which the model was estimated. It is
    # zero for a sample that is not used.
    weight: np.ndarray = field(default_factory=lambda: np.ones(()))
    correlations: tuple[np.ndarray | None, ...] = ()  # at each lag along each axis, frames first
    variance_function: VarianceFunction | None = None

    @classmethod
    def create_white(cls, level: float, weight: np.ndarray) -> "NoiseModel":
        return cls(level, weight, (None,) * weight.ndim)

    @property
    def is_used(self) -> np.ndarray:
        return self.weight > 0

    @property
    def is_correlated(self) -> bool:
        return any(lags is not None for lags in self.correlations)

    @property
    def neighbor_correlations(self) -> list[float]:
        return [0.0 if lags is None else lags[1] for lags in self.correlations]

    @property
    def kind(self) -> str:
        """The metric `noise_estimate_kind`."""
        if self.variance_function is None:
            return "additive"
        return "relative" if self.variance_function.is_per_part else "growing"

    @property
    def reported_level(self) -> float:
        """The metric `noise_estimate`: a fraction of each part for relative noise, and otherwise the rms of σ."""
        if self.variance_function and self.variance_function.is_per_part:
            return self.level / self.variance_function.knee**0.5
        return self.level * float(np.mean(self.weight[self.is_used] ** -2.0)) ** 0.5

    @cached_property
    def whiteners(self) -> list[np.ndarray | None]:
        return [None if lags is None else _compute_whitener(lags) for lags in self.correlations]

    @property
    def log_determinant(self) -> float:
        """Of the covariance of one part of the used samples."""
        weight = self.weight[self.is_used]
        shrinkage = sum(np.log(whitener.diagonal()).mean() for whitener in self.whiteners if whitener is not None)
        return 2 * float(weight.size * (np.log(self.level) - shrinkage) - np.log(weight).sum())

    def compute_std(self, prediction: np.ndarray) -> np.ndarray:
        """[2, ...]: σ of each part of a sample without a stated error, whose noiseless value is `prediction`."""
        variance = compute_relative_variance(self.variance_function, prediction)
        return self.level * np.sqrt(variance) * np.ones((2, *prediction.shape))

    def whiten(self, residual: np.ndarray) -> np.ndarray:
        """Independent unit normals, if the model holds. An unused sample takes its conditional mean."""
        scaled, is_unused = residual * self.weight / self.level, ~self.is_used
        if self.is_correlated and is_unused.any():

            def multiply_by_precision(values: np.ndarray) -> np.ndarray:
                embedded = np.zeros_like(scaled)
                embedded[is_unused] = values
                return self._filter(self._filter(embedded), transpose=True)[is_unused]

            precision = LinearOperator((is_unused.sum(),) * 2, multiply_by_precision, dtype=scaled.dtype)
            right_side = -self._filter(self._filter(scaled), transpose=True)[is_unused]
            scaled[is_unused] = cg(precision, right_side, maxiter=300)[0]
        return self._filter(scaled)

    def compute_gradient(self, whitened: np.ndarray) -> np.ndarray:
        """The gradient of χ² / 2 with respect to the residual."""
        return self._filter(whitened, transpose=True) * self.weight / self.level

    def _filter(self, values: np.ndarray, transpose: bool = False) -> np.ndarray:
        for axis, whitener in enumerate(self.whiteners):
            if whitener is not None:
                values = np.moveaxis(np.moveaxis(values, axis, -1) @ (whitener if transpose else whitener.T), -1, axis)
        return values


def _compute_whitener(lags: np.ndarray) -> np.ndarray:
    return solve_triangular(np.linalg.cholesky(toeplitz(lags)), np.eye(len(lags)), lower=True)
