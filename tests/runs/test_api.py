"""`api.fit` and the methods of `api.Run`."""

import numpy as np
import pandas as pd
import pytest
from support import ROOT, build_config, build_problem

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.runs import experiment, stored

RESIDUAL = "I*u_t + 0.5*u_xx + V*u"
SIMULATED = ["equation=custom", f"equation.residual={RESIDUAL}", "equation.potential=exp(-x**2)"]
SIMULATED += ["equation.domain.x=[-7,7]", "equation.domain.t=[0,1.5]", "equation.grid.x=48", "equation.grid.t=8"]
TWO_SHOTS = ["equation.initial=exp(-(x - k)**2/2); exp(-(x + 1)**2/2 + I*x)", "equation.coefficients.k=1"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """From a table of two shots, the second of which starts late."""
    data = build_problem(*SIMULATED, *TWO_SHOTS, "noise=0.005").dataset
    table = pd.DataFrame({"x": data.points[:, 0], "t": data.points[:, 1], "u": data.values, "shot": data.shot + 5})
    settings = {"equation": {"real_potential": True}, "progress": False}
    return api.fit(
        table.query("shot == 5 or t > 0"), residual=RESIDUAL, folder=tmp_path_factory.mktemp("a"), **settings
    )


def test_shots_come_last_under_their_own_numbers(run):
    x, t = run.grid.values()
    assert run.field["u"].shape == (48, 8, 2) and run.field["shot"].tolist() == [5, 6]
    np.testing.assert_allclose(run.u(x[:, None, None], t[:, None], [5, 6]), run.field["u"], atol=1e-12)
    np.testing.assert_allclose(run.u(x, 0, 6), np.exp(-((x + 1) ** 2) / 2 + 1j * x), atol=0.02)
    with pytest.raises(InputError, match="shots are"):
        run.u(0, 0, 0)
    assert not run.potential["v_im"].any() and not run.potential["v_im_std"].any()
    assert (run.output_directory / "figures" / "fit.png").exists()


def test_the_input_stays_with_the_run_and_a_rejected_fit_leaves_nothing(run, tmp_path):
    assert experiment.resume_experiment(run.output_directory).info["data_hash"] == stored.compute_data_hash(
        stored.load_config(run)
    )
    with pytest.raises(InputError, match="already holds a run"):
        api.fit({"x": [0]}, residual=RESIDUAL, folder=run.output_directory)
    with pytest.raises(InputError):
        api.fit({"x": [0]}, residual=RESIDUAL, folder=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_samples_of_v_have_the_saved_mean_and_standard_error(run):
    samples, std = run.sample_V(4000, seed=1), run.potential["v_re_std"]
    np.testing.assert_allclose(samples.real.std(0), std, rtol=0.06)
    assert (abs(samples.mean(0) - run.potential["v_re"]) < 0.1 * std).all()
    with pytest.raises(InputError, match="no posterior"):
        api.load(ROOT / "tests" / "format_1" / "finished").sample_V(2)


def test_a_new_input_is_predicted_past_the_record_in_python_and_from_the_table(run):
    new = [*SIMULATED, "equation.initial=exp(-x**2)", "equation.domain.t=[0,2.5]"]
    truth = build_problem(*new).dataset
    x, t = truth.grid.values()
    predicted = run.propagate(np.exp(-(x**2)), t)
    assert np.linalg.norm(predicted - truth.to_grid_array()) < 0.03 * np.linalg.norm(predicted)
    tabulated = [*new, f"equation.potential={run.output_directory}/potential.csv"]
    np.testing.assert_allclose(build_problem(*tabulated).dataset.to_grid_array(), predicted, atol=1e-3)
    assert stored.compute_data_hash(build_config(*tabulated))
    with pytest.raises(InputError, match="extends beyond"):
        build_problem(*tabulated, "equation.domain.x=[-9,9]")
    with pytest.raises(InputError, match="shape"):
        run.propagate(x[1:], t)


def test_a_released_run_propagates():
    run = api.load(ROOT / "tests" / "format_1" / "spectral")
    t = run.grid["t"][:2]
    np.testing.assert_allclose(run.propagate(run.field["u"][:, 0], t)[:, 0], run.field["u"][:, 0], atol=1e-3)


def test_intensities_are_scored_without_the_constant_and_the_phase_that_they_do_not_determine(tmp_path):
    camera = ["measurement=intensity", "equation.real_potential=true", "noise=0.003", "figures=false"]
    run = api.run(*SIMULATED, *TWO_SHOTS, *camera, "equation.potential=3 + exp(-x**2)", folder=tmp_path)
    assert run.metrics["v_rel_l2_lit"] < 0.02 and run.metrics["u_rel_l2"] < 0.05
