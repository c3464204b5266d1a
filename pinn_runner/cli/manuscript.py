"""The table and the figures that a sweep writes for a manuscript."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pinn_runner.cli.jobs import Job
from pinn_runner.cli.overrides import PATH_KEYS, get_key, get_text, omit_keys, omit_logger, to_noise_level
from pinn_runner.errors import InputError
from pinn_runner.reporting.seeds import format_setting
from pinn_runner.reporting.spread import check_statistic
from pinn_runner.reporting.sweep_table import build_sweep_table
from pinn_runner.reporting.table_files import write_typeset_table
from pinn_runner.reporting.terminal import print_message
from pinn_runner.reporting.variants import Variant
from pinn_runner.runs import stored
from pinn_runner.storage.records import Record, Row

# A caption states these in words, or they do not change the results.
_UNLISTED_KEYS = (
    *(
        "task",
        "equation",
        "model",
        "noise",
        "noise.level",
        "recipe",
        "recipe.stages",
    ),
    *("figures", "recipe.compile", "recipe.checkpoint_every"),
)


@dataclass(frozen=True)
class ManuscriptOptions:
    """These are not part of a run's config, so changing them needs no retraining."""

    statistic: str
    columns: list[str] | None
    objective: str | None

    @classmethod
    def parse_overrides(cls, overrides: list[str], objective: str | None) -> "tuple[ManuscriptOptions, list[str]]":
        """Return the options, and the other `overrides`."""
        values = {get_key(override): override.partition("=")[2] for override in overrides}
        check_statistic(statistic := values.get("statistic", "median"))
        columns = [name.strip() for name in values["columns"].strip("[]").split(",")] if "columns" in values else None
        if columns and not all(columns):
            raise InputError(f"columns takes names of metrics, such as [u_rel_l2,seconds], not {values['columns']}")
        return cls(statistic, columns, objective), omit_keys(overrides, ["statistic", "columns"])


def format_for_caption(override: str) -> str:
    """As the user typed it, but with a path reduced to its file name."""
    if override.startswith("~"):
        return override
    key, value = get_key(override), get_text(override)
    return f"{key}={Path(value).name if key in PATH_KEYS else value}"


def write_manuscript(
    jobs: list[Job],
    rows: list[Row],
    keys: list[str],
    overrides: list[str],
    options: ManuscriptOptions,
    output_directory: Path,
    file_names: Collection[str],
) -> None:
    """Write the table and the figures of the `rows` of results.csv, as far as they are among `file_names`."""
    variants, omitted_settings = _collect_variants(jobs, rows, keys)
    if not variants:
        return
    swept_keys = [*keys, "seed", *(["model"] if "model_asked" in keys else [])]
    overrides = omit_logger(overrides)
    listed = list(map(format_for_caption, omit_keys(overrides, [*swept_keys, *_UNLISTED_KEYS])))
    if len({count for variant in variants for count in variant.list_values("epochs")}) == 1:
        listed = omit_keys(listed, ["recipe.epochs"])
    table = build_sweep_table(variants, listed, options.statistic, options.columns, options.objective)
    table = replace(table, omitted_settings=omitted_settings)
    written = []
    if "table.tex" in file_names:
        ((_, table_rows),) = table.build_subtables()
        write_typeset_table(table, table_rows, output_directory / "table", "sweep", _format_command(overrides, options))
        written.append("table.tex")
    figures = table.definition.figures
    table.definition.figures = {name: figures[name] for name in figures if f"figures/{name}.pdf" in file_names}
    if table.definition.figures:
        from pinn_runner.reporting.comparisons import draw_table  # imports matplotlib

        draw_table(table, output_directory, "figures.tex")
        written.append("figures.tex")
    if written:
        print_message(f"For a manuscript: {', '.join(str(output_directory / name) for name in written)}")


def _collect_variants(jobs: list[Job], rows: list[Row], keys: list[str]) -> tuple[list[Variant], list[str]]:
    """Return a variant for each setting that has a finished run, and the settings whose runs all failed."""
    settings: dict[str, list[Row]] = {}
    for job, result in zip(jobs, rows, strict=True):
        row = result | job.labels  # with the name of the noise option, of which results.csv has only the level
        if row["status"] != "skipped":
            settings.setdefault(format_setting(row, keys), []).append(row)
    variants, omitted_settings = [], []
    for setting, runs in settings.items():
        if directories := [Path(run["folder"]) for run in runs if run["status"] == "finished"]:
            config = stored.load_config(Record(directories[0]))
            labels = dict(_normalize_label(key, runs[0][key], keys) for key in keys)
            variants.append(Variant(labels, config, config, directories, len(runs) - len(directories)))
        else:
            omitted_settings.append(setting)
    return variants, omitted_settings


def _normalize_label(key: str, label: object, keys: list[str]) -> tuple[str, object]:
    """Return the key and the label that a table= would have."""
    if key in PATH_KEYS:
        return key, Path(str(label)).name
    if key == "noise" and (level := to_noise_level(str(label))) != label:
        return key, float(level)
    if key == "noise.level" and "noise" not in keys:
        return "noise", label
    return "model" if key == "model_asked" else key, label


def _format_command(overrides: list[str], options: ManuscriptOptions) -> str:
    """Paths are reduced to file names."""
    arguments = [
        f"{key}={','.join(Path(path.strip("'")).name for path in override.partition('=')[2].split(','))}"
        if (key := get_key(override)) in PATH_KEYS
        else override
        for override in overrides
    ]
    arguments += [f"statistic={options.statistic}"] if options.statistic != "median" else []
    arguments += [f"columns=[{','.join(options.columns)}]"] if options.columns else []
    arguments += [f"objective={options.objective}"] if options.objective else []
    return shlex.join(["pinn-runner", "-m", *arguments])
