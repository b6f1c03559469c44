"""The part of the door that is about *sources*: the files that references point into, and how they are reached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from txstore._api.session import Session
from txstore._errors import VirtualSourceError
from txstore._format.records import Source
from txstore._maintenance.stats import urls_of_sources, uses_of_sources
from txstore._tree.relocations import relocated_url
from txstore._tree.walk import live_snapshots, visit_sources

if TYPE_CHECKING:
    from txstore._api.repository import Repository
    from txstore._storage.base import ObjectInfo, Storage

T = TypeVar("T")
R = TypeVar("R")


def source_urls(session: Session, top: str) -> set[str]:
    """Return the URLs of the sources that are referred to at and below a path."""
    return session._reader.scan(top, lambda tree: urls_of_sources(session._readable.connection, tree, top))


def source_urls_in_history(repository: Repository) -> set[str]:
    """Return the URLs of the sources that any snapshot refers to, unless it has expired."""
    connection, urls = repository._connection, set[str]()
    snapshots = live_snapshots(connection.history, connection.log.refresh())
    visit_sources(connection, snapshots, lambda source: urls.add(source.url))
    return urls


def require_sources_unchanged(session: Session) -> None:
    """Raise if a source that is allowed, and is there, has changed since it was referenced."""
    connection, access = session._readable.connection, SourceAccess(session.repository)
    if not access.is_checked:
        return
    used = _sources_below(session, "")
    urls = sorted(filter(session.repository.allows, {source.url for source in used}))
    states = dict(zip(urls, access.map(access.stat, urls, urls), strict=True))
    for source in used:
        if state := states.get(source.url):
            connection.sources.require_unchanged(source, state)


def outdated_sources(session: Session, top: str, states: Mapping[str, ObjectInfo]) -> set[str]:
    """Return those of some files, given as they are now, of which an earlier version is referred to below a path."""
    connection, outdated = session._readable.connection, set()
    for source in _sources_below(session, top):
        try:
            if source.url in states:
                connection.sources.require_unchanged(source, states[source.url])
        except VirtualSourceError:
            outdated.add(source.url)
    return outdated


def _sources_below(session: Session, top: str) -> set[Source]:
    connection = session._readable.connection
    return session._reader.scan(top, lambda tree: {use[0] for use in uses_of_sources(connection, tree, top)})


class SourceAccess:
    """How one open repository reaches other people's files: which are allowed, and with what options.

    It holds no state of its own, so make one wherever it is needed. `Repository.allows` says whether a URL is allowed.
    """

    def __init__(self, repository: Repository) -> None:
        self._connection = repository._connection
        self._allowed = self._connection.sources.allowed
        self.is_checked = self._connection.sources.check
        """Whether a source must still be as it was when it was referenced. This is the option `check_sources`."""

    def allow(self, prefixes: Iterable[str]) -> None:
        """Allow more prefixes, for as long as the repository is open."""
        self._allowed.add(prefixes)

    def allowing(self, urls: Iterable[str], options: Mapping[str, Any] | None) -> AbstractContextManager[None]:
        """Return a block in which some files that the user has named are allowed too, in this process."""
        return self._allowed.allowing(urls, options)

    def stand_in_for(self, url: str, options: Mapping[str, Any] | None) -> None:
        """Reach sources as a repository at another place would, whose options also serve for files in its bucket."""
        self._allowed.home = url, options

    def storable_url(self, url: str) -> str:
        """Return a URL without its signature, which is kept for this process's own reads."""
        return self._allowed.take_signature(url)

    def urls_so_far(self, url: str) -> list[str]:
        """Return a file's URL, and then those that the relocations say it may have had, going back in time."""
        urls = [url]
        for relocation in reversed(self._connection.log.known_state.relocations):
            urls += filter(None, [relocated_url(urls[-1], relocation.new_prefix, relocation.old_prefix)])
        return list(dict.fromkeys(urls))

    def options_for(self, url: str) -> Mapping[str, Any] | None:
        """Return the storage options with which a location would be reached."""
        return self._allowed.options_for(url)

    def locate(self, url: str) -> tuple[Storage, str]:
        """Return the storage that holds a file, and its name there. Raises VirtualAccessError if it is not allowed."""
        return self._allowed.locate(url)

    def stat(self, url: str) -> ObjectInfo | None:
        """Return a file's size and version, or None if it is missing.

        Raises VirtualAccessError if it is not allowed, and VirtualSourceError if its storage fails.
        """
        return self._connection.sources.stat_if_present(url)

    def map(self, look: Callable[[T], R], items: Iterable[T], urls: Sequence[str]) -> Iterator[R]:
        """Call `look` for each item, in order. The calls overlap if any of the URLs that they look at is remote."""
        return self._connection.runtime.map(look, items) if self._allowed.allows_any_remote(urls) else map(look, items)
