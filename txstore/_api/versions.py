"""The calls of a Repository on branches, tags and history."""

from __future__ import annotations

from collections.abc import Iterator

from txstore._aliases import UNSET, Default, one_of, side_of_diff
from txstore._api import info, overviews
from txstore._api.base import Connected
from txstore._api.info import LogEntry, SnapshotInfo
from txstore._api.results import Results
from txstore._commit.commit import Description
from txstore._commit.merger import FastForward, Merger
from txstore._commit.resolution import OnConflict
from txstore._dataset.diff import Diff, diff_snapshots
from txstore._draft.restructure import node_path
from txstore._format.entries import Commit, Ref, State
from txstore._log import graph, refs, revisions
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.hidden_branches import visible_branches
from txstore._runtime import Progress, no_progress
from txstore._tables import subject
from txstore._tree.connection import Connection
from txstore._tree.path_history import touching

MAIN = Default(DEFAULT_BRANCH)


class Versions(Connected):
    """The part of `Repository` that names, lists, compares and merges snapshots."""

    def create_branch(
        self, name: str = UNSET, rev: str = MAIN, *, branch: str = UNSET, snapshot_id: str = UNSET
    ) -> None:
        """Make a branch at a rev. `branch` and `snapshot_id` are other names for `name` and `rev`.

        Raises AlreadyExistsError if the name is taken, and NotFoundError if there is no such rev.

            repo.create_branch("fix", "main~2")
        """
        refs.create_branch(self._log, one_of(name=name, branch=branch), one_of(rev=rev, snapshot_id=snapshot_id))

    def reset_branch(
        self,
        name: str = UNSET,
        rev: str = UNSET,
        *,
        from_snapshot_id: str | None = None,
        branch: str = UNSET,
        snapshot_id: str = UNSET,
    ) -> None:
        """Point a branch at another snapshot. `branch` and `snapshot_id` are other names for `name` and `rev`.

        Raises ConflictError if `from_snapshot_id` is given and is not the branch's tip, and NotFoundError if the branch
        or the rev is not there.

            repo.reset_branch("main", "main~1")
        """
        name, rev = one_of(name=name, branch=branch), one_of(rev=rev, snapshot_id=snapshot_id)
        refs.reset_branch(self._log, name, rev, from_snapshot_id)

    def delete_branch(self, name: str = UNSET, *, branch: str = UNSET) -> None:
        """Delete a branch. Its snapshots stay until they expire. `branch` is another name for `name`.

        Raises NotFoundError if there is no such branch, and a TxstoreError for `main`.
        """
        refs.delete_branch(self._log, one_of(name=name, branch=branch))

    def lookup_branch(self, name: str = UNSET, *, branch: str = UNSET) -> str:
        """Return the id of a branch's tip.

        `branch` is another name for `name`. Raises NotFoundError if there is none.
        """
        return revisions.branch_tip(self._log.refresh(), one_of(name=name, branch=branch)).id

    def list_branches(self) -> set[str]:
        """Return the names of all branches."""
        return set(visible_branches(self._log.refresh()))

    def create_tag(self, name: str = UNSET, rev: str = MAIN, *, tag: str = UNSET, snapshot_id: str = UNSET) -> None:
        """Name a snapshot for good: a tag never moves, and a deleted tag's name cannot be used again.

        `tag` and `snapshot_id` are other names for `name` and `rev`. Raises AlreadyExistsError if the name is or was
        taken, and NotFoundError if there is no such rev.
        """
        refs.create_tag(self._log, one_of(name=name, tag=tag), one_of(rev=rev, snapshot_id=snapshot_id))

    def delete_tag(self, name: str = UNSET, *, tag: str = UNSET) -> None:
        """Delete a tag, whose name then cannot be used again. `tag` is another name for `name`.

        Raises NotFoundError if there is no such tag.
        """
        refs.delete_tag(self._log, one_of(name=name, tag=tag))

    def lookup_tag(self, name: str = UNSET, *, tag: str = UNSET) -> str:
        """Return the id of a tag's snapshot.

        `tag` is another name for `name`. Raises NotFoundError if there is none.
        """
        return revisions.tag_target(self._log.refresh(), one_of(name=name, tag=tag)).id

    def list_tags(self) -> set[str]:
        """Return the names of all tags."""
        return set(self._log.refresh().tags)

    def lookup_snapshot(self, rev: str = UNSET, *, snapshot_id: str = UNSET) -> SnapshotInfo:
        """Return the id, parents, message, author, time and metadata of a rev's commit, even an expired one.

        `snapshot_id` is another name for `rev`. Raises NotFoundError if there is no such rev.
        """
        state = self._log.refresh()
        ref = revisions.resolve(self._log.history, state, one_of(rev=rev, snapshot_id=snapshot_id))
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
        """Yield a snapshot and all its ancestors, through both parents of merges, newest first.

        - `branch`, `tag`, `snapshot_id` or `rev`: where to begin. Give at most one; the default is the branch `main`.
        - `path`: only those that changed something at or below it, and have not expired.

        Raises NotFoundError if there is no such snapshot.

            messages = [commit.message for commit in repo.ancestry(branch="main", path="air")]
        """
        state = self._log.refresh_for_history()
        tip, _ = revisions.choose(self._log.history, state, branch, tag, snapshot_id, rev)
        commits = ancestry_of(self._connection, [tip], state, path)
        return Results(commits, "txstore.SnapshotInfo, newest first", overviews.commit_row)

    def ops_log(self) -> Iterator[LogEntry]:
        """Yield every operation on the repository, newest first."""
        entries = self._log.history.backwards(self._log.refresh_for_history().position)
        return Results(map(info.log_entry, entries), "txstore.LogEntry, newest first", overviews.operation_row)

    def diff(
        self,
        from_rev: str = UNSET,
        to_rev: str = UNSET,
        *,
        from_branch: str | None = None,
        from_tag: str | None = None,
        from_snapshot_id: str | None = None,
        to_branch: str | None = None,
        to_tag: str | None = None,
        to_snapshot_id: str | None = None,
        merge_base: bool = False,
    ) -> Diff:
        """Return what differs between two snapshots, which need not be related.

        Name each side once: by its rev, or by one of its keywords for a branch, a tag or an id. With `merge_base`, the
        first gives way to the newest snapshot that both descend from, so it shows what the second has done since it
        left the first. Raises NotFoundError if either is not there.

            repo.diff("main~1", "main").changed
        """
        old = side_of_diff("from", from_rev, from_branch, from_tag, from_snapshot_id)
        new = side_of_diff("to", to_rev, to_branch, to_tag, to_snapshot_id)
        old_ref, new_ref = self._choose(*old), self._choose(*new)
        if merge_base:
            old_ref = self._connection.choose(lambda _: graph.merge_bases(self._log.history, [old_ref], [new_ref])[0])
        return diff_snapshots(self._connection, old_ref, new_ref)

    def merge_branch(
        self,
        source: str,
        *,
        into: str,
        message: str | None = None,
        on_conflict: OnConflict = "raise",
        squash: bool = False,
        fast_forward: FastForward = True,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> str:
        """Merge the rev `source` into the branch `into`, and return the new tip's id.

        - `message`: that of the merge commit, if one is made.
        - `on_conflict`: "raise", or whose version to keep where both changed a cell: "ours" is `into`, and "theirs" is
          `source`.
        - `squash`: land as one commit, and leave the source's own commits out of the branch's history.
        - `fast_forward`: with False, always make a merge commit. One revert then undoes it, as it does a squash. With
          "only", raise ConflictError if a merge commit would be needed.
        - `dry_run`: raise whatever the merge would, but change nothing, and return the present tip's id.

        Raises NotFoundError if the rev or the branch is not there, and ConflictError, changing nothing, at a conflict.

            repo.merge_branch("reprocessed", into="main")
        """
        default = f"{'Squash' if squash else 'Merge'} {source} into {into}"
        description = Description.of("squash" if squash else "merge", default if message is None else message)
        merger = Merger(
            self._connection, into, description, on_conflict, dry_run=dry_run, progress=progress or no_progress
        )
        return merger.merge(self._resolve(source), squash=squash, fast_forward=fast_forward).id

    def cherry_pick(
        self,
        rev: str,
        *,
        onto: str,
        message: str | None = None,
        on_conflict: OnConflict = "raise",
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> str:
        """Make a commit's change on the branch `onto`, and return the new tip's id.

        `message` is by default the commit's own. `on_conflict` and `dry_run` are as for `merge_branch`.
        Raises NotFoundError if the rev or the branch is not there, and ConflictError, changing nothing, at a conflict.
        """
        picked = self.lookup_snapshot(rev)
        message = picked.message if message is None else message
        description = Description.of("cherry-pick", message, picked.metadata, picked.author)
        merger = Merger(
            self._connection, onto, description, on_conflict, dry_run=dry_run, progress=progress or no_progress
        )
        return merger.replay(self._resolve(picked.id), backwards=False).id

    def revert(
        self,
        rev: str,
        *,
        branch: str,
        message: str | None = None,
        on_conflict: OnConflict = "raise",
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> str:
        """Undo a commit's change with a new commit on a branch, and return the new tip's id.

        `message` by default names the commit. `on_conflict` and `dry_run` are as for `merge_branch`.
        Raises NotFoundError if the rev or the branch is not there, and ConflictError, changing nothing, at a conflict.

            repo.revert("main~3", branch="main")
        """
        undone = self.lookup_snapshot(rev)
        description = Description.of(
            "revert", f'Revert "{subject(undone.message)}"\n\nUndoes {undone.id}.' if message is None else message
        )
        merger = Merger(
            self._connection, branch, description, on_conflict, dry_run=dry_run, progress=progress or no_progress
        )
        return merger.replay(self._resolve(undone.id), backwards=True).id

    def _choose(self, branch: str | None, tag: str | None, snapshot_id: str | None, rev: str) -> Ref:
        if branch is None and tag is None and snapshot_id is None:
            return self._resolve(rev)
        return self._connection.choose(
            lambda state: revisions.choose(self._log.history, state, branch, tag, snapshot_id, None)[0]
        )


def ancestry_of(connection: Connection, tips: list[Ref], state: State, path: str | None) -> Iterator[SnapshotInfo]:
    """Return some snapshots and all their ancestors, newest first. With a path, only those that changed it."""
    found = graph.ancestry(connection.history, tips)
    found = found if path is None else touching(connection, state, found, node_path(path))
    return (info.snapshot_info(entry, entry.action, state) for entry in found if isinstance(entry.action, Commit))
