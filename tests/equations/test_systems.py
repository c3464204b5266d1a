"""Kernels of two coupled fields with two unknown functions, against hand-written residuals."""

import numpy as np
import torch
from equation_support import build_equation

from pinn_runner.equations.equation import Derivative
from pinn_runner.equations.finite_differences import GridResidual
from pinn_runner.equations.kernel import build_gradient_rows, build_kernel
from pinn_runner.equations.linearization import linearize_equation

SYSTEM = build_equation(
    {"psi": "I*psi_t + psi_xx + g*abs(chi)**2*psi + W*chi", "chi": "I*chi_t + chi_x*conj(psi) + x*M*chi + psi_0*W"},
    functions={"W": "x", "M": "t"},
    coefficients=("g", "psi_0"),
)
POINTS = np.array([[0.3, 0.6], [-0.8, 0.45], [0.1, -0.2]])
# Each quantity is exp(0.3i + rates · (x, t)).
RATES = {"psi": (0.4 + 0.7j, 0.5j), "chi": (-0.2j, 0.3 - 1j), "W": (0.6 - 0.4j, 0), "M": (0, 0.2 + 0.9j)}
COEFFICIENTS = {"g": 0.7, "psi_0": -1.3}


def evaluate_jet(name, order, points):
    if name in COEFFICIENTS:
        return np.full(len(points), COEFFICIENTS[name])
    return np.prod(np.array(RATES[name]) ** order) * np.exp(0.3j + points @ RATES[name])


def evaluate_values(points):
    values = {name: evaluate_jet(name, (0, 0), points) for name in (*RATES, *COEFFICIENTS)}
    return values | {name: evaluate_jet(*derivative, points) for name, derivative in SYSTEM.derivatives.items()}


def compute_reference_rows(x, psi, psi_t, psi_xx, chi, chi_t, chi_x, W, M, g, psi_0):
    first = 1j * psi_t + psi_xx + g * abs(chi) ** 2 * psi + W * chi
    second = 1j * chi_t + chi_x * psi.conj() + x * M * chi + psi_0 * W
    return np.array([first.real, first.imag, second.real, second.imag])


def test_derivatives_know_their_field():
    assert set(SYSTEM.derivatives) == {"psi", "psi_t", "psi_xx", "chi", "chi_t", "chi_x"}
    assert (SYSTEM.derivatives["chi_x"], SYSTEM.max_orders) == (Derivative("chi", (1, 0)), (2, 1))


def test_axis_letters_in_a_field_name_are_not_derivatives():
    equation = build_equation({"theta": "theta_t + ex_x", "ex": "ex_t + theta"})
    assert equation.derivatives["theta"] == Derivative("theta", (0, 0))
    assert equation.derivatives["ex_x"] == Derivative("ex", (1, 0))


def test_linearization_matches_finite_differences():
    values = evaluate_values(POINTS)
    residual, slopes, _ = linearize_equation(SYSTEM, POINTS, values)
    np.testing.assert_allclose(residual, compute_reference_rows(POINTS[:, 0], **values), atol=1e-14)
    assert len(slopes) == 2 * len(values) - len(COEFFICIENTS)
    for (quantity, part, order), slope in slopes.items():
        name = f"{quantity}_{'x' * order[0]}{'t' * order[1]}".rstrip("_")
        after, before = (
            compute_reference_rows(POINTS[:, 0], **values | {name: values[name] + step * 1j**part})
            for step in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(slope, (after - before) / 2e-6, atol=1e-8)


def test_gradient_rows_differentiate_each_function_along_its_arguments():
    kernel = build_kernel(build_gradient_rows(SYSTEM), 2)
    channels = [(np.real, np.imag)[part](evaluate_jet(name, order, POINTS)) for name, part, order in kernel.channels]
    rows = kernel.evaluate_rows(torch.tensor(POINTS.T), list(map(torch.tensor, channels)))
    for gradient, step in zip(rows.split(4), 1e-6 * np.eye(2), strict=True):
        after, before = (compute_reference_rows(p[:, 0], **evaluate_values(p)) for p in (POINTS + step, POINTS - step))
        np.testing.assert_allclose(gradient, (after - before) / 2e-6, atol=1e-8)
    derivatives = {(name, order) for name, _, order in kernel.channels if name in ("W", "M") and any(order)}
    assert derivatives == {("W", (1, 0)), ("M", (0, 1))}


def test_grid_residual_keeps_the_fields_apart():
    equation = build_equation({"p": "p_x - q", "q": "q_t - a*p"}, coefficients=("a",))
    grid = {"x": np.linspace(0, 1, 15), "t": np.linspace(0, 2, 16)}
    x, t = np.meshgrid(*grid.values(), indexing="ij")
    p, q = (1 + 2j) * x**2 * t, 3j * t**2 + x
    residual = GridResidual(equation, grid, torch.zeros(0, dtype=torch.float64), {"a": 0.5})
    rows = residual(torch.tensor(np.array([p.real, p.imag, q.real, q.imag]))).numpy()
    expected = np.array([(2 + 4j) * x * t - q, 6j * t - 0.5 * p])
    np.testing.assert_allclose(rows[::2] + 1j * rows[1::2], expected[:, *residual.interior], atol=1e-10)
