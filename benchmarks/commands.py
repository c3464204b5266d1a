"""Wall time and peak memory of whole commands, start-up and figures included.

Arguments select the rows whose names contain one of them.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from scipy.io import savemat

from benchmarks.common import build_config, print_header, print_row
from benchmarks.problems import LONG_RECORD
from pinn_runner.storage.records import Record

TRAIN_SCRIPT = Path(__file__).resolve().parent.parent / "train.py"
HARMONIC_TRAP = ["equation=custom", "equation.residual=I*u_t + 0.5*u_xx - V*u", "noise=0.02"]


def write_coherent_state(path, size):
    x, t = np.linspace(-4, 4, size), np.linspace(0, 4, size + 1)
    X, T = np.meshgrid(x, t, indexing="ij")
    u = np.exp(-((X - np.cos(T)) ** 2) / 2 - 1j * (T / 2 + X * np.sin(T) - np.sin(2 * T) / 4))
    if path.suffix == ".csv":
        table = np.stack([X, T, u.real, u.imag], -1).reshape(-1, 4)
        np.savetxt(path, table, "%.8g", ",", header="x,t,re,im", comments="")
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(x=x, t=t, u=u)
    elif path.suffix == ".mat":
        savemat(path, {"x": x, "t": t, "u": u})
    else:
        np.savez(path, x=x, t=t, u=u)
    return f"data.path={path}"


def list_single_runs(directory):
    yield "--help", lambda: ["--help"]
    yield "a misspelt key", lambda: ["sede=1"]
    for overrides in ("", "noise=5pct", "model=spectral", "model=mpinn noise=5pct", "equation=rogue_wave noise=5pct"):
        yield overrides or "the default run", overrides.split
    for size, suffix in [(100, "csv"), (316, "csv"), (1000, "csv"), (1000, "npz"), (1000, "mat"), (1000, "h5")]:
        path = directory / f"u{size}.{suffix}"
        yield (
            f"{size} × {size + 1} samples, .{suffix}",
            lambda p=path, n=size: [*HARMONIC_TRAP, write_coherent_state(p, n)],
        )
    yield "the long record, clean", lambda: LONG_RECORD
    yield "the long record, 2 % noise", lambda: [*LONG_RECORD, "noise=0.02"]


def list_repeated_commands(directory):
    """Yield commands that reuse the results of an earlier one, or run many jobs."""
    for job_count in (4, 40):
        sweep = ["-m", "noise=0.02", f"seed=range({job_count})", "figures=false"]
        for launcher in ("basic", "joblib"):
            sweep_override = f"hydra.sweep.dir={directory}/{launcher}{job_count}"
            yield f"a sweep of {job_count}, {launcher}", [*sweep, f"hydra/launcher={launcher}", sweep_override]
        yield f"a sweep of {job_count}, repeated", [*sweep, sweep_override]
    for state in ("first", "repeated"):
        yield f"table=all, {state}", ["table=all"]
    for epochs in (3_000, 30_000):
        run_directory = directory / f"paper{epochs}"
        yield f"resume after {epochs} epochs", prepare_interrupted_run(run_directory, epochs)


def prepare_interrupted_run(run_directory, epochs):
    """Yield the argument that resumes it. As a generator, it trains nothing for a row that is filtered out."""
    settings = (
        "recipe=paper",
        "recipe.compile=false",
        f"recipe.epochs={epochs + 1}",
        f"recipe.checkpoint_every={epochs}",
    )
    from pinn_runner.runs import experiment  # imported late: a child process inherits its parent's peak memory

    with mock.patch.object(experiment, "save_results", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        experiment.run_experiment(build_config(*settings), run_directory, progress=False)
    yield f"resume={run_directory}"


def measure_command(directory, *arguments):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, TRAIN_SCRIPT, *arguments], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, round(usage.ru_maxrss / 1024), os.waitstatus_to_exitcode(status)


def main(*filters):
    print_header("command", "s", "MB", "exit code", "training s", "v_rel_l2_lit")
    with tempfile.TemporaryDirectory() as root:
        for index, (label, overrides) in enumerate(list_single_runs(Path(root))):
            if any(part in label for part in filters or [""]):
                directory = Path(root, str(index))
                cost = measure_command(root, *overrides(), f"hydra.run.dir={directory}")
                metrics = Record(directory).metrics if directory.exists() else {}
                print_row(label, *cost, metrics.get("train_seconds", ""), metrics.get("v_rel_l2_lit", ""))
        for label, arguments in list_repeated_commands(Path(root)):
            if any(part in label for part in filters or [""]):
                print_row(label, *measure_command(root, *arguments), "", "")


if __name__ == "__main__":
    main(*sys.argv[1:])
