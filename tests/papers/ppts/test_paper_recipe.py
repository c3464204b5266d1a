import numpy as np
import pytest
import torch
from support import FLOAT64_TEMPLATE, TINY, build_config, build_problem_and_settings

from pinn_runner.cli.compose import PACKAGE_DIRECTORY
from pinn_runner.errors import InputError, TrainingError
from pinn_runner.numerics.compilation import Compiler
from pinn_runner.optimizers.first_order import FirstOrderOptimizer
from pinn_runner.optimizers.stopping import StopReason
from pinn_runner.papers.ppts.recipe import build_published_loss
from pinn_runner.storage.records import Record, read_csv

PUBLISHED = [row for n in (2, 5) for row in read_csv(PACKAGE_DIRECTORY / "reporting" / "published" / f"ppts_{n}.csv")]
LONGER_CASES = [("cqnlse", 0.05), ("log_nlse", 0.01)]
NONZERO_COUNTS = {2628: 1668, 1812: 1428, 9860: 6020, 6692: 5156, 19332: 11652, 13060: 9988}


def build_loss(*overrides):
    problem, settings = build_problem_and_settings("recipe=paper", "recipe.compile=false", *overrides)
    return build_published_loss(problem, settings, FLOAT64_TEMPLATE, []), settings


@pytest.mark.parametrize("row", PUBLISHED, ids=lambda row: f"{row['equation']}-{row['model']}-{row['noise']}")
def test_sizes_equal_the_published_ones(row):
    loss, settings = build_loss(f"equation={row['equation']}", f"model={row['model']}", f"noise={row['noise']}")
    dense = row["parameters_dense"]
    assert loss.model.parameter_counts == (NONZERO_COUNTS.get(dense, dense), dense)
    is_longer_in_the_scripts = row["model"] == "ppts" and (row["equation"], row["noise"]) in LONGER_CASES
    assert settings.epochs == (50_000 if is_longer_in_the_scripts else row["epochs"])
    assert len(loss.points) == {0: 861, 0.01: 82 * 42 + 861, 0.05: 123 * 63 + 861}[row["noise"]]
    assert ("gradient" in loss.objective.term_weights) == (row["model"] == "ppts" and row["noise"] > 0)


def test_initial_weights_match_the_published_models():
    def build_layers(*overrides):
        model = build_loss("noise=5pct", *overrides)[0].model
        return [network.split_weights(model.weight_blocks[name]) for name, network in model.ansatzes.items()]

    (field, potential), (dense, _) = build_layers(), build_layers("model.start.fans=dense")
    std_ratios = [float(a.std() / b.std()) for a, b in zip(field[::2], dense[::2], strict=True)]
    assert std_ratios == pytest.approx([1, 1.15, 1.63, 2.31, 1], abs=0.01)
    assert float(torch.cat(field[1::2]).std()) == pytest.approx(0.2, rel=0.15)
    assert torch.cat(potential[1::2]).unique().tolist() == [0.01]
    real, imaginary = build_layers("equation=log_nlse")[1][2]
    assert float(imaginary.std() / real.std()) == pytest.approx(0.5, rel=0.1)


def test_the_v_networks_may_share_the_schedule_of_u():
    monitored = [
        [g.monitored_loss for g in build_loss("noise=1pct", *key)[0].groups]
        for key in ([], ["recipe.v_schedule=shared"])
    ]
    assert monitored == [["total", "pde"], ["total"]]


def test_a_loss_in_many_chunks_is_the_same_on_any_number_of_threads(run):
    one, two = (run("recipe=paper", "noise=1pct", "recipe.epochs=3", f"device.threads={n}") for n in (1, 2))
    assert one.history["loss_total"].tolist() == two.history["loss_total"].tolist()


def test_adam_equals_torch_on_the_same_gradients():
    loss, settings = build_loss(*TINY, "noise=1pct")
    reference = loss.weights.clone()
    adam, optimizer = torch.optim.Adam([reference], 1e-3), FirstOrderOptimizer("adam", loss, settings, 5)
    for _ in range(5):
        reference.grad = loss.evaluate().gradient
        adam.step()
        optimizer.step()
    torch.testing.assert_close(loss.weights, reference)


def test_stages_run_in_the_order_given_and_each_lowers_the_loss(run):
    result = run(*TINY, "recipe.stages=[adam:30,lbfgs:15,lm:12,amos:3]")
    assert [(s["name"], s["epochs"]) for s in result.info["stages"]] == [
        ("adam", 30),
        ("lbfgs", 15),
        ("lm", 12),
        ("amos", 3),
    ]
    assert [stage["stopped"] for stage in result.info["stages"]] == [StopReason.EPOCH_LIMIT] * 4
    total = result.history["loss_total"]
    assert total[0] > total[29] > 3 * total[44] > 30 * total[56]


def test_stage_reports_why_it_stopped_before_its_epoch_limit(run):
    tiny = "model=mpinn", "model.width=1", "model.depth=1"
    (stage,) = run(*TINY, *tiny, "recipe.stages=[lm:500]").info["stages"]
    assert stage["stopped"] == StopReason.STALLED
    assert stage["epochs"] < 500


def test_adaptive_sampling_moves_points_toward_large_residuals():
    loss, _ = build_loss("recipe.adaptive_sampling=true", "recipe.adapt_every=1", "model.activation=sine")
    loss.weights *= 3
    uniform = loss.evaluate().read_losses()["pde"]
    assert [loss.advance_epoch(), loss.advance_epoch()] == [False, True]
    assert len(loss.points) == 861
    assert loss.evaluate().read_losses()["pde"] > 1.2 * uniform


def test_adaptive_weights_equalize_the_gradient_norms():
    loss, _ = build_loss(*TINY, "recipe.adaptive_weights=true", "recipe.adapt_every=1")
    for _ in range(20):
        loss.advance_epoch()
    weighted = [norm * loss.objective.term_weights[term] for term, norm in loss.compute_gradient_norms().items()]
    np.testing.assert_allclose(weighted, weighted[0], rtol=1e-3)


def test_a_non_finite_loss_fails_the_run(run, tmp_path):
    with pytest.raises(TrainingError, match="loss became"):
        run(*TINY, "recipe.lr=1e30", "recipe.epochs=20")
    assert Record(tmp_path / "run0").info["status"] == "failed"
    assert not (tmp_path / "run0" / "metrics.csv").exists()


def test_the_compiled_step_equals_the_eager_one_and_follows_new_term_weights():
    losses = [build_loss(*TINY, "model=mpinn", "model.depth=1", "recipe.weights.boundary=0")[0] for _ in range(2)]
    losses[1].set_compiler(Compiler(pytest.fail))
    for weight in (1.0, 7.0):
        for loss in losses:
            loss.objective.set_term_weights({"pde": weight})
        eager, compiled = (loss.evaluate() for loss in losses)
        assert compiled.read_losses() == pytest.approx(eager.read_losses(), rel=1e-12)
        torch.testing.assert_close(compiled.gradient, eager.gradient)


def test_missing_compiler_falls_back_to_eager_mode_with_one_note(run):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False}):
        result = run(*TINY, "recipe.compile=true", "recipe.epochs=3")
    assert [note for note in result.info["notes"] if "uncompiled" in note] == result.info["notes"] != []
    assert result.metrics["loss_total"] == run(*TINY, "recipe.epochs=3").metrics["loss_total"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["recipe=paper", "model.width=10"], "blocks"),
        (["recipe.stages=[adam]"], "recipe=paper"),
        (["recipe=paper", "recipe.stages=[sgd]"], "recipe.stages"),
        (["recipe=paper", "equation=rogue_wave", "recipe.stages=[lm]"], "absolute-value"),
        (["noise=-0.1"], "noise.level"),
        (["equation.domain.x=[1,-1]"], "low below high"),
        (["model=ddonn"], "does not fit"),
        (["equation=rogue_wave", "model=ppts"], "does not fit"),
        (["data.path=absent.csv"], "no such file"),
        (["equation=custom"], "formula"),
    ],
)
def test_impossible_settings_are_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        build_config(*overrides)
