"""What a visitor is told when something cannot be shown."""

from __future__ import annotations

from http import HTTPStatus

from txstore._serve.failures import report


class Problem(Exception):
    """A failure whose words were written for the page. Those of any other exception are never shown."""

    def __init__(self, words: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        super().__init__(words)
        self.words, self.status = words, status


def explained(error: Exception, what: str) -> Problem:
    """Return what to tell the visitor of any failure. One that is not a Problem is also logged."""
    if isinstance(error, Problem):
        return error
    status, words = report(error, what)
    return Problem(words, status)
