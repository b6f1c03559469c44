"""`trim`: dropping the labels at either end of a series."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from txstore._api.door import SessionDataset, all_or_nothing, taking_turns
from txstore._api.source_access import source_urls
from txstore._api.store import Store
from txstore._dataset.array import Array
from txstore._errors import NotFoundError, TxstoreError
from txstore._format.keys import join
from txstore._ingest.applier import apply
from txstore._ingest.destination import Destination
from txstore._ingest.encodings import resized
from txstore._ingest.filler import Filler
from txstore._ingest.plan import Plan, Target
from txstore._ingest.reader import PartReader
from txstore._ingest.request import Request
from txstore._ingest.step_ranges import StepRange, count_of, step_ranges
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import names_in
from txstore._model.given_labels import given_label
from txstore._model.labels import Labels, Numbers, comparable
from txstore._model.moments import EARLIEST, age_of, as_label, moments
from txstore._model.route import Route, with_item

if TYPE_CHECKING:
    from txstore._api.session import Session


def trim(store: Store, dim: str, *, before: Any = None, after: Any = None, group: str = "") -> int:
    """Drop the steps at either end of a sorted coordinate, and return how many. It does not commit.

    - `dim`, `group`: the coordinate, and the group that has it.
    - `before`, `after`: the first and the last coordinate value to keep. A time may be given as text, such as
      "2025-01-31", which is read in the coordinate's calendar. So may a duration, such as "6h". For a coordinate of
      dates, `before` takes that as an age, counted back from the newest.

    It cuts only at the edges of data chunks, so it may keep a few more steps, and it never rewrites data. Raises a
    TxstoreError, changing nothing, if the coordinate is absent or not sorted.

        txstore.trim(session.store, "time", before="2025-01-01")
    """
    return count_of(trim_ends(store, dim, before=before, after=after, group=group))


def trim_ends(store: Store, dim: str, *, before: Any, after: Any, group: str) -> list[StepRange]:
    """Do as `trim` does, and return the steps that were dropped at each end."""
    destination = Destination(store, group, overwrite=False)
    if before is None and after is None:
        raise TxstoreError("Give before or after: the first or the last coordinate value to keep.")
    with taking_turns(destination.session):
        coordinate = _coordinate(destination, dim)
        first = None if before is None else _as_label(coordinate, before, may_be_an_age=True)
        last = None if after is None else _as_label(coordinate, after, may_be_an_age=False)
        ends = trim_series(destination.session, coordinate.info, first, last)
    return [each for end in ends for each in step_ranges(dim, [end])]


def _coordinate(destination: Destination, dim: str) -> Array:
    session, nodes = destination.session, SessionDataset(destination.session)
    coordinate = nodes.member(join(destination.group, dim))
    if coordinate is None or not coordinate.is_coordinate:
        found = [node.path.rpartition("/")[0] for node in session.nodes() if node.path.rpartition("/")[2] == dim]
        advice = f" Name a group that has one, such as {found[0] or '/'!r}." if found else ""
        raise NotFoundError(f"There is no coordinate {dim!r} in the group {destination.group or '/'!r}.{advice}")
    return nodes.open(coordinate)


def trim_series(session: Session, coordinate: ArrayInfo, before: Numbers | None, after: Numbers | None) -> list[Labels]:
    """Do the work of `trim`, and return the labels that were dropped at the start and at the end."""
    nodes, dim = SessionDataset(session), coordinate.name
    arrays = nodes.series(coordinate.group, dim)
    for array in arrays:
        if array.grid.chunk_shape is None or [
            size for name, size in zip(array.dimensions, array.shape, strict=True) if name == dim
        ] != [*coordinate.shape]:
            raise TxstoreError(
                f"Cannot trim {array.path!r}: it needs regular chunks, and {dim!r} once, at full length."
            )

    by_value = _coordinates_among(arrays)
    edge = math.lcm(*(_chunk(array, dim) for array in arrays if array.path not in by_value))
    labels, start, stop = _wanted(nodes.open(coordinate), before, after)
    length = coordinate.shape[0]
    if start < stop:
        start, stop = start // edge * edge, min(-(-stop // edge) * edge, length)
    dropped = [labels.select(slice(start)), labels.select(slice(stop, length))]
    if not any(map(len, dropped)):
        return dropped

    plan = Plan(updates_groups=False, regridded=[coordinate.path] if coordinate.horizontal_axis else [])
    for array in arrays:
        axis, whole = array.dimensions.index(dim), Route.whole(array.shape)
        kept = Route(with_item(whole.taken, axis, range(start, stop)), with_item(whole.put, axis, range(stop - start)))
        plan.targets[array.path] = Target(
            resized(nodes, array, kept.shape), array, kept, is_labels=array.path in by_value
        )
    with all_or_nothing(session):
        sources = {url for array in arrays for url in source_urls(session, array.path)}
        apply(session, plan, Filler(session, PartReader(session, ()), Request("a")))
        _free(session, coordinate.group, {array.path for array in arrays}, sources)
    return dropped


def _chunk(array: ArrayInfo, dimension: str) -> int:
    return (array.grid.chunk_shape or ())[array.dimensions.index(dimension)]


def _coordinates_among(arrays: Collection[ArrayInfo]) -> set[str]:
    """Return the paths of labels, bounds and the like. Those are written again, so they can be cut anywhere."""
    named = {name for array in arrays for name in names_in(array.attributes, "coordinates")}
    bounds = {array.bounds for array in arrays}

    def is_auxiliary(array: ArrayInfo) -> bool:
        is_named = array.name in named
        return is_named or array.holds_dates if len(array.shape) == 1 else is_named and array.holds_dates

    return {array.path for array in arrays if array.is_coordinate or is_auxiliary(array) or array.path in bounds}


def _wanted(coordinate: Array, before: Numbers | None, after: Numbers | None) -> tuple[Labels, int, int]:
    """Return a coordinate's labels, and where those to keep start and stop."""
    info = coordinate.info
    limits = [limit for limit in (before, after) if limit is not None]
    labels, *given = comparable([(info, coordinate.read()), *limits])
    if not labels.direction:
        raise TxstoreError(f"Cannot trim by {info.path!r}: its values are not sorted, or some repeat or are missing.")
    if any(limit.missing.any() for limit in given):
        raise TxstoreError(f"Cannot trim {info.path!r} at a missing value. Give a date, a duration or a number.")
    kept = np.ones(len(labels), bool)
    if before is not None:
        kept &= (labels.keys > given[0].keys) | labels.are_same(labels.keys, given[0].keys)
    if after is not None:
        kept &= (labels.keys < given[-1].keys) | labels.are_same(labels.keys, given[-1].keys)
    positions = np.flatnonzero(kept)
    return (labels, int(positions[0]), int(positions[-1]) + 1) if len(positions) else (labels, 0, 0)


def _as_label(array: Array, label: Any, *, may_be_an_age: bool) -> Numbers:
    """Turn a label that the caller gave into a coordinate that has only that. An age counts back from the newest."""
    label = label.values[()] if hasattr(label, "dims") else label
    if may_be_an_age and array.info.holds_dates and (age := age_of(label)) is not None:
        return as_label(array.info, int(moments(array.info, array.read()).max(initial=EARLIEST)) - age)
    return given_label(array.info, label)


def _free(session: Session, group: str, series: Collection[str], sources: set[str]) -> None:
    """Copy what else refers to the files that the series has let go of, such as a grid, so that they can be deleted."""
    dropped = sources - {url for path in series for url in source_urls(session, path)}
    others = [node.path for node in session.nodes(group) if node.kind == "array" and node.path not in series]
    for path in others if dropped else ():
        if (used := source_urls(session, path)) and used <= dropped:
            session.materialize(path)
