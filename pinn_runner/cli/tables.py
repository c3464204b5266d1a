"""`table=`: plans the runs that the tables need, trains those that are not in the run store, and writes the tables."""

import math
import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf

from pinn_runner.cli.compose import Composer, convert_hydra_errors, to_config
from pinn_runner.cli.jobs import Job, compute_store_name, report_outcome
from pinn_runner.cli.launch import JobRunner
from pinn_runner.cli.manuscript import format_for_caption
from pinn_runner.cli.overrides import (
    get_key,
    get_text,
    is_hydra_override,
    keep_last_per_key,
    normalize_override,
    omit_keys,
    omit_logger,
    to_labels,
)
from pinn_runner.config.dotted import is_within
from pinn_runner.config.schema import Config
from pinn_runner.errors import InputError
from pinn_runner.inference.solver_spec import Settings
from pinn_runner.reporting.table_files import write_table
from pinn_runner.reporting.tables import Table, TableDefinition
from pinn_runner.reporting.terminal import print_message
from pinn_runner.reporting.variants import Variant
from pinn_runner.runs import models, stored
from pinn_runner.runs.resolve import build_task, resolve_config
from pinn_runner.storage.ownership import lock_directory, register_files
from pinn_runner.storage.records import Record, read_json

STORE_DIRECTORY = Path("outputs", "store")


def run_tables(composer: Composer, overrides: list[str], command: str) -> None:
    choices = {get_key(o): composer.expand_override(o) for o in overrides if not is_hydra_override(o)}
    names = list(map(get_text, choices.pop("table")))
    recipes, seeds = choices.pop("recipe", [""]), choices.pop("seed", [])
    if swept := [key for key, values in choices.items() if len(values) > 1]:
        raise InputError(f"table= takes several values only for table, recipe and seed, not for {swept[0]}")
    statistic = get_text(choices.pop("statistic")[0]) if "statistic" in choices else None
    user_overrides = [values[0] for values in choices.values()]
    # The runs are in the run store, so Hydra needs no directory for each job.
    hydra_overrides = [*filter(is_hydra_override, overrides), "hydra.sweep.subdir=''", "hydra.output_subdir=null"]
    runner = JobRunner(composer, composer.compose([*user_overrides, *hydra_overrides]))

    planner = TablePlanner(composer, omit_keys(user_overrides, ["figures"]), seeds)
    definitions = _load_definitions(composer, names)
    if statistic:
        definitions = {name: replace(definition, statistic=statistic) for name, definition in definitions.items()}
    tables = [planner.plan_table(name, definitions[name], recipe) for recipe in recipes for name in definitions]
    if unused := [get_key(override) for override in planner.user_overrides if override not in planner.used_overrides]:
        raise InputError(f"{unused[0]} cannot be set here: the rows of {', '.join(names)} set it themselves")
    jobs, directory = list(planner.jobs.values()), runner.output_directory
    with lock_directory(directory, "tables.json"):
        # A table may overwrite an earlier table, whose runs remain in the run store, and nothing else.
        manifest = read_json(path, {"files": [str]}) if (path := directory / "tables.json").exists() else {"files": []}
        register_files(path, manifest, ["results.csv", *(f"tables/{n}" for table in tables for n in table.file_names)])
        print_message(_format_plan(tables, jobs, runner))
        write_complete_tables = partial(_write_complete_tables, tables, directory / "tables", command)
        write_complete_tables()
        try:
            rows = runner.run_jobs(jobs, on_job_end=write_complete_tables)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Repeat the command to continue where it stopped.") from None
        written = write_complete_tables()
        for table in tables:
            if table.definition.allow_failures and table.stem not in {other.stem for other in written}:
                written += _write_incomplete_table(table, directory / "tables", command)
        for table in written:
            if runner.composed.figures and table.definition.figures:
                _copy_figures(table, directory / "tables")
    print_message(f"{len(written)} of {len(tables)} tables written: {directory / 'tables'}")
    if missing := [table.stem for table in tables if table.stem not in {other.stem for other in written}]:
        print_message(f"Not written, because runs are missing: {', '.join(missing)}")
    report_outcome(jobs, rows, directory)


def _load_definitions(composer: Composer, names: list[str]) -> dict[str, TableDefinition]:
    definitions: dict[str, TableDefinition] = {}
    for name in names:
        if "tables" in (content := composer.read_option("table", name)):
            definitions |= _load_definitions(composer, content["tables"])
        else:
            with convert_hydra_errors(f"table {name}: "):
                definitions[name] = cast(
                    TableDefinition, OmegaConf.to_object(OmegaConf.merge(TableDefinition, content))
                )
    return definitions


class TablePlanner:
    """Builds the configs and jobs of tables. A row's overrides take precedence over the user's, then the table's."""

    def __init__(self, composer: Composer, user_overrides: list[str], seeds: list[str]) -> None:
        self.user_overrides = user_overrides
        self.used_overrides: set[str] = set()
        self.jobs: dict[Path, Job] = {}
        self._seeds = seeds
        self._resolve_overrides: Callable[[frozenset[str]], Config] = cache(
            lambda overrides: resolve_config(to_config(composer.compose([*sorted(overrides), "figures=false"])))
        )

    def plan_table(self, name: str, definition: TableDefinition, recipe: str) -> Table:
        """`recipe` is the user's override, or empty."""
        base = [*map(normalize_override, definition.overrides), recipe or f"recipe={definition.recipe}"]
        seed_overrides = self._seeds or [f"seed={seed}" for seed in definition.seeds]
        rows = [(labels, list(map(normalize_override, row))) for labels, row in definition.iterate_variants()]
        row_keys = {get_key(override) for _, row in rows for override in row}
        applied = [o for o in self.user_overrides if not any(is_within(key, get_key(o)) for key in row_keys)]
        variants = []
        for labels, row in rows:
            runs = [keep_last_per_key([*base, *applied, *seed, *row]) for seed in [[s] for s in seed_overrides] or [[]]]
            config = self._resolve_overrides(frozenset(runs[0]))
            default_config = self._resolve_overrides(frozenset(keep_last_per_key([*base, *row])))
            # recipe=paper fixes every setting beforehand, while recipe=fast selects them during training.
            needs_runs = not definition.settings or config.recipe.name != "paper"
            variants.append(
                Variant(labels, config, default_config, list(map(self._add_job, runs)) if needs_runs else [])
            )
        self.used_overrides.update(applied)
        seeds = [f"seed={','.join(map(get_text, self._seeds))}"] if self._seeds else []
        return Table(name, definition, variants, [*map(format_for_caption, omit_logger(applied)), *seeds])

    def _add_job(self, overrides: list[str]) -> Path:
        config = self._resolve_overrides(frozenset(overrides))
        directory = STORE_DIRECTORY.absolute() / compute_store_name(config)
        labels = to_labels(sorted(overrides, key=get_key))
        status = "finished" if Record(directory).status == "finished" else "pending"
        self.jobs.setdefault(directory, Job(overrides, labels, config, status, output_directory=directory))
        return directory


def _format_plan(tables: list[Table], jobs: list[Job], runner: JobRunner) -> str:
    pending = [(job, *estimate_seconds(job.config)) for job in jobs if job.status == "pending" and job.config]
    lines = [
        f"Tables: {', '.join(table.stem for table in tables)}",
        f"They need {len(jobs)} runs, of which {len(jobs) - len(pending)} are finished in {STORE_DIRECTORY}.",
    ]
    for job, seconds, _ in pending:
        has_started = job.output_directory and Record(job.output_directory).status
        lines.append(f"  {'resume' if has_started else 'run':7}{_format_duration(seconds):>7}  {job.name}")
    if pending:
        duration = _format_duration(sum(seconds for _, seconds, _ in pending))
        concurrency = f"; {count} will run at once" if (count := runner.count_workers(len(pending))) > 1 else ""
        lines.append(f"Estimated time: about {duration} one after another on {pending[0][2]}{concurrency}.")
    return "\n".join(lines)


def estimate_seconds(config: Config) -> tuple[float, str]:
    """An approximate training time, and the hardware that it was measured on.

    `device=auto` counts as the CPU, because detecting a GPU would import torch.
    """
    if config.recipe.seconds:
        return config.recipe.seconds, "any machine"
    settings = models.build_settings(config) if config.model.name in models.MODELS else Settings(seed=config.seed)
    task = build_task(config)
    seconds = settings.estimate_seconds(task, on_gpu=config.device.name == "cuda")
    return seconds, "2 CPU cores" if seconds == settings.estimate_seconds(task, on_gpu=False) else "an H100"


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _write_complete_tables(
    tables: list[Table], directory: Path, command: str, run_directory: Path | None = None
) -> list[Table]:
    """Write the tables whose runs are all finished; with `run_directory`, only those that include that run."""
    tables = [table for table in tables if run_directory is None or run_directory in table.run_directories]
    complete = [table for table in tables if all(Record(run).status == "finished" for run in table.run_directories)]
    for table in complete:
        write_table(table, directory, command)
    return complete


def _write_incomplete_table(table: Table, directory: Path, command: str) -> list[Table]:
    """Write and return `table` without its failed runs, unless some run has not ended or none has finished."""
    statuses = {Record(run).status for run in table.run_directories}
    if statuses != {"finished", "failed"}:
        return []
    write_table(table := table.omit_failed_runs(), directory, command)
    return [table]


def _copy_figures(table: Table, directory: Path) -> None:
    """Figures are cached in the run store, because drawing them is most of the time of a repeated command."""
    sources = stored.read_sources(stored.PACKAGE_DIRECTORY.glob("reporting/*"))
    digest = stored.hash_json(
        asdict(table.definition), table.run_directories, table.to_rows(), table.overrides, sources
    )
    if not ((cache_directory := STORE_DIRECTORY.absolute() / "figures" / digest) / "complete").exists():
        from pinn_runner.reporting.comparisons import draw_table  # imports matplotlib

        draw_table(table, cache_directory, f"{table.stem}_figures.tex", f"_{table.recipe}")
        (cache_directory / "complete").touch()
    shutil.copytree(cache_directory, directory, ignore=shutil.ignore_patterns("complete"), dirs_exist_ok=True)
