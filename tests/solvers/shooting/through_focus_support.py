"""Simulated through-focus stacks under i u_z + a (u_xx + u_yy) = 0, in pixels, and how their fits are judged."""

import numpy as np

from pinn_runner import api

DISPERSION, Z = 0.25, np.linspace(-12, 12, 7)
RESIDUAL = f"I*u_z + {DISPERSION}*(u_xx + u_yy)"
GRID_SIZE = 128
X, Y = np.meshgrid(*[np.arange(GRID_SIZE) - GRID_SIZE / 2] * 2, indexing="ij")
KX, KY = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(GRID_SIZE)] * 2, indexing="ij")


def simulate_planes(field, z=Z, size=32, shifts=(0, 0), dispersion=DISPERSION):
    """[x, y, z] on `size` central pixels, from `field` at z = 0. `shifts` is [2] or [2, planes]."""
    phase = dispersion * (KX**2 + KY**2)[..., None] * z + KX[..., None] * shifts[0] + KY[..., None] * shifts[1]
    window = slice((GRID_SIZE - size) // 2, (GRID_SIZE + size) // 2)
    return np.fft.ifft2(np.fft.fft2(field)[..., None] * np.exp(-1j * phase), axes=(0, 1))[window, window]


def create_beam(charge=0, astigmatism=0.5, waist=4.0):
    """With a peak of one. `astigmatism` is in radians at the radius `waist`."""
    position = (X + 1j * Y) / waist
    vortex = (position.real + 1j * np.sign(charge) * position.imag) ** abs(charge)
    field = vortex * np.exp(-(abs(position) ** 2) + 1j * astigmatism * (np.exp(0.6j) * position**2).real)
    return field / abs(field).max()


def create_phase_object(rng, strength=0.4):
    """A plane wave behind a random phase with this standard deviation."""
    texture = np.fft.ifft2(np.fft.fft2(rng.normal(size=X.shape)) * np.exp(-0.4 * (KX**2 + KY**2))).real
    return np.exp(1j * strength * texture / texture.std() * np.exp(-(((X**2 + Y**2) / 14**2) ** 2)))


def add_noise(intensity, sigma=0.005):
    return intensity + sigma * np.random.default_rng(1).normal(size=intensity.shape)


def fit_stack(output_directory, intensity, *overrides, z=Z, residual=RESIDUAL, **arrays):
    x = np.arange(float(len(intensity)))
    data = {"x": x, "y": x, "z": z, "intensity": intensity, **arrays}
    return api.fit(data, "figures=false", "data.axes=[x,y,z]", *overrides, residual=residual, folder=output_directory)


def compute_field_error(actual, expected):
    """The relative ℓ2 error after removing the overall phase."""
    aligned = actual * np.exp(1j * np.angle(np.vdot(actual, expected)))
    return np.linalg.norm(aligned - expected) / np.linalg.norm(expected)
