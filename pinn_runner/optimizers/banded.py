"""A normal matrix JᵀJ in arrow form: a block band for the field's weights, with a dense border for the other unknowns.

A network is the special case of a band with one block.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pinn_runner.optimizers.least_squares import LinearMap


@dataclass(frozen=True)
class BandStructure:
    block_count: int
    block_size: int
    bandwidth: int  # nonzero blocks below the diagonal block


@dataclass
class BandedNormalMatrix:
    """Only lower triangles are read. Entry (i, j) of the band is `panels[j // m, i - j // m * m, j % m]`."""

    panels: Tensor  # [blocks, (bandwidth + 1) · m, m] for block size m
    border: Tensor  # [blocks · m, border size]
    corner: Tensor  # [border size, border size]

    @classmethod
    def create_zeros(cls, band: BandStructure, border_size: int, template: Tensor) -> "BandedNormalMatrix":
        return cls(
            template.new_zeros(band.block_count, (band.bandwidth + 1) * band.block_size, band.block_size),
            template.new_zeros(band.block_count * band.block_size, border_size),
            template.new_zeros(border_size, border_size),
        )

    def get_diagonal(self) -> Tensor:
        return torch.cat([self.panels.diagonal(dim1=1, dim2=2).flatten(), self.corner.diagonal()])

    def eliminate_band(self, damping: Tensor) -> "BandedCholesky | None":
        """Factorize the band, with `damping` added to the diagonal; `None` if that is not positive definite."""
        panels, border, corner = self.panels.clone(), self.border.clone(), self.corner.clone()
        block_count, height, m = panels.shape
        panels.diagonal(dim1=1, dim2=2).add_(damping[: block_count * m].view(block_count, m))
        corner.diagonal().add_(damping[block_count * m :])
        for j, panel in enumerate(panels):
            lower, status = torch.linalg.cholesky_ex(panel[:m])
            if status:
                return None
            panel[:m] = lower
            below = panel[m : min(height, (block_count - j) * m)]
            below.copy_(torch.linalg.solve_triangular(lower, below.T, upper=False).T)
            for k in range(len(below) // m):
                trailing = below[k * m :]
                panels[j + k + 1, : len(trailing)].addmm_(trailing, trailing[:m].T, alpha=-1)
        return BandedCholesky(panels, _solve_lower(panels, border), corner.addmm_(border.T, border, alpha=-1))

    def factorize(self, damping: Tensor) -> LinearMap | None:
        """The inverse of the matrix with `damping` added to its diagonal; `None` if that is not positive definite."""
        if (factor := self.eliminate_band(damping)) is None:
            return None
        schur_lower, status = torch.linalg.cholesky_ex(factor.schur)

        def solve(right_side: Tensor) -> Tensor:
            band, border = factor.substitute_forward(right_side.reshape(len(right_side), -1))
            border = torch.cholesky_solve(border, schur_lower)
            return torch.cat([_solve_upper(factor.panels, band - factor.border @ border), border]).view_as(right_side)

        return None if status else solve


@dataclass
class BandedCholesky:
    panels: Tensor  # the band's factor L
    border: Tensor  # L⁻¹ times the border
    schur: Tensor  # the Schur complement of the band

    def substitute_forward(self, right_side: Tensor) -> tuple[Tensor, Tensor]:
        """From [parameters, columns]: L⁻¹ times the band's rows, and the right-hand side of the Schur system."""
        band = _solve_lower(self.panels, right_side[: len(self.border)].clone())
        return band, right_side[len(self.border) :] - self.border.T @ band


def _solve_lower(panels: Tensor, right_side: Tensor) -> Tensor:
    """In place."""
    _, height, m = panels.shape
    for j, panel in enumerate(panels):
        rows = right_side[j * m : j * m + height]
        rows[:m] = torch.linalg.solve_triangular(panel[:m], rows[:m], upper=False)
        rows[m:].addmm_(panel[m : len(rows)], rows[:m], alpha=-1)
    return right_side


def _solve_upper(panels: Tensor, right_side: Tensor) -> Tensor:
    """In place."""
    block_count, height, m = panels.shape
    for j in reversed(range(block_count)):
        rows = right_side[j * m : j * m + height]
        rows[:m].addmm_(panels[j, m : len(rows)].T, rows[m:], alpha=-1)
        rows[:m] = torch.linalg.solve_triangular(panels[j, :m].T, rows[:m], upper=True)
    return right_side
