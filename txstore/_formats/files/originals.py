"""What the files behind some references say of a variable, and whether they agree.

Joining references keeps only the first file's packing, mask and units. Only files that are allowed are looked at.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from txstore._api.source_access import SourceAccess
from txstore._errors import Message, StorageError, TxstoreError, VirtualAccessError
from txstore._formats.files.lookups import Lookup
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import mean_the_same
from txstore._model.metadata import parse_metadata
from txstore._model.times import is_time
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import shown

if TYPE_CHECKING:
    from txstore._api.repository import Repository

NOT_ALLOWED = "it is not allowed. Open the repository with allow_virtual"
FOREIGN = "it is not a netCDF, HDF5, TIFF or GRIB file with this variable, nor a chunk of a Zarr array"
"""Such a file was looked at, and says nothing. One that could not be looked at may say something else than the rest."""
_CHUNK_KEY = re.compile(r"(/c)?([/.]\d+)+$")
_PIECE_OF_KEY = re.compile(r"c|(c\.)?[\d.]+")
_ARRAY_DOCUMENTS = ("zarr.json", ".zarray", ".zattrs")

FileOffsets = Iterable[tuple[str, int]]
"""The URLs of an array's files, each with the offset of one of the array's chunks there."""
Originals = dict[str, ArrayInfo | str]
"""By URL, a variable as that file has it, or else why that is not known."""


def are_joined(files: FileOffsets) -> bool:
    """Say whether they are several originals. The chunks of one Zarr array are files too, yet share attributes."""
    origins = (_origin(url, offset) for url, offset in files)
    first = next(origins, None)
    return any(origin != first for origin in origins)


def look_up(
    repository: Repository, wanted: Mapping[str, FileOffsets], progress: Progress = no_progress
) -> dict[str, Originals]:
    """Find each array, which is named by its path, in each of its files. A file is opened once.

    Of the chunks of a Zarr array, the first stands for all.
    """
    offsets_by_file: dict[str, dict[str, int]] = {}
    found: dict[str, Originals] = {path: {} for path in wanted}
    for path, files in wanted.items():
        zarr_arrays: dict[str, ArrayInfo | str | None] = {}
        for url, offset in files:
            if (origin := _origin(url, offset)) != url and origin not in zarr_arrays:
                zarr_arrays[origin] = _zarr_array_above(repository, url, path)
                found[path][url] = zarr_arrays[origin] or NOT_ALLOWED
            if not zarr_arrays.get(origin):
                offsets_by_file.setdefault(url, {})[path] = offset
                found[path][url] = NOT_ALLOWED
    access = SourceAccess(repository)
    lookups = {
        url: (Place(*access.locate(url)), Lookup(offsets))
        for url, offsets in offsets_by_file.items()
        if repository.allows(url)
    }
    with Workers() as workers, contextlib.closing(workers.scan_all(list(lookups.values()))) as scans:
        for done, (url, scan) in enumerate(zip(lookups, scans, strict=True), 1):
            progress("Comparing files", done, len(lookups))
            for path in offsets_by_file[url]:
                variable = scan.variables.get(path)
                why_not = scan.problem or FOREIGN
                found[path][url] = variable.info if variable else why_not
    return found


def _origin(url: str, offset: int) -> str:
    """Return a text that is the same for all files that may be chunks of one Zarr array. For others it is the URL."""
    return url if offset else _CHUNK_KEY.sub("", url)


def _zarr_array_above(repository: Repository, url: str, path: str) -> ArrayInfo | str | None:
    """Describe the Zarr array that a file is a chunk of, or say why that failed. Return None if there is none."""
    access = SourceAccess(repository)
    folder, _, name = url.rpartition("/")
    while _PIECE_OF_KEY.fullmatch(name) and repository.allows(f"{folder}/zarr.json"):
        try:
            places = {document: access.locate(f"{folder}/{document}") for document in _ARRAY_DOCUMENTS}
            read = {document: storage.read_if_present(key) for document, (storage, key) in places.items()}
        except StorageError as error:
            return Message(error).as_clause()
        node = parse_metadata({document: bytes(data) for document, data in read.items() if data is not None})
        if node.kind == "array":
            return ArrayInfo.of(path, node)
        if node.kind is None and any(data is not None for data in read.values()):
            return "the Zarr metadata beside it is damaged"
        folder, _, name = folder.rpartition("/")
    return None


def known(originals: Originals) -> dict[str, ArrayInfo]:
    return {url: each for url, each in originals.items() if isinstance(each, ArrayInfo)}


def what_often_differs(info: ArrayInfo) -> str | None:
    """Name what an array has that files tend to have each of their own: a packing, or units of time. Or return None."""
    return "packing" if info.is_packed else "units of time" if is_time(info.meaning.get("units")) else None


def error_for(why_unknown: str) -> type[TxstoreError]:
    return VirtualAccessError if why_unknown == NOT_ALLOWED else TxstoreError


def require_alike(path: str, originals: Originals, ways_out: str) -> None:
    """Refuse an array whose files give its numbers different meanings. Files that tell nothing are passed over."""
    files = list(known(originals).items())
    for url, other in files[1:]:
        first_url, first = files[0]
        if not mean_the_same(first, other):
            names = {*first.meaning, *other.meaning}
            name = min(name for name in names if first.meaning.get(name) != other.meaning.get(name))
            raise TxstoreError(
                f"{path!r} joins files whose numbers mean different things: its {name} is "
                f"{first.attributes.get(name)!r} in {shown(first_url)} and {other.attributes.get(name)!r} in "
                f"{shown(url)}. Instead, {ways_out}."
            )
