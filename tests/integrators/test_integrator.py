import numpy as np
import pytest
import torch
from equation_support import build_equation, rename_equation

from pinn_runner.errors import TrainingError
from pinn_runner.integrators.integrator import AMPLITUDE, BoundarySource, Integrator, IntegratorInputs, build_schedule
from pinn_runner.integrators.sensitivity import TangentDirections, compute_adjoint_gradient, compute_tangents
from pinn_runner.integrators.splitting import check_integrator_support, split_equation
from pinn_runner.numerics.interpolation import build_knots
from pinn_runner.numerics.periodic import PeriodicAxis, to_points

CPU = torch.device("cpu")
AXIS = PeriodicAxis(-20.0, 40.0, 256)
X = AXIS.points
KERR = "I*u_t + 0.5*u_xx + abs(u)**2*u"


def parse_equation(text, axes="xt"):
    return build_equation({"u": text}, axes, {"V": axes[:-1]}, ("a", "g"))


def solve_equation(equation, initial, end_time, step, order, axis=AXIS, **values):
    events = build_schedule(np.array([0, end_time / 2, end_time]), step, order)
    inputs = IntegratorInputs(
        torch.tensor(initial + 0j), {name: torch.tensor(np.array(v)) for name, v in values.items()}
    )
    return to_points(Integrator(split_equation(equation), (axis,), events, CPU).compute_frames(inputs), 1)[-1].numpy()


def compute_soliton(t, x=X):
    return np.exp(1j * (x / 2 + 3 * t / 8)) / np.cosh(x - t / 2)


def compute_scarf_mode(t):
    return np.sqrt(1 + 1 / 36) / np.cosh(X) * np.exp(1j * (t + np.arctan(np.sinh(X)) / 6))


EXACT_SOLUTIONS = {
    "soliton": (KERR, compute_soliton, {}),
    "gain and loss": (
        "I*u_t + u_xx + abs(u)**2*u + V*u",
        compute_scarf_mode,
        {"V": (1 + 0.5j * np.sinh(X)) / np.cosh(X) ** 2},
    ),
    "time-dependent coefficient of u_t": (f"I*t*u_t + {KERR}", lambda t: compute_soliton(np.log1p(t)), {}),
    "remainder": ("I*u_t + 0.5*u_xx + u**2*conj(u)", compute_soliton, {}),
}


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("case", EXACT_SOLUTIONS)
def test_the_error_falls_with_the_order_of_the_scheme(case, order):
    text, exact, values = EXACT_SOLUTIONS[case]
    coarse_error, fine_error = (
        np.abs(solve_equation(parse_equation(text), exact(0), 1.0, step, order, **values) - exact(1.0)).max()
        for step in ((0.05, 0.025) if order == 2 else (0.1, 0.05))
    )
    assert fine_error < (2e-3 if order == 2 else 2e-6)
    assert np.log2(coarse_error / fine_error) == pytest.approx(order, abs=0.4)


@pytest.mark.parametrize("loss", ["I*exp(-2*(x - 5)**2)", "I*t*(t - 0.3)*(t - 0.4)", "I*(abs(x - 2) + x - 2)/20"])
def test_a_localized_nonlinear_loss_is_integrated_to_fourth_order(loss):
    equation, initial = parse_equation(f"{KERR} + {loss}*abs(u)**2*u"), compute_soliton(0, X - 5)
    coarse, fine, expected = (solve_equation(equation, initial, 1.0, step, 4) for step in (0.1, 0.05, 0.005))
    assert np.log2(np.abs(coarse - expected).max() / np.abs(fine - expected).max()) > 3.5


@pytest.mark.parametrize(
    ("term", "conserves_modulus"),
    [
        ("g*exp(-x**2)*cos(t)*abs(u)**2", True),
        ("log(abs(u)**2) - abs(u)**1.5/(1 + a*abs(u)**2)", True),
        ("re(V)*abs(u)**2", True),
        ("V*abs(u)**2", False),
        ("exp(I*(x - 0.3))*abs(u)**2", False),
        ("(1 + 1e-9*I)*abs(u)**2", False),
        ("abs(u)**2/(1 + I*exp(-9*(x - 5)**2))", False),
    ],
)
def test_only_a_term_that_conserves_the_modulus_everywhere_gets_the_closed_form(term, conserves_modulus):
    assert (split_equation(parse_equation(f"I*u_t + u_xx + ({term})*u")).remainder is None) == conserves_modulus


@pytest.mark.parametrize(
    ("text", "tolerance"),
    [(f"{KERR} + V*u + 0.1*I*u_xxx", 1e-12), (f"{KERR} + 0.1*I*(2*abs(u)**2*u_x + u**2*conj(u_x))", 1e-6)],
)
def test_power_is_conserved(text, tolerance):
    initial = 1.3 * compute_soliton(0)
    final = solve_equation(parse_equation(text), initial, 2.0, 0.05, 4, V=np.cos(np.pi * X / 2) + 0j)
    assert np.linalg.norm(final) == pytest.approx(np.linalg.norm(initial), rel=tolerance)


def test_two_photon_absorption_matches_its_exact_solution():
    final = solve_equation(parse_equation("u_t + abs(u)**2*u"), compute_soliton(0), 1.0, 0.05, 4)
    np.testing.assert_allclose(np.abs(final), (np.abs(compute_soliton(0)) ** -2.0 + 2) ** -0.5, atol=1e-6)


def test_a_fast_carrier_needs_no_more_points():
    axis = PeriodicAxis(-20.0, 40.0, 256, 40.0)
    final = solve_equation(parse_equation(KERR), np.exp(40j * X) / np.cosh(X), 0.1, 0.01, 4, axis)
    np.testing.assert_allclose(final, np.exp(1j * (40 * X - 79.95)) / np.cosh(X - 4), atol=1e-6)


@pytest.mark.parametrize("term", ["abs(u)**2*u", "u/(1 + abs(u)**2)", "I*abs(u)**2*u_x"])
def test_the_solution_depends_neither_on_names_nor_on_the_number_of_functions(term):
    first, second = np.cos(np.pi * X / 2) + 0j, 0.1j / np.cosh(X)
    arguments = compute_soliton(0), 0.2, 0.05, 4
    equation = parse_equation(f"I*u_t + 0.5*u_xx + {term} + V*u")
    expected = solve_equation(equation, *arguments, V=first + 2 * second)
    renamed = rename_equation(equation, {"u": "psi", "V": "W"})
    np.testing.assert_array_equal(solve_equation(renamed, *arguments, W=first + 2 * second), expected)
    two_functions = build_equation({"u": f"I*u_t + 0.5*u_xx + {term} + (P + 2*Q)*u"}, functions={"P": "x", "Q": "x"})
    np.testing.assert_allclose(solve_equation(two_functions, *arguments, P=first, Q=second), expected, atol=1e-13)


def test_a_coefficient_may_be_named_growth():
    named, literal = (
        build_equation({"u": f"I*u_t + u_xx + u/(1 + {value}*abs(u)**2)"}, coefficients=("growth",))
        for value in ("growth", "0.3")
    )
    arguments = compute_soliton(0), 0.2, 0.05, 4
    np.testing.assert_allclose(solve_equation(named, *arguments, growth=0.3), solve_equation(literal, *arguments))


@pytest.mark.parametrize("text", ["u_tt - u_xx", "u_t + u_xt + u", "u_t**2 + u_xx", "conj(u_t) + u_xx", "u_xx + u"])
def test_other_orders_in_time_are_refused(text):
    assert "u_t" in check_integrator_support(parse_equation(text))


@pytest.mark.parametrize("step", [1e-7, 1e-60, 0.0, np.nan])
def test_an_excessive_step_count_is_refused(step):
    with pytest.raises(TrainingError, match="equation.residual.*more than 1,000,000 steps"):
        build_schedule(np.linspace(0, 1, 101), step, 4)


def test_systems_and_time_dependent_functions_are_refused():
    assert "one field" in check_integrator_support(build_equation({"u": "u_t + v", "v": "v_t - u"}))
    assert "transverse axes" in check_integrator_support(build_equation({"u": "u_t + W*u"}, functions={"W": "xt"}))


@pytest.mark.parametrize(
    ("text", "axes", "order"),
    [
        ("I*psi_t + a*(1 + t)*psi_xx + modes*psi/(1 + a*abs(psi)**2) + (W + M**2)*psi", "xt", 2),
        ("I*psi_t + a*psi_xx + modes*abs(psi)**4*psi + (W + conj(M)*t)*psi", "xt", 4),
        ("I*psi_t + a*(2 + M*cos(x))*psi_xx + I*modes*abs(psi)**2*psi_x + W*psi", "xt", 2),
        ("I*psi_t + a*(psi_xx + psi_yy) + modes*abs(psi)**2*psi + W*psi + re(M)*psi", "xyt", 2),
    ],
)
def test_tangents_and_adjoint_match_autograd(text, axes, order, monkeypatch):
    monkeypatch.setattr("pinn_runner.integrators.integrator._SEGMENT_VALUES", 1)
    monkeypatch.setattr("pinn_runner.integrators.sensitivity._CACHED_VALUES", 60 * 8 ** (len(axes) - 2))
    torch.manual_seed(0)
    grid = (PeriodicAxis(0.0, 8.0, 12), PeriodicAxis(0.0, 6.0, 8))[: len(axes) - 1]
    shape = [axis.point_count for axis in grid]
    initial_basis, function_basis, shapes = (torch.randn(n, *shape, dtype=torch.complex128) / 2 for n in (3, 3, 2))
    equation = build_equation({"psi": text}, axes, dict.fromkeys("WM", axes[:-1]), ("a", "modes"))
    events = build_schedule(np.array([0, 0.1, 0.3]), 0.1, order)
    source = BoundarySource(shapes, build_knots(0, 0.3, 1, 3))
    integrator = Integrator(split_equation(equation), grid, events, CPU, 0.3, source)

    def build_inputs(p):
        values = {"W": torch.tensordot(p[3:5] + 0j, function_basis[:2], 1), "M": p[5] * function_basis[2]}
        values |= {"a": p[6], "modes": 3 * p[7], AMPLITUDE: p[8]}
        strengths = torch.complex(*p[9:].view(2, 2, 4).unbind(1))
        return IntegratorInputs(torch.tensordot(p[:3] + 0j, initial_basis, 1), values, strengths, {"modes": 3.0})

    parameters, one = 0.3 + torch.rand(25, dtype=torch.float64), torch.ones(1, *[1] * len(grid))
    value_tangents = {"W": (3, function_basis[:2]), "M": (5, function_basis[2:])}
    value_tangents |= {"a": (6, one), "modes": (7, one), AMPLITUDE: (8, one)}
    directions = TangentDirections(25, (0, initial_basis), value_tangents, 9)
    tangents = torch.cat(list(compute_tangents(integrator, build_inputs(parameters), directions, torch.complex128)), 1)
    for _ in range(3):
        cotangent, leaf = torch.randn_like(tangents[0]), parameters.clone().requires_grad_()
        (expected,) = torch.autograd.grad(integrator.compute_frames(build_inputs(leaf)), leaf, cotangent)
        projections = (tangents * cotangent.conj()).real.flatten(1).sum(1)
        torch.testing.assert_close(projections, expected, rtol=1e-9, atol=1e-11)
        torch.testing.assert_close(compute_adjoint_gradient(integrator, build_inputs(leaf), cotangent, leaf), expected)
