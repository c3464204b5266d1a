"""The first paper's exact initial and boundary values, and the boundary potential that they imply (section 3.1)."""

from functools import cached_property, partial

import numpy as np
from numpy.polynomial import chebyshev

from pinn_runner.equations.config_parser import Formulas
from pinn_runner.equations.equation import Order
from pinn_runner.equations.formula import sample_formula
from pinn_runner.equations.linearization import linearize_equation
from pinn_runner.inference.problem import KnownValues
from pinn_runner.numerics.grids import Domain, Grid, build_grid_points
from pinn_runner.papers.ppts.temporal_regularization import regularize_time_derivative

# The field is differentiated by a Chebyshev interpolant on a fraction of an axis, which is short enough for the
# interpolant to converge and long enough to keep the rounding error near 1e-9.
_CHEBYSHEV_FRACTION = 0.05
_CHEBYSHEV_DEGREE = 12
_EDGE_POINT_COUNT = 15  # along each edge of a plane
_MAX_NEWTON_STEPS = 8  # one is exact for an equation that is linear in the potential
_MIN_AMPLITUDE = 1e-6  # of the rms field: dividing by a smaller one leaves the potential too few significant digits


class ExactConditions:
    """A built-in solution restricted to the initial time and the boundary, which is all of it that training may use."""

    regularize = staticmethod(regularize_time_derivative)

    def __init__(self, formulas: Formulas, domain: Domain, rms: float) -> None:
        assert formulas.equation is not None and formulas.solution is not None
        self._formulas = formulas
        self._equation = formulas.equation
        self._rms = rms
        self._domain = domain
        self._evaluate_field = partial(sample_formula, formulas.solution, tuple(domain))
        self._initial_time = np.array([domain[formulas.equation.axes[-1]][0]])
        self._boundary = np.concatenate(self._build_edges(np.linspace(0, 1, _EDGE_POINT_COUNT), self._initial_time))

    def get_field_values(self, times: np.ndarray, positions: np.ndarray) -> list[KnownValues]:
        """Each edge is a separate mean, as in the paper. A second transverse axis is sampled like the first."""
        first_range, *_, time_range = self._domain.values()
        initial = build_grid_points(self._build_grid(np.interp(positions, first_range, (0, 1)), self._initial_time))
        sets = [("boundary", edge) for edge in self._build_edges(np.interp(times, time_range, (0, 1)), times)]
        return [
            KnownValues(term, points, self._evaluate_field(points)) for term, points in [*sets, ("initial", initial)]
        ]

    def get_function_values(self, name: str) -> KnownValues | None:
        """The paper counts the potential's values in the boundary term."""
        return None if self.edge_potential is None else KnownValues("boundary", self._boundary, self.edge_potential)

    @cached_property
    def edge_potential(self) -> np.ndarray | None:
        """As specified, or by solving the equation on the boundary. `None` if the conditions do not determine it."""
        equation, points = self._equation, self._boundary
        if self._formulas.edge_potential is not None:
            return sample_formula(self._formulas.edge_potential, equation.axes, points)
        has_mixed_derivative = any(np.count_nonzero(order) > 1 for _, order in equation.derivatives.values())
        is_resolved = np.abs(self._evaluate_field(points)).min() > _MIN_AMPLITUDE * self._rms
        if equation.unknown_coefficients or has_mixed_derivative or not is_resolved:
            return None
        (name,), potential = equation.function_names, np.zeros(len(points), complex)
        jets = {
            derivative: self._differentiate_inward(order) for derivative, (_, order) in equation.derivatives.items()
        }
        for _ in range(_MAX_NEWTON_STEPS):
            residual, slopes, _ = linearize_equation(equation, points, jets | {name: potential})
            if not np.isfinite(residual).all():
                return None
            jacobian = np.zeros((len(points), len(residual), 2))  # [points, rows, parts of the potential]
            for channel, slope in slopes.items():
                if channel.quantity == name:
                    jacobian[..., channel.part] = slope.T
            step = (np.linalg.pinv(jacobian) @ residual.T[..., None])[..., 0] @ [1, 1j]
            potential -= step
            if np.abs(step).max() <= 1e-12 * np.abs(potential).max():
                break
        return potential

    def _build_grid(self, fractions: np.ndarray, times: np.ndarray) -> Grid:
        grid = {axis: np.interp(fractions, (0, 1), span) for axis, span in self._domain.items()}
        return grid | {self._equation.axes[-1]: times}

    def _build_edges(self, fractions: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
        grid, axes = self._build_grid(fractions, times), self._equation.transverse_axes
        return [build_grid_points(grid | {axis: np.array([end], float)}) for axis in axes for end in self._domain[axis]]

    def _differentiate_inward(self, order: Order) -> np.ndarray:
        """A one-sided derivative along one axis, whose stencil lies within the initial time or within the boundary."""
        axis, nodes = int(np.argmax(order)), chebyshev.chebpts1(_CHEBYSHEV_DEGREE + 1)
        low, high = list(self._domain.values())[axis]
        radius = np.where(self._boundary[:, axis] < (low + high) / 2, 1, -1) * _CHEBYSHEV_FRACTION * (high - low) / 2
        points = self._boundary + np.multiply.outer(np.outer(nodes + 1, radius), np.eye(len(order))[axis])
        series = chebyshev.chebfit(nodes, np.array(list(map(self._evaluate_field, points))), _CHEBYSHEV_DEGREE)
        return chebyshev.chebval(-1, chebyshev.chebder(series, order[axis])) / radius ** order[axis]
