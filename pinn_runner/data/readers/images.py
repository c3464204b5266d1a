"""TIFF, PNG, BMP and PGM images: stored counts, axes, calibration and bit depth."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.variable import Variable, format_shape
from pinn_runner.errors import InputError

# tifffile's axis codes. I and Q are pages without metadata; C and S are channels and color samples.
DIMENSION_NAMES = {"X": "x", "Y": "y", "Z": "z", "T": "t", "I": "page", "Q": "page", "R": "position"}
MICROMETERS_PER_UNIT = {"micrometer": 1, "\\u00B5m": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
RESOLUTION_UNITS = {"inch": 25400, "centimeter": 1e4}  # of the TIFF resolution tags, in µm
MAX_RESOLUTION_TAG_STEP = 20  # µm. The tags hold a print or screen resolution up to 1200 dpi, which is 21 µm.
TIME_UNITS = {"hour": "h", "minute": "min", "second": "s", "millisecond": "ms", "microsecond": "µs", "nanosecond": "ns"}


@dataclass(eq=False)
class Image(Variable):
    """One channel of an image file."""

    channel_count: int = 1
    axis_names: tuple[str, ...] = ()  # the file's name for each dimension of `shape`, regardless of `data.axes`
    calibration: dict[str, tuple[float, str]] = field(default_factory=dict)  # axis name -> spacing and unit
    full_scale_values: tuple[float, ...] = ()  # the maxima of the pixel type and of the declared bit depth

    def get_calibration(self, order: tuple[str, ...], has_equation: bool) -> dict[str, tuple[float, str]]:
        """Key `calibration` by the axes in `order`. A time step never applies to an equation's z, nor a length to t."""
        return {
            axis: self.calibration[name]
            for axis, name in zip(order, self.axis_names, strict=True)
            if name in self.calibration and axis != "shot" and ((name == "t") == (axis == "t") or not has_equation)
        }


def read_png_or_bmp(path: Path, config: DataConfig) -> Iterator[Variable]:
    import imagecodecs  # Pillow truncates a 16-bit RGB PNG to 8 bits

    decode = imagecodecs.bmp_decode if path.suffix.lower() == ".bmp" else imagecodecs.apng_decode
    pixels = decode(path.read_bytes())
    axes = "YXS" if pixels.ndim > 2 and pixels.shape[-1] <= 4 else "YX"
    has_alpha = axes == "YXS" and pixels.shape[-1] in (2, 4)
    pixels = pixels[..., :-1] if has_alpha else pixels
    yield _create_image(axes.rjust(pixels.ndim, "I"), pixels.shape, pixels.dtype, pixels.view, config)


def read_pgm(path: Path, config: DataConfig) -> Iterator[Variable]:
    import PIL.Image

    with PIL.Image.open(path) as image:
        # Pillow scales the counts from the header's maxval up to the range of the type, which rounding inverts exactly.
        dtype, arguments = np.dtype("u2" if image.mode == "I" else "u1"), image.tile[0].args
        max_count = arguments[-1] if isinstance(arguments, tuple) else np.iinfo(dtype).max
        pixels = np.rint(np.array(image) * (max_count / np.iinfo(dtype).max))
    yield _create_image("YXS"[: pixels.ndim], pixels.shape, dtype, pixels.view, config, (max_count,))


def read_tiff(path: Path, config: DataConfig) -> Iterator[Variable]:
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(path) as tiff:
        (series, parts), imagej = _list_tiff_parts(tiff), tiff.imagej_metadata or {}
        page, calibration = series.keyframe, _read_calibration(tiff, series)
        axes = ("R" if tiff.is_ome or set(parts[0].axes) & {*"ZTC"} else "I") + parts[0].axes
        shape = (len(parts), *parts[0].shape)
        # ImageJ's palette is a display LUT over the counts. Any other palette defines the pixel values.
        palette = page.colormap.T if page.photometric == PHOTOMETRIC.PALETTE and not imagej else None
        bit_depth = int(series.attrs.get("bitspersample", page.bitspersample))
        declared_maxima = [2**bit_depth - 1, page.tags.valueof("MaxSampleValue")]
        alpha_count = sum(sample in (1, 2) for sample in page.extrasamples)
    if palette is not None:
        axes, shape, palette = axes + "S", (*shape, 3), palette >> 8 if palette.max() > 255 else palette
    shape = tuple(length - alpha_count if axis == "S" else length for axis, length in zip(axes, shape, strict=True))
    # ImageJ's calibration functions 0 to 3 are polynomials. It stores int16 as uint16 with c0 = -32768 and c1 = 1.
    if imagej.get("cf", 0) not in range(4):
        raise InputError(f"ImageJ calibration function {imagej['cf']} is not supported. Save the image as 32-bit.")
    coefficients = [imagej.get(f"c{power}", 0) for power in range(imagej["cf"] + 2)] if "cf" in imagej else None

    def calibrate_counts(counts: np.ndarray) -> np.ndarray:
        return np.polynomial.polynomial.polyval(counts, coefficients) if coefficients else counts

    def load_pixels() -> np.ndarray:
        with TiffFile(path) as tiff:
            pixels = np.stack([part.asarray() for part in _list_tiff_parts(tiff)[1]])
        return calibrate_counts(pixels if palette is None else palette[pixels])[*map(slice, shape)]

    # MaxSampleValue may be the maximum that occurs, so only a value 2ⁿ − 1 counts as a bit depth.
    maxima = [count for count in declared_maxima if count in [2**bits - 1 for bits in range(8, 33)]]
    maxima = [*maxima, np.iinfo(series.dtype).max] if series.dtype.kind in "iu" else []
    full_scale_values = tuple(calibrate_counts(np.array(maxima, float)))
    yield _create_image(axes, shape, series.dtype, load_pixels, config, full_scale_values, calibration)


def _list_tiff_parts(tiff: Any) -> tuple[Any, list[Any]]:
    """Return the first series that is not a thumbnail, and the series or pages to stack."""
    max_width = max(series.keyframe.imagewidth for series in tiff.series)

    def is_thumbnail(page: Any) -> bool:
        return page.is_reduced or 2 * page.imagewidth <= max_width

    parts = series = [series for series in tiff.series if not is_thumbnail(series.keyframe)]
    is_unlabeled = not tiff.is_ome and all(set(part.axes) <= {*"IQYXS"} for part in parts)
    # tifffile splits pages into series by their encoding, and joins one-plane OME files that data.path lists singly.
    if (len(series) > 1 and is_unlabeled) or (series[0].is_multifile and len(tiff.pages) == 1):
        parts = [page for page in tiff.pages if not is_thumbnail(page.keyframe)]
    elif tiff.is_ome and any(page is None for part in parts for page in part):
        raise InputError("its OME metadata lists planes that are missing. Copy all files of the acquisition.")
    if len(formats := {f"{format_shape(part.shape)} {part.dtype}" for part in parts}) > 1:
        raise InputError(f"its pages differ in size or pixel type: {', '.join(sorted(formats))}.")
    return series[0], parts


def _read_calibration(tiff: Any, series: Any) -> dict[str, tuple[float, str]]:
    """Return the spacing and unit of each calibrated axis. All lengths are in the unit that the file gives for x."""
    imagej, ome_unit = tiff.imagej_metadata or {}, re.search(r'PhysicalSizeXUnit="(\w+)"', tiff.ome_metadata or "")
    length_unit = ome_unit[1] if ome_unit else imagej.get("unit")
    length_unit = length_unit if length_unit in ("nm", "mm", "cm", "m") else "µm"
    calibration = {}
    for axis, step in series.coord_scales.items():
        unit = series.coord_units.get(axis)
        micrometers = step * (MICROMETERS_PER_UNIT | RESOLUTION_UNITS).get(unit, 0)
        # ImageJ copies a screen resolution into its calibration, and its `fps` is a playback rate.
        is_default = micrometers > MAX_RESOLUTION_TAG_STEP and (
            unit in RESOLUTION_UNITS or (axis != "Z" and round(25400 / micrometers) in (72, 96))
        )
        if axis == "T" and unit in TIME_UNITS and step > 0 and (not imagej or "finterval" in imagej):
            calibration["t"] = step, TIME_UNITS[unit]
        elif axis in "XYZ" and micrometers > 0 and not is_default:
            # tifffile computes spacings in float32, which has six reliable digits.
            calibration[axis.lower()] = (
                float(f"{micrometers / MICROMETERS_PER_UNIT.get(length_unit, 1):.6g}"),
                length_unit,
            )
    return calibration


def _create_image(
    axes: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    load_pixels: Callable[[], np.ndarray],
    config: DataConfig,
    full_scale_values: tuple[float, ...] | None = None,
    calibration: dict[str, tuple[float, str]] | None = None,
) -> Image:
    """Select `config.channel` from pixels of `shape`, whose dimensions have the tifffile codes in `axes`."""
    channel_dimensions = [index for index, axis in enumerate(axes) if axis in "CS"]
    channel_count = int(np.prod([shape[index] for index in channel_dimensions]))
    if channel_count > 1 and (config.channel or 1) > channel_count:
        raise InputError(f"data.channel={config.channel} is out of range: the image has {channel_count} channels.")
    dimensions = [index for index, axis in enumerate(axes) if axis not in "CS" and shape[index] > 1]
    names = tuple(DIMENSION_NAMES.get(axes[index], "index") for index in dimensions)
    image_shape = tuple(shape[index] for index in dimensions)
    if (len(names) > 3 or {"position", "index"} & {*names}) and config.axes is None:
        order = ",".join(name if name in ("x", "y", "z" if "z" in names else "t") else "shot" for name in names)
        raise InputError(
            f"its dimensions are ({', '.join(names)}), {format_shape(image_shape)}, which is not one stack of planes. "
            f"Save a single stack, or assign each dimension, as in data.axes=[{order}]."
        )

    def load_channel() -> np.ndarray:
        channels = np.moveaxis(load_pixels(), channel_dimensions, range(len(channel_dimensions))).reshape(
            channel_count, -1
        )
        if not config.channel and not (channels[1:] == channels[0]).all():  # gray RGB has equal channels
            raise InputError(
                f"the image has {channel_count} channels. Select one with data.channel=1 to {channel_count}."
            )
        return channels[config.channel - 1 if config.channel and channel_count > 1 else 0]

    return Image(
        "intensity",
        image_shape,
        dtype,
        load_channel,
        stored_dimensions=() if config.axes else names,
        channel_count=channel_count,
        axis_names=names,
        calibration=calibration or {},
        full_scale_values=(np.iinfo(dtype).max,) if full_scale_values is None else full_scale_values,
    )


IMAGE_READERS = {
    ".png": read_png_or_bmp,
    ".bmp": read_png_or_bmp,
    ".tif": read_tiff,
    ".tiff": read_tiff,
    ".pgm": read_pgm,
}
