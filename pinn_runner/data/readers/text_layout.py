"""Inference of a text file's layout from its first lines: separator, title, header and decimal mark."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pinn_runner.data.readers.headers import parse_header
from pinn_runner.errors import InputError

SEPARATORS = (";", "\t", "|", ",", " ")  # " " is any whitespace
COMMENT = r"(?:#(?!N/A|[A-Z/0]+[!?])|%|//)"  # #DIV/0! is a spreadsheet error value
MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "missing", "-", "--", "?"}


@dataclass(frozen=True)
class Layout:
    start: int  # index of the first data line
    separator: str
    decimal: str
    width: int
    max_cell_count: int  # of a row, counting trailing separators
    names: list[str]  # empty for a matrix
    units: list[str]  # from a row under the header
    header: str  # the header line, which may be repeated in the data


def split_cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def parse_number(cell: str, decimal: str = ".") -> complex | None:
    """Parse a real or complex number such as 1+2i or (1+2j). Return NaN for a missing value, None for other text."""
    # Python would read a label such as 1_2 as twelve, and (1.5) may be a spreadsheet's -1.5.
    if "_" in cell or (decimal == "," and "." in cell) or ("(" in cell and "j" not in cell and "i" not in cell):
        return None
    cell = re.sub(r",(?=\d)", ".", cell) if decimal == "," else cell
    if (cell := cell.strip().lower().replace("−", "-")) in MISSING:
        return float("nan")
    cell = re.sub(r"\s*([+-])\s*", r"\1", cell).replace("+-", "-")
    cell = re.sub(r"(?<=\d)d(?=[+-]?\d)", "e", cell)  # Fortran's exponent
    with suppress(ValueError):
        return complex(re.sub(r"\*?(i|im)(?=\)?$)", "j", cell)) if re.search(r"\d|nan|inf", cell) else None
    return None


def _filter_numbers(cells: list[str]) -> list[str]:
    """Return the `cells` that parse as a number with either decimal mark."""
    return [cell for cell in cells if cell and (parse_number(cell) is not None or parse_number(cell, ",") is not None)]


def find_layout(head_lines: list[str], is_expected: Callable[[str], bool]) -> Layout:
    """The header is the line with the most expected names above a numeric row. Without one, the data are a matrix."""
    lines = ["" if re.match(COMMENT, line) else line for line in head_lines]
    separator = _detect_separator([line for line in lines if re.search(r"\d", line)][-20:])
    rows = [split_cells(line, separator) for line in lines]
    numbers = [_filter_numbers(row) for row in rows]
    numeric_rows: list[int] = []
    preceding_lines: list[int] = []
    headers = []
    for index, row in enumerate(rows):
        if len(numbers[index]) < 2:
            preceding_lines += [index] if re.search(r"\w", head_lines[index]) else []
            continue
        for line in preceding_lines:
            names = _split_header(head_lines[line], separator, len(row))
            expected_count, width_matches = sum(map(is_expected, names)), _count_columns(row) <= len(names) <= len(row)
            # A title can contain expected names too, but seldom as many as there are columns.
            if (expected_count >= min(3, len(names)) and width_matches) or expected_count == len(names) > 2:
                headers.append((expected_count, -index, line, names))
            elif (
                width_matches
                and line == preceding_lines[-1]
                and all(names[1 : _count_columns(row)])
                and rows[line]
                and not numeric_rows
            ):
                headers.append((0, -index, line, names))
        numeric_rows += [index] if 2 * len(numbers[index]) > sum(map(bool, row)) else []
        preceding_lines = []
    if not (headers or numeric_rows):
        raise InputError("found no rows of numbers separated by commas, semicolons, tabs or spaces.")

    _, _, line, names = max(headers) if headers else (0, 0, numeric_rows[0] - 1, [])
    start, units = line + 1, []
    if names:
        next_row = _split_header(head_lines[start], separator, len(names))
        # A unit may be 1, so a row with ones is a unit row only if it has text in numeric columns.
        text_count = sum(
            is_expected(n) and not is_shot_name(n) and parse_number(c) is None
            for n, c in zip(names, next_row, strict=False)
        )
        if len(next_row) == len(names) and set(_filter_numbers(next_row)) <= ({"1", "-"} if text_count > 1 else {"-"}):
            start, units = start + 1, next_row
        start = next((index for index in range(start, len(rows)) if numbers[index]), start)
    body = [row for row, cells in zip(rows[start:], numbers[start:], strict=True) if len(cells) > 1] or [names]
    if names and all(_count_columns(row) == len(names) + 1 for row in body) and re.match(r'\s*"', head_lines[start]):
        names, units = ["", *names], []  # R gives its row names no header
    marks = "".join(cell for cells in numbers[start:] for cell in cells)
    decimal = "," if marks.count(",") > marks.count(".") or ("." not in marks and separator == ";") else "."
    width = len(names) or (len(body[0]) if separator == " " else max(map(_count_columns, body)))
    max_cell_count = max(width, *map(len, rows[start:]), 0)
    return Layout(start, separator, decimal, width, max_cell_count, names, units, head_lines[line] if names else "")


def is_shot_name(name: str) -> bool:
    return parse_header(name).role == "shot"


def _detect_separator(lines: list[str]) -> str:
    """A comma may be a decimal mark and whitespace may be padding, so other separators take precedence."""

    def score_separator(separator: str) -> float:
        rows = [cells[:50] for line in lines if len(cells := split_cells(line, separator)) > 1]
        counts = [len(_filter_numbers(cells)) for cells in rows]
        if separator not in ", " and 2 * sum(count > 1 for count in counts) > len(lines):
            return len(lines) + 1
        return sum(count / sum(map(bool, cells)) for count, cells in zip(counts, rows, strict=True) if count > 1)

    return max(SEPARATORS, key=score_separator)


def _count_columns(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _split_header(line: str, separator: str, width: int) -> list[str]:
    """Split a header `line`. A commented header, as from numpy.savetxt, may use another separator than the data."""
    line = re.sub(rf"^\s*{COMMENT}+ *(\w+: +)?", "", line)
    if separator == " ":
        line = re.sub(r"(?<=[\w)|]) +(?=[(\[])", "", line)  # keeps units with their name
    splits = [[name.rstrip(",") for name in split_cells(line, other)] for other in (separator, *SEPARATORS)]
    if separator == " ":
        splits.append(re.split(r"\s{2,}", line.strip()))
    return next((names for names in splits if len(names) == width), splits[0])
