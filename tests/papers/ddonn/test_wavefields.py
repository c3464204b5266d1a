from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import correlate2d
from support import FLOAT64_TEMPLATE, build_config, build_problem_and_settings

from pinn_runner.inference.problem import Scales
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.papers.ddonn.alpha import compute_alpha, compute_ramp
from pinn_runner.papers.ddonn.loss import DdONNLoss
from pinn_runner.papers.ddonn.network import DdONN
from pinn_runner.papers.ddonn.regions import compute_core_mask
from pinn_runner.runs import metrics

SMALL = [
    "equation=rogue_wave",
    "noise=5pct",
    "equation.grid.x=20",
    "equation.grid.y=14",
    "recipe=paper",
    "model.width=8",
]
MEDIUM = ["noise=5pct", "equation.grid.x=44", "equation.grid.y=30"]


def build_model(*overrides, is_transparent=False):
    problem, settings = build_problem_and_settings(*SMALL, *overrides)
    return DdONN(problem, settings, 1.0, is_transparent, FLOAT64_TEMPLATE), problem, settings


def evaluate_reference(model):
    """Both heads everywhere, then one layer after another, in NumPy."""
    named = {name: tensor.numpy() for name, tensor in model.split_named_weights(model.weights).items()}
    activation = np.sin if model.settings.activation == "sine" else lambda z: z.clip(0)

    def apply_layer(name, inputs):
        return inputs @ named[name].T + named[f"{name}_bias"]

    features = build_grid_points(model.grid)
    for n in range(3):
        features = activation(apply_layer(f"shared{n}", features))
    heads = [
        (apply_layer(f"{head}_output", activation(apply_layer(f"{head}_hidden", features))) @ [1, 1j]).reshape(
            model.shape
        )
        * np.exp(1j * phi)
        for head, phi in zip(("center", "edge"), named["phi"], strict=False)
    ]
    u = model.core_weight * heads[0] + (1 - model.core_weight) * heads[1] if len(heads) == 2 else heads[0]
    u = correlate2d(u, named["kernel"][0] - 1j * named["kernel"][1], "same")  # SciPy conjugates the kernel
    fx, fy = (np.fft.fftfreq(len(x), x[1] - x[0]) for x in model.grid.values())
    for dz, wavelength, screen in zip((0.5, 1.5), named["wavelength"], named["screen"], strict=True):
        u = np.fft.ifft2(
            np.fft.fft2(u) * np.exp(-1j * np.pi * wavelength * dz * (fx[:, None] ** 2 + fy**2) + 1j * screen)
        )
    return u


@pytest.mark.parametrize("overrides", [[], ["model.fusion=blend"], ["model=relu_nodd"], ["model.mask=threshold"]])
def test_ddonn_equals_the_reference_implementation(overrides, monkeypatch):
    monkeypatch.setattr("pinn_runner.papers.ddonn.network._CHUNK_VALUE_COUNT", 500)  # several chunks
    model, _, _ = build_model(*overrides)
    model.weights += 0.1 * torch.tensor(np.random.default_rng(0).normal(size=len(model.weights)))
    np.testing.assert_allclose(model.evaluate_on_grid(), evaluate_reference(model), atol=1e-12)


def test_diffraction_conserves_power_and_can_start_as_the_identity():
    with_optics, without = (build_model(*more)[0].evaluate_on_grid() for more in ([], ["model.distances=[]"]))
    assert np.linalg.norm(with_optics) == pytest.approx(np.linalg.norm(without))
    assert not np.allclose(with_optics, without)
    with_optics, without = (
        build_model(*more, is_transparent=True)[0].evaluate_on_grid()
        for more in ([], ["model.distances=[]", "model.convolution=false"])
    )
    np.testing.assert_allclose(with_optics, without, atol=1e-12)


def test_the_core_is_the_box_or_surrounds_the_peak():
    _, problem, settings = build_model("equation.grid.x=64", "equation.grid.y=64")
    x, y = problem.dataset.grid.values()
    np.testing.assert_array_equal(compute_core_mask(settings, problem.dataset), np.outer(abs(x) < 3, abs(y) < 1.5))
    mask = compute_core_mask(replace(settings, mask="threshold"), problem.dataset)
    assert mask[30:34, 30:34].all()
    assert not mask[:8].any()


def test_the_loss_is_the_published_sum():
    model, problem, settings = build_model()
    loss = DdONNLoss(model, problem, problem.dataset, settings, Scales([1.0, 1.0]))
    loss.epoch = 350
    terms = loss.evaluate().read_losses()
    u, observed, core = model.evaluate_on_grid(), problem.dataset.to_grid_array(), model.core_weight == 1
    squared_error = np.abs(u - observed) ** 2
    modulus = loss.compute_residual(model.forward(model.weights)).norm(dim=0).numpy()
    phase_steps = [np.abs(np.diff(np.unwrap(np.angle(u), axis=axis), axis=axis)).mean() for axis in (0, 1)]
    assert terms["data"] == pytest.approx(1.5 * squared_error[core].mean() + squared_error[~core].mean())
    assert terms["pde"] == pytest.approx(np.mean(modulus**3) / modulus.mean())
    assert terms["scale"] == pytest.approx(abs(np.abs(u).mean() - np.abs(observed).mean()))
    assert terms["smooth"] == pytest.approx(sum(phase_steps))
    w = (1 / terms["pde"]) / (1 / terms["data"] + 1 / terms["pde"] + 1 / terms["scale"])
    assert terms["total"] == pytest.approx(
        terms["data"]
        + 0.5 * (w * (terms["pde"] + 0.1 * terms["gradient"]) + 0.2 * terms["scale"] + 0.1 * terms["smooth"])
    )


@pytest.mark.parametrize(("schedule", "expected"), [("linear", 0.2), ("loss_ratio", 0.25), ("gradient_norm", 0.9)])
def test_alpha_schedules(schedule, expected):
    recipe = build_config(*SMALL, f"recipe.alpha={schedule}").recipe
    losses, norms = {"data": 1, "pde": 3}, {"data": 1, "pde": 9}
    alphas = [compute_alpha(recipe, compute_ramp(recipe, epoch), lambda: losses, lambda: norms) for epoch in (100, 200)]
    assert alphas == pytest.approx([0, expected])


def test_the_phase_error_is_wrapped():
    errors = metrics.compute_amplitude_and_phase_errors(np.exp([3.1j]), 2 * np.exp([-3.1j]))
    assert errors == pytest.approx({"amplitude_mse": 1, "phase_mse": (2 * np.pi - 6.2) ** 2})


@pytest.mark.parametrize(
    "overrides",
    [
        ["recipe.stages=[amos]", "recipe.schedule=warm_restarts", "recipe.lr=0.01", "recipe.alpha=gradient_norm"],
        ["model=siren", "recipe.alpha=loss_ratio"],
        ["equation=line_rogue_wave", "equation.grid.t=6"],
    ],
)
def test_the_paper_recipe_trains_and_scores_a_poor_result(run, overrides):
    result = run(*SMALL, "recipe.epochs=12", "recipe.warmup_epochs=6", *overrides)
    assert result.history["loss_data"][5] < result.history["loss_data"][0]
    assert result.history["alpha"][-1] > 0
    assert result.field["u"].shape[:2] == (20, 14)
    assert result.metrics["amplitude_mse"] > result.metrics["input_amplitude_mse"]


def test_equation_lowers_the_error_of_a_field_that_solves_it(run):
    with_physics, without = (run("equation=rogue_wave", *MEDIUM, *more) for more in ([], ["recipe.weights.pde=0"]))
    assert with_physics.metrics["u_mse"] < without.metrics["u_mse"] / 2
    assert with_physics.metrics["amplitude_mse"] < with_physics.metrics["input_amplitude_mse"] / 20
    assert with_physics.info["warnings"] == []


@pytest.mark.parametrize("model", ["ddonn", "spectral"])
def test_contradicted_equation_is_reported_and_not_used(run, model):
    result = run("equation=rogue_wave_published", f"model={model}", *MEDIUM)
    assert ["contradict the equation" in warning for warning in result.info["warnings"]] == [True]
    assert result.metrics["u_mse"] < 0.75 * 2 * 0.05**2  # clearly below the input's
    np.testing.assert_allclose(result.u(result.field["x"][:, None], result.field["y"]), result.field["u"], atol=1e-9)
