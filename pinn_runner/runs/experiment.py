"""The life cycle of a run: lock its directory, build the problem, train, score and save."""

import platform
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import torch

from pinn_runner import __version__
from pinn_runner.config.schema import Config, LoggerConfig
from pinn_runner.config.targets import require_no_user_targets
from pinn_runner.data.readers import list_data_files
from pinn_runner.equations.config_parser import POTENTIAL_NAME
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import AXES
from pinn_runner.optimizers.trainer import Trainer
from pinn_runner.reporting.terminal import print_message
from pinn_runner.runs import devices, stored
from pinn_runner.runs.case import Case, build_case
from pinn_runner.runs.checks import get_potential_file
from pinn_runner.runs.monitoring.display import Progress, show_progress
from pinn_runner.runs.monitoring.loggers import check_logger, list_logger_files
from pinn_runner.runs.monitoring.monitor import Monitor
from pinn_runner.runs.results import save_results
from pinn_runner.runs.training import find_untriggered_switches, solve_problem
from pinn_runner.storage.checkpoint import load_checkpoint, save_checkpoint
from pinn_runner.storage.ownership import check_no_overwrite, lock_directory
from pinn_runner.storage.records import CHECKPOINT_FILE, FORMAT, HISTORY_FILE, Record, Row, write_json, write_text

RESTART_NOTE = "the recipe has changed since this run was interrupted, so it started again from its stored config"


def run_experiment(
    config: Config, output_directory: Path, progress: Progress = True, attachments: Mapping[str, str] | None = None
) -> Record:
    """Run a resolved config. `attachments` maps the names of additional output files to their text."""
    attachments = attachments or {}
    with lock_directory(output_directory):
        stored.check_no_existing_run(output_directory)
        files = [*stored.STATE_FILES, *attachments]
        check_no_overwrite(output_directory, [*files, *stored.list_result_files(config)])
        case = build_case(config)
        device = devices.select_device(case.config, len(case.problem.dataset))
        inverse_problem = "potential" if case.problem.functions else "wavefield"
        info = {
            "format": FORMAT,
            "status": "running",
            "problem": inverse_problem if config.task == "inverse" else config.task,
            "config": asdict(case.config),
            "data_hash": stored.compute_data_hash(config),
            "versions": _get_versions(),
            "hardware": devices.describe_hardware(device, config.device.threads or torch.get_num_threads()),
            "files": files,
        }
        if source_hash := stored.compute_source_hash(config):
            info |= {"source_hash": source_hash, "code_directories": config.code_directories}
        return _train_and_save(case, device, output_directory, info, None, progress, attachments)


def resume_experiment(
    output_directory: Path,
    progress: Progress = True,
    new_paths: stored.DataPaths | None = None,
    logger: LoggerConfig | None = None,
    code_directories: Sequence[str] | None = None,
) -> Record:
    """Continue a run from its last checkpoint. `new_paths` locates data files that have moved.

    `logger` replaces the stored one. The code that the run names is imported only if `code_directories` is given,
    which may also locate it.
    """
    # A finished run is only read, and its directory may be read-only.
    with nullcontext() if Record(output_directory).info["status"] == "finished" else lock_directory(output_directory):
        record = Record(output_directory)  # read again: another process may have held the lock until now
        config = stored.load_config(record, new_paths)
        checkpoint = _load_verified_checkpoint(record, config)
        config.code_directories = stored.find_trusted_directories(record, code_directories)
        if record.status == "finished":
            return record
        config.logger = logger or config.logger
        check_logger(config.logger)
        if code_directories is None:
            require_no_user_targets(asdict(config))
        info: Row = record.info | {"config": asdict(config), "files": stored.list_owned_files(record)}
        check_no_overwrite(output_directory, stored.list_result_files(config), info["files"])
        owned_paths = {(output_directory / name).resolve() for name in info["files"]}
        if conflicts := [path for path in list_data_files(config.data) if path.resolve() in owned_paths]:
            raise InputError(f"the run would overwrite its data file {conflicts[0]}: move that elsewhere")
        stored.delete_temporary_files(record)
        case = build_case(config)
        if checkpoint and not _is_checkpoint_compatible(checkpoint, case):
            checkpoint = {}
            info |= {"notes": [RESTART_NOTE], "versions": _get_versions()}
        # The rounding depends on the device, as it does on the thread count.
        is_cpu_run = info["hardware"]["device"] == "cpu"
        device = devices.CPU if is_cpu_run else devices.select_device(case.config, len(case.problem.dataset))
        info["hardware"] = info["hardware"] | {"device": devices.get_device_name(device)}
        return _train_and_save(case, device, output_directory, info, checkpoint.get("training"), progress, {})


def _load_verified_checkpoint(record: Record, config: Config) -> Row:
    """The checkpoint, or {} if there is none yet. Raises `InputError` if the config or the data have changed."""
    path = record.output_directory / CHECKPOINT_FILE
    checkpoint = load_checkpoint(record.output_directory) if path.exists() else {}
    if checkpoint and stored.describe_differences(config, stored.parse_stored_config(checkpoint["config"], path)):
        raise InputError(f"the config in {path.with_name('run.json')} has changed since the checkpoint was written")
    try:
        data_hash = stored.compute_data_hash(config)
    except (OSError, InputError) as error:
        raise InputError(f"the run's data cannot be read ({error}); if they have moved, add data.path=NEW") from error
    if data_hash != record.info["data_hash"]:
        potential_file = get_potential_file(config)
        sources = [config.data.path] if config.data.path else filter(None, [potential_file, config.equation.state])
        raise InputError(f"the data in {' or '.join(map(str, sources))} have changed since the run began")
    return checkpoint


def _is_checkpoint_compatible(checkpoint: Row, case: Case) -> bool:
    """`recipe=paper` is fixed. Under `recipe=fast`, other code may give another meaning to a stage of the same name."""
    if case.config.recipe.name != "paper":
        return checkpoint.get("revision") == stored.compute_code_hash()
    axes = list(case.problem.dataset.axes)
    return "revision" in checkpoint or axes == sorted(axes, key=AXES.index)  # code without `revision` sorted the axes


def _train_and_save(
    case: Case,
    device: torch.device,
    output_directory: Path,
    info: Row,
    trainer_state: Row | None,
    progress: Progress,
    attachments: Mapping[str, str],
) -> Record:
    def write_status(status: str, **entries: object) -> None:
        stages = [{"name": s.name, "epochs": s.epochs, "stopped": s.stop_reason} for s in trainer.stages]
        write_json(output_directory / "run.json", info | {"status": status, "error": None, "stages": stages, **entries})

    def write_checkpoint(training: Row, **entries: object) -> None:
        content = {"config": info["config"], "revision": revision, "training": training, **entries}
        save_checkpoint(output_directory, content)

    config, revision = case.config, stored.compute_code_hash()
    info = {"id": uuid.uuid4().hex} | info | {"domain": case.problem.domain, "units": case.problem.dataset.units}
    _add_owned_files(output_directory, info, [HISTORY_FILE, *list_logger_files(config.logger)])
    if case.description:
        print_message(case.description)
    previous_thread_count = torch.get_num_threads()
    # The rounding of a parallel sum depends on the thread count, so a resumed run uses its original count.
    torch.set_num_threads(info["hardware"]["threads"])
    trainer = Trainer(write_checkpoint, trainer_state, config.recipe.checkpoint_every)
    monitor = Monitor(trainer, case, output_directory, info["id"])
    try:
        write_status("running")
        for name, text in attachments.items():
            write_text(output_directory / name, text)
        monitor.start()
        with show_progress(trainer, monitor.latest_errors, progress, output_directory.name):
            solution = solve_problem(case.problem, config, trainer, device)
        # Checked again, because the user may have added a file during training.
        _add_owned_files(output_directory, info, stored.list_result_files(config))
        write_status("running")
        monitor.finish(save_results(output_directory, case, solution, trainer))
        band = None
        if solution.uncertainty and (uncertainty := solution.uncertainty.functions.get(POTENTIAL_NAME)):
            # In two dimensions the factor is most of the checkpoint, and float32 suffices for a standard error.
            band = replace(uncertainty, covariance_factor=uncertainty.covariance_factor.astype("float32")).to_state()
        write_checkpoint(trainer.state_dict(), model=solution.model.to_state(), band=band)
        if config.figures:
            from pinn_runner.reporting.figures import draw_run  # imports matplotlib

            draw_run(Record(output_directory))
        notes = [RESTART_NOTE, *solution.notes] if RESTART_NOTE in info.get("notes", []) else solution.notes
        notes = [*notes, *case.notes]
        warnings = [*solution.warnings, *find_untriggered_switches(config, trainer)]
        write_status("finished", chosen=solution.selected_settings, warnings=warnings, notes=notes + monitor.notes)
    except Exception as error:
        write_status("failed", error=str(error) or None)
        monitor.abort("failed")
        raise
    except BaseException:  # KeyboardInterrupt, or SystemExit from a scheduler's signal handler
        write_status("interrupted")
        monitor.abort("interrupted")
        raise
    finally:
        torch.set_num_threads(previous_thread_count)
    return Record(output_directory)


def _add_owned_files(output_directory: Path, info: Row, names: list[str]) -> None:
    check_no_overwrite(output_directory, names, info["files"])
    info["files"] = list(dict.fromkeys([*info["files"], *names]))


def _get_versions() -> dict[str, str]:
    versions = {"pinn_runner": __version__, "revision": stored.compute_code_hash(), "python": platform.python_version()}
    return versions | {name: version(name) for name in ("torch", "numpy", "scipy", "sympy")}
