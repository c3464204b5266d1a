"""Synthetic noise and instrument effects, for planning an experiment."""

from collections.abc import Callable

import numpy as np

from pinn_runner.config.schema import NoiseConfig
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import Grid, build_grid_points

OVERSAMPLING = 3  # points per pixel for shifting and blurring; heuristic: interpolation error against evaluations of u
TRUNCATION_STDS = 5  # the padding for a Gaussian blur or shift, which exceeds it with probability 6e-7


def add_noise(
    values: np.ndarray,
    kind: str,
    level: float,
    scale: float,
    rng: np.random.Generator,
    correlate: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Perturb the real and the imaginary part independently. `scale` does not apply to relative noise."""
    parts = np.stack([values.real, values.imag])
    draws = correlate(
        rng.choice([-1.0, 1.0], parts.shape) if kind == "relative_sign" else rng.standard_normal(parts.shape)
    )
    if kind == "gaussian":
        parts += level * scale * draws
    elif kind == "shot":
        parts += level * np.sqrt(scale * np.abs(values)) * draws
    else:
        parts *= 1 + level * draws
    return parts[0] + 1j * parts[1] if np.iscomplexobj(values) else parts[0]


class InstrumentSimulator:
    """Simulates frames [shots, pixels..., times] on a uniform grid.

    Each effect has its own random stream, so enabling one leaves the draws of the others unchanged.
    """

    def __init__(self, noise: NoiseConfig, grid: Grid, seed: int) -> None:
        self.noise, self.grid, self.seed = noise, grid, seed
        self.shape = [len(coordinates) for coordinates in grid.values()]

    def _create_rng(self, effect: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0, *effect.encode()])

    def _draw_per_frame(self, effect: str, shot_count: int) -> np.ndarray:
        shape = (shot_count, *(1 for _ in self.shape[:-1]), self.shape[-1])
        return getattr(self.noise, effect) * self._create_rng(effect).standard_normal(shape)

    def simulate_samples(self, evaluate_field: Callable[[np.ndarray], np.ndarray], has_phase: bool) -> np.ndarray:
        """Return the noise-free samples. `evaluate_field` maps any points to u [points, shots]."""
        from scipy import ndimage

        noise, (*transverse_axes, _) = self.noise, self.grid
        spacings = np.array([self.grid[axis][1] - self.grid[axis][0] for axis in transverse_axes])
        factor, spline_padding = (OVERSAMPLING, 2) if noise.blur or noise.frame_shift else (1, 0)
        padding = np.ceil(TRUNCATION_STDS * (noise.blur + noise.frame_shift) / spacings).astype(int) + spline_padding
        if (padding > np.array(self.shape[:-1]) / 4 + 2).any():
            raise InputError("noise.blur and noise.frame_shift together must be within a twentieth of the domain")
        fine_grid = self.grid | {
            axis: self.grid[axis][0] + spacing / factor * np.arange(-factor * pad, factor * (size + pad - 1) + 1)
            for axis, spacing, pad, size in zip(transverse_axes, spacings, padding, self.shape, strict=False)
            if factor > 1
        }
        u = evaluate_field(build_grid_points(fine_grid)).T.reshape(-1, *map(len, fine_grid.values()))
        if noise.frame_shift:
            rng = self._create_rng("frame_shift")
            for shot, frame in np.ndindex(len(u), u.shape[-1]):
                shift = noise.frame_shift * rng.standard_normal(len(spacings)) * factor / spacings
                u[shot, ..., frame] = ndimage.shift(u[shot, ..., frame], shift, order=5, mode="nearest")
        phase = self._draw_per_frame("frame_phase", len(u)) + self._draw_per_frame("phase_walk", len(u)).cumsum(-1)
        gain = np.exp(self._draw_per_frame("frame_gain", len(u)))
        values = (u * np.exp(1j * phase) if has_phase else np.abs(u) ** 2) * gain
        # A standard deviation of zero leaves an axis unfiltered.
        values = ndimage.gaussian_filter(values, [0, *(noise.blur * factor / spacings), 0], truncate=TRUNCATION_STDS)
        pixels = (slice(factor * p, factor * (p + size), factor) for p, size in zip(padding, self.shape, strict=False))
        return values[:, *pixels].ravel() + noise.background

    def correlate_noise(self, draws: np.ndarray) -> np.ndarray:
        """Filter white `draws` [parts, samples] so that samples d apart along an axis have the correlation ρ^(d²)."""
        frames = draws.reshape(-1, *self.shape)
        for dimension, (axis, size) in enumerate(zip(self.grid, self.shape, strict=True), 1):
            if correlation := getattr(self.noise.correlation, axis):
                spectrum = np.fft.rfft(correlation ** (size * np.fft.fftfreq(size)) ** 2).real.clip(0)
                # The convolution is circular, so the two ends of an axis are correlated.
                rows = np.fft.irfft(np.fft.rfft(np.moveaxis(frames, dimension, -1)) * np.sqrt(spectrum), size)
                frames = np.moveaxis(rows, -1, dimension)
        return frames.reshape(draws.shape)

    def add_outliers(self, values: np.ndarray) -> np.ndarray:
        """An outlier is one to three times the peak of `values`; a dead pixel is zero in every frame."""
        frames, rng = values.reshape(-1, np.prod(self.shape[:-1]), self.shape[-1]).copy(), self._create_rng("outliers")
        is_outlier = rng.random(frames.shape) < self.noise.outliers
        frames[is_outlier] = np.abs(values).max() * rng.uniform(1, 3, is_outlier.sum())
        frames[:, self._create_rng("dead_pixels").permutation(frames.shape[1])[: self.noise.dead_pixels]] = 0
        return frames.ravel()
