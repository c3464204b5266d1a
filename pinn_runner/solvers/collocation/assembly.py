"""The physics-informed loss of a pointwise model, for every recipe. Each term is a mean of squares.

A recipe supplies the term weights, the samples with their standard deviations, the points, and any penalties.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pinn_runner.config.schema import PointCounts
from pinn_runner.data.dataset import Dataset
from pinn_runner.equations import kernel
from pinn_runner.inference.problem import Problem, Scales
from pinn_runner.models.pointwise import PointwiseModel
from pinn_runner.observations.operators import to_parts
from pinn_runner.optimizers.protocols import LOSS_TERMS
from pinn_runner.solvers.collocation.objective import Objective
from pinn_runner.solvers.collocation.residual_block import ResidualBlock

WeightedSamples = tuple[Dataset, np.ndarray | float]  # with the standard deviation of their parts, [2, samples]


class LossPoints(NamedTuple):
    pde: np.ndarray  # [points, axes]
    boundary_times: np.ndarray
    initial_positions: np.ndarray  # along the first transverse axis


def assemble_objective(
    problem: Problem,
    model: PointwiseModel,
    scales: Scales,
    term_weights: dict[str, float],
    samples: WeightedSamples,
    points: LossPoints,
    penalties: Sequence[ResidualBlock] = (),
) -> Objective:
    """The terms in `term_weights`, and the `penalties` with a weight of one."""
    return Objective(
        model, [*_assemble_blocks(problem, model, scales, term_weights, samples, points), *penalties], term_weights
    )


def assemble_plain_blocks(
    problem: Problem,
    model: PointwiseModel,
    scales: Scales,
    terms: Collection[str],
    counts: PointCounts,
    points: np.ndarray,
) -> list[ResidualBlock]:
    """With equal weights for all samples, evenly spaced points for the conditions, and the collocation `points`."""
    times = np.linspace(*problem.time_range, counts.boundary or 0)
    loss_points = LossPoints(points, times, np.linspace(*problem.transverse_range, counts.initial or 0))
    return _assemble_blocks(problem, model, scales, terms, (problem.dataset, scales.amplitude), loss_points)


def _assemble_blocks(
    problem: Problem,
    model: PointwiseModel,
    scales: Scales,
    terms: Collection[str],
    samples: WeightedSamples,
    points: LossPoints,
) -> list[ResidualBlock]:
    blocks = [_build_value_block(problem, model, scales, terms, samples, points)]
    if "pde" in terms or "gradient" in terms:
        blocks.append(build_physics_block(problem, model, scales, terms, points.pde))
    for function in problem.functions:
        known = problem.conditions.get_function_values(function.name) if problem.conditions else None
        if known and known.term in terms:
            value_kernel = kernel.build_value_kernel(function.name, len(problem.domain))
            scale = np.sqrt(2 / len(known.points)) / scales.functions[function.name]  # the paper sums over two edges
            blocks.append(
                ResidualBlock(value_kernel, known.points, LOSS_TERMS.index(known.term), scale, to_parts(known.values))
            )
    return blocks


def build_physics_block(
    problem: Problem, model: PointwiseModel, scales: Scales, terms: Collection[str], points: np.ndarray
) -> ResidualBlock:
    """Those of `terms` that use the collocation points.

    They are the equation's residual, its gradient, and the time derivative of each function that is an output of the
    field model.
    """
    assert problem.equation is not None
    residual = kernel.build_residual_rows(problem.equation)
    time_dependent = [function.name for function in problem.functions if function.name not in model.function_models]
    rows = [(row, "pde", 1 / scales.residual) for row in residual if "pde" in terms]
    if "gradient" in terms:
        gradient = kernel.build_gradient_rows(problem.equation, bool(time_dependent))
        lengths = np.repeat(scales.lengths, len(residual))
        rows += [(row, "gradient", length / scales.residual) for row, length in zip(gradient, lengths, strict=True)]
    if "stationary" in terms:
        rows += [
            (row, "stationary", scales.lengths[-1] / scales.functions[name])
            for name in time_dependent
            for row in kernel.get_part_symbols(name, (0,) * (len(problem.domain) - 1) + (1,))
        ]
    expressions, names, factors = zip(*rows, strict=True)
    term, scale = np.array([[LOSS_TERMS.index(name)] for name in names]), np.array(factors)[:, None]
    return ResidualBlock(
        kernel.build_kernel(expressions, len(problem.domain)), points, term, scale / np.sqrt(len(points))
    )


def _build_value_block(
    problem: Problem,
    model: PointwiseModel,
    scales: Scales,
    terms: Collection[str],
    samples: WeightedSamples,
    points: LossPoints,
) -> ResidualBlock:
    """The samples and the field's initial and boundary values, in one block so that they share a forward pass."""
    dataset, std = samples
    sets = [("data", dataset.points, dataset.values, std)]
    if problem.conditions:
        conditions = problem.conditions.get_field_values(points.boundary_times, points.initial_positions)
        sets += [(*known, scales.amplitude) for known in conditions if known.term in terms and len(known.points)]
    return ResidualBlock(
        kernel.build_value_kernel(model.output_names[0], len(problem.domain)),
        np.concatenate([coordinates for _, coordinates, _, _ in sets]),
        np.concatenate([np.full(len(values), LOSS_TERMS.index(term)) for term, _, values, _ in sets]),
        np.hstack([np.ones((2, len(values))) / unit / np.sqrt(len(values)) for _, _, values, unit in sets]),
        to_parts(np.concatenate([values for _, _, values, _ in sets])),
    )
