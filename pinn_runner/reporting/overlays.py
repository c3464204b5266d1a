"""Panels that overlay the methods that solve one problem."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pinn_runner.reporting import canvas, panels
from pinn_runner.storage.records import Record

TIME_POINT_COUNT = 200
MAX_LINEAR_TIME_RATIO = 5  # of the slowest method to the fastest, whose curve must remain readable


@dataclass(frozen=True)
class Method:
    records: list[Record]  # one for each seed
    style: dict[str, Any]  # with its label, which is the same in every panel


def resample_histories(records: list[Record], column: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return common times in seconds, and `column` at them for each of the `records` that has it.

    A run keeps its first value before it, and its last value after it, so every time has the same seeds.
    """
    histories = []
    for history in (record.history for record in records if {column, "seconds"} <= record.history.keys()):
        if (is_valid := (history[column] > 0) & (history["seconds"] > 0)).any():
            histories.append((history["seconds"][is_valid], np.log(history[column][is_valid])))
    if not histories:
        return None
    start, end = min(seconds[0] for seconds, _ in histories), max(seconds[-1] for seconds, _ in histories)
    times = np.union1d(np.geomspace(start, end, TIME_POINT_COUNT), np.linspace(start, end, TIME_POINT_COUNT))
    return times, np.exp([np.interp(times, *history) for history in histories])


def draw_convergence(axes: Axes, methods: list[Method], column: str, y_label: str, title: str) -> None:
    """Draw the median of `column` against the training time, with the interquartile range over seeds."""
    end_times = []
    for method in methods:
        if resampled := resample_histories(method.records, column):
            times, values = resampled
            q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
            axes.plot(times, median, marker="o", markevery=[-1], markersize=3, **method.style)
            axes.fill_between(times, q1, q3, color=method.style["color"], alpha=0.18, linewidth=0)
            end_times.append(times[-1])
    canvas.set_log_scale(axes)
    if end_times and max(end_times) > MAX_LINEAR_TIME_RATIO * min(end_times):
        axes.set_xscale("log")
    else:
        axes.set_xlim(left=0)
    canvas.set_labels(axes, "Training time (s)", y_label, title)


def build_solution_panels(methods: list[Method], title: str) -> Iterator[canvas.Panel]:
    """Yield panels of V, or without it of the first field at one time, and of the error if the truth is known."""
    record = methods[0].records[0]
    if all(method.records[0].potential is not None for method in methods):
        for part in panels.get_potential_parts(record):
            yield partial(_draw_potentials, methods=methods, part=part, title=title)
        if "v_true" in record.reference:
            yield partial(_draw_potential_errors, methods=methods, title=title)
    else:
        yield partial(_draw_amplitudes, methods=methods, title=title)
        if f"{record.field_names[0]}_true" in record.reference and record.info["problem"] != "stationary":
            yield partial(_draw_field_errors, methods=methods, title=title)


def _select_potential_line(record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, str]:
    """Return x, V and any true V. With two transverse axes they are on the middle line, which the text names."""
    assert record.potential is not None
    columns, (x_axis, *y_axis, _) = record.potential, record.grid
    mask, text = np.ones(len(columns[x_axis]), bool), ""
    for axis in y_axis:
        positions = np.unique(columns[axis])
        position = positions[len(positions) // 2]
        mask, text = columns[axis] == position, panels.format_position(record, axis, position)
    truth = record.reference["v_true"][mask] if "v_true" in record.reference else None
    return columns[x_axis][mask], (columns["v_re"] + 1j * columns["v_im"])[mask], truth, text


def _draw_potentials(axes: Axes, methods: list[Method], part: str, title: str) -> None:
    name, select_part, _ = panels.PARTS[part]
    x, _, truth, position = _select_potential_line(record := methods[0].records[0])
    if truth is not None:
        axes.plot(x, select_part(truth), label="Reference", **panels.TRUTH_STYLE)
    for method in methods:
        x, potential, _, _ = _select_potential_line(method.records[0])
        axes.plot(x, select_part(potential), **method.style)
    canvas.set_labels(axes, panels.format_axis_labels(record)[0], f"{name} at {position}" if position else name, title)


def _draw_potential_errors(axes: Axes, methods: list[Method], title: str) -> None:
    for method in methods:
        x, potential, truth, _ = _select_potential_line(method.records[0])
        if truth is not None:
            axes.plot(x, abs(potential - truth), **method.style)
    panels.set_error_scale(axes)
    canvas.set_labels(axes, panels.format_axis_labels(methods[0].records[0])[0], "|V − reference|", title)


def _draw_amplitudes(axes: Axes, methods: list[Method], title: str) -> None:
    """A forward problem is drawn at its last time, where errors have accumulated, and a fit at the middle one."""
    record = methods[0].records[0]
    fraction = 1.0 if record.info["problem"] == "forward" else 0.5
    field = record.field_names[0]
    if f"{field}_true" in record.reference:
        x, truth, _ = panels.select_line(record, record.reference[f"{field}_true"], fraction)
        axes.plot(x, abs(truth), label="Reference", **panels.TRUTH_STYLE)
    for method in methods:
        x, u, position = panels.select_line(method.records[0], method.records[0].field[field], fraction)
        axes.plot(x, abs(u), **method.style)
    canvas.set_labels(
        axes, panels.format_axis_labels(record)[0], f"|{field}| at {position}".removesuffix(" at "), title
    )


def _draw_field_errors(axes: Axes, methods: list[Method], title: str) -> None:
    for method in methods:
        if f"{(field := method.records[0].field_names[0])}_true" in method.records[0].reference:
            panels.draw_frame_errors(axes, method.records[0], field, **method.style)
    panels.set_error_scale(axes)
    canvas.set_title(axes, title)
