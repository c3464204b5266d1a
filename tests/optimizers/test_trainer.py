import io

import numpy as np
import pytest
import torch
from support import TINY

from pinn_runner.errors import TrainingError
from pinn_runner.optimizers import trainer as trainer_module
from pinn_runner.optimizers.progress import Estimate
from pinn_runner.optimizers.protocols import StepResult
from pinn_runner.optimizers.stopping import StopReason
from pinn_runner.optimizers.trainer import Trainer


class FakeClock:
    now = 0.0

    def perf_counter(self):
        return self.now


class FakeOptimizer:
    """Each step takes one second of `clock`. `results` maps the index of a step to its result."""

    def __init__(self, clock, results=None):
        self.clock, self.results, self.weights = clock, results or {}, torch.zeros(1)

    def step(self):
        self.clock.now += 1
        self.weights += 1
        return self.results.get(int(self.weights) - 1, StepResult({"total": 1 / float(self.weights)}))

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(trainer_module, "time", clock := FakeClock())
    return clock


def copy_state(state):
    torch.save(state, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def test_any_key_becomes_a_column_and_survives_a_checkpoint(clock):
    trainer = Trainer()
    trainer.run_stage("stage", FakeOptimizer(clock, {1: StepResult({"window": 2, "total": 3.0, "pde": 4.0})}), 3)
    for history in (trainer.history, Trainer(state=copy_state(trainer.state_dict())).history):
        columns = history.get_columns()
        assert list(columns) == ["epoch", "seconds", "loss_pde", "loss_total", "lr", "alpha", "window"]
        np.testing.assert_array_equal(columns["window"], [np.nan, 2, np.nan])
        assert {len(column) for column in columns.values()} == {3}


def test_the_epoch_with_a_non_finite_loss_has_a_row(clock):
    trainer = Trainer()
    with pytest.raises(TrainingError):
        trainer.run_stage("diverges", FakeOptimizer(clock, {1: StepResult({"total": np.nan})}), 3)
    trainer.run_stage("next", FakeOptimizer(clock), 1)
    np.testing.assert_array_equal(trainer.history.get_columns()["loss_total"], [1, np.nan, 1])


def test_the_time_limit_of_a_stage_includes_the_time_before_resuming(clock):
    states = []

    def train(trainer):
        trainer.run_stage("first", FakeOptimizer(clock), 2)
        stage = trainer.run_stage("second", FakeOptimizer(clock), 100, seconds=4.5)
        return stage.epochs, stage.stop_reason

    assert train(Trainer(lambda state: states.append(copy_state(state)), None, 5)) == (5, StopReason.TIME_LIMIT)
    clock.now += 1000
    assert train(Trainer(state=states[0])) == (5, StopReason.TIME_LIMIT)


def test_the_time_of_monitoring_is_not_training_time(clock):
    trainer = Trainer()
    trainer.record_epoch = lambda: setattr(clock, "now", clock.now + 100)
    assert trainer.run_stage("stage", FakeOptimizer(clock), 100, seconds=3).epochs == 3
    assert (list(trainer.history.seconds), trainer.seconds) == ([1, 2, 3], 3)


def record_estimates(trainer):
    estimates = []
    trainer.on_step = lambda: estimates.append(trainer.estimate_progress())
    return estimates


def test_a_plan_spans_stages_and_shrinks_when_one_stops_early(clock):
    estimates = record_estimates(trainer := Trainer())
    trainer.plan_epochs(20)
    trainer.run_stage("first", FakeOptimizer(clock, {3: StepResult({"total": 1.0}, StopReason.CONVERGED)}), 10)
    trainer.run_stage("second", FakeOptimizer(clock), 10)
    assert [estimates[i] for i in (0, 2, 6, -1)] == [Estimate(20), Estimate(20, 17), Estimate(14, 7), Estimate(14, 0)]


@pytest.mark.parametrize("total", [None, 1000])
def test_a_time_limit_bounds_the_estimate(total, clock):
    estimates = record_estimates(trainer := Trainer())
    trainer.plan_epochs(total, seconds=10)
    trainer.run_stage("stage", FakeOptimizer(clock), 1000, seconds=10)
    assert estimates[3] == Estimate(10, 6, is_extrapolated=True)


def test_a_reported_fraction_is_extrapolated_until_it_is_exceeded(clock):
    estimates = record_estimates(trainer := Trainer())
    trainer.run_stage("first", FakeOptimizer(clock), 2)
    trainer.report_progress(0.25)
    trainer.run_stage("second", FakeOptimizer(clock), 7)
    assert [estimates[i] for i in (1, 2, -1)] == [Estimate(), Estimate(8, 5, is_extrapolated=True), Estimate()]


def test_adaptive_weights_are_in_the_history_and_not_in_the_metrics(run):
    result = run(*TINY, "recipe.epochs=5", "recipe.adaptive_weights=true", "recipe.adapt_every=3")
    weights = result.history["weight_data"]
    assert weights[0] == weights[2] != weights[3]
    terms = [name.removeprefix("weight_") for name in result.history if name.startswith("weight_")]
    total = sum(result.history[f"weight_{term}"] * result.history[f"loss_{term}"] for term in terms)
    np.testing.assert_allclose(total, result.history["loss_total"], rtol=1e-5)
    assert not [name for name in result.metrics if "weight" in name]
