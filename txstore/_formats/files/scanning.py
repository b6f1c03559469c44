"""Turns the files of an import into Parts: has workers scan them, lays out GRIB's, and offers the result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence

from txstore._api.door import SessionDataset, delete_folder
from txstore._api.source_access import SourceAccess
from txstore._formats.files.followers import with_followers
from txstore._formats.files.grib.inventory import Inventory
from txstore._formats.files.grib.layout import lay_out, refuse_earlier_layout
from txstore._formats.files.intake import Intake
from txstore._formats.files.label_patterns import VARIABLE
from txstore._formats.files.options import FileOptions
from txstore._formats.files.part import FilePart, Offers
from txstore._formats.files.scan import Job
from txstore._formats.files.scans import Scans
from txstore._formats.files.sidecars import UNSEEN
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._ingest.destination import Destination
from txstore._model.array_info import ArrayInfo
from txstore._model.part import Part
from txstore._runtime import Progress
from txstore._storage.input_files import shown


class Scanning:
    def __init__(
        self,
        destination: Destination,
        options: FileOptions,
        intake: Intake,
        scans: Scans,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._destination, self._options, self._intake = destination, options, intake
        self._scans, self._workers, self._progress = scans, workers, progress
        self._along, self._token = options.request.along, os.urandom(8).hex()
        self.without_variables: list[str] = []
        """The URLs of the files that have nothing which is wanted."""

    def parts(self, urls: Sequence[str]) -> list[FilePart]:
        """Return the files that can be read and have something that is wanted. The intake learns of any problems."""
        options, destination, intake = self._options, self._destination, self._intake
        access, stored = SourceAccess(destination.session.repository), self._stored_arrays() if urls else {}
        dimensions = {path: info.dimensions for path, info in stored.items() if self._along}
        places = {url: Place(*access.locate(url)) for url in urls}
        jobs = {url: self._job(url, dimensions) for url in urls}
        scans = self._scanned(places, jobs)
        scans |= self._laid_out({url: scan for url, scan in scans.items() if isinstance(scan, Inventory)}, jobs, stored)
        scans |= with_followers(scans, self._along, stored)
        intake.problems |= {url: scan.problem for url, scan in scans.items() if scan.problem}
        self.without_variables = [url for url, scan in scans.items() if not (scan.problem or scan.variables)]
        for path in {path for scan in scans.values() for path in scan.variables} if options.overwrite else ():
            delete_folder(destination.session, destination.path(path))

        offers, files = Offers(destination, self._along, may_copy=options.copy != "never"), []
        for url, scan in scans.items():
            if scan.variables and not scan.problem:
                file = FilePart(
                    name=shown(url),
                    root=destination.group,
                    reading=scan.reading,
                    is_unplaced=scan.is_unplaced,
                    sidecars=intake.sidecars.get(url) or (UNSEEN if scan.has_sidecars else ""),
                    url=url,
                    identity=intake.identity(url),
                    versions=intake.versions(url),
                    place=places[url],
                    workers=self._workers,
                )
                offers.fill(file, scan)
                if intake.known:
                    intake.known.recall(file)
                files.append(file)
        return files

    def _stored_arrays(self) -> dict[str, ArrayInfo]:
        """Describe the arrays that the group has, by their paths below it."""
        session, group = self._destination.session, self._destination.group
        stored, paths = SessionDataset(session), [node.path for node in session.nodes(group) if node.kind == "array"]
        return {array.path.removeprefix(group).lstrip("/"): array for array in map(stored.member, paths) if array}

    def _job(self, url: str, stored: Mapping[str, Sequence[str | None]]) -> Job:
        labels = dict(self._intake.labels[url])
        name = str(labels.pop(VARIABLE)) if VARIABLE in labels and VARIABLE not in self._along else None
        return Job(self._along, self._options.variables, labels, name, stored, self._token)

    def _scanned(self, places: Mapping[str, Place], jobs: Mapping[str, Job]) -> dict[str, Part]:
        """Return the scans of some files, by their URLs. Those that an earlier attempt has made are used again."""
        identities, known = {url: self._intake.identity(url) for url in places}, self._scans.by_identity
        lacking = [url for url, identity in identities.items() if identity not in known]
        self._progress("Scanning files", 0, len(lacking))
        with contextlib.closing(self._workers.scan_all([(places[url], jobs[url].run) for url in lacking])) as scans:
            for done, (url, scan) in enumerate(zip(lacking, scans, strict=True), 1):
                known[identities[url]] = self._scans.shared(scan)
                self._progress("Scanning files", done, len(lacking))
        return {url: known[identity] for url, identity in identities.items()}

    def _laid_out(
        self, inventories: Mapping[str, Inventory], jobs: Mapping[str, Job], stored: Mapping[str, ArrayInfo]
    ) -> dict[str, Part]:
        """Return the scans of some GRIB files, by their URLs."""
        if inventories and self._along:
            refuse_earlier_layout(stored)
        scans = {}
        for url, part in zip(inventories, lay_out(list(inventories.values()), self._along, stored), strict=True):
            try:
                scans[url] = self._scans.shared(jobs[url].scan(part, self._intake.states[url].size))
            except ValueError as error:
                scans[url] = Part.failed(error)
        return scans
