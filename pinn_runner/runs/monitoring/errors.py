"""The errors of the model in training against the ground truth, for history.csv."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pinn_runner.equations.config_parser import POTENTIAL_NAME
from pinn_runner.inference.solution import Fitted
from pinn_runner.inference.solver_spec import evaluate_named_fields
from pinn_runner.integrators.simulation import PointFunction
from pinn_runner.numerics.grids import Grid, build_grid_points
from pinn_runner.runs.case import Case
from pinn_runner.runs.metrics import compute_errors

ERROR_COLUMNS = ("u_rel_l2", "v_rel_l2", "v_re_rel_l2", "v_im_rel_l2")  # as in metrics.csv; a system has FIELD_rel_l2


@dataclass(frozen=True)
class SamplingOptions:
    point_count: int = 4096  # an evaluation then takes milliseconds, and is within a few percent of the grid's
    time_ratio: float = 10 ** (1 / 20)  # between successive evaluations: 20 for each decade of a logarithmic axis
    max_time_fraction: float = 0.03  # of the training time, for all evaluations


SAMPLING = SamplingOptions()


class ErrorSampler:
    """Scores a model on a fixed random subsample of the scoring grids, at geometrically spaced training times."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._next_seconds = self._spent_seconds = 0.0

    @staticmethod
    def supports_case(case: Case) -> bool:
        """Otherwise the errors need a `Solution`: its shots, or the constants that the data leave undetermined."""
        problem = case.problem
        has_free_phase = problem.operator.is_phase_invariant or problem.stationary_conditions is not None
        return bool(case.true_fields) and problem.dataset.shot_count == 1 and not has_free_phase

    def sample_errors(self, model: Fitted, seconds: float) -> dict[str, float]:
        """The errors if they are due after `seconds` of training, or else {}."""
        if seconds < self._next_seconds:
            return {}
        (points, truths), potential = self._references
        start_time = time.perf_counter()
        with np.errstate(all="ignore"):  # the model may be diverging
            errors: dict[str, float] = {}
            fields = evaluate_named_fields(model, self._case.problem, points)
            for name, truth in zip(self._case.true_fields, truths, strict=True):
                errors |= compute_errors(name, fields[name], truth)
            if potential:
                estimate, truth = model.evaluate_function(POTENTIAL_NAME, potential[0]), potential[1][0]
                errors |= compute_errors("v", estimate, truth)
                errors |= compute_errors("v_re", estimate.real, truth.real)
                errors |= compute_errors("v_im", estimate.imag, truth.imag)
        self._spent_seconds += time.perf_counter() - start_time
        self._next_seconds = max(SAMPLING.time_ratio * seconds, self._spent_seconds / SAMPLING.max_time_fraction)
        return select_errors(errors, self._case.true_fields)

    @cached_property
    def _references(self) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray] | None]:
        """The points and true values of the fields, and of any unknown V."""
        case = self._case
        field = _draw_subsample(case.grid, *case.true_fields.values())
        if not case.problem.functions or case.true_potential is None:
            return field, None
        return field, _draw_subsample(case.potential_grid, case.true_potential)


def select_errors(metrics: dict[str, float], fields: Iterable[str] = ()) -> dict[str, float]:
    names = [*(f"{field}_rel_l2" for field in fields), *ERROR_COLUMNS]
    return {name: metrics[name] for name in names if name in metrics}


def _draw_subsample(grid: Grid, *truths: PointFunction) -> tuple[np.ndarray, np.ndarray]:
    """Each truth gets the whole grid, because a `Simulation` caches its last result, which the final scoring reuses."""
    points = build_grid_points(grid)
    indices = np.random.default_rng(0).choice(len(points), min(len(points), SAMPLING.point_count), replace=False)
    return points[indices], np.array([truth(points)[indices] for truth in truths])
