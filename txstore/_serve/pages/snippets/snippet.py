"""What the snippets of every tool share: where a snapshot is served, and which of an array's cells are shown."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from txstore._api.door import SessionDataset, list_folder
from txstore._display import size
from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._model.array_info import ArrayInfo, codecs_of
from txstore._serve.pages.pictures.bounded_array import MOST_BYTES
from txstore._serve.pages.pictures.slices import Slice

_MOST_MEMBERS = 2000


class Snippet(NamedTuple):
    tool: str
    code: str
    note: str = ""


@dataclass(frozen=True)
class Served:
    """A snapshot, and the URL at which the visitor reaches the app."""

    base_url: str
    dataset: SessionDataset

    def url(self, view: str, path: str) -> str:
        return f"{self.base_url}/{view}/{join(self.dataset.session.snapshot_id, quote(path))}"

    def arrays_in(self, group: str) -> list[ArrayInfo] | None:
        """Describe a group's arrays. Return None if it is no group, or has too many members to go through."""
        if self.dataset.node(group).kind != "group" or len(list_folder(self.dataset.session, group)) > _MOST_MEMBERS:
            return None
        return list(self.dataset.arrays_in(group).values())

    def inherited(self, group: str, arrays: Iterable[ArrayInfo]) -> dict[str, list[str]]:
        """Return, by group, the names of the coordinates that some arrays of a group have from the groups above."""
        found: dict[str, list[str]] = {}
        axes = {axis for info in arrays for axis in info.lengths}
        for name, length in sorted(axes):
            path = self.dataset.coordinate_of(join(group, name), name)
            if path and path != join(group, name) and self.dataset.node(path).shape == (length,):
                found.setdefault(path.rpartition("/")[0], []).append(name)
        return found


class Selection:
    """The cells of a slice, or with None of the whole array, as an index for each axis."""

    def __init__(self, info: ArrayInfo, cut: Slice | None) -> None:
        self.info, self.cut = info, cut
        self._parts = cut.parts if cut else [*map(range, info.shape)]
        self.indexes: list[int | slice] = []
        for axis, (part, length) in enumerate(zip(self._parts, info.shape, strict=True)):
            if cut and axis not in (*cut.shown, cut.colours):
                self.indexes.append(part.start)
            else:
                self.indexes.append(slice(None) if len(part) == length else slice(part.start, part.stop))

    def subscript(self, separator: str) -> str:
        """Write it as it stands between NumPy's square brackets."""
        return separator.join(
            str(at) if isinstance(at, int) else ":" if at.stop is None else f"{at.start}:{at.stop}"
            for at in self.indexes
        )

    @property
    def note(self) -> str:
        """A word on its size, if that is more than a picture may read, as it can be in a sparse array."""
        count = math.prod(map(len, self._parts)) * self.info.dtype.itemsize
        return f"makes {size(count)}, so zoom in first" if count > MOST_BYTES else ""


def view_of(arrays: Iterable[ArrayInfo]) -> str:
    """Return the view that readers without txstore can decode: the stored one, unless it has a codec of ours."""
    with contextlib.suppress(TxstoreError):
        codecs = (codec for info in arrays if info.metadata for codec in codecs_of(info.path, info.metadata))
        if any(codec.name.startswith("txstore") for codec in codecs):
            return "plain"
    return "stored"
