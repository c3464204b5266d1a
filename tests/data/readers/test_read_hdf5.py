"""HDF5 fill values, packing, links and virtual datasets."""

import sys

import h5py
import netCDF4
import numpy as np
import pytest

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers import read_dataset
from pinn_runner.errors import InputError

FRAMES = np.arange(12.0).reshape(3, 4)
WITHOUT_LAST_ROW = np.where(FRAMES < 8, FRAMES, np.nan)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.h5"


def assert_values(path, expected=FRAMES, **config):
    np.testing.assert_array_equal(read_dataset(DataConfig(str(path), **config), None).dataset.to_grid_array(), expected)


@pytest.mark.parametrize(
    "options",
    [{"chunks": (1, 4)}, {"chunks": (2, 3), "fillvalue": 0}, {"chunks": (3, 3), "fillvalue": -9}, {"fillvalue": -9}],
)
def test_unwritten_cells_are_dropped_and_zeros_are_kept(path, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("intensity", FRAMES.shape, "i2", **options)[:2] = FRAMES[:2]
    assert_values(path, WITHOUT_LAST_ROW)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        ((2 * FRAMES).astype("f2"), {"scale_factor": 0.5}, FRAMES),
        ((FRAMES + 200).astype("u1").view("i1"), {"_Unsigned": "true", "add_offset": -200.0}, FRAMES),
        (FRAMES, {"valid_range": [0, 7]}, WITHOUT_LAST_ROW),
        (FRAMES, {"missing_value": [8, 9, 10, 11]}, WITHOUT_LAST_ROW),
    ],
)
def test_cf_attributes(path, stored, attributes, expected):
    with h5py.File(path, "w") as file:
        file.create_dataset("intensity", data=stored).attrs.update(attributes)
    assert_values(path, expected)


def test_netcdf4_file_with_hdf5_extension(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in ("x", 3), ("t", 4), ("ri", 2):
            file.createDimension(name, length)
        file.createVariable("u", "f8", ("x", "t", "ri"))[:2] = np.stack([FRAMES, FRAMES], -1)[:2]
    dataset = read_dataset(DataConfig(str(path)), None).dataset
    assert dataset.axes == ("x", "t") and dataset.values.tolist() == [(1 + 1j) * count for count in range(8)]


def test_links_are_followed(path):
    with h5py.File(path.with_name("frames.h5"), "w") as file:
        file["raw/frames"] = FRAMES
    with h5py.File(path, "w") as file:
        file["entry"] = h5py.ExternalLink("frames.h5", "/raw")
        file["intensity"] = file["plot/intensity"] = h5py.SoftLink("/entry/frames")
        file["plot/cycle"], file["log"] = h5py.SoftLink("/"), h5py.SoftLink("/missing")
    assert_values(path)
    assert_values(path, keys={"intensity": "plot/intensity"})
    path.with_name("frames.h5").unlink()
    with pytest.raises(InputError, match="link 'intensity' is missing"):
        assert_values(path)


def test_virtual_dataset_requires_its_sources(path):
    layout = h5py.VirtualLayout(FRAMES.shape, float)
    for row in 0, 1:
        with h5py.File(path.with_name(f"{row}.h5"), "w") as file:
            file["row"] = FRAMES[row]
        layout[row] = h5py.VirtualSource(f"{row}.h5", "row", (4,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("intensity", layout)
    assert_values(path, WITHOUT_LAST_ROW)
    path.with_name("1.h5").unlink()
    with pytest.raises(InputError, match="1.h5 of the virtual dataset '/intensity' is missing"):
        assert_values(path)


def test_missing_h5py_is_reported_with_a_supported_python_version(path, monkeypatch):
    with h5py.File(path, "w") as file:
        file["intensity"] = FRAMES
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"require h5py.*Python 3\.14"):
        assert_values(path)
