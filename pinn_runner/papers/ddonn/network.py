"""DdONN: a shared encoder, a head for each region, a complex convolution and a cascade of Fresnel layers."""

from collections.abc import Mapping
from dataclasses import asdict
from math import prod

import numpy as np
import torch
from torch import Tensor

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import Solution
from pinn_runner.numerics.grids import build_grid_points
from pinn_runner.numerics.linalg import apply_linear_layer, get_chunk_factor
from pinn_runner.papers.ddonn.models import DdONNSettings
from pinn_runner.papers.ddonn.regions import compute_core_mask, compute_core_weight
from pinn_runner.papers.ddonn.sampled_field import SampledField

HALF_WIDTHS = (5.0, 3.0, 1.0)  # of the paper's domain, onto which coordinates with units are mapped
_CHUNK_VALUE_COUNT = 2**20  # in one layer's output; a larger tensor leaves the cache and is reallocated at every epoch
_ACTIVATIONS = {"sine": torch.sin, "relu": torch.relu, "tanh": torch.tanh, "silu": torch.nn.functional.silu}


class DdONN:
    """The field over `scale` on the samples' grid, with newly initialized weights.

    The mask, the convolution and the diffraction act on the first two axes, and separately on each frame along a
    third. With `is_transparent`, the convolution and the diffraction start as the identity.
    """

    def __init__(
        self, problem: Problem, settings: DdONNSettings, scale: float, is_transparent: bool, template: Tensor
    ) -> None:
        assert settings.width and settings.depth and settings.activation and problem.dataset.grid
        self.settings = settings
        self.grid = problem.dataset.grid
        self.scale = scale
        self.is_transparent = is_transparent
        self.shape = [len(x) for x in self.grid.values()]
        self._activation = _ACTIVATIONS[settings.activation]
        window = self.grid
        if not problem.is_dimensionless:
            axes = zip(self.grid.items(), HALF_WIDTHS, strict=False)
            window = {axis: half_width * (2 * (x - x[0]) / np.ptp(x) - 1) for (axis, x), half_width in axes}
        self.core_weight = compute_core_weight(settings, compute_core_mask(settings, problem.dataset), window)

        # Sorted by the core's weight, each head's points are one slice, so no head is evaluated where it has no weight.
        weight = np.repeat(self.core_weight, prod(self.shape[2:])) if settings.decomposed else np.ones(prod(self.shape))
        order = np.argsort(weight, kind="stable")
        self._inputs = template.new_tensor(build_grid_points(window)[order])
        self._sorted_weight = template.new_tensor(weight[order])[:, None]
        self._inverse_order = torch.as_tensor(np.argsort(order), device=template.device)
        self._heads = {"center": slice(int((weight == 0).sum()), len(weight))}
        self._heads |= {"edge": slice(0, int((weight < 1).sum()))} if settings.decomposed else {}

        fx, fy = (np.fft.fftfreq(len(x), np.ptp(x) / (len(x) - 1)) for x in list(window.values())[:2])
        self._chirp = template.new_tensor(-np.pi * np.multiply.outer(settings.distances, fx[:, None] ** 2 + fy**2))

        fan_ins = [len(self.grid), *[settings.width] * settings.depth]
        self._layers = {f"shared{n}": (settings.width, fan_ins[n]) for n in range(settings.depth - 1)}
        for head in self._heads:
            self._layers |= {f"{head}_hidden": (settings.width, fan_ins[-2]), f"{head}_output": (2, settings.width)}
        # The shapes of the tensors in the two consecutive blocks of the weights.
        self.network_shapes = {
            key: size
            for name, shape in self._layers.items()
            for key, size in ((name, shape), (f"{name}_bias", shape[:1]))
        }
        optics = {"phi": (len(self._heads),)} | ({"kernel": (2, 3, 3)} if settings.convolution else {})
        self.optics_shapes = optics | {"wavelength": (len(settings.distances),), "screen": tuple(self._chirp.shape)}
        self.weights = template.new_zeros(sum(map(prod, (self.network_shapes | self.optics_shapes).values())))
        self._initialize_weights(np.random.default_rng([settings.seed, 1]))

    def split_named_weights(self, weights: Tensor) -> dict[str, Tensor]:
        shapes = self.network_shapes | self.optics_shapes
        return dict(zip(shapes, split_into_shapes(shapes, weights), strict=True))

    def forward(self, weights: Tensor) -> Tensor:
        """The field over `scale` as [2, grid...]: the real and the imaginary part."""
        named = self.split_named_weights(weights)
        size = max(_CHUNK_VALUE_COUNT * get_chunk_factor(weights) // (self.settings.width or 1), 1)
        fused = torch.cat([self._fuse_heads(named, start, start + size) for start in range(0, len(self._inputs), size)])
        frames = fused.index_select(0, self._inverse_order).view(*self.shape[:2], -1).permute(2, 0, 1)
        if self.settings.convolution:
            frames = _convolve_frames(frames, torch.complex(*named["kernel"]))
        if self.settings.distances:
            # Nothing acts between the layers, so the cascade is one product in Fourier space.
            wavelength = named["wavelength"] - (self.settings.wavelength if self.is_transparent else 0.0)
            phase = (wavelength[:, None, None] * self._chirp + named["screen"]).sum(0)
            frames = torch.fft.ifft2(torch.fft.fft2(frames) * torch.complex(phase.cos(), phase.sin()))
        return torch.view_as_real(frames).permute(3, 1, 2, 0).reshape(2, *self.shape)

    def evaluate_field(self, points: np.ndarray) -> np.ndarray:
        return SampledField(self.grid, self.evaluate_on_grid(), {}).evaluate_field(points)

    def evaluate_on_grid(self) -> np.ndarray:
        real, imaginary = self.forward(self.weights).double().cpu().numpy()
        return self.scale * (real + 1j * imaginary)

    def to_solution(self, losses: dict[str, float]) -> Solution:
        """The field, with the learned optical parameters as metrics and the core's mask for the figures."""
        named = {name: tensor.cpu().clone() for name, tensor in self.split_named_weights(self.weights).items()}
        state = {"settings": asdict(self.settings), "transparent": self.is_transparent, "named_weights": named}
        solution = Solution(SampledField(self.grid, self.evaluate_on_grid(), state), losses)
        if self.settings.distances:
            solution.metrics["wavelength"] = float(named["wavelength"].mean())
        if self.settings.decomposed:
            solution.metrics |= {f"{head}_phi": float(phi) for head, phi in zip(self._heads, named["phi"], strict=True)}
            solution.arrays["core"] = self.core_weight == 1
        return solution

    def _initialize_weights(self, rng: np.random.Generator) -> None:
        named = self.split_named_weights(self.weights)

        def fill_uniform(name: str, bound: float) -> None:
            named[name].copy_(torch.from_numpy(rng.uniform(-bound, bound, named[name].shape)))

        for name, (_, fan_in) in self._layers.items():
            gain = 1.0
            if self.is_transparent:  # at full gain, a deep sine network is rougher than any physical field
                gain, max_bias = (0.1, 0.0) if name.endswith("output") else (0.5, 1.0)
                fill_uniform(f"{name}_bias", max_bias)
            fill_uniform(
                name, ((self.settings.omega or 1.0) if fan_in == len(self.grid) else gain) * (6 / fan_in) ** 0.5
            )
        named["wavelength"].fill_(self.settings.wavelength)
        if self.settings.convolution and self.is_transparent:
            named["kernel"][0, 1, 1] = 1
        elif self.settings.convolution:
            fill_uniform("kernel", 1 / 3)  # torch's default for a 3 × 3 convolution

    def _fuse_heads(self, named: dict[str, Tensor], start: int, stop: int) -> Tensor:
        """The weighted sum of the heads' complex outputs, at the sorted points from `start` to `stop`."""

        def apply_layer(name: str, inputs: Tensor) -> Tensor:
            return apply_linear_layer(inputs, named[name], named[f"{name}_bias"])

        features, core_weight = self._inputs[start:stop], self._sorted_weight[start:stop]
        for name in list(self._layers)[: -2 * len(self._heads)]:
            features = self._activation(apply_layer(name, features))
        fused = features.new_zeros(len(features), dtype=features.dtype.to_complex())
        for (head, span), phi in zip(self._heads.items(), named["phi"], strict=True):
            first, last = max(span.start - start, 0), min(span.stop - start, len(features))
            if first < last:
                inputs = features if last - first == len(features) else features[first:last]
                output = apply_layer(f"{head}_output", self._activation(apply_layer(f"{head}_hidden", inputs)))
                weight = core_weight[first:last] if head == "center" else 1 - core_weight[first:last]
                weighted = torch.view_as_complex(output * weight) * torch.exp(1j * phi)
                fused = fused + torch.nn.functional.pad(weighted, (first, len(features) - last))
        return fused


def split_into_shapes(shapes: Mapping[str, tuple[int, ...]], weights: Tensor) -> list[Tensor]:
    tensors = weights.split(list(map(prod, shapes.values())))
    return [tensor.view(shape) for tensor, shape in zip(tensors, shapes.values(), strict=True)]


def _convolve_frames(frames: Tensor, kernel: Tensor) -> Tensor:
    """A 3 × 3 cross-correlation with zero padding. With one channel, a matrix product is faster than conv2d."""
    padded, (_, height, width) = torch.nn.functional.pad(frames, (1, 1, 1, 1)), frames.shape
    shifted = torch.stack([padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)])
    return (kernel.flatten() @ shifted.flatten(1)).view(frames.shape)
