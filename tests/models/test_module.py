"""Modules that the adapter was not designed around, against nested autograd in float64."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pinn_runner.config.targets import NETWORKS, trust_code
from pinn_runner.errors import InputError
from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.module_checks import build_module_ansatz
from pinn_runner.numerics.taylor import compute_downward_closure

BOUNDS = np.array([[-2.0, 0.0], [3.0, 0.5]])
ORDERS = compute_downward_closure([(3, 0), (1, 1)])
SCALE = [2.0, 0.5]


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, cotangent):
        (x,) = ctx.saved_tensors
        return cotangent * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def assign_in_place(m, x):
    hidden = m.a(x)
    hidden[:, 0] = hidden[:, 1].exp()
    return m.c(hidden.tanh())


def add_to_alias(m, x):
    alias = hidden = m.a(x)
    hidden += 1
    return m.c(alias.tanh())


def attend(m, x):
    tokens = m.a(x).view(len(x), 3, 2)
    return m.c(((tokens @ tokens.mT).softmax(-1) @ tokens).flatten(1))


# Each forward method, and whether it has Taylor rules.
FORWARDS = {
    "layer norm and gelu": (lambda m, x: m.c(functional.gelu(m.norm(m.a(x)))), True),
    "rational": (lambda m, x: m.c((h := m.a(x)) / (2 + m.gain**2 + h**2) - 1 / (3 - h.cos())), True),
    "radial basis": (lambda m, x: m.c(torch.exp(-((x[:, None] - m.a.weight) ** 2).sum(-1) * m.gain)), True),
    "broadcast offsets": (lambda m, x: m.c((m.gain - x[:, :1]).sin() + (x[:, 1:] + m.gain).tanh() - m.gain), True),
    "other activations": (lambda m, x: m.c(functional.gelu(functional.silu(m.a(x)), approximate="tanh").atan()), True),
    "shared weights": (lambda m, x: m.c(m.b(m.b(m.a(x).sin()).tanh()).sigmoid()), True),
    "factorized weights": (lambda m, x: m.c(functional.softplus(x @ (m.gain[:, None] * m.a.weight).T)), True),
    "plain tensor attribute": (lambda m, x: m.c(torch.cat([(h := x @ m.frequencies).sin(), h.cos()], dim=-1)), True),
    "slices and chunks": (
        lambda m, x: torch.stack([p.mean(1) * (1 - x[:, 0]) for p in m.a(x).tanh().chunk(2, 1)], 1),
        True,
    ),
    "tokens": (lambda m, x: m.token(m.a(x).reshape(x.size(0), 3, 2).tanh()).sin().sum(1), True),
    "layer norm and softmax": (lambda m, x: m.c(m.norm(m.a(x)).softmax(1)), False),
    "attention": (attend, False),
    "custom autograd function": (lambda m, x: m.c(Swish.apply(m.a(x))), False),
    "assignment": (assign_in_place, False),
    "aliasing": (add_to_alias, False),
    "complex numbers": (lambda m, x: m.c(torch.exp(1j * m.a(x)).real), False),
    "where": (lambda m, x: m.c(torch.where((h := m.a(x)) > 0, h.tanh(), h.sin())), False),
}
INVALID_FORWARDS = {
    "output": (lambda m, x: m.a(x), r"must return real .* \[11, 2\], and returns torch.float64 \[11, 6\]"),
    "tuple": (lambda m, x: (x, x), "returns a tuple"),
    "batch norm": (lambda m, x: m.c(m.batch(m.a(x)).tanh()), r"layer batch \(BatchNorm1d\) mixes the points"),
    "centering": (lambda m, x: m.a(x).tanh()[:, :2] - x.mean(0), "forward method mixes the points"),
    "dropout": (lambda m, x: m.c(m.dropout(m.a(x)).tanh()), r"layer dropout \(Dropout\) is random"),
    "relu": (lambda m, x: m.c(m.a(x).relu()), "second derivatives .* are zero"),
    "input size": (lambda m, x: m.b(x), r"fails on .* inputs \[points, 2\].*test_module.py, line"),
}


def normalize_plainly(layer, inputs, _):
    """torch's own layer normalization has a wrong third derivative."""
    (h,) = inputs
    centered = h - h.mean(1, keepdim=True)
    return centered / (centered.square().mean(1, keepdim=True) + layer.eps).sqrt() * layer.weight + layer.bias


class Net(nn.Module):
    def __init__(self, input_size, output_size, kind):
        super().__init__()
        self.kind, self.frequencies, self.gain = kind, torch.randn(input_size, 3), nn.Parameter(torch.rand(6))
        self.a, self.b, self.c = nn.Linear(input_size, 6), nn.Linear(6, 6), nn.Linear(6, output_size)
        self.token, self.norm = nn.Linear(2, 2), nn.LayerNorm(6)
        self.batch, self.dropout = nn.BatchNorm1d(6), nn.Dropout()

    def forward(self, x):
        return (FORWARDS | INVALID_FORWARDS)[self.kind][0](self, x)


def build_ansatz(settings):
    with trust_code([]):
        return build_module_ansatz(settings, "model.network", BOUNDS, SCALE, ORDERS, 0, torch.empty(0).double())


def compute_reference_jets(module, points):
    """[outputs, orders, points]."""
    points, (low, high) = torch.tensor(points, requires_grad=True), torch.tensor(BOUNDS)
    jets = []
    for layer in module.modules():
        if isinstance(layer, nn.LayerNorm):
            layer.register_forward_hook(normalize_plainly)
    for output, scale in zip(module(2 * (points - low) / (high - low) - 1).T, SCALE, strict=True):
        for order in ORDERS:
            jets.append(scale * output)
            for axis in [0] * order[0] + [1] * order[1]:
                jets[-1] = torch.autograd.grad(jets[-1].sum(), points, create_graph=True)[0][:, axis]
    return torch.stack(jets).view(2, len(ORDERS), -1)


BASELINE_KEYS = {"width": 6, "depth": 4, "activation": "tanh", "adaptive": True}
CASES = {
    **{kind: ({"_target_": "test_module.Net", "kind": kind}, has_rules) for kind, (_, has_rules) in FORWARDS.items()},
    **{name: ({"_target_": target, **BASELINE_KEYS}, True) for name, target in NETWORKS.items()},
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives_and_jacobian_equal_nested_autograd(name):
    ansatz, rng = build_ansatz(CASES[name][0]), np.random.default_rng(1)
    assert ansatz.uses_taylor_mode == CASES[name][1]
    weights = ansatz.function.get_initial_weights() + torch.tensor(rng.normal(0, 0.2, ansatz.size))
    points, cotangent = rng.uniform(*BOUNDS, (4, 2)), torch.tensor(rng.normal(size=(2, 2, len(ORDERS), 4)))
    jets, tape = ansatz.forward(weights, ansatz.prepare_points(points, ORDERS, weights), ORDERS, True)
    parameters = ansatz.function.parameters
    nn.utils.vector_to_parameters(weights.clone(), parameters)
    expected = compute_reference_jets(ansatz.function.module, points)
    torch.testing.assert_close(jets, expected, rtol=1e-9, atol=1e-9)
    rows = (cotangent * expected[:, None]).sum((0, 2)).flatten()
    gradients = [torch.autograd.grad(row, parameters, retain_graph=True, materialize_grads=True) for row in rows]
    jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in gradients], 1).view(-1, 2, 4)
    torch.testing.assert_close(ansatz.compute_jacobian(tape, cotangent), jacobian, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(ansatz.compute_vjp(tape, cotangent[:, :1]), jacobian[:, 0].sum(1), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", INVALID_FORWARDS)
def test_an_invalid_module_is_refused_by_name(kind):
    with pytest.raises(InputError, match=INVALID_FORWARDS[kind][1]) as error:
        build_ansatz({"_target_": "test_module.Net", "kind": kind})
    assert "test_module.Net" in str(error.value)


def test_a_saved_module_keeps_its_random_constants():
    ansatz = build_ansatz(CASES["plain tensor attribute"][0])
    ansatz.function.module.frequencies *= 2
    with trust_code([]):
        loaded = ModuleAnsatz.from_state(ansatz.to_state(), torch.empty(0).double())
    assert loaded.function.module.frequencies.equal(ansatz.function.module.frequencies)
