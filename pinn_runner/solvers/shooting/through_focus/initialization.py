"""The search for the basin of attraction, on binned frames and by the residuals of the moduli.

One start adds the planes outward from the sharpest. That cannot create a vortex or a nodal line, so further starts fit
a sum of several incoherent modes, whose loss has few local minima (Burer and Monteiro, 2003), and then penalize all
modes but the strongest.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.through_focus.frame_parameters import (
    build_frame_projectors,
    compute_dispersion_matrix,
)
from pinn_runner.solvers.shooting.through_focus.model import (
    BACKGROUND,
    LOG_GAIN,
    SHIFTS,
    FocusParameters,
    ThroughFocusModel,
)
from pinn_runner.solvers.shooting.through_focus.objective import Objective, minimize_objective
from pinn_runner.solvers.shooting.through_focus.options import INITIALIZATION, OPTIMIZATION
from pinn_runner.solvers.shooting.through_focus.stack_statistics import StackStatistics


def build_modulus_objective(model: ThroughFocusModel, statistics: StackStatistics, allows_trend: bool) -> Objective:
    data, binning = statistics.data, model.binning
    precision = model.distances.new_tensor(_compute_modulus_precision(data))
    weights = avg_pool2d(precision, binning).sqrt()
    precision += 1e-12  # a bin without a usable pixel keeps the mean of its filled values
    weighted = precision * precision.new_tensor(data.shots[0].filled_values)
    offsets = INITIALIZATION.modulus_offset * data.noise_floor / binning - statistics.backgrounds
    return Objective(
        model,
        avg_pool2d(weighted, binning) / avg_pool2d(precision, binning),
        weights,
        build_frame_projectors(model, statistics.initial_background_kind, allows_trend),
        precision.new_tensor(offsets + 10 * OPTIMIZATION.min_intensity)[:, None, None],
    )


def _compute_modulus_precision(data: PreprocessedProblem) -> np.ndarray:
    """The inverse variance of each sample's modulus, with a mean of 1 over the usable samples and 0 elsewhere.

    A stated sigma of the intensity I gives √I the standard error √(I + sigma) - √I. Otherwise all are equal.
    """
    (shot,) = data.shots
    if data.problem.dataset.sigma is None:
        return shot.is_usable
    intensity = shot.filled_values.clip(0)
    sigma = 1 / (np.where(shot.is_usable, shot.frames.weight, 1) * data.weight_scale * data.peak)
    precision = shot.is_usable * ((np.sqrt(intensity + sigma) + np.sqrt(intensity)) / sigma) ** 2
    return precision / precision[shot.is_usable].mean()


def search_field(model: ThroughFocusModel, statistics: StackStatistics, budget: IterationBudget) -> FocusParameters:
    """The best of all starts. Its shifts may have a trend."""
    objective = build_modulus_objective(model, statistics, allows_trend=True)
    guess = _create_initial_guess(objective, statistics)
    candidates = [_fit_outward(objective, guess, statistics, budget)]
    misfits, rng = [_compute_misfit(objective, candidates[0])], np.random.default_rng(0)
    for _ in range(INITIALIZATION.max_start_count if statistics.is_beam else 0):
        candidates.append(_fit_from_incoherent_modes(objective, guess, rng, budget))
        misfits.append(_compute_misfit(objective, candidates[-1]))
        lowest, second_lowest = np.sort(misfits)[:2]
        if second_lowest < INITIALIZATION.same_minimum_ratio * lowest:
            break
    return candidates[np.argsort(misfits)[0]]


def _compute_misfit(objective: Objective, parameters: FocusParameters) -> float:
    predicted = objective.model.predict_intensities(parameters)
    model, observed = (objective.transform_intensities(each)[0] for each in (predicted, objective.observed))
    return float(torch.dist(model, observed))


def _create_initial_guess(objective: Objective, statistics: StackStatistics) -> FocusParameters:
    """The sharpest plane, with a uniform phase on a bright field."""
    model, scales = objective.model, objective.model.scales
    frames = objective.observed.new_zeros(len(objective.observed), 4)
    frames[:, SHIFTS] = frames.new_tensor(statistics.shifts / model.binning)
    frames[:, BACKGROUND] = frames.new_tensor(statistics.backgrounds)
    signal = objective.observed - frames[:, BACKGROUND, None, None]
    if scales.data.instrument.frame_gain is not False:
        powers = signal.mean((1, 2)).clamp(min=1e-6)
        frames[:, LOG_GAIN] = (powers / powers[model.reference_plane]).log()
    plane = signal[model.reference_plane].clamp(min=0).sqrt()
    border = float(torch.cat([*plane[[0, -1]], *plane.T[[0, -1]]]).median())
    field = plane.new_full([1, *(axis.point_count for axis in model.grid)], border)
    field[0, : model.shape[0], : model.shape[1]] = plane
    coefficients = plane.new_tensor([guess / scales.units[name] for name, guess in scales.initial_guesses.items()])
    phase = _estimate_wavefront(model, statistics, coefficients) if statistics.is_beam else 0.0
    return FocusParameters(field * torch.exp(1j * field.new_tensor(phase)), frames, coefficients)


def _estimate_wavefront(model: ThroughFocusModel, statistics: StackStatistics, coefficients: Tensor) -> np.ndarray:
    """The phase ½ xᵀCx under which the second moments M grow as observed: dM/dz = HCM + MCH, with H = ∂²ω/∂k∂k."""
    distances, plane = model.distances.double().cpu().numpy(), model.reference_plane
    z_range = np.ptp(distances) or 1.0
    basis = np.vander(distances / z_range, min(len(distances), 3), increasing=True)
    moments = statistics.covariances / model.binning**2
    growth = np.linalg.lstsq(basis, moments.reshape(-1, 4))[0][1:2].sum(0) / z_range
    dispersion = compute_dispersion_matrix(model, coefficients)
    operator = np.kron(dispersion, moments[plane]) + np.kron(moments[plane], dispersion)
    curvature = np.linalg.lstsq(operator, growth)[0].reshape(2, 2)
    counts = np.array([axis.point_count for axis in model.grid])
    center = (statistics.centroids[plane] + 0.5) / model.binning - 0.5
    offsets = (np.moveaxis(np.indices(counts.tolist()), 0, -1) - center + counts / 2) % counts - counts / 2
    return np.sum(offsets @ curvature * offsets, -1) / 2


def _fit_outward(
    objective: Objective, parameters: FocusParameters, statistics: StackStatistics, budget: IterationBudget
) -> FocusParameters:
    planes, count = objective.model.distances.abs().argsort(stable=True).cpu().numpy(), 1
    while count < len(planes):
        added = planes[count : count + max(2, count // 3)]
        if count > 1 and not statistics.is_beam and statistics.data.instrument.frame_shift is not False:
            parameters = _register_planes(objective, parameters, added)
        count += len(added)
        subset = replace(objective, planes=planes[:count])
        parameters = minimize_objective("planes", subset, parameters, OPTIMIZATION.rough, budget).parameters
    return parameters


def _register_planes(objective: Objective, parameters: FocusParameters, planes: np.ndarray) -> FocusParameters:
    """Give `planes` the whole-pixel shifts at which they correlate best with their predictions."""
    shape, frames = objective.model.shape, parameters.frames.clone()
    stacks = objective.observed[planes], objective.model.predict_intensities(parameters, planes)
    observed, predicted = (torch.fft.fft2(stack - stack.mean((1, 2), keepdim=True)) for stack in stacks)
    peaks = torch.unravel_index(torch.fft.ifft2(observed * predicted.conj()).real.flatten(1).argmax(1), shape)
    for column, (peak, count) in enumerate(zip(peaks, shape, strict=True), SHIFTS.start):
        frames[planes, column] += (peak + count // 2) % count - count // 2
    return parameters._replace(frames=frames)


def _fit_from_incoherent_modes(
    objective: Objective, guess: FocusParameters, rng: np.random.Generator, budget: IterationBudget
) -> FocusParameters:
    parameters = guess._replace(field=_draw_modes(guess.field[0], rng))
    is_minor = (torch.arange(len(parameters.field)) > 0).to(objective.weights)[:, None, None]
    for penalty in INITIALIZATION.mode_penalties:
        penalized = replace(
            objective, prior_precision=penalty * len(objective.observed) * is_minor, fits_coefficients=False
        )
        parameters = minimize_objective("modes", penalized, parameters, INITIALIZATION.relaxation, budget).parameters
        rows = parameters.field.flatten(1)
        rotation = torch.linalg.eigh(rows @ rows.mH).eigenvectors.flip(1).mH
        parameters = parameters._replace(field=(rotation @ rows).view_as(parameters.field))
    coherent = parameters._replace(field=parameters.field[:1])
    return minimize_objective("planes", objective, coherent, OPTIMIZATION.rough, budget).parameters


def _draw_modes(field: Tensor, rng: np.random.Generator) -> Tensor:
    """`field` times random speckle with the spectrum of its modulus. The modes' intensities sum to its intensity."""
    shape = INITIALIZATION.mode_count, *field.shape
    noise = field.new_tensor(rng.normal(size=shape) + 1j * rng.normal(size=shape))
    speckle = torch.fft.ifft2(noise * torch.fft.fft2(field.abs()).abs())
    return field * speckle / torch.linalg.vector_norm(speckle, dim=0).clamp(min=1e-20)
