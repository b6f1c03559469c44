"""Appends the commits of a transfer to the receiver's log, on a hidden branch.

What is appended was planned for one state of the log. Each entry is refused if the plan may no longer hold.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from txstore._errors import TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Action, Collect, Ref, SetBranch, State
from txstore._format.envelope import Kind
from txstore._format.records import Snapshot
from txstore._log.bootstrap import DEFAULT_BRANCH, empty_snapshot
from txstore._log.hidden_branches import STAND_INS, Incoming, is_arrival, unfinished_transfers
from txstore._log.log import Log
from txstore._log.state import committed_ref
from txstore._sync.inventory import Inventory, Original
from txstore._sync.scope import End

_MOST_BIRTHS_TRIED = 1000


class OutdatedPlan(Exception):
    """The receiver has changed in a way that the transfer must plan again for."""


class Stored(NamedTuple):
    """A commit whose snapshot is durable on the receiver. If it has no `oldest_birth`, it is a stand-in."""

    original: Original
    birth: int
    borrowed: Callable[[], Sequence[Ref]]
    """Its models may be arrivals themselves, which have refs only once they are appended."""
    oldest_birth: int | None


class Arrivals:
    """The hidden branch of one attempt. It goes on with that of an earlier one if collection has not passed it."""

    def __init__(self, receiver: End, inventory: Inventory, branch: str | None) -> None:
        self._connection, self._log, self._inventory = receiver.connection, receiver.connection.log, inventory
        self._state = receiver.state
        usable = [each for each in unfinished_transfers(self._state) if each.birth >= self._state.floor]
        births = [each.birth for each in usable if _overlaps(each, branch)]
        self.is_resumed = bool(births)
        self.incoming = Incoming(max(births, default=self._state.position), branch or "")
        self._has_appended = False
        self._stand_ins: list[Ref] = []
        self._expected: Collection[str] = ()

    def begin(self, originals: Sequence[Original]) -> None:
        """Create the hidden branch, whose name tells a later run the birth of this one's packs."""
        name, self._expected = self.incoming.name, {original.ref.id for original in originals}

        def propose(state: State) -> Action | None:
            return None if name in state.branches else SetBranch(name, None, state.branches[DEFAULT_BRANCH])

        self._append(propose)

    def store(self, snapshot: Snapshot) -> int:
        """Store a snapshot's object, and return its birth.

        Another transfer may have stored the same id with pages of its own, so nothing is replaced.
        """
        data, first = envelope.encode(Kind.SNAPSHOT, snapshot), self._log.state.position
        for birth in range(first, first + _MOST_BIRTHS_TRIED):
            name = names.snapshot(snapshot.id, birth)
            if self._connection.storage.create(name, data):
                self._connection.reader.remember(name, snapshot, data)
                return birth
        raise TxstoreError(f"Cannot store {self._connection.storage.url_of(name)}: the storage says that it exists.")

    def append(self, stored: Stored) -> None:
        if stored.oldest_birth is not None:
            self._expire_stand_ins()
        branch = STAND_INS if stored.oldest_birth is None else self.incoming.name
        ref = self._commit(stored, branch)
        self._stand_ins += [ref] if stored.oldest_birth is None else []

    def adopt(self, root: Original) -> State:
        """Put the sender's root on the main branch of a receiver that holds nothing, and return the new state."""
        refs = self._state.branches, self._state.tags
        birth = self.store(empty_snapshot(root.ref.id))

        def require_unchanged() -> Sequence[Ref]:
            if (self._state.branches, self._state.tags) != refs:
                raise OutdatedPlan
            return ()

        self._commit(Stored(root, birth, require_unchanged, birth), DEFAULT_BRANCH)
        return self._state

    def _commit(self, stored: Stored, branch: str) -> Ref:
        original, present = stored.original, self._inventory.present

        def propose(state: State) -> Action:
            return replace(
                original.commit,
                birth=stored.birth,
                branch=branch,
                previous=state.branches.get(branch),
                parents=tuple(present[parent.id] for parent in original.commit.parents),
                borrowed=tuple(stored.borrowed()),
                oldest_birth=stored.birth if stored.oldest_birth is None else stored.oldest_birth,
            )

        self._append(propose, original.time_ns)
        present[original.ref.id] = self._state.branches[branch]
        return present[original.ref.id]

    def _expire_stand_ins(self) -> None:
        """Expire the stand-ins so far, so that no reader can come to one by way of a child."""
        if self._stand_ins:
            ranges = tuple((ref.position, ref.position + 1) for ref in self._stand_ins)
            self._append(lambda state: _deletion(state, STAND_INS))
            self._append(lambda state: Collect(state.floor, ranges))
            self._stand_ins = []

    def _append(self, propose: Callable[[State], Action | None], time_ns: int | None = None) -> None:
        def propose_if_planned(state: State) -> Action | None:
            self._catch_up(state)
            return propose(state)

        self._state = self._log.append(propose_if_planned, time_ns=time_ns, follows_on=self._has_appended)
        self._has_appended = True

    def _catch_up(self, state: State) -> None:
        """Take note of what others have appended. Raise OutdatedPlan if any of it bears on the plan."""
        if (state.expired, state.relocations) != (self._state.expired, self._state.relocations):
            raise OutdatedPlan
        for entry in self._log.history.between(self._state.position + 1, state.position):
            if is_arrival(entry) and (ref := committed_ref(entry)) and ref.id in self._expected:
                raise OutdatedPlan
        self._state = state


def end_transfers(log: Log, branch: str | None) -> None:
    """Delete the hidden branches of the transfers that one which has finished has made needless."""
    for incoming in unfinished_transfers(log.state):
        if branch in (None, incoming.branch):
            log.append(partial(_deletion, name=incoming.name))


def _overlaps(incoming: Incoming, branch: str | None) -> bool:
    return branch is None or incoming.branch in ("", branch)


def _deletion(state: State, name: str) -> SetBranch | None:
    return SetBranch(name, state.branches[name], None) if name in state.branches else None
