"""A figure at its printed size, with lettered panels. pyplot is not used, so no display is involved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullLocator, ScalarFormatter

from pinn_runner.reporting.typeset import Heading, format_power_of_ten

# From the palettes of Okabe and Ito (the first six) and of Tol, which are designed for color vision deficiencies.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288")
BLUE, ORANGE = COLORS[:2]
LINE_STYLES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))  # for a print in grayscale

DPI = 300
STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType; publishers reject the default, Type 3
    "text.usetex": False,
    "figure.constrained_layout.use": False,
    "figure.autolayout": False,
    **{"font.size": 8, "axes.titlesize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "legend.fontsize": 7},
    **{"axes.linewidth": 0.6, "xtick.major.width": 0.6, "ytick.major.width": 0.6, "lines.linewidth": 1.1},
    **{"legend.frameon": False, "legend.columnspacing": 1.2, "legend.labelspacing": 0.3},
    **{"axes.formatter.useoffset": False, "axes.titlepad": 4, "figure.constrained_layout.wspace": 0.05},
}
# In inches, by the column count: one column of a journal's page, up to its text width.
WIDTHS, ROW_HEIGHTS = {1: 3.4, 2: 6.0, 3: 7.0}, {1: 2.6, 2: 2.3, 3: 2.0}

Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class FigureSpec:
    panels: Sequence[Panel]
    column_count: int
    row_height: float | None = None  # in inches


def write_figure(stem: Path, spec: FigureSpec, title: str, note: str = "") -> None:
    """Write PNG and PDF. `title` is only in their metadata. `note` is printed below the panels."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        figure = create_figure(spec, note)
        figure.savefig(f"{stem}.png", dpi=DPI, metadata={"Title": title}, pil_kwargs={"compress_level": 3})
        figure.savefig(f"{stem}.pdf", dpi=DPI, metadata={"Title": title})


def create_figure(spec: FigureSpec, note: str = "") -> Figure:
    column_count = min(spec.column_count, len(spec.panels))
    row_count = ceil(len(spec.panels) / column_count)
    height = row_count * (spec.row_height or ROW_HEIGHTS.get(column_count, ROW_HEIGHTS[3]))
    figure = Figure((WIDTHS.get(column_count, 1.9 * column_count), height), dpi=DPI, layout="constrained")
    grid = figure.add_gridspec(row_count, column_count)
    all_axes = [figure.add_subplot(grid[index]) for index in range(len(spec.panels))]
    for index, (draw_panel, axes) in enumerate(zip(spec.panels, all_axes, strict=True)):
        draw_panel(axes)
        for axis in axes.xaxis, axes.yaxis:
            format_ticks(axis)
        if len(all_axes) > 1:
            letter = ascii_lowercase[index % 26] * (1 + index // 26)
            set_title(axes, f"({letter}) {axes.get_title('left')}".rstrip())
    _add_legend(figure, all_axes)
    if note:
        figure.supxlabel(escape_mathtext(note), x=0.995, ha="right", fontsize=7)
    _fix_layout(figure, all_axes)
    return figure


def _fix_layout(figure: Figure, all_axes: list[Axes]) -> None:
    """Compute the layout once, instead of for each file. A fixed aspect would make it underestimate the margins."""
    aspects = [axes.get_aspect() for axes in all_axes]
    for axes in all_axes:
        axes.set_aspect("auto")
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    for axes, aspect in zip(all_axes, aspects, strict=True):
        axes.set_aspect(aspect)


def _add_legend(figure: Figure, all_axes: list[Axes]) -> None:
    """One legend above the panels covers no data. A label must have the same style in all of them."""
    pairs = (pair for axes in all_axes for pair in zip(*axes.get_legend_handles_labels(), strict=True))
    if handles := {label: handle for handle, label in pairs}:
        entry_width = 0.4 + 0.055 * max(map(len, handles))  # in inches
        row_count = ceil(len(handles) / max(1, int(figure.get_figwidth() / entry_width)))
        figure.set_figheight(figure.get_figheight() + 0.14 * row_count)
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=ceil(len(handles) / row_count))


def format_ticks(axis: Axis) -> None:
    """Format numeric ticks without mathtext, whose parser would take a third of the drawing time.

    A common power of ten goes into the axis label, where it cannot collide with the panel's title.
    """
    low, high = sorted(axis.get_view_interval())
    exponent = floor(log10(max(-low, high) or 1))
    if axis.get_scale() == "log":
        if high < 100 * low:  # fewer than two decades may contain no power of ten
            axis.set_major_locator(LogLocator(subs=(1, 3) if high > 15 * low else (1, 2, 5), numticks=8))
        axis.set_major_formatter(_format_log_tick)
        axis.set_minor_locator(NullLocator())
    elif isinstance(axis.get_major_formatter(), ScalarFormatter) and not -3 < exponent < 5:
        axis.set_major_formatter(lambda value, _: f"{round(value / 10.0**exponent, 9) + 0:g}".replace("-", "−"))
        axis.set_label_text(f"{axis.get_label_text()} (× {format_power_of_ten(exponent)})")


def _format_log_tick(value: float, _: float) -> str:
    mantissa, exponent = map(float, f"{value:.2e}".split("e"))
    if mantissa != 1 and exponent == 0:
        return f"{value:.3g}"
    return ("" if mantissa == 1 else f"{mantissa:g}×") + format_power_of_ten(int(exponent))


def escape_mathtext(text: str) -> str:
    """Only a `Heading` has formulas. The space keeps a label that starts with an underscore in the legend."""
    text = text if isinstance(text, Heading) else text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", y=1.0)  # an explicit y skips the slow automatic placement


def set_labels(axes: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """`title` distinguishes the panel from others with the same axes."""
    axes.set(xlabel=x_label, ylabel=y_label)
    set_title(axes, title)


def set_log_scale(axes: Axes) -> None:
    """Values within a factor of 4 stay on a linear scale, where they have enough ticks."""
    if axes.dataLim.y1 > 4 * axes.dataLim.minposy:
        axes.set_yscale("log", nonpositive="mask")
