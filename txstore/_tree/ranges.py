"""Plans the requests for many chunks, so that those which lie close together in an object or source share one.

Reading through the gap between two chunks wastes its bytes, and saves a request. The constants below weigh the two,
differently for a disk and for remote storage.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from txstore._format.rows import Ints, Place, Rows

# A longer gap costs more than a request does.
_LOCAL_GAP_BYTES = 16 << 10
_REMOTE_GAP_BYTES = 256 << 10
_LOCAL_RANGE_BYTES = 2 << 20
_REMOTE_RANGE_BYTES = 4 << 20
_WASTE_ALLOWED = 0.1
_MANY_RANGES = 1024
_CHUNKS_PER_RANGE = 1024


class Range(NamedTuple):
    """The bytes from `start` up to `stop` of a place, and the numbers of the rows that lie in them."""

    place: Place
    start: int
    stop: int
    rows: Ints


def merge_ranges(rows: Rows, is_remote: Callable[[Place], bool]) -> list[Range]:
    """Return ranges that between them hold every row that is not a tombstone. The rows' lengths must be known."""
    numbers: dict[Place, int] = {}  # each page of rows has its own list of places, so one place can recur
    place = rows.per_place(lambda each: numbers.setdefault(each, len(numbers)))
    order = np.flatnonzero(rows.present)
    if not len(order):
        return []
    order = order[np.lexsort((rows.offset[order], place[order]))]
    place, start, length = place[order], rows.offset[order], rows.length[order]
    stop = start + length
    places = list(numbers)
    remote = np.array([is_remote(each) for each in places])[place]

    # Gaps are read through, the smallest first, while they add little, or while the requests would be too many.
    gap = np.maximum(start[1:] - stop[:-1], 0)
    may_join = (place[1:] == place[:-1]) & (gap <= np.where(remote[1:], _REMOTE_GAP_BYTES, _LOCAL_GAP_BYTES))
    candidates = np.flatnonzero(may_join)[np.argsort(gap[may_join], kind="stable")]
    affordable = int(gap[candidates].cumsum().searchsorted(_WASTE_ALLOWED * length.sum(), "right"))
    joins = np.zeros(len(gap), bool)
    joins[candidates[: max(affordable, len(order) - _MANY_RANGES)]] = True

    # A long stretch is cut into pieces, which bounds memory and lets threads share the work.
    begins = np.append(True, ~joins)
    first = np.flatnonzero(begins)[begins.cumsum() - 1]
    by_bytes = (start - start[first]) // np.where(remote, _REMOTE_RANGE_BYTES, _LOCAL_RANGE_BYTES)
    by_count = (np.arange(len(order)) - first) // _CHUNKS_PER_RANGE
    begins[1:] |= (by_bytes[1:] != by_bytes[:-1]) | ((by_count[1:] != by_count[:-1]) & ~remote[1:])

    firsts = np.flatnonzero(begins)
    bounds = itertools.pairwise([*firsts.tolist(), len(order)])
    columns = place[firsts].tolist(), start[firsts].tolist(), np.maximum.reduceat(stop, firsts).tolist()
    return [
        Range(places[number], low, high, order[begin:end])
        for number, low, high, (begin, end) in zip(*columns, bounds, strict=True)
    ]
