"""A repository: its branches, tags, history and upkeep."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any

from txstore._api import info
from txstore._api.info import LogEntry, SnapshotInfo
from txstore._api.session import Session
from txstore._commit.commit import Description, default_author
from txstore._commit.merging import Merger
from txstore._commit.reads import ReadSet
from txstore._commit.resolving import OnConflict
from txstore._display import html_table
from txstore._draft.restructure import node_path
from txstore._errors import AlreadyExistsError, ConflictError, NotFoundError, TxstoreError
from txstore._format.entries import Commit, Ref, State
from txstore._log import bootstrap, graph, refs, revisions
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.log import Log
from txstore._maintenance import clone, collect, expiry, relocate, repack, stats, verify
from txstore._maintenance.lease import Lease
from txstore._objects.allowlist import AllowList, AllowVirtual
from txstore._runtime import Backoff, Progress, no_progress
from txstore._session.readable import Readable, no_chunks
from txstore._session.states import Start
from txstore._session.writer import Writer
from txstore._storage.base import Storage
from txstore._storage.gate import Gate
from txstore._storage.locations import allowed_by_environment, normalize_url, open_storage
from txstore._storage.urls import Url
from txstore._tree.connection import Connection
from txstore._tree.diff import Diff, diff_snapshots
from txstore._tree.touching import touching

if TYPE_CHECKING:
    from obstore.store import ObjectStore

    from txstore._api.store import Store

    Location = str | os.PathLike[str] | ObjectStore

Options = Mapping[str, Any] | None

DEFAULT_GRACE = timedelta(days=7)


class Repository:
    """Get one from `create`, `open` or `open_or_create`.

    A `rev` is a branch, a tag, a snapshot id or a unique prefix of one, optionally followed by `~N`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._log = connection.log

    @classmethod
    def create(
        cls,
        url: Location,
        *,
        storage_options: Options = None,
        allow_virtual: AllowVirtual = None,
        check_sources: bool = True,
        max_requests: int | None = None,
        cache_bytes: int | None = None,
    ) -> Repository:
        """Make a repository in a new or empty place, with a branch `main` that holds nothing."""
        return cls._connect(_create_log, url, storage_options, allow_virtual, check_sources, max_requests, cache_bytes)

    @classmethod
    def open(
        cls,
        url: Location,
        *,
        storage_options: Options = None,
        allow_virtual: AllowVirtual = None,
        check_sources: bool = True,
        max_requests: int | None = None,
        cache_bytes: int | None = None,
    ) -> Repository:
        """Open a repository. Virtual references are followed only under the prefixes in `allow_virtual`.

        With None, those are the ones in the environment variable TXSTORE_ALLOW_VIRTUAL.

        `max_requests` caps the remote requests that are under way at once, and `cache_bytes` what is kept in memory
        between reads. They are for a small server, or many workers on one machine. Neither is needed for speed.
        """
        return cls._connect(
            bootstrap.open_log, url, storage_options, allow_virtual, check_sources, max_requests, cache_bytes
        )

    @classmethod
    def open_or_create(
        cls,
        url: Location,
        *,
        storage_options: Options = None,
        allow_virtual: AllowVirtual = None,
        check_sources: bool = True,
        max_requests: int | None = None,
        cache_bytes: int | None = None,
    ) -> Repository:
        """Safe to call from many processes at once."""
        return cls._connect(
            _open_or_create_log, url, storage_options, allow_virtual, check_sources, max_requests, cache_bytes
        )

    @staticmethod
    def exists(url: Location, *, storage_options: Options = None) -> bool:
        try:
            bootstrap.open_log(open_storage(url, storage_options, confined=True))
        except NotFoundError:
            return False
        return True

    @classmethod
    def _connect(
        cls,
        get_log: Callable[[Storage], Log],
        url: Location,
        options: Options,
        allowed: AllowVirtual,
        check: bool,
        max_requests: int | None,
        cache_bytes: int | None,
    ) -> Repository:
        for name, cap, least in (("max_requests", max_requests, 1), ("cache_bytes", cache_bytes, 0)):
            if cap is not None and not (isinstance(cap, Integral) and cap >= least):
                raise TxstoreError(f"{name} is {cap!r}. Give a whole number of at least {least}, or None.")
        storage = open_storage(url, options, confined=True)
        storage.gate = Gate(max_requests)
        allow_list = AllowList(allowed_by_environment() if allowed is None else allowed, (storage.url, options))
        return cls(Connection(get_log(storage), allow_list, check, cache_bytes))

    @property
    def url(self) -> str:
        return self._connection.storage.url

    def allows(self, url: str | os.PathLike[str]) -> bool:
        """Whether virtual references to a location would be followed."""
        return self._connection.sources.allowed.allows(normalize_url(url))

    def writable_session(
        self, branch: str = DEFAULT_BRANCH, *, serializable: bool = False, base: str | None = None
    ) -> Session:
        """A session at a branch's tip. A serializable one also conflicts if anything that it read has changed.

        With `base`, it begins at that earlier snapshot of the branch, as if it had been open since then.
        """
        start = self._connection.choose(lambda state: revisions.branch_tip(state, branch), branch)
        start = start if base is None else self._resolve(base)
        self._log.require_writable()
        return self._session(Writer(self._connection, Start(start), branch, ReadSet() if serializable else None))

    def readonly_session(
        self,
        branch: str | None = None,
        *,
        tag: str | None = None,
        snapshot_id: str | None = None,
        rev: str | None = None,
        as_of: datetime | None = None,
    ) -> Session:
        """A session pinned to one snapshot: that of `main` if nothing is named, and as it was at `as_of` if given."""

        def pick(state: State) -> Ref:
            ref, on_branch = revisions.choose(self._log.history, state, branch, tag, snapshot_id, rev)
            now = self._connection.runtime.now_ns()
            return ref if as_of is None else revisions.as_of(self._log.history, state, ref, on_branch, as_of, now)

        base = self._connection.choose(pick, branch or tag or snapshot_id or rev or DEFAULT_BRANCH)
        return self._session(Readable(self._connection, Start(base), base.id.encode()))

    def _session(self, readable: Readable) -> Session:
        with self._connection.explaining(readable.base):
            readable.tree(no_chunks)  # so that a damaged snapshot is reported here
        return Session(readable)

    @contextlib.contextmanager
    def transaction(
        self, branch: str = DEFAULT_BRANCH, *, message: str, metadata: Mapping[str, Any] | None = None
    ) -> Iterator[Store]:
        """A store whose changes, if there are any, are committed when the block ends without an error."""
        session = self.writable_session(branch)
        with _committing(session, message, metadata):
            yield session.store

    def run_transaction(
        self, branch: str, work: Callable[[Store], object], *, message: str, metadata: Mapping[str, Any] | None = None
    ) -> str:
        """Call `work(store)` and commit, starting over on the new tip after a conflict. Returns the new tip."""
        backoff = Backoff(self._connection.runtime)
        while True:
            session = self.writable_session(branch, serializable=True)
            worked = False
            try:
                with _committing(session, message, metadata):
                    work(session.store)
                    worked = True
            except ConflictError:
                if not worked or not backoff.pause(f"The transaction conflicts with newer commits on {branch!r}"):
                    raise
            else:
                return session.snapshot_id

    def create_branch(self, name: str, rev: str = DEFAULT_BRANCH) -> None:
        refs.create_branch(self._log, name, rev)

    def reset_branch(self, name: str, rev: str, *, from_snapshot_id: str | None = None) -> None:
        """Point a branch at another snapshot. With `from_snapshot_id`, only if that is its tip."""
        refs.reset_branch(self._log, name, rev, from_snapshot_id)

    def delete_branch(self, name: str) -> None:
        refs.delete_branch(self._log, name)

    def lookup_branch(self, name: str) -> str:
        return revisions.branch_tip(self._log.refresh(), name).id

    def list_branches(self) -> set[str]:
        return set(self._log.refresh().branches)

    def create_tag(self, name: str, rev: str = DEFAULT_BRANCH) -> None:
        """Name a snapshot for good: a tag never moves, and a deleted tag's name cannot be used again."""
        refs.create_tag(self._log, name, rev)

    def delete_tag(self, name: str) -> None:
        refs.delete_tag(self._log, name)

    def lookup_tag(self, name: str) -> str:
        return revisions.tag_target(self._log.refresh(), name).id

    def list_tags(self) -> set[str]:
        return set(self._log.refresh().tags)

    def lookup_snapshot(self, rev: str) -> SnapshotInfo:
        state = self._log.refresh()
        ref = revisions.resolve(self._log.history, state, rev)
        return info.snapshot_info(self._log.history.entry(ref.position), self._log.history.commit(ref), state)

    def ancestry(
        self,
        *,
        branch: str | None = None,
        tag: str | None = None,
        snapshot_id: str | None = None,
        rev: str | None = None,
        path: str | None = None,
    ) -> Iterator[SnapshotInfo]:
        """A snapshot and all its ancestors, through both parents of merges, newest first.

        With `path`, only those that changed something at or below it, and have not expired.
        """
        state = self._log.refresh_for_history()
        tip, _ = revisions.choose(self._log.history, state, branch, tag, snapshot_id, rev)
        return self._ancestry_of([tip], state, path)

    def ops_log(self) -> Iterator[LogEntry]:
        """Every operation on the repository, newest first."""
        return map(info.log_entry, self._log.history.backwards(self._log.refresh_for_history().position))

    def diff(self, from_rev: str, to_rev: str) -> Diff:
        return diff_snapshots(self._connection, self._resolve(from_rev), self._resolve(to_rev))

    def merge_branch(
        self,
        source: str,
        *,
        into: str,
        message: str | None = None,
        on_conflict: OnConflict = "raise",
        squash: bool = False,
        fast_forward: bool = True,
    ) -> str:
        """Merge a rev into a branch, and return the new tip. "ours" is `into`, and "theirs" is `source`.

        With `squash`, or `fast_forward=False`, it always lands as one commit, which one revert undoes. A squash leaves
        the source's own commits out of the branch's history.
        """
        default = f"{'Squash' if squash else 'Merge'} {source} into {into}"
        description = Description.of("squash" if squash else "merge", default if message is None else message)
        merger = Merger(self._connection, into, description, on_conflict)
        return merger.merge(self._resolve(source), squash=squash, fast_forward=fast_forward).id

    def cherry_pick(self, rev: str, *, onto: str, message: str | None = None, on_conflict: OnConflict = "raise") -> str:
        """Make a commit's change on a branch, and return the new tip."""
        picked = self.lookup_snapshot(rev)
        message = picked.message if message is None else message
        description = Description.of("cherry-pick", message, picked.metadata, picked.author)
        return (
            Merger(self._connection, onto, description, on_conflict)
            .replay(self._resolve(picked.id), backwards=False)
            .id
        )

    def revert(self, rev: str, *, branch: str, message: str | None = None, on_conflict: OnConflict = "raise") -> str:
        """Undo a commit's change with a new commit on a branch, and return the new tip."""
        undone = self.lookup_snapshot(rev)
        subject = undone.message.partition("\n")[0]
        description = Description.of(
            "revert", f'Revert "{subject}"\n\nUndoes {undone.id}.' if message is None else message
        )
        return (
            Merger(self._connection, branch, description, on_conflict)
            .replay(self._resolve(undone.id), backwards=True)
            .id
        )

    def list_sources(self, rev: str = DEFAULT_BRANCH) -> list[stats.SourceInfo]:
        """The files that a snapshot's virtual references point into. None of them is touched."""
        with self._connection.explaining(ref := self._resolve(rev)):
            return stats.list_sources(self._connection, self._connection.tree(ref))

    def relocate_sources(
        self,
        old_prefix: str | os.PathLike[str],
        new_prefix: str | os.PathLike[str],
        *,
        progress: Progress | None = None,
    ) -> int:
        """Follow source files that have moved, in every snapshot so far. Returns how many files that concerns."""
        return relocate.relocate_sources(self._connection, old_prefix, new_prefix, progress or no_progress)

    def expire_snapshots(self, older_than: datetime, *, dry_run: bool = False) -> list[str]:
        """Give up the snapshots written before a time, and return their ids. `garbage_collect` frees their space."""
        return expiry.expire_snapshots(self._log, older_than, dry_run=dry_run)

    def garbage_collect(
        self, *, grace: timedelta = DEFAULT_GRACE, dry_run: bool = False, progress: Progress | None = None
    ) -> collect.CollectionReport:
        """Delete what no live snapshot needs and is older than `grace`. Safe beside writers and other collectors."""
        return collect.garbage_collect(self._connection, grace, progress or no_progress, dry_run=dry_run)

    def repack(
        self,
        branch: str = DEFAULT_BRANCH,
        *,
        message: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> repack.RepackReport:
        """Commit a copy of the chunks in mostly dead or small objects, which can go once older snapshots expire."""
        description = Description.of("repack", "Repack" if message is None else message)
        return repack.repack(self._connection, branch, description, progress or no_progress, dry_run=dry_run)

    def lease(self, duration: timedelta) -> Lease:
        """Hold back expiry and collection for a job that may outlast the grace period."""
        return Lease(self._log, duration)

    def verify(self, *, sources: bool = False, progress: Progress | None = None) -> verify.VerifyReport:
        """Check the log, and every page and chunk of every live snapshot. With `sources`, check those too."""
        return verify.verify(self._connection, progress or no_progress, sources=sources)

    def stats(self, rev: str = DEFAULT_BRANCH, *, progress: Progress | None = None) -> stats.Stats:
        """The chunks of each array in one snapshot, and the space that the whole repository takes and could free."""
        with self._connection.explaining(ref := self._resolve(rev)):
            return stats.stats(self._connection, ref, progress or no_progress)

    def clone(
        self,
        url: Location,
        *,
        storage_options: Options = None,
        rev: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> clone.CloneReport:
        """Copy all history, or with `rev` one snapshot, elsewhere. Run again, it copies only what is new."""
        target = open_storage(url, storage_options, confined=True)
        only = None if rev is None else self._resolve(rev)
        with self._connection.explaining(*([only] if only else [])):
            return clone.clone(self._connection, target, only, progress or no_progress, dry_run=dry_run)

    def __repr__(self) -> str:
        return f"<txstore.Repository {Url(self.url).without_secrets}>"

    def _repr_html_(self) -> str:
        state = self._log.refresh()
        named = [("branch", state.branches), ("tag", state.tags)]
        rows = [(f"{kind} {name}", found[name].id) for kind, found in named for name in sorted(found)]
        return html_table("txstore.Repository", [("url", Url(self.url).without_secrets), *rows])

    def _all_history(self, path: str | None = None) -> Iterator[SnapshotInfo]:
        """As `ancestry`, for every branch and tag together."""
        state = self._log.refresh_for_history()
        return self._ancestry_of([*state.branches.values(), *state.tags.values()], state, path)

    def _ancestry_of(self, tips: list[Ref], state: State, path: str | None) -> Iterator[SnapshotInfo]:
        found = graph.ancestry(self._log.history, tips)
        found = found if path is None else touching(self._connection, state, found, node_path(path))
        return (info.snapshot_info(entry, entry.action, state) for entry in found if isinstance(entry.action, Commit))

    def _tips(self) -> tuple[dict[str, str], dict[str, str]]:
        """The snapshot id of each branch and of each tag, from one look at the log."""
        state = self._log.refresh()
        branches, tags = ({name: ref.id for name, ref in named.items()} for named in (state.branches, state.tags))
        return branches, tags

    def _resolve(self, rev: str) -> Ref:
        return self._connection.choose(lambda state: revisions.resolve(self._log.history, state, rev))


def _create_log(storage: Storage) -> Log:
    return bootstrap.create_log(storage, default_author())


def _open_or_create_log(storage: Storage) -> Log:
    with contextlib.suppress(NotFoundError):
        return bootstrap.open_log(storage)
    with contextlib.suppress(AlreadyExistsError):
        return _create_log(storage)
    return bootstrap.open_log(storage)


@contextlib.contextmanager
def _committing(session: Session, message: str, metadata: Mapping[str, Any] | None) -> Iterator[None]:
    Description.of("commit", message, metadata)  # refuse a bad one before the work, rather than after
    try:
        yield
    except BaseException:
        with contextlib.suppress(TxstoreError):
            session.discard_changes()
        raise
    if session._reader.explained(lambda: session._writer.gathered().draft.has_changes):
        session.commit(message, metadata)
