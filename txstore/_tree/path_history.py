"""Finds the commits that changed something at or below a path. Only the pages that hold that path are read."""

from __future__ import annotations

from collections.abc import Iterator

from txstore._format import keys
from txstore._format.entries import Commit, Entry, Ref, State
from txstore._log.state import committed_ref, is_live
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


def touching(connection: Connection, state: State, entries: Iterator[Entry], path: str) -> Iterator[Entry]:
    """Keep the commits whose contents at or below a path differ from their first parent's.

    Expired commits are left out. One whose parent has expired, or that has none, is judged by its write set.
    """

    def judge(entry: Entry) -> Entry | None:
        ref = committed_ref(entry)
        if ref is None or not isinstance(entry.action, Commit) or not is_live(state, ref.position):
            return None
        parents = [parent for parent in entry.action.parents[:1] if is_live(state, parent.position)]
        with connection.explaining(ref, *parents):
            if parents:
                return entry if _differ(connection, connection.tree(parents[0]), connection.tree(ref), path) else None
            return entry if _wrote(connection, ref, path) else None

    judged = connection.runtime.map(judge, entries) if connection.storage.remote else map(judge, entries)
    return (entry for entry in judged if entry is not None)


def _differ(connection: Connection, old: StoredTree, new: StoredTree, path: str) -> bool:
    """Say whether any node or value at or below a path reads differently in two trees."""
    prefix = keys.folder_prefix(path)
    same_node, same_value = connection.comparer.same_state, connection.comparer.same_value
    return not (
        same_node(old.nodes.get(path), new.nodes.get(path))
        and all(same_node(before, after) for _, before, after in old.nodes.differences(new.nodes, prefix))
        and same_value(old.values.get(path), new.values.get(path))
        and all(same_value(before, after) for _, before, after in old.values.differences(new.values, prefix))
    )


def _wrote(connection: Connection, ref: Ref, path: str) -> bool:
    """Say whether a commit's write set touches anything at or below a path.

    It serves when no parent can be compared.
    """
    write_set = connection.write_set(ref)
    if any(write.effect == "replace" and not write.path for write in write_set.nodes):  # as a clone's first does
        return next(connection.tree(ref).subtree(path), None) is not None
    return any(keys.is_within(name, path) for name in [*write_set.keys, *(write.path for write in write_set.nodes)])
