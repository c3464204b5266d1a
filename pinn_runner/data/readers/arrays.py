"""Conversion of in-memory arrays, DataFrames and xarray objects to arrays that an .npz file can store."""

from typing import Any

import numpy as np

from pinn_runner.errors import InputError


def to_arrays(data: Any) -> dict[str, np.ndarray]:
    """Convert a mapping, DataFrame or xarray object. Metadata become the arrays NAME.units and NAME.dimensions."""
    if hasattr(data, "to_dataset"):
        data = data.to_dataset(name=data.name or "array")
    if hasattr(data, "data_vars"):
        variables = data.variables
        data = {name: variable.values for name, variable in variables.items()}
        data |= {f"{name}.dimensions": list(map(str, variable.dims)) for name, variable in variables.items()}
        data |= {f"{name}.units": v.attrs["units"] for name, v in variables.items() if "units" in v.attrs}
    elif hasattr(data, "columns") and hasattr(data, "reset_index"):
        levels = [name for name in data.index.names if name and name not in data.columns]
        data = data.reset_index(levels) if levels else data
        if data.columns.has_duplicates:
            raise InputError("the table has two columns of the same name.")
    if not hasattr(data, "items"):
        raise InputError(
            f"the data must be a mapping of arrays, a DataFrame or from xarray, not {type(data).__name__}."
        )
    # `file` is a parameter of np.savez.
    return {"file_" if name == "file" else str(name): _convert_array(name, values) for name, values in data.items()}


def _convert_array(name: object, values: Any) -> np.ndarray:
    """Return a numeric array with NaN for missing `values`, or else a string array; never an object array."""
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise InputError(f"{name!r} is not an array ({error}).") from None
    if np.ma.isMaskedArray(array):
        return np.where(np.ma.getmaskarray(array), np.nan, array)
    if array.dtype != object:
        return array
    import pandas as pd

    is_missing = pd.isna(array)
    if all(isinstance(entry, int | float | complex | np.number) for entry in array[~is_missing]):
        return np.array(np.where(is_missing, np.nan, array).tolist())
    return np.where(is_missing, "", array).astype(str)
