"""Helpers that the benchmarks share."""

import tempfile
from pathlib import Path

from pinn_runner.cli.compose import compose_config
from pinn_runner.runs.resolve import resolve_config


def build_config(*overrides):
    return resolve_config(compose_config(list(overrides)))


def run_case(*overrides):
    """Return the metrics of a complete run, with its warnings, its chosen settings and the time at each epoch."""
    from pinn_runner.runs.experiment import run_experiment

    with tempfile.TemporaryDirectory() as directory:
        record = run_experiment(build_config("figures=false", *overrides), Path(directory), progress=False)
        info = {key: record.info[key] for key in ("warnings", "chosen")}
        return record.metrics | info | {"epoch_times": record.history["seconds"]}


def print_row(*cells):
    """Print one row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))
