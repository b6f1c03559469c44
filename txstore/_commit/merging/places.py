"""Says where in an array a conflict is, by label."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from txstore._dataset.pairing import spread
from txstore._dataset.versions import Version, is_unreadable
from txstore._display import label_ranges, place_text
from txstore._errors import Conflict, TxstoreError
from txstore._format.rows import Ints

_LABELS_LISTED = 1000


def located(conflict: Conflict, version: Version, positions: Mapping[int, Ints]) -> Conflict:
    """Give a conflict the labels that a version has at some ascending positions, by axis.

    It is placed along the leading axis, and its reason names the part of any other. Axes without labels are left out,
    and so are all if the labels cannot be read.
    """
    try:
        labels = {axis: version.labels(axis, along) for axis, along in positions.items() if version.coordinate(axis)}
    except TxstoreError as error:
        if not is_unreadable(error):
            raise
        return conflict
    if not labels:
        return conflict
    lead = version.leading_axis if version.leading_axis in labels else min(labels)
    assert lead is not None
    narrowed = [axis for axis in labels if axis != lead and len(labels[axis]) < version.shape[axis]]
    within = "; ".join(f"{version.dimension(axis)} {label_ranges(labels[axis], positions[axis])}" for axis in narrowed)
    return replace(
        conflict,
        reason=f"{conflict.reason} ({within})" if within else conflict.reason,
        labels={version.dimension(axis): found[:_LABELS_LISTED] for axis, found in labels.items()},
        place=place_text(version.dimension(lead), labels[lead], positions[lead]),
    )


def located_by_chunks(conflict: Conflict, version: Version) -> Conflict:
    """Give a conflict the labels of its chunks, which are those of this version. They must all be listed."""
    if not version.info.has_regular_chunks or len(conflict.chunks) < conflict.chunk_count:
        return conflict
    columns = np.array(conflict.chunks, np.int64).reshape(len(conflict.chunks), -1).T
    positions = {
        axis: spread(np.unique(columns[axis]), version.chunk_shape[axis], version.shape[axis])
        for axis in range(len(version.shape))
        if version.coordinate(axis)
    }
    return located(conflict, version, positions) if all(map(len, positions.values())) else conflict
