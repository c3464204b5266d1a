"""The stages of a through-focus fit: the search, the refinement under the noise model, and the checks."""

from dataclasses import replace

import torch

from pinn_runner.inference.solution import Solution
from pinn_runner.integrators.propagation import is_diagonal_in_fourier_space
from pinn_runner.observations.operators import INTENSITY
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.resolution import Resolution
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.through_focus import checks
from pinn_runner.solvers.shooting.through_focus.fit import StackFit
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background, absorb_frame_trends
from pinn_runner.solvers.shooting.through_focus.initialization import build_modulus_objective, search_field
from pinn_runner.solvers.shooting.through_focus.messages import find_model_error
from pinn_runner.solvers.shooting.through_focus.model import FocusParameters, ThroughFocusModel
from pinn_runner.solvers.shooting.through_focus.objective import minimize_objective
from pinn_runner.solvers.shooting.through_focus.options import CHECKS, OPTIMIZATION
from pinn_runner.solvers.shooting.through_focus.result import build_solution
from pinn_runner.solvers.shooting.through_focus.stack_statistics import StackStatistics


def is_through_focus_problem(scales: WaveScales) -> bool:
    """Whether each plane is one transform from the next, and no affordable Jacobian would give standard errors."""
    data, instrument = scales.data, scales.data.instrument
    return (
        data.operator is INTENSITY
        and (len(data.window), len(data.shots)) == (2, 1)
        and data.shots[0].has_uniform_pixels
        and is_diagonal_in_fourier_space(data.equation)
        and instrument.blur == 0
        and instrument.scale is not None
        and not instrument.correlation
        and not (
            scales.initial_guesses and Resolution.from_scales(scales).parameter_count <= OPTIMIZATION.max_jacobian_size
        )
    )


def solve_through_focus(scales: WaveScales, budget: IterationBudget, device: torch.device) -> Solution:
    statistics = StackStatistics(scales)
    statistics.check_illumination()
    fit = _fit_stack(statistics, budget, device)
    if _may_have_background(fit, statistics):
        other = _fit_stack(replace(statistics, requires_background=True), budget, device)
        # Blur or partial coherence lowers the contrast as a background does, so the rest must be noise.
        is_closer = other.diagnostics.rms < CHECKS.background_residual_ratio * fit.diagnostics.rms
        if (is_closer or find_model_error(fit)) and not find_model_error(other):
            fit = other
    return build_solution(fit, checks.compute_held_out_error(fit, budget), budget.is_exhausted)


def _may_have_background(fit: StackFit, statistics: StackStatistics) -> bool:
    """One that no dark border shows. It differs from a weaker object only in the second order of the contrast."""
    return (
        "background" in fit.data.instrument.automatic
        and not statistics.has_dark_border
        and fit.exceeds_noise
        and (fit.is_beam or fit.smooth_misfit < CHECKS.max_background_misfit)
    )


def _fit_stack(statistics: StackStatistics, budget: IterationBudget, device: torch.device) -> StackFit:
    coarse, model = (statistics.build_model(binning, device) for binning in (statistics.binning, 1))
    parameters = model.interpolate_parameters(coarse, search_field(coarse, statistics, budget))
    fit = _refine_field(model, absorb_frame_trends(model, parameters), statistics, budget)
    if fit.is_beam:
        previous, fit = fit, checks.compare_mirror_image(fit, budget)
        if fit.parameters is not previous.parameters:  # its priors are still those of a wrong field
            fit = _refine_field(model, fit.parameters, statistics, budget)
    if statistics.background_kind is not fit.background_kind:
        fit = replace(fit, background_kind=statistics.background_kind).refit("background", budget)
        if fit.background_kind is Background.PER_FRAME:
            fit = checks.simplify_backgrounds(fit)
        fit = fit.refit_until_stable(budget, 1)
    return fit


def _refine_field(
    model: ThroughFocusModel, parameters: FocusParameters, statistics: StackStatistics, budget: IterationBudget
) -> StackFit:
    """First without priors, then with them. The first refit corrects the variances of the noise and of a pattern."""
    objective = build_modulus_objective(model, statistics, allows_trend=False)
    parameters = minimize_objective("planes", objective, parameters, OPTIMIZATION.rough, budget).parameters
    fit = StackFit(model, parameters, statistics.initial_background_kind, statistics.is_beam)
    return fit.refit_until_stable(budget, 2)
