"""Which snapshot answers a client that reads through a branch, whose tip may move while it reads.

Metadata comes from the tip, and *pins* the client: it then gets the chunks of that snapshot. A client with no pin got
its metadata elsewhere, at some time. It gets the tip's chunks only if they would fit any metadata that it could have.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING

from txstore._api.door import array_above, get_documents, relabelled_between
from txstore._cache import Cache
from txstore._errors import NotFoundError, SessionExpiredError
from txstore._format.keys import ancestors, chunk_splits
from txstore._model.metadata import Metadata, parse_metadata
from txstore._runtime import Runtime

if TYPE_CHECKING:
    from txstore import Repository, Session

_PINS_BYTES = 32 << 20
_VERDICTS_BYTES = 1 << 20
_MOST_TIPS = 1000
_MOST_ENTRIES = 20_000


class Pins:
    """Remembers which snapshot each client's metadata came from."""

    def __init__(self) -> None:
        self._pins: Cache[tuple[int, str]] = Cache(_PINS_BYTES)
        self._clock = itertools.count()

    def note(self, reader: Hashable, document_key: str, snapshot_id: str) -> None:
        """Pin a reader, which is a client together with the view and the rev that it asked for."""
        path = document_key.rpartition("/")[0]
        self._pins.put((reader, path), (next(self._clock), snapshot_id), len(path))

    def snapshot_for(self, reader: Hashable, key: str) -> str | None:
        """Return the snapshot of the reader's latest metadata that covers a key. A group's covers all below it."""
        pins = [pin for path in ancestors(key) if (pin := self._pins.peek((reader, path)))]
        return max(pins)[1] if pins else None


class Moves:
    """Tells whether the chunks of an array have always meant the same on a branch. Its calls may wait."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._at_tips: Cache[bool] = Cache(_VERDICTS_BYTES)
        self._steady_until: Cache[int] = Cache(_VERDICTS_BYTES)
        """For a branch and an array, a position in the log up to which it has not moved."""

    def may_have_moved(self, rev: str, tip: Session, key: str) -> bool:
        """Say whether a key may have meant another part of its array earlier on a branch.

        The answer is also yes if the history is too long to go through, or has expired.
        """
        if (path := array_above(tip, key)) is not None:
            return self._may_have_moved(rev, tip, path)
        # The client would read a chunk of an array that has gone as fill.
        return any(self._may_have_moved(rev, tip, path) for path, _ in chunk_splits(key))

    def _may_have_moved(self, rev: str, tip: Session, path: str) -> bool:
        def judge() -> tuple[bool, int]:
            branch = rev.partition("~")[0]
            return branch in self._repository.list_branches() and self._has_moved(branch, path), len(path)

        return self._at_tips.get((rev, tip.snapshot_id, path), judge)

    def _has_moved(self, branch: str, path: str) -> bool:
        steady = self._steady_until.peek((branch, path)) or 0
        unseen = itertools.takewhile(lambda entry: entry.position > steady, self._repository.ops_log())
        entries = list(itertools.islice(unseen, _MOST_ENTRIES + 1))
        steps = [(each.previous_id, each.snapshot_id) for each in entries if each.name == branch and each.previous_id]
        if len(entries) > _MOST_ENTRIES or len(steps) > _MOST_TIPS:
            return True
        try:
            if any(Runtime().map(lambda step: self._moves(path, *step), steps)):
                return True
        except (NotFoundError, SessionExpiredError):
            return True
        if entries:
            self._steady_until.put((branch, path), entries[0].position, len(path))
        return False

    def _moves(self, path: str, old_id: str, new_id: str | None) -> bool:
        old = self._repository.readonly_session(snapshot_id=old_id)
        if (before := _array_at(old, path)) is None:
            return False
        new = self._repository.readonly_session(snapshot_id=new_id) if new_id else None
        if new is None or (after := _array_at(new, path)) is None or not after.extends(before):
            return True
        return bool(relabelled_between(old, new, [path]))


def _array_at(session: Session, path: str) -> Metadata | None:
    node = parse_metadata(get_documents(session, path))
    return node if node.kind == "array" else None
