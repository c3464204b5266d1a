"""`model=auto` on a field with nothing unknown but u."""

import numpy as np
import pytest
from support import assert_runs_equal, interrupt_run

from benchmarks.model_selection import FOCUSING, LINEAR, compute_bright_soliton, compute_peregrine_wave
from pinn_runner import api
from pinn_runner.errors import TrainingError
from pinn_runner.runs import experiment, training

X, T = np.meshgrid(np.linspace(-4, 4, 36), np.linspace(-1, 1, 20), indexing="ij")
PEREGRINE, SOLITON = compute_peregrine_wave(X, T), compute_bright_soliton(2 * X, T)


def write_field(directory, u, noise_std=0.05, residual=FOCUSING, x=X):
    """The overrides that read `u` with noise from a file."""
    noise = np.random.default_rng(0).normal(size=(*u.shape, 2)) @ [1, 1j]
    np.savez(directory / "u.npz", x=x[:, 0], t=T[0], u=u + noise_std * noise)
    return ["equation=custom", f"equation.residual={residual}", f"data.path={directory}/u.npz"]


def compute_mse(run, expected):
    return np.mean(np.abs(run.field["u"] - expected) ** 2)


@pytest.fixture(scope="module")
def peregrine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("peregrine")
    overrides = write_field(directory, PEREGRINE)
    return overrides, api.run(*overrides, "figures=false", folder=directory / "run")


def test_a_noisy_peregrine_wave_is_fitted_by_the_network(peregrine, run):
    overrides, selected = peregrine
    errors = selected.info["chosen"]["candidates"]
    assert selected.metrics["model"] == selected.info["chosen"]["model"] == min(errors, key=errors.get) == "siren"
    assert list(errors) == ["spectral", "siren"]
    assert compute_mse(selected, PEREGRINE) < compute_mse(run(*overrides, "model=spectral"), PEREGRINE) / 3
    np.testing.assert_allclose(api.load(selected.output_directory).u(X, T), selected.field["u"])


def test_an_interrupted_selection_resumes_to_the_same_result(peregrine, tmp_path, monkeypatch):
    overrides, uninterrupted = peregrine
    interrupt_run(
        [*overrides, "recipe.checkpoint_every=20"], tmp_path, uninterrupted.metrics["epochs"] - 5, monkeypatch
    )
    resumed = experiment.resume_experiment(tmp_path)
    assert_runs_equal(resumed, uninterrupted)
    assert resumed.info["chosen"] == uninterrupted.info["chosen"] and resumed.info["notes"] == []


def test_the_selection_stops_at_an_accurate_fit_to_clean_data(run, tmp_path):
    assert list(run(*write_field(tmp_path, compute_bright_soliton(X, T), 0.0)).info["chosen"]["candidates"]) == [
        "spectral"
    ]


def test_a_wrong_equation_is_dropped(run, tmp_path):
    selected = run(*write_field(tmp_path, PEREGRINE, residual=LINEAR))
    assert "propagator" not in selected.info["chosen"]["candidates"]
    assert "contradict the equation" in selected.info["warnings"][0]
    assert compute_mse(selected, PEREGRINE) < 0.05**2 / 2


def test_a_phase_jitter_is_left_to_the_propagator(run, tmp_path):
    jitter = np.exp(0.15j * np.random.default_rng(1).normal(size=T.shape[1]))
    selected = run(*write_field(tmp_path, SOLITON * jitter, 0.02, x=2 * X))
    assert list(selected.info["chosen"]["candidates"]) == ["spectral", "propagator"]
    assert selected.metrics["model"] == "propagator" and selected.info["warnings"] == []
    np.testing.assert_allclose(np.abs(selected.u(2 * X, T)), np.abs(SOLITON), atol=0.02)


def test_a_candidate_that_fails_does_not_fail_the_run(peregrine, run, monkeypatch):
    run_solver = training._run_solver

    def fail_unless_spectral(problem, config, *arguments):
        if config.model.name != "spectral":
            raise TrainingError("the loss became nan")
        return run_solver(problem, config, *arguments)

    monkeypatch.setattr(training, "_run_solver", fail_unless_spectral)
    assert run(*peregrine[0]).metrics["model"] == "spectral"
