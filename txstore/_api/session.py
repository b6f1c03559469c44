"""One snapshot, and the changes that will make the next."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from txstore._aliases import UNSET, one_of
from txstore._api import overviews
from txstore._api.info import NodeInfo, node_info
from txstore._api.results import Results
from txstore._commit.commit import Description
from txstore._commit.resolution import OnConflict
from txstore._dataset.diff import Diff
from txstore._draft import bulk, restructure
from txstore._draft.draft import Draft
from txstore._draft.restructure import node_path
from txstore._errors import TxstoreError
from txstore._format.documents import parse_object
from txstore._lazy import pyarrow, txstore
from txstore._maintenance.stats import ChunkStats, chunk_stats
from txstore._runtime import Progress, call_in_thread, no_progress
from txstore._session import copies
from txstore._session.fence import ensure_marked
from txstore._session.forks import Fork, fork_of, merge_forks
from txstore._session.materialize import materialize
from txstore._session.readable import Readable
from txstore._session.reader import Reader
from txstore._session.restore import restore
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.urls import Url
from txstore._tables import as_html, as_text

if TYPE_CHECKING:
    from txstore._format.entries import Ref

T = TypeVar("T")

READ_ONLY = "This session is read-only. To write, use repository.writable_session(branch)."


class Session:
    """One snapshot to read, and if it is writable, changes that nobody else sees until `commit`.

    Get one from `Repository.writable_session` or `Repository.readonly_session`. It is safe to use from many threads.

    Any call may raise StorageError or CorruptionError, or SessionExpiredError once garbage collection has overtaken the
    session. One that changes something raises a TxstoreError if the session is read-only.
    """

    def __init__(self, readable: Readable, *, read_only: bool = False) -> None:
        self._readable = readable
        self._reader = Reader(readable)
        self._writable = readable if isinstance(readable, Writer) and not read_only else None
        self._store: txstore.Store | None = None

    @property
    def store(self) -> txstore.Store:
        """The session as a Zarr store. Ask for it again after a commit, which may have brought in others' metadata."""
        from txstore._api.store import Store  # zarr is slow to import, and history and refs do without it

        ensure_marked()
        if self._store is None or self._store._handles is not self._handles:
            self._store = Store(self)
        return self._store

    @property
    def repository(self) -> txstore.Repository:
        """The repository that the session belongs to."""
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
        """Whether the session refuses writes."""
        return self._writable is None

    @property
    def has_uncommitted_changes(self) -> bool:
        """Whether there is anything to commit. `status` says what."""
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

        - `metadata`: a mapping that JSON can hold, kept with the message.
        - `allow_empty`: commit even if nothing has changed, which otherwise raises a TxstoreError.
        - `on_conflict`: "raise", or whose version to keep where both changed a cell: "ours" is the session, and
          "theirs" the branch. All else is then merged as it would be between branches.
        - `author`: by default the environment variable TXSTORE_AUTHOR, or else the login name.

        Raises ConflictError if the changes collide with newer commits, and CheckError if the result fails the branch's
        checks. The session is then intact. After a StorageError, a CommitOutcomeUnknownError or Ctrl-C, commit again:
        it never lands twice. The session goes on from the new snapshot.

            snapshot_id = session.commit("Add a day", {"run": 42})
        """
        description = Description.of("commit", message, metadata, author)
        commit = partial(self._writer.commit, description, allow_empty=allow_empty, on_conflict=on_conflict)
        return self._reader.explained(commit).id

    async def commit_async(
        self,
        message: str,
        metadata: Mapping[str, Any] | None = None,
        *,
        allow_empty: bool = False,
        on_conflict: OnConflict = "raise",
        author: str | None = None,
    ) -> str:
        """Do as `commit` does, without blocking the event loop.

        Cancelling it ends the wait, but a commit that has begun goes on, and lands whole or not at all. Commit again to
        be sure: that returns the snapshot's id if it landed, and otherwise commits now. It never lands twice.
        """
        writer, cancelled = self._writer, threading.Event()
        land = partial(writer.land, allow_empty=allow_empty, on_conflict=on_conflict, is_cancelled=cancelled.is_set)

        def commit() -> Ref:
            return self._reader.explained(land, Description.of("commit", message, metadata, author))

        try:
            landed = await call_in_thread(commit)
        except BaseException:
            cancelled.set()
            raise
        writer.note_reported(landed)
        return landed.id

    def amend(self, message: str | None = None) -> str:
        """Replace the branch's tip, which must be this session's snapshot, with one that has these changes too.

        Returns the new snapshot's id. `message` is by default the old one. Raises ConflictError if the branch has
        moved, and CheckError if it is protected.
        """
        last = self._readable.connection.history.commit(self._reader.explained(self._writer.gathered).base)
        message = last.message if message is None else message
        description = Description.of("amend", message, parse_object(last.metadata), last.author)
        return self._reader.explained(
            partial(self._writer.commit, description, allow_empty=True, on_conflict="raise")
        ).id

    def status(self) -> Diff:
        """Return how the session differs from its snapshot. The result is false if it does not."""
        return self._reader.status()

    def discard_changes(self) -> None:
        """Drop every uncommitted change. Writes that Zarr or Dask still have under way land nowhere."""
        self._reader.explained(self._writer.discard)

    def atomic(self) -> AbstractContextManager[None]:
        """Return a block that leaves the session as it was if it raises. That undoes other threads' writes too.

        Within it, `commit` and `discard_changes` raise a TxstoreError.

            with session.atomic():
                air.append(values)
                time.append(dates)
        """
        self._reader.explained(self._writer.gathered)
        return self._writer.atomic()

    def set_virtual_ref(
        self, key: str, url: str | os.PathLike[str], offset: int = 0, length: int | None = None
    ) -> None:
        """Make a key's value a range of another file: with no length, all from `offset` on.

        `url` is an absolute path or URL, which readers must allow with `allow_virtual`. Raises a TxstoreError if the
        key, the URL or the range is not valid.

            session.set_virtual_ref("air/c/0/0", "s3://archive/day1.nc", offset=8192, length=4096)
        """
        writer = self._writer
        self._reader.explained(
            writer.set_value, key, lambda: bulk.virtual_value(writer.stamper, key, url, offset, length)
        )

    def set_virtual_refs(self, array_path: str, *, coords: Any, urls: Any, offsets: Any, lengths: Any) -> None:
        """Make many chunks virtual. Each argument is a column, `coords` being (n, ndim); `urls` may be one string.

        A length of -1 runs to the end of the file, and a length of 0 means that there is no chunk.

        Columns are lists, NumPy arrays or Arrow arrays. Raises NotFoundError if there is no such array, and a
        TxstoreError, changing nothing, if a column is not valid.

            session.set_virtual_refs("air", coords=[[0], [1]], urls=url, offsets=[0, 400], lengths=[400, 400])
        """
        path = node_path(array_path)
        self._edit(
            lambda draft: bulk.set_virtual_refs(draft, self._writer.stamper, path, coords, urls, offsets, lengths)
        )

    def set_chunks(self, array_path: str, *, coords: Any, values: Any) -> None:
        """Store many encoded chunks. `values` is a list of bytes or an Arrow binary column.

        `coords` is (n, ndim), with a row for each value. Raises NotFoundError if there is no such array, and a
        TxstoreError, changing nothing, if a column is not valid.
        """
        self._edit(lambda draft: bulk.set_chunks(draft, node_path(array_path), coords, values))

    def references(self, array_path: str) -> pyarrow.RecordBatchReader:
        """Return where each chunk is: `key`, `coords`, `kind`, `path`, `offset`, `size`, `raw` and `checksum`.

        Returns Arrow batches with a row for each chunk. Raises NotFoundError if there is no such array.

            table = session.references("air").read_all()
        """
        from txstore._api.references import reference_batches

        return reference_batches(self._reader, node_path(array_path))

    def nodes(self, path: str = "", *, depth: int | None = None) -> Iterator[NodeInfo]:
        """Yield the arrays and groups at and below a path, in order of path. With `depth`, only so many levels down."""
        found = self._reader.nodes(node_path(path), depth)
        described = (info for below, node in found if (info := node_info(below, node)))
        return Results(described, "txstore.NodeInfo", overviews.node_row)

    def list_keys(self, prefix: str = "", *, chunks: bool = True) -> Iterator[str]:
        """Yield the keys that begin with a prefix, with or without those of arrays' chunks."""
        return Results(self._reader.list_keys(prefix, chunks=chunks), "keys", lambda key: [key])

    def chunk_stats(self, array_path: str) -> ChunkStats:
        """Return how many of an array's chunks, and bytes, are inline, native and virtual.

        Raises NotFoundError if there is no such array.
        """
        path = node_path(array_path)
        return self._reader.scan(path, lambda tree: chunk_stats(tree, path))

    def move(self, old: str = UNSET, new: str = UNSET, *, from_path: str = UNSET, to_path: str = UNSET) -> None:
        """Move an array or group, creating missing parent groups. No chunk is touched.

        `from_path` and `to_path` are other names for `old` and `new`. Raises NotFoundError if nothing is at `old`, and
        AlreadyExistsError if something is at `new`.
        """
        old, new = one_of(old=old, from_path=from_path), one_of(new=new, to_path=to_path)
        change = partial(restructure.move_or_copy, old=node_path(old), new=node_path(new), keep_original=False)
        with self._reader.explaining():
            self._writer.edit_behind_handles(change)

    def copy(self, old: str, new: str) -> None:
        """Copy an array or group. The two share their chunks until either is written.

        Missing parent groups are created. Raises NotFoundError if nothing is at `old`, and AlreadyExistsError if
        something is at `new`.
        """
        change = partial(restructure.move_or_copy, old=node_path(old), new=node_path(new), keep_original=True)
        self._edit_at_once(change, reading=node_path(old))

    def restore(self, path: str, rev: str) -> None:
        """Make an array or group, and all below it, as it was at a rev. No chunk is copied.

        Raises NotFoundError if it was not there, and ConflictError if it no longer fits the coordinates or lengths
        around it.
        """
        restore(self._reader, self._writer, node_path(path), self.repository._resolve(rev))

    def shift_array(self, path: str = UNSET, chunk_offset: Sequence[int] = UNSET, *, array_path: str = UNSET) -> None:
        """Add an offset to every chunk's coordinates, and drop the chunks that leave the grid.

        `chunk_offset` has an integer for each axis, and `array_path` is another name for `path`. Raises NotFoundError
        if there is no such array, and a TxstoreError if its grid is irregular or a shifted axis ends in a partial
        chunk.

            session.shift_array("air", (-1, 0, 0))
        """
        path, chunk_offset = one_of(path=path, array_path=array_path), one_of(chunk_offset=chunk_offset)
        with self._reader.explaining(), self._writer.lock:
            self._writer.edit_behind_handles(lambda draft: restructure.shift(draft, node_path(path), chunk_offset))
            self._writer.generations.note_shift(node_path(path))

    def materialize(self, path: str = "", *, progress: Progress | None = None) -> int:
        """Copy the virtual chunks at and below a path into the repository, and return how many there were.

        Raises VirtualAccessError if a source is not allowed, and VirtualSourceError if one is missing or has changed.
        The session is then as it was.
        """
        top, values = node_path(path), self._readable.connection.values
        return self._edit_at_once(lambda draft: materialize(draft, values, top, progress or no_progress), reading=top)

    def fork(self) -> Session:
        """Return a session to send to a worker. What the worker writes counts once it is returned and merged.

        A fork cannot commit.

            done = executor.map(write_and_return_fork, [session.fork() for _ in parts], parts)
            session.merge(*done)
        """
        return Session(self._reader.explained(fork_of, self._writer))

    def merge(self, *forks: Session) -> None:
        """Take in the changes of forks: all of them, or with a ConflictError none.

        They may come from another session on the same snapshot, even one that has ended, and then bring what that had
        not committed. Raises SessionExpiredError if garbage collection has overtaken them.
        """
        self._reader.explained(merge_forks, self._writer, [_readable_of(fork) for fork in forks])

    def __reduce__(self) -> tuple[Any, ...]:
        if copies.is_for_a_dask_token():
            return tuple, ((self._readable.identity, self._readable.token()),)
        if isinstance(self._readable, Fork):
            return Session, (self._readable,)
        return session_of_copy, (copies.ticket_for(self._reader), Handles(), self.read_only)

    def __str__(self) -> str:
        return f"<{self._title()}>"

    def __repr__(self) -> str:
        return as_text(self._title(), overviews.of_session(self._reader, read_only=self.read_only))

    def _repr_html_(self) -> str:
        return as_html(self._title(), overviews.of_session(self._reader, read_only=self.read_only))

    def _title(self) -> str:
        return f"txstore.Session of {self._describe()}"

    @property
    def _writer(self) -> Writer:
        if self._writable is None:
            raise TxstoreError(READ_ONLY)
        return self._writable

    @property
    def _handles(self) -> Handles:
        return self._readable.generations.current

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


async def session_in_thread(open_session: Callable[[], Session]) -> Session:
    """Open a session without blocking the event loop, now or when it is first asked for its store."""

    def work() -> Session:
        importlib.import_module("txstore._api.store")  # and so zarr, which is slow
        return open_session()

    return await call_in_thread(work)


def session_of_copy(ticket: copies.Ticket, handles: Handles, read_only: bool) -> Session:
    return Session(copies.readable_of(ticket, handles), read_only=read_only)


def _readable_of(fork: Session) -> Readable:
    if not isinstance(fork, Session):
        raise TxstoreError(f"Only forks can be merged, not a {type(fork).__name__}. Have each worker return its fork.")
    return fork._readable
