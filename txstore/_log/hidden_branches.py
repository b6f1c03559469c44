"""The branches on which the commits of a push or a pull wait, out of sight, until all have come.

A commit on one of them is an *arrival*. A *stand-in* is the arrival of a commit that had expired where it came from.
`spec/transfer.md` has the rules.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from txstore._format.entries import Commit, Entry, Ref, State

STAND_INS = "~expired"

_INCOMING = re.compile(r"~incoming (\d{1,18}) (.*)", re.ASCII)


class Incoming(NamedTuple):
    """The hidden branch of one transfer. `birth` is that of its chunks, and `branch` is empty if it is for all."""

    birth: int
    branch: str

    @property
    def name(self) -> str:
        return f"~incoming {self.birth} {self.branch}"


def is_hidden(name: str) -> bool:
    """Say whether a branch is hidden. No name that a user gives can hold a `~`."""
    return name.startswith("~")


def visible_branches(state: State) -> dict[str, Ref]:
    return {name: tip for name, tip in state.branches.items() if not is_hidden(name)}


def unfinished_transfers(state: State) -> list[Incoming]:
    """Return the hidden branches of the transfers that are under way, or were cut short."""
    matches = map(_INCOMING.fullmatch, filter(is_hidden, state.branches))
    return [Incoming(int(match[1]), match[2]) for match in matches if match]


def idle_since(state: State, position: int) -> list[str]:
    """Return the hidden branches that were made before a position, and have gained no commit since."""
    young = {each.name for each in unfinished_transfers(state) if each.birth >= position}
    hidden = (name for name in state.branches if is_hidden(name) and name not in young)
    return [name for name in hidden if state.branches[name].position < position]


def is_arrival(entry: Entry) -> bool:
    return isinstance(entry.action, Commit) and is_hidden(entry.action.branch)


def is_stand_in(entry: Entry) -> bool:
    return isinstance(entry.action, Commit) and entry.action.branch == STAND_INS
