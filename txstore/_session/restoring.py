"""Making a node as it was in another snapshot. Its chunks are shared with that snapshot, which the commit borrows."""

from __future__ import annotations

import warnings

from txstore._commit.datasets import misfits_of_restored
from txstore._draft.draft import Draft
from txstore._errors import NotFoundError, TxstoreError
from txstore._format import keys
from txstore._format.entries import Ref
from txstore._format.records import Node
from txstore._session.reader import Reader
from txstore._session.writer import Writer
from txstore._tree.connection import Connection
from txstore._tree.tree import Tree

Replaced = list[tuple[str, Node | None, Node | None]]


def restore(reader: Reader, writer: Writer, path: str, ref: Ref) -> None:
    if writer.branch is None:
        raise TxstoreError("A fork cannot restore. Do that in the session, before forking.")
    connection = writer.connection

    def edit(draft: Draft) -> list[str]:
        then = connection.tree(ref)
        replaced = draft.at_once(lambda trial: _restore(connection, trial, then, path, ref))
        writer.generations.note_undoing(replaced)
        reader.depend_on(path)
        return misfits_of_restored(connection, then.nodes, draft.nodes, path, replaced)

    with reader.explaining(), connection.explaining(ref):
        misfits = writer.edit(edit)
    for misfit in misfits:
        warnings.warn(f"{misfit}. To keep the dataset whole, restore its group.", stacklevel=3)


def _restore(connection: Connection, draft: Draft, then: Tree, top: str, ref: Ref) -> Replaced:
    wanted = dict(then.subtree(top))
    if top and not wanted:
        raise NotFoundError(f"Cannot restore /{top}: snapshot {ref.id} has no array or group there.")
    for path in keys.ancestors(top):
        above, earlier = draft.nodes.get(path), then.nodes.get(path)
        if (above and above.index) or (earlier and earlier.index):
            raise TxstoreError(f"Cannot restore /{top}: /{path} is or was an array. Restore that instead.")
        if above is None and earlier is not None:
            wanted[path] = earlier

    present = dict(draft.subtree(top))
    pairs = ((path, present.get(path), wanted.get(path)) for path in sorted(present | wanted))
    replaced = [(path, old, new) for path, old, new in pairs if not connection.comparer.same_state(old, new)]
    for path, _, node in replaced:
        draft.replace_node(path, node)
    now, earlier_values = (dict(tree.values.items(keys.folder_prefix(top))) for tree in (draft, then))
    for key in sorted(now | earlier_values):
        if not connection.comparer.same_value(now.get(key), earlier_values.get(key)):
            draft.set_value(key, earlier_values.get(key))
    draft.borrowed |= {ref}
    return replaced
