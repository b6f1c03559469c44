"""Importing an Icechunk repository with its history.

Commits are written in the order of their times, and with those times, so that `as_of` can believe them. One that no
existing branch is ready for is made on a *carrier* branch, which goes when the real branches and tags are in place.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from txstore._api.door import Replayer, replayer_for
from txstore._api.repository import Repository
from txstore._api.source_access import SourceAccess
from txstore._errors import AlreadyExistsError, ConflictError, TxstoreError
from txstore._format.entries import Ref
from txstore._formats.icechunk.copier import Imported, NodeCopier
from txstore._formats.icechunk.repository import IceRepository
from txstore._formats.icechunk.stamps import SourceStamper
from txstore._model.untrusted import reading
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import shown

ID_KEY = "icechunk_snapshot_id"

_CARRIER = "icechunk-import-in-progress"
_SOURCES_NAMED = 5
_LONGEST_CUT_MESSAGE = 100_000


def import_icechunk(
    source: Any,
    url: str | os.PathLike[str],
    *,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    allow_virtual: Any = None,
    progress: Progress | None = None,
    check_sources: bool = True,
) -> Repository:
    """Make a repository at `url` with every branch, tag and commit of an Icechunk repository, and return it.

    `source` is a path, a URL that `source_options` reach, or an `icechunk.Repository`. Commits keep their messages,
    metadata and times, and gain the key "icechunk_snapshot_id". Run again, it resumes, or adds newer commits.

    Virtual references stay virtual. To hold their sources to what Icechunk recorded, it must be allowed to look at
    them: by `allow_virtual`, as in `Repository.open`, or by the `icechunk.Repository`. It warns of those that have
    changed, whose chunks cannot be read here either.

    Raises TxstoreError, before anything is copied, for names that txstore cannot hold. Raises AlreadyExistsError if
    `url` has another repository, and ConflictError if a branch has changed here and has new commits there.

        repo = txstore.import_icechunk("s3://bucket/old", "s3://bucket/new", allow_virtual=["s3://archive/"])
    """
    original = IceRepository(source, source_options, checks_sources=check_sources)
    with reading(f"the history of {original.name}"):
        history = _IceHistory(original)
    problems = Replayer.name_problems([*history.branches, _CARRIER], history.tags)
    problems += [f"The import itself needs the name {_CARRIER!r}."] if _CARRIER in history.branches else []
    if problems:
        listed = "\n".join(f"  {problem}" for problem in problems)
        raise TxstoreError(f"Nothing was imported. Rename or delete these in Icechunk first:\n{listed}")

    root = history.snapshots[0]
    Replayer.create_if_absent(url, storage_options, root.message, _metadata(root), root.written_at)
    repo = Repository.open(
        url, storage_options=storage_options, allow_virtual=allow_virtual, check_sources=check_sources
    )
    SourceAccess(repo).allow(original.authorized)
    _HistoryImport(original, history, repo).run(progress or no_progress)
    return repo


class _IceHistory:
    """The branches, tags and snapshots of an Icechunk repository. `snapshots` is in the order to import them."""

    def __init__(self, original: IceRepository) -> None:
        repository = original.repository
        self.branches = {name: repository.lookup_branch(name) for name in sorted(repository.list_branches())}
        self.tags = {name: repository.lookup_tag(name) for name in sorted(repository.list_tags())}
        self.by_id: dict[str, Any] = {}
        order: dict[str, tuple[datetime, int]] = {}
        for tip in [*self.branches.values(), *self.tags.values()]:
            line = []
            for snapshot in repository.ancestry(snapshot_id=tip):
                if snapshot.id in self.by_id:
                    break
                line.append(snapshot)
            for snapshot in reversed(line):  # a parent comes first even if its writer's clock was ahead
                time, depth = order.get(snapshot.parent_id, (snapshot.written_at, -1))
                order[snapshot.id], self.by_id[snapshot.id] = (max(time, snapshot.written_at), depth + 1), snapshot
        self.snapshots = sorted(self.by_id.values(), key=lambda snapshot: order[snapshot.id])

    def line_to(self, tip: str) -> set[str]:
        """Return the ids of a snapshot and of all its ancestors."""
        found: set[str] = set()
        while tip in self.by_id:
            found.add(tip)
            tip = self.by_id[tip].parent_id
        return found


class _HistoryImport:
    def __init__(self, original: IceRepository, history: _IceHistory, repo: Repository) -> None:
        self._original, self._history, self._repo = original, history, repo
        self._replayer, self._stamper = replayer_for(repo), SourceStamper(repo)
        self._imported = self._replayer.imported(ID_KEY)
        self._latest: dict[bytes, Imported] = {}
        """The last imported version of each node. It serves where the parent snapshot has expired or lacks the node."""
        self._notes: list[str] = []

    def run(self, progress: Progress) -> None:
        history, replayer = self._history, self._replayer
        branches, tags = self._refs_to_set()
        self._note_what_is_left_behind(branches)
        # A branch with checks moves once, at the end, so that a fault which a later commit mends does not stop it.
        following = [name for name in branches if replayer.tip(name) and not replayer.has_checks(name)]
        lines = {name: history.line_to(branches[name]) for name in following}
        tips = {*branches.values(), *tags.values()}
        due = [
            each
            for each in history.snapshots
            if each.id not in self._imported or (each.id in tips and not self._live(each.id))
        ]
        if history.snapshots[0] not in due and self._original.nodes(history.snapshots[0].id):
            raise TxstoreError(f"The first snapshot of {self._original.name} is not empty, as Icechunk's always is.")
        for done, snapshot in enumerate(due):
            progress("Importing commits", done, len(due))
            if done + 1 < len(due):
                self._original.expect(due[done + 1].id, snapshot.id)
            parent = self._imported.get(snapshot.parent_id) or self._imported[history.snapshots[0].id]
            ready = [name for name, line in lines.items() if snapshot.id in line and replayer.tip(name) == parent]
            self._imported[snapshot.id] = ref = self._commit(snapshot, parent, ready[0] if ready else _CARRIER)
            for name in ready[1:]:
                replayer.set_branch(name, ref)
        for name, tip in branches.items():
            replayer.set_branch(name, self._imported[tip])
        for name, tip in tags.items():
            replayer.create_tag(name, self._imported[tip])
        replayer.set_branch(_CARRIER, None)
        progress("Importing commits", len(due), len(due))
        if changed := sorted(self._stamper.changed):
            self._notes.append(
                f"Some sources are missing, or have changed since Icechunk recorded them: {len(changed):,}, such as "
                f"{', '.join(map(shown, changed[:_SOURCES_NAMED]))}. Those references cannot be read, and "
                "another run will not mend them. If the files can be restored, do that and import to a new place."
            )
        for note in self._notes:
            warnings.warn(note, stacklevel=3)

    def _refs_to_set(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the branches and the tags to set, each with its snapshot in Icechunk.

        Work that has been done here since an earlier import is never moved aside. If it is in the way, this raises
        ConflictError.
        """
        history, replayer, root = self._history, self._replayer, self._history.snapshots[0]
        if root.id not in self._imported or replayer.time_of(self._imported[root.id]) != root.written_at:
            raise AlreadyExistsError(
                f"There is a repository at {shown(self._repo.url)} that was not imported from {self._original.name}. "
                "Choose a new place: a history can only begin at the start of a log."
            )
        as_left, branches, problems = replayer.as_left(), {}, []
        for name, tip in history.branches.items():
            ours, left = replayer.tip(name), as_left.get(name)
            is_untouched = ours == left or (left is None and ours == self._imported[root.id])
            has_moved_there = self._imported.get(tip, "new") not in (left, ours)
            if name in replayer.state.tags:
                problems.append(f"{name!r} is a branch there and a tag here")
            elif is_untouched or (has_moved_there and (ours is None or self._is_behind(ours, left, tip))):
                branches[name] = tip
            elif tip not in self._imported:
                problems.append(f"the branch {name!r} has changed here, and has new commits there")
        tags = {name: tip for name, tip in history.tags.items() if name not in replayer.state.deleted_tags}
        for name in sorted(tags.keys() & {*replayer.state.tags, *replayer.state.branches}):
            if name not in replayer.state.tags or replayer.state.tags[name] != self._imported.get(tags.pop(name)):
                problems.append(f"the tag {name!r} is something else here")
        if problems:
            raise ConflictError(
                f"Nothing was imported: {'; '.join(problems)}. Keep the work here under another name, and then reset "
                "or delete the one that is in the way."
            )
        return branches, tags

    def _is_behind(self, ours: Ref, left: Ref | None, tip: str) -> bool:
        """Say whether a branch was moved here only part of the way that it has gone there, as by the same merge."""
        line = {self._imported.get(each) for each in self._history.line_to(tip)}
        return ours in line and (left is None or (left in line and left.position < ours.position))

    def _note_what_is_left_behind(self, branches: Mapping[str, str]) -> None:
        for name, tip in branches.items():
            ours = self._replayer.tip(name)
            if ours and ours not in {self._imported.get(each) for each in self._history.line_to(tip)}:
                self._notes.append(
                    f"In Icechunk, {name!r} was reset or its commits have expired, so it no longer leads back to "
                    f"{ours.id}, where it was here. To keep that history, tag it."
                )

    def _commit(self, snapshot: Any, parent: Ref, branch: str) -> Ref:
        before = self._original.nodes(snapshot.parent_id) if self._live(snapshot.parent_id) else None
        nodes, replay = self._original.nodes(snapshot.id), self._replayer.begin(parent, is_empty=before is None)
        copier, earlier = NodeCopier(self._original, self._stamper, replay), {}
        for path, node in (before or {}).items():
            earlier[node.id] = Imported(node, parent)
            if path not in nodes:
                replay.remove(path)
        for node in nodes.values():
            copier.put(node, earlier.get(node.id) or self._latest.get(node.id))
        message, metadata = snapshot.message, _metadata(snapshot)
        if problem := Replayer.description_problem(message, metadata):
            self._notes.append(
                f"The metadata of the commit {snapshot.id} was left out, and its message may be cut. {problem}"
            )
            message, metadata = message[:_LONGEST_CUT_MESSAGE], {ID_KEY: snapshot.id}
        ref = self._replayer.commit(replay, branch, message, metadata, snapshot.written_at)
        self._latest |= {node.id: Imported(node, ref) for node in nodes.values()}
        return ref

    def _live(self, snapshot_id: str | None) -> bool:
        return snapshot_id in self._imported and self._replayer.is_live(self._imported[snapshot_id])


def _metadata(snapshot: Any) -> dict[str, Any]:
    return {**snapshot.metadata, ID_KEY: snapshot.id}
