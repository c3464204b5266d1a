"""The tables and the CSV. `curves` maps each benchmark to each solver to its curve for each seed."""

from math import inf
from statistics import median

from benchmarks.common import print_header, print_row
from pinn_runner.storage.records import write_csv


def print_tables(curves):
    for benchmark, solvers in curves.items():
        rows = {name: _compute_medians(benchmark, seeds) for name, seeds in solvers.items()}
        print(f"\n### {benchmark.title}\n")
        columns = list(next(iter(rows.values())))
        print_header("contender", "seeds", *columns)
        for name, row in rows.items():
            print_row(name, len(solvers[name]), *map(_format_cell, row, row.values()))
        pairs = [(peer, ours) for ours in rows if ours in benchmark.ours for peer in rows if peer in benchmark.peers]
        if pairs:
            compared = [column for column in columns if column != "compile s"]
            print()
            print_header("ratio", *compared)
            for peer, ours in pairs:
                print_row(f"{peer} / {ours}", *(_format_ratio(rows[peer][c], rows[ours][c]) for c in compared))
    print(f"\n{benchmark.legend}")


def write_curves(path, curves):
    rows = (
        {"problem": benchmark.name, "contender": name, "seed": seed}
        | {"seconds": point.seconds, "compile_seconds": point.compile_seconds, "step": point.step}
        | point.errors
        for benchmark, solvers in curves.items()
        for name, seeds in solvers.items()
        for seed, curve in seeds.items()
        for point in curve
    )
    write_csv(path, rows)


def _compute_medians(benchmark, seeds):
    rows = [benchmark.summarize_curve(curve) for curve in seeds.values()]
    return {column: median(row[column] for row in rows) for column in rows[0]}


def _format_cell(column, value):
    return "–" if value == inf else f"{value:.1e}" if column.endswith("error") else value


def _format_ratio(peer, ours):
    return "–" if inf in (peer, ours) else f"{peer / ours:.3g}×"
