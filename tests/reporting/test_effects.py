import itertools

import numpy as np
import pytest
from scipy import stats

from pinn_runner.reporting import seeds
from pinn_runner.storage.records import read_csv

KEYS = ["model", "noise"]


@pytest.fixture
def rows():
    """Seeds differ a hundredfold, which hides the factor of 2 between the models unless runs are paired."""
    rng = np.random.default_rng(0)
    return [
        {"model": model, "noise": noise, "seed": seed, "status": "finished", "parameters": 10}
        | {"u_rel_l2": 100.0**-seed * factor * rng.uniform(0.9, 1.1), "log_evidence": 50 + factor + seed}
        for (model, factor), noise, seed in itertools.product([("a", 1), ("b", 2)], [0, 0.05], range(4))
    ]


def read_effect(output_directory, **expected):
    (row,) = (row for row in read_csv(output_directory / "effects.csv") if expected.items() <= row.items())
    return row


def test_effects_match_a_paired_t_test_on_logarithms(rows, tmp_path):
    text = seeds.write_effects(rows, KEYS, tmp_path)
    a, b = np.log([row["u_rel_l2"] for row in rows]).reshape(2, 2, 4)
    for where, pair in {"noise=0.05": (b[1], a[1]), "all": (b.mean(0), a.mean(0))}.items():
        row = read_effect(tmp_path, key="model", value="b", baseline="a", where=where, metric="u_rel_l2", seeds=4)
        expected = np.exp([np.mean(pair[0] - pair[1]), *stats.ttest_rel(*pair).confidence_interval()])
        assert [row["effect"], row["low"], row["high"]] == pytest.approx(expected)
    model, noise = text.splitlines()[1:]
    assert model.startswith("  model=b against a: u_rel_l2 ×") and model.endswith("higher")
    assert noise.endswith("not significant")


def test_a_logarithmic_metric_has_a_difference_and_zero_effect_is_identical(rows, tmp_path):
    model, noise = seeds.write_effects(rows, KEYS, tmp_path, "log_evidence").splitlines()[1:]
    assert "log_evidence +1 " in model and noise.endswith("identical")
    assert read_effect(tmp_path, key="model", where="all", metric="log_evidence")["kind"] == "difference"


def test_an_unpaired_run_is_omitted(rows, tmp_path):
    for row in rows[:3]:
        row["status"] = "failed"
    seeds.write_effects(rows, KEYS, tmp_path)
    row = read_effect(tmp_path, key="model", where="noise=0", metric="u_rel_l2")
    assert (row["seeds"], row["effect"]) == (1, pytest.approx(rows[11]["u_rel_l2"] / rows[3]["u_rel_l2"]))
    assert "low" not in row


@pytest.mark.parametrize("row_count", [0, 4])
def test_without_a_pair_there_are_no_effects(rows, tmp_path, row_count):
    assert "no effects" in seeds.write_effects(rows[:row_count], KEYS, tmp_path)
