"""Checks the log: that each entry is there and follows from the last, and that checkpoints and segments agree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from txstore._errors import TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Entry, Ref, State, decode_marker
from txstore._format.envelope import Kind
from txstore._log.history import CHECKPOINT_INTERVAL, SEGMENT_LENGTHS
from txstore._log.log import Log
from txstore._log.state import advance, committed_ref, is_live, require_known_features
from txstore._runtime import Progress
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError

_LONGEST_GAP = 1000


def check_log(log: Log, progress: Progress) -> tuple[State, list[Ref], dict[str, str]]:
    """Replay the log from its start. Return its state, its live snapshots, and what is wrong with which object."""
    check = _LogCheck(log)
    last = check.find_end()
    state, snapshots = State(), []
    for position, data in enumerate(log.storage.map(check.read, range(last + 1))):
        state = check.step(state, position, data)
        entry = check.recent[-1]  # None if it could not be read
        if entry and (ref := committed_ref(entry)):
            snapshots.append(ref)
        if (position + 1) % CHECKPOINT_INTERVAL == 0:
            check.copies(state)
        progress("Checking the log", position + 1, last + 1)
    require_known_features([*state.reader_features, *state.writer_features], "verify")
    return state, [ref for ref in snapshots if is_live(state, ref.position)], check.faults


class _LogCheck:
    """The steps of a replay that notes its faults, by the object's name, and goes on."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._storage = log.storage
        self._intact = True
        self.recent: list[Entry | None] = []
        self.faults: dict[str, str] = {}

    def find_end(self) -> int:
        """Check the marker, and return the last entry's position. A listing finds entries that lie beyond a gap."""
        with self._noting(names.MARKER):
            decode_marker(self._storage.read(names.MARKER), self._storage.url_of(names.MARKER))
        last = 0
        with contextlib.suppress(TxstoreError):  # the replay will meet the same fault, and name it
            last = self._log.refresh().position
        listed = (names.position_of(name) for name, _ in self._storage.list("log")) if self._storage.writable else ()
        for position in sorted(position for position in listed if position is not None and position > last):
            if position - last > _LONGEST_GAP:
                self.faults[names.entry(position)] = f"The entries from {last + 1} to {position - 1} are all missing."
                break
            last = position
        return last

    def read(self, position: int) -> Bytes | None:
        with self._noting(names.entry(position)):
            return self._storage.read(names.entry(position))
        return None

    def step(self, state: State, position: int, data: Bytes | None) -> State:
        """Return the state after the entry at a position. If that cannot be applied, only the position moves on."""
        longest_segment = SEGMENT_LENGTHS[0]
        if position % longest_segment == 0:  # older entries will not be compared with a segment again
            del self.recent[:-longest_segment]
        self.recent.append(None)
        if data is not None:
            with self._noting(names.entry(position)):
                entry = self.recent[-1] = self._log.history.decode(position, data)
                if self._intact:
                    return self._log.apply(state, data, reuse=True)
                # Past a fault, carry on as far as possible, so as to check the snapshots after it too.
                with contextlib.suppress(TxstoreError):
                    return advance(state, entry, envelope.checksum_of(data), reuse=True)
        self._intact = False
        return replace(state, position=position)

    def copies(self, state: State) -> None:
        """Compare the checkpoint and the segments that end at a state with the log.

        They may be missing, as a writer can die before it makes them, but they may not be wrong.
        """
        name = names.checkpoint(state.position)
        with self._noting(name), contextlib.suppress(MissingObjectError, AccessDeniedError):
            data, where = self._storage.read(name), self._storage.url_of(name)
            # Each has every ref, and bytes are ten times quicker to compare. Another writer's may differ in form alone.
            if envelope.unwrap(Kind.CHECKPOINT, data, where) != msgspec.msgpack.encode(state.as_stored):
                stored = envelope.decode(Kind.CHECKPOINT, State, data, where)
                if self._intact and stored != state:
                    raise envelope.damaged(where, "it disagrees with the log")
        for length in (length for length in SEGMENT_LENGTHS if (state.position + 1) % length == 0):
            start = state.position + 1 - length
            name = names.segment(start, length)
            with self._noting(name), contextlib.suppress(MissingObjectError, AccessDeniedError):
                pairs = zip(self._log.history.read_segment(start, length)[0], self.recent[-length:], strict=True)
                if any(entry and copy != entry for copy, entry in pairs):
                    raise envelope.damaged(self._storage.url_of(name), "it disagrees with the log")

    @contextlib.contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        try:
            yield
        except TxstoreError as error:
            self.faults.setdefault(name, str(error))
