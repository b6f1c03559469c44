"""A view of one snapshot, and the changes that will make the next."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from txstore._api.info import NodeInfo, node_info
from txstore._commit.commit import Description
from txstore._commit.resolving import OnConflict
from txstore._display import html_table, without_secrets
from txstore._draft import bulk, restructure
from txstore._draft.restructure import indexed_array, node_path
from txstore._draft.workspace import check_key
from txstore._errors import TxstoreError
from txstore._format.metadata import parse_object
from txstore._maintenance.stats import ChunkStats, chunk_stats
from txstore._runtime import Progress, no_progress
from txstore._session import copies, forking
from txstore._session.materialize import materialize
from txstore._session.transaction import READ_ONLY, Transaction
from txstore._tree.diff import Diff

if TYPE_CHECKING:
    import pyarrow

    from txstore._api.repository import Repository
    from txstore._api.store import Store


class Session:
    """Get one from `Repository.writable_session` or `Repository.readonly_session`."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    @cached_property
    def store(self) -> Store:
        """The session as a Zarr store."""
        from txstore._api.store import Store  # zarr is slow to import, and history and refs do without it

        return Store(self)

    @property
    def repository(self) -> Repository:
        from txstore._api.repository import Repository

        return Repository(self._transaction.connection)

    @property
    def snapshot_id(self) -> str:
        """The snapshot that the session began from, or last committed."""
        return self._transaction.start.base.id

    @property
    def branch(self) -> str | None:
        """The branch that it commits to. None for a read-only session or a fork."""
        return self._transaction.branch

    @property
    def read_only(self) -> bool:
        return self._transaction.refusal == READ_ONLY

    @property
    def has_uncommitted_changes(self) -> bool:
        return self._transaction.contents().has_changes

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
        return self._transaction.commit(description, allow_empty=allow_empty, on_conflict=on_conflict).id

    def amend(self, message: str | None = None) -> str:
        """Replace the branch's tip, which must be this session's snapshot, with one that has these changes too."""
        last = self._transaction.connection.history.commit(self._transaction.start.base)
        message = last.message if message is None else message
        description = Description.of("amend", message, parse_object(last.metadata), last.author)
        return self._transaction.commit(description, allow_empty=True, on_conflict="raise").id

    def status(self) -> Diff:
        """How the session differs from its snapshot."""
        draft = self._transaction.contents()
        changes = draft.changes.copy()
        nodes = ((path, edit.before, edit.result) for path, edit in changes.edits.items())
        values = ((key, draft.base.values.get(key), changes.values[key]) for key in sorted(changes.values))
        return Diff(self._transaction.connection, nodes, values)

    def discard_changes(self) -> None:
        self._transaction.discard()

    def atomic(self) -> AbstractContextManager[None]:
        """A block that, if it raises, leaves the session as it was. That undoes other threads' writes meanwhile too."""
        return self._transaction.atomic()

    def set_virtual_ref(
        self, key: str, url: str | os.PathLike[str], offset: int = 0, length: int | None = None
    ) -> None:
        """Make a key's value a range of another file: with no length, all from `offset` on."""
        check_key(key)
        with self._transaction.exclusive() as workspace:
            workspace.set(key, bulk.virtual_value(self._transaction.stamper, key, url, offset, length))

    def set_virtual_refs(self, array_path: str, *, coords: Any, urls: Any, offsets: Any, lengths: Any) -> None:
        """Make many chunks virtual. Each argument is a column, `coords` being (n, ndim); `urls` may be one string.

        A length of -1 runs to the end of the file, and a length of 0 means that there is no chunk.
        """
        with self._transaction.exclusive() as workspace:
            stamper = self._transaction.stamper
            bulk.set_virtual_refs(workspace.draft, stamper, node_path(array_path), coords, urls, offsets, lengths)

    def set_chunks(self, array_path: str, *, coords: Any, values: Any) -> None:
        """Store many encoded chunks. `values` is a list of bytes or an Arrow binary column."""
        with self._transaction.exclusive() as workspace:
            bulk.set_chunks(workspace.draft, node_path(array_path), coords, values)

    def references(self, array_path: str) -> pyarrow.RecordBatchReader:
        """Where each chunk is: `key`, `coords`, `kind`, `path`, `offset`, `size`, `raw` and `checksum`."""
        from txstore._api.references import reference_batches

        path = node_path(array_path)
        _, found = indexed_array(self._transaction.contents(reading=path), path)
        return reference_batches(self._transaction.connection, path, found)

    def nodes(self, path: str = "") -> Iterator[NodeInfo]:
        """The arrays and groups at and below a path, in order of path."""
        top = node_path(path)
        found = self._transaction.contents(reading=top).subtree(top)
        return (info for below, node in found if (info := node_info(below, node)))

    def list_keys(self, prefix: str = "", *, chunks: bool = True) -> Iterator[str]:
        """The keys that begin with a prefix, with or without those of arrays' chunks."""
        if self._transaction.reads is not None:
            self._transaction.reads.prefixes.add(prefix)
        return self._transaction.contents().keys(prefix, chunks=chunks)

    def chunk_stats(self, array_path: str) -> ChunkStats:
        """How many of an array's chunks, and bytes, are inline, native and virtual."""
        path = node_path(array_path)
        return chunk_stats(self._transaction.contents(reading=path), path)

    def move(self, old: str, new: str) -> None:
        """Move an array or group. No chunk is touched."""
        with self._transaction.trial() as workspace:
            restructure.move_or_copy(workspace, node_path(old), node_path(new), keep_original=False)

    def copy(self, old: str, new: str) -> None:
        """Copy an array or group. The two share their chunks until either is written."""
        self._transaction.contents(reading=node_path(old))
        with self._transaction.trial() as workspace:
            restructure.move_or_copy(workspace, node_path(old), node_path(new), keep_original=True)

    def shift_array(self, path: str, chunk_offset: Sequence[int]) -> None:
        """Add an offset to every chunk's coordinates, and drop the chunks that leave the grid."""
        with self._transaction.exclusive() as workspace:
            restructure.shift(workspace.draft, node_path(path), chunk_offset)

    def materialize(self, path: str = "", *, progress: Progress | None = None) -> int:
        """Copy the virtual chunks at and below a path into the repository, and return how many there were."""
        return materialize(self._transaction, node_path(path), progress or no_progress)

    def fork(self) -> Session:
        """A session to send to a worker. What the worker writes counts once it is returned and merged."""
        return Session(forking.fork(self._transaction))

    def merge(self, *forks: Session) -> None:
        """Take in the changes of forks: all of them, or with a ConflictError none."""
        forking.merge(self._transaction, [_transaction_of(fork) for fork in forks])

    def __reduce__(self) -> tuple[Any, ...]:
        if copies.is_for_a_dask_token():
            return tuple, ((self._transaction.identity, self._transaction.version),)
        if isinstance(self._transaction, forking.Fork):
            return Session, (self._transaction,)
        return _session_of_copy, (copies.ticket_for(self._transaction, read_only=False),)

    def __repr__(self) -> str:
        return f"<txstore.Session of {self._describe()}>"

    def _repr_html_(self) -> str:
        url = without_secrets(self._transaction.connection.storage.url)
        return html_table(
            "txstore.Session", [("repository", url), ("mode", self._mode()), ("snapshot", self.snapshot_id)]
        )

    def _describe(self) -> str:
        return f"{without_secrets(self._transaction.connection.storage.url)} at {self.snapshot_id}, {self._mode()}"

    def _mode(self) -> str:
        return "read-only" if self.read_only else "a fork" if self.branch is None else f"writing to {self.branch!r}"


def _session_of_copy(ticket: copies.Ticket) -> Session:
    return Session(copies.Copy(ticket))


def _transaction_of(fork: Session) -> Transaction:
    if not isinstance(fork, Session):
        raise TxstoreError(f"Only forks can be merged, not a {type(fork).__name__}. Have each worker return its fork.")
    return fork._transaction
