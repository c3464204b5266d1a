"""A point in parameter space, and the first one of a fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pinn_runner.numerics.nodal_basis import NodalBasis
from pinn_runner.numerics.periodic import to_points
from pinn_runner.observations.imaging import PHASE
from pinn_runner.solvers.shooting.discretization import Discretization
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.instrument_effects import create_initial_structure
from pinn_runner.solvers.shooting.options import INITIALIZATION
from pinn_runner.solvers.shooting.priors import DIFFUSE, ModelStructure, Priors
from pinn_runner.solvers.shooting.resolution import Resolution
from pinn_runner.solvers.shooting.scales import WaveScales


class Estimate(NamedTuple):
    discretization: Discretization
    parameters: np.ndarray
    structure: ModelStructure  # assumed until empirical Bayes selects one

    def create_default_priors(self) -> Priors:
        return Priors.create_default(*self)

    def adapt_resolution(self, resolution: Resolution | None = None) -> "Estimate":
        """On `resolution`, by default the present one, with its step and absorption adapted to the coefficients."""
        old = self.discretization
        adapted = (resolution or old.resolution).adapt_to(old.get_coefficients(self.parameters))
        if resolution is None and adapted.is_close(old.resolution):
            return self
        new = Discretization(adapted, old.device)
        return Estimate(new, new.interpolate_parameters(old, self.parameters), self.structure)

    def align_phases(self, start: int, horizon: int | None = None) -> tuple["Estimate", np.ndarray]:
        """With any free phase optimal from frame `start` on, and each frame's relative error above the noise."""
        discretization, data, parameters = self.discretization, self.discretization.data, self.parameters.copy()
        errors = np.zeros(data.max_frame_count)[:horizon]
        for index, samples in enumerate(ForwardModel(discretization, horizon).predict_samples(parameters)):
            predicted = np.where(np.abs(samples) < 1e50, samples, 1e50).reshape(len(samples), -1)
            observed, count = data.segments[index].filled_values[:horizon].reshape(predicted.shape), len(samples)
            if self.structure.frames[PHASE] == DIFFUSE:
                phases = np.angle((observed * predicted.conj()).sum(1)) * (np.arange(count) >= start)
                discretization.get_frame_parameters(parameters, index)[PHASE, :count] += phases
                predicted = predicted * np.exp(1j * phases)[:, None]
            error, power = (np.mean(np.abs(values) ** 2, 1) for values in (predicted - observed, observed))
            relative = np.sqrt((error - data.noise_power).clip(0) / (power + data.noise_power))
            errors[:count] = np.maximum(errors[:count], relative)
        return self._replace(parameters=parameters), errors


def create_initial_guess(scales: WaveScales, device: torch.device, structure: ModelStructure | None = None) -> Estimate:
    """Unknown coefficients start at zero, unless their guesses predict the first four frames clearly better."""
    data = scales.data
    discretization = Discretization(Resolution.from_scales(scales).limit_size().coarsen_if_large(), device)
    structure = structure or create_initial_structure(discretization)
    parameters = discretization.create_initial_parameters()
    for name, offset in scales.function_offsets.items():
        parameters[discretization.layout[name]][: discretization.function_nodes.size] = offset / scales.units[name]
    zero, guess = (Estimate(discretization, parameters.copy(), structure) for _ in range(2))
    for name, value in scales.bounded_guesses.items():
        guess.parameters[discretization.layout[name]] = value / scales.units[name]
    if scales.is_stationary:
        guess.parameters[:] = solve_stationary_potential(discretization, guess.parameters)
    # If conj(u) gives the same samples, χ² is even in the dispersion, and zero is a saddle point.
    if not scales.initial_guesses or data.operator.is_conjugation_invariant:
        return guess.adapt_resolution()
    guess, zero = guess.adapt_resolution(), zero.adapt_resolution()
    guess_error, zero_error = (np.nan_to_num(each.align_phases(1, 4)[1].sum(), nan=np.inf) for each in (guess, zero))
    return guess if guess_error <= INITIALIZATION.guess_error_ratio * zero_error else zero


def solve_stationary_potential(discretization: Discretization, parameters: np.ndarray) -> np.ndarray:
    """With the real part of the first unknown function such that the mean frame's phase does not advance."""
    data, name, shot = discretization.data, discretization.functions[0].name, discretization.data.shots[0]
    modulus, stationary = data.operator.invert(shot.filled_values.mean(0)).ravel(), parameters.copy()
    values = NodalBasis(shot.frames.pixel_coordinates, 1).resample_values(
        modulus, discretization.initial_nodes.axis_coordinates
    )
    stationary[discretization.segment_blocks[0]][: values.size] = values.ravel()
    inputs = discretization.build_inputs(torch.tensor(stationary, device=discretization.device), 0)
    step = 1e-6 / discretization.scales.rate
    integrator = discretization.build_integrator(shot.frames.times[0] + np.array([0, step]), step, 2)

    def compute_phase_advance(offset: float) -> np.ndarray:
        shifted = inputs.values | {name: inputs.values[name] + offset * discretization.scales.units[name]}
        before, after = to_points(integrator.compute_frames(replace(inputs, values=shifted)), len(discretization.grid))
        return ((after * before.conj()).imag / (before.abs() ** 2 + INITIALIZATION.min_modulus**2)).cpu().numpy()

    advance = compute_phase_advance(0.0)
    slope = compute_phase_advance(1.0) - advance
    potential = -advance.ravel() / slope.flat[np.abs(slope).argmax()]
    grid, result = NodalBasis([axis.points for axis in discretization.grid], 1), parameters.copy()
    values = grid.resample_values(potential, discretization.function_nodes.axis_coordinates)
    result[discretization.layout[name]][: values.size] = values.ravel()
    return result
