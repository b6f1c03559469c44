"""Brings a source up to date with the log's *relocations*, which say where files have moved since they were referenced.

`spec/snapshots.md` has the rules.
"""

from __future__ import annotations

from msgspec.structs import replace

from txstore._format.entries import Relocate
from txstore._format.envelope import Kind
from txstore._format.records import Restamp, Source, Stamp
from txstore._log.log import Log
from txstore._objects.allowlist import below
from txstore._objects.reader import ObjectReader
from txstore._tree.table import PAGE_TYPES, Table


def relocated_url(url: str, old_prefix: str, new_prefix: str) -> str | None:
    """Return a URL with one prefix replaced by another, or None if it is not below the old prefix."""
    rest = below(url, old_prefix)
    if rest is None:
        return None
    return f"{new_prefix.removesuffix('/')}/{rest}" if rest else new_prefix.removesuffix("/")


def renewal_key(url: str) -> str:
    """Return the key of a source's *renewal* in a relocation's table.

    A copy is newer than its original, so it would fail the time that its references are held to. The renewal says which
    times a source may have been held to, and which it is held to now.
    """
    return f"{url}\0"


class Relocations:
    def __init__(self, log: Log, objects: ObjectReader) -> None:
        self._log = log
        self._objects = objects

    def current(self, source: Source) -> Source:
        """Return a source as it is now, after all the relocations that came since it was referenced."""
        relocations = self._log.known_state.relocations
        if source.relocations_seen >= len(relocations):
            return source
        for relocation in relocations[source.relocations_seen :]:
            if moved := relocated_url(source.url, relocation.old_prefix, relocation.new_prefix):
                source = self._relocated(relocation, replace(source, url=moved))
        return replace(source, relocations_seen=len(relocations))

    def restamps(self, relocation: Relocate) -> Table[Restamp]:
        """Return a relocation's table, which says by new URL what becomes of each source's stamp."""
        root = self._objects.record(relocation.stamps, Kind.STAMP_TABLE, PAGE_TYPES[Kind.STAMP_TABLE])
        return Table(self._objects, Kind.STAMP_TABLE, root)

    def _relocated(self, relocation: Relocate, source: Source) -> Source:
        """Give a source, which has its new URL already, the stamp or the time that a relocation says it has there.

        A reference to some other version of the file keeps its stamp or its time, and so still fails as changed.
        """
        if source.stamp is None and source.held_to is None:
            return source
        restamps = self.restamps(relocation)
        if source.stamp and (restamp := restamps.get(source.url)):
            return replace(source, stamp=restamp.new, held_to=None) if restamp.old == source.stamp else source
        renewal, held_to = restamps.get(renewal_key(source.url)), source.held_to
        if renewal and (held_to is None or held_to >= (renewal.old.modified_ns or 0) // 10**9):
            held_to = (renewal.new.modified_ns or 0) // 10**9
        return replace(source, stamp=source.stamp and Stamp(source.stamp.size), held_to=held_to)
