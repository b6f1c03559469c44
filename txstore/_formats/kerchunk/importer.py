"""Importing a kerchunk reference set."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from txstore._api.store import Store
from txstore._errors import TxstoreError
from txstore._formats.kerchunk.json_sets import ReferenceSet
from txstore._formats.kerchunk.json_stream import pieces
from txstore._formats.kerchunk.packing import require_one_packing
from txstore._formats.kerchunk.parquet_sets import ParquetSet, zipped_set
from txstore._formats.keyed.documents import collect_documents, route_chunks
from txstore._formats.keyed.identity import identity_of
from txstore._formats.keyed.nodes import arrays_of, read_for_import
from txstore._formats.keyed.part import KeyedPart, Repeats, import_request
from txstore._formats.keyed.router import Router
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._formats.keyed.templates import Templates
from txstore._formats.url_resolver import UrlResolver, folder_of
from txstore._formats.zips import Zip
from txstore._ingest.destination import Destination
from txstore._ingest.report import ImportReport
from txstore._ingest.request import Existing
from txstore._runtime import Progress, no_progress
from txstore._storage.base import Storage
from txstore._storage.input_files import PARQUET_MAGIC, ZIP_MAGIC, File, locate, shown


def import_kerchunk(
    source: Any,
    store: Store,
    *,
    group: str = "",
    rewrite: Mapping[str, str] | None = None,
    templates: Mapping[str, str] | None = None,
    zarr_format: int | None = None,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    mask_fill_value: bool | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    along: str | Sequence[str] | None = None,
    existing: Existing = "error",
    allow_gaps: bool = False,
    sparse: bool = False,
) -> ImportReport:
    """Import a kerchunk reference set into a session's store. Nothing is committed, and no chunk is copied.

    `source` is the path or URL of a Parquet set, zipped or not, or a JSON file, or the dictionary that kerchunk
    returns. `rewrite` maps old URL prefixes to new, and `templates` overrides the set's own. A Parquet set that looks
    like an incomplete copy is refused, unless `sparse` says that its absent files are meant to be.

    v2 metadata becomes v3, unless `zarr_format` is 2, or is left out and the data is OME-Zarr. `mask_fill_value` then
    says whether xarray should go on masking each fill value, which by default it does for arrays with dimension names.

    `append_dim` adds the set to existing arrays along that dimension, and refuses values that its coordinate has
    already unless `allow_duplicates` is set. `along`, `existing` and `allow_gaps` put the set where its coordinates
    belong, as in `to_store`.

    `group` is where to put it, `overwrite` replaces the nodes that are in the way, and `storage_options` are for
    reaching `source`.

    Returns an ImportReport. Raises AlreadyExistsError if a node is in the way, and a TxstoreError if the source cannot
    be read or does not fit. The session is then as it was.

        txstore.import_kerchunk("refs.parq", session.store)
    """
    destination, progress = Destination(store, group, overwrite=overwrite), progress or no_progress
    request = import_request(destination, append_dim, allow_duplicates, along, existing, allow_gaps)
    place = None if isinstance(source, Mapping | list) else _locate_set(source, storage_options)
    asked = rewrite, templates, mask_fill_value
    identity = identity_of(source, storage_options, *asked) if along else None
    base = None if place is None else folder_of(place.url)
    if isinstance(source, list):
        raise TxstoreError("The input is a list of reference sets. Combine them first, or import them one by one.")
    batches: Callable[[], Iterable[Chunks | Keyed]]
    repeats: Repeats
    if isinstance(place, Storage | Zip):
        parquet = ParquetSet(place, sparse=sparse)
        nodes, converted = read_for_import(destination, parquet.documents, parquet.name, zarr_format, mask_fill_value)
        urls = UrlResolver(base, rewrite, Templates(templates or {}))
        total = sum(math.prod(array.chunk_counts) for array in arrays_of(nodes).values())
        batches, repeats = partial(parquet.batches, nodes), "impossible"
    else:
        name = "the references" if place is None else str(place)
        references = ReferenceSet([source] if place is None else pieces(place, progress), name, templates)
        urls, repeats = UrlResolver(base, rewrite, references.templates), "last holds"
        documents, _ = collect_documents(references.listed, destination, urls, repeats)
        nodes, converted = read_for_import(destination, documents, name, zarr_format, mask_fill_value)
        router, total = Router(nodes, strict=True), references.count - len(documents)
        batches = partial(route_chunks, references.batches, router)
    part = KeyedPart(
        destination, nodes, converted, batches=batches, total=total, urls=urls, repeats=repeats, progress=progress
    )
    require_one_packing(destination.session.repository, part, progress)
    return part.load(request, identity)


def _locate_set(source: Any, options: Mapping[str, Any] | None) -> File | Storage | Zip:
    place = locate(source, options)
    if isinstance(place, File) and place.start.startswith(PARQUET_MAGIC):
        raise TxstoreError(
            f"{shown(place.url)} is one Parquet file, but a kerchunk Parquet reference set is a directory that holds "
            ".zmetadata. Name that directory. For a plain table of keys, paths, offsets and sizes, use import_manifest."
        )
    if isinstance(place, File) and place.start.startswith(ZIP_MAGIC):
        if (archive := zipped_set(place)) is None:
            raise TxstoreError(
                f"{place} is a zip file that holds no kerchunk Parquet reference set. If it holds JSON references, "
                "unpack it. If it holds a Zarr store, use import_zarr."
            )
        return archive
    return place
