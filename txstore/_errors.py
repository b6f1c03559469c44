"""Every error that txstore raises. None derives from FileNotFoundError or KeyError: Zarr reads those as fill values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_CONFLICTS_SHOWN = 20
_CHUNKS_SHOWN = 5


class TxstoreError(Exception):
    """The base of all txstore errors."""


class NotFoundError(TxstoreError):
    """No such repository, branch, tag, snapshot or node."""


class AlreadyExistsError(TxstoreError):
    """The repository, branch, tag or node to be created is already there."""


class StorageError(TxstoreError):
    """The storage failed or refused a request. The operation can be tried again."""


class CorruptionError(TxstoreError):
    """A stored object is missing or damaged."""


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

    `chunks` holds the first thousand chunk coordinates involved, and `chunk_count` counts them all.
    """

    path: str
    kind: str
    reason: str
    attributes: tuple[str, ...] = ()
    chunks: tuple[tuple[int, ...], ...] = ()
    chunk_count: int = 0

    def __str__(self) -> str:
        details = [repr(name) for name in self.attributes] + [str(chunk) for chunk in self.chunks[:_CHUNKS_SHOWN]]
        if self.chunk_count > _CHUNKS_SHOWN:
            details.append(f"... ({self.chunk_count:,} chunks in all)")
        return f"/{self.path}: {self.reason}" + (f": {', '.join(details)}" if details else "")


class ConflictError(TxstoreError):
    """Changes collide with somebody else's. `conflicts` says where."""

    def __init__(self, message: str, conflicts: Sequence[Conflict] = ()) -> None:
        self._message = message
        self.conflicts = list(conflicts)
        lines = [message, *(f"  {conflict}" for conflict in self.conflicts[:_CONFLICTS_SHOWN])]
        if len(self.conflicts) > _CONFLICTS_SHOWN:
            lines.append(f"  and {len(self.conflicts) - _CONFLICTS_SHOWN:,} more")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._message, self.conflicts)
