"""The summaries, figures and sweep files of stationary states and of systems."""

import pytest
from cli_support import run_command

from pinn_runner.storage.records import read_csv


def list_figures(directory):
    return {path.stem for path in (directory / "figures").glob("*.png")}


def test_a_sweep_over_the_power_gives_the_branch_and_its_stability(tmp_path, capsys):
    problem = ["task=stationary", "equation=pt_soliton", "equation.coefficients.W0=1.6"]
    assert run_command("-m", *problem, "equation.power=2,2.568888888888889", "hydra.sweep.dir=branch") == 0
    low, high = read_csv(tmp_path / "branch/results.csv")
    assert low["coefficient_mu"] < high["coefficient_mu"] == pytest.approx(1)
    assert high["u_rel_l2"] < 1e-7 and "u_rel_l2" not in low
    assert (high["stable"], high["growth_rate"] > 0.1) == (0, True)
    assert "unstable: growth rate" in "".join(capsys.readouterr())
    assert "Growth rate" in (tmp_path / "branch/table.md").read_text("utf-8")
    assert list_figures(tmp_path / "branch/1") == {"field", "spectrum", "loss"}


def test_a_system_without_a_field_u_is_reported_by_its_names(tmp_path, capsys):
    formulas = [
        "equation.residual={p: I*p_t + p_xx + n*p, n: n_t + n_x}",
        "equation.initial={p: sech(2*x), n: sech(2*x)}",
    ]
    problem = ["task=forward", "equation=raissi", *formulas, "equation.real_fields=[n]", "equation.domain.t=[0,0.1]"]
    assert run_command("-m", *problem, "recipe.tolerance=0.05", "seed=0", "hydra.sweep.dir=system") == 0
    (row,) = read_csv(tmp_path / "system/results.csv")
    assert f"p {row['p_rel_l2']:.2e}   n {row['n_rel_l2']:.2e}" in "".join(capsys.readouterr())
    assert "error, $n$" in (tmp_path / "system/table.md").read_text("utf-8")
    assert list_figures(tmp_path / "system/0") == {"field", "error", "loss"}
    assert {"overlay", "convergence"} <= list_figures(tmp_path / "system")
