"""Writes the chunks of a ManifestArray into a session, as references."""

from __future__ import annotations

import json
import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from zarr.buffer import default_buffer_prototype

from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._interop.metadata.placement import Placement
from txstore._interop.xarray.manifests import inline_chunks, manifest_cells
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.repository import Repository
    from txstore._api.session import Session

_FILE = "file://"


@dataclass(frozen=True)
class ReferenceWrite:
    """One manifest and where it goes. A `new` array replaces whatever is at its path."""

    path: str
    manifest: Any
    placement: Placement
    new: bool

    def apply(self, session: Session) -> None:
        if self.new:
            session.store.delete_dir_sync(self.path)
        self._set_metadata(session)
        for cells in manifest_cells(self.path, self.manifest):
            # In an existing array, a row of length 0 deletes the chunk that was there.
            kept = cells.lengths != 0 if self.new else np.ones(len(cells.lengths), bool)
            if kept.any():
                session.set_virtual_refs(
                    self.path,
                    coords=self._coords(cells.positions[kept]),
                    urls=_literal_urls(cells.paths.filter(kept), session.repository),
                    offsets=cells.offsets[kept],
                    lengths=cells.lengths[kept],
                )
        if inline := inline_chunks(self.manifest):
            session.set_chunks(self.path, coords=self._coords(np.array(list(inline))), values=list(inline.values()))

    def _set_metadata(self, session: Session) -> None:
        key = join(self.path, "zarr.json")
        stored = session.store.get_sync(key)
        if stored is None or json.loads(stored.to_bytes())["shape"] != self.placement.metadata["shape"]:
            document = json.dumps(self.placement.metadata, indent=2).encode()
            session.store.set_sync(key, default_buffer_prototype().buffer.from_bytes(document))

    def _coords(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        offset = self.placement.chunk_offset
        if not offset:  # a scalar, whose manifest has the grid () or (1,)
            return np.zeros((len(positions), 0), np.int64)
        grid = self.manifest.shape_chunk_grid
        coords = np.empty((len(positions), len(offset)), np.int64)
        for axis, first in enumerate(offset):
            coords[:, axis] = positions // math.prod(grid[axis + 1 :]) % grid[axis] + first
        return coords


def _literal_urls(paths: pa.DictionaryArray, repository: Repository) -> pa.DictionaryArray:
    names = paths.dictionary
    escaped = pc.and_(pc.starts_with(names, _FILE), pc.match_substring(names, "%"))
    if not escaped.true_count:
        return paths
    literal = pa.array([_literal_url(url, repository) for url in names.filter(escaped).to_pylist()], pa.string())
    return pa.DictionaryArray.from_arrays(paths.indices, pc.replace_with_mask(names, escaped, literal))


def _literal_url(url: str, repository: Repository) -> str:
    """VirtualiZarr percent-encodes a bare path but keeps a file:// URL as it was given, so `%20` can mean either."""
    path = Url(url).without_scheme
    decoded = _FILE + unquote(path)
    if quote(unquote(path)) != path:
        return url

    def exists(candidate: str) -> bool:
        return repository.allows(candidate) and os.path.exists(Url(candidate).file_path)

    if not exists(url):
        return decoded
    if exists(decoded):
        raise TxstoreError(
            f"The manifest's path {url!r} could mean that file or {decoded!r}, and both exist. Rename one of them."
        )
    return url
