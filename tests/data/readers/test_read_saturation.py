"""Saturated pixels: configured, declared by the file, or detected from the histogram."""

import numpy as np
import pytest
import tifffile

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers import read_dataset
from pinn_runner.errors import InputError

Z, Y, X = np.meshgrid(np.arange(5), np.linspace(-3, 3, 40), np.linspace(-3, 3, 48), indexing="ij")
BEAM = np.exp(-(X**2 + Y**2) / (1 + Z)) / (1 + Z / 10)
NOISY_BEAM = np.random.default_rng(0).poisson(5000 * BEAM)


@pytest.fixture
def read_counts(tmp_path):
    def write_and_read(counts, dtype="u2", options=None, **config):
        tifffile.imwrite(tmp_path / "stack.tif", np.rint(counts).astype(dtype), **options or {})
        return read_dataset(DataConfig(str(tmp_path / "stack.tif"), **config), None).dataset.to_grid_array().T

    return write_and_read


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize(("level", "gain"), [(1023, 1), (4095, 1), (65520, 16), (32767, 8), (3900, 1)])
def test_clipping_level_is_detected(read_counts, level, gain, dtype):
    counts = np.minimum(gain * NOISY_BEAM, level)
    np.testing.assert_array_equal(read_counts(counts, dtype), np.where(counts == level, np.nan, counts))


UNCLIPPED = {
    "noisy": NOISY_BEAM,
    "normalized to full scale": 4095 * BEAM / BEAM.max(),
    "stationary": 4095 * BEAM[[0] * 5] / BEAM.max(),
    "fringes": 4095 * np.cos(X + Y / 7 + Z) ** 2,
    "dark soliton": 4095 * np.tanh(3 * X + Y / 7 + Z / 5) ** 2,
    "super-gaussian": 3000 * np.exp(-(((X**2 + Y**2) / (5 + Z)) ** 4)),
    "top hat before weaker frames": np.where(Z == 0, 3000 * (abs(X) < 1), 2000 * BEAM),
    "binary": 4095 * (BEAM > 0.3),
    "few levels": 341 * np.minimum(np.rint(5 * BEAM), 3),
    "photon counting": np.random.default_rng(0).poisson(2 * BEAM),
}


@pytest.mark.parametrize("name", UNCLIPPED)
def test_unclipped_images_keep_every_pixel(read_counts, name):
    np.testing.assert_array_equal(read_counts(UNCLIPPED[name]), np.rint(UNCLIPPED[name]))


@pytest.mark.parametrize(
    "options",
    [
        {"bitspersample": 12},
        {"ome": True, "metadata": {"axes": "ZYX", "SignificantBits": 12}},
        {"extratags": [(281, "H", 1, 4095, False)]},  # MaxSampleValue
    ],
)
def test_declared_bit_depth_masks_a_single_pixel(read_counts, options):
    counts = NOISY_BEAM // 2
    counts[1, 2, 3] = 4095
    assert np.argwhere(np.isnan(read_counts(counts, options=options))).tolist() == [[1, 2, 3]]
    assert not np.isnan(read_counts(counts)).any()


def test_configured_level_replaces_detection(read_counts):
    counts = np.minimum(NOISY_BEAM, 4095)
    np.testing.assert_array_equal(np.isnan(read_counts(counts, saturation=3000)), counts >= 3000)
    np.testing.assert_array_equal(read_counts(counts, saturation=5000), counts)


def test_level_of_a_series_applies_to_every_file_before_binning(tmp_path):
    counts = np.minimum(NOISY_BEAM, 4095)
    counts[4, 0, 0] = 4095  # the only clipped pixel of this frame
    for z, frame in enumerate(counts):
        np.savez(tmp_path / f"{z}.npz", intensity=frame)
    result = read_dataset(DataConfig(str(tmp_path / "{t}.npz"), axes=["y", "x"], bin=2), None)
    expected = np.where(counts == 4095, np.nan, counts).reshape(5, 20, 2, 24, 2).mean((2, 4))
    np.testing.assert_array_equal(result.dataset.to_grid_array().T, expected)
    assert "saturation detected from the histogram at 4095" in result.description


def test_saturation_requires_an_intensity(tmp_path):
    np.save(tmp_path / "u.npy", 1j * BEAM[0])
    with pytest.raises(InputError, match="data.saturation applies to a linear intensity"):
        read_dataset(DataConfig(str(tmp_path / "u.npy"), saturation=1), None)
