"""Dispatch on the file extension, and the NumPy, MATLAB and netCDF readers, which list variables from headers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.hdf5 import MATLAB_NUMERIC_CLASSES, has_complex_dimension, read_hdf5
from pinn_runner.data.readers.images import IMAGE_READERS
from pinn_runner.data.readers.text import read_text
from pinn_runner.data.readers.variable import Variable, check_size, get_load_limit
from pinn_runner.errors import InputError


def read_variables(path: Path, config: DataConfig) -> list[Variable]:
    if not path.stat().st_size:
        raise InputError("the file is empty.")
    readers: dict[str, Callable[[Path], Iterator[Variable]]] = {
        ".npy": lambda path: _read_npy("array", lambda: path.open("rb")),
        ".npz": _read_npz,
        ".mat": partial(_read_mat, config=config),
        **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), partial(read_hdf5, config=config)),
        **dict.fromkeys((".nc", ".nc4", ".cdf"), _read_netcdf),
        **{suffix: partial(read, config=config) for suffix, read in IMAGE_READERS.items()},
    }
    read = readers.get(path.suffix.lower(), partial(read_text, config=config))
    variables = [replace(part, load_limit=get_load_limit(config)) for v in read(path) for part in v.split_fields()]
    if not any(variable.is_numeric for variable in variables):
        raise InputError("found no numeric arrays. Pickled objects, cell arrays and sparse matrices are never loaded.")
    return variables


def _read_npy(name: str, open_stream: Callable[[], IO[bytes]]) -> Iterator[Variable]:
    def load() -> np.ndarray:
        with open_stream() as stream:
            return np.load(stream)

    with open_stream() as stream:
        npy, version = np.lib.format, np.lib.format.read_magic(stream)
        shape, _, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(stream)
    if version == (3, 0):  # field names are in UTF-8, which only a full load decodes
        check_size(prod(shape), "the array")
        dtype = load().dtype
    yield Variable(name, shape, object if dtype.hasobject else dtype, load)


def _read_npz(path: Path) -> Iterator[Variable]:
    """The string arrays NAME.units and NAME.dimensions are the metadata of the array NAME."""
    archive = ZipFile(path)  # closed with the last variable that refers to it
    members = (_read_npy(name.removesuffix(".npy"), partial(archive.open, name)) for name in archive.namelist())
    arrays = {array.name: array for member in members for array in member}

    def load_strings(name: str) -> tuple[str, ...]:
        return tuple(map(str, arrays[name].load().ravel())) if name in arrays else ()

    for name, array in arrays.items():
        if not name.endswith((".units", ".dimensions")):
            units, dimensions = "".join(load_strings(f"{name}.units")), load_strings(f"{name}.dimensions")
            yield replace(array, units=units, stored_dimensions=dimensions)


def _read_mat(path: Path, config: DataConfig) -> Iterator[Variable]:
    from scipy.io import matlab

    def load(source: Any, name: str) -> Any:
        return matlab.loadmat(source, variable_names=[name], simplify_cells=True)[name]

    def flatten_struct(name: str, content: Any) -> list[Variable]:
        if isinstance(content, dict):
            return [part for field, value in content.items() for part in flatten_struct(f"{name}/{field}", value)]
        array = np.asarray(content, object if isinstance(content, list) else None)
        return [Variable(name, array.shape, array.dtype, array.view)]

    version, _ = matlab.matfile_version(str(path))
    if version == 2:
        yield from read_hdf5(path, config, is_column_major=True)
        return
    with path.open("rb") as stream:
        parts = matlab.varmats_from_mat(stream) if version == 1 else [("all", path)]
    for _, source in parts:
        try:
            headers = matlab.whosmat(source)
        except TypeError:  # a MATLAB object, such as a string, has no shape in its header
            continue
        for name, shape, kind in (header for header in headers if header[0] != "__function_workspace__"):
            dtype, content = float if kind.startswith(MATLAB_NUMERIC_CLASSES) else object, partial(load, source, name)
            yield from flatten_struct(name, content()) if kind == "struct" else [Variable(name, shape, dtype, content)]


def _read_netcdf(path: Path) -> Iterator[Variable]:
    import netCDF4

    with netCDF4.Dataset(path) as file:
        groups: list[Any] = [file]
        for group in groups:
            groups += group.groups.values()
            for item in group.variables.values():
                name = f"{group.path}/{item.name}".lstrip("/")
                rank = item.ndim - 1 if has_complex_dimension(item.shape, item.dimensions) else item.ndim
                # netCDF4 generates a "phony_dim" name for each unnamed HDF5 dimension.
                dimensions = () if "phony_dim" in "".join(item.dimensions) else item.dimensions[:rank]
                load, units = partial(_load_netcdf_values, path, name), str(getattr(item, "units", ""))
                yield Variable(name, item.shape[:rank], item.dtype, load, units, dimensions)


def _load_netcdf_values(path: Path, name: str) -> np.ndarray:
    """Return unpacked values with NaN for missing cells, which netCDF4's `auto_complex` would leave unmasked."""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        item, array = file[name], file[name][...]
        if array.dtype.names:  # a compound that was never written is all zeros
            array[array == getattr(item, "_FillValue", np.zeros((), array.dtype))] = np.nan
        elif array.dtype.kind in "iuf":
            array = np.ma.filled(array.astype(float), np.nan)
        return array[..., 0] + 1j * array[..., 1] if has_complex_dimension(item.shape, item.dimensions) else array
