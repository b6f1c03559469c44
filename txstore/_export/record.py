"""The record of what was copied to a folder, which lets a later run tell what has changed on either side.

An export that is kept up to date has one, and so does a checkout. It is a Parquet file with a row for each file that
was written. It lies in an array's folder, because zarr warns of any file in a group's folder that it does not know.

| File | Columns | Parquet metadata |
|---|---|---|
| `.exported` | `key`, `tag`, `size` | `name`: the record's own key |
| `.checkout` | `key`, `size`, `checksum` | `checkout`: JSON with `name` and the fields of `CheckoutOrigin` |

They differ in what they are compared with. An export's tags are the view's, to find what has changed in the snapshot
without reading it. A checkout's are those of the bytes, to find the files that have been edited.

People keep these folders for years, so both layouts must stay readable.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from txstore._api.door import checksum_in_tag, tag_of_bytes, tag_of_checksum
from txstore._export.view import View
from txstore._format.keys import CHECKOUT_RECORD, EXPORT_RECORD, join


class CopiedFile(NamedTuple):
    tag: str
    size: int

    @classmethod
    def of_bytes(cls, data: bytes) -> CopiedFile:
        return cls(tag_of_bytes(data), len(data))


UNKNOWN = CopiedFile("", -1)
"""Stands for a file that is ours to replace or remove, and that may hold anything."""


class CheckoutOrigin(NamedTuple):
    base: str
    """The id of the snapshot that the files were last the same as."""
    branch: str | None
    group: str
    repository: str | None = None
    """Its URL, with no secret. The records of earlier releases have none."""
    updating_to: str | None = None
    """The id of the snapshot that the files were being brought to, if that was cut short."""


_LATER_FIELDS = ("repository", "updating_to")


@dataclass
class CopyRecord:
    name: str
    """The record's own key in the folder. One that is found elsewhere is of another copy, or has been moved."""
    files: dict[str, CopiedFile] = field(default_factory=dict)
    origin: CheckoutOrigin | None = None
    """What a checkout was made from. An export has none."""

    @classmethod
    def for_view(
        cls, view: View, files: dict[str, CopiedFile], origin: CheckoutOrigin | None = None, *, was_at: str = ""
    ) -> CopyRecord:
        """Return a record that lies in the view's first array, or at its top if it has none.

        If the array that held an earlier record is still there, the new one takes that place.
        """
        file_name = CHECKOUT_RECORD if origin else EXPORT_RECORD
        names = [join(path, file_name) for path in view.array_paths()] or [file_name]
        return cls(was_at if was_at in names else names[0], files, origin)

    @classmethod
    def parse(cls, data: bytes, file_name: str) -> CopyRecord:
        """Read a record of the kind that a file's name says. Call it within `reading`, as the bytes may be anything."""
        # Arrow's threads need Python to let go of these bytes, and one that does so while it exits aborts the process.
        table = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)
        keys, sizes = table["key"].to_pylist(), table["size"].to_pylist()
        if file_name == EXPORT_RECORD:
            name, origin, tags = table.schema.metadata[b"name"].decode(), None, table["tag"].to_pylist()
        else:
            about = json.loads(table.schema.metadata[b"checkout"])
            name = about["name"]
            origin = CheckoutOrigin(about["base"], about["branch"], about["group"], *map(about.get, _LATER_FIELDS))
            tags = map(tag_of_checksum, sizes, table["checksum"].to_pylist())
        return cls(name, dict(zip(keys, map(CopiedFile, tags, sizes), strict=True)), origin)

    def to_bytes(self) -> bytes:
        keys, files = list(self.files), self.files.values()
        sizes = [file.size for file in files]
        if self.origin is None:
            columns = {"key": keys, "tag": [file.tag for file in files], "size": sizes}
            metadata = {"name": self.name}
        else:
            checksums = pa.array([checksum_in_tag(file.tag) for file in files], pa.uint64())
            columns = {"key": keys, "size": sizes, "checksum": checksums}
            metadata = {"checkout": json.dumps({"name": self.name, **self.origin._asdict()})}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, metadata=metadata), sink, compression="zstd")
        return bytes(sink.getvalue())

    def noting(
        self, files: Iterable[tuple[str, bytes]], tags: Mapping[str, str] | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """Pass on files that are being written, and note each: with its tag in `tags`, or else that of its bytes."""
        for key, data in files:
            self.files[key] = CopiedFile.of_bytes(data) if tags is None else CopiedFile(tags[key], len(data))
            yield key, data
