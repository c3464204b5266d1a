"""The Gaussian likelihood of the unknown functions and coefficients about a fit, their posterior, and their priors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.linalg import block_diag

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.equations.kernel import build_kernel, get_part_symbols
from pinn_runner.errors import TrainingError
from pinn_runner.inference.kernel_family import KernelFamily
from pinn_runner.inference.likelihood import GaussianLikelihood, compute_cholesky, solve_lower
from pinn_runner.inference.nodal_function import Illumination, NodalFunction
from pinn_runner.inference.posterior import OFFSET_PRIOR_STD, HierarchicalModel, Posterior
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.models.ansatz import to_tensor
from pinn_runner.models.pointwise import COEFFICIENT_BLOCK, FIELD_BLOCK, append_time
from pinn_runner.models.spline import NodalSpline
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.parameter_layout import ParameterLayout
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.context import CollocationContext, CollocationFit
from pinn_runner.solvers.collocation.linear_solver import compute_damping_scale
from pinn_runner.solvers.collocation.residual_block import ResidualBlock
from pinn_runner.solvers.collocation.sizing import ModelSize
from pinn_runner.solvers.collocation.stage import build_objective


@dataclass(frozen=True)
class _PriorOptions:
    """All are heuristic. A function or coefficient is in units of its scale."""

    # A function's prior before its hyperparameters are fitted is wide and rough, so that it hardly biases the fit.
    default_std: float = 2.0
    default_length: float = 2.0  # in node spacings
    coefficient_std: float = 100.0
    final_std_ratio: float = 0.1  # the final stage's prior over the posterior's standard deviation
    min_variance: float = 1e-8  # a function's network cannot follow a tighter prior


_OPTIONS = _PriorOptions()


def build_default_priors(context: CollocationContext, size: ModelSize) -> tuple[ResidualBlock, ...]:
    blocks = []
    for function in context.problem.functions:
        priors = _create_default_priors(context.build_nodal_spline(function, size))
        blocks.append(_build_prior_block(context, size, function, 0.0, _average_covariances(priors)))
    return tuple(blocks)


def build_final_priors(
    context: CollocationContext, fit: CollocationFit, posterior: Posterior
) -> tuple[ResidualBlock, ...]:
    """Priors that hold each function at its posterior mean while the field is refitted.

    On noiseless samples the last steps still improve the functions, so those get their fitted priors instead. Holding
    them was measured to triple the error of a wave packet's potential.
    """
    blocks = []
    for function in (nodal.definition for nodal in posterior.model.functions):
        block = posterior.model.layout[function.name]
        mean, factor = posterior.mean[block].reshape(function.part_count, -1), posterior.covariance_factor[block]
        covariance = _OPTIONS.final_std_ratio**2 * factor @ factor.T
        if context.is_noiseless(fit):
            mean, covariance = np.zeros_like(mean), _average_covariances(posterior.priors[function.name])
        elif function.is_pt_symmetric:
            mean = (mean + np.array([[1], [-1]])[: len(mean)] * mean[:, ::-1]) / 2
        blocks.append(_build_prior_block(context, fit.size, function, mean, covariance))
    return tuple(blocks)


def compute_posterior(context: CollocationContext, fit: CollocationFit) -> Posterior:
    problem, model = context.problem, fit.model
    splines = {function.name: context.build_nodal_spline(function, fit.size) for function in problem.functions}
    # The equation's tolerance, too, hides the functions where the field is small.
    detection_limit = max(fit.noise.level, (fit.pde_residual_std or 0) * context.scales.amplitude / 2)
    functions = []
    for function, spline in zip(problem.functions, splines.values(), strict=True):
        axes = zip(function.arguments, spline.axis_coordinates, strict=True)
        grid = {axis: np.linspace(*problem.domain[axis], 4 * len(nodes)) for axis, nodes in axes}
        functions.append(
            NodalFunction(
                replace(function, is_pt_symmetric=function.name in model.symmetric_functions),
                NodalBasis(spline.axis_coordinates),
                spline.scale,
                _create_default_priors(spline),
                Illumination(partial(_compute_max_amplitude, context, fit), detection_limit, grid),
            )
        )
    layout = ParameterLayout({name: s.size for name, s in splines.items()} | dict.fromkeys(model.coefficient_scales, 1))
    prior_stds = dict.fromkeys(model.coefficient_scales, _OPTIONS.coefficient_std)
    hierarchical = HierarchicalModel(_compute_likelihood(context, fit, splines), layout, functions, prior_stds)
    return hierarchical.compute_posterior(np.random.default_rng([context.settings.seed, 3]))


def _create_default_priors(spline: NodalSpline) -> list[MixturePrior]:
    family = KernelFamily(spline.axis_coordinates, OFFSET_PRIOR_STD)
    return [MixturePrior.create_default(family, _OPTIONS.default_std, _OPTIONS.default_length)] * spline.part_count


def _average_covariances(priors: list[MixturePrior]) -> np.ndarray:
    return block_diag(*(prior.covariances.mean(0) for prior in priors))


def _build_prior_block(
    context: CollocationContext,
    size: ModelSize,
    function: UnknownFunction,
    mean: np.ndarray | float,
    covariance: np.ndarray,
) -> ResidualBlock:
    """The prior N(mean, covariance) on the function's scaled values at the nodes, as [parts, nodes]."""
    spline = context.build_nodal_spline(function, size)
    axis_count = len(context.problem.domain)
    identity = np.eye(len(covariance))
    return ResidualBlock(
        build_kernel(get_part_symbols(function.name, (0,) * axis_count)[: function.part_count], axis_count),
        append_time(spline.nodes, context.problem.time_range[0]),
        LOSS_TERMS.index("prior"),
        1 / (spline.scale * np.sqrt(context.strategy.chi2_scale)),
        spline.scale * mean,
        solve_lower(compute_cholesky(covariance + _OPTIONS.min_variance * identity), identity),
    )


def _compute_max_amplitude(
    context: CollocationContext, fit: CollocationFit, coordinates: list[np.ndarray]
) -> np.ndarray:
    """The field's largest modulus over time, on a transverse grid. It is zero outside the domain."""
    problem = context.problem
    points = build_grid_points(
        dict(zip(problem.domain, [*coordinates, np.linspace(*problem.time_range, 21)], strict=True))
    )
    clipped = points.clip(*problem.bounds)
    amplitude = np.where(np.isclose(points, clipped, atol=0).all(1), np.abs(fit.model.evaluate_field(clipped)), 0.0)
    return amplitude.reshape(*map(len, coordinates), -1).max(-1)


def _compute_likelihood(
    context: CollocationContext, fit: CollocationFit, splines: dict[str, NodalSpline]
) -> GaussianLikelihood:
    """Of the functions' values at the nodes of `splines`, then the coefficients, with the field's weights eliminated.

    The splines replace whatever represented the functions in training: a small network's few weights would exclude
    functions that the data allow, and so understate the error.
    """
    model, blocks = fit.model, fit.model.weight_blocks
    values = [
        to_tensor(s.interpolate(partial(model.evaluate_function, name)), model.weights) for name, s in splines.items()
    ]
    unknowns = torch.cat([*values, blocks[COEFFICIENT_BLOCK]])
    model = replace(model, function_models=dict(splines), weights=torch.cat([blocks[FIELD_BLOCK], unknowns]))
    linearization = build_objective(context, replace(fit, model=model, priors=())).linearize(model.weights)
    damping_scale = compute_damping_scale(model, linearization.normal.get_diagonal())
    damping_scale[model.field_model.size :] = 0
    # The smallest damping that makes the field's block positive definite. A network's is singular without some.
    min_damping, chi2_scale = 0.0 if model.field_model.is_linear else 1e-2 * fit.damping, context.strategy.chi2_scale
    for damping in (1e-14, 1e-12, 1e-9, 1e-6):
        if factor := linearization.normal.eliminate_band(max(damping, min_damping) * damping_scale):
            gradient = factor.substitute_forward(linearization.gradient[:, None])[1][:, 0]
            return GaussianLikelihood(
                *(t.cpu().numpy() for t in (unknowns, chi2_scale * gradient, chi2_scale * factor.schur))
            )
    raise TrainingError("the fit's normal matrix is not finite")
