"""One small simulated experiment, and how its fits are judged."""

import numpy as np
from support import NLSE, build_problem

from pinn_runner import api

KERR = NLSE.partition("=")[2]
LINEAR = "I*u_t + 0.5*u_xx + V*u"
PACKET = [
    "model=propagator",
    "equation=custom",
    NLSE,
    "equation.potential=exp(-(x - 0.5)**2) + 0.2*I*x*exp(-x**2/2)",
    "equation.initial=exp(-(x + 1)**2/4 + 0.5*I*x)",
    "equation.domain.x=[-8,8]",
    "equation.domain.t=[0,2]",
    "equation.grid.x=64",
    "equation.grid.t=12",
    "noise=0.02",
]
X, T = np.linspace(-8, 8, 64), np.linspace(0, 2, 12)
V = np.exp(-((X - 0.5) ** 2)) + 0.2j * X * np.exp(-(X**2) / 2)
CAMERA = ["measurement=intensity", "equation.real_potential=true", "equation.potential=exp(-x**2)", "noise=0.005"]
TWO_SHOTS = "equation.initial=exp(-(x + 2)**2/3 + I*x); exp(-(x - 2)**2/3 - 0.5*I*x)"


def simulate_frames(*overrides):
    """The packet's frames [x, t]."""
    return build_problem(*PACKET, *overrides).dataset.to_grid_array()


def fit_frames(output_directory, frames, *overrides, residual=KERR, t=T, **settings):
    data = {"x": X, "t": t, "u" if np.iscomplexobj(frames) else "intensity": frames}
    return api.fit(
        data, "model=propagator", "figures=false", *overrides, residual=residual, folder=output_directory, **settings
    )


def get_potential(run):
    return run.potential["v_re"] + 1j * run.potential["v_im"]


def find_illuminated_rows(run):
    """For each row of the potential's table."""
    max_amplitude = np.abs(run.field["u"]).reshape(len(run.grid["x"]), -1).max(1)
    return np.interp(run.potential["x"], run.grid["x"], max_amplitude) > 0.2 * max_amplitude.max()


def compute_z_scores(run, truth):
    """The absolute error over the standard error, for each fitted part of V where it is illuminated."""
    rows = find_illuminated_rows(run)
    error = (get_potential(run) - truth)[rows]
    stds = np.r_[run.potential["v_re_std"][rows], run.potential["v_im_std"][rows]]
    return np.abs(np.r_[error.real, error.imag][stds > 0] / stds[stds > 0])


def assert_recovered(run, max_error, truth=None, min_z_rms=0.6):
    """V is accurate where it is illuminated, its credible interval is calibrated, and there is no warning.

    The rms z-score is 1 on average over noise draws. It scatters most in a run whose errors are strongly correlated.
    """
    truth, rows = run.reference["v_true"] if truth is None else truth, find_illuminated_rows(run)
    assert np.linalg.norm((get_potential(run) - truth)[rows]) < max_error * np.linalg.norm(truth[rows])
    z_scores = compute_z_scores(run, truth)
    assert np.mean(z_scores < 2) > 0.8 and z_scores.max() < 4.5 and np.sqrt(np.mean(z_scores**2)) > min_z_rms
    assert run.info["warnings"] == []


def assert_within_errors(run, name, truth, precision):
    std = run.metrics[f"{name}_std"]
    assert abs(run.metrics[name] - truth) < 3 * std < 3 * precision


def get_instrument_note(run):
    """The instrument effects that the run reports."""
    return "".join(note for note in run.info["notes"] if note.startswith("found and modelled"))
