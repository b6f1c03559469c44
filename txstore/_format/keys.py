"""Store keys: which name a node's metadata, and how chunk coordinates are spelled."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

DOCUMENT_NAMES = frozenset({"zarr.json", ".zarray", ".zgroup", ".zattrs"})
MAX_RANK = 64
COORDINATE_LIMIT = 10**18

Coords = tuple[int, ...]
Spelling = Literal["c/", "c.", ".", "/"]
"""`c/0/0`, `c.0.0`, `0.0` and `0/0`, in that order."""

COORDINATE_PATTERN = "(?:0|[1-9][0-9]{0,17})"
_CHUNK_ENDING = re.compile(r"(?:\A|/)(?:c|[0-9]+)(?:(?:/[0-9]+){0,64}|(?:\.[0-9]+){1,64})\Z")


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The form of an array's chunk keys."""

    rank: Annotated[int, msgspec.Meta(ge=0, le=MAX_RANK)]
    spelling: Spelling

    @classmethod
    def of(cls, rank: int, spelling: Spelling) -> Layout:
        """A layout, in the one form shared by all spellings that give the same keys at this rank."""
        if spelling == "/" and rank < 2:
            return cls(rank, ".")
        return cls(rank, "c/" if spelling == "c." and rank == 0 else spelling)

    def spell(self, coords: Coords) -> str:
        parts = ["c", *map(str, coords)] if self.spelling[0] == "c" else [*map(str, coords)] or ["0"]
        return self.spelling[-1].join(parts)

    def parse(self, text: str) -> Coords | None:
        """The coordinates that are spelled exactly so, if any."""
        match = _pattern(self.rank, self.spelling).fullmatch(text)
        return None if match is None else tuple(map(int, match.groups()))

    def parse_folder(self, folder: str) -> Coords | None:
        """The leading coordinates of the chunks below a folder within the array. None if none can be there."""
        if not folder:
            return ()
        depth = folder.count("/") + (self.spelling == "/")
        if self.spelling[-1] != "/" or depth >= self.rank:
            return None
        return Layout(depth, self.spelling).parse(folder)


@lru_cache(maxsize=4 * (MAX_RANK + 1))
def _pattern(rank: int, spelling: Spelling) -> re.Pattern[str]:
    numbers = [f"({COORDINATE_PATTERN})"] * rank
    return re.compile(re.escape(spelling[-1]).join(["c", *numbers] if spelling[0] == "c" else numbers or ["0"]))


def is_storable(text: str) -> bool:
    """Whether text can be encoded as UTF-8, which a lone surrogate cannot."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path and name else path or name


def folder_prefix(path: str) -> str:
    """What the keys below a path begin with."""
    return f"{path}/" if path else ""


def is_node_path(path: str) -> bool:
    return not path or "" not in path.split("/")


def is_within(path: str, ancestor: str) -> bool:
    """Whether a path is the ancestor itself, or below it."""
    return path == ancestor or path.startswith(folder_prefix(ancestor))


def ancestors(path: str) -> Iterator[str]:
    """The paths above this one, nearest first, ending with the root."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def split_document(key: str) -> tuple[str, str] | None:
    """The node path and document name, if the key is that of a metadata document."""
    path, _, name = key.rpartition("/")
    return (path, name) if name in DOCUMENT_NAMES and is_node_path(path) and key[0] != "/" else None


def chunk_folder(key: str) -> str | None:
    """If a key could be a chunk's, the shortest path of an array whose chunk it could be."""
    match = _CHUNK_ENDING.search(key)
    return None if match is None else key[: match.start()]


def chunk_splits(key: str) -> Iterator[tuple[str, str]]:
    """Each way to read a key as an array's path and a chunk's name, the longest path first."""
    if not key or key[-1] not in "0123456789c":
        return
    end = len(key)
    for _ in range(MAX_RANK + 1):
        cut = key.rfind("/", 0, end)
        if cut == 0:
            return
        yield key[: max(cut, 0)], key[cut + 1 :]
        if cut < 0 or not key[cut + 1 : end].isdigit():
            return
        end = cut
