"""One snapshot, and the changes that will make the next."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from txstore._api.info import NodeInfo, node_info
from txstore._commit.commit import Description
from txstore._commit.resolving import OnConflict
from txstore._display import html_table
from txstore._draft import bulk, restructure
from txstore._draft.draft import Draft
from txstore._draft.restructure import node_path
from txstore._errors import TxstoreError
from txstore._format.metadata import parse_object
from txstore._format.records import Source
from txstore._maintenance.stats import ChunkStats, chunk_stats, tally_sources, uses_of_sources
from txstore._runtime import Progress, no_progress
from txstore._session import copies, forking
from txstore._session.fence import ensure_marked
from txstore._session.materialize import materialize
from txstore._session.readable import Readable
from txstore._session.reader import Reader
from txstore._session.restoring import restore
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.urls import Url
from txstore._tree.diff import Diff

if TYPE_CHECKING:
    import pyarrow

    from txstore._api.repository import Repository
    from txstore._api.store import Store
    from txstore._format.entries import Ref
    from txstore._tree.connection import Connection
    from txstore._tree.tree import Tree

T = TypeVar("T")

READ_ONLY = "This session is read-only. To write, use repository.writable_session(branch)."


class Session:
    """Get one from `Repository.writable_session` or `Repository.readonly_session`."""

    def __init__(self, readable: Readable, *, read_only: bool = False) -> None:
        self._readable = readable
        self._reader = Reader(readable)
        self._writable = readable if isinstance(readable, Writer) and not read_only else None
        self._store: Store | None = None

    @property
    def store(self) -> Store:
        """The session as a Zarr store. Ask for it again after a commit, which may have brought in others' metadata."""
        from txstore._api.store import Store  # zarr is slow to import, and history and refs do without it

        ensure_marked()
        if self._store is None or self._store._handles is not self._handles:
            self._store = Store(self)
        return self._store

    @property
    def repository(self) -> Repository:
        from txstore._api.repository import Repository

        return Repository(self._readable.connection)

    @property
    def snapshot_id(self) -> str:
        """The snapshot that the session began from, or last committed."""
        return self._readable.base.id

    @property
    def branch(self) -> str | None:
        """The branch that it commits to. None for a read-only session or a fork."""
        return self._readable.branch if isinstance(self._readable, Writer) else None

    @property
    def read_only(self) -> bool:
        return self._writable is None

    @property
    def has_uncommitted_changes(self) -> bool:
        return self._reader.has_changes()

    def commit(
        self,
        message: str,
        metadata: Mapping[str, Any] | None = None,
        *,
        allow_empty: bool = False,
        on_conflict: OnConflict = "raise",
        author: str | None = None,
    ) -> str:
        """Publish the changes, rebased if the branch has moved, and return the new snapshot's id.

        On a ConflictError the session is intact: `on_conflict="ours"` keeps its chunks and attributes, and
        `"theirs"` keeps the branch's.
        """
        description = Description.of("commit", message, metadata, author)
        commit = partial(self._writer.commit, description, allow_empty=allow_empty, on_conflict=on_conflict)
        return self._reader.explained(commit).id

    def amend(self, message: str | None = None) -> str:
        """Replace the branch's tip, which must be this session's snapshot, with one that has these changes too."""
        last = self._readable.connection.history.commit(self._reader.explained(self._writer.gathered).base)
        message = last.message if message is None else message
        description = Description.of("amend", message, parse_object(last.metadata), last.author)
        return self._reader.explained(
            partial(self._writer.commit, description, allow_empty=True, on_conflict="raise")
        ).id

    def status(self) -> Diff:
        """How the session differs from its snapshot."""
        return self._reader.status()

    def discard_changes(self) -> None:
        """Drop every uncommitted change. Writes that Zarr or Dask still have under way land nowhere."""
        self._reader.explained(self._writer.discard)

    def atomic(self) -> AbstractContextManager[None]:
        """A block that, if it raises, leaves the session as it was. That undoes other threads' writes meanwhile too."""
        self._reader.explained(self._writer.gathered)
        return self._writer.atomic()

    def set_virtual_ref(
        self, key: str, url: str | os.PathLike[str], offset: int = 0, length: int | None = None
    ) -> None:
        """Make a key's value a range of another file: with no length, all from `offset` on."""
        writer = self._writer
        self._reader.explained(
            writer.set_value, key, lambda: bulk.virtual_value(writer.stamper, key, url, offset, length)
        )

    def set_virtual_refs(self, array_path: str, *, coords: Any, urls: Any, offsets: Any, lengths: Any) -> None:
        """Make many chunks virtual. Each argument is a column, `coords` being (n, ndim); `urls` may be one string.

        A length of -1 runs to the end of the file, and a length of 0 means that there is no chunk.
        """
        path = node_path(array_path)
        self._edit(
            lambda draft: bulk.set_virtual_refs(draft, self._writer.stamper, path, coords, urls, offsets, lengths)
        )

    def set_chunks(self, array_path: str, *, coords: Any, values: Any) -> None:
        """Store many encoded chunks. `values` is a list of bytes or an Arrow binary column."""
        self._edit(lambda draft: bulk.set_chunks(draft, node_path(array_path), coords, values))

    def references(self, array_path: str) -> pyarrow.RecordBatchReader:
        """Where each chunk is: `key`, `coords`, `kind`, `path`, `offset`, `size`, `raw` and `checksum`."""
        from txstore._api.references import reference_batches

        return reference_batches(self._reader, node_path(array_path))

    def nodes(self, path: str = "", *, depth: int | None = None) -> Iterator[NodeInfo]:
        """The arrays and groups at and below a path, in order of path. With `depth`, only so many levels down."""
        found = self._reader.nodes(node_path(path), depth)
        return (info for below, node in found if (info := node_info(below, node)))

    def list_keys(self, prefix: str = "", *, chunks: bool = True) -> Iterator[str]:
        """The keys that begin with a prefix, with or without those of arrays' chunks."""
        return self._reader.list_keys(prefix, chunks=chunks)

    def chunk_stats(self, array_path: str) -> ChunkStats:
        """How many of an array's chunks, and bytes, are inline, native and virtual."""
        path = node_path(array_path)
        return self._reader.scan(path, lambda tree: chunk_stats(tree, path))

    def move(self, old: str, new: str) -> None:
        """Move an array or group. No chunk is touched."""
        self._edit_at_once(
            partial(restructure.move_or_copy, old=node_path(old), new=node_path(new), keep_original=False)
        )

    def copy(self, old: str, new: str) -> None:
        """Copy an array or group. The two share their chunks until either is written."""
        change = partial(restructure.move_or_copy, old=node_path(old), new=node_path(new), keep_original=True)
        self._edit_at_once(change, reading=node_path(old))

    def restore(self, path: str, rev: str) -> None:
        """Make an array or group, and all below it, as it was at a rev. No chunk is copied.

        Raises NotFoundError if it was not there. Warns if it no longer fits the labels or lengths around it.
        """
        restore(self._reader, self._writer, node_path(path), self.repository._resolve(rev))

    def shift_array(self, path: str, chunk_offset: Sequence[int]) -> None:
        """Add an offset to every chunk's coordinates, and drop the chunks that leave the grid."""
        self._edit(lambda draft: restructure.shift(draft, node_path(path), chunk_offset))

    def materialize(self, path: str = "", *, progress: Progress | None = None) -> int:
        """Copy the virtual chunks at and below a path into the repository, and return how many there were."""
        top, values = node_path(path), self._readable.connection.values
        return self._edit_at_once(lambda draft: materialize(draft, values, top, progress or no_progress), reading=top)

    def fork(self) -> Session:
        """A session to send to a worker. What the worker writes counts once it is returned and merged."""
        return Session(self._reader.explained(forking.fork, self._writer))

    def merge(self, *forks: Session) -> None:
        """Take in the changes of forks: all of them, or with a ConflictError none.

        They may come from another session on the same snapshot, even one that has ended, and then bring what that had
        not committed. Raises SessionExpiredError if garbage collection has overtaken them.
        """
        self._reader.explained(forking.merge, self._writer, [_readable_of(fork) for fork in forks])

    def __reduce__(self) -> tuple[Any, ...]:
        if copies.is_for_a_dask_token():
            return tuple, ((self._readable.identity, self._readable.token()),)
        if isinstance(self._readable, forking.Fork):
            return Session, (self._readable,)
        return session_of_copy, (copies.ticket_for(self._reader), Handles(), self.read_only)

    def __repr__(self) -> str:
        return f"<txstore.Session of {self._describe()}>"

    def _repr_html_(self) -> str:
        url = Url(self._readable.connection.storage.url).without_secrets
        return html_table(
            "txstore.Session", [("repository", url), ("mode", self._mode()), ("snapshot", self.snapshot_id)]
        )

    @classmethod
    def _of_tree(cls, connection: Connection, base: Ref, tree: Tree) -> Session:
        return cls(Readable.of_tree(connection, base, tree))

    @property
    def _writer(self) -> Writer:
        if self._writable is None:
            raise TxstoreError(READ_ONLY)
        return self._writable

    @property
    def _handles(self) -> Handles:
        return self._readable.generations.current

    def _source_counts(self, top: str) -> Counter[str]:
        """How many references there are to each source, at and below a path."""
        return self._reader.scan(top, lambda tree: tally_sources(self._readable.connection, tree, top)[0])

    def _sources(self, top: str) -> set[Source]:
        """A file comes once for each of the stamps that references to it have."""
        uses = partial(uses_of_sources, self._readable.connection, top=top)
        return self._reader.scan(top, lambda tree: {source for source, _, _ in uses(tree)})

    def _scratch(self) -> Session:
        return Session(self._reader.explained(self._writer.scratch))

    def _edit(self, change: Callable[[Draft], T]) -> T:
        with self._reader.explaining():
            return self._writer.edit(change)

    def _edit_at_once(self, change: Callable[[Draft], T], *, reading: str | None = None) -> T:
        def edit(draft: Draft) -> T:
            if reading is not None:
                self._reader.depend_on(reading)
            return draft.at_once(change)

        return self._edit(edit)

    def _describe(self) -> str:
        return f"{Url(self._readable.connection.storage.url).without_secrets} at {self.snapshot_id}, {self._mode()}"

    def _mode(self) -> str:
        return "read-only" if self.read_only else "a fork" if self.branch is None else f"writing to {self.branch!r}"


def session_of_copy(ticket: copies.Ticket, handles: Handles, read_only: bool) -> Session:
    return Session(copies.readable_of(ticket, handles), read_only=read_only)


def _readable_of(fork: Session) -> Readable:
    if not isinstance(fork, Session):
        raise TxstoreError(f"Only forks can be merged, not a {type(fork).__name__}. Have each worker return its fork.")
    return fork._readable
