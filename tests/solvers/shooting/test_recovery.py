"""The propagator from end to end, on records with white noise only."""

import numpy as np
import pytest
from shooting_support import (
    LINEAR,
    PACKET,
    TWO_SHOTS,
    T,
    X,
    assert_recovered,
    assert_within_errors,
    compute_z_scores,
    find_illuminated_rows,
    fit_frames,
    get_instrument_note,
    get_potential,
    simulate_frames,
)
from support import assert_runs_equal, interrupt_run

from pinn_runner import api
from pinn_runner.inference.solution import EPOCH_LIMIT_WARNING
from pinn_runner.runs import experiment


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return api.run(*PACKET, "figures=false", folder=tmp_path_factory.mktemp("plain"))


def assert_calibrated(runs):
    z_scores = np.concatenate([compute_z_scores(each, each.reference["v_true"]) for each in runs])
    assert 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.25


def test_credible_interval_covers_v_and_widens_at_low_snr(plain):
    assert_recovered(plain, 0.04)
    std = plain.potential["v_re_std"]
    assert std[[0, -1]].min() > 10 * np.median(std[find_illuminated_rows(plain)])


def test_credible_intervals_are_calibrated_over_noise_draws(run):
    assert_calibrated([run(*PACKET, f"seed={seed}") for seed in range(1, 7)])


def test_noise_level_is_estimated(plain):
    level = 0.02 * np.sqrt(np.mean(np.abs(plain.reference["u_true"]) ** 2))
    assert plain.metrics["noise_estimate"] == pytest.approx(level, rel=0.08)
    assert plain.metrics["chi2_reduced"] == pytest.approx(1, abs=0.15)
    assert plain.metrics["held_out_rel_l2"] == pytest.approx(0.02 * 2**0.5, rel=0.4)
    assert plain.info["chosen"]["integration_error_over_noise"] < 0.5


def test_no_instrument_effect_is_found_in_plain_data(plain):
    assert get_instrument_note(plain) == ""
    assert plain.metrics["outliers"] == 0 and plain.metrics["noise_estimate_kind"] == "additive"


def test_loaded_run_reproduces_its_saved_arrays(plain):
    loaded = api.load(plain.output_directory)
    np.testing.assert_allclose(loaded.u(X[:, None], T), plain.field["u"], atol=1e-10)
    np.testing.assert_allclose(loaded.V(plain.potential["x"]), get_potential(plain), atol=1e-8)


@pytest.mark.parametrize("fraction", [0.3, 1.0], ids=["during the continuation", "at the last step"])
def test_interrupted_run_resumes_to_the_same_result(plain, fraction, tmp_path, monkeypatch):
    epoch = int(fraction * plain.metrics["epochs"])
    interrupt_run([*PACKET, "recipe.checkpoint_every=1"], tmp_path, epoch, monkeypatch)
    resumed = experiment.resume_experiment(tmp_path)
    assert_runs_equal(resumed, plain)
    np.testing.assert_array_equal(resumed.potential["v_re_std"], plain.potential["v_re_std"])


def test_epoch_limit_gives_a_warning(run):
    cut = run(*PACKET, "recipe.epochs=2")
    assert cut.metrics["epochs"] == 2 and EPOCH_LIMIT_WARNING in cut.info["warnings"]


def test_v_is_recovered_from_four_frames(run):
    assert_recovered(run(*PACKET, "equation.grid.t=4"), 0.08, min_z_rms=0.35)


def test_unknown_coefficients_lie_within_their_errors(run):
    unknown = ["equation.residual=I*u_t + d*u_xx + g*abs(u)**2*u + V*u", "equation.unknown=[d,g]"]
    fit = run(*PACKET, *unknown, "equation.coefficients.d=0.5", "equation.coefficients.g=-0.8")
    assert_recovered(fit, 0.08)
    assert_within_errors(fit, "coefficient_d", 0.5, 0.01)
    assert_within_errors(fit, "coefficient_g", -0.8, 0.05)


def test_two_shots_determine_v_in_both_illuminated_regions(run):
    wide = ["equation.potential=0.5*cos(x)", "equation.domain.t=[0,0.8]", "equation.grid.t=6"]
    fit = run(*PACKET, *wide, "equation.initial=exp(-(x + 3.5)**2/3); exp(-(x - 3.5)**2/3)")
    assert_recovered(fit, 0.1)
    assert np.interp([-3.5, 3.5], fit.potential["x"], fit.potential["v_re_std"]).max() < 0.03
    assert fit.metrics["u_rel_l2"] < 0.015


def test_intensities_give_v_up_to_a_constant(run):
    fit = run(
        *PACKET, TWO_SHOTS, "measurement=intensity", "equation.real_potential=true", "equation.potential=exp(-x**2)"
    )
    assert_recovered(fit, 0.15)  # draws give 0.02 to 0.11
    assert any("cannot see a constant in Re V" in note for note in fit.info["notes"])


def test_pt_symmetry_determines_v_on_the_unilluminated_side(run):
    one_sided = ["equation.initial=exp(-(x + 3)**2/2)", "equation.domain.t=[0,0.8]"]
    fit = run(*PACKET, *one_sided, "equation.symmetry=pt", "equation.potential=0.5*cos(x) + 0.2*I*sin(x)")
    assert_recovered(fit, 0.1)
    np.testing.assert_allclose(fit.V(X), fit.V(-X).conj(), atol=1e-10)
    assert fit.V(3.0) == pytest.approx(0.5 * np.cos(3) + 0.2j * np.sin(3), abs=0.03)
    assert np.interp(3, fit.potential["x"], fit.potential["v_re_std"]) < 0.03


def test_v_is_recovered_on_a_nonzero_background(run):
    initial = "0.6 + 0.4*exp(-x**2 + I*x)"
    fit = run(*PACKET, f"equation.residual={LINEAR}", f"equation.initial={initial}", "equation.domain.t=[0,3]")
    assert_recovered(fit, 0.1, min_z_rms=0.4)  # draws give 0.46 to 0.72
    assert fit.metrics["u_rel_l2"] < 0.015
    points = X[:, None], fit.grid["t"]
    np.testing.assert_allclose(api.load(fit.output_directory).u(*points), fit.field["u"], atol=1e-10)


def test_derivative_nonlinearity_is_fitted(run):
    steepening = "equation.residual=I*u_t + 0.5*u_xx + abs(u)**2*u + I*s*abs(u)**2*u_x + V*u"
    fit = run(*PACKET, steepening, "equation.unknown=[s]", "equation.coefficients.s=0.2", "equation.domain.t=[0,1]")
    assert_recovered(fit, 0.05)
    assert_within_errors(fit, "coefficient_s", 0.2, 0.03)


def test_boundary_source_models_an_incoming_wave(run):
    entering = "equation.initial=exp(-(x + 9)**2/4 + 3*I*x)"
    fit = run(*PACKET, f"equation.residual={LINEAR}", entering, "equation.domain.t=[0,3]")
    assert fit.metrics["u_rel_l2"] < 0.015 and "gain" not in get_instrument_note(fit)
    assert_recovered(fit, 0.2)  # draws give 0.05 to 0.16


def test_noise_is_removed_at_the_frames_and_between_them(plain):
    between = simulate_frames("noise=0", "equation.grid.t=23")[:, 1::2]
    assert plain.metrics["u_rel_l2"] < 0.01
    assert np.linalg.norm(plain.u(X[:, None], (T[1:] + T[:-1]) / 2) - between) < 0.01 * np.linalg.norm(between)


def test_long_record_is_fitted_in_shooting_segments(run):
    trap = "equation.potential=-8*(1 - exp(-x**2/16))", "equation.real_potential=true"
    record = "equation.initial=exp(-(x - 2)**2/2)", "equation.domain.t=[0,12]", "equation.grid.t=80"
    fits = [run(*PACKET, *trap, *record, f"seed={seed}") for seed in range(3)]
    for fit in fits:
        assert fit.info["chosen"]["legs"] == 3 and fit.reference["predicted"].shape == (64, 80)
        assert fit.metrics["u_rel_l2"] < 0.01
        assert_recovered(fit, 0.003)
    np.testing.assert_allclose(fit.u(X[:, None], fit.field["t"]), fit.field["u"], atol=1e-6)
    assert_calibrated(fits)


def test_nearly_stationary_condensate_gives_its_interaction_strength(tmp_path):
    trap = "equation.potential=-20*(1 - exp(-x**2/16))", "equation.initial=exp(-(x - 0.2)**2/32)"
    residual = "I*u_t + 0.5*u_xx - {}*abs(u)**2*u + V*u"
    density = simulate_frames(*trap, f"equation.residual={residual.format(20)}", "measurement=intensity", "noise=0.005")
    fit = fit_frames(
        tmp_path, density, "equation.unknown=[g]", "equation.real_potential=true", residual=residual.format("g")
    )
    assert_within_errors(fit, "coefficient_g", 20, 1.0)
    assert fit.info["warnings"] == []


def test_shots_give_the_same_result_on_any_number_of_threads(run):
    one, two = (run(*PACKET, TWO_SHOTS, "equation.grid.t=4", f"device.threads={n}") for n in (1, 2))
    np.testing.assert_array_equal(get_potential(one), get_potential(two))
