"""Reading the arrays that come in."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np

from txstore._api.door import SessionDataset, delete_folder, scratch_copy, set_documents
from txstore._api.session import Session
from txstore._dataset.array import Array
from txstore._format.keys import join
from txstore._ingest.incoming import Incoming, IncomingArray, IncomingChunks, IncomingValues
from txstore._ingest.placement import place
from txstore._model.array_info import ArrayInfo
from txstore._model.route import Route
from txstore._model.values import Values


class IncomingReader:
    """Reads incoming arrays. Chunks go into a scratch session first, so that the allow-list and credentials apply."""

    def __init__(self, session: Session, incoming: Incoming) -> None:
        self._session, self._incoming = session, incoming
        self._paths: dict[IncomingChunks, str] = {}

    @cached_property
    def _scratch(self) -> Session:
        scratch = scratch_copy(self._session)
        if SessionDataset(scratch).node("").kind == "array":
            delete_folder(scratch, "")
        return scratch

    def prepare(self, arrays: Collection[IncomingArray]) -> None:
        """Some inputs must be gone through whole for each request, so ask for many arrays at once."""
        routes = {}
        for array in arrays:
            if isinstance(array, IncomingChunks) and array not in self._paths:
                # The name is its own, to stand in errors.
                self._paths[array] = join(f"(incoming {len(self._paths)})", array.info.path)
                set_documents(self._scratch, self._paths[array], array.metadata_documents())
                routes[array] = Route.whole(array.info.metadata.grid_shape or ())  # type: ignore[union-attr]
        if routes:
            place(self._scratch, self._incoming.batches(routes), self._paths.__getitem__)

    def staged(self, array: IncomingChunks) -> Array:
        self.prepare([array])
        assert array.info.metadata is not None
        return SessionDataset(self._scratch).open(ArrayInfo.of(self._paths[array], array.info.metadata))

    def read(self, array: IncomingArray) -> Values:
        return np.asarray(array.data) if isinstance(array, IncomingValues) else self.staged(array).read()
