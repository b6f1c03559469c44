"""How a Repository, a Session and the rows of their lists look at a prompt and in a notebook.

An overview lists a bounded number of rows, and a session's changes cost what printing its `status` does. It counts as
no read of a serializable session's, and tells of a failure of the storage in place of raising it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from txstore._api.histories import commits_of
from txstore._api.info import LogEntry, NodeInfo, SnapshotInfo, node_info
from txstore._errors import TxstoreError
from txstore._format.entries import Ref, State
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.hidden_branches import visible_branches
from txstore._log.protection import protected_branches
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE
from txstore._session.readable import no_chunks
from txstore._session.reader import Reader
from txstore._tables import Table, in_local_time, shortened, subject, tree_lines

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_REFS_SHOWN = 10
_COMMITS_SHOWN = 5
_NODES_SHOWN = 30
_CHANGES_SHOWN = 20


def commit_row(commit: SnapshotInfo) -> list[str]:
    message = f"(expired) {subject(commit.message)}" if commit.expired else subject(commit.message)
    return [shortened(commit.id), in_local_time(commit.written_at), commit.author, message]


def operation_row(entry: LogEntry) -> list[str]:
    when, arrow = in_local_time(entry.written_at), "->" if entry.previous_id or entry.snapshot_id else ""
    move = shortened(entry.previous_id), arrow, shortened(entry.snapshot_id)
    return [str(entry.position), when, entry.operation, entry.name or "", *move, subject(entry.message)]


def node_row(node: NodeInfo) -> list[str]:
    return [f"/{node.path}", node.kind, *array_cells(node)]


def data_type_of(node: NodeInfo) -> object:
    data_type = node.metadata.get("data_type", node.metadata.get("dtype"))
    return data_type.get("name") if isinstance(data_type, dict) else data_type


def dimension_names_of(node: NodeInfo) -> object:
    return node.metadata.get("dimension_names") or node.attributes.get(DIMENSIONS_ATTRIBUTE)


def array_cells(node: NodeInfo) -> list[str]:
    """Return an array's type, and its shape as in "(time: 90, station: 3)". A group has neither."""
    if node.kind == "group":
        return []
    lengths, names = [*map(str, node.shape or ())], dimension_names_of(node)
    if isinstance(names, list) and len(names) == len(lengths):
        lengths = [f"{name}: {length}" if name else length for name, length in zip(names, lengths, strict=True)]
    return [str(data_type_of(node)), f"({', '.join(lengths)})"]


def of_repository(repository: Repository) -> list[Table]:
    return _as_far_as_readable(_repository_tables(repository))


def of_session(reader: Reader, *, read_only: bool) -> list[Table]:
    return _as_far_as_readable(_session_tables(reader, read_only))


def _as_far_as_readable(tables: Iterator[Table]) -> list[Table]:
    found = []
    try:
        for table in tables:
            found.append(table)
    except TxstoreError as error:
        found.append(Table("", [], f"No more can be read: {error}"))
    return found


def _repository_tables(repository: Repository) -> Iterator[Table]:
    state = repository._log.refresh()
    yield _refs(repository, state, "Branches", visible_branches(state))
    if state.tags:
        yield _refs(repository, state, "Tags", state.tags)
    commits = list(itertools.islice(repository.ancestry(), _COMMITS_SHOWN + 1))
    rows = [*map(commit_row, commits[:_COMMITS_SHOWN])]
    yield Table(f"Recent commits on {DEFAULT_BRANCH}", rows, "and more" if len(commits) > len(rows) else "")


def _refs(repository: Repository, state: State, heading: str, refs: Mapping[str, Ref]) -> Table:
    """List the branches or tags with the newest snapshots. `main` comes first."""
    names = sorted(refs, key=lambda name: (name != DEFAULT_BRANCH, -refs[name].position, name))[:_REFS_SHOWN]
    commits, protected = commits_of(repository, state, [refs[name] for name in names]), protected_branches(state)
    rows = [
        [name, "(protected)" if name in protected else "", *commit_row(commit)]
        for name, commit in zip(names, commits, strict=True)
    ]
    return Table(heading, rows, f"and {len(refs) - len(rows):,} more" if len(refs) > len(rows) else "")


def _session_tables(reader: Reader, read_only: bool) -> Iterator[Table]:
    yield _tree(reader)
    if not read_only:
        changes = list(reader.status().lines())
        heading = "Uncommitted changes"
        yield Table.of_the_first(_CHANGES_SHOWN, heading, changes) if changes else Table(heading, [], "none")


def _tree(reader: Reader) -> Table:
    with reader.explaining():
        described = (node_info(path, node) for path, node in reader.readable.tree(no_chunks).subtree(""))
        found = list(itertools.islice(filter(None, described), _NODES_SHOWN + 1))
    nodes = {node.path: node for node in found[:_NODES_SHOWN]}
    if not nodes:
        return Table("Groups and arrays", [], "none")
    rows = []
    for lines, name, path in tree_lines("", nodes):
        cells = array_cells(nodes[path]) if path in nodes else []
        rows.append([lines + (name if cells else name.removesuffix("/") + "/"), *cells])
    return Table("Groups and arrays", rows, "and more" if len(found) > len(nodes) else "")
