"""What `on_conflict` can resolve, and the advice that a refusal gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

from txstore._errors import Conflict, ConflictError, Message, Option, TxstoreError, Wording

OnConflict = Literal["raise", "ours", "theirs"]

RESOLVED_BY_CHOICE = frozenset({"chunks", "removed", "attributes", "composite", "key"})
"""The kinds of conflict that on_conflict="ours" or "theirs" can resolve."""


def check_choice(on_conflict: str) -> None:
    if on_conflict not in get_args(OnConflict):
        raise TxstoreError(f"on_conflict must be 'raise', 'ours' or 'theirs', not {on_conflict!r}.")


def refusal(
    failure: str, conflicts: Sequence[Conflict], choices: Sequence[str], way_out: str, *, ours: str
) -> ConflictError:
    """Return the error for some conflicts. Its message begins with `failure`.

    `choices` are the values of `on_conflict` that would succeed, and `way_out` is the advice where nothing else helps.
    `ours` says in words which side that is.
    """
    lasting = {conflict.kind for conflict in conflicts} - RESOLVED_BY_CHOICE
    advice = Message(way_out)
    if choices:
        setting = Wording(
            f"set on_conflict to {' or '.join(map(repr, choices))}", f"pass --on-conflict {', or '.join(choices)}"
        )
        advice = Message(
            "To keep one side's version where they collide, and all else from both, ",
            setting,
            f". Here ours is {ours}.",
        )
    elif lasting == {"access"}:
        advice = Message("Some of it is in files that must be read. Allow them with ", Option("allow_virtual"), ".")
    return ConflictError(Message(f"{failure}. ", advice), list(dict.fromkeys(conflicts)))
