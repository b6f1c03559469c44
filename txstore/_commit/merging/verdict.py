"""The conflicts that a merge has met, and whether it can still succeed."""

from __future__ import annotations

from collections.abc import Iterable

from txstore._commit.merging.sides import Role
from txstore._commit.resolution import RESOLVED_BY_CHOICE
from txstore._errors import Conflict

_CHUNKS_READ_FOR_A_REFUSAL = 100_000
_BYTES_READ_FOR_A_REFUSAL = 256 << 20


class Verdict:
    def __init__(self, winner: Role | None, *, is_refused: bool = False) -> None:
        self.winner = winner
        """The side that was chosen to be kept where they collide, if one was."""
        self.is_refused = is_refused
        self.conflicts: list[Conflict] = []
        """Those that the choice does not resolve."""
        self.choices: list[Role] = []
        """After a refusal for want of a choice, the sides with which the merge would succeed."""
        self._chunks_read = self._bytes_read = 0

    def resolves(self, kind: str) -> bool:
        return self.winner is not None and kind in RESOLVED_BY_CHOICE

    def note(self, kind: str) -> None:
        """Note that there is a conflict of some kind, which will be added once all of it is known."""
        self.is_refused |= not self.resolves(kind)

    def add(self, conflicts: Iterable[Conflict]) -> None:
        self.conflicts += (each for each in conflicts if not self.resolves(each.kind))
        self.is_refused |= bool(self.conflicts)

    def may_read(self, chunks: int, chunk_bytes: int) -> bool:
        """Say whether to read some chunks. Once the merge is refused that only adds detail, so it is bounded."""
        if self.is_refused:
            self._chunks_read += chunks
            self._bytes_read += chunks * chunk_bytes
        return self._chunks_read <= _CHUNKS_READ_FOR_A_REFUSAL and self._bytes_read <= _BYTES_READ_FOR_A_REFUSAL
