"""Compares the fits of different models to one noisy field, by their error on new samples.

The held-out error alone cannot: good fits differ by a few thousandths of the noise variance, and by as much through the
choice of the validation samples. That choice affects the final fit's residuals equally, so they are a control variate:

    error = MSE(final fit, all samples) + optimism
    optimism = MSE(fit without them, validation samples) - MSE(final fit, validation samples)

This has the expectation of the held-out error. The first term uses every sample, and the noise cancels in the second,
which estimates the penalty 2 · dof · σ² / N of Mallows' Cp (Efron 2004, JASA 99, 619) for any model. All solvers
take their validation samples from `split_dataset`, so the comparison is paired.
"""

from dataclasses import dataclass

import numpy as np

from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import USE_PROPAGATOR, Solution


@dataclass(frozen=True)
class Candidate:
    model_name: str
    solution: Solution
    relative_error: float  # the root of `error` above, over the rms of the samples
    effective_dof: float  # the effective number of real parameters

    @property
    def needs_propagator(self) -> bool:
        """Whether the residuals show what only the propagator models, such as correlated noise or sparse frames."""
        return any(USE_PROPAGATOR in warning for warning in self.solution.warnings)

    def is_better_than(self, other: "Candidate") -> bool:
        """A fit that `needs_propagator` can predict held-out samples from their neighbors, and still be wrong."""
        if other.needs_propagator and not self.solution.warnings:
            return True
        return self.relative_error < other.relative_error


def validate_solution(model_name: str, solution: Solution, problem: Problem) -> Candidate:
    dataset, optimism = problem.dataset, max(solution.optimism, 0.0)
    training_mse = max(float(np.mean(np.abs(solution.predict_samples(problem) - dataset.values) ** 2)), 1e-300)
    relative_error = (training_mse + optimism) ** 0.5 / dataset.rms
    return Candidate(model_name, solution, relative_error, len(dataset) * optimism / training_mse)
