"""`recipe=fast` against the first paper's Tables 3 and 6.

    python -m benchmarks.paper_accuracy clean|noisy|variations|files [seed count] [overrides...]

`files` needs the authors' .mat files, in the directory that PPTS_DATA names.
"""

import os
import sys

import numpy as np

from benchmarks.common import print_header, print_row, run_case
from pinn_runner.reporting.tables import PUBLISHED_DIRECTORY
from pinn_runner.storage.records import read_csv

COLUMNS = ("v_re_rel_l2", "v_im_rel_l2", "u_rel_l2")
NOISE_NAMES = {0: "clean", 0.01: "1pct", 0.05: "5pct"}
VARIATIONS = [
    ["noise.kind=gaussian"],
    ["noise.kind=relative_gaussian"],
    ["equation.coefficients.V0=0.3", "equation.coefficients.W0=1.5"],
    ["equation.coefficients.beta=0.5"],
    ["equation.domain.x=[-3,3]"],
    ["equation=log_nlse", "noise.kind=gaussian"],
    [
        "equation=log_nlse",
        "equation.coefficients.sigma=0.5",
        "equation.coefficients.V0=3",
        "equation.coefficients.W0=1",
    ],
    # Not a stationary state: a coherent state that oscillates in a harmonic trap.
    [
        "equation=custom",
        "equation.residual=I*u_t + 0.5*u_xx - V*u",
        "equation.potential=2*x**2",
        "equation.solution=exp(-(x - 0.5*cos(2*t))**2 - I*(t + x*sin(2*t) - 0.125*sin(4*t)))",
        *("equation.domain.x=[-1.5,1.5]", "equation.domain.t=[0,2]", "equation.grid.x=41", "equation.grid.t=21"),
    ],
]


def measure_errors(seed_count, *overrides):
    """Return the errors [seeds, COLUMNS], the longest training time, and the number of runs with a warning."""
    rows = [run_case(*overrides, f"seed={seed}") for seed in range(seed_count)]
    table = np.array([[row.get(column, np.nan) for column in COLUMNS] for row in rows])
    return table, max(row["train_seconds"] for row in rows), sum(bool(row["warnings"]) for row in rows)


def compare_with_paper(study, seed_count, overrides):
    model = "mpinn" if "model=mpinn" in overrides else "ppts"
    table = read_csv(PUBLISHED_DIRECTORY / ("ppts_3.csv" if study == "clean" else "ppts_6.csv"))
    print_header("equation", "noise", "Re V", "Im V", "u", *["times lower"] * 3, "worst V", "longest s", "warned")
    ratios = []
    for published in (row for row in table if row["model"] == model):
        equation, noise = published["equation"], NOISE_NAMES[published["noise"]]
        case = [f"equation={equation}", f"noise={noise}"]
        if study == "files":
            stem = os.path.join(os.environ["PPTS_DATA"], f"{equation}_{noise}")
            case = [f"equation={equation.replace('log_nlse', 'log_nlse_published')}", "data.benchmark=true"]
            case += [f"data.path={stem}_real.mat", f"data.imag_path={stem}_imag.mat"]
        measured, seconds, warned_count = measure_errors(seed_count, *case, *overrides)
        medians = np.median(measured, axis=0)
        ratios += list(row_ratios := [published[column] for column in COLUMNS] / medians)
        print_row(equation, noise, *medians, *row_ratios, measured[:, :2].max(), seconds, warned_count)
    print(f"\nGeometric mean: {np.exp(np.mean(np.log(ratios))):.3g} times lower than published")


def run_variations(seed_count, overrides):
    print_header("5 % noise with", "Re V", "Im V", "u", "worst V", "longest s", "warned")
    for case in VARIATIONS:
        measured, seconds, warned_count = measure_errors(seed_count, "noise=5pct", *case, *overrides)
        name = "an oscillating coherent state" if "equation=custom" in case else " ".join(case).replace("equation.", "")
        print_row(name, *np.median(measured, axis=0), np.nanmax(measured[:, :2]), seconds, warned_count)


def main(study, seed_count="5", *overrides):
    if study == "variations":
        run_variations(int(seed_count), overrides)
    else:
        compare_with_paper(study, int(seed_count), overrides)


if __name__ == "__main__":
    main(*sys.argv[1:])
