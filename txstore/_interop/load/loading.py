"""The steps that importers share: an input's nodes, then its chunks in batches, all or nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from txstore._errors import TxstoreError
from txstore._interop.exchange.nodes import InputNodes, convert_nodes, read_nodes
from txstore._interop.exchange.rows import Chunks, Keyed
from txstore._interop.exchange.sessions import all_or_nothing
from txstore._interop.exchange.urls import UrlResolver
from txstore._interop.load.appending import Append
from txstore._interop.load.destination import Destination
from txstore._interop.load.report import ImportReport
from txstore._interop.load.writer import Repeats, RowWriter
from txstore._runtime import Progress


def converted_nodes(
    documents: Mapping[str, bytes], name: str, zarr_format: int, mask_fill_value: bool | None
) -> InputNodes:
    if not documents:
        raise TxstoreError(
            f"There is nothing to import: {name} holds no Zarr metadata (.zgroup, .zarray or zarr.json)."
        )
    return convert_nodes(read_nodes(documents, name, prefer_format=zarr_format), zarr_format, mask_fill_value)


def load_input(
    destination: Destination,
    append_dim: str | None,
    allow_duplicates: bool,
    progress: Progress,
    nodes: InputNodes,
    batches: Iterable[Chunks | Keyed],
    urls: UrlResolver,
    repeats: Repeats,
    total: int,
) -> ImportReport:
    if append_dim is not None and destination.overwrite:
        raise TxstoreError("append_dim and overwrite cannot be used together. Choose one.")
    writer = RowWriter(destination, nodes, urls, repeats)
    with all_or_nothing(destination.session):
        if append_dim is None:
            destination.create(nodes)
            writer.write(batches, progress, total)
        else:
            append = Append(destination, nodes, append_dim)
            writer.write(batches, progress, total, append.landings)
            append.finish(allow_duplicates=allow_duplicates)
        return writer.report()
