"""The results as Markdown, with each target judged."""

import re

from tools.benchmark.rows import DELAY_SECONDS, FLOORS, ICECHUNK


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_seconds(seconds):
    return f"{_number(seconds)} s" if seconds >= 1 else f"{_number(seconds * 1000)} ms"


def format_ratio(ratio):
    return f"{_number(ratio)}x"


def _bytes(count):
    unit, size = next(pair for pair in [("GB", 1e9), ("MB", 1e6), ("KB", 1e3), ("B", 1)] if max(count, 1) >= pair[1])
    return f"{_number(count / size)} {unit}"


# How each figure is written, and the words after it in a target.
_FIGURES = {
    "memory": (_bytes, "of memory"),
    "memory_growth": (_bytes, "more memory over the last 1,000"),
    "memory_per_byte": (format_ratio, "the file's size in memory"),
    "memory_ratio": (format_ratio, "the memory"),
    "time_ratio": (format_ratio, "the time"),
    "slowdown": (format_ratio, "the 50th"),
    "bytes": (_bytes, "written"),
    "bytes_each": (_number, "bytes a reference"),
    "files": (_number, "files"),
    "requests": (_number, "requests"),
    "round_trips": (_number, "round trips"),
    "received": (_bytes, "read"),
}


def _shown(value, write):
    return "-" if value is None else write(value)


def _time(results, row, system):
    runs = results.runs(row, system)
    if not runs:
        return "-" if runs is None else "failed"
    return f"{format_seconds(results.figure(row, 'seconds', system))} ({len(runs)})"


def _race(results, row):
    title = results.title(row) + ("" if results.is_from_one_run(row) else " (from separate runs)")
    rivals = " / ".join(_time(results, row, system) for system in ICECHUNK).removesuffix(" / -")
    return [title, _time(results, row, "txstore"), rivals, _shown(results.speedup(row), format_ratio)]


def _costs(results, row, names):
    """For each figure, that of txstore, then the lower of Icechunk's."""
    cells = []
    for name in names:
        rivals = [value for system in ICECHUNK if (value := results.figure(row, name, system)) is not None]
        values = [results.figure(row, name), *sorted(rivals)[:1]]
        cells.append(" / ".join(_shown(value, _FIGURES[name][0]) for value in values))
    return cells


def _verdict(target, is_met):
    return f"{target}: {'not measured' if is_met is None else 'met' if is_met else '**missed**'}"


def _targets(results, row):
    verdicts = []
    if row.speedup:
        speedup, target = results.speedup(row), format_ratio(row.speedup)
        if "disk" in row.extra_systems:
            against_disk = results.speedup(row, "disk")
            speedup = speedup and against_disk and max(speedup, against_disk)
            disk = _time(results, row, "disk")
            target = f"within {format_ratio(1 / row.speedup)} of the slower of Icechunk and bare files, {disk}"
        verdicts.append(_verdict(target, speedup and speedup >= row.speedup))
    for name, limit in row.limits.items():
        value, (write, words) = results.figure(row, name), _FIGURES[name]
        target = f"{_shown(value, write)} {words}, limit {write(limit)}"
        verdicts.append(_verdict(target, None if value is None else value <= limit))
    return "<br>".join(verdicts) or "-"


def _floor(results, row):
    cells = [results.title(row)]
    for variant in ("", "-fused"):
        ours, floor = (results.figure(row, "seconds", f"{name}{variant}") for name in ("txstore", "memory"))
        distance = ours / floor if ours and floor else None
        cells += [_time(results, row, f"txstore{variant}"), _time(results, row, f"memory{variant}")]
        cells.append(_shown(distance, format_ratio))
    return cells


def _table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def full_report(results):
    rows = results.rows()
    races = [row for scenario, row in rows if not (scenario.growth or scenario.delayed)]
    race_header = ["Workload", "txstore", "Icechunk: default / split", "Faster by"]
    costs, traffic = ["memory", "bytes", "files"], ["round_trips", "requests", "received"]
    sections = {
        "Time": (
            [*race_header, "Plain Zarr", "Targets"],
            [[*_race(results, row), _time(results, row, "zarr"), _targets(results, row)] for row in races],
        ),
        "Memory and storage (txstore / Icechunk)": (
            ["Workload", "Peak memory", "Bytes written", "Files written"],
            [[results.title(row), *_costs(results, row, costs)] for row in races],
        ),
        "Distance to zarr's MemoryStore": (
            ["Workload", "txstore", "MemoryStore", "Ratio", "txstore, fused", "MemoryStore, fused", "Ratio"],
            [_floor(results, row) for row in races if FLOORS[0] in row.extra_systems],
        ),
        f"With {format_seconds(DELAY_SECONDS)} of delay on each request (txstore / Icechunk)": (
            [*race_header, "Round trips", "Requests", "Bytes read", "Target"],
            [
                [*_race(results, row), *_costs(results, row, traffic), _targets(results, row)]
                for scenario, row in rows
                if scenario.delayed
            ],
        ),
        "Growth, against a tenth of the size": (
            ["Workload", "txstore", "Peak memory", "Bytes written", "Targets"],
            [
                [*_race(results, row)[:2], *_costs(results, row, costs[:2]), _targets(results, row)]
                for scenario, row in rows
                if scenario.growth
            ],
        ),
    }
    tables = [f"### {heading}\n\n{_table(header, lines)}" for heading, (header, lines) in sections.items() if lines]
    return "\n\n".join([f"Measured on {results.setting}. The number of runs is in brackets.", *tables])


def headline_table(results):
    lines = []
    for _, row in results.rows():
        if row.headline and (speedup := results.speedup(row)):
            times = [results.figure(row, "seconds", system) for system in ("txstore", results.better_icechunk(row))]
            lines.append([results.title(row), *map(format_seconds, times), format_ratio(speedup)])
    return _table(["Workload", "txstore", "Icechunk at its best", "Faster by"], lines)


def fill_in(page, text):
    """Replaces what stands between the page's two benchmark markers, if it has them."""
    between = re.compile(r"(?<=<!-- benchmark: start -->\n).*?(?=<!-- benchmark: end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"\n{text}\n\n", page.read_text()))
