"""The solver's result: the functions, coefficients and initial conditions from which u is integrated."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.equations.config_parser import POTENTIAL_NAME, build_scalar_equation
from pinn_runner.equations.equation import Equation
from pinn_runner.equations.formula import Call, Formula
from pinn_runner.integrators.integrator import AMPLITUDE, BoundarySource, Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.splitting import split_equation
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.periodic import PeriodicAxis, PeriodicGrid, sample_modes


class FittedSegment(NamedTuple):
    shot: int
    start_time: float
    initial_condition: Tensor  # on the grid, divided by the amplitude
    source: BoundarySource | None = None
    source_coefficients: Tensor | None = None


class SplineFunction(NamedTuple):
    """An unknown function as it is reported."""

    nodes: NodalBasis
    values: np.ndarray
    is_pt_symmetric: bool

    def evaluate(self, positions: np.ndarray) -> np.ndarray:
        values = self.nodes.interpolate_values(self.values, positions)
        return (
            (values + self.nodes.interpolate_values(self.values, -positions).conj()) / 2
            if self.is_pt_symmetric
            else values
        )


@dataclass(frozen=True)
class FittedPropagator:
    equation: Equation
    grid: PeriodicGrid
    step: float
    absorption: np.ndarray
    integrator_values: dict[str, Tensor]  # the functions on the grid, the coefficients and the amplitude
    segments: list[FittedSegment]
    parameter_count: int
    coefficients: dict[str, float]
    functions: dict[str, SplineFunction] = field(default_factory=dict)
    frequency_shift: float = 0.0  # from the constants by which `functions` differ from `integrator_values`

    def evaluate_field(self, points: np.ndarray, shot: int = 0) -> np.ndarray:
        segments, times = [segment for segment in self.segments if segment.shot == shot], points[:, -1]
        indices = np.searchsorted([s.start_time for s in segments[1:]], times, "right")
        u = np.empty(len(points), complex)
        for index, segment in enumerate(segments):
            # Another shot may have begun earlier. Integrating backward reverses the absorption like any other term.
            for direction, is_selected in ((1, times >= segment.start_time), (-1, times < segment.start_time)):
                if (is_selected := is_selected & (indices == index)).any():
                    u[is_selected] = self._integrate_segment(segment, points[is_selected], direction)
        return (
            float(self.integrator_values[AMPLITUDE])
            * u
            * np.exp(1j * self.frequency_shift * (times - segments[0].start_time))
        )

    def _integrate_segment(self, segment: FittedSegment, points: np.ndarray, direction: int) -> np.ndarray:
        times, frames = np.unique(direction * points[:, -1], return_inverse=True)
        events = build_schedule(np.r_[segment.start_time, direction * times], self.step, 4)
        splitting, absorption = split_equation(self.equation), direction * self.absorption
        integrator = Integrator(splitting, self.grid, events, torch.device("cpu"), absorption, segment.source)
        inputs = IntegratorInputs(segment.initial_condition, self.integrator_values, segment.source_coefficients)
        return sample_modes(self.grid, integrator.compute_frames(inputs)[1:], frames, points[:, :-1])

    def evaluate_function(self, name: str, positions: np.ndarray) -> np.ndarray:
        return self.functions[name].evaluate(positions)

    @property
    def parameter_counts(self) -> tuple[int, int]:
        return self.parameter_count, self.parameter_count

    def to_state(self) -> dict[str, Any]:
        """Checkpoint format 1, which holds one field and at most the function V."""
        (residual,), spline = self.equation.residuals, self.functions.get(POTENTIAL_NAME)
        return {
            "equation": (_serialize_formula(residual), self.equation.axes, self.equation.unknown_coefficients),
            "grid": [(float(a.origin), float(a.period), a.point_count, float(a.carrier)) for a in self.grid],
            "step": self.step,
            "absorption": torch.tensor(self.absorption),
            "values": self.integrator_values,
            "launches": [
                (shot, time, initial, source and (source.shapes, torch.tensor(source.knots)), coefficients)
                for shot, time, initial, source, coefficients in self.segments
            ],
            "unknowns": self.parameter_count,
            "coefficients": self.coefficients,
            "nodal": spline
            and (
                [*map(torch.tensor, spline.nodes.axis_coordinates)],
                torch.tensor(spline.values),
                spline.is_pt_symmetric,
            ),
            "turning": self.frequency_shift,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedPropagator":
        (residual, axes, unknown_coefficients), functions = state["equation"], {}
        if state["nodal"]:
            nodes, values, is_pt_symmetric = state["nodal"]
            functions[POTENTIAL_NAME] = SplineFunction(
                NodalBasis([x.numpy() for x in nodes]), values.numpy(), is_pt_symmetric
            )
        return cls(
            build_scalar_equation(_deserialize_formula(residual), axes, unknown_coefficients),
            tuple(PeriodicAxis(*axis) for axis in state["grid"]),
            state["step"],
            state["absorption"].numpy(),
            state["values"],
            [
                FittedSegment(
                    shot, time, initial, source and BoundarySource(source[0], source[1].numpy()), coefficients
                )
                for shot, time, initial, source, coefficients in state["launches"]
            ],
            state["unknowns"],
            state["coefficients"],
            functions,
            state["turning"],
        )


def _serialize_formula(formula: Formula) -> Any:
    return (formula.name, *map(_serialize_formula, formula.arguments)) if isinstance(formula, Call) else formula


def _deserialize_formula(state: Any) -> Formula:
    return Call(state[0], tuple(map(_deserialize_formula, state[1:]))) if isinstance(state, tuple) else state
