"""Storing batches of chunks as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from txstore._ingest.incoming import Batch, Encoded, IncomingChunks, References
from txstore._model.arrow import strings, to_arrow, to_numpy

if TYPE_CHECKING:
    from txstore._api.session import Session

_JOINED_ROWS = 1 << 16


def place(
    session: Session, batches: Iterable[tuple[IncomingChunks, Batch]], path_of: Callable[[IncomingChunks], str]
) -> None:
    """The references of many small files wait, to go in as one batch."""
    waiting: dict[str, dict[IncomingChunks, References]] = {}
    waiting_rows = 0

    def flush() -> None:
        nonlocal waiting_rows
        for path, parts in waiting.items():
            session.set_virtual_refs(path, **_joined(list(parts.values()))._asdict())
        waiting.clear()
        waiting_rows = 0

    for array, batch in batches:
        path = path_of(array)
        if array in waiting.get(path, ()):  # where an input gives a chunk twice, the later one holds
            flush()
        if isinstance(batch, Encoded):
            session.set_chunks(path, coords=batch.coords, values=batch.values)
            continue
        waiting.setdefault(path, {})[array] = batch
        waiting_rows += len(batch.coords)
        if waiting_rows >= _JOINED_ROWS:
            flush()
    flush()


def _joined(parts: list[References]) -> References:
    if len(parts) == 1:
        return parts[0]
    urls: list[str] = []
    numbers = []
    for part in parts:
        numbers.append(to_numpy(part.urls.indices) + len(urls))
        urls += part.urls.dictionary.to_pylist()
    return References(
        np.concatenate([part.coords for part in parts]),
        pa.DictionaryArray.from_arrays(to_arrow(np.concatenate(numbers)), strings(urls)),
        np.concatenate([part.offsets for part in parts]),
        np.concatenate([part.lengths for part in parts]),
    )
