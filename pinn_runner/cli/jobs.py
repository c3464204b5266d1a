"""The jobs of a sweep or table: what a worker does for each, and how their results are collected."""

import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pinn_runner.cli import workers
from pinn_runner.cli.compose import render_hydra_files
from pinn_runner.cli.overrides import to_noise_level
from pinn_runner.config.schema import Config
from pinn_runner.errors import IncompatibleError, InputError, RunnerError
from pinn_runner.reporting.summary import format_summary
from pinn_runner.reporting.terminal import print_message
from pinn_runner.runs import resolve, stored
from pinn_runner.storage.ownership import lock_directory
from pinn_runner.storage.records import CHECKPOINT_FILE, Record, Row, read_json, write_csv, write_json

_PREEMPTED = "it was preempted or reached hydra.launcher.timeout_min, and resumes when the sweep is continued"


@dataclass(frozen=True)
class Job:
    overrides: list[str]
    labels: Row  # the columns of results.csv that distinguish this job from the others
    config: Config | None = None  # `None` until the job is planned, which a long sweep does while it runs
    status: str = "pending"  # or, if known before the launch: finished | skipped | failed
    error: str = ""
    output_directory: Path | None = None  # in the run store; if `None`, Hydra's directory for the job
    unused_keys: tuple[str, ...] = ()  # keys that have an effect only in other jobs, and are omitted from `config`

    @property
    def name(self) -> str:
        return " ".join(f"{'model' if key == 'model_asked' else key}={value}" for key, value in self.labels.items())


def compute_store_name(config: Config) -> str:
    """The name of a table's run in the run store, which changes with its config, its data and the code."""
    digest = stored.hash_json(
        asdict(config) | {"logger": None},
        stored.compute_data_hash(config),
        stored.compute_code_hash(),
        stored.compute_source_hash(config),
    )
    model = re.sub(r"[^\w-]", "_", config.model.name)
    return f"{config.equation.name}_{model}_{config.recipe.name}_{digest}"


@dataclass(frozen=True)
class Batch:
    """Hydra's task function. Workers may run on other machines, so each job reports through a status file."""

    jobs: list[Job]
    output_directory: Path
    status_directory: Path
    launcher_name: str
    cuda_visible_devices: str | None  # for the workers of submitit's local executor
    on_job_end: Callable[[Path], object]  # called with the run directory
    hydra_output_subdir: str | None

    @property
    def pending_jobs(self) -> list[Job]:
        """Indexed by Hydra's job number."""
        return [job for job in self.jobs if job.status == "pending"]

    @property
    def stop_file(self) -> Path:
        return self.status_directory / "stop"

    def __call__(self, settings: DictConfig) -> None:
        index = HydraConfig.get().job.num
        # A requeued job has the status "interrupted", or "running" after SIGKILL.
        if self.stop_file.exists() or self._read_status(index).get("status") not in (None, "running", "interrupted"):
            return
        job = self.pending_jobs[index]
        run_directory = job.output_directory or Path(HydraConfig.get().runtime.output_dir)
        print_message(f"[{index + 1}/{len(self.pending_jobs)}] {job.name}")
        self._write_status(index, status="running", error="", folder=str(run_directory))
        try:
            with ExitStack() as stack:
                self._set_up_worker(stack)
                attachments = render_hydra_files(settings, self.hydra_output_subdir)
                record = _run_or_resume(job, run_directory, self.launcher_name != "BasicLauncher", attachments)
            print_message(format_summary(record))
            self._write_status(index, status="finished", **record.metrics)
        except SystemExit:  # submitit has requeued the job
            self._write_status(index, status="interrupted", error=_PREEMPTED)
            raise
        except workers.RequeueFailed as error:
            self._write_status(index, status="interrupted", error=f"{_PREEMPTED} ({error})")
        except RunnerError as error:
            self._write_status(index, status=get_error_status(error), error=str(error))
        except Exception as error:
            traceback.print_exc()
            self._write_status(index, status="failed", error=f"{type(error).__name__}: {error}")
        self.write_results()
        self.on_job_end(run_directory)

    def _set_up_worker(self, stack: ExitStack) -> None:
        if self.launcher_name != "BasicLauncher":
            stack.enter_context(workers.watch_stop_file(self.stop_file))
        if self.launcher_name in ("LocalLauncher", "SlurmLauncher"):
            workers.wrap_preemption_handler()
        if self.launcher_name == "LocalLauncher":
            workers.restore_visible_gpus(self.cuda_visible_devices)
        if self.launcher_name in ("LocalLauncher", "JoblibLauncher"):  # SLURM allocates each job's GPU itself
            from pinn_runner.runs import devices  # imports torch, which only workers need

            index = stack.enter_context(workers.acquire_worker_index(self.status_directory))
            stack.callback(devices.worker_index.reset, devices.worker_index.set(index))

    def read_statuses(self) -> list[Row]:
        """For each of `pending_jobs`, its status file, or {} if it has not started."""
        return list(map(self._read_status, range(len(self.pending_jobs))))

    def get_preempted_checkpoint_sizes(self) -> dict[Path, int]:
        """In bytes. A checkpoint holds the history, so it grows if and only if training advances."""
        paths = (
            Path(row["folder"], CHECKPOINT_FILE) for row in self.read_statuses() if row.get("status") == "interrupted"
        )
        return {path: path.stat().st_size for path in paths if path.exists()}

    def mark_running_jobs(self, status: str, error: str = "") -> None:
        """Set the status of the jobs whose workers have terminated without reporting one."""
        for index, row in enumerate(self.read_statuses()):
            if row.get("status") == "running":
                self._write_status(index, status=status, error=error)

    def write_results(self) -> list[Row]:
        statuses = iter(self.read_statuses())
        rows = [_build_result_row(job, next(statuses) if job.status == "pending" else {}) for job in self.jobs]
        write_csv(self.output_directory / "results.csv", rows)
        return rows

    def _write_status(self, index: int, /, **entries: object) -> None:
        write_json(self.status_directory / f"{index}.json", self._read_status(index) | entries)

    def _read_status(self, index: int) -> Row:
        return read_json(path, {"status": str}) if (path := self.status_directory / f"{index}.json").exists() else {}


def get_error_status(error: RunnerError) -> str:
    return "skipped" if isinstance(error, IncompatibleError) else "failed"


def _run_or_resume(job: Job, run_directory: Path, is_parallel: bool, attachments: dict[str, str]) -> Record:
    from pinn_runner.runs import experiment  # imports torch, which only workers need

    assert job.config is not None
    progress: experiment.Progress = "lines" if is_parallel else True
    if job.output_directory and job.output_directory.name != compute_store_name(job.config):
        raise InputError("the code or data changed while this job was queued; repeat the command")
    # If two commands need the same run, the second blocks here and then reuses it.
    with lock_directory(run_directory, blocking=True):
        if (record := Record(run_directory)).status:
            if differences := stored.describe_differences(stored.load_config(record), job.config):
                raise InputError(f"{run_directory} holds another run, in which {differences}")
            # A failure such as a full disk leaves a valid checkpoint. Only changed data or code invalidate it.
            is_same_source = record.info.get("source_hash") == stored.compute_source_hash(job.config)
            if record.status != "failed" and not is_same_source:  # resuming would import from where the run says
                raise InputError(f"your source has changed since {run_directory} began: use another hydra.sweep.dir")
            is_same_data = record.info["data_hash"] == stored.compute_data_hash(job.config)
            if record.status != "failed" or (is_same_data and is_same_source):
                paths = resolve.resolve_data_paths(job.config)
                return experiment.resume_experiment(
                    run_directory, progress, paths, job.config.logger, job.config.code_directories
                )
            stored.delete_run(record)
        return experiment.run_experiment(job.config, run_directory, progress, attachments)


def _build_result_row(job: Job, status: Row) -> Row:
    row = job.labels | dict.fromkeys(("equation", "model", "recipe", "noise", "seed"))
    if config := job.config:
        row |= {"equation": config.equation.name, "model": config.model.name, "recipe": config.recipe.name}
        row |= {"noise": config.noise.level, "seed": config.seed}
    else:
        row["noise"] = job.labels.get("noise.level", to_noise_level(str(job.labels.get("noise", ""))))
    row |= {"status": job.status, "error": job.error, "folder": job.output_directory} | status
    if job.unused_keys:
        row["unused_keys"] = " ".join(job.unused_keys)
    if job.status == "finished" and job.output_directory:
        row |= Record(job.output_directory).metrics
    # `noise` is a number, as in metrics.csv, even if it was swept by name.
    return row | {key: value for key, value in job.labels.items() if key != "noise"}


def report_outcome(jobs: list[Job], rows: list[Row], output_directory: Path) -> None:
    """Print the jobs that have no result, and raise `RunnerError` unless all of those were skipped."""
    for job, row in zip(jobs, rows, strict=True):
        if row["status"] != "finished":
            print(f"{row['status']}: {job.name}: {row['error']}", file=sys.stderr)
    for key, count in Counter(key for job in jobs for key in job.unused_keys).items():
        print_message(f"{key} has no effect in {count} of {len(jobs)} jobs, which ran without it")
    counts = Counter(row["status"] for row in rows)
    print_message(f"{counts['finished']} of {len(rows)} runs finished: {output_directory / 'results.csv'}")
    if failed_count := len(rows) - counts["finished"] - counts["skipped"]:
        raise RunnerError(f"{failed_count} of {len(rows)} runs failed")
