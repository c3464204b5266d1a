"""The panels of one run, which the figures of runs, sweeps and tables share."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection

from pinn_runner.reporting.canvas import (
    BLUE,
    COLORS,
    escape_mathtext,
    format_ticks,
    get_line_style,
    set_labels,
    set_log_scale,
)
from pinn_runner.storage.records import Record

PARTS = {"re": ("Re V", np.real, COLORS[2]), "im": ("Im V", np.imag, COLORS[1])}  # with the colors of their errors
ERROR_STYLE: dict[str, Any] = {"cmap": "magma", "vmin": 0}
TRUTH_STYLE: dict[str, Any] = {"color": "0.75", "linewidth": 3}  # a wide line below the curves that it is compared with
LOSS_NAMES = ("data", "pde", "boundary", "initial", "gradient", "stationary", "scale", "smooth", "prior")
MAX_ASPECT_RATIO = 5  # a more elongated plane would be unreadable at equal aspect
MAX_MARKER_COUNT = 20_000  # scatter plots are subsampled to this, which bounds the drawing time


def get_potential_parts(record: Record) -> list[str]:
    return ["re"] if record.info["config"]["equation"].get("real_potential") else list(PARTS)


def _get_unit(record: Record, axis: str) -> str:
    return record.info.get("units", {}).get(axis, "")


def format_axis_labels(record: Record) -> list[str]:
    return [f"{axis} ({escape_mathtext(unit)})" if (unit := _get_unit(record, axis)) else axis for axis in record.grid]


def format_position(record: Record, axis: str, position: float) -> str:
    """Rounding to the axis's range removes the rounding error of a position that should be 0."""
    decimals = 6 - math.floor(math.log10(np.ptp(record.grid[axis]) or 1))
    text = f"{round(float(position), decimals) + 0.0:.3g}".replace("-", "−")
    return f"{axis} = {text} {escape_mathtext(_get_unit(record, axis))}".rstrip()


def format_frame_label(record: Record, position: float) -> str:
    """Format a `position` along the evolution axis."""
    return format_position(record, list(record.grid)[-1], position)


def get_frame_position(record: Record) -> float:
    """Return the evolution coordinate of the frame that `select_frame` selects with two transverse axes."""
    positions = list(record.grid.values())[-1]
    return positions[len(positions) // 2]


def _select_first_shot(record: Record, values: np.ndarray) -> np.ndarray:
    return values[..., 0] if values.ndim > len(record.grid) else values


def select_frame(record: Record, values: np.ndarray) -> np.ndarray:
    """Select the first shot of `values`, indexed like the field, and with two transverse axes its middle frame."""
    values = _select_first_shot(record, values)
    return values[:, :, values.shape[2] // 2] if values.ndim == 3 else values


def select_line(record: Record, values: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the first axis, `values` along it and their position: at `fraction` of the last axis, and any middle y."""
    (_, x), *other_axes = record.grid.items()
    fractions = [0.5, fraction][2 - len(other_axes) :]
    indices = [round(f * (len(positions) - 1)) for f, (_, positions) in zip(fractions, other_axes, strict=True)]
    texts = [format_position(record, axis, p[index]) for (axis, p), index in zip(other_axes, indices, strict=True)]
    selection: tuple[slice | int, ...] = (slice(None), *indices)
    return x, _select_first_shot(record, values)[selection], ", ".join(texts)


def set_error_scale(axes: Axes) -> None:
    """Symmetry makes an error vanish at isolated points, which would extend the axis over many empty decades."""
    set_log_scale(axes)
    first_decile = min(float(np.nanquantile(np.asarray(line.get_ydata()), 0.1)) for line in axes.lines)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.1 * axes.dataLim.y1 or 1)
    elif first_decile / 30 > axes.dataLim.minposy:
        axes.set_ylim(first_decile / 30, 2 * axes.dataLim.y1)


def draw_potential(axes: Axes, record: Record, part: str) -> None:
    """Draw Re V or Im V, with the true value and the 95 % credible interval where they exist."""
    assert record.potential is not None
    name, select_part, _ = PARTS[part]
    x, potential = record.potential[next(iter(record.grid))], record.potential[f"v_{part}"]
    axes.plot(x, potential, color=BLUE, linewidth=1.6, label="Recovered")
    truth = select_part(record.reference.get("v_true", np.zeros(0)))
    if truth.size:
        axes.plot(x, truth, "k--", linewidth=0.9, label="True")
    if (std := record.potential.get(f"v_{part}_std")) is not None:
        half_width = 1.96 * np.nan_to_num(std, nan=np.inf, posinf=np.inf)
        interval = np.array([potential - half_width, potential + half_width])
        # Where u is near 0, V and its interval are arbitrary, so only the well-determined points set the limits.
        is_determined = half_width <= 10 * np.quantile(half_width, 0.25, method="lower")
        is_determined |= half_width <= np.ptp(potential[is_determined]) / 2
        visible = np.ma.masked_invalid(np.append(interval[:, is_determined], truth)).compressed()
        if visible.size and (span := np.ptp(visible)) > 0:
            axes.set_ylim(visible.min() - 0.1 * span, visible.max() + 0.1 * span)
        interval = interval.clip(*axes.get_ylim())
        axes.fill_between(x, *interval, color=BLUE, alpha=0.25, linewidth=0, label="95% interval")
    set_labels(axes, format_axis_labels(record)[0], name)


def draw_potential_error(axes: Axes, record: Record) -> None:
    """Draw the absolute error of V if the true V is known, and its standard error if that was estimated."""
    assert record.potential is not None
    x, truth = record.potential[next(iter(record.grid))], record.reference.get("v_true")
    for part in get_potential_parts(record):
        name, select_part, color = PARTS[part]
        if truth is not None:
            axes.plot(x, abs(record.potential[f"v_{part}"] - select_part(truth)), color=color, label=f"Error of {name}")
        if f"v_{part}_std" in record.potential:
            axes.plot(x, record.potential[f"v_{part}_std"], ":", color=color, label=f"Standard error of {name}")
    set_error_scale(axes)
    set_labels(axes, format_axis_labels(record)[0], "Standard error of V" if truth is None else "Absolute error of V")


def _add_colorbar(axes: Axes, collection: Collection, label: str) -> None:
    colorbar = axes.figure.colorbar(collection, cax=axes.inset_axes((1.04, 0, 0.06, 1)), label=label)
    format_ticks(colorbar.ax.yaxis)


def draw_image(
    axes: Axes,
    record: Record,
    values: np.ndarray,
    quantity: str,
    title: str = "",
    coordinates: list[np.ndarray] | None = None,
    **style: Any,
) -> None:
    """Draw `values` on `coordinates`, by default the output grid, with the first axis horizontal.

    `quantity` labels the color bar. If it is empty, there is none.
    """
    x, y, *_ = coordinates or record.grid.values()
    # A panel is about 500 pixels wide, so a finer mesh only takes longer.
    x_stride, y_stride = (1 + size // 600 for size in values.shape[:2])
    pixels = select_frame(record, values)[::x_stride, ::y_stride].T
    mesh = axes.pcolormesh(x[::x_stride], y[::y_stride], pixels, shading="nearest", rasterized=True, **style)
    if quantity:
        _add_colorbar(axes, mesh, quantity)
    units = [_get_unit(record, axis) for axis in record.grid]
    if len(units) == 3 and units[0] == units[1] and 1 / MAX_ASPECT_RATIO < np.ptp(x) / np.ptp(y) < MAX_ASPECT_RATIO:
        axes.set_aspect("equal")
    x_label, y_label, *_ = format_axis_labels(record)
    set_labels(axes, x_label, y_label, title)


def draw_field_error(axes: Axes, record: Record, field: str = "u") -> None:
    """Draw |u − true u|, or else the misfit to gridded observations, or else the scattered observations."""
    u, reference = record.field[field], record.reference
    if f"{field}_true" in reference:
        truth_name = "reference" if record.info["problem"] == "forward" else "true u"
        draw_image(axes, record, abs(u - reference[f"{field}_true"]), f"|{field} − {truth_name}|", **ERROR_STYLE)
    elif "u_observed" in reference:
        draw_image(axes, record, abs(u - reference["u_observed"]), "|u − observed u|", **ERROR_STYLE)
    else:
        draw_samples(axes, record, abs(reference["observed"]), "|u|", "Observed")


def draw_frame_errors(axes: Axes, record: Record, field: str = "u", **style: Any) -> None:
    """Draw the ℓ2 error of u in each frame, relative to the rms over frames of the norm of the true u."""
    u, truth = (
        _select_first_shot(record, values) for values in (record.field[field], record.reference[f"{field}_true"])
    )
    transverse_axes = tuple(range(u.ndim - 1))
    errors = np.sqrt((abs(u - truth) ** 2).mean(transverse_axes) / ((abs(truth) ** 2).mean() or 1))
    axes.plot(list(record.grid.values())[-1], errors, **style)
    set_labels(axes, format_axis_labels(record)[-1], f"Relative ℓ₂ error of {field}")


def draw_samples(axes: Axes, record: Record, values: np.ndarray, quantity: str, title: str, **style: Any) -> None:
    """Draw `values` at the scattered observations; with three axes, at the 10 % nearest to the middle frame."""
    points = record.reference["points"]
    if len(record.grid) == 3:
        distance = abs(points[:, 2] - get_frame_position(record))
        is_near = distance <= np.quantile(distance, 0.1)
        points, values = points[is_near], values[is_near]
    stride = 1 + len(values) // MAX_MARKER_COUNT
    x, y = points[::stride, :2].T
    markers = axes.scatter(x, y, c=values[::stride], s=4, linewidths=0, rasterized=True, **style)
    _add_colorbar(axes, markers, quantity)
    axes.margins(0)
    x_label, y_label, *_ = format_axis_labels(record)
    set_labels(axes, x_label, y_label, title)


def draw_history(axes: Axes, record: Record, styles: dict[str, dict[str, Any]], y_label: str) -> None:
    """Draw the columns of history.csv that `styles` names, at the epochs that have a value."""
    for column, style in styles.items():
        if (values := record.history.get(column)) is not None and (values > 0).any():
            has_value = ~np.isnan(values)
            marker = "." if has_value.sum() < 10 else ""
            axes.plot(record.history["epoch"][has_value], values[has_value], marker=marker, **style)
    set_labels(axes, "Epoch", y_label)
    axes.locator_params("x", nbins=4, integer=True)
    if axes.lines:
        set_log_scale(axes)


def get_term_style(name: str) -> dict[str, Any]:
    """A loss term has the same style in every figure."""
    if name == "total":
        return {"label": "Total", "color": "k", "linewidth": 1.5}
    index = LOSS_NAMES.index(name) if name in LOSS_NAMES else len(LOSS_NAMES)
    label = "PDE" if name == "pde" else escape_mathtext(name.capitalize())
    return get_line_style(index) | {"label": label, "linewidth": 0.9}


def draw_losses(axes: Axes, record: Record, names: Iterable[str] = ("total", *LOSS_NAMES)) -> None:
    draw_history(axes, record, {f"loss_{name}": get_term_style(name) for name in names}, "Loss")
