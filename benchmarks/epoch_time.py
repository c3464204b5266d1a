"""Epoch time of `recipe=paper` against plain nested autograd on the same loss and points, with peak memory.

Arguments such as `model=ppts` select the cases that contain them.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import build_config, print_header, print_row

CASES = [
    (f"model={model}", f"equation={equation}", f"noise={noise}")
    for model in ("ppts", "mpinn")
    for equation in ("cqnlse", "log_nlse")
    for noise in ("clean", "1pct", "5pct")
]
MIN_MEASUREMENT_SECONDS = 2.0


def measure_median_seconds(run_step):
    times, deadline = [], time.perf_counter() + MIN_MEASUREMENT_SECONDS
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run_step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_variant(case, variant):
    """Return the seconds of the first and of a later epoch, and the peak megabytes. Call it in a new process."""
    import torch

    from benchmarks.nested_autograd import NestedLoss
    from pinn_runner.optimizers.first_order import FirstOrderOptimizer
    from pinn_runner.papers.ppts.recipe import build_published_loss
    from pinn_runner.runs.case import build_case
    from pinn_runner.runs.models import build_settings

    config = build_config("recipe=paper", f"recipe.compile={variant == 'compiled'}", *case)
    loss = build_published_loss(build_case(config).problem, build_settings(config), torch.empty(0), [])
    if variant == "nested":
        weights, reference_loss = loss.weights.clone().requires_grad_(), NestedLoss(loss, config)
        adam = torch.optim.Adam([weights])

        def run_step():
            adam.zero_grad()
            reference_loss(weights)["total"].backward()
            adam.step()
    else:
        run_step = FirstOrderOptimizer("adam", loss, config.recipe, config.recipe.epochs).step
    start = time.perf_counter()
    run_step()
    first_seconds = time.perf_counter() - start
    return first_seconds, measure_median_seconds(run_step), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    print_header("case", "nested ms", "ours ms", "ratio", "ratio uncompiled", "compile s", "nested MB", "ours MB")
    for case in CASES:
        if set(sys.argv[1:]) <= set(case):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                nested, eager, ours = pool.map(measure_variant, [case] * 3, ["nested", "eager", "compiled"])
            name = " ".join(part.partition("=")[2] for part in case)
            ratios = nested[1] / ours[1], nested[1] / eager[1]
            print_row(name, 1e3 * nested[1], 1e3 * ours[1], *ratios, ours[0], round(nested[2]), round(ours[2]))


if __name__ == "__main__":
    main()
