import numpy as np
import pytest
from support import NLSE, ROOT, SHARED_DATA, build_config, needs_shared_data

from pinn_runner.cli.compose import compose_config
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment
from pinn_runner.runs.case import build_case
from pinn_runner.runs.resolve import resolve_config

X, T = np.linspace(-2.5, 2.5, 48), np.linspace(0, 1.5, 24)
TRAP = ["equation=custom", "equation.residual=I*u_t + 0.5*u_xx - V*u"]


def compute_coherent_state(x=X[:, None], t=T, amplitude=0.7):
    """A coherent state of the trap V = x²/2."""
    return np.exp(
        -((x - amplitude * np.cos(t)) ** 2) / 2
        - 1j * (t / 2 + amplitude * x * np.sin(t) - amplitude**2 / 4 * np.sin(2 * t))
    )


@pytest.fixture
def save_field(tmp_path):
    def save(u, x=X, t=T, name="u"):
        np.savez(tmp_path / f"{name}.npz", x=x, t=t, u=u)
        return f"data.path={tmp_path}/{name}.npz"

    return save


def get_potential(result):
    return result.potential["v_re"] + 1j * result.potential["v_im"]


def test_a_file_gives_v_with_credible_intervals_and_nothing_from_a_built_in_solution(run, save_field):
    result = run(*TRAP, save_field(compute_coherent_state()), "noise=0.01")
    x, std = result.potential["x"], result.potential["v_re_std"]
    error = np.abs(result.potential["v_re"] - x**2 / 2)
    assert error[np.abs(x) < 1.5].max() < 0.02
    assert np.mean(error < 3 * std) > 0.9
    assert std[0] > 3 * std[100]
    assert not [name for name in result.metrics if name.startswith(("v_", "u_"))]
    assert result.metrics["propagation_rel_l2"] < 0.02
    np.testing.assert_array_equal(result.field["t"], T)


def test_user_data_switch_off_the_conditions_and_the_symmetry(save_field):
    problem = build_case(build_config("equation=cqnlse", save_field(compute_coherent_state()))).problem
    (potential,) = problem.functions
    assert (problem.conditions, potential.is_pt_symmetric, problem.domain["x"]) == (None, False, (-2.5, 2.5))


def test_si_units_give_the_same_answer(run, save_field):
    hbar, mass, omega = 1.054571817e-34, 1.443e-25, 600.0
    length = (hbar / mass / omega) ** 0.5
    plain = run(*TRAP, save_field(compute_coherent_state()), "noise=0.01", "model=spectral")
    si = run(
        *("equation=custom", "equation.residual=I*hbar*u_t + hbar**2/(2*m)*u_xx - V*u", "noise=0.01", "model=spectral"),
        *(f"equation.coefficients.hbar={hbar}", f"equation.coefficients.m={mass}"),
        save_field(3e4 * compute_coherent_state(), length * X, T / omega, "si"),
    )
    np.testing.assert_allclose(get_potential(si) / (hbar * omega), get_potential(plain), atol=1e-4)


def test_coefficients_are_fitted_alone_in_any_units(run, save_field):
    soliton = np.exp(1j * (0.5 * X[:, None] + 0.375 * T)) / np.cosh(X[:, None] - 0.5 * T)
    overrides = "equation.residual=I*u_t + a*u_xx + g*abs(u)**2*u", "equation.unknown=[a,g]", "noise=0.01"
    result = run("equation=custom", *overrides, save_field(1e3 * soliton, 1e-12 * X, 1e2 * T))
    for name, truth in (("a", 0.5e-26), ("g", 1e-8)):
        found, std = (result.metrics[f"coefficient_{name}{suffix}"] for suffix in ("", "_std"))
        assert abs(found - truth) < 4 * std < 0.05 * truth
    assert result.info["warnings"] == []


@pytest.mark.parametrize(("amplitude", "is_confounded"), [(0.0, True), (0.7, False)])
def test_a_kerr_term_is_not_identifiable_from_re_v_in_a_stationary_state(run, save_field, amplitude, is_confounded):
    overrides = "equation.residual=I*u_t + 0.5*u_xx + g*abs(u)**2*u - V*u", "equation.unknown=[g]", "model=spectral"
    result = run("equation=custom", *overrides, save_field(compute_coherent_state(amplitude=amplitude)), "noise=0.01")
    assert ["cannot tell g apart from Re V" in warning for warning in result.info["warnings"]] == [True] * is_confounded
    assert is_confounded or abs(result.metrics["coefficient_g"]) < 0.05


@pytest.mark.parametrize(
    ("overrides", "x", "claim"),
    [
        (["equation.residual=I*u_t + 1.5*u_xx - V*u"], X, "the equation:"),
        (["equation.symmetry=pt"], X + 0.5, "the equation or the assumed PT symmetry"),
    ],
)
def test_data_that_contradict_the_assumptions_are_reported(run, save_field, overrides, x, claim):
    result = run(*TRAP, *overrides, save_field(compute_coherent_state(), x), "noise=0.01", "model=spectral")
    assert [f"contradict {claim}" in warning for warning in result.info["warnings"]] == [True]


def test_credible_intervals_cover_v_outside_the_illuminated_region(run, save_field):
    x = np.linspace(-7, 7, 90)
    result = run(*TRAP, save_field(compute_coherent_state(x[:, None]), x), "noise=0.01", "model=spectral")
    found = result.potential
    assert np.mean(np.abs(found["v_re"] - found["x"] ** 2 / 2) < 2.5 * found["v_re_std"]) > 0.9
    assert any("not determined" in note for note in result.info["notes"])


def test_the_simulation_equals_an_exact_solution():
    case = build_case(
        build_config(
            *(*TRAP, "equation.potential=x**2/2", "equation.initial=exp(-(x-0.7)**2/2)", "data.samples=200"),
            *("equation.domain.x=[-4,4]", "equation.domain.t=[0,2]"),
        )
    )
    observations = case.problem.dataset
    np.testing.assert_allclose(observations.values, compute_coherent_state(*observations.points.T), atol=1e-8)
    assert case.problem.conditions is None


def test_a_broadband_field_with_gain_is_recovered_by_default(run):
    result = run(
        *("equation=custom", NLSE, "equation.potential=sin(2*x) + 0.2*I*sech(x)", "equation.initial=exp(-x**2 + I*x)"),
        *("equation.domain.x=[-4,4]", "equation.domain.t=[0,1]", "equation.grid.x=96", "equation.grid.t=48"),
    )
    assert result.metrics["v_rel_l2_lit"] < 1e-3


@pytest.mark.parametrize("name", ["saturable", "gross_pitaevskii"])
def test_the_example_equations_recover_their_potentials(name, tmp_path):
    config = resolve_config(compose_config([f"equation={name}", "model=spectral", "figures=false"], ROOT / "examples"))
    assert experiment.run_experiment(config, tmp_path).metrics["v_rel_l2_lit"] < 1e-3


def test_the_example_file_gives_its_potential(run):
    found = run("equation=custom", NLSE, f"data.path={ROOT}/examples/packet.csv", "model=spectral").potential
    x = found["x"]
    error = found["v_re"] - 1.5 * np.exp(-((x - 0.5) ** 2))
    assert np.abs(error[np.abs(x) < 2]).max() < 0.08


@needs_shared_data
def test_a_measured_optical_field_is_denoised(run):
    stem = SHARED_DATA / "optics" / "HL60"
    metrics = run("equation=none", f"data.path={stem}_real.txt", f"data.imag_path={stem}_imag.txt", "noise=0.1").metrics
    assert metrics["file_mse"] < metrics["input_file_mse"] / 4


@pytest.mark.parametrize("recipe", [["recipe=fast"], ["recipe=paper", "recipe.epochs=2"]])
def test_the_axes_may_have_any_names(run, save_field, tmp_path, recipe):
    np.savez(tmp_path / "fibre.npz", t=X, z=T, u=compute_coherent_state())
    fibre = "equation=custom", "equation.residual=I*u_z + 0.5*u_tt - V*u", f"data.path={tmp_path}/fibre.npz"
    renamed, plain = run(*fibre, *recipe), run(*TRAP, save_field(compute_coherent_state()), *recipe)
    assert [next(iter(renamed.potential)), *renamed.field] == ["t", "t", "z", "u"]
    np.testing.assert_allclose(get_potential(renamed), get_potential(plain), atol=1e-9)


def test_a_benchmark_file_may_store_its_coordinates_in_single_precision(save_field):
    x = np.linspace(-0.1, 0.1, 48, dtype=np.float32)
    assert float(x[-1]) > 0.1
    overrides = [save_field(compute_coherent_state(), x, T / 2), "data.benchmark=true", "equation.domain.x=[-0.1,0.1]"]
    assert build_case(build_config(*overrides)).problem.domain["x"] == (-0.1, 0.1)
    with pytest.raises(InputError, match="outside equation.domain.x"):
        build_case(build_config(*overrides, "equation.domain.x=[-0.1,0.0999]"))
