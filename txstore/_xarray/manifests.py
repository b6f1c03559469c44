"""VirtualiZarr's chunk manifests as columns. Every use of its private attributes is in this file.

Its public interface hands out one chunk at a time, which is too slow for millions.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txstore._errors import TxstoreError
from txstore._upstream import manifest_columns, manifest_inlined, manifest_paths

_BATCH_ROWS = 1 << 20
_MISSING = ""
_INLINED = "__inlined__"


@dataclass(frozen=True)
class Cells:
    """Some cells of a manifest, by their C-order position. A cell that refers to no file has length 0."""

    positions: NDArray[np.int64]
    paths: pa.DictionaryArray
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]


def is_manifest_array(data: object) -> bool:
    # Nobody can hold one without having imported VirtualiZarr.
    manifests = sys.modules.get("virtualizarr.manifests")
    return manifests is not None and isinstance(data, manifests.ManifestArray)


def is_empty(manifest: Any) -> bool:
    return not inline_chunks(manifest) and bool((manifest_paths(manifest) == _MISSING).all())


def has_several_files(manifest: Any) -> bool:
    paths = manifest_paths(manifest).reshape(-1)
    if len({*paths[:1].tolist(), *paths[-1:].tolist()} - {_MISSING, _INLINED}) > 1:  # the usual case, found at once
        return True
    paths = paths[(paths != _MISSING) & (paths != _INLINED)]
    return bool((paths != paths[:1]).any())


def files_of(name: str, manifest: Any, batch_rows: int | None = None) -> Iterator[tuple[str, int]]:
    """Each file that a manifest refers to, once, with the offset of one of its chunks."""
    seen: set[str] = set()
    for cells in manifest_cells(name, manifest, batch_rows):
        present = np.flatnonzero(cells.lengths)
        _, firsts = np.unique(cells.paths.indices.to_numpy()[present], return_index=True)
        rows = present[np.sort(firsts)]
        for path, offset in zip(cells.paths.take(rows).to_pylist(), cells.offsets[rows].tolist(), strict=True):
            if path not in seen:
                seen.add(path)
                yield path, offset


def inline_chunks(manifest: Any) -> dict[int, bytes]:
    """The chunks that a manifest holds itself, by their C-order position. VirtualiZarr 2.5 has none."""
    inlined = manifest_inlined(manifest)
    grid = manifest.shape_chunk_grid
    return {int(np.ravel_multi_index(index, grid)) if index else 0: data for index, data in inlined.items()}


def manifest_cells(name: str, manifest: Any, batch_rows: int | None = None) -> Iterator[Cells]:
    """Every cell of the manifest, in order."""
    paths, offsets, lengths = (column.reshape(-1) for column in manifest_columns(manifest))
    # These take priority over the paths, because `rename_paths` renames the marker as well.
    is_inline = np.zeros(len(paths), bool)
    is_inline[list(inline_chunks(manifest))] = True
    batch_rows = batch_rows or _BATCH_ROWS
    for start in range(0, len(paths), batch_rows):
        batch = slice(start, start + batch_rows)
        encoded = _dictionary_encode(paths[batch])
        if (_has_path(encoded, _INLINED) & ~is_inline[batch]).any():
            raise TxstoreError(
                f"The manifest of {name!r} marks a chunk as inlined but lacks its bytes. "
                "Open the source again, with this variable in loadable_variables."
            )
        # The offset and length of a missing chunk are uninitialised memory.
        unused = _has_path(encoded, _MISSING) | is_inline[batch]
        yield Cells(
            np.arange(start, start + len(encoded)),
            encoded,
            np.where(unused, 0, offsets[batch].astype(np.int64)),
            np.where(unused, 0, lengths[batch].astype(np.int64)),
        )


def _dictionary_encode(paths: NDArray[Any]) -> pa.DictionaryArray:
    # Neighbours mostly share a file. Comparing them is twenty times cheaper than converting each to a Python string.
    starts_run = np.ones(len(paths), bool)
    starts_run[1:] = paths[1:] != paths[:-1]
    runs = pa.array(paths[starts_run].astype(object), pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(runs.indices.to_numpy()[np.cumsum(starts_run) - 1], runs.dictionary)


def _has_path(paths: pa.DictionaryArray, path: str) -> NDArray[np.bool_]:
    return np.asarray(paths.indices.to_numpy() == pc.index(paths.dictionary, path).as_py())
