"""Catches a reference set that was combined from files which are packed differently.

Kerchunk keeps the first file's scale and offset, so the others would read as wrong numbers.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from txstore._interop.exchange.nodes import arrays_of
from txstore._interop.exchange.rows import Chunks
from txstore._interop.formats.files.originals import Files, look_up, require_alike
from txstore._interop.load.importing import Input
from txstore._interop.metadata.arrays import ArrayInfo

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_MOST_FILES = 256
"""A set may refer to a million files, and opening each would take as long as making the set did."""
_WAYS_OUT = "import the files with import_files, or each file's own references with along"


def require_one_packing(repository: Repository, given: Input) -> None:
    """Compare the allowed files of each packed array, or an even sample of them if they are many."""
    packed = {node.path for node in arrays_of(given.nodes) if ArrayInfo.of(node.path, node.given).is_packed}
    if not packed:
        return
    offsets = _offsets_by_file(given, packed)
    wanted = {path: _sample(list(files.items())) for path, files in offsets.items() if len(files) > 1}
    for path, originals in look_up(repository, wanted).items():
        require_alike(path, originals, _WAYS_OUT)


def _offsets_by_file(given: Input, paths: Collection[str]) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for batch in given.batches():
        if isinstance(batch, Chunks) and batch.array in paths:
            rows = batch.rows.where(batch.rows.is_reference)
            files, which = rows.distinct_paths()
            _, first_rows = np.unique(which, return_index=True)
            urls = map(given.urls.resolve, files)
            found.setdefault(batch.array, {}).update(zip(urls, rows.offset[first_rows].tolist(), strict=True))
    return found


def _sample(files: list[tuple[str, int]]) -> Files:
    positions = np.linspace(0, len(files) - 1, min(len(files), _MOST_FILES)).round().astype(int)
    return [files[position] for position in positions]
