"""An unknown function as its values at the nodes of a spline, with its priors and the region that the field probes.

The function enters the equation multiplied by u, so the data do not constrain it where |u| stays below the noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pinn_runner.equations.equation import UnknownFunction
from pinn_runner.inference.kernel_family import KernelFamily
from pinn_runner.inference.priors import DEFAULT_CORRELATION_LENGTH, MixturePrior
from pinn_runner.numerics.grids import Grid, build_grid_points
from pinn_runner.numerics.nodal_basis import NodalBasis

REFERENCE_AMPLITUDE = 0.2  # of the peak |u|: a real part that is known only up to a constant has mean zero above this


@dataclass(frozen=True)
class _LowSnrOptions:
    """Limits on the low-SNR weight w = exp(-(max |u| / (2 · detection limit))²), and its effect. All are heuristic."""

    reference_weight: float = 1e-4  # below this, a point's error is small enough to enter a mean over points
    illuminated_weight: float = 0.01  # below this, a node is not down-weighted
    reported_weight: float = 0.2  # above this, a note says that the function is not determined
    error_std: float = 30.0  # in the function's unit, at w = 1: as large as the largest prior of the kernel family


_OPTIONS = _LowSnrOptions()


class Illumination(NamedTuple):
    # From the coordinates along each axis of a tensor grid to the largest |u| over time and shots at its points.
    compute_max_amplitude: Callable[[list[np.ndarray]], np.ndarray]
    detection_limit: float  # the |u| that the fit cannot distinguish from noise
    grid: Grid  # on which the low-SNR region is reported


@dataclass(frozen=True)
class NodalFunction:
    """Its parameters are [parts, nodes], flattened, in units of `scale`."""

    definition: UnknownFunction
    nodes: NodalBasis
    scale: float
    priors: Sequence[MixturePrior]  # one for each part
    illumination: Illumination
    is_unreliable: np.ndarray | bool = False  # [nodes] that are down-weighted whatever their SNR

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def labels(self) -> np.ndarray:
        """How a warning refers to each parameter."""
        return np.repeat([f"Re {self.name}", f"Im {self.name}"][: len(self.priors)], self.nodes.size)

    @property
    def error_stds(self) -> np.ndarray:
        """For each parameter, the standard deviation of an independent error through which the data observe it.

        Where the fitted field is noise, so is what the likelihood says of the function.
        """
        weight = np.maximum(self._node_weight, self.is_unreliable)
        stds = np.where(weight > _OPTIONS.illuminated_weight, _OPTIONS.error_std * weight**2, 0.0)
        return np.tile(stds, len(self.priors))

    def list_prior_covariances(self, priors: Sequence[MixturePrior], values: np.ndarray) -> list[np.ndarray]:
        """[particles, nodes, nodes] for each part, given the parameters' present `values`.

        Gain and loss mostly lie on the structures that form the real part, but are weaker, so the data resolve less of
        their detail. The imaginary part therefore also gets the real part's covariance, scaled by their variance ratio.
        """
        covariances = [prior.covariances for prior in priors]
        is_illuminated = self._node_weight < _OPTIONS.illuminated_weight
        if len(priors) == 2 and is_illuminated.any():
            real, imaginary = values.reshape(2, -1)[:, is_illuminated].var(1)
            covariances[1] = covariances[1] + imaginary / max(real, imaginary, 1e-300) * covariances[0]
        return covariances

    def compute_unobserved_covariance(self, values: np.ndarray) -> np.ndarray:
        """An independent rough process in the low-SNR region, as large as the parameters' `values` are elsewhere.

        The marginal likelihood selects priors by the illuminated region alone, and does not justify extrapolating them.
        """
        weight = self._node_weight
        size = np.abs(values.reshape(len(self.priors), -1) * (1 - weight)).max(initial=1.0)
        family = KernelFamily(self.nodes.axis_coordinates)
        covariance = np.outer(weight, weight) * family.compute_default_covariance(size, DEFAULT_CORRELATION_LENGTH)
        return np.kron(np.eye(len(self.priors)), covariance)

    def describe_low_snr_region(self) -> list[str]:
        """A note, if there is such a region."""
        is_low = self._to_weight(self._grid_amplitude) > _OPTIONS.reported_weight
        if not is_low.any():
            return []
        region = f"in {100 * is_low.mean():.0f} % of the window"
        if is_low.ndim == 1:
            ((axis, x),) = self.illumination.grid.items()
            spans = np.flatnonzero(np.diff(is_low, prepend=False, append=False)).reshape(-1, 2)
            region = f"for {axis} in " + " and ".join(f"[{x[start]:.3g}, {x[stop - 1]:.3g}]" for start, stop in spans)
        return [f"the wave never rises above the noise {region}, so {self.name} is not determined there"]

    def find_reference_points(self) -> np.ndarray:
        """[points, axes] of the illumination's grid, over which a mean of the function is well determined."""
        amplitude, weight = self._grid_amplitude, self._to_weight(self._grid_amplitude)
        is_bright = amplitude > REFERENCE_AMPLITUDE * amplitude.max()
        is_reference = is_bright & (weight <= max(_OPTIONS.reference_weight, weight.min()))
        return build_grid_points(self.illumination.grid)[is_reference.ravel()]

    @cached_property
    def _node_weight(self) -> np.ndarray:
        return self._to_weight(self._compute_amplitude(self.nodes.axis_coordinates)).ravel()

    @cached_property
    def _grid_amplitude(self) -> np.ndarray:
        return self._compute_amplitude(list(self.illumination.grid.values()))

    def _compute_amplitude(self, coordinates: list[np.ndarray]) -> np.ndarray:
        """Under PT symmetry the field at a point also probes the function at the mirror image."""
        signs = (1, -1) if self.definition.is_pt_symmetric else (1,)
        return np.max([self.illumination.compute_max_amplitude([sign * x for x in coordinates]) for sign in signs], 0)

    def _to_weight(self, amplitude: np.ndarray) -> np.ndarray:
        return np.exp(-((amplitude / (2 * self.illumination.detection_limit)) ** 2).clip(max=100))
