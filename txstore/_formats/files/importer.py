"""Importing netCDF, HDF5, TIFF and GRIB files."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import numpy as np

from txstore._api.door import all_or_nothing, let_checks_read, scratch_copy, taking_turns
from txstore._api.source_access import SourceAccess, outdated_sources, source_urls
from txstore._api.store import Store
from txstore._display import listed
from txstore._errors import Message, Option, TxstoreError, Wording
from txstore._format.rows import Ints
from txstore._formats.files.folders import folders_to_allow, siblings
from txstore._formats.files.intake import Intake
from txstore._formats.files.known_files import KnownFiles, News
from txstore._formats.files.options import FileOptions
from txstore._formats.files.part import FilePart
from txstore._formats.files.returns import note_returns
from txstore._formats.files.scanning import Scanning
from txstore._formats.files.scans import Scans
from txstore._formats.files.workers import Workers
from txstore._ingest.applier import Outcome, write
from txstore._ingest.destination import Destination
from txstore._ingest.gap_counts import with_gaps
from txstore._ingest.plan import Objection, Plan, refuse
from txstore._ingest.report import ImportedArray, ImportReport, opening_line, report_of
from txstore._model.metadata import Metadata
from txstore._model.part import Part, Variable, has_long_chunks
from txstore._runtime import Progress, no_progress
from txstore._storage.base import ObjectInfo
from txstore._storage.input_files import shown

_STILL_REFERENCED = Message(
    "What was imported earlier still refers to its files. Copy it with ",
    Wording("materialize", "`txstore sources materialize`"),
    " before you delete them.",
)


def import_files(
    paths: Any,
    store: Store,
    *,
    along: str | Sequence[str] | None = None,
    existing: Literal["error", "skip", "replace"] = "error",
    allow_gaps: bool = False,
    keep: str | timedelta | None = None,
    group: str = "",
    variables: str | Iterable[str] | None = None,
    labels: Iterable[Any] | Callable[[str], Any] | None = None,
    label_pattern: str | None = None,
    copy: Literal["needed", "never", "all"] = "needed",
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> ImportReport:
    """Import netCDF, HDF5, TIFF or GRIB files into a session's store, by reference. Nothing is committed.

    - `paths`: files, folders, glob patterns or URLs, in any order. Naming a file allows it for this call, and for the
      checks of the session's next commit.
    - `along`, `existing` and `allow_gaps`: the dimensions to join the files along, as in `to_store`. Files that an
      earlier call has imported, and that have not changed, are not scanned again. Where two files share a step, "skip"
      keeps the first that is named and "replace" the last. Without `along`, each file must bring variables of its own.
    - `group`, `storage_options`: where the data goes, and how remote files are reached.
    - `keep`: an age such as "30d". Steps of the first dimension that are older than its newest by more than that are
      trimmed, and their files are passed over.
    - `variables`: the names, or groups, to take. Their coordinates come with them. The default is all.
    - `label_pattern`: where the end of a path has its coordinate values: "{time:%Y%m%d}/{member:d}/{variable}.tif".
    - `labels`: instead of a pattern, a coordinate value for each file, or a function from a file's name to one. For
      several dimensions, that is a dictionary.
    - `copy`: "needed" copies only what cannot be referenced, "never" refuses instead, and "all" copies all it adds.
    - `overwrite`: without `along`, replace the arrays that are in the way.
    - `dry_run`: only report what would be done, with how much would be copied and why. Files that would be copied are
      not compared where they overlap.

    Raises a TxstoreError that names every file which is damaged or does not fit. The session is then as it was.
    """
    options = FileOptions(
        along,
        existing,
        allow_gaps,
        keep,
        group,
        variables,
        labels,
        label_pattern,
        copy,
        storage_options,
        overwrite,
        dry_run,
    )
    return load_files(paths, store, options, progress or no_progress, Scans())


def load_files(paths: Any, store: Any, options: FileOptions, progress: Progress, scans: Scans) -> ImportReport:
    """Do the work of `import_files`. `scans` keeps those that are made, for a caller who may try again."""
    destination = Destination(store, options.group, overwrite=options.overwrite)
    session, access = destination.session, SourceAccess(destination.session.repository)
    with taking_turns(session):
        sources = source_urls(session, destination.group)
        destination = destination.in_session(scratch_copy(session) if options.dry_run else session)
        intake = Intake(paths, destination, options)
        named = [*intake.urls, *siblings(sources, intake.urls)]
        with access.allowing(named, options.storage_options), all_or_nothing(destination.session), Workers() as workers:
            scanning = Scanning(destination, options, intake, scans, workers, progress)
            report = _Import(destination, options, intake, scanning, sources, progress).run()
            if options.copy == "all" and not options.dry_run and source_urls(session, destination.group):
                report = replace(report, notes=(*report.notes, _STILL_REFERENCED))
        let_checks_read(destination.session, named, options.storage_options)
    referenced = [*sources, *(intake.states if options.copy != "all" else ())]
    report = replace(report, prefixes=folders_to_allow(referenced, intake.roots))
    return replace(report, opening_line=opening_line(session.repository.url, session.branch, destination.group, report))


class _Import:
    def __init__(
        self,
        destination: Destination,
        options: FileOptions,
        intake: Intake,
        scanning: Scanning,
        sources: set[str],
        progress: Progress,
    ) -> None:
        self._destination, self._session, self._options = destination, destination.session, options
        self._intake, self._scanning, self._sources, self._progress = intake, scanning, sources, progress
        self._along = options.request.along
        self._newest_of_old: dict[str, int] = {}

    def run(self) -> ImportReport:
        options, destination, intake = self._options, self._destination, self._intake
        if destination.existing(destination.group).zarr_format == 2:
            raise TxstoreError(
                f"Files are imported as Zarr v3, and '/{destination.group}' is v2. Choose another group."
            )
        before = destination.before_overwriting()
        files = self._scanning.parts(new := intake.to_scan())
        while intake.has_misjudged_the_window(self._scanning.without_variables):
            files = self._scanning.parts(new := intake.to_scan())
        if files and options.existing == "replace" and (more := intake.with_the_last_word(new, files)) != new:
            files = self._scanning.parts(new := more)
        if not intake.problems:
            self._require_named_variables(files)
        files = self._within_the_window(files)

        outcome, notes = Outcome(Plan(updates_groups=False), {}, has_written=False), []
        if files:
            request = replace(options.request, since=intake.window.start if intake.window else None)
            outcome = write(self._session, [*files, *self._bad_files()], request, self._progress)
            note_returns(self._session, request, outcome.plan, intake.known)
            destination.require_labels_kept(before, {path for file in files for path in file.variables})
            # References are stamped as they are written, so a change since the scan would never be noticed.
            now = intake.look_at([file.url for file in files])
            changed = (url for url in now if now[url].version != intake.states[url].version)
            intake.problems |= dict.fromkeys(changed, "it changed during the import")
            notes = [*dict.fromkeys(note for file in files for note in file.notes), *self._left_unreadable(now)]
        refuse([Objection(TxstoreError(file.problem), file) for file in self._bad_files()])
        dropped = intake.window.trim() if intake.window else ()
        self._remember(files, outcome, bool(dropped))

        passed_over, remarks = self._passed_over(files, outcome.plan)
        report = report_of(outcome, self._arrays(), (), [*destination.notes, *remarks, *notes])
        if options.allow_gaps:
            unwritten = outcome.copied if options.dry_run else ()
            report = with_gaps(report, self._session, destination.group, outcome.plan, unwritten)
        unchanged = len(intake.unchanged)
        return replace(
            report, files_scanned=len(new), files_unchanged=unchanged, dropped=dropped, passed_over=passed_over
        )

    def _bad_files(self) -> list[Part]:
        return [Part(name=shown(url), problem=problem, is_file=True) for url, problem in self._intake.problems.items()]

    def _require_named_variables(self, files: Sequence[FilePart]) -> None:
        if (names := self._options.variables) is None:
            return
        paths = {path for file in files for path in file.variables} | {array.path for array in self._arrays()}
        lacking = [name for name in names if not any(f"/{name.strip('/')}/" in f"/{path}/" for path in paths)]
        if lacking and not (self._options.allow_gaps and len(lacking) < len(names)):
            raise TxstoreError(f"No file has a variable or group {lacking[0]!r}. Check its name.")
        self._destination.notes += [f"No file has a variable or group {name!r} yet." for name in lacking]

    def _within_the_window(self, files: list[FilePart]) -> list[FilePart]:
        """Move the window on to the newest of some files, and leave out those that lie before it."""
        if (window := self._intake.window) is None:
            return files
        first, seen = self._along[0], dict[Variable, Ints]()
        spans: dict[FilePart, tuple[int, int]] = {}
        for file in files:
            labels = [each for each in file.variables.values() if each.info.is_coordinate and each.info.name == first]
            seen |= {each: window.see((each.info, np.asarray(each.values))) for each in labels if each not in seen}
            if len(own := np.concatenate([np.empty(0, int), *map(seen.__getitem__, labels)])):
                spans[file] = int(own.min()), int(own.max())
        window.cover(each.info.path for each in seen)
        # A chunk is never cut, so what is as old as the start of one may have to stay, in the other variables too.
        reaching = (file for file in spans if spans[file][0] < window.start <= spans[file][1])
        start = min(
            (spans[file][0] for file in reaching if has_long_chunks(file.variables.values(), first)),
            default=window.start,
        )
        old = [file for file in spans if spans[file][1] < start]
        self._newest_of_old = {file.identity: spans[file][1] for file in old}
        self._intake.too_old += (file.url for file in old)
        return [file for file in files if file.identity not in self._newest_of_old]

    # Afterwards

    def _remember(self, files: Sequence[FilePart], outcome: Outcome, has_dropped: bool) -> None:
        """Record the files, unless that would be all that has changed. Those too old are worth a commit."""
        intake, plan = self._intake, outcome.plan
        is_changed = plan.updates_groups or outcome.has_written or (files and self._options.existing == "replace")
        is_changed = is_changed or bool(intake.redescribed) or any(file.why_in_doubt or file.returned for file in files)
        if intake.known is not None and (is_changed or has_dropped or self._newest_of_old):
            unwanted, named = (
                list(map(intake.identity, urls)) for urls in (self._scanning.without_variables, intake.states)
            )
            without_a_turn = plan.skipped | (plan.overruled - plan.heard)
            news = News(files, without_a_turn, unwanted, self._newest_of_old, named, self._options.age)
            known = KnownFiles(self._session, self._destination.group, self._along, intake.known)
            known.remember(news, is_alone=plan.updates_groups)

    def _passed_over(self, files: Sequence[FilePart], plan: Plan) -> tuple[tuple[str, ...], list[str]]:
        """Return the names of the files of which something was not taken, and notes that say why."""
        intake = self._intake
        reasons = {
            "that are not data were passed over": intake.not_data,
            "with none of the wanted variables were passed over": [*intake.unwanted, *self._scanning.without_variables],
            "were passed over, in whole or in part, for other data at the same steps": [
                file.url for file in files if file in plan.skipped or file in plan.overruled
            ],
        }
        named = tuple(shown(url) for urls in reasons.values() for url in urls)
        reasons["that are older than the window were passed over"] = intake.too_old
        notes = [
            f"Files {why} ({len(urls):,}): {listed([*map(shown, urls)])}." for why, urls in reasons.items() if urls
        ]
        if plan.overruled:
            notes.append("Where files share a step, the last wins. So give a correction a name that sorts last.")
        return named, notes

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

    def _arrays(self) -> Iterator[ImportedArray]:
        """Yield all that the group now has. A chunk that a file leaves out is sparse data, so none is missing."""
        for node in self._session.nodes(self._destination.group):
            if node.kind == "array":
                chunks = math.prod(Metadata("array", node.zarr_format, node.metadata).chunk_counts)
                yield ImportedArray(node.path, node.shape or (), chunks, chunks)
