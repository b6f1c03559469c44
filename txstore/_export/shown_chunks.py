"""The chunks of an array that a view translates: renamed, cut out of shards, encoded anew, or made up for a gap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import Item, chunk_items, find_item, get_keys, tag_of_bytes
from txstore._arrays.codecs import ChunkCodec, naming
from txstore._arrays.planned import codec_for
from txstore._arrays.shards import ABSENT, Shards
from txstore._errors import Message, TxstoreError, Wording
from txstore._export.forms import Translation, recipe
from txstore._export.listing import Listing
from txstore._format.keys import Coords, Layout, join
from txstore._model import limits
from txstore._model.untrusted import reading
from txstore._quiet import without_zarrs_warnings
from txstore._runtime import Runtime, threads_for
from txstore._storage.base import Bytes

if TYPE_CHECKING:
    from txstore._api.session import Session


class ShownChunks:
    """Each stored chunk is shown as a grid of *parts*: the inner chunks of a shard, or else just the one."""

    def __init__(self, session: Session, path: str, stored_layout: Layout, layout: Layout, array: Translation) -> None:
        self.stored_layout, self.layout = stored_layout, layout
        self._session, self._path, self._array = session, path, array
        self._grid, self._stored_grid = array.shown.chunk_counts, array.stored.chunk_counts
        lengths = zip(array.stored.chunk_shape or (), array.shown.chunk_shape or (), strict=True)
        self._parts = tuple(stored // shown for stored, shown in lengths)

    def find(self, coords: Coords) -> Item | None:
        if not _is_inside(coords, self._grid):
            return None
        stored, part = self._stored_at(coords)
        item = find_item(self._session, self._stored_key(stored))
        array = self._array
        if item is not None and not (array.splits_shards or array.recodes or array.to_v3):
            return item
        with reading(f"a chunk of {self._path!r}"), naming(self._path):
            [data] = self._translate([None if item is None else self._read_part(item, part)])
        return None if data is None else Item.of_bytes(data)

    def tags(self) -> Iterator[tuple[str, str]]:
        """Yield each chunk's key, with a tag that changes whenever its bytes may. A shard's parts come together."""
        array = self._array
        how = tag_of_bytes(recipe(array).encode())
        for stored, item in self._stored_chunks():
            tag = how + ("" if item is None else item.tag)
            has_every_part = item is None or array.fills_gaps or not array.splits_shards
            with reading(f"a shard of {self._path!r}"), naming(self._path):
                index = None if item is None or has_every_part else self._index(item)
            for part, within in enumerate(np.ndindex(self._parts)):
                coords = tuple(at * count + step for at, count, step in zip(stored, self._parts, within, strict=True))
                if _is_inside(coords, self._grid) and (index is None or index[part][0] != ABSENT):
                    yield join(self._path, self.layout.spell(coords)), tag

    def read(self, wanted: Sequence[Coords]) -> Iterator[bytes | None]:
        """Yield the bytes of some chunks, which must be in the order of `tags`."""
        with reading(f"the chunks of {self._path!r}"), naming(self._path):
            parts = self._read_parts(wanted)
            if not self._array.recodes:
                yield from (data for part in parts for data in self._translate([part]))
                return
            batches = iter(lambda: list(itertools.islice(parts, self._encoder.batch_size)), [])
            for batch in Runtime().map(self._translate, batches, threads_for(self._encoder.chunk_bytes)):
                yield from batch

    def check_gaps(self) -> None:
        """Refuse an array for which too many chunks would have to be made up."""
        if not self._array.fills_gaps:
            return
        stored = Listing(self._session).count_chunks(self._path)
        gaps = (math.prod(self._stored_grid) - stored) * math.prod(self._parts)
        if gaps > limits.FILLED_GAPS:
            raise TxstoreError(
                Message(
                    f"In Zarr v2, the {gaps:,} absent chunks of {self._path!r} would read as other values unless they "
                    f"were written, and the limit for that is {limits.FILLED_GAPS:,}. Use ",
                    Wording("the view 'plain'", "--view plain"),
                    ".",
                )
            )

    def _stored_chunks(self) -> Iterator[tuple[Coords, Item | None]]:
        """Yield the stored chunks within the grid, and then, if gaps are to be filled, None for each absent one."""
        self.check_gaps()
        is_gap = np.ones(self._stored_grid, bool) if self._array.fills_gaps else None
        for coords, item in chunk_items(self._session, self._path):
            if _is_inside(coords, self._stored_grid):
                if is_gap is not None:
                    is_gap[coords] = False
                yield coords, item
        if is_gap is not None:
            yield from ((tuple(coords), None) for coords in np.argwhere(is_gap).tolist())

    def _read_parts(self, wanted: Sequence[Coords]) -> Iterator[Bytes | None]:
        by_stored = itertools.groupby(map(self._stored_at, wanted), lambda place: place[0])
        numbers = {self._stored_key(stored): [part for _, part in places] for stored, places in by_stored}
        for key, data in get_keys(self._session, numbers):
            parts = self._shards.split(data, self._path) if data is not None and self._shards else None
            yield from (data if parts is None else parts[part] for part in numbers[key])

    def _read_part(self, item: Item, part: int) -> Bytes | None:
        if not self._shards:
            return item.read()
        offset, length = self._index(item)[part]
        return None if offset == ABSENT else item.read(slice(offset, offset + length))

    def _index(self, shard: Item) -> Sequence[Sequence[int]]:
        assert self._shards is not None
        data = shard.read(self._shards.index_slice)
        return self._shards.decode_index(data, shard.size, self._path).tolist()  # type: ignore[no-any-return]

    def _translate(self, parts: Sequence[Bytes | None]) -> list[bytes | None]:
        array = self._array
        present: list[bytes | None] = [
            array.to_v3(bytes(data)) if array.to_v3 else bytes(data) for data in parts if data is not None
        ]
        if array.recodes and present:
            present = self._encoder.encode(self._decoder.decode([data or b"" for data in present]))
        translated = iter(present)
        return [self._gap if data is None else next(translated) for data in parts]

    def _stored_at(self, coords: Coords) -> tuple[Coords, int]:
        """Return the stored chunk that holds a shown one, and the number of that part."""
        stored, part = [], 0
        for at, count in zip(coords, self._parts, strict=True):
            stored.append(at // count)
            part = part * count + at % count
        return tuple(stored), part

    def _stored_key(self, stored: Coords) -> str:
        return join(self._path, self.stored_layout.spell(stored))

    @cached_property
    def _gap(self) -> bytes | None:
        return self._encoder.encoded_fill() if self._array.fills_gaps else None

    @cached_property
    def _shards(self) -> Shards | None:
        with without_zarrs_warnings():
            return Shards(codec_for(self._array.stored)) if self._array.splits_shards else None

    @cached_property
    def _decoder(self) -> ChunkCodec:
        with without_zarrs_warnings():
            return self._shards.inner if self._shards else codec_for(self._array.stored)

    @cached_property
    def _encoder(self) -> ChunkCodec:
        with without_zarrs_warnings():
            return codec_for(self._array.shown)


def _is_inside(coords: Iterable[int], grid: Coords) -> bool:
    return all(at < count for at, count in zip(coords, grid, strict=True))
