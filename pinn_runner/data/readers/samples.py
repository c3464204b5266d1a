"""The samples of one file, and their merging into a sorted dataset, on a grid if possible."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import prod
from unicodedata import normalize

import numpy as np

from pinn_runner.data.dataset import MIN_GRID_FILL, Dataset
from pinn_runner.data.readers.variable import Variable
from pinn_runner.errors import InputError

COORDINATE_RTOL = 1e-12  # relative to the axis range: 0.1 + 0.2 and 0.3 are one grid coordinate


@dataclass(frozen=True)
class Samples:
    """The field of one file. Later stages of the reader fill in the optional attributes."""

    values: np.ndarray  # u if complex, |u|² if real
    sources: dict[Variable, str]  # the role label of each variable, for the summary
    sigma: np.ndarray | None = None
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)  # `shot`, then the axes; each broadcasts
    origins: dict[str, Variable | str] = field(default_factory=dict)  # of the coordinates
    order: tuple[str, ...] = ()  # of the array's axes; none where every sample has its own coordinates
    unused: tuple[str, ...] = ()  # variable names
    units: dict[str, str] = field(default_factory=dict)  # of the coordinates
    notes: tuple[str, ...] = ()  # additional lines of the summary

    @property
    def source(self) -> Variable:
        return next(iter(self.sources))


def merge_samples(files: list[Samples], units: dict[str, str]) -> Dataset:
    """Merge the finite samples of `files`, sorted by shot and then by position."""

    def concatenate_files(arrays: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.broadcast_to(a, f.values.shape).ravel() for a, f in zip(arrays, files, strict=True)])

    entries = {axis: np.concatenate([f.coordinates[axis].ravel() for f in files]) for axis in files[0].coordinates}
    axis_values = {
        axis: (_find_shot_labels if axis == "shot" else _find_axis_values)(entries[axis]) for axis in entries
    }
    indices = {
        axis: concatenate_files(_find_indices(axis_values[axis], file.coordinates[axis]) for file in files)
        for axis in axis_values
    }
    values = concatenate_files(file.values for file in files)
    sigma = None if files[0].sigma is None else concatenate_files(np.asarray(file.sigma) for file in files)
    has_coordinates = np.logical_and.reduce([axis_indices >= 0 for axis_indices in indices.values()])
    valid_indices = np.flatnonzero(has_coordinates & np.isfinite(values) & (sigma is None or np.isfinite(sigma)))
    if not valid_indices.size:
        raise InputError("every sample is missing or not finite.")

    grid = {axis: axis_values[axis] for axis in axis_values if axis != "shot"}
    keys = [axis_indices[valid_indices] for axis_indices in indices.values()]
    is_gridded = int(has_coordinates.sum()) >= MIN_GRID_FILL * prod(map(len, grid.values()))
    flat_indices = np.ravel_multi_index(keys, [*map(len, axis_values.values())]) if is_gridded else keys[0]
    order = np.argsort(flat_indices, kind="stable")
    if not np.diff(flat_indices[order]).all():  # sorting on every key is slow, so it is done only for ties
        is_gridded, order = False, np.lexsort((values[valid_indices].imag, values[valid_indices].real, *keys[::-1]))
    valid_indices = valid_indices[order]
    points = np.stack([grid[axis][indices[axis][valid_indices]] for axis in grid], axis=-1)
    for axis, column in zip(grid, points.T, strict=True):
        if column.min() == column.max():
            raise InputError(f"every sample has {axis} = {column[0]:g}, but {axis} must vary.")
    sigma = None if sigma is None else sigma[valid_indices]
    dataset = Dataset(
        tuple(grid), points, values[valid_indices], grid if is_gridded else None, sigma=sigma, units=units
    )
    if "shot" not in axis_values:
        return dataset
    # Shots without a valid sample are not counted.
    label_indices, shot = np.unique(indices["shot"][valid_indices], return_inverse=True)
    return replace(dataset, shot=shot, shot_labels=axis_values["shot"][label_indices]) if shot.any() else dataset


def _find_shot_labels(entries: np.ndarray) -> np.ndarray:
    """Return the sorted unique `entries`. Labels that differ only in case or punctuation are rejected as typos."""
    if entries.dtype.kind != "U":
        return np.unique(entries[np.isfinite(entries)])
    labels, by_normal_form = np.unique(entries[entries != ""]), dict[str, str]()
    for label in labels.tolist():
        if (other := by_normal_form.setdefault(normalize("NFKC", label).casefold().strip(" .,;"), label)) != label:
            raise InputError(f"shot labels {other!r} and {label!r} differ only in case, punctuation or Unicode form.")
    return labels


def _find_axis_values(coordinates: np.ndarray) -> np.ndarray:
    axis_values = np.unique(coordinates[np.isfinite(coordinates)]) + 0.0  # adding zero turns -0.0 into 0.0
    return axis_values[np.diff(axis_values, prepend=-np.inf) > COORDINATE_RTOL * (axis_values[-1:] - axis_values[:1])]


def _find_indices(axis_values: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the index of the last of `axis_values` at or below each coordinate; -1 for NaN or an empty label."""
    unique_values, inverse = np.unique(np.nan_to_num(coordinates, nan=-np.inf, posinf=-np.inf), return_inverse=True)
    return (axis_values.searchsorted(unique_values, "right").astype(np.int32) - 1)[inverse.reshape(coordinates.shape)]
