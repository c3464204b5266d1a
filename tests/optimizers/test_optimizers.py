"""Every optimizer on the same small problems with known minima (Moré, Garbow and Hillstrom, 1981)."""

import math

import pytest
import torch

from pinn_runner.config.schema import FirstOrderKeys
from pinn_runner.errors import TrainingError
from pinn_runner.optimizers.broyden import SelfScaledBroyden
from pinn_runner.optimizers.first_order import FirstOrderOptimizer
from pinn_runner.optimizers.lbfgs import LBFGS, Iterate, QuasiNewtonOptimizer
from pinn_runner.optimizers.least_squares import LeastSquaresProblem, linearize_dense
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt, LevenbergMarquardtOptions
from pinn_runner.optimizers.protocols import LossEvaluation, ParameterGroup
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason
from pinn_runner.optimizers.trainer import Trainer

TIMES = torch.linspace(0.1, 1, 10, dtype=torch.float64)
# The residuals, the start and the minimizer.
PROBLEMS = {
    "Rosenbrock": (lambda x: torch.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1], [1, 1]),
    "Beale": (
        lambda x: torch.stack([y - x[0] * (1 - x[1] ** n) for n, y in enumerate([1.5, 2.25, 2.625], 1)]),
        [1, 0.5],
        [3, 0.5],
    ),
    "exponential": (lambda x: x[0] * torch.exp(-x[1] * TIMES) - 2 * torch.exp(-3 * TIMES), [1, 1], [2, 3]),
    "nonzero residual": (lambda x: torch.stack([x[0] - 1, x[0] - 3, x[1] + x[0]]), [0, 0], [2, -2]),
}
OPTIONS = {
    "corrections": LevenbergMarquardtOptions(),
    "plain": LevenbergMarquardtOptions(max_corrections=0),
    "quasi-Newton": LevenbergMarquardtOptions(20.0, 1e-9, 0, 10),
}


def to_tensor(values):
    return torch.tensor(values, dtype=torch.float64)


class Problem(LeastSquaresProblem):
    """Also a `Loss`."""

    def __init__(self, function, start):
        self.function, self.weights = function, to_tensor(start)
        self.groups = [ParameterGroup(slice(None), lambda flat: [flat])]

    def compute_residuals(self, parameters):
        return self.function(parameters)

    def compute_iterate(self, parameters):
        residuals, half_gradient = self.compute_vjp(parameters)
        return Iterate(parameters, float(residuals @ residuals), 2 * half_gradient)

    def advance_epoch(self):
        return False

    def evaluate(self):
        iterate = self.compute_iterate(self.weights.clone())
        return LossEvaluation(lambda: {"total": iterate.loss}, iterate.gradient)


def create_levenberg_marquardt(problem, options=OPTIONS["corrections"], criterion=None, damping=1e-3):
    criterion = criterion or StoppingCriterion(1e-14, 1e-26, 2)
    return LevenbergMarquardt(problem, problem.weights, linearize_dense, criterion, options, damping)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("optimizer", [*OPTIONS, "L-BFGS", "Broyden"])
def test_second_order_optimizer_reaches_the_minimum_and_stops(name, optimizer):
    function, start, expected = PROBLEMS[name]
    problem = Problem(function, start)
    method = (
        QuasiNewtonOptimizer(problem, LBFGS if optimizer == "L-BFGS" else SelfScaledBroyden, may_drift=False)
        if optimizer not in OPTIONS
        else create_levenberg_marquardt(problem, OPTIONS[optimizer])
    )
    stage = Trainer().run_stage(optimizer, method, 200)
    torch.testing.assert_close(problem.weights, to_tensor(expected), rtol=0, atol=1e-7)
    assert stage.stop_reason != StopReason.EPOCH_LIMIT


@pytest.mark.parametrize("name", ["adam", "adamw", "amos", "soap"])
def test_first_order_optimizer_approaches_the_minimum(name):
    function, _, expected = PROBLEMS["nonzero residual"]
    problem = Problem(function, [1.5, -1.5])
    Trainer().run_stage(name, FirstOrderOptimizer(name, problem, FirstOrderKeys(lr=0.1, schedule="cosine"), 300), 300)
    torch.testing.assert_close(problem.weights, to_tensor(expected), rtol=0, atol=0.05 if name == "amos" else 1e-3)


@pytest.mark.parametrize("name", ["Rosenbrock", "Beale", "exponential"])
def test_lbfgs_iterates_equal_those_of_torch(name):
    function, start, _ = PROBLEMS[name]
    optimizer, reference = QuasiNewtonOptimizer(Problem(function, start)), to_tensor(start).requires_grad_()
    expected = torch.optim.LBFGS([reference], max_iter=1, max_eval=25, line_search_fn="strong_wolfe")

    def compute_loss():
        expected.zero_grad()
        loss = 1e12 * function(reference).square().sum()  # torch's tolerances are absolute
        loss.backward()
        return loss

    for _ in range(10):
        optimizer.step()
        expected.step(compute_loss)
        torch.testing.assert_close(optimizer.weights, reference.detach(), rtol=1e-8, atol=0)


def test_the_broyden_update_meets_the_secant_equation_and_stays_positive_definite():
    problem, method = Problem(*PROBLEMS["Rosenbrock"][:2]), SelfScaledBroyden()
    iterate = problem.compute_iterate(problem.weights)
    direction = method.compute_direction(iterate.gradient)
    for _ in range(10):
        previous, iterate = iterate, method.search_line(problem.compute_iterate, iterate, direction)
        direction, inverse = method.compute_direction(iterate.gradient), method.inverse_hessian
        torch.testing.assert_close(
            inverse @ (iterate.gradient - previous.gradient), iterate.parameters - previous.parameters
        )
        torch.testing.assert_close(direction, -inverse @ iterate.gradient)
        assert torch.linalg.eigvalsh(inverse).min() > 0


def test_exact_preconditioner_solves_a_quadratic_in_one_iteration():
    scales = to_tensor([1e-3, 1, 1e3])
    problem = Problem(lambda x: scales * (x - 1), [0, 0, 0])
    lbfgs, start = (
        LBFGS(precondition=lambda gradient: gradient / (2 * scales**2)),
        problem.compute_iterate(problem.weights),
    )
    end, reason = lbfgs.minimize(problem.compute_iterate, start, 2, StoppingCriterion(0, 1e-20))
    torch.testing.assert_close(end.parameters, to_tensor([1, 1, 1]))
    assert reason == StopReason.CONVERGED


def test_line_search_backs_off_from_a_loss_that_is_not_finite():
    problem = Problem(lambda x: torch.log(x / 0.01), [0.5])  # the first trial step is to -0.5
    Trainer().run_stage("lbfgs", QuasiNewtonOptimizer(problem), 50)
    assert problem.weights.item() == pytest.approx(0.01)


def test_lbfgs_reports_each_reason_for_stopping():
    problem = Problem(*PROBLEMS["Rosenbrock"][:2])
    start = problem.compute_iterate(problem.weights)

    def get_reason(evaluate, max_iterations, relative):
        return LBFGS().minimize(evaluate, start, max_iterations, StoppingCriterion(relative, window=2))[1]

    assert get_reason(problem.compute_iterate, 3, 1e-9) == StopReason.ITERATION_LIMIT
    assert get_reason(problem.compute_iterate, 100, 0.5) == StopReason.STALLED
    assert (
        get_reason(lambda x: start._replace(parameters=x, loss=start.loss + 1), 100, 0) == StopReason.LINE_SEARCH_FAILED
    )


def test_levenberg_marquardt_reports_each_reason_for_stopping():
    def get_reason(name, epochs=100, planned_epochs=None, is_acceptable=True, **settings):
        problem = Problem(*PROBLEMS[name][:2])
        problem.is_step_acceptable = lambda *_: is_acceptable
        return (
            Trainer()
            .run_stage("lm", create_levenberg_marquardt(problem, **settings), epochs, None, planned_epochs)
            .stop_reason
        )

    undamped = {"options": LevenbergMarquardtOptions(negligible_damping=1e-9), "damping": 0.0}
    assert get_reason("nonzero residual", **undamped) == StopReason.CONVERGED
    assert (
        get_reason("nonzero residual", criterion=StoppingCriterion(1e-3, window=2), damping=1.0) == StopReason.STALLED
    )
    assert get_reason("Rosenbrock", is_acceptable=False) == StopReason.NO_DECREASE
    assert get_reason("Rosenbrock", epochs=1) == StopReason.EPOCH_LIMIT
    assert get_reason("Rosenbrock", planned_epochs=1) == StopReason.PLANNED_EPOCHS


def test_loss_that_is_not_finite_is_an_error():
    with pytest.raises(TrainingError, match="the loss became nan at epoch 1"):
        Trainer().run_stage("lm", create_levenberg_marquardt(Problem(lambda x: x * math.nan, [1.0])), 5)


@pytest.mark.parametrize("create_optimizer", [QuasiNewtonOptimizer, create_levenberg_marquardt])
def test_stage_resumed_from_a_checkpoint_equals_an_unbroken_one(create_optimizer):
    unbroken, resumed = (Problem(*PROBLEMS["Rosenbrock"][:2]) for _ in range(2))
    states = []
    Trainer(states.append, checkpoint_every=2).run_stage("stage", create_optimizer(unbroken), 5)
    Trainer(state=states[0]).run_stage("stage", create_optimizer(resumed), 5)
    assert torch.equal(resumed.weights, unbroken.weights)
