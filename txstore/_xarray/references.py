"""The chunks of a ManifestArray, as batches."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._ingest.incoming import Batch, Encoded, References
from txstore._model.array_info import ArrayInfo
from txstore._model.route import Route
from txstore._storage.local import file_path
from txstore._storage.urls import Url
from txstore._xarray.manifests import inline_chunks, manifest_cells

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_FILE = "file://"


def manifest_batches(array: ArrayInfo, manifest: Any, route: Route, repository: Repository) -> Iterator[Batch]:
    grid = manifest.shape_chunk_grid if array.shape else ()  # a scalar's manifest has the grid () or (1,)
    for cells in manifest_cells(array.path, manifest):
        present = cells.lengths != 0
        kept, coords = route.follow(_coords(cells.positions[present], grid))
        present[present] = kept
        if len(coords):
            urls = _literal_urls(cells.paths.filter(present), repository)
            yield References(coords, urls, cells.offsets[present], cells.lengths[present])
    if inline := inline_chunks(manifest):
        kept, coords = route.follow(_coords(np.array(list(inline)), grid))
        yield Encoded(coords, [data for data, is_kept in zip(inline.values(), kept, strict=True) if is_kept])


def _coords(positions: Ints, grid: tuple[int, ...]) -> Ints:
    coords = np.empty((len(positions), len(grid)), np.int64)
    for axis, count in enumerate(grid):
        coords[:, axis] = positions // math.prod(grid[axis + 1 :]) % count
    return coords


def _literal_urls(paths: pa.DictionaryArray, repository: Repository) -> pa.DictionaryArray:
    names = paths.dictionary
    escaped = pc.and_(pc.starts_with(names, _FILE), pc.match_substring(names, "%"))
    if not escaped.true_count:
        return paths
    literal = pa.array([literal_url(url, repository) for url in names.filter(escaped).to_pylist()], pa.string())
    return pa.DictionaryArray.from_arrays(paths.indices, pc.replace_with_mask(names, escaped, literal))


def literal_url(url: str, repository: Repository) -> str:
    """VirtualiZarr percent-encodes a bare path but keeps a file:// URL as it was given, so `%20` can mean either."""
    path = Url(url).without_scheme
    decoded = _FILE + unquote(path)
    if not url.startswith(_FILE) or quote(unquote(path)) != path or decoded == url:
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
