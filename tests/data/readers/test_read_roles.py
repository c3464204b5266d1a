"""Header parsing: scales, phases, intensities, standard errors and shots; and in-memory arrays."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pinn_runner.config.schema import AxisRanges, AxisValues, DataConfig
from pinn_runner.data.readers import read_dataset, to_arrays
from pinn_runner.errors import InputError

X, T = np.linspace(-1, 1, 4), np.linspace(0, 2, 3)
U = np.exp(-(X[:, None] ** 2) + 1j * (X[:, None] + T))
A, PHASE = abs(U), np.angle(U)


def read_in_memory(data, **config):
    with TemporaryDirectory() as directory:
        np.savez(path := Path(directory) / "data.npz", **to_arrays(data))
        return read_dataset(DataConfig(str(path), **config), ("x", "t"))


def read_data(arrays, **config):
    return read_in_memory({"x": X, "t": T} | arrays, **config)


MAGNITUDES = {
    **dict.fromkeys(["|u|", "Amplitude(V)", "amplitude/V", "psi_abs", "abs(E) [V/m]", "amp (a.u.)", "run/mag"], A),
    **dict.fromkeys(["amplitude^2", "abs(u).^2", "mag_sq", "|ψ|²", "abs2", "Intensity (W/cm^2)"], A**2),
    **dict.fromkeys(["Magnitude (dBV)", "intensity_dB", "|u|^2 [dBm]"], 20 * np.log10(A)),
    "log10(abs(u))": np.log10(A),
    "ln(|u|^2)": np.log(A**2),
}
PHASES = {
    **dict.fromkeys(["phi", "arg(u)", "Phase(rad)", "phase (-)"], PHASE),
    **dict.fromkeys(["phase/deg", "phase_deg", "angle(deg)", "phase in degrees", "PhaseDeg"], np.degrees(PHASE)),
    **dict.fromkeys(["phase (π rad)", "phase/pi", "phase (units of pi)"], PHASE / np.pi),
    **dict.fromkeys(["phase/(2pi)", "phase [cycles]"], PHASE / 2 / np.pi),
    "phase (mrad)": 1000 * PHASE,
}


@pytest.mark.parametrize("name", MAGNITUDES)
def test_magnitudes_are_converted(name):
    np.testing.assert_allclose(read_data({name: MAGNITUDES[name], "phase": PHASE}).dataset.to_grid_array(), U)
    without_phase = read_data({name: MAGNITUDES[name]}).dataset
    assert not without_phase.has_phase
    np.testing.assert_allclose(without_phase.to_grid_array(), A**2)


@pytest.mark.parametrize("name", PHASES)
def test_phases_are_converted(name):
    np.testing.assert_allclose(read_data({"amp": A, name: PHASES[name]}).dataset.to_grid_array(), U)


@pytest.mark.parametrize("name", ["amplitude^3", "log(abs(u))", "20*log10(abs(u))", "amplitude (V^2)", "mag (Np)"])
def test_unrecognized_magnitude_is_rejected(name):
    with pytest.raises(InputError, match="not recognized"):
        read_data({name: A, "phase": PHASE})


@pytest.mark.parametrize("name", ["cos(phase)", "-phase", "theta", "phs", "phase (gon)", "phase (0-2pi)", "phase_2pi"])
def test_ambiguous_phase_requires_a_key(name):
    with pytest.raises(InputError, match="data.keys.phase_rad="):
        read_data({"amp": A, name: PHASE})
    np.testing.assert_allclose(read_data({"amp": A, name: PHASE}, keys={"phase_rad": name}).dataset.to_grid_array(), U)
    assert not read_data({"amp": A, name: PHASE}, keys={"phase": "none"}).dataset.has_phase


def test_noisy_intensity_may_be_negative():
    noisy = A**2 - 0.15
    np.testing.assert_array_equal(read_data({"intensity": noisy}).dataset.to_grid_array(), noisy)
    result = read_data({"intensity": noisy, "phase": PHASE})
    np.testing.assert_allclose(abs(result.dataset.to_grid_array()) ** 2, noisy.clip(0))
    assert "0 for 6 negative values" in result.description


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"u": U, "sigma": A}, A),
        ({"re": U.real, "im": U.imag, "re_err": A, "im_err": A, "x_err": 2 * A}, A),
        ({"intensity": A, "intensity_std": A / 2, "V_std": A}, A / 2),
        ({"amplitude": A, "stderr": 1e-4 * A}, 2e-4 * A**2),
    ],
)
def test_standard_errors(arrays, expected):
    np.testing.assert_allclose(read_data(arrays).dataset.sigma, expected.ravel())
    assert read_data(arrays, keys={"sigma": "none"}).dataset.sigma is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"amp": A - 0.5, "phase": PHASE}, "'amp'.*cannot be negative"),
        ({"intensity": A - 0.6, "phase": PHASE}, "beyond its noise"),
        ({"re (mV)": U.real, "im (V)": U.imag}, "differ in quantity or unit"),
        ({"u": np.stack([U, U]), "shot": ["left", "Left"]}, "'Left' and 'left' differ only in case"),
        ({"amp": A, "phase_deg": PHASE, "phase_deg.units": "rad"}, "unit of 'phase_deg'"),
        ({"u": U, "sigma": 0 * A}, "'sigma'.*must be positive"),
        ({"u": U, "sigma": A, "err": 2 * A}, "each could be sigma"),
        ({"u": U, "err (%)": A}, "'err.* is ambiguous"),
        ({"intensity": A, "phase": PHASE, "sigma": A}, "'sigma'.* is ambiguous"),
    ],
)
def test_errors_name_the_variable(arrays, message):
    with pytest.raises(InputError, match=message):
        read_data(arrays)


def test_shots_along_an_array_axis():
    shots = np.stack([U, 2 * U], -1)
    dataset = read_data({"u": shots.transpose(2, 1, 0), "shot": [7, 3]}).dataset
    np.testing.assert_array_equal(dataset.to_grid_array(), shots[..., ::-1])
    assert dataset.shot_labels.tolist() == [3, 7]
    np.testing.assert_array_equal(read_data({"u": shots}, axes=["x", "t", "shot"]).dataset.to_grid_array(), shots)
    assert read_data({"u": shots[..., :1], "shot": [0]}, axes=["x", "t", "shot"]).dataset.shot is None


def create_table(labels):
    rows = [(x, t + i / 4, label, x + 1j * i, 1 + t) for i, label in enumerate(labels) for x in X for t in T]
    return pd.DataFrame(rows, columns=["x (um)", "t", "shot", "u", "sigma"]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("labels", [["a", "b b"], [4, 9]])
def test_shots_in_a_column_may_have_their_own_times(tmp_path, labels):
    create_table(labels).to_csv(tmp_path / "u.csv")
    dataset = read_dataset(DataConfig(str(tmp_path / "u.csv")), ("x", "t")).dataset
    assert dataset.shot_labels.tolist() == labels and dataset.shot.tolist() == [0] * 12 + [1] * 12
    assert len(dataset.grid["t"]) == 6 and dataset.units == {"x": "um"}
    np.testing.assert_allclose(dataset.values, dataset.points[:, 0] + 1j * dataset.shot)
    np.testing.assert_allclose(dataset.sigma, 1 + dataset.points[:, 1] - dataset.shot / 4)
    assert read_in_memory(create_table(labels[:1])).dataset.shot is None


def test_crop_applies_to_tables_and_meshgrids():
    xx, tt = np.meshgrid(X, T, indexing="ij")
    for arrays in {"x": xx, "t": tt, "u": U}, {"x": xx.ravel(), "t": tt.ravel(), "u": U.ravel()}:
        result = read_data(arrays, crop=AxisRanges(x=[-0.5, 1], t=[1, 2]))
        np.testing.assert_array_equal(result.dataset.to_grid_array(), U[1:, 1:])
        assert "; 0 dropped" in result.description
        with pytest.raises(InputError, match="data.bin needs"):
            read_data(arrays, bin=2)


def test_binning_propagates_standard_errors():
    dataset = read_data({"intensity": A, "sigma": np.ones_like(A)}, bin=2).dataset
    np.testing.assert_allclose(dataset.to_grid_array(), (A[::2] + A[1::2]) / 2)
    np.testing.assert_allclose(dataset.sigma, 0.5**0.5)


SQUARE = xr.DataArray(U[:3].T, {"t": T, "x": ("x", X[:3], {"units": "mm"})}, ("t", "x"))


@pytest.mark.parametrize(
    ("data", "config"),
    [
        (SQUARE, {}),
        (xr.Dataset({"re": SQUARE.real, "im": SQUARE.imag.T}), {}),
        (SQUARE.drop_vars("t"), {"spacing": AxisValues(t=1)}),
        (SQUARE.to_dataframe("u").assign(file="a.csv"), {}),
        ({"x": list(X[:3]), "t": T, "u": np.ma.masked_array(U[:3]), "settings": {"a": 1}}, {"axes": ["x", "t"]}),
    ],
)
def test_in_memory_data_round_trip_through_npz(data, config):
    np.testing.assert_array_equal(read_in_memory(data, **config).dataset.to_grid_array(), U[:3])
