"""Output of a table as CSV, Markdown and LaTeX, with a JSON file that records its provenance."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pinn_runner.reporting import captions, typeset
from pinn_runner.reporting.ranking import is_maximized
from pinn_runner.reporting.tables import Table, TableRow
from pinn_runner.reporting.typeset import Cell, Number
from pinn_runner.reporting.variants import format_size
from pinn_runner.storage.records import Record, write_csv, write_json, write_text

VIEW_SUFFIXES = {"ours": "", "published": "_published", "ratio": "_ratio"}  # of the CSV columns
# The columns that have a best entry. Losses have none, since methods weight and scale them differently.
ERROR_COLUMNS = re.compile(r"(?!input_).*(_(linf|rel_l2|rel_l2_lit|mse|error)|error_estimate|log_evidence)")
TIME_COLUMNS = re.compile(r"(\w+_)?seconds(_per_epoch)?|minutes")


def write_table(table: Table, output_directory: Path, command: str) -> None:
    short_command = shlex.join(["pinn-runner", f"table={table.name}", f"recipe={table.recipe}", *table.overrides])
    if table.definition.statistic != "median":
        short_command += f" statistic={table.definition.statistic}"
    for name, rows in table.build_subtables():
        stem = output_directory / f"{name}_{table.recipe}"
        write_csv(Path(f"{stem}.csv"), (row.csv_row for row in rows))
        write_typeset_table(table, rows, stem, stem.name, short_command)
    infos = {directory.name: Record(directory).info for directory in table.run_directories}
    runs = {name: {key: info[key] for key in ("hardware", "versions")} for name, info in infos.items()}
    write_json(output_directory / f"{table.stem}.json", {"command": command, "runs": runs})


def write_typeset_table(table: Table, rows: list[TableRow], stem: Path, label: str, command: str) -> None:
    layout = _LayoutBuilder(table, rows).build_layout(command)
    write_text(Path(f"{stem}.md"), typeset.to_markdown(layout))
    write_text(Path(f"{stem}.tex"), typeset.to_latex(layout, label))


class _LayoutBuilder:
    """A line of the layout shows one `TableRow`, or with `across` one for each label of that key.

    The views (ours, published, ratio) are adjacent columns in a table of one column, and otherwise stacked lines.
    """

    def __init__(self, table: Table, rows: list[TableRow]) -> None:
        self.table, self.definition, self.rows = table, table.definition, rows
        self.keys = [key for key in rows[0].labels if key != self.definition.across]
        self.columns = list(rows[0].cells)
        self.lines = [[row] for row in rows]
        if self.definition.across:
            by_labels: dict[str, list[TableRow]] = {}
            for row in rows:
                by_labels.setdefault(repr([row.labels[key] for key in self.keys]), []).append(row)
            self.lines = list(by_labels.values())
        self.views = [
            view
            for view, suffix in VIEW_SUFFIXES.items()
            if view == "ours" or any(row.csv_row[c + suffix] is not None for row in rows for c in self.columns)
        ]
        self.is_stacked = len(self.columns) * len(self.lines[0]) > 1 and len(self.views) > 1
        can_show_sizes = not self.definition.settings and "parameters" not in self.columns
        self.has_sizes = can_show_sizes and any(map(_format_line_size, self.lines))
        self.formats = {
            column: typeset.select_format(value for row in rows if not row.is_ratio for value in row.cells[column][:2])
            for column in self.columns
        }
        self.best_cells = {(id(row), column) for column in self.columns for row in self._find_best_rows(column)}

    def build_layout(self, command: str) -> typeset.TableLayout:
        label_columns = [*([""] if self.definition.groups else []), *self.keys, *([""] if self.is_stacked else [])]
        header = list(map(self.table.get_heading, [*label_columns, "size"] if self.has_sizes else label_columns))
        return typeset.TableLayout(
            caption=captions.format_title(self.table, self.definition.title),
            header=header + self._build_value_header(),
            blocks=list(self._build_blocks()),
            label_column_count=len(label_columns),
            notes=list(self._format_notes()),
            command=command,
        )

    def _build_value_header(self) -> list[list[str]]:
        headings = list(map(self.table.get_heading, self.columns))
        merged = list(map(typeset.join_text, headings))
        if len(self.views) > 1 and not self.is_stacked:
            group = [] if self.columns == ["value"] else merged
            return [[*group, *self.table.get_heading(view)] for view in self.views]
        if not (key := self.definition.across):
            return headings
        labels = [self.table.format_label(key, row.labels[key]) for row in self.lines[0]]
        if len(self.columns) == 1:
            return [[*merged, label] for label in labels]
        return [[label, heading] for label in labels for heading in merged]

    def _build_blocks(self) -> Iterator[list[list[Cell]]]:
        """A block holds the views of one line, or else the lines of one group or problem."""
        if self.is_stacked:
            yield from (list(self._build_stacked_lines(line)) for line in self.lines)
            return
        for _, group in itertools.groupby(self.lines, self._get_block_key):
            lines = list(group)
            labels = list(map(self._format_labels, lines))
            # Leading labels that the whole block shares are shown once.
            shared_count = len(list(itertools.takewhile(lambda cells: len(set(cells)) == 1, zip(*labels, strict=True))))
            labels[1:] = [[""] * shared_count + cells[shared_count:] for cells in labels[1:]]
            yield [
                [*cells, *self._format_size(line), *(c for view in self.views for c in self._format_cells(line, view))]
                for cells, line in zip(labels, lines, strict=True)
            ]

    def _get_block_key(self, line: list[TableRow]) -> str:
        if self.definition.groups:
            return self._get_group(line)
        return line[0].variants[0].problem if self.keys != ["parameter"] else repr(line[0].labels)

    def _build_stacked_lines(self, line: list[TableRow]) -> Iterator[list[Cell]]:
        labels, size = self._format_labels(line), self._format_size(line)
        for view in self.views:
            cells = self._format_cells(line, view)
            if view == "ours":
                yield [*labels, *self.table.get_heading(view), *size, *cells]
            elif any(cells):
                yield [*("" for _ in labels), *self.table.get_heading(view), *("" for _ in size), *cells]

    def _get_group(self, line: list[TableRow]) -> str:
        label = next(iter(line[0].labels.values()), None)
        return next((name for name, labels in self.definition.groups.items() if label in labels), "")

    def _format_labels(self, line: list[TableRow]) -> list[str]:
        labels = [self.table.format_label(key, line[0].labels[key]) for key in self.keys]
        return [self._get_group(line), *labels] if self.definition.groups else labels

    def _format_size(self, line: list[TableRow]) -> list[str]:
        return [_format_line_size(line)] if self.has_sizes else []

    def _format_cells(self, line: list[TableRow], view: str) -> list[Cell]:
        return [self._format_cell(row, column, view) for row in line for column in self.columns]

    def _format_cell(self, row: TableRow, column: str, view: str) -> Cell:
        value = row.csv_row[column + VIEW_SUFFIXES[view]]
        if row.is_ratio or view == "ratio":
            return typeset.format_ratio(value)
        if self.definition.settings:
            return typeset.format_setting(value)
        if view == "published":
            return typeset.format_value(value, self.formats[column])
        cell = typeset.format_value(value, self.formats[column], row.spreads.get(column), self.definition.statistic)
        has_failures = any(variant.failed_count for variant in row.variants)
        if isinstance(cell, Number):
            return replace(cell, is_bold=(id(row), column) in self.best_cells, has_dagger=has_failures)
        return cell or ("failed" if has_failures and not row.variants[0].records else "")

    def _find_best_rows(self, column: str) -> Iterator[TableRow]:
        """Yield the best rows of each problem, as rounded for display, unless all of its rows are equal.

        A row with failed runs is never the best, because only its more successful seeds are in it.
        """
        has_time_limit = any(variant.config.recipe.seconds for variant in self.table.variants)
        if not ERROR_COLUMNS.fullmatch(column) and (has_time_limit or not TIME_COLUMNS.fullmatch(column)):
            return
        problems: dict[str, list[tuple[float, TableRow]]] = {}
        for row in self.rows:
            if row.spreads.get(column):
                value = float(format(row.cells[column][0], self.formats[column]))
                problems.setdefault(row.variants[0].problem, []).append(
                    (-value if is_maximized(column) else value, row)
                )
        for scores in problems.values():
            complete = [(score, row) for score, row in scores if not row.variants[0].failed_count]
            if complete and len({score for score, _ in scores}) > 1:
                best_score = min(score for score, _ in complete)
                yield from (row for score, row in complete if score == best_score)

    def _format_notes(self) -> Iterator[str]:
        variants = self.table.variants
        if self.definition.note:
            yield self.definition.note
        yield from captions.describe_training(self.table, variants)
        if not self.definition.settings:
            statistic = self.definition.statistic
            if any(row.spreads for row in self.rows):
                median, mean = "Median [first quartile, third quartile]", "Mean ± sample standard deviation"
            else:
                median, mean = "From the medians", "From the means"
            yield captions.describe_seeds(variants, median, mean, statistic)
        if self.best_cells:
            scope = " for each problem" if len({variant.problem for variant in variants}) > 1 else ""
            scope += ", excluding those with a dagger," if any(variant.failed_count for variant in variants) else ""
            yield f"The best {'of our entries' if len(self.views) > 1 else 'entry'} in a column{scope} is in bold."
        yield from captions.describe_failures(self.table, variants, marker="† ")
        if self.has_sizes:
            has_layers = any("×" in _format_line_size(line) for line in self.lines)
            yield captions.SIZE_NOTE if has_layers else captions.SIZE_NOTE.replace(" (layers × width)", "")
        if "ratio" in self.views:
            yield "The ratio compares this work with the published value, where the two measure the same thing."
        yield from captions.describe_hardware(variants)


def _format_line_size(line: list[TableRow]) -> str:
    """Empty for a row that is derived from several variants."""
    return format_size(row.variants[0] for row in line if len(row.variants) == 1)
