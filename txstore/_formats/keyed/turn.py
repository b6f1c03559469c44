"""Lets each version of a reference set, a table or a Zarr store replace data only once, as a data file does."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from txstore._api.source_access import SourceAccess, outdated_sources
from txstore._formats.files.known_files import SAVED_ANEW, KnownFiles
from txstore._formats.files.record import digest
from txstore._ingest.destination import Destination
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import File, can_list, locate, shown
from txstore._storage.urls import Url


class Identity(NamedTuple):
    place: str
    version: str
    """It differs if the input does, or if what is asked of it does."""


def identity_of(source: Any, options: Options, *asked: object) -> Identity | None:
    """Return None for an input that shows no version: an object in memory, or a folder or undated file on the web."""
    if not isinstance(source, str | os.PathLike | File | Storage):
        return None
    found = locate(source, options)
    if isinstance(found, Storage):
        if not can_list(found):
            return None
        listed = ((name, info or found.stat(name)) for name, info in found.list_versions())
        version: object = sum(digest(repr([name, info.version])) for name, info in listed)
    elif found.info.etag is None and found.info.modified_ns is None:
        return None
    else:
        version = found.info.version
    place = os.path.realpath(shown(found.url)) if Url(found.url).is_local else shown(found.url)
    return Identity(place, repr([place, version, *asked]))


class Turn:
    """Whether an input has been imported as it is now, with the sources that it refers to as they are now."""

    def __init__(
        self, destination: Destination, along: Sequence[str], identity: Identity, sources: Collection[str]
    ) -> None:
        self._session, self._group, self._along = destination.session, destination.group, along
        self._known, self._place = KnownFiles(self._session, self._group, along), identity.place
        repository = self._session.repository
        access, urls = SourceAccess(repository), sorted(filter(repository.allows, sources))
        states = {url: state for url, state in zip(urls, access.map(access.stat, urls, urls), strict=True) if state}

        # The sources may be allowed in one import and not in the next, so the record says whether they were seen.
        unseen, seen = f"{identity.version} unseen", f"{identity.version} seen"
        as_seen = f"{seen} {[(url, state.version) for url, state in states.items()]}"
        self._versions = [seen, as_seen] if states else [unseen]
        if self._known.was_taken(unseen):  # then the references alone can say whether a source has changed
            self.was_had = not (states and outdated_sources(self._session, self._group, states))
        else:
            self.was_had = self._known.was_taken(as_seen if states else seen)
        is_in_doubt = any(map(self._known.was_formerly_taken, [unseen, as_seen if states else seen]))
        self.why_in_doubt = SAVED_ANEW if is_in_doubt and not self.was_had else ""

    def remember(self) -> None:
        """Record the input, once it is written."""
        KnownFiles(self._session, self._group, self._along, self._known).remember_taken(self._place, self._versions)
