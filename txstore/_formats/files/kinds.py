"""Tells a file's format by its first bytes, and hands the file to the parser for that format."""

from __future__ import annotations

import contextlib
import importlib
import posixpath
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType

from txstore._errors import TxstoreError
from txstore._formats.files.grib.inventory import Wanted
from txstore._model.grib_messages import MESSAGE_START
from txstore._model.part import Part
from txstore._storage.base import ObjectInfo
from txstore._storage.input_files import BATCH_BYTES, File, Readable, file_if_present

SIGNATURE_BYTES = 4104
"""How much of a file's beginning `kind_of` needs, which is enough for the furthest HDF5 signature that it tries."""
_GRIB_SUFFIXES = (".grb", ".grb1", ".grb2", ".grib", ".grib1", ".grib2")
USUAL_SUFFIXES = {".cdf", ".h5", ".hdf", ".hdf5", ".he5", ".nc", ".nc3", ".nc4", ".tif", ".tiff", *_GRIB_SUFFIXES}

Parser = Callable[[File], contextlib.AbstractContextManager[Part]]

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)  # after a user block, if there is one
_STARTS = {
    "netcdf3": (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "grib": (b"GRIB",),
}
_OTHERS = {
    b"\x0e\x03\x13\x01": "it is HDF4. Convert it with h4toh5 or nccopy",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    b"BZh": "it is compressed with bzip2. Unpack it first",
    b"PK": "it is a zip file. Unpack it first",
    b"<": "it is a web page or XML, which is what a failed download leaves",
}
_INDEX_START = re.compile(rb"1(\.1)?:0:d=")
_LONGEST_GRIB_HEADER = 1 << 20


def kind_of(start: bytes) -> str | None:
    """Return the name of the parser for a file which starts so, or None if we know no such format."""
    if any(start.startswith(_HDF5, offset) for offset in _HDF5_OFFSETS):
        return "hdf5"
    if kind := next((kind for kind, signatures in _STARTS.items() if start.startswith(signatures)), None):
        return kind
    # A bulletin has some lines before its first message. An archive may hold messages too, but is not ours to read.
    return "grib" if MESSAGE_START.search(start) and not start.startswith((*_OTHERS, b"PAR1")) else None


class UnknownFormatError(ValueError):
    """The file does not begin as any format that we parse."""


class MissingParserError(TxstoreError):
    """The library that parses a format is not installed, which is no fault of the file."""


class OpenFile:
    """A file in a worker. It is opened and parsed when that is first needed, and stays so until it is closed."""

    def __init__(self, storage: Readable, name: str) -> None:
        self.url = storage.url_of(name)
        self.small_bytes = BATCH_BYTES
        """The size up to which a remote file is fetched whole."""
        self._storage, self._name = storage, name
        self._stack = contextlib.ExitStack()

    @cached_property
    def file(self) -> File:
        return File(self._storage, self._name, self.small_bytes)

    @cached_property
    def part(self) -> Part:
        """What its parser makes of it.

        A file of no known format raises UnknownFormatError. A damaged one raises whatever its parser does.
        """
        kind = _kind(self.file)
        parser: Parser = _module(kind, "parser").parse
        return self._stack.enter_context(parser(self.file))

    @cached_property
    def state(self) -> ObjectInfo:
        return self._storage.stat(self._name)

    def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        return self._storage.read_each(self._name, spans)

    def by_its_index(self, wanted: Wanted) -> Part | None:
        """List the fields of a GRIB file that has an index beside it. Return None for any other file."""
        if posixpath.splitext(self._name)[1].lower() in USUAL_SUFFIXES - {*_GRIB_SUFFIXES}:
            return None
        index = file_if_present(self._storage, f"{self._name}.idx")
        if index is None or index.size > BATCH_BYTES or not _INDEX_START.match(index.start):
            return None
        part: Part | None = _module("grib", "indexed").parse(self, index, wanted)
        return part

    def close(self) -> None:
        self._stack.close()


def _kind(file: File) -> str:
    start = file.read(0, SIGNATURE_BYTES)
    if kind := kind_of(start):
        return kind
    user_blocks = (1 << power for power in range(SIGNATURE_BYTES.bit_length(), file.size.bit_length()))
    if any(file.read(size, len(_HDF5)) == _HDF5 for size in user_blocks):
        return "hdf5"
    known = next((what for signature, what in _OTHERS.items() if start.lstrip().startswith(signature)), None)
    is_named_grib = str(file).lower().endswith(_GRIB_SUFFIXES)
    if known is None and is_named_grib and MESSAGE_START.search(file.read(0, _LONGEST_GRIB_HEADER)):
        return "grib"
    raise UnknownFormatError(known or ("it is not netCDF, HDF5, TIFF or GRIB" if start else "it is empty"))


def _module(kind: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(f"txstore._formats.files.{kind}.{name}")
    except ImportError as error:
        extra = "grib" if kind == "grib" else "files"
        raise MissingParserError(
            f'Importing these files needs {error.name or error}. In a clone of txstore, run: pip install ".[{extra}]"'
        ) from error
