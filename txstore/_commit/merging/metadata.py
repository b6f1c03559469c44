"""Merges the documents of a node that both sides have changed."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from txstore._errors import Conflict
from txstore._format import documents
from txstore._format.documents import ABSENT, Fact
from txstore._format.records import Node
from txstore._model.attributes import AttributeMerge, KeyPath
from txstore._model.cf import meaning_attributes


class MergedAttributes(NamedTuple):
    facts: dict[Fact, Any]
    conflicts: list[Conflict]


def merge_attributes(
    merge: AttributeMerge, base: Node | None, ours: Node, theirs: Node, *, except_for: Collection[str] = ()
) -> MergedAttributes:
    """Merge all attributes but some, and describe those that collide."""
    versions = [documents.attributes_in(node.documents if node else {}) for node in (base, ours, theirs)]
    facts = {
        fact: merge.merge((fact.name,), *(each.get(fact, ABSENT) for each in versions))
        for fact in versions[1] | versions[2] | versions[0]
        if fact.name not in except_for
    }
    if not merge.collisions:
        return MergedAttributes(facts, [])
    parts = ", ".join(_spelled(path) for path in merge.collisions if len(path) > 1)
    reason = f"both sides changed {parts}, in the attributes" if parts else "both sides changed the attributes"
    names = tuple(sorted({str(path[0]) for path in merge.collisions}))
    return MergedAttributes(facts, [Conflict(merge.node_path, "attributes", reason, names)])


def changed_fields(old: Node | None, new: Node) -> set[str]:
    """Return the names of the fields that differ. A document that came or went has the empty name."""
    facts = documents.changed_facts(old.documents if old else {}, new.documents)
    return {fact.name for fact in facts if fact.kind != "attribute"}


def changed_meaning(old: Node | None, new: Node) -> set[str]:
    """Return the names of the attributes that differ, among those that say what stored numbers mean."""
    facts = documents.changed_facts(old.documents if old else {}, new.documents)
    return meaning_attributes(fact.name for fact in facts if fact.kind == "attribute")


def _spelled(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
