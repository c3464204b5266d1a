import itertools

import numpy as np
import pytest
from support import NLSE, ROOT, TINY, assert_runs_equal, build_config, interrupt_run

from pinn_runner.errors import InputError
from pinn_runner.optimizers.history import History
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs import experiment
from pinn_runner.runs.case import build_case
from pinn_runner.runs.monitoring import errors, monitor
from pinn_runner.runs.monitoring.history_file import HistoryFile
from pinn_runner.storage.records import Record, read_columns

DDONN = ["equation=rogue_wave", "noise=5pct", "equation.grid={x:20,y:16}", "model=ddonn", "model.width=8"]


def set_step_callback(monkeypatch, callback):
    class ObservedTrainer(Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.on_step = lambda: callback(self)

    monkeypatch.setattr(experiment, "Trainer", ObservedTrainer)


def sample_every_epoch(monkeypatch, point_count=4096):
    monkeypatch.setattr(errors, "SAMPLING", errors.SamplingOptions(point_count, 1.0, np.inf))


def test_the_file_is_appended_to_until_a_column_appears_or_rows_are_deleted(tmp_path):
    history, path = History(), tmp_path / "history.csv"
    file = HistoryFile(path, history)

    def is_appended(values):
        history.append_row(0.5, values)
        inode = path.stat().st_ino if path.exists() else None
        file.update()
        np.testing.assert_equal(read_columns(path), history.get_columns())
        return inode == path.stat().st_ino

    rows = [{"total": 1}, {"total": np.inf}, {"total": 2, "window": 1}, {"total": 1e-30}]
    assert list(map(is_appended, rows)) == [False, True, False, True]
    history.truncate_rows(1)
    assert not is_appended({"total": 3})
    path.unlink()
    assert not is_appended({"total": 4})


def test_the_file_is_complete_after_a_write_error(tmp_path):
    history, path = History(), tmp_path / "history.csv"
    history.append_row(1.0, {"total": 1})
    (file := HistoryFile(path, history)).update()
    path.unlink()
    path.mkdir()
    history.append_row(2.0, {"total": 2})
    file.update()
    path.rmdir()
    path.write_text("truncated")
    file.update()
    assert read_columns(path)["loss_total"].tolist() == [1, 2]


def test_the_file_grows_during_the_run_and_resuming_drops_rows_after_the_checkpoint(run, tmp_path, monkeypatch):
    overrides, directory, epochs = [*TINY, "recipe.epochs=10", "recipe.checkpoint_every=4"], tmp_path / "out", []
    expected = run(*overrides)
    interrupt_run(overrides, directory, 7, monkeypatch)
    assert Record(directory).history["epoch"][-1] == 7
    with (directory / "history.csv").open("a") as file:
        file.write("8,0.")  # as SIGKILL may leave it
    monkeypatch.setattr(monitor, "_FILE_SECONDS", 0)
    set_step_callback(monkeypatch, lambda trainer: epochs.append(Record(directory).history["epoch"].tolist()))
    assert_runs_equal(experiment.resume_experiment(directory), expected)
    assert epochs == [list(range(1, last + 1)) for last in range(5, 11)]


def test_a_history_file_that_appears_while_the_data_are_read_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "history.csv"
    monkeypatch.setattr(experiment, "build_case", lambda config: path.write_text("the user's") and build_case(config))
    with pytest.raises(InputError, match="history.csv already exists"):
        experiment.run_experiment(build_config(*TINY), tmp_path)
    assert path.read_text() == "the user's"


@pytest.mark.parametrize(
    "overrides",
    [
        [*TINY, "recipe.stages=[adam:4,lbfgs:2,lm:2]"],
        ["noise=5pct", "recipe.epochs=6"],
        ["model=spectral", "noise=1pct", "recipe.epochs=4"],
        [*DDONN, "recipe.epochs=6"],
    ],
    ids=" ".join,
)
def test_sampling_the_errors_does_not_change_the_result(overrides, run, monkeypatch):
    sample_every_epoch(monkeypatch)
    sampled = run(*overrides)
    monkeypatch.setattr(errors.ErrorSampler, "supports_case", lambda case: False)
    assert_runs_equal(sampled, run(*overrides))
    names = sampled.metrics.keys() & errors.ERROR_COLUMNS
    assert len(names) == (1 if "model=ddonn" in overrides else 4)
    for name in names:
        assert np.isfinite(sampled.history[name]).all()
        assert sampled.history[name][-1] == pytest.approx(sampled.metrics[name], rel=1e-6)


@pytest.mark.parametrize(("point_count", "tolerance"), [(10**6, 1e-5), (4096, 0.05)])
def test_an_epochs_errors_are_those_of_a_run_that_ends_there(point_count, tolerance, run, monkeypatch):
    sample_every_epoch(monkeypatch, point_count)
    short, long = (run(*TINY, "recipe.schedule=constant", f"recipe.epochs={epochs}") for epochs in (3, 5))
    for name in errors.ERROR_COLUMNS:
        assert long.history[name][2] == pytest.approx(short.metrics[name], rel=tolerance)


@pytest.mark.parametrize("cost", [1e-6, 0.5])
def test_errors_are_sampled_geometrically_within_their_time_budget(cost, monkeypatch):
    class ZeroModel:
        def evaluate_field(self, points):
            return np.zeros(len(points), complex)

    sampler = errors.ErrorSampler(build_case(build_config(*DDONN)))
    monkeypatch.setattr(errors, "time", type("Clock", (), {"perf_counter": itertools.count(0, cost).__next__}))
    times = [seconds for seconds in np.arange(1, 100, 0.001) if sampler.sample_errors(ZeroModel(), seconds)]
    assert len(times) == (40 if cost < 0.1 else 6)  # 20 in each decade, or 3 s for all


def test_a_run_continues_if_its_errors_cannot_be_evaluated(run, monkeypatch):
    monkeypatch.setattr(errors.ErrorSampler, "sample_errors", lambda *_: 1 / 0)
    result = run(*TINY, "recipe.epochs=3")
    assert np.isfinite(result.history["u_rel_l2"]).tolist() == [False, False, True]
    assert "ZeroDivisionError" in result.info["notes"][0]


def test_the_users_data_have_no_errors(run):
    result = run("equation=custom", NLSE, f"data.path={ROOT}/examples/packet.csv", *TINY[:3], "recipe.epochs=2")
    assert not result.history.keys() & errors.ERROR_COLUMNS
