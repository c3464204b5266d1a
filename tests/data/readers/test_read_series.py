"""File series and the preprocessing of camera frames."""

import numpy as np
import pytest
from PIL import Image

from pinn_runner.config.schema import AxisRanges, AxisValues, DataConfig
from pinn_runner.data.readers import list_data_files, read_dataset, variable
from pinn_runner.errors import InputError

Z = [-10, 0, 2.5]
FRAMES = np.random.default_rng(0).integers(20, 200, (3, 4, 6))  # [z, y, x]
STEPS = AxisValues(x=0.5, y=2)


def write_image(path, pixels, dtype="u2"):
    Image.fromarray(np.asarray(pixels, dtype)).save(path)
    return str(path)


@pytest.fixture
def stack(tmp_path):
    for z, frame in zip(Z, FRAMES, strict=True):
        write_image(tmp_path / f"z={z}.png", frame)
    return tmp_path / "z={z}.png"


def read_data(path, required_axes="xyz", **config):
    return read_dataset(DataConfig(str(path), **{"spacing": STEPS} | config), required_axes and tuple(required_axes))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_images_are_intensities_with_rows_along_y(tmp_path, suffix, dtype):
    frames = FRAMES.astype(float)
    frames[1, 2, 3] = np.iinfo(dtype).max
    for z, frame in zip(Z, frames, strict=True):
        write_image(tmp_path / f"{z}.{suffix}", frame, dtype)
    result = read_data(tmp_path / f"{{z}}.{suffix}")
    frames[1, 2, 3] = np.nan
    np.testing.assert_array_equal(result.dataset.to_grid_array(), frames.T)
    assert result.dataset.domain == {"x": (0, 2.5), "y": (0, 6), "z": (-10, 2.5)}
    assert "; 1 dropped" in result.description and "1 saturated" in result.description


def test_pages_map_to_the_remaining_axis(tmp_path):
    first, *others = (Image.fromarray(frame.astype("u2")) for frame in FRAMES)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    dataset = read_data(tmp_path / "stack.tif", "xyt", spacing=AxisValues(x=1, y=1, t=0.1)).dataset
    np.testing.assert_array_equal(dataset.to_grid_array(), FRAMES.T)
    np.testing.assert_allclose(dataset.grid["t"], [0, 0.1, 0.2])


def test_flat_and_dark(stack):
    flat = 100 + FRAMES[0]
    flat[0, 0] = 10
    corrections = {
        "flat": write_image(stack.parent / "flat.png", flat),
        "dark": write_image(stack.parent / "dark.png", 0 * flat + 10),
    }
    (stack.parent / "z=other").mkdir()
    expected = (FRAMES - 10) / np.where(flat > 10, flat - 10, np.nan)
    np.testing.assert_allclose(read_data(stack, **corrections).dataset.to_grid_array(), expected.T)
    names = [path.name for path in list_data_files(DataConfig(str(stack), **corrections))]
    assert names == ["z=-10.png", "z=0.png", "z=2.5.png", "flat.png", "dark.png"]


def test_crop_then_bin(stack):
    dataset = read_data(stack, crop=AxisRanges(x=[0.5, 2.5], z=[0, 5]), bin=2).dataset
    np.testing.assert_allclose(dataset.to_grid_array(), FRAMES[1:, :, 1:5].reshape(2, 2, 2, 2, 2).mean((2, 4)).T)
    assert dataset.domain == {"x": (0.75, 1.75), "y": (1, 5), "z": (0, 2.5)}


def test_pixel_indices_are_used_without_an_equation(stack):
    assert read_data(stack, None, spacing=AxisValues()).dataset.domain == {"x": (0, 5), "y": (0, 3), "t": (-10, 2.5)}


def test_tables_numbered_by_shot_and_time(tmp_path):
    for shot in 1, 2:
        (tmp_path / f"run{shot}").mkdir()
        for t in 0, 5 * shot:
            rows = "".join(f"{x},{x + t + 100 * shot},{shot}\n" for x in range(3))
            (tmp_path / f"run{shot}" / f"t{t:03}.csv").write_text("x (mm),intensity,shot\n" + rows)
    dataset = read_data(tmp_path / "run{shot}" / "t{t}.csv", "xt", spacing=AxisValues()).dataset
    assert len(dataset) == 12 and dataset.units == {"x": "mm"}
    np.testing.assert_array_equal(dataset.values, dataset.points.sum(1) + 100 * dataset.shot_labels[dataset.shot])


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("z=7.png", FRAMES[0, :3], "its size is 3 × 6"),
        ("z=7.png", FRAMES[0], "its pixel type is uint8"),
        ("z=7.png", FRAMES.T, "3 channels"),
        ("z=0.0.png", FRAMES[0], "same number"),
        *(
            (name, FRAMES[0], "almost matches")
            for name in ("Z=7.png", "z=m7.png", "z_7.png", "z=7,5.png", "z=7 (1).png", "z=7.tif")
        ),
    ],
)
def test_inconsistent_file_is_named(stack, name, pixels, message):
    write_image(stack.parent / name, pixels, "u1")
    with pytest.raises(InputError, match=message) as error:
        read_data(stack)
    assert name in str(error.value)


@pytest.mark.parametrize("name", ["zm2um.png", "z1mm.png", "z1.png", "z1 um.png"])
def test_other_sign_or_unit_in_a_name_is_rejected(tmp_path, name):
    for filename in "z0um.png", "z3um.png", "z3um_mask.png", "zoom.png":
        write_image(tmp_path / filename, FRAMES[0])
    assert read_data(tmp_path / "z{z}um.png").dataset.domain["z"] == (0, 3)
    write_image(tmp_path / name, FRAMES[0])
    with pytest.raises(InputError, match=f"{name} almost matches"):
        read_data(tmp_path / "z{z}um.png")


def test_hyphen_before_every_number_is_ambiguous(tmp_path):
    for index, frame in enumerate(FRAMES):
        write_image(tmp_path / f"frame-{index:03}.png", frame)
    with pytest.raises(InputError, match="separator or a minus sign"):
        read_data(tmp_path / "frame{z}.png")
    np.testing.assert_array_equal(read_data(tmp_path / "frame-{z}.png").dataset.to_grid_array(), FRAMES.T)
    write_image(tmp_path / "frame1.png", FRAMES[0])
    assert read_data(tmp_path / "frame{z}.png").dataset.domain["z"] == (-2, 1)


def test_inapplicable_settings_are_named(stack):
    for config, message in [
        ({"spacing": AxisValues()}, "data.spacing.x=STEP data.spacing.y=STEP"),
        ({"spacing": AxisValues(x=1, y=1, z=1)}, "Remove data.spacing.z"),
        ({"spacing": AxisValues(x=0, y=1)}, "data.spacing.x must be a positive"),
        ({"flat": write_image(stack.parent / "flat.png", FRAMES[0].T)}, "data.flat requires intensities"),
        ({"dark": write_image(stack.parent / "dark.png", FRAMES[0], "u1")}, "that of data.dark is uint8"),
        ({"channel": 2}, "data.channel=2 is out of range"),
        ({"channel": 0}, "data.channel must be at least 1"),
        ({"saturation": 0}, "data.saturation must be positive"),
        ({"dark": "absent.png"}, "data.dark=absent.png: no such file"),
        ({"bin": 3}, "data.bin=3 leaves"),
    ]:
        with pytest.raises(InputError, match=message):
            read_data(stack, **config)


def test_oversized_series_is_rejected_at_its_first_frame(stack, monkeypatch):
    monkeypatch.setattr(variable, "MAX_SAMPLES", 50)
    with pytest.raises(InputError, match="z=-10.png: the series has at least 72 samples"):
        read_data(stack)
    assert len(read_data(stack, bin=2).dataset) == 18
