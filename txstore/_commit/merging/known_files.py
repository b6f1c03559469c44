"""Merges the record of imported files, to which both sides add whenever each imports a file."""

from __future__ import annotations

from txstore._commit.merging.sides import Sides
from txstore._format.keys import KNOWN_FILE_BYTES
from txstore._tree.tree import Tree


def merged_known_files(sides: Sides, key: str) -> bytes:
    """Return a key's entries that either side added, and those that neither removed."""

    def entries(tree: Tree) -> dict[bytes, None]:
        value = tree.values.get(key)
        data = bytes(sides.connection.values.read(value)) if value else b""
        return {data[start : start + KNOWN_FILE_BYTES]: None for start in range(0, len(data), KNOWN_FILE_BYTES)}

    base, ours, theirs = map(entries, (sides.base_tree, sides.ours.tree, sides.theirs.tree))
    return b"".join(entry for entry in ours | theirs if entry not in base or (entry in ours and entry in theirs))
