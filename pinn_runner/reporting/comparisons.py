"""The figures that compare the runs of a table or a sweep, and their captions."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pinn_runner.errors import InputError
from pinn_runner.reporting import canvas, captions, figures, metric_panels, overlays, panels, typeset
from pinn_runner.reporting.canvas import FigureSpec, Panel
from pinn_runner.reporting.tables import Table
from pinn_runner.reporting.variants import Variant, format_size, group_by_problem, list_method_keys, list_varying_keys
from pinn_runner.storage.records import Record, write_text

# The values of a figure's `each`, and the panels that are drawn for every run.
RUN_PANELS: dict[str, Callable[[Record], Iterable[Panel]]] = {
    "potential": lambda record: [partial(panels.draw_potential, record=record, part=part) for part in panels.PARTS],
    "potential_error": lambda record: [partial(panels.draw_potential_error, record=record)],
    "field_error": lambda record: [partial(panels.draw_field_error, record=record)],
    "loss": lambda record: [partial(panels.draw_losses, record=record)],
    "decomposition": figures.build_decomposition_panels,
    "reconstruction": partial(figures.build_field_panels, has_inset=True),
    "loss_groups": figures.build_loss_group_panels,
    "residual": figures.build_residual_panels,
}


def draw_table(table: Table, output_directory: Path, captions_name: str, suffix: str = "") -> None:
    """Write figures/NAME`suffix` for each figure of `table`, and a LaTeX file that includes them with captions."""
    floats = [r"% Needs \usepackage{graphicx}."]
    for name, definition in table.definition.figures.items():
        variants = _select_variants(table, definition.get("where", {}))
        if not variants or not (spec := _build_figure(table, definition, variants)).panels:
            continue
        title = captions.format_title(table, definition.get("title", name))
        note = "SHORTENED training" if any(variant.shortening_note for variant in variants) else ""
        canvas.write_figure(output_directory / "figures" / f"{name}{suffix}", spec, title, note)
        floats.append(typeset.to_latex_figure(name + suffix, [f"{title}.", *_describe(table, definition, variants)]))
    write_text(output_directory / captions_name, "\n".join(floats))


def _select_variants(table: Table, where: dict[str, Any]) -> list[Variant]:
    """Return the variants that have runs, and for each key of `where` its label or one of its list of labels."""
    allowed = {key: labels if isinstance(labels, list) else [labels] for key, labels in where.items()}
    return [v for v in table.variants if v.records and all(v.labels.get(key) in allowed[key] for key in allowed)]


def _describe(table: Table, definition: dict[str, Any], variants: list[Variant]) -> Iterator[str]:
    if shared_keys := [key for key in variants[0].labels if key not in list_varying_keys(variants)]:
        yield typeset.join_text([table.format_variant(variants[0], shared_keys), "."], "")
    has_seeds = any(len(variant.records) > 1 for variant in variants)
    if has_seeds and definition.keys() & {"each", "curves", "overlay"}:
        yield "Curves and maps show the first seed."
    if "convergence" in definition:
        yield captions.describe_seeds(variants, "Lines are medians and bands are interquartile ranges")
    if "dots" in definition:
        yield captions.describe_seeds(variants, "Dots are runs and bars are medians")
    if "bars" in definition:
        median, mean = "Bars are medians with quartiles", "Bars are means ± sample standard deviation"
        yield captions.describe_seeds(variants, median, mean, table.definition.statistic)
    if definition.keys() & {"each", "bars"} and format_size(variants):
        yield captions.SIZE_NOTE
    yield from captions.describe_training(table, variants)
    yield from captions.describe_failures(table, variants)


def _build_figure(table: Table, definition: dict[str, Any], variants: list[Variant]) -> FigureSpec:
    if "each" in definition:
        return _build_run_figure(table, definition["each"], variants)
    if "dots" in definition:
        return metric_panels.build_dot_figure(table, variants, definition["dots"])
    if "convergence" in definition:
        return _build_convergence_figure(table, variants, definition["convergence"])
    if definition.get("overlay"):
        problems = _list_problems(table, group_by_problem(variants), list_method_keys(variants))
        return _arrange_rows([list(overlays.build_solution_panels(methods, title)) for title, methods in problems])
    column_panels: list[Panel] = [
        *(partial(_draw_curves, table=table, variants=variants, column=c) for c in definition.get("curves", [])),
        *(
            partial(metric_panels.draw_bars, table=table, variants=variants, column=c)
            for c in definition.get("bars", [])
        ),
    ]
    return FigureSpec(column_panels, 2 if len(column_panels) in (2, 4) else 3, row_height=2.4)


def _arrange_rows(rows: list[list[Panel]]) -> FigureSpec:
    """Each list is a row of the figure, unless all have one panel."""
    flat = [panel for row in rows for panel in row]
    if (column_count := max(map(len, rows))) == 1:
        column_count = 2 if len(flat) in (2, 4) else 3
    return FigureSpec(flat, column_count)


def _build_run_figure(table: Table, kind: str, variants: list[Variant]) -> FigureSpec:
    if kind not in RUN_PANELS:
        raise InputError(f"table {table.name}: 'each' is one of {', '.join(RUN_PANELS)}, not {kind}")
    rows, keys = [], list_varying_keys(variants)
    for variant in sorted(variants, key=lambda variant: variant.config.equation.name):
        title = canvas.escape_mathtext(table.format_variant(variant, keys))
        if title and (size := format_size([variant])):
            title += f"\nsize {size}"
        rows.append([partial(_draw_with_title, panel=p, title=title) for p in RUN_PANELS[kind](variant.records[0])])
    spec = _arrange_rows([list(row) for row in rows])
    return FigureSpec(spec.panels, ceil(spec.column_count / 2)) if kind == "reconstruction" else spec


def _draw_with_title(axes: Axes, panel: Panel, title: str) -> None:
    panel(axes)
    canvas.set_title(axes, "\n".join(filter(None, [title, axes.get_title("left")])))


def _list_problems(
    table: Table, groups: list[list[Variant]], method_keys: list[str]
) -> Iterator[tuple[str, list[overlays.Method]]]:
    """Yield the title and the methods of each of the `groups`. A method has the same style in all of them."""
    problem_keys = [key for key in list_varying_keys([v for g in groups for v in g]) if key not in method_keys]
    styles: dict[str, dict[str, Any]] = {}
    for group in groups:
        methods = []
        for variant in group:
            label = canvas.escape_mathtext(table.format_variant(variant, method_keys)) or "Result"
            style = styles.setdefault(label, canvas.get_line_style(len(styles)) | {"label": label})
            methods.append(overlays.Method(variant.records, style))
        title = canvas.escape_mathtext(table.format_variant(group[0], problem_keys))
        yield title if "$" in title else textwrap.fill(title, 26, break_on_hyphens=False), methods


def _build_convergence_figure(table: Table, variants: list[Variant], columns: list[str]) -> FigureSpec:
    groups, keys = group_by_problem(variants), list_method_keys(variants)
    if not keys:  # with one method, the problems are overlaid instead
        groups, keys = [variants], list_varying_keys(variants)
    rows: list[list[Panel]] = [
        [
            partial(overlays.draw_convergence, methods=methods, column=column, y_label=y_label, title=title)
            for column in columns
            if any(column in record.history for method in methods for record in method.records)
            for y_label in [metric_panels.format_axis_label(table, column)]
        ]
        for title, methods in _list_problems(table, groups, keys)
    ]
    return _arrange_rows(rows)


def find_retained_epochs(record: Record) -> np.ndarray:
    """Return a mask of the epochs that trained the final model. The fast recipe restarts for each candidate width."""
    stages, chosen_width = record.info["stages"], record.info["chosen"].get("width")
    matches = [re.search(r"\(width (\d+)\)", stage["name"]) for stage in stages]
    is_retained = [not match or int(match[1]) == chosen_width for match in matches]
    return np.repeat(is_retained, [stage["epochs"] for stage in stages])[: len(record.history["epoch"])]


def _draw_curves(axes: Axes, table: Table, variants: list[Variant], column: str) -> None:
    """Draw one `column` of history.csv for each of the `variants`."""
    x_label = "Epoch"
    for index, variant in enumerate(variants):
        if column in (record := variant.records[0]).history:
            values = record.history[column][find_retained_epochs(record)]
            label = canvas.escape_mathtext(table.format_variant(variant, list_varying_keys(variants)))
            indices = np.flatnonzero(~np.isnan(values))
            axes.plot(1 + indices, values[indices], label=label, **canvas.get_line_style(index))
            x_label = x_label if len(values) == len(record.history[column]) else "Epoch, without discarded widths"
    canvas.set_labels(axes, x_label, "α" if column == "alpha" else metric_panels.format_axis_label(table, column))
    if axes.lines and (column.startswith("loss_") or column.endswith("_rel_l2")):
        canvas.set_log_scale(axes)
