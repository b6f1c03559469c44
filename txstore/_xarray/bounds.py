"""Catches virtual time bounds that were joined from files which each count from their own date.

Joining keeps only the first file's units. The times are right, as they were loaded and decoded file by file, so they
show where the bounds have gone wrong.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SourceAccess
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._ingest.incoming import IncomingChunks, IncomingValues
from txstore._ingest.reader import IncomingReader
from txstore._model.labels import comparable
from txstore._xarray.originals import joins_files
from txstore._xarray.part import Datasets

if TYPE_CHECKING:
    from txstore._api.session import Session

_WAY_OUT = "Name the bounds in loadable_variables, so that they are decoded file by file."


def check_virtual_bounds(session: Session, datasets: Datasets) -> None:
    for times in datasets.arrays.values():
        bounds = datasets.arrays.get(times.info.bounds or "/")
        if not (
            isinstance(times, IncomingValues) and times.info.dtype.kind in "MO" and isinstance(bounds, IncomingChunks)
        ):
            continue
        path = bounds.info.path
        if bounds.info.shape[:-1] != times.info.shape or not joins_files(path, datasets.variables[path]):
            continue
        try:
            edges = IncomingReader(session, datasets).read(bounds)
        except VirtualAccessError:
            if SourceAccess(session.repository).is_checked:
                raise
            continue
        ends, labels = comparable([(bounds.info, edges.ravel()), (times.info, np.asarray(times.data).ravel())])
        keys = ends.keys.reshape(len(labels), -1)
        is_known = ~(labels.missing | ends.missing.reshape(keys.shape).any(axis=1))
        # Some files put each time just outside its cell. If the units are right, they all do so alike.
        gaps = np.maximum(np.maximum(keys.min(axis=1) - labels.keys, labels.keys - keys.max(axis=1)), 0)[is_known]
        if len(gaps) and (missed := int((gaps > 2 * gaps[0] + labels.tolerance).sum())):
            raise TxstoreError(
                f"{missed:,} of the {len(labels):,} bounds in {path!r} miss their times, as happens when the joined "
                f"files count from different dates. {_WAY_OUT}"
            )
