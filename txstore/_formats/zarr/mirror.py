"""Making a session equal to a plain Zarr store, key for key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from txstore._api.door import all_or_nothing, delete_keys, get_key, set_key
from txstore._errors import VirtualAccessError, VirtualSourceError
from txstore._format.envelope import checksum
from txstore._formats.zarr.files import open_zarr_files
from txstore._formats.zarr.listing import ZarrListing
from txstore._ingest.destination import Destination
from txstore._ingest.documents import check_key
from txstore._model.array_info import refuse_pickle
from txstore._model.metadata import parse_metadata
from txstore._model.untrusted import parse_document
from txstore._runtime import Progress, no_progress

if TYPE_CHECKING:
    from txstore._api.session import Session

Fingerprint = tuple[int, int]
"""The size and checksum of a value."""


@dataclass(frozen=True)
class MirrorReport:
    keys_written: int
    keys_deleted: int
    keys_unchanged: int
    bytes_written: int


def mirror_zarr(
    source: Any,
    store: Any,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> MirrorReport:
    """Make a session hold exactly the keys and bytes of a Zarr store, unconverted. Only what differs is stored."""
    session, progress = Destination(store, "", overwrite=True).session, progress or no_progress
    listing = ZarrListing(open_zarr_files(source, storage_options))
    check_documents(listing)
    # Documents go first, so that each chunk finds its array.
    keys = [
        *listing.documents,
        *listing.consolidated,
        *(key for part in listing.listed for key in part.keys.to_pylist()),
    ]
    written = bytes_written = 0
    with all_or_nothing(session):
        stored = dict(_fingerprints(session))
        gone = stored.keys() - set(keys)
        delete_keys(session, gone)
        for done, (key, data) in enumerate(zip(keys, listing.files.read_many(keys), strict=True), 1):
            if key not in stored or not _holds(session, key, stored[key], data):
                check_key(key)
                set_key(session, key, data)
                written, bytes_written = written + 1, bytes_written + len(data)
            progress("Comparing keys", done, len(keys))
    return MirrorReport(written, len(gone), len(keys) - written, bytes_written)


def fingerprint(data: bytes) -> Fingerprint:
    return len(data), checksum(data)


def check_documents(listing: ZarrListing) -> None:
    for key, data in listing.documents.items():
        parse_document(data, f"{key} in {listing.files.name}")
        path, _, name = key.rpartition("/")
        if (metadata := parse_metadata({name: data})).kind == "array":
            refuse_pickle(path, metadata)


def _fingerprints(session: Session) -> Iterator[tuple[str, Fingerprint | None]]:
    """Every key in the session. A native chunk comes with its fingerprint, so that it need not be fetched."""
    yield from ((key, None) for key in session.list_keys())
    for node in session.nodes():
        for batch in session.references(node.path) if node.kind == "array" else ():
            for key, size, digest in zip(
                *(batch[name].to_pylist() for name in ("key", "size", "checksum")), strict=True
            ):
                if digest is not None:
                    yield key, (size, digest)


def _holds(session: Session, key: str, stored: Fingerprint | None, data: bytes) -> bool:
    if stored is not None:
        return stored == fingerprint(data)
    try:
        return get_key(session, key) == data
    except (VirtualAccessError, VirtualSourceError):  # a reference that cannot be followed is replaced by the bytes
        return False
