"""Adaptive refinement: the discretization is refined wherever its finest detail stands above the noise."""

from dataclasses import replace

import numpy as np

from pinn_runner.inference.diagnostics import compute_masked_rms
from pinn_runner.inference.likelihood import compute_cholesky, solve_lower
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.solvers.shooting.continuation import fit_under_white_noise
from pinn_runner.solvers.shooting.estimate import Estimate
from pinn_runner.solvers.shooting.fit import Fit
from pinn_runner.solvers.shooting.frame_parameters import unwrap_phases
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.options import RESOLUTION
from pinn_runner.solvers.shooting.resolution import Resolution, Spacings


def linearize_fit(estimate: Estimate) -> Fit:
    """At full resolution, under the default priors."""
    if estimate.discretization.resolution.is_coarse:
        estimate = estimate.adapt_resolution(Resolution.from_scales(estimate.discretization.scales).limit_size())
    return Fit.from_parameters(estimate.create_default_priors(), unwrap_phases(estimate))


def refine_until_converged(fit: Fit, budget: IterationBudget) -> Fit:
    for _ in range(RESOLUTION.max_refinements):
        if budget.is_exhausted or (resolution := select_finer_resolution(fit)) is None:
            break
        fit = linearize_fit(fit_under_white_noise(fit.estimate.adapt_resolution(resolution), fit.masks, budget))
    return fit


def refine_resolution(
    old: Resolution, field: np.ndarray | bool, functions: np.ndarray | bool, initial: np.ndarray | bool
) -> Resolution:
    """Finer along the axes that each flag selects, as far as the pixel size and the limit on the parameters allow."""
    pixels = np.array(old.scales.data.pixel_sizes)

    def refine_spacings(spacings: Spacings, is_selected: np.ndarray | bool, finest: np.ndarray) -> Spacings:
        finer = np.maximum(np.divide(spacings, RESOLUTION.refinement_factor), finest)
        return tuple(np.where(is_selected & (spacings > 1.1 * finest), finer, spacings).tolist())

    field_only = replace(old, field_spacings=refine_spacings(old.field_spacings, field, pixels / 2))
    function_spacings = refine_spacings(old.function_spacings, functions, pixels / 1.5)
    initial_spacings = refine_spacings(old.initial_spacings, initial, pixels)
    # The field's grid has to resolve the nodes.
    nodes = np.minimum(initial_spacings, function_spacings) if old.scales.data.equation.functions else initial_spacings
    spacings = tuple(np.minimum(field_only.field_spacings, nodes).tolist())
    new = replace(old, field_spacings=spacings, function_spacings=function_spacings, initial_spacings=initial_spacings)
    return field_only if new.parameter_count > RESOLUTION.max_parameter_count else new


def select_finer_resolution(fit: Fit) -> Resolution | None:
    discretization, old = fit.discretization, fit.discretization.resolution
    offset, axes = discretization.shared_layout.size, range(len(discretization.grid))
    functions, initial = np.zeros((2, len(axes)), bool)
    for index, precision in enumerate(fit.priors.segment_precisions):
        likelihood = fit.normal_equations.compute_segment_likelihood(index).add_prior(precision, slice(offset, None))
        moments, block = likelihood.compute_moments(), slice(offset, offset + 2 * discretization.initial_nodes.size)
        negligible = RESOLUTION.negligible_chi2 * fit.masks[index].size
        initial |= [
            _is_spline_underresolved(discretization.initial_nodes, axis, moments, block, negligible) for axis in axes
        ]
        for function in discretization.functions if index == 0 else ():
            block = discretization.layout[function.name]
            functions |= [
                _is_spline_underresolved(discretization.function_nodes, axis, moments, block) for axis in axes
            ]
    new = refine_resolution(old, np.array([_is_field_underresolved(fit, axis) for axis in axes]), functions, initial)
    if new != old:
        return new
    defect, signal = (
        compute_masked_rms(arrays, fit.masks) for arrays in (fit.likelihood.defects or [], fit.reference.samples)
    )
    return replace(old, step_factor=old.step_factor / 2) if defect > RESOLUTION.max_defect * signal else None


def _is_field_underresolved(fit: Fit, axis: int) -> bool:
    """Whether removing the highest modes changes the predictions by more than the noise."""
    grid, evaluation = fit.discretization.grid, fit.linearization.evaluation
    # A smooth filter keeps the structure in the absorbing layers from leaking into the window.
    gain = 1 - ((grid[axis].wavenumbers - grid[axis].carrier) * grid[axis].spacing / np.pi) ** 8
    factor = fit.likelihood.forward.to_tensor(gain).view(-1, *[1] * (len(grid) - 1 - axis))
    filtered = fit.likelihood.evaluate(evaluation.parameters, [modes * factor for modes in evaluation.modes])
    change = np.concatenate(list(map(np.subtract, filtered.whitened, evaluation.whitened)), axis=None)
    return bool(np.vdot(change, change).real > 50 + RESOLUTION.negligible_chi2 * change.size)


def _is_spline_underresolved(
    nodes: NodalBasis, axis: int, moments: tuple[np.ndarray, np.ndarray], block: slice, negligible_chi2: float = 0.0
) -> bool:
    """A χ² test at 4σ of whether the highest modes along `axis` are zero, given the posterior's mean and covariance."""
    count, mean, covariance = nodes.shape[axis], moments[0][block], moments[1][block, block]
    differences = np.diff(np.eye(count), 4, axis=0)
    high_modes = np.linalg.eigh(differences.T @ differences)[1][
        :, -max(1, round(RESOLUTION.high_mode_fraction * count)) :
    ]
    outer, inner = len(mean) // int(np.prod(nodes.shape[axis:])), int(np.prod(nodes.shape[axis + 1 :]))
    contrasts = np.kron(np.kron(np.eye(outer), high_modes), np.eye(inner))
    chi2 = np.sum(solve_lower(compute_cholesky(contrasts.T @ covariance @ contrasts), contrasts.T @ mean) ** 2)
    return bool(chi2 > contrasts.shape[1] + max(4 * (2 * contrasts.shape[1]) ** 0.5, negligible_chi2))
