import json
import shutil
from pathlib import Path

import pytest
from cli_support import SHORT_RUN, compile_latex, create_fake_run, run_command, stub_training

from pinn_runner.cli.tables import STORE_DIRECTORY
from pinn_runner.errors import TrainingError
from pinn_runner.reporting.tables import PUBLISHED_DIRECTORY
from pinn_runner.runs import stored
from pinn_runner.storage.records import read_csv, write_json

SWEEP_DIRECTORY = "hydra.sweep.dir=sweep"
NAMES = [f"ppts_{number}" for number in range(1, 8)] + [f"ddonn_{number}" for number in range(1, 12)]


def read_table(stem, directory=Path()):
    return read_csv(directory / "sweep" / "tables" / f"{stem}.csv")


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The directory of `table=all recipe=paper`, and the configs that it trained."""
    directory = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        trained = stub_training(monkeypatch)
        assert run_command("table=all", "recipe=paper", "figures=false", SWEEP_DIRECTORY) == 0
    return directory, trained


@pytest.mark.parametrize("name", [*NAMES, "ddonn_6_sensitivity"])
def test_every_published_figure_appears_in_its_row_and_column(paper, name):
    rows = read_table(f"{name}_paper", paper[0])
    assert {row["recipe"] for row in rows} == {"paper"}
    assert not any("shortened" in row for row in rows)
    published = read_csv(PUBLISHED_DIRECTORY / f"{name}.csv")
    for expected, row in zip(published, rows[: len(published)], strict=True):
        assert {key: row.get(f"{key}_published", row.get(key)) for key in expected} == expected
    assert all((paper[0] / f"sweep/tables/{name}_paper.{suffix}").exists() for suffix in ("md", "tex"))


def test_a_run_that_several_tables_need_is_done_once(paper):
    # 12 potentials; DdONN's plain run, 2 variants, 2 noise levels, 2 schedules, 2 ablations and the finer grid.
    assert len(paper[1]) == 12 + 10


@pytest.mark.parametrize("name", ["ppts_1", "ppts_4", "ddonn_1", "ddonn_2", "ddonn_3", "ddonn_4"])
def test_the_paper_recipe_has_the_published_settings(paper, name):
    for row in read_table(f"{name}_paper", paper[0]):
        for column in (key.removesuffix("_published") for key in row if key.endswith("_published")):
            # The papers round their point counts, and divide the width by 64 where a grid of 64 has 63 steps.
            assert row[f"{column}_ratio"] == pytest.approx(1, abs=0.02), (row, column)


def test_ratios_are_given_only_between_comparable_quantities(paper):
    assert read_table("ppts_3_paper", paper[0])[0]["v_re_rel_l2_ratio"] == pytest.approx(0.01 / 3.3e-3)
    variant = read_table("ddonn_5_paper", paper[0])[0]
    assert "residual_mean_ratio" not in variant
    assert variant["cubic_term_mean_ratio"] == pytest.approx(variant["cubic_term_mean"] / 3.10)
    clean, _, noisy, *_ = read_table("ppts_7_paper", paper[0])
    assert "loss_total_ratio" in clean and "loss_pde_ratio" in noisy and "loss_total_ratio" not in noisy
    assert "gpu_seconds" not in read_table("ppts_2_paper", paper[0])[0]


def test_sensitivity_and_growth_are_derived(paper):
    assert [row["sensitivity"] for row in read_table("ddonn_6_sensitivity_paper", paper[0])] == pytest.approx([43] * 3)
    _, fine, growth = read_table("ddonn_9_paper", paper[0])
    assert (fine["time_ratio"], growth["minutes"]) == pytest.approx((4, 4))
    assert read_table("ddonn_10_paper", paper[0])[2]["amplitude_mse_published"] == pytest.approx(3.94, abs=0.005)


def read_table_texts(stem, directory=Path()):
    return [(directory / f"sweep/tables/{stem}.{suffix}").read_text(encoding="utf-8") for suffix in ("md", "tex")]


def test_markdown_and_latex_use_the_papers_words_and_one_format_for_a_column(paper):
    markdown, latex = read_table_texts("ppts_6_paper", paper[0])
    assert "| 1% | NLSE1 | PPTS-PINNs | This work | 2.00 × 10⁻² |" in markdown
    assert "| Published | 5.07 × 10⁻³ |" in markdown and "| Ratio | 3.9× larger |" in markdown
    assert "`pinn-runner table=ppts_6 recipe=paper`" in markdown and "Abacus" in markdown
    for part in (r"$5.07\times10^{-3}$", r"1\% & NLSE1", r"\multicolumn{2}{c}{$V_\mathrm{re}(x)$}", "tab:ppts-6-paper"):
        assert part in latex


def test_no_column_or_label_of_a_published_table_keeps_its_name_in_the_code(paper):
    for name in NAMES:
        assert r"\_" not in read_table_texts(f"{name}_paper", paper[0])[1], name


def test_every_table_compiles(paper):
    assert "(19 pages" in compile_latex(paper[0] / "sweep/tables", "*.tex")


def test_fast_rows_show_their_size_and_no_local_path(monkeypatch, tmp_path):
    stub_training(monkeypatch)
    Path("field.csv").write_text("1")
    assert run_command("table=ppts_2,ddonn_5", f"data.path={tmp_path}/field.csv", "figures=false", SWEEP_DIRECTORY) == 0
    for text in read_table_texts("ddonn_5_fast"):
        assert "data.path=field.csv" in text and str(tmp_path) not in text and "sweep" not in text
    assert "| 10 (2 × 14) |" in read_table_texts("ddonn_5_fast")[0] and "Size" not in read_table_texts("ppts_2_fast")[0]
    assert "size" not in read_table("ddonn_5_fast")[0]


def test_the_fast_recipe_keeps_ablated_terms_active_and_its_losses_apart(monkeypatch):
    trained = stub_training(monkeypatch)
    assert run_command("table=ddonn_8,ppts_7", "figures=false", SWEEP_DIRECTORY) == 0
    weights = [config.recipe.weights for config in trained[:3]]
    assert [(w.pde, w.gradient, w.scale) for w in weights] == [(1, 0.1, 0.2), (1, 0, 0.2), (1, 0.1, 0)]
    assert not any(key.endswith("_ratio") for row in read_table("ppts_7_fast") for key in row)


def test_the_fast_recipes_settings_are_what_the_run_chose(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("table=ppts_1", "model.depth=3", SWEEP_DIRECTORY) == 0
    row = read_table("ppts_1_fast")[0]
    assert [row[key] for key in ("hidden_layers", "u_width", "v_width", "pde_points")] == [3, 14, "auto", 28 * 9]


def test_overrides_apply_and_another_field_has_no_ratios(monkeypatch):
    stub_training(monkeypatch)
    assert (
        run_command(
            "table=ddonn_5", "equation=rogue_wave", "noise=1pct", "seed=0,1,8", "figures=false", SWEEP_DIRECTORY
        )
        == 0
    )
    row = read_table("ddonn_5_fast")[0]
    assert (row["equation"], row["seeds"], row["phase_mse"]) == ("rogue_wave", 3, pytest.approx(2 * 0.02))
    assert "phase_mse_ratio" not in row


def test_runs_are_reused_until_the_config_data_or_code_differs(monkeypatch):
    trained = stub_training(monkeypatch)
    Path("field.csv").write_text("1")
    command = ["table=ppts_1", "data.path=field.csv"]

    def count_new_runs(*arguments):
        trained.clear()
        assert run_command(*arguments) == 0
        return len(trained)

    assert [count_new_runs(*command), count_new_runs(*command), count_new_runs(*command, "seed=1")] == [2, 0, 2]
    Path("field.csv").write_text("2")
    assert count_new_runs(*command) == 2
    monkeypatch.setattr(stored, "compute_code_hash", lambda: "edited")
    assert count_new_runs(*command) == 2


def test_the_code_hash_follows_numerical_code_only(monkeypatch, tmp_path):
    package = Path(
        shutil.copytree(stored.PACKAGE_DIRECTORY, tmp_path / "package", ignore=shutil.ignore_patterns("*.pyc"))
    )
    monkeypatch.setattr(stored, "PACKAGE_DIRECTORY", package)
    original = stored.compute_code_hash.__wrapped__()
    (package / "reporting/panels.py").write_text("")
    assert stored.compute_code_hash.__wrapped__() == original
    (package / "experiment.py").write_text("")
    assert stored.compute_code_hash.__wrapped__() != original


def test_finished_tables_are_written_when_others_fail_and_a_repeat_completes_them(monkeypatch, capsys):
    command = ["table=ppts_3,ppts_7", "figures=false", SWEEP_DIRECTORY]
    stub_training(monkeypatch, get_error=lambda config: config.noise.level == 0.05 and TrainingError("diverged"))
    assert run_command(*command) == 1
    output = capsys.readouterr().out
    assert output.index("Estimated time") < output.index("[1/8]")
    assert [path.name for path in Path("sweep/tables").glob("*.csv")] == ["ppts_3_fast.csv"]
    trained = stub_training(monkeypatch)
    assert run_command(*command) == 0
    assert len(trained) == 2 and len(read_table("ppts_7_fast")) == 6


def test_an_interrupted_run_is_resumed_not_restarted(monkeypatch):
    trained = stub_training(monkeypatch)
    assert run_command("table=ppts_1") == 0
    path = next(STORE_DIRECTORY.glob("*/run.json"))
    write_json(path, json.loads(path.read_text()) | {"status": "interrupted"})
    resumed = []

    def resume(directory, *options):
        resumed.append(directory)
        return create_fake_run(trained[0], directory)

    monkeypatch.setattr("pinn_runner.runs.experiment.resume_experiment", resume)
    assert run_command("table=ppts_1") == 0
    assert resumed == [path.parent.absolute()] and len(trained) == 2


def test_figures_are_drawn_once_and_copied_on_a_repeat(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("table=ppts_7,ddonn_7") == 0
    monkeypatch.delattr("pinn_runner.reporting.comparisons.draw_table")
    assert run_command("table=ppts_7,ddonn_7", SWEEP_DIRECTORY) == 0
    drawn = {path.name for path in Path("sweep/tables/figures").glob("*.png")}
    assert drawn == {"ppts_figure_17_fast.png", "ddonn_figure_15_fast.png"}
    assert "figures/ddonn_figure_15_fast.pdf" in Path("sweep/tables/ddonn_7_fast_figures.tex").read_text()


def test_the_second_papers_figures_9_to_12_come_with_its_table_5(monkeypatch):
    stub_training(monkeypatch)
    assert run_command("table=ddonn_5", SWEEP_DIRECTORY) == 0
    drawn = {path.name for path in Path("sweep/tables/figures").glob("*.pdf")}
    assert drawn == {f"ddonn_figure_{number:02}_fast.pdf" for number in range(9, 14)}


def test_each_row_of_the_baselines_changes_one_component_at_the_users_time_limit(monkeypatch):
    trained = stub_training(monkeypatch)
    assert run_command("table=baselines", "seed=0", "recipe.seconds=2", "figures=false", SWEEP_DIRECTORY) == 0
    assert {(config.task, config.recipe.name, config.recipe.seconds) for config in trained} == {
        ("forward", "standard", 2)
    }
    components = [(config.model.name, config.weighting["_target_"], config.recipe.stages) for config in trained[::3]]
    assert [sum(a != b for a, b in zip(row, components[0], strict=True)) for row in components] == [0] + [1] * 11
    markdown, _ = read_table_texts("baselines_standard")
    assert "| Optimizer | SOAP |" in markdown and "Scarf II |" in markdown and "limit of 2 s; the longest" in markdown


ABLATION = """
title: Ablation
recipe: paper
seeds: [0, 1, 8]
rows:
  method: {base: [], wide: [model.width=48], mpinn: [model=mpinn]}
  noise: [0.01, 0.05]
across: noise
groups: {Network: [base, wide], Baseline: [mpinn]}
columns: [u_rel_l2]
allow_failures: true
"""


def run_ablation(*arguments, definition=ABLATION):
    Path("mine/table").mkdir(parents=True, exist_ok=True)
    Path("mine/table/ablation.yaml").write_text(definition)
    return run_command("--config-dir", "mine", "table=ablation", *arguments, SWEEP_DIRECTORY)


def test_a_table_has_its_own_recipe_and_seeds_and_a_key_across_its_columns(monkeypatch):
    trained = stub_training(monkeypatch)
    assert run_ablation("statistic=mean") == 0
    assert len(trained) == 18
    row = read_table("ablation_paper")[0]
    expected = {"": 0.08, "_mean": 0.08, "_sd": 0.02 * 19**0.5, "_q1": 0.03, "_q3": 0.11}
    assert {suffix: row[f"u_rel_l2{suffix}"] for suffix in expected} == pytest.approx(expected)
    markdown, _ = read_table_texts("ablation_paper")
    assert "| Network | base | (8.00 ± 8.72) × 10⁻² | (2.40 ± 2.62) × 10⁻¹ |\n|  | wide |" in markdown
    assert "Mean ± sample standard deviation over 3 seeds." in markdown and "**" not in markdown


def test_failed_runs_are_reported_in_a_table_that_allows_them(monkeypatch):
    def run(config, directory, progress=True, attachments=None):
        record = create_fake_run(config, directory)
        if config.model.name == "mpinn" and (config.seed == 8 or config.noise.level == 0.05):
            write_json(directory / "run.json", record.info | {"status": "failed"})
            raise TrainingError("diverged")
        return record

    monkeypatch.setattr("pinn_runner.runs.experiment.run_experiment", run)
    assert run_ablation() == 1
    markdown, _ = read_table_texts("ablation_paper")
    assert "| Baseline | mpinn | 3.00 [2.50, 3.50] × 10⁻² † | failed |" in markdown
    assert "| base | **4.00 [3.00, 11.0] × 10⁻²** |" in markdown
    assert "1 of 3 for mpinn, 1% noise; 3 of 3 for mpinn, 5% noise" in markdown
    compile_latex(Path("sweep/tables"), "*.tex")


@pytest.mark.parametrize(("old", "new"), [("across: noise", "across: model"), ("recipe: paper", "statistic: mode")])
def test_an_invalid_definition_is_rejected_before_training(monkeypatch, capsys, old, new):
    trained = stub_training(monkeypatch)
    assert run_ablation(definition=ABLATION.replace(old, new)) == 2
    assert not trained and f"not {new.split()[1]}" in capsys.readouterr().err


def test_real_shortened_runs_are_marked():
    assert run_command("table=ppts_2", *SHORT_RUN, SWEEP_DIRECTORY) == 0
    rows = read_table("ppts_2_paper")
    assert {(row["parameters_dense_ratio"], row["shortened"]) for row in rows} == {(1, "3 of 20000 epochs")}
    assert "SHORTENED" in Path("sweep/tables/ppts_2_paper.md").read_text()
