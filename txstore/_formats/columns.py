"""Telling which column of a table holds what."""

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
    """What a column of this name holds: `Byte Offset` and `start` both give `offset`."""
    return _ROLES.get(_bare(name))


def find_columns(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """The columns to read, by role. If a role is vacant, unknown columns come too, under their names, to be checked."""
    found = _by_role(names, wanted)
    if "path" in found and ("offset" in found) != ("size" in found):
        raise ValueError(f"it must have both of the columns offset and size, or neither; it has {', '.join(names)}")
    if not found.keys() & {"path", "raw"} or ("key" in wanted and "key" not in found):
        raise ValueError(f"it is not a table of {', '.join(wanted)}; its columns are {', '.join(names)}")
    if len(found) == len(wanted):
        return found
    return found | {name: name for name in names if not role_of(name) and not _ROW_NUMBERS.fullmatch(_bare(name))}


def _by_role(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    known = {role: group for role in wanted if (group := [name for name in names if role_of(name) == role])}
    exact = {role: [name for name in group if name.strip().lower() == role] for role, group in known.items()}
    # In a table that uses our names throughout, `url` or `length` is an extra. In any other, it is a rival.
    chosen = exact if all(exact.values()) else known
    for role, group in chosen.items():
        if len(group) > 1:
            raise ValueError(f"both {group[0]!r} and {group[1]!r} could be its column {role}. Drop one of them")
    return {role: group[0] for role, group in chosen.items()}


def _bare(name: str) -> str:
    return re.sub(r"^bytes?(?=.)|(?<=...)(in)?bytes?$", "", re.sub(r"[\W_]", "", name.lower()))
