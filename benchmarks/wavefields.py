"""`recipe=fast` on the rogue waves: the median of several seeds.

python -m benchmarks.wavefields [seed count] [case index...]
"""

import sys

import numpy as np

from benchmarks.common import print_header, print_row, run_case

FINE_GRID = "equation.grid.x=128 equation.grid.y=128"
CASES = [
    *(
        f"equation=rogue_wave_published model={m} noise=0.05"
        for m in ("siren", "ddonn", "nodd", "relu_ddonn", "spectral")
    ),
    "equation=rogue_wave_published model=ddonn noise=0.05 model.distances=[] model.convolution=false",
    *(f"equation=rogue_wave model={m} noise=0.05" for m in ("siren", "ddonn", "spectral")),
    *(f"equation=rogue_wave model={m} noise=0.05 recipe.weights.pde=0" for m in ("siren", "ddonn")),
    "equation=line_rogue_wave model=siren noise=0.05",
    *(
        f"equation={equation} model={model} {change}"
        for equation in ("rogue_wave_published", "rogue_wave")
        for model in ("siren", "ddonn", "nodd")
        for change in ("noise=0.01", "noise=0.1", f"noise=0.05 {FINE_GRID}")
    ),
]
COLUMNS = ("amplitude_mse", "phase_mse", "input_amplitude_mse", "residual_mean", "train_seconds")


def main(seed_count="3", *case_indices):
    print_header("case", *COLUMNS, "activation", "warned")
    for case in [CASES[int(n)] for n in case_indices] or CASES:
        rows = [run_case(*case.split(), f"seed={seed}") for seed in range(int(seed_count))]
        activations = ", ".join(sorted({row["chosen"].get("activation", "") for row in rows}))
        medians = np.median([[row[column] for column in COLUMNS] for row in rows], axis=0)
        print_row(case, *medians, activations, sum(bool(row["warnings"]) for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
