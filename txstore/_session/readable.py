"""What a reader reads: a snapshot that is pinned, or a writer's contents."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from txstore._commit.reads import ReadSet
from txstore._errors import SessionExpiredError
from txstore._format import names
from txstore._format.entries import Ref
from txstore._format.records import Value
from txstore._session.staging import Stage
from txstore._session.stale import Generations, Handles
from txstore._session.states import Start
from txstore._tree.connection import Connection
from txstore._tree.tree import ChunkHome, StoredTree, Tree

T = TypeVar("T")

Matters = Callable[[Tree, str], bool]
"""Says whether a read needs the staged chunks in a folder, given all the other contents. They are costly to list."""


def no_chunks(tree: Tree, folder: str) -> bool:
    return False


def all_chunks(tree: Tree, folder: str) -> bool:
    return True


class Readable:
    """The contents of a read-only session, which never change. A writer overrides what differs."""

    def __init__(self, connection: Connection, start: Start, identity: bytes, reads: ReadSet | None = None) -> None:
        self.connection = connection
        self.start = start
        self.identity = identity
        """Random bytes that name the session. Its copies have the same."""
        self.reads = reads
        self.generations = Generations(Handles())
        self._pinned: Tree | None = None

    @property
    def base(self) -> Ref:
        return self.start.base

    @property
    def oldest_birth(self) -> int | None:
        """The birth of the oldest uncommitted object that the contents use, or None if they use none."""
        return names.birth_of(names.stage_base(self.start.published)) if self.start.published else None

    @property
    def borrowed(self) -> frozenset[Ref]:
        """Other snapshots whose objects the contents use."""
        return frozenset()

    def token(self) -> object:
        """Return a value that changes whenever the contents may have changed."""
        return None

    def stage(self) -> Stage | None:
        """Return the open stage, if there is one. `find` does not show its writes."""
        return None

    def with_stage(self, read: Callable[[Stage | None], T]) -> T:
        """Call `read` with the open stage, and again if another thread has retired that meanwhile."""
        stage = self.stage()
        try:
            return read(stage)
        except SessionExpiredError:
            if self.stage() is stage:
                raise
        return self.with_stage(read)

    def tree(self, matters: Matters) -> Tree:
        if self._pinned is None:
            self._pinned = start_tree(self.connection, self.start)
        return self._pinned

    def find(self, key: str) -> Value | ChunkHome | None:
        """Return a key's value, or for a chunk perhaps the place to look it up. None means that it is absent."""
        return self.tree(no_chunks).get(key)

    def home_of(self, key: str) -> ChunkHome | None:
        """Return a key's home if it is a chunk. An array that is only in the open stage is not seen."""
        return self.tree(no_chunks).chunk_home(key)

    def get_unstaged(self, key: str) -> Value | None:
        found = self.find(key)
        return found.look_up(self.connection.reader) if isinstance(found, ChunkHome) else found

    def get(self, key: str) -> Value | None:
        staged = self.stage() and self.with_stage(lambda stage: stage and stage.latest([key])[0])
        return staged.value if staged else self.get_unstaged(key)


def start_tree(connection: Connection, start: Start) -> StoredTree:
    if start.published is None:
        return connection.tree(start.base)
    return StoredTree(connection.reader, connection.reader.published_roots(start.published))
