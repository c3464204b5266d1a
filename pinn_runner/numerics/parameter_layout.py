"""Named blocks of a parameter vector."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np


class ParameterLayout(dict[str, slice]):
    """The slice of each block, for consecutive blocks of the given `sizes`. A block may be empty.

    A block that is not a function or coefficient of the equation needs a name that is not an identifier, such as one
    with a space, so that it cannot collide with the user's names.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        offsets = [0, *accumulate(sizes.values())]
        super().__init__(zip(sizes, starmap(slice, pairwise(offsets)), strict=True))
        self.size = offsets[-1]

    def split(self, vector: Any) -> dict[str, Any]:
        """A view of each block, along the last axis of an array or tensor."""
        return {name: vector[..., block] for name, block in self.items()}

    def get_indices(self, names: Iterable[str]) -> np.ndarray:
        """The indices of the blocks `names`, in that order."""
        return np.array([index for name in names for index in range(self.size)[self[name]]], dtype=int)
