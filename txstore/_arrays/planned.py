"""A Zarr array over any source of chunks, read and written by plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.buffer.cpu import buffer_prototype
from zarr.storage import MemoryStore, StorePath

from txstore._arrays.codecs import ChunkCodec, naming
from txstore._arrays.pieces import Indexer, Pieces
from txstore._arrays.reads import read_pieces
from txstore._arrays.shards import ABSENT, Shards
from txstore._arrays.source import ChunkSource, ChunkTarget
from txstore._arrays.writes import write_pieces
from txstore._format.keys import Coords, Layout
from txstore._format.rows import Ints
from txstore._model.metadata import Metadata
from txstore._model.values import Values
from txstore._upstream import ArraySpec


class PlannedArray:
    def __init__(self, stored: ChunkSource, codec: ChunkCodec, shards: Shards | None) -> None:
        self._stored = stored
        self.chunk_shape = codec.shape
        self._codec = codec
        self._shards = shards

    @classmethod
    def of(cls, array: zarr.Array[Any], chunks: Callable[[str, Layout], ChunkSource]) -> PlannedArray | None:
        """Plan for an array, given a way to its chunks from its path and the form of its keys.

        Return None for what is left to zarr: an irregular grid, unknown keys, or missing chunks that are to raise.
        """
        metadata: Any = array.metadata
        described = Metadata("array", metadata.zarr_format, _as_json(metadata.to_dict()))
        reads_missing_chunks = getattr(array.async_array.config, "read_missing_chunks", True)
        if described.layout is None or described.chunk_shape is None or not reads_missing_chunks:
            return None
        codec = codec_of(array, described.chunk_shape)
        return cls(chunks(array.path, described.layout), codec, Shards.of(codec))

    def read(self, selection: Indexer) -> Values:
        out = np.empty(selection.shape, self._codec.dtype, self._codec.spec.order)
        for pieces in selection.pieces(self._codec.shape):
            self.read_pieces(pieces, out)
        return out

    def write(self, selection: Indexer, values: Values) -> None:
        for pieces in selection.pieces(self._codec.shape):
            self.write_pieces(pieces, values)

    def inner_chunks(self, axes: Ints) -> Ints:
        """Return the coordinates, in the whole array, of the inner chunks that exist in some existing shards."""
        assert self._shards is not None
        grid, rows = self._shards.grid, self._stored.sized(self._stored.locate(axes))
        found = [
            (shard * grid)[:, None] + np.unravel_index(np.flatnonzero(index[:, 0] != ABSENT), grid)
            for shard, index in zip(axes.T, self._stored.shard_indexes(rows, self._shards), strict=True)
        ]
        return np.hstack(found)

    def read_pieces(self, pieces: Pieces, out: Values) -> list[bool]:
        with naming(self._stored.path):
            return read_pieces(self._stored, self._codec, self._shards, pieces, out)

    def write_pieces(self, pieces: Pieces, values: Values) -> None:
        assert isinstance(self._stored, ChunkTarget)
        with naming(self._stored.path):
            write_pieces(self._stored, self._codec, self._shards, pieces, values)


def codec_for(array: Metadata) -> ChunkCodec:
    """Return the codec of a regular Zarr v3 array, which need not be in any store. It encodes empty chunks too."""
    opened = zarr.Array.from_dict(StorePath(MemoryStore()), dict(array.document))
    return codec_of(opened.with_config({"write_empty_chunks": True}), array.chunk_shape or ())


def codec_of(array: zarr.Array[Any], chunk_shape: Coords) -> ChunkCodec:
    metadata: Any = array.metadata
    config = array.async_array.config
    if metadata.zarr_format == 2:
        config = replace(config, order=metadata.order)
    spec = ArraySpec(chunk_shape, metadata.dtype, metadata.fill_value, config, buffer_prototype)
    return ChunkCodec(array.async_array.codec_pipeline, spec)  # type: ignore[arg-type]


def _as_json(value: Any) -> Any:
    """Turn the tuples in zarr's metadata into the lists that a document has."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items() if key != "attributes"}
    return [_as_json(item) for item in value] if isinstance(value, list | tuple) else value
