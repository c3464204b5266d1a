"""Checks of a through-focus fit: the significance of its backgrounds, its mirror image, and held-out planes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from pinn_runner.inference.validation import split_dataset
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.through_focus.fit import StackFit
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background, compute_mean_wavevector
from pinn_runner.solvers.shooting.through_focus.model import BACKGROUND
from pinn_runner.solvers.shooting.through_focus.options import CHECKS


def estimate_background_errors(fit: StackFit) -> np.ndarray:
    """The standard error of each plane's background, were the field known."""
    return fit.white_noise.level / np.sqrt(np.sum(fit.white_noise.weight**2, (1, 2)).clip(1e-300))


def simplify_backgrounds(fit: StackFit) -> StackFit:
    """Replace a beam's backgrounds for each frame by a constant or by none, if they do not differ significantly."""
    levels, errors, frames = fit.backgrounds.ravel(), estimate_background_errors(fit), fit.parameters.frames.clone()
    mean = np.average(levels, weights=errors**-2.0)
    bias = CHECKS.background_bias * (fit.white_noise.level + np.quantile(fit.signal, 0.1))
    if np.any(np.abs(levels - mean) > CHECKS.z_score * errors + bias):
        return fit
    is_significant = abs(mean) > CHECKS.z_score * np.sum(errors**-2.0) ** -0.5 + bias
    frames[:, BACKGROUND] = mean if is_significant else 0.0
    kind = Background.CONSTANT if is_significant else Background.FIXED
    return replace(fit, parameters=fit.parameters._replace(frames=frames), background_kind=kind)


def _compute_chi2_tolerance(fit: StackFit) -> float:
    """By how much the χ² of an equally good fit can differ.

    Each absorbs a χ² with the variance 2 × `effective_dof` from the noise. Priors that were adapted to that noise in
    many refits absorb more than new ones: up to 1.2 × `effective_dof` on 13 simulated round vortices.
    """
    dof = max(fit.effective_dof, 1.0)
    return CHECKS.prior_adaptation * dof + CHECKS.z_score * 2 * dof**0.5


def compare_mirror_image(fit: StackFit, budget: IterationBudget) -> StackFit:
    """The better of `fit` and its mirror image, with `is_mirror_ambiguous` if they differ but fit equally well."""
    mirrored = replace(fit, parameters=fit.parameters._replace(field=_reflect_field(fit)))
    misfit = np.sqrt(np.mean((mirrored.signal - fit.signal) ** 2)) / fit.contrast
    if misfit > CHECKS.max_mirror_misfit or _is_same_field(fit, mirrored):
        return fit
    mirrored = mirrored.refit("mirror image", budget, mirrored.build_objective(noise_source=fit))
    difference = fit.compute_chi2(mirrored.residual) - fit.compute_chi2(fit.residual)
    if abs(difference) < _compute_chi2_tolerance(fit):
        return replace(fit, is_mirror_ambiguous=not _is_same_field(fit, mirrored))
    return mirrored if difference < 0 else fit


def _is_same_field(fit: StackFit, other: StackFit) -> bool:
    first, second = fit.parameters.field.flatten(), other.parameters.field.flatten()
    return bool(torch.vdot(first, second).abs() > CHECKS.max_mirror_overlap * first.norm() * second.norm())


def _reflect_field(fit: StackFit) -> torch.Tensor:
    """About a principal axis of the beam, which is the axis of any mirror symmetry of its images. The tilt stays."""
    model, field = fit.model, fit.parameters.field[0].cpu().numpy()
    shape, spacings = np.array(field.shape)[:, None], np.array([[axis.spacing] for axis in model.grid])
    indices, power = np.indices(field.shape).reshape(2, -1), np.abs(field.ravel()) ** 4
    center = np.angle(np.exp(2j * np.pi * indices / shape) @ power)[:, None] * shape / (2 * np.pi)
    offsets = (indices - center + shape / 2) % shape - shape / 2
    normal = np.linalg.eigh((spacings * offsets * power) @ (spacings * offsets).T).eigenvectors[:, 0]
    reflected = offsets - 2 * np.outer(normal, normal @ (spacings * offsets)) / spacings
    values = ndimage.map_coordinates(field, center + reflected, mode="grid-wrap")
    ramp = np.exp(1j * compute_mean_wavevector(model, fit.parameters.field[0]) @ (offsets - reflected))
    return fit.parameters.field.new_tensor((values * ramp).reshape(1, *field.shape))


class HeldOutError(NamedTuple):
    relative_l2: float
    rms: float
    noise_ratio: float  # of the weighted rms to that of the same samples in the fit with all planes


def compute_held_out_error(fit: StackFit, budget: IterationBudget) -> HeldOutError:
    """Refit the field without every fifth plane, or without a tenth of the samples if there are under four planes.

    The planes keep their gains, shifts and backgrounds, without which they could not be compared with the field.
    """
    data, is_used = fit.data, fit.noise.is_used
    is_held_out = np.zeros_like(is_used)
    is_held_out.flat[data.cell_indices[split_dataset(data.problem.dataset, 0, by_frame=True).validation_indices]] = True
    is_held_out &= is_used
    objective, is_trained = fit.build_objective(is_held_out), data.shots[0].is_inlier & ~is_held_out
    other = fit.refit("held-out planes", budget, replace(objective, frame_projectors=0 * objective.frame_projectors))
    errors = (other.estimate_pattern(is_trained) * other.signal + other.backgrounds - fit.frames.values) * is_held_out
    norm = np.linalg.norm(errors)
    return HeldOutError(
        float(norm / max(np.linalg.norm(fit.frames.values[is_held_out]), 1e-300)),
        float(norm / np.sqrt(is_held_out.sum())),
        (fit.compute_chi2(errors) / max(fit.compute_chi2(fit.residual * is_held_out), 1.0)) ** 0.5,
    )
