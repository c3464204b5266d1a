"""Points that follow a window's detail, its error on points that training did not use, and the run's warnings."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pinn_runner.inference.solution import Solution
from pinn_runner.numerics.grids import sample_low_discrepancy
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.forward.setup import ForwardSetup, WindowPoints, compute_rms
from pinn_runner.solvers.forward.window import Window, WindowedModel

_BIN_COUNT = 128
# The bins shrink toward the ends of an axis like Chebyshev's intervals, as a fit's error is largest there.
_BIN_EDGES = (1 - np.cos(np.linspace(0, np.pi, _BIN_COUNT + 1))) / 2
_UNIFORM_SHARE, _END_SHARE = 0.25, 0.15  # heuristic: of the points along a transverse axis; the rest follow the detail
_VALIDATION_OFFSET = 10**6  # in the low-discrepancy sequence, beyond the points of any training set
_MAX_TRUSTED_ERROR = 1e-2
_MAX_OVERFIT = 10.0  # the validation error over the training error
_COLLAPSE_RATIO = 0.1
MAX_SMOOTH_DEFECT = 1e-4  # of `ForwardSetup.initial_defect`


@dataclass(frozen=True)
class PointDensity:
    """A product of densities along the axes. Mapping a low-discrepancy sequence through it keeps the points even."""

    masses: np.ndarray  # [axes, bins], each row with a sum of 1

    @classmethod
    def from_frames(cls, setup: ForwardSetup, frames: np.ndarray) -> "PointDensity":
        """From [frames or fields, probes]: dense where the square root of their curvature is large."""
        frames, widths, rows = frames.reshape(-1, *setup.probe_shape), np.diff(_BIN_EDGES), []
        for axis, count in enumerate(setup.probe_shape):
            curvature = np.abs(np.diff(np.moveaxis(frames, axis + 1, 0), 2, axis=0)).reshape(count - 2, -1).max(1)
            detail = gaussian_filter1d(np.sqrt(curvature), count / 100) + 1e-100
            masses = widths * np.interp(_BIN_EDGES[:-1] + widths / 2, (np.arange(1, count - 1) + 0.5) / count, detail)
            detail_share = 1 - _UNIFORM_SHARE - _END_SHARE
            rows.append(_UNIFORM_SHARE * widths + _END_SHARE / _BIN_COUNT + detail_share * masses / masses.sum())
        return cls(np.array([*rows, (widths + 1 / _BIN_COUNT) / 2]))

    def shift_toward(self, fractions: np.ndarray, squares: np.ndarray) -> "PointDensity":
        """A third of the points move to where the `squares` of residuals at `fractions` [points, axes] are large."""
        histograms = np.array([np.histogram(column, _BIN_EDGES, weights=squares)[0] for column in fractions.T])
        masses = np.sqrt(gaussian_filter1d(histograms, 2, axis=1) * np.diff(_BIN_EDGES))
        return PointDensity((2 * self.masses + masses / masses.sum(1, keepdims=True)) / 3)

    def sample_points(
        self, interior_count: int, initial_count: int, boundary_count: int, offset: int = 0
    ) -> WindowPoints:
        initial = replace(self, masses=self.masses[:-1])._sample(initial_count, offset)
        return WindowPoints(*self._sample(interior_count, offset), *initial, boundary_count)

    def _sample(self, count: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
        columns, weights = [], np.ones(count)
        for quantiles, masses in zip(
            sample_low_discrepancy(count, len(self.masses), offset).T, self.masses, strict=True
        ):
            cumulative = np.r_[0, masses.cumsum()]
            columns.append(np.interp(quantiles, cumulative, _BIN_EDGES))
            weights *= (np.diff(_BIN_EDGES) / masses)[np.searchsorted(cumulative[1:-1], quantiles)]
        return np.column_stack(columns), weights


class Validation(NamedTuple):
    """`error` bounds the relative error that a window adds under linear unitary evolution: ‖e₀‖ + ∫‖r‖ dt, roughly."""

    error: float
    fractions: np.ndarray  # of the interior points
    squares: np.ndarray  # their terms in `error`²


def validate_window(
    setup: ForwardSetup, window: Window, density: PointDensity, amplitude: float, count: int
) -> Validation:
    points = density.sample_points(count, count // 2, count // 8, _VALIDATION_OFFSET)
    blocks = setup.build_blocks(window, points, amplitude, 1 / (window.ansatz.end - window.ansatz.start))
    objective = Objective(window.to_model(setup.equation.fields), blocks, {}, for_jacobian=False)
    squares = np.bincount(objective.row_points, objective.compute_residuals(window.weights).square().cpu().numpy())
    return Validation(float(np.nan_to_num(np.sqrt(squares.sum()), nan=np.inf)), points.interior, squares[:count])


def build_solution(
    setup: ForwardSetup, last: Window, losses: dict[str, float], error: float, training_error: float, remedy: str
) -> Solution:
    """`error` and `training_error` are those of all windows, on the validation and on the training points."""
    model, warnings, equation = WindowedModel(setup.equation.fields, last), [], setup.equation
    if error > _MAX_TRUSTED_ERROR:
        cause = "the equation or its conditions are not met"
        if compute_rms(setup.sample_frame(last, last.ansatz.end)) < _COLLAPSE_RATIO * setup.amplitude:
            cause = "the solution has collapsed to zero"
        elif error > _MAX_OVERFIT * training_error:
            cause = "the equation is met at the collocation points but not between them"
        warnings.append(f"{cause}: the residual allows a relative error of {error:.2g}; {remedy}")
    if last.ansatz.has_exact_initial and setup.initial_defect > MAX_SMOOTH_DEFECT:
        warnings.append(
            "the initial condition or its slope has a jump, within the domain or against the boundary condition, and "
            "recipe.exact_initial=true keeps that jump for all time: set it to false"
        )
    if setup.functions.kind != "periodic" and (order := max(equation.max_orders[:-1])) > 2:
        warnings.append(
            f"an equation of order {order} needs {order} boundary conditions, and equation.boundary="
            f"{setup.functions.kind} gives 2, so this is one of many solutions; equation.boundary=periodic gives all"
        )
    selected = {
        "time_windows": len(model.windows),
        "exact_initial": last.ansatz.has_exact_initial,
        "exact_boundary": last.ansatz.has_exact_boundary,
    } | {key: value for key, value in last.ansatz.network.function.settings.items() if key in ("width", "depth")}
    return Solution(model, losses, metrics={"error_estimate": error}, selected_settings=selected, warnings=warnings)
