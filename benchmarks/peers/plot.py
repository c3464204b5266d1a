"""Error against wall time, with a panel for each benchmark and a line for each seed."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

# The Okabe–Ito palette, for readers with color vision deficiency: blue and green for our models.
COLORS = {"ppts": "#0072b2", "mlp": "#0072b2", "mpinn": "#56b4e9", "spectral": "#009e73"}
COLORS |= {"scimba": "#d55e00", "jinns": "#e69f00", "deepxde": "#cc79a7", "pina": "#000000"}


def draw_curves(path, curves):
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    all_axes = figure.subplots(1, len(curves), sharex=True, squeeze=False)[0]
    lines = {}
    for axes, (benchmark, solvers) in zip(all_axes, curves.items(), strict=True):
        for name, seeds in solvers.items():
            for curve in seeds.values():
                (lines[name],) = axes.loglog(
                    [point.seconds for point in curve],
                    [point.error for point in curve],
                    color=COLORS[name],
                    linewidth=1.8 if name in benchmark.ours else 1.1,
                    marker="o",
                    markersize=4,
                    markevery=[-1],
                )
        if benchmark.has_target_error:
            for label, limits in benchmark.targets.items():
                level = max(limits.values())
                axes.axhline(level, color="0.4", linestyle=":", linewidth=1)
                axes.text(0.01, level, label, color="0.3", va="bottom", transform=axes.get_yaxis_transform())
        axes.set(title=benchmark.title, xlabel="wall time, compilation included (s)")
        axes.set_ylim(top=min(axes.get_ylim()[1], 3))  # a diverging first step would compress the rest
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter("")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25)
    all_axes[0].set_ylabel(benchmark.error_label)
    labels = [f"{name} (ours)" if name in benchmark.ours else name for name in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=len(lines), frameon=False)
    figure.savefig(path, dpi=150)
