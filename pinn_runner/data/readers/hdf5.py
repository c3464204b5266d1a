"""HDF5 files, including MATLAB v7.3."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import parse_header
from pinn_runner.data.readers.roles import matches_key
from pinn_runner.data.readers.variable import Variable, decode_text
from pinn_runner.errors import InputError

MATLAB_NUMERIC_CLASSES = ("double", "single", "int", "uint")
COMPLEX_DIMENSIONS = ("ri", "complex", "_pfnc_complex")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")


def has_complex_dimension(shape: Sequence[int], dimensions: Sequence[str]) -> bool:
    return shape[-1:] == (2,) and dimensions[-1].lower() in COMPLEX_DIMENSIONS


def read_hdf5(path: Path, config: DataConfig, is_column_major: bool = False) -> Iterator[Variable]:
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"HDF5 and MATLAB v7.3 files require h5py, which cannot be imported ({error}). Install it with "
            "`pip install h5py`. If it has no build for this Python version, use Python 3.14."
        ) from None

    def is_configured(name: str) -> bool:
        return any(matches_key(name, str(key)) for key in config.keys.values())

    def walk_group(group: h5py.Group, prefix: str, ancestors: list[h5py.Group]) -> Iterator[tuple[str, h5py.Dataset]]:
        """Unlike `visititems`, follow soft and external links. MATLAB's internal groups start with #."""
        for key, item in group.items():
            if item is None and (parse_header(key).role or is_configured(prefix + key)):
                raise InputError(f"the target of the link {prefix + key!r} is missing: {group.get(key, getlink=True)}.")
            if isinstance(item, h5py.Group) and item not in ancestors and not key.startswith("#"):
                yield from walk_group(item, f"{prefix}{key}/", [*ancestors, item])
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                yield prefix + key, item

    def load_values(name: str, is_complex: bool) -> np.ndarray:
        with h5py.File(path) as file:
            values = _decode_dataset(file[name])
        values = values[..., 0] + 1j * values[..., 1] if is_complex else values
        return values.T if is_column_major else values

    with h5py.File(path) as file:
        # Links to one dataset are one variable for each role; a name in data.keys takes precedence.
        links = sorted(walk_group(file, "", [file]), key=lambda link: not is_configured(link[0]))
        unique_links: dict[object, tuple[str, h5py.Dataset]] = {}
        for name, item in links:
            unique_links.setdefault((item, parse_header(name).role), (name, item))
        for name, item in unique_links.values():
            if _get_text_attribute(item, "NAME").startswith("This is a netCDF dimension"):  # it has no values
                continue
            # MATLAB stores text and empty arrays as numbers too.
            is_numeric = (_get_text_attribute(item, "MATLAB_class") or "double").startswith(MATLAB_NUMERIC_CLASSES)
            dtype = item.dtype if is_numeric and "MATLAB_empty" not in item.attrs else object
            dimensions = tuple(axis[0].name.lstrip("/") if len(axis) else axis.label for axis in item.dims)
            is_complex = has_complex_dimension(item.shape, dimensions)
            shape = item.shape[::-1] if is_column_major else item.shape[:-1] if is_complex else item.shape
            load, units = partial(load_values, name, is_complex), _get_text_attribute(item, "units")
            yield Variable(name, shape, complex if is_complex else dtype, load, units, dimensions)


def _get_text_attribute(dataset: Any, name: str) -> str:
    parts = [part for part in np.ravel(dataset.attrs.get(name, [])) if isinstance(part, bytes | str)]
    return decode_text(b"".join(p if isinstance(p, bytes) else p.encode(errors="surrogateescape") for p in parts))


def _decode_dataset(dataset: Any) -> np.ndarray:
    """Return the values, unpacked by the CF conventions, with NaN for missing cells."""
    import xarray

    stored, is_missing = np.asarray(dataset[()]), ~_find_written_cells(dataset)
    if stored.dtype.kind not in "iufc":
        if is_missing.any():
            raise InputError(f"{is_missing.sum():,} cells of the non-numeric dataset {dataset.name!r} are unwritten.")
        return stored
    # HDF5's default fill value, 0, is also a valid sample.
    fill_values = [
        dataset.fillvalue or np.nan,
        *(dataset.attrs.get(key, np.nan) for key in ("_FillValue", "missing_value")),
    ]
    if stored.dtype.kind == "c" and "_NCProperties" in dataset.file.attrs and "_FillValue" not in dataset.attrs:
        fill_values.append(0)  # netCDF's fill value for a compound type
    is_missing |= np.isin(stored, np.hstack(fill_values))
    low, high = dataset.attrs.get(
        "valid_range", [dataset.attrs.get("valid_min", -np.inf), dataset.attrs.get("valid_max", np.inf)]
    )
    is_missing |= (stored.real < low) | (stored.real > high)
    packing = {key: np.ravel(dataset.attrs[key])[0] for key in PACKING_ATTRIBUTES if key in dataset.attrs}
    packing |= {"_Unsigned": "true"} if _get_text_attribute(dataset, "_Unsigned") == "true" else {}
    decoded = xarray.decode_cf(xarray.Dataset({"values": ("cell", stored.ravel(), packing)}))["values"].to_numpy()
    return np.where(is_missing, np.nan, decoded.reshape(stored.shape))


def _find_written_cells(dataset: Any) -> np.ndarray:
    """Return a mask of the cells with storage. HDF5 silently returns the fill value for the others."""
    import h5py

    is_written = np.full(
        dataset.shape, not (dataset.chunks or dataset.is_virtual) and dataset.id.get_storage_size() > 0
    )

    def mark_block(start: Sequence[int], stop: Sequence[int]) -> None:
        is_written[*map(slice, start, stop)] = True

    if dataset.chunks:
        dataset.id.chunk_iter(lambda chunk: mark_block(chunk.chunk_offset, np.add(chunk.chunk_offset, dataset.chunks)))
    for source in dataset.virtual_sources() if dataset.is_virtual else []:
        path = Path(dataset.file.filename)
        path = path if source.file_name == "." else path.parent / source.file_name
        if not path.is_file():
            raise InputError(f"the source file {path} of the virtual dataset {dataset.name!r} is missing.")
        with h5py.File(path) as file:
            if source.dset_name not in file:
                raise InputError(f"the source {source.dset_name!r} of {dataset.name!r} is missing from {path}.")
        first, last = source.vspace.get_select_bounds()
        mark_block(first, np.add(last, 1))
    return is_written
