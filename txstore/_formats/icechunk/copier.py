"""Copying the nodes of an Icechunk snapshot, given an earlier one that has been imported.

Only the chunks that differ are copied. They are found by comparing the two snapshots' references, since Icechunk's own
diffs leave some changes out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from txstore._api.door import Replay
from txstore._format.entries import Ref
from txstore._format.rows import Ints, Rows, newest_of
from txstore._formats.icechunk.refs import INLINE, NATIVE, VIRTUAL, Refs
from txstore._formats.icechunk.repository import IceNode, IceRepository
from txstore._formats.icechunk.stamps import SourceStamper
from txstore._model.arrow import to_numpy
from txstore._storage.input_files import BATCH_BYTES

_BATCH_ROWS = 1 << 18


class Imported(NamedTuple):
    """A version of a node, and our snapshot that has it at the same path."""

    node: IceNode
    snapshot: Ref


def in_batches(refs: Refs) -> Iterator[Refs]:
    """Split references into batches, each with a bounded number of rows and of bytes to copy."""
    ends = np.cumsum(np.where(refs.kind == VIRTUAL, 0, refs.length))
    start = 0
    while start < len(refs):
        stop = min(int(ends.searchsorted(ends[start] + BATCH_BYTES, "right")), start + _BATCH_ROWS)
        yield refs.take(np.arange(start, stop))
        start = stop


class NodeCopier:
    def __init__(self, source: IceRepository, stamper: SourceStamper, replay: Replay) -> None:
        self._source, self._stamper, self._replay = source, stamper, replay

    def put(self, node: IceNode, earlier: Imported | None) -> None:
        """Put a node in the new snapshot. It shares whatever chunks it can with `earlier`, another version of it."""
        if earlier and len(earlier.node.grid or ()) != len(node.grid or ()):
            earlier = None
        self._replay.put(node.path, node.id, node.document, earlier and (earlier.snapshot, earlier.node.path))
        if node.grid is None or (earlier and (earlier.node.grid, earlier.node.pieces) == (node.grid, node.pieces)):
            return
        old = self._source.refs(earlier.node, node) if earlier else Refs.join([], len(node.grid))
        is_parent = earlier is not None and earlier.snapshot == self._replay.parent
        new = self._source.refs(node, earlier and earlier.node, old if is_parent else None)
        positions = new.positions_in(old)
        is_gone = np.ones(len(old), bool)
        is_gone[positions[positions >= 0]] = False
        self._replay.write(node.path, [Rows.tombstones(old.axes[:, is_gone])])
        changed, natives = new.where(~new.equal_to(old, positions)), old.where(old.kind == NATIVE)
        origins = _origins(changed, natives)
        self._replay.write(node.path, self._batches(node, changed, origins, natives, earlier))

    def _batches(
        self, node: IceNode, changed: Refs, origins: Ints, natives: Refs, earlier: Imported | None
    ) -> Iterator[Rows]:
        replay, done = self._replay, 0
        for batch in in_batches(changed):
            parts, origin = [], origins[done : done + len(batch)]
            done += len(batch)
            if len(virtual := batch.where(batch.kind == VIRTUAL)):
                sources, numbers = self._stamper.stamps(virtual)
                parts.append(replay.references(virtual.axes, sources, numbers, virtual.offset, virtual.length))
            if len(inline := batch.where(batch.kind == INLINE)):
                parts.append(replay.store(node.path, inline.axes, inline.what.to_pylist()))
            if (is_new := (batch.kind == NATIVE) & (origin < 0)).any():
                axes = batch.axes[:, is_new]
                parts.append(replay.store(node.path, axes, self._source.chunks(node, axes)))
            if earlier and (has_moved := origin >= 0).any():
                place = earlier.snapshot, earlier.node.path
                parts.append(replay.moved(place, natives.axes[:, origin[has_moved]], batch.axes[:, has_moved]))
            yield newest_of(parts)


def _origins(changed: Refs, natives: Refs) -> Ints:
    """Return, for each changed row, the old native chunk that it was before a shift, or -1 if it is new."""
    if not len(natives):
        return np.full(len(changed), -1)
    found = to_numpy(pc.index_in(changed.what, natives.what).fill_null(-1))
    is_same = (
        (changed.kind == NATIVE) & (changed.offset == natives.offset[found]) & (changed.length == natives.length[found])
    )
    return np.where(is_same, found, -1)
