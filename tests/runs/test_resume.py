import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from cli_support import snapshot_files
from support import ROOT, TINY, assert_runs_equal, interrupt_run

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment
from pinn_runner.storage.records import Record

ROGUE = ["equation=rogue_wave", "noise=5pct", "equation.grid.x=20", "equation.grid.y=16"]


@pytest.mark.parametrize(
    ("overrides", "epoch"),
    [
        (["noise=5pct", "recipe.epochs=24"], 15),
        (["model=spectral", "noise=1pct"], 5),
        ([*TINY, "noise=1pct", "recipe.epochs=40", "recipe.lr=0.3"], 25),
        ([*TINY, "recipe.stages=[amos:6,lbfgs:8,lm:3]"], 11),
        ([*TINY, "recipe.stages=[amos:6,lbfgs:8,lm:3]"], 5),
        (
            [
                *TINY,
                "recipe.epochs=12",
                "recipe.adaptive_sampling=true",
                "recipe.adaptive_weights=true",
                "recipe.adapt_every=3",
            ],
            9,
        ),
        ([*ROGUE, "recipe=paper", "model.width=8", "recipe.epochs=12", "recipe.warmup_epochs=2"], 7),
        ([*ROGUE, "model=ddonn", "model.width=8", "recipe.epochs=80"], 61),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(overrides, epoch, run, tmp_path, monkeypatch):
    overrides = [*overrides, "recipe.checkpoint_every=2"]
    interrupt_run(overrides, tmp_path / "broken", epoch, monkeypatch)
    seconds = torch.load(tmp_path / "broken" / "checkpoint.pt", weights_only=True)["training"]["history"]["seconds"]
    resumed = experiment.resume_experiment(tmp_path / "broken")
    assert_runs_equal(resumed, run(*overrides))
    np.testing.assert_allclose(resumed.history["seconds"][: epoch - 1], seconds, rtol=1e-6)  # kept, not trained again


def test_a_killed_process_is_resumed_by_a_new_one(run, tmp_path):
    overrides, directory = [*TINY, "recipe.epochs=600", "recipe.checkpoint_every=20"], tmp_path / "killed"
    command = [sys.executable, str(ROOT / "train.py")]
    with subprocess.Popen([*command, *overrides, "figures=false", f"hydra.run.dir={directory}"]) as process:
        while not (directory / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert Record(directory).info["status"] == "running"
    subprocess.run([*command, f"resume={directory}"], check=True)
    assert_runs_equal(Record(directory), run(*overrides))


def flip_checkpoint_bit(directory):
    data = bytearray((directory / "checkpoint.pt").read_bytes())
    weights = torch.load(directory / "checkpoint.pt", weights_only=True)["training"]["stages"][0]["weights"]
    data[data.index(weights.numpy().tobytes()) + 5] ^= 1
    (directory / "checkpoint.pt").write_bytes(data)


def truncate_checkpoint(directory):
    (directory / "checkpoint.pt").write_bytes((directory / "checkpoint.pt").read_bytes()[:900])


def edit_config(directory):
    info = Record(directory).info
    info["config"]["seed"] = 7
    (directory / "run.json").write_text(json.dumps(info))


def edit_data(directory):
    np.save(directory.parent / "u.npy", 2 * np.load(directory.parent / "u.npy"))


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (flip_checkpoint_bit, "damaged"),
        (truncate_checkpoint, "damaged"),
        (edit_config, "config"),
        (edit_data, "data in .* have changed"),
    ],
)
def test_resuming_is_rejected_with_the_reason_and_touches_nothing(corrupt, reason, tmp_path, monkeypatch):
    np.save(tmp_path / "u.npy", np.exp(1j * np.linspace(0, 1, 80)).reshape(8, 10))
    overrides = [
        *TINY,
        "recipe.epochs=9",
        "recipe.checkpoint_every=2",
        f"data.path={tmp_path}/u.npy",
        "data.benchmark=true",
    ]
    interrupt_run(overrides, directory := tmp_path / "run", 5, monkeypatch)
    corrupt(directory)
    before = snapshot_files(directory)
    with pytest.raises(InputError, match=reason):
        experiment.resume_experiment(directory)
    assert snapshot_files(directory) == before


def test_a_directory_that_holds_a_run_is_never_overwritten(run):
    first = run(*TINY, "recipe.epochs=2")
    before = snapshot_files(first.output_directory)
    with pytest.raises(InputError, match="already holds a run"):
        api.run(*TINY, folder=first.output_directory)
    assert snapshot_files(first.output_directory) == before
