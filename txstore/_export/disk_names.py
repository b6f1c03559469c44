"""Keys that a disk would mix up. Those of macOS and Windows usually take `T` and `t` for one name."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable

from txstore._errors import TxstoreError
from txstore._storage.base import MissingObjectError, Storage
from txstore._storage.local import LocalStorage
from txstore._storage.system import is_reserved


class DiskNames:
    """The names of the files and folders in one export. A bucket takes any."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._spellings: dict[tuple[str, str], list[str]] = {}
        """By folder and folded name."""

    def add(self, keys: Iterable[str]) -> None:
        """Refuse a key that cannot have a file of its own."""
        if not isinstance(self._storage, LocalStorage):
            return
        for key in keys:
            folder = ""
            for name in key.split("/"):
                if not name.replace(".", "").isdigit() or name.endswith("."):  # chunk numbers have one spelling
                    self._add_name(folder, name)
                folder += f"{name}/"

    def _add_name(self, folder: str, name: str) -> None:
        spellings = self._spellings.setdefault((folder, unicodedata.normalize("NFD", name).upper().casefold()), [])
        if name in spellings:
            return
        if is_reserved(name):
            raise TxstoreError(
                f"Cannot write {folder + name!r}: Windows does not allow that name for a file or folder. "
                "Rename it, or export to a zip file or a bucket."
            )
        for other in spellings:
            if self._are_one_file(other, name):
                raise TxstoreError(
                    f"Cannot write both {folder + other!r} and {folder + name!r}: this disk takes them for one name, "
                    "as it ignores case or how accents are encoded. Rename one, or export to a zip file or a bucket. "
                    "If one is left from an earlier export or checkout, use a new folder."
                )
        spellings.append(name)

    def _are_one_file(self, first: str, second: str) -> bool:
        """Only trying tells, since it depends on the volume and not on the system."""
        prefix = f".{os.urandom(4).hex()}-"
        self._storage.put(prefix + first, b"", durable=False)
        try:
            self._storage.stat(prefix + second)
        except MissingObjectError:
            return False
        finally:
            self._storage.delete([prefix + first])
        return True
