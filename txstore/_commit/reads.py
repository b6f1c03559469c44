"""Records what a serializable session has read, and finds whether any of it has changed since.

Such a session's writes may depend on its reads. So its commit conflicts with a newer one that changed what it read,
even if the two wrote different keys.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from txstore._errors import Conflict
from txstore._format import keys
from txstore._format.records import Node
from txstore._tree import index
from txstore._tree.compare import Comparer, same_layout
from txstore._tree.tree import StoredTree, chunk_keys

_KEYS_REMEMBERED = 500_000
_FEW_KEYS = 100


@dataclass
class ReadSet:
    """What a session has read.

    It holds a bounded number of keys. Beyond that it records whole subtrees, which can find needless conflicts, but
    never misses one.
    """

    keys: set[str] = field(default_factory=set)
    """The keys whose values were read, or that were found absent."""
    folders: set[str] = field(default_factory=set)
    """The folders whose direct children were listed."""
    prefixes: set[str] = field(default_factory=set)
    """The prefixes below which keys were listed."""
    subtrees: set[str] = field(default_factory=set)
    """The paths at and below which any change at all counts as a conflict."""

    def add_key(self, key: str) -> None:
        if len(self.keys) < _KEYS_REMEMBERED:
            self.keys.add(key)
        else:
            self.subtrees.add(key.partition("/")[0] if "/" in key else "")

    def add_chunks(self, path: str, count: int, spell: Callable[[], list[str]]) -> None:
        """Record `count` chunks of an array. `spell` gives their keys, and is called only if there is room for them."""
        if len(self.keys) + count <= _KEYS_REMEMBERED:
            self.keys.update(spell())
        else:
            self.subtrees.add(path)

    def update(self, other: ReadSet) -> None:
        for key in other.keys:
            self.add_key(key)
        self.folders |= other.folders
        self.prefixes |= other.prefixes
        self.subtrees |= other.subtrees

    def clear(self) -> None:
        self.keys, self.folders, self.prefixes, self.subtrees = set(), set(), set(), set()


class Validator:
    """Checks a read set against newer trees.

    It starts from what differs between two trees, so that its cost follows that and not the size of the reads.
    """

    def __init__(self, reads: ReadSet, comparer: Comparer) -> None:
        self._reads = reads
        self._comparer = comparer
        self._sorted_keys = sorted(reads.keys)

    def conflicts(self, then: StoredTree, now: StoredTree) -> Iterator[Conflict]:
        """Yield a conflict for each read or listing that would give another answer in `now` than in `then`."""
        nodes = {path: (old, new) for path, old, new in then.nodes.differences(now.nodes) if self._differ(old, new)}
        same = self._comparer.same_value
        values = [key for key, old, new in then.values.differences(now.values) if not same(old, new)]

        suspects = {*values, *(key for path in nodes for key in self._suspects(path, *nodes[path]))}
        for key in sorted(suspects & self._reads.keys):
            if not same(then.get(key), now.get(key)):
                yield Conflict(key, "read", "this session read it, and it has changed")

        # A listing can only have changed if a key came or went.
        came_or_went = {key for key in values if (then.values.get(key) is None) != (now.values.get(key) is None)}
        has_listed = self._reads.folders or self._reads.prefixes
        reshaped = [path for path in nodes if has_listed and self._keys_differ(*nodes[path])]

        def is_touched(prefix: str) -> bool:
            return any(key.startswith(prefix) for key in came_or_went) or any(
                path.startswith(prefix) or keys.is_within(prefix, path) for path in reshaped
            )

        for folder in sorted(self._reads.folders):
            if _children_differ(then, now, folder, reshaped, came_or_went):
                yield Conflict(folder, "read", "this session listed it, and what is in it has changed")
        for prefix in sorted(self._reads.prefixes):
            if is_touched(prefix) and set(then.keys(prefix)) != set(now.keys(prefix)):
                yield Conflict(prefix, "read", "this session listed the keys here, and they have changed")
        for top in sorted(self._reads.subtrees):
            inside_array = any(path in nodes for tree in (then, now) for path, _, _ in tree.enclosing_indexes(top))
            if inside_array or any(keys.is_within(path, top) for path in [*nodes, *values]):
                yield Conflict(top, "read", "this session read all that is here, and some of it has changed")

    def _suspects(self, path: str, old: Node | None, new: Node | None) -> Iterable[str]:
        """Yield the keys of a changed node that need comparing. They include all that were read and have changed."""
        yield from (keys.join(path, name) for name in keys.DOCUMENT_NAMES)
        if not (old and old.index) and not (new and new.index):
            return
        prefix = keys.folder_prefix(path)
        start = bisect.bisect_left(self._sorted_keys, prefix)
        stop = bisect.bisect_right(self._sorted_keys, prefix, start, key=lambda key: key[: len(prefix)])
        if stop - start > _FEW_KEYS and old and old.index and new and new.index and same_layout(old, new):
            for _, rows in self._comparer.changed_rows(old.index.runs, new.index.runs):
                yield from chunk_keys(path, new.index, rows)
        else:
            yield from self._sorted_keys[start:stop]

    def _differ(self, old: Node | None, new: Node | None) -> bool:
        return old is None or new is None or old.documents != new.documents or not self._comparer.same_chunks(old, new)

    def _keys_differ(self, old: Node | None, new: Node | None) -> bool:
        """Say whether a node may have gained or lost keys, rather than only changed their values."""
        if old is None or new is None or old.documents.keys() != new.documents.keys() or not same_layout(old, new):
            return True
        changed = self._comparer.changed_rows(index.runs_of(old), index.runs_of(new))
        return any((before.present != after.present).any() for before, after in changed)


def _children_differ(then: StoredTree, now: StoredTree, folder: str, nodes: Sequence[str], others: set[str]) -> bool:
    """Say whether a folder's listing differs, given the nodes and other keys that gained or lost keys."""
    if any(keys.is_within(folder, path) for path in nodes):
        return then.children(folder) != now.children(folder)
    prefix = keys.folder_prefix(folder)
    touched = {prefix + path[len(prefix) :].partition("/")[0] for path in [*nodes, *others] if path.startswith(prefix)}

    def exists(tree: StoredTree, child: str) -> bool:
        return tree.get(child) is not None or next(tree.keys(f"{child}/"), None) is not None

    return any(exists(then, child) != exists(now, child) for child in touched)
