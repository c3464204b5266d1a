import os
import subprocess
from pathlib import Path

import pytest
from cli_support import LONG_RUN, SHORT_RUN, TRAIN, run_command, stub_training, terminate_command, wait_until

from pinn_runner.cli.compose import Composer, to_config
from pinn_runner.cli.launch import JobRunner
from pinn_runner.cli.overrides import normalize_override
from pinn_runner.cli.sweeps import Sweep
from pinn_runner.errors import TrainingError
from pinn_runner.runs.resolve import resolve_config
from pinn_runner.storage.records import Record, read_csv

SWEEP_DIRECTORY = "hydra.sweep.dir=sweep"


def read_results(*columns):
    return [tuple(row.get(column) for column in columns) for row in read_csv(Path("sweep/results.csv"))]


def test_results_have_a_row_per_job_with_the_swept_keys(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("noise=clean,0.03", "-m", "equation.coefficients.V0=1,1.5", SWEEP_DIRECTORY) == 0
    expected = [(0, 1, 0.01), (0, 1.5, 0.01), (0.03, 1, 0.04), (0.03, 1.5, 0.04)]
    assert read_results("noise", "equation.coefficients.V0", "u_rel_l2") == expected


def test_failures_stop_no_other_job_and_set_the_exit_code(monkeypatch):
    errors = {0: TrainingError("=diverged"), 1: ZeroDivisionError("a bug")}
    stub_training(monkeypatch, get_error=lambda config: errors.get(config.seed))
    assert run_command("-m", "noise=-1,0", "seed=range(3)", "figures=false", SWEEP_DIRECTORY) == 1
    assert read_results("status") == [("failed",)] * 5 + [("finished",)]
    assert read_results("error")[3:5] == [("'=diverged",), ("ZeroDivisionError: a bug",)]


def test_a_bad_seed_fails_only_its_own_job(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("-m", "model=ppts,ddonn", "seed=-1,0,1", "figures=false", SWEEP_DIRECTORY) == 1
    expected = ["failed", "finished", "finished", "failed", "skipped", "skipped"]
    assert read_results("seed", "status") == list(zip([-1, 0, 1] * 2, expected, strict=True))


def test_incompatible_combinations_are_skipped_and_listed(monkeypatch, capsys):
    stub_training(monkeypatch)
    assert run_command("-m", "equation=cqnlse,rogue_wave", "model=ppts,ddonn", SWEEP_DIRECTORY) == 0
    assert read_results("status") == [("finished",), ("skipped",), ("skipped",), ("finished",)]
    assert "skipped: equation=rogue_wave model=ppts" in capsys.readouterr().err


def test_updating_scalars_in_a_composed_config_equals_composing_it():
    swept = ["model=ppts,mpinn", "noise=0,0.03", "equation.coefficients.V0=1,-0.5", "recipe.epochs=5,7"]
    settings = [normalize_override(override, is_sweep=True) for override in [*swept, "seed=${recipe.epochs},3"]]
    sweep = Sweep(composer := Composer(), settings)
    for job in sweep.create_jobs()[1::4]:
        planned, composed = sweep.plan_job(job).config, to_config(composer.compose(job.overrides))
        assert planned == resolve_config(composed) and planned.specified_keys == composed.specified_keys
    assert sweep.plan_job(sweep.create_jobs()[0]).config.seed == 5


def test_the_longest_sweep_starts_before_most_of_it_is_planned(monkeypatch):
    planned, plan = [], Sweep.plan_job
    monkeypatch.setattr(Sweep, "plan_job", lambda sweep, job: planned.append(job) or plan(sweep, job))
    monkeypatch.setattr("pinn_runner.cli.launch.PLANNING_SECONDS", 0)
    stub_training(monkeypatch, get_error=lambda config: config.seed == 2 and KeyboardInterrupt())
    assert run_command("-m", "seed=range(1000)", "noise=-1,1pct", SWEEP_DIRECTORY) == 130
    assert len(planned) == 6
    rows = read_results("seed", "noise", "status")
    assert (len(rows), rows[3], rows[-1]) == (2000, (1, 0.01, "finished"), (999, 0.01, "pending"))


def test_results_name_the_model_that_ran_and_the_users_coefficients():
    packet = ["equation=custom", "equation.residual=I*u_t + β*u_xx", "equation.initial=exp(-x**2)"]
    packet += ["equation.domain={x:[-4,4],t:[0,0.2]}", "equation.grid={x:16,t:6}", "equation.coefficients.β=-0.5,1"]
    assert run_command("-m", *packet, "model=auto,ddonn", "recipe.epochs=2", "figures=false", SWEEP_DIRECTORY) == 0
    ran = Record(Path("sweep/0")).metrics["model"]
    assert ran != "auto"
    assert read_results("equation.coefficients.β", "model_asked", "model")[:2] == [
        (-0.5, "auto", ran),
        (-0.5, *["ddonn"] * 2),
    ]


@pytest.mark.parametrize(("name", "code"), [("sweep.json", 2), ("0/run.json", 1), ("0/metrics.csv", 1)])
def test_a_corrupt_file_in_a_sweep_is_named(monkeypatch, capsys, name, code):
    stub_training(monkeypatch)
    assert run_command("-m", "noise=0,0.01", SWEEP_DIRECTORY) == 0
    Path("sweep", name).write_text('{"overrides": 3}')
    assert run_command("-m", "noise=0,0.01", SWEEP_DIRECTORY) == code
    errors = capsys.readouterr().err
    assert f"{name} is missing or damaged" in errors and "Traceback" not in errors


def test_seeds_are_summarized_and_drawn(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("-m", "model=ppts,mpinn", "seed=0,1,8", SWEEP_DIRECTORY) == 0
    ppts, mpinn = read_csv(Path("sweep/summary.csv"))
    assert (ppts["model"], mpinn["model"], ppts["seeds"]) == ("ppts", "mpinn", 3)
    assert [ppts[f"u_rel_l2_{part}"] for part in ("min", "median", "max")] == pytest.approx([0.01, 0.02, 0.09])
    assert repr(ppts["epochs_max"]) == "40"
    assert Path("sweep/figures/comparison.png").exists()


def test_an_interrupted_sweep_has_every_row_and_continues_in_its_directory(monkeypatch):
    command = ["-m", "seed=0,1,2", "figures=false", SWEEP_DIRECTORY]
    stub_training(monkeypatch, get_error=lambda config: config.seed == 1 and KeyboardInterrupt())
    assert run_command(*command) == 130
    assert read_results("seed", "status") == [(0, "finished"), (1, "interrupted"), (2, "pending")]
    trained = stub_training(monkeypatch)
    assert run_command("-m", "seed=5,6", SWEEP_DIRECTORY) == 2
    assert run_command(*command) == 0
    assert [config.seed for config in trained] == [1, 2]


@pytest.mark.parametrize(
    ("launcher", "jobs", "workers", "threads"),
    [
        (["hydra/launcher=joblib"], 20, 8, "1"),
        (["hydra/launcher=joblib"], 2, 2, "4"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=3"], 20, 3, "2"),
        (["hydra/launcher=submitit_local", "hydra.launcher.cpus_per_task=4"], 20, 2, "4"),
    ],
)
def test_workers_share_the_cores(monkeypatch, launcher, jobs, workers, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    runner = JobRunner(Composer(), Composer().compose(launcher))
    assert (runner.count_workers(jobs), runner.build_environment(jobs)["OMP_NUM_THREADS"]) == (workers, threads)


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_parallel_launchers_give_the_serial_numbers(launcher):
    command = [*TRAIN, "-m", "seed=0,1", *SHORT_RUN, f"hydra/launcher={launcher}", SWEEP_DIRECTORY]
    subprocess.run(command, check=True, env=os.environ | {"LOKY_MAX_CPU_COUNT": "2"})
    assert run_command("seed=1", *SHORT_RUN, "hydra.run.dir=alone") == 0
    assert read_results("u_rel_l2")[1] == pytest.approx((Record(Path("alone")).metrics["u_rel_l2"],), rel=1e-4)
    assert Record(Path("sweep/1")).info["hardware"]["threads"] == 1


def test_sigterm_reaches_submitit_workers():
    arguments = ["-m", *LONG_RUN, "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=3", SWEEP_DIRECTORY]
    code, errors = terminate_command(arguments, trigger_file=Path("sweep/0/run.json"))
    assert code == 130 and "Traceback" not in errors
    assert read_results("status") == [("interrupted",)]
    wait_until(lambda: Record(Path("sweep/0")).info["status"] == "interrupted")


def test_a_long_sweep_reports_that_none_of_its_first_jobs_can_run(capsys):
    assert run_command("-m", "model=ddonn", "seed=range(60)") == 2
    assert "None of the first 50 jobs can run (model=ddonn" in capsys.readouterr().out
