"""Gives the sender's sources the URLs and stamps that they have on the receiver.

A *rewrite* says that the files below one prefix, the *originals*, have *copies* below another. A copy has another ETag
or time, so it needs a stamp of its own. It gets one only if it is of the version that was referenced, since a stamp
on any other file would let wrong values be read.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from txstore._cache import Cache
from txstore._errors import TxstoreError, VirtualSourceError
from txstore._format.entries import Ref
from txstore._format.records import Source, Stamp, Virtual
from txstore._format.rows import VIRTUAL
from txstore._objects.allowlist import AllowList, below
from txstore._objects.sources import Sources, SourceUnreachableError, has_changed, source_url, stamp_of
from txstore._storage.base import ObjectInfo, Options
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url
from txstore._sync.tally import Tally
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.relocations import relocated_url
from txstore._tree.walk import DigestSet

Rewrite = Mapping[str, str] | Mapping[os.PathLike[str], str] | Mapping[str | os.PathLike[str], str | os.PathLike[str]]

_CACHE_BYTES = 32 << 20
_SAMPLE_BYTES = 4096
_BEFORE_ANY_FILE = 0
"""The time to hold a reference to if it must fail as changed, whatever the file's stamp."""


class Prefixes:
    """The prefixes of a rewrite, and the means to look at the files below them.

    Those are the allowed prefixes of the repository that was asked. The user has named these too, so they may also be
    looked at if they are on disk, or in the bucket of either repository, whose options are at hand.
    """

    def __init__(self, rewrite: Rewrite | None, own: Connection, other_url: str, other_options: Options) -> None:
        pairs = list(rewrite.items()) if isinstance(rewrite, Mapping) else []
        is_valid = all(isinstance(prefix, str | os.PathLike) for pair in pairs for prefix in pair)
        if not (is_valid and isinstance(rewrite, Mapping | None)):
            raise TxstoreError("rewrite must map each old prefix to a new one, as in {'/scratch/': 's3://archive/'}.")
        urls = [[source_url(normalize_url(prefix), own.sources.allowed) for prefix in pair] for pair in pairs]
        self._pairs = sorted(urls, key=lambda pair: -len(pair[0]))
        self._lookers = [own.sources]
        for home in (own.sources.allowed.home, (other_url, other_options)):
            named = (Url(prefix) for pair in urls for prefix in pair)
            allowed = AllowList([url.text for url in named if url.is_local or url.origin == Url(home[0]).origin], home)
            self._lookers.append(Connection(own.log, allowed, check_sources=False).sources)
        self.are_checked = own.sources.check

    def rewritten(self, url: str) -> tuple[str, str] | None:
        """Return the URL of a file's copy and the prefix that it is below, or None if no prefix applies."""
        for old, new in self._pairs:
            if below(url, old) is not None:
                return relocated_url(url, old, new) or url, new
        return None

    def looker_for(self, url: str) -> Sources | None:
        return next((sources for sources in self._lookers if sources.allowed.allows(url)), None)


class _Look(NamedTuple):
    """A file as it is now, and some bytes from it."""

    info: ObjectInfo
    sample: bytes


class SourceRewriter:
    """Translates the sources of one attempt at a transfer. `tips` are the snapshots that will be published."""

    def __init__(
        self, sender: Connection, relocations: int, prefixes: Prefixes, tips: Sequence[Ref], tally: Tally
    ) -> None:
        self._sender, self._relocations = sender, relocations
        self._prefixes, self._tips, self._tally = prefixes, tips, tally
        self._known: Cache[Source] = Cache(_CACHE_BYTES)

    def translate(self, references: Sequence[Virtual], commit: Ref) -> Iterator[Source]:
        """Yield the receiver's source for each of some references of a commit. Files are looked at in parallel."""

        def translate_one(reference: Virtual) -> Source:
            source = replace(self._sender.relocations.current(reference.source), relocations_seen=self._relocations)
            if (moved := self._prefixes.rewritten(source.url)) is None:
                return source
            current = replace(reference, source=source)
            return self._known.get(source, lambda: (self._copy_of(current, *moved, commit), 2 * len(source.url)))

        current = self._sender.relocations.current
        needs_looks = any(self._prefixes.rewritten(current(each.source).url) for each in references)
        return self._sender.runtime.map(translate_one, references) if needs_looks else map(translate_one, references)

    def _copy_of(self, reference: Virtual, url: str, prefix: str, commit: Ref) -> Source:
        source = reference.source
        by_size = replace(source, url=url, stamp=source.stamp and Stamp(source.stamp.size), held_to=None)
        if not self._prefixes.are_checked or (source.stamp is None and source.held_to is None):
            return by_size
        unreadable = replace(source, url=url, held_to=_BEFORE_ANY_FILE)

        original = self._original(reference)
        is_outdated = has_changed(source, original.info) if original else self._is_superseded(source, commit)
        if is_outdated:
            self._tally.lost_copies.add(prefix)
            return unreadable
        looker = self._prefixes.looker_for(url)
        if looker is None:
            self._tally.unseen_copies.add(prefix)
            return replace(by_size, held_to=self._sender.runtime.now_ns() // 10**9)

        copy = _look(looker, url, reference)
        if copy and not (fault := _fault_of(copy, source, original)):
            return replace(by_size, stamp=stamp_of(copy.info))
        if _version_of(source) in self._published:
            raise VirtualSourceError(
                f"Cannot rewrite {source.url} to {url}, which {fault if copy else 'is missing'}. No branch has moved. "
                "Copy the file there, or check the prefixes, and try again."
            )
        self._tally.lost_copies.add(prefix)
        return unreadable

    def _original(self, reference: Virtual) -> _Look | None:
        """Look at the file that the sender refers to. It may be out of reach, or have been moved away."""
        looker = self._prefixes.looker_for(reference.source.url)
        try:
            return _look(looker, reference.source.url, reference) if looker else None
        except SourceUnreachableError:
            return None

    def _is_superseded(self, source: Source, commit: Ref) -> bool:
        """Say whether the tips refer only to another version of a file. A copy is then taken to be of that one."""
        if commit in self._tips:
            return False
        return source.url in self._published and _version_of(source) not in self._published

    @cached_property
    def _published(self) -> DigestSet:
        """The URL and the version of each source that a tip refers to. This reads all their references."""
        found = DigestSet()
        for source in (source for tip in self._tips for source in _sources_of(self._sender, tip)):
            current = self._sender.relocations.current(source)
            found.add(current.url)
            found.add(_version_of(current))
        return found


def _version_of(source: Source) -> tuple[object, ...]:
    return source.url, source.stamp, source.held_to


def _look(sources: Sources, url: str, reference: Virtual) -> _Look | None:
    """Look at a file, and read the first bytes of a chunk in it. Return None if it is missing."""
    length = min(reference.length, _SAMPLE_BYTES) if reference.length > 0 else _SAMPLE_BYTES
    found = sources.sample(url, reference.offset, length)
    return found and _Look(found[1], bytes(found[0]))


def _fault_of(copy: _Look, source: Source, original: _Look | None) -> str | None:
    """Say how a file differs from the one that it should be a copy of, or return None if nothing shows that it does."""
    known = source.stamp or (original and original.info)
    if known and copy.info.size != known.size:
        return f"has {copy.info.size} bytes and not {known.size}"
    return "holds other bytes" if original and copy.sample != original.sample else None


def _sources_of(connection: Connection, ref: Ref) -> Iterator[Source]:
    tree = connection.tree(ref)
    for _, node in tree.nodes.items():
        runs = index.runs_of(node)
        for rows in index.scan(tree.reader, runs) if any(span.totals.virtual for run in runs for span in run) else ():
            places = rows[rows.kinds() == VIRTUAL].with_used_places().places
            yield from (place for place in places if isinstance(place, Source))
    yield from (value.source for _, value in tree.values.items() if isinstance(value, Virtual))
