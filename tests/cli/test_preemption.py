"""Real signals to submitit workers, under its local executor and under mock SLURM commands."""

import os
import subprocess
from pathlib import Path

import pytest
from cli_support import TRAIN, run_command
from support import TINY, assert_runs_equal

from pinn_runner.cli.compose import Composer, enable_slurm_requeue
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs import experiment
from pinn_runner.storage.records import Record, read_csv

SETTINGS = [*TINY, "recipe.epochs=12", "recipe.checkpoint_every=2", "figures=false", "device.threads=1"]
SWEEP = ["-m", *SETTINGS, "hydra.sweep.dir=sweep"]
# A Hydra callback runs in the worker. It logs each trained epoch, and signals once at each of the given epochs.
CALLBACK = """
import os, signal
from pathlib import Path
from hydra.experimental.callback import Callback

class Preempt(Callback):
    def __init__(self, epochs):
        self.epochs = list(epochs)

    def on_job_start(self, **_):
        from pinn_runner.runs import experiment

        preemption_epochs = self.epochs

        class PreemptedTrainer(experiment.Trainer):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                self.on_step = self.log_epoch

            def log_epoch(self):
                with open("epochs.log", "a") as log:
                    print(self.epoch, file=log)
                if self.epoch in preemption_epochs and not (marker := Path(f"preempted-{self.epoch}")).exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGTERM)
                    os.kill(os.getpid(), signal.SIGUSR2)

        experiment.Trainer = PreemptedTrainer
"""
MOCK_SLURM = {
    "sbatch": """cp "$1" submitted.sh
        export SLURM_JOB_ID=7
        (touch queued; while rm queued; do bash submitted.sh; done; touch ended) >slurm.log 2>&1 &
        echo Submitted batch job 7""",
    "srun": 'while [[ $1 == --* ]]; do [[ $1 == --unbuffered ]] || shift; shift; done; exec "$@"',
    "scontrol": '[[ "$*" == "requeue 7" ]] && grep -q "^#SBATCH --requeue" submitted.sh && touch queued',
    "sacct": 'echo "JobID|State|NodeList"; [[ -e ended ]] && echo "7|FAILED|mock" || echo "7|RUNNING|mock"',
    "scancel": "true",
}


@pytest.fixture(autouse=True)
def use_mock_slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("preemption_callback.py").write_text(CALLBACK)
    Path("bin").mkdir()
    for name, script in MOCK_SLURM.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def run_preempted_sweep(epochs, *launcher):
    callback = f"+hydra.callbacks.preempt={{_target_:preemption_callback.Preempt,epochs:{epochs}}}"
    return subprocess.run([*TRAIN, *SWEEP, *launcher, callback], capture_output=True, text=True, timeout=600)


def read_trained_epochs():
    return list(map(int, Path("epochs.log").read_text().split()))


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=submitit_local"],
        # Under a timeout_min below 10, submitit counts every signal as a timeout.
        ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=9", "+hydra.launcher.max_num_timeout=0"],
        ["hydra/launcher=submitit_slurm", "hydra.launcher.timeout_min=9"],
    ],
    ids=["local preemption", "local timeout beyond submitit's retries", "SLURM timeout"],
)
def test_a_job_that_is_stopped_twice_equals_an_uninterrupted_run(launcher, run):
    process = run_preempted_sweep([5, 9], *launcher)
    assert process.returncode == 0, process.stderr
    assert read_trained_epochs() == [1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 9, 10, 11, 12]
    assert_runs_equal(Record(Path("sweep/0")), run(*SETTINGS))


def test_a_job_that_slurm_refuses_to_requeue_resumes_with_its_sweep(run):
    Path("bin/scontrol").write_text("#!/bin/bash\nexit 1\n")
    process = run_preempted_sweep([5], "hydra/launcher=submitit_slurm")
    assert process.returncode == 1 and "preempted" in process.stderr and "scontrol" in process.stderr
    assert read_csv(Path("sweep/results.csv"))[0]["status"] == Record(Path("sweep/0")).info["status"] == "interrupted"
    assert Path("sweep/0/checkpoint.pt").exists()
    assert run_command(*SWEEP) == 0
    assert_runs_equal(Record(Path("sweep/0")), run(*SETTINGS))


def test_a_users_launcher_file_inherits_requeueing_and_can_disable_it():
    Path("hydra/launcher").mkdir(parents=True)
    Path("hydra/launcher/cluster.yaml").write_text("defaults: [submitit_slurm, _self_]\npartition: long")
    enable_slurm_requeue()
    for overrides, expected in (([], 100), (["hydra.launcher.max_num_timeout=0"], 0)):
        assert Composer(".").compose(["hydra/launcher=cluster", *overrides]).hydra.launcher.max_num_timeout == expected


def test_a_failed_job_resumes_from_its_checkpoint(monkeypatch):
    epochs = []

    class FailingTrainer(Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.on_step = self.fail_once

        def fail_once(self):
            epochs.append(self.epoch)
            if len(epochs) == 5:
                raise OSError("No space left on device")

    monkeypatch.setattr(experiment, "Trainer", FailingTrainer)
    assert (run_command(*SWEEP), run_command(*SWEEP)) == (1, 0)
    assert epochs == [1, 2, 3, 4, 5, *range(5, 13)]


def test_a_long_checkpoint_period_is_limited_in_seconds(monkeypatch, run):
    saved = []
    monkeypatch.setattr("pinn_runner.optimizers.trainer._MAX_CHECKPOINT_SECONDS", 0)
    save = experiment.save_checkpoint
    monkeypatch.setattr(experiment, "save_checkpoint", lambda *arguments: saved.append(save(*arguments)))
    run(*TINY, "recipe.epochs=3", "recipe.checkpoint_every=1000")
    assert len(saved) == 3 + 1
