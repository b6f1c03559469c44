"""A repository and its sessions. Its other calls are in `versions`, `protections`, `transfers` and `upkeep`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from txstore._api import overviews
from txstore._api.protections import Protections
from txstore._api.session import Session, session_in_thread
from txstore._api.transactions import Transaction, committing
from txstore._api.transfers import Transfers
from txstore._api.upkeep import Upkeep
from txstore._api.versions import Versions
from txstore._commit.commit import default_author
from txstore._commit.reads import ReadSet
from txstore._errors import AlreadyExistsError, ConflictError, NotFoundError, TxstoreError
from txstore._format.entries import Ref, State
from txstore._lazy import Location, txstore
from txstore._log import bootstrap, revisions
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.log import Log
from txstore._objects.allowlist import AllowList, AllowVirtual
from txstore._objects.chunk_cache import ChunkCache
from txstore._runtime import Backoff, call_in_thread
from txstore._session.readable import Readable, no_chunks
from txstore._session.states import Start
from txstore._session.writer import Writer
from txstore._storage.base import Options, Storage
from txstore._storage.cache_folder import CacheFolder
from txstore._storage.gate import Gate
from txstore._storage.locations import allowed_by_environment, normalize_url, open_storage
from txstore._storage.urls import Url
from txstore._tables import as_html, as_text
from txstore._tree.connection import Connection


class _Caps(NamedTuple):
    """The arguments that say how much an open repository may take."""

    max_requests: int | None
    cache_bytes: int | None
    cache_dir: str | os.PathLike[str] | None
    cache_dir_bytes: int | None

    def require_valid(self) -> None:
        for name, least in (("max_requests", 1), ("cache_bytes", 0), ("cache_dir_bytes", 0)):
            cap = getattr(self, name)
            if cap is not None and not (isinstance(cap, Integral) and int(cap) >= least):
                raise TxstoreError(f"{name} is {cap!r}. Give a whole number of at least {least}, or None.")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise TxstoreError(f"cache_dir is {self.cache_dir!r}. Give the path of a local folder, or None.")


class Repository(Versions, Protections, Transfers, Upkeep):
    """Zarr data with a history. Get one from `create`, `open` or `open_or_create`.

    A `rev` is a branch, a tag, a snapshot id or a unique prefix of one, optionally followed by `~N`. A `progress` is
    called with a stage's name, the units done, and the units in all or None.

    Any call may raise StorageError or CorruptionError, one that changes something CommitOutcomeUnknownError, one that
    moves a protected branch CheckError, and one that reads an expired snapshot SessionExpiredError.

    It can be pickled, to be sent to a worker. The pickle holds its storage options, credentials included.

        repo = txstore.Repository.open_or_create("weather")
        with repo.transaction("main", message="Add air") as store:
            zarr.create_array(store, name="air", data=values)
    """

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
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> Repository:
        """Make and return a repository in a new or empty place, with a branch `main` that holds nothing.

        The arguments are those of `open`. Raises AlreadyExistsError if something is there.
        """
        caps = _Caps(max_requests, cache_bytes, cache_dir, cache_dir_bytes)
        return cls._connect(_create_log, url, storage_options, allow_virtual, check_sources, caps)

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
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> Repository:
        """Open a repository, and return it.

        - `url`: a folder, a URL (s3, gs, az, http, https or memory), or an obstore store.
        - `storage_options`: obstore's options for it, such as `region`.
        - `allow_virtual`: the prefixes under which virtual references are followed, or a mapping from each to its
          storage options. With None, those in the environment variable TXSTORE_ALLOW_VIRTUAL.
        - `check_sources`: refuse to read a source file that has changed since it was referenced.
        - `max_requests`: a cap on the remote requests under way at once.
        - `cache_bytes`: how much may be kept in memory between reads, remote chunks included.
        - `cache_dir`: a local folder in which to keep what is read from remote storage and sources, for every process
          of this user that names it. With None, the one in the environment variable TXSTORE_CACHE_DIR, if any.
        - `cache_dir_bytes`: how large that may grow. With None, TXSTORE_CACHE_DIR_BYTES, or else 10 GiB.

        Raises NotFoundError if there is no repository.

            repo = txstore.Repository.open("s3://bucket/weather", allow_virtual=["s3://archive/"])
        """
        caps = _Caps(max_requests, cache_bytes, cache_dir, cache_dir_bytes)
        return cls._connect(bootstrap.open_log, url, storage_options, allow_virtual, check_sources, caps)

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
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> Repository:
        """Open a repository, or create it if there is none. Safe to call from many processes at once.

        The arguments are those of `open`. Raises a TxstoreError if the place holds something else.
        """
        caps = _Caps(max_requests, cache_bytes, cache_dir, cache_dir_bytes)
        return cls._connect(_open_or_create_log, url, storage_options, allow_virtual, check_sources, caps)

    @classmethod
    async def open_async(
        cls,
        url: Location,
        *,
        storage_options: Options = None,
        allow_virtual: AllowVirtual = None,
        check_sources: bool = True,
        max_requests: int | None = None,
        cache_bytes: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> Repository:
        """Do as `open` does, without blocking the event loop."""
        caps = _Caps(max_requests, cache_bytes, cache_dir, cache_dir_bytes)
        settings = storage_options, allow_virtual, check_sources, caps
        return await call_in_thread(cls._connect, bootstrap.open_log, url, *settings)

    @staticmethod
    def exists(url: Location, *, storage_options: Options = None) -> bool:
        """Say whether there is a repository at a place. The arguments are those of `open`."""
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
        caps: _Caps,
    ) -> Repository:
        caps.require_valid()
        chunk_cache = ChunkCache(caps.cache_bytes, CacheFolder.open(caps.cache_dir, caps.cache_dir_bytes))
        storage = open_storage(url, options, confined=True)
        storage.gate = Gate(caps.max_requests)
        allow_list = AllowList(allowed_by_environment() if allowed is None else allowed, (storage.url, options))
        return cls(Connection(get_log(storage), allow_list, check, chunk_cache))

    @property
    def url(self) -> str:
        """Where the repository is. A folder is given as a file:// URL."""
        return self._connection.storage.url

    def allows(self, url: str | os.PathLike[str]) -> bool:
        """Say whether virtual references to a path or URL would be followed, given `allow_virtual`."""
        return self._connection.sources.allowed.allows(normalize_url(url))

    def writable_session(
        self, branch: str = DEFAULT_BRANCH, *, serializable: bool = False, base: str | None = None
    ) -> Session:
        """Return a session at a branch's tip, whose changes nobody else sees until it commits.

        - `serializable`: its commit also conflicts if anything that it read has changed.
        - `base`: begin at this earlier snapshot of the branch, as if the session had been open since then.

        Raises NotFoundError if there is no such branch.

            session = repo.writable_session("main")
            zarr.open_array(session.store, path="air")[0] = 280
            session.commit("Correct the first step")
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
        """Return a session that is pinned to one snapshot, whatever is committed later.

        - `branch`, `tag`, `snapshot_id` or `rev`: which one. Give at most one; the default is the branch `main`.
        - `as_of`: take it as it was at this timezone-aware time.

        Raises NotFoundError if there is no such snapshot.

            xr.open_zarr(repo.readonly_session(tag="v1").store)
        """

        def pick(state: State) -> Ref:
            ref, on_branch = revisions.choose(self._log.history, state, branch, tag, snapshot_id, rev)
            now = self._connection.runtime.now_ns()
            return ref if as_of is None else revisions.as_of(self._log.history, state, ref, on_branch, as_of, now)

        base = self._connection.choose(pick, branch or tag or snapshot_id or rev or DEFAULT_BRANCH)
        return self._session(Readable(self._connection, Start(base), base.id.encode()))

    async def writable_session_async(
        self, branch: str = DEFAULT_BRANCH, *, serializable: bool = False, base: str | None = None
    ) -> Session:
        """Do as `writable_session` does, without blocking the event loop."""
        return await session_in_thread(partial(self.writable_session, branch, serializable=serializable, base=base))

    async def readonly_session_async(
        self,
        branch: str | None = None,
        *,
        tag: str | None = None,
        snapshot_id: str | None = None,
        rev: str | None = None,
        as_of: datetime | None = None,
    ) -> Session:
        """Do as `readonly_session` does, without blocking the event loop.

        For example:

            session = await repo.readonly_session_async("main")
            air = await zarr.api.asynchronous.open_array(store=session.store, path="air")
        """
        return await session_in_thread(
            partial(self.readonly_session, branch, tag=tag, snapshot_id=snapshot_id, rev=rev, as_of=as_of)
        )

    def _session(self, readable: Readable) -> Session:
        with self._connection.explaining(readable.base):
            readable.tree(no_chunks)  # so that a damaged snapshot is reported here
        return Session(readable)

    def transaction(
        self, branch: str = DEFAULT_BRANCH, *, message: str, metadata: Mapping[str, Any] | None = None
    ) -> Transaction:
        """Return a block that gives a store, and commits any changes when it ends without an error.

        `message` and `metadata` are those of `Session.commit`. Entering raises NotFoundError if there is no such
        branch, and leaving raises what `commit` does, such as ConflictError. `store.session.snapshot_id` is then the
        new snapshot.

            with repo.transaction("main", message="Add a day") as store:
                txstore.to_store(day, store, along="time")

        With `async with` it does not block the event loop. If that body fails or is cancelled, nothing is committed and
        the store refuses all further writes. If it is cancelled while committing, see `Session.commit_async`.
        """
        return Transaction(partial(self.writable_session, branch), message, metadata)

    def run_transaction(
        self,
        branch: str,
        work: Callable[[txstore.Store], object],
        *,
        message: str,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Call `work(store)` and commit, starting over on the new tip after a conflict. Returns the new tip's id.

        The session is serializable, so `work` may safely write what depends on what it read. It may run many times.
        `message` and `metadata` are those of `Session.commit`.

        Raises whatever `work` does, and ConflictError after ten minutes of conflicts.

            def count(store):
                zarr.open_array(store, path="visits")[0] += 1

            repo.run_transaction("main", count, message="Count a visit")
        """
        backoff = Backoff(self._connection.runtime)
        while True:
            session = self.writable_session(branch, serializable=True)
            worked = False
            try:
                with committing(session, message, metadata):
                    work(session.store)
                    worked = True
            except ConflictError:
                if not worked or not backoff.pause(f"The transaction conflicts with newer commits on {branch!r}"):
                    raise
            else:
                return session.snapshot_id

    def __str__(self) -> str:
        return f"<{self._title()}>"

    def __repr__(self) -> str:
        return as_text(self._title(), overviews.of_repository(self))

    def _repr_html_(self) -> str:
        return as_html(self._title(), overviews.of_repository(self))

    def _title(self) -> str:
        return f"txstore.Repository {Url(self.url).without_secrets}"


def _create_log(storage: Storage) -> Log:
    return bootstrap.create_log(storage, default_author())


def _open_or_create_log(storage: Storage) -> Log:
    with contextlib.suppress(NotFoundError):
        return bootstrap.open_log(storage)
    with contextlib.suppress(AlreadyExistsError):
        return _create_log(storage)
    return bootstrap.open_log(storage)


ACCESS_OPTIONS = tuple(Repository.open.__kwdefaults__ or ())
"""The keywords of `Repository.open`, which the xarray engine and the fsspec URL pass on."""
