"""`recipe=paper`: the published sizes, loss and optimizer stages, with nothing selected from the data."""

from torch import Tensor

from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.inference.solution import Solution
from pinn_runner.numerics.compilation import Compiler
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.papers.ppts.initialization import initialize_weights
from pinn_runner.papers.ppts.loss import PublishedLoss
from pinn_runner.papers.ppts.models import PaperNetworkSettings
from pinn_runner.solvers.collocation.model_factory import build_network_model
from pinn_runner.solvers.collocation.stages import run_stages

# Compiling takes about as long as it saves over this many point evaluations (benchmarks/epoch_time.py).
_COMPILE_BREAK_EVEN = 1e7


def get_published_scales(problem: Problem) -> Scales:
    """The papers use no scaling, which is adequate only for dimensionless equations."""
    if not problem.is_dimensionless:
        return compute_data_statistics(problem).scales
    return Scales(
        [1.0] * len(problem.domain),
        functions={function.name: 1.0 for function in problem.functions},
        coefficients=dict.fromkeys(problem.equation.unknown_coefficients if problem.equation else (), 1.0),
    )


def build_published_loss(
    problem: Problem,
    settings: PaperNetworkSettings,
    template: Tensor,
    notes: list[str],
    loss_type: type[PublishedLoss] = PublishedLoss,
) -> PublishedLoss:
    """With a newly initialized model. A failure of the compiler is appended to `notes`."""
    scales, is_centered = get_published_scales(problem), not problem.is_dimensionless  # the papers use raw coordinates
    model = build_network_model(settings, problem, scales, scales.lengths, is_centered, template, scales.lengths[:-1])
    initialize_weights(model, settings)
    loss = loss_type(problem, model, settings, scales)
    is_long = (settings.count_epochs() - settings.count_epochs("lm")) * len(loss.points) >= _COMPILE_BREAK_EVEN
    if is_long if settings.compile is None else settings.compile:
        loss.set_compiler(Compiler(notes.append))
    return loss


def solve(
    problem: Problem,
    settings: PaperNetworkSettings,
    trainer: Trainer,
    template: Tensor,
    loss_type: type[PublishedLoss] = PublishedLoss,
) -> Solution:
    notes: list[str] = []
    loss = build_published_loss(problem, settings, template, notes, loss_type)
    trainer.model = loss.model
    run_stages(loss, settings, trainer)
    return Solution(loss.model, loss.evaluate().read_losses(), notes=notes)
