"""The stored arrays that a table adds chunks to without describing them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from txstore._format.keys import Coords, ancestors
from txstore._format.rows import Ints
from txstore._formats.keyed.nodes import InputNodes, arrays_of
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._ingest.destination import Destination
from txstore._ingest.nodes import in_the_way
from txstore._model.arrow import coordinates_of
from txstore._model.chunk_refs import chunk_numbers
from txstore._model.metadata import Metadata


def existing_arrays(destination: Destination, nodes: InputNodes) -> dict[str, Metadata]:
    """Return the arrays in the destination that the input does not describe. A table may add chunks to them."""
    found = {}
    arrays = set(arrays_of(nodes))
    groups = {above for path in nodes for above in ancestors(path)}
    for info in destination.session.nodes(destination.group):
        path = info.path.removeprefix(destination.group).strip("/")
        # An array that the input brings replaces what is below it, and any node of the input's an array above it.
        if arrays.intersection(ancestors(path)) or path in groups:
            continue
        metadata = Metadata(info.kind, info.zarr_format, info.metadata, info.attributes)
        if path not in nodes and metadata.layout is not None and metadata.grid_shape is not None:
            found[path] = metadata
    return found


class StoredChunks:
    """The chunks that some stored arrays had before an import. It must not replace them unless it may overwrite."""

    def __init__(self, destination: Destination, arrays: InputNodes) -> None:
        self._destination, self._arrays = destination, {} if destination.overwrite else arrays
        self._numbers: dict[str, Ints] = {}

    def spared_by(self, batches: Iterable[Chunks | Keyed]) -> Iterator[Chunks | Keyed]:
        """Pass batches on, and refuse any that would replace one of those chunks."""
        for batch in batches:
            if isinstance(batch, Chunks) and batch.array in self._arrays:
                coords, counts = batch.refs.coords[batch.refs.is_chunk], self._arrays[batch.array].chunk_counts
                path = self._destination.path(batch.array)
                if (is_taken := np.isin(chunk_numbers(coords, counts), self._numbers_in(path, counts))).any():
                    raise in_the_way(f"The array {path!r} already has the chunk {tuple(coords[is_taken][0].tolist())}")
            yield batch

    def _numbers_in(self, path: str, counts: Coords) -> Ints:
        if path not in self._numbers:
            stored = (coordinates_of(batch, len(counts)) for batch in self._destination.session.references(path))
            self._numbers[path] = np.concatenate([np.empty(0, np.int64), *(chunk_numbers(c, counts) for c in stored)])
        return self._numbers[path]
