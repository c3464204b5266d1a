"""This package's models, with no tuning."""

from pkgutil import resolve_name

import sympy.tensor.tensor  # noqa: F401  (SymPy would import it in the timed section, at its first sum)
import torch._dynamo  # noqa: F401  (and torch.optim this)

from benchmarks.peers.monitor import TrialFinished
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs.models import build_settings
from pinn_runner.runs.training import solve_problem


def import_solver(case):
    """`solve_problem` would import it in the timed section."""
    resolve_name(build_settings(case.config).solver)


def solve_case(benchmark, case, monitor):
    def record_step(model, is_last=False):
        if monitor.record_step(trainer.epoch, benchmark.get_estimate(model), is_last):
            raise TrialFinished

    trainer = Trainer()
    if benchmark.is_monitored:
        trainer.on_step = lambda: record_step(trainer.model)
    record_step(solve_problem(case.problem, case.config, trainer).model, is_last=True)
