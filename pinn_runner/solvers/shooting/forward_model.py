"""From the parameters to the samples that they predict."""

import numpy as np
import torch
from torch import Tensor

from pinn_runner.observations.imaging import BLUR, ImagingModel
from pinn_runner.solvers.shooting.discretization import Discretization


class ForwardModel:
    """Of the first `horizon` frames of each segment. Lists are over the segments."""

    def __init__(
        self, discretization: Discretization, horizon: int | None = None, step: float | None = None, order: int = 2
    ) -> None:
        self.discretization, self.horizon, segments = discretization, horizon, discretization.data.segments
        step = step or discretization.resolution.step
        self.frames = [segment.frames[:horizon] for segment in segments]
        self.integrators = [discretization.build_integrator(s.frames.times, step, order, horizon) for s in segments]
        self.imaging = [self.build_imaging(frames.pixel_coordinates) for frames in self.frames]

    def build_imaging(self, pixel_coordinates: list[np.ndarray]) -> ImagingModel:
        discretization, data = self.discretization, self.discretization.data
        basis = discretization.build_background_basis(pixel_coordinates)
        return ImagingModel(
            discretization.grid, pixel_coordinates, data.pixel_sizes, data.operator, basis, discretization.device
        )

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.discretization.device)

    def get_imaging_parameters(self, parameters: Tensor, segment: int) -> tuple[Tensor, Tensor]:
        """Those of the frames [frames, kinds], and those of the instrument, with any stated blur added."""
        discretization, data = self.discretization, self.discretization.data
        stated = torch.zeros_like(parameters[discretization.instrument_block])
        stated[BLUR] = ((data.instrument.blur or 0.0) / data.pixel_sizes[0]) ** 2
        frames = parameters[discretization.frame_blocks[segment]].view(discretization.frame_kind_count, -1).T
        return frames[: self.horizon], parameters[discretization.instrument_block] + stated

    def compute_modes(self, parameters: Tensor) -> list[Tensor]:
        inputs = self.discretization.build_inputs
        return [integrator.compute_frames(inputs(parameters, n)) for n, integrator in enumerate(self.integrators)]

    def apply_imaging(self, parameters: Tensor, modes: list[Tensor]) -> list[Tensor]:
        return [
            imaging(modes[n], *self.get_imaging_parameters(parameters, n)) for n, imaging in enumerate(self.imaging)
        ]

    def predict_samples(self, parameters: np.ndarray, modes: list[Tensor] | None = None) -> list[np.ndarray]:
        vector = self.to_tensor(parameters)
        return [samples.cpu().numpy() for samples in self.apply_imaging(vector, modes or self.compute_modes(vector))]

    def compute_residuals(self, parameters: np.ndarray, modes: list[Tensor] | None = None) -> list[np.ndarray]:
        """Prediction minus observation."""
        pairs = zip(self.predict_samples(parameters, modes), self.frames, strict=True)
        return [samples - frames.values for samples, frames in pairs]
