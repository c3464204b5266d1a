"""The linear stability of a state: the eigenvalues λ for which a small perturbation grows as exp(λt).

With ∂R/∂μ = -c u, the state is a fixed point of i u_t ± R(u, μ) / c = 0, where the sign is that which gives u_xx a
positive factor, as in the Schrödinger equation. That flow is linearized in a Galerkin basis of sines in a stretched
coordinate. A box turns the continuous spectrum into eigenvalues that may seem to grow, so an eigenvalue counts only if
a smaller basis on a smaller box has it too (Boyd, Chebyshev and Fourier Spectral Methods, chapter 7).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvals

from pinn_runner.solvers.stationary.grid_state import GridState


@dataclass(frozen=True)
class StabilityOptions:
    """Heuristic. The basis sizes give eigenvalue problems of at most 1200 real unknowns, which take about a second."""

    max_orders: tuple[int, int] = (200, 27)  # of the sines along each of one and of two axes
    max_order_fraction: float = 0.6  # of the grid's points along an axis
    stretch_widths: tuple[float, ...] = (0.5, 1, 2, 4, 100)  # the candidates, in standard deviations of the state
    coarse_order_fraction: float = 0.85
    coarse_box_fraction: float = 0.85
    max_drift: float = 0.1  # of a growing mode's eigenvalue between the two bases, over its growth rate
    # A symmetry gives a double zero eigenvalue with one eigenvector, which an error ε splits by √ε.
    resolution_factor: float = 3.0
    batch_values: int = 2**17


OPTIONS = StabilityOptions()


class Stability(NamedTuple):
    eigenvalues: np.ndarray  # by falling real part
    drifts: np.ndarray  # the distance from each to the nearest eigenvalue of the smaller basis
    resolution: float  # the growth rate below which a mode cannot be distinguished from a neutral one
    rate: float  # the state's own frequency scale
    basis_error: float  # of the state's projection

    @property
    def is_converged(self) -> np.ndarray:
        return self.drifts <= OPTIONS.max_drift * np.maximum(abs(self.eigenvalues.real), self.resolution)

    @property
    def growth_rate(self) -> float:
        rates = self.eigenvalues.real[self.is_converged]
        return float(rates[rates > self.resolution].max(initial=0))


def compute_stability(state: GridState, error: float) -> Stability | None:
    """`None` if the eigenvalue does not enter the residual as a constant times μu. `error` is the state's."""
    jacobian, u = state.jacobian, state.u
    factor = -np.vdot(u, jacobian.eigenvalue_slopes[0]) / np.vdot(u, u)
    if not np.linalg.norm(jacobian.eigenvalue_slopes[0] + factor * u) < 1e-8 * np.linalg.norm(factor * u):
        return None
    if np.sum(jacobian.dispersion / factor).real > 0:
        factor = -factor
    bases = [_build_bases(state, width, 1, 1) for width in OPTIONS.stretch_widths]
    errors = [_measure_projection_error(state, candidate) for candidate in bases]
    index = int(np.argmin(errors))
    coarse = _build_bases(
        state, OPTIONS.stretch_widths[index], OPTIONS.coarse_order_fraction, OPTIONS.coarse_box_fraction
    )
    eigenvalues, others = (eigvals(_project_flow(state, 1j / factor, basis)) for basis in (bases[index], coarse))
    eigenvalues = eigenvalues[np.lexsort([eigenvalues.imag, -eigenvalues.real])]
    rate = jacobian.rate / abs(factor)
    resolution = OPTIONS.resolution_factor * rate * max(error, 1e-12) ** 0.5
    return Stability(eigenvalues, abs(eigenvalues[:, None] - others).min(1), resolution, rate, errors[index])


def _build_bases(state: GridState, width_factor: float, order_fraction: float, box_fraction: float) -> list[np.ndarray]:
    """For each axis, orthonormal columns [points, orders] that vanish outside `box_fraction` of the domain."""
    grid, bases = state.grid, []
    for axis, bounds, center, width in zip(grid.axes, grid.bounds, *grid.measure_moments(state.u), strict=True):
        count = min(OPTIONS.max_orders[len(grid.shape) - 1], OPTIONS.max_order_fraction * axis.point_count)
        offsets = (axis.points - center) / (width_factor * width)
        low, high = np.arcsinh(box_fraction * (np.array(bounds) - center) / (width_factor * width))
        fractions = ((np.arcsinh(offsets) - low) / (high - low)).clip(0, 1)
        sines = np.sin(np.pi * np.outer(fractions, 1 + np.arange(int(order_fraction * count))))
        bases.append(np.linalg.qr(sines * (1 + offsets[:, None] ** 2) ** -0.25)[0])
    return bases


def _select_orders(bases: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The indices along each axis of the products within an ellipse; those beyond it would add little."""
    fractions = np.meshgrid(*(np.arange(basis.shape[1]) / basis.shape[1] for basis in bases), indexing="ij")
    return np.nonzero(np.sum(np.square(fractions), 0) < 1)


def _project(values: np.ndarray, bases: list[np.ndarray]) -> np.ndarray:
    """[..., functions] from [..., grid...]."""
    coefficients = values @ bases[0] if len(bases) == 1 else bases[0].T @ values @ bases[1]
    return coefficients[..., *_select_orders(bases)]


def _measure_projection_error(state: GridState, bases: list[np.ndarray]) -> float:
    lost = 1 - np.sum(abs(_project(state.u, bases)) ** 2) / np.sum(abs(state.u) ** 2)
    return float(max(lost, 1e-14) ** 0.5)


def _project_flow(state: GridState, factor: complex, bases: list[np.ndarray]) -> np.ndarray:
    """The transposed matrix of δu ↦ factor · δR, on the real and the imaginary coefficient of each function."""
    orders, rows = np.transpose(_select_orders(bases)), []
    for batch in np.array_split(orders, min(1 + len(orders) * state.u.size // OPTIONS.batch_values, len(orders))):
        lines = [basis.T[indices] for basis, indices in zip(bases, batch.T, strict=True)]
        functions = lines[0] if len(lines) == 1 else lines[0][:, :, None] * lines[1][:, None]
        changes = factor * state.jacobian.apply(np.stack([functions, 1j * functions], 1))
        rows.append(np.ascontiguousarray(_project(changes, bases)).view(float))
    return np.concatenate(rows).reshape(2 * len(orders), -1)
