"""The entry point: from the `data` settings to a dataset and a summary of what was read."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.dataset import Dataset
from pinn_runner.data.readers.coordinates import Axes, assign_coordinates
from pinn_runner.data.readers.field import read_field
from pinn_runner.data.readers.formats import read_variables
from pinn_runner.data.readers.images import Image
from pinn_runner.data.readers.preprocessing import Preprocessor
from pinn_runner.data.readers.samples import Samples, merge_samples
from pinn_runner.data.readers.series import find_series
from pinn_runner.data.readers.variable import Variable, check_size, format_shape, prefix_errors
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import Domain


@dataclass(frozen=True)
class ReadResult:
    dataset: Dataset
    description: str


def read_dataset(config: DataConfig, axes: Axes | None, domain: Domain | None = None) -> ReadResult:
    """Read `config.path` onto the equation's `axes`, or onto the file's axes if `axes` is None.

    `domain` is a benchmark's domain: a matrix without coordinates then spans it, with its axes in reverse order.
    """
    if not config.path:
        raise InputError("No file to read: set data.path=FILE.")
    preprocessor = Preprocessor(config, has_equation=axes is not None)
    files = _read_files(config, preprocessor, axes, domain)
    # The clipping level is known only after the last file, but must be applied before binning: read again.
    if (level := preprocessor.saturation.detect_level()) is not None:
        result = read_dataset(replace(config, saturation=level), axes, domain)
        note = f"saturation detected from the histogram at {level:g}; set data.saturation to override"
        return replace(result, description=f"{result.description}\n  {note}")
    with prefix_errors(config.path):
        if not (sample_count := sum(file.values.size for file in files)):
            raise InputError("no sample lies within data.crop.")
        dataset = merge_samples([file for file in files if file.values.size], files[0].units)
    return ReadResult(dataset, _format_summary(dataset, files, preprocessor, sample_count - len(dataset)))


def _read_files(
    config: DataConfig, preprocessor: Preprocessor, axes: Axes | None, domain: Domain | None
) -> list[Samples]:
    """Read and preprocess each file of the series, and check that it is consistent with the first."""
    found = find_series(config)
    series = found["path"]
    selected_count = sum(_is_within_crop(path_coordinates, config) for path_coordinates in series.values())
    files: list[Samples] = []
    for path, imag_path in zip_longest(series, found.get("imag_path", ())):
        with prefix_errors(path):
            if imag_path and any(map(imag_path.samefile, series)):
                raise InputError("data.path and data.imag_path are the same file.")
            field, roles = read_field(read_variables(path, config), config, imag_path)
            samples = preprocessor.process_samples(assign_coordinates(field, roles, config, axes, domain, series[path]))
            expected, current = _get_properties(files[0] if files else samples), _get_properties(samples)
            if name := next((name for name in current if current[name] != expected[name]), None):
                raise InputError(
                    f"its {name} is {current[name]}, but that of {next(iter(series))} is {expected[name]}."
                )
            if isinstance(samples.source, Image):  # all frames have one size, so the first predicts the total
                check_size(samples.values.size * selected_count, "the series")
            # A variable caches its unreduced values. Only those of the first file are needed, for the summary.
            files.append(replace(samples, sources={}, origins={}) if files else samples)
            check_size(sum(file.values.size for file in files), "the series")
    return files


def _is_within_crop(path_coordinates: dict[str, float], config: DataConfig) -> bool:
    ranges = ((number, getattr(config.crop, name, None)) for name, number in path_coordinates.items())
    return all(not bounds or min(bounds) <= number <= max(bounds) for number, bounds in ranges)


def _get_properties(samples: Samples) -> dict[str, str]:
    """Return the properties that must be equal in all files of a series."""
    has_coordinates = all(isinstance(samples.origins[axis], Variable) for axis in samples.order)
    quantity = "u" if np.iscomplexobj(samples.values) else "|u|²"
    return {
        "size": "variable" if has_coordinates else format_shape(samples.source.shape[-2:]),
        "pixel type": samples.source.dtype.name if isinstance(samples.source, Image) else "",
        "content": quantity if samples.sigma is None else f"{quantity} and sigma",
        "axis list": ", ".join(f"{axis} {samples.units.get(axis, '')}".strip() for axis in samples.coordinates),
    }


def _format_summary(dataset: Dataset, files: list[Samples], preprocessor: Preprocessor, dropped_count: int) -> str:
    config, first, saturated_count = preprocessor.config, files[0], preprocessor.saturation.masked_count
    paths = " and ".join(filter(None, (config.path, config.imag_path)))
    sources = ", ".join(f"{role} from {variable.name!r}" for variable, role in first.sources.items())
    order = f"as [{', '.join(first.order)}]" if first.order else "samples with their own coordinates"
    steps = [f"data.{key}" for key in preprocessor.frames] + ([f"data.bin={config.bin}"] if config.bin else [])
    origins = {axis: repr(o.name) if isinstance(o, Variable) else o for axis, o in first.origins.items()}
    ranges = [
        f"{axis} from {origins[axis]}: {low:g} to {high:g} {dataset.units.get(axis, '')}".rstrip()
        for axis, (low, high) in dataset.domain.items()
    ]
    shape = format_shape(map(len, (dataset.grid or {}).values()))
    sampling = f"on a {shape} grid in ({', '.join(dataset.axes)})" if dataset.grid else "at scattered points"
    unused = dict.fromkeys(repr(name) for file in files for name in file.unused)
    lines = [
        f"Read {paths}" + (f" ({len(files)} files)" if len(files) > 1 else ""),
        f"{sources}: {format_shape(first.source.shape)} {order}" + (f", after {' and '.join(steps)}" if steps else ""),
        "; ".join(ranges + ([f"{dataset.shot_count} shots from {origins['shot']}"] if dataset.shot_count > 1 else [])),
        *dict.fromkeys(note for file in files for note in file.notes),
        f"{len(dataset):,} samples {sampling}; {dropped_count:,} dropped as missing or not finite",
        f"{saturated_count:,} saturated pixels count as missing" if saturated_count else "",
        f"not used: {', '.join(unused)}" if unused else "",
    ]
    return "\n  ".join(filter(None, lines))
