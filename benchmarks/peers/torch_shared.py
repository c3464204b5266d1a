"""Code that the trials of the torch libraries share."""

from itertools import pairwise

import torch
import torch._dynamo  # torch.optim would import it in the timed section
from torch import nn

LBFGS_STEPS = 50  # between two scores; each pause costs up to three evaluations of the loss
_LBFGS_LOSS_SCALE = 1e12  # torch's L-BFGS skips curvature updates when y·s ≤ 1e-10, so it stalls on a small loss


class Field(nn.Module):
    """The networks of `task`, as a function from points to (Re u, Im u)."""

    def __init__(self, task):
        super().__init__()
        torch.manual_seed(task.seed)
        self.task = task
        self.networks = nn.ModuleList(
            [task.module_class(2, 2)] if task.module_class else map(_build_mlp, task.layer_sizes)
        )

    def forward(self, points):
        return self.task.evaluate_field(self.networks[0], points, torch)

    def compute_residual(self, points, u):
        """[points, 2], by reverse mode: nested forward mode is slower in torch."""

        def differentiate(values):
            return torch.autograd.grad(values, points, torch.ones_like(values), create_graph=True)[0].unbind(1)

        parts = u.unbind(1)
        u_x, u_t = zip(*map(differentiate, parts), strict=True)
        u_xx = [differentiate(part)[0] for part in u_x]
        return torch.stack(self.task.compute_residual(self.networks, points.detach(), parts, u_t, u_xx), 1)

    def create_estimate(self):
        def convert_to_numpy(network):
            return lambda inputs: network(torch.as_tensor(inputs)).detach().numpy()

        return self.task.create_estimate(list(map(convert_to_numpy, self.networks)))


def configure_torch(task):
    """Return the loss weights by name. A user's module is trained by Adam in float32, and otherwise L-BFGS is used."""
    torch.set_default_dtype(torch.float32 if task.module_class else torch.float64)
    weights = {"pde": 1.0} | {name: samples.weight for name, samples in task.samples.items()}
    if task.module_class:
        return weights
    torch.set_num_threads(1)  # faster than two on arrays this small
    return {name: _LBFGS_LOSS_SCALE * weight for name, weight in weights.items()}


def _build_mlp(sizes):
    """With Glorot's normal initialization, as DeepXDE's `FNN` has it."""
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    for layer in layers:
        nn.init.xavier_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(module for layer in layers[:-1] for module in (layer, nn.Tanh())), layers[-1])
