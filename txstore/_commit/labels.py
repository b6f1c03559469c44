"""Whether two versions of some labels are the same, as far as both reach.

Metadata and checksums nearly always tell. They cannot when an append has rewritten a partly filled chunk, or when equal
values are stored in another way. Only then are the chunks in doubt decoded, by zarr.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txstore._dataset.dataset import Dimensions, Labelling, Nodes
from txstore._draft.changes import describe_documents
from txstore._errors import CorruptionError, StorageError
from txstore._format.records import Node
from txstore._format.rows import Rows
from txstore._model.metadata import meaning_attributes, parse_metadata
from txstore._quiet import without_zarrs_warnings
from txstore._tree import index
from txstore._tree.compare import same_layout
from txstore._tree.connection import Connection
from txstore._tree.tree import chunk_keys

_MOST_LABELS = 20_000_000
_MASKS = {"_FillValue", "missing_value"}


def relabelling(
    connection: Connection, labelling: Labelling, old: Dimensions, new: Dimensions, base: Dimensions | None = None
) -> str | None:
    """What was done to some labels, in words. None if they are kept, or one version has none.

    `base` is the version that both come from. Labels that were still to be written there may become anything.
    """
    before, after = old.labels(labelling), new.labels(labelling)
    if before is None or after is None or before == after:
        return None
    labels = _Labels(connection, before, after)
    try:
        if labelling.kind == "auxiliary":  # it is data too, and may be corrected
            return labels.reordering()
        if labelling.kind == "index" and not labels.are_as_many:  # AnnData never appends in place
            return "changed the number of these labels"
        return labels.change(base.labels(labelling) if base else None)
    except (StorageError, CorruptionError):
        raise
    except Exception as error:  # a source that is not allowed, or any failure of a codec
        return f"rewrote these labels, which cannot be compared ({str(error).rstrip('.')})"


def relabelled_arrays(
    connection: Connection, paths: Iterable[str], old: Nodes, new: Nodes, base: Nodes | None = None
) -> Iterator[str]:
    """Those of some arrays whose labels differ between two versions, or cannot be read to tell."""
    before, after, origin = Dimensions(old), Dimensions(new), None if base is None else Dimensions(base)

    @cache
    def has_changed(labelling: Labelling) -> bool:
        try:
            return relabelling(connection, labelling, before, after, origin) is not None
        except (StorageError, CorruptionError):
            return True

    return (path for path in paths if any(map(has_changed, before.labellings_of(path))))


class _Labels:
    def __init__(self, connection: Connection, old: Node, new: Node) -> None:
        self._connection = connection
        self._old, self._new = old, new
        self._metadata = [parse_metadata(node.documents) for node in (old, new)]
        self._length = min((metadata.shape or (0,))[0] for metadata in self._metadata)
        self._write = describe_documents("", old, new)

    @property
    def are_as_many(self) -> bool:
        return self._metadata[0].shape == self._metadata[1].shape

    def change(self, base: Node | None) -> str | None:
        if rescaled := self._rescaled():
            return f"changed the {' and '.join(sorted(rescaled))} of these labels"
        if self._differing_chunks == []:
            return None
        changed = _differ(*self._in_doubt())
        if changed.any() and base is not None:
            changed = changed & ~self._unwritten(base)
        return f"changed {int(changed.sum()):,} of these labels" if changed.any() else None

    def reordering(self) -> str | None:
        if self._differing_chunks == []:
            return None
        old, new = self._in_doubt()
        is_reordered = _differ(old, new).any() and not _differ(np.sort(old), np.sort(new)).any()
        return "put these labels in another order" if is_reordered else None

    def _rescaled(self) -> set[str]:
        """The attributes whose change makes other labels of the same numbers."""
        names = meaning_attributes(self._write.attributes) - _MASKS
        # xarray drops the midnight from an epoch when it saves a dataset again.
        old, new = (re.sub("[ T]00:00:00$", "", str(each.attributes.get("units"))) for each in self._metadata)
        return names if " since " in old + new and old != new else names - {"units"}

    @cached_property
    def _differing_chunks(self) -> list[tuple[Rows, Rows]] | None:
        """Those that hold labels of both versions. None if the versions are not stored alike."""
        if self._write.effect != "edit" or not same_layout(self._old, self._new):
            return None
        last = self._metadata[0].chunk_at(0, self._length - 1) if self._length else -1
        if last is None:
            return None
        changed = self._connection.comparer.changed_rows(index.runs_of(self._old), index.runs_of(self._new))
        return [(old[shared], new[shared]) for old, new in changed if (shared := old.axes[0] <= last).any()]

    def _in_doubt(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The labels of both versions, with fill values where their chunks are the same."""
        differing = self._differing_chunks
        old = self._decode(self._old, None if differing is None else [rows for rows, _ in differing])
        new = self._decode(self._new, None if differing is None else [rows for _, rows in differing])
        return old, new

    def _unwritten(self, base: Node) -> NDArray[np.bool_]:
        """Where a coordinate that was created empty was still to be filled in. One fill value alone may be a label."""
        values = self._decode(base, None)
        unwritten = np.zeros(self._length, bool)
        unwritten[: len(values)] = ~_differ(values, self._decode(base, []))
        return unwritten if unwritten.sum() > 1 else np.zeros_like(unwritten)

    def _decode(self, node: Node, batches: Iterable[Rows] | None) -> NDArray[Any]:
        """The shared labels of a version that had only some of its chunks, or with None all."""
        import zarr

        assert node.index is not None
        if self._length > _MOST_LABELS or any(b'"pickle"' in data for data in node.documents.values()):
            raise ValueError("they are too many, or pickled")
        files: dict[str, Any] = dict(node.documents)
        for rows in index.scan(self._connection.reader, node.index.runs) if batches is None else batches:
            names = chunk_keys("", node.index, rows)
            files |= {names[row]: data for row, data in self._connection.values.fetch(rows)}
        buffer = zarr.core.buffer.default_buffer_prototype().buffer
        store = zarr.storage.MemoryStore({key: buffer.from_bytes(bytes(data)) for key, data in files.items()})
        with without_zarrs_warnings():
            return np.asarray(zarr.open_array(store, mode="r")[: self._length])


def _differ(left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.bool_]:
    """NaN and NaT equal themselves."""
    return np.asarray((left != right) & ((left == left) | (right == right)))
