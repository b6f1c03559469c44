"""What a worker is asked for once a file has been scanned. Like the scan, this loads neither zarr nor Arrow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from txstore._arrays.compressors import BytesCodec, direct_step
from txstore._formats.files.kinds import OpenFile
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.codecs import v2_chain

Codecs = Sequence[Mapping[str, Any]]


def padded_chunks(refs: ChunkRefs, codecs: Codecs, chunk_bytes: int, opened: OpenFile) -> list[bytes]:
    """Return chunks that end early, encoded again at their full length."""
    padded = []
    for offset, length in zip(refs.offsets.tolist(), refs.lengths.tolist(), strict=True):
        data = decoded(opened.file.read(offset, length), codecs, chunk_bytes).ljust(chunk_bytes, b"\0")
        for step in _steps(codecs, chunk_bytes):
            [data] = step.encode([data])
        padded.append(bytes(data))
    return padded


def decoded(data: bytes, codecs: Codecs, chunk_bytes: int) -> bytes:
    """Decode a chunk as readers will."""
    for step in reversed(_steps(codecs, chunk_bytes)):
        [data] = step.decode([data])
    return bytes(data)


def _steps(codecs: Codecs, chunk_bytes: int) -> list[BytesCodec]:
    return [step for codec in v2_chain({"filters": codecs}) if (step := direct_step(codec, chunk_bytes))]
