"""Named axes, and tensor grids along them."""

import numpy as np

AXES = ("x", "y", "z", "t")
_GOLDEN_RATIOS = {1: 1.618033988749895, 2: 1.324717957244746, 3: 1.2207440846057596}  # roots of x^(d+1) = x + 1

Domain = dict[str, tuple[float, float]]
Grid = dict[str, np.ndarray]


def sample_low_discrepancy(count: int, axis_count: int, offset: int = 0) -> np.ndarray:
    """[count, axes] in the unit cube: Roberts' R_d sequence, from index `offset`."""
    indices = np.arange(offset, offset + count)
    return indices[:, None] * _GOLDEN_RATIOS[axis_count] ** -np.arange(1.0, axis_count + 1) % 1


def build_grid_points(grid: Grid) -> np.ndarray:
    """Every point of a tensor grid as [points, axes], the last axis varying fastest."""
    return np.stack(np.meshgrid(*grid.values(), indexing="ij"), axis=-1).reshape(-1, len(grid))
