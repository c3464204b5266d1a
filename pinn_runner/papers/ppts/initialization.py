"""The initial weights of the published networks."""

import numpy as np
import torch
from torch import Tensor

from pinn_runner.config.schema import InitializationConfig
from pinn_runner.models.network import Network
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.papers.ppts.models import PaperNetworkSettings, PptsPaperSettings


def initialize_weights(model: PointwiseModel, settings: PaperNetworkSettings) -> None:
    rng, networks = np.random.default_rng([settings.seed, 1]), []
    for name, network in model.ansatzes.items():
        assert isinstance(network, Network)
        networks.append(tensors := network.split_weights(model.weight_blocks[name]))
        if isinstance(settings, PptsPaperSettings):
            _initialize_xavier(network, tensors[::2], settings.start, rng)
        else:
            _initialize_by_fan_in(network, tensors, settings.initialization, rng)
        if isinstance(settings, PptsPaperSettings) and name in model.function_models:
            for matrix, bias in zip(tensors[::2], tensors[1::2], strict=True):
                matrix.view(network.copies, -1)[1:] *= settings.start.v_im_gain or 1.0
                bias.fill_(settings.start.v_bias or 0.0)
        tensors[0] *= settings.omega or 1.0
    if isinstance(settings, PptsPaperSettings):
        for bias in networks[0][1::2]:
            bias.copy_(torch.from_numpy(rng.normal(0, settings.start.u_bias or 0.0, bias.shape)))
        if not settings.start.u_bias:
            networks[0][-1][0] = 0.01  # with all biases zero u(0, 0) is exactly zero, where ln|u|² is not finite


def _initialize_xavier(
    network: Network, matrices: list[Tensor], start: InitializationConfig, rng: np.random.Generator
) -> None:
    for layer, matrix in enumerate(matrices):
        fan_in = network.width if layer else len(network.center)
        fan_out = network.width if layer < network.depth else network.output_count // network.copies
        if start.fans == "branch" and network.binary and 0 < layer < network.depth:
            fan_in, fan_out = matrix.shape[2], max(matrix.shape[1] // 2, 1)
        bound, shape = (6 / (fan_in + fan_out)) ** 0.5, matrix.shape
        values = rng.normal(0, bound / 3**0.5, shape) if start.draw == "normal" else rng.uniform(-bound, bound, shape)
        matrix.copy_(torch.from_numpy(values))


def _initialize_by_fan_in(network: Network, tensors: list[Tensor], scheme: str, rng: np.random.Generator) -> None:
    """The `scheme` "torch" is the default of `torch.nn.Linear`, biases included."""
    for layer, (matrix, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        bound = ({"siren": 6, "torch": 1}[scheme] / (network.width if layer else len(network.center))) ** 0.5
        for tensor in (matrix, bias) if scheme == "torch" else (matrix,):
            tensor.copy_(torch.from_numpy(rng.uniform(-bound, bound, tensor.shape)))
