"""A sampler or a loss weighting: when it is called, with which random numbers, and what a checkpoint keeps of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pinn_runner.config.targets import TARGET, convert_user_errors, instantiate_target
from pinn_runner.errors import InputError

# An `interval` counts first-order epochs. A Levenberg–Marquardt step does about the work of this many, and a
# quasi-Newton method, which starts anew whenever the loss changes, needs about this many to gather curvature.
_EPOCHS_PER_SECOND_ORDER_UPDATE = 100
_ARRAY_KEY = "numpy array"


class Callback:
    def __init__(self, settings: dict[str, Any], key: str, seed: list[int]) -> None:
        self.label, self._seed = f"{key} ({settings[TARGET]})", seed
        arguments = {name: value for name, value in settings.items() if name != "name"}
        self._function = self._call_seeded(lambda: instantiate_target(arguments, key), 0)
        self.interval = getattr(self._function, "interval", None)
        if not callable(self._function):
            raise InputError(f"{self.label} must have a method __call__(self, state)")
        if self.interval is not None and not (isinstance(self.interval, int) and self.interval > 0):
            raise InputError(f"{key}.interval must be a positive number of epochs or null, not {self.interval!r}")

    def is_due(self, epoch: int, optimizer_kind: str) -> bool:
        """After `epoch` epochs, of an optimizer that is `first_order`, `quasi_newton` or `lm`."""
        if self.interval is None:
            return False
        intervals = {
            "first_order": self.interval,
            "quasi_newton": max(self.interval, _EPOCHS_PER_SECOND_ORDER_UPDATE),
            "lm": -(-self.interval // _EPOCHS_PER_SECOND_ORDER_UPDATE),
        }
        return epoch % intervals[optimizer_kind] == 0

    def __call__(self, state: Any) -> Any:
        with convert_user_errors(f"{self.label} failed after {state.epoch} epochs"):
            return self._call_seeded(lambda: self._function(state), state.epoch + 1)

    def _call_seeded(self, function: Callable[[], Any], index: int) -> Any:
        """torch's random numbers depend on the seed and `index` alone, so that a resumed run repeats them."""
        previous = torch.get_rng_state()
        torch.default_generator.manual_seed(hash((*self._seed, index)))
        try:
            return function()
        finally:
            torch.set_rng_state(previous)

    def state_dict(self) -> dict[str, Any]:
        """The object's own `state_dict()`, or else those of its attributes that are plain data."""
        if hasattr(self._function, "state_dict"):
            state = self._function.state_dict()
        else:
            state = {name: value for name, value in getattr(self._function, "__dict__", {}).items() if _is_plain(value)}
        state = pytree.tree_map_only(torch.Tensor, torch.clone, state)
        return pytree.tree_map_only(np.ndarray, lambda array: {_ARRAY_KEY: torch.tensor(array)}, state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        def is_array(node: Any) -> bool:
            return isinstance(node, dict) and _ARRAY_KEY in node

        state = pytree.tree_map(lambda x: x[_ARRAY_KEY].numpy() if is_array(x) else x, state, is_leaf=is_array)
        if hasattr(self._function, "load_state_dict"):
            self._function.load_state_dict(state)
        elif state:
            vars(self._function).update(state)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str | None | np.generic | np.ndarray | torch.Tensor)
