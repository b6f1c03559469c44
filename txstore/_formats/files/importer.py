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

import numpy as np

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
from txstore._format.keys import ancestors, join
from txstore._formats.files.checking import find_misfits, refuse_files
from txstore._formats.files.discovery import find_files, suffix_of
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.part import Files, ScannedFile, as_decoded, describe_file
from txstore._formats.files.scan import Job, Scan
from txstore._formats.files.variables import describe_copy
from txstore._formats.files.workers import scan_all
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.applier import Outcome, write
from txstore._ingest.destination import Destination
from txstore._ingest.filler import Copied
from txstore._ingest.incoming import IncomingValues
from txstore._ingest.label_encodings import store_anew
from txstore._ingest.report import ImportedArray, ImportReport, opening_line, report_of
from txstore._ingest.request import Copy, Existing, Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import MisfitError
from txstore._model.labels import comparable
from txstore._model.metadata import Metadata
from txstore._model.route import Route
from txstore._runtime import Progress, no_progress
from txstore._storage.base import ObjectInfo
from txstore._storage.input_files import shown
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

Scans = dict[str, Scan]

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
    options = Options(along, existing, group, variables, labels, copy, storage_options, overwrite, dry_run)
    return load_files(paths, store, options, progress or no_progress, {})


@dataclass
class Options:
    along: str | None = None
    existing: Existing = "error"
    group: str = ""
    variables: Any = None
    labels: Any = None
    copy: Copy = "needed"
    storage_options: Mapping[str, Any] | None = None
    overwrite: bool = False
    dry_run: bool = False
    request: Request = field(init=False)

    def __post_init__(self) -> None:
        self.request = Request("add", along=self.along, existing=self.existing, copy=self.copy, dry_run=self.dry_run)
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


def load_files(paths: Any, store: Any, options: Options, progress: Progress, scans: Scans) -> ImportReport:
    """`scans` keeps those that are made, for a caller who may try again."""
    destination = Destination(store, options.group, overwrite=options.overwrite)
    session, access = destination.session, SourceAccess(destination.session.repository)
    urls = find_files(paths, lambda url: options.storage_options or access.options_for(url), destination.notes)
    urls = list(dict.fromkeys(map(access.storable_url, urls)))
    with taking_turns(session):
        sources = source_counts(session, destination.group)
        target = scratch_copy(session) if options.dry_run else session
        with access.allowing([*urls, *_siblings(sources, urls)], options.storage_options), all_or_nothing(target):
            report = _Import(destination.in_session(target), options, urls, sources, progress, scans).run()
            if options.copy == "all" and not options.dry_run and source_counts(target, destination.group):
                report = replace(report, notes=(*report.notes, _STILL_REFERENCED))
    report = replace(report, prefixes=_folders([*sources, *(urls if options.copy != "all" else ())]))
    return replace(report, opening_line=opening_line(session.repository.url, session.branch, destination.group, report))


class _Import:
    def __init__(
        self,
        destination: Destination,
        options: Options,
        urls: list[str],
        sources: Counter[str],
        progress: Progress,
        scans: Scans,
    ) -> None:
        self._destination, self._session, self._options = destination, destination.session, options
        self._urls, self._sources, self._progress, self._scans = urls, sources, progress, scans
        self._problems: dict[str, str] = {}
        self._labels = self._find_labels()
        self._states = self._look_at(urls)
        self._known = None if options.along is None else KnownFiles(self._session, destination.group, options.along)

    def run(self) -> ImportReport:
        options, notes = self._options, self._destination.notes
        urls = [url for url in self._urls if url not in self._problems]
        new = [url for url in urls if not self._is_done(url)]
        files, before = self._scan(new), self._destination.before_overwriting()
        self._check(files)
        if not files:
            return ImportReport(tuple(self._arrays()), notes=tuple(notes), files_unchanged=len(urls) - len(new))
        if options.existing == "replace" and (later := self._having_the_last_word(urls, new, files)):
            scanned = later.union(new)
            files = self._scan(new := [url for url in urls if url in scanned])
            self._check(files)

        outcome = self._write(Files(files, self._destination, options.along, options.copy == "all"))
        self._destination.require_labels_kept(before, {path for file in files for path in file.arrays})
        # References are stamped as they are written, so a change since the scan would never be noticed.
        now = self._look_at([file.url for file in files])
        refuse_files(
            self._problems | {url: "it changed during the import" for url in now if now[url] != self._states[url]}
        )
        if options.along is not None and (outcome.plan.updates_groups or options.existing == "replace"):
            known = KnownFiles(self._session, self._destination.group, options.along)
            skipped = {files[number].url for number in outcome.plan.skipped if not files[number].was_taken}
            known.remember(files, skipped, is_alone=outcome.plan.updates_groups)
        notes += dict.fromkeys(note for file in files for note in file.scan.notes)
        notes += self._left_unreadable(now)
        report = report_of(outcome, self._arrays(), (), notes)
        return replace(report, files_scanned=len(new), files_unchanged=len(urls) - len(new))

    def _left_unreadable(self, states: Mapping[str, ObjectInfo]) -> list[str]:
        """Notes on the files that were rewritten in place, and whose earlier version is still referred to."""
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
        """A file that was skipped is still to have its turn at replacing."""
        if self._known is None or not self._known.is_complete(self._identity(url)):
            return False
        return self._options.existing != "replace" or self._was_taken(url)

    def _having_the_last_word(self, urls: list[str], new: list[str], files: Sequence[ScannedFile]) -> set[str]:
        """The files that were passed over, though they come after a new one and may share labels with it."""
        assert self._known is not None
        later = sorted(set(urls[urls.index(new[0]) :]) - set(new))
        overlaps = self._known.may_overlap(map(self._identity, later), files) if later else ()
        return set(itertools.compress(later, overlaps))

    def _scan(self, urls: list[str]) -> list[ScannedFile]:
        options, access = self._options, SourceAccess(self._session.repository)
        jobs = {url: Job(*access.locate(url), options.along, options.variables, url in self._labels) for url in urls}
        waiting = [url for url in urls if self._identity(url) not in self._scans]
        shared: dict[str, str] = {}
        groups: set[str] = set()
        self._progress("Scanning files", 0, len(waiting))
        with contextlib.closing(scan_all([jobs[url] for url in waiting])) as results:
            for done, (url, scan) in enumerate(zip(waiting, results, strict=True), 1):
                # Only a group's first attributes are kept, and equal ones are held once.
                scan.groups = {path: {} if path in groups else attributes for path, attributes in scan.groups.items()}
                groups.update(scan.groups)
                for path, variable in scan.variables.items():
                    scan.variables[path] = replace(
                        variable, attributes=shared.setdefault(variable.attributes, variable.attributes)
                    )
                self._scans[self._identity(url)] = scan
                self._progress("Scanning files", done, len(waiting))
        files = [
            ScannedFile(url, identity, jobs[url], self._scans[identity], self._labels.get(url), self._was_taken(url))
            for url, identity in zip(urls, map(self._identity, urls), strict=True)
        ]
        self._problems |= {file.url: file.scan.problem for file in files if file.scan.problem}
        return [file for file in files if not file.scan.problem and (file.scan.variables or options.variables is None)]

    def _check(self, files: Sequence[ScannedFile]) -> None:
        options, destination = self._options, self._destination
        if destination.existing(destination.group).zarr_format == 2:
            raise TxstoreError(
                f"Files are imported as Zarr v3, and '/{destination.group}' is v2. Choose another group."
            )
        if options.overwrite:
            for path in {path for file in files for path in file.scan.variables}:
                delete_folder(self._session, destination.path(path))
        stored = SessionDataset(self._session)
        for file in files:
            describe_file(file, destination, stored, options.copy != "never")
        refuse_files(find_misfits(files, stored, options.along, options.existing == "replace") | self._problems)
        paths = {path for file in files for path in file.arrays} | {array.path for array in self._arrays()}
        for name in options.variables or ():
            if not any(f"/{name.strip('/')}/" in f"/{path}/" for path in paths):
                raise TxstoreError(f"No file has a variable or group {name!r}. Check its name.")

    def _write(self, incoming: Files) -> Outcome:
        """A variable that its encoding cannot hold in every file is stored as decoded values."""
        stored = SessionDataset(self._session)
        paths = {path for segment in incoming.segments for path in segment}
        incoming.decoded |= {
            path for path in paths if (old := stored.member(path)) and incoming.is_packed_otherwise(old)
        }
        while True:
            try:
                with all_or_nothing(self._session):
                    rewritten = self._decode_stored(incoming)
                    outcome = write(self._session, incoming, self._options.request, self._progress)
            except MisfitError as error:
                if error.path in incoming.decoded or error.path not in paths or self._options.copy == "never":
                    raise
                incoming.decoded.add(error.path)
                continue
            for path in incoming.decoded & (outcome.copied.keys() | rewritten.keys()):
                copied = outcome.copied.get(path, Copied("")).bytes + rewritten.get(path, 0)
                outcome.copied[path] = Copied(
                    "the files pack it differently, so it is stored as decoded values", copied
                )
            return outcome

    def _decode_stored(self, incoming: Files) -> dict[str, int]:
        """Returns the bytes that each took."""
        stored, sizes = SessionDataset(self._session), {}
        for old in filter(None, map(stored.member, sorted(incoming.decoded))):
            decoded = as_decoded(old)
            if old.is_packed or old.masks or (old.dtype, old.time_units) != (decoded.dtype, decoded.time_units):
                if self._options.copy == "never":
                    raise TxstoreError(
                        Message(
                            f"{old.path!r} is packed otherwise than the new files have it. Leave out ",
                            Option("copy", "never"),
                            ".",
                        )
                    )
                new = describe_copy(decoded, old.grid.chunk_shape)
                store_anew(self._session, old, new, () if self._options.dry_run else self._lasting(old, incoming))
                sizes[old.path] = math.prod(old.shape) * 8
        return sizes

    def _lasting(self, old: ArrayInfo, incoming: Files) -> list[Route]:
        """The parts that will not be replaced. The others may be unreadable, if their file was rewritten in place."""
        along, stored = self._options.along, SessionDataset(self._session)
        if self._options.existing != "replace" or along is None or along not in old.dimensions:
            return [Route.whole(old.shape)]
        coordinate = next(filter(None, (stored.member(join(group, along)) for group in ancestors(old.path))), None)
        if coordinate is None or coordinate.shape != (old.length(along),):
            return [Route.whole(old.shape)]
        segments = {
            number: labels
            for number, segment in enumerate(incoming.segments)
            if old.path in segment and isinstance(labels := segment.get(coordinate.path), IncomingValues)
        }
        own, *given = comparable(
            [
                (coordinate, SessionDataset(self._session).open(coordinate).read()),
                *((each.info, np.asarray(each.data)) for each in segments.values()),
            ]
        )
        is_kept = np.ones(len(own), bool)
        for number, found in zip(segments, map(own.find, given), strict=True):
            is_kept[found[found >= 0]] = incoming.has_had_its_turn(number)
        kept = np.flatnonzero(is_kept)
        runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
        return [Route.by_steps(old.shape, old.dimensions.index(along), run, run) for run in runs if len(run)]

    def _arrays(self) -> Iterator[ImportedArray]:
        """All that the group now has. A chunk that a file leaves out is sparse data, so none counts as missing."""
        for node in self._session.nodes(self._destination.group):
            if node.kind == "array":
                chunks = math.prod(Metadata("array", node.zarr_format, node.metadata).grid_shape or ())
                yield ImportedArray(node.path, node.shape or (), chunks, chunks)


def _plain_label(label: Any) -> Any:
    if hasattr(label, "to_numpy"):  # pandas' times, with their nanoseconds
        return label.to_numpy()
    return datetime(label.year, label.month, label.day) if type(label) is date else label


def _siblings(sources: Iterable[str], named: Sequence[str]) -> list[str]:
    """The stored sources of the same series: in one folder with a named file, and with its suffix.

    A new file may share a chunk with them. Nothing else is allowed, since the repository is not to be trusted.
    """

    def family(url: str) -> tuple[str, str]:
        folder, _, name = Url(url).without_query.rpartition("/")
        return folder, suffix_of(name)

    families = {family(url) for url in named}
    return [url for url in sources if (found := family(url)) in families and found[1]]


def _folders(urls: Iterable[str]) -> tuple[str, ...]:
    """What readers must allow. A link counts where it leads."""
    resolver = UrlResolver()
    examples = {}
    for url in map(Url, urls):
        is_link = url.is_local and os.path.islink(file_path(url.text))
        text = normalize_url(os.path.realpath(file_path(url.text))) if is_link else url.text
        examples[Url(text).without_query.rpartition("/")[0]] = text
    for text in examples.values():
        resolver.resolve(text)
    return resolver.prefixes
