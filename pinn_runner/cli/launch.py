"""Submits jobs to the configured Hydra launcher, divides the cores among them, and continues after a job fails."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import RunMode
from omegaconf import DictConfig
from submitit.core.utils import FailedJobError

from pinn_runner.cli import compose, internals
from pinn_runner.cli.jobs import Batch, Job
from pinn_runner.errors import InputError, RunnerError
from pinn_runner.storage.records import Row

PLANNING_SECONDS = 0.2  # before the first round of jobs; it doubles with each round
_KILLED = "its process ended without a result: it, or a concurrent worker, was killed or ran out of memory or time"


class JobRunner:
    """The launcher and the output directory of one command, from the `hydra` section of `composed`."""

    def __init__(self, composer: compose.Composer, composed: DictConfig) -> None:
        self.composer = composer
        self.composed = composed
        self.launcher_name = composed.hydra.launcher._target_.rpartition(".")[2]
        self.is_search = composed.hydra.sweeper._target_ == "pinn_runner.cli.search.Search"
        with compose.convert_hydra_errors():
            self.output_directory = Path(composed.hydra.sweep.dir).absolute()
        if not composed.hydra.sweeper._target_.endswith(".BasicSweeper") and not self.is_search:
            raise InputError("hydra/sweeper must be basic or optuna")
        if self.launcher_name == "SlurmLauncher" and not shutil.which("sbatch"):
            raise InputError("hydra/launcher=submitit_slurm needs SLURM, but sbatch is not on the PATH")
        if self.launcher_name == "JoblibLauncher" and composed.hydra.launcher.n_jobs == 0:
            raise InputError("hydra.launcher.n_jobs cannot be 0")

    def count_workers(self, job_count: int) -> int:
        """The number of jobs that run concurrently."""
        launcher, limit = self.composed.hydra.launcher, 1
        if self.launcher_name == "JoblibLauncher":
            limit = launcher.n_jobs if launcher.n_jobs > 0 else joblib.cpu_count() + 1 + launcher.n_jobs
        elif self.launcher_name == "LocalLauncher":
            limit = joblib.cpu_count() // (launcher.cpus_per_task or 1)
        elif self.launcher_name == "SlurmLauncher":
            limit = launcher.array_parallelism
        return max(1, min(limit, job_count))

    def build_environment(self, job_count: int) -> dict[str, str]:
        """The workers' environment variables. Unlike `device.threads`, these also limit NumPy's BLAS."""
        if self.launcher_name == "BasicLauncher":
            return {}
        thread_count = max(1, joblib.cpu_count() // self.count_workers(job_count))
        if self.launcher_name == "SlurmLauncher":
            thread_count = self.composed.hydra.launcher.cpus_per_task or 1
        if (user_limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            thread_count = min(thread_count, int(user_limit))
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))
        if (root := compose.CONFIG_DIRECTORY.parent) != compose.PACKAGE_DIRECTORY:  # a checkout need not be installed
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.getenv("PYTHONPATH")]))
        return variables

    def run_jobs(
        self,
        jobs: list[Job],
        on_job_end: Callable[[Path], object],
        plan_job: Callable[[Job], Job] = lambda job: job,
        is_adaptive: bool = False,
    ) -> list[Row]:
        """Run the pending jobs, and return the rows of results.csv, which is rewritten after each.

        `plan_job` gives a job its config, or the reason why it cannot run. If `is_adaptive`, it reads results.csv,
        and so is called for no more jobs than there are workers.
        """
        has_no_gpus = self.composed.hydra.launcher.get("gpus_per_node") == 0
        batch = Batch(
            jobs,
            self.output_directory,
            status_directory=Path(tempfile.mkdtemp(prefix=".jobs-", dir=self.output_directory)),
            launcher_name=self.launcher_name,
            cuda_visible_devices="" if has_no_gpus else os.getenv("CUDA_VISIBLE_DEVICES"),
            on_job_end=on_job_end,
            hydra_output_subdir=compose.disable_hydra_output(self.composed),
        )
        try:
            with (
                _export_variables(self.build_environment(len(batch.pending_jobs))),
                internals.await_all_submitit_jobs(),
            ):
                self._launch_batch(batch, plan_job, is_adaptive)
        except FailedJobError as error:
            raise RunnerError(f"the jobs could not be submitted: {error}") from error
        except KeyboardInterrupt:
            batch.stop_file.touch()
            batch.mark_running_jobs("interrupted")
            raise
        finally:
            rows = batch.write_results()
        shutil.rmtree(batch.status_directory)
        return rows

    def _launch_batch(self, batch: Batch, plan_job: Callable[[Job], Job], is_adaptive: bool) -> None:
        """This replaces Hydra's sweeper, which stops at the first failed job and runs only Cartesian products."""
        if not batch.pending_jobs:
            return
        self.composed.hydra.mode = RunMode.MULTIRUN
        context = internals.create_context(self.composer.loader, self.composed)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=batch, config=self.composed
        )
        context.callbacks.on_multirun_start(config=self.composed, config_name=self.composer.config_name)
        worker_count, start = self.count_workers(len(batch.pending_jobs)), 0
        seconds = math.inf if self.launcher_name == "SlurmLauncher" else PLANNING_SECONDS  # SLURM gets one job array
        while overrides := _plan_jobs(batch.jobs, plan_job, start + worker_count, -1 if is_adaptive else seconds)[
            start:
        ]:
            # submitit's local executor has no queue: it starts every job that it is given.
            overrides = overrides[:worker_count] if self.launcher_name == "LocalLauncher" else overrides
            batch.write_results()
            with suppress(BrokenExecutor):  # one killed worker terminates joblib's whole pool
                self._launch_round(launcher, batch, overrides, start)
            batch.mark_running_jobs("failed", _KILLED)
            batch.write_results()  # concurrent workers may each have written it without the other's last row
            first_unstarted = [*batch.read_statuses(), {}].index({})
            start = max(first_unstarted, start + (1 if self.launcher_name == "JoblibLauncher" else len(overrides)))
            seconds *= 2
        context.callbacks.on_multirun_end(config=self.composed, config_name=self.composer.config_name)

    def _launch_round(self, launcher: Launcher, batch: Batch, overrides: list[list[str]], start_index: int) -> None:
        """submitit's local executor restarts a job at most five times, so relaunch it while its checkpoint grows."""
        while True:
            sizes = batch.get_preempted_checkpoint_sizes()
            launcher.launch(overrides, initial_job_idx=start_index)
            if self.launcher_name != "LocalLauncher" or batch.get_preempted_checkpoint_sizes().items() <= sizes.items():
                return


def _plan_jobs(jobs: list[Job], plan_job: Callable[[Job], Job], min_count: int, seconds: float) -> list[list[str]]:
    """Plan `jobs` in place until `min_count` can run and `seconds` have passed. Returns those jobs' overrides."""
    deadline, runnable = time.monotonic() + seconds, list[list[str]]()
    for index, job in enumerate(jobs):
        if job.config is None and job.status == "pending":
            if len(runnable) >= min_count and time.monotonic() > deadline:
                break
            job = jobs[index] = plan_job(job)
        if job.status == "pending":
            runnable.append(job.overrides)
    return runnable


@contextmanager
def _export_variables(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)
