"""The through-focus loss and its hand-written adjoint, against a plain implementation under autograd."""

import numpy as np
import pytest
import torch
from support import build_problem

from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem
from pinn_runner.solvers.shooting.scales import WaveScales
from pinn_runner.solvers.shooting.through_focus.frame_parameters import Background, build_frame_projectors
from pinn_runner.solvers.shooting.through_focus.model import FocusParameters, ThroughFocusModel
from pinn_runner.solvers.shooting.through_focus.objective import Objective, PreconditionedLoss


def build_model():
    problem = build_problem(
        "equation=custom",
        "equation.residual=I*u_z + a*u_xx + 0.3*u_yy + I*b*u",
        *("+equation.coefficients.a=0.5", "+equation.coefficients.b=0.1", "equation.unknown=[a,b]"),
        "equation.initial=exp(-x**2 - y**2)",
        *("equation.domain.x=[-3,3]", "equation.domain.y=[-3,3]", "equation.domain.z=[0,0.2]"),
        *("equation.grid.x=14", "equation.grid.y=12", "equation.grid.z=4", "measurement=intensity"),
    )
    return ThroughFocusModel(WaveScales(PreprocessedProblem(problem)), 1, np.array([16, 14]), 1, torch.device("cpu"))


def compute_reference_loss(objective, parameters, threshold):
    model, (field, frames, coefficients) = objective.model, parameters
    kx, ky = torch.meshgrid(*model.wavenumbers, indexing="ij")
    spectrum, loss = torch.fft.fft2(field, norm="ortho"), 0.0
    for plane in objective.planes:
        log_gain, shift_x, shift_y, background = frames[plane]
        exponent = model.compute_rate(coefficients) * model.distances[plane] - 1j * (kx * shift_x + ky * shift_y)
        u = torch.fft.ifft2(spectrum * exponent.exp(), norm="ortho")[:, :14, :12]
        predicted, observed = log_gain.exp() * u.abs().square().sum(0) + background, objective.observed[plane]
        if objective.modulus_offset is not None:
            predicted, observed = ((each + objective.modulus_offset[plane]).sqrt() for each in (predicted, observed))
        weights = objective.weights[plane]
        loss += torch.nn.functional.huber_loss(weights * predicted, weights * observed, "sum", threshold)
    precision, wave = objective.spatial_precision, objective.illumination
    deviation = field - wave * (precision * wave.conj() * field).sum() / precision.sum()
    return loss + (objective.prior_precision * spectrum.abs() ** 2 + precision * deviation.abs() ** 2).sum() / 2


@pytest.mark.parametrize(("mode_count", "modulus_offset"), [(1, None), (2, torch.full((4, 1, 1), 0.5))])
def test_the_loss_and_its_gradient_equal_those_of_autograd(mode_count, modulus_offset):
    torch.manual_seed(0)
    model = build_model()
    objective = Objective(
        model,
        torch.rand(4, 14, 12),
        torch.rand(4, 14, 12),
        build_frame_projectors(model, Background.PER_FRAME, allows_trend=False),
        modulus_offset,
        prior_precision=torch.rand(16, 14),
        spatial_precision=torch.rand(16, 14),
        illumination=torch.exp(1j * torch.rand(16, 14)) * (mode_count == 1),
        planes=np.array([3, 0, 1]),
    )
    start = FocusParameters(torch.randn(mode_count, 16, 14, dtype=torch.cfloat), 0.1 * torch.rand(4, 4), torch.rand(2))
    loss = PreconditionedLoss(objective, start)
    step = (0.05 * torch.randn(loss.size)).requires_grad_()
    expected = compute_reference_loss(objective, loss.apply_step(step)[0], loss.huber_threshold)
    actual = loss.evaluate(step.detach())
    assert actual.loss == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(actual.gradient, torch.autograd.grad(expected, step)[0], rtol=1e-3, atol=1e-3)
