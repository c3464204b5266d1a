"""The first paper's loss in its plain form: dense layers, complex arithmetic and nested autograd.

It is the baseline of `epoch_time` and the reference implementation of the tests.
"""

import numpy as np
import torch

from pinn_runner.models.pointwise import FIELD_BLOCK

ACTIVATIONS = {"tanh": torch.tanh, "silu": torch.nn.functional.silu, "sine": torch.sin}
RESIDUALS = {
    "cqnlse": lambda u, power, V, c: c["alpha"] * power * u + c["beta"] * power**2 * u + V * u,
    "log_nlse": lambda u, power, V, c: -V * u - c["sigma"] * torch.log(power) * u,
}


def build_dense_networks(network, weights):
    """Return [(matrix, bias), ...] for each copy in `network`, with the blocks expanded into dense matrices."""
    tensors = network.split_weights(weights)
    copies = [[] for _ in range(network.copies)]
    for layer, (matrix, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        blocks = matrix.chunk(network.copies, dim=0 if layer else 1)
        for copy, copy_blocks, copy_bias in zip(copies, blocks, bias.chunk(network.copies), strict=True):
            copy.append((torch.block_diag(*copy_blocks), copy_bias))
    return copies


def evaluate_mlp(layers, activation, inputs):
    for matrix, bias in layers[:-1]:
        inputs = activation(torch.nn.functional.linear(inputs, matrix, bias))
    return torch.nn.functional.linear(inputs, *layers[-1])


def compute_derivatives(values, points):
    """Return the derivatives of the complex `values` along x and t."""
    real, imaginary = (torch.autograd.grad(p.sum(), points, create_graph=True)[0] for p in (values.real, values.imag))
    return torch.complex(real, imaginary).unbind(1)


def compute_mean_square(values):
    return (values.real**2 + values.imag**2).mean()


class NestedLoss:
    """Takes its points and sizes from the product's `loss`, but none of its arithmetic."""

    def __init__(self, loss, config):
        problem, counts, template = loss.problem, config.recipe.points, loss.weights
        self.model, self.config = loss.model, config
        self.points = template.new_tensor(loss.points)
        (left, start), (right, end) = problem.bounds
        t, x = np.linspace(start, end, counts.boundary), np.linspace(left, right, counts.initial)
        point_sets = [
            (problem.dataset.points, problem.dataset.values),
            *((known.points, known.values) for known in problem.conditions.get_field_values(t, x)),
        ]
        self.set_sizes = [len(points) for points, _ in point_sets]
        self.target_points = template.new_tensor(np.concatenate([points for points, _ in point_sets]))
        self.targets = torch.tensor(np.concatenate([values for _, values in point_sets])).to(
            template.dtype.to_complex()
        )
        self.corners = template.new_tensor([[left, start], [right, start]])
        self.edge_potential = torch.tensor(problem.conditions.edge_potential).to(self.targets)

    def build_evaluator(self, weights):
        """Return the function points -> (u, V), where V is None unless `with_potential`."""
        model, activation = self.model, ACTIVATIONS[self.config.model.activation]
        networks = {
            name: build_dense_networks(net, weights[model.layout[name]]) for name, net in model.ansatzes.items()
        }
        (u_net,), v_nets = networks[FIELD_BLOCK], networks.get("V")

        def evaluate_fields(points, with_potential=True):
            outputs = evaluate_mlp(u_net, activation, points)
            u = torch.complex(outputs[:, 0], outputs[:, 1])
            if not with_potential:
                return u, None
            if v_nets is None:
                return u, torch.complex(outputs[:, 2], outputs[:, 3])
            x = points[:, :1]
            real, imaginary = (evaluate_mlp(net, activation, x)[:, 0] for net in v_nets)
            if model.symmetric_functions:
                real = (real + evaluate_mlp(v_nets[0], activation, -x)[:, 0]) / 2
                imaginary = (imaginary - evaluate_mlp(v_nets[1], activation, -x)[:, 0]) / 2
            return u, torch.complex(real, imaginary)

        return evaluate_fields

    def __call__(self, weights):
        evaluate_fields, loss_weights = self.build_evaluator(weights), self.config.recipe.weights
        points = self.points.clone().requires_grad_()
        u, V = evaluate_fields(points)
        u_x, u_t = compute_derivatives(u, points)
        compute_potential_terms = RESIDUALS[self.config.equation.published_as]
        power = u.real**2 + u.imag**2
        residual = (
            1j * u_t
            + compute_derivatives(u_x, points)[0]
            + compute_potential_terms(u, power, V, self.config.equation.coefficients)
        )
        misfits = (evaluate_fields(self.target_points, with_potential=False)[0] - self.targets).split(self.set_sizes)
        data, left, right, initial = map(compute_mean_square, misfits)
        edge_loss = 2 * compute_mean_square(evaluate_fields(self.corners)[1] - self.edge_potential)
        losses = {
            "pde": compute_mean_square(residual),
            "data": data,
            "boundary": left + right + edge_loss,
            "initial": initial,
        }
        if loss_weights.gradient:
            losses["gradient"] = sum(map(compute_mean_square, compute_derivatives(residual, points)))
        if loss_weights.stationary:
            losses["stationary"] = compute_mean_square(compute_derivatives(V, points)[1])
        return losses | {"total": sum(getattr(loss_weights, name) * value for name, value in losses.items())}
