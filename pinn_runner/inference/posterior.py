"""The posterior of the unknown functions and coefficients, from any solver's Gaussian likelihood.

Each part of each function has the prior N(0, K), and K has a prior over a `KernelFamily`. The posterior is the mixture
over particles K₁ … Kₘ that are drawn in proportion to their marginal likelihood.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from pinn_runner.inference.identifiability import check_identifiability
from pinn_runner.inference.likelihood import GaussianLikelihood, compute_cholesky, solve_lower
from pinn_runner.inference.nodal_function import NodalFunction
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.inference.solution import Uncertainty
from pinn_runner.inference.uncertainty import FunctionUncertainty
from pinn_runner.numerics.parameter_layout import ParameterLayout

OFFSET_PRIOR_STD = 3.0  # of a function's constant term, in the function's unit
FIXED_PRIOR_STD = 1e-7  # holds a parameter at zero

FunctionPriors = dict[str, list[MixturePrior]]  # by function name, one for each part


def fit_priors(
    likelihood: GaussianLikelihood, priors: Sequence[MixturePrior], rng: np.random.Generator, effort: float = 1.0
) -> list[MixturePrior]:
    """Fit each prior in turn, with the others integrated out. They cover consecutive blocks of the parameters."""
    fitted, stops = list(priors), np.cumsum([prior.size for prior in priors])
    blocks = [slice(stop - prior.size, stop) for prior, stop in zip(priors, stops, strict=True)]
    for index, block in enumerate(blocks):
        joint = likelihood
        for other_block, prior in zip(blocks, fitted, strict=True):
            if other_block != block:
                joint = joint.add_prior(prior.precision, other_block)
        fitted[index] = fitted[index].fit_hyperparameters(joint.compute_marginal(block), rng, effort)
    return fitted


@dataclass(frozen=True)
class HierarchicalModel:
    likelihood: GaussianLikelihood  # of the blocks of `layout`, without their priors
    layout: ParameterLayout
    functions: Sequence[NodalFunction]
    prior_stds: Mapping[str, float]  # of every block that is not a function; the prior means are zero
    labels: Mapping[str, str] = field(default_factory=dict)  # how a warning refers to such a block, if not by its name
    nuisances: Collection[str] = ()  # blocks that are only marginalized, and so need not be identifiable themselves

    def fit_priors(self, rng: np.random.Generator, effort: float = 1.0) -> FunctionPriors:
        """Update the functions' particles. `effort` scales the sampler's work, and 0 gives them only a few moves."""
        others = self.layout.get_indices(self.prior_stds)
        order = np.r_[self.layout.get_indices([function.name for function in self.functions]), others]
        precision = np.diag(self._to_vector(self.prior_stds)[others] ** -2.0)
        joint = self._downweighted.restrict_to(order).add_prior(precision, slice(len(order) - len(others), None))
        fitted = iter(
            fit_priors(joint, [prior for function in self.functions for prior in function.priors], rng, effort)
        )
        return {function.name: [next(fitted) for _ in function.priors] for function in self.functions}

    def compute_posterior(self, rng: np.random.Generator, effort: float = 1.0) -> "Posterior":
        if warnings := self._check_identifiability():
            # Fitted priors would decide between the confounded parameters, with a confidence that the data do not give.
            priors = {f.name: [prior.reset_to_default() for prior in f.priors] for f in self.functions}
        else:
            priors = self.fit_priors(rng, effort)
        mean, covariance = self._compute_mixture_moments(priors)
        for function in self.functions:
            block = self.layout[function.name]
            covariance[block, block] += function.compute_unobserved_covariance(self.likelihood.values[block])
        variances, directions = np.linalg.eigh(covariance)
        return Posterior(self, mean, directions * np.sqrt(variances.clip(0)), priors, warnings)

    @cached_property
    def _downweighted(self) -> GaussianLikelihood:
        return self.likelihood.add_errors(self._to_vector({f.name: f.error_stds for f in self.functions}))

    def _to_vector(self, blocks: Mapping[str, np.ndarray | float | str], dtype: type = float) -> np.ndarray:
        """One entry for each parameter, and zero outside `blocks`."""
        vector: np.ndarray = np.zeros(self.layout.size, dtype)
        for name, values in blocks.items():
            vector[self.layout[name]] = values
        return vector

    def _check_identifiability(self) -> list[str]:
        """Before down-weighting, so that the result depends on the data alone and not on the low-SNR heuristic."""
        free = {name: self.labels.get(name, name) for name, std in self.prior_stds.items() if std > FIXED_PRIOR_STD}
        labels = self._to_vector({function.name: function.labels for function in self.functions} | free, object)
        is_free = labels != 0
        checked = {label for name, label in free.items() if name not in self.nuisances}
        return check_identifiability(self.likelihood.restrict_to(is_free), labels[is_free], checked)

    def _compute_mixture_moments(self, priors: FunctionPriors) -> tuple[np.ndarray, np.ndarray]:
        """μ = mean μₖ and C = mean [Cₖ + (μₖ - μ)(μₖ - μ)ᵀ], where Cₖ = (H + Kₖ⁻¹)⁻¹.

        Each particle is solved in its prior's whitened coordinates and as a step from the present values, which avoids
        cancellation when the data are noiseless.
        """
        likelihood, values = self._downweighted, self.likelihood.values
        eigenvalues, eigenvectors = np.linalg.eigh(likelihood.precision)
        precision_factor = eigenvectors * np.sqrt(eigenvalues.clip(0))
        stacks = {f.name: f.list_prior_covariances(priors[f.name], values[self.layout[f.name]]) for f in self.functions}
        count = max((len(stack) for parts in stacks.values() for stack in parts), default=1)
        prior_factor, steps, covariance = np.diag(self._to_vector(self.prior_stds)), [], np.zeros_like(eigenvectors)
        for index in range(count):
            for name, parts in stacks.items():
                factors = (compute_cholesky(stack[index * len(stack) // count]) for stack in parts)
                prior_factor[self.layout[name], self.layout[name]] = block_diag(*factors)
            whitened = prior_factor.T @ precision_factor
            lower = compute_cholesky(np.eye(len(values)) + whitened @ whitened.T)
            factor = solve_lower(lower, prior_factor.T)
            gradient = prior_factor.T @ likelihood.gradient + solve_lower(prior_factor, values)
            steps.append(-factor.T @ solve_lower(lower, gradient))
            covariance += factor.T @ factor
        deviations = steps - np.mean(steps, 0)
        return values + np.mean(steps, 0), (covariance + deviations.T @ deviations) / count


@dataclass(frozen=True)
class Posterior:
    """The vectors are ordered by `model.layout`, and are in the solver's units."""

    model: HierarchicalModel
    mean: np.ndarray
    covariance_factor: np.ndarray  # [parameters, directions]: the covariance is this times its transpose
    priors: FunctionPriors
    warnings: list[str]

    @property
    def std(self) -> np.ndarray:
        return np.linalg.norm(self.covariance_factor, axis=1)

    @property
    def notes(self) -> list[str]:
        return [note for function in self.model.functions for note in function.describe_low_snr_region()]

    def to_uncertainty(self, coefficient_scales: Mapping[str, float], inflation: float = 1.0) -> Uncertainty:
        """In the user's units. `inflation` multiplies every standard error."""
        layout, functions = self.model.layout, {}
        for function in self.model.functions:
            factor = self.covariance_factor[layout[function.name]].reshape(
                len(function.priors), function.nodes.size, -1
            )
            functions[function.name] = FunctionUncertainty(
                function.nodes, inflation * function.scale * factor, function.definition.is_pt_symmetric
            )
        stds = {name: inflation * scale * self.std[layout[name]].item() for name, scale in coefficient_scales.items()}
        return Uncertainty(functions, stds)
