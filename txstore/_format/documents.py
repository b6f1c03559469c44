"""Comparing and merging a node's metadata documents, a field or an attribute at a time."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import xxhash

Documents = Mapping[str, bytes]
"""A node's metadata documents, verbatim, by name."""

ABSENT = object()
"""Stands for the value of a fact, or of a key within one, that is not there."""
# Versions of Zarr differ on whether to write these out.
_DEFAULTS: dict[str, Any] = {
    "consolidated_metadata": None,
    "storage_transformers": [],
    "dimension_names": None,
    "dimension_separator": ".",
    "filters": None,
}


class Fact(NamedTuple):
    """One thing that a document says. A `document` fact is that it exists, or its bytes if it is not JSON."""

    document: str
    kind: Literal["document", "field", "attribute"]
    name: str


def parse_object(data: bytes | None) -> dict[str, Any] | None:
    """Return the JSON object in a document, or None if it holds something else."""
    if data is None:
        return None
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        try:
            value = json.loads(data)  # slower, but accepts the NaN and Infinity that Zarr writes
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def canonical(value: Any) -> str:
    """Spell a JSON value so that equal values are equal: NaN equals NaN, and 1 differs from true."""
    return json.dumps(value, sort_keys=True)


def changed_facts(old: Documents, new: Documents) -> dict[Fact, Any]:
    """Return the facts that differ, and their new values."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    before, after = (_facts({name: side[name] for name in names if name in side}) for side in (old, new))
    return {
        fact: after.get(fact, ABSENT)
        for fact in {**before, **after}
        if not _equal(fact, before.get(fact, ABSENT), after.get(fact, ABSENT))
    }


def carry_over(old: Documents, new: Documents, onto: Documents) -> dict[str, bytes]:
    """Change `onto` as `old` was changed into `new`. Documents stay verbatim unless both sides changed them."""
    merged = {}
    for name in {**old, **new, **onto}:
        before, after, target = old.get(name), new.get(name), onto.get(name)
        if target == before or before == after:
            data = after if target == before else target
        else:
            changes = changed_facts(*({} if side is None else {name: side} for side in (before, after)))
            data = after if Fact(name, "document", "") in changes else _edited(target, changes)
        if data is not None:
            merged[name] = data
    return merged


def without_changes(old: Documents, new: Documents, unwanted: Callable[[Fact], bool]) -> dict[str, bytes]:
    """Return `new` with some of the fields and attributes that it changed put back as they were in `old`."""
    return with_facts(new, {fact: value for fact, value in changed_facts(new, old).items() if unwanted(fact)})


def attributes_in(documents: Documents) -> dict[Fact, Any]:
    return {fact: value for fact, value in _facts(documents).items() if fact.kind == "attribute"}


def with_facts(documents: Documents, facts: Mapping[Fact, Any]) -> dict[str, bytes]:
    """Return documents with some fields and attributes set, or made ABSENT. Those that say so already stay verbatim."""
    known, result = _facts(documents), dict(documents)
    news = {fact: value for fact, value in facts.items() if not _equal(fact, known.get(fact, ABSENT), value)}
    for name in {fact.document for fact in news}:
        result[name] = _edited(result.get(name), {fact: news[fact] for fact in news if fact.document == name}) or b""
    return result


def digest(documents: Documents) -> bytes:
    """Equal for documents that say the same."""
    facts = [[*fact, value.hex() if isinstance(value, bytes) else value] for fact, value in _facts(documents).items()]
    return xxhash.xxh3_128_digest(canonical(sorted(facts, key=lambda fact: fact[:3])).encode())


def _facts(documents: Documents) -> dict[Fact, Any]:
    facts: dict[Fact, Any] = {}
    for name, data in documents.items():
        fields = parse_object(data)
        if fields is None:
            facts[Fact(name, "document", "")] = data
            continue
        attributes = {}
        if name == ".zattrs":
            attributes, fields = fields, {}
        else:
            facts[Fact(name, "document", "")] = True
            if name == "zarr.json" and isinstance(fields.get("attributes"), dict):
                attributes = fields.pop("attributes")
        facts.update({Fact(name, "field", k): v for k, v in fields.items() if _DEFAULTS.get(k, ABSENT) != v})
        facts.update({Fact(name, "attribute", key): value for key, value in attributes.items()})
    return facts


def _equal(fact: Fact, left: Any, right: Any) -> bool:
    if left is ABSENT or right is ABSENT or fact.kind == "document":
        return bool(left == right)
    if fact.kind == "field" and left == right and type(left) is not type(right):
        return True  # a fill value of 0 that Zarr wrote back as 0.0
    return canonical(left) == canonical(right)


def _edited(data: bytes | None, changes: dict[Fact, Any]) -> bytes | None:
    if not changes:
        return data
    document = parse_object(data) or {}
    for fact, value in changes.items():
        section = document
        if fact.kind == "attribute" and fact.document == "zarr.json":
            if not isinstance(document.get("attributes"), dict):
                document["attributes"] = {}
            section = document["attributes"]
        if value is ABSENT:
            section.pop(fact.name, None)
        else:
            section[fact.name] = value
    return json.dumps(document, indent=2).encode()
