"""Gives the sender's sources the URLs and stamps that they have on the receiver.

Under a rewrite, the sender's file is the *original* and the receiver's its *copy*. A copy has another ETag or time, so
it needs a stamp of its own. It gets one only if it is of the version that was referenced, since a stamp on any other
file would let wrong values be read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from txstore._cache import Cache
from txstore._errors import VirtualSourceError
from txstore._format.entries import Ref
from txstore._format.records import Source, Stamp
from txstore._objects.compared_file import ComparedFile
from txstore._objects.sources import SourceUnreachableError, has_changed, stamp_of
from txstore._sync.file_versions import FileVersions
from txstore._sync.prefixes import Prefixes
from txstore._sync.stock import identity_of
from txstore._sync.tally import Tally
from txstore._tree.connection import Connection

Stamps = Mapping[str, Stamp | None]

_CACHE_BYTES = 32 << 20
_BEFORE_ANY_FILE = 0
"""The time to hold a reference to if it must fail as changed, whatever the file's stamp."""


class SourceRewriter:
    """Translates the sources of one attempt at a transfer. `relocations` is how many the receiver's log has."""

    def __init__(
        self, sender: Connection, relocations: int, prefixes: Prefixes, versions: FileVersions, tally: Tally
    ) -> None:
        self._sender, self._relocations = sender, relocations
        self._prefixes, self._versions, self._tally = prefixes, versions, tally
        self._copies: Cache[Source] = Cache(_CACHE_BYTES)

    def translate(self, sources: Sequence[Source], commit: Ref, replaced: Stamps) -> Iterator[Source]:
        """Yield the receiver's source for each of some sources of a commit. Files are looked at in parallel.

        `replaced` has the URLs and stamps of the receiver's references that these may take the place of.
        """
        current = self._sender.relocations.current

        def translate_one(stored: Source) -> Source:
            source = replace(current(stored), relocations_seen=self._relocations)
            if moved := self._prefixes.rewritten(source.url):
                find = partial(self._copy_of, source, *moved, commit, replaced)
                source = self._copies.get(source, lambda: (find(), 2 * len(moved[0])))
            return source if source == stored else replace(source, origin=identity_of(stored))

        needs_looks = any(self._prefixes.rewritten(current(each).url) for each in sources)
        return self._sender.runtime.map(translate_one, sources) if needs_looks else map(translate_one, sources)

    def _copy_of(self, source: Source, url: str, prefix: str, commit: Ref, replaced: Stamps) -> Source:
        """Return the source for the copy of a file. If it is no true copy, refuse, unless only history needs it."""
        looker = self._prefixes.looker_for(url)
        if source.stamp is None and source.held_to is None:  # it was made to be read unchecked
            return replace(source, url=url)
        copy = ComparedFile.look_at(looker, url) if looker else None
        if looker and not copy:
            fault: str | None = "which is missing. Copy the file there, or check the prefixes"
        else:
            fault = self._fault_of(url, copy, source, commit, replaced)

        if fault and self._versions.is_at_a_tip(source):
            raise VirtualSourceError(f"Cannot rewrite {source.url} to {url}, {fault}. No branch has moved.")
        if fault:
            self._tally.lost_copies.add(prefix)
            return replace(source, url=url, held_to=_BEFORE_ANY_FILE)
        if copy:
            return replace(source, url=url, stamp=stamp_of(copy.info), held_to=None)
        self._tally.unseen_copies.add(prefix)
        now = self._sender.runtime.now_ns() // 10**9
        return replace(source, url=url, stamp=source.stamp and Stamp(source.stamp.size), held_to=now)

    def _fault_of(
        self, url: str, copy: ComparedFile | None, source: Source, commit: Ref, replaced: Stamps
    ) -> str | None:
        """Say why a copy cannot be taken for the version that was referenced, and what to do. None if it can.

        `copy` is None if it may not be looked at.
        """
        if copy and source.stamp == stamp_of(copy.info) and (copy.info.etag or copy.info.modified_ns):
            return None
        original = self._original(source.url)
        if original and has_changed(source, original.info):
            return "as the original has changed since it was referenced. Import it again, or restore it"
        if not original and not self._versions.is_latest(source, commit):
            return "as there are references to several versions of it, and the original cannot be read. Put it back"
        known = original.info if original else source.stamp
        if copy and known and copy.info.size != known.size:
            return f"which has {copy.info.size} bytes and not {known.size}. Copy the file again"
        if not copy and url in replaced:
            return (
                "which is not allowed, and may still be the copy of an earlier version. Allow it, to have it compared"
            )
        if copy and not original and replaced.get(url) == stamp_of(copy.info):
            return "which is still the copy of an earlier version. Copy the file again"
        if copy and original and not copy.has_same_bytes(original):
            return "which holds other bytes. Copy the file again"
        return None

    def _original(self, url: str) -> ComparedFile | None:
        """Look at the file that the sender refers to. It may be out of reach, or have been moved away."""
        looker = self._prefixes.looker_for(url)
        try:
            return ComparedFile.look_at(looker, url) if looker else None
        except SourceUnreachableError:
            return None
