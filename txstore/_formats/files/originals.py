"""What the files behind some references say of a variable, and whether they agree.

Joining references keeps only the first file's packing, mask and units. Only files that are allowed are looked at.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from txstore._api.door import SourceAccess
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._formats.files.lookups import Lookup
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import mean_the_same
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import shown

if TYPE_CHECKING:
    from txstore._api.repository import Repository

NOT_ALLOWED = "it is not allowed. Open the repository with allow_virtual"
FOREIGN = "it is not a netCDF, HDF5, TIFF or GRIB file with this variable"
"""Such a file was looked at, and says nothing. One that could not be looked at may say something else than the rest."""
_CHUNK_KEY = re.compile(r"(/c)?([/.]\d+)+$")

FileOffsets = Iterable[tuple[str, int]]
"""The URLs of an array's files, each with the offset of one of the array's chunks there."""
Originals = dict[str, ArrayInfo | str]
"""By URL, a variable as that file has it, or else why that is not known."""


def are_joined(files: FileOffsets) -> bool:
    """Say whether they are several originals. The chunks of one Zarr array are files too, yet share attributes."""
    origins = (url if offset else _CHUNK_KEY.sub("", url) for url, offset in files)
    first = next(origins, None)
    return any(origin != first for origin in origins)


def look_up(
    repository: Repository, wanted: Mapping[str, FileOffsets], progress: Progress = no_progress
) -> dict[str, Originals]:
    """Find each array, which is named by its path, in each of its files. A file is opened once."""
    offsets_by_file: dict[str, dict[str, int]] = {}
    found: dict[str, Originals] = {path: {} for path in wanted}
    for path, files in wanted.items():
        for url, offset in files:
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


def known(originals: Originals) -> dict[str, ArrayInfo]:
    return {url: each for url, each in originals.items() if isinstance(each, ArrayInfo)}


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
