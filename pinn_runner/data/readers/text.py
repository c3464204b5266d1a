"""CSV, TSV and plain text: a table with named columns, or one matrix."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import parse_header
from pinn_runner.data.readers.roles import get_configured_keys, matches_key
from pinn_runner.data.readers.text_layout import (
    COMMENT,
    MISSING,
    Layout,
    find_layout,
    is_shot_name,
    parse_number,
    split_cells,
)
from pinn_runner.data.readers.variable import Variable, check_size, decode_text, get_load_limit, is_monotonic
from pinn_runner.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

HEAD_LINES, HEAD_CHARACTERS = 300, 100_000  # the prefix used to infer the layout; it must extend past the title
MAX_BYTES = 2_000_000_000  # parsing keeps several copies of the text in memory
MAX_TABLE_COLUMNS = 5  # x, y, t, re, im: headerless data this narrow are more likely a table than a matrix
# A comment, a row of totals, or a line with no digit. The last may not open or close a quoted cell.
NON_DATA_LINE = re.compile(rf'\n(?:{COMMENT}.*|("?(?i:totals?)\b.*)|((?:[^\d\n"]|"[^\d\n"]*")++)(?=\n))')
GROUPED_INTEGER = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
FORTRAN_COMPLEX = re.compile(r"\( *([-+]?[\d.][-+\d.eEdD]*) *, *\+?(-?[\d.][-+\d.eEdD]*) *\)")


def read_text(path: Path, config: DataConfig) -> Iterator[Variable]:
    """Without a header, `data.keys` may select columns by number, and `data.axes` declares a narrow matrix."""
    keys = get_configured_keys(config)

    def is_expected(name: str) -> bool:
        return parse_header(name).partial_role is not None or any(matches_key(name, key) for key in keys.values())

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the file is over the size limit for text, {MAX_BYTES:,} bytes. Save it as .npz or HDF5.")
    content = path.read_bytes()
    line_count = content.count(b"\n")  # much faster than decoding and parsing
    check_size(line_count - HEAD_LINES, "the file", get_load_limit(config))
    if not (text := decode_text(content)):
        raise InputError("the file is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
    if any("." in pair[0] for pair in FORTRAN_COMPLEX.finditer(text, 0, HEAD_CHARACTERS)):
        text = FORTRAN_COMPLEX.sub(r"\1+\2j", text)
    head = re.match(rf"(?s:.{{0,{HEAD_CHARACTERS}}})(.*\n){{0,3}}", text)
    layout = find_layout((head[0] if head else "").split("\n")[:HEAD_LINES], is_expected)
    is_numbered = any(key.isdigit() for key in keys.values())
    names = layout.names or [str(column + 1) for column in range(layout.width) if is_numbered]
    if not names and layout.width <= MAX_TABLE_COLUMNS and config.axes is None:
        raise InputError(
            f"its {layout.width} columns have no header. Add one such as x,t,re,im, or number them, as in "
            "data.keys.x=1 data.keys.t=2 data.keys.re=3 data.keys.im=4. If it is a matrix, set data.axes."
        )
    check_size(0 if names else (line_count - layout.start) * layout.width, "the file", get_load_limit(config))
    rows = DataRows(text, layout, is_table=bool(names))
    if not names:
        _reject_labeled_matrix(matrix := rows.parse_matrix())
        yield Variable("matrix", matrix.shape, matrix.dtype, matrix.view)
    for column, (name, units) in enumerate(zip_longest(names, layout.units, fillvalue="")):
        is_shot = matches_key(name, keys["shot"]) if "shot" in keys else is_shot_name(name)
        if name:
            yield Variable(name, (len(rows.table),), float, partial(rows.parse_column, column, is_shot), units)


class DataRows:
    """The data lines. Other lines are cleared, not removed, so that line numbers stay valid."""

    def __init__(self, text: str, layout: Layout, is_table: bool) -> None:
        self.layout, self.is_table = layout, is_table
        text = "\n" * (layout.start + 1) + text.split("\n", layout.start)[-1]
        text = re.sub(rf"\n{re.escape(layout.header)}(?=\n)", "\n", text) if layout.header else text
        self.content = NON_DATA_LINE.sub(self._clear_line, text).encode()[1:]
        if layout.decimal.encode() in self.content:
            self._reject_digit_grouping()

    def _reject_digit_grouping(self) -> None:
        """Reject a file in which every number with a decimal mark could be an integer with a thousands separator."""
        mark, separator, example = self.layout.decimal, self.layout.separator, ""
        for line_number, line in enumerate(map(bytes.decode, io.BytesIO(self.content)), 1):
            for cell in split_cells(line, separator) if mark in line else []:
                if mark in cell and GROUPED_INTEGER.fullmatch(cell):
                    example = example or f"line {line_number}: {cell!r}"
                elif mark in cell and parse_number(cell, mark) is not None:
                    return
        # A point is a decimal mark, unless it is absent from some rows and a three-digit integer occurs, as in 900.
        if example and (mark == "," or self._has_optional_points()):
            raise InputError(
                f"{example} is ambiguous: {mark!r} may be a thousands separator or a decimal mark. Save the file "
                "without thousands separators, and with a number of decimals other than three."
            )

    def _has_optional_points(self) -> bool:
        point_counts = {line.count(b".") for line in self.content.split(b"\n") if line}
        return len(point_counts) > 1 and bool(re.search(rb"(?<![\d.])\d{3}(?![\d.])", self.content))

    def _clear_line(self, match: re.Match[str]) -> str:
        cells = split_cells(match[0][1:], self.layout.separator) if match[1] or match[2] else []
        is_empty_row = len(cells) > 1 and not any(cells) and not self.is_table
        if match[1] or (is_empty_row and re.compile(r"\d").search(match.string, match.end())):
            line = match.string.count("\n", 0, match.start() + 1)
            gap = "an empty row in a matrix. Delete it, or fill it with NaN"
            raise InputError(f"line {line} is {'a row of totals. Delete it' if match[1] else gap}.")
        is_matrix_row = not self.is_table and any(cells) and len(cells) >= self.layout.width
        return match[0] if is_matrix_row or "nan" in map(str.lower, cells) else "\n"

    @cached_property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            table = pd.read_csv(
                io.BytesIO(self.content),
                sep=self.layout.separator.replace(" ", r"\s+"),
                names=range(self.layout.max_cell_count + 1),  # one extra column for a trailing separator
                decimal=self.layout.decimal,
                skipinitialspace=True,
                na_values=list(MISSING),
            )
        if table.empty:
            raise InputError("found no rows of numbers.")
        # With whitespace separators a missing cell shifts the others, so unused columns are required too.
        self._require_column(table, self.layout.width - 1 if self.layout.separator == " " else 0)
        self._reject_row_lengths(table.iloc[:, self.layout.width :].notna().any(axis=1).to_numpy())
        return table

    @cached_property
    def _row_metadata(self) -> np.ndarray:
        """The line number and cell count of each row, which pandas does not keep."""
        lines, separator = self.content.decode().split("\n"), self.layout.separator
        lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return np.array([n for cells in reader if cells for n in (reader.line_num, len(cells))]).reshape(-1, 2)

    def _reject_row_lengths(self, is_invalid: np.ndarray) -> None:
        if is_invalid.any():
            line, cells = self._row_metadata[is_invalid.argmax()]
            raise InputError(f"line {line} has {cells} values where {self.layout.width} are expected.")

    def _require_column(self, table: "pd.DataFrame", column: int) -> None:
        if table[column].hasnans:
            self._reject_row_lengths(self._row_metadata[:, 1] <= column)

    def parse_matrix(self) -> np.ndarray:
        with suppress(ValueError):
            return _parse_numbers_fast(self.content.decode(), self.layout.separator, self.layout.decimal)
        return np.stack([self.parse_column(column) for column in range(self.layout.width)], axis=1)

    def parse_column(self, column: int, allows_text: bool = False) -> np.ndarray:
        cells, decimal = self.table[column], self.layout.decimal
        if allows_text and cells.dtype.kind not in "iuf":
            return cells.fillna("").astype(str).str.strip().to_numpy(str)
        self._require_column(self.table, column)
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(float)
        with suppress(ValueError):
            return _parse_numbers_fast("\0".join(map(str, cells.tolist())), "\0", decimal).reshape(len(cells))
        parsed = [cell if isinstance(cell, float) else parse_number(str(cell), decimal) for cell in cells.tolist()]
        if None in parsed:
            row, name = parsed.index(None), repr(self.layout.names[column]) if self.layout.names else column + 1
            hint = f" This file's decimal mark is {decimal!r}; use no other, nor thousands separators."
            hint = hint if re.search(r"\d[.,]\d", str(cells[row])) else ""
            raise InputError(
                f"line {self._row_metadata[row, 0]}, column {name}: {str(cells[row])!r} is not a number.{hint}"
            )
        return _convert_to_real_if_possible(np.array(parsed, complex))


def _parse_numbers_fast(text: str, separator: str, decimal: str) -> np.ndarray:
    """Vectorized `parse_number` for the common number formats. Raises ValueError for any other format."""
    if (decimal == "," and "." in text) or ("(" in text and text.count("(") > text.count("j)") + text.count("i)")):
        raise ValueError("np.loadtxt and parse_number would disagree on this text")
    lines = text.replace("i", "j").replace(decimal, ".").split("\n")
    return _convert_to_real_if_possible(
        np.loadtxt(lines, complex, comments=None, delimiter=separator.strip(" ") or None, ndmin=2)
    )


def _convert_to_real_if_possible(values: np.ndarray) -> np.ndarray:
    return values if (abs(values.imag) > 0).any() else values.real


def _reject_labeled_matrix(matrix: np.ndarray) -> None:
    """Reject a first row or column of coordinates: real, monotonic, and dissimilar to the next row or column."""

    def is_evenly_spaced(line: np.ndarray) -> bool:
        return len(line) > 3 and np.allclose(np.diff(line), line[1] - line[0], rtol=1e-2, atol=0)

    for name, lines in ("row", matrix[:3, 1:]), ("column", matrix.T[:3, 1:]):
        if min(lines.shape) < 3 or lines[0].imag.any() or not is_monotonic(lines[0].real):
            continue
        first_difference, second_difference = np.nansum(np.abs(np.diff(lines, axis=0)), axis=1)
        is_numbering = np.array_equal(lines[0], 1 + np.arange(lines.shape[1])) and (matrix != matrix.real.round()).any()
        if (
            np.isnan(matrix[0, 0])
            or is_numbering
            or first_difference > 5 * second_difference
            or (is_evenly_spaced(lines[0]) and not is_evenly_spaced(lines[1]))
        ):
            hint = "Remove it, and set data.extent instead."
            raise InputError(f"the first {name} appears to contain coordinates or indices. {hint}")
