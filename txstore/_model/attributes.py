"""Merges the values of attributes, key by key at any depth.

A list is one value, since we cannot know what its order means. There are two exceptions. The lists of some conventions
are known to be *sets*, so additions on both sides are kept. And a list of objects that has kept its length is merged
object by object.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from txstore._format.documents import ABSENT, canonical

KeyPath = tuple[str | int, ...]
"""An attribute's name, and then the keys and indexes that lead to a part of it."""

_OME_SETS: dict[KeyPath, str] = {
    ("plate", "wells"): "path",
    ("plate", "acquisitions"): "id",
    ("well", "images"): "path",
    ("image-label", "colors"): "label-value",
    ("image-label", "properties"): "label-value",
}
"""OME-Zarr's sets of objects, each with the key that tells its members apart."""


@dataclass
class AttributeMerge:
    """The merge of one node's attributes. Where both sides changed a part, it notes that and keeps one side's."""

    node_path: str
    prefers_theirs: bool = False
    equal_changes_agree: bool = True
    collisions: list[KeyPath] = field(default_factory=list)

    def merge(self, path: KeyPath, base: Any, ours: Any, theirs: Any) -> Any:
        """Return the merge of three versions of a value, any of which may be ABSENT."""
        if _same(base, theirs) or (self.equal_changes_agree and _same(ours, theirs)):
            return ours
        if _same(base, ours):
            return theirs
        known_collisions = len(self.collisions)
        if base is ABSENT and isinstance(ours, dict | list | str):  # both added it, so it is as if it had been empty
            base = type(ours)()
        merged = self._merge_parts(path, base, ours, theirs)
        if merged is not ABSENT and not _misplaces_wells(path, merged, ours, theirs):
            return merged
        self.collisions[known_collisions:] = [path]
        return theirs if self.prefers_theirs else ours

    def _merge_parts(self, path: KeyPath, *versions: Any) -> Any:
        """Merge a value that both sides changed, part by part. Return ABSENT if it has no parts."""
        if all(isinstance(each, dict) for each in versions):
            return self._merge_objects(path, *versions)
        if path == ("coordinates",) and all(isinstance(each, str) for each in versions):  # CF's set of names
            names = self._merge_sets(path, None, [each.split() for each in versions])
            return ABSENT if names is ABSENT else " ".join(names)
        if not all(isinstance(each, list) for each in versions):
            return ABSENT
        within_ome = path[1:] if path[0] == "ome" else path  # before version 0.5, its keys were attributes
        if within_ome in _OME_SETS:
            return self._merge_sets(path, _OME_SETS[within_ome], [*versions])
        are_label_images = path == ("ome", "labels") or (path == ("labels",) and self._name == "labels")
        if are_label_images or path == ("column-order",):
            return self._merge_sets(path, None, [*versions])
        return self._merge_lists(path, *versions)

    @property
    def _name(self) -> str:
        return self.node_path.rpartition("/")[2]

    def _merge_objects(self, path: KeyPath, *versions: dict[str, Any]) -> dict[str, Any]:
        base, ours, theirs = versions
        merged = {
            key: self.merge((*path, key), *(each.get(key, ABSENT) for each in versions)) for key in ours | theirs | base
        }
        return {key: value for key, value in merged.items() if value is not ABSENT}

    def _merge_sets(self, path: KeyPath, key: str | None, versions: list[list[Any]]) -> Any:
        """Merge lists whose members are told apart by a key, or else by themselves. Our additions come first."""
        if not all(_has_name(item, key) for each in versions for item in each):
            return ABSENT
        base, ours, theirs = by_name = [{str(item[key] if key else item): item for item in each} for each in versions]
        if list(map(len, by_name)) != list(map(len, versions)):
            return ABSENT
        merged = self._merge_objects(path, base, ours, theirs)
        have_they_reordered = [name for name in theirs if name in base] != [name for name in base if name in theirs]
        return [merged[name] for name in (theirs | ours if have_they_reordered else merged) if name in merged]

    def _merge_lists(self, path: KeyPath, *versions: list[Any]) -> Any:
        """Merge lists of objects position by position.

        An object that both sides changed must be the only one that each changed. Otherwise one may have reordered them.
        """
        base, ours, theirs = versions
        if len({*map(len, versions)}) > 1 or not all(isinstance(item, dict) for each in versions for item in each):
            return ABSENT
        one, other = ({at for at, item in enumerate(side) if not _same(item, base[at])} for side in (ours, theirs))
        if one & other and len(one | other) > 1:
            return ABSENT
        return [self.merge((*path, at), *items) for at, items in enumerate(zip(*versions, strict=True))]


def _same(left: Any, right: Any) -> bool:
    return left is right if left is ABSENT or right is ABSENT else canonical(left) == canonical(right)


def _has_name(member: Any, key: str | None) -> bool:
    return isinstance(member, str) if key is None else isinstance(member, dict) and key in member


def _misplaces_wells(path: KeyPath, merged: Any, ours: Any, theirs: Any) -> bool:
    """Say whether the merge of two sound OME plates has a well whose row or column number no longer fits its path."""
    return path in (("plate",), ("ome", "plate")) and _wells_fit(ours) and _wells_fit(theirs) and not _wells_fit(merged)


def _wells_fit(plate: Any) -> bool:
    try:
        rows, columns = ([line["name"] for line in plate[key]] for key in ("rows", "columns"))
        return all(
            well["path"] == f"{rows[well['rowIndex']]}/{columns[well['columnIndex']]}" for well in plate["wells"]
        )
    except (LookupError, TypeError):
        return False
