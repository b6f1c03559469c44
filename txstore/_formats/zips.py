"""Reads a zip file as if it were a folder."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator

from txstore._errors import Message, Option, TxstoreError
from txstore._model import limits
from txstore._model.untrusted import reading
from txstore._storage.input_files import File

_ENTRY_HEADER = struct.Struct("<26xHH")


class Zip:
    """The members of a zip file, by name. If all are in one folder, that folder is taken as the root."""

    remote = False
    """False wherever the file is: its members come through one stream, so they are read one at a time."""

    def __init__(self, file: File) -> None:
        self._file, self.url, self.name = file, file.url, str(file)
        with reading(f"{file} as a zip file"):
            self._archive = zipfile.ZipFile(file.open())
        # zarr writes a key again by adding another member of that name, so the last one counts.
        members = {info.filename: info for info in self._archive.infolist() if not info.is_dir()}
        self._members = {name: info for name, info in members.items() if not name.startswith("__MACOSX/")}
        folders = {name.partition("/")[0] + "/" for name in self._members}
        if len(folders) == 1:  # the input's own folder, if it was zipped from outside
            self.enter(folders.pop())

    def enter(self, prefix: str) -> None:
        """Make a folder the root, if it has any members."""
        inside = {name.removeprefix(prefix): info for name, info in self._members.items() if name.startswith(prefix)}
        self._members = inside or self._members

    def list(self) -> Iterator[tuple[str, int]]:
        return ((key, info.file_size) for key, info in self._members.items())

    def read(self, key: str) -> bytes:
        info = self._members[key]
        with reading(f"{key} in {self.name}"):
            if info.compress_type != zipfile.ZIP_STORED and info.file_size > limits.MEMBER_BYTES:
                raise ValueError(f"it expands past the limit of {limits.MEMBER_BYTES:,} bytes")
            with self._archive.open(info) as member:
                return member.read(info.file_size + 1)

    def read_if_present(self, key: str) -> bytes | None:
        return self.read(key) if key in self._members else None

    def locate(self, key: str) -> tuple[str, int]:
        """Return the URL of the zip file and the offset of a member's bytes in it, for a virtual reference.

        Refuse a member that is compressed or encrypted, as its bytes are not there to be pointed at.
        """
        info = self._members[key]
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            raise TxstoreError(
                Message(
                    f"{key} in {self.name} is compressed or encrypted by the zip file, so it cannot be referenced. "
                    "Import without ",
                    Option("virtual", True),
                    ".",
                )
            )
        with reading(f"{key} in {self.name}"):
            lengths = _ENTRY_HEADER.unpack(self._file.read(info.header_offset, _ENTRY_HEADER.size))
        return self.url, info.header_offset + _ENTRY_HEADER.size + sum(lengths)
