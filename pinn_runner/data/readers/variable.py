"""A named array or column, independent of the file format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import parse_header
from pinn_runner.errors import InputError

MAX_SAMPLES = 20_000_000  # after data.crop and data.bin
MAX_LOADED_SAMPLES = 200_000_000  # per file, before data.crop and data.bin: 1.6 GB as float64
COMPLEX_PAIRS = (("real", "imag"), ("r", "i"))  # as MATLAB v7.3 and netCDF store complex numbers


@dataclass(eq=False)
class Variable:
    """Loaded lazily, so that its size is checked first and unused variables are never read."""

    name: str
    stored_shape: tuple[int, ...]
    stored_dtype: np.dtype | type
    load: Callable[[], np.ndarray]
    units: str = ""
    stored_dimensions: tuple[str, ...] = ()  # the file's name for each array axis, where it has them
    load_limit: int | None = None  # from `get_load_limit`

    def __post_init__(self) -> None:
        self.shape = tuple(length for length in self.stored_shape if length != 1)
        self.dimensions = tuple(d for d, n in zip(self.stored_dimensions, self.stored_shape, strict=False) if n != 1)
        self.header, self.dtype = parse_header(self.name, self.units), np.dtype(self.stored_dtype)
        self.is_numeric = self.dtype.kind in "iufc"

    def split_fields(self) -> list["Variable"]:
        """Return one variable for each field of a record array, or else `[self]`."""
        load, fields = self.load, self.dtype.names or ()

        def select_field(field: str) -> Variable:
            return replace(
                self, name=f"{self.name}/{field}", stored_dtype=self.dtype[field], load=lambda: load()[field]
            )

        if fields in COMPLEX_PAIRS:
            real, imaginary = fields
            return [replace(self, stored_dtype=complex, load=lambda: (pairs := load())[real] + 1j * pairs[imaginary])]
        return [part for field in fields for part in select_field(field).split_fields()] or [self]

    @cached_property
    def values(self) -> np.ndarray:
        check_size(prod(self.shape), repr(self.name), self.load_limit)
        array = self.load().reshape(self.shape)
        return array.astype({"c": complex, "U": str, "S": str, "O": str}.get(array.dtype.kind, float), copy=False)

    def get_real_values(self, purpose: str, reference: "Variable | None" = None) -> np.ndarray:
        """Return the values, which must be real, transposed to the dimension order of `reference`."""
        if np.iscomplexobj(self.values):
            raise InputError(f"{self} is complex, so it cannot be {purpose}.")
        if reference and len(set(self.dimensions)) > 1 and sorted(self.dimensions) == sorted(reference.dimensions):
            return self.values.transpose([self.dimensions.index(name) for name in reference.dimensions])
        return self.values

    def get_aligned_values(self, other: "Variable", purpose: str) -> np.ndarray:
        """Return real values with the shape and dimension order of `other`."""
        if (values := self.get_real_values(purpose, reference=other)).shape != other.shape:
            raise InputError(f"{other} and {self} differ in shape, so the second cannot be {purpose}.")
        return values

    def __str__(self) -> str:
        return f"{self.name!r} ({format_shape(self.shape) or 1})"


def decode_text(content: bytes) -> str:
    from charset_normalizer import from_bytes

    # Numeric data give the language heuristics no signal. These options disable them: the first valid encoding wins.
    options: dict = {"threshold": 100, "language_threshold": 2, "steps": 1, "chunk_size": 1}
    return str(from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], **options).best() or "")


def is_monotonic(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def format_shape(shape: Iterable[int]) -> str:
    return " × ".join(map(str, shape))


def format_variables(variables: list[Variable], max_count: int = 20) -> str:
    return ", ".join(map(str, variables[:max_count])) + (", …" if len(variables) > max_count else "")


def get_load_limit(config: DataConfig) -> int:
    """Return the largest sample count of a file that `config.crop` and `config.bin` could reduce to MAX_SAMPLES."""
    is_cropped = any(vars(config.crop).values())
    return MAX_LOADED_SAMPLES if is_cropped else min(MAX_LOADED_SAMPLES, MAX_SAMPLES * (config.bin or 1) ** 2)


def check_size(sample_count: int, subject: str, limit: int | None = None) -> None:
    if sample_count > (limit := limit or MAX_SAMPLES):
        hint = (
            "Split it into a series of files" if limit == MAX_LOADED_SAMPLES else "Reduce it with data.crop or data.bin"
        )
        raise InputError(f"{subject} has at least {sample_count:,} samples, over the limit of {limit:,}. {hint}.")


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Convert any exception to an InputError prefixed with `source`. Each library has its own exception types."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):  # samples that are not finite are dropped and counted
            yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except Exception as error:
        reason = str(error).strip()
        raise InputError(f"{source}: cannot be read; it may be corrupt or in another format ({reason}).") from error
