"""`--multirun`: every combination of the listed values, or a search among them."""

import itertools
import math
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from pinn_runner.cli.compose import MAX_JOBS, Composer, convert_hydra_errors, to_config
from pinn_runner.cli.jobs import Job, get_error_status, report_outcome
from pinn_runner.cli.launch import JobRunner
from pinn_runner.cli.manuscript import ManuscriptOptions, write_manuscript
from pinn_runner.cli.overrides import (
    get_key,
    is_hydra_override,
    keep_last_per_key,
    normalize_override,
    omit_keys,
    omit_logger,
    parse_value,
    suggest_name,
    to_labels,
)
from pinn_runner.cli.search import Search, has_interval, to_endpoints
from pinn_runner.config.dotted import DEFAULT_SETTINGS, flatten_settings, replace_settings
from pinn_runner.config.schema import Config
from pinn_runner.errors import InputError, UnusedKeyError
from pinn_runner.reporting import ranking, seeds
from pinn_runner.reporting.terminal import print_message
from pinn_runner.runs.resolve import resolve_config
from pinn_runner.storage.ownership import list_figure_files, lock_directory, register_files
from pinn_runner.storage.records import Record, Row, read_json


def run_sweep(composer: Composer, all_overrides: list[str], objective: str | None) -> None:
    options, all_overrides = ManuscriptOptions.parse_overrides(all_overrides, objective)
    runner, overrides = _parse_sweep(composer, all_overrides)
    sweep = Sweep(composer, [to_endpoints(composer, o) for o in overrides] if runner.is_search else overrides)
    jobs, directory, has_figures = sweep.create_jobs(), runner.output_directory, runner.composed.figures
    search = Search(runner, overrides, objective, sweep.plan_job) if runner.is_search else None
    keys, has_seeds = [key for key in jobs[0].labels if key != "seed"], "seed" in jobs[0].labels
    has_effects = has_seeds and keys and not search
    tables = {"results.csv": True, "summary.csv": has_seeds, "effects.csv": has_effects, "ranking.csv": objective}
    tables |= {"table.tex": not search, "table.md": not search, "figures.tex": has_figures}
    figures = {"figures/comparison": has_seeds, "figures/objective": objective}
    figures |= {"figures/convergence": not search, "figures/overlay": not search}
    figures = figures if has_figures else {}
    files = [*filter(tables.get, tables), *list_figure_files(*filter(figures.get, figures))]
    hint = f"repeat the command with {shlex.quote(f'hydra.sweep.dir={directory}')}"
    with lock_directory(directory, "sweep.json"):
        register_files(directory / "sweep.json", _load_manifest(directory, overrides, runner.is_search), files)
        if search:
            jobs, keys = search.create_jobs(), ["trial", *keys]
        try:
            on_job_end = partial(_warn_if_metric_missing, objective)
            rows = runner.run_jobs(
                jobs, on_job_end, (search or sweep).plan_job, search is not None and search.is_adaptive
            )
            if has_seeds:
                print_message(seeds.write_summary(rows, keys, directory))
            if has_effects:
                print_message(seeds.write_effects(rows, keys, directory, objective))
            if objective:
                print_message(ranking.write_ranking(rows, keys or ["seed"], objective, directory, has_figures))
            write_manuscript(jobs, rows, keys, overrides, options, directory, files)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"results.csv is written. To continue, {hint}") from None
        except ranking.UnknownMetricError as error:
            names = suggest_name(error.name, error.metrics) or f" They have {', '.join(error.metrics)}."
            message = f"no finished run has a metric '{error.name}'.{names} The runs are kept: change it and {hint}"
            raise InputError(message) from None
    report_outcome(jobs, rows, directory)


def _warn_if_metric_missing(objective: str | None, run_directory: Path) -> None:
    """A run's metrics are known only when it ends, and may differ between the runs of a sweep."""
    with suppress(InputError):  # the job failed, and has reported that
        if objective and objective not in (metrics := Record(run_directory).metrics):
            print_message(f"  {'WARNING':20}this run has no metric '{objective}'.{suggest_name(objective, metrics)}")


def _parse_sweep(composer: Composer, all_overrides: list[str]) -> tuple[JobRunner, list[str]]:
    """The runner, and the jobs' overrides including those in `hydra.sweeper.params`."""
    overrides = [override for override in all_overrides if not is_hydra_override(override)]
    implied = ["hydra/sweeper=optuna"] if has_interval(composer, overrides) else []
    first_job = [composer.expand_override(to_endpoints(composer, o) if implied else o)[0] for o in overrides]
    runner = JobRunner(composer, composer.compose([*first_job, *implied, *filter(is_hydra_override, all_overrides)]))
    params = (f"{key}={values}" for key, values in (runner.composed.hydra.sweeper.params or {}).items())
    overrides = keep_last_per_key([*(normalize_override(param, is_sweep=True) for param in params), *overrides])
    if has_interval(composer, overrides) and not runner.is_search:
        raise InputError("interval() is a range to search, which takes hydra/sweeper=optuna")
    return runner, overrides


def _load_manifest(directory: Path, overrides: list[str], is_search: bool) -> Row:
    """The content of sweep.json. Only the sweep that wrote it may continue in `directory`."""
    if not (directory / "sweep.json").exists():
        return {"overrides": overrides, "files": []} | ({"trials": []} if is_search else {})
    manifest = read_json(directory / "sweep.json", {"overrides": [str]})
    if omit_logger(manifest["overrides"]) != omit_logger(overrides) or ("trials" in manifest) != is_search:
        raise InputError(f"{directory} holds another sweep ({' '.join(manifest['overrides'])}): change hydra.sweep.dir")
    # A sweep.json without `files` is from a release whose sweeps owned these names.
    return {"files": ["results.csv", "summary.csv", *list_figure_files("figures/comparison")]} | manifest


class Sweep:
    """The Cartesian product of the overrides' values, and each job's config.

    Hydra takes 0.1 s to compose a config, so jobs that differ only in scalar values update one composed config.
    A misspelled key or option is rejected by the constructor. An invalid value fails only the jobs that have it.
    A key that has an effect in some job is omitted from the jobs in which it has none.
    """

    def __init__(self, composer: Composer, overrides: list[str]) -> None:
        self._composer = composer
        self._choices = list(map(composer.expand_override, overrides))
        if (job_count := math.prod(map(len, self._choices))) > MAX_JOBS:
            raise InputError(f"this sweep has {job_count:,} jobs, and the limit is {MAX_JOBS:,}: split it into several")
        swept = [override for choices in self._choices if len(choices) > 1 for override in choices]
        self._labels = {override: to_labels([override]).popitem() for override in swept}
        values = {o: parse_value(o) for o in swept if not o.startswith("~") and not composer.list_options(get_key(o))}
        self._scalars = {override: value for override, value in values.items() if not isinstance(value, list | dict)}
        self._composed_configs: dict[tuple[str, ...], DictConfig] = {}
        self._rejected_jobs: dict[tuple[str, ...], Job] = {}  # by the overrides other than `seed`
        self._has_effect: dict[tuple[str, str], bool] = {}  # by key and value
        first = [choices[0] for choices in self._choices]
        for index, choices in enumerate(self._choices):
            for override in choices:
                composed = self._compose([*first[:index], override, *first[index + 1 :]])
                if override not in self._scalars or override == first[index]:
                    to_config(composed)

    def create_jobs(self) -> list[Job]:
        """All jobs, planned up to the first that can run. Raises `InputError` if there is none."""
        jobs = [
            Job(list(overrides), self._rename_columns(dict(self._labels[o] for o in overrides if o in self._labels)))
            for overrides in itertools.product(*self._choices)
        ]
        for index, job in enumerate(jobs):
            jobs[index] = self.plan_job(job)
            if jobs[index].status == "pending":
                return jobs
            if index == 50:  # planning these has taken a second or two
                print_message(f"None of the first {index} jobs can run ({jobs[0].error}); checking all {len(jobs)}")
        raise InputError("\n".join(dict.fromkeys(job.error for job in jobs)))

    def _rename_columns(self, labels: Row) -> Row:
        """If `auto` is among the swept models, the column `model` is reserved for the model that ran."""
        has_auto = "model=auto" in self._labels
        return {"model_asked" if has_auto and key == "model" else key: value for key, value in labels.items()}

    def plan_job(self, job: Job) -> Job:
        """`job` with its resolved config, or with the error that prevents it from running."""
        job = replace(job, labels=self._rename_columns(job.labels))
        if rejected := self._rejected_jobs.get(cache_key := tuple(omit_keys(job.overrides, ["seed"]))):
            return replace(rejected, overrides=job.overrides, labels=job.labels)
        try:
            job = replace(job, config=(config := self._create_config(job.overrides)))
            resolved, unused = self._resolve_without_unused_keys(job.overrides, config)
            for key, cause in unused.items():
                if not self._has_effect_in_any_job(key, flatten_settings(config)[key], job.overrides):
                    raise cause
            return replace(job, overrides=omit_keys(job.overrides, unused), config=resolved, unused_keys=tuple(unused))
        except InputError as error:
            job = replace(job, status=get_error_status(error), error=str(error))
        if "seed" not in job.error:  # any other error is the same for all seeds
            self._rejected_jobs[cache_key] = job
        return job

    def _resolve_without_unused_keys(
        self, overrides: list[str], config: Config
    ) -> tuple[Config, dict[str, InputError]]:
        """The resolved config, and for each key that had to be omitted the error that it caused."""
        unused: dict[str, InputError] = {}
        while True:
            try:
                resolved = resolve_config(config)
                break
            except UnusedKeyError as error:
                if error.key in unused:
                    raise
                unused[error.key] = error
                config = self._create_config(overrides, unused)
        # With model=auto an error names a key that the first candidate lacks, and another candidate may take it.
        for key in list(unused)[:-1]:
            with suppress(InputError):
                resolved = resolve_config(self._create_config(overrides, unused.keys() - {key}))
                del unused[key]
        return resolved, unused

    def _has_effect_in_any_job(self, key: str, value: object, overrides: list[str]) -> bool:
        if (cache_key := (key, repr(value))) not in self._has_effect:
            # `key` keeps this job's value, which a search may have sampled. No effect depends on the seed.
            fixed = [override for override in overrides if get_key(override) in (key, "seed")]
            varied = [choices for choices in self._choices if get_key(choices[0]) not in (key, "seed")]
            candidates = ([*others, *fixed] for others in itertools.product(*varied))
            self._has_effect[cache_key] = any(self._uses_value(key, value, candidate) for candidate in candidates)
        return self._has_effect[cache_key]

    def _uses_value(self, key: str, value: object, overrides: list[str]) -> bool:
        with suppress(InputError):
            has_value = flatten_settings(config := self._create_config(overrides)).get(key) == value
            return has_value and key not in self._resolve_without_unused_keys(overrides, config)[1]
        return False

    def _create_config(self, overrides: list[str], omitted_keys: Collection[str] = ()) -> Config:
        config = to_config(self._compose(omit_keys(overrides, omitted_keys)))
        # These are set by a config file, or by an override of their whole section.
        indirect_keys = (flatten_settings(config).keys() & omitted_keys) - set(map(get_key, overrides))
        return replace_settings(config, {key: DEFAULT_SETTINGS.get(key) for key in indirect_keys})

    def _compose(self, overrides: list[str]) -> DictConfig:
        cache_key = tuple(get_key(override) if override in self._scalars else override for override in overrides)
        if cache_key not in self._composed_configs:
            self._composed_configs[cache_key] = self._composer.compose(overrides)
        with convert_hydra_errors():
            for override in filter(self._scalars.__contains__, overrides):
                key = override.partition("=")[0].lstrip("+")  # with its names still escaped, as in the config
                OmegaConf.update(self._composed_configs[cache_key], key, self._scalars[override])
        return self._composed_configs[cache_key]
