"""Checkpoint format 1 for an ansatz. The keys are fixed, whatever the classes and their fields are called."""

from dataclasses import astuple
from typing import Any

from torch import Tensor

from pinn_runner.models.ansatz import Ansatz
from pinn_runner.models.module import ModuleAnsatz
from pinn_runner.models.network import Network
from pinn_runner.models.spline import NodalSpline, TensorSpline

# For each stored kind: its class, and the key of each constructor argument in order.
_FORMATS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Network": (Network, ("centre", "radius", "scale", "width", "depth", "activation", "binary", "copies")),
    "TensorSpline": (TensorSpline, ("low", "high", "intervals", "degree", "scale")),
    "NodalSpline": (NodalSpline, ("low", "high", "count", "scale", "parts")),
}


def serialize_ansatz(ansatz: Any) -> dict[str, Any]:
    if isinstance(ansatz, ModuleAnsatz):
        return {"kind": "Module", **ansatz.to_state()}
    ((kind, keys),) = [(kind, keys) for kind, (cls, keys) in _FORMATS.items() if isinstance(ansatz, cls)]
    return {"kind": kind, **dict(zip(keys, astuple(ansatz), strict=True))}


def deserialize_ansatz(state: dict[str, Any], template: Tensor) -> Ansatz:
    """The earliest checkpoints lack trailing keys, which then take their defaults."""
    if state["kind"] == "Module":
        return ModuleAnsatz.from_state(state, template)
    cls, keys = _FORMATS[state["kind"]]
    return cls(*(state[key] for key in keys if key in state))
