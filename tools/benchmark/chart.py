"""One chart of every race: how many times faster txstore is, wins and losses alike."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from tools.benchmark.rows import DELAY_SECONDS
from tools.benchmark.tables import format_ratio, format_seconds

FASTER, SLOWER = "#1b6ca8", "#c8553d"


def draw_chart(results, path):
    delay = f" ({format_seconds(DELAY_SECONDS)} a request)"
    speedups = {
        results.title(row).replace("`", "") + (delay if scenario.delayed else ""): speedup
        for scenario, row in results.rows()
        if (speedup := results.speedup(row))
    }
    if not speedups:
        return
    values = list(speedups.values())
    figure = Figure(figsize=(10, 1.1 + 0.3 * len(values)), layout="constrained")
    figure.suptitle("How many times faster txstore is than Icechunk at its best", fontweight="bold")
    axes = figure.subplots()
    colours = [FASTER if value >= 1 else SLOWER for value in values]
    bars = axes.barh(list(speedups), [value - 1 for value in values], left=1, color=colours, height=0.65)
    axes.bar_label(bars, [format_ratio(value) for value in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*values, 1) / 1.7, max(*values, 1) * 1.7), ylim=(len(values) - 0.4, -0.6))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: format_ratio(value))
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(path, dpi=130)
