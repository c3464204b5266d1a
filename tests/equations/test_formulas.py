"""Formulas and their kernels, against Python's own evaluation and its finite differences."""

import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pinn_runner.equations import formula
from pinn_runner.equations.config_parser import build_scalar_equation
from pinn_runner.equations.finite_differences import build_difference_matrix
from pinn_runner.equations.formula import collect_names, evaluate_formula, parse_formula
from pinn_runner.equations.kernel import build_gradient_rows, build_kernel, build_residual_rows
from pinn_runner.errors import InputError

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
expressions = st.recursive(
    st.sampled_from(["u", "u_x", "V", "g", "x", "t", "I", "2", "0.5", "10"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "^"]), inner)
        | st.builds("{}({})".format, st.sampled_from(sorted(formula.FUNCTIONS)), inner)
        | st.builds("({})^{}".format, inner, st.sampled_from(["2", "-1", "1.5"]))
    ),
    max_leaves=4,
)
POINTS = np.array([[0.3, -0.8], [0.6, 0.45]])  # x, t
RATES = {"u": np.array([0.4 + 0.7j, -0.3 + 0.5j]), "V": np.array([0.6 - 0.4j, 0]), "g": np.zeros(2)}
STEP = 1e-6


def evaluate_jet(quantity, order, points):
    """A derivative of u, V or g, each of which is an exponential in x and t."""
    rates = RATES[quantity]
    return (0.7 if quantity == "g" else 0.5 - 0.3j) * np.prod(rates ** np.array(order)) * np.exp(rates @ points)


def evaluate_values(points):
    values = {name: evaluate_jet(name, (0, 0), points) for name in RATES}
    return values | {"u_x": evaluate_jet("u", (1, 0), points), "x": points[0], "t": points[1]}


VALUES = evaluate_values(POINTS)


def parse_text(text):
    return formula.substitute_names(parse_formula(text, VALUES, "test"), {})


def build_inputs(kernel):
    parts = [(np.real, np.imag)[part](evaluate_jet(name, order, POINTS)) for name, part, order in kernel.channels]
    return torch.tensor(POINTS), [torch.tensor(part) for part in parts]


def evaluate_complex_rows(kernel):
    rows = kernel.evaluate_rows(*build_inputs(kernel)).numpy()
    return rows[::2] + 1j * rows[1::2]


def iterate_calls(parsed):
    if isinstance(parsed, formula.Call):
        yield parsed
        for argument in parsed.arguments:
            yield from iterate_calls(argument)


def find_regular_points(parsed):
    """A mask of the points away from poles and branch cuts, where there are no derivatives."""
    is_regular = np.ones(2, bool)
    for call in iterate_calls(parsed):
        if call.name in ("Pow", "sqrt", "log", "arctan", "Div"):
            z = evaluate_formula(call.arguments[-1 if call.name == "Div" else 0], VALUES) + np.zeros(2)
            z = 1 + z**2 if call.name == "arctan" else z
            is_regular &= (np.abs(z) > 1e-6) & ~(np.iscomplexobj(z) & (z.real < 0) & (np.abs(z.imag) < 1e-9))
        is_regular &= np.abs(evaluate_formula(call, VALUES)) < 1e3
        if call.name == "Pow" and collect_names(call.arguments[1]):
            base = evaluate_formula(call.arguments[0], VALUES)
            is_regular &= np.iscomplexobj(base) | (base.real > 0)
    return is_regular & (np.abs(evaluate_formula(parsed, VALUES)) < 1e3)


def check_kernel(parsed):
    """Compare the rows, their VJP and their gradient with complex arithmetic and its finite differences."""
    equation = build_scalar_equation(parsed, ("x", "t"), ("g",), (1.0,))
    kernel = build_kernel(build_residual_rows(equation), 2)
    (residual,) = evaluate_complex_rows(kernel)
    gradients = evaluate_complex_rows(build_kernel(build_gradient_rows(equation), 2))
    slopes = kernel.compute_vjp(*build_inputs(kernel), torch.tensor([[0.6, 0.6], [-0.8, -0.8]], dtype=torch.float64))
    is_regular = find_regular_points(parsed)

    def evaluate_reference(values):
        return evaluate_formula(parsed, values) + np.zeros(2)

    def compute_difference(after, before):
        return (evaluate_reference(after) - evaluate_reference(before)) / (2 * STEP)

    def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
        np.testing.assert_allclose(actual[is_regular], expected[is_regular], rtol, atol)

    assert_close(residual, evaluate_reference(VALUES), 1e-9, 1e-12)
    for gradient, step in zip(gradients, STEP * np.eye(2)[..., None], strict=True):
        assert_close(gradient, compute_difference(evaluate_values(POINTS + step), evaluate_values(POINTS - step)))
    for channel, slope in zip(kernel.channels, slopes, strict=True):
        name, step = channel.quantity + "_x" * channel.order[0], STEP * (1j if channel.part else 1)
        difference = compute_difference(VALUES | {name: VALUES[name] + step}, VALUES | {name: VALUES[name] - step})
        assert_close(slope.numpy(), 0.6 * difference.real - 0.8 * difference.imag)


@seeded
@given(expressions)
def test_a_formula_evaluates_as_in_python(text):
    source = re.sub(r"[\d.]+", r"number(\g<0>)", text.replace("^", "**"))
    with np.errstate(all="ignore"):
        expected = eval(source, {**formula.FUNCTIONS, **VALUES, "I": np.complex128(1j), "number": np.float64})
    np.testing.assert_allclose(evaluate_formula(parse_formula(text, VALUES, "test"), VALUES), expected, rtol=1e-9)


@settings(seeded, max_examples=150)
@given(expressions)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_formula_has_a_kernel_with_correct_derivatives(text):
    assume(formula.is_finite(parse_text(text)))
    check_kernel(parse_text(text))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(u)" for name in formula.FUNCTIONS),
        *("u**-2", "u**13", "u**u_x", "1/u", "abs(x)*u", "10**g*u", "exp(I*x-1)*u", "sqrt(x**2)*u", "(x**2)**1.5"),
        *("sqrt(x)*u", "log(x)*V", "sqrt(-g)", "log(1 + I*x)", "log(x + 2*I)", "abs(1/x)", "(2*x)**64/2**64", "2**u"),
    ],
)
def test_the_real_kernel_agrees_with_complex_arithmetic(text):
    assert find_regular_points(parse_text(text)).any()
    check_kernel(parse_text(text))


@seeded
@given(st.text(st.sampled_from("ux_I0.1e+-*/^()[]{},:'\" \n\0λ@=<"), max_size=20))
def test_any_text_is_parsed_or_refused_with_a_message(text):
    try:
        parsed = parse_text(text)
    except InputError as error:
        assert str(error).startswith("test: ")
    else:
        assert collect_names(parsed) <= VALUES.keys()


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "u.real", "(lambda: 1)()", "[u][0]", "open('f')", "u if x else 1", "'u'", "-" * 500 + "u"],
)
def test_a_formula_cannot_run_code(text):
    with pytest.raises(InputError):
        parse_text(text)


def test_finite_differences_are_exact_for_polynomials_on_a_nonuniform_grid():
    x = np.sort(np.random.default_rng(0).uniform(0, 1, 20))
    np.testing.assert_allclose(build_difference_matrix(x, 3, 4) @ x**8, 336 * x[4:-4] ** 5, atol=1e-6)
