"""Counts the gaps of a group's variables, for an import's report."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from txstore._api.door import SessionDataset
from txstore._display import counted, listed
from txstore._ingest.plan import Plan
from txstore._ingest.report import ImportReport
from txstore._ingest.stored_gaps import allows_gaps, has_every_chunk, have_chunks, marked_axes, place_in_words
from txstore._model.array_info import ArrayInfo
from txstore._model.gaps import may_hide_gaps
from txstore._model.labels import comparable
from txstore._model.roles import roles_of

if TYPE_CHECKING:
    from txstore._api.session import Session

_ARRAYS_WITH_GAPS_NAMED = 5


class _Gaps(NamedTuple):
    """How many gaps an array has, and where one of them is, in words."""

    path: str
    total: int
    example: str


def with_gaps(
    report: ImportReport, session: Session, group: str, plan: Plan, unwritten: Collection[str] = ()
) -> ImportReport:
    """Return a report that tells of the gaps which the variables in and below a group have now.

    Gaps that share a chunk with data are counted only by the write that leaves them, as finding them takes reading it.
    So are those of the `unwritten` arrays, whose copies a dry run has only counted.
    """
    stored = SessionDataset(session)
    arrays = {node.path: info for node in session.nodes(group) if (info := stored.member(node.path))}
    found = []
    for path, role in roles_of(arrays, ()).items():
        if role == "data" and allows_gaps(stored, arrays[path]):
            axes = marked_axes(stored, arrays[path])
            gaps = (path not in unwritten and _gaps_of(stored, arrays[path], axes)) or _Gaps(path, 0, "")
            are_hidden = path in unwritten or may_hide_gaps(arrays[path], axes)
            new_gaps = plan.targets[path].new_gaps if are_hidden and path in plan.targets else 0
            found.append(gaps._replace(total=max(gaps.total, new_gaps)))
    found = [each for each in found if each.total]
    if not found:
        return report
    total = sum(each.total for each in found)
    each_array = [
        f"{each.total:,} in '/{each.path}'" + (f" (first: {each.example})" if each.example else "") for each in found
    ]
    note = f"{counted(total, 'gap')} will read as missing: {listed(each_array, _ARRAYS_WITH_GAPS_NAMED)}."
    return replace(report, gaps=total, notes=(*report.notes, note))


def _gaps_of(stored: SessionDataset, array: ArrayInfo, axes: Sequence[int]) -> _Gaps | None:
    """Count the steps of an array that have no chunk. It reads labels, and no data."""
    grid = array.grid
    if not array.has_regular_chunks or not axes or has_every_chunk(stored, array):
        return None
    starts = [grid.starts(axis, np.arange(grid.counts[axis])) for axis in axes]
    firsts = np.array(np.meshgrid(*starts, indexing="ij")).reshape(len(axes), -1)
    opened = stored.open(array)
    firsts = firsts[:, ~have_chunks(opened, axes, firsts)]
    if not firsts.size:
        return None
    ends = np.minimum(firsts + np.take(grid.largest_chunk, axes)[:, None], np.take(array.shape, axes)[:, None])
    coordinates = [opened.coordinate(axis) for axis in axes]
    labels = {each.info.name: comparable([(each.info, each.read())])[0] for each in coordinates if each}
    return _Gaps(array.path, int((ends - firsts).prod(axis=0).sum()), place_in_words(labels, firsts[:, 0].tolist()))
