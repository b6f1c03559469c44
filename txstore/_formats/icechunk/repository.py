"""An Icechunk repository as an input: its history, and the nodes and chunks of each snapshot."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest
from zarr.buffer import default_buffer_prototype

from txstore._cache import Cache
from txstore._errors import NotFoundError, TxstoreError, VirtualAccessError
from txstore._format.keys import Coords, Layout, join
from txstore._format.rows import Ints
from txstore._formats.icechunk.manifests import Manifest, id_bytes
from txstore._formats.icechunk.places import as_url, icechunk, is_icechunk, options_of, storage_at
from txstore._formats.icechunk.refs import INLINE, VIRTUAL, Refs
from txstore._model.arrow import binary
from txstore._model.untrusted import reading
from txstore._runtime import PARALLEL_REQUESTS, Task
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import shown
from txstore._storage.locations import open_storage
from txstore._upstream import sync

CHANGED = b"(changed)"
"""Stands in for an ETag where all that we know is that Icechunk refuses the source."""

_MOST_CHUNKS_AHEAD = 2_000_000
_CACHE_BYTES = 256 << 20
_ITEM_BYTES = 1 << 20
"""The size that is given to each item of a cache which only keeps the last few."""
_IS_STALE = re.compile(r"checksum of the object|not found|No such file|NoSuchKey", re.IGNORECASE)


class Piece(NamedTuple):
    """The part of an array that one manifest has."""

    manifest: str
    ranges: tuple[tuple[int, int], ...]

    @property
    def chunks(self) -> int:
        """How many it has room for."""
        return math.prod(stop - start for start, stop in self.ranges)


class IceNode(NamedTuple):
    """An array or group in one snapshot. Two arrays with the same `id`, `grid` and `pieces` have the same chunks."""

    snapshot: str
    path: str
    id: bytes
    document: bytes
    grid: Coords | None
    pieces: tuple[Piece, ...]


class IceRepository:
    """Reads an Icechunk repository.

    References come straight from its manifests where its files can be reached, and otherwise through Icechunk.
    """

    def __init__(self, source: Any, options: Options, *, checks_sources: bool) -> None:
        library = icechunk()
        self._checks_sources = checks_sources
        self._files: Storage | None
        if isinstance(source, library.Repository):
            self.repository, self.name = source, "the Icechunk repository"
            folder = re.search(r"^type: local filesystem\npath: (.*)$", repr(source.storage), re.MULTILINE)
            self._files = open_storage(folder[1]) if folder and os.path.isdir(folder[1]) else None
        else:
            self._files = open_storage(source, options)
            self.name = shown(self._files.url)
            if not is_icechunk(self._files):
                raise NotFoundError(f"{self.name} is not an Icechunk repository. Check the location.")
            with reading(self.name):
                self.repository = library.Repository.open(storage_at(self._files.url, options_of(source, options)))
        containers = (self.repository.config.virtual_chunk_containers or {}).values()
        self._prefixes = {each.name: each.url_prefix for each in containers}
        self._refs: Cache[Refs] = Cache(_CACHE_BYTES)
        self._expected: Cache[Task[Refs]] = Cache(3 * _ITEM_BYTES)
        self._nodes: Cache[dict[str, IceNode]] = Cache(5 * _ITEM_BYTES)
        self._stores: Cache[Any] = Cache(4 * _ITEM_BYTES)

    @property
    def authorized(self) -> list[str]:
        """The prefixes that whoever opened it has let it read."""
        urls = []
        for prefix in self.repository.authorized_virtual_container_prefixes:
            with contextlib.suppress(TxstoreError):  # a scheme that we lack matters only if it is used
                urls.append(as_url(prefix))
        return urls

    def nodes(self, snapshot: str) -> dict[str, IceNode]:
        return self._nodes.get(snapshot, lambda: (self._read_nodes(snapshot), _ITEM_BYTES))

    def _read_nodes(self, snapshot: str) -> dict[str, IceNode]:
        with reading(f"snapshot {snapshot} of {self.name}"):
            found = self.repository.inspect_snapshot(snapshot)["nodes"]
            paths = [node["path"].strip("/") for node in found]
            documents = self._get(snapshot, [join(path, "zarr.json") for path in paths])
            nodes = {}
            for path, node, document in zip(paths, found, documents, strict=True):
                grid = tuple(axis["num_chunks"] for axis in node["shape"]) if node["node_type"] == "array" else None
                pieces = tuple(
                    Piece(each["id"], tuple(map(tuple, each["extents"]))) for each in node.get("manifest_refs") or ()
                )
                nodes[path] = IceNode(snapshot, path, id_bytes(node["id"]), document, grid, pieces)
        return nodes

    def refs(self, node: IceNode, besides: IceNode | None = None, parent: Refs | None = None) -> Refs:
        """Return an array's chunks. Those that are sure to be the same in the version `besides` may be left out.

        `parent` has those of the version in the snapshot before, if they are at hand.
        """
        assert node.grid is not None
        with reading(f"the chunks of /{node.path} in snapshot {node.snapshot} of {self.name}"):
            if self._files is None:
                return self._refs.get((node.id, node.grid, node.pieces), lambda: self._ask_icechunk(node, parent))
            pieces = [piece for piece in node.pieces if not (besides and _is_shared(piece, node, besides))]
            parts = [self._piece(node, piece).within([(0, count) for count in node.grid]) for piece in pieces]
            return Refs.join(parts, len(node.grid))

    def chunks(self, node: IceNode, axes: Ints) -> list[bytes]:
        with reading(f"the chunks of /{node.path} in snapshot {node.snapshot} of {self.name}"):
            return self._get(node.snapshot, list(_keys(node, axes)))

    def expect(self, snapshot: str, before: str) -> None:
        """Begin to read a piece that a snapshot has and an earlier one has not, so that it is ready when it is due."""
        with contextlib.suppress(TxstoreError):  # it will be met again then
            known = {piece for node in self.nodes(before).values() for piece in node.pieces}
            pieces = ((node, piece) for node in self.nodes(snapshot).values() for piece in node.pieces)
            node, piece = next((each for each in pieces if each[1] not in known), (None, None))
            if self._files and node and piece and piece.chunks <= _MOST_CHUNKS_AHEAD:
                task = self._files.runtime.start(partial(self._read_piece, node, piece))
                self._expected.put((node.id, piece), task, _ITEM_BYTES)

    def _piece(self, node: IceNode, piece: Piece) -> Refs:
        def load() -> tuple[Refs, int]:
            expected = self._expected.peek(key)
            self._expected.discard(key)
            refs = expected.result() if expected else self._read_piece(node, piece)
            return refs, refs.nbytes

        key = node.id, piece
        return self._refs.get(key, load)

    def _read_piece(self, node: IceNode, piece: Piece) -> Refs:
        assert self._files is not None
        data = self._files.read_if_present(f"manifests/{piece.manifest}")
        if data is None:
            raise ValueError(f"the manifest {piece.manifest} is missing")
        return Manifest(data).refs(node.id, len(node.grid or ()), self._absolute).within(piece.ranges)

    def _absolute(self, location: bytes) -> bytes:
        if not location.startswith(b"vcc://"):
            return location
        name, _, path = location.removeprefix(b"vcc://").decode().partition("/")
        return f"{self._prefixes[name].rstrip('/')}/{path}".encode()

    def _ask_icechunk(self, node: IceNode, parent: Refs | None) -> tuple[Refs, int]:
        """List an array's references through Icechunk, and return them with their size in memory.

        Icechunk does not give out what it recorded of a source. So each doubtful reference is read, to learn whether it
        is refused.
        """

        async def batches() -> list[Refs]:
            found = []
            async for batch in self._store(node.snapshot).array_chunk_iterator(f"/{node.path}"):
                coords, kinds, paths, offsets, lengths, inlined = batch
                what = [inlined[row] if kinds[row] == INLINE else path.encode() for row, path in enumerate(paths)]
                found.append(Refs.of(coords.T.astype(np.int64), kinds, offsets, lengths, binary(what)))
            return found

        refs = Refs.join(sync(batches()), len(node.grid or ()))
        doubtful = (refs.kind == VIRTUAL) & self._checks_sources
        if parent is not None:  # a file that is unchanged since then is also unchanged since later
            doubtful &= ~refs.equal_to(parent, refs.positions_in(parent))
        rows, etags = np.flatnonzero(doubtful), [b""] * len(refs)
        for row, is_stale in zip(rows.tolist(), self._are_stale(node, refs.axes[:, rows]), strict=True):
            etags[row] = CHANGED if is_stale else b""
        refs = replace(refs, etag=binary(etags))
        return refs, refs.nbytes

    def _are_stale(self, node: IceNode, axes: Ints) -> list[bool]:
        store = self._store(node.snapshot)

        async def is_stale(key: str) -> bool:
            try:
                await store.get(key, default_buffer_prototype(), RangeByteRequest(0, 1))
            except Exception as error:
                if _IS_STALE.search(str(error)):
                    return True
                raise VirtualAccessError(
                    f"Cannot tell whether the source of {key} has changed: {str(error).partition(chr(10))[0]}. Open "
                    "the Icechunk repository with authorize_virtual_chunk_access, or import it by its URL."
                ) from error
            return False

        return _each(is_stale, list(_keys(node, axes)))

    def _get(self, snapshot: str, keys: Sequence[str]) -> list[bytes]:
        store = self._store(snapshot)

        async def get(key: str) -> bytes:
            value = await store.get(key, default_buffer_prototype())
            if value is None:
                raise ValueError(f"{key} is missing")
            return bytes(value.to_bytes())

        return _each(get, keys)

    def _store(self, snapshot: str) -> Any:
        return self._stores.get(
            snapshot, lambda: (self.repository.readonly_session(snapshot_id=snapshot).store, _ITEM_BYTES)
        )


def _is_shared(piece: Piece, one: IceNode, other: IceNode) -> bool:
    """Say whether two versions of an array are sure to show the same chunks from a piece.

    Having the piece is not enough, as an array that shrinks hides chunks that its manifests still have.
    """
    ends = zip(piece.ranges, one.grid or (), other.grid or (), strict=False)
    is_seen_alike = all(min(stop, left) == min(stop, right) for (_, stop), left, right in ends)
    return piece in one.pieces and piece in other.pieces and is_seen_alike


def _keys(node: IceNode, axes: Ints) -> Iterator[str]:
    layout = Layout.of(len(axes), "c/")
    return (join(node.path, layout.spell(coords)) for coords in axes.T.tolist())


def _each(request: Any, keys: Sequence[str]) -> list[Any]:
    """Make an async request for each key, several at a time, and return the results in order."""
    results: list[Any] = [None] * len(keys)
    waiting = iter(enumerate(keys))

    async def work() -> None:
        for number, key in waiting:
            results[number] = await request(key)

    async def everything() -> None:
        await asyncio.gather(*(work() for _ in range(min(PARALLEL_REQUESTS, len(keys)))))

    sync(everything())
    return results
