"""The results as Markdown, with each target judged."""

import math
import re

from tools.benchmark.rows import DELAY_SECONDS, ICECHUNK, OTHERS


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_seconds(seconds):
    if seconds < 0.001:
        return f"{_number(seconds * 1e6)} µs"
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
    "server_growth": (_bytes, "more memory over the last half"),
    "memory_per_byte": (format_ratio, "the file's size in memory"),
    "memory_ratio": (format_ratio, "the memory"),
    "time_ratio": (format_ratio, "the time"),
    "slowdown": (format_ratio, "the 50th"),
    "bytes": (_bytes, "written"),
    "bytes_each": (_number, "bytes a reference"),
    "files": (_number, "files"),
    "requests": (_number, "requests"),
    "requests_each": (_number, "requests a sample"),
    "chunk_requests": (_number, "requests for chunks"),
    "requests_ratio": (format_ratio, "the requests of the row above"),
    "oversend": (format_ratio, "the new chunks' bytes sent"),
    "round_trips": (_number, "round trips"),
    "received": (_bytes, "read"),
    "overfetch": (format_ratio, "the bytes needed"),
}


def title_with_delay(results, scenario, row):
    return results.title(row) + (f" ({format_seconds(DELAY_SECONDS)} a request)" if scenario.delayed else "")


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
    speedup = _shown(results.speedup(row), format_ratio)
    return [title, _time(results, row, "txstore"), rivals, speedup, _others(results, row)]


def _others(results, row):
    """Each other rival's time, and how many times faster txstore is."""
    lines = [
        f"{OTHERS[rival]}: {_time(results, row, rival)}, {_shown(results.speedup(row, rival), format_ratio)}"
        for rival in row.others
    ]
    return "<br>".join(lines) or "-"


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
    for rival, target in {"icechunk": row.speedup, **row.others}.items():
        if target:
            speedup, name = results.speedup(row, rival), OTHERS.get(rival, "Icechunk")
            verdicts.append(_verdict(f"{format_ratio(target)} {name}", speedup and speedup >= target))
    for name, limit in row.limits.items():
        value, (write, words) = results.figure(row, name), _FIGURES[name]
        target = f"{_shown(value, write)} {words}, limit {write(limit)}"
        verdicts.append(_verdict(target, None if value is None else value <= limit))
    return "<br>".join(verdicts) or "-"


def _table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def full_report(results):
    rows = results.rows()
    races = [row for scenario, row in rows if not (scenario.growth or scenario.delayed)]
    race_header = ["Workload", "txstore", "Icechunk: default / split", "Faster by", "Others, and faster by"]
    costs, traffic = ["memory", "bytes", "files"], ["round_trips", "requests", "received"]
    sections = {
        "Time": (
            [*race_header, "Targets"],
            [[*_race(results, row), _targets(results, row)] for row in races],
        ),
        "Memory and storage (txstore / Icechunk)": (
            ["Workload", "Peak memory", "Bytes written", "Files written"],
            [[results.title(row), *_costs(results, row, costs)] for row in races],
        ),
        f"With {format_seconds(DELAY_SECONDS)} of delay on each request (txstore / Icechunk)": (
            [*race_header, "Round trips", "Requests", "Bytes read", "Targets"],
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
    (usual, _), *others = results.rows_by_setting()
    exceptions = [f"Measured on {setting} instead: {'; '.join(map(results.title, own))}." for setting, own in others]
    return "\n\n".join([f"Measured on {usual}. The number of runs is in brackets.", *exceptions, *tables])


def _headline_rival(results, row, system):
    """Its time, and how many times faster txstore is. The column's heading names Icechunk."""
    seconds = results.figure(row, "seconds", system)
    if seconds is None:
        return ["-", "-"]
    name = "" if system in ICECHUNK else f" ({OTHERS[system]})"
    return [format_seconds(seconds) + name, format_ratio(seconds / results.figure(row, "seconds"))]


def headline_table(results):
    lines = []
    for scenario, row in results.rows():
        if row.call and (seconds := results.figure(row, "seconds")):
            icechunk = _headline_rival(results, row, results.better_icechunk(row))
            fastest = min(row.others, key=lambda rival: results.figure(row, "seconds", rival) or math.inf, default=None)
            title = title_with_delay(results, scenario, row).partition(": ")[0]
            lines.append([title, row.call, format_seconds(seconds), *icechunk, *_headline_rival(results, row, fastest)])
    return _table(["Workload", "Call", "txstore", "Icechunk", "Faster by", "The fastest other", "Faster by"], lines)


def fill_in(page, text):
    """Replaces what stands between the page's two benchmark markers, if it has them."""
    between = re.compile(r"(?<=<!-- benchmark: start -->\n).*?(?=<!-- benchmark: end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"\n{text}\n\n", page.read_text()))
