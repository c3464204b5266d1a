from pathlib import Path

import pytest
from cli_support import run_command, stub_training
from support import NLSE, ROOT, TINY

from pinn_runner.storage.records import read_csv

SWEEP = ["-m", "figures=false", "hydra.sweep.dir=sweep"]
USER_DATA = ["equation=custom", NLSE, f"data.path={ROOT}/examples/packet.csv"]
SIREN = ["equation=rogue_wave", "model=siren", "recipe=paper", "model.width=8", "equation.grid={x:8,y:8}"]


def read_column(name):
    return [row.get(name) for row in read_csv(Path("sweep/results.csv"))]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            ["recipe=paper", "recipe.adapt_every=100", "recipe.adaptive_weights=false,true"],
            ["recipe.adapt_every", None],
        ),
        (
            ["recipe=paper", "recipe.adapt_every=5,9", "recipe.adaptive_weights=false,true"],
            ["recipe.adapt_every", None] * 2,
        ),
        (["noise=clean,1pct", "noise.kind=gaussian"], ["noise.kind", None]),
        (["model=spectral,ppts", "model.width=16", "model.intervals.x=4"], ["model.width", "model.intervals.x"]),
        (["model=ppts,mpinn", "recipe.weights={stationary:2}"], ["recipe.weights.stationary", None]),
        ([*USER_DATA, "recipe=fast,paper", "model.width=16", "recipe.lr=0.1"], ["recipe.lr", None]),
    ],
    ids=str,
)
def test_a_key_with_an_effect_in_one_job_is_omitted_from_the_others(overrides, expected, monkeypatch, capsys):
    stub_training(monkeypatch)
    assert run_command(*SWEEP, *overrides) == 0
    assert read_column("status") == ["finished"] * len(expected)
    assert read_column("unused_keys") == expected
    assert f"{expected[0]} has no effect in" in capsys.readouterr().out


def test_the_baseline_has_the_config_of_a_run_without_the_key_and_enters_the_effects(monkeypatch):
    configs = stub_training(monkeypatch)
    assert (
        run_command(*SWEEP, "recipe=paper", "recipe.adapt_every=100", "recipe.adaptive_weights=false,true", "seed=0,1")
        == 0
    )
    assert run_command("recipe=paper", "figures=false") == 0
    assert configs[0] == configs[-1] and configs[2].recipe.adapt_every == 100
    assert {row["seeds"] for row in read_csv(Path("sweep/effects.csv"))} == {2}


def test_a_search_runs_its_baseline(monkeypatch):
    stub_training(monkeypatch)
    search = ["recipe.adapt_every=interval(5,500)", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=6"]
    assert run_command(*SWEEP, "recipe=paper", "recipe.adaptive_weights=false,true", *search) == 0
    assert set(read_column("status")) == {"finished"}
    assert set(read_column("unused_keys")) == {"recipe.adapt_every", None}


def test_a_key_without_an_effect_in_any_job_is_rejected(capsys):
    assert run_command(*SWEEP, "recipe=paper", "recipe.adapt_every=100", "model=ppts,mpinn") == 2
    assert "recipe.adapt_every would have no effect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "key", "switch"),
    [
        ([*TINY, "recipe.adaptive_weights=true"], "adapt_every", "adaptive_weights"),
        ([*TINY, "recipe.adaptive_sampling=true"], "adapt_every", "adaptive_sampling"),
        ([*TINY, "recipe.schedule=warm_restarts"], "restart_epochs", "warm_restarts"),
        (SIREN, "warmup_epochs", "physics"),
    ],
)
def test_a_switch_warns_exactly_when_it_leaves_the_result_unchanged(overrides, key, switch, run):
    early, late, later = (run(*overrides, "recipe.epochs=4", f"recipe.{key}={period}") for period in (3, 4, 5))
    assert not early.info["warnings"] and early.metrics["u_mse"] != late.metrics["u_mse"]
    (warning,) = late.info["warnings"]
    assert switch in warning and f"recipe.{key}=4" in warning
    if key != "restart_epochs":  # which also sets the cosine's period
        assert late.metrics["u_mse"] == later.metrics["u_mse"]


def test_a_requested_plateau_schedule_warns_if_it_never_lowers_the_learning_rate(run):
    overrides = [*TINY, "recipe.schedule=plateau", "recipe.plateau_threshold=0.9"]
    assert "plateau never took effect" in run(*overrides, "recipe.epochs=4").info["warnings"][0]
    assert not run(*overrides, "recipe.epochs=60").info["warnings"]
