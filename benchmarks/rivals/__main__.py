"""python -m benchmarks.rivals [FIRST:LAST] [SUITE,...] [LIBRARY,...]      JAX comes with pip install ".[peers]" """

import sys
from importlib import import_module

from threadpoolctl import threadpool_limits

from benchmarks.common import print_header, print_row
from benchmarks.random_problems import build_random_problem
from benchmarks.rivals.baseline import time_baseline
from benchmarks.rivals.task import time_shooting_solver

SUITES = "plain,intensity,three_intensities,plane,three_plane_intensities"
TIMEOUT_FACTOR = 3  # a baseline's timeout, relative to the shooting solver's total time


def main(seeds="0:3", suites=SUITES, libraries="jax,torch"):
    print_header(
        *("suite", "seed", "target error", "our s", "with intervals"),
        *("baseline", "its s", "of which compiling", "its error"),
    )
    time_shooting_solver(build_random_problem("five_frames", 0))  # a warm-up, so that no imports are timed
    for library in libraries.split(","):
        import_module(library)
    for suite in suites.split(","):
        for seed in range(*map(int, seeds.split(":"))):
            target_seconds, total_seconds, task = time_shooting_solver(build_random_problem(suite, seed))
            for library in libraries.split(","):
                with threadpool_limits({"libscipy_openblas": 1}):  # its idle threads would slow the baseline's
                    result = time_baseline(library, task, TIMEOUT_FACTOR * total_seconds)
                print_row(suite, seed, task.target_error, target_seconds, total_seconds, library, *result)


if __name__ == "__main__":
    main(*sys.argv[1:])
