"""Finds the gaps of stored arrays. `_model/gaps.py` says what a gap is."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SessionDataset, find_item, get_key, set_key
from txstore._dataset.array import Array
from txstore._format.keys import ALLOWS_GAPS, join
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.chunk_refs import chunk_coords, chunk_numbers
from txstore._model.gaps import fill_is_missing
from txstore._model.labels import Labels
from txstore._model.untrusted import reading

if TYPE_CHECKING:
    from txstore._api.session import Session

_CHUNKS_AT_ONCE = 1 << 18


def allows_gaps(stored: SessionDataset, array: ArrayInfo) -> bool:
    """Say whether a stored array is marked as one that may have gaps."""
    return find_item(stored.session, join(array.path, ALLOWS_GAPS)) is not None and fill_is_missing(array)


def mark_for_gaps(session: Session, array: ArrayInfo, along: Collection[str]) -> None:
    if find_item(session, key := join(array.path, ALLOWS_GAPS)) is None:
        set_key(session, key, json.dumps([name for name in array.dimensions if name in along]).encode())


def marked_axes(stored: SessionDataset, array: ArrayInfo) -> tuple[int, ...]:
    """Return the axes on which the steps of an array differ, as its mark has them."""
    with reading(f"the note on the gaps of {array.path!r}"):
        return array.axes_of(list(json.loads(get_key(stored.session, join(array.path, ALLOWS_GAPS)) or b"[]")))


def have_chunks(array: Array, axes: Sequence[int], positions: Ints) -> Mask:
    """Say for some steps whether any chunk of theirs exists. Their positions are shaped (axes, steps)."""
    grid = array.info.grid
    others = [axis for axis in range(len(grid.shape)) if axis not in axes]
    counts, other_counts = (tuple(grid.counts[axis] for axis in each) for each in (axes, others))
    of_steps = np.array([grid.chunks_at(axis, along) for axis, along in zip(axes, positions, strict=True)])
    distinct, which = np.unique(chunk_numbers(of_steps.T, counts), return_inverse=True)
    found, tried, total = np.zeros(len(distinct), bool), 0, math.prod(other_counts)
    # Most steps are settled by their first chunk.
    while tried < total and len(rest := np.flatnonzero(~found)):
        numbers = np.arange(tried, min(tried + max(_CHUNKS_AT_ONCE // len(rest), 1), total) if tried else 1)
        for batch in np.array_split(rest, len(rest) // _CHUNKS_AT_ONCE + 1):
            coords = np.empty((len(grid.shape), len(batch), len(numbers)), np.int64)
            coords[list(axes)] = chunk_coords(distinct[batch], counts).T[:, :, None]
            coords[others] = chunk_coords(numbers, other_counts).T[:, None, :]
            rows = array.chunks.locate(coords.reshape(len(grid.shape), -1))
            found[batch] = rows.present.reshape(len(batch), -1).any(axis=1)
        tried += len(numbers)
    return np.asarray(found[which])


def has_every_chunk(stored: SessionDataset, array: ArrayInfo) -> bool:
    """Say whether nothing of an array reads as its fill value. Of a shard, that cannot be told without reading it."""
    assert array.metadata is not None
    if not array.has_regular_chunks or any(codec.inner for codec in array.metadata.codecs):
        return False
    stats = stored.session.chunk_stats(array.path)
    return stats.inline + stats.native + stats.virtual >= math.prod(array.grid.counts)


def place_in_words(labels: dict[str, Labels], position: Sequence[int]) -> str:
    """Write where a step is. Its labels follow the names of their dimensions, if there are several."""
    shown = [each.show(at) for each, at in zip(labels.values(), position, strict=False)]
    return ", ".join(
        shown if len(labels) == 1 else (f"{name} {text}" for name, text in zip(labels, shown, strict=True))
    )
