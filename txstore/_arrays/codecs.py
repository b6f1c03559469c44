"""Between the bytes of chunks and their values, many at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numcodecs.compat import ensure_bytes
from numpy.typing import NDArray

from txstore._arrays.compressors import BytesCodec, OverlongError, as_rows, direct_step
from txstore._errors import CorruptionError, TxstoreError
from txstore._model.codecs import v2_chain, v3_chain
from txstore._model.values import Values
from txstore._quiet import without_zarrs_warnings
from txstore._runtime import about_to_block
from txstore._storage.base import Bytes
from txstore._upstream import ArraySpec, BatchedCodecPipeline, sync

LITTLE_BYTES = 512 << 10
"""So many bytes of values are decoded too soon to be worth another thread."""
_BATCH_BYTES = 1 << 20
_BATCH_CHUNKS = 256


class UndecodableError(CorruptionError):
    """Says why a chunk's bytes are not what its codecs make. `naming` turns that into a whole message."""


class _BadChunkError(CorruptionError, ValueError):
    """Zarr's codecs promise a ValueError for bytes that they refuse."""


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except UndecodableError as error:
        raise _BadChunkError(
            f"A chunk of /{path} cannot be decoded: {error}. It is damaged, or its source is not the file that was "
            "scanned. Write it again."
        ) from error


class ChunkCodec:
    """A chain of Zarr's codecs, for chunks of one shape. Zarr runs whatever is not usual, and judges bad bytes."""

    def __init__(self, codecs: Iterable[Any], spec: ArraySpec) -> None:
        self.codecs = tuple(codecs)
        self.spec = spec
        self.shape = spec.shape
        self.dtype: np.dtype[Any] = spec.dtype.to_native_dtype()
        self.fill_value = spec.dtype.default_scalar() if spec.fill_value is None else spec.fill_value
        self.chunk_bytes = math.prod(self.shape) * self.dtype.itemsize
        self.batch_size = max(1, min(_BATCH_CHUNKS, _BATCH_BYTES // max(self.chunk_bytes, 1)))
        """How many chunks make a task that is worth a thread, and small enough to stay in the processor's cache."""
        self._direct = _direct_chain(self.codecs, self) if self.dtype.kind in "biufcmMSU" else None
        self.is_quick = self._direct is not None and self.chunk_bytes <= LITTLE_BYTES
        """Whether a chunk may be decoded on Zarr's event loop. Not by Zarr's own codecs, which wait for that loop."""

    def is_for(self, spec: ArraySpec) -> bool:
        """Say whether this codec also suits another description of the same array's chunks."""
        own = self.spec
        return (own.shape, own.config, own.prototype) == (spec.shape, spec.config, spec.prototype)

    def decode(self, chunks: Sequence[Bytes]) -> Values:
        """Decode up to `batch_size` chunks. The result has one more axis than a chunk, and may be read-only."""
        try:
            return self._decode(chunks)
        except (TxstoreError, MemoryError, ImportError, Warning):  # none of which says that the bytes are bad
            raise
        except Exception as error:  # codecs raise all manner of exceptions
            raise UndecodableError(str(error).rstrip(".") or type(error).__name__) from error

    def encoded_fill(self) -> bytes | None:
        """Return a chunk that reads as an absent one does."""
        values = np.empty((1, *self.shape), self.dtype)
        values[...] = self.fill_value
        return self.encode(values)[0]

    def _decode(self, chunks: Sequence[Bytes]) -> Values:
        if self._direct is not None and chunks:
            try:
                return self._direct.decode(chunks)
            except OverlongError:
                raise
            except Exception:  # such as several zstd frames, or damage in a source
                pass
        values = np.empty((len(chunks), *self.shape), self.dtype)
        if chunks:
            about_to_block()  # Zarr's codecs run on its event loop
        buffers = [(self.spec.prototype.buffer.from_bytes(bytes(data)), self.spec) for data in chunks]
        for number, decoded in enumerate(sync(self._pipeline.decode_batch(buffers)) if buffers else ()):
            values[number, ...] = self.fill_value if decoded is None else decoded.as_numpy_array()
        return values

    def encode(self, chunks: Values) -> list[bytes | None]:
        """Encode an array with one more axis than a chunk. None stands for a chunk that need not be stored."""
        kept = np.ones(len(chunks), bool) if self.spec.config.write_empty_chunks else ~self._are_empty(chunks)
        if not kept.any():
            return [None] * len(chunks)
        wanted = chunks if kept.all() else chunks[kept]
        encoded = iter(self._encode_with_zarr(wanted) if self._direct is None else self._direct.encode(wanted))
        return [next(encoded) if is_kept else None for is_kept in kept.tolist()]

    def _are_empty(self, chunks: Values) -> NDArray[np.bool_]:
        """Say which chunks hold only the fill value, bit for bit: -0.0 is not 0.0. But all NaNs are alike."""
        fill = np.empty(1, self.dtype)
        fill[0] = self.fill_value
        elements = chunks.reshape(len(chunks), -1)
        if self.dtype.kind == "f" and np.isnan(fill[0]):
            elements, fill = np.isnan(elements), np.ones(1, bool)
        elif self.dtype.kind not in "OT":
            size = self.dtype.itemsize
            bits = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
            elements, fill = elements.view(bits), fill.view(bits)
        empty = np.asarray(elements[:, 0] == fill)
        for number in np.flatnonzero(empty).tolist():
            empty[number] = (elements[number] == fill).all()
        return empty

    def _encode_with_zarr(self, chunks: Values) -> list[bytes | None]:
        if order := getattr(self.codecs[0], "order", None):
            # Zarr 3.1 writes text in the order of memory, which after a transpose is not that of the array.
            axes = (0, *(axis + 1 for axis in order))
            chunks = np.ascontiguousarray(chunks.transpose(axes)).transpose(np.argsort(axes))
        as_buffer = self.spec.prototype.nd_buffer.from_numpy_array
        arrays = [(as_buffer(chunks[number, ...]), self.spec) for number in range(len(chunks))]
        return [None if data is None else data.to_bytes() for data in sync(self._pipeline.encode_batch(arrays))]

    @cached_property
    def _pipeline(self) -> BatchedCodecPipeline:
        with without_zarrs_warnings():  # it gave them when the array was opened
            return BatchedCodecPipeline.from_codecs(self.codecs)


class _Direct:
    """An order of axes, a byte order, and then steps from bytes to bytes."""

    def __init__(
        self, shape: Sequence[int], order: Sequence[int], dtype: np.dtype[Any], steps: Sequence[BytesCodec]
    ) -> None:
        self._order = (0, *(axis + 1 for axis in order))
        self._inverse = tuple(np.argsort(self._order).tolist())
        self._stored_shape = tuple(shape[axis] for axis in order)
        self._dtype = dtype
        self._steps = steps

    def decode(self, batch: Sequence[Any]) -> Values:
        for step in reversed(self._steps):
            batch = step.decode(batch)
        return as_rows(batch).view(self._dtype).reshape(len(batch), *self._stored_shape).transpose(self._inverse)

    def encode(self, chunks: Values) -> list[bytes]:
        # The rows keep their type, from which Blosc takes the size of an element.
        rows = np.ascontiguousarray(chunks.transpose(self._order), self._dtype).reshape(len(chunks), -1)
        if self._dtype.kind not in "biufc":  # Python's buffers do not know these
            rows = rows.view("u8" if self._dtype.kind in "mM" else "u1")
        batch: Sequence[Any] = list(rows)
        for step in self._steps:
            batch = step.encode(batch)
        return [data if type(data) is bytes else bytes(ensure_bytes(data)) for data in batch]


def _direct_chain(codecs: Sequence[Any], chunk: ChunkCodec) -> _Direct | None:
    """Return the steps that run a chain without Zarr, or None if some codec is not a usual one."""
    order, dtype = list(range(len(chunk.shape))), chunk.dtype
    if not all(map(_is_standard, codecs)):
        return None
    if hasattr(codecs[0], "compressor"):  # Zarr v2's filters and compressor, as one codec
        listed = [*(codecs[0].filters or ()), codecs[0].compressor]
        if not all(_is_standard(codec) for codec in listed if codec is not None):
            return None
        chain = v2_chain({"filters": [codec.get_config() for codec in listed if codec]})
        order = order[::-1] if chunk.spec.order == "F" else order
    else:
        chain = v3_chain([codec.to_dict() for codec in codecs])
        if chain[0].name == "transpose":
            order = list(chain.pop(0).settings["order"])
        serializer = chain.pop(0)
        if serializer.name != "bytes":
            return None
        dtype = dtype.newbyteorder(serializer.settings.get("endian") or "|")
    steps = [direct_step(codec, chunk.chunk_bytes) for codec in chain]
    return None if None in steps else _Direct(chunk.shape, order, dtype, [step for step in steps if step])


def _is_standard(codec: object) -> bool:
    """Say whether a codec does what its name says. A user may have registered a class of their own under that name."""
    return type(codec).__module__.partition(".")[0] in ("zarr", "numcodecs", "txstore")
