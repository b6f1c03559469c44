"""Icechunk's names for what txstore has too, so that code written for it runs.

docs/reference/migrating.md lists them. The calls spell out both keywords, so that `help()` and editors show them, and
leave the choosing to this module.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from txstore._errors import TxstoreError
from txstore._format.records import Node
from txstore._model.metadata import parse_metadata

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class _ArgumentError(TxstoreError, TypeError):
    """An argument is missing or given twice. It is a TypeError too, as Python's own error for that is."""


class _Unset:
    def __repr__(self) -> str:
        return "<unset>"


class Default(str):
    """A default value that can be told from the same text given on purpose."""


UNSET: Any = _Unset()
"""The default of an argument that has two names. None would let a caller's mistaken None pass for "left out"."""


def one_of(**arguments: Any) -> Any:
    """Return the value of an argument that has several names, given as keywords with ours first.

    If the caller used none of them, return our default. Raise if they used several, or there is no default.
    """
    given = [name for name, value in arguments.items() if not isinstance(value, _Unset | Default)]
    if len(given) > 1:
        raise _ArgumentError(f"Give only one of {' and '.join(given)}.")
    value = arguments[given[0] if given else next(iter(arguments))]
    if value is UNSET:
        raise _ArgumentError(f"An argument is missing. Give {' or '.join(arguments)}.")
    return value


def side_of_diff(
    side: str, rev: str, branch: str | None, tag: str | None, snapshot_id: str | None
) -> tuple[str | None, str | None, str | None, str]:
    """Return the branch, tag, id and rev of a diff's side "from" or "to", having checked that only one is given."""
    theirs = {f"{side}_branch": branch, f"{side}_tag": tag, f"{side}_snapshot_id": snapshot_id}
    one_of(**{f"{side}_rev": rev}, **{name: UNSET if value is None else value for name, value in theirs.items()})
    return branch, tag, snapshot_id, rev


class SnapshotInfoAliases:
    """The members that Icechunk's SnapshotInfo has and ours would otherwise lack."""

    parent_ids: tuple[str, ...]

    @property
    def parent_id(self) -> str | None:
        """The first of `parent_ids`, or None for a repository's first snapshot."""
        return self.parent_ids[0] if self.parent_ids else None


class DiffAliases:
    """The members of Icechunk's Diff. Paths begin with `/`, and a node that was replaced is both deleted and new."""

    moved: dict[str, str]
    changed: dict[str, Any]
    _pairs: dict[str, tuple[Node | None, Node | None]]

    def _chunks_between(self, old: Node | None, new: Node | None) -> NDArray[np.int64]:
        raise NotImplementedError

    @property
    def new_arrays(self) -> set[str]:
        """The paths, such as "/air", of the arrays that were created."""
        return self._new("array")

    @property
    def new_groups(self) -> set[str]:
        """The paths of the groups that were created. The root is "/"."""
        return self._new("group")

    @property
    def deleted_arrays(self) -> set[str]:
        """The paths of the arrays that were deleted or replaced."""
        return self._deleted("array")

    @property
    def deleted_groups(self) -> set[str]:
        """The paths of the groups that were deleted or replaced."""
        return self._deleted("group")

    @property
    def updated_arrays(self) -> set[str]:
        """The paths of the arrays whose metadata or attributes changed. A change of chunks alone does not count."""
        return self._updated("array")

    @property
    def updated_groups(self) -> set[str]:
        """The paths of the groups whose attributes changed."""
        return self._updated("group")

    @property
    def updated_chunks(self) -> dict[str, list[list[int]]]:
        """By array, the coordinates of the chunks that were written or deleted. For millions, use `chunks`."""
        arrays = ((path, old, new) for path, old, new in self._nodes() if _kind(new) == "array")
        found = ((path, self._chunks_between(old, new)) for path, old, new in arrays)
        return {f"/{path}": coords.tolist() for path, coords in found if len(coords)}

    @property
    def moved_nodes(self) -> list[tuple[str, str]]:
        """The old and the new path of each node that was moved."""
        return [(f"/{old}", f"/{new}") for old, new in self.moved.items()]

    def is_empty(self) -> bool:
        """Say whether there is no difference: the same as `not diff`."""
        return not self

    def _nodes(self) -> Iterator[tuple[str, Node | None, Node | None]]:
        """Yield each path with its old and new node. One that was replaced comes twice: as it goes, and as it comes."""
        for path, (old, new) in sorted(self._pairs.items()):
            if old and new and old.id != new.id and path in self.changed:
                yield from [(path, old, None), (path, None, new)]
            else:
                yield path, old, new

    def _new(self, kind: str) -> set[str]:
        return {f"/{path}" for path, old, new in self._nodes() if not old and _kind(new) == kind}

    def _deleted(self, kind: str) -> set[str]:
        return {f"/{path}" for path, old, new in self._nodes() if not new and _kind(old) == kind}

    def _updated(self, kind: str) -> set[str]:
        described = {path for path, change in self.changed.items() if change.fields or change.attributes}
        return {f"/{path}" for path, old, new in self._nodes() if old and path in described and _kind(new) == kind}


def _kind(node: Node | None) -> str | None:
    return parse_metadata(node.documents).kind if node else None
