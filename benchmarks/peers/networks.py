"""Networks as a user would write them, for the epoch benchmark."""

import torch
from torch import nn

WIDTH = 64


class TanhMlp(nn.Sequential):
    def __init__(self, input_size, output_size):
        super().__init__()
        for size in (input_size, WIDTH, WIDTH, WIDTH):
            self.extend([nn.Linear(size, WIDTH), nn.Tanh()])
        self.append(nn.Linear(WIDTH, output_size))


class GatedFourierMlp(nn.Module):
    """Random Fourier features, and hidden layers that interpolate between two encodings of them."""

    def __init__(self, input_size, output_size):
        super().__init__()
        self.register_buffer("frequencies", 2 * torch.randn(input_size, WIDTH // 2))
        self.encoders = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.output = nn.Linear(WIDTH, output_size)

    def forward(self, points):
        phases = points @ self.frequencies
        hidden = torch.cat([phases.cos(), phases.sin()], -1)
        first, second = (encoder(hidden).tanh() for encoder in self.encoders)
        for layer in self.layers:
            gate = layer(hidden).tanh()
            hidden = gate * first + (1 - gate) * second
        return self.output(hidden)


class NormalizedResNet(nn.Module):
    """Two residual blocks with layer normalization and GELU."""

    def __init__(self, input_size, output_size):
        super().__init__()
        self.input, self.output = nn.Linear(input_size, WIDTH), nn.Linear(WIDTH, output_size)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(2)
        )

    def forward(self, points):
        hidden = self.input(points)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden)
