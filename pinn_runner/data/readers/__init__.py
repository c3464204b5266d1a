"""Readers for the user's data files. Each format's library is imported on first use."""

from pinn_runner.data.readers.arrays import to_arrays
from pinn_runner.data.readers.reader import read_dataset
from pinn_runner.data.readers.series import list_data_files

__all__ = ["to_arrays", "list_data_files", "read_dataset"]
