"""The figures of a stationary state and of its stability spectrum."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from pinn_runner.reporting import canvas, panels
from pinn_runner.reporting.canvas import FigureSpec, Panel
from pinn_runner.storage.records import Record

SHOWN_EIGENVALUE_COUNT = 40  # those of lowest frequency; the others continue along the imaginary axis
VISIBLE_AMPLITUDE = 1e-3  # of the peak; a profile is drawn where it exceeds this


def build_state_figures(record: Record) -> Iterator[tuple[str, FigureSpec]]:
    u, state_panels = record.field["u"], list[Panel]()
    if u.ndim == 2:
        draw_image = partial(panels.draw_image, record=record)
        # Where u vanishes, its phase is that of rounding errors.
        phase = np.where(abs(u) > VISIBLE_AMPLITUDE * abs(u).max(), np.angle(u), np.nan)
        state_panels.append(partial(draw_image, values=abs(u), quantity="|u|", vmin=0))
        state_panels.append(
            partial(draw_image, values=phase, quantity="arg u (rad)", cmap="twilight", vmin=-np.pi, vmax=np.pi)
        )
    else:
        state_panels.append(partial(_draw_profile, record=record))
    state_panels.append(partial(_draw_decay, record=record))
    yield "field", FigureSpec(state_panels, len(state_panels))
    if record.spectrum:
        yield "spectrum", FigureSpec([partial(_draw_spectrum, record=record)], 1)


def _format_eigenvalue(record: Record) -> str:
    (name,) = record.info["config"]["equation"]["unknown"]
    return canvas.escape_mathtext(f"{name} = {record.metrics[f'coefficient_{name}']:.6g}".replace("-", "−"))


def _draw_profile(axes: Axes, record: Record) -> None:
    (x,), u = record.grid.values(), record.field["u"]
    if "u_true" in record.reference:
        axes.plot(x, abs(record.reference["u_true"]), label="Reference", **panels.TRUTH_STYLE)
    axes.plot(x, abs(u), color=canvas.BLUE, label="|u|")
    axes.plot(x, u.real, "--", color=canvas.COLORS[2], label="Re u")
    axes.plot(x, u.imag, "-.", color=canvas.ORANGE, label="Im u")
    visible = x[abs(u) > VISIBLE_AMPLITUDE * abs(u).max()]
    if len(visible) > 1:
        axes.set_xlim(visible[0], visible[-1])
    canvas.set_labels(axes, panels.format_axis_labels(record)[0], "u", _format_eigenvalue(record))


def _draw_decay(axes: Axes, record: Record) -> None:
    """Draw |u| and any error on a logarithmic scale; with two axes, their maxima over the second."""
    x, u = next(iter(record.grid.values())), record.field["u"]
    axes.plot(x, abs(u).reshape(len(x), -1).max(1), color=canvas.BLUE)
    if "u_true" in record.reference:
        error = abs(u - record.reference["u_true"]).reshape(len(x), -1).max(1)
        axes.plot(x, error, ":", color="0.3", label="|u − reference|")
    canvas.set_log_scale(axes)
    x_label, *others = panels.format_axis_labels(record)
    canvas.set_labels(axes, x_label, f"Maximum of |u| over {others[0]}" if others else "|u|")


def _draw_spectrum(axes: Axes, record: Record) -> None:
    assert record.spectrum is not None
    real, imaginary, growth_rate = record.spectrum["re"], record.spectrum["im"], record.metrics["growth_rate"]
    is_off_axis = abs(real) > record.metrics["growth_rate_resolution"]
    is_spurious, is_growing = is_off_axis & (record.spectrum["converged"] == 0), is_off_axis & (real > 0)
    is_growing &= ~is_spurious
    limit = 1.2 * max([np.sort(abs(imaginary))[:SHOWN_EIGENVALUE_COUNT][-1], *abs(imaginary[is_growing])])
    is_shown = abs(imaginary) <= limit
    for mask, style in (
        (~is_spurious & ~is_growing, {"marker": ".", "color": canvas.BLUE}),
        (is_growing, {"marker": "o", "color": canvas.ORANGE, "label": "Growing"}),
        (is_spurious, {"marker": "x", "color": "0.6", "label": "Not converged"}),
    ):
        if (mask := mask & is_shown).any():
            axes.plot(real[mask], imaginary[mask], linestyle="", markersize=3.5)[0].update(style)
    half_width = max(1.3 * abs(real[is_shown]).max(), 0.05 * limit)
    axes.set(xlim=(-half_width, half_width), ylim=(-limit, limit))
    canvas.set_labels(axes, "Re λ", "Im λ", f"Growth rate {growth_rate:.3g}")
