"""Turns the chunks of a selection, as Zarr hands them to a pipeline, into a planned read or write."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.pieces import FEW_PIECES, Pieces
from txstore._arrays.planned import PlannedArray
from txstore._arrays.shards import Shards
from txstore._runtime import about_to_block


class BatchPlanner:
    """Plans for one array. It keeps the codecs of the last batch, as setting those up costs more than a small read."""

    def __init__(self, codecs: Iterable[Any]) -> None:
        self._codecs = codecs
        self._last: tuple[ChunkCodec, Shards | None] | None = None

    def plan(self, batch: Sequence[Any], drop_axes: tuple[int, ...]) -> tuple[PlannedArray, Pieces] | None:
        """Return the array and its pieces, or None if the chunks differ in shape, or are of no array in the session."""
        if len(batch) > FEW_PIECES:
            about_to_block()
        places, specs, inner, outer, complete = zip(*batch, strict=True)
        stored = places[0].store._chunks_around(places[0].path)
        axes = stored and stored.parse([place.path for place in places])
        if axes is None or len({spec.shape for spec in specs}) > 1:
            return None
        last = self._last
        if last is None or not last[0].is_for(specs[0]):
            codec = ChunkCodec(self._codecs, specs[0])
            last = self._last = codec, Shards.of(codec, as_zarr_does=True)
        selectors = [selector if isinstance(selector, tuple) else (selector,) for selector in outer]
        return PlannedArray(stored, *last), Pieces(axes, inner, selectors, np.array(complete, bool), drop_axes)
