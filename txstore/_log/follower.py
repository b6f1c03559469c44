"""Finds the end of the log, and keeps up with it.

The end is found by asking for entries by name until one is missing, and never by listing. Two kinds of copy shorten
that search. The *hint* says where the log ended lately, and a *checkpoint* is the state at every 32nd entry. A state
from either is trusted only if the entry at its position, its *anchor*, has the checksum that it names.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from txstore._errors import CorruptionError, StorageError, TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Hint, State
from txstore._format.envelope import Kind
from txstore._log.history import CHECKPOINT_INTERVAL, History
from txstore._log.state import advance, require_known_features
from txstore._runtime import new_lock
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError, Storage

_NEVER_REACHED = 10**15


class Follower:
    """One repository's log as this process knows it, which threads may share. What it knows only moves forward."""

    def __init__(self, storage: Storage, repository_id: str, hint: Bytes | None = None) -> None:
        self.storage = storage
        self.history = History(storage, repository_id)
        self.state = State()
        """The newest state seen so far."""
        self.expected_position = 0
        """How far the log is known to reach, perhaps from the process that sent us the repository."""
        self._hint = _decode_hint(hint)
        self._refreshed_at = -math.inf
        self._hides_absence: bool | None = None
        """Whether the storage answers 403 for what is absent. It is False for good once it has answered 404."""
        self._lock = new_lock()

    @property
    def known_state(self) -> State:
        """The newest state seen so far. The log is read only if that falls short of `expected_position`."""
        return self.state if self.state.position >= self.expected_position else self.refresh()

    @property
    def likely_state(self) -> State:
        """A guess at the newest state that costs no request. It may be an unchecked hint, so only fetch ahead by it."""
        hint = self._hint
        return hint.state if hint and hint.state and hint.position > self.state.position else self.state

    def state_within(self, seconds: float) -> State:
        """Return a state that was the newest at most `seconds` ago, reading the log if ours is older."""
        is_recent = self.storage.runtime.elapsed_seconds() - self._refreshed_at < seconds
        return self.known_state if is_recent else self.refresh()

    def refresh(self, *, careful: bool = False) -> State:
        """Catch up with the log, and return its newest state.

        A careful refresh also makes sure that the last entry known is still there, and looks past the first one
        missing. So neither a lost entry nor a repository made anew at the same place passes for the log's end.
        """
        known = self.state
        state = self._first_state() if known.position < 0 else self._follow(known, careful=careful)
        if state is None:
            raise CorruptionError(
                f"{self.storage.url_of(names.entry(known.position))} has vanished or changed since it was read. "
                "If the repository was replaced, open it again; otherwise restore the entry from a backup."
            )
        require_known_features(state.reader_features, "read")
        self._refreshed_at = self.storage.runtime.elapsed_seconds()
        return self._remember(state)

    def refresh_for_history(self) -> State:
        """Refresh, and meanwhile fetch the latest entries, which saves a round trip for a caller who will read them."""
        if not self.storage.remote:
            return self.refresh()
        likely = self.likely_state.position
        fetching = self.storage.runtime.start(lambda: next(self.history.backwards(likely), None))
        state = self.refresh()
        fetching.run()
        return state

    def is_overtaken(self, state: State) -> bool:
        """Say whether expiry or collection has moved on since a state, which would explain a missing object."""
        newest = self.refresh()
        return (newest.floor, newest.expired) != (state.floor, state.expired)

    def apply(self, state: State, data: Bytes, *, reuse: bool = False) -> State:
        """Return the state after the stored entry that follows a state. An entry that cannot follow it is damaged.

        `reuse` is as for `advance`.
        """
        entry = self.history.decode(state.position + 1, data)
        where = self.storage.url_of(names.entry(entry.position))
        if entry.previous_checksum != state.checksum:
            raise envelope.damaged(where, "it does not follow from the entry before it")
        try:
            return advance(state, entry, envelope.checksum_of(data), reuse=reuse)
        except TxstoreError as error:
            raise envelope.damaged(where, f"its conditions do not hold ({error})") from None

    def _remember(self, state: State) -> State:
        """Keep a state unless we know a newer one, and return whichever is newer."""
        with self._lock:
            if state.position > self.state.position:
                self.state = state
            return self.state

    def _first_state(self) -> State:
        """Find the log's end for the first time: from the hint if it is sound, or else by way of checkpoints."""
        hint = self._hint or _decode_hint(read_hint(self.storage))
        state = None
        if hint is not None:
            start = hint.state or self._checkpoint((hint.position + 1) // CHECKPOINT_INTERVAL)
            if start is not None:
                state = self._follow(start, careful=True)
        if state is None:
            state = self._follow(self._skip_ahead(State()), careful=True)
        if state is None or state.position < 0:
            raise MissingObjectError.at(self.storage.url_of(names.entry(0)))
        return state

    def _follow(self, state: State, *, careful: bool) -> State | None:
        """Apply all the entries after a state, and return the state at the log's end.

        Return None if a careful look shows that the given state is not of this log.
        """
        # The end of the log is one missing entry, or for a careful look two in a row.
        missing_at_end = 2 if careful else 1
        width = missing_at_end
        check_anchor = careful and state.position >= 0
        while True:
            # Ask for the next few entries together, and the first time for the state's own as well.
            following = range(state.position + 1, state.position + 1 + width)
            found = self._probe([state.position, *following] if check_anchor else following)
            if check_anchor and not self._is_anchor(state, found.pop(0)):
                return None
            check_anchor = False

            # Apply them up to the last that is there. One missing before that came while we looked, or is lost.
            while found and found[-1] is None:
                found.pop()
            for position, data in zip(following, found, strict=False):
                state = self.apply(state, self._read_in_gap(position) if data is None else data)

            missing = width - len(found)
            if missing >= missing_at_end:
                return state
            if missing:
                width = missing_at_end
            elif width < CHECKPOINT_INTERVAL:
                width *= 2
            else:  # we are far behind
                state = self._skip_ahead(state)

    def _read_in_gap(self, position: int) -> Bytes:
        """Read an entry that must exist, because a later one does, though it was missing a moment ago."""
        try:
            return self.storage.read(names.entry(position))
        except MissingObjectError as error:
            if self.storage.writable:
                raise
            raise StorageError(*error.args) from None  # a web cache remembers that it was asked too early

    def _is_anchor(self, state: State, data: Bytes | None) -> bool:
        """Say whether `data`, the entry stored at a state's position, is the one that the state ends with."""
        if data is not None:
            self.history.decode(state.position, data)
        return data is not None and envelope.checksum_of(data) == state.checksum

    def _skip_ahead(self, state: State) -> State:
        """Return a late checkpoint whose anchor holds, or the given state if none is found.

        The step doubles until it finds no checkpoint, and then halves, so a long log takes few requests.
        """
        step, growing = 1, True
        while step:
            found = self._checkpoint((state.position + 1) // CHECKPOINT_INTERVAL + step)
            if found is not None and self._is_anchor(found, self._probe([found.position])[0]):
                state = found
            else:
                growing = False
            step = step * 2 if growing else step // 2
        return state

    def _checkpoint(self, intervals: int) -> State | None:
        """Read the checkpoint that ends a number of whole intervals.

        Return None if it is missing, damaged or denied.
        """
        position = intervals * CHECKPOINT_INTERVAL - 1
        if position < 0:
            return None
        name = names.checkpoint(position)
        try:
            state: State = envelope.decode(Kind.CHECKPOINT, State, self.storage.read(name), name)
        except (CorruptionError, AccessDeniedError):
            return None
        return state if state.position == position and state.is_whole else None

    def _probe(self, positions: Sequence[int]) -> list[Bytes | None]:
        """Read the entries at some positions, with None for each that is absent.

        A denied request raises, unless the storage is found to answer so for everything that is absent.
        """
        denials: list[AccessDeniedError] = []

        def read(position: int) -> Bytes | None:
            try:
                return self.storage.read(names.entry(position))
            except MissingObjectError:
                self._hides_absence = False
            except AccessDeniedError as error:
                denials.append(error)
            return None

        found = list(self.storage.map(read, positions))
        if denials and self._hides_absence is None:
            # A public bucket that may not be listed denies what cannot exist too. Ask again, in case it was a spell.
            read(_NEVER_REACHED)
            if self._hides_absence is None and self.storage.read(names.entry(0)):
                found = list(self.storage.map(read, positions))
                self._hides_absence = self._hides_absence is None
        if denials:
            if not self._hides_absence:
                raise denials[0]
            self.storage.read(names.entry(0))  # it still gives what must exist, so our access has not lapsed
        return found


def read_hint(storage: Storage) -> Bytes | None:
    """Return the stored hint, or None if it cannot be read. The log's end can be found without it."""
    try:
        return storage.for_hints().read_if_present(names.HINT)
    except (StorageError, CorruptionError):
        return None


def _decode_hint(data: Bytes | None) -> Hint | None:
    try:
        hint: Hint | None = None if data is None else envelope.decode(Kind.HINT, Hint, data, names.HINT)
    except TxstoreError:
        return None
    if hint and hint.state and not hint.state.is_whole:
        return Hint(hint.position, None)
    return hint if hint and (hint.state is None or hint.state.position == hint.position) else None
