"""Store keys: which of them name a node's metadata, and how chunk coordinates are spelled in the others.

A *key* is what Zarr asks a store for, such as `air/c/0/1`. A *path* names an array or a group. It has no slash at
either end, and the root's is empty. A *document* is a key that holds a node's metadata, such as `air/zarr.json`.
"""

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
"""How chunk names are written. The four values stand for `c/0/0`, `c.0.0`, `0.0` and `0/0`, in that order."""

COORDINATE_PATTERN = "(?:0|[1-9][0-9]{0,17})"
_CHUNK_ENDING = re.compile(r"(?:\A|/)(?:c|[0-9]+)(?:(?:/[0-9]+){0,64}|(?:\.[0-9]+){1,64})\Z")


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The form of an array's chunk keys: how many coordinates they have, and how those are spelled."""

    rank: Annotated[int, msgspec.Meta(ge=0, le=MAX_RANK)]
    spelling: Spelling

    @classmethod
    def of(cls, rank: int, spelling: Spelling) -> Layout:
        """Make a layout. Spellings that give the same keys at this rank give equal layouts."""
        if spelling == "/" and rank < 2:
            return cls(rank, ".")
        return cls(rank, "c/" if spelling == "c." and rank == 0 else spelling)

    def spell(self, coords: Coords) -> str:
        """Return the name of the chunk at some coordinates, which is its key without the array's path."""
        parts = ["c", *map(str, coords)] if self.spelling[0] == "c" else [*map(str, coords)] or ["0"]
        return self.spelling[-1].join(parts)

    def parse(self, text: str) -> Coords | None:
        """Return the coordinates of the chunk with this name, or None if `spell` would never give the name."""
        match = _pattern(self.rank, self.spelling).fullmatch(text)
        return None if match is None else tuple(map(int, match.groups()))

    def parse_folder(self, folder: str) -> Coords | None:
        """Return the leading coordinates that all the chunks below a folder within the array share.

        With the spelling `c/`, the folder `c/3` gives `(3,)`. Return None if no chunk can be below the folder.
        """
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
    """Say whether text can be encoded as UTF-8, which a lone surrogate cannot."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def join(path: str, name: str) -> str:
    """Join a path and a name with a slash. If either is empty, return the other."""
    return f"{path}/{name}" if path and name else path or name


def folder_prefix(path: str) -> str:
    """Return what the keys below a path begin with: the path and a slash, or nothing for the root."""
    return f"{path}/" if path else ""


def is_node_path(path: str) -> bool:
    """Say whether a node can have this path: it is the root's, or none of its parts is empty."""
    return not path or "" not in path.split("/")


def is_within(path: str, ancestor: str) -> bool:
    """Say whether a path is the ancestor itself, or below it."""
    return path == ancestor or path.startswith(folder_prefix(ancestor))


def ancestors(path: str) -> Iterator[str]:
    """Yield the paths above this one, nearest first and ending with the root. The root has none."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def split_document(key: str) -> tuple[str, str] | None:
    """Split the key of a metadata document into its node's path and its name. Return None for any other key."""
    path, _, name = key.rpartition("/")
    return (path, name) if name in DOCUMENT_NAMES and is_node_path(path) and key[0] != "/" else None


def chunk_folder(key: str) -> str | None:
    """Return the shortest path of an array that could have this key as a chunk, or None if no array could."""
    match = _CHUNK_ENDING.search(key)
    return None if match is None else key[: match.start()]


def chunk_splits(key: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read a key as an array's path and a chunk's name, the longest path first.

    These are only candidates. Whether there is such an array, and it spells its chunks so, is for the caller to see.
    """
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


# Bookkeeping

KNOWN_FILES = ".imported"
"""The folder, below a coordinate, in which `import_files` notes what it has imported."""
KNOWN_FILE_BYTES = 32
"""Each key in that folder is a row of entries of this size, which stand each by itself."""
BEFORE_A_RESAVE = "resaved-"
"""How the names of the keys in that folder begin that are from before the dataset was saved anew."""
ALLOWS_GAPS = ".gaps"
"""The key, below an array, whose presence says that a step with no chunk is a gap, which is waiting for its data.
It holds the names of the dimensions that steps differ on, as a JSON list."""
EXPORT_RECORD = ".exported"
"""The file in which an export that is kept up to date notes what it has written."""
CHECKOUT_RECORD = ".checkout"
"""The file in which a checkout notes its base, and what it has written."""


def is_bookkeeping(key: str) -> bool:
    """Say whether a key means something only where it is, and so is neither imported, exported nor served."""
    return key.rpartition("/")[2] in (ALLOWS_GAPS, EXPORT_RECORD, CHECKOUT_RECORD) or lists_known_files(key)


def is_or_holds_bookkeeping(path: str) -> bool:
    """Say whether a name in a listing, which may be that of a key or of a folder, is to be left out as bookkeeping."""
    return is_bookkeeping(path) or is_bookkeeping(f"{path}/")


def lists_known_files(key: str) -> bool:
    return key.rpartition("/")[0].rpartition("/")[2] == KNOWN_FILES
