"""Keeps each variable with its own run and period, where files bring the variables of one step separately.

Times such as the start of a forecast's run are kept once for each step of a group, in a *step time*: an array of times
or durations that its variables name as a coordinate, or that bounds the labels. If a file replaced that and only some
of the variables, the others would be labelled with a run that they are not from.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._ingest.intent import Intent, Planning, first_of
from txstore._ingest.plan import Target
from txstore._ingest.request import quoted
from txstore._ingest.stored_gaps import allows_gaps, have_chunks
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Labels, comparable
from txstore._model.part import Part
from txstore._model.route import Positions, Route, selection, take
from txstore._model.times import NOT_A_TIME

_STORED, _NOBODY = -1, -2


def check_runs(planning: Planning, intents: Sequence[Intent]) -> None:
    along, targets = planning.request.along, planning.plan.targets
    if not along or planning.request.existing == "error" or not any(part.is_file for part in planning.parts):
        return  # with "error", whatever overlaps must be equal
    for intent in (intent for intent in intents if intent.variables and intent.existing != "error"):
        variable = first_of(intent.variables)
        times = targets[variable.info.path]
        axes = times.new.axes_of(planning.along)
        are_steps = axes and axes == times.new.axes_of(planning.steps) and not times.new.is_coordinate
        if not (are_steps and variable.role != "data" and variable.info.time_units):
            continue
        group = times.new.group
        arrays = planning.stored.arrays_in(group) | {
            path: each.new for path, each in targets.items() if each.new.group == group
        }
        labelled = [array for array in arrays.values() if _is_labelled_by(array, times, axes)]
        outvoted = dict(_outvoted(planning, intent, times)) if labelled else {}
        for array in labelled if outvoted else ():
            sources = _sources(planning, array, [str(times.new.dimensions[axis]) for axis in axes])
            if any((sources[tuple(steps)] == source).any() for source, steps in outvoted.items()):
                raise TxstoreError(
                    Message(
                        f"Cannot write along {quoted(along)}: {array.path!r} would be labelled with a {times.new.name} "
                        "that is not its own, as all variables of a step share that. Import them all from one run, or "
                        "this run into a group of its own, with ",
                        Option("group"),
                        ".",
                    )
                )


def _is_labelled_by(array: ArrayInfo, times: Target, axes: Sequence[int]) -> bool:
    names = cf.names_in(array.attributes, "coordinates")
    has_period = times.is_labels and "cell_methods" in array.attributes
    has_its_steps = all(times.new.dimensions[axis] in array.dimensions for axis in axes)
    return has_its_steps and array.path != times.path and (times.new.name in names or has_period)


def _outvoted(planning: Planning, intent: Intent, times: Target) -> Iterator[tuple[int, Ints]]:
    """Yield the sources whose own times are not those that will be stored, each with the steps where they are not.

    A source is the number of a Part, or _STORED. Steps are shaped (axes, steps). Only those of the Parts are read.
    """
    routes = {part: Route.to(_places(intent, times.new, part)) for part in intent.variables}
    any_route = next(iter(routes.values()))
    box = [
        np.unique(np.concatenate([route.put[axis] for route in routes.values()]))
        if axis in any_route.listed
        else np.arange(size)
        for axis, size in enumerate(times.new.shape)
    ]
    variables = list(dict.fromkeys(intent.variables.values()))
    planning.reader.stage(variables)
    lots = [(variable.info, planning.reader.read(variable).ravel()) for variable in variables]
    kept = times.kept and times.kept.part(
        [
            np.isin(put, own) if axis in any_route.listed else slice(None)
            for axis, (put, own) in enumerate(zip(times.kept.put, box, strict=True))
        ]
    )
    if times.old is not None and kept is not None:
        lots.append((times.old, planning.stored.open(times.old).read(selection(kept.taken)).ravel()))
    labels = comparable(lots)
    keys = {
        variable: _keys(each).reshape(variable.info.shape) for variable, each in zip(variables, labels, strict=False)
    }

    def in_box(route: Route) -> tuple[Ints, ...]:
        return np.ix_(*map(np.searchsorted, box, route.put))

    final = np.full(tuple(map(len, box)), NOT_A_TIME)
    offers = {
        number: (routes[part], take(keys[intent.variables[part]], selection(routes[part].taken)))
        for number, part in enumerate(planning.parts)
        if part in routes
    }
    if kept is not None:
        offers[_STORED] = kept, _keys(labels[-1]).reshape(kept.shape)
        final[in_box(kept)] = offers[_STORED][1]
    for fill in times.fills:
        old, new = final[in_box(fill.route)], take(keys[fill.variable], selection(fill.route.taken))
        final[in_box(fill.route)] = new if fill.refusal is None else np.where(old == NOT_A_TIME, new, old)
    for source, (route, own) in offers.items():
        differs = route.any_in_step((own != NOT_A_TIME) & ~labels[0].are_same(own, final[in_box(route)]))
        if differs.any():
            steps = zip(route.listed, np.nonzero(differs), strict=True)
            yield source, np.array([np.asarray(route.put[axis])[at] for axis, at in steps])


def _places(intent: Intent, array: ArrayInfo, part: Part) -> list[Positions]:
    axes = ((intent.alignments.get(name or ""), size) for name, size in zip(array.dimensions, array.shape, strict=True))
    return [range(size) if alignment is None else alignment.parts[part] for alignment, size in axes]


def _keys(labels: Labels) -> Ints:
    return np.where(labels.missing, NOT_A_TIME, labels.keys)


def _sources(planning: Planning, array: ArrayInfo, first: Sequence[str]) -> Ints:
    """Return for each step of an array the source that it will be from, or _NOBODY. Its `first` dimensions lead."""
    axes, target = array.axes_of(planning.steps), planning.plan.targets.get(array.path)
    sources = np.full([array.shape[axis] for axis in axes], _NOBODY)

    def steps_of(route: Route) -> tuple[Ints, ...]:
        return np.ix_(*(np.asarray(route.put[axis], int) for axis in axes))

    old, kept = (array, Route.whole(array.shape)) if target is None else (target.old, target.kept)
    if old is not None and kept is not None:
        sources[steps_of(kept)] = np.where(_have_data(planning, old, axes), _STORED, _NOBODY)
    numbers = {part.variables.get(array.path): number for number, part in enumerate(planning.parts)}
    for fill in target.fills if target else ():
        places = steps_of(fill.route)
        sources[places] = np.where(
            (fill.refusal is None) | (sources[places] == _NOBODY), numbers[fill.variable], sources[places]
        )
    names = [array.dimensions[axis] for axis in axes]
    return np.moveaxis(sources, [names.index(name) for name in first], range(len(first)))


def _have_data(planning: Planning, array: ArrayInfo, axes: Sequence[int]) -> Mask:
    shape = [array.shape[axis] for axis in axes]
    has_fields = any(each.covered is not None for part in planning.parts for each in part.variables.values())
    if not (array.has_regular_chunks and (has_fields or allows_gaps(planning.stored, array))):
        return np.ones(shape, bool)
    return have_chunks(planning.stored.open(array), axes, np.indices(shape).reshape(len(axes), -1)).reshape(shape)
