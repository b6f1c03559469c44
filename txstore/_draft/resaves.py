"""Keeps the record of imported files when a dataset is saved anew, which deletes it along with its coordinate.

What is saved anew is written after those files were, so they must not undo it, any more than another correction.
"""

from __future__ import annotations

from functools import partial

from txstore._draft.draft import Draft
from txstore._format import keys
from txstore._format.records import Node
from txstore._tree import index


def keep_known_files(draft: Draft) -> None:
    """Put back each record whose coordinate the draft has deleted and made again. The buffer must be spilled.

    Not so if it has a new record, or comes from a restore, or an array was left empty: that is a fresh start.
    """
    records: dict[str, list[str]] = {}
    for key in filter(keys.lists_known_files, draft.changes.values):
        records.setdefault(key.rsplit("/", 2)[0], []).append(key)
    for home, own in () if draft.borrowed else records.items():
        edit = draft.changes.edits.get(home)
        is_made_again = bool(edit and edit.whole and edit.before and edit.after and edit.after.index)
        if is_made_again and not any(map(draft.changes.values.get, own)) and not _is_any_emptied(draft, home):
            draft.at_once(partial(_put_back, own))


def _put_back(deleted: list[str], draft: Draft) -> None:
    for key in deleted:
        draft.set_value(key, draft.base.values.get(key))


def _is_any_emptied(draft: Draft, home: str) -> bool:
    def has_chunks(node: Node | None) -> bool:
        return index.has_chunks(draft.reader, index.runs_of(node))

    edits = (edit for path, edit in draft.changes.edits.items() if keys.is_within(path, home.rpartition("/")[0]))
    return any(edit.after and has_chunks(edit.before) and not has_chunks(edit.result) for edit in edits)
