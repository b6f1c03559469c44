"""A *follower* is a scalar coordinate that differs from file to file with one of their labels, as a member's name does.

No one file shows that. So it is told from all the scans of an import, and from then on by the stored array.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from txstore._model import cf
from txstore._model.part import Part, Variable


def with_followers(scans: Mapping[str, Part], along: Sequence[str], stored: Collection[str]) -> dict[str, Part]:
    """Return the scans in which a new follower gains the dimension that it follows.

    In a plain series of dates there are none, since what differs there is more likely to be another grid.
    """
    scalars: dict[str, dict[str, Variable]] = {}
    for url, scan in scans.items():
        for path, variable in scan.variables.items():
            if variable.role == "coordinate" and not variable.info.shape and path not in stored:
                scalars.setdefault(path, {})[url] = variable
    changed: dict[str, Part] = {}
    with_dimension = cache(_with_dimension)
    for path, variables in scalars.items():
        if len({each.digest for each in variables.values()}) < 2:
            continue
        counts = {name: _labels_followed(scans, variables, name, len(along)) for name in along}
        if dimension := min((name for name in along if counts[name]), key=counts.__getitem__, default=None):
            for url, variable in variables.items():
                scan = changed.get(url, scans[url])
                changed[url] = replace(scan, variables={**scan.variables, path: with_dimension(variable, dimension)})
    return changed


def _labels_followed(scans: Mapping[str, Part], variables: Mapping[str, Variable], dimension: str, rank: int) -> int:
    """Count the labels of a dimension, if the files that share one also share the scalar. Otherwise return 0."""
    values: dict[int | None, int | None] = {}
    for url, variable in variables.items():
        nearby = scans[url].variables
        label = nearby.get(cf.nearest(dimension, variable.info.path, nearby.__contains__) or "/")
        if label is None or label.info.shape != (1,) or (rank == 1 and _are_dates(label)):
            return 0
        if values.setdefault(label.digest, variable.digest) != variable.digest:
            return 0
    return len(values)


def _are_dates(labels: Variable) -> bool:
    return labels.info.holds_dates or hasattr(np.ravel(labels.values)[0], "year")


def _with_dimension(scalar: Variable, dimension: str) -> Variable:
    info = replace(scalar.info, dimensions=(dimension,), shape=(1,))
    return replace(scalar, info=info, values=np.reshape(scalar.values, 1))
