"""What a serializable session has read, and whether any of it has changed since."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from txstore._errors import Conflict
from txstore._format import keys
from txstore._format.records import Node
from txstore._tree.compare import Comparer
from txstore._tree.tree import StoredTree

_KEYS_REMEMBERED = 500_000


@dataclass
class ReadSet:
    keys: set[str] = field(default_factory=set)
    """Whose values were read, or found absent."""
    folders: set[str] = field(default_factory=set)
    """Whose direct children were listed."""
    prefixes: set[str] = field(default_factory=set)
    """Below which keys were listed."""
    subtrees: set[str] = field(default_factory=set)
    """In which any change at all matters."""

    def add_key(self, key: str) -> None:
        if len(self.keys) < _KEYS_REMEMBERED:
            self.keys.add(key)
        else:
            self.subtrees.add(key.partition("/")[0] if "/" in key else "")

    def update(self, other: ReadSet) -> None:
        for key in other.keys:
            self.add_key(key)
        self.folders |= other.folders
        self.prefixes |= other.prefixes
        self.subtrees |= other.subtrees

    def conflicts(self, comparer: Comparer, then: StoredTree, now: StoredTree) -> Iterator[Conflict]:
        for key in sorted(self.keys):
            if not comparer.same_value(then.get(key), now.get(key)):
                yield Conflict(key, "read", "this session read it, and it has changed")
        for folder in sorted(self.folders):
            if then.children(folder) != now.children(folder):
                yield Conflict(folder, "read", "this session listed it, and what is in it has changed")
        if not (self.prefixes or self.subtrees):
            return
        changed = [path for path, old, new in then.nodes.differences(now.nodes) if _differ(comparer, old, new)]
        changed += [key for key, old, new in then.values.differences(now.values) if not comparer.same_value(old, new)]
        for prefix in sorted(self.prefixes):
            touched = any(path.startswith(prefix) or keys.is_within(prefix, path) for path in changed)
            if touched and set(then.keys(prefix)) != set(now.keys(prefix)):
                yield Conflict(prefix, "read", "this session listed the keys here, and they have changed")
        for top in sorted(self.subtrees):
            inside_array = any(path in changed for tree in (then, now) for path, _, _ in tree.enclosing_indexes(top))
            if inside_array or any(keys.is_within(path, top) for path in changed):
                yield Conflict(top, "read", "this session read all that is here, and some of it has changed")


def _differ(comparer: Comparer, old: Node | None, new: Node | None) -> bool:
    return old is None or new is None or old.documents != new.documents or not comparer.same_chunks(old, new)
