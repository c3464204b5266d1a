"""A Gaussian likelihood, the form in which a solver hands over what the data say of some parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from pinn_runner.errors import SingularMatrixError


@dataclass(frozen=True)
class GaussianLikelihood:
    """χ²(values + δ) ≈ const + 2 gradientᵀδ + δᵀ precision δ."""

    values: np.ndarray
    gradient: np.ndarray
    precision: np.ndarray

    def add_prior(self, precision: np.ndarray, block: slice = slice(None)) -> "GaussianLikelihood":
        """The product with a Gaussian of mean zero on the parameters in `block`."""
        gradient, total = self.gradient.copy(), self.precision.copy()
        gradient[block] += precision @ self.values[block]
        total[block, block] += precision
        return GaussianLikelihood(self.values, gradient, total)

    def add_errors(self, stds: np.ndarray) -> "GaussianLikelihood":
        """The likelihood if the data observe each parameter plus an independent Gaussian error of this size."""
        count, indices = len(self.values), np.flatnonzero(stds)
        design = np.hstack([np.eye(count), np.diag(stds)[:, indices]])
        values = np.pad(self.values, (0, len(indices)))
        joint = GaussianLikelihood(values, self.gradient @ design, design.T @ self.precision @ design)
        return joint.add_prior(np.eye(len(indices)), slice(count, None)).compute_marginal(slice(count))

    def restrict_to(self, indices: np.ndarray) -> "GaussianLikelihood":
        """Conditional on the present values of the other parameters. `indices` may be a mask."""
        return GaussianLikelihood(
            self.values[indices], self.gradient[indices], self.precision[np.ix_(indices, indices)]
        )

    def compute_marginal(self, indices: slice | np.ndarray) -> "GaussianLikelihood":
        """With the other parameters integrated out: the Schur complement."""
        kept = np.arange(len(self.values))[indices]
        others = np.delete(np.arange(len(self.values)), kept)
        lower = compute_cholesky(self.precision[np.ix_(others, others)])
        coupling = solve_lower(lower, self.precision[np.ix_(others, kept)])
        return GaussianLikelihood(
            self.values[kept],
            self.gradient[kept] - coupling.T @ solve_lower(lower, self.gradient[others]),
            self.precision[np.ix_(kept, kept)] - coupling.T @ coupling,
        )

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance, once every parameter has its prior."""
        lower = compute_cholesky(self.precision)
        return self.values - solve_cholesky(lower, self.gradient), invert_cholesky(lower)

    def to_observation(self) -> tuple[np.ndarray, np.ndarray]:
        """The direct observation of the parameters, and the covariance of its noise, that has this likelihood.

        Unobserved directions get a variance far above that of any prior on parameters of order one.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.precision)
        scaled = eigenvectors / eigenvalues.clip(max(1e-6, 1e-14 * eigenvalues[-1]))
        return self.values - scaled @ (eigenvectors.T @ self.gradient), scaled @ eigenvectors.T


def compute_cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor. A Gram matrix that rounding has left indefinite gets a relative jitter on its diagonal."""
    for jitter in (0.0, 1e-13, 1e-10, 1e-7, 1e-5):
        lower, status = lapack.dpotrf(matrix + np.diag(jitter * matrix.diagonal()) if jitter else matrix, lower=True)
        if status == 0 and np.isfinite(lower.diagonal()).all():
            return lower
    raise SingularMatrixError


def solve_lower(lower: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """L⁻¹ b."""
    return solve_triangular(lower, right_side, lower=True, check_finite=False) if lower.size else right_side


def solve_cholesky(lower: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """(L Lᵀ)⁻¹ b."""
    return cho_solve((lower, True), right_side, check_finite=False) if lower.size else right_side


def invert_cholesky(lower: np.ndarray) -> np.ndarray:
    """(L Lᵀ)⁻¹."""
    inverse = lapack.dtrtri(lower, lower=True)[0] if lower.size else lower
    return inverse.T @ inverse


def compute_log_determinant(lower: np.ndarray) -> float:
    """log det (L Lᵀ)."""
    return 2 * float(np.log(lower.diagonal()).sum())
