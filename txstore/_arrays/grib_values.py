"""The values of a GRIB field, as ecCodes decodes them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import eccodes
import numpy as np

from txstore._model.grib_messages import last_field
from txstore._model.values import Values

_MISSING = float(np.finfo(np.float32).max)


class Handle:
    """One field, open in ecCodes."""

    def __init__(self, handle: int) -> None:
        self.id = handle

    def get(self, key: str, kind: type = int) -> Any:
        """Return a key's value, or None if the field does not have it or marks it as missing."""
        if not eccodes.codes_is_defined(self.id, key):
            return None
        try:
            if kind is not str and eccodes.codes_is_missing(self.id, key):
                return None
            return eccodes.codes_get(self.id, key, kind)
        except eccodes.CodesInternalError:
            return None

    def keys(self, namespace: str | None = None, *, only_coded: bool = False) -> list[str]:
        """Return the names of its keys, in the order of the message."""
        iterator, keys = eccodes.codes_keys_iterator_new(self.id, namespace), []
        try:
            if only_coded:
                eccodes.codes_skip_computed(iterator)
                eccodes.codes_skip_function(iterator)
            while eccodes.codes_keys_iterator_next(iterator):
                keys.append(eccodes.codes_keys_iterator_get_name(iterator))
        finally:
            eccodes.codes_keys_iterator_delete(iterator)
        return keys

    @property
    def rows_and_columns(self) -> tuple[int, int] | None:
        """None if its points are not in rows of one length."""
        rows, columns = self.get("Nj"), self.get("Ni")
        return (rows, columns) if rows and columns and rows * columns == self.get("numberOfDataPoints") else None

    def values(self) -> Values:
        """Return its values row by row, each row in the direction of the first, and NaN for those that are missing."""
        eccodes.codes_set(self.id, "missingValue", _MISSING)
        values: Values = eccodes.codes_get_values(self.id)
        values[values == _MISSING] = np.nan
        is_by_column, is_alternating = self.get("jPointsAreConsecutive"), self.get("alternativeRowScanning")
        if not (is_by_column or is_alternating) or (shape := self.rows_and_columns) is None:
            return values
        lines = values.reshape(shape[::-1] if is_by_column else shape)
        if is_alternating:
            lines[1::2] = lines[1::2, ::-1].copy()
        return (lines.T if is_by_column else lines).ravel()


@contextlib.contextmanager
def opening(field: bytes) -> Iterator[Handle]:
    """Open the bytes of a field. Any failure of ecCodes in the block becomes a ValueError."""
    try:
        handle = eccodes.codes_new_from_message(last_field(field))
        try:
            yield Handle(handle)
        finally:
            eccodes.codes_release(handle)
    except eccodes.CodesInternalError as error:
        raise ValueError(f"ecCodes says: {error}") from error
