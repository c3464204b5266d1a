"""One solver on one benchmark with one seed."""

import io
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import import_module

from benchmarks.peers.monitor import Monitor, TrialFinished


def run_trial(benchmark, solver, seed, timeout, target_error, core_count):
    """Return the curve of error against time. Each trial has a new process, so that none reuses another's caches."""
    if hasattr(os, "sched_setaffinity"):  # the process inherits it, and JAX sizes its thread pool by nothing else
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_curve, benchmark, solver, seed, timeout, target_error, core_count).result()


def measure_curve(benchmark, solver, seed, timeout, target_error, core_count):
    import torch

    torch.set_num_threads(core_count)
    # A peer is given its points and conditions before the timer starts; our models compute them in the timed section.
    if solver in benchmark.ours:
        from benchmarks.peers import ours

        case = benchmark.build_case(solver, seed)
        ours.import_solver(case)
        solve = partial(ours.solve_case, benchmark, case)
    else:
        task = benchmark.create_task(solver, seed)
        solve = partial(import_module(benchmark.get_peer_module(solver)).train_networks, task)
    monitor = Monitor(benchmark.create_scorer(), timeout, target_error, benchmark.has_timed_first_step)
    with redirect_stdout(io.StringIO()), suppress(TrialFinished):
        solve(monitor)
    if not monitor.curve:
        raise TimeoutError(f"nothing was scored within the budget of {timeout:g} s")
    return monitor.curve
