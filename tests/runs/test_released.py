"""The run directories in tests/format_1, which are never regenerated.

Commit c975952 saved `propagator_*`, `through_focus` and `lbfgs_*`, and commit 11893bd the others.
`lbfgs_uninterrupted` holds only two result files, of the run that `lbfgs_interrupted` begins.
"""

import shutil

import numpy as np
import pytest
from cli_support import run_command
from support import ROOT

from pinn_runner import api
from pinn_runner.errors import InputError
from pinn_runner.reporting.figures import draw_run
from pinn_runner.runs import experiment
from pinn_runner.storage.checkpoint import load_checkpoint
from pinn_runner.storage.records import Record, read_columns, write_json

FORMAT_1_DIRECTORY = ROOT / "tests" / "format_1"
POINTWISE_RUNS = ["finished", "spectral", "ppts_on_splines", "mpinn_paper", "siren"]
PROPAGATOR_RUNS = ["propagator_field", "propagator_intensity"]


def copy_run(name, directory):
    return shutil.copytree(FORMAT_1_DIRECTORY / name, directory / name)


@pytest.mark.parametrize("name", [*POINTWISE_RUNS, *PROPAGATOR_RUNS, "ddonn", "through_focus"])
def test_a_finished_run_loads_with_its_saved_values(name, tmp_path):
    stored = api.load(copy_run(name, tmp_path))
    coordinates = np.ix_(*(values for name, values in stored.field.items() if name != "u"))
    np.testing.assert_allclose(stored.u(*coordinates), stored.field["u"], atol=1e-6)
    if name not in ("siren", "ddonn", "through_focus"):
        columns = stored.potential
        np.testing.assert_allclose(stored.V(columns["x"]), columns["v_re"] + 1j * columns["v_im"], atol=1e-6)
    assert len(stored.history["epoch"]) == stored.metrics["epochs"]
    assert run_command(f"resume={stored.output_directory}", f"model={stored.metrics['model']}", "figures=false") == 0


@pytest.mark.parametrize("name", PROPAGATOR_RUNS)
def test_posterior_samples_have_the_saved_standard_error(name):
    run = api.load(FORMAT_1_DIRECTORY / name)
    samples = run.sample_V(4000)
    np.testing.assert_allclose(samples.real.std(0), run.potential["v_re_std"], rtol=0.06)
    np.testing.assert_allclose(samples.imag.std(0), run.potential["v_im_std"], rtol=0.06)


@pytest.mark.parametrize(("name", "figure"), [("spectral", "potential"), ("through_focus", "fit")])
def test_a_finished_run_can_be_drawn(name, figure, tmp_path):
    draw_run(Record(copy_run(name, tmp_path)))
    assert (tmp_path / name / "figures" / f"{figure}.png").exists()


def test_a_paper_run_continues_from_its_checkpoint(tmp_path):
    resumed = experiment.resume_experiment(copy_run("interrupted", tmp_path))
    expected = api.load(FORMAT_1_DIRECTORY / "finished")
    np.testing.assert_array_equal(resumed.history["seconds"][:6], expected.history["seconds"][:6])
    np.testing.assert_allclose(resumed.field["u"], expected.field["u"], atol=1e-9)
    assert experiment.RESTART_NOTE not in resumed.info["notes"]


def test_a_paper_run_continues_inside_an_lbfgs_stage(tmp_path):
    directory = copy_run("lbfgs_interrupted", tmp_path)
    training = load_checkpoint(directory)["training"]
    assert [(stage["name"], stage["epochs"]) for stage in training["stages"]] == [("adam", 3), ("lbfgs", 5)]
    resumed = experiment.resume_experiment(directory)
    np.testing.assert_allclose(resumed.history["seconds"][:8], training["history"]["seconds"], rtol=1e-6)
    history, potential = (
        read_columns(FORMAT_1_DIRECTORY / "lbfgs_uninterrupted" / name) for name in ("history.csv", "potential.csv")
    )
    np.testing.assert_allclose(resumed.history["loss_total"], history["loss_total"], rtol=1e-6)
    for name, column in potential.items():
        np.testing.assert_allclose(resumed.potential[name], column, atol=1e-9)


def test_an_interrupted_propagator_run_reaches_the_released_result(tmp_path):
    resumed = experiment.resume_experiment(copy_run("propagator_interrupted", tmp_path))
    expected = api.load(FORMAT_1_DIRECTORY / "propagator_field").potential
    assert experiment.RESTART_NOTE in resumed.info["notes"]
    for part in ("v_re", "v_im"):
        assert (abs(resumed.potential[part] - expected[part]) < expected[f"{part}_std"]).all()


def test_a_fast_run_starts_again_and_says_so(tmp_path, capsys):
    directory = copy_run("fast_interrupted", tmp_path)
    assert run_command(f"resume={directory}", "noise=1pct", "model=auto") == 0
    assert experiment.RESTART_NOTE in capsys.readouterr().out
    assert api.load(directory).metrics["model"] == "ppts"


def test_a_stored_key_without_an_effect_is_not_rejected(tmp_path):
    directory = copy_run("fast_interrupted", tmp_path)
    (directory / "checkpoint.pt").unlink()
    info = Record(directory).info
    info["config"]["model"]["fusion"] = "blend"
    write_json(directory / "run.json", info)
    assert run_command(f"resume={directory}") == 0


def test_a_sweep_continues_among_runs_that_lack_the_newer_keys(tmp_path):
    shutil.copytree(FORMAT_1_DIRECTORY / "mpinn_paper", tmp_path / "0")
    packet = ["equation=custom", "equation.residual=I*u_t+0.5*u_xx+V*u", "equation.potential=cos(x)"]
    packet += ["equation.initial=exp(-x**2/2)", "equation.domain={x:[-3,3],t:[0,0.5]}", "equation.grid={x:16,t:8}"]
    tiny = ["model=mpinn", "recipe=paper", "model.width=4", "model.depth=2", "recipe.points.pde={x:8,t:4}"]
    assert run_command("-m", *packet, *tiny, "recipe.epochs=3", "figures=false", f"hydra.sweep.dir={tmp_path}") == 0
    assert Record(tmp_path / "0").metrics == Record(FORMAT_1_DIRECTORY / "mpinn_paper").metrics


@pytest.mark.parametrize("name", ["spectral", "ddonn"])
def test_nothing_is_extrapolated(name):
    run = api.load(FORMAT_1_DIRECTORY / name)
    assert np.isfinite(run.u(3 + 1e-9, [-1e-12, 0.5])).all()
    for x, t in ((3.01, 0), (0, [0.2, -0.01]), (np.nan, 0)):
        with pytest.raises(InputError, match="was fitted for"):
            run.u(x, t)
    with pytest.raises(InputError, match=r"x in \[-3.0, 3.0\]|no potential"):
        run.V([0, -4])
