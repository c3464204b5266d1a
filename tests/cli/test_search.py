import math
import os
import statistics
import subprocess
from pathlib import Path

import pytest
from cli_support import SHORT_RUN, TRAIN, create_fake_run, run_command, stub_training

from pinn_runner.errors import TrainingError
from pinn_runner.storage.records import Record, read_csv, write_csv

SWEEP_DIRECTORY = ("hydra.sweep.dir=sweep", "figures=false")
NOISE = ("-m", "noise=tag(log,interval(1e-3,1))", "objective=u_rel_l2")  # the fake run's error grows with the noise
SHORT = ("hydra.sweeper.n_trials=5", "hydra.sweeper.sampler.n_startup_trials=2")


def read_column(name, file="sweep/results.csv"):
    return [row.get(name) for row in read_csv(Path(file))]


def stub_metrics(monkeypatch, **metrics):
    stub_training(monkeypatch)

    def run(config, directory, *_):
        write_csv(
            directory / "metrics.csv",
            [create_fake_run(config, directory).metrics | {k: f(config) for k, f in metrics.items()}],
        )
        return Record(directory)

    monkeypatch.setattr("pinn_runner.runs.experiment.run_experiment", run)


def test_settings_are_ranked_by_their_median_and_not_by_their_best_seed(monkeypatch, capsys):
    errors = {"ppts": [0.1, 5, 6], "mpinn": [4, 2, 3]}
    stub_metrics(monkeypatch, u_rel_l2=lambda config: errors[config.model.name][config.seed])
    assert run_command("-m", "model=ppts,mpinn", "seed=0,1,2", "objective=u_rel_l2", SWEEP_DIRECTORY[0]) == 0
    best, other = read_csv(Path("sweep/ranking.csv"))
    assert (best["rank"], best["model"], best["u_rel_l2"], other["u_rel_l2"]) == (1, "mpinn", 3, 5)
    assert best["folder"].endswith("5") and f"best setting): {best['folder']}" in capsys.readouterr().out
    assert Path("sweep/figures/objective.png").exists() and Path("sweep/effects.csv").exists()


def test_a_misspelled_objective_is_named_and_correcting_it_trains_nothing(monkeypatch, capsys):
    trained = stub_training(monkeypatch)
    assert run_command("-m", "noise=0.05,0", "objective=u_rel_12", *SWEEP_DIRECTORY) == 2
    output = capsys.readouterr()
    assert all("Did you mean 'u_rel_l2'" in text for text in output) and "hydra.sweep.dir=" in output.err
    assert run_command("-m", "noise=0.05,0", "objective=u_rel_l2", *SWEEP_DIRECTORY) == 0
    assert len(trained) == 2 and read_column("noise.level", "sweep/ranking.csv") == [0, 0.05]


def test_a_ranking_added_later_replaces_no_file_of_the_users(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("-m", "noise=0.05,0", *SWEEP_DIRECTORY) == 0
    Path("sweep/ranking.csv").write_text("mine")
    assert run_command("-m", "noise=0.05,0", "objective=u_rel_l2", *SWEEP_DIRECTORY) == 2
    assert Path("sweep/ranking.csv").read_text() == "mine"


@pytest.mark.parametrize(("metric", "sign"), [("u_rel_l2", 1), ("log_evidence", -1)])
def test_an_adaptive_search_converges_to_the_best_value(monkeypatch, metric, sign):
    stub_metrics(monkeypatch, **{metric: lambda config: sign * abs(math.log10(config.noise.level) + 2.5)})
    assert (
        run_command(*NOISE, f"objective={metric}", "hydra.sweeper.n_trials=18", SHORT[1][:-1] + "6", *SWEEP_DIRECTORY)
        == 0
    )
    distances = [abs(value) for value in read_column(metric)]
    assert statistics.median(distances[-8:]) < 0.4  # random draws have a median of 1
    assert abs(read_column(metric, "sweep/ranking.csv")[0]) == min(distances)


def test_a_continued_or_extended_search_samples_the_trials_of_an_uninterrupted_one(monkeypatch):
    trained = stub_training(monkeypatch, get_error=lambda _: len(trained) == 4 and KeyboardInterrupt())
    assert run_command(*NOISE, *SHORT, "hydra.sweeper.n_trials=4", *SWEEP_DIRECTORY) == 130
    trained = stub_training(monkeypatch)
    assert run_command(*NOISE, *SHORT, *SWEEP_DIRECTORY) == 0 and len(trained) == 2
    assert run_command(*NOISE, *SHORT, "hydra.sweep.dir=uninterrupted", SWEEP_DIRECTORY[1]) == 0
    assert (
        read_column("noise") == read_column("noise", "uninterrupted/results.csv")
        and len(set(read_column("noise"))) == 5
    )


def test_every_trial_runs_with_every_seed_and_a_failure_stops_none(monkeypatch):
    trained = stub_training(monkeypatch, get_error=lambda _: len(trained) <= 2 and TrainingError("diverged"))
    space = [
        "model.width=interval(8,32)",
        "model=mpinn",
        "model.activation=tanh,silu",
        "model.depth=range(2,7,2)",
        "seed=0,1",
    ]
    assert run_command(*NOISE, *space, "recipe=paper", *SHORT, *SWEEP_DIRECTORY) == 1
    assert read_column("trial") == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4] and read_column("seed") == [0, 1] * 5
    assert read_column("model.width")[::2] == read_column("model.width")[1::2] == [c.model.width for c in trained[::2]]
    assert set(read_column("model.depth")) <= {2, 4, 6} and read_column("seeds", "sweep/ranking.csv") == [2] * 4


@pytest.mark.parametrize("space", ["noise=interval(0,2)", "+hydra.sweeper.params={noise:'interval(0,2)'}"])
def test_an_interval_between_integers_is_continuous(monkeypatch, space):
    stub_training(monkeypatch)
    assert run_command("-m", "hydra/sweeper=optuna", space, NOISE[2], "hydra.sweeper.n_trials=2", *SWEEP_DIRECTORY) == 0
    assert all(0 < level < 2 and level != 1 for level in read_column("noise"))


def test_a_random_search_needs_no_objective_and_repeats_no_trial(monkeypatch):
    stub_training(monkeypatch)
    sweeper = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=random", SHORT[0]]
    assert run_command("-m", "noise=0,0.01,0.05", *sweeper, *SWEEP_DIRECTORY) == 0
    assert sorted(read_column("noise")[:3]) == [0, 0.01, 0.05] and read_column("status")[3:] == ["skipped"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["objective=u_rel_l2"], "add -m"),
        (["noise=interval(0,1)"], "takes -m"),
        (["-m", "objectve=u_rel_l2"], "Did you mean 'objective'"),
        (["-m", "noise=interval(0,1)"], "needs objective="),
        ([*NOISE, "seed=interval(0,9)"], "does not choose the seed"),
        ([*NOISE, "recipe.lr=tag(log,interval(0,1))"], "above 0"),
        ([*NOISE, "recipe.lrr=interval(0,1)"], "Did you mean 'recipe.lr'"),
        ([*NOISE, "model=interval(0,1)"], "there is no model"),
        ([*NOISE, "hydra.sweeper.n_trials=0"], "n_trials"),
        ([*NOISE, "hydra/sweeper=basic"], "takes hydra/sweeper=optuna"),
    ],
)
def test_bad_input_is_rejected_before_anything_starts(capsys, arguments, message):
    assert run_command(*arguments) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_without_optuna_the_message_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr("pinn_runner.cli.search.find_spec", lambda _: None)
    assert run_command(*NOISE) == 2
    assert "pip install optuna" in capsys.readouterr().err


def test_a_real_search_runs_in_parallel():
    search = ["-m", "recipe.lr=tag(log,interval(1e-4,1e-2))", "objective=loss_total", *SHORT, "hydra/launcher=joblib"]
    subprocess.run(
        [*TRAIN, *search, *SHORT_RUN, SWEEP_DIRECTORY[0]], check=True, env=os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    )
    assert len(set(read_column("loss_total"))) == 5
    assert [Record(Path(f)).info["config"]["recipe"]["lr"] for f in read_column("folder")] == read_column("recipe.lr")
