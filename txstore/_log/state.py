"""Works out a repository's state from its log, an entry at a time and without I/O.

`advance` checks an action's conditions and applies it. Writers call it before they append, and readers as they replay,
so both hold the log to the same rules. `spec/log.md` lists them.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from typing import Any, NamedTuple, assert_never

from msgspec.structs import replace

from txstore._errors import AlreadyExistsError, ConflictError, NotFoundError, SessionExpiredError, TxstoreError
from txstore._format.entries import (
    PROTECTED_BRANCHES,
    Action,
    Collect,
    Commit,
    CreateTag,
    DeleteTag,
    Entry,
    HeldLease,
    PositionRange,
    Ref,
    ReleaseLease,
    Relocate,
    Require,
    SetBranch,
    State,
    TakeLease,
)
from txstore._log.protection import require_history_kept


def advance(state: State, entry: Entry, checksum: int, *, reuse: bool = False) -> State:
    """Return the state after an entry, whose envelope has this checksum. Raise if the action's conditions fail.

    With `reuse`, the old state's mappings are changed and not copied, so that a long replay of many refs takes linear
    time. The caller must have made that state, and have no more use for it.
    """
    changes = _changes(state, entry.action)
    for field, change in changes.items():
        if isinstance(change, _Named):
            changes[field] = change.made_in(getattr(state, field) if reuse else dict(getattr(state, field)))
    return replace(state, position=entry.position, checksum=checksum, **changes)


class _Named(NamedTuple):
    """A change to one of the state's mappings: a name is set, or removed if the value is None."""

    name: str
    value: Ref | HeldLease | None

    def made_in(self, mapping: dict[str, Any]) -> dict[str, Any]:
        if self.value is None:
            mapping.pop(self.name, None)
        else:
            mapping[self.name] = self.value
        return mapping


def committed_ref(entry: Entry) -> Ref | None:
    """Return the snapshot that an entry committed, or None if its action is not a commit."""
    return Ref(entry.action.id, entry.action.birth, entry.position) if isinstance(entry.action, Commit) else None


def is_live(state: State, position: int) -> bool:
    """Say whether the snapshot committed at a position has not expired."""
    at = bisect.bisect_right(state.expired, position, key=lambda span: span[0])
    return at == 0 or position >= state.expired[at - 1][1]


def require_live(state: State, *refs: Ref) -> None:
    for ref in refs:
        if not is_live(state, ref.position):
            raise SessionExpiredError(
                f"Snapshot {ref.id} has expired, so its data may be gone. Start again from a branch or tag."
            )


def require_born_since_floor(state: State, birth: int) -> None:
    """Refuse work whose objects were born before the floor, since a collector may have deleted them."""
    if birth < state.floor:
        raise SessionExpiredError(
            "Garbage collection has passed the point at which this work began, and may have removed what it wrote. "
            "Do it again in a new session, under `repository.lease(...)` if it takes long."
        )


def require_known_features(features: Iterable[str], to: str) -> None:
    """Refuse a repository that requires a feature which this version lacks. `to` is a verb, such as "read"."""
    if unknown := ", ".join(repr(feature) for feature in features if feature != PROTECTED_BRANCHES):
        raise TxstoreError(f"To {to} this repository, txstore must know the feature {unknown}. Upgrade txstore.")


def require_conditions(state: State, action: Action) -> None:
    """Raise if an action could not follow a state."""
    _changes(state, action)


def _changes(state: State, action: Action) -> dict[str, Any]:
    """Check an action's conditions against a state, and return the fields of the state that it changes."""
    match action:
        case Commit():
            require_born_since_floor(state, min(action.oldest_birth, action.birth))
            _require_earlier_and_live(state, *action.borrowed)
            _require_earlier(state, *action.parents)
            require_history_kept(state, action)
            target = Ref(action.id, action.birth, state.position + 1)
            return _move_branch(state, action.branch, action.previous, target)
        case SetBranch():
            if action.target is not None:
                _require_earlier_and_live(state, action.target)
            require_history_kept(state, action)
            return _move_branch(state, action.name, action.previous, action.target)
        case CreateTag():
            if action.name in state.tags or action.name in state.deleted_tags:
                fate = "already exists" if action.name in state.tags else "was deleted"
                raise AlreadyExistsError(f"The tag {action.name!r} {fate}, and tags never move. Choose another name.")
            _require_earlier_and_live(state, action.target)
            return {"tags": _Named(action.name, action.target)}
        case DeleteTag():
            if state.tags.get(action.name) != action.previous:
                raise NotFoundError(f"There is no tag {action.name!r}.")
            return {"tags": _Named(action.name, None), "deleted_tags": (*state.deleted_tags, action.name)}
        case Collect():
            return _collect(state, action)
        case TakeLease():
            if action.renewal and action.id not in state.leases:
                raise SessionExpiredError("The lease lapsed before it was renewed. Take a longer one, and start again.")
            require_born_since_floor(state, action.hold)
            lease = HeldLease(action.hold, action.duration_ns, state.position + 1)
            return {"leases": _Named(action.id, lease)}
        case ReleaseLease():
            return {"leases": _Named(action.id, None)}
        case Relocate():
            require_born_since_floor(state, action.oldest_birth)
            return {"relocations": (*state.relocations, action)}
        case Require():
            return _require(state, action)
        case _:
            assert_never(action)


def _move_branch(state: State, name: str, previous: Ref | None, target: Ref | None) -> dict[str, Any]:
    tip = state.branches.get(name)
    if tip is not None and previous is None:
        raise AlreadyExistsError(f"The branch {name!r} already exists. Choose another name, or reset it.")
    if tip != previous:
        raise ConflictError(f"The branch {name!r} has been moved or deleted.")
    return {"branches": _Named(name, target)}


def _collect(state: State, action: Collect) -> dict[str, Any]:
    """Check a `Collect`, and merge its expired ranges with the state's. Every branch and tag must stay live."""
    leases = {name: lease for name, lease in state.leases.items() if name not in action.lapsed_leases}
    if not state.floor <= action.floor <= min([state.position + 1, *(lease.hold for lease in leases.values())]):
        raise TxstoreError(f"The floor cannot move from {state.floor} to {action.floor}.")
    expired: list[PositionRange] = []
    for start, stop in sorted([*state.expired, *action.expired]):
        if not start < stop <= state.position + 1:
            raise TxstoreError(f"Positions {start} to {stop} cannot expire.")
        if expired and start <= expired[-1][1]:
            start, stop = expired[-1][0], max(stop, expired.pop()[1])
        expired.append((start, stop))
    require_live(replace(state, expired=tuple(expired)), *state.branches.values(), *state.tags.values())
    return {"floor": action.floor, "expired": tuple(expired), "leases": leases}


def _require(state: State, action: Require) -> dict[str, Any]:
    """Check a `Require`, add its features, and make its change of protection if it has one."""
    of_readers, of_writers = (*state.reader_features, *action.of_readers), (*state.writer_features, *action.of_writers)
    changes: dict[str, Any] = {"reader_features": of_readers, "writer_features": of_writers}
    if (protection := action.protection) is None:
        return changes
    if protection.branch not in state.branches or PROTECTED_BRANCHES not in of_writers:
        raise TxstoreError(f"The branch {protection.branch!r} must exist, and its protection must be announced.")
    protected = {name: at for name, at in (state.protected or {}).items() if name != protection.branch}
    if protection.is_protected:
        protected[protection.branch] = None if protection.checks is None else state.position + 1
    return changes | {"protected": protected}


def _require_earlier(state: State, *refs: Ref) -> None:
    if any(ref.position > state.position for ref in refs):
        raise TxstoreError("An entry may refer only to snapshots that came before it.")


def _require_earlier_and_live(state: State, *refs: Ref) -> None:
    _require_earlier(state, *refs)
    require_live(state, *refs)
