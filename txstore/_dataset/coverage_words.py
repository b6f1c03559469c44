"""A report of coverage in words, for the command line and the web page."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from txstore._dataset.coverage_report import CoordinateCoverage, CoverageReport, Newest, VariableCoverage
from txstore._display import counted, duration, from_to, percent

_LINES_SHOWN = 20


def in_words(report: CoverageReport) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yield the path of each variable and coordinate, a phrase that follows it, and its lines as names and texts."""
    for path, found in report.arrays.items():
        chunks = f"{found.chunks_found:,} of {counted(found.chunks_expected, 'chunk')}"
        yield path, f"has {chunks}, along {', '.join(found.along)}", list(_lines_of(found))
    for path, labels in report.coordinates.items():
        count = sum(skip.steps for skip in labels.skipped)
        headline = f"skips {counted(count, 'step')} of {labels.step}" if count else "is not evenly spaced"
        yield path, headline, list(_skips_of(labels))


def _lines_of(found: VariableCoverage) -> Iterator[tuple[str, str]]:
    if found.newest:
        yield "newest", _date_and_age(found.newest)
    if found.newest != found.newest_complete:
        yield "newest complete", _date_and_age(found.newest_complete) if found.newest_complete else "none"
    gaps = [
        ("incomplete", f"{gap.place or 'every step'}: {percent(gap.share)} of the chunks")
        if gap.share
        else ("missing", gap.place or "every step")
        for gap in found.gaps
    ]
    yield from _cut_short(gaps, found.has_more_gaps)
    if gaps and not found.absent_is_missing:
        yield "note", "Its fill value is a number, and a chunk that holds only that is not stored. These may be data."
    for dimension, steps in found.steps_in_a_chunk.items():
        yield "note", f"{steps:,} steps of {dimension} share a chunk, and a gap within one does not show here."


def _skips_of(labels: CoordinateCoverage) -> Iterator[tuple[str, str]]:
    skips = [("missing", from_to([skip.first, skip.last])) for skip in labels.skipped]
    yield from _cut_short(skips, False)
    if labels.is_uneven:
        yield "note", "Where its steps have no usual spacing, there is no telling which are left out."


def _cut_short(lines: list[tuple[str, str]], has_more: bool) -> list[tuple[str, str]]:
    if len(lines) <= _LINES_SHOWN:
        return lines
    rest = f"{'over ' if has_more else ''}{len(lines) - _LINES_SHOWN:,} more"
    return [*lines[:_LINES_SHOWN], ("and", f"{rest}, which `txstore coverage --json` lists")]


def _date_and_age(newest: Newest) -> str:
    if newest.age is None:
        return newest.label
    return f"{newest.label}, {duration(abs(newest.age))} {'ahead' if newest.age < timedelta(0) else 'old'}"
