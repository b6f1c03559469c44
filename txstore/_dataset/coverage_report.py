"""A dataset's coverage in terms of labels, for people to read. It reads coordinates, and no data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from txstore._dataset.array import Array
from txstore._dataset.coverage import Coverage, Gap, variables_in
from txstore._dataset.dataset import Dataset
from txstore._display import label_text, span_text
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.gaps import fill_is_missing
from txstore._model.labels import decode_labels
from txstore._model.moments import age_at, as_label, moments
from txstore._model.spacing import Spacing
from txstore._model.untrusted import reading
from txstore._model.values import Values

MOST_GAPS = 10_000


@dataclass(frozen=True)
class LabelledGap:
    """Steps that lack chunks. `labels` has the first and the last, for each dimension that they do not fill."""

    place: str
    labels: dict[str, tuple[Any, Any]]
    share: float


@dataclass(frozen=True)
class Newest:
    """The latest date of some steps. It has no age in a model's calendar, and a negative one in the future."""

    label: str
    age: timedelta | None


@dataclass(frozen=True)
class VariableCoverage:
    """One variable's gaps, of which up to `MOST_GAPS` are listed, and how fresh it is along its first dates."""

    along: list[str]
    chunks_found: int
    chunks_expected: int
    gaps: list[LabelledGap]
    has_more_gaps: bool
    newest: Newest | None
    newest_complete: Newest | None
    steps_in_a_chunk: dict[str, int]
    """The dimensions along which steps share a chunk. A gap within one cannot be seen."""
    absent_is_missing: bool
    """False if a chunk that is absent reads as a value, such as zero, and so may be no gap at all."""


@dataclass(frozen=True)
class Skipped:
    """Dates that a coordinate leaves out altogether, going by the `step` that most of its labels have."""

    first: str
    last: str
    steps: int
    step: str


@dataclass(frozen=True)
class CoverageReport:
    arrays: dict[str, VariableCoverage]
    skipped: dict[str, list[Skipped]]
    """By the path of each coordinate that skips any."""


def report_coverage(dataset: Dataset, group: str, along: Sequence[str], now_ns: int) -> CoverageReport:
    """Describe each variable along those of some dimensions that it has, or with none along its first."""
    reporter, arrays = _Reporter(dataset, now_ns), {}
    for info in variables_in(dataset, group, along):
        axes = [info.axis_names.index(name) for name in along if name in info.axis_names] if along else [0]
        if axes:
            arrays[info.path] = reporter.describe(Coverage(dataset.open(info), axes))
    return CoverageReport(
        arrays, {path: found for path in sorted(reporter.dates) if (found := [*reporter.skips(path)])}
    )


class _Reporter:
    def __init__(self, dataset: Dataset, now_ns: int) -> None:
        self._dataset, self._now_ns = dataset, now_ns
        self._numbers: dict[str, Values] = {}
        self.dates: set[str] = set()
        """The paths of the coordinates of dates that it has met."""

    def describe(self, coverage: Coverage) -> VariableCoverage:
        info = coverage.array.info
        coordinates = {axis: coverage.array.labels_along(axis) for axis in coverage.axes}
        dated = {axis: each for axis, each in coordinates.items() if each and each.info.holds_dates}
        self.dates.update(each.info.path for each in dated.values())
        newest = complete = None
        for axis, coordinate in itertools.islice(dated.items(), 1):
            newest = self._newest(coordinate, coverage.steps_with_chunks(axis, all_of_them=False))
            complete = self._newest(coordinate, coverage.steps_with_chunks(axis, all_of_them=True))

        gaps = list(itertools.islice(coverage.gaps(), MOST_GAPS + 1))
        shared = {axis: min(info.grid.largest_chunk[axis], info.shape[axis]) for axis in coverage.axes}
        return VariableCoverage(
            along=[info.axis_names[axis] for axis in coverage.axes],
            chunks_found=coverage.chunks_found,
            chunks_expected=coverage.chunks_expected,
            gaps=[self._labelled(gap, info.axis_names, coordinates) for gap in gaps[:MOST_GAPS]],
            has_more_gaps=len(gaps) > MOST_GAPS,
            newest=newest,
            newest_complete=complete,
            steps_in_a_chunk={info.axis_names[axis]: steps for axis, steps in shared.items() if steps > 1},
            absent_is_missing=fill_is_missing(info),
        )

    def skips(self, path: str) -> Iterator[Skipped]:
        coordinate = self._dataset.array(path)
        with reading(f"the labels of {path!r}"):
            spacing = Spacing.usual(coordinate.info, self._read(coordinate))
        if spacing is not None:
            for skip in filter(None, map(spacing.skip_before, spacing.breaks()[:MOST_GAPS].tolist())):
                yield Skipped(label_text(skip.first), label_text(skip.last), skip.labels, spacing.step.text)

    def _labelled(self, gap: Gap, names: Sequence[str], coordinates: dict[int, Array | None]) -> LabelledGap:
        places, labels = [], {}
        for axis, span in gap.spans.items():
            coordinate, positions = coordinates[axis], np.array([span[0], span[-1]])
            ends = None if coordinate is None else decode_labels(coordinate.info, self._read(coordinate)[positions])
            places.append(span_text(names[axis], span, ends))
            first, last = map(_plain, positions if ends is None else ends)
            labels[names[axis]] = first, last
        return LabelledGap(", ".join(places), labels, gap.share)

    def _newest(self, coordinate: Array, positions: Ints) -> Newest | None:
        found = moments(coordinate.info, self._read(coordinate)[positions])
        if not len(found):
            return None
        [label] = decode_labels(*as_label(coordinate.info, int(found.max())))
        return Newest(label_text(label), age_at(coordinate.info, int(found.max()), self._now_ns))

    def _read(self, coordinate: Array) -> Values:
        """Return all of a coordinate's numbers. Variables share them, so they are read once."""
        path = coordinate.info.path
        if coordinate.info.shape[0] > limits.LABELS:
            raise TxstoreError(f"/{path} has more labels than the limit of {limits.LABELS:,}. Name other dimensions.")
        if path not in self._numbers:
            self._numbers[path] = coordinate.read()
        return self._numbers[path]


def _plain(label: Any) -> Any:
    """Return a label as JSON can hold it: a number or text as it is, and anything else in words."""
    if isinstance(label, str):
        return str(label)
    return label.item() if isinstance(label, np.generic) and label.dtype.kind in "iuf" else label_text(label)
