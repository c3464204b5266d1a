"""The registry entry of `model=propagator`, and its settings. This module must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.selection import Candidate
from pinn_runner.inference.solution import PHYSICS_UNUSED_NOTE, Fitted
from pinn_runner.inference.solver_spec import Settings, SolverSpec, Task
from pinn_runner.integrators.splitting import check_integrator_support
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, SUPPORT


@dataclass(kw_only=True)
class ShootingSettings(Settings):
    epochs: int | None

    solver = "pinn_runner.solvers.shooting.solve:solve"
    indirect_keys = ("measurement",)

    def estimate_seconds(self, task: Task, on_gpu: bool = False) -> float:
        return 1.0 if len(task.axes) == 2 else 15.0


class PropagatorSpec(SolverSpec):
    def check_equation_support(self, task: Task) -> str | None:
        if task.equation is None:
            return "integrates an equation, and there is none"
        if task.is_scattered:
            return "takes frames, and these samples are scattered"
        reason = check_integrator_support(task.equation)
        return reason and f"cannot integrate this equation: {reason}"

    def check_data_support(self, problem: Problem) -> str | None:
        from pinn_runner.data.frames import is_framed

        if not is_framed(problem.dataset):
            return "takes frames on a grid of pixels, and these samples are scattered"
        if min(len(np.unique(column)) for column in problem.dataset.points.T[:-1]) < SUPPORT.min_pixel_count:
            return f"needs at least {SUPPORT.min_pixel_count} pixels along each transverse axis"
        return None

    def get_priority(self, task: Task, problem: Problem | None) -> float:
        """Splines are more accurate on a noiseless, densely sampled sequence. For a field alone this is tried last."""
        if problem is None or task.is_built_in or not task.has_unknowns:
            return 0.5
        if not problem.operator.is_invertible or problem.dataset.shot_count > 1 or len(problem.dataset.axes) > 2:
            return 4.0
        from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem

        (shot,) = (data := PreprocessedProblem(problem)).shots
        is_dense = (
            np.abs(shot.overlaps).min() > SUPPORT.dense_overlap and len(shot.frames.times) >= SUPPORT.dense_frame_count
        )
        return 1.5 if data.noise_floor <= ERROR_FLOOR and is_dense and not data.has_phase_jumps else 4.0

    def can_outperform(self, best: Candidate, problem: Problem) -> bool:
        """This solver cannot drop a wrong equation. A wave that crosses the window's edges takes it minutes, so that is
        fitted only if `best` absorbs more noise than the initial condition and the boundary sources would.
        """
        if best.needs_propagator or PHYSICS_UNUSED_NOTE in best.solution.notes:
            return best.needs_propagator
        from pinn_runner.solvers.shooting import preprocessing, resolution, scales

        data = preprocessing.PreprocessedProblem(problem)
        parameter_count = (
            len(data.segments) * resolution.Resolution.from_scales(scales.WaveScales(data)).parameter_count
        )
        return best.effective_dof > SUPPORT.min_dof_fraction * parameter_count or not resolution.reaches_boundary(data)

    def load_fitted(self, state: dict[str, Any], field: Mapping[str, np.ndarray]) -> Fitted:
        from pinn_runner.solvers.shooting.fitted import FittedPropagator

        return FittedPropagator.from_state(state)


MODELS = [PropagatorSpec("propagator", {"fast": ShootingSettings})]
