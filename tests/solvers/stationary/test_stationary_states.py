"""`task=stationary` against closed forms, and its warnings."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh_tridiagonal
from support import assert_runs_equal, build_config, build_problem, interrupt_run

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment
from pinn_runner.runs.case import build_case

CUBIC = "u_xx + abs(u)**2*u - mu*u"


def describe_problem(residual, guess="exp(-x**2)", power=4, half_width=20, axes="x"):
    domain = [f"equation.domain.{axis}=[{-half_width},{half_width}]" for axis in axes]
    formulas = [f"equation.residual={residual}", f"equation.initial={guess}"]
    return ["equation=custom", "equation.unknown=[mu]", f"equation.power={power}", *formulas, *domain]


def solve(directory, *overrides):
    return api.run("task=stationary", "figures=false", *overrides, folder=directory / "run", progress=False)


@pytest.fixture(scope="module")
def soliton(tmp_path_factory):
    """√2 sech x, with mu = 1."""
    return solve(tmp_path_factory.mktemp("soliton"), *describe_problem(CUBIC))


@pytest.mark.parametrize(("equation", "eigenvalue"), [("pt_soliton", 1), ("excited_state", 3)])
def test_shipped_states_match_their_closed_forms(tmp_path, equation, eigenvalue):
    run = solve(tmp_path, f"equation={equation}")
    assert (run.metrics["model"], run.metrics["stable"], run.info["warnings"]) == ("pseudospectral", 1, [])
    assert run.metrics["coefficient_mu"] == pytest.approx(eigenvalue, abs=1e-9)
    assert run.metrics["u_rel_l2"] < 1e-8


def test_a_run_evaluates_its_state_between_the_grid_points(soliton):
    x = np.array([-3.21, 0.1, 7.7])
    np.testing.assert_allclose(soliton.u(x), 2**0.5 / np.cosh(x), atol=1e-9)
    assert soliton.metrics["power"] == pytest.approx(4)


@pytest.mark.parametrize(
    "residual", [CUBIC, "u_xx + u**2*conj(reflect(u)) - mu*u", "fourier(u, -kx**2) + abs(u)**2*u - mu*u"]
)
def test_the_branch_of_the_cubic_soliton(tmp_path, residual):
    assert solve(tmp_path, *describe_problem(residual, power=6)).metrics["coefficient_mu"] == pytest.approx(36 / 16)


def test_the_benjamin_ono_soliton_has_its_eigenvalue(tmp_path):
    """u = 2 / (1 + x²), whose algebraic tail the periodic boundary shifts."""
    run = solve(tmp_path, *describe_problem("fourier(u, -abs(kx)) + abs(u)*u - mu*u", power=2 * np.pi, half_width=60))
    assert run.metrics["coefficient_mu"] == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_nodes_of_the_guess_select_the_level_of_a_random_trap(tmp_path, seed):
    curvature, slope, width = np.random.default_rng(seed).uniform([0.3, -1, 0.5], [2, 1, 2.5])
    guess = ["1", "X", "(2*X**2 - 1)"][seed] + "*exp(-X**2/2)"
    residual = f"-u_xx + ({curvature}*x**2 + {slope}*x + exp(-x**2))*u - mu*u"
    run = solve(tmp_path, *describe_problem(residual, guess.replace("X", f"(x/{width})"), half_width=12))
    x, step = np.linspace(-12, 12, 8001, retstep=True)
    diagonal = 2 / step**2 + curvature * x**2 + slope * x + np.exp(-(x**2))
    levels = eigvalsh_tridiagonal(diagonal, np.full(8000, -1 / step**2), "i", (0, 2))
    assert run.metrics["coefficient_mu"] == pytest.approx(levels[seed], abs=1e-4)


def test_a_ground_state_far_from_its_guess_is_found(tmp_path):
    residual = "-0.5*u_xx + (x**2 + 3*x)*u + 5*abs(u)**2*u - mu*u"
    run = solve(tmp_path, *describe_problem(residual, "exp(-4*x**2)", 11, 12))
    assert run.field["x"][abs(run.field["u"]).argmax()] == pytest.approx(-1.5, abs=0.02)
    assert run.field["u"].real.min() > -1e-9 and not run.info["warnings"]


def test_a_trapped_state_has_the_dipole_mode_of_kohns_theorem(tmp_path):
    run = solve(tmp_path, *describe_problem("-0.5*u_xx + 0.5*x**2*u + abs(u)**2*u - mu*u", half_width=10))
    assert abs(run.spectrum["re"] + 1j * run.spectrum["im"] - 1j).min() < 1e-8
    assert run.metrics["growth_rate"] == 0


def test_the_growth_rate_of_a_supercritical_soliton_matches_finite_differences(tmp_path):
    run = solve(tmp_path, *describe_problem("u_xx + abs(u)**6*u - mu*u", power=2.2))
    x, step = np.linspace(-8, 8, 641, retstep=True)
    laplacian = (np.eye(641, k=1) + np.eye(641, k=-1) - 2 * np.eye(641)) / step**2
    minus, plus = (np.diag(run.metrics["coefficient_mu"] - n * abs(run.u(x)) ** 6) - laplacian for n in (1, 7))
    expected = np.sqrt(-np.linalg.eigvals(minus @ plus).real.min())
    assert (run.metrics["growth_rate"], run.metrics["stable"]) == (pytest.approx(expected, rel=0.01), 0)


@pytest.mark.parametrize("sign", ["", "-"])
def test_a_dissipative_soliton_has_one_growth_rate_with_either_sign_of_the_residual(tmp_path, sign):
    """sech x balances cubic gain against linear loss, so any change of its amplitude grows at about 4 × 0.1."""
    residual = f"{sign}((1 - 0.1*I)*(u_xx + 2*abs(u)**2*u) + 0.1*I*u - mu*u)"
    run = solve(tmp_path, *describe_problem(residual, power=2))
    assert run.metrics["coefficient_mu"] == pytest.approx(1)
    assert run.metrics["growth_rate"] == pytest.approx(0.4, rel=0.05)


def test_a_focusing_vortex_is_unstable_and_keeps_its_charge(tmp_path):
    run = solve(tmp_path, "equation=vortex_2d", "equation.coefficients.g=-1", "recipe.tolerance=1e-5")
    angles = np.linspace(0, 2 * np.pi, 13)
    ring = run.u(np.cos(angles), np.sin(angles))
    np.testing.assert_allclose(ring, ring[0] * np.exp(1j * angles), atol=1e-4)
    assert run.metrics["growth_rate"] > 0.5
    assert abs(run.spectrum["re"] + 1j * run.spectrum["im"] - 1j).min() < 1e-3  # Kohn's theorem


@pytest.mark.parametrize(
    ("problem", "warning"),
    [
        (describe_problem(CUBIC, power=2, half_width=6), "does not decay"),
        (describe_problem("u_xx + (sech(x)**2 + 2*I*sech(x)*tanh(x))*u - mu*u", half_width=30), "real eigenvalue"),
        ([*describe_problem("u_xx + abs(u)**4*u - mu*u", power=2), "recipe.epochs=4"], "did not converge"),
    ],
)
def test_a_result_that_is_no_localized_state_has_a_warning_and_no_stability(tmp_path, problem, warning):
    run = solve(tmp_path, *problem)
    assert warning in run.info["warnings"][0]
    assert run.spectrum is None and "stable" not in run.metrics


def test_a_solution_of_another_power_is_no_reference():
    case = build_case(build_config("task=stationary", "equation=pt_soliton", "equation.power=1"))
    assert not case.true_fields and "does not meet equation.power" in case.notes[0]


def test_a_network_finds_the_state_and_reloads(tmp_path):
    residual = "u_xx + u**2*conj(reflect(u)) - mu*u"
    run = solve(tmp_path, *describe_problem(residual), "model=mlp", "recipe.tolerance=1e-4")
    assert (run.metrics["model"], run.metrics["coefficient_mu"]) == ("mlp", pytest.approx(1, abs=1e-4))
    np.testing.assert_allclose(
        api.load(run.output_directory).u(run.field["x"]), 2**0.5 / np.cosh(run.field["x"]), atol=1e-3
    )


def test_a_users_network_finds_the_state(tmp_path):
    (tmp_path / "state_network.py").write_text(
        "from torch import nn\n"
        "def build(input_size, output_size):\n"
        "    return nn.Sequential(nn.Linear(input_size, 12), nn.SiLU(), nn.Linear(12, 12), nn.Tanh(),"
        "nn.Linear(12, output_size))\n"
    )
    overrides = ["task=stationary", *describe_problem(CUBIC), "model.network._target_=state_network.build"]
    run = api.run(*overrides, "recipe.tolerance=1e-3", "figures=false", folder=tmp_path / "run", config_dir=tmp_path)
    assert run.metrics["coefficient_mu"] == pytest.approx(1, abs=1e-3)
    assert abs(run.field["x"][abs(run.field["u"]).argmax()]) < 0.05


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch, soliton):
    interrupt_run(["task=stationary", *describe_problem(CUBIC), "recipe.checkpoint_every=1"], tmp_path, 3, monkeypatch)
    assert_runs_equal(experiment.resume_experiment(tmp_path), soliton)


def describe_evolution(soliton):
    formulas = ["equation.residual=I*u_t + u_xx + abs(u)**2*u", "equation.initial=state"]
    domain = ["equation.domain.x=[-15,15]", "equation.domain.t=[0,0.5]"]
    return ["equation=custom", f"equation.state={soliton.output_directory}", *formulas, *domain]


def test_a_simulation_from_the_state_only_turns_its_phase(soliton):
    dataset = build_problem(*describe_evolution(soliton)).dataset
    x, t = dataset.points.T
    np.testing.assert_allclose(dataset.values, 2**0.5 / np.cosh(x) * np.exp(1j * t), atol=1e-4)


def test_a_forward_problem_starts_from_the_state(tmp_path, soliton):
    overrides = ["task=forward", *describe_evolution(soliton), "recipe.tolerance=1e-2", "figures=false"]
    run = api.run(*overrides, folder=tmp_path, progress=False)
    assert run.u(0.3, 0.5) == pytest.approx(2**0.5 / np.cosh(0.3) * np.exp(0.5j), abs=0.02)


def test_the_state_continues_a_branch(tmp_path, soliton):
    run = solve(tmp_path, *describe_problem(CUBIC, "state", 5), f"equation.state={soliton.output_directory}")
    assert run.metrics["coefficient_mu"] == pytest.approx(25 / 16)


def test_an_unused_or_missing_state_is_refused(tmp_path, soliton):
    with pytest.raises(InputError, match="equation.state would have no effect"):
        build_config(*describe_evolution(soliton), "equation.initial=sech(x)")
    with pytest.raises(InputError, match="finished run of task=stationary"):
        build_config(*describe_evolution(soliton), f"equation.state={tmp_path}")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["equation.power=null"], "set equation.power"),
        (["equation.power=0"], "must be positive"),
        (["equation.initial=null"], "needs a guess"),
        (["equation.unknown=[]"], "eigenvalue's name"),
        (["equation.coefficients.mu=2"], "without a value"),
        (["equation.boundary=periodic"], "decays at the boundary"),
        (["equation.residual=I*u_t + u_xx - mu*u"], "no evolution coordinate"),
        (["equation.residual=u_xx + u_yy - mu*u"], "set equation.domain.y"),
        (["equation.domain.t=[0,1]"], "the axes are x"),
        (["equation.residual=fourier(u, mu*kx) - u"], "cannot use mu"),
        (["equation.residual=fourier(u, -kx**2) - mu*u", "model=mlp"], "no Fourier transform.*use pseudospectral"),
        (["model=propagator"], "does not solve stationary problems; use .*pseudospectral"),
        (["recipe=standard"], "has no recipe=standard"),
        (["noise=1pct", "noise.level=0.01"], "no observations"),
        (["task=inverse"], "use task=stationary"),
    ],
)
def test_an_invalid_problem_is_refused_with_its_cause(overrides, cause):
    with pytest.raises(InputError, match=cause):
        build_config("task=stationary", *describe_problem(CUBIC), *overrides)
