import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from pinn_runner.cli.compose import compose_config
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs import experiment
from pinn_runner.runs.case import build_case
from pinn_runner.runs.models import build_settings
from pinn_runner.runs.resolve import resolve_config
from pinn_runner.storage.records import Record

ROOT = Path(__file__).resolve().parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
FLOAT64_TEMPLATE = torch.empty(0, dtype=torch.float64)
TINY = [
    "recipe=paper",
    "model.width=8",
    "model.depth=2",
    "recipe.points.pde.x=12",
    "recipe.points.pde.t=5",
]
NLSE = "equation.residual=I*u_t + 0.5*u_xx + abs(u)**2*u + V*u"

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the third-party data are not here")


def build_config(*overrides):
    return resolve_config(compose_config(["figures=false", *overrides]))


def build_problem_and_settings(*overrides):
    """The problem and the settings, as a solver gets them."""
    case = build_case(build_config(*overrides))
    return case.problem, build_settings(case.config)


def build_problem(*overrides):
    return build_case(build_config(*overrides)).problem


def interrupt_run(overrides, output_directory, epoch, monkeypatch):
    class Interrupted(Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.on_step = lambda: self.epoch < epoch or signal.default_int_handler(signal.SIGINT, None)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(experiment, "Trainer", Interrupted)
        experiment.run_experiment(build_config(*overrides), output_directory)
    assert Record(output_directory).info["status"] == "interrupted"


def assert_runs_equal(resumed, unbroken):
    np.testing.assert_array_equal(resumed.field["u"], unbroken.field["u"])
    np.testing.assert_array_equal(resumed.history["loss_total"], unbroken.history["loss_total"])
    assert resumed.info["stages"] == unbroken.info["stages"]
