"""Works out what kind of input an import was given, and so which importer suits it.

What the input holds decides. The suffixes of files are only a help, as for a damaged file that begins like nothing we
know.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from txstore._errors import Message, Option, TxstoreError
from txstore._format.keys import DOCUMENT_NAMES
from txstore._formats.files.discovery import is_pattern, suffix_of
from txstore._formats.files.importer import import_files, load_files
from txstore._formats.files.kinds import SIGNATURE_BYTES, USUAL_SUFFIXES, kind_of
from txstore._formats.files.options import FileOptions
from txstore._formats.files.scans import Scans
from txstore._formats.icechunk.importer import import_snapshot
from txstore._formats.icechunk.places import is_icechunk
from txstore._formats.icechunk.repository import IceRepository
from txstore._formats.kerchunk.importer import import_kerchunk
from txstore._formats.kerchunk.parquet_sets import RECORD_FILE, read_consolidated, zipped_set
from txstore._formats.table.csv_files import is_csv
from txstore._formats.table.importer import import_manifest
from txstore._formats.table.reference_table import holds_table
from txstore._formats.zarr.files import open_zarr_files
from txstore._formats.zarr.importer import import_zarr
from txstore._formats.zarr.listing import ZarrListing
from txstore._ingest.report import ImportReport
from txstore._runtime import no_progress
from txstore._storage.base import Storage
from txstore._storage.input_files import PARQUET_MAGIC, ZIP_MAGIC, File, can_list, locate, shown
from txstore._storage.locations import normalize_url

Importer = Callable[..., ImportReport]

_FILES_TRIED = 100
_KINDS: dict[Importer, str] = {
    import_files: "a file of data, or a folder of them",
    import_kerchunk: "a kerchunk reference set",
    import_manifest: "a table of references",
    import_zarr: "a Zarr store",
    import_snapshot: "an Icechunk repository",
}
_DEFAULTS = {name: part.default for kind in _KINDS for name, part in inspect.signature(kind).parameters.items()}


@dataclass
class Recognised:
    """An input, with the importer that suits it and the options for that. Files are scanned once for all its runs."""

    importer: Importer
    place: Any
    options: dict[str, Any]
    _scans: Scans = field(default_factory=Scans)

    def run(self, store: Any, **more: Any) -> ImportReport:
        options = self.options | more
        if self.importer is not import_files:
            return self.importer(self.place, store, **options)
        progress = options.pop("progress", no_progress)
        return load_files(self.place, store, FileOptions(**options), progress, self._scans)

    def rehearse(self, store: Any) -> None:
        """Try the import on a store that will be thrown away, to meet the input's faults before anything is created.

        Copying chunks cannot be rehearsed, so a Zarr store or an Icechunk repository is only opened.
        """
        if self.importer is import_files:
            self.run(store, dry_run=True)
        elif self.importer is import_snapshot:
            IceRepository(self.place, self.options.get("storage_options"), checks_sources=False)
        elif self.importer is not import_zarr:
            self.run(store)
        else:
            ZarrListing(open_zarr_files(self.place, self.options.get("storage_options"), by_reference=False))


def recognise(sources: Sequence[Any], **options: Any) -> Recognised:
    """Choose the importer for some paths or URLs. Several of them, or a pattern, are always taken as files of data.

    `options` are those of any importer. One that the chosen importer lacks is refused, unless it is empty or its
    default.
    """
    given = {name: value for name, value in options.items() if value not in (None, {}, (), _DEFAULTS.get(name))}
    importer: Importer = import_files
    place: Any = sources
    if len(sources) == 1 and not is_pattern(normalize_url(sources[0])):
        found = locate(sources[0], options.get("storage_options"))
        importer = _for_file(found) if isinstance(found, File) else _for_folder(found)
        place = sources if importer is import_files else found
    if unsuited := sorted(given.keys() - inspect.signature(importer).parameters.keys()):
        way_out = (
            Message(" Use ", Option("along"), ".") if unsuited[0] == "append_dim" and importer is import_files else ""
        )
        raise TxstoreError(
            Message(
                f"{shown(normalize_url(sources[0]))} is {_KINDS[importer]}, to which the option ",
                Option(unsuited[0]),
                " does not apply.",
                way_out,
            )
        )
    return Recognised(importer, place, given)


def _for_file(file: File) -> Importer:
    """Choose the importer for one file. What is nothing else is taken for kerchunk's JSON."""
    # One that is only named like data is best refused as that.
    is_data = kind_of(file.read(0, SIGNATURE_BYTES)) is not None
    if is_data or (suffix_of(str(file)) in USUAL_SUFFIXES and not file.start.startswith((b"{", PARQUET_MAGIC))):
        return import_files
    if file.start.startswith(ZIP_MAGIC):
        return import_zarr if zipped_set(file) is None else import_kerchunk
    return import_manifest if file.start.startswith(PARQUET_MAGIC) or is_csv(file) else import_kerchunk


def _for_folder(folder: Storage) -> Importer:
    """Choose the importer for a folder. What is nothing else is taken for a Zarr store."""
    if any(folder.read_if_present(name) is not None for name in ("zarr.json", ".zgroup", ".zarray")):
        return import_zarr
    if folder.read_if_present("txstore.json") is not None:
        raise TxstoreError(f"{shown(folder.url)} is a txstore repository. Clone it, or import a session's store.")
    if is_icechunk(folder):
        return import_snapshot
    names = [name for name, _ in folder.list()] if can_list(folder) else []
    if "record_size" in (read_consolidated(folder) or {}) or any(map(RECORD_FILE.fullmatch, names)):
        return import_kerchunk
    if any(name.rpartition("/")[2] in DOCUMENT_NAMES for name in names):
        return import_zarr
    if any(suffix_of(name) in USUAL_SUFFIXES for name in names) and not any(
        name.endswith(".parquet") for name in names
    ):
        return import_files
    if holds_table(folder, names):
        return import_manifest
    starts = (bytes(folder.read(name, 0, SIGNATURE_BYTES)) for name in sorted(names)[:_FILES_TRIED])
    return import_files if any(map(kind_of, starts)) else import_zarr
