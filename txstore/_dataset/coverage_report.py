"""A dataset's coverage in terms of labels, for people to read. It reads coordinates, and no data."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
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
from txstore._model.gaps import are_missing, fill_is_missing
from txstore._model.labels import decode_labels
from txstore._model.moments import newest_label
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
    """Labels that a coordinate leaves out altogether: the first, the last and how many."""

    first: str
    last: str
    steps: int


@dataclass(frozen=True)
class CoordinateCoverage:
    """What a coordinate skips, going by the `step` that most of its labels have, if there is one."""

    step: str | None
    skipped: list[Skipped]
    is_uneven: bool
    """Whether some labels are out of step in other ways, so that it may skip more."""


@dataclass(frozen=True)
class CoverageReport:
    arrays: dict[str, VariableCoverage]
    coordinates: dict[str, CoordinateCoverage]
    """By path, those that are not evenly spaced."""


def report_coverage(dataset: Dataset, group: str, along: Sequence[str], now_ns: int) -> CoverageReport:
    """Describe each variable along those of some dimensions that it has, or with none along its first."""

    def coverages() -> Iterator[Coverage]:
        for info in variables_in(dataset, group, along):
            axes = [info.axis_names.index(name) for name in along if name in info.axis_names] if along else [0]
            if axes:
                yield Coverage(dataset.open(info), axes)

    return report_on(dataset, coverages(), now_ns)


def report_on(dataset: Dataset, coverages: Iterable[Coverage], now_ns: int) -> CoverageReport:
    """Describe some variables, each along axes of its own, and the coordinates of those axes."""
    reporter = _Reporter(dataset, now_ns)
    arrays = {each.array.info.path: reporter.describe(each) for each in coverages}
    coordinates = {path: found for path in sorted(reporter.coordinates) if (found := reporter.spacing_of(path))}
    return CoverageReport(arrays, coordinates)


class _Reporter:
    def __init__(self, dataset: Dataset, now_ns: int) -> None:
        self._dataset, self._now_ns = dataset, now_ns
        self._numbers: dict[str, Values] = {}
        self.coordinates: set[str] = set()
        """The paths of those that it has met."""

    def describe(self, coverage: Coverage) -> VariableCoverage:
        info = coverage.array.info
        coordinates = {axis: coverage.array.labels_along(axis) for axis in coverage.axes}
        dated = {axis: each for axis, each in coordinates.items() if each and each.info.holds_dates}
        self.coordinates.update(each.info.path for each in coordinates.values() if each)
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

    def spacing_of(self, path: str) -> CoordinateCoverage | None:
        """Say what a coordinate skips, in whatever order it has its labels. Return None if there is nothing to say."""
        coordinate = self._dataset.array(path)
        info, numbers = coordinate.info, self._read(coordinate)
        if info.dtype.kind not in "iufmM":
            return None
        with reading(f"the values of {path!r}"):
            numbers = np.unique(numbers[~are_missing(numbers, info)])
            if len(numbers) < 3:
                return None
            if (spacing := Spacing.usual(info, numbers)) is None:
                return CoordinateCoverage(None, [], is_uneven=True)
            breaks = spacing.breaks()
            # Leads and levels often go on in longer steps. So among those, only a break that stands alone is a skip.
            is_alone = ~np.isin(breaks - 1, breaks) & ~np.isin(breaks + 1, breaks)
            likely = breaks[is_alone | info.holds_dates][:MOST_GAPS].tolist()
            skips = [skip for at in likely if (skip := spacing.skip_before(at, roughly=info.holds_dates))]
        skipped = [Skipped(label_text(skip.first), label_text(skip.last), skip.labels) for skip in skips]
        return CoordinateCoverage(spacing.step.text, skipped, len(skips) < len(breaks)) if len(breaks) else None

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
        found = newest_label(coordinate.info, self._read(coordinate)[positions], self._now_ns)
        return found and Newest(label_text(found[0]), found[1])

    def _read(self, coordinate: Array) -> Values:
        """Return all of a coordinate's numbers. Variables share them, so they are read once."""
        path = coordinate.info.path
        if coordinate.info.shape[0] > limits.LABELS:
            raise TxstoreError(f"/{path} has more steps than the limit of {limits.LABELS:,}. Name other dimensions.")
        if path not in self._numbers:
            self._numbers[path] = coordinate.read()
        return self._numbers[path]


def _plain(label: Any) -> Any:
    """Return a label as JSON can hold it: a number or text as it is, and anything else in words."""
    if isinstance(label, str):
        return str(label)
    return label.item() if isinstance(label, np.generic) and label.dtype.kind in "iuf" else label_text(label)
