"""`objective=METRIC`: a sweep's settings from best to worst, and a figure of the metric against each swept key."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pinn_runner.reporting.seeds import format_setting, select_finished_runs
from pinn_runner.storage.records import Row, write_csv

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class UnknownMetricError(Exception):
    def __init__(self, name: str, metrics: list[str]) -> None:
        self.name = name
        self.metrics = metrics  # the metrics that the runs have


def is_maximized(metric: str) -> bool:
    return metric.startswith("log_evidence")


def select_scored_runs(rows: list[Row], keys: list[str], objective: str) -> "pd.DataFrame":
    """Return the finished runs that have `objective`. Raise `UnknownMetricError` if some finished and none has it."""
    runs, metrics = select_finished_runs(rows, keys)
    if len(runs) and objective not in metrics:
        raise UnknownMetricError(objective, list(metrics))
    return runs.assign(**{objective: metrics[objective].astype(float)}).dropna(subset=objective) if len(runs) else runs


def write_ranking(
    rows: list[Row], keys: list[str], objective: str, output_directory: Path, has_figure: bool = True
) -> str:
    """Write ranking.csv and its figure, and return the top five as text. A setting's score is its median over seeds."""
    if (runs := select_scored_runs(rows, keys, objective)).empty:
        return "No run finished, so there is nothing to rank."
    settings = []
    for _, group in runs.groupby(runs.apply(format_setting, axis=1, keys=keys), sort=False):
        median_run = group.sort_values(objective).iloc[(len(group) - 1) // 2]
        score = {objective: float(group[objective].median()), "seeds": len(group)}
        settings.append(median_run[[*keys, objective, "parameters", "folder"]].to_dict() | score)
    settings.sort(key=lambda setting: setting[objective], reverse=is_maximized(objective))
    ranking = [{"rank": rank} | setting for rank, setting in enumerate(settings, 1)]
    write_csv(output_directory / "ranking.csv", ranking)
    if has_figure:
        _draw_objective(runs, keys, objective, ranking[0], output_directory / "figures" / "objective")

    has_seeds, order = len(ranking) < len(runs), "highest" if is_maximized(objective) else "lowest"
    criterion = f"{objective}, median over seeds" if has_seeds else objective
    lines = [
        f"Ranked by {criterion}, {order} first: {output_directory / 'ranking.csv'}",
        *(f"  {row['rank']}. {row[objective]:.4g}  {format_setting(row, keys)}" for row in ranking[:5]),
    ]
    if unscored_count := sum(row["status"] == "finished" for row in rows) - len(runs):
        lines.append(f"  Left out, having no {objective}: {unscored_count} of the finished runs")
    label = "Best run (the median seed of the best setting)" if has_seeds else "Best run"
    return "\n".join([*lines, f"{label}: {ranking[0]['folder']}"])


def _draw_objective(runs: "pd.DataFrame", keys: list[str], objective: str, best: Row, stem: Path) -> None:
    from pinn_runner.reporting import canvas  # imported late: a sweep without figures does not need matplotlib

    def draw_panel(axes: "Axes", key: str) -> None:
        is_numeric = all(isinstance(value, int | float) for value in runs[key])
        *x, best_x = (value if is_numeric else canvas.escape_mathtext(str(value)) for value in [*runs[key], best[key]])
        axes.plot(x, runs[objective], "o", color=canvas.BLUE, alpha=0.5, markersize=4, label="Run")
        label = "Best" if best["seeds"] == 1 else "Best median"
        axes.plot([best_x], [best[objective]], "*", color=canvas.ORANGE, markersize=10, label=label, zorder=3)
        if runs[objective].max() > 10 * runs[objective].min() > 0:
            canvas.set_log_scale(axes)
        if not is_numeric:
            axes.margins(x=0.25)
        elif runs[key].max() > 10 * runs[key].min() > 0 and key not in ("trial", "seed"):
            axes.set_xscale("log")
        elif all(isinstance(value, int) for value in x):
            axes.locator_params("x", integer=True)
        canvas.set_labels(axes, key, objective)
        axes.grid(alpha=0.3)

    spec = canvas.FigureSpec([partial(draw_panel, key=key) for key in keys], 2 if len(keys) in (2, 4) else 3)
    canvas.write_figure(stem, spec, f"{objective} of each run")
