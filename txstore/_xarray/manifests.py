"""VirtualiZarr's chunk manifests as ChunkRefs.

Its public interface hands out one chunk at a time, which is too slow for millions. So this reads its columns.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.arrow import to_numpy
from txstore._model.chunk_refs import ChunkRefs, chunk_coords
from txstore._storage.local import file_path
from txstore._storage.urls import Url
from txstore._upstream import manifest_columns, manifest_inlined, manifest_paths

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_FILE = "file://"
_BATCH_ROWS = 1 << 20
_MISSING = ""
_INLINED = "__inlined__"


def is_manifest_array(data: object) -> bool:
    # Nobody can hold one without having imported VirtualiZarr.
    manifests = sys.modules.get("virtualizarr.manifests")
    return manifests is not None and isinstance(data, manifests.ManifestArray)


def is_empty(manifest: Any) -> bool:
    return not manifest_inlined(manifest) and bool((manifest_paths(manifest) == _MISSING).all())


def has_several_files(manifest: Any) -> bool:
    paths = manifest_paths(manifest).reshape(-1)
    if len({*paths[:1].tolist(), *paths[-1:].tolist()} - {_MISSING, _INLINED}) > 1:  # the usual case, found at once
        return True
    paths = paths[(paths != _MISSING) & (paths != _INLINED)]
    return bool((paths != paths[:1]).any())


def files_of(name: str, manifest: Any, batch_rows: int | None = None) -> Iterator[tuple[str, int]]:
    """Yield each file that a manifest refers to, once, with the offset of one of its chunks."""
    seen: set[str] = set()
    for refs in manifest_refs(name, manifest, 0, batch_rows):  # no coordinates are needed
        offsets = refs.offsets_by_url()
        yield from ((url, offset) for url, offset in offsets.items() if url not in seen)
        seen.update(offsets)


def manifest_refs(name: str, manifest: Any, rank: int, batch_rows: int | None = None) -> Iterator[ChunkRefs]:
    """Yield a manifest's references in order, and then the chunks that it holds itself. The URLs are its own."""
    counts = manifest.shape_chunk_grid if rank else ()  # a scalar's manifest has the grid () or (1,)
    paths, offsets, lengths = (column.reshape(-1) for column in manifest_columns(manifest))
    inline = {
        int(np.ravel_multi_index(index, manifest.shape_chunk_grid)) if index else 0: data
        for index, data in manifest_inlined(manifest).items()
    }
    # These take priority over the paths, because `rename_paths` renames the marker as well.
    is_inline = np.zeros(len(paths), bool)
    is_inline[list(inline)] = True
    batch_rows = batch_rows or _BATCH_ROWS
    for start in range(0, len(paths), batch_rows):
        batch = slice(start, start + batch_rows)
        urls, files = _distinct(paths[batch])
        if (_have(urls, files, _INLINED) & ~is_inline[batch]).any():
            raise TxstoreError(
                f"The manifest of {name!r} marks a chunk as inlined but lacks its bytes. "
                "Open the source again, with this variable in loadable_variables."
            )
        coords = chunk_coords(np.arange(start, start + len(files)), counts)
        ranges = (np.asarray(column[batch], np.uint64).view(np.int64) for column in (offsets, lengths))
        # The offset and length of a missing chunk are uninitialised memory.
        yield ChunkRefs(coords, urls, files, *ranges).where(~_have(urls, files, _MISSING) & ~is_inline[batch])
    if inline:
        yield ChunkRefs.of_data(chunk_coords(np.array(list(inline)), counts), list(inline.values()))


def _distinct(paths: NDArray[Any]) -> tuple[list[str], Ints]:
    """Return the distinct paths, and each row's place among them."""
    # Neighbours mostly share a file. Comparing them is twenty times cheaper than converting each to a Python string.
    starts_run = np.ones(len(paths), bool)
    starts_run[1:] = paths[1:] != paths[:-1]
    starts = np.flatnonzero(starts_run)
    runs = pa.array(paths[starts].astype(object), pa.string()).dictionary_encode()
    return runs.dictionary.to_pylist(), np.repeat(to_numpy(runs.indices), np.diff(starts, append=len(paths)))


def _have(urls: list[str], files: Ints, url: str) -> Mask:
    return np.asarray(files == urls.index(url)) if url in urls else np.zeros(len(files), bool)


def literal_url(url: str, repository: Repository) -> str:
    """Return the URL that a manifest's path stands for.

    VirtualiZarr percent-encodes a bare path but keeps a file:// URL as it was given, so `%20` can mean either.
    """
    if url.startswith("file:/") and not url.startswith(_FILE):  # as the Zarr parser of release 2.5 spells it
        url = _FILE + url.removeprefix("file:")
    if not url.startswith(_FILE) or "%" not in url:
        return url
    path = Url(url).without_scheme
    decoded = _FILE + unquote(path)
    if quote(unquote(path)) != path or decoded == url:
        return url

    def exists(candidate: str) -> bool:
        return repository.allows(candidate) and os.path.exists(file_path(candidate))

    if not exists(url):
        return decoded
    if exists(decoded):
        raise TxstoreError(
            f"The manifest's path {url!r} could mean that file or {decoded!r}, and both exist. Rename one of them."
        )
    return url
