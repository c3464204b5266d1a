"""The columns of metrics.csv that the solver measures itself, without the truth."""

import numpy as np

from pinn_runner.inference.posterior import Posterior
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.solvers.shooting.discretization import BACKGROUND_LEVEL, BLUR_VARIANCE
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.options import ERROR_FLOOR


def compute_losses(fit: Fit) -> dict[str, float]:
    """Per sample."""
    evaluation, count = fit.linearization.evaluation, sum(map(np.count_nonzero, fit.masks))
    data, prior = evaluation.chi2 / count, float(np.sum(fit.priors.whiten(evaluation.parameters) ** 2)) / count
    return {"data": data, "prior": prior, "total": data + prior}


def compute_fit_statistics(fit: Fit) -> dict[str, float | str]:
    data, noise, diagnostics = fit.discretization.data, fit.likelihood.noise, fit.diagnostics
    parts, count = data.operator.part_count, sum(map(np.count_nonzero, fit.masks))
    # Under a white-noise model that is estimated from the residual, χ² would be one whatever the fit.
    chi2 = diagnostics.white_noise_ratio**2
    if not diagnostics.model_error and any(model.is_correlated for model in noise):
        chi2 = fit.linearization.evaluation.chi2 / (parts * count - sum(fit.normal_equations.compute_effective_dofs()))
    return {
        "noise_estimate": data.peak * max(diagnostics.rms / parts**0.5, ERROR_FLOOR),
        "noise_estimate_kind": "none"
        if noise[0].level <= ERROR_FLOOR
        else "growing"
        if noise[0].variance_function
        else "additive",
        "propagation_rel_l2": diagnostics.relative_rms,
        "chi2_reduced": float(chi2),
        "log_evidence": fit.log_evidence,
        "outliers": int(sum(map(np.count_nonzero, fit.outlier_masks))),
    }


def estimate_instrument(fit: Fit, posterior: Posterior) -> dict[str, float]:
    """Those of the blur, the background and the scale that were fitted, with their standard errors."""
    data, released = fit.discretization.data, fit.priors.structure.released
    estimates: dict[str, np.ndarray] = {}
    mean, std = (fit.discretization.shared_layout.split(vector) for vector in (posterior.mean, posterior.std))
    if BLUR_VARIANCE in released:
        low, blur, high = data.pixel_sizes[0] * np.sqrt((mean[BLUR_VARIANCE] + std[BLUR_VARIANCE] * [-1, 0, 1]).clip(0))
        estimates |= {"blur": blur, "blur_std": (high - low) / 2}
    if BACKGROUND_LEVEL in released:
        # A nonnegative signal that is fitted to noise is biased upward, which lowers the background by as much.
        background = fit.estimate.parameters[fit.discretization.layout[BACKGROUND_LEVEL]]
        signal = np.concatenate(fit.predictions, axis=None).real - background
        weak = signal[signal < min(model.level for model in fit.likelihood.noise)]
        error = np.hypot(std[BACKGROUND_LEVEL], weak.mean() if data.operator.is_nonnegative and weak.size else 0.0)
        estimates |= {"background": data.peak * mean[BACKGROUND_LEVEL], "background_std": data.peak * error}
    if AMPLITUDE in released:
        scale = data.peak / (fit.discretization.scales.amplitude * np.exp(mean[AMPLITUDE])) ** data.operator.degree
        estimates |= {"scale": scale, "scale_std": data.operator.degree * scale * std[AMPLITUDE]}
    return {name: value.item() for name, value in estimates.items()}


def compute_held_out_error(fit: Fit, validation_indices: np.ndarray) -> tuple[float, float]:
    """The relative ℓ2 error at the dataset's samples `validation_indices`, outliers excluded, and `Solution.optimism`.

    A sample that is replaced by its own prediction has no influence on the fit. So the residuals e of a fit without
    the validation samples solve e = r + J N⁻¹ Jᵀ Σ⁻¹ e on those samples, where r holds the final fit's residuals and
    N is its normal matrix. Fixed-point iteration converges at the rate of the samples' leverage.
    """
    data, evaluation, difference_step = fit.discretization.data, fit.linearization.evaluation, 1e-3
    is_used, residuals = np.concatenate(fit.masks, axis=None), np.concatenate(evaluation.residuals, axis=None)
    is_held_out = is_used & np.isin(np.arange(is_used.size), data.cell_indices[validation_indices])
    errors, boundaries = residuals * is_held_out, np.cumsum([mask.size for mask in fit.masks])[:-1]
    for _ in range(10):
        segments = zip(fit.likelihood.noise, np.split(errors, boundaries), strict=True)
        whitened = [noise.whiten(values.reshape(noise.weight.shape)) for noise, values in segments]
        gradient = fit.likelihood.compute_gradient(evaluation._replace(whitened=whitened), fit.linearization.tangents)
        perturbed = fit.likelihood.evaluate(
            evaluation.parameters + difference_step * fit.normal_equations.solve(gradient)
        )
        response = (np.concatenate(perturbed.residuals, axis=None) - residuals) / difference_step
        previous, errors = errors, (residuals + response) * is_held_out
        if np.linalg.norm(errors - previous) <= 0.02 * np.linalg.norm(errors):  # the norm is then right to second order
            break
    observed = np.concatenate([segment.frames.values for segment in data.segments], axis=None)[is_held_out]
    if not observed.any():
        return np.nan, 0.0
    optimism = data.peak**2 * np.mean((np.abs(errors) ** 2 - np.abs(residuals) ** 2)[is_held_out])
    return float(np.linalg.norm(errors) / np.linalg.norm(observed)), float(optimism)
