"""The objective's fast paths against reference implementations, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from equation_support import build_equation
from support import FLOAT64_TEMPLATE, build_config, build_problem_and_settings

from benchmarks.nested_autograd import NestedLoss
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.papers.ppts.recipe import build_published_loss
from pinn_runner.runs.case import build_case
from pinn_runner.runs.models import build_settings
from pinn_runner.solvers.collocation.context import CollocationContext
from pinn_runner.solvers.collocation.initialization import create_initial_fit
from pinn_runner.solvers.collocation.posterior import build_default_priors
from pinn_runner.solvers.collocation.sizing import NetworkSize, SplineSize
from pinn_runner.solvers.collocation.stage import build_objective

FEW_POINTS = ["recipe.points.pde.x=9", "recipe.points.pde.t=5", "equation.grid.x=8", "equation.grid.t=6"]
SMALL_NETWORK = NetworkSize((1, 1), 4, 2, "sine", 12)
TWO_FUNCTIONS = build_equation({"psi": "I*psi_t + psi_xx + (W + G*abs(psi)**2)*psi"}, functions={"W": "x", "G": "x"})


def sample_like(tensor, std=1.0):
    return torch.tensor(np.random.default_rng(0).normal(0, std, tensor.shape))


@pytest.fixture(
    scope="module",
    params=[
        (["model=ppts", "model.v_width=4", "recipe.weights.gradient=1"], SMALL_NETWORK, None),
        (["model=mpinn"], SMALL_NETWORK, None),
        (["model=spectral", "equation.unknown=[alpha]"], SplineSize([5, 2], 3), None),
        (["model=spectral", "equation.symmetry=none"], SplineSize([1, 4], 3), None),
        (["model=spectral"], SplineSize([2, 1], 3), TWO_FUNCTIONS),
    ],
    ids=["ppts", "mpinn", "coefficient", "asymmetric", "two_functions"],
)
def objective(request):
    """With every kind of term, at random weights."""
    overrides, size, equation = request.param
    problem, settings = build_problem_and_settings("noise=5pct", *FEW_POINTS, *overrides)
    if equation:
        problem = replace(problem, equation=equation, conditions=None)
    context = CollocationContext(problem, settings, Trainer(), FLOAT64_TEMPLATE)
    priors = build_default_priors(context, size)
    fit = replace(create_initial_fit(context, size), pde_residual_std=0.1, priors=priors, weight_decay=2.0)
    fit.model.weights += sample_like(fit.model.weights, 0.05)
    return build_objective(context, fit)


def test_normal_equations_equal_those_of_a_finite_difference_jacobian(objective):
    weights, compute_residuals = objective.model.weights, objective.compute_residuals
    steps = 1e-6 * torch.eye(len(weights), dtype=torch.float64)
    jacobian = torch.stack([compute_residuals(weights + h) - compute_residuals(weights - h) for h in steps], 1) / 2e-6
    linearization = objective.linearize(weights)
    gradient, normal = jacobian.T @ linearization.residuals, jacobian.T @ jacobian
    damping = 1e-3 * normal.diagonal() + 1e-3
    pairs = [
        (linearization.gradient, gradient),
        (objective.compute_vjp(weights)[1], gradient),
        (linearization.normal.factorize(damping)(gradient), torch.linalg.solve(normal + damping.diag(), gradient)),
    ]
    if not objective.model.is_linear:
        pairs.append((linearization.apply_transpose(linearization.residuals), gradient))
    for actual, expected in pairs:
        assert (actual - expected).norm() < 1e-5 * expected.norm()


def test_jvp_and_vjp_are_transposes(objective):
    weights = objective.model.weights
    tangent = sample_like(weights)
    jvp = objective.compute_jvp(weights, tangent)
    cotangent = sample_like(jvp)
    assert float(cotangent @ jvp) == pytest.approx(
        float(objective.compute_vjp(weights, cotangent)[1] @ tangent), rel=1e-10
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["noise=1pct", "equation.coefficients.beta=0.3"],
        ["noise=5pct", "equation=log_nlse"],
        ["equation.symmetry=none", "model.layers=dense", "recipe.weights.boundary=3"],
        ["model=mpinn"],
        ["model=mpinn", "equation=log_nlse", "recipe.weights.gradient=0.5"],
    ],
)
def test_published_loss_and_gradient_equal_nested_autograd(overrides):
    config = build_config("recipe=paper", "recipe.compile=false", *FEW_POINTS, *overrides)
    loss = build_published_loss(build_case(config).problem, build_settings(config), FLOAT64_TEMPLATE, [])
    loss.weights += sample_like(loss.weights, 0.05)
    read_losses, gradient = loss.evaluate()
    weights = loss.weights.clone().requires_grad_()
    expected = NestedLoss(loss, config)(weights)
    assert read_losses() == pytest.approx({name: value.item() for name, value in expected.items()}, rel=1e-12)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected["total"], weights)[0], rtol=1e-9, atol=1e-11)
