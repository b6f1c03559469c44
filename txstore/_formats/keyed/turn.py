"""Lets each version of a reference set, a table or a Zarr store replace data only once, as a data file does."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import Any

from txstore._api.source_access import SourceAccess, outdated_sources
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.record import digest
from txstore._ingest.destination import Destination
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import can_list, locate, shown
from txstore._storage.urls import Url


def identity_of(source: Any, options: Options, *asked: object) -> str | None:
    """Return a text that differs if an input does, or if what is `asked` of it does.

    Return None for one that shows no version: an object in memory, or a folder or an undated file on a web server.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    place = locate(source, options)
    if isinstance(place, Storage):
        if not can_list(place):
            return None
        listed = ((name, info or place.stat(name)) for name, info in place.list_versions())
        version: object = sum(digest(repr([name, info.version])) for name, info in listed)
    elif place.info.etag is None and place.info.modified_ns is None:
        return None
    else:
        version = place.info.version
    where = os.path.realpath(shown(place.url)) if Url(place.url).is_local else shown(place.url)
    return repr([where, version, *asked])


class Turn:
    """Whether an input has been imported as it is now, with the sources that it refers to as they are now.

    Those may be allowed in one import and not in the next. So the record says whether they were looked at.
    """

    def __init__(self, destination: Destination, along: Sequence[str], identity: str, sources: Collection[str]) -> None:
        self._session, self._group, self._along = destination.session, destination.group, along
        self._known = KnownFiles(self._session, self._group, along)
        repository = self._session.repository
        access, urls = SourceAccess(repository), sorted(filter(repository.allows, sources))
        states = {url: state for url, state in zip(urls, access.map(access.stat, urls, urls), strict=True) if state}
        unseen, seen = f"{identity} unseen", f"{identity} seen"
        as_seen = f"{seen} {[(url, state.version) for url, state in states.items()]}"
        self._identities = [seen, as_seen] if states else [unseen]
        if self._known.was_taken(unseen):  # then the references alone can say whether a source has changed
            self.was_had = not (states and outdated_sources(self._session, self._group, states))
        else:
            self.was_had = self._known.was_taken(as_seen if states else seen)

    def remember(self, *, is_alone: bool) -> None:
        """Record the input, once it is written."""
        known = KnownFiles(self._session, self._group, self._along, self._known)
        known.remember_taken(self._identities, is_alone=is_alone)
