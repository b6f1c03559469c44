"""Copying virtual chunks into the repository."""

from __future__ import annotations

from collections.abc import Iterator

from txstore._errors import NotFoundError
from txstore._format import keys
from txstore._format.records import Value, Virtual
from txstore._format.rows import VIRTUAL
from txstore._runtime import Progress
from txstore._session.transaction import Transaction
from txstore._tree import index
from txstore._tree.tree import Tree, chunk_keys

_READS_AT_ONCE = 8


def materialize(transaction: Transaction, path: str, progress: Progress) -> int:
    connection = transaction.connection
    before = transaction.contents(reading=path)
    if path and before.nodes.get(path) is None:
        raise NotFoundError(f"Cannot materialize /{path}: there is no array or group there.")
    done = 0
    with transaction.trial() as workspace:
        tree = workspace.draft.copy()
        total = sum(index.totals(tree.reader, index.runs_of(node)).virtual for _, node in tree.subtree(path))
        total += sum(isinstance(value, Virtual) for _, value in tree.values.items(keys.folder_prefix(path)))
        for key, data in connection.runtime.map(
            lambda item: (item[0], connection.values.read(item[1])), _virtual_values(tree, path), _READS_AT_ONCE
        ):
            workspace.set_bytes(key, data)
            done += 1
            progress("Copying chunks", done, total)
    return done


def _virtual_values(tree: Tree, top: str) -> Iterator[tuple[str, Value]]:
    for path, node in tree.subtree(top):
        for rows in index.scan(tree.reader, index.runs_of(node)):
            rows = rows[rows.kinds() == VIRTUAL]
            for row, key in enumerate(chunk_keys(path, node.index, rows) if node.index else ()):
                if value := rows.value(row):
                    yield key, value
    yield from (item for item in tree.values.items(keys.folder_prefix(top)) if isinstance(item[1], Virtual))
