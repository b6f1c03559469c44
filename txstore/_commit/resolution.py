"""Resolves conflicts in favour of one side, as `on_conflict` asks.

Only a conflict over chunks, attributes or another key can be resolved so: the side that *gives way* drops its writes of
those, and keeps the rest of its changes. Any other kind of conflict raises whatever was asked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import numpy as np
from msgspec.structs import replace

from txstore._commit.rules import RESOLVED_BY_CHOICE
from txstore._draft.changes import Changes, Edit
from txstore._errors import Conflict, ConflictError, Message, TxstoreError, Wording
from txstore._format import documents
from txstore._format.records import NodeWrite, Run, WriteSet
from txstore._format.rows import Rows
from txstore._objects.writer import ObjectWriter
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.runs import find

OnConflict = Literal["raise", "ours", "theirs"]


def check_choice(on_conflict: str) -> None:
    if on_conflict not in get_args(OnConflict):
        raise TxstoreError(f"on_conflict must be 'raise', 'ours' or 'theirs', not {on_conflict!r}.")


def require_resolved(conflicts: Sequence[Conflict], on_conflict: OnConflict, failure: str, way_out: str) -> None:
    """Raise ConflictError unless `on_conflict` resolves every conflict.

    The message begins with `failure`. `way_out` is the advice for when choosing a side would not help.
    """
    lasting = [conflict for conflict in conflicts if conflict.kind not in RESOLVED_BY_CHOICE]
    if lasting:
        raise ConflictError(f"{failure}. {way_out}", conflicts if on_conflict == "raise" else lasting)
    if conflicts and on_conflict == "raise":
        raise ConflictError(
            Message(
                f"{failure}. To keep one side's version, ",
                Wording("set on_conflict to 'ours' or 'theirs'", "pass --on-conflict ours, or theirs"),
                ".",
            ),
            conflicts,
        )


def give_way(changes: Changes, winner: WriteSet, writer: ObjectWriter) -> Changes:
    """Return the changes without the chunks, attributes and keys that the winner wrote."""
    result = changes.copy()
    for key in winner.keys:
        result.values.pop(key, None)
    for write in winner.nodes:
        if (edit := result.edits.get(write.path)) is not None:
            result.put(write.path, _without(edit, write, writer))
    return result


def _without(edit: Edit, write: NodeWrite, writer: ObjectWriter) -> Edit:
    """Return an edit without the attributes and chunks of a write. A whole edit cannot be divided, and is unchanged."""
    if edit.whole or edit.before is None or edit.after is None:
        return edit
    kept = documents.without_changes(
        edit.before.documents,
        edit.after.documents,
        lambda fact: fact.kind == "attribute" and fact.name in write.attributes,
    )
    runs = (_subtract(run, write.chunks, writer) for run in edit.written)
    return replace(edit, after=replace(edit.after, documents=kept), written=tuple(run for run in runs if run))


def _subtract(run: Run, taken: Run, writer: ObjectWriter) -> Run:
    """Return a run without its rows at the coordinates that `taken` has."""
    if not taken or next(index.overlap(writer.reader, run, taken), None) is None:
        return run

    def remaining() -> Iterator[Rows]:
        for rows in index.rows_in(writer.reader, [run]):
            kept = np.ones(len(rows), bool)
            for numbers, _ in find(writer.reader, taken, rows.axes):
                kept[numbers] = False
            yield rows[kept]

    return write_run(writer, remaining())
