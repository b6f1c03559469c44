"""Exact values in words: one cell with its labels, and which chunks could not be read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from txstore._dataset.boxes import Box
from txstore._dataset.partial_reads import GivenUpError
from txstore._dataset.versions import is_unavailable, is_unreadable
from txstore._display import counted
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._model.values import Decoded
from txstore._serve.failures import PageError, explained
from txstore._serve.pages import wording
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.pictures.planes import Failure, Plane
from txstore._serve.pages.pictures.slices import Slice
from txstore._storage.urls import Url

_SOURCES_NAMED = 5
_AUXILIARIES_SHOWN = 6


def value_texts(array: BoundedArray, decoded: Decoded) -> list[str]:
    """Write values with all their digits, and without their units."""

    def text(value: object) -> str:
        if array.dates and isinstance(value, np.number):
            return wording.date(value.item(), array.dates)
        if array.info.is_packed:
            return f"{value:.12g}"  # the last digits are only the noise of unpacking
        return wording.value(value.decode(errors="replace") if isinstance(value, bytes) else str(value))

    pairs = zip(decoded.values.flat, decoded.missing.flat, strict=True)
    return ["missing" if is_missing else text(value) for value, is_missing in pairs]


def with_units(array: BoundedArray, decoded: Decoded) -> str:
    text = ", ".join(value_texts(array, decoded))
    return text if decoded.missing.all() else f"{text} {array.units}".strip()


def box_at(cut: Slice, cell: Mapping[int, int]) -> Box:
    """Return the positions of one cell of a slice, with all of its colours."""
    return [np.array([cell[axis]] if axis in cut.shown else part) for axis, part in enumerate(cut.parts)]


def readout(array: BoundedArray, dimensions: Sequence[Dimension], box: Box) -> str:
    """Say what a cell holds, and where it is."""
    return f"{_value_at(array, box)} at {place_of(array, dimensions, box)}"


def place_of(array: BoundedArray, dimensions: Sequence[Dimension], box: Box) -> str:
    """Write the labels of a cell, and then what its auxiliary coordinates hold there."""
    places = [each.place(int(along[0])) for each, along in zip(dimensions, box, strict=True) if len(along) == 1]
    used = {each.coordinate.info.path for each in dimensions if each.coordinate}
    for other in [each for each in array.auxiliaries if each.info.path not in used][:_AUXILIARIES_SHOWN]:
        if other.info.shape:
            there = [box[array.info.dimensions.index(name)] for name in other.info.dimensions]
            places.append(f"{other.info.name} {_value_at(other, there)}")
    return ", ".join(places)


def _value_at(array: BoundedArray, box: Box) -> str:
    try:
        return with_units(array, array.decoded(array.stored(box)))
    except (TxstoreError, PageError) as error:
        if isinstance(error, TxstoreError) and not is_unavailable(error):
            raise
        return "unreadable"


def pointed_at(plane: Plane, usual: float) -> dict[int, int]:
    """Return the cell that a pixel shows, given the plane of that pixel's cells alone."""
    middle = {axis: plane.cut.parts[axis][len(plane.cut.parts[axis]) // 2] for axis in plane.cut.shown}
    ends = [end for end in (plane.high, plane.low) if end]
    farthest = max(ends, key=lambda end: abs(float(end.value) - usual), default=None)
    return plane.infinite_cell or (farthest and farthest.cell) or middle


def failures_in(array: BoundedArray, dimensions: Sequence[Dimension], planes: Sequence[Plane]) -> list[PageError]:
    """Say why some of a picture is blank, and name each source without its secrets. The causes are logged."""
    every = [failure for plane in planes for failure in plane.failures]
    failures = [failure for failure in every if not isinstance(failure.error, GivenUpError)]
    by_source: dict[str | None, list[Failure]] = {}
    for failure in failures:
        source = _source_of(array, failure.slab)
        if source not in by_source and len(by_source) == _SOURCES_NAMED:
            break
        by_source.setdefault(source, []).append(failure)
    problems = [_in_words(array, dimensions, planes[0].cut, source, found) for source, found in by_source.items()]
    if rest := len(failures) - sum(map(len, by_source.values())):
        problems.append(PageError(f"Nor can {counted(rest, 'more chunk')} be read.", problems[0].status))
    if untried := len(every) - len(failures):
        words = f"That took so long that {counted(untried, 'more chunk')} went untried."
        problems.append(PageError(words, problems[0].status))
    return problems


def _source_of(array: BoundedArray, slab: Box) -> str | None:
    chunk = tuple(array.info.grid.chunk_at(axis, int(along[0])) for axis, along in enumerate(slab))
    url = array.array.chunks.source_of(chunk)
    return url and Url(url).without_secrets


def _in_words(
    array: BoundedArray, dimensions: Sequence[Dimension], cut: Slice, source: str | None, failures: Sequence[Failure]
) -> PageError:
    error = failures[0].error
    problem = explained(error, array.info.path)
    spans = [np.concatenate([failure.slab[axis][[0, -1]] for failure in failures]) for axis in range(len(dimensions))]
    places = [
        each.place(int(span.min()), int(span.max()))
        for each, span in zip(dimensions, spans, strict=True)
        if span.max() - span.min() + 1 < each.length and (each.axis in cut.shown or not cut.is_line)
    ]
    where = f" {'at' if len(failures) == 1 else 'within'} {', '.join(places)}" if places else ""
    blank = f"{counted(len(failures), 'chunk')}{where} cannot be read."
    if source is None:
        return PageError(f"{blank} {problem.words}", problem.status)
    if isinstance(error, VirtualAccessError):
        cause = "is one that the server is not allowed to read"
    else:
        cause = "is missing, or is not as it was" if is_unreadable(error) else "is out of reach"
    return PageError(f"{blank} The source {source} {cause}.", problem.status)
