from pathlib import Path
from types import SimpleNamespace

import hydra
import submitit
from cli_support import run_command, stub_training
from hydra.experimental.callback import Callback

from pinn_runner.cli import internals
from pinn_runner.cli.compose import PACKAGE_DIRECTORY, compose_config


class LoggingCallback(Callback):
    def on_run_start(self, **_):
        print("run starts")

    def on_multirun_end(self, **_):
        print("sweep ends")


def test_only_internals_py_uses_private_interfaces():
    texts = {path.name: path.read_text(encoding="utf-8") for path in PACKAGE_DIRECTORY.rglob("*.py")}
    assert [name for name, text in texts.items() if "hydra._" in text or "unittest" in text] == ["internals.py"]


def test_a_host_programs_hydra_instance_is_unchanged(tmp_path):
    (tmp_path / "host.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose_config(["seed=31"]).seed == 31
        assert hydra.compose("host") == {"mine": 1}


def test_callbacks_are_called(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stub_training(monkeypatch)
    callback = f"+hydra.callbacks.callback._target_={Path(__file__).stem}.LoggingCallback"
    assert run_command(callback) == run_command("-m", callback) == 0
    output = capsys.readouterr().out
    assert "run starts" in output and "sweep ends" in output


def test_hydras_own_help_is_shown(capsys):
    assert run_command("--hydra-help") == 0
    assert "--shell-completion" in capsys.readouterr().out


def test_a_killed_submitit_job_is_awaited_without_raising():
    waited, results = [], submitit.Job.results
    with internals.await_all_submitit_jobs():
        assert submitit.Job.results(SimpleNamespace(wait=lambda: waited.append(True))) == [None]
    assert waited and submitit.Job.results is results
