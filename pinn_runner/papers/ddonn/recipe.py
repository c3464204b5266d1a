"""The DdONN family under the published recipe."""

from torch import Tensor

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Solution
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.papers.ddonn.loss import DdONNLoss
from pinn_runner.papers.ddonn.models import DdONNPaperSettings
from pinn_runner.papers.ddonn.network import DdONN
from pinn_runner.papers.ppts.recipe import get_published_scales
from pinn_runner.solvers.collocation.stages import run_stages


def solve(problem: Problem, settings: DdONNPaperSettings, trainer: Trainer, template: Tensor) -> Solution:
    scales = get_published_scales(problem)
    model = trainer.model = DdONN(problem, settings, scales.amplitude, False, template)
    loss = DdONNLoss(model, problem, problem.dataset, settings, scales)
    run_stages(loss, settings, trainer)
    return model.to_solution(loss.evaluate().read_losses())
