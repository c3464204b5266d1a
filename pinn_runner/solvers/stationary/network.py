"""A stationary state as a network: it is fitted to the start, and then trained on the residual and the power."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Solution
from pinn_runner.models.module_checks import build_module_ansatz
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.numerics.memory import require_memory
from pinn_runner.numerics.taylor import compute_downward_closure
from pinn_runner.numerics.threads import use_task_parallelism
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt
from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.linear_solver import estimate_jacobian_bytes, linearize_network
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.stationary.grid_state import GridState, sample_on_grid
from pinn_runner.solvers.stationary.initialization import Start
from pinn_runner.solvers.stationary.models import StationaryNetworkSettings
from pinn_runner.solvers.stationary.network_loss import StateLoss
from pinn_runner.solvers.stationary.network_state import NetworkState, Stretch, StretchedAnsatz
from pinn_runner.solvers.stationary.report import build_solution
from pinn_runner.solvers.stationary.search import Result, find_best_result


@dataclass(frozen=True)
class NetworkOptions:
    """All are heuristic, and trade accuracy against time. A pair is for one and for two axes."""

    widths: tuple[int, int] = (14, 18)
    depth: int = 3
    stretch_width: float = 2.0  # in standard deviations of the start
    point_counts: tuple[int, int] = (200, 36)  # along each axis
    start_error: float = 3e-3  # to which the network is fitted to the start
    max_start_steps: int = 40
    max_steps: int = 400
    stall_gain: float = 0.3  # of the loss, over `stall_window` steps
    stall_window: int = 30  # a network's loss has plateaus of some tens of steps
    max_overfit: float = 3.0  # the validation error over the training error, beyond which points are added
    point_factor: float = 1.4
    max_resamplings: int = 2
    max_start_count: int = 3


OPTIONS = NetworkOptions()


def solve(problem: Problem, settings: StationaryNetworkSettings, trainer: Trainer, template: Tensor) -> Solution:
    def can_continue() -> bool:
        return trainer.count_remaining_epochs(settings.epochs) > 0

    with np.errstate(all="ignore"), use_task_parallelism(template.is_cpu):
        solve_start = partial(_solve_start, problem, settings, trainer, template)
        result = find_best_result(problem, settings.seed, solve_start, can_continue, OPTIONS.max_start_count)
        return build_solution(problem, result, settings, can_continue())


def _solve_start(
    problem: Problem, settings: StationaryNetworkSettings, trainer: Trainer, template: Tensor, start: Start
) -> Result:
    assert settings.tolerance is not None
    state, axis_count = start.state, len(problem.domain)
    centers, widths = state.grid.measure_moments(state.u)
    stretch = Stretch(problem.bounds.tolist(), centers.tolist(), (OPTIONS.stretch_width * widths).tolist())
    network = _build_network(problem, settings, state, stretch, template)
    model, count = network.model, OPTIONS.point_counts[axis_count - 1]
    loss = StateLoss(model, start, stretch)

    def run_stage(name: str, objective: Objective, target: float, max_steps: int, damping: float) -> None:
        require_memory({"model.network": estimate_jacobian_bytes(objective)})
        criterion = StoppingCriterion(OPTIONS.stall_gain, window=OPTIONS.stall_window, target=target**2)
        optimizer = LevenbergMarquardt(objective, model.weights, linearize_network, criterion, damping=damping)
        if (epochs := trainer.count_remaining_epochs(settings.epochs)) > 0:
            trainer.run_stage(name, optimizer, epochs, planned_epochs=max_steps)

    run_stage("lm (guess)", loss.build_start_objective(count), OPTIONS.start_error, OPTIONS.max_start_steps, 1e-2)
    error = state.error
    for _ in range(OPTIONS.max_resamplings + 1):
        objective = loss.build_objective(count)
        run_stage("lm", objective, settings.tolerance / 2, OPTIONS.max_steps, min(error**2, 1e-3))
        losses = objective.compute_losses(objective.compute_residuals(model.weights))
        count = 2 * round(OPTIONS.point_factor * count / 2)
        error = float(loss.build_objective(count).compute_residuals(model.weights).norm())
        if not error > max(OPTIONS.max_overfit * losses["total"] ** 0.5, settings.tolerance):
            break
    grid, u = sample_on_grid(network.evaluate_field, state.grid, max(error, 1e-10))
    state = replace(state, grid=grid, u=u, eigenvalue=network.eigenvalue)
    assert isinstance(model.field_model, StretchedAnsatz)
    module_settings = model.field_model.function.settings
    selected: dict[str, object] = {key: module_settings[key] for key in ("width", "depth") if key in module_settings}
    return Result(network, state, float(np.nan_to_num(error, nan=np.inf)), losses, selected, False)


def _build_network(
    problem: Problem, settings: StationaryNetworkSettings, start: GridState, stretch: Stretch, template: Tensor
) -> NetworkState:
    equation, width = start.equation, OPTIONS.widths[len(problem.domain) - 1]
    network = build_module_ansatz(
        settings.resolve_network(settings.network, width=width, depth=OPTIONS.depth),
        "model.network",
        problem.bounds,
        [abs(start.u).max()] * 2,
        compute_downward_closure(order[:-1] for _, order in equation.derivatives.values()),
        settings.seed,
        template,
    )
    scale = start.jacobian.eigenvalue_scale
    weights = torch.cat(
        [network.function.get_initial_weights(), template.new_tensor([start.eigenvalue.real / scale, 0])]
    )
    scales = dict.fromkeys(equation.unknown_coefficients, scale)
    return NetworkState(
        PointwiseModel(
            StretchedAnsatz.from_ansatz(network, stretch), equation.fields, weights, coefficient_scales=scales
        )
    )
