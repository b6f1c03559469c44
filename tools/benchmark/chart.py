"""One chart of every race: how many times faster txstore is, wins and losses alike."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from tools.benchmark.rows import OTHERS
from tools.benchmark.tables import format_ratio, title_with_delay

LABELS = {"icechunk": "Icechunk at its best", **OTHERS}
_PALETTE = "#1b6ca8 #e08e0b #f2c14e #8a8a8a #3d3d3d #2e9c7c #9467bd #8c564b #c44e52 #d17fb5 #8f9a27 #17becf"
COLOURS = dict(zip(LABELS, _PALETTE.split(), strict=True))
SLOWER = "#c0301c"
GAP = 0.7


def _races(results):
    """The title of each row that has rivals, and the speedup against each."""
    for scenario, row in results.rows():
        speedups = {rival: value for rival in ("icechunk", *row.others) if (value := results.speedup(row, rival))}
        if speedups:
            yield title_with_delay(results, scenario, row).replace("`", ""), speedups


def draw_chart(results, path):
    bars, ticks, top = [], {}, 0
    for title, speedups in _races(results):
        bars += [(top + number, *race) for number, race in enumerate(speedups.items())]
        ticks[top + (len(speedups) - 1) / 2] = title
        top += len(speedups) + GAP
    if not bars:
        return
    figure = Figure(figsize=(12, 1.4 + 0.16 * top), layout="constrained")
    figure.suptitle("How many times faster txstore is (left of 1x, it is slower)", fontweight="bold")
    axes, legend = figure.subplots(), {}
    for place, rival, value in bars:
        legend[LABELS[rival]] = bar = axes.barh(place, value - 1, left=1, color=COLOURS[rival], height=0.9)
        axes.bar_label(bar, [format_ratio(value)], padding=3, fontsize=9, color="black" if value >= 1 else SLOWER)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 5), frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    values = [1, *(value for *_, value in bars)]
    axes.set(xscale="log", xlim=(min(values) / 2, max(values) * 2), ylim=(top - GAP, -1))
    axes.set_yticks(list(ticks), ticks.values())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: format_ratio(value))
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(path, dpi=110)
