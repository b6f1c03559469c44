"""From a rev in a URL to a session and its views, shared by all requests."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from txstore._cache import Cache
from txstore._export.view import CACHE_BYTES, View

if TYPE_CHECKING:
    from txstore import Repository, Session

_FRESH_SECONDS = 0.5
_ID_FRESH_SECONDS = 30  # an id never moves, but its snapshot may expire
_SESSIONS_KEPT = 64
_SESSION_BYTES = 1 << 20
_VIEWS_KEPT = 16


class Snapshots:
    """A bounded cache of sessions and views. Its calls may wait for the storage, so make them in a thread."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._sessions: Cache[Session] = Cache(_SESSIONS_KEPT * _SESSION_BYTES)
        self._views: Cache[View] = Cache(_VIEWS_KEPT * CACHE_BYTES)

    def session(self, rev: str) -> Session:
        """Return a session at a rev. Each rev is looked up at most once in a short period, however many ask."""
        now = time.monotonic()
        as_an_id = ("id", rev, now // _ID_FRESH_SECONDS)
        if (session := self._sessions.peek(as_an_id)) is not None:
            return session
        session = self._sessions.get(
            ("rev", rev, now // _FRESH_SECONDS), lambda: (self.repository.readonly_session(rev=rev), _SESSION_BYTES)
        )
        if session.snapshot_id == rev:
            self._sessions.put(as_an_id, session, _SESSION_BYTES)
        return session

    def view(self, name: str, rev: str) -> View:
        session = self.session(rev)
        key = session.snapshot_id, name
        return self._views.get(key, lambda: (View(session, name, consolidated=True), CACHE_BYTES))
