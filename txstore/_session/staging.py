"""A stage: where copies of a session in other processes write, when nothing is sent back.

Each write of a key is a new object, durable before it returns, numbered one above the last. The stage is open while
its `open` object exists. A writer looks for that after writing, and the session deletes it before listing the stage,
so a write either is in the listing or raises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from txstore._cache import Cache
from txstore._draft.draft import Draft
from txstore._draft.workspace import Workspace
from txstore._errors import SessionExpiredError, StorageError
from txstore._format import envelope, keys, names
from txstore._format.envelope import Kind
from txstore._format.records import Inline, Native, StagedHeader, Value
from txstore._objects.reader import ObjectReader
from txstore._objects.writer import INLINE_CHUNK_BYTES
from txstore._runtime import Backoff, about_to_block
from txstore._storage.base import Bytes, MissingObjectError

_FIRST_READ_BYTES = 2048
_CACHE_BYTES = 64 << 20


class StageClosedError(SessionExpiredError):
    """A write came after the session had closed its stage."""


class StagedWrite(NamedTuple):
    key: str
    generation: int
    value: Value | None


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
        self._reader = reader
        self._storage = reader.storage
        self._seen: Cache[StagedWrite] = Cache(_CACHE_BYTES)

    def open(self) -> None:
        self._storage.put(names.stage_open(self.name), b"")

    def close(self) -> None:
        self._storage.delete([names.stage_open(self.name)])
        if self._storage.stat_if_present(names.stage_base(self.name)):  # or else its folder has been collected
            self._storage.make_durable(names.stage_open(self.name))

    def latest(self, key: str) -> StagedWrite | None:
        stem = names.staged_stem(self.name, key)
        latest = self._seen.peek(stem)
        while (newer := self._probe(stem, latest.generation + 1 if latest else 0)) is not None:
            latest = newer
        self._require_uncollected()
        return latest

    def write(self, key: str, data: Bytes | None, only_if: Callable[[StagedWrite | None], bool] | None = None) -> None:
        """Set a key, or with None delete it. `only_if` is asked about the write that this one would follow."""
        about_to_block()
        header = StagedHeader(key, None if data is None else len(data), envelope.checksum(data or b""))
        encoded = envelope.encode(Kind.STAGED, header)
        content = b"".join([len(encoded).to_bytes(4, "little"), encoded, data or b""])
        stem = names.staged_stem(self.name, key)
        latest = self.latest(key) if only_if else self._seen.peek(stem)
        backoff = Backoff(self._storage.runtime)
        while only_if is None or only_if(latest):
            if self._storage.create(names.staged(stem, latest.generation + 1 if latest else 0), content):
                break
            previous, latest = latest, self.latest(key)
            if latest == previous and not backoff.pause():
                raise StorageError(f"Cannot write {key}: {self._storage.url} keeps refusing it.")
        if self._storage.stat_if_present(names.stage_open(self.name)) is None:
            raise StageClosedError(
                f"Cannot write {key}: the session that this store was copied from has since committed, discarded or "
                "gathered its changes. Wait for all writers before that, and send them `session.store` again after."
            )

    def apply_to(self, workspace: Workspace) -> None:
        """Make each key's last write in a workspace. Chunks stay in the objects that they were staged in."""
        last: dict[str, int] = {}
        for name, _ in self._storage.list(self.name):
            if staged := names.parse_staged(name):
                last[staged[0]] = max(staged[1], last.get(staged[0], 0))
        try:
            writes = list(self._storage.map(lambda item: self._read(*item), sorted(last.items())))
            replaced = [write.key for write in writes if keys.split_document(write.key) and self._was_deleted(write)]
        finally:
            self._require_uncollected()
        for key in replaced:  # so that it conflicts as a new node would, and not as an edit
            workspace.set(key, None)
        # Metadata first, so that chunks go straight to their index.
        for write in sorted(writes, key=lambda write: keys.split_document(write.key) is None):
            workspace.set(write.key, write.value)

    def _was_deleted(self, last: StagedWrite) -> bool:
        stem = names.staged_stem(self.name, last.key)
        earlier = self._storage.map(lambda generation: self._read(stem, generation), range(last.generation))
        return any(write.value is None for write in earlier)

    def _require_uncollected(self) -> None:
        """Collection deletes the base first, so while that is there, nothing that we looked for had been deleted."""
        if self._storage.stat_if_present(names.stage_base(self.name)) is None:
            raise SessionExpiredError(
                "Garbage collection has removed what this session's workers wrote. Do the work again in a new "
                "session, under `repository.lease(...)` if it takes long."
            )

    def _probe(self, stem: str, generation: int) -> StagedWrite | None:
        try:
            return self._read(stem, generation)
        except MissingObjectError:
            return None

    def _read(self, stem: str, generation: int) -> StagedWrite:
        known = self._seen.peek(stem)
        if known and known.generation == generation:
            return known
        name = names.staged(stem, generation)
        where = self._storage.url_of(name)
        beginning = self._storage.read(name, 0, _FIRST_READ_BYTES)
        start = 4 + int.from_bytes(beginning[:4], "little")
        if start > len(beginning):
            beginning = self._storage.read(name, 0, min(start, envelope.MAX_DECODED_BYTES))
        header: StagedHeader = envelope.decode(Kind.STAGED, StagedHeader, beginning[4:start], where)
        if names.staged_stem(self.name, header.key) != stem:
            raise envelope.damaged(where, "it holds another key")
        value: Value | None = None
        if header.length is not None:
            value = Native(name, start, header.length, header.checksum)
            if header.length <= INLINE_CHUNK_BYTES or keys.split_document(header.key):
                data = beginning[start:]
                if envelope.checksum(data) != header.checksum:
                    data = self._reader.chunk(value, 0, header.length)
                value = Inline(bytes(data))
        write = StagedWrite(header.key, generation, value)
        if known is None or known.generation < generation:
            self._seen.put(stem, write, len(header.key) + (value.length if isinstance(value, Inline) else 0))
        return write
