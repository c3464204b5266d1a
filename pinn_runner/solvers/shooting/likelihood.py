"""χ² of the parameters against the frames, its gradient, and its Gauss–Newton curvature."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pinn_runner.integrators.sensitivity import compute_adjoint_gradient, compute_tangents, compute_vjp
from pinn_runner.numerics.threads import map_in_parallel
from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.gauss_newton_blocks import BlockAccumulator, GaussNewtonBlocks

_MAX_STORED_TANGENT_VALUES = 2**23  # 64 MB


class Evaluation(NamedTuple):
    """The lists are over the segments."""

    parameters: np.ndarray
    modes: list[Tensor]
    residuals: list[np.ndarray]  # prediction minus observation
    whitened: list[np.ndarray]
    chi2: float


class Linearization(NamedTuple):
    evaluation: Evaluation
    gradient: np.ndarray  # of χ² / 2
    blocks: list[GaussNewtonBlocks]
    tangents: list[Tensor] | None = None  # of the modes, if they are small enough to store


@dataclass(frozen=True)
class DataLikelihood:
    forward: ForwardModel
    noise: list[NoiseModel]
    # Defect correction: what a finer solution adds to each sample. It varies far more slowly with the parameters than
    # the samples do, so the fit reaches the finer solution's optimum at the coarser one's cost.
    defects: list[np.ndarray] | None = None

    def evaluate(self, parameters: np.ndarray, modes: list[Tensor] | None = None) -> Evaluation:
        modes = modes or self.forward.compute_modes(self.forward.to_tensor(parameters))
        residuals = self.forward.compute_residuals(parameters, modes)
        residuals = list(map(np.add, residuals, self.defects)) if self.defects else residuals
        pairs = list(zip(self.noise, residuals, strict=True))
        if not all(np.abs(residual[noise.is_used]).max(initial=0) < 1e50 for noise, residual in pairs):
            return Evaluation(parameters, modes, residuals, [np.full_like(r, np.inf) for r in residuals], np.inf)
        whitened = [noise.whiten(residual) for noise, residual in pairs]
        return Evaluation(parameters, modes, residuals, whitened, sum(float(np.vdot(w, w).real) for w in whitened))

    def compute_gradient(self, evaluation: Evaluation, tangents: list[Tensor] | None = None) -> np.ndarray:
        """Jᵀ times the evaluation's `whitened`, from stored `tangents` or else by the adjoint method."""
        total = np.zeros_like(evaluation.parameters)
        for segment, integrator in enumerate(self.forward.integrators):
            cotangent, direct = self._compute_imaging_vjp(evaluation, segment)
            if tangents:
                total += self._combine_gradients(segment, direct, _project_tangents(tangents[segment], cotangent))
            else:
                parameters = self.forward.to_tensor(evaluation.parameters).requires_grad_()
                inputs = self.forward.discretization.build_inputs(parameters, segment)
                total += (direct + compute_adjoint_gradient(integrator, inputs, cotangent, parameters)).cpu().numpy()
        return total

    def linearize(self, evaluation: Evaluation) -> Linearization:
        tangent_values = self.forward.discretization.direction_count * sum(m.numel() for m in evaluation.modes)
        stores_tangents = tangent_values <= _MAX_STORED_TANGENT_VALUES
        results = map_in_parallel(partial(self._linearize_segment, evaluation, stores_tangents), range(len(self.noise)))
        gradients, blocks, stored = zip(*results, strict=True)
        tangents = [torch.cat(batches, 1) for batches in stored] if stores_tangents else None
        return Linearization(evaluation, np.sum(gradients, 0), list(blocks), tangents)

    def _linearize_segment(
        self, evaluation: Evaluation, stores_tangents: bool, segment: int
    ) -> tuple[np.ndarray, GaussNewtonBlocks, list[Tensor]]:
        discretization, parameters = self.forward.discretization, self.forward.to_tensor(evaluation.parameters)
        cotangent, direct = self._compute_imaging_vjp(evaluation, segment)
        accumulator = BlockAccumulator(
            self.forward, segment, self.noise[segment], evaluation.modes[segment], parameters
        )
        inputs = discretization.build_inputs(parameters, segment)
        directions = discretization.build_directions(parameters, segment)
        indirect, start, stored = parameters.new_zeros(discretization.direction_count), 0, []
        for tangents in compute_tangents(self.forward.integrators[segment], inputs, directions):
            frames = slice(start, start := start + tangents.shape[1])
            indirect += _project_tangents(tangents, cotangent[frames])
            accumulator.add_tangents(tangents, frames)
            stored.append(tangents if stores_tangents else tangents.new_empty(0))
        return self._combine_gradients(segment, direct, indirect), accumulator.to_blocks(), stored

    def _compute_imaging_vjp(self, evaluation: Evaluation, segment: int) -> tuple[Tensor, ...]:
        """The gradient with respect to the modes, and to the parameters that act on the samples directly."""
        modes = evaluation.modes[segment].detach().requires_grad_()
        parameters = self.forward.to_tensor(evaluation.parameters).requires_grad_()
        samples = self.forward.imaging[segment](modes, *self.forward.get_imaging_parameters(parameters, segment))
        cotangent = self.forward.to_tensor(self.noise[segment].compute_gradient(evaluation.whitened[segment]))
        return compute_vjp([samples], [cotangent], [modes, parameters])

    def _combine_gradients(self, segment: int, direct: Tensor, indirect: Tensor) -> np.ndarray:
        """`indirect` acts through the modes, and has one entry for each tangent direction."""
        gradient, discretization = direct.cpu().numpy(), self.forward.discretization
        gradient[np.r_[discretization.shared_block, discretization.segment_blocks[segment]]] += indirect.cpu().numpy()
        return gradient


def _project_tangents(tangents: Tensor, cotangent: Tensor) -> Tensor:
    return torch.view_as_real(tangents).flatten(1) @ torch.view_as_real(cotangent.to(tangents).contiguous()).flatten()
