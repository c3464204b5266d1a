"""Accuracy of V and calibration of its credible intervals on simulated problems, where |u| exceeds 10 % of its peak.

python -m benchmarks.own_data MODEL [seed count] [problem...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import build_config, print_header, print_row
from benchmarks.problems import ADDITIONAL_PROBLEMS, LONG_RECORD, TUNING_PROBLEMS, VALIDATION_PROBLEMS
from pinn_runner.inference.solution import ILLUMINATION_THRESHOLD
from pinn_runner.runs.experiment import run_experiment
from pinn_runner.runs.metrics import find_illuminated_points

PROBLEMS = TUNING_PROBLEMS | VALIDATION_PROBLEMS | ADDITIONAL_PROBLEMS


def measure_errors(*overrides, threshold=ILLUMINATION_THRESHOLD):
    """Return the metrics, and the errors and standard errors of Re V and Im V where |u| > `threshold` × its peak."""
    with tempfile.TemporaryDirectory() as directory:
        record = run_experiment(build_config("figures=false", *overrides), Path(directory), progress=False)
        columns, truth = record.potential, record.reference["v_true"]
        grid = {axis: record.field[axis] for axis in "xy" if axis in columns}
        positions = np.column_stack([columns[axis] for axis in grid])
        is_illuminated = find_illuminated_points(positions, grid, record.reference["u_true"], threshold)
        errors = np.stack([columns["v_re"] - truth.real, columns["v_im"] - truth.imag])[:, is_illuminated]
        stds = np.stack([columns["v_re_std"], columns["v_im_std"]])[:, is_illuminated]
        relative_error = np.linalg.norm(errors) / np.linalg.norm(truth[is_illuminated])
        return record.metrics | {"warned": bool(record.info["warnings"]), "error": relative_error}, errors, stds


def main(model, seed_count="20", *names):
    print_header(
        *("problem", "clean", "s", "2 % median", "2 % worst", "s", "covered %", "Re V covered %"),
        *("rms std / rms error", "warned"),
    )
    for name in names or PROBLEMS:
        case = [*(PROBLEMS | {"long_record": LONG_RECORD})[name], f"model={model}"]
        clean, _, _ = measure_errors(*case)
        results = (measure_errors(*case, "noise=0.02", f"seed={seed}") for seed in range(int(seed_count)))
        rows, errors, stds = zip(*results, strict=True)
        is_covered = np.abs(errors) <= 1.96 * np.array(stds)
        noisy_errors = [row["v_rel_l2_lit"] for row in rows]
        print_row(
            *(name, clean["v_rel_l2_lit"], clean["train_seconds"], np.median(noisy_errors), max(noisy_errors)),
            np.median([row["train_seconds"] for row in rows]),
            *(100 * is_covered.mean(), 100 * is_covered[:, 0].mean()),
            np.linalg.norm(stds) / np.linalg.norm(errors),
            sum(row["warned"] for row in (clean, *rows)),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
