"""Planned reads and writes for plain Zarr code.

Zarr imports this module in every program, whether or not that uses txstore. So importing it must be quick, and must
not fail even if Zarr has renamed the private class that the pipeline builds on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from zarr.registry import register_pipeline

from txstore._runtime import in_thread
from txstore._upstream import UpstreamError

if TYPE_CHECKING:
    from txstore._arrays.pieces import Pieces
    from txstore._arrays.planned import PlannedArray


def _stand_in(problem: str) -> Any:
    """Return a base class whose pipelines cannot be made, so that only a program that chooses ours sees the problem."""

    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise UpstreamError(problem)

    return type("Unavailable", (), dict.fromkeys(["__new__", "from_codecs", "from_array_metadata_and_store"], refuse))


try:
    from txstore._upstream import BatchedCodecPipeline
except UpstreamError as error:
    BatchedCodecPipeline = _stand_in(str(error))  # type: ignore[misc]


class Pipeline(BatchedCodecPipeline):
    """A codec pipeline that reads and writes all the chunks of a selection together, if they are in txstore.

    Turn it on before opening arrays, with `zarr.config.set({"codec_pipeline.path": "txstore.Pipeline"})`.
    On other stores it is Zarr's default pipeline.
    """

    __module__ = "txstore"  # Zarr knows a pipeline by its module and name

    async def read(self, batch_info: Iterable[Any], out: Any, drop_axes: tuple[int, ...] = ()) -> Any:
        """Decode the chunks of a selection into `out`. Zarr calls this."""
        batch = list(batch_info)

        def read() -> list[bool] | None:
            plan = _plan(self, batch, drop_axes)
            return None if plan is None else list(plan[0].read_pieces(plan[1], out.as_ndarray_like()).tolist())

        present = await in_thread(read) if _is_ours(batch, out) else None
        if present is None:
            return await super().read(batch, out, drop_axes)
        results = {"status": "missing"}, {"status": "present"}
        return tuple(results[exists] for exists in present)

    async def write(self, batch_info: Iterable[Any], value: Any, drop_axes: tuple[int, ...] = ()) -> None:
        """Encode `value` into the chunks of a selection, and store them. Zarr calls this."""
        batch = list(batch_info)

        def write() -> bool:
            if plan := _plan(self, batch, drop_axes):
                plan[0].write_pieces(plan[1], value.as_ndarray_like())
            return plan is not None

        if _is_ours(batch, value):
            batch[0][0].store._note_async_write()
            if await in_thread(write):
                return
        await super().write(batch, value, drop_axes)


def _is_ours(batch: Sequence[Any], buffer: Any) -> bool:
    """Say whether the chunks are in a txstore store, and the values in main memory."""
    store = getattr(batch[0][0], "store", None) if batch else None
    return hasattr(type(store), "_chunks_around") and isinstance(buffer.as_ndarray_like(), np.ndarray)


def _plan(pipeline: Pipeline, batch: Sequence[Any], drop_axes: tuple[int, ...]) -> tuple[PlannedArray, Pieces] | None:
    """Plan a batch of zarr's. Return None if its chunks differ in shape, or are of no array that the session has."""
    from txstore._arrays.codecs import ChunkCodec
    from txstore._arrays.pieces import Pieces
    from txstore._arrays.planned import PlannedArray

    places, specs, inner, outer, complete = zip(*batch, strict=True)
    stored = places[0].store._chunks_around(places[0].path)
    axes = stored and stored.parse([place.path for place in places])
    if axes is None or any(spec.shape != specs[0].shape for spec in specs):
        return None
    outer = tuple(selector if isinstance(selector, tuple) else (selector,) for selector in outer)
    pieces = Pieces(axes, inner, outer, np.array(complete, bool), drop_axes)
    return PlannedArray(stored, ChunkCodec(pipeline, specs[0])), pieces


register_pipeline(Pipeline)
