"""The second paper's loss on a DdONN, with the equation's full residual:

    total = data + α · (w · (pde + gradient) + scale + smooth), with each term times its weight.

Its terms are selected as for every recipe, but they are not the residual blocks of the collocation objective: the model
couples all grid points, its derivatives are finite differences, and `scale` and `smooth` are not sums of squares.
"""

from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pinn_runner.data.dataset import Dataset
from pinn_runner.equations.finite_differences import GridResidual
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.numerics.cuda_graphs import CudaGraph
from pinn_runner.observations.operators import to_parts
from pinn_runner.optimizers.protocols import LossEvaluation, ParameterGroup
from pinn_runner.papers.ddonn.alpha import compute_alpha, compute_ramp
from pinn_runner.papers.ddonn.models import DdONNSettings
from pinn_runner.papers.ddonn.network import DdONN, split_into_shapes

_EPSILON = 1e-12
# A transparent cascade has a free phase for every sample, and at the network's learning rate it would fit the noise.
_TRANSPARENT_LR_FACTOR = 1e-3


class DdONNLoss:
    def __init__(
        self, model: DdONN, problem: Problem, samples: Dataset, settings: DdONNSettings, scales: Scales
    ) -> None:
        self.model, self.settings, self.scales, self.epoch = model, settings, scales, 0
        self.weights = template = model.weights
        self._graph, self._ramp = CudaGraph(template), template.new_zeros((), dtype=torch.float64)
        self.term_weights = settings.get_term_weights(problem)
        network_size = sum(map(prod, model.network_shapes.values()))
        self.groups = [
            ParameterGroup(slice(network_size), partial(split_into_shapes, model.network_shapes)),
            ParameterGroup(
                slice(network_size, None),
                partial(split_into_shapes, model.optics_shapes),
                lr_factor=_TRANSPARENT_LR_FACTOR if model.is_transparent else 1.0,
            ),
        ]

        index, target, weight = samples.grid_index, np.zeros(model.shape, complex), np.zeros(model.shape)
        target[index], weight[index] = samples.values, 1 / len(samples)
        self._target = template.new_tensor(to_parts(target) / scales.amplitude)
        self._mean_weight = template.new_tensor(weight)
        # With `core`, each region has a separate mean, as in the paper. The fast recipe leaves it unset.
        if core_factor := self.term_weights.pop("core", None):
            is_core = model.core_weight[index[:2]] == 1
            weight[index] = np.where(is_core, core_factor / max(is_core.sum(), 1), 1 / max((~is_core).sum(), 1))
        self._data_weight = template.new_tensor(weight)
        self._mean_amplitude = float(np.abs(samples.values).mean() / scales.amplitude)

        if problem.equation:
            # The residual is computed in the user's units, which may be outside the range of float32.
            self._physical_template = template if scales.residual == 1 else template.double()
            self._grid_residual = GridResidual(problem.equation, model.grid, self._physical_template)
            axes = zip(self._grid_residual.axis_coordinates, scales.lengths, strict=True)
            self._spacings = [template.new_tensor(np.diff(x) / length) for x, length in axes]

    def advance_epoch(self) -> bool:
        self.epoch += 1
        return False

    def evaluate(self) -> LossEvaluation:
        self._ramp.fill_(compute_ramp(self.settings, self.epoch))
        names, values, gradient = self._graph(self._differentiate)
        return LossEvaluation(lambda: dict(zip(names, values.tolist(), strict=True)), gradient)

    def compute_residual(self, field: Tensor) -> Tensor:
        """The equation's scaled residual [2, interior...], from the model's output."""
        physical_field = field.to(self._physical_template) * self.scales.amplitude
        return (self._grid_residual(physical_field) / self.scales.residual).to(field)

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]

    def _compute_terms(self, field: Tensor) -> dict[str, Tensor]:
        """Each term without its weight, from the model's output."""
        terms = {"data": ((field - self._target).square() * self._data_weight).sum()}
        if self.term_weights.keys() & {"pde", "gradient"}:
            residual = self.compute_residual(field)
            square = residual.square().sum(0)
            modulus, is_weighted = square.detach().sqrt(), self.settings.residual_weighting
            terms["pde"] = (square * modulus).mean() / (modulus.mean() + _EPSILON) if is_weighted else square.mean()
            if "gradient" in self.term_weights:
                slopes = (residual.movedim(axis, -1).diff() / spacing for axis, spacing in enumerate(self._spacings, 1))
                terms["gradient"] = torch.stack([2 * slope.square().mean() for slope in slopes]).sum()
        if "scale" in self.term_weights:
            amplitude = (field.square().sum(0) + _EPSILON).sqrt()
            terms["scale"] = ((amplitude * self._mean_weight).sum() - self._mean_amplitude).abs()
        if "smooth" in self.term_weights:
            values = torch.complex(*field)
            ratios = (values[1:] * values[:-1].conj(), values[:, 1:] * values[:, :-1].conj())
            terms["smooth"] = torch.stack([(ratio + _EPSILON).angle().abs().mean() for ratio in ratios]).sum()
        return terms

    def _differentiate(self) -> tuple[list[str], Tensor, Tensor]:
        weights = self.weights.detach().requires_grad_()
        terms = self._compute_terms(self.model.forward(weights))
        values = dict(zip(terms, torch.stack(list(terms.values())).detach().double(), strict=True))

        def compute_gradient_norms() -> dict[str, Tensor]:
            return {
                t: torch.autograd.grad(terms[t], weights, retain_graph=True)[0].norm().double() for t in ("data", "pde")
            }

        alpha = balance = torch.ones_like(self._ramp)
        if "pde" in terms or self.settings.alpha == "linear":
            alpha = compute_alpha(self.settings, self._ramp, lambda: values, compute_gradient_norms)
        if self.settings.balance and "pde" in terms:
            inverses = {term: 1 / (values[term] + _EPSILON) for term in ("data", "pde", "scale") if term in values}
            balance = inverses["pde"] / sum(inverses.values())
        (_, data_factor), *constraints = self.term_weights.items()
        total = data_factor * terms["data"]
        for term, factor in constraints:
            total = total + alpha * factor * (balance if term in ("pde", "gradient") else 1.0) * terms[term]
        values |= {"total": total.detach().double(), "alpha": alpha}
        return list(values), torch.stack(list(values.values())), torch.autograd.grad(total, weights)[0]
