"""The import functions. Each reads a source's nodes, then its chunks in batches, all or nothing."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from txstore._errors import TxstoreError
from txstore._interop.imports.appending import Append
from txstore._interop.imports.destination import Destination
from txstore._interop.imports.files import PARQUET_MAGIC, File, locate, shown
from txstore._interop.imports.json_stream import pieces
from txstore._interop.imports.kerchunk_json import ReferenceSet
from txstore._interop.imports.kerchunk_parquet import ParquetSet
from txstore._interop.imports.keyed import collect_documents, existing_arrays, route_chunks, sparing_chunks
from txstore._interop.imports.manifest import Manifest
from txstore._interop.imports.nodes import Nodes, arrays_of, convert_nodes, read_nodes
from txstore._interop.imports.report import ImportReport
from txstore._interop.imports.routing import Router
from txstore._interop.imports.rows import Chunks, Keyed
from txstore._interop.imports.templates import Templates
from txstore._interop.imports.urls import UrlResolver, folder_of
from txstore._interop.imports.writer import Repeats, Writer
from txstore._interop.imports.zarr_files import open_zarr_files
from txstore._interop.imports.zarr_source import ZarrSource
from txstore._runtime import Progress, no_progress
from txstore._storage.base import Storage


def import_kerchunk(
    source: Any,
    store: Any,
    *,
    group: str = "",
    rewrite: Mapping[str, str] | None = None,
    templates: Mapping[str, str] | None = None,
    zarr_format: int = 3,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    mask_fill_value: bool | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """Import a kerchunk reference set into a session's store. Nothing is committed, and no chunk is copied.

    `source` is the path or URL of a Parquet set or a JSON file, or the dictionary that kerchunk returns. `rewrite`
    maps old URL prefixes to new, and `templates` overrides the set's own. With `zarr_format=3`, v2 metadata is
    converted; `mask_fill_value` then says whether xarray should go on masking each fill value, which by default it
    does for arrays with dimension names. `append_dim` adds the set to existing arrays along that dimension,
    and refuses labels that its coordinate has already unless `allow_duplicates` is set.
    """
    destination, progress = Destination(store, group, overwrite=overwrite), progress or no_progress
    load = partial(_load, destination, append_dim, allow_duplicates, progress)
    place = None if isinstance(source, Mapping | list) else _locate_set(source, storage_options)
    base = None if place is None else folder_of(place.url)
    if isinstance(place, Storage):
        parquet = ParquetSet(place)
        nodes = _converted(parquet.documents, parquet.name, zarr_format, mask_fill_value)
        urls = UrlResolver(base, rewrite, Templates(templates or {}))
        total = sum(math.prod(array.grid) for array in arrays_of(nodes))
        return load(nodes, parquet.batches(nodes), urls, "impossible", total)
    if isinstance(source, list):
        raise TxstoreError("The source is a list of reference sets. Combine them first, or import them one by one.")
    name = "the references" if place is None else str(place)
    references = ReferenceSet([source] if place is None else pieces(place, progress), name, templates)
    urls = UrlResolver(base, rewrite, references.templates)
    documents, _ = collect_documents(references.listed, destination, urls, "last holds")
    nodes = _converted(documents, name, zarr_format, mask_fill_value)
    batches = route_chunks(references.batches(), Router(nodes, strict=True))
    return load(nodes, batches, urls, "last holds", references.count - len(documents))


def import_manifest(
    source: Any,
    store: Any,
    *,
    group: str = "",
    rewrite: Mapping[str, str] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """Import a table of `key, path, offset, size[, raw]` into a session's store.

    `source` is the path or URL of a Parquet file or a folder of them, or a table from Arrow, pandas, Polars or DuckDB.
    A row holds the bytes in `raw` if that is not null, and otherwise refers to `size` bytes at `offset` of `path`.
    Metadata documents are rows too, and are stored as they are. Chunks may also belong to arrays that exist already.
    """
    destination = Destination(store, group, overwrite=overwrite)
    manifest = Manifest(source, storage_options)
    urls = UrlResolver(manifest.base, rewrite)
    documents, total = collect_documents(manifest.batches(), destination, urls, "refused")
    if not documents and not total:
        raise TxstoreError(f"There is nothing to import: {manifest.name} has no rows.")
    nodes = read_nodes(documents, manifest.name)
    with destination.session.atomic():
        destination.create(nodes)
        existing = existing_arrays(destination, nodes)
        writer = Writer(destination, nodes | existing, urls, "refused")
        batches = route_chunks(manifest.batches(), Router(nodes | existing, strict=True))
        writer.write(sparing_chunks(batches, existing, destination), progress or no_progress, total)
        report = writer.report()
    described = {destination.path(path) for path in nodes}
    return replace(report, arrays=tuple(one for one in report.arrays if one.path in described or one.chunks_found))


def import_zarr(
    source: Any,
    store: Any,
    *,
    group: str = "",
    zarr_format: int = 3,
    virtual: bool = False,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    mask_fill_value: bool | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """Import a Zarr v2 or v3 store into a session's store.

    `source` is a folder, a URL, a zip file or any Zarr store object. Its chunks are copied, or with `virtual=True`
    referenced where they are. The other options are as for `import_kerchunk`.
    """
    destination = Destination(store, group, overwrite=overwrite)
    listing = ZarrSource(open_zarr_files(source, storage_options, by_reference=virtual))
    nodes = _converted(listing.documents, listing.files.name, zarr_format, mask_fill_value)
    router = Router(nodes, strict=False)
    batches = listing.filled((part for batch in listing.listed for part in router.route(batch)), by_reference=virtual)
    load = partial(_load, destination, append_dim, allow_duplicates, progress or no_progress)
    report = load(nodes, batches, UrlResolver(), "refused", listing.count)
    scheme = report.prefixes[0].partition("://")[0] if report.prefixes else ""
    folders = [prefix.partition("://")[2] for prefix in report.prefixes]
    shared = (f"{scheme}://{posixpath.commonpath(folders).removesuffix('/')}/",) if folders else ()
    return replace(report, prefixes=shared, notes=(*report.notes, *router.notes))


def _locate_set(source: Any, options: Mapping[str, Any] | None) -> File | Storage:
    place = locate(source, options)
    if isinstance(place, File) and place.start.startswith(PARQUET_MAGIC):
        raise TxstoreError(
            f"{shown(place.url)} is one Parquet file, but a kerchunk Parquet reference set is a directory that holds "
            ".zmetadata. Name that directory. For a plain table of keys, paths, offsets and sizes, use import_manifest."
        )
    return place


def _converted(documents: Mapping[str, bytes], name: str, zarr_format: int, mask_fill_value: bool | None) -> Nodes:
    if not documents:
        raise TxstoreError(
            f"There is nothing to import: {name} holds no Zarr metadata (.zgroup, .zarray or zarr.json)."
        )
    return convert_nodes(read_nodes(documents, name, prefer_format=zarr_format), zarr_format, mask_fill_value)


def _load(
    destination: Destination,
    append_dim: str | None,
    allow_duplicates: bool,
    progress: Progress,
    nodes: Nodes,
    batches: Iterable[Chunks | Keyed],
    urls: UrlResolver,
    repeats: Repeats,
    total: int,
) -> ImportReport:
    if append_dim is not None and destination.overwrite:
        raise TxstoreError("append_dim and overwrite cannot be used together. Choose one.")
    writer = Writer(destination, nodes, urls, repeats)
    with destination.session.atomic():
        if append_dim is None:
            destination.create(nodes)
            writer.write(batches, progress, total)
        else:
            append = Append(destination, nodes, append_dim)
            writer.write(batches, progress, total, append.targets)
            append.finish(allow_duplicates=allow_duplicates)
        return writer.report()
