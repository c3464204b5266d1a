"""Whether the data separate each coefficient from the other parameters, without the help of a prior."""

from collections.abc import Collection

import numpy as np

from pinn_runner.inference.likelihood import GaussianLikelihood

# Heuristic: the other parameters then widen the coefficient's standard error about 30 times.
_MAX_VARIANCE_INFLATION = 1e3


def check_identifiability(likelihood: GaussianLikelihood, labels: np.ndarray, checked: Collection[str]) -> list[str]:
    """A warning for each parameter whose label is in `checked` and whose variance inflation factor is too large.

    It names the label that explains most of that parameter's effect, in the regression on the other parameters.
    """
    if not checked:
        return []
    precision = likelihood.precision
    norms = np.sqrt(precision.diagonal().clip(1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(precision / np.outer(norms, norms))
    inverse = eigenvectors / eigenvalues.clip(1e-9) @ eigenvectors.T
    warnings: dict[frozenset[str], str] = {}
    for index, label in enumerate(labels):
        if label in checked and inverse[index, index] > _MAX_VARIANCE_INFLATION:
            contributions = np.where(labels == label, 0, inverse[index] * (precision[index] / norms))
            confounder = max(labels, key=lambda other: abs(contributions[labels == other].sum()))
            warnings[frozenset((label, confounder))] = (
                f"these data cannot tell {label} apart from {confounder}: a change in one is undone by the other, so "
                f"neither value should be trusted. Fix {label}, or add data in which the wave changes shape"
            )
    return list(warnings.values())
