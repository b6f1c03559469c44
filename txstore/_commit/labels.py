"""Whether two versions of some labels are the same, as far as both reach.

Metadata and checksums nearly always tell. They cannot when an append has rewritten a partly filled chunk, or when equal
values are stored in another way. Only then are the chunks in doubt decoded.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

import numpy as np

from txstore._dataset.dataset import Labelling
from txstore._dataset.tree_dataset import Nodes, TreeDataset
from txstore._draft.changes import describe_documents
from txstore._errors import CorruptionError, StorageError
from txstore._format.records import Node
from txstore._format.rows import Ints, Mask
from txstore._model import cf, limits
from txstore._model.differences import unequal
from txstore._model.values import Values
from txstore._tree import index
from txstore._tree.compare import same_layout
from txstore._tree.connection import Connection


def relabelling(
    labelling: Labelling, old: TreeDataset, new: TreeDataset, base: TreeDataset | None = None
) -> str | None:
    """Say in words what was done to some labels. Return None if they are kept, or one version has none.

    `base` is the version that both come from. Labels that were still to be written there may become anything.
    """
    before, after = old.labels_node(labelling), new.labels_node(labelling)
    if before is None or after is None or before == after:
        return None
    versions = _TwoVersions(labelling, old, new, before, after)
    try:
        if labelling.kind == "auxiliary":  # it is data too, and may be corrected
            return versions.reordering()
        if labelling.kind == "index" and not versions.are_as_many:  # AnnData never appends in place
            return "changed the length of this index"
        return versions.change(base if base and base.labels_node(labelling) else None)
    except (StorageError, CorruptionError):
        raise
    except Exception as error:  # a source that is not allowed, or any failure of a codec
        return f"rewrote this coordinate, which cannot be compared ({str(error).rstrip('.')})"


def relabelled_arrays(
    connection: Connection, paths: Iterable[str], old: Nodes, new: Nodes, base: Nodes | None = None
) -> Iterator[str]:
    """Yield those of some arrays whose labels differ between two versions, or cannot be read to tell."""
    before, after = TreeDataset(connection, old), TreeDataset(connection, new)
    origin = None if base is None else TreeDataset(connection, base)

    @cache
    def has_changed(labelling: Labelling) -> bool:
        try:
            return relabelling(labelling, before, after, origin) is not None
        except (StorageError, CorruptionError):
            return True

    return (path for path in paths if any(map(has_changed, before.labellings_of(path))))


def count_moves(old: Values, new: Values) -> tuple[int, int]:
    """Count the positions of both versions whose values differ, and the values that have left one place for another."""
    changed, left, arrived = left_and_arrived(old, new)
    return changed, int(min(np.isin(arrived, left).sum(), np.isin(left, arrived).sum()))


def left_and_arrived(old: Values, new: Values) -> tuple[int, Values, Values]:
    """Count the positions of both versions whose values differ. Return each version's values there and past them."""
    shared = min(len(old), len(new))
    is_changed = unequal(old[:shared], new[:shared])
    left, arrived = (np.concatenate([each[:shared][is_changed], each[shared:]]) for each in (old, new))
    return int(is_changed.sum()), left, arrived


class _TwoVersions:
    """Two versions of the array that holds some labels. They are compared at the positions that both have."""

    def __init__(self, labelling: Labelling, old: TreeDataset, new: TreeDataset, before: Node, after: Node) -> None:
        self._labelling, self._old, self._new = labelling, old, new
        self._before, self._after = before, after
        self._metadata = [version.node(version.array_of(labelling)) for version in (old, new)]
        self._length = min((metadata.shape or (0,))[0] for metadata in self._metadata)
        self._write = describe_documents("", before, after)

    @property
    def are_as_many(self) -> bool:
        return self._metadata[0].shape == self._metadata[1].shape

    def change(self, base: TreeDataset | None) -> str | None:
        if rescaled := self._rescaled():
            return f"changed the {' and '.join(sorted(rescaled))} of this coordinate"
        if not len(self._in_doubt):
            return None
        changed = unequal(self._read(self._old), self._read(self._new))
        if changed.any() and base is not None:
            changed &= ~self._unwritten(base)[self._in_doubt]
        return f"changed {int(changed.sum()):,} of the values of this coordinate" if changed.any() else None

    def reordering(self) -> str | None:
        if not len(self._in_doubt):
            return None
        old, new = self._read(self._old), self._read(self._new)
        if not unequal(old, new).any():
            return None
        if len(np.unique(old)) == len(old):
            with_rests = np.concatenate([old, self._rest(self._old)]), np.concatenate([new, self._rest(self._new)])
            is_reordered = count_moves(*with_rests)[1] > 0
        else:  # with repeats, a value that is found elsewhere may as well be a correction
            is_reordered = not unequal(np.sort(old), np.sort(new)).any()
        return "put the values of this coordinate in another order, or at other positions" if is_reordered else None

    def _rescaled(self) -> set[str]:
        """Return the attributes whose change makes other labels of the same numbers."""
        names = cf.meaning_attributes(self._write.attributes).difference(cf.MASKS)
        # xarray drops the midnight from an epoch when it saves a dataset again.
        old, new = (re.sub("[ T]00:00:00$", "", str(each.attributes.get("units"))) for each in self._metadata)
        return names if " since " in old + new and old != new else names - {"units"}

    @cached_property
    def _in_doubt(self) -> Ints:
        """The positions in the chunks that differ, or all of them if the versions are not stored alike."""
        grid = self._metadata[0].grid
        if self._write.effect != "edit" or not same_layout(self._before, self._after) or grid is None:
            return self._every_position()
        comparer, last = self._old.connection.comparer, grid.chunk_at(0, self._length - 1) if self._length else -1
        changed = comparer.changed_rows(index.runs_of(self._before), index.runs_of(self._after))
        chunks = np.concatenate([np.empty(0, np.int64), *(rows.axes[0] for rows, _ in changed)])
        if not (chunks <= last).any():
            return np.empty(0, np.int64)
        return np.flatnonzero(np.isin(grid.chunks_at(0, self._every_position()), chunks))

    def _every_position(self) -> Ints:
        if self._length > limits.LABELS:
            raise ValueError("they are too many")
        return np.arange(self._length)

    def _read(self, version: TreeDataset) -> Values:
        return version.array(version.array_of(self._labelling)).read((self._in_doubt,))

    def _rest(self, version: TreeDataset) -> Values:
        """Read the first of the labels that lie past the other version's end."""
        rest = slice(self._length, self._length + limits.LABELS)
        return version.array(version.array_of(self._labelling)).read((rest,))

    def _unwritten(self, base: TreeDataset) -> Mask:
        """Say where a coordinate that was created empty was still to be filled. One fill value alone may be a label."""
        array = base.array(base.array_of(self._labelling))
        values = array.read((slice(self._length),))
        unwritten = np.zeros(self._length, bool)
        unwritten[: len(values)] = ~unequal(values, np.array([array.fill_value], values.dtype))
        return unwritten if unwritten.sum() > 1 else np.zeros_like(unwritten)
