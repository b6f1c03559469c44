"""Counts chunks, objects and sources, and their bytes. No chunk is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from txstore._errors import NotFoundError
from txstore._format import names
from txstore._format.entries import Ref
from txstore._format.keys import folder_prefix
from txstore._format.records import Source, Virtual
from txstore._maintenance import repack
from txstore._maintenance.live_objects import Marks
from txstore._runtime import Progress
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.tree import Tree
from txstore._tree.walk import live_snapshots


@dataclass(frozen=True)
class ChunkStats:
    """How many chunks an array has, and their bytes, by where they are kept.

    `inline` chunks are in the index itself, `native` ones in the repository's objects, and `virtual` ones in other
    files. A reference that runs to the end of a source with no stamp adds no bytes, as its length is not known.
    """

    inline: int = 0
    native: int = 0
    virtual: int = 0
    inline_bytes: int = 0
    native_bytes: int = 0
    virtual_bytes: int = 0


@dataclass(frozen=True)
class Stats:
    """What `Repository.stats` found. `arrays` describes one snapshot, by path.

    `snapshots` counts the live snapshots, and `objects` and `stored_bytes` cover the whole repository.
    `reclaimable_bytes` is in objects that no live snapshot needs, which collection deletes once they are old enough.
    `repackable_bytes` is dead space in the objects, sparse or small, that `repack` would replace in that one snapshot.
    """

    arrays: dict[str, ChunkStats]
    snapshots: int
    objects: int
    stored_bytes: int
    reclaimable_bytes: int
    repackable_bytes: int


@dataclass(frozen=True)
class SourceInfo:
    """A file that a snapshot's virtual references point into.

    `references` counts them, and `bytes` adds up their lengths. `stamped` says whether all of them record what the file
    looked like when they were made. `allowed` says whether the repository was opened with leave to read it.
    """

    url: str
    references: int
    bytes: int
    stamped: bool
    allowed: bool


def chunk_stats(tree: Tree, path: str) -> ChunkStats:
    node = tree.nodes.get(path)
    if node is None:
        raise NotFoundError(f"There is no array at /{path}.")
    found = index.totals(tree.reader, index.runs_of(node))
    return ChunkStats(
        found.inline, found.native, found.virtual, found.inline_bytes, found.native_bytes, found.virtual_bytes
    )


def stats(connection: Connection, ref: Ref, progress: Progress) -> Stats:
    tree, state = connection.tree(ref), connection.log.state
    arrays = {path: chunk_stats(tree, path) for path, node in tree.nodes.items() if node.index}
    live = live_snapshots(connection.history, state)
    marks = Marks(connection)
    marks.mark(state, progress, live)
    objects = stored = reclaimable = 0
    for name, size in (item for area in names.AREAS for item in connection.storage.list(area)):
        objects, stored = objects + 1, stored + size
        if names.birth_of(names.without_temporary_suffix(name)) is not None and name not in marks:
            reclaimable += size
    dead = sum(usage.dead for usage in repack.worth_repacking(connection, tree).values())
    return Stats(arrays, len(live), objects, stored, reclaimable, dead)


def list_sources(connection: Connection, tree: Tree) -> list[SourceInfo]:
    counts, sizes, unstamped = tally_sources(connection, tree, "")
    allows = connection.sources.allowed.allows
    return [SourceInfo(url, counts[url], sizes[url], url not in unstamped, allows(url)) for url in sorted(counts)]


def tally_sources(connection: Connection, tree: Tree, top: str) -> tuple[Counter[str], Counter[str], set[str]]:
    """Count by URL the references at and below a path, and their bytes.

    Also return the URLs that any lacks a stamp for.
    """
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    unstamped: set[str] = set()
    for source, count, size in uses_of_sources(connection, tree, top):
        counts[source.url] += count
        sizes[source.url] += size
        if source.stamp is None:
            unstamped.add(source.url)
    return counts, sizes, unstamped


def urls_of_sources(connection: Connection, tree: Tree, top: str) -> set[str]:
    """Return the URLs that are referred to at and below a path. It is quicker than a tally."""
    places: set[object] = {
        value.source for _, value in tree.values.items(folder_prefix(top)) if isinstance(value, Virtual)
    }
    for rows in (rows for _, node in tree.subtree(top) for rows in index.scan(tree.reader, index.runs_of(node))):
        places.update(rows.with_used_places().places)
    return {connection.relocations.current(place).url for place in places if isinstance(place, Source)}


def uses_of_sources(connection: Connection, tree: Tree, top: str) -> Iterator[tuple[Source, int, int]]:
    """Yield the sources that are used at and below a path, each with a number of references and their bytes.

    Relocations have been applied to them. One source may come many times, and then its numbers add up.
    """
    current = connection.relocations.current
    for rows in (rows for _, node in tree.subtree(top) for rows in index.scan(tree.reader, index.runs_of(node))):
        rows = rows.with_used_places()
        counts, sizes = np.bincount(rows.place), np.bincount(rows.place, np.maximum(rows.length, 0)).astype(int)
        for place, count, size in zip(rows.places, counts.tolist(), sizes.tolist(), strict=True):
            if isinstance(place, Source):
                yield current(place), count, size
    for _, value in tree.values.items(folder_prefix(top)):
        if isinstance(value, Virtual):
            yield current(value.source), 1, max(value.length, 0)
