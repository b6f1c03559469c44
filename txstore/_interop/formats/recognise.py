"""Telling the kinds of source apart by what they hold, never by their names."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from txstore._errors import TxstoreError
from txstore._interop.exchange.files import PARQUET_MAGIC, ZIP_MAGIC, File, can_list, locate, shown
from txstore._interop.formats.kerchunk.importing import import_kerchunk
from txstore._interop.formats.kerchunk.parquet_sets import RECORD_FILE, read_consolidated, zipped_set
from txstore._interop.formats.table.csv_files import is_csv
from txstore._interop.formats.table.importing import import_manifest
from txstore._interop.formats.table.manifest import holds_table
from txstore._interop.formats.zarr.importing import import_zarr
from txstore._interop.load.report import ImportReport
from txstore._storage.base import Storage

Importer = Callable[..., ImportReport]

_KINDS: dict[Importer, str] = {
    import_kerchunk: "a kerchunk reference set",
    import_manifest: "a table of references",
    import_zarr: "a Zarr store",
}
_DEFAULTS = {name: part.default for kind in _KINDS for name, part in inspect.signature(kind).parameters.items()}


def import_any(source: Any, store: Any, **options: Any) -> ImportReport:
    """Import whatever is at a path or URL, with the importer that suits it.

    `options` are those of any importer. One that this importer lacks is refused, unless it is empty or at its default.
    """
    place = locate(source, options.get("storage_options"))
    importer = _for_file(place) if isinstance(place, File) else _for_folder(place)
    given = {name: value for name, value in options.items() if value not in (None, {}, (), _DEFAULTS.get(name))}
    if unsuited := sorted(given.keys() - inspect.signature(importer).parameters.keys()):
        raise TxstoreError(
            f"{shown(place.url)} is {_KINDS[importer]}, to which the option {unsuited[0]} does not apply."
        )
    return importer(place, store, **given)


def _for_file(file: File) -> Importer:
    if file.start.startswith(ZIP_MAGIC):
        return import_zarr if zipped_set(file) is None else import_kerchunk
    return import_manifest if file.start.startswith(PARQUET_MAGIC) or is_csv(file) else import_kerchunk


def _for_folder(folder: Storage) -> Importer:
    if any(folder.read_if_present(name) is not None for name in ("zarr.json", ".zgroup", ".zarray")):
        return import_zarr
    if folder.read_if_present("txstore.json") is not None:
        raise TxstoreError(f"{shown(folder.url)} is a txstore repository. Clone it, or import a session's store.")
    names = [name for name, _ in folder.list()] if can_list(folder) else []
    if "record_size" in (read_consolidated(folder) or {}) or any(map(RECORD_FILE.fullmatch, names)):
        return import_kerchunk
    return import_manifest if holds_table(folder, names) else import_zarr
