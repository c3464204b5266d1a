"""The built-in samplers and weightings against their definitions, and the standard recipe's limits."""

import pytest
import torch
from support import FLOAT64_TEMPLATE, build_problem_and_settings

from pinn_runner import api
from pinn_runner.config.targets import NETWORKS, SAMPLERS, WEIGHTINGS
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.standard import recipe

SMALL = ["recipe=standard", "model.width=8", "model.depth=2", "recipe.points.pde.x=16", "recipe.points.pde.t=8"]
FORWARD = ["task=forward", "equation=peregrine", *SMALL]


@pytest.fixture
def create_loss(monkeypatch):
    def create(*overrides):
        losses = []
        monkeypatch.setattr(recipe, "run_stages", lambda loss, *_, **__: losses.append(loss))
        recipe.solve_forward(*build_problem_and_settings(*FORWARD, *overrides), Trainer(), FLOAT64_TEMPLATE)
        return losses[0]

    return create


def compute_term_jacobians(loss):
    """Each term's unweighted residuals and their Jacobian."""
    objective = loss.objective
    residuals, chunks = objective.compute_dense_jacobian(loss.weights)
    residuals, jacobian = residuals / objective.row_factors, torch.cat(chunks) / objective.row_factors[:, None]
    masks = {term: objective.row_terms == LOSS_TERMS.index(term) for term in objective.term_weights}
    return {term: (residuals[mask], jacobian[mask]) for term, mask in masks.items()}


@pytest.mark.parametrize(
    ("name", "compute_size", "tolerance"),
    [("grad_norm", lambda r, j: (j.T @ r).norm(), 1e-9), ("ntk", lambda r, j: j.square().sum(), 0.6)],
)
def test_a_balancing_weighting_equalizes_the_terms(name, compute_size, tolerance, create_loss):
    loss = create_loss(f"weighting={name}", "weighting.momentum=0")
    sizes = {term: float(compute_size(*pair)) for term, pair in compute_term_jacobians(loss).items()}
    assert loss.adaptive_weights == pytest.approx(
        {term: sum(sizes.values()) / size for term, size in sizes.items()}, rel=tolerance
    )


def test_point_weights_follow_their_definitions(create_loss):
    attention, causal = create_loss("weighting=rba"), create_loss("weighting=causal", "weighting.slab_count=2")
    residual = torch.from_numpy(attention.compute_pde_residuals(attention.points))
    torch.testing.assert_close(attention.adaptive_weights["pde"], (0.999 + 0.01 * residual / residual.max()) ** 2)
    is_late = torch.from_numpy(causal.points[:, 1] >= 0)
    expected = torch.where(is_late, torch.exp(-100 * residual[~is_late].square().mean()), 1)
    torch.testing.assert_close(causal.adaptive_weights["pde"], expected)
    losses = causal.evaluate().read_losses()
    assert losses["pde"] == pytest.approx(float(residual.square().mean()))
    assert losses["total"] == pytest.approx(
        float((expected * residual**2).mean()) + losses["initial"] + losses["boundary"]
    )


@pytest.mark.parametrize("name", SAMPLERS)
def test_an_adaptive_sampler_moves_toward_the_residual_and_the_others_stay(name, create_loss):
    is_adaptive = name in ("rad", "rar")
    options = {"rad": ["sampler.k=4", "sampler.c=0"], "rar": ["sampler.fraction=0.25"]}.get(name, [])
    loss = create_loss(f"sampler={name}", *options, *["sampler.interval=1"] * is_adaptive)
    before = loss.compute_pde_residuals(loss.points)
    assert [loss.advance_epoch(), loss.advance_epoch()] == [False, is_adaptive]
    assert len(before) == 128 and len(loss.points) == (160 if name == "rar" else 128)
    ratio = loss.compute_pde_residuals(loss.points).mean() / before.mean()
    assert ratio > 1.05 if is_adaptive else ratio == 1


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"model={name}"] for name in NETWORKS),
        *([f"weighting={name}"] for name in WEIGHTINGS),
        *([f"recipe.stages=[{name}]"] for name in ("soap", "lbfgs", "ssbroyden", "lm")),
        ["model=mlp", "model.network.adaptive=true"],
        ["model=ppts", "model.v_width=4"],
        ["model=mpinn"],
    ],
    ids=" ".join,
)
def test_each_baseline_lowers_the_error_of_an_inverse_problem(overrides, tmp_path):
    run = api.run(*SMALL, "figures=false", "recipe.epochs=40", *overrides, folder=tmp_path, progress=False)
    assert run.history["loss_data"][-1] < 0.8 * run.history["loss_data"][0] or run.history["loss_data"][-1] < 1e-6
    assert api.load(tmp_path).V(run.potential["x"]).real == pytest.approx(run.potential["v_re"], abs=1e-5)


def test_a_compiled_run_follows_the_eager_one_through_windows_and_weights(tmp_path):
    overrides = [*FORWARD, "figures=false", "recipe.epochs=4", "recipe.time_windows=2", "weighting=rba"]
    overrides += ["model.depth=1", "recipe.exact_initial=true", "recipe.exact_boundary=true"]
    eager, compiled = (
        api.run(*overrides, f"recipe.compile={flag}", folder=tmp_path / flag) for flag in ("false", "true")
    )
    assert compiled.history["loss_total"] == pytest.approx(eager.history["loss_total"], rel=1e-4)


def test_a_time_limit_is_shared_by_the_stages_and_ends_the_schedule(tmp_path):
    run = api.run(
        *FORWARD, "figures=false", "recipe.seconds=0.4", "recipe.stages=[adam,lm]", folder=tmp_path, progress=False
    )
    assert [stage["stopped"] for stage in run.info["stages"]] == ["it reached its time limit"] * 2
