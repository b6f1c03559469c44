"""The least Zarr store that lets zarr read a tree's chunks. It serves arrays on irregular grids."""

from __future__ import annotations

import asyncio
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from txstore._tree.tree import Tree
from txstore._tree.values import ValueReader


class TreeStore(Store):
    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, tree: Tree, values: ValueReader) -> None:
        super().__init__(read_only=True)
        self._tree, self._values = tree, values

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: ByteRequest | None = None) -> Any:
        data = await asyncio.to_thread(self._read, key)
        if data is None:
            return None
        whole = MemoryStore({key: default_buffer_prototype().buffer.from_bytes(data)})
        return await whole.get(key, prototype, byte_range)

    def _read(self, key: str) -> bytes | None:
        home = self._tree.search_chunk_home(key)
        if home is None:
            raise ValueError("its chunk keys have a form that txstore does not know")
        value = home.look_up(self._tree.reader)
        return None if value is None else bytes(self._values.read(value))

    def _unused(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused
