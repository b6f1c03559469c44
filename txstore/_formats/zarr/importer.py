"""Importing a Zarr store."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from txstore._api.store import Store
from txstore._formats.keyed.identity import identity_of
from txstore._formats.keyed.nodes import read_for_import
from txstore._formats.keyed.part import KeyedPart, import_request
from txstore._formats.keyed.router import Router
from txstore._formats.url_resolver import UrlResolver
from txstore._formats.zarr.files import open_zarr_files
from txstore._formats.zarr.listing import ZarrListing
from txstore._ingest.destination import Destination
from txstore._ingest.report import ImportReport
from txstore._ingest.request import Existing
from txstore._runtime import Progress, no_progress
from txstore._storage.urls import Url


def import_zarr(
    source: Any,
    store: Store,
    *,
    group: str = "",
    zarr_format: int | None = None,
    virtual: bool = False,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    mask_fill_value: bool | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    along: str | Sequence[str] | None = None,
    existing: Existing = "error",
    allow_gaps: bool = False,
) -> ImportReport:
    """Import a Zarr v2 or v3 store into a session's store.

    `source` is a folder, a URL, a zip file or any Zarr store object. Its chunks are copied, or with `virtual=True`
    referenced where they are. The other options are as for `import_kerchunk`.

    Returns an ImportReport. Raises AlreadyExistsError if a node is in the way, and a TxstoreError if the source cannot
    be read or does not fit. The session is then as it was.
    """
    destination = Destination(store, group, overwrite=overwrite)
    request = import_request(destination, append_dim, allow_duplicates, along, existing, allow_gaps)
    identity = identity_of(source, storage_options, mask_fill_value) if along else None
    listing = ZarrListing(open_zarr_files(source, storage_options, by_reference=virtual))
    nodes, converted = read_for_import(destination, listing.documents, listing.files.name, zarr_format, mask_fill_value)
    router = Router(nodes, strict=False)
    part = KeyedPart(
        destination,
        nodes,
        converted,
        batches=lambda: (routed for batch in listing.listed for routed in router.route(batch)),
        total=listing.count,
        urls=UrlResolver(),
        repeats="refused",
        progress=progress or no_progress,
        resolve=lambda refs, are_chunks: [listing.located(refs)] if virtual and are_chunks else listing.read(refs),
    )
    report = part.load(request, identity)
    return replace(report, prefixes=_shared_folder(report.prefixes), notes=(*report.notes, *router.notes))


def _shared_folder(prefixes: Sequence[str]) -> tuple[str, ...]:
    """Return the one folder that holds them all, if there are any."""
    if not prefixes:
        return ()
    urls = [Url(prefix) for prefix in prefixes]
    folder = posixpath.commonpath([url.without_scheme for url in urls]).removesuffix("/")
    return (f"{urls[0].scheme}://{folder}/",)
