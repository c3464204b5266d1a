import torch
from torch import nn


class GaborNet(nn.Module):
    """[points, input_size] coordinates in [-1, 1] to [points, output_size]."""

    def __init__(self, input_size, output_size, width):
        super().__init__()
        self.phase, self.envelope = nn.Linear(input_size, width), nn.Linear(input_size, width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, output_size))

    def forward(self, x):
        return self.head(torch.sin(3 * self.phase(x)) * torch.exp(-self.envelope(x).square()))


class Focal:
    """Weights each collocation point by its share of the residual."""

    interval = 100  # epochs between calls

    def __call__(self, state):
        residual = state.residuals["pde"]
        return {"pde": 0.5 + 0.5 * residual / residual.mean()}
