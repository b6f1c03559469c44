"""Builds on the receiver a tree that reads as one of the sender's does.

It is built from *models*, which are snapshots that the receiver has: the commit's parents, and any others that it took
chunks from. The first is the *base*. If the sender has a model too, its two trees are compared there, and the cost
follows the change. If the model has expired on the sender, every row is compared with the receiver's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from txstore._draft.draft import Draft
from txstore._draft.reuse import has_shards
from txstore._format import names
from txstore._format.records import Node, Roots, Run, Source, Span, Value, WriteSet
from txstore._format.rows import NATIVE, Ints, Mask, Place, Rows
from txstore._objects.writer import ObjectWriter
from txstore._sync.inventory import Original
from txstore._sync.packer import Packer
from txstore._sync.source_rewriter import SourceRewriter
from txstore._sync.stock import Stock
from txstore._sync.tally import Tally
from txstore._tree import index
from txstore._tree.compaction import with_directories, write_rows, write_run
from txstore._tree.compare import same_layout
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

_BATCH_ROWS = 65_536


class Model(NamedTuple):
    """A snapshot as the receiver has it, and as the sender does if it has not expired there."""

    received: StoredTree
    sent: StoredTree | None
    position: int
    """Where it is in the sender's log. It can hold no object that was born later."""


class _Version(NamedTuple):
    """A node of a model's from which an array may have taken chunks."""

    received: Node
    sent: Node | None


class _Piece(NamedTuple):
    """Some changed rows of one array. Those that are `lacking` still point into the sender's objects."""

    rows: Rows
    lacking: Mask
    are_shards: bool
    store: Callable[[Rows], None]


class Tools(NamedTuple):
    """What the trees of one attempt are built with."""

    sender: Connection
    receiver: Connection
    packer: Packer
    rewriter: SourceRewriter
    tally: Tally


class Rebuilder:
    """Builds one tree. It is durable once the writer and the packer have been flushed."""

    def __init__(self, tools: Tools, writer: ObjectWriter, original: Original, models: Sequence[Model]) -> None:
        self._tools, self._writer, self._original, self._models = tools, writer, original, models
        self._sender, self._receiver = tools.sender, tools.receiver
        self._tree = tools.sender.tree(original.ref)
        self._draft = Draft(models[0].received, writer)
        self._written: dict[str, list[Span]] = {}
        self._departed: dict[int, dict[bytes, str]] = {}

    def roots(self) -> Roots:
        # Pieces are gathered over arrays, so that a commit's small chunks share a pack as they did on the sender.
        batch: list[_Piece] = []
        count = 0
        for piece in self._pieces():
            batch.append(piece)
            count += len(piece.rows)
            if count >= _BATCH_ROWS:
                self._copy(batch)
                batch, count = [], 0
        self._copy(batch)
        for path, spans in self._written.items():
            self._draft.edit_node(path, written=tuple(spans))
        return self._draft.build()

    def write_set(self) -> WriteSet:
        """Return the commit's write set. Only the coordinates of its rows count, so they become tombstones."""

        def coordinates_of(run: Run) -> Run:
            batches = (Rows.tombstones(rows.axes) for rows in index.rows_in(self._sender.reader, [run]))
            return with_directories(self._writer, write_run(self._writer, batches))

        found = self._sender.write_set(self._original.ref)
        return replace(found, nodes=tuple(replace(each, chunks=coordinates_of(each.chunks)) for each in found.nodes))

    def _pieces(self) -> Iterator[_Piece]:
        base = self._models[0]
        if base.sent:
            paths, keys = ([name for name, _, _ in found] for found in base.sent.differences_to(self._tree))
        else:
            trees = base.received, self._tree
            paths = sorted({path for tree in trees for path, _ in tree.nodes.items()})
            keys = sorted({key for tree in trees for key, _ in tree.values.items()})
        for path in paths:
            node = self._tree.nodes.get(path)
            if node and node.index:
                yield from self._array_pieces(path, node)
            else:
                self._draft.replace_node(path, node)
        if keys:
            yield self._values_piece(keys)

    def _piece(self, rows: Rows, stock: Stock, are_shards: bool, store: Callable[[Rows], None]) -> _Piece:
        self._tools.tally.count_bytes(stock.new_inline_bytes(rows))
        rows, lacking = stock.chunks.fill_in(rows, rows.kinds() == NATIVE)
        if self._may_be_in_base(rows[lacking]):
            rows, lacking = self._all_of_base.chunks.fill_in(rows, lacking)
        return _Piece(rows, lacking, are_shards, store)

    def _may_be_in_base(self, rows: Rows) -> bool:
        """Say whether some chunks of the sender's are old enough to have come from another array of the base's."""
        base = self._models[0]
        limit = min(self._original.commit.oldest_birth, base.position)
        births = (names.birth_of(str(name)) or 0 for name in rows.with_used_places().places)
        return any(birth < limit or base.sent is None for birth in births)  # a repack may be among what has expired

    @cached_property
    def _all_of_base(self) -> Stock:
        stock, base = Stock(), self._models[0].received
        for _, node in base.nodes.items():
            for rows in index.scan(base.reader, index.runs_of(node)):
                stock.add(rows)
        return stock

    def _copy(self, batch: Sequence[_Piece]) -> None:
        """Have the lacking chunks of some pieces copied, and store their rows."""
        lacking = [piece.rows[piece.lacking].without_axes().with_used_places() for piece in batch]
        counts = [len(rows) for rows in lacking]
        copies = Rows.tombstones(np.empty((0, 0), np.int64))
        if any(counts):
            are_shards = np.repeat([piece.are_shards for piece in batch], counts)
            copies = self._tools.packer.copy(Rows.join(lacking), are_shards)
        for piece, stop, count in zip(batch, np.cumsum(counts).tolist(), counts, strict=True):
            own = copies[stop - count : stop].with_used_places()
            piece.store(piece.rows.with_values(np.flatnonzero(piece.lacking), own))

    # Arrays

    def _array_pieces(self, path: str, node: Node) -> Iterator[_Piece]:
        """Put an array in the draft with the chunks of an earlier version, and yield the rows that differ from that."""
        assert node.index is not None
        versions = list(self._versions_of(path, node))
        alike = [version for version in versions if same_layout(version.received, node)]
        start, stock = alike[0] if alike else None, Stock()
        start_runs = index.runs_of(start and start.received)
        self._draft.replace_node(path, replace(node, index=replace(node.index, runs=start_runs)))
        for version in versions:
            self._stock_displaced(stock, version, node)

        def store(rows: Rows) -> None:
            self._written.setdefault(path, []).extend(write_rows(self._writer, rows))

        if start and start.sent:
            changes = self._sender.comparer.changed_rows(index.runs_of(start.sent), node.index.runs)
            batches: Iterable[Rows] = (after for _, after in changes)
        else:
            batches = index.scan(self._sender.reader, node.index.runs)
            self._draft.edit_node(path, written=write_run(self._writer, self._deletions(start_runs, node)))
        for rows in batches:
            for version in (version for version in alike[1:] if version.sent):
                self._stock_rows(stock, version, rows.axes[:, rows.present])
            rows = self._with_own_sources(rows, stock)
            if start and not start.sent:
                there = index.take(self._receiver.reader, start_runs, rows.axes)
                rows = rows[~self._receiver.comparer.same_rows(there, rows)]
            yield self._piece(rows, stock, has_shards(node), store)

    def _deletions(self, received: Sequence[Run], node: Node) -> Iterator[Rows]:
        """Yield tombstones for the chunks of the receiver's that a node of the sender's lacks."""
        for rows in index.scan(self._receiver.reader, received):
            sent = index.take(self._sender.reader, index.runs_of(node), rows.axes)
            yield Rows.tombstones(rows.axes[:, ~sent.present])

    def _versions_of(self, path: str, node: Node) -> Iterator[_Version]:
        """Yield the nodes of the models that an array may come from: itself, wherever it was, or what it replaced.

        If there are none, it may be a copy of another array.
        """
        found: list[_Version] = []
        for number, model in enumerate(self._models):
            old = (model.sent or model.received).nodes.get(path)
            was_at = path if old and old.id == node.id else self._departed_from(number).get(node.id)
            for each in dict.fromkeys([path] if was_at is None else [was_at, path]):
                if (version := _version_at(model, each)) and version not in found:
                    found.append(version)
        yield from found or self._originals_of(node)

    def _departed_from(self, number: int) -> dict[bytes, str]:
        """Map the id of each node of a model's that may have moved since to its path there."""
        if number not in self._departed:
            received, sent, _ = self._models[number]
            changed = ((path, old) for path, old, _ in sent.nodes.differences(self._tree.nodes)) if sent else None
            self._departed[number] = {old.id: path for path, old in changed or received.nodes.items() if old}
        return self._departed[number]

    def _originals_of(self, node: Node) -> Iterator[_Version]:
        """Yield the array of the base's that a new one is a copy of. None is looked for unless it uses old objects."""
        oldest_run = index.runs_of(node)[-1:]
        if not oldest_run:
            return
        span = oldest_run[0][0]
        first_rows = next(index.rows_in(self._sender.reader, [(span,)])).with_used_places()
        objects = [getattr(span.link, "object", None), *first_rows.places]
        births = (names.birth_of(name) or 0 for name in objects if isinstance(name, str))
        if any(birth < self._original.commit.oldest_birth for birth in births):
            path = self._arrays_of_base.get(span, self._arrays_of_base.get(_described(node)))
            if path is not None and (version := _version_at(self._models[0], path)):
                yield version

    @cached_property
    def _arrays_of_base(self) -> dict[object, str]:
        """The path of each array in the base, by its oldest span and by its metadata. A copy begins with both."""
        base = self._models[0]
        arrays = ((path, node) for path, node in (base.sent or base.received).nodes.items() if index.runs_of(node))
        return {key: path for path, node in arrays for key in (index.runs_of(node)[-1][0], _described(node))}

    def _stock_displaced(self, stock: Stock, version: _Version, node: Node) -> None:
        """Note the chunks of a version that an array no longer has in their places. Any that moved are among them."""
        if version.sent is None:
            for rows in index.scan(self._receiver.reader, index.runs_of(version.received)):
                stock.add(rows)
            return
        runs = index.runs_of(node) if same_layout(version.sent, node) else ()
        for before, _ in self._sender.comparer.changed_rows(index.runs_of(version.sent), runs):
            self._stock_rows(stock, version, before.axes[:, before.present])

    def _stock_rows(self, stock: Stock, version: _Version, axes: Ints) -> None:
        if axes.shape[1]:
            stock.add(index.take(self._receiver.reader, index.runs_of(version.received), axes))

    # Other keys

    def _values_piece(self, keys: Sequence[str]) -> _Piece:
        """Return the values of some keys as one piece, in which each key's number serves as its coordinate."""

        def rows_in(tree: StoredTree) -> Rows:
            values: dict[tuple[int, ...], Value | None] = {(at,): tree.values.get(key) for at, key in enumerate(keys)}
            return Rows.of_values(values)

        def store(rows: Rows) -> None:
            for row, key in enumerate(keys):
                self._draft.set_value(key, rows.value(row))

        stock = Stock()
        for model in self._models:
            stock.add(rows_in(model.received))
        rows = self._with_own_sources(rows_in(self._tree), stock)
        return self._piece(rows, stock, False, store)

    # Sources

    def _with_own_sources(self, rows: Rows, stock: Stock) -> Rows:
        """Return rows of the sender's with each source as the receiver is to have it."""
        rows = rows.with_used_places()
        places: list[Place] = list(rows.places)
        new: dict[int, Source] = {}
        wider = None if self._models[0].sent else self._all_of_base
        for number, source in enumerate(rows.places):
            if isinstance(source, Source):
                if known := stock.source_for(source) or (wider and wider.source_for(source)):
                    places[number] = known
                else:
                    new[number] = source
        translated = self._tools.rewriter.translate(list(new.values()), self._original.ref, stock.stamps)
        for number, source in zip(new, translated, strict=True):
            places[number] = source
        return Rows(rows.table, places)


def _version_at(model: Model, path: str) -> _Version | None:
    received = model.received.nodes.get(path)
    sent = model.sent.nodes.get(path) if model.sent else None
    return _Version(received, sent) if received and received.index else None


def _described(node: Node) -> tuple[tuple[str, bytes], ...]:
    return tuple(sorted(node.documents.items()))
