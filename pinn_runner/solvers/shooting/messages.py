"""The solver's warnings and notes. Each is a pure function of results."""

import numpy as np

from pinn_runner.equations.formula import collect_names
from pinn_runner.inference.posterior import FIXED_PRIOR_STD
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.observations.imaging import GAIN, OFFSET, PHASE
from pinn_runner.solvers.shooting.alternative_models import CONJUGATED_DATA, AlternativeModel
from pinn_runner.solvers.shooting.discretization import BACKGROUND_LEVEL, BLUR_VARIANCE, SMOOTH_BACKGROUND
from pinn_runner.solvers.shooting.empirical_bayes import BayesianFit
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.instrument_effects import list_optional_effects
from pinn_runner.solvers.shooting.options import MODEL_CHECKS
from pinn_runner.solvers.shooting.perturbations import DISPERSION_PERTURBATION
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import DIFFUSE, FIXED
from pinn_runner.solvers.shooting.scales import WaveScales

MODEL_ERROR_WARNING = "the equation does not explain the data"
NOT_CONVERGED_WARNING = (
    "the fit had not converged when it reached its limit on the rounds of empirical Bayes, so the result may be "
    "further from the truth than its standard errors"
)
UNIDENTIFIED_TERM_ADVICE = "A term may be missing or wrong, and these data cannot tell which"
ARBITRARY_PHASE_NOTE = "an intensity does not show u's overall phase, so that is arbitrary in field.npz"
_EFFECTS = {
    BLUR_VARIANCE: "a blur",
    BACKGROUND_LEVEL: "a constant background",
    SMOOTH_BACKGROUND: "a smooth background",
    AMPLITUDE: "a scale other than 1, or equally a nonlinear term of another strength",
}


def check_conjugate_ambiguity(scales: WaveScales) -> list[str]:
    """conj(u) has the same intensity as u, and solves the equation too if the sign of every term is unknown."""
    equation, names = scales.data.equation, [collect_names(term) for term in scales.splitting.terms]
    has_dispersion = bool(set().union(*names) & equation.derivatives.keys() - set(equation.fields))
    is_every_sign_unknown = all(term & {*equation.function_names, *equation.unknown_coefficients} for term in names)
    if not (scales.data.operator.is_conjugation_invariant and has_dispersion and is_every_sign_unknown):
        return []
    return [
        "two solutions fit equally well: conj(u) has the same intensity, with the opposite sign of the dispersion, the "
        "potential's real part and the Kerr term. The initial guess selected one; fix a coefficient to resolve it"
    ]


def check_aliasing(scales: WaveScales, name: str, mean: float) -> list[str]:
    """Between evenly spaced frames, a constant in a function's real part that advances the phase by 2π is invisible."""
    intervals = np.concatenate([np.diff(segment.frames.times) for segment in scales.data.segments])
    period = 2 * np.pi / intervals.min() * scales.units[name] / scales.rate
    is_commensurate = np.abs(np.sin(np.pi * intervals / intervals.min())).max() <= 0.03
    if not is_commensurate or 2 * np.pi * abs(mean) < MODEL_CHECKS.max_phase_advance * period:
        return []
    return [
        f"the frames are too far apart to unwrap the phase between them: Re {name} is known only up to a multiple "
        f"of {period:.4g}. Add a frame at an uneven distance"
    ]


def build_warnings(result: BayesianFit, alternatives: list[AlternativeModel]) -> list[str]:
    """Only those of the first kind that applies: a wrong equation would cause the others too."""
    warnings = build_fit_warnings(result.fit, alternatives) or _check_instrument_effects(result.fit)
    return warnings or ([] if result.is_converged else [NOT_CONVERGED_WARNING])


def describe_divergence(data: PreprocessedProblem) -> str:
    remedy = "Give initial guesses in equation.coefficients, or fit" if data.equation.unknown_coefficients else "Fit"
    return (
        "the fit diverged from both of its starts, to waves too unstable for a standard error. "
        f"{_list_causes(data)}. {remedy} a shorter record with data.crop"
    )


def build_fit_warnings(fit: Fit, alternatives: list[AlternativeModel]) -> list[str]:
    """`alternatives` explain the data at least as well. They are named only if the data identify them."""
    scales = fit.discretization.scales
    diagnostics, warnings = fit.diagnostics, check_conjugate_ambiguity(scales)
    adequate = [model for model in alternatives if model.is_adequate]
    if not adequate:
        advice = _list_causes(scales.data)
    elif all(model.is_identified for model in adequate):
        advice = ". Alternatively: ".join(_describe_alternative(model, scales) for model in adequate)
    else:
        advice = UNIDENTIFIED_TERM_ADVICE
    if diagnostics.model_error or any(model.log_odds > 0 for model in alternatives):
        evidence = f", and {diagnostics.model_error}" if diagnostics.model_error else ""
        warnings.append(
            f"{MODEL_ERROR_WARNING}: the fit misses them by {diagnostics.relative_rms:.1%}{evidence}. {advice}"
        )
    elif alternatives:
        warnings.append(
            f"another equation explains the data as well as the instrument effects that were found. {advice}"
        )
    elif diagnostics.relative_rms > MODEL_CHECKS.max_relative_residual:
        warnings.append("the fit explains almost nothing of the samples: they are noise, or too sparse for the wave")
    if fit.reference.error > 1:
        warnings.append("the integration error stays above the noise at the finest step: the wave may be unstable")
    return warnings


def _check_instrument_effects(fit: Fit) -> list[str]:
    """Whether a selected effect, rather than the data, decides the result."""
    discretization, released, warnings = fit.discretization, fit.priors.structure.released, []

    def compute_variances(stds: dict[str, float]) -> np.ndarray:
        precision = fit.priors.replace_structure(released=released | stds).shared_precision
        return fit.shared_likelihood.add_prior(precision).compute_moments()[1].diagonal()

    if SMOOTH_BACKGROUND in released:
        fractions = 1 - compute_variances({SMOOTH_BACKGROUND: FIXED_PRIOR_STD}) / compute_variances({})
        warnings += [
            f"these data cannot tell {name} apart from the smooth background that was found, so it may be further from "
            "the truth than its standard error. Record the background without the wave, and subtract it"
            for name in discretization.scales.initial_guesses
            if fractions[discretization.layout[name].start] > MODEL_CHECKS.max_background_variance_fraction
        ]
    if AMPLITUDE in released and AMPLITUDE in list_optional_effects(discretization):
        variance = compute_variances({})[discretization.layout[AMPLITUDE].start]
        if variance > MODEL_CHECKS.max_log_amplitude_std**2:
            warnings.append(
                "the data show no nonlinear term, so the scale of u is arbitrary: remove the term from the residual, "
                "or state measurement.scale"
            )
    return warnings


def _list_causes(data: PreprocessedProblem) -> str:
    symmetry = ", or the assumed PT symmetry" if any(f.is_pt_symmetric for f in data.equation.functions) else ""
    cause = f"term may be missing or wrong{symmetry}"
    if np.median(np.abs(np.concatenate([s.overlaps for s in data.segments]))) < MODEL_CHECKS.dense_frame_overlap:
        return f"The frames are so far apart that the fit may be in a local minimum, or a {cause}"
    return f"A {cause}"


def _describe_alternative(model: AlternativeModel, scales: WaveScales) -> str:
    axes, u = scales.data.equation.axes, scales.splitting.field
    if model.name == CONJUGATED_DATA:
        return "The opposite sign convention fits: replace I by -I in the residual"
    if model.size is None:  # the only other change to the data
        return f"The data fit with {' and '.join(axes)} exchanged: check data.axes"
    if model.name == DISPERSION_PERTURBATION:
        return (
            f"A dispersion {1 + model.size:.3g} times as large fits: check its coefficient, and the units of the axes"
        )
    term, coefficient = scales.added_terms[model.name], model.size * scales.units[model.name]
    return f"Adding {coefficient:.3g}*{term.text} to I*{u}_{axes[-1]} fits: check {term.advice}"


def describe_instrument(fit: Fit) -> list[str]:
    """Notes on the frame parameters, the noise and the outliers that the fit has found."""
    equation, noise, findings = fit.discretization.data.equation, fit.likelihood.noise[0], []
    names = "phase", "gain", "background", *(f"shift along {axis}" for axis in equation.transverse_axes)
    selected = list_optional_effects(fit.discretization)
    stds = fit.discretization.get_frame_parameters(fit.estimate.parameters, 0).std(1)
    for kind, (name, prior, std) in enumerate(zip(names, fit.priors.structure.frames, stds, strict=True)):
        if prior != FIXED:
            size = {PHASE: f"{std:.2g} rad", GAIN: f"{std:.2%}", OFFSET: f"{std:.2%} of the peak"}.get(
                kind, f"{std:.2g} pixels"
            )
            details = f" ({size}, drifting)" if prior.is_random_walk else f" ({size})"
            findings.append(f"each frame has its own {name}{'' if prior == DIFFUSE else details}")
    findings += [text for name, text in _EFFECTS.items() if name in fit.priors.structure.released and name in selected]
    correlations = zip((equation.axes[-1], *equation.transverse_axes), noise.correlations, strict=True)
    if along := [f"{lags[1]:.2f} along {axis}" for axis, lags in correlations if lags is not None]:
        findings.append(f"the noise is correlated between neighbors ({', '.join(along)})")
    if noise.variance_function:
        findings.append("the noise grows with the signal")
    if count := sum(map(np.count_nonzero, fit.outlier_masks)):
        findings.append("1 outlier excluded" if count == 1 else f"{count} outliers excluded")
    notes = [f"found and modelled: {'; '.join(findings)}"] if findings else []
    return [*notes, ARBITRARY_PHASE_NOTE] if fit.discretization.data.operator.is_phase_invariant else notes
