"""The figures of one run."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pinn_runner.reporting import canvas, panels
from pinn_runner.reporting.canvas import FigureSpec, Panel
from pinn_runner.reporting.state_figures import build_state_figures
from pinn_runner.storage.records import Record

PHASE_STYLE: dict[str, Any] = {"cmap": "twilight", "vmin": -np.pi, "vmax": np.pi}
PHASE_LABEL = "arg u (rad)"
AUXILIARY_LOSSES = ("smooth", "scale")
INSET_FRACTION = 0.09  # of each axis on either side of the peak: about the 2 × 1 window of the DdONN-PINNs paper


def draw_run(record: Record) -> None:
    """Write the run's figures into its `figures` directory, as PNG and PDF."""
    if record.info["problem"] == "forward":
        figures = dict(_build_forward_figures(record))
    elif record.info["problem"] == "stationary":
        figures = dict(build_state_figures(record))
    else:
        figures = dict((_build_wavefield_figures if record.potential is None else _build_potential_figures)(record))
    if "measured" in record.reference:
        figures["fit"] = FigureSpec(list(build_fit_panels(record)), 3)
    figures["loss"] = FigureSpec(list(_build_history_panels(record)), 3)
    title = "{equation}, {model}, noise {noise:g}".format(**record.metrics)
    for name, spec in figures.items():
        canvas.write_figure(record.output_directory / "figures" / name, spec, title, _format_note(record, name))


def _format_note(record: Record, figure_name: str) -> str:
    """The frame and the shot that the figure shows, if the run has several."""
    parts = []
    if len(record.grid) == 3 and figure_name in ("field", "error", "residual"):
        parts.append(f"Maps at {panels.format_frame_label(record, panels.get_frame_position(record))}")
    if (labels := record.field.get("shot")) is not None and figure_name not in ("potential", "loss"):
        parts.append(f"Shot {str(labels[0]).removesuffix('.0')} (the first of {len(labels)})")
    return ". ".join(parts)


def _build_image(record: Record, values: np.ndarray, quantity: str, title: str = "", **style: Any) -> Panel:
    return partial(panels.draw_image, record=record, values=values, quantity=quantity, title=title, **style)


def _build_history_panels(record: Record) -> Iterator[Panel]:
    """Yield the loss terms, their weights if any of them changes, and the errors if they were recorded."""
    yield partial(panels.draw_losses, record=record)
    weights = {column: values for column, values in record.history.items() if column.startswith("weight_")}
    if any(np.nanmin(values) != np.nanmax(values) for values in weights.values()):
        styles = {column: panels.get_term_style(column.removeprefix("weight_")) for column in weights}
        yield partial(panels.draw_history, record=record, styles=styles, y_label="Loss weight")
    names = {f"{field}_rel_l2": field for field in record.field_names}
    names.setdefault("v_rel_l2", "V")
    styles = {
        column: {"label": f"Error of {name}", "color": "0.45", "linestyle": line_style}
        for (column, name), line_style in zip(names.items(), cycle(canvas.LINE_STYLES))
        if column in record.history
    }
    if styles:
        yield partial(panels.draw_history, record=record, styles=styles, y_label="Relative ℓ₂ error")


def build_loss_group_panels(record: Record) -> Iterator[Panel]:
    """Yield the main and the auxiliary loss terms, as in figure 11 of the DdONN-PINNs paper."""
    main_names = [name for name in ("total", *panels.LOSS_NAMES) if name not in AUXILIARY_LOSSES]
    for names in main_names, AUXILIARY_LOSSES:
        if any((record.history.get(f"loss_{name}", np.zeros(1)) > 0).any() for name in names):
            yield partial(panels.draw_losses, record=record, names=names)


def _build_forward_figures(record: Record) -> Iterator[tuple[str, FigureSpec]]:
    """Each field has its own rows."""
    field_panels = [panel for field in record.field_names for panel in _build_solution_panels(record, field)]
    has_reference = f"{record.field_names[0]}_true" in record.reference
    yield "field", FigureSpec(field_panels, 3 if has_reference else 2)
    if has_reference:
        draws = panels.draw_field_error, _draw_error_growth
        yield (
            "error",
            FigureSpec([partial(d, record=record, field=field) for field in record.field_names for d in draws], 2),
        )


def _build_solution_panels(record: Record, field: str) -> Iterator[Panel]:
    """Yield a row of images and a row of slices."""
    values, truth = record.field[field], record.reference.get(f"{field}_true")
    style = {
        "vmin": 0,
        "vmax": max(abs(panels.select_frame(record, a)).max() for a in (values, truth) if a is not None),
    }
    if truth is not None:
        yield _build_image(record, abs(truth), f"|{field}|", "Reference", **style)
    yield _build_image(record, abs(values), f"|{field}|", "Solution", **style)
    if np.iscomplexobj(values):
        yield _build_image(record, np.angle(values), f"arg {field} (rad)", "Solution", **PHASE_STYLE)
    else:
        yield _build_image(record, values, field, "Solution", cmap="RdBu_r", vmin=-style["vmax"], vmax=style["vmax"])
    for fraction in (0.5, 1.0) if truth is None else (0.0, 0.5, 1.0):
        yield partial(_draw_slice, record=record, field=field, fraction=fraction)


def _draw_slice(axes: Axes, record: Record, field: str, fraction: float) -> None:
    """Draw the modulus of `field` at `fraction` of the time interval."""
    if (truth := record.reference.get(f"{field}_true")) is not None:
        x, line, _ = panels.select_line(record, truth, fraction)
        axes.plot(x, abs(line), label="Reference", **panels.TRUTH_STYLE)
    x, line, position = panels.select_line(record, record.field[field], fraction)
    axes.plot(x, abs(line), color=canvas.BLUE, label=None if truth is None else "Solution")
    axes.set_ylim(bottom=0)
    canvas.set_labels(axes, panels.format_axis_labels(record)[0], f"|{field}|", position)


def _draw_error_growth(axes: Axes, record: Record, field: str) -> None:
    panels.draw_frame_errors(axes, record, field, color=canvas.BLUE)
    panels.set_error_scale(axes)


def _build_potential_figures(record: Record) -> Iterator[tuple[str, FigureSpec]]:
    assert record.potential is not None
    parts = panels.get_potential_parts(record)
    if len(record.grid) == 3:
        images = [image for part in parts for image in _build_potential_images(record, record.potential, part)]
        yield "potential", FigureSpec(images, len(images) // len(parts))
    else:
        curves: list[Panel] = [partial(panels.draw_potential, record=record, part=part) for part in parts]
        if "v_true" in record.reference or "v_re_std" in record.potential:
            curves.append(partial(panels.draw_potential_error, record=record))
        yield "potential", FigureSpec(curves, len(curves))
    images = [
        _build_image(record, abs(record.field["u"]), "|u|", "Fitted", vmin=0),
        _build_image(record, np.angle(record.field["u"]), PHASE_LABEL, "Fitted", **PHASE_STYLE),
    ]
    if "u_true" in record.reference or "measured" not in record.reference:
        images.append(partial(panels.draw_field_error, record=record))
    yield "field", FigureSpec(images, len(images))


def _build_potential_images(record: Record, columns: dict[str, np.ndarray], part: str) -> Iterator[Panel]:
    """Yield images of one `part` of V, its standard error and its true value, from the `columns` of potential.csv."""
    name, select_part, _ = panels.PARTS[part]
    x, y = (np.unique(columns[axis]) for axis in list(record.grid)[:2])
    build_image, shape = partial(_build_image, record, coordinates=[x, y]), (len(x), len(y))
    potential, std = columns[f"v_{part}"], columns.get(f"v_{part}_std")
    # Where u is near 0, V is arbitrary, so only the well-determined points set the color scale.
    determined = potential if std is None else potential[~(std > 10 * np.nanquantile(std, 0.25))]
    limits = {"vmin": determined.min(), "vmax": determined.max()}
    yield build_image(potential.reshape(shape), name, "Recovered", **limits)
    if std is not None:
        yield build_image(std.reshape(shape), name, "Standard error", cmap="magma", norm="log" if std.any() else None)
    if "v_true" in record.reference:
        yield build_image(select_part(record.reference["v_true"]).reshape(shape), name, "True", **limits)


def _build_wavefield_figures(record: Record) -> Iterator[tuple[str, FigureSpec]]:
    images = list(build_field_panels(record))
    yield "field", FigureSpec(images, max(len(images) // 2, 2))
    images = [*_build_core_panels(record), *_build_amplitude_error_panels(record)]
    if "u_true" in record.reference or "u_observed" in record.reference:
        images.append(partial(panels.draw_field_error, record=record))
    if images:
        yield "error", FigureSpec(images, len(images))
    if images := list(build_residual_panels(record)):
        yield "residual", FigureSpec(images, 2)


def build_field_panels(record: Record, has_inset: bool = False) -> Iterator[Panel]:
    """Yield a row of amplitudes and a row of phases: true, observed and reconstructed, on one color scale."""
    reference, u = record.reference, record.field["u"]
    amplitude_style = {"vmin": 0, "vmax": abs(panels.select_frame(record, reference.get("u_true", u))).max()}
    # A phase that never wraps where |u| is large would be a single color on the cyclic scale.
    frame = panels.select_frame(record, u)
    phases = np.angle(frame[abs(frame) >= 0.2 * abs(frame).max()])
    is_wrapped = np.ptp(phases) > np.pi
    phase_style = PHASE_STYLE if is_wrapped else {"cmap": "cividis", "vmin": phases.min(), "vmax": phases.max()}
    for quantity, transform, style in ("|u|", np.abs, amplitude_style), (PHASE_LABEL, np.angle, phase_style):
        if "u_true" in reference:
            yield _build_image(record, transform(reference["u_true"]), quantity, "True", **style)
        if "u_observed" in reference:
            yield _build_image(record, transform(reference["u_observed"]), quantity, "Observed", **style)
        elif np.iscomplexobj(reference.get("observed", 0.0)):
            values = transform(reference["observed"])
            yield partial(
                panels.draw_samples, record=record, values=values, quantity=quantity, title="Observed", **style
            )
        image = _build_image(record, transform(u), quantity, "Reconstructed", **style)
        if has_inset and transform is np.abs:
            image = partial(_draw_with_peak_inset, draw_image=image, record=record, **style)
        yield image


def _draw_with_peak_inset(axes: Axes, draw_image: Panel, record: Record, **style: Any) -> None:
    draw_image(axes)
    amplitude, (x, y, *_) = abs(panels.select_frame(record, record.field["u"])), record.grid.values()
    peak_x, peak_y = np.unravel_index(amplitude.argmax(), amplitude.shape)
    offsets = INSET_FRACTION * np.array([-1, 1])
    limits = {"xlim": x[peak_x] + np.ptp(x) * offsets, "ylim": y[peak_y] + np.ptp(y) * offsets}
    inset = axes.inset_axes((0.62, 0.62, 0.36, 0.36), xticks=[], yticks=[], **limits)
    inset.pcolormesh(x, y, amplitude.T, shading="nearest", rasterized=True, **style)
    inset.spines[:].set_color("w")
    axes.indicate_inset_zoom(inset, edgecolor="w", alpha=1, linewidth=0.5)


def _build_core_panels(record: Record) -> Iterator[Panel]:
    if (core := record.reference.get("core")) is not None:
        yield _build_image(record, core, "", "Core (black) and edge", cmap="Greys", vmin=0, vmax=1)


def _build_amplitude_error_panels(record: Record) -> Iterator[Panel]:
    if "u_true" in record.reference:
        error = abs(record.field["u"]) - abs(record.reference["u_true"])
        limit = abs(panels.select_frame(record, error)).max()
        yield _build_image(record, error, "|u| − true |u|", cmap="RdBu_r", vmin=-limit, vmax=limit)


def build_decomposition_panels(record: Record) -> Iterator[Panel]:
    """Yield the regions, the residual and the amplitude error, as in figure 9 of the DdONN-PINNs paper."""
    yield from _build_core_panels(record)
    if "residual" in record.reference:
        yield _build_image(record, abs(record.reference["residual"]), "|residual|", **panels.ERROR_STYLE)
    yield from _build_amplitude_error_panels(record)


def build_residual_panels(record: Record) -> Iterator[Panel]:
    if "residual" in record.reference:
        yield from (partial(draw, record=record) for draw in (_draw_residual, _draw_residual_by_slope))


def _draw_residual(axes: Axes, record: Record) -> None:
    residual = abs(record.reference["residual"])
    panels.draw_image(axes, record, residual, "|residual|", "With contours of |u|", **panels.ERROR_STYLE)
    amplitude = abs(panels.select_frame(record, record.field["u"]))
    axes.contour(
        *list(record.grid.values())[:2], amplitude.T, levels=5, colors="w", linewidths=0.5, linestyles="dashed"
    )


def _draw_residual_by_slope(axes: Axes, record: Record) -> None:
    amplitude = abs(panels.select_frame(record, record.field["u"]))
    slope = np.hypot(*np.gradient(amplitude, *list(record.grid.values())[:2])).ravel()
    residual = abs(panels.select_frame(record, record.reference["residual"])).ravel()
    stride = 1 + len(slope) // panels.MAX_MARKER_COUNT
    axes.plot(slope[::stride], residual[::stride], ".", color=canvas.BLUE, markersize=2, alpha=0.4, rasterized=True)
    correlation = record.metrics.get("residual_gradient_correlation")
    title = "" if correlation is None else f"Pearson's r = {correlation:.2f}".replace("-", "−")
    canvas.set_labels(axes, "|∇|u||", "|residual|", title)


def build_fit_panels(record: Record) -> Iterator[Panel]:
    """Yield rows of measurement, prediction and whitened residual.

    With one transverse axis the rows are |u| and Re u, or the intensity. With two they are up to three planes.
    """
    coordinates = [record.reference[f"measured_{axis}"] for axis in record.grid]
    arrays = [record.reference[name] for name in ("measured", "predicted", "whitened", "outliers")]
    if len(coordinates) == 2:
        frames = [("", arrays)]
    else:
        indices = np.unique(np.linspace(0, len(coordinates[2]) - 1, 3).round().astype(int))
        frames = [
            (f", {panels.format_frame_label(record, coordinates[2][i])}", [a[..., i] for a in arrays]) for i in indices
        ]
    # The quantity and its transform, then the title and the transform of the residual.
    rows: list[tuple[str, Any, str, Any]] = [("Intensity", np.real, "Residual", np.real)]
    if np.iscomplexobj(arrays[0]):
        rows = [("|u|", np.abs, "Residual, Re", np.real), ("Re u", np.real, "Residual, Im", np.imag)]
    build_image = partial(_build_image, record, coordinates=coordinates)
    for label, (measured, predicted, whitened, is_outlier) in frames:
        for quantity, transform, title, select_part in rows if len(coordinates) == 2 else rows[:1]:
            # The prediction sets the color scale, which an outlier would otherwise dominate.
            limits = {"vmin": transform(predicted).min(), "vmax": transform(predicted).max()}
            yield build_image(transform(measured), quantity, f"Measured{label}", **limits)
            yield build_image(transform(predicted), quantity, f"Predicted{label}", **limits)
            image = build_image(select_part(whitened), "Standard deviations", title, cmap="RdBu_r", vmin=-4, vmax=4)
            yield partial(_draw_with_outliers, draw_image=image, coordinates=coordinates, is_outlier=is_outlier)


def _draw_with_outliers(axes: Axes, draw_image: Panel, coordinates: list[np.ndarray], is_outlier: np.ndarray) -> None:
    draw_image(axes)
    if is_outlier.any():
        x, y = (values[indices] for values, indices in zip(coordinates, np.nonzero(is_outlier), strict=False))
        style: dict[str, Any] = {"color": "#00c040", "markersize": 3, "markeredgewidth": 0.7, "rasterized": True}
        axes.plot(x, y, "x", label="Excluded sample", scalex=False, scaley=False, **style)
        canvas.set_title(axes, f"{axes.get_title('left')}, {is_outlier.sum()} excluded")
