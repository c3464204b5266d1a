"""Observation operators: the pointwise map q from the field u to what a detector records of it.

A solver branches on an operator's mathematical properties, so a new operator is one more entry of `OPERATORS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class ObservationOperator:
    apply: Callable[[Any], Any]  # q(u), for an array or a tensor
    compute_jvp: Callable[[Any, Any], Any]  # its derivative at u along a tangent, likewise
    invert: Callable[[np.ndarray], np.ndarray]  # a field u for which q(u) is closest to the samples
    compute_detection_limit: Callable[[float], float]  # the |u| that a fit cannot distinguish from noise of this σ
    part_count: int  # real numbers in one sample
    degree: int  # of homogeneity: q(c u) = c^degree q(u) for c > 0
    bandwidth_ratio: float = 1.0  # the significant bandwidth of q(u) over that of u
    is_linear: bool = False
    is_invertible: bool = False  # q(u) determines u
    is_nonnegative: bool = False
    is_phase_invariant: bool = False  # q(exp(iφ) u) = q(u)
    is_conjugation_invariant: bool = False  # q(conj u) = q(u)

    def to_modulus(self, magnitude: float) -> float:
        """|u| from |q(u)|."""
        return magnitude ** (1 / self.degree)


FIELD = ObservationOperator(
    apply=lambda field: field,
    compute_jvp=lambda field, tangent: tangent,
    invert=lambda samples: samples,
    compute_detection_limit=lambda std: std,
    part_count=2,
    degree=1,
    is_linear=True,
    is_invertible=True,
)
INTENSITY = ObservationOperator(
    apply=lambda field: np.abs(field) ** 2 if isinstance(field, np.ndarray) else (field * field.conj()).real,
    compute_jvp=lambda field, tangent: (tangent * (2 * field.conj())).real,
    invert=lambda samples: np.sqrt(samples.real.clip(0)),
    # The divisor is heuristic: a fit pools many samples, and so detects less than the noise of one.
    compute_detection_limit=lambda std: std**0.5 / 4,
    part_count=1,
    degree=2,
    # Heuristic. Squaring doubles the support of a spectrum, but a beam's tails are weak. A larger ratio gives a coarser
    # first grid, which the solver must refine more often.
    bandwidth_ratio=1.2,
    is_nonnegative=True,
    is_phase_invariant=True,
    is_conjugation_invariant=True,
)
OPERATORS = {"field": FIELD, "intensity": INTENSITY}  # by `measurement.name`


def select_operator(values: np.ndarray) -> ObservationOperator:
    """Complex samples are the field, and real samples its intensity."""
    return FIELD if np.iscomplexobj(values) else INTENSITY


def to_parts(values: np.ndarray) -> np.ndarray:
    """[2, ...]: the real and the imaginary part."""
    return np.stack([values.real, values.imag])
