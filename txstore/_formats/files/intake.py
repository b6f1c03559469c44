"""Decides which of an import's files must be scanned, and notes why the others are passed over."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from txstore._api.source_access import SourceAccess
from txstore._errors import Message, VirtualSourceError
from txstore._formats.files.discovery import find_files
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.label_patterns import VARIABLE
from txstore._formats.files.options import FileOptions
from txstore._formats.files.part import FilePart
from txstore._formats.files.scan import as_coordinate
from txstore._formats.files.sidecars import describe_sidecars, is_named_as_tiff
from txstore._ingest.destination import Destination
from txstore._ingest.window import Window
from txstore._model.labels import IncomparableError
from txstore._model.moments import EARLIEST, moments
from txstore._storage.base import ObjectInfo
from txstore._storage.local import file_path
from txstore._storage.urls import Url


class Intake:
    """The files that the caller has named, by their URLs. Making it takes only their listing."""

    def __init__(self, paths: Any, destination: Destination, options: FileOptions) -> None:
        session, along = destination.session, options.request.along
        self._options, self._access = options, SourceAccess(session.repository)
        self.known = KnownFiles(session, destination.group, along) if along else None
        self.window = None if options.age is None else Window(session, options.age)
        self.labels: dict[str, dict[str, Any]] = {}
        self.states: dict[str, ObjectInfo] = {}
        self.sidecars: dict[str, str] = {}
        self.problems: dict[str, str] = {}
        self.unchanged: list[str] = []
        self.unwanted: list[str] = []
        self.too_old: list[str] = []
        self.redescribed: list[str] = []
        """The files that are as they were, but whose sidecars are not."""
        self._moments: dict[str, int] = {}
        """What the paths say of the first dimension, for a rolling window."""
        self._idle: set[str] = set()
        """The files that have turned out to have nothing which is wanted."""

        found = find_files(paths, lambda url: options.storage_options or self._access.options_for(url), self._is_known)
        self._listed = {self._access.storable_url(url): state for url, state in found.listed.items()}
        self.urls, self.not_data, self.roots = list(self._listed), found.not_data, found.roots
        self._seen = found.seen

    def to_scan(self) -> list[str]:
        """Return the files that may bring something. They must be allowed by now."""
        self._find_labels()
        names = self._options.variables and {name.strip("/").rpartition("/")[2] for name in self._options.variables}
        urls = [url for url in self.urls if url not in self.problems]
        self.unwanted = [url for url in urls if names and self.labels[url].get(VARIABLE) not in (None, *names)]
        urls = self._within_the_window(_without(urls, self.unwanted))

        self.states |= {url: state for url in urls if (state := self._listed[url]) and self._is_known(url, state)}
        self.states |= self.look_at(_without(urls, self.states))
        urls = [url for url in urls if url not in self.problems]
        if self.known is None:
            return urls
        self._find_sidecars(_without(urls, self.sidecars))
        if self.window is not None:
            self.window.cover(self.known.coordinates_fed(map(self.identity, urls)))
            self.too_old += (url for url in urls if self.known.is_older(self.identity(url), self.window.start))
            urls = _without(urls, self.too_old)
        self.unchanged = self._done_among(urls)
        return _without(urls, self.unchanged)

    def has_misjudged_the_window(self, without_variables: Iterable[str]) -> bool:
        """Say whether files were left out as older than one that brings nothing. `to_scan` would now take them."""
        if not self._moments or self.known is None:
            return False
        before = len(self._with_paths_too_old())
        self._idle.update(
            without_variables, (url for url in self.unchanged if self.known.has_nothing(self.identity(url)))
        )
        return len(self._with_paths_too_old()) < before

    def with_the_last_word(self, new: list[str], files: Sequence[FilePart]) -> list[str]:
        """Add to some new files the unchanged ones that come after one of them, and may share labels with it."""
        assert self.known is not None
        after = set(self.urls[self.urls.index(new[0]) :])
        later = [url for url in self.unchanged if url in after]
        with contextlib.suppress(IncomparableError):  # the writer will say which files are to blame
            overlaps = list(self.known.may_overlap(map(self.identity, later), files)) if later else []
            scanned = {*new, *(url for url, does in zip(later, overlaps, strict=True) if does)}
            self.unchanged = _without(self.unchanged, scanned)
            return [url for url in self.urls if url in scanned]
        return new

    def identity(self, url: str) -> str:
        """Return a text that differs if the file, or what is asked of it, does."""
        return self._identity(url, self.states[url], self.labels[url])

    def versions(self, url: str) -> list[str]:
        """Return a text for a file's real place and version, and then those that it had before any relocations."""
        places = (
            os.path.realpath(file_path(each)) if Url(each).is_local else each for each in self._access.urls_so_far(url)
        )
        return [repr([place, self.states[url].version]) for place in places]

    def look_at(self, urls: Sequence[str]) -> dict[str, ObjectInfo]:
        """Return the size and version of some files. One that cannot be reached becomes a problem."""

        def look(url: str) -> ObjectInfo | None:
            try:
                state = self._access.stat(url)
            except VirtualSourceError as error:
                self.problems[url] = Message(error).as_clause()
                return None
            if state is None:
                self.problems[url] = "there is no such file"
            return state

        states = self._access.map(look, urls, urls)
        return {url: state for url, state in zip(urls, states, strict=True) if state is not None}

    def _find_sidecars(self, urls: list[str]) -> None:
        known = self.known
        assert known is not None
        watched = {url for url in urls if known.is_watched(self.identity(url))} if known.has_facts else set()
        images = [url for url in urls if url in watched or is_named_as_tiff(url)]

        def look(url: str) -> str:
            listed = self._seen if url in self._seen else None
            if listed is None and not Url(url).is_local and not known.knows(self.identity(url)):
                return ""  # it would take requests, and the file is scanned anyway
            return describe_sidecars(
                *self._access.locate(url), listed, is_unplaced=known.is_unplaced(self.identity(url))
            )

        self.sidecars |= zip(images, self._access.map(look, images, images), strict=True)

    def _find_labels(self) -> None:
        self.labels |= self._options.listed_labels(self.urls)
        for url in _without(self.urls, self.labels):
            try:
                self.labels[url] = self._options.labels_for(url)
            except ValueError as error:
                self.problems[url] = str(error).rstrip(".")

    def _within_the_window(self, urls: list[str]) -> list[str]:
        """Leave out the files whose paths say that they are too old, against the newest path."""
        if self.window is None:
            return urls
        first = self._options.request.along[0]
        given = {url: self.labels[url][first] for url in urls if first in self.labels[url]}
        coordinates = {label: as_coordinate(first, label) for label in set(given.values())}
        times = {label: moments(each.info, each.values).max(initial=EARLIEST) for label, each in coordinates.items()}
        self._moments = {url: int(times[label]) for url, label in given.items()}
        self.too_old = self._with_paths_too_old()
        return _without(urls, self.too_old)

    def _with_paths_too_old(self) -> list[str]:
        newest = max((moment for url, moment in self._moments.items() if url not in self._idle), default=EARLIEST)
        return [url for url, moment in self._moments.items() if self.window and moment < newest - self.window.age]

    def _identity(self, url: str, state: ObjectInfo, labels: Mapping[str, Any]) -> str:
        along = self._options.request.along
        is_plain = len(along) == 1 and labels.keys() <= {along[0]}
        asked = (along[0], labels.get(along[0])) if is_plain else (along, labels)
        return repr([url, state.version, asked[0], self._options.variables, asked[1]])

    def _is_known(self, url: str, state: ObjectInfo) -> bool:
        try:
            if self.known is not None and url not in self.labels:
                self.labels[url] = self._options.labels_for(url)
        except Exception:  # the caller's function need not expect a file that is no data. For data, it is asked again
            return False
        return self.known is not None and self.known.knows(self._identity(url, state, self.labels[url]))

    def _done_among(self, urls: list[str]) -> list[str]:
        """Return the files that need no scan.

        One that gave way to other data is still to have its turn at replacing. But it would only give way again to a
        later file that was taken, and has the same arrays and labels.
        """
        assert self.known is not None
        known, identities = self.known, {url: self.identity(url) for url in urls}
        complete = [url for url in urls if known.is_complete(identities[url], self.window)]
        described = (url for url in complete if url in self.sidecars and not known.has_nothing(identities[url]))
        self.redescribed = [url for url in described if not known.has_sidecars(identities[url], self.sidecars[url])]
        complete = _without(complete, self.redescribed)
        if self._options.existing != "replace":
            return complete
        waiting = {
            url for url in complete if not (known.was_taken(identities[url]) or known.has_nothing(identities[url]))
        }
        later: set[object] = set()
        for url in reversed(complete if waiting else []):
            outline = known.outline(identities[url])
            if url not in waiting:
                later.add(outline)
            elif outline in later:
                waiting.remove(url)
        return _without(complete, waiting)


def _without(urls: list[str], others: Iterable[str]) -> list[str]:
    unwanted = set(others)
    return [url for url in urls if url not in unwanted]
