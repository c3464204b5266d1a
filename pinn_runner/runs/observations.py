"""The observations of a run: read from files or generated, under the configured observation operator and noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pinn_runner.config.schema import Config
from pinn_runner.data.dataset import Dataset
from pinn_runner.data.readers import read_dataset
from pinn_runner.data.readers.samples import Samples, merge_samples
from pinn_runner.data.synthetic import InstrumentSimulator, add_noise
from pinn_runner.errors import IncompatibleError, InputError
from pinn_runner.numerics.grids import Domain, build_grid_points
from pinn_runner.observations.operators import FIELD, OPERATORS
from pinn_runner.runs.checks import has_user_data, list_imperfection_keys
from pinn_runner.runs.resolve import get_grid_sizes

COORDINATE_TOLERANCE = 1e-6  # relative to an axis's range; a file may store its coordinates in single precision
_MIN_SAMPLE_COUNT = 30


def read_observations(config: Config, axes: tuple[str, ...] | None, domain: Domain) -> tuple[Dataset, str]:
    """The samples, and a summary of the files."""
    result = read_dataset(config.data, axes, domain or None)
    dataset, lines = _remove_duplicates(result.dataset), [result.description]
    if duplicate_count := len(result.dataset) - len(dataset):
        remaining = f"{len(dataset):,} on a grid" if dataset.grid else f"{len(dataset):,}"
        lines.append(f"{duplicate_count:,} samples are exact copies of others and count once, which leaves {remaining}")
    if not dataset.has_phase and config.measurement.name == "field":
        raise IncompatibleError(f"measurement=field needs a phase, and {config.data.path} holds intensities")
    if not dataset.has_phase and config.measurement.frame_phase is True:
        raise IncompatibleError("measurement.frame_phase would have no effect: an intensity has no phase")
    if dataset.has_phase and config.measurement.name == "intensity":
        dataset = dataset.to_intensity()
        lines.append("measurement=intensity: the phase is discarded")
    return dataset, "\n  ".join(lines)


def _remove_duplicates(dataset: Dataset) -> Dataset:
    """A sample that is stored twice is not an independent measurement, and would halve the estimated variance."""
    if dataset.grid is not None:
        return dataset
    shot = [] if dataset.shot is None else [dataset.shot]
    rows = np.column_stack([dataset.points, dataset.values.real, dataset.values.imag, *shot])
    unique = dataset.select_samples(np.unique(rows, axis=0, return_index=True)[1])
    if len(unique) == len(dataset):
        return dataset
    coordinates = dict(zip(unique.axes, unique.points.T, strict=True))
    if unique.shot is not None:
        coordinates["shot"] = unique.shot
    merged = merge_samples([Samples(unique.values, {}, unique.sigma, coordinates)], unique.units)
    return replace(merged, shot_labels=unique.shot_labels)


def generate_observations(
    config: Config, domain: Domain, evaluate_field: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> Dataset:
    """Without noise. `evaluate_field` maps [points, axes] to [points, shots]."""
    grid, operator = None, OPERATORS.get(config.measurement.name, FIELD)
    if config.data.samples is not None:
        low, high = np.array(list(domain.values())).T
        points = rng.uniform(low, high, (config.data.samples, len(domain)))
        values = operator.apply(evaluate_field(points).T.ravel())
    else:
        grid = {axis: np.linspace(*domain[axis], size) for axis, size in get_grid_sizes(config, tuple(domain)).items()}
        points = build_grid_points(grid)
        values = InstrumentSimulator(config.noise, grid, config.seed).simulate_samples(
            evaluate_field, operator is FIELD
        )
    shot_count = len(values) // len(points)
    shot = np.arange(shot_count).repeat(len(points)) if shot_count > 1 else None
    return Dataset(tuple(domain), np.tile(points, (shot_count, 1)), values, grid, shot)


def add_synthetic_noise(config: Config, clean: Dataset, rng: np.random.Generator) -> Dataset:
    scale = config.noise.scale or (None if has_user_data(config) else config.equation.noise_scale) or clean.rms
    arguments = clean.values, str(config.noise.kind), config.noise.level, scale, rng
    if not (clean.grid and list_imperfection_keys(config)):
        return replace(clean, values=add_noise(*arguments))
    instrument = InstrumentSimulator(config.noise, clean.grid, config.seed)
    return replace(clean, values=instrument.add_outliers(add_noise(*arguments, instrument.correlate_noise)))


def check_observations(dataset: Dataset, domain: Domain) -> None:
    """`domain` is `equation.domain`, or empty for the user's data."""
    if not np.isfinite(dataset.values).all():
        raise InputError("equation.solution is not finite everywhere on the domain with these coefficients")
    if len(dataset) < _MIN_SAMPLE_COUNT:
        raise InputError(f"there are {len(dataset)} observations; a fit needs at least {_MIN_SAMPLE_COUNT}")
    if dataset.rms == 0:
        raise InputError("u is zero at every observation, so there is nothing to fit")
    for axis, (low, high) in dataset.domain.items():
        if low == high:
            raise InputError(f"every observation has {axis} = {low}; a fit needs a range of {axis}")
        margin = COORDINATE_TOLERANCE * (high - low)
        if domain and (low < domain[axis][0] - margin or high > domain[axis][1] + margin):
            raise InputError(f"the file's {axis} spans [{low}, {high}], outside equation.domain.{axis}")


def check_interior_samples(dataset: Dataset) -> None:
    """Validation on such samples says nothing of the interior, where a fit can then be wrong at a tiny loss."""
    low, high = np.array(list(dataset.domain.values())).T
    is_on_face = np.column_stack([dataset.points == low, dataset.points[:, :-1] == high[:-1]]).any(1)
    if is_on_face.all():
        raise InputError(
            f"every sample lies at the first {dataset.axes[-1]} or on the boundary, as in a forward problem: "
            "use task=forward with equation.initial and equation.boundary_values"
        )
