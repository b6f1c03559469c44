"""Finds the end of the log, and appends to it. Creating the next entry is txstore's one atomic step.

The name that the next entry will have is its *slot*. Writers race for it with create-if-absent. The winner's entry has
*landed*, and the others catch up and try for the slot after. A request that fails may have landed all the same, so the
slot is read back before anything is concluded.

The end is found by asking for entries by name until one is missing, and never by listing. Two kinds of copy shorten
that search. The *hint* says where the log ended lately, and a *checkpoint* is the state at every 32nd entry. A state
from either is trusted only if the entry at its position, its *anchor*, has the checksum that it names.
"""

from __future__ import annotations

import contextlib
import math
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

from txstore._errors import CommitOutcomeUnknownError, ConflictError, CorruptionError, StorageError, TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Action, Entry, Hint, ReleaseLease, State, encode_marker
from txstore._format.envelope import Kind
from txstore._log.history import CHECKPOINT_INTERVAL, History
from txstore._log.state import advance, require_known_features
from txstore._runtime import Backoff, WouldBlock, holding, new_lock
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError, Storage
from txstore._storage.rehearsal import Rehearsal

_SENDS = 5
_NEVER_REACHED = 10**15
_LARGEST_HINT_BYTES = 8 << 10
_MOST_REFS_IN_A_HINT = 500


class Attempt(NamedTuple):
    """An entry on its way to its slot, with the state that it follows and the state that it would bring about."""

    before: State
    entry: Entry
    data: bytes
    state: State


class Log:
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
        self._hinted: State | None = None
        self._hint_lock = new_lock()
        self._hides_absence: bool | None = None
        """Whether the storage answers 403 for what is absent. It is False for good once it has answered 404."""
        self.is_storage_tested = not storage.remote
        """Whether the storage is known to have create-if-absent. A link on disk always does."""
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

    def append(
        self,
        propose: Callable[[State], Action | None],
        sending: Callable[[Attempt | None], None] = lambda _: None,
        *,
        time_ns: int | None = None,
        follows_on: bool = False,
    ) -> State:
        """Append the action that `propose` makes of the newest state, and return the state after it.

        Whenever another writer takes the slot, `propose` is asked again with the newer state. If it returns None,
        nothing is appended, and the state that it was given is returned.

        `sending` is told of each attempt before it goes out, and of None once the attempt has certainly not landed.
        With `follows_on`, the caller has only just appended, so the first attempt does not look for a newer state.
        """
        self.require_writable()
        backoff = Backoff(self.storage.runtime)
        while True:
            if follows_on:
                state, follows_on = self.state, False
            else:
                state = self.refresh(careful=True) if self.is_storage_tested else self._refresh_and_test()
            self.require_writable()
            try:
                action = propose(state)
            except MissingObjectError:
                if self.is_overtaken(state) and backoff.pause("Garbage collection ran meanwhile"):
                    continue
                raise
            if action is None:
                return state
            attempt = self.prepare(state, action, time_ns)
            last, following = names.entry(state.position), names.entry(state.position + 1)
            if posixpath.dirname(last) != posixpath.dirname(following):  # syncing our own folder will not cover it
                self.storage.make_durable(last)
            sending(attempt)
            try:
                if self.send(attempt):
                    return attempt.state
            except StorageError:
                sending(None)
                raise
            sending(None)
            if not backoff.pause("Another writer came first"):
                raise ConflictError(f"Gave up after losing to other writers of {self.storage.url} for ten minutes.")

    def _refresh_and_test(self) -> State:
        """Refresh carefully, and meanwhile test that the storage has create-if-absent.

        A repository may have been copied to where it is, so each connection tests that before it first appends.
        """
        testing = self.storage.runtime.start(self._test_storage)
        try:
            state = self.refresh(careful=True)
        except CorruptionError:
            testing.run()  # it may have something to take back
            raise
        testing.result()
        return state

    def _test_storage(self) -> None:
        """Create the marker again with the same bytes, and raise if the storage lets us replace it."""
        marker = encode_marker(self.history.repository_id)
        try:
            if self.storage.create(names.MARKER, marker):
                if self.storage.create(names.MARKER, marker):
                    raise ignores_create_if_absent(self.storage)
                self.storage.delete([names.MARKER])  # the repository had been deleted, as reading the log will show
        except AccessDeniedError:  # a policy may protect the marker
            self.test_with_first_entry()
        self.is_storage_tested = True

    def test_with_first_entry(self) -> None:
        """Test create-if-absent by creating entry 0 again, which the storage must refuse.

        The entry must be read first, so this takes a round trip more than a test with the marker, whose bytes are
        known.
        """
        if self.storage.create(names.entry(0), self.storage.read(names.entry(0))):
            raise ignores_create_if_absent(self.storage)

    def rehearsal(self) -> Log:
        """Return a log that goes on from the state seen so far, and whose storage keeps all writes in memory."""
        log = Log(Rehearsal(self.storage, self.state.position), self.history.repository_id)
        log.state, log.is_storage_tested = self.state, True
        return log

    def is_overtaken(self, state: State) -> bool:
        """Say whether expiry or collection has moved on since a state, which would explain a missing object."""
        newest = self.refresh()
        return (newest.floor, newest.expired) != (state.floor, state.expired)

    def require_writable(self) -> None:
        """Raise if the storage is read-only, or the state seen so far requires a feature of writers that we lack."""
        if not self.storage.writable:
            raise TxstoreError(f"{self.storage.url} is read-only over HTTP. To write, clone it or use its bucket URL.")
        require_known_features(self.state.writer_features, "write to")

    def prepare(self, state: State, action: Action, time_ns: int | None = None) -> Attempt:
        """Make the entry that would follow a state, without sending it. Raise if the action's conditions fail.

        The entry gets the present time. `time_ns` is only for a history that was made elsewhere, with its own times.
        """
        runtime = self.storage.runtime
        time_ns = runtime.now_ns() if time_ns is None else time_ns
        entry = Entry(state.position + 1, runtime.random_bytes(16), state.checksum, max(time_ns, 0), action)
        data = envelope.encode(Kind.ENTRY, entry)
        return Attempt(state, entry, data, advance(state, entry, envelope.checksum_of(data)))

    def send(self, attempt: Attempt) -> bool:
        """Try to create an attempt's entry. Return True if it holds its slot, and False if another entry does.

        A failed request proves nothing, so the slot is read back, and the entry is sent again if the slot is empty.
        StorageError means that the entry has certainly not landed, and CommitOutcomeUnknownError that we cannot tell.
        """
        name = names.entry(attempt.entry.position)
        backoff = Backoff(self.storage.runtime)
        for number in range(_SENDS):
            failure: StorageError | None = None
            try:
                if self.storage.create(name, attempt.data):
                    return self._landed(attempt)
            except StorageError as error:
                failure = error
            try:
                found = self.storage.read_if_present(name)
                if found == attempt.data:
                    self.storage.make_durable(name)
                    return self._landed(attempt)
            except StorageError as error:
                failure = error
            else:
                if found is not None:
                    return False
                # A remote request may yet arrive, unless it was turned away.
                refused = number == 0 and isinstance(failure, AccessDeniedError)
                if failure and (refused or not self.storage.remote):
                    raise failure
            if not backoff.pause("The storage did not confirm a write to the log"):
                break
        raise self._outcome_unknown(name, failure)

    def settle(self, attempt: Attempt) -> bool:
        """Find out whether an attempt of unknown outcome has landed, without sending it again.

        False is final: if it has not landed by now, it never will.
        """
        name = names.entry(attempt.entry.position)
        try:
            found = self.storage.read_if_present(name)
            if found is None and self.storage.remote:
                # A request may yet arrive, so take its slot with an entry that does nothing.
                no_such_lease = self.storage.runtime.random_bytes(8).hex()
                if self.send(self.prepare(attempt.before, ReleaseLease(no_such_lease))):
                    return False
                found = self.storage.read(name)
            if found != attempt.data:
                return False
            self.storage.make_durable(name)
        except StorageError as error:
            raise self._outcome_unknown(name, error) from None
        return self._landed(attempt)

    def _outcome_unknown(self, name: str, failure: StorageError | None) -> CommitOutcomeUnknownError:
        return CommitOutcomeUnknownError(
            f"Cannot tell whether {self.storage.url_of(name)} was written. {failure or 'The storage is busy.'} "
            "For a commit, call commit() again on the same session, which cannot land it twice. "
            "For anything else, look at `txstore reflog` first."
        )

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

    def _write_hint(self) -> None:
        """Store the newest state as the hint, ignoring failures.

        One thread does so at a time, so that a slow write does not replace a later one. The others return at once, and
        leave their state for that thread to write.
        """
        with contextlib.suppress(TxstoreError, WouldBlock):
            while self.state is not self._hinted:
                holding(self._hint_lock, False, self._put_hint)

    def _put_hint(self) -> None:
        state = self.state
        # Encoding thousands of refs, only to find them too many, would be most of the cost of an append.
        may_fit = len(state.branches) + len(state.tags) + len(state.deleted_tags) <= _MOST_REFS_IN_A_HINT
        data = envelope.encode(Kind.HINT, Hint(state.position, state if may_fit else None))
        if len(data) > _LARGEST_HINT_BYTES:
            data = envelope.encode(Kind.HINT, Hint(state.position, None))
        self.storage.for_hints().put(names.HINT, data, durable=False)
        self._hinted = state

    def _landed(self, attempt: Attempt) -> bool:
        """Take note of an entry that has landed, and write the hint and any checkpoint and segments that are due."""
        state = attempt.state
        self.history.decode(state.position, attempt.data)
        # The entry is safe, and what follows only spares readers some work.
        self._remember(state)
        if self.storage.remote:
            self.storage.runtime.start(self._write_hint)
        else:
            self._write_hint()
        with contextlib.suppress(TxstoreError):
            if (state.position + 1) % CHECKPOINT_INTERVAL == 0:
                self.storage.put(names.checkpoint(state.position), envelope.encode(Kind.CHECKPOINT, state))
                self.history.write_segments(state.position)
        return True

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
        return state if state.position == position else None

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


def ignores_create_if_absent(storage: Storage) -> TxstoreError:
    return TxstoreError(
        f"{storage.url} ignores create-if-absent (If-None-Match), so commits could overwrite each other. "
        "Use storage that supports conditional writes, or a newer version of this server."
    )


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
    return hint if hint and (hint.state is None or hint.state.position == hint.position) else None
