"""Limits on the size and the stiffness of a problem, beyond which a fit would not terminate."""

import numpy as np

from pinn_runner.equations.formula import collect_names, evaluate_formula
from pinn_runner.errors import InputError
from pinn_runner.inference.problem import Problem
from pinn_runner.integrators.splitting import build_sum, check_integrator_support, split_equation

# The propagator's time is linear in both: on one core, 0.3 s for each shot and 8 ms for each frame of 32 pixels.
MAX_SHOTS = 500
MAX_FRAMES = 50_000
MAX_NONLINEAR_PHASE = 1e7  # radians over the record; the propagator takes 5 steps for each
_PHASE_SAMPLE_COUNT = 2000


def check_record_size(shot_count: int = 1, frame_count: int = 1) -> None:
    """`frame_count` is summed over the shots."""
    if shot_count > MAX_SHOTS:
        raise InputError(f"there are {shot_count:,} shots, and the limit is {MAX_SHOTS}: fit them in several runs")
    if frame_count > MAX_FRAMES:
        raise InputError(
            f"there are {frame_count:,} frames in all, and the limit is {MAX_FRAMES:,}: "
            "reduce equation.grid, or select part of a file with data.crop"
        )


def check_problem(problem: Problem) -> None:
    dataset, equation = problem.dataset, problem.equation
    frame_count = len(np.unique(dataset.points[:, -1] + 1j * (0 if dataset.shot is None else dataset.shot)))
    is_scattered = 2 * frame_count > len(dataset)  # the samples do not share times
    check_record_size(dataset.shot_count, 1 if is_scattered else frame_count)
    # An intensity may be in camera counts, which do not give |u|.
    if equation is None or not problem.operator.is_invertible or check_integrator_support(equation):
        return
    (field,) = equation.fields
    samples = dataset.select_samples(np.random.default_rng(0).integers(len(dataset), size=_PHASE_SAMPLE_COUNT))
    local_terms = build_sum(
        *(term for term in split_equation(equation).terms if collect_names(term) <= {field, *dataset.axes})
    )
    coordinates = dict(zip(dataset.axes, samples.points.T, strict=True))
    scale = problem.instrument.scale
    if scale is None or "scale" in problem.instrument.automatic:  # the fit may then scale the samples down
        scale = max(float(np.quantile(abs(samples.values), 0.99)), 1.0)
    with np.errstate(all="ignore"):
        full, half = (evaluate_formula(local_terms, coordinates | {field: samples.values / scale / n}) for n in (1, 2))
        # f(u) - 2 f(u/2) removes the linear terms, which are integrated exactly. The quantile ignores outliers.
        rate = np.quantile(np.nan_to_num(abs(full - 2 * half)), 0.99) * scale / dataset.rms
        phase = rate * np.ptp(problem.domain[dataset.axes[-1]])
    if phase > MAX_NONLINEAR_PHASE:
        raise InputError(
            f"the nonlinear terms of equation.residual give these observations a phase of {phase:.0e} radians, and "
            f"the limit is {MAX_NONLINEAR_PHASE:.0e}: check its exponents and coefficients, and the units of u"
        )
