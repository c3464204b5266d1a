import sys

import pytest
import torch
from cli_support import wait_until
from support import TINY, build_config

from pinn_runner.optimizers.progress import Estimate
from pinn_runner.optimizers.trainer import Stage, Trainer
from pinn_runner.runs import experiment
from pinn_runner.runs.monitoring import display


@pytest.fixture
def trainer(monkeypatch):
    monkeypatch.setattr(Trainer, "seconds", 75.0)
    trainer = Trainer()
    trainer.stages, trainer.epoch = [Stage("adam", torch.zeros(1), 3, values={"total": 0.5})], 10
    return trainer


@pytest.mark.parametrize(
    ("estimate", "stage_limit", "expected"),
    [
        (Estimate(40, 125), 33, "10/40, ETA 02:05"),
        (Estimate(40, None, is_extrapolated=True), 33, "10/~40"),
        (Estimate(), 33, "10 (this stage: 3 of at most 33)"),
        (Estimate(), sys.maxsize, "10"),
    ],
)
def test_only_what_is_known_is_shown(estimate, stage_limit, expected, trainer):
    trainer.stage_epoch_limit = stage_limit
    assert display.format_progress(trainer, estimate) == f"01:15 adam: epoch {expected}, loss 5.00e-01"


@pytest.mark.parametrize(
    ("is_terminal", "progress", "expected"),
    [
        (False, True, "01:15 adam: epoch 10/20, loss 5.00e-01, u_rel_l2 2.50e-01\n"),
        (True, "lines", "[job] 01:15 adam: epoch 10/20, loss 5.00e-01, u_rel_l2 2.50e-01\n"),
        (True, True, "\r01:15 adam: epoch 10/20, loss 5.00e-01 |"),
    ],
)
def test_progress_is_shown_while_no_epoch_ends(is_terminal, progress, expected, trainer, monkeypatch, capsys):
    monkeypatch.setattr(display, "_FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    trainer.history.append_row(1.0, {})
    trainer.plan_epochs(10)
    output = []
    with display.show_progress(trainer, {"u_rel_l2": 0.25}, progress, "job"):
        wait_until(lambda: output.append(capsys.readouterr().err) or "loss" in "".join(output))
    assert expected in "".join(output)


@pytest.mark.parametrize(("progress", "first_line_seconds"), [(True, 1e6), (False, 0)])
def test_a_short_or_silenced_run_prints_nothing(progress, first_line_seconds, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(display, "_FIRST_LINE_SECONDS", first_line_seconds)
    experiment.run_experiment(build_config(*TINY, "recipe.epochs=3"), tmp_path, progress)
    assert capsys.readouterr().err == ""
