"""Baseline networks. Each maps [points, input_size] coordinates in [-1, 1] to [points, output_size]."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "tanh": torch.tanh,
    "sine": torch.sin,
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
}
_ADAPTIVE_SLOPE_FACTOR = 10.0  # the paper's n, which makes the slope learn faster than the weights


class Dense(nn.Linear):
    """A layer with Glorot's normal initialization, followed by its `activation`.

    If `adaptive`, that has a trainable slope, σ(n a z) with n a = 1 at first (Jagtap, Kawaguchi and Karniadakis,
    Proc. R. Soc. A 476, 20200334, 2020: layer-wise, without slope recovery).
    """

    def __init__(
        self, input_size: int, output_size: int, activation: str | None = None, adaptive: bool = False
    ) -> None:
        super().__init__(input_size, output_size)
        nn.init.xavier_normal_(self.weight)
        nn.init.zeros_(self.bias)
        if activation not in (None, *_ACTIVATIONS):
            raise ValueError(f"activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}")
        self.activation = activation
        self.slope = nn.Parameter(torch.tensor(1 / _ADAPTIVE_SLOPE_FACTOR)) if adaptive else None

    def forward(self, inputs: Tensor) -> Tensor:
        z = super().forward(inputs)
        if self.slope is not None:
            z = z * (_ADAPTIVE_SLOPE_FACTOR * self.slope)
        return _ACTIVATIONS[self.activation](z) if self.activation else z


class FourierFeatures(nn.Module):
    """The cosines and sines of `count` fixed random frequencies, whose standard deviation is `scale`."""

    frequencies: Tensor

    def __init__(self, input_size: int, count: int, scale: float) -> None:
        super().__init__()
        self.register_buffer("frequencies", scale * torch.randn(input_size, count))

    def forward(self, inputs: Tensor) -> Tensor:
        phases = inputs @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], 1)


class MLP(nn.Sequential):
    """`depth` hidden layers (Raissi, Perdikaris and Karniadakis, J. Comput. Phys. 378, 686, 2019)."""

    def __init__(
        self, input_size: int, output_size: int, width: int, depth: int, activation: str, adaptive: bool = False
    ) -> None:
        sizes = pairwise([input_size, *[width] * depth])
        super().__init__(*(Dense(*pair, activation, adaptive) for pair in sizes), Dense(width, output_size))


class FourierMLP(nn.Sequential):
    """An MLP on random Fourier features (Tancik et al., NeurIPS 2020; Wang, Wang and Perdikaris, CMAME 384, 2021)."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int,
        depth: int,
        activation: str,
        adaptive: bool = False,
        scale: float = 2.0,
    ) -> None:
        count = (width + 1) // 2
        features = FourierFeatures(input_size, count, scale)
        super().__init__(features, MLP(2 * count, output_size, width, depth, activation, adaptive))


class ModifiedMLP(nn.Module):
    """Each hidden layer gates two encodings of the input (Wang, Teng and Perdikaris, SIAM J. Sci. Comput. 43, 2021)."""

    def __init__(
        self, input_size: int, output_size: int, width: int, depth: int, activation: str, adaptive: bool = False
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(Dense(input_size, width, activation, adaptive) for _ in range(2))
        sizes = pairwise([input_size, *[width] * depth])
        self.layers = nn.ModuleList(Dense(*pair, activation, adaptive) for pair in sizes)
        self.output = Dense(width, output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        u, v = (encoder(inputs) for encoder in self.encoders)
        hidden, difference = inputs, v - u
        for layer in self.layers:
            hidden = u + layer(hidden) * difference
        return self.output(hidden)


class PirateNet(nn.Module):
    """Gated residual blocks that start as the identity (Wang, Li, Chen and Perdikaris, JMLR 25, 402, 2024).

    A block has three layers, and `depth` is rounded up to whole blocks. The paper's random weight factorization and
    its least-squares initialization of the output layer are left out.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int,
        depth: int,
        activation: str,
        adaptive: bool = False,
        scale: float = 2.0,
    ) -> None:
        super().__init__()
        width, block_count = width + width % 2, -(-depth // 3)
        self.features = FourierFeatures(input_size, width // 2, scale)
        self.encoders = nn.ModuleList(Dense(width, width, activation, adaptive) for _ in range(2))
        self.layers = nn.ModuleList(Dense(width, width, activation, adaptive) for _ in range(3 * block_count))
        self.alphas = nn.Parameter(torch.zeros(block_count))
        self.output = Dense(width, output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        state = self.features(inputs)
        u, v = (encoder(state) for encoder in self.encoders)
        difference = u - v
        for index, alpha in enumerate(self.alphas):
            hidden = v + self.layers[3 * index](state) * difference
            hidden = v + self.layers[3 * index + 1](hidden) * difference
            state = state + alpha * (self.layers[3 * index + 2](hidden) - state)
        return self.output(state)
