"""Writes a history that was made elsewhere, as an import from Icechunk does.

Its commits come with their parents and times, and no conflict rule judges them. A `Replayer` appends them to the log,
and each is built in a `Replay` first. Their operation is "import", by which a later run finds them and goes on.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from txstore._commit.checks.guard import Guard
from txstore._commit.commit import Description, store_snapshot
from txstore._draft import reuse
from txstore._draft.draft import Draft
from txstore._errors import AlreadyExistsError, ConflictError, TxstoreError
from txstore._format.documents import parse_object
from txstore._format.entries import Action, Commit, CreateTag, Ref, SetBranch, State
from txstore._format.records import NO_ROOTS, Index, Node, NodeWrite, Source, Stamp, WriteSet
from txstore._format.rows import Ints, Rows, sort_keys
from txstore._log import bootstrap, graph, protection, revisions, times
from txstore._log.state import committed_ref, is_live
from txstore._model.metadata import parse_metadata
from txstore._objects.sources import source_url
from txstore._storage.locations import open_storage
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

NodeAt = tuple[Ref, str]
"""A snapshot, and the path of a node in it."""


class Replay:
    """One snapshot in the making, as a draft on its parent or, with `is_empty`, on nothing.

    `store`, `references` and `moved` only make rows. `write` puts them in an array.
    """

    def __init__(self, connection: Connection, parent: Ref, is_empty: bool) -> None:
        self.parent, self.is_empty, self._connection = parent, is_empty, connection
        base = StoredTree(connection.reader, NO_ROOTS) if is_empty else connection.tree(parent)
        self.draft = Draft(base, connection.new_writer())
        self.draft.borrowed = frozenset() if is_empty else frozenset({parent})

    def remove(self, path: str) -> None:
        self.draft.replace_node(path, None)

    def put(self, path: str, node_id: bytes, document: bytes, like: NodeAt | None) -> None:
        """Put at a path a node with this `zarr.json`, and with the chunks of the node at `like`, if one is given."""
        documents = {"zarr.json": document}
        layout, model = parse_metadata(documents).layout, like and self._node_at(like)
        runs = index.runs_of(model) if model else ()
        if like == (self.parent, path) and model and (model.index and model.index.layout) == layout:
            self.draft.edit_node(path, documents)
        else:
            self.draft.replace_node(path, Node(node_id, documents, Index(layout, runs) if layout else None))

    def write(self, path: str, batches: Iterable[Rows]) -> None:
        """Add batches of rows, which must be in order of their coordinates, to the array at a path."""
        if run := write_run(self.draft.writer, batches):
            node = self.draft.nodes.get(path)
            if node is None or node.index is None:
                raise TxstoreError(f"The array /{path} has chunk keys of a kind that txstore does not know.")
            self.draft.edit_node(path, written=run)

    def store(self, path: str, axes: Ints, data: Sequence[bytes]) -> Rows:
        """Store chunks of an array, reusing those that the parent has, and return their rows, sorted."""
        return reuse.add_chunks(self.draft, path, axes, data)

    def references(
        self, axes: Ints, sources: Sequence[tuple[str, Stamp | None]], numbers: Ints, offset: Ints, length: Ints
    ) -> Rows:
        """Return rows for virtual chunks. `numbers` gives each one's source, and a length of 0 makes a tombstone."""
        relocations = len(self._connection.log.known_state.relocations)
        allowed, hold = self._connection.sources.allowed, self._connection.sources.hold()
        places = [
            Source(source_url(url, allowed), stamp, relocations, None if stamp else hold) for url, stamp in sources
        ]
        return Rows.of_columns(axes, places, np.where(length, numbers, -1), offset * (length > 0), length)

    def moved(self, place: NodeAt, old_axes: Ints, axes: Ints) -> Rows:
        """Return rows at `axes` for the chunks that the node at `place` has at `old_axes`. No bytes are copied."""
        _, first, numbers = np.unique(sort_keys(old_axes)[0], return_index=True, return_inverse=True)
        found = index.take(self._connection.reader, index.runs_of(self._node_at(place)), old_axes[:, first])[numbers]
        return found.moved_to(axes)

    def _node_at(self, place: NodeAt) -> Node | None:
        """Return the node at a place, and note that the new snapshot borrows from that one."""
        self.draft.borrowed |= {place[0]}
        return self._connection.tree(place[0]).nodes.get(place[1])


class Replayer:
    """Appends replayed commits to a repository's log, and sets its branches and tags.

    The entries for branches and tags get the time of the last commit that was replayed, which tells them from those
    that were made here.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._log = connection, connection.log
        self.state = self._log.refresh_for_history()
        """The state after this replayer's last entry. If somebody else moves a branch, its next entry is refused."""
        self._replayed = times.own_times(self._log.history, self.state.position).imported
        self._time_ns = self._log.history.entry(max(self._replayed, default=0)).time_ns

    @staticmethod
    def create_if_absent(url: Any, options: Any, message: str, metadata: Mapping[str, Any], time: datetime) -> None:
        """Create a repository whose first snapshot has this message, metadata and time, unless one is there."""
        first = Description.of("init", message, metadata)
        storage = open_storage(url, options, confined=True)
        try:
            bootstrap.create_log(storage, "", first.metadata, message=message, time_ns=_nanoseconds(time))
        except AlreadyExistsError:
            return

    @staticmethod
    def name_problems(branches: Iterable[str], tags: Iterable[str]) -> list[str]:
        """Return a message for each name that a branch or tag cannot have here."""
        taken = State(branches=dict.fromkeys(branches, Ref("0" * 20, 0, 0)))
        names = [*(("branch", name) for name in taken.branches), *(("tag", name) for name in tags)]
        return [problem for kind, name in names if (problem := revisions.name_problem(kind, name, taken))]

    @staticmethod
    def description_problem(message: str, metadata: Mapping[str, Any]) -> str | None:
        """Say why a commit cannot have this message and metadata, or return None if it can."""
        try:
            Description.of("import", message, metadata)
        except TxstoreError as error:
            return str(error)
        return None

    def imported(self, key: str) -> dict[str, Ref]:
        """Map each value of a key in commits' metadata to the latest snapshot that was replayed with it."""
        found: dict[str, Ref] = {}
        for entry in self._log.history.backwards(self.state.position):
            action, ref = entry.action, committed_ref(entry)
            if ref and isinstance(action, Commit) and action.operation in ("init", "import"):
                found.setdefault(str((parse_object(action.metadata) or {}).get(key)), ref)
        return found

    def as_left(self) -> dict[str, Ref | None]:
        """Return where earlier runs left each branch that they set, with None for one that they deleted."""
        left: dict[str, Ref | None] = {}
        for entry in self._log.history.backwards(self.state.position):
            action = entry.action
            if entry.position in self._replayed and isinstance(action, Commit):
                left.setdefault(action.branch, committed_ref(entry))
            elif entry.position in self._replayed and isinstance(action, SetBranch):
                left.setdefault(action.name, action.target)
        return left

    def tip(self, branch: str) -> Ref | None:
        return self.state.branches.get(branch)

    def has_checks(self, branch: str) -> bool:
        return protection.has_checks(self.state, branch)

    def is_live(self, ref: Ref) -> bool:
        return is_live(self.state, ref.position)

    def time_of(self, ref: Ref) -> datetime:
        return times.to_datetime(self._log.history.entry(ref.position).time_ns)

    def begin(self, parent: Ref, *, is_empty: bool) -> Replay:
        """Begin a child of a snapshot. With `is_empty` it starts from nothing, as it must if the parent has expired."""
        return Replay(self._connection, parent, is_empty)

    def commit(self, replay: Replay, branch: str, message: str, metadata: Mapping[str, Any], time: datetime) -> Ref:
        """Commit a replay, and return the new snapshot. The branch moves there from wherever it is, or is created."""
        draft, tip = replay.draft, self.tip(branch)
        description = Description.of("import", message, metadata)._replace(author="")
        if replay.is_empty:
            write_set = WriteSet((NodeWrite("", "replace"),))  # which stands for a change to everything
        else:
            write_set = draft.changes.compacted(draft.writer).write_set()
        borrowed = sorted(draft.borrowed, key=lambda ref: ref.position)
        action = store_snapshot(
            draft.writer,
            draft.build(),
            write_set,
            description,
            branch=branch,
            tip=tip,
            parents=[replay.parent],
            borrowed=borrowed,
        )
        self._time_ns = _nanoseconds(time)
        self._append(action)
        return self.state.branches[branch]

    def set_branch(self, name: str, target: Ref | None) -> None:
        """Create or move a branch, or with None delete it. Nothing is appended if it is there already."""
        if (tip := self.tip(name)) != target:
            is_forward = bool(tip and target and graph.is_behind(self._log.history, tip, [target]))
            self._append(SetBranch(name, tip, target, fast_forward=is_forward))

    def create_tag(self, name: str, target: Ref) -> None:
        self._append(CreateTag(name, target))

    def _append(self, action: Action) -> None:
        def propose(state: State) -> Action:
            if state.branches != self.state.branches:
                raise ConflictError("A branch was moved during the import. When nobody else is writing, run it again.")
            return action

        self.state = self._log.append(propose, guard=Guard(self._connection), time_ns=self._time_ns)


def _nanoseconds(time: datetime) -> int:
    return times.to_ns(time) // 1000 * 1000
