"""Calls the solver of the configured model and recipe, or under `model=auto` that of each candidate."""

import math
from collections.abc import Iterator
from importlib import import_module
from pkgutil import resolve_name

import torch
from threadpoolctl import threadpool_limits

from pinn_runner.config.schema import Config
from pinn_runner.config.targets import trust_code
from pinn_runner.errors import InputError, TrainingError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.selection import Candidate, validate_solution
from pinn_runner.inference.solution import Solution
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.runs.models import MODELS, build_settings, list_candidates
from pinn_runner.runs.resolve import build_task
from pinn_runner.solvers.collocation.staged_settings import FIRST_ORDER_OPTIMIZERS

_CLEAN_RELATIVE_ERROR = 1e-3  # a fit to data this clean is within a few times the other models' error floors


def solve_problem(problem: Problem, config: Config, trainer: Trainer, device: torch.device | str = "cpu") -> Solution:
    """Of several candidates, the one with the lowest validation error. Resuming replays them in the same order."""
    configs = list_candidates(config, build_task(config, problem), problem)
    if len(configs) == 1:
        return _run_solver(problem, configs[0], trainer, device)
    best: Candidate | None = None
    errors, failures = dict[str, float](), []
    for model_config in configs:
        name = model_config.model.name
        if best and not MODELS[name].can_outperform(best, problem):
            continue
        try:
            candidate = validate_solution(name, _run_solver(problem, model_config, trainer, device), problem)
        except (InputError, TrainingError) as error:
            failures.append(error)
            continue
        errors[name] = candidate.relative_error
        if best is None or candidate.is_better_than(best):
            best = candidate
        is_accurate = best.relative_error < _CLEAN_RELATIVE_ERROR and not best.solution.warnings
        if is_accurate or trainer.count_remaining_epochs(config.recipe.epochs) <= 0:
            break
    if best is None:
        raise failures[0]
    best.solution.selected_settings |= {"model": best.model_name, "candidates": errors}
    return best.solution


def _run_solver(problem: Problem, config: Config, trainer: Trainer, device: torch.device | str) -> Solution:
    settings = build_settings(config)
    template = torch.empty(
        0, dtype=getattr(torch, config.recipe.precision or settings.default_precision), device=device
    )
    with trainer.pause_clock():  # only the first run of a sweep would pay for the imports
        solve = resolve_name(settings.solver)  # a run imports only the solver that it uses
        for module in settings.list_deferred_imports():
            import_module(module)
    trainer.model = None  # a solver need not set it, and an earlier candidate's must not be scored in its place
    try:
        # The idle threads of OpenBLAS busy-wait, and would compete with torch's, which do most of the work.
        with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}), trust_code(config.code_directories):
            return solve(problem, settings, trainer, template)
    except OverflowError as error:
        raise TrainingError(f"numerical overflow ({error}): check the exponents in equation.residual") from error


def find_untriggered_switches(config: Config, trainer: Trainer) -> Iterator[str]:
    """A warning for each setting that acts at a given epoch, if training ended before that epoch."""
    recipe = config.recipe
    # The loss counts epochs across stages, except lm stages. A learning-rate schedule starts anew in each stage.
    epoch_count = sum(stage.epochs for stage in trainer.stages if stage.name != "lm")
    max_stage_epochs = max(
        (stage.epochs for stage in trainer.stages if stage.name in FIRST_ORDER_OPTIMIZERS), default=0
    )
    has_physics = config.equation.residual is not None and recipe.weights.pde != 0
    has_restarts = recipe.schedule == "warm_restarts"
    for is_enabled, switch, key, available_epochs in (
        (recipe.adaptive_sampling, "recipe.adaptive_sampling", "adapt_every", epoch_count),
        (recipe.adaptive_weights, "recipe.adaptive_weights", "adapt_every", epoch_count),
        (has_restarts, "the restart of recipe.schedule=warm_restarts", "restart_epochs", max_stage_epochs),
        (has_physics and recipe.warmup_epochs, "the physics loss", "warmup_epochs", epoch_count),
    ):
        if is_enabled and available_epochs <= (period := getattr(recipe, key)):
            yield f"{switch} never took effect: recipe.{key}={period} is not below the {available_epochs} epochs run"
    if recipe.schedule == "plateau" and {"recipe.schedule", "recipe.plateau_threshold"} & (
        config.specified_keys or set()
    ):
        learning_rates = {lr for lr in trainer.history.get_columns()["lr"] if not math.isnan(lr)}
        if learning_rates == {recipe.lr} and recipe.v_schedule != "own":
            yield f"recipe.schedule=plateau never took effect: the learning rate stayed at recipe.lr={recipe.lr}"
