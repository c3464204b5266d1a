"""Pixel formats, axes and calibration of image files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from pinn_runner.config.schema import AxisRanges, AxisValues, DataConfig
from pinn_runner.data.readers import read_dataset, variable
from pinn_runner.errors import InputError

COUNTS = np.random.default_rng(0).integers(1, 120, (5, 8, 6)).astype("u2")  # [z, y, x]
BYTES = COUNTS.astype("u1")
INVERTED_GRAY = np.tile(np.arange(255, -1, -1), (3, 1))  # a palette [rgb, index]
UNIT_STEPS = AxisValues(x=1, y=1, z=1)


def read_stack(path, axis_names="xyz", spacing=UNIT_STEPS, **config):
    return read_dataset(DataConfig(str(path), spacing=spacing, **config), tuple(axis_names))


def assert_counts(result, expected=COUNTS):
    np.testing.assert_array_equal(result.dataset.to_grid_array(), expected.T)


@pytest.fixture
def write_tiff(tmp_path):
    def write_pixels(pixels=COUNTS, **options):
        tifffile.imwrite(tmp_path / "stack.tif", pixels, **options)
        return tmp_path / "stack.tif"

    return write_pixels


TIFF_FORMATS = {
    "big-endian compressed": (COUNTS.astype("f4"), {"byteorder": ">", "compression": "zlib"}),
    "lzw": (COUNTS, {"compression": "lzw"}),
    "float64": (COUNTS.astype(float), {}),
    "imagej signed": (COUNTS + 32768, {"imagej": True, "metadata": {"axes": "ZYX", "cf": 0, "c0": -32768, "c1": 1}}),
    "inverting lut": (BYTES, {"imagej": True, "photometric": "miniswhite", "metadata": {"axes": "ZYX"}}),
    "display lut": (
        BYTES,
        {"imagej": True, "colormap": (256 * INVERTED_GRAY).astype("u2"), "metadata": {"axes": "ZYX"}},
    ),
    "single directory": (COUNTS, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    "gray palette": (255 - BYTES, {"photometric": "palette", "colormap": (257 * INVERTED_GRAY).astype("u2")}),
    "gray rgba": (np.stack([BYTES] * 3 + [0 * BYTES + 255], -1), {"photometric": "rgb"}),
    "transposed axes": (COUNTS.transpose(2, 0, 1), {"metadata": {"axes": "XZY"}}),
}


@pytest.mark.parametrize("name", TIFF_FORMATS)
def test_tiff_formats(write_tiff, name):
    pixels, options = TIFF_FORMATS[name]
    assert_counts(read_stack(write_tiff(pixels, **options)))


def test_signed_bytes(write_tiff):
    pixels = COUNTS.astype("i1") - 15
    assert_counts(read_stack(write_tiff(pixels)), pixels)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"metadata": None, "subfiletype": 1}])
def test_thumbnail_pages_are_skipped(tmp_path, options):
    with tifffile.TiffWriter(tmp_path / "stack.tif") as writer:
        writer.write(BYTES[0, :3, :2], **options)
        for index, frame in enumerate(COUNTS):
            writer.write(frame, compression="zlib" if index % 2 else None, **options | {"subfiletype": 0})
    assert_counts(read_stack(tmp_path / "stack.tif"))
    tifffile.imwrite(tmp_path / "stack.tif", COUNTS[0, 1:], append=True, **options | {"subfiletype": 0})
    with pytest.raises(InputError, match="pages differ in size"):
        read_stack(tmp_path / "stack.tif")


@pytest.mark.parametrize("suffix", ["png", "bmp"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_gray_images_in_any_mode(tmp_path, suffix, mode):
    for z, frame in enumerate(BYTES):
        image = Image.fromarray(255 - frame if mode == "P" else frame).convert(mode)
        if mode == "P":
            image.putpalette(INVERTED_GRAY.T.ravel().tolist())
        image.save(tmp_path / f"{z}.{suffix}")
    assert_counts(read_stack(tmp_path / f"{{z}}.{suffix}", spacing=AxisValues(x=1, y=1)))


def test_color_png_keeps_16_bits(tmp_path):
    for z, frame in enumerate(COUNTS):
        (tmp_path / f"{z}.png").write_bytes(imagecodecs.png_encode(np.stack([frame, 301 * frame, frame], -1)))
    assert_counts(read_stack(tmp_path / "{z}.png", spacing=AxisValues(x=1, y=1), channel=2), 301 * COUNTS)


@pytest.mark.parametrize(("max_count", "dtype"), [(127, "u1"), (1023, ">u2"), (4095, ">u2")])
def test_pgm_counts_are_not_rescaled(tmp_path, write_tiff, max_count, dtype):
    pixels = COUNTS.astype(dtype)
    pixels[0, 0, 0] = max_count
    for z, frame in enumerate(pixels):
        (tmp_path / f"{z}.pgm").write_bytes(f"P5 6 8 {max_count}\n".encode() + frame.tobytes())
    dark = write_tiff(np.ones((8, 6), dtype))
    result = read_stack(tmp_path / "{z}.pgm", spacing=AxisValues(x=1, y=1), dark=str(dark))
    assert_counts(result, np.where(pixels == max_count, np.nan, COUNTS - 1))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channels_require_a_selection(write_tiff, kind):
    path = write_tiff(np.stack([2 * COUNTS, COUNTS], 1), metadata={"axes": "ZCYX"}, **{kind: True})
    assert_counts(read_stack(path, channel=2))
    for channel, message in (None, "2 channels. Select one with data.channel"), (3, "data.channel=3 is out of range"):
        with pytest.raises(InputError, match=message):
            read_stack(path, channel=channel)


@pytest.mark.parametrize("kind", ["imagej", "ome", "positions"])
def test_time_points_and_positions_are_not_planes(tmp_path, write_tiff, kind):
    shots, path = np.stack([COUNTS, 2 * COUNTS]), tmp_path / "stack.tif"
    if kind == "positions":
        with tifffile.TiffWriter(path, ome=True) as writer:
            for stack in shots:
                writer.write(stack, metadata={"axes": "ZYX"})
    else:
        write_tiff(shots, metadata={"axes": "TZYX"}, **{kind: True})
    with pytest.raises(InputError, match=r"data.axes=\[shot,z,y,x\]"):
        read_stack(path)
    assert_counts(read_stack(path, axes=["shot", "z", "y", "x"]), shots)


def test_positions_of_one_plane_are_not_planes(tmp_path):
    with tifffile.TiffWriter(tmp_path / "stack.tif", ome=True) as writer:
        for frame in COUNTS:
            writer.write(frame)
    with pytest.raises(InputError, match=r"dimensions are \(position, y, x\)"):
        read_stack(tmp_path / "stack.tif")


def create_imagej_options(resolution=(2, 4), axes="ZYX", **metadata):
    return {"imagej": True, "resolution": resolution, "metadata": {"axes": axes, **metadata}}


OME_SIZES = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}


@pytest.mark.parametrize(
    ("options", "steps", "unit"),
    [
        (create_imagej_options(unit="\\u00B5m", spacing=3), [0.5, 0.25, 3], "µm"),
        (create_imagej_options(unit="micron", spacing=3, zunit="mm"), [0.5, 0.25, 3000], "µm"),
        (create_imagej_options(unit="mm", spacing=3), [0.5, 0.25, 3], "mm"),
        ({"ome": True, "metadata": {"axes": "ZYX", **OME_SIZES}}, [500, 250, 3000], "nm"),
    ],
)
def test_calibration_is_converted_to_the_unit_of_x(write_tiff, options, steps, unit):
    dataset = read_stack(write_tiff(**options), spacing=AxisValues()).dataset
    assert [coordinates[1] for coordinates in dataset.grid.values()] == steps
    assert dataset.units == dict.fromkeys("xyz", unit)


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (72, 72)},
        {"resolution": (118.11, 118.11), "resolutionunit": "centimeter"},
        create_imagej_options((300, 300), unit="inch"),
        create_imagej_options((28.35, 28.35), unit="cm"),
        create_imagej_options(),
    ],
)
def test_print_resolution_is_not_a_calibration(write_tiff, options):
    with pytest.raises(InputError, match="no coordinates for x, y"):
        read_stack(write_tiff(**options), spacing=AxisValues(z=1))


def test_resolution_tags_of_a_microscope_are_a_calibration(write_tiff):
    path = write_tiff(resolution=(20000, 20000), resolutionunit="centimeter")
    assert read_stack(path, spacing=AxisValues(z=1)).dataset.grid["x"][1] == 0.5


def test_frame_interval_applies_to_time_only(write_tiff):
    path = write_tiff(**create_imagej_options(axes="TYX", unit="um", finterval=2, tunit="ms"))
    dataset = read_stack(path, "xyt", AxisValues()).dataset
    assert dataset.domain["t"] == (0, 8) and dataset.units["t"] == "ms"
    with pytest.raises(InputError, match="no coordinates for z"):
        read_stack(path, "xyz", AxisValues())
    with pytest.raises(InputError, match="no coordinates for t"):
        read_stack(write_tiff(**create_imagej_options(axes="TYX", unit="um", fps=7)), "xyt", AxisValues())


def test_configured_spacing_overrides_the_calibration(write_tiff):
    path = write_tiff(**create_imagej_options(unit="um", spacing=3))
    result = read_stack(path, spacing=AxisValues(x=0.5, z=2))
    assert result.dataset.domain == {"x": (0, 2.5), "y": (0, 1.75), "z": (0, 8)}
    assert "data.spacing.z gives a spacing of 2, but the image metadata gives 3 µm" in result.description
    assert "data.spacing.x gives" not in result.description
    with pytest.raises(InputError, match="differ in unit. Set data.spacing.z"):
        read_stack(path, spacing=AxisValues(x=0.0005, y=0.00025))


def test_size_limit_applies_after_crop_and_bin(write_tiff, monkeypatch):
    monkeypatch.setattr(variable, "MAX_SAMPLES", 100)
    path = write_tiff()
    assert_counts(read_stack(path, bin=2), COUNTS.reshape(5, 4, 2, 3, 2).mean((2, 4)))
    assert_counts(read_stack(path, crop=AxisRanges(z=[0, 1])), COUNTS[:2])
    for config in {}, {"crop": AxisRanges(z=[0, 2])}:
        with pytest.raises(InputError, match="over the limit of 100. Reduce it"):
            read_stack(path, **config)
    monkeypatch.setattr(variable, "MAX_LOADED_SAMPLES", 200)
    with pytest.raises(InputError, match="over the limit of 200. Split it"):
        read_stack(path, bin=2)
