"""Keeps each variable with its own run and period, where files bring the variables of one step separately.

Times such as the start of a forecast's run are kept once for each step of a group, in a *step time*: an array of times
or durations that its variables name as a coordinate, or that bounds the labels. If a file replaced that and only some
of the variables, the others would be labelled with a run that they are not from.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._format.rows import Ints
from txstore._ingest.intent import Alignment, Intent, Planning, first_of
from txstore._ingest.plan import Target
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Numbers, comparable

_STORED = -1


def check_runs(planning: Planning, intents: Sequence[Intent]) -> None:
    along, targets = planning.request.along, planning.plan.targets
    if along is None or planning.request.existing == "error" or not any(part.is_file for part in planning.parts):
        return  # with "error", whatever overlaps must be equal
    for intent in intents:
        times = targets[first_of(intent.variables).info.path]
        if times.new.dimensions[:1] != (along,) or times.new.is_coordinate or not _has_times(planning, times):
            continue
        group = times.new.group
        arrays = planning.stored.arrays_in(group) | {
            path: each.new for path, each in targets.items() if each.new.group == group
        }
        for array in arrays.values():
            if _is_labelled_by(array, times, along):
                _require_own_times(planning, times, intent.alignments[along], array)


def _has_times(planning: Planning, target: Target) -> bool:
    variable = first_of(planning.variables[target.path])
    return variable.role != "data" and variable.info.time_units is not None


def _is_labelled_by(array: ArrayInfo, times: Target, along: str) -> bool:
    names = cf.names_in(array.attributes, "coordinates")
    has_period = times.is_labels and "cell_methods" in array.attributes
    return along in array.dimensions and array.path != times.path and (times.new.name in names or has_period)


def _require_own_times(planning: Planning, times: Target, alignment: Alignment, array: ArrayInfo) -> None:
    length, along = alignment.length, planning.request.along
    ours, theirs = _sources(planning, times, length), _sources(planning, planning.plan.targets.get(array.path), length)
    for pair in np.unique(np.stack([ours, theirs], axis=1)[ours != theirs], axis=0).tolist():
        steps = np.flatnonzero((ours == pair[0]) & (theirs == pair[1]))
        one, other = (_times_from(planning, times, alignment, source, steps) for source in pair)
        if one is None or other is None:
            continue
        left, right = comparable([one, other])
        if not left.matches(right).all():
            raise TxstoreError(
                Message(
                    f"Cannot write along {along!r}: {array.path!r} would be labelled with a {times.new.name} that is "
                    "not its own, as all variables of a step share that. Import them all from one run, or this run ",
                    "into a group of its own, with ",
                    Option("group"),
                    ".",
                )
            )


def _sources(planning: Planning, target: Target | None, length: int) -> Ints:
    """Return for each step the number of the Part that it comes from, or _STORED."""
    sources = np.full(length, _STORED)
    if target is not None:
        numbers = {part.variables.get(target.path): number for number, part in enumerate(planning.parts)}
        for fill in target.fills:
            sources[fill.route.places] = numbers[fill.variable]
    return sources


def _times_from(planning: Planning, times: Target, alignment: Alignment, source: int, steps: Ints) -> Numbers | None:
    """Return the times that a source has for some of the steps, in one row. None if it has none."""
    if source == _STORED:
        if times.old is None:
            return None
        info, numbers, places = times.old, planning.stored.open(times.old).read(), alignment.stored
    else:
        part = planning.parts[source]
        if (variable := part.variables.get(times.path)) is None:
            return None
        info, numbers, places = variable.info, planning.reader.read(variable), alignment.parts[part]
    positions = np.zeros(alignment.length, int)
    positions[np.asarray(places)] = np.arange(len(numbers))
    return info, numbers[positions[steps]].ravel()
