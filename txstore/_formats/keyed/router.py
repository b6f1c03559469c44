"""Sorts a column of store keys into the arrays that they belong to.

Keys are matched against the known arrays, never by their look alone: arrays named `0` or `c` are real.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._errors import TxstoreError
from txstore._format.keys import COORDINATE_PATTERN, Layout, ancestors
from txstore._format.rows import Ints
from txstore._formats.keyed.nodes import InputNodes, arrays_of
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._model.arrow import is_valid, strings, to_arrow, to_numpy
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.metadata import Metadata
from txstore._model.untrusted import brief, require_plain_path

_CHUNK_NAME = re.compile(r"(c[./])?\d+([./]\d+)*")


class Router:
    """Turns keyed rows into chunks, and passes on the keys that are not chunks.

    A reference set is `strict`: a key that looks like a chunk and is not one means that the set is damaged. A Zarr
    store may hold leftovers that no reader looks at, and they are noted.
    """

    def __init__(self, nodes: InputNodes, *, strict: bool) -> None:
        self._arrays = arrays_of(nodes)
        self._strict = strict
        self._spellings: dict[str, Layout] = {}
        self._notes: dict[tuple[str, str], str] = {}
        by_layout: dict[Layout, list[str]] = {}
        for path, array in self._arrays.items():
            for layout in layouts(array):
                by_layout.setdefault(layout, []).append(path)

        def chunks_in(layout: Layout) -> int:
            return sum(math.prod(nodes[path].chunk_counts) for path in by_layout[layout])

        busiest_first = sorted(by_layout, key=chunks_in, reverse=True)
        self._forms = [(layout, by_layout[layout], strings(by_layout[layout])) for layout in busiest_first]

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def route(self, batch: Keyed) -> Iterator[Chunks | Keyed]:
        keys, left = batch.keys, np.arange(len(batch.refs))
        for layout, arrays, paths in self._forms:
            if not len(left):
                return
            parts = pc.extract_regex(keys, _pattern(layout))
            owners = pc.index_in(pc.struct_field(parts, "path"), value_set=paths)
            matched = is_valid(owners)
            if not matched.any():
                continue
            found = np.flatnonzero(matched)
            owner = to_numpy(owners)[found]
            coords = _coordinates(pc.struct_field(parts, "chunk").take(to_arrow(found)), layout)
            order = np.argsort(owner, kind="stable")
            for run in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
                refs = batch.refs.take(left[found[run]]).at(coords[run])
                yield self._within_grid(arrays[owner[run[0]]], layout, refs)
            keys, left = keys.take(to_arrow(np.flatnonzero(~matched))), left[~matched]
        if len(left):
            for key in keys.to_pylist():
                self._check_other_key(key)
            yield Keyed(keys, batch.refs.take(left))

    def _within_grid(self, path: str, layout: Layout, refs: ChunkRefs) -> Chunks:
        coords, counts = refs.coords, self._arrays[path].chunk_counts
        if self._strict and self._spellings.setdefault(path, layout) != layout:
            raise TxstoreError(
                f"The chunk keys of the array {path!r} use both '.' and '/', so a chunk could be given more "
                "than once. Keep the keys that have the right separator."
            )
        outside = (coords >= np.array(counts, np.int64)).any(axis=1)
        if outside.any():
            name = layout.spell(tuple(coords[outside][0].tolist()))
            problem = f"The chunk {name} of the array {path!r} is outside its grid of {counts} chunks."
            if self._strict:
                raise TxstoreError(f"{problem} The references and the metadata do not belong together.")
            self._notes.setdefault(("outside", path), f"{problem} Such chunks were left out.")
        return Chunks(path, refs.where(~outside))

    def _check_other_key(self, key: str) -> None:
        require_plain_path(key)
        owner = next((path for path in ancestors(key) if path in self._arrays), None)
        if owner is not None and _CHUNK_NAME.fullmatch(key[len(owner) :].lstrip("/")):
            array = self._arrays[owner]
            example = layouts(array)[0].spell((0,) * len(array.chunk_counts))
            raise TxstoreError(
                f"The key {brief(key)} does not fit the array {owner!r}, whose chunks have names like {example!r}. "
                "Its data would read as fill values. Correct the array's shape or separator."
            )
        if owner is None and _CHUNK_NAME.fullmatch(key.rpartition("/")[2]):
            problem = f"The key {brief(key)} looks like a chunk, but it has no array: .zarray or zarr.json is missing."
            if self._strict:
                raise TxstoreError(f"{problem} Add the array's metadata.")
            self._notes.setdefault(("orphan", ""), f"{problem} Such keys were kept as plain files.")


def layouts(array: Metadata) -> list[Layout]:
    """Return the ways in which an array's chunk keys may be spelled. Old v2 writers nested them without saying so."""
    declared, rank = [array.layout] if array.layout else [], len(array.chunk_counts)
    is_silent = array.zarr_format == 2 and not array.document.get("dimension_separator")
    return [*declared, Layout(rank, "/")] if is_silent and rank > 1 else declared


def _pattern(layout: Layout) -> str:
    separator = re.escape(layout.spelling[-1])
    numbers = separator.join([COORDINATE_PATTERN] * layout.rank)
    if layout.spelling[0] == "c":
        name = f"c{separator}(?P<chunk>{numbers})" if layout.rank else "(?P<chunk>c)"
    else:
        name = f"(?P<chunk>{numbers or 0})"
    return f"^(?:(?P<path>.+)/)?{name}$"


def _coordinates(names: pa.Array, layout: Layout) -> Ints:
    if not layout.rank:
        return np.empty((len(names), 0), np.int64)
    return to_numpy(pc.split_pattern(names, layout.spelling[-1]).flatten()).reshape(-1, layout.rank)
