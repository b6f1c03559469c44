"""The calls of a Repository that maintain it."""

from __future__ import annotations

import os
from datetime import datetime, timedelta

from txstore._api.base import Connected
from txstore._commit.commit import Description
from txstore._lazy import Location, txstore
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.lease import Lease
from txstore._maintenance import clone, collect, expiry, relocate, repack, stats, verify
from txstore._runtime import Progress, no_progress
from txstore._storage.base import Options
from txstore._storage.locations import open_storage

DEFAULT_GRACE = timedelta(days=7)


class Upkeep(Connected):
    """The part of `Repository` that looks after its sources, its space and its health."""

    def list_sources(self, rev: str = DEFAULT_BRANCH) -> list[txstore.SourceInfo]:
        """Return the files that a snapshot's virtual references point into. None of them is touched.

        Raises NotFoundError if there is no such rev.
        """
        with self._connection.explaining(ref := self._resolve(rev)):
            return stats.list_sources(self._connection, self._connection.tree(ref))

    def relocate_sources(
        self,
        old_prefix: str | os.PathLike[str],
        new_prefix: str | os.PathLike[str],
        *,
        progress: Progress | None = None,
    ) -> int:
        """Follow source files that have moved, in every snapshot so far. Returns how many files that concerns.

        References below `old_prefix` are read from below `new_prefix` from now on. Raises NotFoundError if there are
        none, and VirtualSourceError if a file at the new place is seen to differ. Where a file and its copy are both
        allowed, they are compared whole. Otherwise only sizes are.

            repo.relocate_sources("/data/archive/", "s3://archive/")
        """
        return relocate.relocate_sources(self._connection, old_prefix, new_prefix, progress or no_progress)

    def expire_snapshots(self, older_than: datetime, *, dry_run: bool = False) -> list[str]:
        """Give up the snapshots written before a time, and return their ids. `garbage_collect` frees their space.

        `older_than` is timezone-aware. Snapshots that a branch or a tag points at are kept, and so are those that a
        later merge will need. So tag any that must last, such as one that a model was trained on. With `dry_run`,
        nothing is changed. Otherwise this cannot be undone.

            repo.expire_snapshots(datetime.now(UTC) - timedelta(days=30))
        """
        return expiry.expire_snapshots(self._log, older_than, dry_run=dry_run)

    def garbage_collect(
        self, *, grace: timedelta = DEFAULT_GRACE, dry_run: bool = False, progress: Progress | None = None
    ) -> txstore.CollectionReport:
        """Delete what no live snapshot needs and is older than `grace`. Safe beside writers and other collectors.

        Returns what was deleted, or with `dry_run` would be. A session that has been open for longer than `grace`, with
        no lease, may be unable to commit. Raises SessionExpiredError if another collector overtakes this one.
        """
        return collect.garbage_collect(self._connection, grace, progress or no_progress, dry_run=dry_run)

    def repack(
        self,
        branch: str = DEFAULT_BRANCH,
        *,
        message: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> txstore.RepackReport:
        """Commit a copy of the chunks in mostly dead or small objects, which can go once older snapshots expire.

        It also copies large shards that lack checksums of their blocks, and adds those. No value changes.

        Returns what was copied, or with `dry_run` would be. `message` is that of the commit. Raises NotFoundError if
        there is no such branch.
        """
        description = Description.of("repack", "Repack" if message is None else message)
        return repack.repack(self._connection, branch, description, progress or no_progress, dry_run=dry_run)

    def lease(self, duration: timedelta) -> Lease:
        """Hold back expiry and collection for a job that may outlast the grace period.

        Returns a Lease that lasts for `duration`, unless it is renewed or released. Raises a TxstoreError if that is
        not a positive timedelta.

            with repo.lease(timedelta(days=14)):
                reprocess(repo)
        """
        return Lease(self._log, duration)

    def verify(self, *, sources: bool = False, progress: Progress | None = None) -> txstore.VerifyReport:
        """Check the log, and every page and chunk of every live snapshot. With `sources`, check those too.

        Damage is not raised: it is in the report's `problems`, and `ok` says whether there is none.
        """
        return verify.verify(self._connection, progress or no_progress, sources=sources)

    def stats(self, rev: str = DEFAULT_BRANCH, *, progress: Progress | None = None) -> txstore.Stats:
        """Count the chunks of each array in one snapshot, and the space that the repository takes and could free.

        Raises NotFoundError if there is no such rev.
        """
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
    ) -> txstore.CloneReport:
        """Copy all history, or with `rev` one snapshot, elsewhere. Run again, it copies only what is new.

        `url` and `storage_options` are the destination's, as for `open`. Source files are not copied. Returns what was
        copied, or with `dry_run` would be. Raises a TxstoreError if the place holds anything but an earlier clone.

            repo.clone("s3://backups/weather")
        """
        target = open_storage(url, storage_options, confined=True)
        only = None if rev is None else self._resolve(rev)
        with self._connection.explaining(*([only] if only else [])):
            return clone.clone(self._connection, target, only, progress or no_progress, dry_run=dry_run)
