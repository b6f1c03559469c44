"""What a client is told of a failure. The cause goes only to the log, as it may name a URL with a secret in it."""

from __future__ import annotations

import logging
from http import HTTPStatus

from txstore._errors import (
    CorruptionError,
    SessionExpiredError,
    StorageError,
    TxstoreError,
    VirtualAccessError,
    VirtualSourceError,
)
from txstore._export.forms import NoFormError

log = logging.getLogger("txstore.serve")

_REPLIES: dict[type[Exception], tuple[HTTPStatus, str]] = {
    SessionExpiredError: (HTTPStatus.GONE, "This snapshot has expired."),
    VirtualAccessError: (HTTPStatus.BAD_GATEWAY, "A chunk is in a source that the server is not allowed to read."),
    VirtualSourceError: (HTTPStatus.BAD_GATEWAY, "A chunk is in a source that is missing, changed or out of reach."),
    StorageError: (HTTPStatus.SERVICE_UNAVAILABLE, "The repository's storage failed. Try again."),
    CorruptionError: (HTTPStatus.INTERNAL_SERVER_ERROR, "The repository is damaged."),
}
_OTHERWISE = HTTPStatus.INTERNAL_SERVER_ERROR, "The server could not read this."


def report(error: Exception, what: str) -> tuple[HTTPStatus, str]:
    """Log a failure, and return the status and the words for the reply."""
    log.error("%r failed: %s", what, error, exc_info=not isinstance(error, TxstoreError))
    if isinstance(error, NoFormError):
        return HTTPStatus.NOT_IMPLEMENTED, str(error)
    status, words = next((reply for kind, reply in _REPLIES.items() if isinstance(error, kind)), _OTHERWISE)
    return status, f"{words} The server's log has the cause."


class PageError(Exception):
    """A failure whose words were written for the page. Those of any other exception are never shown."""

    def __init__(self, words: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        super().__init__(words)
        self.words, self.status = words, status


def explained(error: Exception, what: str) -> PageError:
    """Return what to tell the visitor of any failure. One that is not a PageError is also logged."""
    if isinstance(error, PageError):
        return error
    status, words = report(error, what)
    return PageError(words, status)
