"""Works out the valid times of the steps that are gaps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SessionDataset
from txstore._model.gaps import can_be_missing, no_way_to_mark_gaps
from txstore._model.route import selection
from txstore._model.valid_times import sums_if_true
from txstore._model.values import decode

if TYPE_CHECKING:
    from txstore._api.session import Session


def complete_valid_times(session: Session, path: str) -> None:
    """Fill the gaps of a table of dates. They stay, unless every date that it has is its run plus its lead."""
    table = SessionDataset(session).array(path)
    numbers = table.read()
    if not (is_gap := decode(numbers, table.info).missing).any():
        return
    coordinates = filter(None, map(table.coordinate, range(numbers.ndim)))
    sums = sums_if_true(table.info, numbers, [(each.info, each.read()) for each in coordinates])
    if sums is not None:
        box = [np.flatnonzero(is_gap.any(axis=other)) for other in (1, 0)]
        table.write(selection(box), np.where(is_gap, sums, numbers)[np.ix_(*box)])
    elif not can_be_missing(table.info):
        raise no_way_to_mark_gaps(table.info)
