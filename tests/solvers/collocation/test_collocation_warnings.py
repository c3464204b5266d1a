import numpy as np
import pytest
from scipy.signal import lfilter
from support import build_problem

from pinn_runner.solvers.collocation.diagnostics import build_warnings

X, T = np.linspace(-3, 3, 48), np.linspace(0, 1.5, 24)
TRAP = "equation.residual=I*u_t + 0.5*u_xx - V*u"


def sample_coherent_state(t=T, x=X[:, None]):
    """A coherent state of the trap V = x²/2."""
    return np.exp(-((x - 0.7 * np.cos(t)) ** 2) / 2 - 1j * (t / 2 + 0.7 * x * np.sin(t) - 0.49 / 4 * np.sin(2 * t)))


def sample_noise(correlation=0.0, shape=(X.size, T.size)):
    white = np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]
    return 0.01 * lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], white, axis=0)


@pytest.fixture
def fit_field(run, tmp_path):
    def fit_array(u, *overrides, t=T, x=X, equation="custom"):
        np.savez(tmp_path / "u.npz", x=x, t=t, u=u)
        return run(f"equation={equation}", f"data.path={tmp_path}/u.npz", "model=spectral", *overrides)

    return fit_array


JITTER = np.random.default_rng(1).normal(size=len(T))
HOT_PIXELS = np.arange(len(X) * len(T)).reshape(len(X), -1) % 301 == 150


@pytest.mark.parametrize(
    ("u", "fault"),
    [
        (sample_coherent_state() * np.exp(0.05j * JITTER) + sample_noise(), "its own phase or gain"),
        (sample_coherent_state() * np.exp(2j * JITTER) + sample_noise(), "its own phase or gain"),
        (sample_coherent_state() * (1 + 0.04 * JITTER) + sample_noise(), "its own phase or gain"),
        (sample_coherent_state() + HOT_PIXELS + sample_noise(), "outliers"),
        (sample_coherent_state() + sample_noise(0.8), "correlated"),
        (sample_coherent_state() + sample_noise(0.8, (len(T), len(X))).T, "correlated"),
    ],
)
def test_a_fault_of_the_instrument_is_named_with_a_model_that_takes_it(fit_field, u, fault):
    (warning,) = fit_field(u, TRAP).info["warnings"]
    assert fault in warning
    assert "model=propagator" in warning


def test_too_few_frames_are_not_attributed_to_the_equation(fit_field):
    t = np.linspace(0, 12, 6)
    (warning,) = fit_field(sample_coherent_state(t) + sample_noise(shape=(len(X), 6)), TRAP, t=t).info["warnings"]
    assert "too few" in warning


def test_model_that_is_too_small_is_reported(fit_field):
    (warning,) = fit_field(sample_coherent_state(), TRAP, "model.intervals.x=1", "model.intervals.t=1").info["warnings"]
    assert "either the model is too small (try a shorter record)" in warning


@pytest.mark.parametrize(("metric", "subject"), [("held_out", "the fit"), ("propagation", "solved forward")])
def test_validation_error_far_above_the_noise_is_reported(metric, subject):
    problem = build_problem()
    metrics = {"held_out_rel_l2": 0.09, "propagation_rel_l2": 0.09}
    assert build_warnings(problem, problem.dataset.values, metrics, 1, []) == []
    (warning,) = build_warnings(problem, problem.dataset.values, metrics | {f"{metric}_rel_l2": 0.3}, 1, [])
    assert warning.startswith(subject)
    assert "misses the held-out samples by 30 %" in warning


def test_fault_without_an_equation_asks_for_one(fit_field):
    (warning,) = fit_field(sample_coherent_state() + HOT_PIXELS + sample_noise(), equation="none").info["warnings"]
    assert warning.endswith("state the equation and use model=propagator")


def test_a_coefficient_of_the_evolution_derivative_may_vary(fit_field):
    result = fit_field(
        sample_coherent_state(np.log1p(T)) + sample_noise(), "equation.residual=I*(1 + t)*u_t + 0.5*u_xx - V*u"
    )
    assert result.metrics["propagation_rel_l2"] == pytest.approx(result.metrics["held_out_rel_l2"], rel=0.1)
    assert result.metrics["chi2_reduced"] == pytest.approx(1, abs=0.06)
    assert result.info["warnings"] == []


def test_phase_aliasing_is_reported(fit_field):
    t, x = np.linspace(0, 0.3, 16), np.linspace(-1, 1, 120)
    k = (2 * 2 * np.pi / t[1]) ** 0.5
    u = np.exp(1j * (k * x[:, None] - k**2 / 2 * t))
    result = fit_field(u + sample_noise(shape=u.shape), TRAP, t=t, x=x)
    assert ["multiple of 2π" in warning for warning in result.info["warnings"]] == [True]


@pytest.mark.parametrize("model", ["spectral", "ppts", "mpinn"])
def test_a_real_potential_has_no_imaginary_part_and_no_error_in_it(fit_field, model):
    potential = fit_field(
        sample_coherent_state() + sample_noise(), TRAP, "equation.real_potential=true", f"model={model}"
    ).potential
    assert not np.any([potential["v_im"], potential["v_im_std"]])
    assert np.abs(potential["v_re"] - potential["x"] ** 2 / 2)[np.abs(potential["x"]) < 1.5].max() < 0.05


def test_specified_correlation_improves_the_smoothing_of_correlated_noise(fit_field):
    errors = [
        np.linalg.norm(
            fit_field(sample_coherent_state() + sample_noise(0.9), *overrides, equation="none").field["u"]
            - sample_coherent_state()
        )
        for overrides in ([], ["measurement.correlation=0.9"])
    ]
    assert errors[1] < 0.8 * errors[0]


def test_coefficient_of_a_sixth_derivative_is_recovered(fit_field):
    u = sum(np.exp(1j * (k * X[:, None] - 0.1 * k**6 * T)) for k in (1.0, -1.5))
    metrics = fit_field(u, "equation.residual=I*u_t + c*u_xxxxxx", "equation.unknown=[c]").metrics
    assert metrics["coefficient_c"] == pytest.approx(0.1, rel=1e-3)


def test_the_splines_are_fine_enough_for_a_quintic_coefficient(fit_field):
    x = np.linspace(-16, 16, 128)
    u = np.exp(0.5j * T) / np.cosh(x[:, None]) + 0.3 * sample_noise(shape=(128, len(T)))
    residual = "equation.residual=I*u_t + a*u_xx + abs(u)**2*u + q*abs(u)**4*u"
    metrics = fit_field(u, residual, "equation.unknown=[a,q]", x=x).metrics
    assert abs(metrics["coefficient_q"]) < 3 * metrics["coefficient_q_std"] < 0.01
