"""Catches a reference set that was combined from files which differ in their packing, or in their units of time.

An array is *packed* if its stored numbers must be scaled and offset to give its values. Kerchunk keeps only the first
file's scale, offset and units, so the others would read as wrong numbers or dates.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NoReturn

from txstore._api.source_access import SourceAccess
from txstore._errors import Message, Wording
from txstore._formats.files.originals import (
    FOREIGN,
    NOT_ALLOWED,
    are_joined,
    error_for,
    look_up,
    require_alike,
    what_often_differs,
)
from txstore._formats.keyed.part import KeyedPart
from txstore._formats.keyed.rows import Chunks
from txstore._model.array_info import describe_arrays
from txstore._runtime import Progress
from txstore._storage.input_files import shown

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_WAYS_OUT = "import the files with import_files, or each file's own references with along"


def require_one_packing(repository: Repository, part: KeyedPart, progress: Progress) -> None:
    """Compare the files of each array of packed data or times that has several. Refuse if they differ or fail to open.

    Files in a format that we do not know are taken as the set describes them, as are all if sources go unchecked.
    """
    at_risk = {path: what for path, info in describe_arrays(part.arrays).items() if (what := what_often_differs(info))}
    if not at_risk or not SourceAccess(repository).is_checked:
        return
    offsets = _offsets_by_file(part, at_risk)
    joined = {path: files.items() for path, files in offsets.items() if are_joined(files.items())}
    for path, originals in look_up(repository, joined, progress).items():
        require_alike(path, originals, _WAYS_OUT)
        for url, original in originals.items():
            if isinstance(original, str) and original != FOREIGN:
                _refuse_unchecked(path, at_risk[path], url, original)


def _refuse_unchecked(path: str, at_risk: str, url: str, why: str) -> NoReturn:
    allow = Message("it is not allowed. Allow the files with ", Wording("allow_virtual", "--allow"))
    raise error_for(why)(
        Message(
            f"{path!r} joins files, which may differ in their {at_risk}. Cannot check {shown(url)}: ",
            allow if why == NOT_ALLOWED else why,
            ". If you know that they agree, you can use ",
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
