"""Gathers small chunks and pages into packs, and uploads them in the background.

A *pack* is one object that holds many values, or many pages, end to end, so that they take one request between them. A
tiny value or page is not stored here at all, but held inline by the record that refers to it. A large one gets an
object to itself.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from txstore._errors import TxstoreError
from txstore._format import blocks, envelope, names
from txstore._format.records import Inline, Link, Native, Pointer
from txstore._format.rows import NOWHERE, Ints, Place, Rows
from txstore._log.log import Log
from txstore._log.state import require_born_since_floor
from txstore._objects.inspector import Inspector
from txstore._objects.reader import ObjectReader, Unsent
from txstore._runtime import Task
from txstore._storage.base import Bytes

INLINE_CHUNK_BYTES = 512
LARGEST_PACKED_BYTES = 1 << 20
PACK_BYTES = 8 << 20
UPLOADING_BYTES = 64 << 20

_IDLE_SECONDS = 60
_INLINE_PAGE_BYTES = 1024

Area = Literal["chunks", "manifests"]


class ObjectWriter:
    """Stores the values and pages of one commit. It is for one thread at a time.

    What it is given can be read back at once, and is durable after `flush`.

    An object is in `_owed` from before anything points into it until it is stored, so no interrupt can lose one.
    """

    def __init__(self, log: Log, reader: ObjectReader) -> None:
        self.reader = reader
        self.runtime = log.storage.runtime
        self.chunks_added = self.bytes_added = 0
        """How many native values have been added, and their bytes. Inline values do not count."""
        self.stored_sizes: list[int] = []
        """The size of each object that is known to be stored."""
        self.inspector = Inspector(reader)
        self._log = log
        self._oldest_birth: int | None = None
        self._filling: dict[Area, tuple[Unsent, bytearray]] = {}
        self._owed: dict[Unsent, Task[None] | None] = {}
        """The objects that are not yet known to be stored, oldest first, each with its upload if that has begun."""
        self._pid = os.getpid()

    @property
    def oldest_birth(self) -> int:
        """The oldest birth of any object that this has written or adopted, or will write from now on."""
        return self._log.known_state.position if self._oldest_birth is None else self._oldest_birth

    @property
    def has_written(self) -> bool:
        return self._oldest_birth is not None

    def adopt(self, birth: int) -> None:
        """Answer for objects that others wrote, born at `birth` or later, by counting them in `oldest_birth`."""
        self._oldest_birth = birth if self._oldest_birth is None else min(birth, self._oldest_birth)

    def new_birth(self) -> int:
        """Return the birth for an object that is about to be written. Raise if collection has overtaken this writer."""
        # A session may have been idle for days, and its first object should not be born as if back then.
        state = self._log.known_state if self.has_written else self._log.state_within(_IDLE_SECONDS)
        self.adopt(state.position)
        require_born_since_floor(state, self.oldest_birth)  # no point in writing on if the commit must fail
        return state.position

    def has_room_for(self, length: int) -> bool:
        """Say whether a value of this length would be added in memory, with no request and no wait."""
        fits_a_pack = length < LARGEST_PACKED_BYTES and "chunks" in self._filling
        return length <= INLINE_CHUNK_BYTES or fits_a_pack

    def add_value(self, data: Bytes, *, is_shard: bool) -> Inline | Native:
        """Store a value, with a trailer if it needs one, and return where it is. A tiny one comes back inline."""
        if len(data) <= INLINE_CHUNK_BYTES:
            return Inline(bytes(data))
        checksum = envelope.checksum(data)
        name, offset = self._add("chunks", data, blocks.trailer_for(data, checksum, is_shard=is_shard))
        self.chunks_added, self.bytes_added = self.chunks_added + 1, self.bytes_added + len(data)
        return Native(name, offset, len(data), checksum)

    def add_values(self, axes: Ints, values: Sequence[Bytes | None], *, are_shards: bool) -> Rows:
        """Store the chunks at some coordinates as `add_value` would, and return their rows.

        None becomes a tombstone.
        """
        length = np.array([-1 if data is None else len(data) for data in values], np.int64)
        place, offset = np.full(len(values), NOWHERE), np.zeros(len(values), np.int64)
        checksums = np.zeros(len(values), np.uint64)
        places: list[Place] = []

        # Inline values share one string of bytes, and middling ones share packs. The rest are added one by one.
        most_packed = blocks.ONE_BLOCK_BYTES if are_shards else LARGEST_PACKED_BYTES - 1
        packed = np.flatnonzero((length > INLINE_CHUNK_BYTES) & (length <= most_packed))
        pack_numbers = (length[packed].cumsum() - length[packed]) // (2 * PACK_BYTES)
        groups = [
            np.flatnonzero((length >= 0) & (length <= INLINE_CHUNK_BYTES)),
            *np.split(packed, np.flatnonzero(np.diff(pack_numbers)) + 1),
        ]
        for group in filter(len, groups):
            members: list[Any] = [values[row] for row in group.tolist()]
            joined = b"".join(members)
            where: tuple[Place, int] = joined, 0
            if len(members[0]) > INLINE_CHUNK_BYTES:
                where = self._add("chunks", joined)
                self.chunks_added, self.bytes_added = self.chunks_added + len(members), self.bytes_added + len(joined)
                checksums[group] = list(map(envelope.checksum, members))
            place[group], offset[group] = len(places), where[1] + length[group].cumsum() - length[group]
            places.append(where[0])
        for row in np.flatnonzero(length > most_packed).tolist():
            value = self.add_value(values[row] or b"", is_shard=are_shards)
            assert isinstance(value, Native)
            place[row], offset[row], checksums[row] = len(places), value.offset, value.checksum
            places.append(value.object)
        return Rows.of_columns(axes, places, place, offset, np.maximum(length, 0), checksums)

    def add_page(self, data: bytes) -> Pointer:
        name, offset = self._add("manifests", data)
        return Pointer(name, offset, len(data), envelope.checksum_of(data))

    def link(self, data: bytes) -> Link:
        """Return a link to a page: the page itself if it is small, and otherwise a pointer to a stored copy."""
        return data if len(data) <= _INLINE_PAGE_BYTES else self.add_page(data)

    def upload(self, name: str, data: bytes) -> None:
        """Begin to store a whole object under a name of the caller's choosing. `flush` waits for it too."""
        self._start(Unsent(name, data))

    def start_uploads(self, *areas: Area) -> None:
        """Close the packs that are being filled in some areas, and begin to upload them."""
        self._claim()
        for area in areas:
            if area in self._filling:
                self._start(self._filling.pop(area)[0])

    def flush(self) -> None:
        """Upload all that is left, and wait for every upload.

        One that fails raises, and the next flush tries it again.
        """
        self.start_uploads("chunks", "manifests")
        for unsent in [unsent for unsent, upload in self._owed.items() if upload is None]:
            self._start(unsent)
        for unsent in list(self._owed):
            self._wait_for(unsent)

    def _add(self, area: Area, data: Bytes, trailer: bytes = b"") -> tuple[str, int]:
        """Put bytes in the area's open pack, or in an object of their own if large.

        Return its name and their offset.
        """
        self._claim()
        if len(data) >= LARGEST_PACKED_BYTES:
            self._wait_for_room()
            alone = self._new_object(area, b"".join([data, trailer]) if trailer else bytes(data))
            self._start(alone)
            return alone.name, 0
        if area not in self._filling:
            self._wait_for_room()
            buffer = bytearray()
            self._filling[area] = self._new_object(area, buffer), buffer
        pack, buffer = self._filling[area]
        offset = len(buffer)
        buffer += data
        buffer += trailer
        if len(buffer) >= PACK_BYTES:
            self.start_uploads(area)
        return pack.name, offset

    def _new_object(self, area: Area, data: bytes | bytearray) -> Unsent:
        unsent = Unsent(names.pack(area, self.new_birth(), self.runtime.random_bytes(names.TOKEN_BYTES)), data)
        self._owed[unsent] = None
        self.reader.unsent[unsent.name] = unsent
        return unsent

    def _wait_for_room(self) -> None:
        """Wait until few enough bytes are left to upload. An upload that is found to have failed raises here."""
        filling = [pack for pack, _ in self._filling.values()]
        closed = [(unsent, upload) for unsent, upload in self._owed.items() if unsent not in filling]
        waiting_bytes = sum(len(unsent.data) for unsent, _ in closed)
        for unsent, upload in closed:
            if waiting_bytes <= UPLOADING_BYTES and upload and not upload.done():
                return
            self._wait_for(unsent)
            waiting_bytes -= len(unsent.data)

    def _start(self, unsent: Unsent) -> None:
        self._owed[unsent] = self.runtime.start(partial(self._put, unsent))

    def _put(self, unsent: Unsent) -> None:
        if not unsent.is_stored:
            data = unsent.data
            self._log.storage.put(unsent.name, data if isinstance(data, bytes) else memoryview(data))
            unsent.is_stored = True
        self.reader.unsent.pop(unsent.name, None)

    def _wait_for(self, unsent: Unsent) -> None:
        upload = self._owed[unsent] or Task(partial(self._put, unsent))
        try:
            upload.result()
        except Exception:
            # Others may fail for the same cause, and must not be reported once that has been put right.
            self._owed = dict.fromkeys(self._owed)
            raise
        del self._owed[unsent]
        self.stored_sizes.append(len(unsent.data))

    def _claim(self) -> None:
        """Take the writer over in a forked child. Refuse if the parent still owed objects, as both would write them."""
        if self._pid != os.getpid():
            if self._owed:
                raise TxstoreError("This session had unsent chunks when the process forked. Open a new session here.")
            self._pid = os.getpid()
