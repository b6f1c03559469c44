"""Keeps each variable with its own run, period and place, where the variables of one step are written separately.

The start of a forecast's run, the bounds of its time and a ship's position are kept once for each step of a group. If a
write replaced such a *step coordinate* and only some of the variables, the others would be described by it wrongly.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._ingest.intent import Intent, Planning, first_of
from txstore._ingest.plan import Target
from txstore._ingest.request import quoted
from txstore._ingest.stored_gaps import allows_gaps, have_chunks
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Numbers, comparable
from txstore._model.part import Part
from txstore._model.roles import roles_of
from txstore._model.route import Positions, Route, box_around, selection, take, within_box
from txstore._model.times import NOT_A_TIME

_STORED, _NOBODY = -1, -2


def check_runs(planning: Planning, intents: Sequence[Intent]) -> None:
    along, targets = planning.request.along, planning.plan.targets
    if not along or planning.request.existing == "error":
        return  # with "error", whatever overlaps must be equal
    infos = {path: each.new for path, each in targets.items()}
    for group in {info.group for info in infos.values()}:
        infos = planning.stored.arrays_in(group) | infos
    roles = roles_of(infos, ())
    if all(roles[path] != "data" for path in planning.variables):
        return  # coordinates that come alone are meant to describe what is stored
    for intent in (intent for intent in intents if intent.variables and intent.existing != "error"):
        variable = first_of(intent.variables)
        times = targets[variable.info.path]
        axes = times.new.axes_of(planning.along)
        are_steps = axes and axes == times.new.axes_of(planning.steps) and not times.new.is_coordinate
        if not are_steps or (variable.role, roles[times.path]) == ("data", "data"):
            continue
        data = (array for array in infos.values() if array.group == times.new.group and roles[array.path] == "data")
        labelled = [array for array in data if _is_labelled_by(array, times, axes)]
        may_have_gaps = variable.info.time_units and any(part.is_file for part in planning.parts)
        if not may_have_gaps:  # then an array that comes with it in every Part stays with it
            labelled = [
                array for array in labelled if planning.variables.get(array.path, {}).keys() != intent.variables.keys()
            ]
        outvoted = _outvoted(planning, intent, times) if labelled else {}
        for array in labelled if outvoted else ():
            sources = _sources(planning, array, [str(times.new.dimensions[axis]) for axis in axes])
            if any((sources[tuple(steps)] == source).any() for source, steps in outvoted.items()):
                raise TxstoreError(
                    Message(
                        f"Cannot write along {quoted(along)}: {array.path!r} would get a value of {times.new.name!r} "
                        "that is not its own, as all variables of a step share that. Write them all from one run, or "
                        "this run into a group of its own, with ",
                        Option("group"),
                        ".",
                    )
                )


def _is_labelled_by(array: ArrayInfo, times: Target, axes: Sequence[int]) -> bool:
    names = cf.names_in(array.attributes, "coordinates")
    has_its_steps = all(times.new.dimensions[axis] in array.dimensions for axis in axes)
    return has_its_steps and array.path != times.path and (times.new.name in names or times.is_labels)


def _outvoted(planning: Planning, intent: Intent, times: Target) -> dict[int, Ints]:
    """Return the sources whose own times are not those that will be stored, each with the steps where they are not.

    A source is the number of a Part, or _STORED. Steps are shaped (axes, steps). Only those near the Parts' are read.
    """
    numbers = {part: number for number, part in enumerate(planning.parts)}
    variables = {numbers[part]: variable for part, variable in intent.variables.items()}
    routes = {numbers[part]: Route.to(_places(intent, times.new, part)) for part in intent.variables}
    box = box_around(list(routes.values()))
    planning.reader.stage(variables.values())
    lots = {variable: (variable.info, planning.reader.read(variable)) for variable in dict.fromkeys(variables.values())}
    stored = []
    if times.old is not None and times.kept is not None:
        routes[_STORED] = _inside(times.kept, box)
        stored = [(times.old, planning.stored.open(times.old).read(selection(routes[_STORED].taken)))]
    tolerance, keys = _as_keys([*stored, *lots.values()])
    keys_of = dict(zip(lots, keys[len(stored) :], strict=True))
    offered = {source: take(keys_of[each], selection(routes[source].taken)) for source, each in variables.items()}

    final = np.full([*map(len, box)], NOT_A_TIME)
    if stored:
        final[within_box(box, routes[_STORED])] = offered[_STORED] = keys[0]
    for fill in times.fills:
        places, new = within_box(box, fill.route), take(keys_of[fill.variable], selection(fill.route.taken))
        final[places] = np.where((fill.refusal is None) | (final[places] == NOT_A_TIME), new, final[places])

    outvoted = {}
    for source, route in routes.items():
        own, kept = offered[source], final[within_box(box, route)]
        differs = route.any_in_step((own != NOT_A_TIME) & ((kept < own - tolerance) | (kept > own + tolerance)))
        if differs.any():
            steps = zip(route.listed, np.nonzero(differs), strict=True)
            outvoted[source] = np.array([np.asarray(route.put[axis])[at] for axis, at in steps])
    return outvoted


def _places(intent: Intent, array: ArrayInfo, part: Part) -> list[Positions]:
    axes = ((intent.alignments.get(name or ""), size) for name, size in zip(array.dimensions, array.shape, strict=True))
    return [range(size) if alignment is None else alignment.parts[part] for alignment, size in axes]


def _inside(route: Route, box: Sequence[Ints]) -> Route:
    """Return the steps of a route that lead into a box."""
    axes = enumerate(zip(route.put, box, strict=True))
    return route.part([np.isin(put, wanted) if axis in route.listed else slice(None) for axis, (put, wanted) in axes])


def _as_keys(lots: Sequence[Numbers]) -> tuple[int, list[Ints]]:
    """Return blocks of values as integers to compare, after how far apart two may be and still be the same."""
    labels = comparable([(info, numbers.ravel()) for info, numbers in lots], rounded=True)
    numbers = [each.keys for each in labels]
    if labels[0].units is None:
        codes = np.unique(np.concatenate(numbers), return_inverse=True)[1]
        numbers = np.split(codes, np.cumsum([*map(len, numbers)])[:-1])
    keys = (np.where(each.missing, NOT_A_TIME, own) for each, own in zip(labels, numbers, strict=True))
    return int(labels[0].tolerance), [own.reshape(numbers.shape) for own, (_, numbers) in zip(keys, lots, strict=True)]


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
