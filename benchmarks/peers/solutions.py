"""Two solutions of i u_t + u_xx / 2 + |u|² u = 0, in real arithmetic on the array module `xp`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class ExactSolution(NamedTuple):
    title: str
    bounds: np.ndarray  # [(low, high), (x, t)]
    is_periodic: bool  # otherwise its boundary values are given
    evaluate: Callable  # from (x, t, xp) to [..., (Re u, Im u)]
    evaluate_initial: Callable  # the same from (x, xp), which may be cheaper to differentiate


def compute_nls_residual(u, u_t, u_xx):
    density = u[0] * u[0] + u[1] * u[1]
    return 0.5 * u_xx[0] - u_t[1] + density * u[0], 0.5 * u_xx[1] + u_t[0] + density * u[1]


def evaluate_two_soliton(x, t, xp):
    """4 e^(it/2) (cosh 3x + 3 e^(4it) cosh x) / (cosh 4x + 4 cosh 2x + 3 cos 4t), which starts as 2 sech x."""
    factor = 4 / (xp.cosh(4 * x) + 4 * xp.cosh(2 * x) + 3 * xp.cos(4 * t))
    parts = [xp.cosh(3 * x) * wave(t / 2) + 3 * xp.cosh(x) * wave(4.5 * t) for wave in (xp.cos, xp.sin)]
    return factor[..., None] * xp.stack(parts, -1)


def evaluate_peregrine(x, t, xp):
    """(1 - 4 (1 + 2it) / (1 + 4x² + 4t²)) e^(it)."""
    factor = 4 / (1 + 4 * x * x + 4 * t * t)
    real, imaginary, cosine, sine = 1 - factor, -2 * t * factor, xp.cos(t), xp.sin(t)
    return xp.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine], -1)


SOLUTIONS = {
    "two_soliton": ExactSolution(
        "Two-soliton bound state",
        np.array([[-15.0, 0.0], [15.0, np.pi / 2]]),
        True,
        evaluate_two_soliton,
        lambda x, xp: xp.stack([2 / xp.cosh(x), xp.zeros_like(x)], -1),
    ),
    "peregrine": ExactSolution(
        "Peregrine soliton",
        np.array([[-3.0, -1.5], [3.0, 1.5]]),
        False,
        evaluate_peregrine,
        lambda x, xp: evaluate_peregrine(x, xp.full_like(x, -1.5), xp),
    ),
}
