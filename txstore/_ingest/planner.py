"""Decides where incoming arrays go, and refuses what would spoil a dataset. It reads labels, and changes nothing."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from txstore._api.door import SessionDataset, SourceAccess
from txstore._errors import Message, NotFoundError, Option, TxstoreError, VirtualAccessError
from txstore._format.keys import Coords, ancestors, join
from txstore._ingest.by_label import plan_along
from txstore._ingest.fit import check_dimensions, first_fill, must_equal, start_of
from txstore._ingest.incoming import Incoming, IncomingArray, IncomingChunks
from txstore._ingest.plan import Fill, Plan
from txstore._ingest.reader import IncomingReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import Labels, comparable
from txstore._model.route import Route, with_item
from txstore._model.times import is_time


def make_plan(stored: SessionDataset, incoming: Incoming, reader: IncomingReader, request: Request) -> Plan:
    is_by_label = request.along is not None or request.mode == "add"
    plan = (plan_along if is_by_label else _plan_by_position)(stored, incoming, reader, request)
    plan.warnings += _unaligned_groups(stored, plan)[:1]
    return plan


def _unaligned_groups(nodes: SessionDataset, plan: Plan) -> list[str]:
    """A DataTree's groups must agree on lengths. It is no error, since they may be written one after the other."""
    grown: dict[str, set[tuple[str | None, int]]] = {}
    for path, shape in plan.shapes.items():
        if old := nodes.member(path):
            axes = zip(old.dimensions, old.shape, shape, strict=True)
            grown.setdefault(path.rpartition("/")[0], set()).update(
                (name, was) for name, was, now in axes if was != now
            )
    return [
        f"{name!r} grows in the group {group or '/'!r} and not in {other.path!r}. Until it does, they will not open "
        "as one DataTree."
        for group, axes in grown.items()
        for other in nodes.relatives(group)
        for name, length in _axes(other)
        if (name, length) in axes and other.path not in plan.shapes
    ]


def _plan_by_position(stored: SessionDataset, incoming: Incoming, reader: IncomingReader, request: Request) -> Plan:
    [arrays] = incoming.segments
    if request.mode in ("w", "w-"):
        return Plan(list(arrays), fills=[first_fill(array) for array in arrays.values()])
    if request.append_dim and not any(request.append_dim in array.info.dimensions for array in arrays.values()):
        raise TxstoreError(f"Cannot append along {request.append_dim!r}: no array in the input has that dimension.")

    members: dict[str, dict[str, IncomingArray]] = {group: {} for group in incoming.groups}
    for path, array in arrays.items():
        members.setdefault(path if path in members else path.rpartition("/")[0], {})[path] = array
    plan = Plan(updates_groups=request.mode != "r+")
    regions: dict[str, Mapping[str, slice]] = {}
    for group in sorted(members):
        planner = _GroupPlanner(plan, stored, reader, request, group, members[group], arrays)
        regions[group] = planner.plan(next((regions[above] for above in ancestors(group) if above in regions), {}))
    return plan


class _GroupPlanner:
    """For writes by position: whole arrays, appends and regions. `everything` has the other groups' arrays too."""

    def __init__(
        self,
        plan: Plan,
        nodes: SessionDataset,
        reader: IncomingReader,
        request: Request,
        group: str,
        arrays: Mapping[str, IncomingArray],
        everything: Mapping[str, IncomingArray],
    ) -> None:
        self._plan, self._nodes, self._reader, self._request = plan, nodes, reader, request
        self._group, self._everything = group, everything
        self._where = f"the group {group or '/'!r}"
        self._stored = nodes.arrays_in(group)
        self._arrays = arrays
        self._sizes = {name: size for array in arrays.values() for name, size in _axes(array.info)}
        self._stored_sizes = {name: size for array in self._stored.values() for name, size in _axes(array)}
        self._axes_after = {path: _axes(array) for path, array in self._stored.items()}
        self._bounds = {array.bounds for array in self._stored.values()}
        self._region: dict[str, slice] = {}

    def plan(self, outer_region: Mapping[str, slice]) -> Mapping[str, slice]:
        """Takes the region of the parent group, whose coordinates this one inherits, and returns its own."""
        request = self._request
        if request.append_dim in self._sizes:
            self._check_append(str(request.append_dim))
        self._region = {**outer_region, **self._find_region(outer_region)}
        for path, array in self._arrays.items():
            if path not in self._stored:
                self._check_inherited_labels(array)
                self._create(array)
            elif array.has_encoding and (request.mode != "a" or request.append_dim or request.region is not None):
                raise TxstoreError(
                    f"Cannot apply an encoding to {path!r}: the stored array has one already. "
                    "Leave it out of `encoding`."
                )
            elif request.append_dim is None and request.region is None:
                self._overwrite(array)
            else:
                self._write_part(array.arranged_like(self._stored[path]))
        self._check_sizes_agree()
        return self._region

    def _check_append(self, dimension: str) -> None:
        if dimension not in self._stored_sizes:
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
        if left_out := self._left_out(dimension):
            is_below = left_out[0] not in self._stored
            raise TxstoreError(
                f"Cannot append along {dimension!r}: the new data has no {left_out[0]!r}, which would be left shorter. "
                + ("Append the whole DataTree." if is_below else "Write all the variables that have it together.")
            )

    def _left_out(self, dimension: str) -> list[str]:
        """The stored arrays that have this group's dimension, and are not being written."""
        arrays = self._nodes.series(self._group, dimension)
        return [array.path for array in arrays if array.path not in self._everything]

    def _create(self, array: IncomingArray) -> None:
        path = array.info.path
        if self._request.mode == "r+":
            raise NotFoundError(f"{path!r} is not stored. Pass mode='a' to add it, or leave it out.")
        if path in self._nodes.groups_in(self._group):
            raise TxstoreError(f"Cannot write the variable {path!r}: a group has that name. Rename it.")
        self._axes_after[path] = _axes(array.info)
        self._plan.created.append(path)
        if (bounds := path in self._stored and self._stored[path].bounds) and bounds in self._stored:
            self._plan.detached.append(bounds)
        self._plan.fills.append(first_fill(array))

    def _overwrite(self, array: IncomingArray) -> None:
        info, stored = array.info, self._stored[array.info.path]
        if info.is_coordinate and (kept := self._left_out(info.name)):
            others = (other.info for other in self._arrays.values() if other is not array)
            if any(info.name in other.dimensions for other in others):  # alone, it is meant to relabel
                self._plan.checks.append(must_equal(array, stored, f"and replacing it would mislabel {kept[0]!r}"))
                if not array.has_encoding:
                    return
                self._require_same_labels(array, stored, slice(None))
        if array.has_encoding or (isinstance(array, IncomingChunks) and self._request.mode != "r+"):
            self._create(array)
        else:
            self._put(array.arranged_like(stored), unless_equal=info.is_coordinate)

    def _write_part(self, array: IncomingArray) -> None:
        info, stored, request = array.info, self._stored[array.info.path], self._request
        dimensions = {*info.dimensions, *stored.dimensions}  # so that a renamed one is reported as that
        if request.append_dim in dimensions - {None}:
            self._put(array)
            if info.is_coordinate and not request.allow_duplicates:
                self._check_appended_labels(array, stored)
        elif info.is_coordinate and info.name in self._region:  # as in xarray, a region keeps its labels
            self._require_same_labels(array, stored, self._region[info.name])
        elif dimensions & self._region.keys():
            # Region "auto" covers latitude too. Jobs on different days must not all write its bounds.
            is_partial = any(self._sizes.get(name) != self._stored_sizes.get(name) for name in self._region)
            self._put(array, unless_equal=is_partial and info.shape == stored.shape)
        elif not (self._region or request.append_dim or info.is_coordinate):
            self._put(array)
        elif request.mode != "a-" or info.is_coordinate:
            self._plan.fills.append(must_equal(array, stored, "which this write does not cover and must not change"))

    def _put(self, array: IncomingArray, *, unless_equal: bool = False) -> None:
        info, stored, append_dim = array.info, self._stored[array.info.path], self._request.append_dim
        check_dimensions(stored, info, append_dim)
        shape: Coords = stored.shape
        start = []
        for axis, name in enumerate(stored.dimensions):
            if name is not None and name == append_dim:
                start.append(shape[axis])
                shape = with_item(shape, axis, shape[axis] + info.shape[axis])
            else:
                start.append(start_of(stored, axis, self._region.get(name or "", slice(None)), info.shape[axis]))
        if shape != stored.shape:
            self._plan.shapes[info.path] = shape
        self._axes_after[info.path] = [
            (name, size) for name, size in zip(stored.dimensions, shape, strict=True) if name
        ]

        # Each file tends to have its own units of time, and its own partly filled chunk of labels.
        is_small = info.is_coordinate or info.path in self._bounds or is_time(info.attributes.get("units"))
        route = Route.whole(info.shape, tuple(start))
        self._plan.fills.append(
            Fill(
                array,
                route,
                known=route.each_step(True) if unless_equal else None,
                rounding=Rounding.NOISE if info.is_coordinate else None,
                chunks="placed or copied" if is_small else "placed",
            )
        )

    def _labels(self, array: IncomingArray, stored: ArrayInfo, *, rounded: bool) -> list[Labels]:
        """The stored ones, and the new."""
        check_dimensions(stored, array.info)
        old = SessionDataset(self._nodes.session).open(stored).read()
        return comparable([(stored, old), (array.info, self._reader.read(array))], rounded=rounded)

    def _labels_to_check(self, array: IncomingArray, stored: ArrayInfo, *, rounded: bool) -> list[Labels]:
        """As `_labels`. There are none if they may not be read, and checks of sources are off."""
        try:
            return self._labels(array, stored, rounded=rounded)
        except VirtualAccessError as error:
            if not SourceAccess(self._nodes.session.repository).is_checked:
                return []
            raise VirtualAccessError(
                Message(f"Cannot check the labels of {stored.path!r} without reading them. ", error)
            ) from error

    def _find_region(self, outer: Mapping[str, slice]) -> dict[str, slice]:
        asked = self._request.region or {}
        region = {}
        for dimension, size in self._sizes.items():
            wanted = "auto" if asked == "auto" else asked.get(dimension)
            if wanted is None or dimension == self._request.append_dim:
                continue
            path = join(self._group, dimension)
            if dimension not in self._stored_sizes:
                raise NotFoundError(
                    f"Cannot write a region of {dimension!r}: nothing in {self._where} has that dimension. "
                    "Write the whole array first."
                )
            if isinstance(wanted, slice):
                region[dimension] = wanted
            elif path in self._stored and path in self._arrays and self._arrays[path].info.is_coordinate:
                region[dimension] = _stretch(path, *self._labels(self._arrays[path], self._stored[path], rounded=True))
            elif dimension in outer or size == self._stored_sizes[dimension]:
                region[dimension] = outer.get(dimension, slice(None))
            else:
                raise TxstoreError(
                    f"Cannot find the region of {dimension!r} in {self._where} without a coordinate on both sides. "
                    "Give a slice for it."
                )
        return region

    def _require_same_labels(self, array: IncomingArray, stored: ArrayInfo, span: slice) -> None:
        asked = self._request.region
        if asked == "auto" or (asked and asked.get(stored.name) == "auto"):  # they were found by their labels
            return
        start = start_of(stored, 0, span, array.info.shape[0])
        if labels := self._labels_to_check(array, stored, rounded=True):
            old, new = labels[0].select(slice(start, start + array.info.shape[0])), labels[1]
            if (wrong := ~old.are_same(old.keys, new.keys) | (old.missing != new.missing)).any():
                at = int(wrong.argmax())
                raise TxstoreError(
                    f"{stored.path!r} differs from the stored variable: data labelled {new.show(at)} would be stored "
                    f"under {old.show(at)}. Make the data match (with sel or sortby, if the order differs), or leave "
                    "the coordinate out with drop_vars to write by position alone."
                )

    def _check_appended_labels(self, array: IncomingArray, stored: ArrayInfo) -> None:
        """Catches a file that comes twice, or late. A coordinate that repeats labels by nature is left alone."""
        if not (labels := self._labels_to_check(array, stored, rounded=False)):
            return
        old, new = labels
        if old.are_unique and new.are_unique and (repeated := int((old.find(new) >= 0).sum())):
            raise TxstoreError(
                Message(
                    f"Cannot append to {stored.path!r}: {repeated:,} of the {len(new):,} new labels are "
                    "stored already. "
                    "To put data where its labels belong, use ",
                    Option("along", stored.name),
                    "; to have them twice, pass ",
                    Option("allow_duplicates", True),
                    ".",
                )
            )
        if len(old) > 1 and old.direction and not (old.is_text or old.joined(new).direction):
            self._plan.warnings.append(
                Message(
                    f"The labels of {stored.path!r} were sorted, and after this append they are not. ",
                    Option("along", stored.name),
                    " in place of ",
                    Option("append_dim"),
                    " would have kept their order.",
                )
            )

    def _check_inherited_labels(self, array: IncomingArray) -> None:
        """A coordinate that is new to the group would relabel the stored arrays, if they inherit one from above."""
        name, request = array.info.name, self._request
        relabelled = [each for each in self._stored.values() if name in each.dimensions]
        is_whole = request.append_dim is None and request.region is None
        if not array.info.is_coordinate or all(is_whole and each.path in self._arrays for each in relabelled):
            return
        inherited = (above := self._nodes.coordinate_of(self._group, name)) and self._nodes.member(above)
        if inherited and inherited.shape == (self._stored_sizes[name],):
            old, new = self._labels(array, inherited, rounded=True)
            if len(old) != len(new) or not (old.are_same(old.keys, new.keys) & (old.missing == new.missing)).all():
                raise TxstoreError(
                    f"{array.info.path!r} differs from the stored variable {inherited.path!r}, which {self._where} "
                    "inherits. Make the data match, or write the whole DataTree."
                )

    def _check_sizes_agree(self) -> None:
        """xarray cannot open a group in which a dimension has two lengths. A pyramid of images is no such group."""
        own = [axis for array in self._arrays.values() for axis in _axes(array.info)]
        dimensions = self._sizes.keys() - {name for name, size in own if size != self._sizes[name]}
        first: dict[str, tuple[str, int]] = {}
        for path, axes in self._axes_after.items():
            for name, size in axes:
                other, length = first.setdefault(name, (path, size))
                if name in dimensions and length != size:
                    raise TxstoreError(
                        f"In {self._where}, {name!r} would have length {length} in {other!r} but {size} in {path!r}. "
                        "Write all the variables that have it together, or keep them in separate groups."
                    )


def _axes(array: ArrayInfo) -> list[tuple[str, int]]:
    return [(name, size) for name, size in zip(array.dimensions, array.shape, strict=True) if name]


def _stretch(path: str, stored: Labels, new: Labels) -> slice:
    """The part of a stored coordinate that has the new labels."""
    positions = stored.find(new)
    if not stored.are_unique:
        cause = "the stored coordinate repeats labels"
    elif (positions < 0).any():
        cause = f"{(positions < 0).sum():,} of its labels are not stored (along adds new ones)"
    elif (np.diff(positions) != 1).any():
        cause = "its labels are not neighbours in the stored order"
    else:
        return slice(int(positions[0]), int(positions[-1]) + 1) if len(positions) else slice(0, 0)
    raise TxstoreError(f"Cannot find the region of {path!r}: {cause}. Mend the labels, or give a slice.")
