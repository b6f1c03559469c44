"""A stage: where copies of a session in other processes write, when nothing is sent back.

Each write of a key is a new object, durable before it returns, numbered one above the last. Two objects say what
the stage is still good for, and a copy looks for them *after* it has written or read:

- `open`: the session deletes it before listing the stage, so a write either is in the listing or raises.
- `base`: the session deletes it before its contents move on, and a collector before it deletes any write. So a read
  either is current or raises.

Chunks are kept apart from other keys, with one marker for each folder that has some. So a group can be listed without
reading what every other task has written.

A write is made with create-if-absent, which takes one request. So a large value goes first, in parts, as an object of
its own.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from txstore._cache import Cache
from txstore._draft import reuse
from txstore._draft.draft import Draft
from txstore._draft.key_edits import set_bytes, set_value
from txstore._errors import SessionExpiredError, StorageError
from txstore._format import blocks, envelope, keys, names
from txstore._format.envelope import Kind
from txstore._format.records import Inline, Native, StagedHeader, Value
from txstore._objects.reader import ObjectReader
from txstore._objects.writer import INLINE_CHUNK_BYTES
from txstore._runtime import Backoff
from txstore._storage.base import LARGEST_REQUEST_BYTES, Bytes, MissingObjectError

_FIRST_READ_BYTES = 2048
_LARGEST_REPACKED_BYTES = 256 << 10
_CACHE_BYTES = 64 << 20
_LARGEST_ATTACHED_BYTES = LARGEST_REQUEST_BYTES - (256 << 10)  # the rest is for the header and the trailer

# Each task unpickles a stage of its own, and need not make again a marker that an earlier task has made.
_marked: Cache[str] = Cache(4 << 20)


class StageClosedError(SessionExpiredError):
    """A write came after the session had closed its stage."""


class StagedWrite(NamedTuple):
    key: str
    generation: int
    value: Value | None


class _LastWrite(NamedTuple):
    """The last write of a key."""

    stem: str
    generation: int
    size: int


def publish(draft: Draft) -> str:
    """Store a draft's contents for other processes to read, and return the name of the new stage."""
    writer = draft.writer
    stage = names.stage(writer.new_birth(), writer.runtime.random_bytes(names.TOKEN_BYTES))
    writer.upload(names.stage_base(stage), envelope.encode(Kind.TREE, draft.build(quickly=True)))
    writer.flush()
    return stage


class Stage:
    def __init__(self, reader: ObjectReader, name: str) -> None:
        self.name = name
        self.may_be_closed = False
        """Whether this process has begun to close it."""
        self._reader = reader
        self._storage = reader.storage
        self._seen: Cache[StagedWrite] = Cache(_CACHE_BYTES)

    def open(self) -> None:
        self._storage.put(names.stage_open(self.name), b"")

    def close(self) -> None:
        """Make every later write raise."""
        self.may_be_closed = True
        self._storage.delete([names.stage_open(self.name)])
        if self._storage.stat_if_present(names.stage_base(self.name)):  # or else its folder has been collected
            self._storage.make_durable(names.stage_open(self.name))

    def retire(self) -> None:
        """Make every later read or write raise."""
        self._storage.delete([names.stage_open(self.name), names.stage_base(self.name)])

    def require_readable(self) -> None:
        if self._storage.stat_if_present(names.stage_base(self.name)) is None:
            raise SessionExpiredError(
                "What this session shares with its workers is gone. Either the session has since moved on: send them "
                "`session.store` again. Or garbage collection has removed it: do the work again in a new session, "
                "under `repository.lease(...)` if it takes long."
            )

    def latest(self, wanted: Sequence[str]) -> list[StagedWrite | None]:
        """Return the last write of each key, or None for a key that has none."""
        found = list(self._storage.map(self._latest, wanted))
        self.require_readable()
        return found

    def write(
        self,
        key: str,
        data: Bytes | None,
        array: str | None,
        only_if: Callable[[StagedWrite | None], bool] | None = None,
    ) -> None:
        """Set a key, or with None delete it.

        `array` is the key's home in the base, if it has one. `only_if` is asked about the write that this would follow.
        """
        if (folder := keys.chunk_folder(key)) is not None:
            self._mark(folder if array is None else array)
        header = StagedHeader(key, None if data is None else len(data), envelope.checksum(data or b""))
        encoded = envelope.encode(Kind.STAGED, header)
        # A value that is too large to go into a pack later stays where it is, and may be a shard.
        attached = [data or b""]
        if len(attached[0]) > _LARGEST_REPACKED_BYTES // 2:
            attached.append(blocks.trailer_for(attached[0], header.checksum, is_shard=True))
        if len(attached[0]) > _LARGEST_ATTACHED_BYTES:
            self._storage.put(names.stage_large_value(self.name, key, header.checksum), b"".join(attached))
            attached = []
        content = b"".join([len(encoded).to_bytes(4, "little"), encoded, *attached])
        stem = names.staged_stem(self.name, key)

        # Every task may write the same document again, and each generation makes the next slower to find.
        document = Inline(bytes(data)) if data is not None and keys.split_document(key) else None
        latest = self.latest([key])[0] if only_if or document else self._seen.peek(stem)
        backoff = Backoff(self._storage.runtime)
        while (only_if is None or only_if(latest)) and not (document and latest and latest.value == document):
            if self._storage.create(names.staged(stem, latest.generation + 1 if latest else 0), content):
                break
            previous, latest = latest, self._latest(key)
            if latest == previous and not backoff.pause("The storage refused a worker's write"):
                raise StorageError(f"Cannot write {key}: {self._storage.url} keeps refusing it.")
        if self._storage.stat_if_present(names.stage_open(self.name)) is None:
            raise StageClosedError(
                f"Cannot write {key}: the session that this store was copied from has since committed, discarded or "
                "gathered its changes. Wait for all writers before that, and send them `session.store` again after."
            )

    def chunk_folders(self) -> list[str]:
        """Return the arrays, or other folders, in which keys that look like chunks have been written."""
        listed = (name for name, _ in self._storage.list(names.stage_markers(self.name)))
        markers = [name for name in listed if (staged := names.parse_staged(name)) and staged[1] == 0]
        with self._reading():
            return list(self._storage.map(self._read_marker, markers))

    def apply_to(self, draft: Draft, *, chunks: bool) -> None:
        """Show in a draft each key's last write, with or without those that look like chunks."""
        with self._reading():
            for write, _ in self._last_writes(chunks, 0):
                set_value(draft, write.key, write.value)
        draft.spill()

    def gather_into(self, draft: Draft) -> None:
        """Take in all the writes of a closed stage. Small values go into packs, and large ones stay where they are."""
        with self._reading():
            # A node that was deleted and made again must vanish first, to conflict as a new node and not as an edit.
            for write, _ in self._last_writes(False, 0):
                if keys.split_document(write.key) and (write.value is None or self._was_deleted(write)):
                    set_value(draft, write.key, None)
            for write, data in self._last_writes(True, _LARGEST_REPACKED_BYTES):
                if data is None:
                    set_value(draft, write.key, reuse.stored_instead(draft, write.key, write.value))
                else:
                    set_bytes(draft, write.key, data)
        draft.spill()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MissingObjectError:
            self.require_readable()
            raise
        self.require_readable()

    def _last_writes(self, chunks: bool, whole_up_to: int) -> Iterator[tuple[StagedWrite, Bytes | None]]:
        """Yield each key's last write, with its bytes if its object is no longer than `whole_up_to`.

        Documents come before chunks, so that the chunks can go straight to their array's index.
        """
        found: defaultdict[str, list[_LastWrite]] = defaultdict(list)
        for name, size in self._storage.list(self.name if chunks else names.stage_documents(self.name)):
            if (staged := names.parse_staged(name)) and not name.startswith(names.stage_markers(self.name)):
                found[staged[0]].append(_LastWrite(*staged, size))

        def read(last: _LastWrite) -> tuple[StagedWrite, Bytes | None]:
            if last.size <= whole_up_to:
                return self._fetch(last.stem, last.generation, last.size)
            return self._read(last.stem, last.generation), None

        return self._storage.map(read, [max(found[stem]) for stem in sorted(found)])

    def _mark(self, folder: str) -> None:
        name = names.stage_marker(self.name, folder)
        if _marked.peek(name) is None:
            self._storage.put(name, folder.encode())
            _marked.put(name, folder, len(name))

    def _read_marker(self, name: str) -> str:
        return _marked.get(name, lambda: (bytes(self._storage.read(name)).decode(), len(name)))

    def _was_deleted(self, last: StagedWrite) -> bool:
        stem = names.staged_stem(self.name, last.key)
        earlier = self._storage.map(lambda generation: self._read(stem, generation), range(last.generation))
        return any(write.value is None for write in earlier)

    def _latest(self, key: str) -> StagedWrite | None:
        stem = names.staged_stem(self.name, key)
        latest = self._seen.peek(stem)
        with contextlib.suppress(MissingObjectError):
            while True:
                latest = self._read(stem, latest.generation + 1 if latest else 0)
        return latest

    def _read(self, stem: str, generation: int) -> StagedWrite:
        known = self._seen.peek(stem)
        if known and known.generation == generation:
            return known
        write, _ = self._fetch(stem, generation, _FIRST_READ_BYTES)
        if known is None or known.generation < generation:
            self._seen.put(stem, write, len(write.key) + (write.value.length if isinstance(write.value, Inline) else 0))
        return write

    def _fetch(self, stem: str, generation: int, length: int) -> tuple[StagedWrite, Bytes | None]:
        """Return a write, and its value's bytes if they lie within the first `length` of the object."""
        name = names.staged(stem, generation)
        where = self._storage.url_of(name)
        beginning = self._storage.read(name, 0, length)
        start = 4 + int.from_bytes(beginning[:4], "little")
        if start > len(beginning):
            beginning = self._storage.read(name, 0, min(start, envelope.MAX_DECODED_BYTES))
        header: StagedHeader = envelope.decode(Kind.STAGED, StagedHeader, beginning[4:start], where)
        if names.staged_stem(self.name, header.key) != stem:
            raise envelope.damaged(where, "it holds another key")
        if header.length is None:
            return StagedWrite(header.key, generation, None), None

        native = Native(name, start, header.length, header.checksum)
        if header.length > _LARGEST_ATTACHED_BYTES:
            apart = names.stage_large_value(self.name, header.key, header.checksum)
            native = Native(apart, 0, header.length, header.checksum)
        attached = beginning[start : start + header.length]
        data = attached if len(attached) == header.length else None
        if data is not None and envelope.checksum(data) != header.checksum:
            raise self._reader.damaged_chunk(name, start)
        if header.length > INLINE_CHUNK_BYTES and not keys.split_document(header.key):
            return StagedWrite(header.key, generation, native), data
        data = self._reader.chunk(native, 0, header.length) if data is None else data
        return StagedWrite(header.key, generation, Inline(bytes(data))), data
