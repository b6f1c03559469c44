"""The rules of a write by position: whole arrays, appends and regions. It has one Part.

Labels do not decide where anything goes, except to find a region. But no data may end up under the wrong ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from txstore._api.source_access import SourceAccess
from txstore._errors import Message, NotFoundError, Option, TxstoreError, VirtualAccessError
from txstore._format.keys import ancestors, join
from txstore._ingest.described_data import DescribedData
from txstore._ingest.fit import require_fit, require_whole_series, why_not_times
from txstore._ingest.intent import Alignment, Intent, Planning
from txstore._ingest.plan import ChunkUse
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import Labels, comparable
from txstore._model.likeness import is_mapping
from txstore._model.part import Part, Variable
from txstore._model.times import is_time


def intents_by_position(planning: Planning) -> Iterator[Intent]:
    request, [part] = planning.request, planning.parts
    if request.creates_all:
        yield from (Intent({part: variable}) for variable in part.variables.values())
        return
    if request.append_dim and not any(request.append_dim in each.info.dimensions for each in part.variables.values()):
        raise TxstoreError(f"Cannot append along {request.append_dim!r}: no array in the input has that dimension.")

    members: dict[str, dict[str, Variable]] = {group: {} for group in part.groups}
    for path, variable in part.variables.items():
        members.setdefault(path if path == part.root else variable.info.group, {})[path] = variable
    regions: dict[str, Mapping[str, slice]] = {}
    for group in sorted(members):
        rules = _GroupRules(planning, part, group, members[group], DescribedData(planning, group, members))
        with planning.plan.collecting():
            regions[group] = rules.prepare(next((regions[above] for above in ancestors(group) if above in regions), {}))
            for variable in members[group].values():
                with planning.plan.collecting(part):
                    if intent := rules.intent_for(variable):
                        yield intent


class _GroupRules:
    def __init__(
        self, planning: Planning, part: Part, group: str, variables: Mapping[str, Variable], described: DescribedData
    ) -> None:
        self._planning, self._request = planning, planning.request
        self._part, self._group, self._variables = part, group, variables
        self._where = f"the group {group or '/'!r}"
        self._stored = planning.stored.arrays_in(group)
        self._lengths = dict(axis for variable in variables.values() for axis in variable.info.lengths)
        self._stored_lengths = dict(axis for array in self._stored.values() for axis in array.lengths)
        self._bounds = {array.bounds for array in self._stored.values()}
        self._region: dict[str, slice] = {}
        self._described = described

    def prepare(self, outer_region: Mapping[str, slice]) -> Mapping[str, slice]:
        """Check an append, and return the group's region. It inherits coordinates, and so a region, from its parent."""
        if self._request.append_dim in self._lengths:
            self._check_append(str(self._request.append_dim))
        self._region = {**outer_region, **self._find_region(outer_region)}
        return self._region

    def intent_for(self, variable: Variable) -> Intent | None:
        """Say what is to happen to a variable's array. Return None if it is left as it is."""
        request, path = self._request, variable.info.path
        is_whole = request.append_dim is None and request.region is None
        if path not in self._stored:
            return self._create(variable)
        if variable.order is not None and not (is_whole and request.mode == "a"):
            raise TxstoreError(
                f"Cannot apply an encoding to {path!r}: the stored array has one already. Leave it out of `encoding`."
            )
        return (self._write_whole if is_whole else self._write_part)(variable, self._stored[path])

    def _create(self, variable: Variable) -> Intent:
        if self._request.mode == "r+":
            raise NotFoundError(f"{variable.info.path!r} is not stored. Pass mode='a' to add it, or leave it out.")
        return Intent({self._part: variable})

    def _write_whole(self, variable: Variable, stored: ArrayInfo) -> Intent | None:
        info = variable.info
        if not info.is_coordinate:
            if self._described.is_settled(variable, stored, {}) and variable.order is None:
                return None
        elif kept := self._described.left_on(stored):
            if variable.order is None:
                return self._must_equal(
                    variable, stored, f"and replacing it would put other coordinates on {kept[0]!r}"
                )
            self._require_same_labels(require_fit(variable, stored), stored, slice(None))
        if variable.order is not None or (variable.has_chunks and self._request.mode != "r+"):
            return self._create(variable)
        return self._put(variable, stored, unless_equal=info.is_coordinate)

    def _write_part(self, variable: Variable, stored: ArrayInfo) -> Intent | None:
        variable = variable.arranged_like(stored)
        info, request = variable.info, self._request
        dimensions = {*info.dimensions, *stored.dimensions}  # so that a renamed one is reported as that
        if request.append_dim in dimensions - {None}:
            intent = self._put(variable, stored)
            if info.is_coordinate and not request.allow_duplicates:
                self._check_appended_labels(variable, stored)
            return intent
        if info.is_coordinate and info.name in self._region:  # as in xarray, a region keeps its labels
            self._require_same_labels(variable, stored, self._region[info.name])
        elif dimensions & self._region.keys():
            # Region "auto" covers latitude too. Jobs on different days must not all write its bounds.
            is_partial = any(self._lengths.get(name) != self._stored_lengths.get(name) for name in self._region)
            intent = self._put(variable, stored, unless_equal=is_partial and info.shape == stored.shape)
            return None if self._described.is_settled(variable, stored, self._region) else intent
        elif not (self._region or request.append_dim or info.is_coordinate):
            return self._put(variable, stored)
        elif request.mode != "a-" or info.is_coordinate or is_mapping(stored) or self._described.describes(stored):
            return self._must_equal(variable, stored, "which this write does not cover and must not change")
        return None

    def _put(self, variable: Variable, stored: ArrayInfo, *, unless_equal: bool = False) -> Intent:
        append_dim = self._request.append_dim
        variable = require_fit(variable, stored, [append_dim, *self._region])
        info, alignments = variable.info, {}
        for name, length in stored.lengths:
            if name == append_dim or name in self._region:
                count = info.length(name)
                start = length if name == append_dim else _start_of(stored, name, self._region[name], count)
                alignments[name] = Alignment.shifted(length, self._part, start, count)

        # Each file tends to have its own units of time, and its own partly filled chunk of labels.
        is_small = info.is_coordinate or info.path in self._bounds or is_time(info.attributes.get("units"))
        chunks: ChunkUse = "placed or copied" if is_small else "placed"
        rounding = Rounding.NOISE if info.is_coordinate else None
        variables = {self._part: variable}
        return Intent(variables, stored, "replace" if unless_equal else "overwrite", alignments, chunks, rounding)

    def _must_equal(self, variable: Variable, stored: ArrayInfo, why: str) -> Intent:
        variables = {self._part: require_fit(variable, stored)}
        return Intent(variables, stored, "error", chunks="placed or copied", why_equal=why)

    # Appends

    def _check_append(self, dimension: str) -> None:
        if dimension not in self._stored_lengths:
            raise NotFoundError(
                Message(
                    f"Cannot append along {dimension!r}: nothing in {self._where} has that dimension. "
                    "Write the first part without ",
                    Option("append_dim"),
                    ", or use ",
                    Option("along"),
                    ", which does both.",
                )
            )
        require_whole_series(self._planning, self._planning.stored.series(self._group, dimension), dimension)

    def _check_appended_labels(self, variable: Variable, stored: ArrayInfo) -> None:
        """Refuse a file that comes twice, and warn of one that is late. A coordinate may repeat labels by nature."""
        if reason := why_not_times(variable.info, are_times=stored.holds_dates or stored.holds_durations):
            raise TxstoreError(f"Cannot append along {stored.name!r}: {reason}")
        if not (labels := self._labels_to_check(variable, stored, rounded=False)):
            return
        old, new = labels
        if old.are_unique and new.are_unique and (repeated := int((old.find(new) >= 0).sum())):
            raise TxstoreError(
                Message(
                    f"Cannot append to {stored.path!r}: {repeated:,} of the {len(new):,} new steps are stored "
                    "already. To put data where its coordinates belong, use ",
                    Option("along", stored.name),
                    "; to have them twice, pass ",
                    Option("allow_duplicates", True),
                    ".",
                )
            )
        if len(old) > 1 and old.direction and not (old.is_text or old.joined(new).direction):
            self._planning.plan.warnings.append(
                Message(
                    f"The values of {stored.path!r} were sorted, and after this append they are not. ",
                    Option("along", stored.name),
                    " in place of ",
                    Option("append_dim"),
                    " would have kept their order.",
                )
            )

    # Regions

    def _find_region(self, outer: Mapping[str, slice]) -> dict[str, slice]:
        asked = self._request.region or {}
        region = {}
        for dimension, length in self._lengths.items():
            wanted = "auto" if asked == "auto" else asked.get(dimension)
            if wanted is None or dimension == self._request.append_dim:
                continue
            path = join(self._group, dimension)
            if dimension not in self._stored_lengths:
                raise NotFoundError(
                    f"Cannot write a region of {dimension!r}: nothing in {self._where} has that dimension. "
                    "Write the whole array first."
                )
            if isinstance(wanted, slice):
                region[dimension] = wanted
            elif path in self._stored and path in self._variables and self._variables[path].info.is_coordinate:
                labels = labels_of(self._planning, self._variables[path], self._stored[path], rounded=True)
                region[dimension] = _stretch(path, *labels)
            elif dimension in outer or length == self._stored_lengths[dimension]:
                region[dimension] = outer.get(dimension, slice(None))
            else:
                raise TxstoreError(
                    f"Cannot find the region of {dimension!r} in {self._where} without a coordinate on both sides. "
                    "Give a slice for it."
                )
        return region

    def _require_same_labels(self, variable: Variable, stored: ArrayInfo, span: slice) -> None:
        asked, [count] = self._request.region, variable.info.shape
        if asked == "auto" or (asked and asked.get(stored.name) == "auto"):  # they were found by their labels
            return
        require_fit(variable, stored, stored.dimensions)
        start = _start_of(stored, stored.name, span, count)
        if labels := self._labels_to_check(variable, stored, rounded=True):
            old, new = labels[0].select(slice(start, start + count)), labels[1]
            if not (is_same := old.matches(new)).all():
                at = int(is_same.argmin())
                raise TxstoreError(
                    f"{stored.path!r} differs from the stored variable: the data for {new.show(at)} would be stored "
                    f"under {old.show(at)}. Make the data match (with sel or sortby, if the order differs), or leave "
                    "the coordinate out with drop_vars to write by position alone."
                )

    def _labels_to_check(self, variable: Variable, stored: ArrayInfo, *, rounded: bool) -> list[Labels]:
        """Return what `labels_of` does, or nothing if they may not be read and checks of sources are off."""
        try:
            return labels_of(self._planning, variable, stored, rounded=rounded)
        except VirtualAccessError as error:
            if not SourceAccess(self._planning.stored.session.repository).is_checked:
                return []
            raise VirtualAccessError(
                Message(f"Cannot check the values of {stored.path!r} without reading them. ", error)
            ) from error


def labels_of(planning: Planning, variable: Variable, stored: ArrayInfo, *, rounded: bool) -> list[Labels]:
    """Return the labels of a stored coordinate and those of a variable, in a form in which they can be compared."""
    require_fit(variable, stored, stored.dimensions)
    old, new = planning.stored.open(stored).read(), planning.reader.read(variable)
    return comparable([(stored, old), (variable.info, new)], rounded=rounded)


def _start_of(stored: ArrayInfo, dimension: str, wanted: slice, count: int) -> int:
    """Return where a region starts along a dimension, and refuse it unless it has room for just `count` elements."""
    length = stored.length(dimension)
    span = "whole" if wanted == slice(None) else f"region {wanted.start}:{wanted.stop}"
    cannot = f"Cannot write {stored.path!r} into the {span} of {dimension!r}"
    if wanted.step not in (None, 1):
        raise TxstoreError(f"{cannot}: a region cannot have a step.")
    start, stop, _ = wanted.indices(length)
    if (covered := max(stop - start, 0)) != count:
        raise TxstoreError(
            f"{cannot}: that covers {covered} of the array's {length} elements, but the new data has {count}."
        )
    return start


def _stretch(path: str, stored: Labels, new: Labels) -> slice:
    """Return the part of a stored coordinate that has the new labels."""
    positions = stored.find(new)
    if not stored.are_unique:
        cause = "the stored coordinate repeats values"
    elif (positions < 0).any():
        cause = f"{(positions < 0).sum():,} of its steps are not stored (along adds new ones)"
    elif (np.diff(positions) != 1).any():
        cause = "its steps are not neighbours in the stored order"
    else:
        return slice(int(positions[0]), int(positions[-1]) + 1) if len(positions) else slice(0, 0)
    raise TxstoreError(f"Cannot find the region of {path!r}: {cause}. Mend the coordinate, or give a slice.")
