"""Keeps the record of imported files when a dataset is saved anew, which deletes it along with its coordinate.

What is saved anew may be those files' data with corrections, or a fresh start that waits for them. Only the user knows
which. So the record is kept under other names, and says no more than that those files must not replace data unasked.
"""

from __future__ import annotations

from functools import partial

import xxhash

from txstore._draft.draft import Draft
from txstore._format import keys
from txstore._format.records import Node
from txstore._tree import index


def keep_known_files(draft: Draft) -> None:
    """Set aside each record whose coordinate the draft has deleted and made again. The buffer must be spilled.

    Not so if it has a record again, or comes from a restore, or if an array was left empty, as in a template.
    """
    if draft.borrowed or not draft.dropped_records:
        return
    with_records = {
        _home_of(key) for key, value in draft.changes.values.items() if value and keys.lists_known_files(key)
    }
    for home in sorted(set(map(_home_of, draft.dropped_records)) - with_records):
        edit = draft.changes.edits.get(home)
        if edit and edit.whole and edit.after and edit.after.index and not _is_any_emptied(draft, home):
            draft.at_once(partial(_set_aside, home))


def _home_of(key: str) -> str:
    return key.rsplit("/", 2)[0]


def _set_aside(home: str, draft: Draft) -> None:
    for key, value in draft.dropped_records.items():
        if _home_of(key) == home:
            name = keys.BEFORE_A_RESAVE + xxhash.xxh3_64_hexdigest(repr(value).encode())
            draft.set_value(f"{home}/{keys.KNOWN_FILES}/{name}", value)


def _is_any_emptied(draft: Draft, home: str) -> bool:
    def has_chunks(node: Node | None) -> bool:
        return index.has_chunks(draft.reader, index.runs_of(node))

    edits = (edit for path, edit in draft.changes.edits.items() if keys.is_within(path, home.rpartition("/")[0]))
    return any(edit.after and has_chunks(edit.before) and not has_chunks(edit.result) for edit in edits)
