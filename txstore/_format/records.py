"""The records that make up a snapshot. `spec/snapshots.md` defines their fields.

A snapshot has two *tables*, which are B-trees. One holds the *nodes*, its arrays and groups. The other holds any keys
that belong to no node. An array's chunks are in its *index*, a stack of *runs*. A run is a sorted list of *rows*, and a
row gives a chunk's coordinates and either its value or a *tombstone*, which says that it was deleted.

Tables and runs are stored in *pages*. A page never changes, so snapshots can share it.
"""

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
    """The base of all stored records.

    Each is a MessagePack array of its fields, so their order is part of the format.
    """


class Pointer(Record, frozen=True, tag=0):
    """Where a page is stored, and the checksum that its envelope must have."""

    object: ObjectName
    offset: Offset
    length: Length
    checksum: Checksum


Link = Pointer | bytes
"""A pointer to a page, or the envelope of a page so small that it is held in place."""


class Stamp(Record, frozen=True):
    """What a source looked like when it was referenced, by which a reader can tell that it has changed."""

    size: Count
    etag: str | None = None
    modified_ns: int | None = None


class Source(Record, frozen=True):
    """Somebody else's file, which virtual references point into.

    `stamp` is None if the writer did not look at the file. `relocations_seen` counts the relocations that were in the
    log when the reference was made. Only later ones apply to it.
    """

    url: str
    stamp: Stamp | None
    relocations_seen: Count
    held_to: Count | None = None
    """The second, counted from 1970, since which the file must not have changed. It stands in for a missing stamp."""
    origin: Checksum | None = None
    """If a push or a pull has altered the fields above, a digest of them as they were first stored."""


class Restamp(Record, frozen=True):
    """Says that a relocated source which had the stamp `old` has the stamp `new` at its new place."""

    old: Stamp
    new: Stamp


class Inline(Record, frozen=True, tag=0):
    """A value whose bytes are held in the record itself."""

    data: bytes

    @property
    def length(self) -> int:
        return len(self.data)


class Native(Record, frozen=True, tag=1):
    """A value that is a range of one of the repository's own objects."""

    object: ObjectName
    offset: Offset
    length: Length
    checksum: Checksum


class Virtual(Record, frozen=True, tag=2):
    """A value that is a range of a source. Unlike a native one, it has no checksum."""

    source: Source
    offset: Offset
    length: Annotated[int, msgspec.Meta(ge=TO_THE_END, lt=LENGTH_LIMIT)]


Value = Inline | Native | Virtual


class Totals(Record, frozen=True):
    """How many rows of each kind there are, and how many bytes their values have."""

    tombstones: Count = 0
    inline: Count = 0
    native: Count = 0
    virtual: Count = 0
    inline_bytes: Count = 0
    native_bytes: Count = 0
    virtual_bytes: Count = 0
    unsized: Count = 0
    """How many of the virtual rows run to the end of their source. Their bytes are not counted."""

    @property
    def chunks(self) -> int:
        return self.inline + self.native + self.virtual

    @property
    def rows(self) -> int:
        return self.chunks + self.tombstones

    @classmethod
    def of(cls, values: Iterable[Value | None]) -> Totals:
        """Count some values, among which None is a tombstone."""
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
    """A few rows that a span holds in place of a page. A value of None is a tombstone.

    Most commits write no more than a few rows, and for so few, columns cost more than they save.
    """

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
    """A part of a run, with its first and last coordinates and its totals, so that it can often be left unread.

    At height 0 it is a *leaf*, and `link` leads to rows. Higher up, `link` leads to a `Directory`.
    """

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
"""Rows in order of their coordinates, each coordinate at most once, divided into spans."""


class Index(Record, frozen=True):
    """An array's chunks, as a stack of runs, newest first. A row hides those at its coordinates in older runs.

    `shift` gets new random bytes whenever the array is shifted, which shows that its chunks have changed places.
    """

    layout: Layout
    runs: tuple[Run, ...] = ()
    shift: bytes = b""

    def __post_init__(self) -> None:
        for run in self.runs:
            _check_run(run, self.layout.rank)


class Directory(Record, frozen=True):
    """A page that lists spans, by which a long run is kept as a few spans that are one level higher."""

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
    """An array or a group.

    `id` stays the same when the node is edited or moved. `documents` holds its metadata, by name and verbatim. Only an
    array whose chunk keys we can spell is given an `index`.
    """

    id: bytes
    documents: dict[str, bytes]
    index: Index | None = None


class TablePage(Record, Generic[V], frozen=True):
    """One page of a table's B-tree.

    A leaf, at height 0, has a value for each key. A higher page has a child for each key, which is the first key in
    that child.
    """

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
    """The top pages of a tree's two tables. `values` holds the keys that are neither metadata nor indexed chunks."""

    nodes: TablePage[Node]
    values: TablePage[Value]


NO_ROOTS = Roots(TablePage(0, [], [], []), TablePage(0, [], [], []))
"""Those of a tree that holds nothing."""

Effect = Literal["edit", "create", "remove", "replace", "reinterpret"]


class NodeWrite(Record, frozen=True):
    """What a commit did to one path, in as much detail as the conflict rules need."""

    path: str
    effect: Effect
    group_digest: bytes | None = None
    """For a group that was created, a digest of its metadata. Two creations conflict unless these are equal."""
    attributes: tuple[str, ...] = ()
    """The names of the attributes that changed."""
    resized: bool = False
    cut: tuple[Count | None, ...] = ()
    """For each axis, the first chunk that lost elements, or None if it did not shrink. Empty if no axis did."""
    chunks: Run = ()
    """A row for each chunk that was written or deleted. Only the coordinates count."""


class WriteSet(Record, frozen=True):
    """What a commit did to its first parent. `keys` are those that it set or deleted in the table of values."""

    nodes: tuple[NodeWrite, ...] = ()
    keys: tuple[str, ...] = ()


class Snapshot(Record, frozen=True):
    """A committed tree, with a link to its write set. Its message and parents are in its log entry."""

    id: SnapshotId
    roots: Roots
    write_set: Link


class StagedHeader(Record, frozen=True):
    """Begins a staged write of a key. `length` and `checksum` are those of the value, and None is a deletion."""

    key: str
    length: Length | None
    checksum: Checksum
