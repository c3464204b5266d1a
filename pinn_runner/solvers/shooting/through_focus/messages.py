"""The warnings and notes of a through-focus fit. Each is a pure function of results."""

import numpy as np

from pinn_runner.solvers.shooting.messages import ARBITRARY_PHASE_NOTE, check_conjugate_ambiguity
from pinn_runner.solvers.shooting.through_focus.checks import HeldOutError
from pinn_runner.solvers.shooting.through_focus.fit import StackFit, to_array
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background, compute_drift
from pinn_runner.solvers.shooting.through_focus.model import LOG_GAIN, SHIFTS
from pinn_runner.solvers.shooting.through_focus.options import CHECKS, OPTIMIZATION


def find_model_error(fit: StackFit) -> str | None:
    """Why the residual is not noise.

    The shared diagnostics pass a smooth residual that changes between similar frames. Planes on a bright field or
    near a focus are similar without the model's error being so, which needs the last two criteria.
    """
    if not fit.exceeds_noise or fit.smooth_misfit < CHECKS.negligible_misfit:
        return None
    if reason := fit.diagnostics.model_error:
        return reason
    if fit.has_localized_misfit:
        return "the residual exceeds the noise in parts of the frames"
    return "the residual is smooth and large" if fit.smooth_misfit > CHECKS.large_misfit else None


def build_warnings(fit: StackFit, held_out: HeldOutError) -> list[str]:
    warnings, held_out_misfit = check_conjugate_ambiguity(fit.model.scales), held_out.rms / fit.contrast
    if len(fit.frames.times) < CHECKS.min_plane_count:
        warnings.append(
            f"the planes do not determine the field: fewer than {CHECKS.min_plane_count} have no more samples than it "
            "has unknowns, so its phase cannot be checked. Add planes"
        )
    elif reason := find_model_error(fit):
        warnings.append(
            f"the field does not explain the planes to within their noise: {reason} (chi2_reduced is "
            f"{fit.chi2_reduced:.3g}). It misses them by {fit.diagnostics.rms / fit.contrast:.1%} of their contrast, "
            f"and held-out ones by {held_out_misfit:.1%}; its phase may be wrong by more. Check the dispersion, the "
            "spacing, the planes' positions and the background. Blur, partial coherence or wide angles do this too"
        )
    elif held_out_misfit > CHECKS.max_predicted_misfit:
        warnings.append("the fit predicts almost nothing of the held-out planes: their contrast is noise")
    elif not fit.is_converged:
        warnings.append(
            f"the fit had not converged at its limit of {OPTIMIZATION.final.max_iterations} L-BFGS iterations"
        )
    elif held_out.noise_ratio > CHECKS.max_held_out_ratio and held_out_misfit > CHECKS.max_held_out_misfit:
        warnings.append(
            f"the planes do not determine the field: a fit without some of the samples misses those by "
            f"{held_out_misfit:.0%} of the contrast, or {held_out.noise_ratio:.2g} times the residual. Add planes"
        )
    if fit.is_mirror_ambiguous:
        warnings.append(
            "the handedness of the field cannot be known: its mirror image, in which each vortex has the opposite "
            "charge, fits the planes equally well. Record a stack through a cylindrical lens to tell them apart"
        )
    return warnings


def build_notes(fit: StackFit) -> list[str]:
    data, frames = fit.data, to_array(fit.parameters.frames)
    notes = [
        "the field is fitted pixel by pixel, without standard errors. It leaves "
        f"{fit.diagnostics.rms / fit.contrast:.0%} of the planes' contrast unexplained; their brightness varies by "
        f"{frames[:, LOG_GAIN].std():.1%}, and they shift by {np.hypot(*frames[:, SHIFTS].std(0)):.2g} pixels",
        ARBITRARY_PHASE_NOTE,
    ]
    if np.hypot(*(drift := compute_drift(fit.model, fit.parameters))) > CHECKS.min_reported_drift:
        *axes, z = data.equation.axes
        slopes = zip(axes, drift * data.pixel_sizes / np.ptp(fit.frames.times), strict=True)
        notes.append(
            f"the images move with {z} ({', '.join(f'd{axis}/d{z} = {slope:.3g}' for axis, slope in slopes)}), which "
            f"is reported as a tilt of the field. A camera that shifts in proportion to {z} gives the same images"
        )
    levels = data.to_recorded_units(fit.backgrounds)
    if fit.background_kind is Background.CONSTANT:
        notes.append(f"a background of {levels.mean():.4g} is fitted")
    elif fit.background_kind is Background.PER_FRAME:
        notes.append(f"each plane has its own background, from {levels.min():.4g} to {levels.max():.4g}")
    if fit.pattern.std():
        notes.append(
            f"a pattern of {fit.pattern.std():.1%} stays the same in every plane, as fringes that survive the flat "
            "field do: the camera sees |u|² times reference.npz's fixed_pattern"
            + (". Part of it may be the model's error" if find_model_error(fit) else "")
        )
    return notes
