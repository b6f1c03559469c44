"""Catches virtual time bounds that were joined from files which each count from their own date.

Joining keeps only the first file's units. The times are right, as they were loaded and decoded file by file, so they
show where the bounds have gone wrong.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from txstore._api.source_access import SourceAccess
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._ingest.reader import PartReader
from txstore._model.labels import comparable
from txstore._xarray.originals import joins_files
from txstore._xarray.part import DatasetPart

if TYPE_CHECKING:
    from txstore._api.session import Session

_WAY_OUT = "Name the bounds in loadable_variables, so that they are decoded file by file."


def check_virtual_bounds(session: Session, part: DatasetPart) -> None:
    for times in part.variables.values():
        bounds = part.variables.get(times.info.bounds or "/")
        if bounds is None or not bounds.has_chunks or times.has_chunks or times.info.dtype.kind not in "MO":
            continue
        path = bounds.info.path
        if bounds.info.shape[:-1] != times.info.shape or not joins_files(path, part.manifests[path]):
            continue
        try:
            edges = PartReader(session, [part]).read(bounds)
        except VirtualAccessError:
            if SourceAccess(session.repository).is_checked:
                raise
            continue
        ends, labels = comparable([(bounds.info, edges.ravel()), (times.info, np.asarray(times.values).ravel())])
        keys = ends.keys.reshape(len(labels), -1)
        is_known = ~(labels.missing | ends.missing.reshape(keys.shape).any(axis=1))
        # Some files put each time just outside its cell. If the units are right, they all do so alike.
        gaps = np.maximum(np.maximum(keys.min(axis=1) - labels.keys, labels.keys - keys.max(axis=1)), 0)[is_known]
        if len(gaps) and (missed := int((gaps > 2 * gaps[0] + labels.tolerance).sum())):
            raise TxstoreError(
                f"{missed:,} of the {len(labels):,} bounds in {path!r} miss their times, as happens when the joined "
                f"files count from different dates. {_WAY_OUT}"
            )
