"""Gaussian priors of mean zero on all parameters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from pinn_runner.inference.kernel_family import EQUALLY_ROUGH, MOSTLY_SMOOTH, KernelFamily
from pinn_runner.inference.likelihood import GaussianLikelihood, compute_cholesky, solve_lower
from pinn_runner.inference.posterior import FIXED_PRIOR_STD, OFFSET_PRIOR_STD, FunctionPriors
from pinn_runner.inference.priors import MixturePrior
from pinn_runner.observations.imaging import PHASE
from pinn_runner.solvers.shooting.discretization import Discretization
from pinn_runner.solvers.shooting.options import PRIORS
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem

DIFFUSE_PRIOR_STD = 100.0  # leaves a parameter to the data


class FrameParameterPrior(NamedTuple):
    """Of a frame's phase, gain, offset or shift: independent between frames, or a random walk that starts at zero."""

    std: float
    is_random_walk: bool = False

    def compute_covariance(self, frame_count: int) -> np.ndarray:
        indices = np.arange(frame_count)
        return self.std**2 * (np.minimum.outer(indices, indices) if self.is_random_walk else np.eye(frame_count))


FIXED, DIFFUSE = FrameParameterPrior(FIXED_PRIOR_STD), FrameParameterPrior(DIFFUSE_PRIOR_STD)
FramePriors = tuple[FrameParameterPrior, ...]  # one for each kind of frame parameter


class ModelStructure(NamedTuple):
    """Which optional parameters are free."""

    frames: FramePriors
    released: dict[str, float]  # the prior std of each free instrument effect or perturbation of the equation


def get_frame_switches(data: PreprocessedProblem) -> list[bool | None]:
    """Whether each kind of frame parameter varies, or `None` if the data decide."""
    phase = False if data.operator.is_phase_invariant else data.instrument.frame_phase
    offset = None if data.fits_background else False
    return [phase, data.instrument.frame_gain, offset, *(data.instrument.frame_shift for _ in data.window)]


def create_frame_priors(data: PreprocessedProblem, suspected_kinds: set[int], has_free_phases: bool) -> FramePriors:
    """A parameter stays fixed unless it is stated or suspected to vary: a trend in it can mimic a wrong coefficient."""
    priors = [
        FrameParameterPrior(PRIORS.frame_stds[kind])
        if switch or (switch is None and kind in suspected_kinds)
        else FIXED
        for kind, switch in enumerate(get_frame_switches(data))
    ]
    priors[PHASE] = DIFFUSE if has_free_phases else priors[PHASE]
    return tuple(priors)


@cache
def _build_frame_matrices(priors: FramePriors, frame_count: int) -> tuple[sparse.csr_array, sparse.csc_array]:
    """The whitener and the precision, for parameters ordered by kind and then by frame."""
    scale, is_walk = np.repeat([(1 / prior.std, prior.is_random_walk) for prior in priors], frame_count, 0).T
    scale[::frame_count] = np.where(is_walk[::frame_count], 1 / FIXED_PRIOR_STD, scale[::frame_count])
    is_walk[::frame_count] = 0
    whitener = sparse.diags_array([scale, -(scale * is_walk)[1:]], offsets=[0, -1], format="csr")
    return whitener, sparse.csc_array(whitener.T @ whitener)


@dataclass(frozen=True)
class Priors:
    discretization: Discretization
    functions: FunctionPriors
    coefficient_stds: dict[str, float]
    segments: list[list[MixturePrior]]  # for each segment: of its initial condition, and of each source
    structure: ModelStructure

    @classmethod
    def create_default(
        cls, discretization: Discretization, parameters: np.ndarray, structure: ModelStructure
    ) -> "Priors":
        """Smooth and wide priors, for use until the data have selected theirs."""
        data, scales, resolution = discretization.data, discretization.scales, discretization.resolution
        length, nodes = 3 / data.spectra[0].half_width, discretization.function_nodes.axis_coordinates
        # A constant in the real part advances the phase of the whole wave, which may be fast.
        parts = (OFFSET_PRIOR_STD + 2 * scales.phase_rate / scales.rate, 1.0), (OFFSET_PRIOR_STD, 0.5)
        smoothness = MOSTLY_SMOOTH if data.operator.is_invertible else EQUALLY_ROUGH
        functions = {
            function.name: [
                MixturePrior.create_default(
                    KernelFamily(nodes, offset, smoothness), std, length / resolution.function_spacings[0]
                )
                for offset, std in parts[: function.part_count]
            ]
            for function in discretization.functions
        }
        values = discretization.layout.split(parameters)
        stds = {name: max(PRIORS.coefficient_std, 3 * abs(values[name].item())) for name in scales.initial_guesses}
        family = KernelFamily(discretization.initial_nodes.axis_coordinates)
        length *= 2 / resolution.initial_spacings[0]
        segment = [MixturePrior.create_default(family, PRIORS.initial_condition_std, length, data.operator.part_count)]
        if not data.operator.is_invertible:
            segment.append(MixturePrior.create_default(family, PRIORS.initial_phase_std, 2 * length))
        if resolution.source_size:
            edge = max(data.noise_floor, *(float(np.abs(s.filled_values[:, [0, -1]]).max()) for s in data.segments))
            family = KernelFamily([np.arange(resolution.source_size)])
            segment += [MixturePrior.create_default(family, data.operator.to_modulus(edge), 2.0, 2)] * 2
        return cls(discretization, functions, stds, [segment] * len(data.segments), structure)

    def replace_structure(self, **changes: Any) -> "Priors":
        return replace(self, structure=self.structure._replace(**changes))

    @cached_property
    def scalar_stds(self) -> dict[str, float]:
        """Of every shared block that is not a function."""
        fixed = {name: FIXED_PRIOR_STD for name in self.discretization.shared_layout if name not in self.functions}
        return fixed | self.coefficient_stds | self.structure.released

    @cached_property
    def _scalar_whiteners(self) -> dict[str, np.ndarray]:
        layout = self.discretization.layout
        return {name: np.eye(layout[name].stop - layout[name].start) / std for name, std in self.scalar_stds.items()}

    @cached_property
    def shared_precision(self) -> np.ndarray:
        blocks = {name: [prior.precision for prior in priors] for name, priors in self.functions.items()}
        blocks |= {name: [matrix**2] for name, matrix in self._scalar_whiteners.items()}
        return block_diag(*(block for name in self.discretization.shared_layout for block in blocks[name]))

    def compute_marginal(self, likelihood: GaussianLikelihood, names: Iterable[str]) -> GaussianLikelihood:
        """Of the scalar blocks `names` without their priors, with the other shared parameters integrated out."""
        indices, precision = self.discretization.layout.get_indices(names), self.shared_precision.copy()
        precision[indices, indices] = 0
        return likelihood.add_prior(precision).compute_marginal(indices)

    @cached_property
    def segment_precisions(self) -> list[np.ndarray]:
        return [block_diag(*(prior.precision for prior in priors)) for priors in self.segments]

    @cached_property
    def frame_precisions(self) -> list[sparse.csc_array]:
        return [
            _build_frame_matrices(self.structure.frames, len(s.frames.times))[1]
            for s in self.discretization.data.segments
        ]

    @cached_property
    def _whiteners(self) -> list[tuple[slice, Any]]:
        """For each block, a matrix W with WᵀW equal to its precision."""
        discretization = self.discretization
        blocks = [(discretization.layout[name], _build_whitener(priors)) for name, priors in self.functions.items()]
        blocks += [(discretization.layout[name], matrix) for name, matrix in self._scalar_whiteners.items()]
        blocks += zip(discretization.segment_blocks, map(_build_whitener, self.segments), strict=True)
        frames = (
            _build_frame_matrices(self.structure.frames, len(s.frames.times))[0] for s in discretization.data.segments
        )
        return [*blocks, *zip(discretization.frame_blocks, frames, strict=True)]

    def whiten(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Wθ, which is standard normal under the priors, or Wᵀ · `vector`."""
        result = np.empty_like(vector)
        for block, whitener in self._whiteners:
            result[block] = (whitener.T if transpose else whitener) @ vector[block]
        return result

    def apply_precision(self, vector: np.ndarray) -> np.ndarray:
        return self.whiten(self.whiten(vector), transpose=True)


def _build_whitener(priors: list[MixturePrior]) -> np.ndarray:
    factors = [(compute_cholesky(prior.covariances.mean(0)), prior.copy_count) for prior in priors]
    return block_diag(*(np.kron(np.eye(count), solve_lower(lower, np.eye(len(lower)))) for lower, count in factors))
