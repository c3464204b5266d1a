"""Per-file preprocessing: saturation masking, flat-field and dark-frame correction, cropping and binning."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.coordinates import get_axis_settings, require_axis
from pinn_runner.data.readers.formats import read_variables
from pinn_runner.data.readers.images import Image
from pinn_runner.data.readers.samples import COORDINATE_RTOL, Samples
from pinn_runner.data.readers.saturation import SaturationMask
from pinn_runner.data.readers.series import find_series
from pinn_runner.data.readers.variable import format_shape, is_monotonic, prefix_errors
from pinn_runner.errors import InputError


class Preprocessor:
    """Applies `data.saturation`, `data.flat`, `data.dark`, `data.crop` and `data.bin` to each file of a series."""

    def __init__(self, config: DataConfig, has_equation: bool) -> None:
        for key in ("bin", "channel"):
            if (value := getattr(config, key)) is not None and value < 1:
                raise InputError(f"data.{key} must be at least 1, not {value}.")
        self.config, self.has_equation, self.saturation = config, has_equation, SaturationMask(config.saturation)
        self.pixel_types: dict[str, np.dtype] = {}  # of the flat and dark frames that are integer images
        self.frames = {
            key: self._read_frame(key, *paths) for key, paths in find_series(config).items() if "path" not in key
        }

    def _read_frame(self, key: str, path: Path) -> np.ndarray:
        """Read the flat or dark frame, averaged over its pages."""
        with prefix_errors(path):
            arrays = [v for v in read_variables(path, self.config) if v.is_numeric and len(v.shape) > 1]
            if len(arrays) != 1:
                raise InputError(f"data.{key} must contain one image or matrix, not {len(arrays)}.")
            pixels = self.saturation.mask_values(arrays[0].get_real_values(f"data.{key}"), arrays[0])
        if not isinstance(arrays[0], Image):
            return pixels
        if arrays[0].dtype.kind in "iu":
            self.pixel_types[key] = arrays[0].dtype
        return pixels.reshape(-1, *pixels.shape[-2:]).mean(axis=0)

    def process_samples(self, samples: Samples) -> Samples:
        source = samples.source
        # The dark frame is subtracted from the image and the flat, so all three must be on one scale.
        for key, dtype in self.pixel_types.items() if self.config.dark and isinstance(source, Image) else []:
            if source.dtype.kind in "iu" and dtype.itemsize != source.dtype.itemsize:
                raise InputError(f"its pixel type is {source.dtype}, but that of data.{key} is {dtype}.")
        if self.config.channel and not (isinstance(source, Image) and self.config.channel <= source.channel_count):
            raise InputError(f"data.channel={self.config.channel} is out of range: the file has no such image channel.")
        if isinstance(source, Image) or samples.sources[source] == "intensity":
            samples = replace(samples, values=self.saturation.mask_values(samples.values, source))
        elif self.config.saturation is not None:
            raise InputError(
                f"data.saturation applies to a linear intensity, but {source} is {samples.sources[source]}."
            )
        samples = _apply_flat_and_dark(samples, self.frames) if self.frames else samples
        axes = tuple(axis for axis in samples.coordinates if axis != "shot")
        for key, name, bounds in get_axis_settings(self.config, "crop"):
            samples = _crop_axis(samples, require_axis(key, name, axes), bounds.min(), bounds.max())
        if (width := self.config.bin or 1) > 1 and samples.values.size:
            for axis in axes[:-1] if self.has_equation or axes[-1] != "y" else axes:
                samples = _bin_axis(samples, axis, width)
        return samples


def _apply_flat_and_dark(samples: Samples, frames: dict[str, np.ndarray]) -> Samples:
    """Compute (I − dark) / (flat − dark), with NaN where flat ≤ dark."""
    shape = samples.values.shape[-2:] if isinstance(samples.source, Image) else samples.values.shape
    for key, frame in frames.items():
        if np.iscomplexobj(samples.values) or frame.shape != shape:
            raise InputError(f"data.{key} requires intensities of its shape, {format_shape(frame.shape)}.")
    dark = frames.get("dark", np.zeros(1))
    gain = frames["flat"] - dark if "flat" in frames else np.ones(1)
    gain = np.where(gain > 0, gain, np.nan)
    sigma = None if samples.sigma is None else samples.sigma / gain
    return replace(samples, values=(samples.values - dark) / gain, sigma=sigma)


def _transform_arrays(
    samples: Samples, transform: Callable[[np.ndarray], np.ndarray], dimension: int | None = None
) -> Samples:
    """Apply `transform` to every array, or only to those that extend along `dimension`."""
    coordinates = {
        axis: transform(c) if dimension is None or c.shape[dimension] == samples.values.shape[dimension] else c
        for axis, c in samples.coordinates.items()
    }
    sigma = None if samples.sigma is None else transform(samples.sigma)
    return replace(samples, values=transform(samples.values), sigma=sigma, coordinates=coordinates)


def _crop_axis(samples: Samples, axis: str, low: float, high: float) -> Samples:
    coordinate, margin, shape = samples.coordinates[axis], COORDINATE_RTOL * (high - low), samples.values.shape
    is_inside = ~((coordinate < low - margin) | (coordinate > high + margin))
    dimension = int(np.argmax(is_inside.shape))
    if is_inside.size != is_inside.shape[dimension]:  # a meshgrid
        return _transform_arrays(samples, lambda array: np.broadcast_to(array, shape)[is_inside])
    is_kept = np.broadcast_to(is_inside.ravel(), shape[dimension])
    return _transform_arrays(samples, lambda array: array.compress(is_kept, dimension), dimension)


def _bin_axis(samples: Samples, axis: str, width: int) -> Samples:
    """Average bins of `width` samples. A NaN propagates to its bin: omitting a saturated pixel would bias the mean."""
    coordinate = samples.coordinates[axis]
    dimension, bin_count = int(np.argmax(coordinate.shape)), coordinate.size // width
    coordinate_count = sum(c.shape[dimension] > 1 for c in samples.coordinates.values())
    if coordinate.size != coordinate.shape[dimension] or coordinate_count > 1 or not is_monotonic(coordinate.ravel()):
        raise InputError(f"data.bin needs an image or an array whose {axis} is a sorted vector.")
    if bin_count < 2:
        raise InputError(f"data.bin={width} leaves fewer than two of the {coordinate.size} points along {axis}.")

    def average_bins(array: np.ndarray) -> np.ndarray:
        indices = range(bin_count * width)
        return np.add.reduceat(array.take(indices, dimension), indices[::width], dimension) / width

    sigma = None if samples.sigma is None else np.sqrt(average_bins(samples.sigma**2) / width)
    return replace(_transform_arrays(samples, average_bins, dimension), sigma=sigma)
