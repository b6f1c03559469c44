"""Lets imported inputs fill the gaps that a write leaves, when it brings their labels or arrays back.

`known_files.py` says what it is for one to be returning.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from txstore._api.door import SessionDataset, recall_known_files
from txstore._format.keys import ancestors
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.record import groups_recorded_in
from txstore._ingest.plan import Plan
from txstore._ingest.request import Request

if TYPE_CHECKING:
    from txstore._api.session import Session


def note_returns(session: Session, request: Request, plan: Plan, known: KnownFiles | None = None) -> None:
    """Note the inputs that are returning, once a plan has been carried out. `known` spares reading a record again.

    Missing values that an import brings may be gaps too. Those of any other write are meant.
    """
    if not (request.allow_gaps and plan.updates_groups) or request.creates_all:
        return
    targets = (each for each in plan.targets.values() if each.allows_gaps and (each.new_gaps or request.is_import))
    if not (with_gaps := [target.path for target in targets]):
        return
    recall_known_files(session)
    for group, dimensions in sorted(set(_records_near(session, with_gaps, request.along))):
        KnownFiles(session, group, dimensions, known).remember_returns(plan, with_gaps)


def _records_near(session: Session, paths: Iterable[str], along: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the group and the dimensions of each record that lies beside or above some arrays."""
    stored = SessionDataset(session)
    for group in {group for path in paths for group in ancestors(path)}:
        for home in (each for each in stored.arrays_in(group).values() if each.is_coordinate):
            dimensions = tuple(dict.fromkeys([home.name, *along]))
            yield from ((each, dimensions) for each in groups_recorded_in(session, home.path))
