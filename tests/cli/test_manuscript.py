from pathlib import Path

import pytest
from cli_support import compile_latex, create_fake_run, run_command, stub_training

from pinn_runner.errors import TrainingError
from pinn_runner.storage.records import Record, read_csv, write_csv, write_json

SWEEP = ("-m", "hydra.sweep.dir=sweep")


def read_markdown():
    return Path("sweep/table.md").read_text(encoding="utf-8")


@pytest.fixture
def distinct_models(monkeypatch):
    """mpinn has half the error of u, a name of the user's, and another optimizer."""

    def run(config, directory, progress=True, attachments=None):
        record = create_fake_run(config, directory)
        if config.model.name == "mpinn":
            metrics = {"model": "my_net$&", "u_rel_l2": record.metrics["u_rel_l2"] / 2}
            write_csv(directory / "metrics.csv", [record.metrics | metrics])
            stages = [{"name": name, "epochs": n, "stopped": ""} for name, n in [("lm (all data)", 3), ("soap", 0)]]
            write_json(directory / "run.json", record.info | {"stages": stages})
        return Record(directory)

    monkeypatch.setattr("pinn_runner.runs.experiment.run_experiment", run)
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/mine.yaml").write_text("name: mpinn")


def test_a_sweep_ends_in_a_table_and_figures_that_compile(distinct_models):
    assert run_command(*SWEEP, "--config-dir", "mine", "model=mine,ppts", "noise=1pct,5pct", "seed=range(3)") == 0
    header, _, *lines = (line.split(" | ") for line in read_markdown().splitlines() if line.startswith("|"))
    assert header[:2] == ["| Noise", "Method"]
    assert [[*line[:2], line[4]] for line in lines] == [
        ["| 1%", r"my_net\$&", "**2.00 [1.50, 2.50] × 10⁻²**"],
        ["| ", "PPTS-PINNs", "4.00 [3.00, 5.00] × 10⁻²"],
        ["| 5%", r"my_net\$&", "**6.00 [4.50, 7.50] × 10⁻²**"],
        ["| ", "PPTS-PINNs", "1.20 [0.90, 1.50] × 10⁻¹"],
    ]
    assert read_markdown().count("**") == 4  # the other columns are tied
    for name in "table.tex", "figures.tex":
        assert r"with Levenberg--Marquardt (my\_net\$\&); Adam (PPTS-PINNs)." in Path("sweep", name).read_text()
    assert {path.stem for path in Path("sweep/figures").iterdir()} == {"comparison", "convergence", "overlay"}
    compile_latex(Path("sweep"), "*.tex")


def test_the_statistic_and_the_columns_change_without_retraining(monkeypatch, capsys):
    trained = stub_training(monkeypatch)
    command = [*SWEEP, "seed=0,1,2", "figures=false"]
    assert run_command(*command) == 0
    assert run_command(*command, "statistic=mean", "columns=[u_linf,epochs]") == 0
    assert "| (2.00 ± 1.00) × 10⁻² | 40 |" in read_markdown()
    summary = read_csv(Path("sweep/summary.csv"))[0]
    assert [summary[f"u_linf_{name}"] for name in ("mean", "sd", "q1", "q3")] == pytest.approx(
        [0.02, 0.01, 0.015, 0.025]
    )
    for argument, message in [("columns=[u_lnf]", "'u_linf'"), ("columns=[]", "names"), ("statistic=mode", "not mode")]:
        assert run_command(*command, argument) == 2
        assert message in capsys.readouterr().err
    assert len(trained) == 3


def test_a_key_of_the_equation_that_is_a_method_competes_on_one_problem(distinct_models):
    swept = ["equation.symmetry=pt,none", "model=ppts,mpinn", "equation.coefficients.V0=1,1.5"]
    assert run_command(*SWEEP, *swept, "figures=false") == 0
    assert "| equation.coefficients.V0 | equation.symmetry | Method |" in read_markdown()


def test_failed_runs_are_stated_in_the_caption(monkeypatch):
    def get_error(config):
        return config.model.name == "mpinn" and (config.seed or config.noise.level) and TrainingError("diverged")

    stub_training(monkeypatch, get_error)
    assert run_command(*SWEEP, "model=ppts,mpinn,ddonn", "noise=clean,5pct", "seed=0,1", "figures=false") == 1
    assert "† Failed runs are excluded: 1 of 2 for 0% noise, mPINNs." in read_markdown()
    assert "Every run failed for model=mpinn noise=5pct." in read_markdown()


def test_a_swept_optimizer_is_named_by_its_rows(monkeypatch):
    stub_training(monkeypatch)
    assert run_command(*SWEEP, "recipe=paper", "recipe.stages=[adam],[adam,lbfgs:5]", "figures=false") == 0
    assert "| Optimizer |" in read_markdown() and "| Adam + L-BFGS (5) |" in read_markdown()
