"""Accuracy of V and calibration of its credible intervals on random potentials and beams, with instrument effects.

python -m benchmarks.random_problems [FIRST:LAST] [SUITE,...] [OVERRIDE...]

A seed gives the same potential in every suite. The fit is given only the equation and, in one suite, the blur.
"""

import sys

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.own_data import measure_errors
from benchmarks.problems import RESIDUAL, build_overrides
from pinn_runner.inference.nodal_function import REFERENCE_AMPLITUDE

CORRELATED = ["noise.correlation.x=0.8"]
INTENSITY = ["measurement=intensity", "equation.real_potential=true"]
SUITES = {
    "plain": [],
    "five_frames": ["equation.grid.t=5"],
    "free_phases": ["noise.frame_phase=3", "noise.frame_gain=0.03"],
    "jitter": ["noise.frame_phase=0.05"],
    "phase_walk": ["noise.phase_walk=0.03"],
    "shifts": ["noise.frame_shift=0.05"],
    "outliers": ["noise.outliers=0.003", "noise.dead_pixels=1"],
    "shot_noise": ["noise.kind=shot"],
    "correlated": CORRELATED,
    "twice_correlated": [*CORRELATED, "noise.correlation.t=0.5"],
    "blur": ["noise.blur=0.19", "measurement.blur=0.19"],
    "three_shots": ["equation.grid.t=10"],
    "intensity": INTENSITY,
    "three_intensities": ["measurement=intensity"],
}
SUITES_2D = {"plane": [], "three_plane_intensities": INTENSITY}  # too slow to run unless named
MIN_COVERAGE = 0.7  # of the 95 % intervals: a run with less coverage and no warning counts as misleading


def sample_feature(rng, max_height):
    height = max_height * rng.uniform(0.4, 1) * rng.choice([-1, 1])
    center, width = rng.uniform([-2.5, 0.5], [2.5, 2])
    z = f"((x - ({center:.3f}))/{width:.3f})"
    shapes = [f"exp(-{z}**2)", f"sech({z})", f"0.5*tanh({z})", f"0.5*cos(2.5*{z})", f"cos(3*{z})*exp(-{z}**2/4)"]
    return f"({height:.3f})*{rng.choice([*shapes, f'{z}*exp(-{z}**2)', f'1/(1 + {z}**4)'])}"


def sample_beam(rng):
    height, center, width, tilt = rng.uniform([0.7, -1.5, 1.2, -0.8], [1.2, 1.5, 2.4, 0.8])
    return f"{height:.3f}*exp(-((x - ({center:.3f}))/{width:.3f})**2 + I*({tilt:.3f})*x)"


def sample_2d_feature(rng, max_height):
    height = max_height * rng.uniform(0.4, 1) * rng.choice([-1, 1])
    x, y, major, minor, angle = rng.uniform([-1.8, -1.8, 1.0, 0.8, 0], [1.8, 1.8, 1.8, 1.2, np.pi])
    c, s, x, y = np.cos(angle), np.sin(angle), f"(x - ({x:.3f}))", f"(y - ({y:.3f}))"
    radius_squared = f"((({c:.3f})*{x} + {s:.3f}*{y})/{major:.3f})**2 + (({s:.3f}*{x} - ({c:.3f})*{y})/{minor:.3f})**2"
    return f"({height:.3f})*{rng.choice([f'exp(-({radius_squared}))', f'1/(1 + {radius_squared})**2'])}"


def sample_2d_beam(rng):
    x, y, width, p, q, focus = rng.uniform([-0.8, -0.8, 2.3, -0.6, -0.6, -0.05], [0.8, 0.8, 2.9, 0.6, 0.6, 0.05])
    radius_squared = f"((x - ({x:.3f}))**2 + (y - ({y:.3f}))**2)"
    return f"0.8*exp(-{radius_squared}/{width**2:.3f} + I*(({p:.3f})*x + ({q:.3f})*y + ({focus:.3f})*{radius_squared}))"


def build_random_2d_problem(suite, seed):
    rng = np.random.default_rng(seed)
    real = " + ".join(sample_2d_feature(rng, 1.3) for _ in range(rng.integers(2, 5)))
    gain = sample_2d_feature(rng, 0.25)
    beams = "; ".join(sample_2d_beam(rng) for _ in range(3 if suite.startswith("three") else 1))
    sampling = ["equation.grid.x=48", "equation.grid.y=48", "equation.grid.t=16", "noise=0.05", f"seed={seed}"]
    plane = [f"equation.residual={RESIDUAL.replace('u_xx', '(u_xx + u_yy)')}", "equation.domain.y=[-6,6]"]
    potential = real if SUITES_2D[suite] == INTENSITY else f"{real} + I*{gain}"
    return build_overrides(potential, beams, 6, 1.5, *plane, *sampling, *SUITES_2D[suite])


def build_random_problem(suite, seed):
    if suite in SUITES_2D:
        return build_random_2d_problem(suite, seed)
    rng = np.random.default_rng(seed)
    real = " + ".join(sample_feature(rng, 1.3) for _ in range(rng.integers(1, 4)))
    gain = sample_feature(rng, 0.25)
    beams = "; ".join(sample_beam(rng) for _ in range(3 if suite.startswith("three") else 1))
    potential = real if suite == "intensity" else f"{real} + I*{gain}"
    sampling = ["equation.grid.x=128", "equation.grid.t=30", "noise=0.02", f"seed={seed}"]
    return build_overrides(potential, beams, 8, 2, *sampling, *SUITES[suite])


def main(seeds="0:48", suites="", *overrides):
    print_header("suite", "median error", "worst", "covered %", "median \\|z\\|", "misleading", "warned", "median s")
    for suite in suites.split(",") if suites else SUITES:
        runs = [
            measure_errors(*build_random_problem(suite, seed), *overrides, threshold=REFERENCE_AMPLITUDE)
            for seed in range(*map(int, seeds.split(":")))
        ]
        z_scores = [np.abs(errors[stds > 0] / stds[stds > 0]) for _, errors, stds in runs]
        coverage = np.array([np.mean(z < 1.96) for z in z_scores])
        error, warned, seconds = np.array(
            [[row[key] for key in ("error", "warned", "train_seconds")] for row, *_ in runs]
        ).T
        print_row(
            *(suite, np.median(error), error.max(), 100 * coverage.mean(), np.median(np.concatenate(z_scores))),
            *(int(np.sum((coverage < MIN_COVERAGE) & (warned == 0))), int(warned.sum()), np.median(seconds)),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
