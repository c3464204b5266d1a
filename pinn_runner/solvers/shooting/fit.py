"""A fit with its noise model, its priors and its linearization: all that the posterior is computed from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pinn_runner.inference.diagnostics import ResidualDiagnostics, ShotResidual, compute_masked_rms
from pinn_runner.inference.likelihood import GaussianLikelihood
from pinn_runner.inference.nodal_function import Illumination, NodalFunction
from pinn_runner.inference.posterior import HierarchicalModel
from pinn_runner.integrators.integrator import AMPLITUDE
from pinn_runner.numerics.periodic import contract_axes
from pinn_runner.observations.noise_estimation import estimate_frame_noise
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.solvers.shooting.discretization import Discretization
from pinn_runner.solvers.shooting.estimate import Estimate
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.instrument_effects import EffectSelection, list_optional_effects
from pinn_runner.solvers.shooting.likelihood import DataLikelihood, Linearization
from pinn_runner.solvers.shooting.normal_equations import BlockNormalEquations
from pinn_runner.solvers.shooting.options import ERROR_FLOOR, RESOLUTION
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import Priors


@dataclass(frozen=True)
class ReferenceSolution:
    """Of fourth order, on a finer grid."""

    step: float
    samples: list[np.ndarray]
    error: float  # rms, relative to the noise

    @classmethod
    def solve(cls, discretization: Discretization, parameters: np.ndarray, noise_level: float) -> "ReferenceSolution":
        """Halve the step until the error is well below the noise."""
        data, factor = discretization.data, 3 if discretization.scales.splitting.remainder is None else 1
        step = min(
            factor * discretization.resolution.step, max(np.diff(s.frames.times).max(initial=0) for s in data.segments)
        )
        samples = ForwardModel(discretization.refined, None, step, 4).predict_samples(parameters)
        for _ in range(RESOLUTION.max_refinements):
            previous, step = samples, step / 2
            samples = ForwardModel(discretization.refined, None, step, 4).predict_samples(parameters)
            # In the asymptotic regime the error is 1/15 of the change; 1/8 allows for a slower convergence.
            error = compute_masked_rms(list(map(np.subtract, previous, samples)), data.inlier_masks) / (8 * noise_level)
            if error < RESOLUTION.integration_tolerance:
                break
        return cls(step, samples, error)


@dataclass(frozen=True)
class Fit:
    likelihood: DataLikelihood
    linearization: Linearization
    reference: ReferenceSolution
    priors: Priors
    default_priors: Priors  # those of the continuation, which also give the damping matrix

    @classmethod
    def from_parameters(cls, priors: Priors, parameters: np.ndarray, noise: list[NoiseModel] | None = None) -> "Fit":
        """By default the noise is estimated from the residuals, with a third of the parameters as effective."""
        discretization = priors.discretization
        data = priors.discretization.data
        forward = ForwardModel(priors.discretization)
        modes = forward.compute_modes(forward.to_tensor(parameters))
        dofs = [discretization.direction_count / 3] * len(modes)
        noise = noise or estimate_segment_noise(
            data, forward.compute_residuals(parameters, modes), data.inlier_masks, dofs
        )
        reference = ReferenceSolution.solve(discretization, parameters, min(model.level for model in noise))
        defects = list(map(np.subtract, reference.samples, forward.predict_samples(parameters, modes)))
        likelihood = DataLikelihood(forward, noise, defects)
        return cls(likelihood, likelihood.linearize(likelihood.evaluate(parameters, modes)), reference, priors, priors)

    @property
    def discretization(self) -> Discretization:
        return self.priors.discretization

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.discretization, self.linearization.evaluation.parameters, self.priors.structure)

    @property
    def masks(self) -> list[np.ndarray]:
        """The samples of each segment that are neither missing nor outliers."""
        return [noise.is_used for noise in self.likelihood.noise]

    @property
    def outlier_masks(self) -> list[np.ndarray]:
        return [(f.weight > 0) & ~mask for f, mask in zip(self.likelihood.forward.frames, self.masks, strict=True)]

    @property
    def predictions(self) -> list[np.ndarray]:
        pairs = zip(self.likelihood.forward.frames, self.linearization.evaluation.residuals, strict=True)
        return [frames.values + residual for frames, residual in pairs]

    @cached_property
    def normal_equations(self) -> BlockNormalEquations:
        return BlockNormalEquations(self.linearization, self.priors)

    @cached_property
    def shared_likelihood(self) -> GaussianLikelihood:
        return self.normal_equations.compute_shared_likelihood()

    @cached_property
    def log_evidence(self) -> float:
        """Of the samples in their recorded units, with each outlier uniform over the signal's range."""
        data, parts = self.discretization.data, self.discretization.data.operator.part_count
        count, outlier_count = (sum(map(np.count_nonzero, masks)) for masks in (self.masks, self.outlier_masks))
        log_determinant = count * np.log(2 * np.pi * data.peak**2) + sum(
            n.log_determinant for n in self.likelihood.noise
        )
        outlier_penalty = outlier_count * (parts * np.log(2 * data.peak) + np.log(count / max(outlier_count, 1)))
        return float(self.normal_equations.compute_log_evidence() - parts * log_determinant / 2 - outlier_penalty)

    @cached_property
    def diagnostics(self) -> ResidualDiagnostics:
        data = self.discretization.data
        segments = zip(data.segments, self.linearization.evaluation.residuals, self.likelihood.noise, strict=True)
        residuals = [
            ShotResidual(segment.frames, residual, noise, segment.is_usable) for segment, residual, noise in segments
        ]
        sigma_scale = None if data.problem.dataset.sigma is None else data.peak * data.weight_scale
        return ResidualDiagnostics(residuals, ERROR_FLOOR, sigma_scale)

    @property
    def needs_restart(self) -> bool:
        """Whether the residual is suspect. A stationary start has beaten the plain one, and is too slow to repeat."""
        return self.diagnostics.is_suspect and not self.discretization.scales.is_stationary

    @cached_property
    def with_default_priors(self) -> "Fit":
        """Of the functions, initial conditions and sources. The selected effects and frame parameters stay."""
        return replace(self, priors=replace(self.default_priors, structure=self.priors.structure))

    @cached_property
    def effect_selection(self) -> EffectSelection:
        """Under the default priors of the initial conditions and sources.

        A background can pass for a weak plane wave. Their fitted priors would decide between the two, not the data.
        """
        return EffectSelection(self.with_default_priors.shared_likelihood, self.priors)

    def remove_unsupported_effects(self) -> Priors:
        """The priors, with each optional instrument effect fixed unless the evidence supports it."""
        if self.priors.structure.released.keys().isdisjoint(list_optional_effects(self.discretization)):
            return self.priors
        return self.effect_selection.select_effects(may_release=False)

    def build_hierarchical_model(self) -> HierarchicalModel:
        discretization, data, nodes = self.discretization, self.discretization.data, self.discretization.function_nodes
        pixels = dict(zip(data.equation.transverse_axes, data.shots[0].frames.pixel_coordinates, strict=True))
        limit = data.operator.compute_detection_limit(min(noise.level for noise in self.likelihood.noise))
        illumination = Illumination(self._compute_max_amplitude, limit, pixels)
        is_beside_source = np.zeros(nodes.size, bool)
        if discretization.resolution.source_size:  # there a function also absorbs what the source cannot represent
            (x,), ((low, high),) = nodes.axis_coordinates, data.window
            is_beside_source = np.minimum(x - low, high - x) < discretization.resolution.field_spacings[0]
        functions = [
            NodalFunction(
                f,
                nodes,
                discretization.scales.units[f.name],
                self.priors.functions[f.name],
                illumination,
                is_beside_source,
            )
            for f in discretization.functions
        ]
        likelihood, labels = self.shared_likelihood, {AMPLITUDE: "the scale"}
        layout, nuisances = discretization.shared_layout, list_optional_effects(discretization)
        return HierarchicalModel(likelihood, layout, functions, self.priors.scalar_stds, labels, nuisances)

    def _compute_max_amplitude(self, coordinates: list[np.ndarray]) -> np.ndarray:
        """The largest |u| over time and segments on a tensor grid; outside the window, that at its edge."""
        axes = zip(self.discretization.grid, coordinates, self.discretization.data.window, strict=True)
        modes = self.linearization.evaluation.modes
        matrices = [modes[0].new_tensor(axis.build_synthesis_matrix(x.clip(*span))) for axis, x, span in axes]
        return np.max([contract_axes(each, matrices).abs().amax(0).cpu().numpy() for each in modes], 0)


def estimate_segment_noise(
    data: PreprocessedProblem, residuals: list[np.ndarray], masks: list[np.ndarray], effective_dofs: list[float]
) -> list[NoiseModel]:
    return [
        estimate_frame_noise(segment.frames, segment.is_usable, residual, mask, dof, data.instrument, ERROR_FLOOR)
        for segment, residual, mask, dof in zip(data.segments, residuals, masks, effective_dofs, strict=True)
    ]
