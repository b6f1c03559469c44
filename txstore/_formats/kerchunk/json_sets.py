"""Kerchunk's JSON reference sets, versions 0 and 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._formats.keyed.rows import Keyed, refs_of
from txstore._formats.keyed.templates import Templates
from txstore._model import limits
from txstore._model.arrow import strings, to_arrow
from txstore._model.untrusted import brief, dump_json, inline_bytes, reading

_GENERATED_AT_ONCE = 100_000
_TARGET = "{{target}}"
"""What stands for a null URL, which leaves the choice of file to the reader."""


class ReferenceSet:
    """A set's entries as columns. They are all held, because the metadata may come after the chunks."""

    def __init__(self, pieces: Iterable[Mapping[str, Any]], name: str, overrides: Mapping[str, str] | None) -> None:
        self._name = name
        self.listed: list[Keyed] = []
        header: dict[str, Any] = {}
        versioned = None
        with reading(name):
            for piece in pieces:
                if versioned is None:
                    versioned = "version" in piece or isinstance(piece.get("refs"), Mapping)
                if versioned:
                    header |= {field: piece[field] for field in ("version", "templates", "gen") if field in piece}
                    _check_version(header.get("version", 1), name)
                if entries := piece.get("refs") if versioned else piece:
                    self.listed.append(_columns(entries, name))
            self.templates = Templates({**(header.get("templates") or {}), **(overrides or {})})
            self._generators = [(rule, _dimensions(rule)) for rule in header.get("gen") or []]
            count = sum(math.prod(map(len, dimensions.values())) for _, dimensions in self._generators)
        if count > limits.GENERATED_REFERENCES:
            raise TxstoreError(
                f"The gen entries of {name} expand to {count:,} references, over the limit of "
                f"{limits.GENERATED_REFERENCES:,}. Split the set, or use import_manifest."
            )
        self.count = count + sum(len(batch.refs) for batch in self.listed)

    def batches(self) -> Iterator[Keyed]:
        """Yield every entry. Where a key comes twice, the later one holds."""
        yield from self.listed
        for rule, dimensions in self._generators:
            count = math.prod(map(len, dimensions.values()))
            for start in range(0, count, _GENERATED_AT_ONCE):
                with reading(f"the gen entry {brief(rule.get('key'))} of {self._name}"):
                    batch = self._generate(rule, dimensions, np.arange(start, min(start + _GENERATED_AT_ONCE, count)))
                yield batch

    def _generate(self, rule: Mapping[str, Any], dimensions: Mapping[str, Sequence[Any]], positions: Any) -> Keyed:
        count, variables = len(positions), {}
        for name, values in reversed(list(dimensions.items())):
            positions, indices = np.divmod(positions, len(values))
            variables[name] = np.array([values[index] for index in indices.tolist()], object)

        def column(field: str) -> Any:
            return np.broadcast_to(np.asarray(self.templates.render(str(rule[field]), variables), object), count)

        ranges = {}
        if "offset" in rule or "length" in rule:
            ranges = {"offset": _whole_numbers(column("offset")), "size": _whole_numbers(column("length"))}
        keys, rows = column("key").tolist(), refs_of(count, path=strings(column("url").tolist()), **ranges)
        last = {key: position for position, key in enumerate(keys)}
        return Keyed(strings(list(last)), rows.take(np.array(list(last.values()))))


def _check_version(version: Any, name: str) -> None:
    if version not in (1, "1"):
        raise TxstoreError(
            f"{name} has version {brief(version)}. A kerchunk reference set has version 1, or no version at all."
        )


def _dimensions(rule: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    dimensions: dict[str, Sequence[Any]] = {}
    for name, values in rule["dimensions"].items():
        if not isinstance(values, list):
            values = range(values.get("start", 0), values["stop"], values.get("step", 1))
            if values[limits.GENERATED_REFERENCES :]:
                raise ValueError(f"the gen dimension {name!r} is over the limit of {limits.GENERATED_REFERENCES:,}")
        dimensions[name] = values
    return dimensions


def _whole_numbers(texts: Any) -> pa.Array:
    return to_arrow(np.array([int(text.removesuffix(".0")) for text in texts], np.int64))


def _columns(entries: Mapping[str, Any], name: str) -> Keyed:
    count = len(entries)
    paths: list[Any] = [None] * count
    offsets, sizes, raw = paths.copy(), paths.copy(), paths.copy()
    for row, (key, value) in enumerate(entries.items()):
        if isinstance(value, list | tuple) and len(value) in (1, 3) and isinstance(value[0], str | None):
            paths[row] = _TARGET if value[0] is None else value[0]
            if len(value) == 3:
                offsets[row], sizes[row] = _position(value[1], key, name), _position(value[2], key, name)
        elif isinstance(value, str | bytes | dict):
            with reading(f"the entry {brief(key)} of {name}"):
                raw[row] = _stored_bytes(value)
        else:
            raise TxstoreError(
                f"{name} is not a valid kerchunk reference set: the entry {brief(key)} is {brief(value)}, "
                "not text, [url] or [url, offset, length]."
            )
    rows = refs_of(
        count,
        path=pa.array(paths, pa.large_string()),
        offset=pa.array(offsets, pa.int64()),
        size=pa.array(sizes, pa.int64()),
        raw=pa.array(raw, pa.large_binary()),
    )
    return Keyed(strings(list(entries)), rows)


def _position(value: Any, key: str, name: str) -> int:
    if type(value) is int and 0 <= value < 2**63:
        return value
    if not (digits := str(value).removesuffix(".0")).isdecimal() or len(digits) > 18:
        raise TxstoreError(f"The entry {brief(key)} of {name} has {brief(value)} as an offset or a length.")
    return int(digits)


def _stored_bytes(value: str | bytes | dict[str, Any]) -> bytes:
    if isinstance(value, dict):
        return dump_json(value)
    return inline_bytes(value.encode() if isinstance(value, str) else value)
