import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from cli_support import run_command, stub_training
from support import TINY, build_config, interrupt_run

from pinn_runner.cli.jobs import compute_store_name
from pinn_runner.runs.monitoring import loggers, monitor
from pinn_runner.storage.records import Record

SHORT = [*TINY, "recipe.epochs=10", "recipe.checkpoint_every=4", "figures=false"]


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """The libraries get no account, no server and no directory outside `tmp_path`."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb"))


def read_tensorboard(directory):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    scalars = {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    text = events.Tensors("config/text_summary")[-1].tensor_proto.string_val[0].decode()
    return scalars, dict(line.strip().split("=", 1) for line in text.splitlines())["recipe.epochs"]


def read_mlflow(directory):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{directory.resolve() / 'mlflow.db'}")
    (run,) = client.search_runs([client.get_experiment_by_name("pinn-runner").experiment_id])
    assert run.info.status == "FINISHED"
    histories = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
    scalars = {name: sorted((metric.step, metric.value) for metric in history) for name, history in histories.items()}
    return scalars, run.data.params["recipe.epochs"]


def read_wandb_records(path):
    """The file has LevelDB's log format, after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, payload = path.read_bytes(), 7, b""
    while offset < len(data):
        if -offset % 32768 in range(1, 7):
            offset += -offset % 32768
            continue
        _, length, kind = struct.unpack_from("<IHB", data, offset)
        payload, offset = payload + data[offset + 7 : offset + 7 + length], offset + 7 + length
        if kind in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(payload)
            payload = b""


def read_wandb(directory):
    def parse_items(items):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}

    paths = sorted(directory.glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime)
    assert {path.name for path in paths} == {f"run-{Record(directory).info['id']}.wandb"}
    scalars, config = {}, {}
    for record in read_wandb_records(paths[-1]):
        config |= parse_items(record.run.config.update)
        final = {name: value for name, value in parse_items(record.summary.update).items() if "final/" in name}
        for name, value in (parse_items(record.history.item) | final).items():
            scalars.setdefault(name, []).append((record.history.step.num, value))
    return scalars, str(config["recipe"]["epochs"])


def assert_logged(name, directory):
    scalars, epochs_setting = globals()[f"read_{name}"](directory)
    record = Record(directory)
    assert (epochs_setting, record.info["notes"]) == ("10", [])
    np.testing.assert_allclose(scalars["loss_total"], list(enumerate(record.history["loss_total"], 1)), rtol=1e-6)
    assert scalars["u_rel_l2"][-1] == pytest.approx((10, record.metrics["u_rel_l2"]))
    assert scalars["final/v_re_rel_l2"][-1][1] == pytest.approx(record.metrics["v_re_rel_l2"])


@pytest.mark.parametrize("name", loggers.LOGGERS)
def test_a_resumed_run_is_one_local_run_whatever_the_environment_says(name, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('other.db').resolve()}")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_DIR", str(Path.cwd()))
    interrupt_run([*SHORT, f"logger={name}"], Path("out"), 7, monkeypatch)
    assert run_command("resume=out") == 0
    assert_logged(name, Path("out"))
    assert os.listdir() == ["out"]


@pytest.mark.parametrize("name", ["tensorboard", "wandb"])
def test_each_job_of_a_sweep_is_a_run(name):
    assert run_command("-m", *SHORT, "seed=0,1", f"logger={name}", "hydra.sweep.dir=out") == 0
    for job in ("0", "1"):
        assert_logged(name, Path("out", job))
    assert run_command("-m", *SHORT, "seed=0,1", "hydra.sweep.dir=out") == 0


def test_a_sweep_shares_the_users_mlflow_store_on_request(monkeypatch, capsys):
    overrides = ["-m", *SHORT, "seed=0,1", "logger=mlflow", "logger.use_environment=true", "logger.project=mine"]
    assert run_command(*overrides) == 2
    assert "needs the environment variable MLFLOW_TRACKING_URI" in capsys.readouterr().err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path('shared.db').resolve()}")
    assert run_command(*overrides, "hydra.sweep.dir=out") == 0

    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    assert {run.info.run_name: run.data.params["seed"] for run in runs} == {"out/0": "0", "out/1": "1"}
    assert not list(Path("out").rglob("*.db"))


def test_another_logger_on_resuming_gets_the_whole_history_and_stays_local(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    interrupt_run([*SHORT, "logger=wandb", "logger.use_environment=true"], Path("out"), 7, monkeypatch)
    assert run_command("resume=out", "logger=tensorboard") == 0
    assert_logged("tensorboard", Path("out"))
    assert not Record(Path("out")).info["config"]["logger"]["use_environment"]


def test_a_table_reuses_its_runs_under_a_logger(monkeypatch):
    assert compute_store_name(build_config("logger=wandb", "logger.project=a")) == compute_store_name(build_config())
    trained = stub_training(monkeypatch)
    assert run_command("table=ppts_3", "figures=false", "logger=tensorboard", "hydra.sweep.dir=first") == 0
    assert {config.logger.name for config in trained} == {"tensorboard"}
    trained.clear()
    assert run_command("table=ppts_3", "figures=false", "hydra.sweep.dir=second") == 0
    assert not trained


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["logger=wandb"], "pip install '.[wandb]'"),
        (["logger.name=comet"], "logger.name must be one of"),
        (["logger.project=mine"], "only logger=mlflow and logger=wandb"),
    ],
)
def test_an_unusable_logger_is_rejected_before_training(overrides, message, monkeypatch, capsys):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    assert run_command(*SHORT, *overrides) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == []


def test_the_users_database_is_kept(capsys):
    Path("mlflow.db").write_text("the user's")
    assert run_command(*SHORT, "logger=mlflow", "hydra.run.dir=.") == 2
    assert "mlflow.db already exists" in capsys.readouterr().err
    assert Path("mlflow.db").read_text() == "the user's"


@pytest.mark.parametrize("method", ["__init__", "log_rows", "close"])
def test_a_run_finishes_if_its_logger_fails(method, run, monkeypatch):
    def fail(*arguments):
        raise ConnectionError("the server is down")

    monkeypatch.setattr(loggers.TensorBoardLogger, method, fail)
    result = run(*SHORT, "logger=tensorboard")
    assert len(result.history["epoch"]) == 10
    (note,) = result.info["notes"]
    assert note.startswith("logger=tensorboard failed") and "the server is down" in note


def test_a_long_history_is_thinned_but_keeps_its_errors():
    epochs = np.arange(1, 12_346)
    logged = epochs[monitor._select_logged_rows({"epoch": epochs, "u_rel_l2": np.where(epochs == 1234, 1, np.nan)})]
    regular = [*range(1, 100), *range(100, 1000, 10), *range(1000, 10_000, 100), 10_000, 11_000, 12_000]
    assert logged.tolist() == sorted([*regular, 1234, 12_345])
