"""The records that make up a snapshot. Each is stored as a MessagePack array of its fields, in order."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Annotated, Generic, Literal, TypeVar

import msgspec

from txstore._format.keys import COORDINATE_LIMIT, Layout
from txstore._format.names import ObjectName, SnapshotId

V = TypeVar("V")

TO_THE_END = -1
"""The length of a virtual reference that runs to the end of a source of unknown size."""
OFFSET_LIMIT = 2**62
LENGTH_LIMIT = 2**40
_LARGEST_COUNT = 2**63 - 1

Count = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST_COUNT)]
Offset = Annotated[int, msgspec.Meta(ge=0, lt=OFFSET_LIMIT)]
Length = Annotated[int, msgspec.Meta(ge=0, lt=LENGTH_LIMIT)]
Checksum = Annotated[int, msgspec.Meta(ge=0)]
Height = Annotated[int, msgspec.Meta(ge=0, le=32)]
Coordinate = Annotated[int, msgspec.Meta(ge=0, lt=COORDINATE_LIMIT)]


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class Pointer(Record, frozen=True, tag=0):
    """Where a page is, and the checksum in its envelope."""

    object: ObjectName
    offset: Offset
    length: Length
    checksum: Checksum


Link = Pointer | bytes
"""A page elsewhere, or a small one in place."""


class Stamp(Record, frozen=True):
    """What a source looked like when it was referenced."""

    size: Count
    etag: str | None = None
    modified_ns: int | None = None


class Source(Record, frozen=True):
    """Somebody else's file. `relocations_seen` counts the relocations that came before it, and do not apply."""

    url: str
    stamp: Stamp | None
    relocations_seen: Count
    held_to: Count | None = None
    """For a file that could not be looked at: the second, counted from 1970, since which it must not have changed."""


class Restamp(Record, frozen=True):
    old: Stamp
    new: Stamp


class Inline(Record, frozen=True, tag=0):
    data: bytes

    @property
    def length(self) -> int:
        return len(self.data)


class Native(Record, frozen=True, tag=1):
    object: ObjectName
    offset: Offset
    length: Length
    checksum: Checksum


class Virtual(Record, frozen=True, tag=2):
    source: Source
    offset: Offset
    length: Annotated[int, msgspec.Meta(ge=TO_THE_END, lt=LENGTH_LIMIT)]


Value = Inline | Native | Virtual


class Totals(Record, frozen=True):
    """Rows and their bytes, by kind."""

    tombstones: Count = 0
    inline: Count = 0
    native: Count = 0
    virtual: Count = 0
    inline_bytes: Count = 0
    native_bytes: Count = 0
    virtual_bytes: Count = 0
    unsized: Count = 0
    """Virtual rows that run to the end of their source, whose bytes are not counted."""

    @property
    def chunks(self) -> int:
        return self.inline + self.native + self.virtual

    @property
    def rows(self) -> int:
        return self.chunks + self.tombstones

    @classmethod
    def of(cls, values: Iterable[Value | None]) -> Totals:
        tombstones = inline = native = virtual = inline_bytes = native_bytes = virtual_bytes = unsized = 0
        for value in values:
            if value is None:
                tombstones += 1
            elif type(value) is Inline:
                inline += 1
                inline_bytes += value.length
            elif type(value) is Native:
                native += 1
                native_bytes += value.length
            else:
                virtual += 1
                if value.length == TO_THE_END:
                    unsized += 1
                else:
                    virtual_bytes += value.length
        return cls(tombstones, inline, native, virtual, inline_bytes, native_bytes, virtual_bytes, unsized)

    def __add__(self, other: Totals) -> Totals:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Totals(*(min(left + right, _LARGEST_COUNT) for left, right in pairs))


class Listed(Record, frozen=True, tag=1):
    """A few rows in place of a page. Columns do not pay for so few, and most commits write no more."""

    coords: tuple[tuple[Coordinate, ...], ...]
    values: tuple[Value | None, ...]

    def __post_init__(self) -> None:
        if len(self.coords) != len(self.values) or len(set(map(len, self.coords))) != 1:
            raise ValueError("coordinates and values do not pair up")
        if not all(map(operator.lt, self.coords, self.coords[1:])):
            raise ValueError("rows are out of order")

    def as_dict(self) -> dict[tuple[int, ...], Value | None]:
        return dict(zip(self.coords, self.values, strict=True))


class Span(Record, frozen=True):
    """Part of a run: rows if `height` is 0, or else a directory of lower spans."""

    first: tuple[Coordinate, ...]
    last: tuple[Coordinate, ...]
    totals: Totals
    height: Height
    link: Link | Listed

    def __post_init__(self) -> None:
        link = self.link
        if isinstance(link, Listed) and (self.height, self.first, self.last) != (0, link.coords[0], link.coords[-1]):
            raise ValueError("a span does not fit its rows")


Run = tuple[Span, ...]
"""Rows in order of their coordinates, each coordinate at most once."""


class Index(Record, frozen=True):
    """An array's chunks: runs, newest first. `shift` changes whenever the array is shifted."""

    layout: Layout
    runs: tuple[Run, ...] = ()
    shift: bytes = b""

    def __post_init__(self) -> None:
        for run in self.runs:
            _check_run(run, self.layout.rank)


class Directory(Record, frozen=True):
    spans: Run

    def __post_init__(self) -> None:
        _check_run(self.spans, len(self.spans[0].first) if self.spans else 0)


def _check_run(run: Run, rank: int) -> None:
    last = None
    for span in run:
        if not (len(span.first) == len(span.last) == rank and span.first <= span.last):
            raise ValueError("a span has impossible bounds")
        if last is not None and span.first <= last:
            raise ValueError("spans are out of order")
        last = span.last
    if last is None:
        raise ValueError("a run is empty")


class Node(Record, frozen=True):
    id: bytes
    documents: dict[str, bytes]
    index: Index | None = None


class TablePage(Record, Generic[V], frozen=True):
    """A leaf has a value for each key. Higher pages have a child for each key, which is the child's first."""

    height: Height
    keys: list[str]
    values: list[V]
    children: list[Pointer]

    def __post_init__(self) -> None:
        counts = (0, len(self.keys)) if self.height else (len(self.keys), 0)
        if (len(self.values), len(self.children)) != counts or (self.height and not self.keys):
            raise ValueError("keys and values do not pair up")
        if not all(map(operator.lt, self.keys, self.keys[1:])):
            raise ValueError("keys are out of order")


class Roots(Record, frozen=True):
    """The top pages of the node table, and of the table of values that are neither metadata nor indexed chunks."""

    nodes: TablePage[Node]
    values: TablePage[Value]


Effect = Literal["edit", "create", "remove", "replace", "reinterpret"]


class NodeWrite(Record, frozen=True):
    """What a commit did to one path, in as much detail as the conflict rules need."""

    path: str
    effect: Effect
    group_digest: bytes | None = None
    """Of a created group's metadata."""
    attributes: tuple[str, ...] = ()
    resized: bool = False
    cut: tuple[Count | None, ...] = ()
    """For each axis that shrank, the first chunk that lost elements."""
    chunks: Run = ()


class WriteSet(Record, frozen=True):
    nodes: tuple[NodeWrite, ...] = ()
    keys: tuple[str, ...] = ()


class Snapshot(Record, frozen=True):
    id: SnapshotId
    roots: Roots
    write_set: Link


class StagedHeader(Record, frozen=True):
    """Begins a staged write. A `length` of None is a deletion; otherwise that many bytes follow."""

    key: str
    length: Length | None
    checksum: Checksum
