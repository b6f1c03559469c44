"""Appends to the log. Creating the next entry is txstore's one atomic step.

The name that the next entry will have is its *slot*. Writers race for it with create-if-absent. The winner's entry has
*landed*, and the others catch up and try for the slot after. A request that fails may have landed all the same, so the
slot is read back before anything is concluded.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable
from typing import NamedTuple

from txstore._errors import CommitOutcomeUnknownError, ConflictError, CorruptionError, StorageError, TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Action, Entry, ReleaseLease, State, encode_marker
from txstore._format.envelope import Kind
from txstore._log.follower import Follower
from txstore._log.history import CHECKPOINT_INTERVAL
from txstore._log.protection import CheckedMove, checked_move
from txstore._log.state import advance, require_conditions, require_known_features
from txstore._runtime import Backoff, WouldBlock, holding, new_lock
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError, Storage
from txstore._storage.rehearsal import Rehearsal

_SENDS = 5
_LARGEST_HINT_BYTES = 8 << 10
_MOST_REFS_IN_A_HINT = 500


class Attempt(NamedTuple):
    """An entry on its way to its slot, with the state that it follows and the state that it would bring about."""

    before: State
    entry: Entry
    data: bytes
    state: State


def _unguarded(state: State, move: CheckedMove) -> None:
    """Stand in for the guard of a caller that gave none, so that no way of moving a branch can miss its checks."""
    raise TxstoreError(f"The branch {move.branch!r} has checks, which this operation cannot run. Use another branch.")


class Log(Follower):
    """A log that can be appended to, by several threads."""

    def __init__(self, storage: Storage, repository_id: str, hint: Bytes | None = None) -> None:
        super().__init__(storage, repository_id, hint)
        self._hinted: State | None = None
        self._hint_lock = new_lock()
        self.is_storage_tested = not storage.remote
        """Whether the storage is known to have create-if-absent. A link on disk always does."""

    def append(
        self,
        propose: Callable[[State], Action | None],
        sending: Callable[[Attempt | None], None] = lambda _: None,
        *,
        guard: Callable[[State, CheckedMove], None] = _unguarded,
        time_ns: int | None = None,
        follows_on: bool = False,
    ) -> State:
        """Append the action that `propose` makes of the newest state, and return the state after it.

        Whenever another writer takes the slot, `propose` is asked again with the newer state. If it returns None,
        nothing is appended, and the state that it was given is returned.

        `sending` is told of each attempt before it goes out, and of None once the attempt has certainly not landed.
        `guard` is shown each attempt to move a branch that has checks, and raises if they fail.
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
                if action and (move := checked_move(state, action)):
                    require_conditions(state, action)  # first, as the checks may take long
                    guard(state, move)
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
        """Return a log that goes on from the state seen so far, and whose storage keeps all writes aside."""
        log = Log(Rehearsal(self.storage, self.state.position), self.history.repository_id)
        log.state, log.is_storage_tested = self.state, True
        return log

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
        data = envelope.encode(Kind.HINT, (state.position, state.as_stored if may_fit else None))
        if len(data) > _LARGEST_HINT_BYTES:
            data = envelope.encode(Kind.HINT, (state.position, None))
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
                self.storage.put(names.checkpoint(state.position), envelope.encode(Kind.CHECKPOINT, state.as_stored))
                self.history.write_segments(state.position)
        return True


def ignores_create_if_absent(storage: Storage) -> TxstoreError:
    return TxstoreError(
        f"{storage.url} ignores create-if-absent (If-None-Match), so commits could overwrite each other. "
        "Use storage that supports conditional writes, or a newer version of this server."
    )
