"""Helpers for the tests of cli/ and reporting/: running the command, and fake runs that need no training."""

import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from pinn_runner.cli import main
from pinn_runner.storage.records import FORMAT, Record, write_arrays, write_csv, write_json

TRAIN = [sys.executable, str(Path(__file__).parent.parent / "train.py")]
SHORT_RUN = ("recipe=paper", "recipe.epochs=3", "figures=false")
LONG_RUN = ("recipe=paper", "recipe.epochs=1e7", "recipe.compile=false", "figures=false")


def run_command(*arguments):
    """The exit code of the command, run in this process."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as exit:
        return exit.code
    return 0


def snapshot_files(directory):
    """Every file but the lock, which is empty."""
    files = (path for path in Path(directory).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def compile_latex(directory, pattern):
    """The log of pdfLaTeX on the files that match `pattern`, each on its own pages. Skips the test without it."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs LaTeX with booktabs")
    inputs = "".join(path.read_text(encoding="utf-8") + r"\clearpage" for path in sorted(directory.glob(pattern)))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (directory / "all.ltx").write_text(f"{preamble}\n{inputs}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "all.ltx"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout, done.stdout
    return done.stdout


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("timed out waiting for the condition")


def terminate_command(arguments, trigger_file):
    """The exit code and stderr of the command, which gets SIGTERM when `trigger_file` exists."""
    with subprocess.Popen([*TRAIN, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: trigger_file.exists() or process.poll() is not None)
            process.send_signal(signal.SIGTERM)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    return process.returncode, errors


def create_fake_run(config, directory, progress=False, *, truth=True, gridded=True, axes=None):
    """A stub for `run_experiment`. Every error is (seed + 1)·(noise level + 0.01)."""
    is_potential = "V" in (config.equation.residual or "")
    axes = axes or ("xt" if is_potential else "xy")
    grid = {name: np.linspace(-1, 1, size) for name, size in zip(axes, (21, 13, 5), strict=False)}
    mesh = np.meshgrid(*grid.values(), indexing="ij")
    u = np.exp(-4 * (mesh[0] - 0.5) ** 2 + 1j * mesh[-1])
    reference = {"points": np.stack(mesh, -1).reshape(-1, len(axes)), "observed": u.ravel()}
    if gridded:
        reference["u_observed"] = np.where(mesh[0] < -0.9, np.nan, 1.02 * u)
    if truth:
        reference["u_true"] = 1.01 * u

    directory.mkdir(parents=True, exist_ok=True)
    if is_potential:
        columns = {name: points[..., 0].ravel() for name, points in zip(axes[:-1], mesh, strict=False)}
        x = columns[axes[0]]
        v, std = x**2 + 0.2j * x, np.where(x < -0.7, 1e6, 0.02)
        columns |= {"v_re": v.real, "v_im": v.imag, "v_re_std": std, "v_im_std": std}
        rows = zip(*columns.values(), strict=True)
        write_csv(directory / "potential.csv", (dict(zip(columns, row, strict=True)) for row in rows))
        reference |= {"v_true": 1.01 * v} if truth else {}
        names = [f"{part}_{norm}" for part in ("v_re", "v_im", "u") for norm in ("linf", "rel_l2")]
    else:
        reference |= {"residual": np.where(mesh[0] > 0.9, np.nan, 0.1 * u)}
        reference |= {"core": abs(u).reshape(21, 13, -1)[..., 0] > 0.5}
        names = ["amplitude_mse", "phase_mse", "amplitude_mean_error", "residual_mean", "residual_std"]
        names += ["residual_gradient_mean", "cubic_term_mean", "wavelength", "center_phi", "edge_phi"]
    error, epochs = (config.seed + 1) * (config.noise.level + 0.01), config.recipe.epochs or 40
    seconds = (config.equation.grid.x or 1) ** 2 / 100
    metrics = {"equation": config.equation.name, "model": config.model.name, "recipe": config.recipe.name}
    metrics |= {"noise": config.noise.level, "seed": config.seed, "parameters": 10, "parameters_dense": 12}
    metrics |= {"epochs": epochs, "train_seconds": seconds, "minutes": seconds / 60, "seconds_per_epoch": seconds / 9}
    metrics |= {f"coefficient_{name}": 1.0 for name in config.equation.unknown}
    write_csv(directory / "metrics.csv", [metrics | dict.fromkeys([*names, "loss_pde", "loss_total"], error)])
    history = ({"epoch": n, "loss_data": 1 / n, "loss_pde": n**-2, "loss_total": 2 / n, "alpha": 1} for n in (1, 2, 3))
    errors = {1: {"u_rel_l2": 1.0}, 2: {}, 3: {"u_rel_l2": error}}
    write_csv(directory / "history.csv", (row | {"seconds": row["epoch"]} | errors[row["epoch"]] for row in history))
    write_arrays(directory / "field.npz", grid | {"u": u})
    write_arrays(directory / "reference.npz", reference)
    info = {"format": FORMAT, "status": "finished", "config": asdict(config), "versions": {}, "data_hash": None}
    info |= {"problem": "potential" if is_potential else "wavefield", "units": {axes[0]: "µm"}}
    info |= {"chosen": {"width": 14, "depth": 2, "collocation": [28, 9]}}
    info |= {"stages": [{"name": "adam", "epochs": 3, "stopped": "budget spent"}], "warnings": [], "notes": []}
    write_json(
        directory / "run.json", info | {"hardware": {"cpu": "Abacus", "cores": 2, "threads": 1, "device": "cpu"}}
    )
    return Record(directory)


def stub_training(monkeypatch, get_error=lambda config: None):
    """Replace training by `create_fake_run`, or raise what `get_error` returns. Returns the trained configs."""
    trained = []

    def run(config, directory, progress=True, attachments=None):
        trained.append(config)
        if error := get_error(config):
            raise error
        return create_fake_run(config, directory)

    monkeypatch.setattr("pinn_runner.runs.experiment.run_experiment", run)
    monkeypatch.setattr(
        "pinn_runner.runs.experiment.resume_experiment",
        lambda directory, *options: Record(directory),
    )
    return trained
