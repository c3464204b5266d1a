"""The least-squares problem and its block elimination, against finite differences and dense algebra."""

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag
from shooting_support import PACKET, TWO_SHOTS
from support import build_problem

from pinn_runner.observations.noise_model import NoiseModel
from pinn_runner.solvers.shooting.estimate import create_initial_guess
from pinn_runner.solvers.shooting.forward_model import ForwardModel
from pinn_runner.solvers.shooting.least_squares import ShootingProblem
from pinn_runner.solvers.shooting.likelihood import DataLikelihood
from pinn_runner.solvers.shooting.normal_equations import BlockNormalEquations
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.priors import FrameParameterPrior
from pinn_runner.solvers.shooting.scales import WaveScales

SHORT = ["equation.grid.t=4", "equation.domain.t=[0,0.3]", "measurement.blur=fit", "measurement.background=fit"]


def build_shooting_problem(*overrides, correlations=(0, 0)):
    """With every parameter free, and a start at which none is zero."""
    data = PreprocessedProblem(build_problem(*PACKET, *SHORT, *overrides))
    guess, shape = create_initial_guess(WaveScales(data), torch.device("cpu")), data.segments[0].frames.values.shape
    lags = tuple(rho ** np.arange(count) if rho else None for rho, count in zip(correlations, shape, strict=True))
    noise = [NoiseModel(0.1, np.ones(shape), lags)] * len(data.segments)
    likelihood, priors = DataLikelihood(ForwardModel(guess.discretization), noise), guess.create_default_priors()
    frames = tuple(map(FrameParameterPrior, (0.3, 0.1, 0.2, 1.0)))
    priors = priors.replace_structure(frames=frames, released=dict.fromkeys(priors.scalar_stds, 1.0))
    parameters = guess.parameters + 0.01 * np.random.default_rng(0).normal(size=len(guess.parameters))
    return ShootingProblem(likelihood, priors, priors, likelihood.evaluate(parameters))


def assemble_curvature(linearization, discretization):
    matrix = np.zeros((discretization.layout.size,) * 2)
    segments = zip(linearization.blocks, discretization.segment_blocks, discretization.frame_blocks, strict=True)
    for (dense, coupling, among_frames), segment, frames in segments:
        indices = np.r_[discretization.shared_block, segment, frames]
        matrix[np.ix_(indices, indices)] += np.block([[dense, coupling.T], [coupling, among_frames.toarray()]])
    return matrix


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6 * np.abs(np.asarray(expected)).max())


@pytest.mark.parametrize(
    ("overrides", "correlations", "tolerance"),
    [
        (["equation.grid.x=24", TWO_SHOTS], (0, 0), 1e-4),
        (["equation.grid.x=24"], (0.5, 0.7), 1e-4),
        (["equation.grid.x=24", "measurement=intensity"], (0, 0.7), 1e-4),
        (["equation.grid.x=200"], (0, 0), 0.05),
        (["equation.grid.x=200", "measurement=intensity"], (0, 0.7), 0.05),
    ],
    ids=["two shots", "correlated", "intensity", "quadrature", "correlated quadrature"],
)
def test_gradient_and_curvature_match_a_finite_difference_jacobian(overrides, correlations, tolerance):
    problem = build_shooting_problem(*overrides, correlations=correlations)
    likelihood, start, layout = problem.likelihood, problem.start, problem.discretization.layout
    linearization = likelihood.linearize(start)

    def compute_whitened(step):
        return np.ravel(likelihood.evaluate(start.parameters + step).whitened)

    # Two random directions within each block, so that a strong block cannot mask an error in a weak one.
    blocks = 2 * [block for block in layout.values() if block.stop > block.start]
    directions, rng = np.zeros((len(blocks), layout.size)), np.random.default_rng(1)
    for direction, block in zip(directions, blocks, strict=True):
        direction[block] = rng.normal(size=layout.size)[block]
    jacobian = np.array([compute_whitened(1e-6 * d) - compute_whitened(-1e-6 * d) for d in directions]) / 2e-6
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True)
    directions, jacobian = directions / norms, jacobian / norms

    by_adjoint, by_tangents = (likelihood.compute_gradient(start, t) for t in (None, linearization.tangents))
    for gradient in (linearization.gradient, by_adjoint, by_tangents):
        np.testing.assert_allclose(directions @ gradient, (jacobian.conj() @ compute_whitened(0)).real, atol=1e-3)
    curvature = directions @ assemble_curvature(linearization, problem.discretization) @ directions.T
    np.testing.assert_allclose(curvature, (jacobian.conj() @ jacobian.T).real, atol=tolerance)


@pytest.mark.parametrize("overrides", [[TWO_SHOTS], ["measurement=intensity"]])
def test_jvp_matches_finite_differences_and_vjp_is_its_transpose(overrides):
    problem = build_shooting_problem("equation.grid.x=24", *overrides, correlations=(0, 0.7))
    rng = np.random.default_rng(1)
    parameters = torch.tensor(problem.start.parameters)
    tangent = torch.tensor(rng.normal(size=len(parameters)))
    jvp = problem.compute_jvp(parameters, tangent)
    after, before = (problem.compute_residuals(parameters + step * tangent) for step in (1e-6, -1e-6))
    for rows in (slice(-len(parameters)), slice(-len(parameters), None)):  # of the data, and of the priors
        assert_close(jvp[rows], (after - before)[rows] / 2e-6)
        cotangent = torch.zeros_like(jvp)
        cotangent[rows] = torch.tensor(rng.normal(size=len(jvp)))[rows]
        assert_close(problem.compute_vjp(parameters, cotangent)[1] @ tangent, cotangent @ jvp)


@pytest.fixture(scope="module")
def system():
    """The normal equations of two shots, and their dense curvature and prior precision."""
    problem = build_shooting_problem("equation.grid.x=24", TWO_SHOTS, correlations=(0.5, 0))
    linearization, priors = problem.linearize(problem.start.parameters), problem.priors
    segments = zip(priors.segment_precisions, priors.frame_precisions, strict=True)
    precision = block_diag(
        priors.shared_precision, *(m for local, frames in segments for m in (local, frames.toarray()))
    )
    curvature = assemble_curvature(linearization, problem.discretization)
    return BlockNormalEquations(linearization, priors), curvature, precision


def test_step_equals_the_dense_solution_with_and_without_damping(system):
    equations, curvature, precision = system
    linearization = equations.linearization
    assert_close(equations.gradient, linearization.gradient + precision @ linearization.evaluation.parameters)
    for damping in (0.0, 5.0):
        step = BlockNormalEquations(linearization, equations.priors, damping).solve(equations.gradient)
        assert_close(step, np.linalg.solve(curvature + (1 + damping) * precision, equations.gradient))


def test_each_marginal_likelihood_gives_the_dense_posterior(system):
    equations, curvature, precision = system
    discretization, covariance = equations.discretization, np.linalg.inv(curvature + precision)
    mean = equations.linearization.evaluation.parameters - covariance @ equations.gradient
    shared = discretization.shared_block
    marginals = [(equations.compute_shared_likelihood().add_prior(precision[shared, shared]), np.r_[shared])]
    for n, (segment, frames) in enumerate(zip(discretization.segment_blocks, discretization.frame_blocks, strict=True)):
        local = equations.compute_segment_likelihood(n).add_prior(precision[segment, segment], slice(shared.stop, None))
        marginals.append((local, np.r_[shared, segment]))
        selection = np.array([1, 6, 11])
        expected = covariance[frames, frames][np.ix_(selection, selection)]
        assert_close(equations.compute_frame_covariance(n, selection), expected)
    for likelihood, indices in marginals:
        assert_close(likelihood.compute_moments()[0], mean[indices])
        assert_close(likelihood.compute_moments()[1], covariance[np.ix_(indices, indices)])


def test_occam_factor_and_effective_dof_match_dense_algebra(system):
    equations, curvature, precision = system
    log_ratio = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(curvature + precision)[1]
    assert equations.compute_log_occam_factor() == pytest.approx(log_ratio / 2)
    # The estimate conditions each block on those eliminated after it, which can only increase the count.
    expected = np.trace(np.linalg.solve(curvature + precision, curvature))
    assert expected <= sum(equations.compute_effective_dofs()) < 1.3 * expected
