"""Works out the valid time of the steps that are gaps, as the start of their run plus their lead."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SessionDataset
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.labels import IncomparableError, comparable
from txstore._model.route import selection
from txstore._model.times import MICROSECOND

if TYPE_CHECKING:
    from txstore._api.session import Session


def complete_valid_times(session: Session, path: str) -> None:
    """Fill the gaps of a table of dates over runs and leads. They stay, unless every date that it has is such a sum."""
    table = SessionDataset(session).array(path)
    coordinates = [table.coordinate(axis) for axis in range(len(table.info.shape))]
    runs = [each for each in coordinates if each and each.info.holds_dates]
    leads = [each for each in coordinates if each and each.info.time_units and not each.info.holds_dates]
    if not (len(coordinates) == 2 and runs and leads):
        return
    numbers = table.read()
    with contextlib.suppress(IncomparableError, MisfitError):
        times, starts = comparable([(table.info, numbers.ravel()), (runs[0].info, runs[0].read())])
        [lengths] = comparable([(leads[0].info, leads[0].read())])
        assert times.units is not None and lengths.units is not None
        sums = (
            np.add.outer(starts.keys, lengths.keys)
            if coordinates[0] is runs[0]
            else np.add.outer(lengths.keys, starts.keys)
        )
        are_sums = times.are_same(times.keys, sums.ravel())[~times.missing].all()
        if not (times.missing.any() and are_sums and times.units.step == lengths.units.step == MICROSECOND):
            return
        units = {"units": "microseconds since 1970-01-01", "calendar": times.units.calendar}
        computed = ArrayInfo(path, table.info.dimensions, sums.shape, sums.dtype, units)
        is_gap = times.missing.reshape(sums.shape)
        numbers = np.where(is_gap, Converter(computed, table.info, Rounding.NOISE)(sums), numbers)
        box = [np.flatnonzero(is_gap.any(axis=other)) for other in (1, 0)]
        table.write(selection(box), numbers[np.ix_(*box)])
