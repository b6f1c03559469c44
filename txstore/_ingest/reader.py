"""Gets chunks and values out of the Parts of a write."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from txstore._api.door import SessionDataset, delete_folder, scratch_copy, set_documents
from txstore._dataset.array import Array
from txstore._format.keys import join
from txstore._ingest.stored_gaps import has_every_chunk
from txstore._model.arrow import strings, to_arrow
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.part import Part, Variable
from txstore._model.route import Route
from txstore._model.values import Values

if TYPE_CHECKING:
    from txstore._api.session import Session

_JOINED_ROWS = 1 << 16

ChunkRoutes = Mapping[Variable, Sequence[Route]]
"""For each of some variables, routes from its grid of chunks to that of an array."""


class PartReader:
    """To be read as values, chunks are first *staged* in a scratch session. So the allow-list and credentials apply."""

    def __init__(self, session: Session, parts: Iterable[Part]) -> None:
        self._session = session
        self._part_of = {variable: part for part in parts for variable in part.variables.values()}
        self._staged_at: dict[Variable, str] = {}

    def place(self, routes: ChunkRoutes) -> None:
        """Store chunks as they are, each in the array that has its variable's path."""
        _store(self._session, self._routed(routes), lambda variable: variable.info.path)

    def stage(self, variables: Iterable[Variable]) -> None:
        """Get ready to read some variables. Some inputs must be gone through whole each time, so name many at once."""
        routes = {}
        for variable in variables:
            if variable.info.metadata is not None and variable not in self._staged_at:
                # The name is its own, to stand in errors.
                self._staged_at[variable] = join(f"(incoming {len(self._staged_at)})", variable.info.path)
                set_documents(self._scratch, self._staged_at[variable], variable.info.metadata.to_documents())
                routes[variable] = [Route.whole(variable.info.grid.counts)]
        if routes:
            _store(self._scratch, self._routed(routes), self._staged_at.__getitem__)

    def staged(self, variable: Variable) -> Array:
        self.stage([variable])
        return SessionDataset(self._scratch).open(replace(variable.info, path=self._staged_at[variable]))

    def has_every_chunk(self, variable: Variable) -> bool:
        if variable.refs is not None:
            return int(variable.refs.is_chunk.sum()) >= math.prod(variable.info.grid.counts)
        staged = self.staged(variable).info
        return has_every_chunk(SessionDataset(self._scratch), staged)

    def read(self, variable: Variable) -> Values:
        return self.staged(variable).read() if variable.has_chunks else np.asarray(variable.values)

    @cached_property
    def _scratch(self) -> Session:
        scratch = scratch_copy(self._session)
        if SessionDataset(scratch).node("").kind == "array":
            delete_folder(scratch, "")
        return scratch

    def _routed(self, routes: ChunkRoutes) -> Iterator[tuple[Variable, ChunkRefs]]:
        """Yield the chunks that the routes take, with the coordinates at which they put them."""
        wanted: dict[Part, dict[str, Variable]] = {}
        for variable in routes:
            wanted.setdefault(self._part_of[variable], {})[variable.info.path] = variable
        for part, variables in wanted.items():
            for path, refs in part.chunks(variables):
                for route in routes[variables[path]]:
                    is_taken, coords = route.follow(refs.coords)
                    if len(coords):
                        for ready in part.fetch(path, refs.where(is_taken).at(coords)):
                            yield variables[path], ready


def _store(session: Session, batches: Iterable[tuple[Variable, ChunkRefs]], path_of: Callable[[Variable], str]) -> None:
    """Store batches of chunks. The references of many small files wait, to go in together."""
    waiting: dict[str, dict[Variable, ChunkRefs]] = {}
    waiting_rows = 0

    def flush() -> None:
        nonlocal waiting_rows
        for path, by_variable in waiting.items():
            refs = ChunkRefs.of_references(list(by_variable.values()))
            urls = pa.DictionaryArray.from_arrays(to_arrow(refs.files), strings(refs.urls))
            session.set_virtual_refs(path, coords=refs.coords, urls=urls, offsets=refs.offsets, lengths=refs.lengths)
        waiting.clear()
        waiting_rows = 0

    for variable, refs in batches:
        path = path_of(variable)
        if variable in waiting.get(path, ()):  # where an input gives a chunk twice, the later one holds
            flush()
        if refs.has_data.any():
            with_data = refs.where(refs.has_data)
            session.set_chunks(path, coords=with_data.coords, values=with_data.data)
        if refs.is_reference.any():
            waiting.setdefault(path, {})[variable] = refs.where(refs.is_reference)
            waiting_rows += len(refs)
        if waiting_rows >= _JOINED_ROWS:
            flush()
    flush()
