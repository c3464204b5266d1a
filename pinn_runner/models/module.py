"""Any pointwise `torch.nn.Module` as an ansatz."""

import copy
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pinn_runner.config.targets import TARGET, instantiate_target
from pinn_runner.errors import InputError
from pinn_runner.models.ansatz import Ansatz
from pinn_runner.numerics.jet import DecomposedLayerNorm, Jet, WeightUse
from pinn_runner.numerics.taylor import Orders, compute_nested_jets

_CHUNK_VALUE_COUNT = 2**18  # in the widest layer's jets, so that a few such tensors fit in the cache
_JACOBIAN_VALUE_COUNT = 2**22  # in one chunk's Jacobian
_NESTED_JACOBIAN_CHUNK_SIZE = 32  # without Taylor rules, a chunk's Jacobian costs its size squared

# The inputs that an axis's coordinate ξ in [-1, 1] gives the module. Their symmetry is then the output's too.
EMBEDDINGS = {
    "linear": lambda xi: [xi],
    "periodic": lambda xi: [torch.cos(torch.pi * xi), torch.sin(torch.pi * xi)],
    "neumann": lambda xi: [torch.sin(torch.pi / 2 * xi)],  # its slope vanishes at both ends
}


class FunctionalModule:
    """A module that is called with explicit weights, from any thread. `settings` holds its target and arguments."""

    def __init__(self, settings: dict[str, Any], key: str, seed: int, template: Tensor) -> None:
        self.settings, self.label = settings, f"{key} ({settings[TARGET]})"
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.module = instantiate_target(settings, key)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self.label} must be a torch.nn.Module, not a {type(self.module).__name__}")
        for submodule in self.module.to(template).modules():  # `to` skips tensors that are plain attributes
            for name, tensor in _list_tensor_attributes(submodule):
                setattr(submodule, name, tensor.to(template if tensor.is_floating_point() else template.device))
        self.parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not self.parameters or any(parameter.is_complex() for parameter in self.parameters):
            raise InputError(f"{self.label} must have trainable parameters, all of them real")
        indices = {id(parameter): index for index, parameter in enumerate(self.parameters)}
        named = self.module.named_parameters(remove_duplicate=False)
        self._indices = {name: indices[id(parameter)] for name, parameter in named if parameter.requires_grad}
        self._local = threading.local()

    def __call__(self, tensors: Sequence[Tensor], inputs: Any) -> Any:
        if not hasattr(self._local, "module"):  # `functional_call` swaps the parameters in place
            self._local.module = copy.deepcopy(self.module)
        parameters = {name: tensors[index] for name, index in self._indices.items()}
        return torch.func.functional_call(self._local.module, parameters, inputs, tie_weights=False)

    def get_initial_weights(self) -> Tensor:
        return nn.utils.parameters_to_vector(self.parameters).detach()

    def get_constants(self) -> list[Tensor]:
        """The tensors that are not trained, such as random frequencies."""
        frozen = [parameter.data for parameter in self.module.parameters() if not parameter.requires_grad]
        attributes = [tensor for module in self.module.modules() for _, tensor in _list_tensor_attributes(module)]
        return [*frozen, *self.module.buffers(), *attributes]


def _list_tensor_attributes(module: nn.Module) -> list[tuple[str, Tensor]]:
    return [(name, value) for name, value in vars(module).items() if isinstance(value, Tensor)]


class Tape(NamedTuple):
    tensors: list[Tensor]  # the weights, as leaves of the graph
    jets: Tensor  # [orders, points, outputs]
    uses: list[WeightUse]


@dataclass(eq=False)
class ModuleAnsatz(Ansatz):
    """The box `bounds` [2, axes] is mapped to [-1, 1], and then through each axis's entry of `EMBEDDINGS`.

    The outputs are multiplied by `scale`. The module has none for those whose scale is zero.
    """

    function: FunctionalModule
    bounds: list[list[float]]
    embeddings: list[str]
    scale: list[float]
    uses_taylor_mode: bool = True  # otherwise nested autograd, which takes any operation
    _sizes: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self._sizes = [parameter.numel() for parameter in self.function.parameters]
        self.output_count, self.size = len(self.scale), sum(self._sizes)
        self._output_matrix = self.function.parameters[0].new_tensor(np.diag(self.scale)[:, np.nonzero(self.scale)[0]])

    def split_weights(self, weights: Tensor) -> list[Tensor]:
        pairs = zip(weights.split(self._sizes), self.function.parameters, strict=True)
        return [block.view(parameter.shape) for block, parameter in pairs]

    def get_chunk_size(self, order_count: int, row_count: int, for_jacobian: bool) -> int:
        if for_jacobian and not self.uses_taylor_mode:
            return _NESTED_JACOBIAN_CHUNK_SIZE
        if for_jacobian:
            return max(256, _JACOBIAN_VALUE_COUNT // (self.size * row_count))
        width = max(size for parameter in self.function.parameters for size in (1, *parameter.shape))
        return max(256, _CHUNK_VALUE_COUNT // (width * order_count))

    def embed_points(self, points: Tensor) -> Tensor:
        columns = zip(points.unbind(1), *self.bounds, self.embeddings, strict=True)
        inputs = [EMBEDDINGS[name]((2 * x - (low + high)) / (high - low)) for x, low, high, name in columns]
        return torch.stack([column for group in inputs for column in group], 1).to(self._output_matrix)

    def prepare_points(self, points: np.ndarray, orders: Orders, template: Tensor) -> Tensor:
        """The jets of the module's inputs or, for nested autograd, the points."""
        coordinates = torch.tensor(points, device=template.device)
        if not self.uses_taylor_mode:
            return coordinates
        return compute_nested_jets(self.embed_points, coordinates, orders).detach().to(template)

    def forward(self, weights: Tensor, prepared: Tensor, orders: Orders, record: bool) -> tuple[Tensor, Tape]:
        tensors = self.split_weights(weights)
        tensors = [tensor.detach().requires_grad_() for tensor in tensors] if record else tensors
        uses: list[WeightUse] = []
        with torch.set_grad_enabled(record):
            if self.uses_taylor_mode:
                jets = self.function(tensors, Jet(prepared, orders, uses)).stack
            else:
                with DecomposedLayerNorm():
                    jets = compute_nested_jets(lambda x: self.function(tensors, self.embed_points(x)), prepared, orders)
        outputs = self._output_matrix @ jets.detach().to(weights).flatten(0, 1).T
        return outputs.view(self.output_count, len(orders), -1), Tape(tensors, jets, uses)

    def compute_vjp(self, tape: Tape, cotangent: Tensor) -> Tensor:
        gradients = torch.autograd.grad(tape.jets, tape.tensors, self._transpose(cotangent)[0], materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def compute_jacobian(self, tape: Tape, cotangent: Tensor) -> Tensor:
        _, row_count, _, point_count = cotangent.shape
        jacobian = cotangent.new_zeros(self.size, row_count, point_count)
        for row, row_cotangent in zip(jacobian.unbind(1), self._transpose(cotangent), strict=True):
            pairs = zip(tape.tensors, row.split(self._sizes), strict=True)
            self._add_point_gradients(tape, row_cotangent, {id(t): block.view(*t.shape, -1) for t, block in pairs})
        return jacobian

    def _transpose(self, cotangent: Tensor) -> Tensor:
        """[rows, orders, points, the module's outputs]."""
        return cotangent.movedim(0, -1) @ self._output_matrix

    def _add_point_gradients(self, tape: Tape, cotangent: Tensor, totals: dict[int, Tensor]) -> None:
        """Add each point's gradient to `totals`, which holds [its shape..., points] by the id of each weight tensor.

        As the points do not mix, one backward pass gives each point's own cotangent wherever a weight is used.
        """
        count, derived, batches = cotangent.shape[1], [], []  # functions of the weights, and their points' gradients
        if self.uses_taylor_mode:
            results = [use.result for use in tape.uses]
            cotangents = torch.autograd.grad(tape.jets, results, cotangent, retain_graph=True, materialize_grads=True)
            for use, use_cotangent in zip(tape.uses, cotangents, strict=True):
                if (total := totals.get(id(use.operand))) is None:
                    total = cotangent.new_zeros(*use.operand.shape, count)
                    derived.append(use.operand)
                    batches.append(total.movedim(-1, 0))
                use.add_gradients(use_cotangent, total)
        else:
            derived, batches = [tape.jets], [torch.eye(count).to(cotangent)[:, None, :, None] * cotangent]
        if derived:
            terms = torch.autograd.grad(
                derived, tape.tensors, batches, retain_graph=True, allow_unused=True, is_grads_batched=True
            )
            for total, term in zip(totals.values(), terms, strict=True):
                total += 0 if term is None else term.movedim(0, -1)

    def to_state(self) -> dict[str, Any]:
        return {
            "settings": self.function.settings,
            "constants": [tensor.cpu() for tensor in self.function.get_constants()],
            "arguments": [self.bounds, self.embeddings, self.scale, self.uses_taylor_mode],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], template: Tensor) -> "ModuleAnsatz":
        function = FunctionalModule(state["settings"], "the run's network", 0, template)
        for constant, saved in zip(function.get_constants(), state["constants"], strict=True):
            constant.copy_(saved)
        return cls(function, *state["arguments"])
