"""`model=auto` against each of its candidates, on noisy fields read from files.

python -m benchmarks.model_selection [first seed] [seed count] [case...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import print_header, print_row
from pinn_runner import api

MODELS = ("spectral", "propagator", "siren")
LINEAR = "I*u_t + 0.5*u_xx"
FOCUSING, DEFOCUSING = f"{LINEAR} + abs(u)**2*u", f"{LINEAR} - abs(u)**2*u"
NOISE_STD = 0.05  # of the real and of the imaginary part
SCATTERED_SAMPLE_COUNT = 1500


def compute_peregrine_wave(x, t):
    return (1 - 4 * (1 + 2j * t) / (1 + 4 * x**2 + 4 * t**2)) * np.exp(1j * t)


def compute_akhmediev_breather(x, t):
    modulation = np.cos(np.sqrt(2) * x) / np.sqrt(2)
    return (modulation + 1j * np.sinh(t)) / (modulation - np.cosh(t)) * np.exp(1j * t)


def compute_soliton_collision(x, t):
    """Two solitons from the inverse scattering transform, with spectral parameters k."""
    k = np.array([1.2 + 1j, 1.0 - 1j])
    waves = np.exp(k * x[..., None] + 0.5j * k**2 * t[..., None])
    gram = waves[..., :, None] * waves[..., None, :].conj() / (k[:, None] + k.conj())
    cauchy = 1 / (k.conj()[:, None] + k)
    return np.linalg.solve(np.eye(2) + gram @ cauchy, waves[..., None]).sum((-1, -2))


def compute_chirped_packet(x, t):
    width_squared = 1 / (0.25 + 0.6j)
    return np.exp(-(x**2) / (2 * (width_squared + 1j * t))) / np.sqrt(1 + 1j * t / width_squared)


def compute_dark_soliton(x, t):
    return (0.8 * np.tanh(0.8 * (x - 0.6 * t)) + 0.6j) * np.exp(-1j * t)


def compute_bright_soliton(x, t):
    return np.exp(1j * (x / 2 + 3 * t / 8)) / np.cosh(x - t / 2)


# The field, its equation, the half-widths of the domain in x and t, and the grid's shape (None for scattered samples).
CASES = {
    "peregrine": (compute_peregrine_wave, FOCUSING, (5, 3), (64, 64)),
    "breather": (compute_akhmediev_breather, FOCUSING, (4.5, 2.5), (64, 40)),
    "collision": (compute_soliton_collision, FOCUSING, (8, 2.5), (96, 32)),
    "chirped": (compute_chirped_packet, LINEAR, (10, 2), (96, 24)),
    "dark": (compute_dark_soliton, DEFOCUSING, (6, 2), (64, 32)),
    "scattered": (compute_bright_soliton, FOCUSING, (6, 2), None),
}


def write_noisy_field(case, seed, path):
    compute_field, _, half_widths, shape = CASES[case]
    rng = np.random.default_rng(seed)
    if shape is None:
        x, t = (rng.uniform(-half_width, half_width, SCATTERED_SAMPLE_COUNT) for half_width in half_widths)
    else:
        axes = (np.linspace(-half_width, half_width, n) for half_width, n in zip(half_widths, shape, strict=True))
        x, t = (coordinates.ravel() for coordinates in np.meshgrid(*axes, indexing="ij"))
    u = compute_field(x, t) + NOISE_STD * (rng.normal(size=x.size) + 1j * rng.normal(size=x.size))
    np.savetxt(path, np.column_stack([x, t, u.real, u.imag]), delimiter=",", header="x,t,re,im", comments="")


def run_model(case, model, directory):
    """Return the run on `directory`/u.csv, and its amplitude MSE against the exact field."""
    compute_field, residual, *_ = CASES[case]
    overrides = f"equation.residual={residual}", f"data.path={directory}/u.csv", f"model={model}"
    run = api.run("equation=custom", "figures=false", *overrides, folder=directory / model)
    exact = compute_field(*np.meshgrid(run.grid["x"], run.grid["t"], indexing="ij"))
    return run, float(np.mean((np.abs(run.field["u"]) - np.abs(exact)) ** 2))


def main(first_seed="100", seed_count="2", *cases):
    print_header("case", "seed", *MODELS, "auto takes", "auto / best")
    for seed in range(int(first_seed), int(first_seed) + int(seed_count)):
        for case in cases or CASES:
            with tempfile.TemporaryDirectory() as name:
                write_noisy_field(case, seed, Path(name) / "u.csv")
                run, auto_error = run_model(case, "auto", Path(name))
                # A candidate's fit equals that of the named model, so the selected one is not run again.
                errors = {run.metrics["model"]: auto_error}
                for model in MODELS:
                    if model not in errors and (model != "propagator" or CASES[case][-1]):
                        errors[model] = run_model(case, model, Path(name))[1]
            cells = (errors.get(model, "") for model in MODELS)
            print_row(case, seed, *cells, run.metrics["model"], auto_error / min(errors.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
