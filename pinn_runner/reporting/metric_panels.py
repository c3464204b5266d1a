"""Panels of the final metrics of a table's rows."""

import textwrap
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pinn_runner.reporting import canvas, typeset
from pinn_runner.reporting.tables import Table
from pinn_runner.reporting.variants import Variant, format_size, list_varying_keys

MAX_LINEAR_RATIO = 30  # between the largest and the smallest bar, which must remain visible
MAX_ROW_HEIGHT = 20  # inches, which bounds the memory of a figure of many settings


def format_axis_label(table: Table, column: str, separator: str = ", ") -> str:
    return canvas.escape_mathtext(typeset.join_text(table.get_heading(column), separator))


def _format_bar_label(value: float) -> str:
    if abs(value) >= 0.01:
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:.1e}".replace("e-0", "e-")


def draw_bars(axes: Axes, table: Table, variants: list[Variant], column: str) -> None:
    """Draw each measured value beside any published one, which is hatched if it measures a different quantity."""
    statistic, x = table.definition.statistic, np.arange(len(variants))
    measured = np.array([variant.compute_center(column, statistic) for variant in variants], float)
    published = np.array([table.get_published_value(variant.labels, column) for variant in variants], float)
    spreads = [variant.compute_spread(column) for variant in variants]
    low, high = np.array([s.get_interval(statistic) if s and s.sd > 0 else (np.nan,) * 2 for s in spreads]).T
    has_published = not np.isnan(published).all()
    bars: list[tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]] = [
        (x - 0.2 * has_published, measured, np.fmax(measured, high), {"color": canvas.BLUE})
    ]
    if has_published:
        bars[0][3]["label"] = "This work"
        style: dict[str, Any] = {"color": "0.7", "label": "Published"}
        if not variants[0].is_comparable(column):
            style = {"color": "w", "edgecolor": "0.6", "hatch": "////", "label": "Published (not comparable)"}
        bars.append((x + 0.2, published, published, style))
    for positions, values, tops, style in bars:
        axes.bar(positions, values, 0.38, **style)
        for position, value, top in zip(positions, values, tops, strict=True):
            if np.isfinite(value):
                placement: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "rotation": 90}
                axes.annotate(_format_bar_label(value), (position, max(top, 0)), (0, 3), fontsize=6, **placement)
    axes.vlines(bars[0][0], low, high, color="k", linewidth=0.8)
    values = np.ma.masked_invalid([measured, published]).compressed()
    if values.size and values.max() > MAX_LINEAR_RATIO * values.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(values.min() / 3, axes.dataLim.y1 * (3 * values.max() / values.min()) ** 0.3)
    else:
        axes.margins(y=0.3)
    keys = list_varying_keys(variants) or list(variants[0].labels)
    names = [_format_bar_name(table, variant, keys) for variant in variants]
    is_crowded = len(names) * max(len(line) for name in names for line in name.splitlines() or [""]) > 30
    rotation: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(x, names, fontsize=6, **rotation)
    has_numeric_labels = len(keys) == 1 and not isinstance(variants[0].labels[keys[0]], str)
    x_label = format_axis_label(table, keys[0]) if has_numeric_labels else ""
    canvas.set_labels(axes, x_label, format_axis_label(table, column))


def _format_bar_name(table: Table, variant: Variant, keys: list[str]) -> str:
    labels = [canvas.escape_mathtext(table.format_label(key, variant.labels[key])) for key in keys]
    return "\n".join(filter(None, [*(label.replace(" (", "\n(") for label in labels), format_size([variant])]))


def build_dot_figure(table: Table, variants: list[Variant], columns: list[str]) -> canvas.FigureSpec:
    """A panel for each of the `columns`, with a line for each of the `variants` and a dot for each seed."""
    names = [canvas.escape_mathtext(table.format_variant(variant, variant.labels)) for variant in variants]
    names = [name if "$" in name else textwrap.fill(name, 40) for name in names]
    panels: list[canvas.Panel] = [
        partial(_draw_dots, variants=variants, names=names, column=column, label=format_axis_label(table, column, "\n"))
        for column in columns
    ]
    line_count = sum(1 + name.count("\n") for name in names)
    return canvas.FigureSpec(panels, 2 if len(panels) == 4 else 3, min(0.9 + 0.18 * line_count, MAX_ROW_HEIGHT))


def _draw_dots(axes: Axes, variants: list[Variant], names: list[str], column: str, label: str) -> None:
    for index, variant in enumerate(variants):
        if values := variant.list_values(column):
            axes.plot(values, [index] * len(values), "o", color=canvas.BLUE, alpha=0.5, markersize=4)
            axes.plot(np.median(values), index, "k|", markersize=9, markeredgewidth=1.2)
    if axes.dataLim.x1 > 10 * axes.dataLim.x0 > 0:
        axes.set_xscale("log")
    elif axes.dataLim.x0 >= 0 and np.isfinite(axes.dataLim.x1):
        axes.set_xlim(0, 1.1 * axes.dataLim.x1 or 1)
    grid_position = axes.get_subplotspec()
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(labelleft=grid_position is None or grid_position.is_first_col())
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=label)
    axes.grid(alpha=0.3)
