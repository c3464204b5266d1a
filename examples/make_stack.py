"""Writes stack/: camera images of a beam, at five distances behind two transparent beads, under 1 % noise."""

from pathlib import Path

from PIL import Image

from pinn_runner.cli.compose import compose_config
from pinn_runner.runs.case import build_case
from pinn_runner.runs.resolve import resolve_config

# In micrometers, at a wavelength of 0.5: the coefficient is λ / 4π, and a pixel is 1 wide.
OVERRIDES = [
    "equation=custom",
    "equation.residual=I*u_z + 0.04*(u_xx + u_yy)",
    "equation.definitions.delay=exp(-((x - 12)**2 + (y - 14)**2)/12) + 0.6*exp(-((x - 20)**2 + (y - 18)**2)/8)",
    "equation.initial=exp(-((x - 16)**2 + (y - 16)**2)/120 + I*delay)",
    *("equation.domain.x=[0,31]", "equation.domain.y=[0,31]", "equation.domain.z=[0,80]"),
    *("equation.grid.x=32", "equation.grid.y=32", "equation.grid.z=5"),
    *("measurement=intensity", "noise=0.01"),
]
COUNTS_PER_UNIT, DARK_COUNTS = 10_000, 200

if __name__ == "__main__":
    dataset = build_case(resolve_config(compose_config(OVERRIDES))).problem.dataset
    (output_directory := Path(__file__).with_name("stack")).mkdir(exist_ok=True)
    for z, image in zip(dataset.grid["z"], dataset.to_grid_array().T, strict=True):
        counts = (DARK_COUNTS + COUNTS_PER_UNIT * image).round().astype("uint16")
        Image.fromarray(counts).save(output_directory / f"z={z:g}.png")
