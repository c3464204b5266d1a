"""Model checking: which small change to the equation or the data explains the samples as well as the stated model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from pinn_runner.errors import InputError, TrainingError
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.solvers.shooting.continuation import run_horizon_continuation
from pinn_runner.solvers.shooting.empirical_bayes import fit_hyperparameters
from pinn_runner.solvers.shooting.estimate import Estimate, create_initial_guess
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.instrument_effects import get_required_effects
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.normal_equations import BlockNormalEquations
from pinn_runner.solvers.shooting.options import MODEL_CHECKS, PRIORS, SUPPORT
from pinn_runner.solvers.shooting.perturbations import DISPERSION_PERTURBATION, KERR_PERTURBATION
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import DIFFUSE, FIXED, ModelStructure, Priors, get_frame_switches
from pinn_runner.solvers.shooting.refinement import linearize_fit
from pinn_runner.solvers.shooting.scales import WaveScales

CONJUGATED_DATA, EXCHANGED_AXES = "conjugated data", "exchanged axes"


class AlternativeModel(NamedTuple):
    name: str  # of a perturbation, or of a change to the data
    log_odds: float  # posterior, against the stated model
    is_adequate: bool  # its residual is noise
    is_identified: bool  # it is adequate, and the data would have told another term apart from it
    size: float | None  # of a perturbation, in its unit


class Priority(IntEnum):
    """Of a candidate. Each one that is tried takes a fit."""

    FALLBACK = 0  # tried unless an adequate model has been found
    PREDICTED = 1  # tried unless an adequate model has clearly exceeded its predicted gain
    REQUIRED = 2


class Candidate(NamedTuple):
    name: str
    start: Fit | Estimate  # a fit to continue, or a new initial guess
    priority: Priority
    predicted_gain: float = 0.0  # the linearized log Bayes factor, for `Priority.PREDICTED`


class ScoreTest(NamedTuple):
    """Of one perturbation, linearized about a fit."""

    log_evidence: float  # including its prior odds
    name: str
    prior_std: float  # that attains it
    size: float


def find_alternative_models(
    fit: Fit, first: Fit, known: Candidate | None, budget: IterationBudget, rng: np.random.Generator
) -> list[AlternativeModel]:
    """Those of the highest evidence, within the margin, if it is as high as the stated model's.

    `first` is the fit from which empirical Bayes started, and `known` is tried first.
    """
    models: list[AlternativeModel] = []
    adequate_gains: dict[str, float] = {}
    for candidate in chain(
        [known] if known else [],
        _list_conjugated_data(fit),
        _list_perturbed_models(fit, first),
        _list_exchanged_axes(fit),
    ):
        if budget.is_exhausted or CONJUGATED_DATA in adequate_gains:
            break
        if _is_worth_fitting(candidate, adequate_gains) and (model := _fit_candidate(candidate, fit, budget, rng)):
            models.append(model)
            if model.is_adequate:
                # Other predictions may underestimate their gains as much as this one has.
                is_predicted = candidate.priority == Priority.PREDICTED
                gain = min(model.log_odds, candidate.predicted_gain) if is_predicted else model.log_odds
                adequate_gains[model.name] = gain
    models.sort(key=lambda model: -model.log_odds)
    return [m for m in models if m.log_odds > models[0].log_odds - MODEL_CHECKS.evidence_margin]


def _is_worth_fitting(candidate: Candidate, adequate_gains: dict[str, float]) -> bool:
    if candidate.name in adequate_gains:
        return False
    if not adequate_gains or candidate.priority == Priority.REQUIRED:
        return True
    min_gain = max(adequate_gains.values()) - MODEL_CHECKS.evidence_error
    return candidate.priority == Priority.PREDICTED and candidate.predicted_gain >= min_gain


def _fit_candidate(
    candidate: Candidate, fit: Fit, budget: IterationBudget, rng: np.random.Generator
) -> AlternativeModel | None:
    with suppress(TrainingError, InputError):
        other = candidate.start if isinstance(candidate.start, Fit) else _run_continuation(candidate.start, budget)
        if other.diagnostics.rms <= MODEL_CHECKS.max_residual_ratio * fit.diagnostics.rms:
            return _compare_fits(candidate.name, fit_hyperparameters(other, budget, rng, may_release=False).fit, fit)
    return None


def find_adequate_perturbation(fit: Fit, budget: IterationBudget) -> Candidate | None:
    """The best that turns a suspect residual into noise. Refining the fit, or adding nuisances, is then of no use."""
    # With unknown coefficients, a local minimum is the likelier cause.
    if not fit.needs_restart or fit.discretization.scales.initial_guesses:
        return None
    simple = _remove_selected_nuisances(fit.priors)
    candidates = []
    for test in _rank_perturbations(BlockNormalEquations(fit.linearization, simple)):
        with suppress(TrainingError):
            if abs(test.size) > MODEL_CHECKS.min_perturbation:
                other = _run_continuation(_guess_for_perturbation(simple, test.name), budget)
                if _is_adequate(other) and abs(_get_size(other, test.name)) > MODEL_CHECKS.min_perturbation:
                    candidates.append((other.log_evidence, Candidate(test.name, other, Priority.REQUIRED)))
    return max(candidates, key=lambda pair: pair[0])[1] if candidates else None


def _list_perturbed_models(fit: Fit, first: Fit) -> list[Candidate]:
    """The perturbations that the linearized evidence favors, the most promising first.

    Each is tested in place of the instrument effects and frame parameters that the data have selected, and beside them.
    """
    released, evidence = fit.priors.structure.released, fit.normal_equations.compute_log_evidence()
    simple, restarts = _remove_selected_nuisances(fit.priors), dict[str, tuple[Priority, float]]()
    if fit.needs_restart:  # the linearization may mislead, so the two commonest errors are tried in any case
        restarts |= dict.fromkeys((DISPERSION_PERTURBATION, KERR_PERTURBATION), (Priority.FALLBACK, 0.0))
    if fit.needs_restart or simple.structure != fit.priors.structure:
        equations = BlockNormalEquations(fit.linearization, simple)
        midpoint = (evidence + equations.compute_log_evidence()) / 2
        for test in _rank_perturbations(equations):
            if test.log_evidence > midpoint:
                restarts[test.name] = Priority.PREDICTED, test.log_evidence - evidence
    if AMPLITUDE in released.keys() - first.priors.structure.released:
        # The scale has changed the strength of every nonlinear term, so these are ranked at the fit before it.
        restarts |= {test.name: (Priority.REQUIRED, 0.0) for test in _rank_perturbations(first.normal_equations)}
    candidates = [Candidate(name, _guess_for_perturbation(simple, name), *rank) for name, rank in restarts.items()]
    for log_evidence, name, std, _ in _rank_perturbations(fit.normal_equations):
        if log_evidence > evidence + MODEL_CHECKS.evidence_margin:
            start = replace(fit, priors=fit.priors.replace_structure(released=released | {name: std}))
            candidates.append(Candidate(name, start, Priority.PREDICTED, log_evidence - evidence))
    if AMPLITUDE in released and not fit.needs_restart:  # a fitted scale is the Kerr perturbation by another name
        candidates = [candidate for candidate in candidates if candidate.name != KERR_PERTURBATION]
    return sorted(candidates, key=lambda candidate: (-candidate.priority, -candidate.predicted_gain))


def _list_conjugated_data(fit: Fit) -> Iterator[Candidate]:
    data = fit.discretization.data
    if fit.needs_restart and not data.operator.is_conjugation_invariant:
        guess = _guess_for_dataset(fit, values=data.problem.dataset.values.conj())
        yield Candidate(CONJUGATED_DATA, guess, Priority.FALLBACK)


def _list_exchanged_axes(fit: Fit) -> Iterator[Candidate]:
    """The frames become pixels. Read the right way, data need no far shorter time step than when read wrongly."""
    data = fit.discretization.data
    has_enough_frames = min(len(segment.frames.times) for segment in data.segments) >= SUPPORT.min_pixel_count
    if fit.needs_restart and fit.diagnostics.model_error and len(data.window) == 1 and has_enough_frames:
        guess = _guess_for_dataset(fit, points=data.problem.dataset.points[:, ::-1])
        old, new = (each.data.duration / each.resolution.step for each in (fit.discretization, guess.discretization))
        if new < MODEL_CHECKS.max_step_count_ratio * old:
            yield Candidate(EXCHANGED_AXES, guess, Priority.FALLBACK)


def _guess_for_perturbation(priors: Priors, name: str) -> Estimate:
    released = priors.structure.released | {name: max(MODEL_CHECKS.perturbation_stds)}
    discretization = priors.discretization
    return create_initial_guess(
        discretization.scales, discretization.device, priors.structure._replace(released=released)
    )


def _guess_for_dataset(fit: Fit, **changes: Any) -> Estimate:
    problem = fit.discretization.data.problem
    changed = PreprocessedProblem(replace(problem, dataset=replace(problem.dataset, grid=None, **changes)))
    return create_initial_guess(WaveScales(changed), fit.discretization.device)


def _remove_selected_nuisances(priors: Priors) -> Priors:
    """Those that the user has stated stay, and so do phases that jump."""
    kept = get_required_effects(priors.discretization)
    switches = zip(priors.structure.frames, get_frame_switches(priors.discretization.data), strict=True)
    frames = tuple(
        prior if switch or (prior == DIFFUSE and priors.discretization.data.has_phase_jumps) else FIXED
        for prior, switch in switches
    )
    return priors.replace_structure(
        frames=frames, released={n: s for n, s in priors.structure.released.items() if n in kept}
    )


def _rank_perturbations(equations: BlockNormalEquations) -> list[ScoreTest]:
    """The few of the highest evidence among those that are fixed, the best first."""
    released = equations.priors.structure.released
    names = [name for name in equations.discretization.scales.perturbations if name not in released]
    marginal = equations.priors.compute_marginal(equations.compute_shared_likelihood(), names)
    scores, stds = marginal.precision @ marginal.values - marginal.gradient, np.array(MODEL_CHECKS.perturbation_stds)
    variance_ratios = 1 + np.outer(marginal.precision.diagonal().clip(0), stds**2)
    gains = (np.outer(scores, stds) ** 2 / variance_ratios - np.log(variance_ratios)) / 2
    evidences = equations.compute_log_evidence() - np.log(len(names)) + gains.max(1)
    sizes = scores * stds[-1] ** 2 / variance_ratios[:, -1]
    tests = sorted(map(ScoreTest, evidences, names, stds[gains.argmax(1)], sizes), reverse=True)
    return tests[: MODEL_CHECKS.max_fitted_perturbations]


def _run_continuation(guess: Estimate, budget: IterationBudget) -> Fit:
    return linearize_fit(run_horizon_continuation(guess, guess.discretization.data.inlier_masks, budget))


def _is_adequate(fit: Fit) -> bool:
    """Whether the residual is white noise."""
    limit = 1 + MODEL_CHECKS.white_noise_z_score / np.sqrt(sum(map(np.count_nonzero, fit.masks)))
    return not fit.diagnostics.is_suspect and bool(fit.diagnostics.white_noise_ratio < limit)


def _is_identified(fit: Fit, name: str) -> bool:
    """Whether a white residual singles out the perturbation `name`, which `fit` has released.

    Let it lower χ² by z². A true term at the angle θ to it leaves z² tan²θ, which `_is_adequate` detects only above a
    limit. So a white residual says nothing of the term's form unless z² exceeds that limit by far. A further
    perturbation that is significant shows such a remainder directly.
    """
    sample_count = sum(map(np.count_nonzero, fit.masks))
    limit = 2 * MODEL_CHECKS.white_noise_z_score * fit.discretization.data.operator.part_count * np.sqrt(sample_count)
    mean, covariance = fit.priors.compute_marginal(fit.shared_likelihood, [name]).compute_moments()
    if mean.item() ** 2 < MODEL_CHECKS.min_identified_chi2_ratio * limit * covariance.item():
        return False
    max_evidence = fit.normal_equations.compute_log_evidence() + MODEL_CHECKS.evidence_margin
    return all(test.log_evidence < max_evidence for test in _rank_perturbations(fit.normal_equations))


def _get_size(fit: Fit, name: str) -> float:
    return fit.estimate.parameters[fit.discretization.layout[name]].item()


def _compare_fits(name: str, other: Fit, fit: Fit) -> AlternativeModel | None:
    """A tie counts only if the alternative needs fewer nuisance parameters."""

    def count_nuisances(structure: ModelStructure) -> int:
        return sum(prior != FIXED for prior in structure.frames) + len(structure.released.keys() - {name})

    names = fit.discretization.scales.perturbations
    size = _get_size(other, name) if name in names else None
    saved_count = count_nuisances(fit.priors.structure) - count_nuisances(other.priors.structure)
    log_odds = saved_count * np.log(1 / PRIORS.effect_probability - 1) - np.log(len(names))
    log_odds += _compute_comparable_evidence(other, fit) - _compute_comparable_evidence(fit, other)
    min_log_odds = -MODEL_CHECKS.evidence_margin if saved_count > 0 else MODEL_CHECKS.evidence_margin
    # A perturbation that vanishes once it is fitted only stood in for a step that the fit had yet to take.
    if (size is not None and abs(size) < MODEL_CHECKS.min_perturbation) or log_odds < min_log_odds:
        return None
    is_adequate = _is_adequate(other)
    is_identified = is_adequate and (size is None or _is_identified(other, name))
    return AlternativeModel(name, log_odds, is_adequate, is_identified, size)


def _compute_comparable_evidence(fit: Fit, other: Fit) -> float:
    """Under the best of both fits' priors, since their sampling error can exceed the difference in evidence."""
    if fit.discretization.layout != other.discretization.layout:
        return replace(fit, priors=replace(fit.priors, segments=fit.default_priors.segments)).log_evidence
    choices = product((fit.priors.segments, other.priors.segments), (fit.priors.functions, other.priors.functions))
    return max(replace(fit, priors=replace(fit.priors, segments=s, functions=f)).log_evidence for s, f in choices)
