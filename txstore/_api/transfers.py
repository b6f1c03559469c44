"""The calls of a Repository that exchange commits with another."""

from __future__ import annotations

from txstore._api.base import Connected
from txstore._commit.resolution import OnConflict
from txstore._lazy import Location, txstore
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._runtime import Progress, no_progress
from txstore._storage.base import Options, Storage
from txstore._storage.locations import open_storage
from txstore._sync.prefixes import Rewrite


class Transfers(Connected):
    """The part of `Repository` that pushes and pulls."""

    def push(
        self,
        url: Location,
        branch: str | None = DEFAULT_BRANCH,
        *,
        storage_options: Options = None,
        rewrite: Rewrite | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> txstore.TransferReport:
        """Send the commits that another repository lacks, with their tags, and move its branch in one step.

        - `url`, `storage_options`: the other repository, as for `open`. It is created if there is none.
        - `branch`: the branch to send, or None for all branches and all tags.
        - `rewrite`: maps prefixes of sources as they are known here to those of their copies there.
        - `dry_run`: change nothing.

        Returns what was written. If it is cut short, the next push goes on from there. Raises ConflictError if the
        branch there has other commits or a tag differs, VirtualSourceError if a rewritten file has no true copy,
        NotFoundError if there is no such branch, and a TxstoreError if the two are unrelated.

            repo.push("s3://public/weather", rewrite={"/scratch/runs/": "s3://archive/runs/"})
        """
        from txstore._sync import transfer  # it is slow to import, and most programs neither push nor pull

        terms = transfer.Terms(branch, rewrite, dry_run, progress or no_progress)
        return transfer.push(self._connection, self._other(url, storage_options), storage_options, terms)

    def pull(
        self,
        url: Location,
        branch: str | None = DEFAULT_BRANCH,
        *,
        storage_options: Options = None,
        rewrite: Rewrite | None = None,
        on_conflict: OnConflict = "raise",
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> txstore.TransferReport:
        """Bring in the commits of another repository that this one lacks, and merge if both sides have moved.

        The other repository is only read. `rewrite` maps prefixes as they are known there to those here. `on_conflict`
        is as for `merge_branch`, and "ours" is this repository. The other arguments, the result and the errors are
        those of `push`, except that the branch may have other commits. A conflict raises ConflictError, and moves no
        branch.

            repo.pull("https://data.example.org/weather")
        """
        from txstore._sync import transfer

        terms = transfer.Terms(branch, rewrite, dry_run, progress or no_progress)
        other = self._other(url, storage_options)
        return transfer.pull(self._connection, other, storage_options, terms, on_conflict)

    def _other(self, url: Location, options: Options) -> Storage:
        storage = open_storage(url, options, confined=True)
        storage.gate = self._connection.storage.gate
        return storage
