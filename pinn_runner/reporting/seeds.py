"""A sweep over seeds: the statistics of each setting, and the effect of each swept key, paired by seed."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pinn_runner.storage.records import Row, write_csv

if TYPE_CHECKING:
    import pandas as pd

# The metrics that are printed, if the runs have them.
ERROR_METRICS = (
    *("v_re_rel_l2", "v_im_rel_l2", "u_rel_l2", "amplitude_mse", "phase_mse"),
    *("held_out_rel_l2", "error_estimate"),
)
MAX_PRINTED_EFFECTS = 12


def select_finished_runs(rows: list[Row], keys: list[str]) -> "tuple[pd.DataFrame, pd.DataFrame]":
    """Return the finished `rows` with unconverted values, and their numeric metrics."""
    import pandas as pd

    runs = pd.DataFrame([row for row in rows if row["status"] == "finished"], dtype=object)
    metrics = {name: pd.array(runs[name].tolist()) for name in runs if name not in (*keys, "seed", "noise")}
    return runs, pd.DataFrame(metrics).select_dtypes("number")


def format_setting(run: "Row | pd.Series", keys: list[str]) -> str:
    return " ".join(f"{key}={run[key]}" for key in keys)


def write_summary(rows: list[Row], keys: list[str], output_directory: Path) -> str:
    """Write summary.csv from the finished `rows`, and return the medians as text."""
    runs, metrics = select_finished_runs(rows, keys)
    if runs.empty:
        return "No run finished, so there is no summary over seeds."
    settings = runs.apply(format_setting, axis=1, keys=keys).replace("", "all seeds")
    run_groups, metric_groups = runs.groupby(settings, sort=False), metrics.groupby(settings, sort=False)
    statistics = metric_groups.agg(["median", "min", "max"])
    statistics.columns = statistics.columns.map("_".join)
    summary = run_groups[keys].first().assign(seeds=run_groups.size()).join(statistics)
    spreads = {"mean": metric_groups.mean(), "sd": metric_groups.std()}
    spreads |= {"q1": metric_groups.quantile(0.25), "q3": metric_groups.quantile(0.75)}
    if "model" not in keys:
        summary["model"] = run_groups["model"].unique().str.join(" or ")
    summary = summary.join([values.add_suffix(f"_{name}") for name, values in spreads.items()])
    write_csv(output_directory / "summary.csv", summary.to_dict("records"))
    names = [name for name in (*ERROR_METRICS, "train_seconds") if name in metrics]
    lines = [f"Medians over seeds, from {output_directory / 'summary.csv'}"]
    for setting, group in metric_groups:
        medians = (f"{name} {median:.3g}" for name, median in group[names].median().dropna().items())
        lines.append(f"  {setting} ({len(group)} seeds): {'  '.join(medians)}")
    return "\n".join(lines)


def write_effects(rows: list[Row], keys: list[str], output_directory: Path, objective: str | None = None) -> str:
    """Write effects.csv, which compares each value of each of the `keys` with its first, and return it as text."""
    runs, metrics = select_finished_runs(rows, keys)
    effects = [] if runs.empty else [effect for key in keys for effect in _compute_effects(runs, metrics, keys, key)]
    if not effects:
        return "No two finished runs differ in one key alone, so there are no effects."
    write_csv(output_directory / "effects.csv", effects)
    names = [objective] if objective in metrics else ERROR_METRICS
    lines = [_format_effect(effect) for effect in effects if effect["where"] == "all" and effect["metric"] in names]
    if len(lines) > MAX_PRINTED_EFFECTS:
        lines[MAX_PRINTED_EFFECTS:] = [f"  and {len(lines) - MAX_PRINTED_EFFECTS} more"]
    return "\n".join([f"Effects paired by seed, with 95 % intervals: {output_directory / 'effects.csv'}", *lines])


def _compute_effects(runs: "pd.DataFrame", metrics: "pd.DataFrame", keys: list[str], key: str) -> Iterator[Row]:
    """Yield the effects of `key`, from the pairs of `runs` that differ in no other of the `keys`, nor in the seed.

    The effect is the geometric mean of the pairs' ratios, with Student's 95 % interval on their logarithms.
    Over several settings of the other keys, the pairs of one seed are averaged first, since they share its noise and
    initial weights. For a metric that is a logarithm, or not always positive, the effect is a difference instead.
    """
    import pandas as pd
    from scipy.special import stdtrit

    metrics = metrics.astype(float).replace([np.inf, -np.inf], np.nan)
    ratio_metrics = [name for name in metrics if not name.startswith("log_") and not (metrics[name] <= 0).any()]
    metrics[ratio_metrics] = np.log(metrics[ratio_metrics])
    other_keys, values = [other for other in keys if other != key], runs[key].astype(str)
    pair_keys = {"where": runs.apply(format_setting, axis=1, keys=other_keys), "seed": runs["seed"]}
    baseline = values.iloc[0]
    baselines = metrics.where(values == baseline).groupby(list(pair_keys.values())).transform("first")
    changes = (metrics - baselines).assign(value=values, **pair_keys)[values != baseline]
    overall = changes.drop(columns="where").groupby(["value", "seed"], sort=False, as_index=False).mean()
    changes = pd.concat([overall.assign(where="all"), changes]) if other_keys else overall.assign(where="all")
    changes = changes.melt(["value", "where"], list(metrics), "metric", "change").dropna()
    table = changes.groupby(["value", "where", "metric"], sort=False)["change"].agg(["count", "mean", "sem"])
    for (value, where, metric), count, mean, standard_error in table.itertuples():
        half_width = stdtrit(count - 1, 0.975) * standard_error
        estimates = np.array([mean, mean - half_width, mean + half_width])
        kind = "ratio" if metric in ratio_metrics else "difference"
        effect, low, high = (np.exp(estimates) if kind == "ratio" else estimates).tolist()
        labels = {"key": key, "value": value, "baseline": baseline, "where": where, "metric": metric}
        yield labels | {"seeds": count, "kind": kind, "effect": effect, "low": low, "high": high}


def _format_effect(row: Row) -> str:
    null_effect, effect = (1, f"×{row['effect']:.3g}") if row["kind"] == "ratio" else (0, f"{row['effect']:+.3g}")
    verdict = "higher" if row["low"] > null_effect else "lower" if row["high"] < null_effect else "not significant"
    verdict = "identical" if row["low"] == row["high"] == null_effect else verdict
    interval = "one pair" if row["seeds"] < 2 else f"{row['low']:.3g} to {row['high']:.3g}"
    return f"  {row['key']}={row['value']} against {row['baseline']}: {row['metric']} {effect} ({interval}), {verdict}"
