"""Turns the chunks of a selection, as Zarr hands them to a pipeline, into a planned read or write."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from txstore._arrays.chunks import put_piece
from txstore._arrays.codecs import ChunkCodec, UndecodableError
from txstore._arrays.pieces import FEW_PIECES, Pieces, Selector
from txstore._arrays.planned import PlannedArray
from txstore._arrays.shards import Shards
from txstore._model.values import Values
from txstore._runtime import about_to_block
from txstore._upstream import ArraySpec


class BatchPlanner:
    """Plans for one array. It keeps the codecs of the last batch, as setting those up costs more than a small read."""

    def __init__(self, codecs: Iterable[Any]) -> None:
        self._codecs = codecs
        self._last: tuple[ChunkCodec, Shards | None] | None = None

    def read(self, batch: Sequence[Any], out: Values, drop_axes: tuple[int, ...]) -> list[bool] | None:
        """Copy a batch into the output, and return which of its chunks exist. Return None if it cannot be planned."""
        if len(batch) == 1 and self._read_by_key(batch[0], out, drop_axes):
            return [True]
        plan = self._plan(batch, drop_axes)
        return None if plan is None else plan[0].read_pieces(plan[1], out)

    def write(self, batch: Sequence[Any], values: Values, drop_axes: tuple[int, ...]) -> bool:
        """Store a batch, and say whether it could be planned. If not, nothing has changed."""
        if plan := self._plan(batch, drop_axes):
            plan[0].write_pieces(plan[1], values)
        return plan is not None

    def _read_by_key(self, piece: Any, out: Values, drop_axes: tuple[int, ...]) -> bool:
        """Read one small chunk by the key that Zarr has spelled, which is quicker than by its position.

        Return False for a chunk that is absent, damaged or of any other kind. A plan knows what to do about those.
        """
        place, spec, inner, outer, _ = piece
        codec, shards = self._codecs_for(spec)
        if shards or not codec.is_quick or (data := place.store._read(place.path)) is None:
            return False
        try:
            decoded = codec.decode([data])
        except UndecodableError:
            return False
        put_piece(out, decoded[0, ...], inner, _as_selector(outer), drop_axes)
        return True

    def _plan(self, batch: Sequence[Any], drop_axes: tuple[int, ...]) -> tuple[PlannedArray, Pieces] | None:
        """Return the array and its pieces, or None if the chunks differ in shape, or are of no array in the session."""
        if len(batch) > FEW_PIECES:
            about_to_block()
        places, specs, inner, outer, complete = zip(*batch, strict=True)
        stored = places[0].store._chunks_around(places[0].path)
        axes = stored and stored.parse([place.path for place in places])
        if axes is None or len({spec.shape for spec in specs}) > 1:
            return None
        pieces = Pieces(axes, inner, list(map(_as_selector, outer)), np.array(complete, bool), drop_axes)
        return PlannedArray(stored, *self._codecs_for(specs[0])), pieces

    def _codecs_for(self, spec: ArraySpec) -> tuple[ChunkCodec, Shards | None]:
        last = self._last
        if last is None or not last[0].is_for(spec):
            codec = ChunkCodec(self._codecs, spec)
            last = self._last = codec, Shards.of(codec, as_zarr_does=True)
        return last


def _as_selector(selection: Any) -> Selector:
    return selection if isinstance(selection, tuple) else (selection,)
