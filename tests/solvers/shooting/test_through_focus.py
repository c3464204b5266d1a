"""The field behind a through-focus stack, and the warnings of its fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from through_focus_support import (
    DISPERSION,
    X,
    Y,
    Z,
    add_noise,
    compute_field_error,
    create_beam,
    create_phase_object,
    fit_stack,
    simulate_planes,
)

from pinn_runner.errors import InputError
from pinn_runner.optimizers.stopping import StopReason
from pinn_runner.solvers.shooting.through_focus import fit as stack_fit
from pinn_runner.solvers.shooting.through_focus import solve
from pinn_runner.solvers.shooting.through_focus.initialization import search_field
from pinn_runner.solvers.shooting.through_focus.options import OPTIMIZATION, Effort

OBJECT = simulate_planes(create_phase_object(np.random.default_rng(0)), size=48)
BEAM = simulate_planes(create_beam())


def assert_recovered(run, expected, max_error):
    assert compute_field_error(run.field["u"], expected) < max_error
    assert run.info["warnings"] == []


def find_note(run, text):
    return next((note for note in run.info["notes"] if text in note), None)


@pytest.mark.parametrize("fringes", [0.0, 0.04])
def test_a_phase_object_and_a_fixed_pattern_are_recovered(fringes, tmp_path):
    pattern = fringes * np.sin(0.9 * X + 0.7 * Y)[:48, :48]
    run = fit_stack(tmp_path, add_noise(abs(OBJECT) ** 2 * (1 + pattern[..., None])))
    assert_recovered(run, OBJECT, 0.03)
    assert run.info["chosen"]["sharpest_plane"] == pytest.approx(0) and "background" not in run.metrics
    assert run.info["stages"][-1]["stopped"] == StopReason.STALLED
    assert np.std(run.reference["fixed_pattern"] - pattern) <= 0.45 * pattern.std()


def test_a_bead_that_focuses_the_light_is_not_taken_for_a_beam_on_a_background(tmp_path):
    z = np.linspace(0, 16, 5)
    planes = simulate_planes(np.exp(1j * np.exp(-(X**2 + Y**2) / 12)), z, size=48)
    run = fit_stack(tmp_path, add_noise(abs(planes) ** 2), z=z)
    assert compute_field_error(run.field["u"], planes) < 0.05 and "background" not in run.metrics


def test_the_metrics_of_a_correct_model_equal_the_noise(tmp_path):
    intensity = add_noise(abs(BEAM) ** 2)
    run = fit_stack(tmp_path, intensity)
    assert_recovered(run, BEAM, 0.02)
    assert run.metrics["noise_estimate"] == pytest.approx(0.005, rel=0.05)
    assert run.metrics["chi2_reduced"] == pytest.approx(1, abs=0.08)
    assert run.metrics["held_out_rel_l2"] == pytest.approx(0.005 / np.sqrt(np.mean(intensity[..., 2] ** 2)), rel=0.1)
    assert run.metrics["noise_estimate_kind"] == "additive"
    assert "background" not in run.metrics and not find_note(run, "tilt")


@pytest.mark.parametrize("kind", ["shot", "correlated", "outliers"])
def test_other_kinds_of_noise_are_not_taken_for_a_model_error(kind, tmp_path):
    rng, intensity = np.random.default_rng(0), abs(BEAM) ** 2
    measured = {
        "shot": rng.poisson(2000 * intensity + 4) / 2000,
        "correlated": intensity + 0.01 * ndimage.gaussian_filter(rng.normal(size=BEAM.shape), 0.8, axes=(0, 1)),
        "outliers": add_noise(intensity) + rng.random(BEAM.shape) * (rng.random(BEAM.shape) < 0.003),
    }[kind]
    run = fit_stack(tmp_path, measured)
    assert_recovered(run, BEAM, 0.04)
    assert 0.7 < run.metrics["chi2_reduced"] < 1.3
    assert (run.metrics["noise_estimate_kind"] == "growing") == (kind == "shot")


def test_the_fit_is_weighted_by_sigma(tmp_path):
    sigma = np.broadcast_to([0.005, 0.1, 0.005, 0.005, 0.005, 0.1, 0.005], OBJECT.shape)
    intensity = add_noise(abs(OBJECT) ** 2, sigma)
    runs = fit_stack(tmp_path / "weighted", intensity, sigma=sigma), fit_stack(tmp_path / "plain", intensity)
    weighted_error, unweighted_error = (np.std(abs(run.field["u"]) - abs(OBJECT)) for run in runs)
    assert weighted_error < 0.4 * unweighted_error
    assert_recovered(runs[0], OBJECT, 0.05)


def test_file_mse_is_in_the_units_of_the_file(tmp_path):
    instrument = "measurement.scale=900", "measurement.background=100"
    run = fit_stack(tmp_path, 900 * abs(BEAM) ** 2 + 100, *instrument, "noise=0.02")
    assert run.metrics["file_mse"] < run.metrics["input_file_mse"] / 2
    assert_recovered(run, BEAM, 0.03)


@pytest.mark.parametrize(
    "field",
    [create_beam(2), create_beam(-1), create_beam(astigmatism=0) * X * Y / 4],
    ids=["charge 2", "charge -1", "nodal lines"],
)
def test_phase_singularities_are_found(field, tmp_path):
    u = simulate_planes(field)
    assert_recovered(fit_stack(tmp_path, add_noise(abs(u) ** 2)), u, 0.05)


def test_the_wrong_handedness_is_replaced_by_its_mirror_image(tmp_path, monkeypatch):
    def search_opposite_charge(model, statistics, budget):
        parameters = search_field(model, statistics, budget)
        return parameters._replace(field=parameters.field.mT.contiguous())

    monkeypatch.setattr(solve, "search_field", search_opposite_charge)
    u = simulate_planes(create_beam(2, astigmatism=0.1))
    run = fit_stack(tmp_path, add_noise(abs(u) ** 2))
    assert_recovered(run, u, 0.02)
    names = [stage["name"] for stage in run.info["stages"]]
    assert names[names.index("l-bfgs (mirror image)") + 1] == "l-bfgs (planes)"


def test_a_round_vortex_has_an_unknown_handedness(tmp_path):
    u = simulate_planes(create_beam(1, astigmatism=0))
    run = fit_stack(tmp_path, add_noise(abs(u) ** 2))
    (warning,) = run.info["warnings"]
    assert "handedness" in warning
    assert min(compute_field_error(run.field["u"], twin) for twin in (u, u.transpose(1, 0, 2))) < 0.03


@pytest.mark.parametrize(
    ("field", "size", "overrides"),
    [
        (create_beam(), 32, []),
        (create_beam(), 32, ["measurement.frame_shift=false"]),
        (create_phase_object(np.random.default_rng(0)), 48, []),
    ],
    ids=["beam", "beam without shifts", "bright field"],
)
def test_a_linear_drift_is_reported_as_a_tilt(field, size, overrides, tmp_path):
    wavenumber = 2 * np.pi * 9 / len(X)
    u = simulate_planes(field * np.exp(1j * wavenumber * X), size=size)
    run = fit_stack(tmp_path, add_noise(abs(u) ** 2), *overrides)
    assert_recovered(run, u, 0.05)
    slope = float(find_note(run, "reported as a tilt").partition("dx/dz = ")[2].partition(",")[0])
    assert slope == pytest.approx(2 * DISPERSION * wavenumber, rel=0.03)


def test_frames_that_jump_further_than_the_waist_are_registered(tmp_path):
    shifts = np.random.default_rng(0).uniform(-10, 10, (len(Z), 2))
    shifts -= np.vander(Z, 2) @ np.polyfit(Z, shifts, 1)
    run = fit_stack(tmp_path, add_noise(abs(simulate_planes(create_beam(), size=48, shifts=shifts.T)) ** 2))
    assert_recovered(run, simulate_planes(create_beam(), size=48), 0.03)
    np.testing.assert_allclose(run.reference["frame_shift"], shifts, atol=0.05)


@pytest.mark.parametrize(
    ("u", "background", "overrides", "note"),
    [
        (BEAM, 0.1, [], "a background of"),
        (BEAM, 0.1, ["measurement.background=fit"], "a background of"),
        (BEAM, np.array([0.1, 0.02, 0.12, 0.1, 0.0, 0.06, 0.1]), [], "each plane has its own background"),
        (OBJECT, 0.3, [], "a background of"),
    ],
    ids=["beam", "requested", "each frame", "bright field"],
)
def test_an_unstated_background_is_fitted(u, background, overrides, note, tmp_path):
    run = fit_stack(tmp_path, add_noise(abs(u) ** 2) + background, *overrides)
    assert_recovered(run, u, 0.03)
    np.testing.assert_allclose(run.reference["frame_background"], background, rtol=0.03, atol=0.001)
    assert run.metrics["background"] == pytest.approx(np.mean(background), rel=0.03) and find_note(run, note)


@pytest.mark.parametrize(
    "intensity",
    [
        abs(OBJECT[..., [0, 6, 1, 3, 5, 2, 4]]) ** 2,
        abs(simulate_planes(create_beam(1), dispersion=1.5 * DISPERSION)) ** 2,
        abs(BEAM) ** 2 + 0.5 * abs(simulate_planes(create_beam() * X / 2)) ** 2,
    ],
    ids=["plane order", "dispersion", "incoherent modes"],
)
def test_a_misfit_above_the_noise_gives_a_warning(intensity, tmp_path):
    run = fit_stack(tmp_path, add_noise(intensity, 0.002))
    assert "does not explain the planes" in run.info["warnings"][0] and run.metrics["chi2_reduced"] > 1.3


@pytest.mark.parametrize(("planes", "evidence"), [([3, 5], "fewer than 3"), ([0, 3, 4], "a fit without")])
def test_too_few_planes_give_a_warning(planes, evidence, tmp_path):
    u = simulate_planes(create_phase_object(np.random.default_rng(0), strength=1.0), Z[planes])
    (warning,) = fit_stack(tmp_path, add_noise(abs(u) ** 2), z=Z[planes]).info["warnings"]
    assert "do not determine the field" in warning and evidence in warning


def test_planes_of_noise_give_a_warning(tmp_path):
    assert fit_stack(tmp_path, add_noise(np.ones((24, 24, 7)))).info["warnings"]


@pytest.mark.parametrize("u", [BEAM, OBJECT], ids=["beam", "bright field"])
def test_a_blank_plane_is_refused(u, tmp_path):
    with pytest.raises(InputError, match="z = 8 show only noise"):
        fit_stack(tmp_path, add_noise(abs(u) ** 2 * (Z != 8)))


def test_the_iteration_limit_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(stack_fit, "OPTIMIZATION", replace(OPTIMIZATION, final=Effort(4, 0.0)))
    run = fit_stack(tmp_path, add_noise(abs(BEAM) ** 2), "measurement.background=0")
    assert run.info["stages"][-1]["stopped"] == StopReason.ITERATION_LIMIT
    assert "had not converged" in run.info["warnings"][0]


def test_an_exhausted_budget_still_gives_a_result(tmp_path):
    run = fit_stack(tmp_path, add_noise(abs(BEAM) ** 2), "recipe.epochs=2")
    assert run.metrics["epochs"] == 2 and "recipe.epochs ended the fit" in run.info["warnings"][0]


def test_the_recovered_field_propagates_to_later_and_earlier_planes(tmp_path):
    run, z = fit_stack(tmp_path, add_noise(abs(BEAM) ** 2)), np.array([Z[4], Z[2], 20, -20])
    propagated = run.propagate(run.field["u"][..., 3], z, start=Z[3])
    np.testing.assert_allclose(propagated[..., :2], run.field["u"][..., [4, 2]], atol=1e-3)
    assert compute_field_error(propagated, simulate_planes(create_beam(), z)) < 0.02
