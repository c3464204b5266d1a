"""TensorBoard, MLflow and W&B. Each library is imported on first use, with its telemetry disabled.

A config holds no address, so a run from someone else can direct data only to the user's own tracking server.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, NamedTuple

from pinn_runner.config.dotted import flatten_settings
from pinn_runner.config.schema import Config, LoggerConfig
from pinn_runner.errors import InputError

Rows = Mapping[int, Mapping[str, float]]  # by epoch

_FINAL_PREFIX = "final/"
_MLFLOW_FILE, _MLFLOW_URI_VARIABLE = "mlflow.db", "MLFLOW_TRACKING_URI"


class RunIdentity(NamedTuple):
    directory: Path
    id: str  # the same after resuming

    @property
    def name(self) -> str:
        """With the parent directory, because a sweep's runs are named by number."""
        return "/".join(self.directory.resolve().parts[-2:])


class Logger(ABC):
    modules: ClassVar[tuple[str, ...]]  # which the extra of the logger's name installs
    last_epoch = 0  # rows up to this are kept from before resuming, and are not logged again

    @abstractmethod
    def __init__(self, config: Config, identity: RunIdentity) -> None:
        """Create or continue the run, and log its config."""

    @abstractmethod
    def log_rows(self, rows: Rows) -> None: ...

    @abstractmethod
    def close(self, status: str, metrics: Mapping[str, float]) -> None:
        """`status` is that of run.json. Only a finished run has `metrics`."""


def _list_settings(config: Config) -> dict[str, object]:
    return {key: value for key, value in flatten_settings(config).items() if value is not None}


class TensorBoardLogger(Logger):
    modules = ("tensorboard",)

    def __init__(self, config: Config, identity: RunIdentity) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # `purge_step` hides the events from before resuming, which may go beyond the checkpoint.
        self._writer = SummaryWriter(str(identity.directory.resolve() / "tensorboard"), purge_step=0)
        self._settings = _list_settings(config)
        self._writer.add_text("config", "\n".join(f"    {key}={value}" for key, value in self._settings.items()), 0)

    def log_rows(self, rows: Rows) -> None:
        for epoch, row in rows.items():
            for name, value in row.items():
                self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def close(self, status: str, metrics: Mapping[str, float]) -> None:
        from torch.utils.tensorboard.summary import hparams

        final = {_FINAL_PREFIX + name: value for name, value in metrics.items()}
        if final and self._writer.file_writer:  # `add_hparams` would start a second run
            settings = {key: str(value) if isinstance(value, list) else value for key, value in self._settings.items()}
            for summary in hparams(settings, final):
                self._writer.file_writer.add_summary(summary)
        self.log_rows({0: final})
        self._writer.close()


class MLflowLogger(Logger):
    modules = ("mlflow", "sqlalchemy", "alembic")
    _STATUSES: ClassVar = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}

    def __init__(self, config: Config, identity: RunIdentity) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
        # MLflow never closes a pooled connection, so a sweep would keep every run's database open.
        os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        local_uri = f"sqlite:///{identity.directory.resolve() / _MLFLOW_FILE}"
        uri = os.environ[_MLFLOW_URI_VARIABLE] if config.logger.use_environment else local_uri
        self._client = client = MlflowClient(uri, uri)
        experiment_id = self._get_experiment_id(config.logger.project)
        if runs := client.search_runs([experiment_id], f"tags.run_id = '{identity.id}'"):
            self._run_id = runs[0].info.run_id
            self.last_epoch = max((m.step for m in client.get_metric_history(self._run_id, "seconds")), default=0)
            client.update_run(self._run_id, "RUNNING")
        else:
            run = client.create_run(experiment_id, tags={"run_id": identity.id}, run_name=identity.name)
            self._run_id = run.info.run_id
            client.log_batch(self._run_id, params=[Param(k, str(v)) for k, v in _list_settings(config).items()])

    def _get_experiment_id(self, name: str) -> str:
        from mlflow import MlflowException

        try:
            return self._client.create_experiment(name)
        except MlflowException:  # looking it up first would race with a parallel job
            if experiment := self._client.get_experiment_by_name(name):
                return experiment.experiment_id
            raise

    def log_rows(self, rows: Rows) -> None:
        from mlflow.entities import Metric

        timestamp = int(1000 * time.time())
        metrics = [Metric(name, value, timestamp, epoch) for epoch, row in rows.items() for name, value in row.items()]
        self._client.log_batch(self._run_id, metrics)

    def close(self, status: str, metrics: Mapping[str, float]) -> None:
        self.log_rows({0: {_FINAL_PREFIX + name: value for name, value in metrics.items()}})
        self._client.set_terminated(self._run_id, self._STATUSES[status])


class WandbLogger(Logger):
    modules = ("wandb",)

    def __init__(self, config: Config, identity: RunIdentity) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        is_local = not config.logger.use_environment
        # Only the config, the history and the metrics are logged: no console, code or description of the machine.
        settings = wandb.Settings(console="off", save_code=False, disable_git=True, symlink=False, silent=is_local)
        settings.x_disable_meta = settings.x_disable_stats = settings.x_disable_machine_info = True
        self._run = wandb.init(
            project=config.logger.project,
            dir=identity.directory.resolve(),
            id=identity.id,
            name=identity.name,
            config=asdict(config),
            mode="offline" if is_local else None,
            resume=None if is_local else "allow",
            reinit="create_new",
            settings=settings,
        )
        self.last_epoch = max(self._run.step - 1, 0)

    def log_rows(self, rows: Rows) -> None:
        for epoch, row in rows.items():
            self._run.log(dict(row), step=epoch, commit=True)

    def close(self, status: str, metrics: Mapping[str, float]) -> None:
        self._run.summary.update({_FINAL_PREFIX + name: value for name, value in metrics.items()})
        self._run.finish(exit_code=0 if status == "finished" else 1)


LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoardLogger, "mlflow": MLflowLogger, "wandb": WandbLogger}


def check_logger(logger: LoggerConfig) -> None:
    """Raise `InputError` unless the logger can start."""
    if logger.name == "none":
        return
    if logger.name not in LOGGERS:
        raise InputError(f"logger.name must be one of none, {', '.join(LOGGERS)}, not {logger.name!r}")
    if missing := [module for module in LOGGERS[logger.name].modules if not find_spec(module)]:
        raise InputError(
            f"logger={logger.name} needs {', '.join(missing)}: install the extra with "
            f"pip install '.[{logger.name}]' in the checkout, or set logger=none"
        )
    if logger.name == "mlflow" and logger.use_environment and not os.environ.get(_MLFLOW_URI_VARIABLE):
        raise InputError(f"logger.use_environment=true needs the environment variable {_MLFLOW_URI_VARIABLE}")


def list_logger_files(logger: LoggerConfig) -> list[str]:
    """The files that the run must own. The other loggers only add files with unique names."""
    return [_MLFLOW_FILE] if logger.name == "mlflow" and not logger.use_environment else []
