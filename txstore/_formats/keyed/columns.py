"""Tells which column of a table of references holds what, from the columns' names.

A *role* is what a column holds: a chunk's `key`, the `path`, `offset` and `size` of a reference, or `raw` bytes. Tools
name these in many ways, so case, punctuation and a "byte" at either end are ignored.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

ROW_COLUMNS = ("path", "offset", "size", "raw")

# Only names that can mean nothing else: `end` may or may not count the last byte, and `data` could be anything.
_OTHER_NAMES = {
    "key": ("chunkkey", "storekey", "zarrkey"),
    "path": ("url", "uri", "href", "location", "file", "filename", "filepath", "fileurl", "fileuri"),
    "offset": ("start", "begin", "fileoffset", "startoffset"),
    "size": ("length", "len", "nbytes"),
    "raw": ("inlinedata", "rawdata"),
}
_ROLES = {name: role for role, names in _OTHER_NAMES.items() for name in (role, *names)}
_ROW_NUMBERS = re.compile(r"|index|level0|indexlevel\d+|unnamed\d+|column0+|row(nr|id)?")


def role_of(name: str) -> str | None:
    """Return the role of a column of this name, or None. `Byte Offset` and `start` both give `offset`."""
    return _ROLES.get(_bare(name))


def find_columns(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """Return the names of the columns to read, by role. Raise ValueError if they cannot make a table of references.

    If a wanted role has no column, the unknown columns come too, under their own names, so that the caller can check
    that none of them holds what is missing.
    """
    found = _by_role(names, wanted)
    if "path" in found and ("offset" in found) != ("size" in found):
        raise ValueError(f"it must have both of the columns offset and size, or neither; it has {', '.join(names)}")
    if not found.keys() & {"path", "raw"} or ("key" in wanted and "key" not in found):
        raise ValueError(f"it is not a table of {', '.join(wanted)}; its columns are {', '.join(names)}")
    if len(found) == len(wanted):
        return found
    return found | {name: name for name in names if not role_of(name) and not _ROW_NUMBERS.fullmatch(_bare(name))}


def _by_role(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """Return the column for each wanted role that has one. Raise ValueError if two could have the same role."""
    candidates = {role: [name for name in names if role_of(name) == role] for role in wanted}
    known = {role: group for role, group in candidates.items() if group}
    exact = {role: [name for name in group if name.strip().lower() == role] for role, group in known.items()}
    # In a table that uses our names throughout, `url` or `length` is an extra. In any other, it is a rival.
    chosen = exact if all(exact.values()) else known
    for role, group in chosen.items():
        if len(group) > 1:
            raise ValueError(f"both {group[0]!r} and {group[1]!r} could be its column {role}. Drop one of them")
    return {role: group[0] for role, group in chosen.items()}


def _bare(name: str) -> str:
    """Reduce a name to its lower-case letters and digits, without a "byte" or "bytes" at either end."""
    return re.sub(r"^bytes?(?=.)|(?<=...)(in)?bytes?$", "", re.sub(r"[\W_]", "", name.lower()))
