"""Pieces in and out of whole chunks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from txstore._arrays.codecs import ChunkCodec, Values
from txstore._arrays.pieces import Pieces
from txstore._storage.base import Bytes


def decode_into(
    out: Values, codec: ChunkCodec, pieces: Pieces, numbers: Iterable[int], chunks: Iterable[Bytes]
) -> None:
    """Put some of the pieces in their places, given their chunks' bytes."""
    inner, outer, dropped = pieces.inner, pieces.outer, pieces.dropped_axes
    for number, chunk in zip(numbers, codec.decode(chunks), strict=True):
        piece = chunk[(*inner[number], ...)]
        out[(*outer[number], ...)] = piece.squeeze(dropped) if dropped else piece


def fill(out: Values, codec: ChunkCodec, pieces: Pieces, numbers: Iterable[int]) -> None:
    for number in numbers:
        out[(*pieces.outer[number], ...)] = codec.fill_value


def encode_from(
    values: Values, codec: ChunkCodec, pieces: Pieces, numbers: Sequence[int], old: Sequence[Bytes | None]
) -> list[bytes | None]:
    """The new bytes of some pieces' chunks. `old` has those of each chunk that is there and is only partly written."""
    chunks = np.empty((len(numbers), *codec.shape), codec.dtype)
    decoded = codec.decode(data for data in old if data is not None)
    for row, (number, data) in enumerate(zip(numbers, old, strict=True)):
        piece = piece_of(values, pieces, number)
        if data is not None:
            chunks[row, ...] = next(decoded)
        elif piece.shape != codec.shape or not pieces.complete[number]:
            chunks[row, ...] = codec.fill_value
        chunks[row, ...][(*pieces.inner[number], ...)] = piece
    return codec.encode(chunks)


def piece_of(values: Values, pieces: Pieces, number: int) -> Values:
    """One piece of the values, shaped to go into its chunk. A scalar goes into every piece."""
    if not values.ndim:
        return values
    piece = values[(*pieces.outer[number], ...)]
    return np.expand_dims(piece, pieces.dropped_axes) if pieces.dropped_axes else piece
