"""`recipe=fast`: Levenberg–Marquardt on time windows. The validation error selects their length, size and points."""

from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pinn_runner.errors import TrainingError
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import EPOCH_LIMIT_WARNING, Solution
from pinn_runner.numerics.memory import require_memory
from pinn_runner.numerics.threads import use_task_parallelism
from pinn_runner.optimizers.levenberg_marquardt import LevenbergMarquardt
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.collocation.linear_solver import estimate_jacobian_bytes, linearize_network
from pinn_runner.solvers.collocation.module_settings import ForwardFastSettings
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.forward.setup import ForwardSetup, WindowPoints, compute_rms
from pinn_runner.solvers.forward.validation import MAX_SMOOTH_DEFECT, PointDensity, build_solution, validate_window
from pinn_runner.solvers.forward.window import Window, WindowedModel


@dataclass(frozen=True)
class MarchingOptions:
    """All are heuristic, and trade accuracy against time."""

    # The network
    depth: int = 3
    widths: tuple[int, ...] = (11, 15, 20, 26)  # each has 1.7 times the weights; a narrower one saves no time
    points_per_weight: float = 1.3
    point_range: tuple[int, int] = (300, 3000)
    condition_weight: float = 4.0  # of a soft condition
    # Training
    round_steps: int = 35  # between validations
    max_rounds: int = 5
    damping_per_loss: float = 0.01  # at the start; the damping then stays roughly proportional to the loss
    initial_damping_range: tuple[float, float] = (1e-13, 1e-2)
    stall_gain: float = 0.5  # a relative decrease of the loss below this, over `stall_steps`, ends the training
    stall_steps: tuple[int, int] = (25, 10)  # with some random weights, and with trained ones only
    max_overfit: float = 2.0  # the validation error over the training error, beyond which points are added
    # The windows
    first_phase: float = 0.5  # radians by which the field changes in the first window
    preferred_steps: int = 34  # a window that takes fewer is followed by a longer one
    max_excess: float = 3.0  # of an accepted window's error over its target
    min_gain: float = 1.5  # in the error density, for a shorter window or a wider network to count as a remedy
    relaxed_fraction: float = 0.7  # the new target over an error that no remedy lowers
    # A kink's spectrum falls as 1/k², so the modes that a small network omits hold about this fraction of its size.
    kink_error: float = 5e-3
    max_window_count: int = 1000
    # Without recipe.tolerance, for one and two transverse axes: the target, and the work beyond which it is raised.
    default_tolerances: tuple[float, float] = (5e-7, 2e-5)
    default_budgets: tuple[float, float] = (50.0, 200.0)  # in the units of `_estimate_step_work`
    max_budget_tolerance: float = 1e-4


OPTIONS = MarchingOptions()


class Attempt(NamedTuple):
    window: Window
    error: float
    training_error: float
    step_count: int
    losses: dict[str, float]

    @property
    def length(self) -> float:
        return self.window.ansatz.end - self.window.ansatz.start

    @property
    def error_density(self) -> float:
        """Independent errors add in squares, so this does not depend on how a given error is split among windows."""
        return self.error / self.length**0.5


def solve(problem: Problem, settings: ForwardFastSettings, trainer: Trainer, template: Tensor) -> Solution:
    with use_task_parallelism(template.is_cpu):
        return _Marcher(ForwardSetup(problem, settings, template), settings, trainer).solve()


def _estimate_step_work(row_count: int, weight_count: int) -> float:
    """About its seconds on two cores. A measured time would make the result depend on the machine's load."""
    entry_count = row_count * weight_count
    return 8e-3 + 3e-8 * entry_count + 3e-11 * entry_count * min(row_count, weight_count)


class _Marcher:
    def __init__(self, setup: ForwardSetup, settings: ForwardFastSettings, trainer: Trainer) -> None:
        self.setup, self.settings, self.trainer = setup, settings, trainer
        self.start, self.end = setup.problem.time_range
        self.tolerance = settings.tolerance or OPTIONS.default_tolerances[setup.axis_count - 2]
        self.budget = np.inf if settings.tolerance else OPTIONS.default_budgets[setup.axis_count - 2]
        self.work = 0.0
        self.is_over_budget = False
        self.target_density = (
            max(self.tolerance, OPTIONS.kink_error * min(setup.initial_defect, 1)) / (self.end - self.start) ** 0.5
        )
        self.amplitude = setup.amplitude
        self.point_factor = 1.0
        # A second transverse axis starts from a wider network.
        self.widths = OPTIONS.widths[setup.axis_count - 2 :]
        self.attempts: list[Attempt] = []  # the accepted ones

    @property
    def remaining_epochs(self) -> int:
        return self.trainer.count_remaining_epochs(self.settings.epochs)

    def solve(self) -> Solution:
        setup = self.setup
        exact_boundary, exact_initial = self._select_exact_conditions()
        network = setup.build_network(exact_boundary, setup.peak / 2, width=self.widths[0], depth=OPTIONS.depth)
        end = self._find_window_end(self.start, OPTIONS.first_phase / setup.rate)
        window = setup.create_first_window(network, end, exact_boundary, exact_initial)
        while True:
            self.attempts.append(attempt := self._solve_window(window))
            end, self.point_factor = attempt.window.ansatz.end, max(0.9 * self.point_factor, 1.0)
            self.amplitude = max(self.amplitude, compute_rms(setup.sample_frame(attempt.window, end)))
            self.trainer.report_progress((end - self.start) / (self.end - self.start))
            if end == self.end:
                return self._build_solution()
            if self._sum_errors() > 1 or len(self.attempts) == OPTIONS.max_window_count:
                time = setup.equation.axes[-1]
                raise TrainingError(
                    f"the solution is lost at {time} = {end:.4g}, after {len(self.attempts)} windows: it may blow up, "
                    f"or have too much detail for the network. Shorten equation.domain.{time}"
                )
            factor = np.clip((OPTIONS.preferred_steps / max(attempt.step_count, 1)) ** 0.5, 0.8, 1.4)
            factor = min(factor, 1.0) if attempt.error_density > 1.3 * self.target_density else factor
            window = setup.create_next_window(attempt.window, self._find_window_end(end, factor * attempt.length))

    def _select_exact_conditions(self) -> tuple[bool, bool]:
        """An exact condition saves steps, unless it adds detail or errors that the network must then cancel.

        The Neumann embedding distorts the field, and in a plane a lift extends the boundary's detail over the domain.
        An exact initial condition would freeze the errors of a soft boundary condition, and any kink.
        """
        setup, exact_boundary, exact_initial = self.setup, self.settings.exact_boundary, self.settings.exact_initial
        if exact_boundary is None:
            exact_boundary = setup.functions.kind != "neumann" and (
                setup.axis_count == 2 or setup.functions.is_homogeneous
            )
        if exact_initial is None:
            exact_initial = exact_boundary and setup.initial_defect <= min(MAX_SMOOTH_DEFECT, 10 * self.tolerance)
        return exact_boundary, exact_initial

    def _find_window_end(self, start: float, length: float) -> float:
        """The remaining range is divided evenly, so that the last window is not much shorter."""
        if self.settings.time_windows:
            count = self.settings.time_windows - len(self.attempts)
        else:
            count = max(round((self.end - start) / length + 0.25), 1) if self.remaining_epochs > 0 else 1
        return self.end if count == 1 else start + (self.end - start) / count

    def _solve_window(self, window: Window) -> Attempt:
        """Shorten the window and widen the network, each for as long as it helps. If neither does, relax the target."""
        best = self._train(window, is_trained=bool(self.attempts))
        remedies = [*[self._shorten] * (not self.settings.time_windows), self._widen]
        while remedies and best.error_density > OPTIONS.max_excess * self.target_density and self.remaining_epochs > 0:
            remedy = remedies.pop(0)
            other = (
                self._train(changed, is_trained=remedy == self._shorten) if (changed := remedy(best.window)) else best
            )
            if other.error_density < best.error_density / OPTIONS.min_gain:
                remedies.append(remedy)
                best = other
        if not remedies:
            self.target_density = OPTIONS.relaxed_fraction * best.error_density
        return best

    def _shorten(self, window: Window) -> Window | None:
        start, end = window.ansatz.start, window.ansatz.end
        return window.move_to_span(start, (start + end) / 2)

    def _widen(self, window: Window) -> Window | None:
        """The new weights keep their random values, except where they would change what the old ones compute."""
        ansatz = window.ansatz
        if not self.settings.has_automatic_width:
            return None
        if not (widths := [w for w in self.widths if w > ansatz.network.function.settings["width"]]):
            return None
        network = self.setup.build_network(
            ansatz.has_exact_boundary, max(ansatz.network.scale), width=widths[0], depth=OPTIONS.depth
        )
        weights = network.function.get_initial_weights()
        for new, old in zip(network.split_weights(weights), ansatz.split_weights(window.weights), strict=False):
            if new.ndim == old.ndim:
                new[tuple(map(slice, old.shape[:1]))] = 0
                new[tuple(map(slice, old.shape))] = old
        return Window(window.ansatz, weights).move_to_span(ansatz.start, ansatz.end, network=network)

    def _train(self, window: Window, is_trained: bool) -> Attempt:
        """In place and in rounds. Points are added if the error is then much larger between them than on them."""
        setup, ansatz, first_epoch = self.setup, window.ansatz, self.trainer.epoch
        frame = setup.sample_frame(ansatz.previous, ansatz.start) if ansatz.previous else setup.initial_values
        density, optimizer = PointDensity.from_frames(setup, frame), None
        target = self.target_density * (ansatz.end - ansatz.start) ** 0.5
        criterion = StoppingCriterion(
            OPTIONS.stall_gain, window=OPTIONS.stall_steps[is_trained], target=0.6 * target**2
        )
        self.trainer.model = WindowedModel(setup.equation.fields, window)
        for _ in range(OPTIONS.max_rounds):
            counts = self._count_points(ansatz.size)
            optimizer = optimizer or self._create_optimizer(window, density.sample_points(*counts), criterion)
            if self.remaining_epochs > 0:
                name = f"lm (window {len(self.attempts) + 1})"
                self.trainer.run_stage(name, optimizer, self.remaining_epochs, planned_epochs=OPTIONS.round_steps)
            residuals = optimizer.problem.compute_residuals(window.weights)
            losses = optimizer.problem.compute_losses(residuals)
            training_error = sum(losses.get(term, 0) for term in LOSS_TERMS) ** 0.5
            validation = validate_window(setup, window, density, self.amplitude, 2 * counts[0])
            if self.remaining_epochs <= 0 or not np.isfinite(validation.error):
                break
            if validation.error > OPTIONS.max_overfit * max(training_error, 0.7 * target):
                density, optimizer = density.shift_toward(validation.fractions, validation.squares), None
                self.point_factor *= 1.25
            elif self.trainer.stages[-1].stop_reason != StopReason.PLANNED_EPOCHS:
                break
        attempt = Attempt(window, validation.error, training_error, self.trainer.epoch - first_epoch, losses)
        self._apply_budget(attempt, _estimate_step_work(len(residuals), ansatz.size))
        return attempt

    def _apply_budget(self, attempt: Attempt, step_work: float) -> None:
        """Raise the target if more windows like this one would exceed the budget. The error falls as about 1/work²."""
        self.work += attempt.step_count * step_work
        window_count = (self.end - attempt.window.ansatz.end) / attempt.length
        if (excess := (self.work + window_count * OPTIONS.round_steps * step_work) / self.budget) > 1:
            limit = OPTIONS.max_budget_tolerance / (self.end - self.start) ** 0.5
            target_density = min(attempt.error_density * min(excess, 1.5) ** 2, limit)
            self.is_over_budget |= target_density > self.target_density
            self.target_density = max(self.target_density, target_density)

    def _create_optimizer(
        self, window: Window, points: WindowPoints, criterion: StoppingCriterion
    ) -> LevenbergMarquardt:
        setup, weights = self.setup, self.settings.get_term_weights(self.setup.problem)
        weights = {
            term: weight * (1 if term == "pde" else OPTIONS.condition_weight) for term, weight in weights.items()
        }
        blocks = setup.build_blocks(window, points, self.amplitude, 1 / (window.ansatz.end - window.ansatz.start))
        objective = _WindowObjective(window.to_model(setup.equation.fields), blocks, weights)
        objective.number = len(self.attempts) + 1
        require_memory({"model.network": estimate_jacobian_bytes(objective)})
        loss = float(objective.compute_residuals(window.weights).square().sum())
        damping = float(np.clip(OPTIONS.damping_per_loss * loss, *OPTIONS.initial_damping_range))
        return LevenbergMarquardt(objective, window.weights, linearize_network, criterion, damping=damping)

    def _count_points(self, weight_count: int) -> tuple[int, int, int]:
        """In the interior, at the first time, and on each face."""
        specified, axes = self.settings.points, self.setup.equation.axes
        count = int(np.clip(OPTIONS.points_per_weight * self.point_factor * weight_count, *OPTIONS.point_range))
        if any(vars(specified.pde).values()):
            count = prod(getattr(specified.pde, axis) or ceil(count ** (1 / len(axes))) for axis in axes)
        face_count = ceil(count ** (1 - 1 / len(axes)))
        initial, boundary = (n and n ** (len(axes) - 1) for n in (specified.initial, specified.boundary))
        return count, initial or 6 * face_count, boundary or face_count

    def _sum_errors(self) -> float:
        return float(np.linalg.norm([attempt.error for attempt in self.attempts]))

    def _build_solution(self) -> Solution:
        last, error = self.attempts[-1], self._sum_errors()
        training_error = float(np.linalg.norm([attempt.training_error for attempt in self.attempts]))
        remedy = "shorten the range of the evolution axis, or try another model.network"
        solution = build_solution(self.setup, last.window, last.losses, error, training_error, remedy)
        if self.remaining_epochs <= 0:
            solution.warnings.append(EPOCH_LIMIT_WARNING)
        elif error > OPTIONS.max_excess * self.tolerance:
            cause = "neither shorter windows nor wider networks lowered it"
            if self.is_over_budget:
                cause = "that would take far longer; set recipe.tolerance to aim for it regardless"
            elif self.setup.initial_defect > 10 * self.tolerance:
                cause = (
                    "the initial condition has a kink or a jump, within the domain or against the boundary condition"
                )
            solution.notes.append(f"the error estimate is above the target of {self.tolerance:g}: {cause}")
        return solution


class _WindowObjective(Objective):
    number = 1

    def compute_losses(self, residuals: Tensor) -> dict[str, float]:
        return super().compute_losses(residuals) | {"window": self.number}
