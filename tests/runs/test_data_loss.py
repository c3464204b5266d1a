import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import run_command, snapshot_files, stub_training
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, assert_runs_equal, interrupt_run

from pinn_runner import api
from pinn_runner.cli.compose import compose_config
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment, stored
from pinn_runner.storage.configs import parse_config
from pinn_runner.storage.records import Record, read_csv, read_json, write_json

SHORT = [*TINY, "recipe.epochs=6", "recipe.checkpoint_every=2"]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_user_file(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("the user's")


def write_data(path):
    x, t = np.linspace(-1, 1, 8), np.linspace(0, 1, 10)
    np.savez(path, x=x, t=t, u=np.exp(1j * t - x[:, None] ** 2))
    return [*SHORT, "equation=cqnlse", f"data.path={path}"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((["hydra.run.dir=out"], name) for name in ("metrics.csv", "checkpoint.pt", "figures/loss.pdf", "figures")),
        (["hydra.run.dir=out"], ".hydra/config.yaml"),
        *((["-m", "seed=0,1", "hydra.sweep.dir=out"], name) for name in ("results.csv", "summary.csv", "sweep.json")),
        *((["table=ppts_3", "hydra.sweep.dir=out"], name) for name in ("results.csv", "tables/ppts_3_fast.md")),
    ],
)
def test_a_users_file_is_never_replaced(command, name, capsys):
    write_user_file(f"out/{name}")
    before = snapshot_files(".")
    assert run_command(*command) == 2
    assert name in capsys.readouterr().err
    assert snapshot_files(".") == before


def test_a_sweeps_job_preserves_the_files_in_its_directory():
    write_user_file("out/0/.hydra/config.yaml")
    assert run_command("-m", *SHORT, "seed=0,1", "figures=false", "hydra.sweep.dir=out") == 1
    assert [row["status"] for row in read_csv(Path("out/results.csv"))] == ["failed", "finished"]
    assert Path("out/0/.hydra/config.yaml").read_text() == "the user's"


def test_a_table_does_not_replace_a_sweep(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("-m", "noise=0,0.01", "hydra.sweep.dir=out") == 0
    assert run_command("table=ppts_1", "hydra.sweep.dir=out") == 2


def test_an_input_called_like_an_output_is_kept():
    overrides, before = write_data("field.npz"), snapshot_files(".")
    with pytest.raises(InputError, match="field.npz already exists"):
        api.run(*overrides, folder=".")
    assert snapshot_files(".") == before


def test_a_run_shares_its_directory_with_files_of_other_names():
    write_user_file("out/figures/mine.png")
    assert run_command(*write_data("out/mine.npz"), "hydra.run.dir=out") == 0
    assert Path("out/figures/mine.png").read_text() == "the user's"
    assert "recipe.epochs=6" in Path("out/.hydra/overrides.yaml").read_text()
    written = {path.relative_to("out").as_posix() for path in snapshot_files("out")}
    assert written - set(Record(Path("out")).info["files"]) == {"mine.npz", "figures/mine.png"}


def test_ctrl_c_while_reading_removes_only_the_runs_own_directories(monkeypatch):
    def fail_while_reading(config):
        write_user_file("new/other/run.json")
        raise KeyboardInterrupt

    monkeypatch.setattr(experiment, "build_case", fail_while_reading)
    assert run_command("hydra.run.dir=new") == run_command("hydra.run.dir=empty/deep") == 130
    assert sorted(map(str, Path().rglob("*"))) == ["new", "new/other", "new/other/run.json"]


def test_the_directory_is_locked_while_the_data_are_read(monkeypatch):
    def fail_while_reading(config):
        with pytest.raises(TimeoutError):
            FileLock("out/.pinn-runner.lock", timeout=0).acquire()
        raise InputError("read")

    monkeypatch.setattr(experiment, "build_case", fail_while_reading)
    with pytest.raises(InputError, match="^read$"):
        api.run(folder="out")
    with FileLock("out/.pinn-runner.lock"), pytest.raises(InputError, match="another process"):
        api.run(folder="out")


def test_a_file_added_during_training_is_kept_and_so_is_the_training(monkeypatch):
    solve = experiment.solve_problem
    with monkeypatch.context() as patch, pytest.raises(InputError, match="metrics.csv already exists"):
        patch.setattr(experiment, "solve_problem", lambda *args: write_user_file("out/metrics.csv") or solve(*args))
        api.run(*SHORT, "figures=false", folder="out")
    assert run_command("resume=out") == 2
    assert Path("out/metrics.csv").rename("mine.csv").read_text() == "the user's"
    assert run_command("resume=out") == 0


def test_a_failed_run_is_discarded_without_the_users_files(monkeypatch):
    interrupt_run(SHORT, Path("out"), 3, monkeypatch)
    write_user_file("out/metrics.csv")
    stored.delete_run(Record(Path("out")))
    assert list(snapshot_files("out")) == [Path("out/metrics.csv")]


def test_data_that_have_moved_are_identified_by_their_hash(run, monkeypatch, capsys):
    uninterrupted = run(*write_data("old.npz"))
    interrupt_run(write_data("old.npz"), Path("out"), 3, monkeypatch)
    shutil.move("old.npz", "new.npz")
    np.savez("other.npz", u=np.ones(3))
    for overrides, cause in (([], "data.path=NEW"), (["data.path=other.npz"], "have changed")):
        assert run_command("resume=out", *overrides) == 2
        assert cause in capsys.readouterr().err
    shutil.copy("new.npz", "out/field.npz")
    assert run_command("resume=out", "data.path=out/field.npz") == 2
    Path("out/field.npz").unlink()
    assert run_command("resume=out", "data.path=new.npz") == 0
    assert_runs_equal(Record(Path("out")), uninterrupted)
    assert run_command("resume=out") == 0


def test_a_series_of_files_may_move_but_not_be_renumbered():
    def compute_series_hash(directory, numbers):
        for number in numbers:
            write_user_file(f"{directory}/z={number}.png")
        return stored.compute_data_hash(compose_config([f"data.path={directory}/z={{z}}.png"]))

    assert compute_series_hash("a", [0, 30]) == compute_series_hash("b", [0, 30]) != compute_series_hash("c", [0, 40])


def test_a_fast_run_starts_again_under_other_code(run, monkeypatch):
    overrides = ["model=spectral", "noise=1pct", "recipe.checkpoint_every=2"]
    interrupt_run(overrides, Path("out"), 3, monkeypatch)
    monkeypatch.setattr(stored, "compute_code_hash", lambda: "edited")
    resumed = experiment.resume_experiment(Path("out"))
    assert experiment.RESTART_NOTE in resumed.info["notes"]
    assert_runs_equal(resumed, run(*overrides))


def test_resuming_removes_only_the_runs_temporary_files(monkeypatch):
    interrupt_run(SHORT, Path("out"), 3, monkeypatch)
    temporary, foreign = {".41.checkpoint.pt", ".7.run.json"}, {".41.notes.txt", ".old.checkpoint.pt", ".7.run.json~"}
    for name in temporary | foreign:
        write_user_file(f"out/{name}")
    assert run_command("resume=out") == 0
    assert {path.name for path in Path("out").iterdir()} & (temporary | foreign) == foreign


@given(st.text("\\${}:a'", max_size=8) | st.just("${oc.env:HOME}"))
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
def test_any_stored_string_is_literal(text):
    equation = parse_config({"equation": {"name": text, "unknown": [text], "definitions": {"a": text}}}).equation
    assert (equation.name, equation.unknown, equation.definitions) == (text, [text], {"a": text})


def test_a_stored_interpolation_is_never_resolved(monkeypatch, capsys):
    monkeypatch.setenv("PRIVATE", "314159")
    sweep = ["-m", *SHORT, "figures=false", "hydra.sweep.dir=out"]
    assert run_command(*sweep) == 0
    info = Record(Path("out/0")).info
    Path("out/0/checkpoint.pt").unlink()
    info["config"]["equation"]["name"] = "${oc.env:PRIVATE}"
    write_json(Path("out/0/run.json"), info | {"status": "interrupted"})
    assert (
        run_command(*sweep),
        run_command("resume=out/0", "equation=cqnlse"),
        run_command("resume=out/0", "seed=0"),
    ) == (1, 2, 0)
    assert stored.load_config(api.load("out/0")).equation.name == "${oc.env:PRIVATE}"
    info["config"]["seed"] = "${oc.env:PRIVATE}"
    write_json(Path("out/0/run.json"), info)
    assert run_command("resume=out/0") == 2
    assert "314159" not in "".join(capsys.readouterr()) + Path("out/0/run.json").read_text()


def test_a_stored_trial_is_never_parsed_as_an_override(monkeypatch, capsys):
    stub_training(monkeypatch)
    search = ["-m", "noise=interval(0.01,0.1)", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=1"]
    assert run_command(*search, "hydra.sweep.dir=out") == 0
    record = read_json(Path("out/sweep.json"), {})
    write_json(Path("out/sweep.json"), record | {"trials": [{"noise.level": "${oc.env:HOME}"}]})
    assert run_command(*search, "hydra.sweep.dir=out") == 2
    assert "sweep.json is missing or damaged" in capsys.readouterr().err
