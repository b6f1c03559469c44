"""The errors that txstore raises, and the means to word one message for both Python and the command line.

None derives from FileNotFoundError or KeyError, because Zarr takes those for an absent chunk, and would return fill
values in place of the error.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_CONFLICTS_SHOWN = 20
_FAILURES_SHOWN = 200
_CHUNKS_SHOWN = 5
_WEB_USER = re.compile(r"(https?://)[^\s/?]*@")
# A URL may have spaces in its path, so its query is known by its own form.
_QUERY = re.compile(r"""\?[\w%][^\s'"]*[^\s'".,:;)]""")


def without_secrets(text: str) -> str:
    """Remove the query, the user and the password from each web URL in some text."""
    return _QUERY.sub("", _WEB_USER.sub(r"\1", text)) if "http://" in text or "https://" in text else text


@dataclass(frozen=True)
class Option:
    """An option that a message names: `overwrite=True` in Python and `--overwrite` on the command line."""

    name: str
    value: object = None
    """The value that the message advises, or None to name the option alone."""

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Wording:
    """Advice that is put differently on the command line, in a way that `Option` cannot express."""

    python: str
    command_line: str

    def __str__(self) -> str:
        return self.python


class Message(str):
    """The text of an error, warning or note as Python users read it. It keeps its parts for the command line.

        raise AlreadyExistsError(Message(f"{url} exists. Pass ", Option("overwrite", True), "."))

    To quote another message or an error, make it a part. An f-string would keep only its Python wording.
    """

    parts: tuple[str | Option | Wording, ...]

    def __new__(cls, *parts: str | Option | Wording | BaseException) -> Message:
        inner = tuple(inner for part in parts for inner in _parts_of(part))
        self = super().__new__(cls, "".join(map(str, inner)))
        self.parts = inner
        return self

    def as_clause(self) -> Message:
        """Return the message without its full stop, to go within another sentence."""
        *first, last = self.parts or ("",)
        return Message(*first, last.rstrip(".") if isinstance(last, str) else last)


def _parts_of(part: str | Option | Wording | BaseException) -> tuple[str | Option | Wording, ...]:
    if isinstance(part, BaseException):
        part = part.args[0] if len(part.args) == 1 and isinstance(part.args[0], Message) else str(part)
    if isinstance(part, Message):
        return part.parts
    return (without_secrets(part) if isinstance(part, str) else part,)


class TxstoreError(Exception):
    """The base of all txstore errors. Web URLs in the message lose their query, which may hold a signature."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(without_secrets(each) if type(each) is str else each for each in arguments))


class NotFoundError(TxstoreError):
    """The repository, branch, tag, snapshot or node that was asked for does not exist."""


class AlreadyExistsError(TxstoreError):
    """The repository, branch, tag or node to be created is already there."""


class StorageError(TxstoreError):
    """The storage failed or refused a request. The operation can be tried again."""


class CorruptionError(TxstoreError):
    """A stored object is missing or damaged."""


RESTORE_ADVICE = " Restore it from a backup; `txstore verify` shows what depends on it."
"""Ends the message of a CorruptionError. `txstore verify` leaves it out, as it goes on to show just that."""


class CommitOutcomeUnknownError(TxstoreError):
    """The storage failed while a change was being published, so it may or may not have landed."""


class SessionExpiredError(TxstoreError):
    """Expiry or garbage collection has overtaken what this operation builds on."""


class VirtualAccessError(TxstoreError):
    """A virtual reference points outside the prefixes that the reader allowed."""


class VirtualSourceError(TxstoreError):
    """The file behind a virtual reference is missing, too short or changed."""


@dataclass(frozen=True)
class Conflict:
    """One reason why two sets of changes cannot both be kept.

    `path` is the node or key concerned, `kind` names the rule that was broken, and `reason` says so in words.
    `attributes` names any attributes involved. `chunks` holds the first thousand chunk coordinates involved, and
    `chunk_count` counts them all. `cell_count` counts the cells that both sides changed. A refused merge stops
    reading after 256 MiB or 100,000 chunks, and then says "at least". `labels` has, by dimension, an array of the first
    thousand coordinate values involved, and `place` says in words where those are.
    """

    path: str
    kind: str
    reason: str
    attributes: tuple[str, ...] = ()
    chunks: tuple[tuple[int, ...], ...] = ()
    chunk_count: int = 0
    cell_count: int = 0
    labels: Mapping[str, Any] = field(default_factory=dict, compare=False)
    place: str = ""

    def __str__(self) -> str:
        if self.place:
            return f"/{self.path} at {self.place}: {self.reason}"
        details = [repr(name) for name in self.attributes] + [str(chunk) for chunk in self.chunks[:_CHUNKS_SHOWN]]
        if self.chunk_count > _CHUNKS_SHOWN:
            details.append(f"... ({self.chunk_count:,} chunks in all)")
        if self.cell_count:  # so that the coordinates of chunks are not taken for those of cells
            chunks = f", in the chunk{'s' * (self.chunk_count > 1)} {', '.join(details)}"
            return f"/{self.path}: {self.reason}{chunks if any(self.chunks) else ''}"
        return f"/{self.path}: {self.reason}" + (f": {', '.join(details)}" if details else "")


class ConflictError(TxstoreError):
    """Changes collide with somebody else's. `conflicts` says where."""

    def __init__(self, message: str, conflicts: Sequence[Conflict] = ()) -> None:
        self._message = message
        self.conflicts = list(conflicts)
        super().__init__(_with_list(message, [*map(str, self.conflicts)], _CONFLICTS_SHOWN))

    def followed_by(self, sentence: str) -> ConflictError:
        """Return the same error, with a sentence more before its list of conflicts."""
        return ConflictError(Message(self._message, " ", sentence), self.conflicts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._message, self.conflicts)


@dataclass(frozen=True)
class CheckFailure:
    """One way in which a snapshot fails its checks.

    `path` is the array or the dimension, and `check` is the key of the check, such as "range", or else "exists",
    "dimensions", "units" or "readable". `message` says what is wrong and where, as in
    "air at 2025-03-08: 100% missing, and at most 10% is allowed".
    """

    path: str
    check: str
    message: str

    def __str__(self) -> str:
        return str(self.message)


class CheckError(TxstoreError):
    """A protected branch has refused a change. It has not moved, and a session is intact.

    `failures` lists the checks that failed. It is empty for a reset, an amend or a deletion, which are never allowed.
    """

    def __init__(self, message: str, failures: Sequence[CheckFailure] = ()) -> None:
        self._message = message
        self.failures = list(failures)
        super().__init__(_with_list(message, [failure.message for failure in self.failures], _FAILURES_SHOWN))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._message, self.failures)


def _with_list(message: str, items: Sequence[str], most: int) -> Message:
    """Return a message followed by some items, one on each line. More than `most` are only counted."""
    lines = [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else items
    return Message(message, *(Message("\n  ", line) for line in lines))
