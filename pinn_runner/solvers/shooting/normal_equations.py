"""The normal equations of all segments, by block elimination.

The frame parameters are eliminated, then each segment's parameters, which leaves a Schur complement on the shared ones.
So the cost is linear in the number of segments and of frames.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import SuperLU, splu

from pinn_runner.errors import SingularMatrixError
from pinn_runner.inference.likelihood import (
    GaussianLikelihood,
    compute_cholesky,
    compute_log_determinant,
    invert_cholesky,
    solve_cholesky,
    solve_lower,
)
from pinn_runner.solvers.shooting.likelihood import Linearization
from pinn_runner.solvers.shooting.priors import Priors


class _SegmentFactor(NamedTuple):
    frames: SuperLU  # of the frame parameters' block, prior included
    response: np.ndarray  # that block's inverse times its coupling to the other parameters
    curvature: np.ndarray  # of χ² / 2 in those others, with the frame parameters eliminated
    lower: np.ndarray  # the Cholesky factor of the segment's block of that, prior included
    coupling: np.ndarray  # its inverse times the segment's coupling to the shared parameters


class BlockNormalEquations:
    """JᵀJ + P + λD, where P and D are the precisions of `priors` and `metric`. Damping thus also smooths a step."""

    def __init__(
        self, linearization: Linearization, priors: Priors, damping: float = 0.0, metric: Priors | None = None
    ) -> None:
        self.linearization, self.priors, self.discretization = linearization, priors, priors.discretization
        self._parameters, metric = linearization.evaluation.parameters, metric or priors
        self._shared, self._local = shared, local = (
            self.discretization.shared_block,
            slice(self.discretization.shared_layout.size, None),
        )
        self._factors, self._schur = [], np.zeros((shared.stop, shared.stop))
        for n, (dense, frame_coupling, among_frames) in enumerate(linearization.blocks):
            if not np.isfinite(dense).all():  # the tangents of an unstable solution have overflowed
                raise SingularMatrixError
            frames = splu(among_frames + priors.frame_precisions[n] + damping * metric.frame_precisions[n])
            response = frames.solve(frame_coupling)
            curvature = dense - frame_coupling.T @ response
            lower = compute_cholesky(
                curvature[local, local] + priors.segment_precisions[n] + damping * metric.segment_precisions[n]
            )
            coupling = solve_lower(lower, curvature[local, shared])
            self._factors.append(_SegmentFactor(frames, response, curvature, lower, coupling))
            self._schur += curvature[shared, shared] - coupling.T @ coupling
        self._lower = compute_cholesky(self._schur + priors.shared_precision + damping * metric.shared_precision)
        self._blocks = list(
            zip(self._factors, self.discretization.segment_blocks, self.discretization.frame_blocks, strict=True)
        )

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.linearization.gradient + self.priors.apply_precision(self._parameters)

    def _reduce_gradient(self, gradient: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The right-hand side of the Schur system, and each segment's with its frame parameters eliminated."""
        shared, reduced = gradient[self._shared].copy(), []
        for factor, segment, frames in self._blocks:
            eliminated = factor.response.T @ gradient[frames]
            reduced.append(gradient[segment] - eliminated[self._local])
            shared -= eliminated[self._shared] + factor.coupling.T @ solve_lower(factor.lower, reduced[-1])
        return shared, reduced

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        (right_side, reduced), step = self._reduce_gradient(gradient), np.empty_like(gradient)
        step[self._shared] = shared = solve_cholesky(self._lower, right_side)
        for (factor, segment, frames), local in zip(self._blocks, reduced, strict=True):
            step[segment] = solve_cholesky(factor.lower, local - factor.curvature[self._local, self._shared] @ shared)
            step[frames] = factor.frames.solve(gradient[frames]) - factor.response @ np.r_[shared, step[segment]]
        return step

    def compute_shared_likelihood(self) -> GaussianLikelihood:
        """Of the shared parameters without their priors, with all others integrated out."""
        gradient = self.gradient.copy()
        gradient[self._shared] = self.linearization.gradient[self._shared]
        return GaussianLikelihood(self._parameters[self._shared], self._reduce_gradient(gradient)[0], self._schur)

    def compute_segment_likelihood(self, index: int) -> GaussianLikelihood:
        """Of the shared parameters and one segment's, with every prior but that on the latter."""
        (factor, segment, frames), (shared, reduced) = self._blocks[index], self._reduce_gradient(self.gradient)
        curvature = factor.curvature.copy()
        curvature[self._shared, self._shared] = (
            self._schur + self.priors.shared_precision + factor.coupling.T @ factor.coupling
        )
        local = self.linearization.gradient[segment] - factor.response[:, self._local].T @ self.gradient[frames]
        gradient = np.r_[shared + factor.coupling.T @ solve_lower(factor.lower, reduced[index]), local]
        return GaussianLikelihood(self._parameters[np.r_[self._shared, segment]], gradient, curvature)

    def compute_frame_covariance(self, index: int, selection: np.ndarray) -> np.ndarray:
        """The posterior covariance of a `selection` of one segment's frame parameters."""
        factor = self._factors[index]
        columns = np.equal.outer(np.arange(len(factor.response)), selection).astype(float)
        local = solve_lower(factor.lower, factor.response[selection, self._local].T)
        shared = solve_lower(self._lower, factor.response[selection, self._shared].T - factor.coupling.T @ local)
        return factor.frames.solve(columns)[selection] + local.T @ local + shared.T @ shared

    def compute_effective_dofs(self) -> list[float]:
        """The effective number of parameters for each segment, from tr(I - CP) of each block given the others."""

        def compute_dof(lower: np.ndarray, precision: np.ndarray) -> float:
            return len(lower) - float(np.sum(invert_cholesky(lower) * precision))

        dofs, shared = [], compute_dof(self._lower, self.priors.shared_precision) / len(self._factors)
        for n, factor in enumerate(self._factors):
            curvature = self.linearization.blocks[n].frames.diagonal()
            precision = self.priors.frame_precisions[n].diagonal()
            frames = np.sum(curvature / (curvature + precision))
            dofs.append(shared + compute_dof(factor.lower, self.priors.segment_precisions[n]) + frames)
        return dofs

    def compute_log_evidence(self) -> float:
        """Laplace's approximation, without the noise model's normalization.

        With the Gauss–Newton step s and the gradient g of χ² / 2, the minimum is χ² + gᵀs + θᵀP(θ + s). That form has
        no cancellation when a prior holds a nonzero parameter at zero.
        """
        step = -self.solve(self.gradient)
        prior_term = self.priors.whiten(self._parameters) @ self.priors.whiten(self._parameters + step)
        minimum = self.linearization.evaluation.chi2 + self.linearization.gradient @ step + prior_term
        return self.compute_log_occam_factor() - float(minimum) / 2

    def compute_log_occam_factor(self) -> float:
        """The logarithm of the posterior's volume over the prior's."""
        ratio = compute_log_determinant(self._lower) - compute_log_determinant(
            compute_cholesky(self.priors.shared_precision)
        )
        for factor, segment, frames in zip(
            self._factors, self.priors.segment_precisions, self.priors.frame_precisions, strict=True
        ):
            ratio += compute_log_determinant(factor.lower) - compute_log_determinant(compute_cholesky(segment))
            ratio += np.log(np.abs(factor.frames.U.diagonal() / splu(frames).U.diagonal())).sum()
        return -float(ratio) / 2
