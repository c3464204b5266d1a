"""NumPy, MATLAB, HDF5 and netCDF files, and how their arrays are matched to axes."""

import struct
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from pinn_runner.config.schema import AxisRanges, AxisValues, DataConfig
from pinn_runner.data.readers import read_dataset
from pinn_runner.errors import InputError

ROOT = Path(__file__).resolve().parents[3]
SHARED = ROOT.parent / "shared" / "data"
requires_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")

X, T = np.linspace(-1, 1, 4), np.linspace(0, 2, 3)
XX, TT = np.meshgrid(X, T, indexing="ij")
U = XX + 1j * TT


def read_data(path, required_axes=("x", "t"), domain=None, **config):
    return read_dataset(DataConfig(str(path), **config), required_axes, domain)


def write_npz(directory, name="data.npz", **arrays):
    np.savez(directory / name, **arrays)
    return directory / name


def assert_expected_field(result, sample_count=U.size):
    """The test field is x + it, so every sample encodes its expected coordinates."""
    dataset = result.dataset
    assert dataset.grid is not None and len(dataset) == sample_count
    np.testing.assert_allclose(dataset.values, dataset.points @ [1, 1j], atol=1e-14)


LAYOUTS = {
    "transposed": {"usol": U.T, "x": X[:, None], "tt": T[None]},
    "parts": {"psi_real": U.real, "psi_imag": U.imag, "X": X, "z": T, "V_real": X, "V_imag": X},
    "polar": {"amplitude": abs(U), "phase_deg": np.angle(U, deg=True), "x": X, "y": T},
    "unnamed": {"E": U, "x": X, "t": T, "dt": 0.1},
    "meshgrid": {"u": U.T, "X": XX.T, "T": TT.T, "x": X, "t": T},
    "rows": {"u": U.ravel(), "x": XX.ravel(), "t": TT.ravel()},
    "beside a pickle": {"u": U, "x": X, "t": T, "settings": {"a": 1}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_common_layouts(tmp_path, layout):
    assert_expected_field(read_data(write_npz(tmp_path, **LAYOUTS[layout])))
    savemat(tmp_path / "data.mat", LAYOUTS[layout])
    assert_expected_field(read_data(tmp_path / "data.mat"))


def test_matlab_struct(tmp_path):
    savemat(tmp_path / "data.mat", {"run": {"u": U, "x": X, "t": T, "note": "text"}})
    assert_expected_field(read_data(tmp_path / "data.mat"))


def test_matlab_objects_are_skipped(tmp_path):
    def pack_element(type_code, payload):
        return struct.pack("<II", type_code, len(payload)) + payload + bytes(-len(payload) % 8)

    opaque_flags = pack_element(6, struct.pack("<II", 17, 0))
    names = b"".join(pack_element(1, name) for name in (b"note", b"MCOS", b"string"))
    path = tmp_path / "data.mat"
    savemat(path, {"u": U, "x": X, "t": T})
    path.write_bytes(path.read_bytes() + pack_element(14, opaque_flags + names + pack_element(14, b"")))
    assert_expected_field(read_data(path))


def test_matlab_v73_keeps_matlabs_axis_order(tmp_path):
    path = tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["u"] = np.rec.fromarrays([U.real.T, U.imag.T], names="real,imag")
        file["u"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_expected_field(read_data(path, axes=["x", "t"], extent=AxisRanges(x=[-1, 1], t=[0, 2])))


@pytest.mark.parametrize("name", ["data.nc", "data.h5"])
def test_hdf5_dimensions_fill_values_and_packing(tmp_path, name):
    square, path = U[:3].T, tmp_path / name
    with h5py.File(path, "w") as file:
        file["x"], file["time"], file["re"], file["im"] = X[:3], T, square.real, (square.imag * 2 - 2).astype("i2")
        file["im"].attrs.update(scale_factor=0.5, add_offset=1.0, _FillValue=-99)
        file["im"][1, 2] = -99
        for index, name in enumerate(("time", "x")):
            file[name].make_scale(name)
            file["re"].dims[index].attach_scale(file[name])
    assert_expected_field(read_data(path), sample_count=8)


def create_netcdf(path, kind="NETCDF4"):
    file = netCDF4.Dataset(path, "w", format=kind)
    for name, coordinates in ("x", X), ("t", T):
        file.createDimension(name, len(coordinates))
        file.createVariable(name, "f8", (name,))[:] = coordinates
    file["x"].units = "µm"
    return file


@pytest.mark.parametrize(
    ("dtype", "attributes", "missing_value"),
    [
        ("i2", {"scale_factor": 1 / 3}, np.ma.masked),
        ("f8", {"valid_range": [-5.0, 5.0]}, 99),
        ("i2", {"_Unsigned": "true", "scale_factor": 1 / 18000, "add_offset": -1.0, "missing_value": -7}, np.ma.masked),
    ],
)
def test_netcdf_missing_cells_are_dropped(tmp_path, dtype, attributes, missing_value):
    with create_netcdf(tmp_path / "u.nc") as file:
        for name, part, dimensions in ("re", U.real, ("x", "t")), ("im", U.imag.T, ("t", "x")):
            file.createVariable(name, dtype, dimensions).setncatts(attributes)
            file[name][:] = part
        file["re"][1, 1] = missing_value
    result = read_data(tmp_path / "u.nc")
    assert_expected_field(result, sample_count=11)
    assert result.dataset.units == {"x": "µm"}


def test_netcdf_unwritten_complex_cells_are_dropped(tmp_path):
    with create_netcdf(tmp_path / "compound.nc") as file:
        pair = file.createCompoundType(np.dtype([("r", "f8"), ("i", "f8")]), "complex")
        file.createVariable("u", pair, ("x", "t"))[:3] = U[:3].view(pair.dtype)
    with create_netcdf(tmp_path / "classic.nc", "NETCDF3_CLASSIC") as file:
        file.createDimension("ri", 2)
        file.createVariable("u", "f8", ("x", "t", "ri"))[:3] = np.stack([U.real, U.imag], -1)[:3]
    for name in "compound.nc", "classic.nc":
        assert_expected_field(read_data(tmp_path / name), sample_count=9)


def test_non_ascii_names_and_units(tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "u.npy", np.rec.fromarrays([XX.ravel(), TT.ravel(), U.ravel()], names="x,t,ψ"))
    assert_expected_field(read_data(tmp_path / "u.npy"))
    with h5py.File(tmp_path / "u.h5", "w") as file:
        file["u"], file["x"], file["t"] = U, X, T
        file["x"].attrs["units"], file["t"].attrs["units"] = np.bytes_("µm".encode("cp1252")), "µs"
    assert read_data(tmp_path / "u.h5").dataset.units == {"x": "µm", "t": "µs"}


@pytest.mark.parametrize(
    ("names", "axes"), [("tz", "tz"), ("xz", "xz"), ("xt", "xz"), ("xy", "xz"), ("xz", "xt"), ("yt", "yt")]
)
def test_axes_match_by_name_and_evolution_axis_accepts_aliases(tmp_path, names, axes):
    result = read_data(write_npz(tmp_path, u=U.T, **dict(zip(names, (X, T), strict=True))), tuple(axes))
    assert_expected_field(result)
    assert result.dataset.axes == tuple(axes)


def test_exact_coordinate_name_takes_precedence_and_unused_variables_are_listed(tmp_path):
    result = read_data(write_npz(tmp_path, u=U, x=X, z=T, t=5 * T, dz=0.1, note="text"), ("x", "z"))
    assert_expected_field(result)
    assert "not used: 't', 'dz', 'note'" in result.description


def test_hdf5_groups_and_keys(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["a/u"], file["b/u"], file["x"], file["t"] = 2 * U, U, X, T
    assert_expected_field(read_data(tmp_path / "data.h5", keys={"u": "/b/u"}))
    with pytest.raises(InputError, match="data.keys.u=NAME"):
        read_data(tmp_path / "data.h5")


def test_square_matrix_requires_axis_order(tmp_path):
    path = write_npz(tmp_path, u=U[:3].T, x=X[:3], t=T)
    with pytest.raises(InputError, match="ambiguous axis order"):
        read_data(path)
    assert_expected_field(read_data(path, axes=["t", "x"]), sample_count=9)


def test_benchmark_matrix_defaults_to_t_by_x(tmp_path):
    domain = {"x": (-1, 1), "t": (0, 2)}
    np.save(tmp_path / "u.npy", U.T)
    assert_expected_field(read_data(tmp_path / "u.npy", domain=domain))
    np.save(tmp_path / "u.npy", U[::-1])
    assert_expected_field(read_data(tmp_path / "u.npy", domain=domain, axes=["x", "t"], extent=AxisRanges(x=[1, -1])))


@pytest.mark.parametrize(("second", "axes"), [("z", ("x", "t")), ("tt", ("x", "t")), ("y", ("x", "y"))])
def test_axes_are_inferred_without_an_equation(tmp_path, second, axes):
    assert read_data(write_npz(tmp_path, u=U, x=X, **{second: T}), None).dataset.axes == axes


def test_imaginary_part_in_a_second_file(tmp_path):
    real = write_npz(tmp_path, "real.npz", a=U.real, position=X, t=T)
    assert_expected_field(read_data(real, imag_path=str(write_npz(tmp_path, b=U.imag)), keys={"x": "position"}))
    for other, message in [({"b": U.imag.T}, "differ in shape"), ({"b": U.imag, "t": T[::-1]}, "same points")]:
        with pytest.raises(InputError, match=message):
            read_data(real, imag_path=str(write_npz(tmp_path, **other)))
    with pytest.raises(InputError, match="same file"):
        read_data(real, imag_path=str(real))


@pytest.mark.parametrize(
    ("arrays", "config", "message"),
    [
        ({}, {"keys": {"psi": "u"}}, "not a role.*'u' \\(4 × 3\\)"),
        ({}, {"keys": {"u": "psi"}}, "matches nothing.*'u' \\(4 × 3\\)"),
        ({}, {"axes": ["t", "x"]}, r"Use data.axes=\[x,t\]"),
        ({}, {"extent": AxisRanges(x=[0, 1])}, "Remove data.extent.x"),
        ({}, {"extent": AxisRanges(x=[0])}, "two different numbers"),
        ({}, {"spacing": AxisValues(x=1)}, "Remove data.spacing.x"),
        ({}, {"crop": AxisRanges(x=[5, 6])}, "no sample lies within data.crop"),
        ({"y": T}, {"keys": {"y": "y", "t": "t"}}, "could each be t"),
        ({"x": np.arange(7)}, {}, "do not match"),
        ({"u": abs(U)}, {}, "is real"),
        ({"u": U * np.nan}, {}, "every sample is missing"),
        ({"u": np.stack([U, U])}, {}, "expected axes are x, t"),
    ],
)
def test_errors_name_the_cause(tmp_path, arrays, config, message):
    with pytest.raises(InputError, match=message):
        read_data(write_npz(tmp_path, **{"u": U, "x": X, "t": T} | arrays), **config)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".nc", ".csv"])
def test_missing_and_corrupt_files(tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    with pytest.raises(InputError, match="no such file"):
        read_data(path)
    for length in (3, 300):
        path.write_bytes(np.random.default_rng(0).bytes(length))
        with pytest.raises(InputError, match=path.name):
            read_data(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "u.npy", {"u": U})
    with pytest.raises(InputError, match="Pickled"):
        read_data(tmp_path / "u.npy")


def test_size_limit_is_checked_from_the_header(tmp_path):
    with (tmp_path / "u.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<c16", "fortran_order": False, "shape": (5000, 5000)})
    with pytest.raises(InputError, match="25,000,000 samples, over the limit of 20,000,000"):
        read_data(tmp_path / "u.npy")


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.permutations(range(3)), st.integers(0, 2**32 - 1))
def test_axes_in_any_order_and_direction(tmp_path_factory, order, seed):
    rng = np.random.default_rng(seed)
    grid = {axis: rng.normal(size=length) for axis, length in zip("xyt", (2, 3, 4), strict=True)}
    x, y, t = np.meshgrid(*grid.values(), indexing="ij")
    path = write_npz(tmp_path_factory.getbasetemp(), u=(x + 10 * y + 1j * t).transpose(order), **grid)
    dataset = read_data(path, ("x", "y", "t")).dataset
    assert all(np.array_equal(dataset.grid[axis], np.sort(grid[axis])) for axis in grid)
    np.testing.assert_allclose(dataset.values, dataset.points @ [1, 10, 1j])


def test_reading_npz_imports_no_heavy_library(tmp_path):
    code = f"""
import sys
from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers import read_dataset
read_dataset(DataConfig({str(write_npz(tmp_path, u=U, x=X, t=T))!r}), ("x", "t"))
heavy = "h5py scipy torch pandas xarray netCDF4 PIL tifffile imagecodecs charset_normalizer".split()
assert not sys.modules.keys() & heavy, sys.modules.keys() & heavy
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@requires_shared_data
@pytest.mark.parametrize(
    ("path", "imag_path", "shape"),
    [
        ("nls/raissi_nls.mat", None, [256, 201]),
        ("nls/two_soliton_collision.nc", None, [512, 100]),
        ("optics/HL60_real.txt", "optics/HL60_imag.txt", [112, 112]),
        ("ppts/cqnlse_5pct_real.mat", "ppts/cqnlse_5pct_imag.mat", [21, 41]),
    ],
)
def test_published_files_are_read_unmodified(path, imag_path, shape):
    result = read_data(SHARED / path, None, imag_path=imag_path and str(SHARED / imag_path))
    assert [
        len(coordinates) for coordinates in result.dataset.grid.values()
    ] == shape and "; 0 dropped" in result.description
