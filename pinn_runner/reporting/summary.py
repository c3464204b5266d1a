"""The summary that is printed at the end of a run."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from pinn_runner.storage.records import Record

# The label of each line, with its metrics and their labels. Metrics that a run lacks are omitted.
METRIC_LINES = {
    "relative L2 error": {"v_re_rel_l2": "Re V", "v_im_rel_l2": "Im V", "u_rel_l2": "u"},
    "estimated error": {"error_estimate": "u"},
    "where |u| is large": {"v_rel_l2_lit": "V"},
    "MSE": {"amplitude_mse": "amplitude", "phase_mse": "phase"},
    "MSE of the input": {"input_amplitude_mse": "amplitude", "input_phase_mse": "phase"},
    "|residual|": {"residual_mean": "mean", "residual_std": "std"},
    "misfit to the data": {"held_out_rel_l2": "held out", "propagation_rel_l2": "re-propagated"},
}
LOSS_LINE = {"loss_pde": "PDE", "loss_initial": "initial", "loss_boundary": "boundary"}
MAX_PRINTED_STAGES = 3
MIN_VISIBLE_CHANGE = 2e-3  # relative to the input; heuristic: half a level of a figure's 256-level color map


def format_summary(record: Record) -> str:
    heading = "{equation}, {model}, recipe {recipe}: {parameters} parameters, {epochs} epochs in {train_seconds:.1f} s"
    lines = [
        *_format_metrics(record),
        *(("stopped", stage) for stage in list(_format_stages(record))[-MAX_PRINTED_STAGES:]),
        *(("note", note) for note in (*record.info["notes"], *_format_denoising_notes(record))),
        *(("WARNING", warning) for warning in record.info["warnings"]),
        ("saved in", record.output_directory),
    ]
    return "\n".join([heading.format(**record.metrics), *(f"  {label:20}{text}".rstrip() for label, text in lines)])


def _format_metrics(record: Record) -> Iterator[tuple[str, str]]:
    metrics = record.metrics
    lines, fields = dict(METRIC_LINES), record.field_names
    if record.info["problem"] == "forward":
        lines["relative L2 error"] = {f"{field}_rel_l2": field for field in fields}
        lines["estimated error"] = {"error_estimate": ", ".join(fields)}
        lines |= {"maximum error": {f"{field}_linf": field for field in fields}, "loss": LOSS_LINE}
    for label, names in lines.items():
        if values := [f"{name} {metrics[key]:.2e}" for key, name in names.items() if key in metrics]:
            yield label, "   ".join(values)
    coefficients = [f"coefficient_{name}" for name in record.info["config"]["equation"]["unknown"]]
    for key in (*coefficients, "blur", "scale", "background"):
        if key in metrics:
            error = f" ± {metrics[f'{key}_std']:.2g}" if f"{key}_std" in metrics else ""
            yield key.removeprefix("coefficient_"), f"{metrics[key]:.7g}{error}"
    if metrics.get("stable"):
        yield "linear stability", f"stable: no growth rate above {metrics['growth_rate_resolution']:.1g}"
    elif "stable" in metrics:
        yield "linear stability", f"unstable: growth rate {metrics['growth_rate']:.4g}"
    if "noise_estimate" in metrics:
        level, kind = f"{metrics['noise_estimate']:.3g}", metrics.get("noise_estimate_kind", "")
        yield "estimated noise", f"none above {level}" if kind == "none" else f"{level} {kind}"
    if "chi2_reduced" in metrics:
        yield "reduced chi-square", f"{metrics['chi2_reduced']:.3f}"
    if "log_evidence" in metrics:
        yield "log evidence", f"{metrics['log_evidence']:.1f}"


def _format_stages(record: Record) -> Iterator[str]:
    """Yield one line for each sequence of stages with the same optimizer, with the stop reason of the last."""
    # The fast recipe controls its stages, and issues a warning if a stop reason matters.
    stages = record.info["stages"] if record.metrics["recipe"] != "fast" else []
    for name, group in groupby(stages, key=lambda stage: stage["name"]):
        sequence = list(group)
        yield f"{name} after {sum(stage['epochs'] for stage in sequence)} epochs: {sequence[-1]['stopped']}"


def _format_denoising_notes(record: Record) -> Iterator[str]:
    if 1e-20 < record.metrics.get("input_amplitude_mse", 0) <= record.metrics.get("amplitude_mse", 0):
        yield "the reconstruction is no better than its noisy input"
    if record.info["config"]["equation"].get("residual") is None and "u_observed" in record.reference:
        observed = record.reference["u_observed"]
        if np.nansum(abs(record.field["u"] - observed) ** 2) < MIN_VISIBLE_CHANGE**2 * np.nansum(abs(observed) ** 2):
            yield (
                "the output almost equals the input. If the input is noisy, its noise is correlated, and without an "
                "equation such noise cannot be distinguished from the signal"
            )
