"""Plain descriptions of snapshots, log entries, nodes and differences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, assert_never

from txstore._aliases import SnapshotInfoAliases
from txstore._dataset.diff import Diff as Diff
from txstore._dataset.diff import ValueDiff as ValueDiff
from txstore._display import listed
from txstore._format import entries
from txstore._format.documents import parse_object
from txstore._format.entries import Commit, Entry, Ref, State
from txstore._format.records import Node
from txstore._log.hidden_branches import STAND_INS, is_hidden
from txstore._log.state import is_live
from txstore._log.times import to_datetime
from txstore._model.metadata import parse_metadata


@dataclass(frozen=True)
class SnapshotInfo(SnapshotInfoAliases):
    """A commit. An `expired` one stays in history, but can no longer be read."""

    id: str
    parent_ids: tuple[str, ...]
    message: str
    author: str
    written_at: datetime
    metadata: dict[str, Any]
    expired: bool


@dataclass(frozen=True)
class LogEntry:
    """One operation on a repository. A branch or tag that it moved went from `previous_id` to `snapshot_id`."""

    position: int
    written_at: datetime
    operation: str
    name: str | None = None
    previous_id: str | None = None
    snapshot_id: str | None = None
    message: str = ""


@dataclass(frozen=True)
class NodeInfo:
    """An array or group. `metadata` is its zarr.json, .zarray or .zgroup, parsed.

    `chunk_shape` is that of a shard in a sharded array, and None if the grid is not regular.
    """

    path: str
    kind: Literal["array", "group"]
    zarr_format: int
    shape: tuple[int, ...] | None
    chunk_shape: tuple[int, ...] | None
    metadata: dict[str, Any] = field(repr=False)
    attributes: dict[str, Any] = field(repr=False)


def snapshot_info(entry: Entry, commit: Commit, state: State) -> SnapshotInfo:
    return SnapshotInfo(
        commit.id,
        tuple(parent.id for parent in commit.parents),
        commit.message,
        commit.author,
        to_datetime(entry.time_ns),
        parse_object(commit.metadata) or {},
        not is_live(state, entry.position),
    )


def node_info(path: str, node: Node) -> NodeInfo | None:
    """Describe a node, or return None if its documents are those of neither an array nor a group."""
    parsed = parse_metadata(node.documents)
    if parsed.kind is None or parsed.zarr_format is None:
        return None
    return NodeInfo(
        path, parsed.kind, parsed.zarr_format, parsed.shape, parsed.chunk_shape, parsed.document, parsed.attributes
    )


def log_entry(entry: Entry) -> LogEntry:
    def make(
        operation: str, name: str | None = None, old: Ref | None = None, new: Ref | Commit | None = None, note: str = ""
    ) -> LogEntry:
        return LogEntry(
            entry.position,
            to_datetime(entry.time_ns),
            operation,
            name,
            old.id if old else None,
            new.id if new else None,
            note,
        )

    match action := entry.action:
        case entries.Commit() if is_hidden(action.branch):
            return make("receive", new=action, note=action.message)
        case entries.SetBranch() if action.name == STAND_INS:
            return make("continue-transfer")
        case entries.SetBranch() if is_hidden(action.name):
            return make("begin-transfer" if action.target else "end-transfer")
        case entries.Commit():
            return make(action.operation, action.branch, action.previous, action, action.message)
        case entries.SetBranch():
            moved = "fast-forward" if action.fast_forward else "reset-branch"
            operation = "create-branch" if not action.previous else moved if action.target else "delete-branch"
            return make(operation, action.name, action.previous, action.target)
        case entries.CreateTag():
            return make("create-tag", action.name, new=action.target)
        case entries.DeleteTag():
            return make("delete-tag", action.name, action.previous)
        case entries.Collect():
            return make("collect", note=f"floor {action.floor}" + (", expiring snapshots" if action.expired else ""))
        case entries.TakeLease():
            return make("renew-lease" if action.renewal else "take-lease", action.id)
        case entries.ReleaseLease():
            return make("release-lease", action.id)
        case entries.Relocate():
            return make("relocate", note=f"{action.old_prefix} -> {action.new_prefix}")
        case entries.Require(protection=entries.Protection() as protection):
            operation = "protect" if protection.is_protected else "unprotect"
            return make(operation, protection.branch, note=_note_on(protection.checks))
        case entries.Require():
            return make("require", note=", ".join([*action.of_readers, *action.of_writers]))
        case _:
            assert_never(action)


def checks_in_words(checks: Mapping[str, Any]) -> str:
    """Say what some checks are about, as in "checks of air and time"."""
    names = [path or "/" for section in checks.values() if isinstance(section, dict) for path in section]
    return f"checks of {listed(list(dict.fromkeys(names)))}" if names else "no checks"


def _note_on(checks: bytes | None) -> str:
    """Say what some stored checks are about, and on a second line what they are."""
    if checks is None:
        return ""
    return f"with {checks_in_words(parse_object(checks) or {})}\n{checks.decode(errors='replace')}"
