"""Builds and parses the name of every stored object. `spec/README.md` lists them.

An *area* is a top folder of the repository. An object that can be collected has its *birth* in its name: the position
of the newest log entry that its writer had seen. So a collector can tell an object's age from a listing alone. Names
are spread over numbered folders, so that none grows without limit.

A *stage* is the folder through which copies of a session write; `_session/staging.py` says how. All the writes of one
key there share a *stem*, which is followed by the number of the write, its *generation*.
"""

from __future__ import annotations

import re
from typing import Annotated, Literal

import msgspec
import xxhash

from txstore._format.keys import chunk_folder

MARKER = "txstore.json"
HINT = "latest"
COLLECTED_AREAS = ("snapshots", "manifests", "chunks", "staging")
AREAS = ("log", "checkpoints", *COLLECTED_AREAS)
TOKEN_BYTES = 10

_PER_FOLDER = 5000
_CHECKPOINTED_PER_FOLDER = 100_000

_BORN = r"(\d{1,18})-[0-9a-f]{20}"
_PACK = rf"(?:chunks|manifests)/\d{{1,18}}/[0-9a-f]{{2}}/{_BORN}"
_STAGED = rf"staging/{_BORN}/[0-9a-f]{{2}}/[0-9a-f]{{32}}-\d{{1,18}}"
_COLLECTABLE = re.compile(rf"{_PACK}|{_STAGED}|staging/{_BORN}/(?:base|open)|snapshots/\d{{1,18}}/{_BORN}", re.ASCII)
_LOG_OBJECT = re.compile(r"(?:log|checkpoints/(?:state|history-\d+))/\d+/(\d{12,18})", re.ASCII)
_TEMPORARY_SUFFIX = re.compile(r"\.[0-9a-f]{16}\.tmp\Z")

ObjectName = Annotated[str, msgspec.Meta(pattern=rf"(?a)\A(?:{_PACK}|{_STAGED})\Z")]
"""The names that a record may point to. Decoding checks them, so a pointer cannot lead out of the repository."""
SnapshotId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{20}\Z")]


def entry(position: int) -> str:
    return f"log/{position // _PER_FOLDER}/{position:012d}"


def checkpoint(position: int) -> str:
    """Name the stored copy of the state after the entry at a position."""
    return f"checkpoints/state/{position // _CHECKPOINTED_PER_FOLDER}/{position:012d}"


def segment(start: int, length: int) -> str:
    """Name the stored copy of `length` entries, from the position `start` on."""
    return f"checkpoints/history-{length}/{start // _CHECKPOINTED_PER_FOLDER}/{start:012d}"


def snapshot(snapshot_id: str, birth: int) -> str:
    return f"snapshots/{birth // _PER_FOLDER}/{birth}-{snapshot_id}"


def pack(area: Literal["chunks", "manifests"], birth: int, token: bytes) -> str:
    """Name an object that holds values (in `chunks`) or pages (in `manifests`), end to end."""
    return f"{area}/{birth // _PER_FOLDER}/{token[:1].hex()}/{birth}-{token.hex()}"


def stage(birth: int, token: bytes) -> str:
    """Name the folder of a stage. The functions below take this name."""
    return f"staging/{birth}-{token.hex()}"


def stage_base(stage: str) -> str:
    """Name the object that holds the session's contents as they were when the stage began."""
    return f"{stage}/base"


def stage_open(stage: str) -> str:
    """Name the object that exists for as long as a stage takes writes."""
    return f"{stage}/open"


def stage_documents(stage: str) -> str:
    """Name the folder for the writes of all keys that cannot be chunks, so that those can be listed alone."""
    return f"{stage}/00"


def stage_markers(stage: str) -> str:
    """Name the folder for a stage's markers and large values, neither of which is a write."""
    return f"{stage}/01"


def stage_marker(stage: str, folder: str) -> str:
    """Name the marker which says that a stage has chunks in a folder of the store.

    It is named as a staged write is, so that every release of txstore collects it.
    """
    return staged(f"{stage_markers(stage)}/{xxhash.xxh3_128_hexdigest(folder.encode())}", 0)


def stage_large_value(stage: str, key: str, checksum: int) -> str:
    """Name the object for a staged value that is too large to go in one request with its header.

    It is kept with the markers, since it is not a write either. Its generation of 1 tells it from them.
    """
    digest = xxhash.xxh3_128_hexdigest(f"{checksum} {key}".encode())
    return staged(f"{stage_markers(stage)}/{digest}", 1)


def staged_stem(stage: str, key: str) -> str:
    """Return what the names of all the writes of a key in a stage begin with."""
    digest = xxhash.xxh3_128_hexdigest(key.encode())
    folder = stage_documents(stage) if chunk_folder(key) is None else f"{stage}/{max(digest[:2], '02')}"
    return f"{folder}/{digest}"


def staged(stem: str, generation: int) -> str:
    return f"{stem}-{generation}"


def parse_staged(name: str) -> tuple[str, int] | None:
    """Split the name of a staged write into its stem and generation. Return None for any other name."""
    stem, _, generation = name.rpartition("-")
    return (stem, int(generation)) if re.fullmatch(_STAGED, name, re.ASCII) else None


def birth_of(name: str) -> int | None:
    """Return the birth in the name of an object that can be collected, or None for any other name."""
    match = _COLLECTABLE.fullmatch(name)
    return None if match is None else int(match[match.lastindex or 0])


def position_of(name: str) -> int | None:
    """Return the log position in the name of an entry, checkpoint or segment, or None for any other name."""
    match = _LOG_OBJECT.fullmatch(name)
    return None if match is None else int(match[1])


def without_temporary_suffix(name: str) -> str:
    """Return the name that a temporary file on local disk was meant to get. Any other name is unchanged."""
    return _TEMPORARY_SUFFIX.sub("", name)
