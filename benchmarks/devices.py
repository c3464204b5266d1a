"""GPU epoch time under `recipe=paper`, and GPU against CPU training time under `recipe=fast`."""

import numpy as np

from benchmarks.common import print_header, print_row, run_case
from benchmarks.ddonn_time import CASE as DDONN
from benchmarks.epoch_time import CASES
from benchmarks.problems import ADDITIONAL_PROBLEMS, LONG_RECORD

EPOCHS = 1000
FINE_GRID = ["equation.grid.x=128", "equation.grid.y=128"]
PAPER_CASES = {" ".join(case): [*case, "recipe.compile=true"] for case in CASES}
PAPER_CASES |= {"ddonn": DDONN, "ddonn 128 × 128": [*DDONN, *FINE_GRID]}
FAST_CASES = {
    "the default run": [],
    "noise=5pct": ["noise=5pct"],
    "model=spectral": ["model=spectral"],
    "ddonn": DDONN,
    "siren": ["equation=rogue_wave", "noise=5pct"],
    "siren, clean": ["equation=rogue_wave"],
    "lopsided_wells, 2 %": [*ADDITIONAL_PROBLEMS["lopsided_wells"], "noise=0.02"],
    "quartic_trap, clean": ADDITIONAL_PROBLEMS["quartic_trap"],
    "the long record, 2 %": [*LONG_RECORD, "noise=0.02"],
}


def main():
    run_case("device=cuda", "recipe.epochs=2")
    print_header("recipe=paper", "first epoch s", "later epochs ms")
    for name, case in PAPER_CASES.items():
        epoch_times = run_case(*case, "recipe=paper", "device=cuda", f"recipe.epochs={EPOCHS}")["epoch_times"]
        print_row(name, epoch_times[0], 1e3 * np.median(np.diff(epoch_times)))
    print()
    print_header("recipe=fast", "CPU s", "GPU s", "CPU's error of u", "GPU's")
    for name, case in FAST_CASES.items():
        rows = [run_case(*case, f"device={device}") for device in ("cpu", "cuda")]
        print_row(name, *(row[column] for column in ("train_seconds", "u_rel_l2") for row in rows))


if __name__ == "__main__":
    main()
