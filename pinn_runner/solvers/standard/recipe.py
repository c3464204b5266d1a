"""`recipe=standard`: a plain PINN, with nothing selected from the data or from the residual."""

from functools import partial
from math import hypot

import numpy as np
import torch
from torch import Tensor

from pinn_runner.config.targets import SAMPLERS, TARGET
from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.inference.solution import Solution
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.compilation import Compiler
from pinn_runner.numerics.grids import sample_low_discrepancy
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.assembly import assemble_plain_blocks
from pinn_runner.solvers.collocation.model_factory import build_module_model, build_network_model
from pinn_runner.solvers.collocation.models import NetworkSettings
from pinn_runner.solvers.collocation.module_settings import ModuleSettings
from pinn_runner.solvers.collocation.residual_block import ResidualBlock, merge_blocks
from pinn_runner.solvers.collocation.stages import run_stages
from pinn_runner.solvers.forward.setup import ForwardSetup, WindowPoints
from pinn_runner.solvers.forward.validation import PointDensity, build_solution, validate_window
from pinn_runner.solvers.forward.window import Window, WindowedModel
from pinn_runner.solvers.standard.loss import StandardLoss
from pinn_runner.solvers.standard.models import (
    NETWORK_SIZE,
    POTENTIAL_NETWORK_SIZE,
    ForwardStandardSettings,
    StandardSettings,
)

_VALIDATION_POINT_COUNT = 4000
# Compiling takes up to this long. It then saves this much in each epoch, and for each product of a point and a weight.
_COMPILE_SECONDS, _SAVED_SECONDS_PER_EPOCH, _SAVED_SECONDS_PER_PRODUCT = 40.0, 5e-3, 2.5e-10


def solve_inverse(problem: Problem, settings: StandardSettings, trainer: Trainer, template: Tensor) -> Solution:
    scales, term_weights = compute_data_statistics(problem).scales, settings.get_term_weights(problem)
    trainer.model = model = _create_model(problem, settings, scales, template)
    build_blocks = partial(assemble_plain_blocks, problem, model, scales, term_weights, settings.points)
    loss = StandardLoss(model, build_blocks, term_weights, problem.bounds, _get_counts(problem, settings), settings)
    notes: list[str] = []
    _compile_if_worthwhile(loss, settings, notes)
    trainer.plan_epochs(settings.planned_epochs, settings.seconds)
    run_stages(loss, settings, trainer, settings.seconds, is_standard=True)
    losses = loss.compute_losses(loss.objective.compute_residuals(model.weights))
    return Solution(model, losses, notes=notes)


def solve_forward(problem: Problem, settings: ForwardStandardSettings, trainer: Trainer, template: Tensor) -> Solution:
    """Each time window runs all of the stages, and they share `recipe.seconds`."""
    setup, count = ForwardSetup(problem, settings, template), settings.time_windows or 1
    exact_boundary, exact_initial = bool(settings.exact_boundary), bool(settings.exact_initial)
    network = setup.build_network(exact_boundary, setup.peak, **NETWORK_SIZE)
    ends = np.linspace(*problem.time_range, count + 1)[1:].tolist()
    window = setup.create_first_window(network, ends[0], exact_boundary, exact_initial)
    notes: list[str] = []
    errors, training_errors = [], []
    density = PointDensity.from_frames(setup, setup.initial_values)
    trainer.plan_epochs(settings.planned_epochs and count * settings.planned_epochs, settings.seconds)
    for index, end in enumerate(ends):
        window = setup.create_next_window(window, end) if index else window
        trainer.model = WindowedModel(setup.equation.fields, window)
        loss = StandardLoss(
            window.to_model(setup.equation.fields),
            partial(_build_window_blocks, setup, window),
            settings.get_term_weights(problem),
            np.array(window.ansatz.network.bounds),
            _get_counts(problem, settings),
            settings,
            index,
        )
        _compile_if_worthwhile(loss, settings, notes, count)
        run_stages(loss, settings, trainer, settings.seconds and settings.seconds / count, is_standard=True)
        losses = loss.compute_losses(loss.objective.compute_residuals(window.weights))
        errors.append(validate_window(setup, window, density, setup.amplitude, _VALIDATION_POINT_COUNT).error)
        factors = {"pde": (setup.max_rate * (end - window.ansatz.start)) ** 2}
        variance = sum(factors.get(term, 1) * losses[term] for term in loss.term_rows)
        training_errors.append(variance**0.5 * setup.peak / setup.amplitude)
    remedy = "train for longer, add recipe.time_windows or points, or use recipe=fast"
    solution = build_solution(setup, window, losses, hypot(*errors), hypot(*training_errors), remedy)
    solution.notes += dict.fromkeys(notes)
    return solution


def _compile_if_worthwhile(
    loss: StandardLoss, settings: StandardSettings, notes: list[str], window_count: int = 1
) -> None:
    """A compiled loss holds the constants of its window. A sampler that adds points would recompile it every time."""
    should_compile = settings.compile
    if should_compile is None:
        epochs = settings.count_epochs() - settings.count_epochs("lm")
        saved_seconds = epochs * (
            _SAVED_SECONDS_PER_EPOCH + _SAVED_SECONDS_PER_PRODUCT * len(loss.points) * len(loss.weights)
        )
        saved_seconds = min(saved_seconds, (settings.seconds or np.inf) / window_count / 2)
        keeps_count = loss.has_fixed_points or settings.sampler[TARGET] in (
            SAMPLERS[name] for name in ("uniform", "sobol", "rad")
        )
        is_traceable = all(
            getattr(getattr(a, "network", a), "uses_taylor_mode", True) for a in loss.model.ansatzes.values()
        )
        should_compile = saved_seconds > _COMPILE_SECONDS and keeps_count and is_traceable
    if should_compile:
        loss.set_compiler(Compiler(notes.append))


def _build_window_blocks(setup: ForwardSetup, window: Window, points: np.ndarray) -> list[ResidualBlock]:
    """The field is in units of its initial peak, and the equation in those of its largest initial term."""
    (low, high), counts, rank = np.array(window.ansatz.network.bounds), setup.settings.points, setup.axis_count - 1
    initial = sample_low_discrepancy((counts.initial or 1) ** rank, rank)
    fractions = WindowPoints((points - low) / (high - low), 1.0, initial, 1.0, (counts.boundary or 1) ** rank)
    return merge_blocks(setup.build_blocks(window, fractions, setup.peak, setup.max_rate))


def _get_counts(problem: Problem, settings: StandardSettings) -> list[int]:
    return [getattr(settings.points.pde, axis) or 0 for axis in problem.domain]


def _create_model(problem: Problem, settings: StandardSettings, scales: Scales, template: Tensor) -> PointwiseModel:
    if isinstance(settings, ModuleSettings):
        return build_module_model(settings, problem, scales, template, NETWORK_SIZE, POTENTIAL_NETWORK_SIZE)
    assert isinstance(settings, NetworkSettings)
    model = build_network_model(
        settings, problem, scales, (np.ptp(problem.bounds, axis=0) / 2).tolist(), True, template
    )
    rng = np.random.default_rng([settings.seed, 1])
    for name, network in model.ansatzes.items():  # Glorot's normal initialization, as the baselines have
        for matrix in network.split_weights(model.weight_blocks[name])[::2]:
            matrix.copy_(torch.from_numpy(rng.normal(0, (2 / sum(matrix.shape[1:])) ** 0.5, matrix.shape)))
    return model
