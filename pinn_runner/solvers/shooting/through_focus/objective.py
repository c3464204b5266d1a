"""The loss of a through-focus fit as a function of a preconditioned step, and its minimization by L-BFGS.

A field with detail at every pixel has too many parameters for a Jacobian. Plain gradient descent stalls in spurious
vortices, because it has to build a smooth phase of several radians from small additive steps. So a step takes the
field u to (u + w) exp(iβ), and β is preconditioned by the contrast transfer function of a weak object, Σ sin²(ω(k) z).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, ifft2, irfft2, rfft2

from pinn_runner.optimizers.lbfgs import LBFGS, Iterate
from pinn_runner.optimizers.least_squares import LinearMap
from pinn_runner.optimizers.protocols import StepResult
from pinn_runner.optimizers.stopping import StoppingCriterion, StopReason
from pinn_runner.solvers.shooting.least_squares import IterationBudget
from pinn_runner.solvers.shooting.through_focus.model import (
    ALL_PLANES,
    BACKGROUND,
    LOG_GAIN,
    FocusParameters,
    Planes,
    ThroughFocusModel,
    compute_power,
)
from pinn_runner.solvers.shooting.through_focus.options import OPTIMIZATION, Effort


@dataclass(frozen=True)
class Objective:
    """The Huber loss of the weighted residuals in `planes`, plus ½ Σ P(k) |û(k)|² + ½ Σ Q(x) |u(x) - m(x)|²."""

    model: ThroughFocusModel
    observed: Tensor  # intensities [planes, pixels...]
    weights: Tensor
    # [4, planes, planes]: for each column of the frame parameters, the projector onto the steps that it may take.
    frame_projectors: Tensor
    # With an offset c [planes, 1, 1] the residual is that of √(I + c), which has fewer local minima than that of I.
    modulus_offset: Tensor | None = None
    prior_precision: Tensor | None = None  # P, which broadcasts to [coherent modes, grid...]
    spatial_precision: Tensor | None = None  # Q
    illumination: Tensor | None = None  # m is the multiple of this unit plane wave that minimizes the sum, or else 0
    whiten: LinearMap | None = None  # a symmetric map of the weighted residuals
    planes: Planes = ALL_PLANES
    fits_coefficients: bool = True

    def transform_intensities(self, intensities: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted quantity whose residual is minimized, and its derivative by the intensities."""
        weights = self.weights[self.planes]
        if self.modulus_offset is None:
            return weights * intensities, weights
        moduli = (intensities + self.modulus_offset[self.planes]).clamp_(min=OPTIMIZATION.min_intensity).sqrt_()
        return weights * moduli, weights / (2 * moduli)


class Minimum(NamedTuple):
    parameters: FocusParameters
    is_converged: bool


def minimize_objective(
    name: str, objective: Objective, start: FocusParameters, effort: Effort, budget: IterationBudget
) -> Minimum:
    """One stage of the trainer, or `start` if the `budget` is exhausted. The mean gain is moved into the field."""
    loss = PreconditionedLoss(objective, start)
    optimizer, is_converged = _StageOptimizer(loss, effort), False
    if not budget.is_exhausted:
        stage = budget.trainer.run_stage(f"l-bfgs ({name})", optimizer, 1)
        is_converged = stage.stop_reason != StopReason.ITERATION_LIMIT
    field, frames, coefficients = loss.apply_step(optimizer.weights)[0]
    log_gain = frames[:, LOG_GAIN].mean()
    frames[:, LOG_GAIN] -= log_gain
    return Minimum(FocusParameters(field * (log_gain / 2).exp(), frames, coefficients), is_converged)


class PreconditionedLoss:
    """`objective` as a function of a flat step from `start`, in which the Hessian is close to the identity."""

    def __init__(self, objective: Objective, start: FocusParameters) -> None:
        self.objective, self.start = objective, start
        model, planes = objective.model, objective.planes
        signal = model.predict_signal(start, planes)
        predicted, slopes = objective.transform_intensities(signal + start.frames[planes, BACKGROUND, None, None])
        self._target = objective.transform_intensities(objective.observed[planes])[0]
        residual = (objective.whiten or torch.clone)(predicted - self._target)
        # Within a beam, so that the dark pixels around it, which any fit explains, do not set the threshold.
        # A plane from which the field is initialized has no residual yet.
        sample = residual[signal >= OPTIMIZATION.lit_fraction * signal.mean()].abs()
        median = sample[sample > 1e-3 * sample.mean()].median()
        self.huber_threshold = OPTIMIZATION.huber_threshold * float(median.nan_to_num(1.0))
        # An initial field may lack the detail by which the frames are registered, so the search takes it from the data.
        image = signal if objective.modulus_offset is None else objective.observed[planes]
        # A step in the background comes with the common gain that best offsets it, which decouples the two.
        gain_offset = (slopes.square() * signal).sum() / (slopes * signal).square().sum().clamp(min=1e-20)
        sensitivities = [signal, *torch.gradient(image, dim=(1, 2)), 1 - gain_offset * signal]
        curvatures = torch.stack([(slopes * each).square().sum((1, 2)) for each in sensitivities], 1)
        frame_scales = torch.zeros_like(start.frames)
        frame_scales[planes] = (curvatures + 1e-2 * curvatures.mean(0) + 1e-12).rsqrt()
        # [planes, 4, planes, 4]: from a step to the change of the frame parameters.
        matrix = torch.einsum("cpq,qc,cd->pcqd", objective.frame_projectors, frame_scales, torch.eye(4).to(signal))
        matrix[:, LOG_GAIN] -= gain_offset * matrix[:, BACKGROUND].mean(0)
        self._frame_matrix = matrix.reshape(start.frames.numel(), -1)
        self._coefficient_scales = torch.zeros_like(start.coefficients)
        for index, change in enumerate(1e-3 * torch.eye(len(start.coefficients)).to(signal)):
            perturbed = model.predict_signal(start._replace(coefficients=start.coefficients + change), planes)
            self._coefficient_scales[index] = 3e-3 / (slopes * (perturbed - signal)).norm().clamp(min=1e-12)
        if not objective.fits_coefficients:
            self._coefficient_scales.zero_()
        self._field_filter, self._phase_filter = self._build_filters(signal, slopes)
        self._spectrum = fft2(start.field, norm="ortho")
        self._sizes = [2 * start.field.numel(), start.field[0].numel(), start.frames.numel(), len(start.coefficients)]
        self.size, self.sample_count = sum(self._sizes), signal.numel()

    def _build_filters(self, signal: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The Hessian's diagonal to the power -½, for each Fourier mode of w and of β, where the field is bright."""
        model, prior = self.objective.model, self.objective.prior_precision

        def average_over_beam(values: Tensor) -> Tensor:
            return (values * signal).sum((1, 2), keepdim=True) / signal.sum((1, 2), keepdim=True).clamp(min=1e-20)

        gains = self.start.frames[self.objective.planes, LOG_GAIN, None, None].exp()
        field_curvature = (gains * average_over_beam(2 * slopes.square() * signal)).sum()
        phases = model.compute_rate(self.start.coefficients).imag * model.distances[self.objective.planes, None, None]
        # A smooth phase also deflects whatever detail there is, by 2ωz/k for each radian.
        k_squared = (model.wavenumbers[0][:, None] ** 2 + model.wavenumbers[1] ** 2).clamp(min=1e-12)
        gradients = torch.gradient(signal, dim=(1, 2))
        detail = ((gradients[0].square() + gradients[1].square()) / (4 * signal + 1e-3 * signal.mean())).sum((1, 2))
        detail = OPTIMIZATION.detail_concentration * (detail / signal.sum((1, 2)).clamp(min=1e-20))[:, None, None]
        contrast = phases.sin().square() + (detail * phases.square() / k_squared).clamp(max=0.25)
        plane_curvatures = average_over_beam((2 * slopes * signal).square())
        phase_curvature = (plane_curvatures * contrast).sum(0) + OPTIMIZATION.min_transfer * plane_curvatures.mean()
        if prior is not None:
            field_curvature = field_curvature + prior
            if len(self.start.field) == 1:  # a mode k of β moves the field's strongest mode by ±k
                power = compute_power(fft2(self.start.field[0]))
                center = [-int(index) for index in torch.unravel_index(power.argmax(), power.shape)]
                centered = prior.roll(center, (0, 1))
                symmetric = (centered + centered.flip(0, 1).roll((1, 1), (0, 1))) / 2
                phase_curvature += average_over_beam(signal / gains).mean() * symmetric
        phase_filter = phase_curvature[:, : phase_curvature.shape[1] // 2 + 1].clamp(min=1e-20).rsqrt()
        phase_filter[0, 0] = 0
        return field_curvature.clamp(min=1e-20).rsqrt(), phase_filter

    def _filter_phase(self, phase: Tensor) -> Tensor:
        return irfft2(rfft2(phase) * self._phase_filter, phase.shape)

    def apply_step(self, step: Tensor) -> tuple[FocusParameters, Tensor]:
        """The parameters after `step`, and exp(iβ)."""
        start, (additive, phase, frames, coefficients) = self.start, step.split(self._sizes)
        spectrum = self._spectrum + torch.view_as_complex(additive.view(*start.field.shape, 2)) * self._field_filter
        phase = self._filter_phase(phase.view(start.field.shape[1:]))
        phasor = torch.complex(phase.cos(), phase.sin())
        parameters = FocusParameters(
            ifft2(spectrum, norm="ortho") * phasor,
            start.frames + (self._frame_matrix @ frames).view_as(start.frames),
            start.coefficients + coefficients * self._coefficient_scales,
        )
        return parameters, phasor

    def evaluate(self, step: Tensor) -> Iterate:
        objective, ((field, frames, coefficients), phasor) = self.objective, self.apply_step(step)
        model, planes, spectrum = objective.model, objective.planes, fft2(field, norm="ortho")
        propagation = model.propagate_spectrum(spectrum, frames, coefficients, planes)
        predicted, slopes = objective.transform_intensities(propagation.signal + frames[planes, BACKGROUND, None, None])
        residual = predicted.sub_(self._target)
        residual = objective.whiten(residual) if objective.whiten else residual
        clipped = residual.clamp(-self.huber_threshold, self.huber_threshold)
        loss = float(residual.sub_(clipped, alpha=0.5).mul_(clipped).sum())
        cotangent = (objective.whiten(clipped) if objective.whiten else clipped) * slopes
        spectrum_gradient, plane_gradient, coefficient_gradient = model.compute_vjp(
            propagation, cotangent, coefficients, planes
        )
        if objective.prior_precision is not None:
            loss += float((objective.prior_precision * compute_power(spectrum)).sum()) / 2
            spectrum_gradient += objective.prior_precision * spectrum
        field_gradient, frame_gradient = ifft2(spectrum_gradient, norm="ortho"), torch.zeros_like(frames)
        frame_gradient[planes] = plane_gradient
        if objective.spatial_precision is not None:
            deviation = field
            if (wave := objective.illumination) is not None:
                amplitude = (
                    objective.spatial_precision * wave.conj() * field
                ).sum() / objective.spatial_precision.sum()
                deviation = field - amplitude * wave
            loss += float((objective.spatial_precision * compute_power(deviation)).sum()) / 2
            field_gradient += objective.spatial_precision * deviation
        gradients = [
            torch.view_as_real(fft2(field_gradient * phasor.conj(), norm="ortho") * self._field_filter),
            self._filter_phase((field_gradient * field.conj()).imag.sum(0)),
            frame_gradient.flatten() @ self._frame_matrix,
            coefficient_gradient * self._coefficient_scales,
        ]
        return Iterate(step, loss, torch.cat([gradient.flatten() for gradient in gradients]))


class _StageOptimizer:
    """A whole L-BFGS minimization as one step, so that a checkpoint need not hold its history."""

    def __init__(self, loss: PreconditionedLoss, effort: Effort) -> None:
        self.loss, self.effort, self.weights = loss, effort, loss.start.frames.new_zeros(loss.size)

    def step(self) -> StepResult:
        criterion = StoppingCriterion(
            self.effort.relative_tolerance, self.effort.absolute_tolerance, OPTIMIZATION.stopping_window
        )
        lbfgs, start = LBFGS(OPTIMIZATION.history_size), self.loss.evaluate(self.weights)
        if start.gradient.any():  # w and β overlap, so the curvature is about 2, which sets the first step's length
            lbfgs.pairs.append((start.gradient, 2 * start.gradient))
        end, stop_reason = lbfgs.minimize(self.loss.evaluate, start, self.effort.max_iterations, criterion)
        self.weights.copy_(end.parameters)
        return StepResult(dict.fromkeys(("data", "total"), 2 * end.loss / self.loss.sample_count), stop_reason)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
