"""A table of metrics over seeds. A paper's table also has the published value and the ratio in each column."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml

from pinn_runner.errors import InputError
from pinn_runner.reporting.settings import Value, get_setting
from pinn_runner.reporting.spread import Spread, check_statistic
from pinn_runner.reporting.typeset import Heading, join_text
from pinn_runner.reporting.variants import OPTIMIZER_NAMES, Variant, join_shortening_notes
from pinn_runner.storage.ownership import list_figure_files
from pinn_runner.storage.records import Row, read_csv

PUBLISHED_DIRECTORY = Path(__file__).parent / "published"
PUBLISHED_COLUMN_NAMES = {"cubic_term_mean": "residual_mean"}
SPREAD_COLUMNS = ("mean", "sd", "q1", "q3")  # suffixes in the CSV file


@dataclass
class TableDefinition:
    """A file of conf/table/. docs/tables.md describes its keys."""

    title: str
    columns: list[str]
    overrides: list[str] = field(default_factory=list)
    rows: dict[str, Any] = field(default_factory=dict)  # key -> its values, or its labels with their overrides
    settings: bool = False
    derived: list[str] = field(default_factory=list)  # growth | sensitivity
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    headings: dict[str, Any] = field(default_factory=dict)  # these override headings.yaml
    note: str = ""  # follows the title in the caption
    recipe: str = "fast"  # unless the command gives one
    seeds: list[int] = field(default_factory=list)  # likewise
    statistic: str = "median"  # likewise
    across: str | None = None  # a key of `rows` whose labels are typeset as columns
    groups: dict[str, list[Any]] = field(default_factory=dict)  # heading -> labels of the first key of `rows`
    allow_failures: bool = False  # a failed run is reported in the table, instead of preventing it

    def __post_init__(self) -> None:
        check_statistic(self.statistic)
        if self.across and (self.across not in self.rows or len(self.rows) < 2 or self.derived):
            raise InputError(f"across is one of two or more keys of rows, without derived, not {self.across}")

    def iterate_variants(self) -> Iterator[tuple[Row, list[str]]]:
        """Yield the labels and overrides of every combination of `rows`, with the first key varying slowest."""
        axes = [
            list(values.items()) if isinstance(values, dict) else [(value, [f"{key}={value}"]) for value in values]
            for key, values in self.rows.items()
        ]
        for combination in itertools.product(*axes):
            labels = {key: label for key, (label, _) in zip(self.rows, combination, strict=True)}
            yield labels, [override for _, overrides in combination for override in overrides]


@dataclass(frozen=True)
class TableRow:
    labels: Row
    cells: dict[str, tuple[Value, Value, bool]]  # column -> measured, published, whether they are comparable
    variants: list[Variant]  # from which it is computed
    is_ratio: bool = False  # its cells are the ratios of two other rows
    spreads: dict[str, Spread | None] = field(default_factory=dict)  # of the columns that are metrics

    @cached_property
    def csv_row(self) -> Row:
        first = self.variants[0]
        row = self.labels | {"equation": first.config.equation.name, "recipe": first.config.recipe.name}
        for column, (measured, published, is_comparable) in self.cells.items():
            ratio = _compute_ratio(measured, published) if is_comparable else None
            row |= {column: measured, f"{column}_published": published, f"{column}_ratio": ratio}
        row |= {"seeds": len(first.records) or None, "shortened": join_shortening_notes(self.variants)}
        for column, spread in self.spreads.items():
            row |= {f"{column}_{name}": spread and getattr(spread, name) for name in SPREAD_COLUMNS}
        return row


@dataclass(frozen=True)
class Table:
    name: str
    definition: TableDefinition
    variants: list[Variant]
    overrides: list[str]  # the user's overrides that apply to it, formatted for display
    omitted_settings: list[str] = field(default_factory=list)  # of a sweep, for which no run finished

    @property
    def recipe(self) -> str:
        return self.variants[0].config.recipe.name

    @property
    def stem(self) -> str:
        return f"{self.name}_{self.recipe}"

    @property
    def run_directories(self) -> list[Path]:
        return [directory for variant in self.variants for directory in variant.run_directories]

    @property
    def file_names(self) -> list[str]:
        """Every file that is written for this table."""
        names = [self.name, f"{self.name}_sensitivity"] if "sensitivity" in self.definition.derived else [self.name]
        text_files = [f"{name}_{self.recipe}.{suffix}" for name in names for suffix in ("csv", "md", "tex")]
        figures = list_figure_files(*(f"figures/{name}_{self.recipe}" for name in self.definition.figures))
        return [f"{self.stem}.json", *text_files, *figures, *([f"{self.stem}_figures.tex"] if figures else [])]

    def omit_failed_runs(self) -> "Table":
        return replace(self, variants=[variant.omit_failed_runs() for variant in self.variants])

    def get_heading(self, name: str, default: str | None = None) -> list[str]:
        """Return the heading of the column or key `name`, preceded by that of its group if it has one."""
        heading = self.definition.headings.get(name, _load_headings().get(name))
        if heading is None:
            return [default or name]
        return [Heading(part) for part in (heading if isinstance(heading, list) else [heading])]

    def format_label(self, key: str, label: object) -> str:
        """Return the text of `label` in the column of `key`."""
        text = str(label)
        if key == "noise" and isinstance(label, int | float):
            is_relative = all(str(variant.config.noise.kind).startswith("relative") for variant in self.variants)
            text = f"{100 * label:g}%" if is_relative else f"{label:g}"
        elif key == "recipe.stages":
            stages = re.findall(r"([\w-]+)(?:\\?:([\w.+]+))?", text)  # Hydra escapes the colon
            text = " + ".join(OPTIMIZER_NAMES.get(name, name) + (count and f" ({count})") for name, count in stages)
        elif key == "model":
            text = self._format_model_option(text)
        return self.get_heading(f"{key}={label}", text)[-1]

    def _format_model_option(self, option: str) -> str:
        """Return the `model.name` of a user's `option`, if that identifies it. `auto` lists the selected models."""
        names: dict[bool, dict[str, None]] = {True: {}, False: {}}
        for variant in self.variants:
            is_option = variant.labels["model"] == option
            names[is_option] |= dict.fromkeys(str(record.metrics["model"]) for record in variant.records)
        if option == "auto":
            return f"auto ({', '.join(self.get_heading(f'model={name}', name)[-1] for name in names[True])})"
        name = next(iter(names[True]), option)
        return option if name in names[False] or f"model={name}" in _load_headings() else name

    def format_variant(self, variant: Variant, keys: Iterable[str], separator: str = ", ") -> str:
        """Return the labels of `keys` for a legend or a caption, where no column heading explains them."""
        parts = []
        for key in keys:
            text = self.format_label(key, label := variant.labels[key])
            is_bare_value = not isinstance(label, str) or ("." in key and key != "recipe.stages")
            if key == "noise":
                text = join_text([text, "noise"])
            elif is_bare_value and not isinstance(text, Heading):
                text = join_text([*self.get_heading(key), "=", text])
            parts.append(text)
        return join_text(parts, separator)

    def get_published_value(self, labels: Row, column: str, suffix: str = "") -> Value:
        """Look up the published row with these `labels`. Return None for a user-defined table."""
        row = next((row for row in _load_published(self.name + suffix) if labels.items() <= row.items()), {})
        return row.get(PUBLISHED_COLUMN_NAMES.get(column, column))

    def to_rows(self) -> list[Row]:
        return [row.csv_row for row in self._build_rows()]

    def build_subtables(self) -> Iterator[tuple[str, list[TableRow]]]:
        """Yield the name and rows of the table, and of a derived table that has different columns."""
        yield self.name, (rows := self._build_rows())
        if "sensitivity" in self.definition.derived:
            pairs = [*itertools.pairwise(rows), (rows[0], rows[-1])]
            yield f"{self.name}_sensitivity", [self._build_sensitivity_row(*pair) for pair in pairs]

    def _build_rows(self) -> list[TableRow]:
        if self.definition.settings and not self.definition.rows:
            return [self._build_parameter_row(name) for name in self.definition.columns]
        rows = list(map(self._build_row, self.variants))
        return [*rows, _build_growth_row(rows[0], rows[-1])] if "growth" in self.definition.derived else rows

    def _build_row(self, variant: Variant) -> TableRow:
        cells = {column: self._build_cell(variant, column) for column in self.definition.columns}
        spreads = {} if self.definition.settings else {column: variant.compute_spread(column) for column in cells}
        return TableRow(variant.labels, cells, [variant], spreads=spreads)

    def _build_cell(self, variant: Variant, column: str) -> tuple[Value, Value, bool]:
        published = self.get_published_value(variant.labels, column)
        if self.definition.settings:
            return get_setting(column, variant.effective_config), published, True
        statistic = self.definition.statistic
        if column == "time_ratio":
            measured = _compute_ratio(*(v.compute_center("minutes", statistic) for v in (variant, self.variants[0])))
        else:
            measured = variant.compute_center(column, statistic)
        return measured, published, variant.is_comparable(column)

    def _build_parameter_row(self, name: str) -> TableRow:
        labels, value = {"parameter": name}, get_setting(name, self.variants[0].effective_config)
        return TableRow(labels, {"value": (value, self.get_published_value(labels, "value"), True)}, self.variants)

    def _build_sensitivity_row(self, low: TableRow, high: TableRow) -> TableRow:
        """The sensitivity is the slope of the amplitude MSE between the noise levels of `low` and `high`."""
        labels = {"noise_from": low.labels["noise"], "noise_to": high.labels["noise"]}
        (low_mse, _, is_comparable), (high_mse, _, _) = low.cells["amplitude_mse"], high.cells["amplitude_mse"]
        slope = None
        if isinstance(low_mse, int | float) and isinstance(high_mse, int | float):
            slope = (high_mse - low_mse) / (labels["noise_to"] - labels["noise_from"])
        published = self.get_published_value(labels, "sensitivity", suffix="_sensitivity")
        return TableRow(labels, {"sensitivity": (slope, published, is_comparable)}, low.variants + high.variants)


def _build_growth_row(first: TableRow, last: TableRow) -> TableRow:
    """Divide each cell of `last` by that of `first`."""
    labels = {key: f"{last.labels[key]} over {first.labels[key]}" for key in first.labels}
    cells: dict[str, tuple[Value, Value, bool]] = {
        column: (
            _compute_ratio(measured, first.cells[column][0]),
            _compute_ratio(published, first.cells[column][1]),
            is_comparable,
        )
        for column, (measured, published, is_comparable) in last.cells.items()
    }
    return TableRow(labels, cells, first.variants + last.variants, is_ratio=True)


def _compute_ratio(value: Value, divisor: Value) -> float | None:
    return value / divisor if isinstance(value, int | float) and isinstance(divisor, int | float) and divisor else None


@cache
def _load_headings() -> Row:
    return yaml.safe_load(Path(__file__).with_name("headings.yaml").read_bytes())


@cache
def _load_published(name: str) -> list[Row]:
    path = PUBLISHED_DIRECTORY / f"{name}.csv"
    return read_csv(path) if path.exists() else []
