"""The two halves of a fit from one initial guess: finding the optimum, and checking the model about it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pinn_runner.solvers.shooting.alternative_models import AlternativeModel, Candidate, find_alternative_models
from pinn_runner.solvers.shooting.continuation import HorizonSchedule, fit_under_white_noise, run_horizon_continuation
from pinn_runner.solvers.shooting.empirical_bayes import BayesianFit, fit_hyperparameters, refit_under_fitted_priors
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.frame_parameters import find_varying_kinds
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.options import RESOLUTION
from pinn_runner.solvers.shooting.priors import create_frame_priors
from pinn_runner.solvers.shooting.refinement import linearize_fit, select_finer_resolution
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.stationary_initialization import select_initial_guess


class CheckedFit(NamedTuple):
    result: BayesianFit  # of the stated equation, with the instrument effects that the data select
    alternatives: list[AlternativeModel]


@dataclass(frozen=True)
class Search:
    stated_scales: WaveScales
    schedule: HorizonSchedule
    budget: IterationBudget
    rng: np.random.Generator
    device: torch.device

    def find_optimum(self, scales: WaveScales) -> Fit:
        """Under the default priors, at the first resolution."""
        data, budget = scales.data, self.budget
        guess = select_initial_guess(scales, budget, self.device)
        estimate = run_horizon_continuation(guess, data.inlier_masks, budget, self.schedule)
        if kinds := find_varying_kinds(estimate):
            structure = estimate.structure._replace(frames=create_frame_priors(data, kinds, data.has_phase_jumps))
            estimate = fit_under_white_noise(estimate._replace(structure=structure), data.inlier_masks, budget)
        if not data.operator.is_linear:
            estimate = refit_under_fitted_priors(estimate, budget, self.rng)
        return linearize_fit(estimate)

    def run_empirical_bayes(self, fit: Fit, may_release: bool = True) -> BayesianFit:
        """Repeated on a finer discretization for as long as the final fit needs one.

        An instrument effect that was free at the first fit, such as a blur, can hide an underresolved spline from the
        refinement. Once the effect is fixed, the spline's truncation error would bias the unknowns.
        """
        result = fit_hyperparameters(fit, self.budget, self.rng, may_release)
        # For a large problem the tests are costly, and without a free effect the refinement has already made them.
        if not may_release or (fit.discretization.is_large and not fit.priors.structure.released):
            return result
        for _ in range(RESOLUTION.max_refinements):
            fit = result.fit
            if self.budget.is_exhausted or fit.diagnostics.model_error:
                break
            if (resolution := select_finer_resolution(fit.with_default_priors)) is None:
                break
            result = fit_hyperparameters(
                linearize_fit(fit.estimate.adapt_resolution(resolution)), self.budget, self.rng
            )
        return result

    def check_model(self, result: BayesianFit, first: Fit, known: Candidate | None = None) -> CheckedFit:
        return CheckedFit(result, find_alternative_models(result.fit, first, known, self.budget, self.rng))
