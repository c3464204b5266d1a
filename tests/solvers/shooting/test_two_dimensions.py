"""Two transverse axes."""

import numpy as np
from shooting_support import get_potential


def test_two_dimensional_potential_is_within_its_credible_interval(run):
    fit = run(
        "model=propagator",
        "equation=custom",
        "equation.residual=I*u_t + 0.5*(u_xx + u_yy) + V*u",
        "equation.potential=exp(-(x - 0.5)**2/3 - y**2/5)",
        "equation.real_potential=true",
        "equation.initial=exp(-(x**2 + (y - 0.5)**2)/4)",
        *("equation.domain.x=[-5,5]", "equation.domain.y=[-5,5]", "equation.domain.t=[0,1]"),
        *("equation.grid.x=20", "equation.grid.y=18", "equation.grid.t=4"),
        "noise=0.02",
    )
    is_illuminated = np.hypot(fit.potential["x"], fit.potential["y"] - 0.5) < 2.5
    error = np.abs(get_potential(fit) - fit.reference["v_true"])[is_illuminated]
    assert error.max() < 0.08 and 0.25 < np.median(error / fit.potential["v_re_std"][is_illuminated]) < 1.3
    assert fit.metrics["u_rel_l2"] < 0.015 and fit.info["warnings"] == []
