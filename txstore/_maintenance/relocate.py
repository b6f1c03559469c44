"""Points references at source files that have moved or been copied, without rewriting any snapshot.

A *relocation* is one log entry, which maps an old prefix of URLs to a new one. Readers apply it to every earlier
reference. A copy of a file has another ETag or time, and would be refused as changed. So the entry comes with a table
that gives the new stamp of each file, or renews the time that its references are held to.
"""

from __future__ import annotations

import os
from collections import defaultdict

from txstore._errors import Message, NotFoundError, TxstoreError, VirtualAccessError, VirtualSourceError, Wording
from txstore._format import envelope
from txstore._format.entries import Relocate, State
from txstore._format.envelope import Kind
from txstore._format.records import Restamp, Source, Stamp
from txstore._objects.allowlist import below
from txstore._objects.compared_file import ComparedFile
from txstore._objects.sources import earliest_hold, is_unchanged, source_url, stamp_of
from txstore._runtime import Progress
from txstore._storage.locations import normalize_url
from txstore._tree.connection import Connection
from txstore._tree.relocations import relocated_url, renewal_key
from txstore._tree.table import Table
from txstore._tree.walk import SourceWalk, live_snapshots


class _Stamps(SourceWalk):
    """A walk that gathers what some snapshots know of each source below a prefix.

    `by_url` has each source's stamps, in the order in which they were met. `holds` has the earliest time that any
    reference to it is held to.
    """

    def __init__(self, connection: Connection, prefix: str) -> None:
        super().__init__(connection)
        self._prefix = prefix
        self.by_url: dict[str, dict[Stamp | None, None]] = defaultdict(dict)
        self.holds: dict[str, int] = {}

    def on_source(self, source: Source) -> None:
        if below(source.url, self._prefix) is not None:
            self.by_url[source.url][source.stamp] = None
            if source.held_to is not None:
                self.holds[source.url] = min(source.held_to, self.holds.get(source.url, source.held_to))


def relocate_sources(
    connection: Connection, old: str | os.PathLike[str], new: str | os.PathLike[str], progress: Progress
) -> int:
    """Append a relocation from one prefix to another, and return how many sources it applies to."""
    old_prefix, new_prefix = (source_url(normalize_url(each), connection.sources.allowed) for each in (old, new))
    state = connection.log.refresh()
    stamps = _Stamps(connection, old_prefix)
    live = live_snapshots(connection.history, state)
    for done, _ in enumerate(stamps.snapshots(live), start=1):
        progress("Reading snapshots", done, len(live))
    if not stamps.by_url:
        raise NotFoundError(f"No reference points below {old_prefix}. `txstore sources list` shows where they do.")

    at_tips, now = _Stamps(connection, old_prefix), connection.runtime.now_ns()
    if stamps.holds:
        list(at_tips.snapshots(list(state.branches.values())))

    def restamp(url: str) -> dict[str, Restamp | None]:
        """Return the entries of the relocation's table for one source: its new stamp, and a renewal if it needs one."""
        moved = relocated_url(url, old_prefix, new_prefix) or url
        known = [stamp for stamp in stamps.by_url[url] if stamp]
        copy, original = _look_at(connection, moved), None if moved == url else _look_at(connection, url)
        found = _restamp(url, known, copy, original) if copy and known else _unseen(connection, url, moved, known)
        if copy and original and not known and connection.sources.check:
            _require_true_copy(copy, original)
        if url not in stamps.holds and (found or not known or not connection.sources.check):
            return {moved: found}
        # A copy is of what the original is now. Failing a look at that, it is taken for what the branches refer to.
        # Copying by hard links changes the time at which the original was placed, so that must not count.
        earliest = earliest_hold(original.info._replace(placed_ns=None)) if original else at_tips.holds.get(url, 0)
        return {moved: found, renewal_key(moved): Restamp(Stamp(0, None, earliest * 10**9), Stamp(0, None, now))}

    restamps: dict[str, Restamp | None] = {}
    for done, entries in enumerate(connection.runtime.map(restamp, sorted(stamps.by_url)), start=1):
        restamps |= entries
        progress("Stamping sources", done, len(stamps.by_url))
    writer = connection.new_writer()
    table: Table[Restamp] = Table(connection.reader, Kind.STAMP_TABLE)
    pointer = writer.add_page(envelope.encode(Kind.STAMP_TABLE, table.updated(restamps, writer)))
    writer.flush()

    def propose(newest: State) -> Relocate:
        if newest.relocations != state.relocations:
            raise TxstoreError(
                "Somebody else relocated sources meanwhile. Look at `txstore sources list`, and try again."
            )
        return Relocate(old_prefix, new_prefix, pointer, writer.oldest_birth)

    connection.log.append(propose)
    return len(stamps.by_url)


def _restamp(url: str, stamps: list[Stamp], copy: ComparedFile, original: ComparedFile | None) -> Restamp:
    """Decide which of a source's `stamps` its copy is of, and pair that with the copy's stamp.

    Raise if the copy is seen to be of none. If there is no telling, the references keep their stamps, and so fail.
    """
    new = stamp_of(copy.info)
    fitting = [stamp for stamp in stamps if stamp.size == new.size]
    if not fitting:
        raise VirtualSourceError(
            f"Cannot relocate: {copy.url} has {new.size} bytes, and {url} had {stamps[-1].size} when it was "
            "referenced. Copy the file again, or check the prefixes."
        )
    if new in fitting:
        return Restamp(new, new)
    latest = fitting[-1]
    if original is None:
        is_too_early = copy.url != url and (new_time := copy.info.modified_ns) and new_time < (latest.modified_ns or 0)
        return Restamp(latest, latest if is_too_early and len(fitting) > 1 else new)
    current = [stamp for stamp in fitting if is_unchanged(stamp, original.info)]
    if current and copy.sources.check:
        _require_true_copy(copy, original)
    return Restamp(current[-1], new) if current else Restamp(latest, latest)


def _unseen(connection: Connection, url: str, moved: str, stamps: list[Stamp]) -> Restamp | None:
    """Return the entry for a source whose copy cannot be looked at. With none, its size alone must tell its version."""
    if len({stamp.size for stamp in stamps}) == len(stamps) or not connection.sources.check:
        return None
    if connection.sources.allowed.allows(moved):
        return Restamp(stamps[-1], stamps[-1])
    raise VirtualAccessError(
        Message(
            f"Cannot relocate: there are references to several versions of {url} that have one size. To tell which "
            f"of them {moved} is, allow the new prefix with ",
            Wording("allow_virtual", "--allow"),
            ".",
        )
    )


def _require_true_copy(copy: ComparedFile, original: ComparedFile) -> None:
    if copy.info.size != original.info.size or not copy.has_same_bytes(original):
        raise VirtualSourceError(
            f"Cannot relocate: {copy.url} holds other bytes than {original.url}. Copy the file again, or check the "
            "prefixes."
        )


def _look_at(connection: Connection, url: str) -> ComparedFile | None:
    """Look at a source. Return None if it is not allowed, is missing or cannot be read."""
    try:
        return ComparedFile.look_at(connection.sources, url) if connection.sources.allowed.allows(url) else None
    except VirtualSourceError:
        return None
