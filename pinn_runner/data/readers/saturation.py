"""Masking of saturated pixels, and detection of the clipping level from the histogram."""

from collections import Counter

import numpy as np

from pinn_runner.data.readers.images import Image
from pinn_runner.data.readers.variable import Variable
from pinn_runner.errors import InputError

# The maxima of 8- to 16-bit converters, stored unshifted (4095) or shifted left (65520).
FULL_SCALE_COUNTS = {(2**bits - 1) << shift for bits in range(8, 17) for shift in range(17 - bits)}

# Clipping moves the histogram's whole tail into its top bin. The thresholds exclude other causes of a large top bin.
LEVEL_COUNT, NEAREST_LEVEL_COUNT = 32, 8  # occupied levels below the maximum that are examined
# Top bin over the largest of the nearest bins. A parabolic ridge has density d^(-1/2) at depth d below its peak, so
# its ratio is at most 1 / (√2 − 1) = 2.41. At a level outside FULL_SCALE_COUNTS, ties by chance or symmetry need more.
MIN_FULL_SCALE_RATIO, MIN_RATIO = 2.5, 8.0
# Mean depth of the examined pixels over their largest depth. It is 0.5 for the uniform density below a clipping level,
# 1 / ln(32) = 0.29 or less for an exponential approach to a plateau, and near 1 for a plateau above a step.
MIN_MEAN_DEPTH, MAX_MEAN_DEPTH = 0.4, 0.8


class SaturationMask:
    """Masks counts at or above `level`. If `level` is None, masks an image's full scale and records the histogram."""

    def __init__(self, level: float | None) -> None:
        if level is not None and not level > 0:
            raise InputError(f"data.saturation must be positive, not {level}.")
        self.level, self.masked_count, self.histogram = level, 0, Counter[float]()

    def mask_values(self, values: np.ndarray, source: Variable) -> np.ndarray:
        """Return `values` with NaN where the count in `source` is saturated."""
        counts, level = source.values, self.level
        if level is None and (peak := np.fmax.reduce(counts, axis=None)).is_integer():
            levels, pixel_counts = np.unique(counts[np.isfinite(counts)], return_counts=True)
            self.histogram.update(dict(zip(levels[-LEVEL_COUNT - 1 :], pixel_counts[-LEVEL_COUNT - 1 :], strict=True)))
        if level is None and isinstance(source, Image) and peak in source.full_scale_values:
            level = peak
        if level is None:
            return values
        self.masked_count += int((is_saturated := counts >= level).sum())
        return np.where(is_saturated, np.nan, values)

    def detect_level(self) -> float | None:
        """Return the maximum count of all files if the histogram shows clipping at it."""
        if len(self.histogram) <= LEVEL_COUNT or self.masked_count:
            return None
        levels, pixel_counts = np.array(sorted(self.histogram.items(), reverse=True)[: LEVEL_COUNT + 1]).T
        ratio = pixel_counts[0] / pixel_counts[1 : NEAREST_LEVEL_COUNT + 1].max()
        depths = levels[0] - levels[1:]
        mean_depth = np.average(depths, weights=pixel_counts[1:]) / depths[-1]
        if levels[0] in FULL_SCALE_COUNTS:
            is_clipped = ratio > MIN_FULL_SCALE_RATIO and mean_depth > MIN_MEAN_DEPTH
        else:
            is_clipped = ratio > MIN_RATIO and MIN_MEAN_DEPTH < mean_depth < MAX_MEAN_DEPTH
        return float(levels[0]) if is_clipped and levels[0] > 0 and not (levels % 1).any() else None
