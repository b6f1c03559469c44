"""Which steps of a group's variables have chunks. The group's screen loads this last, as it goes through the index."""

from __future__ import annotations

import itertools
import math
import time
from http import HTTPStatus
from typing import NamedTuple

import numpy as np

from txstore._api.door import SessionDataset
from txstore._dataset.coverage import Coverage
from txstore._dataset.coverage_report import report_on
from txstore._dataset.coverage_words import in_words
from txstore._model.roles import roles_of
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import Dimension, dimensions_of
from txstore._serve.pages.pictures.planes import Pixels
from txstore._serve.pages.pictures.slices import usual_axes
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site
from txstore._serve.pages.tree import node_at

_MOST_VARIABLES = 24
_MOST_CHUNKS = 5_000_000
"""Of all the variables together."""
_MOST_STEPS = 2_000_000
"""Of each."""


class Strip(NamedTuple):
    """A bar along one axis. A *stretch* of it is a state, and a start and a width as shares of its length."""

    first: str
    last: str
    stretches: list[tuple[str, float, float]]


def coverage(site: Site, query: Query) -> Screen:
    session = site.session(query.rev)
    if node_at(session, query.path).kind != "group":
        raise PageError(f"There is no group “/{query.path}” in this snapshot.", HTTPStatus.NOT_FOUND)
    dataset = SessionDataset(session)
    arrays = dataset.arrays_in(query.path)
    variables = [
        path for path, role in roles_of(arrays, ()).items() if role == "data" and math.prod(arrays[path].shape) > 1
    ]

    coverages, strips, left_out, room = [], {}, len(variables[_MOST_VARIABLES:]), _MOST_CHUNKS
    with site.drawing:
        for path in variables[:_MOST_VARIABLES]:
            array = BoundedArray(dataset.array(path))
            if not (along := _step_dimensions(array)):
                continue
            chunks, steps = (
                array.array.chunks.count_at_most() if array.node.layout else None,
                math.prod(each.length for each in along),
            )
            if chunks is None or chunks > room or steps > _MOST_STEPS or not _is_readable(array, along):
                left_out += 1
                continue
            room -= chunks
            coverages.append(Coverage(array.array, [each.axis for each in along]))
            strips[path] = _strip(coverages[-1], along[0])
        report = report_on(dataset, coverages, time.time_ns())
    return Screen("coverage.html", {"rows": list(in_words(report)), "strips": strips, "left_out": left_out})


def _step_dimensions(array: BoundedArray) -> list[Dimension]:
    """Return the dimensions to go by: those of dates, and any others that a picture does not show."""
    dimensions = dimensions_of(array)
    shown = usual_axes(dimensions)
    steps = [each for each in dimensions if each.holds_dates or not (each.axis in shown or each.may_be_colours)]
    return sorted(steps, key=lambda each: each.length == 1)


def _is_readable(array: BoundedArray, along: list[Dimension]) -> bool:
    """Say whether an array's grid is of a known kind, and the labels of some of its dimensions can be read."""
    for each in along:
        each.labels(np.arange(each.length))
    return array.node.grid is not None and not any(each.trouble for each in along)


def _strip(found: Coverage, dimension: Dimension) -> Strip:
    """Draw the bar. A stretch that stands for several steps shows the worst of them, so that no gap is hidden."""
    shares = found.by_step().reshape(dimension.length, -1).mean(axis=1)
    worst = np.minimum.reduceat(shares, Pixels(range(dimension.length)).edges[:-1])
    stretches, start = [], 0
    for state, run in itertools.groupby(np.select([worst == 0, worst < 1], ["absent", "partial"], "whole").tolist()):
        width = len(list(run))
        stretches.append((state, start / len(worst), width / len(worst)))
        start += width
    return Strip(dimension.text(0), dimension.text(dimension.length - 1), stretches)
