"""Starts or resumes a single run."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.utils import run_job
from omegaconf import DictConfig

from pinn_runner.cli import compose, internals
from pinn_runner.config.dotted import DEFAULT_SETTINGS, flatten_settings, is_within, replace_settings
from pinn_runner.config.schema import Config
from pinn_runner.errors import InputError, RunnerError
from pinn_runner.reporting.summary import format_summary
from pinn_runner.reporting.terminal import print_message
from pinn_runner.runs import stored
from pinn_runner.runs.resolve import resolve_config, resolve_data_paths
from pinn_runner.storage.ownership import lock_directory
from pinn_runner.storage.records import Record


def start_run(composer: compose.Composer, composed: DictConfig) -> None:
    config = resolve_config(compose.to_config(composed))
    with compose.convert_hydra_errors():
        output_directory = Path(composed.hydra.run.dir).absolute()
    stored.check_no_existing_run(output_directory)
    output_subdir = compose.disable_hydra_output(composed)

    def run_task(settings: DictConfig) -> Record | RunnerError:
        from pinn_runner.runs import experiment  # imports torch, which an invalid config must not wait for

        try:
            attachments = compose.render_hydra_files(settings, output_subdir)
            return experiment.run_experiment(config, output_directory, attachments=attachments)
        except RunnerError as error:
            return error  # for a raised exception, Hydra would print an additional message

    context = internals.create_context(composer.loader, composed)
    with lock_directory(output_directory), _add_resume_hint(output_directory):
        context.callbacks.on_run_start(config=composed, config_name=composer.config_name)
        job = run_job(run_task, composed, "hydra.run.dir", None, context)
        context.callbacks.on_run_end(config=composed, config_name=composer.config_name, job_return=job)
    if isinstance(job.return_value, RunnerError):
        raise job.return_value
    print_message(format_summary(job.return_value))


def resume_run(output_directory: Path, config: Config, is_trusted: bool = False) -> None:
    """The specified keys of `config` must agree with the stored config, except for `logger` and data paths."""
    keys = (config.specified_keys or frozenset()) - {"resume"}
    new_paths = {key: path for key, path in resolve_data_paths(config).items() if key in keys}
    stored_config = stored.load_config(Record(output_directory), new_paths)
    # A group such as `noise=1pct` specifies its name or level, and the keys that it changes from their defaults.
    specified = {
        key: value
        for key, value in flatten_settings(config).items()
        if key in keys
        or (is_within(key, *keys) and (value != DEFAULT_SETTINGS.get(key) or key.endswith((".name", ".level"))))
    }
    requested = replace_settings(stored_config, specified)
    if differences := stored.describe_differences(stored_config, requested):
        raise InputError(f"cannot resume {output_directory} with other settings: in that run {differences}")

    # Another logger must not inherit `use_environment` from the stored one.
    logger = config.logger if keys & {"logger", "logger.name"} else requested.logger

    from pinn_runner.runs import experiment  # imports torch

    directories = config.code_directories if is_trusted else None
    with _add_resume_hint(output_directory):
        print_message(
            format_summary(experiment.resume_experiment(output_directory, True, new_paths, logger, directories))
        )


@contextmanager
def _add_resume_hint(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        hint = f"Continue with {shlex.quote(f'resume={output_directory}')}"
        raise KeyboardInterrupt(hint if (output_directory / "run.json").exists() else "") from None
