"""Whether variables fit the array that they are to go into.

Each is held against the stored array. With none, it is held against what most of the Parts have, so that among many
files the odd ones are blamed, whichever comes first.
"""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from txstore._errors import Message, Option, TxstoreError, VirtualSourceError, Wording
from txstore._format.keys import is_within
from txstore._ingest.intent import ByPart, Planning, first_of
from txstore._ingest.request import quoted
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding, why_not_convertible
from txstore._model.differences import differ_only_by_rounding, differing_numbers
from txstore._model.likeness import OF_WHAT_IT_IS, differing_in_mapping, holds_booleans, why_another_thing
from txstore._model.part import Part, Variable
from txstore._model.route import Route, Selection
from txstore._model.times import is_time
from txstore._model.values import Values

Read = Callable[[Selection], Values]

_NAME_A_DIMENSION = Message(". To join files along a dimension, name it with ", Option("along"))


def why_not_fit(new: ArrayInfo, like: ArrayInfo, free: Collection[str | None]) -> str | None:
    """Say how a variable differs from an array in axes, units or kind. The `free` dimensions may have any length."""
    if new.dimensions != like.dimensions:
        return f"it has the dimensions {list(new.dimensions)}, not {list(like.dimensions)}"
    for name, length, usual in zip(new.dimensions, new.shape, like.shape, strict=True):
        if length != usual and (name is None or name not in free):
            return f"it has length {length:,} along {name!r}, not {usual:,}"
    return why_not_convertible(new, like) or why_another_thing(new, like)


def why_not_times(coordinate: ArrayInfo, *, are_times: bool) -> str | None:
    """Say so if new values for a coordinate of times or durations are bare numbers, which would take on its units."""
    if are_times and coordinate.dtype.kind in "iuf" and not coordinate.time_units:
        return (
            f"the values of {coordinate.path!r} are times, and the new ones are numbers with no units of time. "
            "Convert them to times."
        )
    return None


def require_fit(variable: Variable, stored: ArrayInfo, free: Collection[str | None] = ()) -> Variable:
    """Return a variable arranged like a stored array, and refuse it if it does not fit that."""
    variable = variable.arranged_like(stored)
    are_times = stored.holds_dates and len(stored.shape) == 1 and not stored.is_coordinate  # labels have their own rule
    if reason := why_not_times(variable.info, are_times=are_times):
        raise TxstoreError(f"Cannot write {stored.path!r}: {reason}")
    if reason := why_not_fit(variable.info, stored, free):
        raise TxstoreError(
            f"{stored.path!r} differs from the stored variable: {reason}. Make the data match, or write it to a group "
            "of its own."
        )
    return variable


def fitting(planning: Planning, path: str) -> ByPart | None:
    """Return the variables of a write by label that go to one path, or None after blaming each that does not fit."""
    plan, variables, stored = planning.plan, planning.variables[path], planning.stored.member(path)
    problems_before = len(plan.problems)
    if any(part.is_file for part in variables):
        _check_files(planning, variables, stored)
    elif stored is not None:
        for part, variable in list(variables.items()):
            with plan.collecting(part):
                variables = {**variables, part: require_fit(variable, stored, planning.along)}
    return variables if len(plan.problems) == problems_before else None


def check_files_are_complete(planning: Planning) -> None:
    """Blame the files that lack a variable which most have.

    Files may also each have their own, as in CMIP, and may lack a whole group that has labels of its own.
    """
    along = planning.request.along
    series = {
        part: frozenset(path for path, variable in part.variables.items() if variable.info.axes_of(along))
        for part in planning.parts
        if part.is_file and not part.problem and not part.joins and not planning.request.allow_gaps
    }
    kinds = Counter(series.values())
    if not kinds:
        return
    [(usual, count)] = kinds.most_common(1)
    if count > len(series) / 2:
        for part, paths in series.items():
            if paths < usual and not any(paths | other >= usual for other in kinds if other != usual):
                groups = [posixpath.dirname(path) for path in usual - paths if posixpath.basename(path) in along]
                if lacking := [path for path in usual - paths if not any(is_within(path, each) for each in groups)]:
                    problem = f"it lacks {min(lacking)!r}, which the other files have. To leave a gap there, pass "
                    planning.plan.blame(part, Message(problem, Option("allow_gaps", True)))


def _check_files(planning: Planning, variables: ByPart, stored: ArrayInfo | None) -> None:
    along = planning.along
    kinds: dict[object, list[Part]] = {}
    signatures: dict[object, object] = {}
    for part, variable in variables.items():
        key = variable.info if variable.info.axes_of(along) else variable
        if key not in signatures:
            signatures[key] = _signature(variable, along)
        kinds.setdefault(signatures[key], []).append(part)
    read: Read
    usual = None if stored else max(kinds.values(), key=len)[0]
    if usual is not None:
        like, read, whose = variables[usual].info, variables[usual].read, f"that of {usual.name}"
    elif stored is not None:
        like, read, whose = stored, planning.stored.open(stored).read, "the stored variable"
    if not like.meaning.get("units"):  # then the files must at least agree with each other
        stated = (variables[alike[0]].info.meaning.get("units") for alike in sorted(kinds.values(), key=len)[::-1])
        if (units := next(filter(None, stated), None)) and not is_time(units):
            like = replace(like, attributes={**like.attributes, "units": units})

    for alike in (alike for alike in kinds.values() if alike[0] is not usual):
        variable = variables[alike[0]]
        reason = why_not_fit(variable.info, like, along)
        has_other_length = variable.info.dimensions == like.dimensions and variable.info.shape != like.shape
        if reason and not along and has_other_length:
            reason = Message(reason, _NAME_A_DIMENSION)
        elif reason and has_other_length and like.is_coordinate and like.name not in along:
            reason = Message(reason, _if_it_is_to_be_joined(like))
        reason = reason or _why_described_otherwise(variable.info, like)
        if reason is None and not variable.info.axes_of(along):
            reason = _why_not_equal(planning, variable, like, read)
        if reason is not None:
            for part in alike:
                planning.plan.blame(part, Message(f"{like.path!r} differs from {whose}: ", reason))


def _signature(variable: Variable, along: Collection[str]) -> object:
    """Return what files have in common if they need only one check between them."""
    info = variable.info
    if not info.axes_of(along):
        return variable if variable.digest is None else (variable.digest, info.attributes.get("positive"))
    shape = tuple(length for name, length in zip(info.dimensions, info.shape, strict=True) if name not in along)
    return (
        info.dimensions,
        shape,
        info.dtype.kind in "biuf",
        info.calendar if info.holds_dates else repr(info.meaning.get("units")),
        repr([info.attributes.get(name) for name in (*OF_WHAT_IT_IS, "coordinates")]),
        holds_booleans(info),
    )


def _why_described_otherwise(new: ArrayInfo, like: ArrayInfo) -> str | None:
    """Say what one file's attributes would claim wrongly of another's data: that it is boolean, or where it lies."""
    if holds_booleans(new) and not holds_booleans(like):
        return "it holds true and false, not numbers"
    ours, theirs = (set(cf.names_in(each.attributes, "coordinates")) for each in (new, like))
    if ours - theirs and theirs - ours:
        return f"it has the coordinate {min(ours - theirs)!r}, and not {min(theirs - ours)!r}"
    return None


def _why_not_equal(planning: Planning, variable: Variable, like: ArrayInfo, read: Read) -> str | None:
    """Say how a file's variable differs from an array that all files must agree on."""
    along = planning.request.along
    if variable.role == "mapping" and (names := differing_in_mapping(variable.info, like, _axes_joined(planning))):
        return f"it has another {names[0]}, so it is another grid"
    try:
        if has_same_values(variable, like, read):
            return None
    except VirtualSourceError:
        if planning.request.existing == "replace":  # the stored array's own file has changed, and this is to mend it
            return None
        raise
    if not along:
        return Message("it has other values", _NAME_A_DIMENSION)
    if variable.role == "data":
        return Message(
            f"it has other values, though it lacks {quoted(along)}. To leave it out, name the variables that you want",
            Wording("", " with --variable"),
        )
    can_be_joined = variable.role == "coordinate" and (like.is_coordinate or not like.shape)
    return Message("it has other values, so it is another grid", _if_it_is_to_be_joined(like) if can_be_joined else "")


def _if_it_is_to_be_joined(coordinate: ArrayInfo) -> Message:
    return Message(f". If the files are to be joined along {coordinate.name!r} too, add that to ", Option("along"))


def has_same_values(variable: Variable, like: ArrayInfo, read: Read) -> bool:
    """Compare values in the array's own precision. Coordinates, other than times, may also differ by rounding."""
    convert = Converter(variable.info, like, Rounding.PRECISION)
    may_be_rounded = variable.role == "coordinate" and like.dtype.kind == "f" and like.time_units is None
    for slab in Route.whole(like.shape).slabs(like):
        try:
            old, new = read(slab), convert(variable.read(slab))
        except MisfitError:
            return False
        if differing_numbers(old, new, like).any() and not (may_be_rounded and differ_only_by_rounding(old, new)):
            return False
    return True


def _axes_joined(planning: Planning) -> set[str]:
    """Return the axes of a map along which the Parts are joined, as "X" and "Y"."""
    arrays = (first_of(variables).info for variables in planning.variables.values())
    return {axis for each in arrays if each.name in planning.along and (axis := each.horizontal_axis)}


def require_whole_series(planning: Planning, series: Collection[ArrayInfo], dimension: str) -> None:
    """Refuse to lengthen a dimension if stored arrays that have it are left out, unless gaps are allowed."""
    left_out = [array for array in series if array.path not in planning.variables]
    for array in () if planning.request.allow_gaps else left_out:
        is_below = not any(path.rpartition("/")[0] == array.group for path in planning.variables)
        way_out = "Write the whole DataTree" if is_below else "Write all the variables that have it together"
        or_else = Message(", or pass ", Option("allow_gaps", True), " to leave gaps in it") if planning.along else ""
        problem = f"Cannot add to {dimension!r}: the new data has no {array.path!r}, which would be left shorter. "
        raise TxstoreError(Message(problem, way_out, or_else, "."))
