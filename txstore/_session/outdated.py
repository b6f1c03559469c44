"""Metadata that a session has handed out, and that a rebase has changed since.

A Zarr array or group keeps its metadata in memory, and writes all of it back for any change. After a commit that was
rebased, an object from before would undo what the other writers did, and no write set could tell.
"""

from __future__ import annotations

from collections.abc import Iterable

from txstore._errors import Conflict, ConflictError
from txstore._format import keys
from txstore._format.metadata import VALUE_ATTRIBUTES
from txstore._format.records import NodeWrite

_DOCUMENT_ENDINGS = tuple(keys.DOCUMENT_NAMES)


class OutdatedMetadata:
    def __init__(self) -> None:
        self._handed_out: set[str] = set()
        self._outdated: dict[str, bool] = {}
        """By path: whether chunks would be written wrongly too."""

    def note_read(self, key: str) -> None:
        if key.endswith(_DOCUMENT_ENDINGS) and (document := keys.split_document(key)):
            self._handed_out.add(document[0])
            self._outdated.pop(document[0], None)

    def note_deleted(self, folder: str) -> None:
        self._outdated = {path: spoils for path, spoils in self._outdated.items() if not keys.is_within(path, folder)}

    def note_rebased_over(self, writes: Iterable[NodeWrite]) -> None:
        for write in writes:
            if write.path in self._handed_out and write.effect != "create":
                spoils = write.effect != "edit" or bool(write.cut) or not VALUE_ATTRIBUTES.isdisjoint(write.attributes)
                if spoils or write.attributes or write.resized:
                    self._outdated[write.path] = spoils or self._outdated.get(write.path, False)

    def check_write(self, key: str) -> None:
        if not self._outdated:
            return
        if document := keys.split_document(key):
            paths = [path for path in document[:1] if path in self._outdated]
        else:
            paths = [path for path, _ in keys.chunk_splits(key) if self._outdated.get(path)]
        if paths:
            raise ConflictError(
                f"Cannot write {key} through an array or group that was opened before the last commit. Open it again.",
                [Conflict(paths[0], "read", "another writer has changed its metadata")],
            )
