"""The propagator's errors against the samples describe its final fit, as the instrument records it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from shooting_support import PACKET, TWO_SHOTS, X, fit_frames, simulate_frames

from pinn_runner.optimizers.stopping import StoppingCriterion
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.solvers.shooting import metrics, search
from pinn_runner.solvers.shooting.least_squares import IterationBudget, ShootingProblem


@pytest.mark.parametrize("instrument", [{"scale": 40}, {"scale": 40, "background": 9}, {"blur": 0.5}])
def test_file_mse_includes_the_instrument(instrument, tmp_path):
    frames = instrument.get("scale", 1) * simulate_frames("noise=0")
    if "blur" in instrument:
        frames = gaussian_filter1d(frames, instrument["blur"] / (X[1] - X[0]), axis=0)
    fit = fit_frames(tmp_path, frames + instrument.get("background", 0), "noise=0.02", measurement=instrument)
    assert fit.metrics["file_mse"] < fit.metrics["input_file_mse"] / 4


def test_held_out_error_describes_the_fit_after_a_restart(run, monkeypatch):
    run_continuation = search.run_horizon_continuation

    def skip_first_continuation(estimate, *_):
        monkeypatch.setattr(search, "run_horizon_continuation", run_continuation)
        return estimate

    monkeypatch.setattr(search, "run_horizon_continuation", skip_first_continuation)
    assert run(*PACKET).metrics["held_out_rel_l2"] == pytest.approx(0.02 * 2**0.5, rel=0.3)


@pytest.mark.parametrize("overrides", [[TWO_SHOTS], ["measurement=intensity"]])
def test_held_out_error_equals_that_of_a_refit_without_the_samples(run, monkeypatch, overrides):
    calls, compute = [], metrics.compute_held_out_error
    monkeypatch.setattr(metrics, "compute_held_out_error", lambda *args: calls.append(args) or compute(*args))
    reported = run(*PACKET, *overrides).metrics["held_out_rel_l2"]
    ((fit, validation_indices),) = calls
    data, start = fit.discretization.data, fit.linearization.evaluation
    cells = data.cell_indices[validation_indices]
    masks = np.isin(np.arange(np.size(fit.masks)), cells).reshape(np.shape(fit.masks))
    noise = [replace(n, weight=n.weight * ~mask) for n, mask in zip(fit.likelihood.noise, masks, strict=True)]
    likelihood = replace(fit.likelihood, noise=noise)
    problem = ShootingProblem(likelihood, fit.priors, fit.priors, likelihood.evaluate(start.parameters))
    refit = IterationBudget(Trainer(), 10).minimize("refit", problem, StoppingCriterion(0, 0.01, 1))
    norm = np.linalg.norm(data.problem.dataset.values[validation_indices]) / data.peak
    expected, in_sample = (np.linalg.norm(np.ravel(each.residuals)[cells]) / norm for each in (refit, start))
    assert abs(reported - expected) < 0.4 * (expected - in_sample)
