"""What an instrument records of a Gaussian beam, which is known in closed form."""

import numpy as np
import pytest
import torch

from pinn_runner.numerics.periodic import PeriodicAxis, to_modes
from pinn_runner.observations.imaging import ImagingModel
from pinn_runner.observations.operators import FIELD, INTENSITY

AXIS, PIXEL, BACKGROUND, SLOPE = PeriodicAxis(-10.0, 20.0, 48), 0.4, 0.2, 0.01
FRAMES = np.array([[0.3, -0.1, 0.05, 0.7, -0.4], [-2.0, 0.2, -0.02, -1.5, 1.0]])  # phase, gain, offset, two shifts


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("operator", [FIELD, INTENSITY], ids=["field", "intensity"])
@pytest.mark.parametrize("blur", [0.0, 0.5])
def test_samples_and_jvp_match_the_closed_form(dimensions, operator, blur):
    coordinates = [PIXEL * np.arange(-8, 9 + axis) for axis in range(dimensions)]
    mesh = np.meshgrid(*coordinates, indexing="ij")
    basis = np.array([np.ones_like(mesh[0]), mesh[0]])
    imaging = ImagingModel(
        (AXIS,) * dimensions, coordinates, [PIXEL] * dimensions, operator, basis, torch.device("cpu")
    )
    beam = np.exp(-sum(x**2 for x in np.meshgrid(*[AXIS.points] * dimensions)) / 2)
    modes = to_modes(torch.tensor(np.array([beam, beam]) + 0j), dimensions)
    instrument = np.array([(blur / PIXEL) ** 2, BACKGROUND, SLOPE])
    parameters = torch.tensor(FRAMES[:, : 3 + dimensions]), torch.tensor(instrument)

    variance = 1 / operator.degree
    for samples, (phase, gain, offset, *shifts) in zip(imaging(modes, *parameters), FRAMES, strict=True):
        squares = sum((x - PIXEL * s) ** 2 for x, s in zip(mesh, shifts, strict=False))
        shape = np.exp(-squares / (2 * (variance + blur**2))) * (1 + blur**2 / variance) ** (-dimensions / 2)
        signal = np.exp(gain) * operator.apply(np.exp([1j * phase])) * shape
        np.testing.assert_allclose(samples, signal + offset + BACKGROUND + SLOPE * mesh[0], atol=1e-9)

    tangent = modes * torch.randn(modes.shape, dtype=modes.dtype, generator=torch.Generator().manual_seed(0))
    difference = (imaging(modes + 1e-3 * tangent, *parameters) - imaging(modes - 1e-3 * tangent, *parameters)) / 2e-3
    np.testing.assert_allclose(imaging.compute_jvp(modes, *parameters, tangent[None])[0], difference, atol=1e-9)
