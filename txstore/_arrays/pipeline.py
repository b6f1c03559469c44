"""Planned reads and writes for plain Zarr code.

Zarr picks a codec pipeline from its configuration alone, so ours is named there once a program has a txstore store. It
then stands aside for every other store, whose arrays get the very pipeline that they would have had.

Zarr imports this module in every program, whether or not that uses txstore. So importing it must be quick.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.abc.codec import CodecPipeline
from zarr.registry import register_pipeline

from txstore._runtime import in_thread, read_soonest

if TYPE_CHECKING:
    from txstore._arrays.batch_planner import BatchPlanner

_SETTING = "codec_pipeline.path"
_MISSING, _PRESENT = {"status": "missing"}, {"status": "present"}


def make_the_default() -> None:
    """Name our pipeline in Zarr's configuration, unless the user has chosen one."""
    # A user may choose Zarr's own by name. That is an equal string, but not the one that Zarr put there.
    if zarr.config.get(_SETTING, None) is _name_of_zarrs_default():
        zarr.config.set({_SETTING: "txstore.Pipeline"})


def _name_of_zarrs_default() -> str:
    name: str = zarr.config.defaults[0]["codec_pipeline"]["path"]
    return name


@cache
def _zarrs_default() -> Any:
    return pkgutil.resolve_name(_name_of_zarrs_default())


class Pipeline(CodecPipeline):
    """The codec pipeline of arrays in a txstore store. It reads and writes all the chunks of a selection together.

    It is used unless Zarr's configuration names another. Arrays in other stores get Zarr's default pipeline.
    """

    __module__ = "txstore"  # Zarr knows a pipeline by its module and name

    def __init__(self, usual: Any) -> None:
        """Wrap the pipeline that Zarr would have used, which does whatever cannot be planned."""
        self._usual = usual

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self._usual,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and bool(self._usual == other._usual)

    def __hash__(self) -> int:
        return hash(self._usual)

    def __getattr__(self, name: str) -> Any:
        """Show what Zarr's own pipeline does, such as `array_bytes_codec`, for tools that look at an array's codecs."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._usual, name)

    def __iter__(self) -> Iterator[Any]:
        yield from self._usual

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Any) -> Any:
        """Return the pipeline for an array. Zarr calls this."""
        if not _is_ours(store):
            return _zarrs_default().from_array_metadata_and_store(array_metadata=array_metadata, store=store)
        from txstore._upstream import create_codec_pipeline

        return cls(create_codec_pipeline(array_metadata))

    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        """Return Zarr's default pipeline, since there is no store to plan for. Zarr calls this."""
        return _zarrs_default().from_codecs(codecs, **options)

    async def read(self, batch_info: Iterable[Any], out: Any, drop_axes: tuple[int, ...] = ()) -> Any:
        """Decode the chunks of a selection into `out`. Zarr calls this."""
        batch, values = list(batch_info), out.as_ndarray_like()
        if _can_be_planned(batch, values):
            present = await read_soonest(self._planner.read, batch, values, drop_axes)
            if present is not None:
                return tuple([_PRESENT if exists else _MISSING for exists in present])
        return await self._usual.read(batch, out, drop_axes)

    async def write(self, batch_info: Iterable[Any], value: Any, drop_axes: tuple[int, ...] = ()) -> None:
        """Encode `value` into the chunks of a selection, and store them. Zarr calls this."""
        batch, values = list(batch_info), value.as_ndarray_like()
        if _can_be_planned(batch, values):
            batch[0][0].store._note_async_write()
            if await in_thread(self._planner.write, batch, values, drop_axes):
                return
        await self._usual.write(batch, value, drop_axes)

    @cached_property
    def _planner(self) -> BatchPlanner:
        from txstore._arrays.batch_planner import BatchPlanner

        return BatchPlanner(self._usual)

    # The rest of Zarr's interface

    @property
    def supports_partial_decode(self) -> bool:
        """Whether part of a chunk can be read without the rest."""
        return bool(self._usual.supports_partial_decode)

    @property
    def supports_partial_encode(self) -> bool:
        """Whether part of a chunk can be written without encoding the rest."""
        return bool(self._usual.supports_partial_encode)

    def evolve_from_array_spec(self, array_spec: Any) -> Pipeline:
        """Return the pipeline with the settings that follow from an array filled in."""
        return Pipeline(self._usual.evolve_from_array_spec(array_spec))

    def validate(self, **array: Any) -> None:
        """Raise unless the codecs suit an array."""
        self._usual.validate(**array)

    def compute_encoded_size(self, byte_length: int, array_spec: Any) -> int:
        """Return the length that so many bytes have once they are encoded."""
        return int(self._usual.compute_encoded_size(byte_length, array_spec))

    async def decode(self, chunk_bytes_and_specs: Iterable[Any]) -> Any:
        """Decode chunks that have been fetched."""
        return await self._usual.decode(chunk_bytes_and_specs)

    async def encode(self, chunk_arrays_and_specs: Iterable[Any]) -> Any:
        """Encode chunks, without storing them."""
        return await self._usual.encode(chunk_arrays_and_specs)


def _is_ours(store: Any) -> bool:
    return hasattr(type(store), "_chunks_around")


def _can_be_planned(batch: Sequence[Any], values: Any) -> bool:
    """Say whether the chunks are in a txstore store, and the values in main memory."""
    store = getattr(batch[0][0], "store", None) if batch else None
    return _is_ours(store) and isinstance(values, np.ndarray)


register_pipeline(Pipeline)
