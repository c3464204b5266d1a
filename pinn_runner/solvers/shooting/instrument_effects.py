"""Bayesian model selection among the instrument effects that the user has left to the data.

Each effect is absent, or present with a Gaussian prior (a spike and a slab). About a fit, the likelihood of all their
parameters is Gaussian, so the evidence of every combination has a closed form.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import log_ndtr, softmax

from pinn_runner.inference.likelihood import GaussianLikelihood, compute_cholesky, invert_cholesky, solve_cholesky
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.solvers.shooting.discretization import (
    BACKGROUND_LEVEL,
    BLUR_VARIANCE,
    SMOOTH_BACKGROUND,
    Discretization,
)
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, PRIORS
from pinn_runner.solvers.shooting.priors import DIFFUSE_PRIOR_STD, ModelStructure, Priors, create_frame_priors


def list_optional_effects(discretization: Discretization) -> dict[str, tuple[float, ...]]:
    """The blocks that the data select, each with the equally probable standard deviations of its slab."""
    data, automatic = discretization.data, discretization.data.instrument.automatic
    effects: dict[str, tuple[float, ...]] = {}
    if "blur" in automatic:
        bandwidth = data.spectra[0].half_width * data.pixel_sizes[0]
        effects[BLUR_VARIANCE] = (2 * PRIORS.blur_exponent_std / bandwidth**2,)
    if "background" in automatic:
        # It shows where the wave is dark. A larger one would need a wave that cancels it, which can fit any equation.
        effects[BACKGROUND_LEVEL] = (min(data.dark_level + data.noise_floor, PRIORS.max_background_std),)
    if "scale" in automatic and discretization.scales.known_nonlinear_rate:
        effects[AMPLITUDE] = (PRIORS.wide_std,)
    has_smooth_background = len(discretization.layout.get_indices([SMOOTH_BACKGROUND])) > 0
    return effects | {SMOOTH_BACKGROUND: PRIORS.smooth_background_stds} if has_smooth_background else effects


def get_required_effects(discretization: Discretization) -> dict[str, float]:
    """The prior standard deviation of each effect that is set to `fit`."""
    instrument = discretization.data.instrument
    effects = (
        (BLUR_VARIANCE, instrument.blur, DIFFUSE_PRIOR_STD),
        (BACKGROUND_LEVEL, instrument.background, 1.0),
        (AMPLITUDE, instrument.scale, PRIORS.wide_std),
    )
    return {name: std for name, value, std in effects if value is None}


def create_initial_structure(discretization: Discretization) -> ModelStructure:
    """A blur and a constant background start free, since a potential that has absorbed one hides it from a later test.

    Not so on noiseless data, where they would absorb the discretization error, or in two dimensions, where a blur
    multiplies the cost of a Jacobian.
    """
    data, optional = discretization.data, list_optional_effects(discretization)
    names = (BLUR_VARIANCE, BACKGROUND_LEVEL) if data.noise_floor > ERROR_FLOOR and len(data.window) == 1 else ()
    released = {name: optional[name][0] for name in names if name in optional} | get_required_effects(discretization)
    return ModelStructure(create_frame_priors(data, set(), data.has_phase_jumps), released)


@dataclass(frozen=True)
class EffectSelection:
    likelihood: GaussianLikelihood  # of the shared parameters, without their priors
    priors: Priors

    @cached_property
    def _slabs(self) -> dict[str, tuple[float, ...]]:
        required = get_required_effects(self.priors.discretization)
        return {
            name: s for name, s in list_optional_effects(self.priors.discretization).items() if name not in required
        }

    @cached_property
    def _combinations(self) -> list[tuple[float, dict[str, float], np.ndarray]]:
        """Each one's log posterior odds, the slab std of its effects, and their parameters' second moment."""
        layout = self.priors.discretization.layout
        marginal = self.priors.compute_marginal(self.likelihood, self._slabs)
        information = marginal.precision @ marginal.values - marginal.gradient
        names, combinations = np.array([name for name in self._slabs for _ in layout.get_indices([name])]), []
        for choice in product(*((0.0, *slab) for slab in self._slabs.values())):
            released = {name: std for name, std in zip(self._slabs, choice, strict=True) if std}
            stds = np.array([released.get(name, 0.0) for name in names])
            lower = compute_cholesky(np.eye(len(stds)) + np.outer(stds, stds) * marginal.precision)
            covariance = np.outer(stds, stds) * invert_cholesky(lower)
            mean = covariance @ information
            log_odds = mean @ information / 2 - np.log(lower.diagonal()).sum()
            for name in released:
                probability = PRIORS.blur_probability if name == BLUR_VARIANCE else PRIORS.effect_probability
                log_odds += np.log(probability / (1 - probability) / len(self._slabs[name]))
            if BLUR_VARIANCE in released:  # a variance is positive, so its slab is a half-normal
                (index,) = np.flatnonzero(names == BLUR_VARIANCE)
                log_odds += np.log(2) + log_ndtr(mean[index] / covariance[index, index] ** 0.5)
            combinations.append((log_odds, released, covariance + np.outer(mean, mean)))
        return combinations

    def select_effects(self, may_release: bool) -> Priors:
        """With the most probable combination. Unless `may_release`, an effect that is fixed stays fixed.

        An effect gets its widest slab. A fit that has absorbed part of it would select a narrow one, and stay there.
        """
        current = self.priors.structure.released
        allowed = (each for each in self._combinations if may_release or each[1].keys() <= current.keys())
        others = {name: std for name, std in current.items() if name not in self._slabs}
        _, names, _ = max(allowed, key=lambda each: each[0] - PRIORS.effect_evidence_margin * len(each[1]))
        selected = {name: max(self._slabs[name]) for name in names}
        return self.priors.replace_structure(released=others | selected)

    def compute_omission_factor(self) -> np.ndarray:
        """[shared parameters, directions]: a factor of the expected covariance that the omitted effects add.

        An effect that the data can neither confirm nor exclude thus widens the intervals that it would bias. The scale
        is left out: where the data cannot test it, it defines the units.
        """
        layout, log_odds, _, moments = self.priors.discretization.layout, *zip(*self._combinations, strict=True)
        omitted = layout.get_indices(
            [n for n in self._slabs if n != AMPLITUDE and n not in self.priors.structure.released]
        )
        is_omitted = np.isin(layout.get_indices(self._slabs), omitted)
        variances, directions = np.linalg.eigh(
            np.tensordot(softmax(log_odds), moments, 1)[np.ix_(is_omitted, is_omitted)]
        )
        lower = compute_cholesky(self.likelihood.precision + self.priors.shared_precision)
        response = solve_cholesky(lower, self.likelihood.precision[:, omitted])
        return response @ (directions * np.sqrt(variances.clip(0)))
