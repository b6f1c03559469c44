"""Pieces in and out of whole chunks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.compressors import reusing_memory
from txstore._arrays.pieces import Pieces, Selector
from txstore._format.rows import Ints, Mask
from txstore._model.values import Values
from txstore._storage.base import Bytes

_FEW_CHUNKS = 8
_LITTLE_MEMORY = 64 << 10
"""So much comes from memory that the process has already, at no cost."""


def decode_into(
    out: Values, codec: ChunkCodec, pieces: Pieces, numbers: Sequence[int], chunks: Sequence[Bytes]
) -> None:
    """Put some of the pieces in their places, given their chunks' bytes."""
    if len(numbers) * codec.chunk_bytes <= _LITTLE_MEMORY:
        _decode_into(out, codec, pieces, numbers, chunks)
    else:
        with reusing_memory():
            _decode_into(out, codec, pieces, numbers, chunks)


def _decode_into(
    out: Values, codec: ChunkCodec, pieces: Pieces, numbers: Sequence[int], chunks: Sequence[Bytes]
) -> None:
    inner, outer, dropped = pieces.inner, pieces.outer, pieces.dropped_axes
    for start in range(0, len(numbers), codec.batch_size):
        batch = numbers[start : start + codec.batch_size]
        decoded = codec.decode(chunks[start : start + codec.batch_size])
        whole, corners, others = _whole_chunks(out, pieces, batch)
        if corners:
            sliding_window_view(out, codec.shape, writeable=True)[corners] = decoded[whole] if others else decoded
        for row in others:
            put_piece(out, decoded[row, ...], inner[batch[row]], outer[batch[row]], dropped)


def put_piece(out: Values, chunk: Values, inner: Selector, outer: Selector, dropped_axes: tuple[int, ...]) -> None:
    """Copy what `inner` selects in a chunk to where `outer` selects in the output."""
    piece = chunk[(*inner, ...)]
    out[(*outer, ...)] = piece.squeeze(dropped_axes) if dropped_axes else piece


def fill(out: Values, codec: ChunkCodec, pieces: Pieces, numbers: Iterable[int]) -> None:
    for number in numbers:
        out[(*pieces.outer[number], ...)] = codec.fill_value


def encode_from(
    values: Values, codec: ChunkCodec, pieces: Pieces, numbers: Sequence[int], old: Sequence[Bytes | None]
) -> list[bytes | None]:
    """Return the new bytes of some pieces' chunks. `old` has those of each stored chunk that is only partly written."""
    whole, corners, others = _whole_chunks(values, pieces, numbers)
    if not others:
        return codec.encode(np.asarray(sliding_window_view(values, codec.shape)[corners], codec.dtype, order="C"))
    chunks = np.empty((len(numbers), *codec.shape), codec.dtype)
    if corners:
        chunks[whole] = sliding_window_view(values, codec.shape)[corners]
    decoded = iter(codec.decode([data for row in others if (data := old[row]) is not None]))
    for row in others:
        number, piece = numbers[row], piece_of(values, pieces, numbers[row])
        if old[row] is not None:
            chunks[row, ...] = next(decoded)
        elif piece.shape != codec.shape or not pieces.complete[number]:
            chunks[row, ...] = codec.fill_value
        chunks[row, ...][(*pieces.inner[number], ...)] = piece
    return codec.encode(chunks)


def _whole_chunks(
    values: Values, pieces: Pieces, numbers: Sequence[int]
) -> tuple[Mask | None, tuple[Ints, ...], Sequence[int]]:
    """Return which pieces are whole chunks, where those begin, and the others. NumPy copies the former in one call."""
    if pieces.corners is None or len(numbers) < _FEW_CHUNKS or not values.ndim or values.dtype.hasobject:
        return None, (), range(len(numbers))
    corners = pieces.corners[:, numbers]
    whole = (corners >= 0).all(axis=0)
    return whole, tuple(corners[:, whole]) if whole.any() else (), np.flatnonzero(~whole).tolist()


def piece_of(values: Values, pieces: Pieces, number: int) -> Values:
    """Return one piece of the values, shaped to go into its chunk. A scalar goes into every piece."""
    if not values.ndim:
        return values
    piece = values[(*pieces.outer[number], ...)]
    return np.expand_dims(piece, pieces.dropped_axes) if pieces.dropped_axes else piece
