"""Catches a reference set that was combined from files which are packed differently.

An array is *packed* if its stored numbers must be scaled and offset to give its values. Kerchunk keeps only the first
file's scale and offset, so the others would read as wrong numbers.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NoReturn

from txstore._api.door import SourceAccess
from txstore._errors import Message, Wording
from txstore._formats.files.originals import FOREIGN, NOT_ALLOWED, are_joined, error_for, look_up, require_alike
from txstore._formats.keyed.part import KeyedPart
from txstore._formats.keyed.rows import Chunks
from txstore._model.array_info import ArrayInfo
from txstore._runtime import Progress
from txstore._storage.input_files import shown

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_WAYS_OUT = "import the files with import_files, or each file's own references with along"


def require_one_packing(repository: Repository, part: KeyedPart, progress: Progress) -> None:
    """Compare the files of each packed array that has several, and refuse if they differ or cannot be opened.

    Files in a format that we do not know are taken as the set describes them, as are all if sources go unchecked.
    """
    packed = {path for path, array in part.arrays.items() if ArrayInfo.of(path, array).is_packed}
    if not packed or not SourceAccess(repository).is_checked:
        return
    offsets = _offsets_by_file(part, packed)
    joined = {path: files.items() for path, files in offsets.items() if are_joined(files.items())}
    for path, originals in look_up(repository, joined, progress).items():
        require_alike(path, originals, _WAYS_OUT)
        for url, original in originals.items():
            if isinstance(original, str) and original != FOREIGN:
                _refuse_unchecked(path, url, original)


def _refuse_unchecked(path: str, url: str, why: str) -> NoReturn:
    allow = Message("it is not allowed. Allow the files with ", Wording("allow_virtual", "--allow"))
    raise error_for(why)(
        Message(
            f"{path!r} joins files, which may differ in their packing. Cannot check {shown(url)}: ",
            allow if why == NOT_ALLOWED else why,
            ". If you know that they are packed alike, you can use ",
            Wording("check_sources=False", "--no-check-sources"),
            " instead.",
        )
    )


def _offsets_by_file(part: KeyedPart, paths: Collection[str]) -> dict[str, dict[str, int]]:
    """Return, for each of some arrays, the offset of one of its chunks in each file that it refers to."""
    found: dict[str, dict[str, int]] = {}
    for batch in part.batches():
        if isinstance(batch, Chunks) and batch.array in paths:
            offsets = found.setdefault(batch.array, {})
            offsets.update((part.urls.resolve(url), offset) for url, offset in batch.refs.offsets_by_url().items())
    return found
