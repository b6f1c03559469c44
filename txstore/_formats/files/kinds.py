"""Tells a file's format by its first bytes, and hands the file to the parser for that format."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager

from txstore._errors import TxstoreError
from txstore._model.part import Part
from txstore._storage.input_files import File

SIGNATURE_BYTES = 4104
"""How much of a file's beginning `kind_of` needs, which is enough for the furthest HDF5 signature that it tries."""
USUAL_SUFFIXES = {".cdf", ".h5", ".hdf", ".hdf5", ".he5", ".nc", ".nc3", ".nc4", ".tif", ".tiff"}
USUAL_SUFFIXES |= {".grb", ".grb2", ".grib", ".grib2"}

Parser = Callable[[File], AbstractContextManager[Part]]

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


def kind_of(start: bytes) -> str | None:
    """Return the name of the module that parses a file which starts so, or None if we know no such format."""
    if any(start.startswith(_HDF5, offset) for offset in _HDF5_OFFSETS):
        return "hdf5"
    return next((kind for kind, signatures in _STARTS.items() if start.startswith(signatures)), None)


def parse(file: File) -> AbstractContextManager[Part]:
    """Open a file with the parser for its format, as a context manager that gives a Part.

    A file of no known format raises UnknownFormatError. A damaged one raises whatever its parser does.
    """
    start = file.read(0, SIGNATURE_BYTES)
    if (kind := kind_of(start)) is None:
        known = (what for signature, what in _OTHERS.items() if start.lstrip().startswith(signature))
        raise UnknownFormatError(next(known, "it is not netCDF, HDF5, TIFF or GRIB" if start else "it is empty"))
    return _parser(kind)(file)


class UnknownFormatError(ValueError):
    """The file does not begin as any format that we parse."""


class MissingParserError(TxstoreError):
    """The library that parses a format is not installed, which is no fault of the file."""


def _parser(kind: str) -> Parser:
    try:
        parser: Parser = importlib.import_module(f"txstore._formats.files.{kind}.parser").parse
    except ImportError as error:
        python = ", on Python 3.12 or later" if kind == "grib" else ""
        raise MissingParserError(
            f"Importing these files needs {error.name or error}{python}. "
            'In a clone of txstore, run: pip install ".[files]"'
        ) from error
    return parser
