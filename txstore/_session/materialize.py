"""Copying virtual chunks into the repository."""

from __future__ import annotations

from txstore._draft.draft import Draft
from txstore._draft.key_edits import set_bytes
from txstore._errors import NotFoundError
from txstore._format import keys
from txstore._format.records import Virtual
from txstore._format.rows import VIRTUAL
from txstore._runtime import Progress
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.tree import chunk_keys
from txstore._tree.values import ValueReader


def materialize(draft: Draft, values: ValueReader, top: str, progress: Progress) -> int:
    """Store the bytes of every virtual value at and below a path, and return how many there were.

    This takes many steps, so call it through `Draft.at_once`.
    """
    if top and draft.nodes.get(top) is None:
        raise NotFoundError(f"Cannot materialize /{top}: there is no array or group there.")
    arrays = [(path, node.index) for path, node in draft.subtree(top) if node.index]
    others = [item for item in draft.values.items(keys.folder_prefix(top)) if isinstance(item[1], Virtual)]
    total = len(others) + sum(index.totals(draft.reader, found.runs).virtual for _, found in arrays)
    done = 0

    def store(key: str, data: Bytes) -> None:
        nonlocal done
        set_bytes(draft, key, data)
        done += 1
        progress("Copying chunks", done, total)

    for path, found in arrays:
        for rows in index.scan(draft.reader, found.runs):
            virtual = rows[rows.kinds() == VIRTUAL]
            names = chunk_keys(path, found, virtual)
            for row, data in values.fetch(virtual):
                store(names[row], data)
    for key, value in others:
        store(key, values.read(value))
    return done
