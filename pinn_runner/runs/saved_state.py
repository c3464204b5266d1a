"""`equation.state`: the stationary state of an earlier run, as a formula."""

from pathlib import Path

from pinn_runner.config.schema import Config
from pinn_runner.equations.formula import Call, Formula
from pinn_runner.errors import InputError
from pinn_runner.numerics.series import FourierSeries
from pinn_runner.storage.records import Record


def get_state_directory(config: Config) -> Path | None:
    return Path(config.equation.state).expanduser() if config.equation.state else None


def get_state_file(config: Config) -> Path | None:
    """The file that holds the state's Fourier modes."""
    return directory / "reference.npz" if (directory := get_state_directory(config)) else None


def load_state(config: Config) -> Formula | None:
    """It is zero beyond the domain of its run."""
    if (directory := get_state_directory(config)) is None:
        return None
    record = Record(directory)
    if record.status != "finished" or record.info["problem"] != "stationary":
        raise InputError(f"equation.state: {directory} is not the directory of a finished run of task=stationary")
    domain = record.info["domain"]
    return Call("series", tuple(domain), FourierSeries(record.reference["modes"], list(domain.values()), True))
