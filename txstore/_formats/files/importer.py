"""Importing netCDF, HDF5, TIFF and GRIB files."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, Literal

from txstore._api.door import (
    SessionDataset,
    SourceAccess,
    all_or_nothing,
    delete_folder,
    outdated_sources,
    scratch_copy,
    source_counts,
    taking_turns,
)
from txstore._api.store import Store
from txstore._errors import Message, Option, TxstoreError, VirtualSourceError, Wording
from txstore._formats.files.discovery import find_files, suffix_of
from txstore._formats.files.grib.inventory import Inventory
from txstore._formats.files.grib.layout import lay_out, refuse_earlier_layout
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.part import FilePart, with_shared_attributes
from txstore._formats.files.scan import Job
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.applier import write
from txstore._ingest.destination import Destination
from txstore._ingest.plan import Objection, refuse
from txstore._ingest.report import ImportedArray, ImportReport, opening_line, report_of
from txstore._ingest.request import CopyPolicy, Existing, Request
from txstore._model.labels import IncomparableError
from txstore._model.metadata import Metadata
from txstore._model.part import Part
from txstore._runtime import Progress, no_progress
from txstore._storage.base import ObjectInfo
from txstore._storage.input_files import shown
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

Scans = dict[str, Part]

_STILL_REFERENCED = Message(
    "What was imported earlier still refers to its files. Copy it with ",
    Wording("materialize", "`txstore sources materialize`"),
    " before you delete them.",
)


def import_files(
    paths: Any,
    store: Store,
    *,
    along: str | None = None,
    existing: Literal["error", "skip", "replace"] = "error",
    group: str = "",
    variables: str | Iterable[str] | None = None,
    labels: Iterable[Any] | Callable[[str], Any] | None = None,
    copy: Literal["needed", "never", "all"] = "needed",
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> ImportReport:
    """Import netCDF, HDF5, TIFF or GRIB files into a session's store, by reference. Nothing is committed.

    - `paths`: files, folders, glob patterns or URLs, in any order. Naming a file allows it for this call.
    - `along` and `existing`: the dimension to join the files along, as in `to_store`. Files that an earlier call has
      imported, and that have not changed, are not scanned again.
    - `variables`: the names, or groups, to take. Their coordinates come with them. The default is all.
    - `labels`: for files that have no label of their own, one for each file, or a function from a file's name to one.
    - `copy`: "needed" copies only what cannot be referenced, "never" refuses instead, and "all" copies everything.
    - `overwrite`: without `along`, replace the arrays that are in the way.
    - `dry_run`: only report what would be done.

    Raises a TxstoreError that names every file which is damaged or does not fit. The session is then as it was.
    """
    options = FileOptions(along, existing, group, variables, labels, copy, storage_options, overwrite, dry_run)
    return load_files(paths, store, options, progress or no_progress, {})


@dataclass
class FileOptions:
    along: str | None = None
    existing: Existing = "error"
    group: str = ""
    variables: Any = None
    labels: Any = None
    copy: CopyPolicy = "needed"
    storage_options: Mapping[str, Any] | None = None
    overwrite: bool = False
    dry_run: bool = False
    request: Request = field(init=False)

    def __post_init__(self) -> None:
        self.request = Request(
            "add",
            along=self.along,
            existing=self.existing,
            copy=self.copy,
            dry_run=self.dry_run,
            is_import=True,
            overwrite=self.overwrite,
        )
        if self.variables is not None:
            self.variables = sorted(map(str, [self.variables] if isinstance(self.variables, str) else self.variables))
        if self.labels is not None and self.along is None:
            raise TxstoreError(
                Message(
                    Wording("labels place", "--label-pattern places"),
                    " the files on a dimension, so name that with ",
                    Option("along"),
                    ".",
                )
            )
        if self.overwrite and self.along is not None:
            raise TxstoreError(
                Message(
                    Option("along"),
                    " and ",
                    Option("overwrite"),
                    " cannot be used together. To correct data, pass ",
                    Option("existing", "replace"),
                    ".",
                )
            )


def load_files(paths: Any, store: Any, options: FileOptions, progress: Progress, scans: Scans) -> ImportReport:
    """Do the work of `import_files`. `scans` keeps those that are made, by identity, for a caller who may try again."""
    destination = Destination(store, options.group, overwrite=options.overwrite)
    session, access = destination.session, SourceAccess(destination.session.repository)
    urls = find_files(paths, lambda url: options.storage_options or access.options_for(url), destination.notes)
    urls = list(dict.fromkeys(map(access.storable_url, urls)))
    with taking_turns(session):
        sources = source_counts(session, destination.group)
        target = scratch_copy(session) if options.dry_run else session
        allowing = access.allowing([*urls, *_siblings(sources, urls)], options.storage_options)
        with allowing, all_or_nothing(target), Workers() as workers:
            report = _Import(destination.in_session(target), options, urls, sources, progress, scans, workers).run()
            if options.copy == "all" and not options.dry_run and source_counts(target, destination.group):
                report = replace(report, notes=(*report.notes, _STILL_REFERENCED))
    report = replace(report, prefixes=_folders([*sources, *(urls if options.copy != "all" else ())]))
    return replace(report, opening_line=opening_line(session.repository.url, session.branch, destination.group, report))


class _Import:
    def __init__(
        self,
        destination: Destination,
        options: FileOptions,
        urls: list[str],
        sources: Counter[str],
        progress: Progress,
        scans: Scans,
        workers: Workers,
    ) -> None:
        self._workers = workers
        self._destination, self._session, self._options = destination, destination.session, options
        self._urls, self._sources, self._progress, self._scans = urls, sources, progress, scans
        self._problems: dict[str, str] = {}
        self._first_groups: dict[str, Metadata] = {}
        self._labels = self._find_labels()
        self._states = self._look_at(urls)
        self._known = None if options.along is None else KnownFiles(self._session, destination.group, options.along)

    def run(self) -> ImportReport:
        options, destination = self._options, self._destination
        if destination.existing(destination.group).zarr_format == 2:
            raise TxstoreError(
                f"Files are imported as Zarr v3, and '/{destination.group}' is v2. Choose another group."
            )
        before = destination.before_overwriting()
        urls = [url for url in self._urls if url not in self._problems]
        new = [url for url in urls if not self._is_done(url)]
        files = self._files(new)
        if files and options.existing == "replace" and (later := self._having_the_last_word(urls, new, files)):
            scanned = later.union(new)
            files = self._files(new := [url for url in urls if url in scanned])
        if not self._problems:
            self._require_named_variables(files)
        if not files:
            self._refuse_bad_files()
            return ImportReport(
                tuple(self._arrays()), notes=tuple(destination.notes), files_unchanged=len(urls) - len(new)
            )

        outcome = write(self._session, [*files, *self._bad_files()], options.request, self._progress)
        destination.require_labels_kept(before, {path for file in files for path in file.variables})
        # References are stamped as they are written, so a change since the scan would never be noticed.
        now = self._look_at([file.url for file in files])
        self._problems |= {url: "it changed during the import" for url in now if now[url] != self._states[url]}
        self._refuse_bad_files()
        if options.along is not None and (outcome.plan.updates_groups or options.existing == "replace"):
            known = KnownFiles(self._session, destination.group, options.along)
            known.remember(files, outcome.plan.skipped, is_alone=outcome.plan.updates_groups)
        notes = [*destination.notes, *dict.fromkeys(note for file in files for note in file.notes)]
        report = report_of(outcome, self._arrays(), (), [*notes, *self._left_unreadable(now)])
        return replace(report, files_scanned=len(new), files_unchanged=len(urls) - len(new))

    def _bad_files(self) -> list[Part]:
        return [Part(name=shown(url), problem=problem, is_file=True) for url, problem in self._problems.items()]

    def _refuse_bad_files(self) -> None:
        refuse([Objection(TxstoreError(file.problem), file) for file in self._bad_files()])

    def _left_unreadable(self, states: Mapping[str, ObjectInfo]) -> list[str]:
        """Return notes on the files that were rewritten in place, and whose earlier version is still referred to."""
        is_any_referenced = states.keys() & self._sources
        stale = outdated_sources(self._session, self._destination.group, states) if is_any_referenced else set()
        return [
            Message(
                f"{shown(url)} has changed, and some steps that came from its earlier version cannot be read. "
                "Import data for them with ",
                Option("existing", "replace"),
                ", or trim them.",
            )
            for url in sorted(stale)
        ]

    def _find_labels(self) -> dict[str, Any]:
        given, urls = self._options.labels, self._urls
        if given is None:
            return {}
        if not callable(given):
            labels = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
            if len(labels) != len(urls):
                raise TxstoreError(f"There are {len(labels):,} labels for {len(urls):,} files. Give one for each file.")
            return dict(zip(urls, map(_plain_label, labels), strict=True))
        found = {}
        for url in urls:
            try:
                found[url] = _plain_label(given(posixpath.basename(Url(url).without_query)))
            except ValueError as error:
                self._problems[url] = str(error).rstrip(".")
        return found

    def _look_at(self, urls: Sequence[str]) -> dict[str, ObjectInfo]:
        access = SourceAccess(self._session.repository)

        def look(url: str) -> ObjectInfo | None:
            try:
                state = access.stat(url)
            except VirtualSourceError as error:
                self._problems[url] = Message(error).as_clause()
                return None
            if state is None:
                self._problems[url] = "there is no such file"
            return state

        states = access.map(look, urls, urls)
        return {url: state for url, state in zip(urls, states, strict=True) if state is not None}

    def _identity(self, url: str) -> str:
        options = self._options
        return repr([url, tuple(self._states[url]), options.along, options.variables, self._labels.get(url)])

    def _was_taken(self, url: str) -> bool:
        return self._known is not None and self._known.was_taken(self._identity(url))

    def _is_done(self, url: str) -> bool:
        """Say whether a file needs no scan. One that was skipped is still to have its turn at replacing."""
        if self._known is None or not self._known.is_complete(self._identity(url)):
            return False
        return self._options.existing != "replace" or self._was_taken(url)

    def _having_the_last_word(self, urls: list[str], new: list[str], files: Sequence[FilePart]) -> set[str]:
        """Return the files that were passed over, though they come after a new one and may share labels with it."""
        assert self._known is not None
        later = sorted(set(urls[urls.index(new[0]) :]) - set(new))
        try:
            overlaps = self._known.may_overlap(map(self._identity, later), files) if later else ()
        except IncomparableError:  # the writer will say which files are to blame
            return set()
        return set(itertools.compress(later, overlaps))

    def _files(self, urls: list[str]) -> list[FilePart]:
        """Scan some files, and return as Parts those that can be read and have something that is wanted."""
        options, destination, access = self._options, self._destination, SourceAccess(self._session.repository)
        places = {url: Place(*access.locate(url)) for url in urls}
        identities = {url: self._identity(url) for url in urls}
        self._scan({url: place for url, place in places.items() if identities[url] not in self._scans})
        scans = {url: self._scans[identity] for url, identity in identities.items()}
        scans |= self._laid_out({url: scan for url, scan in scans.items() if isinstance(scan, Inventory)})
        self._problems |= {url: scan.problem for url, scan in scans.items() if scan.problem}
        for path in {path for scan in scans.values() for path in scan.variables} if options.overwrite else ():
            delete_folder(self._session, destination.path(path))

        stored, files = SessionDataset(self._session), []
        for url, scan in scans.items():
            if not scan.problem and (scan.variables or options.variables is None):
                file = FilePart(
                    name=shown(url),
                    root=destination.group,
                    url=url,
                    identity=identities[url],
                    along=options.along,
                    place=places[url],
                    workers=self._workers,
                )
                file.notes, file.was_taken = scan.notes, self._was_taken(url)
                file.offer(scan, destination, stored, self._labels.get(url), may_copy=options.copy != "never")
                files.append(file)
        return files

    def _job(self, url: str) -> Job:
        return Job(self._options.along, self._options.variables, url in self._labels)

    def _scan(self, places: Mapping[str, Place]) -> None:
        """Scan some files, which are given by their URLs, and keep the scans."""
        tasks = [(place, self._job(url).run) for url, place in places.items()]
        self._progress("Scanning files", 0, len(tasks))
        with contextlib.closing(self._workers.scan_all(tasks)) as scans:
            for done, (url, scan) in enumerate(zip(places, scans, strict=True), 1):
                self._scans[self._identity(url)] = self._shared(scan)
                self._progress("Scanning files", done, len(tasks))

    def _laid_out(self, inventories: Mapping[str, Inventory]) -> Scans:
        """Return the scans of some GRIB files, by their URLs."""
        if not inventories:
            return {}
        options, destination, stored = self._options, self._destination, SessionDataset(self._session)
        if options.along is not None:
            nodes = self._session.nodes(destination.group)
            refuse_earlier_layout(
                {node.path.removeprefix(destination.path("")).lstrip("/"): node.attributes for node in nodes}
            )
        parts = lay_out(list(inventories.values()), options.along, lambda path: stored.member(destination.path(path)))
        scans = {}
        for url, part in zip(inventories, parts, strict=True):
            try:
                scans[url] = self._shared(self._job(url).scan(part, self._states[url].size))
            except ValueError as error:
                scans[url] = Part.failed(error)
        return scans

    def _shared(self, scan: Part) -> Part:
        """Have a scan hold only once what other files have too. A series keeps its first groups' attributes."""
        scan.groups = {path: self._first_groups.setdefault(path, group) for path, group in scan.groups.items()}
        scan.add(*map(with_shared_attributes, scan.variables.values()))
        if isinstance(scan, Inventory):
            scan.share()
        return scan

    def _require_named_variables(self, files: Sequence[FilePart]) -> None:
        if (names := self._options.variables) is None:
            return
        paths = {path for file in files for path in file.variables} | {array.path for array in self._arrays()}
        for name in names:
            if not any(f"/{name.strip('/')}/" in f"/{path}/" for path in paths):
                raise TxstoreError(f"No file has a variable or group {name!r}. Check its name.")

    def _arrays(self) -> Iterator[ImportedArray]:
        """Yield all that the group now has. A chunk that a file leaves out is sparse data, so none is missing."""
        for node in self._session.nodes(self._destination.group):
            if node.kind == "array":
                chunks = math.prod(Metadata("array", node.zarr_format, node.metadata).chunk_counts)
                yield ImportedArray(node.path, node.shape or (), chunks, chunks)


def _plain_label(label: Any) -> Any:
    if hasattr(label, "to_numpy"):  # pandas' times, with their nanoseconds
        return label.to_numpy()
    return datetime(label.year, label.month, label.day) if type(label) is date else label


def _siblings(sources: Iterable[str], named: Sequence[str]) -> list[str]:
    """Return the stored sources of the same series: in one folder with a named file, and with its suffix.

    A new file may share a chunk with them. Nothing else is allowed, since the repository is not to be trusted.
    """

    def family(url: str) -> tuple[str, str]:
        folder, _, name = Url(url).without_query.rpartition("/")
        return folder, suffix_of(name)

    families = {family(url) for url in named}
    return [url for url in sources if (found := family(url)) in families and found[1]]


def _folders(urls: Iterable[str]) -> tuple[str, ...]:
    """Return the folders that readers must allow. A link counts where it leads."""
    resolver = UrlResolver()
    examples = {}
    for url in map(Url, urls):
        is_link = url.is_local and os.path.islink(file_path(url.text))
        text = normalize_url(os.path.realpath(file_path(url.text))) if is_link else url.text
        examples[Url(text).without_query.rpartition("/")[0]] = text
    for text in examples.values():
        resolver.resolve(text)
    return resolver.prefixes
