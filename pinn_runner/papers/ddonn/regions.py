"""DdONN's core region, and the weight of the core's head outside it."""

import numpy as np
from scipy import ndimage

from pinn_runner.data.dataset import Dataset
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import Grid
from pinn_runner.papers.ddonn.models import DdONNSettings

_SMOOTHING_STD = 1.5  # in grid steps; without smoothing the quantiles would select noise


def compute_core_mask(settings: DdONNSettings, dataset: Dataset) -> np.ndarray:
    """[x, y]: the configured box, or where the observed amplitude or its gradient exceeds its quantile."""
    assert dataset.grid is not None
    if settings.has_box:
        axes = [(x, getattr(settings.core, axis) or (-np.inf, np.inf)) for axis, x in list(dataset.grid.items())[:2]]
        mask = np.outer(*((low < x) & (x < high) for x, (low, high) in axes))
    else:
        # A normalized convolution, as the grid may have missing samples.
        amplitude = np.abs(dataset.to_grid_array())
        coverage = ndimage.gaussian_filter(np.isfinite(amplitude).astype(float), _SMOOTHING_STD).clip(1e-9)
        amplitude = np.atleast_3d(ndimage.gaussian_filter(np.nan_to_num(amplitude), _SMOOTHING_STD) / coverage).max(2)
        slope = np.hypot(*np.gradient(amplitude))
        mask = amplitude > np.quantile(amplitude, settings.amplitude_quantile)
        mask |= slope > np.quantile(slope, settings.gradient_quantile)
    if settings.decomposed and not 0 < mask.sum() < mask.size:
        raise InputError("the core holds all of the grid or none of it; change model.core, or use model=nodd")
    return mask


def compute_core_weight(settings: DdONNSettings, mask: np.ndarray, window: Grid) -> np.ndarray:
    """The mask itself, or the paper's eq. 1: exp(-λ d), where d is the distance from the core."""
    if settings.fusion == "hard" or not settings.decomposed:
        return mask.astype(float)
    spacings = [np.ptp(x) / (len(x) - 1) for x in list(window.values())[:2]]
    return np.exp(-settings.blend_rate * ndimage.distance_transform_edt(~mask, sampling=spacings))
