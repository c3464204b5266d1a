"""The `measurement` keys, and the simulated instrument effects."""

import numpy as np
import pytest
from support import NLSE, ROOT, build_config, build_problem

from pinn_runner.errors import InputError
from pinn_runner.observations.instrument import Instrument
from pinn_runner.runs.case import build_case

WAVE = ["equation=custom", "equation.residual=I*u_t + u_xx", "equation.solution=exp(-x**2/2 + 0*t)"]
WAVE += ["equation.domain.x=[-8,8]", "equation.domain.t=[0,1]", "equation.grid.x=81", "equation.grid.t=400"]
WAVE += ["model=propagator"]
X = np.linspace(-8, 8, 81)[:, None]
USER_DATA = ["equation=custom", NLSE, f"data.path={ROOT}/examples/packet.csv"]


def simulate_frames(*overrides):
    return build_problem(*WAVE, *overrides).dataset.to_grid_array()


def test_each_frame_gets_its_phase_gain_and_shift():
    assert np.angle(simulate_frames("noise.frame_phase=0.1")[40]).std() == pytest.approx(0.1, rel=0.1)
    walk = simulate_frames("noise.phase_walk=0.1")[40]
    assert np.angle(walk[1:] / walk[:-1]).std() == pytest.approx(0.1, rel=0.1)
    assert simulate_frames("noise.frame_gain=0.03", "measurement=intensity")[40].std() == pytest.approx(0.03, rel=0.1)
    shifted = simulate_frames("noise.frame_shift=0.2").real
    centers = (X * shifted).sum(0) / shifted.sum(0)
    assert centers.std() == pytest.approx(0.2, rel=0.1)
    np.testing.assert_allclose(shifted, np.exp(-((X - centers) ** 2) / 2), atol=1e-6)


def test_a_camera_blurs_the_intensity_and_adds_its_background():
    recorded = simulate_frames("measurement=intensity", "noise.blur=0.5", "noise.background=2")
    np.testing.assert_allclose(recorded[:, :1], 2 + np.exp(-(X**2) / 1.5) / 1.5**0.5, atol=1e-5)


def test_noise_is_correlated_as_stated_and_shot_noise_follows_the_signal():
    noise = (simulate_frames("noise=0.1", "noise.scale=1", "noise.correlation.x=0.7") - simulate_frames()).real
    assert noise.std() == pytest.approx(0.1, rel=0.03)
    assert np.mean(noise[1:] * noise[:-1]) / noise.var() == pytest.approx(0.7, abs=0.02)
    assert abs(np.mean(noise[:, 1:] * noise[:, :-1]) / noise.var()) < 0.03
    counts = simulate_frames("noise=0.1", "noise.scale=1", "noise.kind=shot", "measurement=intensity")
    assert np.mean(counts.var(1, keepdims=True) / np.exp(-(X**2))) == pytest.approx(0.01, rel=0.05)


def test_outliers_and_dead_pixels_leave_the_rest_of_the_noise_as_it_was():
    plain, corrupted = (
        simulate_frames("noise=0.01"),
        simulate_frames("noise=0.01", "noise.outliers=0.01", "noise.dead_pixels=2"),
    )
    is_dead = ~corrupted.any(1)
    assert is_dead.sum() == 2
    assert np.mean(plain[~is_dead] != corrupted[~is_dead]) == pytest.approx(0.01, rel=0.2)


def test_stated_keys_reach_the_instrument_and_auto_takes_a_model_that_reads_them():
    keys = ["frame_gain=true", "outliers=false", "correlation=false", "blur=fit", "scale=2"]
    case = build_case(build_config(*(f"measurement.{key}" for key in keys)))
    assert case.problem.instrument == Instrument(
        None, True, None, False, 0.0, None, 2.0, 0.0, frozenset({"background"})
    )
    assert case.config.model.name == "propagator"
    assert build_config("model=spectral", "measurement.frame_phase=false").model.name == "spectral"


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=spectral", "measurement.blur=0.1"],
        ["model=ppts", "measurement.outliers=true"],
        ["measurement=intensity", "measurement.frame_phase=true"],
        ["measurement=intensity", "noise.phase_walk=0.1"],
        ["equation=rogue_wave", "equation.real_potential=true"],
        ["measurement.blur=-1"],
        ["measurement.scale=0"],
        ["measurement.correlation=true"],
        ["measurement.frame_gain=often"],
        ["noise.correlation.x=0.5"],
        ["noise=1pct", "noise.correlation.y=0.5"],
        ["data.samples=99", "noise.blur=0.1"],
        [*USER_DATA, "noise.outliers=0.1"],
    ],
    ids=" ".join,
)
def test_a_key_without_an_effect_is_rejected_by_name(overrides):
    with pytest.raises(InputError, match=f"^{overrides[-1].partition('=')[0]} (would have no effect|must be)"):
        build_config(*overrides)


def test_a_phase_can_be_discarded_but_not_recovered_by_a_key(tmp_path):
    field, camera = build_problem(*USER_DATA).dataset, build_problem(*USER_DATA, "measurement=intensity").dataset
    np.testing.assert_allclose(camera.values, abs(field.values) ** 2)
    np.savez(tmp_path / "i.npz", **camera.grid, intensity=camera.to_grid_array())
    for key in ("measurement=field", "measurement.frame_phase=true"):
        with pytest.raises(InputError, match=key.removesuffix("=true")):
            build_problem(*USER_DATA, f"data.path={tmp_path}/i.npz", key)


def test_frames_stored_twice_count_once(tmp_path):
    once = build_problem(*USER_DATA).dataset
    np.savez(tmp_path / "u.npz", x=once.grid["x"], t=once.grid["t"].repeat(2), u=once.to_grid_array().repeat(2, 1))
    case = build_case(build_config(*USER_DATA, f"data.path={tmp_path}/u.npz", "model=spectral"))
    np.testing.assert_array_equal(case.problem.dataset.to_grid_array(), once.to_grid_array())
    assert f"{len(once):,} samples are exact copies" in case.description
