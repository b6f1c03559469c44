"""A *valid time* is the start of a run plus a lead. So in a table of them, over runs and leads, no gap need stay."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differing_numbers
from txstore._model.labels import Numbers
from txstore._model.moments import as_labels, moments
from txstore._model.values import Values, decode


def valid_times(table: ArrayInfo, coordinates: Sequence[Numbers]) -> Values | None:
    """Return the sums of some runs and leads, as a table would store them. None if they are not such, or do not fit."""
    kinds = sorted(info.holds_dates for info, _ in coordinates if info.time_units)
    if kinds != [False, True] or len(table.shape) != 2 or not table.holds_dates:
        return None
    info, sums = as_labels(table, np.add.outer(*(moments(*each) for each in coordinates)))
    try:
        return Converter(info, table, Rounding.NOISE)(sums)
    except MisfitError:
        return None


def sums_if_true(table: ArrayInfo, numbers: Values, coordinates: Sequence[Numbers]) -> Values | None:
    """Return what `valid_times` does, if every date that a table has is that.

    Dates at no lead prove nothing, as they may be those of the run. With only such, the table's name must tell.
    """
    sums = valid_times(table, coordinates)
    if sums is None or sums.shape != numbers.shape:
        return None
    is_present = ~decode(numbers, table).missing
    axis, leads = next((axis, moments(*each)) for axis, each in enumerate(coordinates) if not each[0].holds_dates)
    is_proven = cf.is_valid_time(table.name, table.attributes) or leads[is_present.any(axis=1 - axis)].any()
    return sums if is_proven and not (differing_numbers(numbers, sums, table) & is_present).any() else None
