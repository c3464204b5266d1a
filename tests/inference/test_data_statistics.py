import numpy as np
import pytest

from pinn_runner.data.dataset import Dataset
from pinn_runner.equations.equation import Equation, UnknownFunction
from pinn_runner.equations.formula import parse_formula
from pinn_runner.errors import InputError
from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.problem import Problem

X, T = np.linspace(-3, 3, 60), np.linspace(0, 1.5, 30)
# A coherent state of i psi_t + psi_xx / 2 - W psi = 0 with W = x² / 2.
PHASE = T / 2 + 0.7 * np.outer(X, np.sin(T)) - 0.49 / 4 * np.sin(2 * T)
STATE = np.exp(-((X[:, None] - 0.7 * np.cos(T)) ** 2) / 2 - 1j * PHASE)


def compute_statistics(values, residual="I*psi_t + a*psi_xx - W*psi"):
    formula = parse_formula(residual, {"psi", "psi_t", "psi_xx", "a", "W"}, "test")
    equation = Equation(("psi",), (formula,), ("x", "t"), (UnknownFunction("W", ("x",)),), ("a",), (1.0,))
    dataset = Dataset.from_grid({"x": X, "t": T}, values)
    return compute_data_statistics(Problem(dataset, dataset.domain, equation))


def test_a_coefficient_is_estimated_beside_an_unknown_function_of_any_name():
    statistics = compute_statistics(STATE)
    assert statistics.is_noiseless and statistics.coefficients == {"a": pytest.approx(0.5, rel=1e-3)}


def test_scales_follow_the_units_of_the_field():
    noisy = STATE + 0.01 * np.random.default_rng(0).normal(size=(*STATE.shape, 2)) @ [1, 1j]
    unit, scaled = compute_statistics(noisy), compute_statistics(1e6 * noisy)
    assert unit.noise.level == pytest.approx(0.01, rel=0.05) and not unit.is_noiseless
    assert scaled.scales.residual == pytest.approx(1e6 * unit.scales.residual, rel=1e-3)
    assert scaled.scales.functions == {"W": pytest.approx(unit.scales.functions["W"], rel=1e-3)}


def test_a_residual_that_is_not_finite_is_an_input_error():
    with pytest.raises(InputError, match="not finite"):
        compute_statistics(1e3 * STATE, "I*psi_t + a*psi_xx - W*psi + exp(abs(psi)**2)")
