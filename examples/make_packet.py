"""Writes packet.csv: a simulated wave packet crossing a well with some loss, under 1 % noise."""

from pathlib import Path

import numpy as np

from pinn_runner.cli.compose import compose_config
from pinn_runner.runs.case import build_case
from pinn_runner.runs.resolve import resolve_config

OVERRIDES = [
    "equation=custom",
    "equation.residual=I*u_t + 0.5*u_xx + abs(u)**2*u + V*u",
    "equation.potential=1.5*exp(-(x - 0.5)**2) + 0.3*I*exp(-(x + 0.5)**2)",
    "equation.initial=exp(-(x + 1)**2/2 + I*x)",
    *("equation.domain.x=[-6,6]", "equation.domain.t=[0,2]", "equation.grid.x=81", "equation.grid.t=31"),
    "noise=0.01",
]

if __name__ == "__main__":
    observations = build_case(resolve_config(compose_config(OVERRIDES))).problem.dataset
    table = np.column_stack([observations.points, observations.values.real, observations.values.imag])
    np.savetxt(Path(__file__).with_name("packet.csv"), table, "%.5g", ",", header="x,t,re,im", comments="")
