import io
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import LONG_RUN, SHORT_RUN, TRAIN, run_command, snapshot_files, stub_training, terminate_command

from pinn_runner.cli.compose import Composer, compose_config, to_config
from pinn_runner.cli.overrides import get_text, normalize_override
from pinn_runner.errors import TrainingError
from pinn_runner.storage.records import Record


@pytest.mark.parametrize("group", ["equation", "model", "recipe", "device"])
def test_every_option_composes_under_its_own_name(group):
    for option in Composer().list_options(group):
        assert getattr(compose_config([f"{group}={option}"]), group).name == option


def test_overrides_need_no_hydra_quoting():
    formula, path = "I*u_t + V*u - (u_xx)^2, é", "my data (v2), Müller's=1.csv"
    arguments = [
        "noise=0.03",
        "recipe.epochs=1e4",
        f"equation.residual={formula}",
        f"data.path={path}",
        "data.axes=t,x",
    ]
    config = compose_config([*arguments, "equation.coefficients.g=2", "equation.definitions.s=2", "data.keys.u=Ψ re"])
    assert (config.noise.level, config.recipe.epochs, config.data.axes) == (0.03, 10_000, ["t", "x"])
    assert (config.equation.residual, config.data.path) == (formula, path)
    assert (config.equation.coefficients["g"], config.equation.coefficients["V0"]) == (2, 1)
    assert (config.equation.definitions["s"], config.data.keys) == ("2", {"u": "Ψ re"})


def test_greek_names_and_keywords_pass_through_hydras_grammar(tmp_path, capsys):
    (tmp_path / "equation").mkdir()
    (tmp_path / "equation/greek.yaml").write_text("coefficients: {β: 1.0}", encoding="utf-8")
    arguments = [
        "equation=greek",
        "equation.coefficients.β=2",
        "equation.coefficients.lambda=3",
        "equation.unknown=[β,µ]",
    ]
    equation = compose_config([*arguments, "equation.definitions.Ω=β*x"], tmp_path).equation
    assert (equation.coefficients, equation.unknown) == ({"β": 2, "lambda": 3}, ["β", "µ"])
    assert equation.definitions == {"Ω": "β*x"}
    assert run_command("equation.coefficients.γ=2", "--cfg", "job") == 0
    assert "γ: 2" in capsys.readouterr().out


@pytest.mark.parametrize("sweep", [False, True])
def test_paths_may_hold_placeholders(sweep):
    arguments = {"path": "stack/z={z} shot{shot}.png", "flat": "stack/flat (1).png", "dark": "{é}=.png"}
    overrides = [normalize_override(f"data.{key}={path}", sweep) for key, path in arguments.items()]
    data = to_config(Composer().compose(overrides)).data
    assert arguments.items() <= vars(data).items()


def test_output_is_escaped_for_an_ascii_terminal(monkeypatch):
    stub_training(monkeypatch)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii"))
    assert (
        run_command("--help")
        == run_command("hydra.run.dir=é")
        == run_command("-m", "seed=0,1", "hydra.sweep.dir=ü")
        == 0
    )
    assert all(escape in output.getvalue() for escape in (rb"Schr\xf6dinger", rb"\xe9", rb"\xfc"))


def test_a_sweep_splits_formulas_only_outside_brackets():
    choices = Composer().expand_override(normalize_override("equation.potential=f(x, 1)^2,sech(x)", is_sweep=True))
    assert [get_text(choice) for choice in choices] == ["f(x, 1)^2", "sech(x)"]


def test_composed_configs_share_nothing():
    compose_config([]).equation.coefficients["V0"] = 7
    assert compose_config([]).equation.coefficients["V0"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sed=1"], "Did you mean 'seed'"),
        (["+typo=1"], "typo"),
        (["model=pts"], "Did you mean 'ppts'"),
        (["--multirum"], "--multirum"),
        (["seed"], "KEY=VALUE"),
        (["seed=abc"], "seed"),
        (["recipe.epochs=2.5"], "recipe.epochs"),
        (["seed=0,1"], "-m"),
        (["data.extent.x=[[0],1]"], "data.extent.x"),
        (["noise=-0.1"], "noise"),
        (["model=ddonn"], "ddonn"),
        (["data.path=absent.csv"], "absent.csv"),
        (["resume=absent"], "absent"),
        (["--config-dir", "absent"], "absent"),
        (["-m", "seed=0,1", "recipe.epoch=3"], "recipe.epochs"),
        (["-m", "seed=range(2000)", "model=ddonn"], "ddonn"),
        (["-m", "seed=range(100000)"], "limit of 2,000"),
        (["-m", "seed=shuffle(range(10000000000))"], "limit of 2,000"),
        (["-m", "seed=range(1500)", "noise=0,0.1"], "3,000 jobs"),
        (["-m", "seed=range(0,5,0)"], "step of 0"),
        (["-m", "model=ppts,mpin", "seed=range(900)"], "Did you mean 'mpinn'"),
        (["-m", "model.depth=2,x", "seed=range(900)"], "model.depth"),
        (["model=spectral", "model.mask=auto"], "model.mask"),
        (["table=ppts_8"], "ppts_8"),
        (["table=ppts_3", "model=mpinn"], "model"),
    ],
)
def test_bad_input_gives_one_message_and_no_directory(arguments, cause, capsys):
    assert run_command(*arguments) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not list(Path().iterdir())


def test_an_unreadable_file_leaves_no_run_directory(capsys):
    Path("junk.csv").write_text("no numbers here")
    assert run_command("equation=none", "data.path=junk.csv") == 2
    assert "junk.csv" in capsys.readouterr().err
    assert not list(Path("outputs").glob("*"))


@pytest.mark.parametrize(("argument", "text"), [("--help", "rogue_wave"), ("model=ddonn", "Error")])
def test_help_and_config_errors_do_not_import_torch(argument, text):
    result = subprocess.run([sys.executable, "-X", "importtime", TRAIN[1], argument], capture_output=True, text=True)
    assert text in result.stdout + result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "hydra" in imported and not {"torch", "pandas"} & imported


def test_cfg_prints_the_config_without_running(capsys):
    assert run_command("noise=0.03", "--cfg", "job") == 0
    assert "level: 0.03" in capsys.readouterr().out
    assert not list(Path().iterdir())


def test_a_users_directory_adds_options_and_its_typos_are_caught(monkeypatch, capsys):
    trained = stub_training(monkeypatch)
    Path("mine/equation").mkdir(parents=True)
    Path("mine/equation/deep.yaml").write_text("defaults: [cqnlse, _self_]\nname: deep\ncoefficients: {V0: 1.5}")
    Path("mine/equation/typo.yaml").write_text("residul: u")
    assert run_command("--config-dir", "mine", "equation=deep") == 0
    assert trained[0].equation.coefficients["V0"] == 1.5
    assert run_command("equation=typo", "--config-dir", "mine") == 2
    assert "residul" in capsys.readouterr().err


def test_runs_in_the_same_second_get_their_own_directories(monkeypatch):
    stub_training(monkeypatch)
    assert [run_command() for _ in range(4)] == [0] * 4
    assert len(list(Path("outputs").glob("*/run.json"))) == 4


def test_failed_training_is_one_message_and_exit_code_1(monkeypatch, capsys):
    stub_training(monkeypatch, get_error=lambda config: TrainingError("the loss is not finite"))
    assert run_command() == 1
    assert capsys.readouterr().err == "Error: the loss is not finite\n"


def test_a_run_is_resumed_only_with_settings_that_agree(capsys):
    command = [*SHORT_RUN, "equation=log_nlse", "seed=3", "hydra.run.dir=my run (1)"]
    assert run_command(*command) == 0
    assert "Re V" in capsys.readouterr().out
    before = snapshot_files("my run (1)")
    for consistent in ([], command, ["seed=3"], ["recipe=paper", "model=auto"]):
        assert run_command("resume=my run (1)", *consistent) == 0
    for change, key in (("seed=0", "seed"), ("noise=1pct", "noise.level"), ("recipe=fast", "recipe.name")):
        assert run_command("resume=my run (1)", change) == 2
        assert key in capsys.readouterr().err
    assert run_command(*command) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert snapshot_files("my run (1)") == before


def test_sigterm_marks_the_run_and_says_how_to_resume(tmp_path):
    code, errors = terminate_command([*LONG_RUN, "hydra.run.dir=run"], trigger_file=Path("run/run.json"))
    assert code == 130
    assert f"resume={tmp_path / 'run'}" in errors and "Traceback" not in errors
    assert Record(Path("run")).info["status"] == "interrupted"


@pytest.mark.parametrize(
    ("arguments", "level"),
    [
        ("noise=0.02 noise=clean", 0),
        ("noise=5pct noise=0.02", 0.02),
        ("noise.level=0.03 noise=5pct", 0.03),  # a key takes precedence over its group, as everywhere in Hydra
        ("noise=0.02 noise.level=0.1 noise=0.03", 0.03),
    ],
)
def test_the_last_noise_override_wins(arguments, level):
    assert compose_config(arguments.split()).noise.level == level
