"""Whether an array's codecs give back what they are given. Some, such as GRIB's, can only decode."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr

from txstore._dataset.array import Array
from txstore._errors import TxstoreError
from txstore._model.array_info import codecs_of
from txstore._model.codecs import LZW, PREDICTOR, Codec
from txstore._model.converter import MisfitError
from txstore._model.differences import differing_numbers
from txstore._model.values import Values
from txstore._quiet import without_zarrs_warnings

_LOSSLESS = {"bytes", "transpose", "sharding_indexed", "vlen-utf8", "vlen-bytes", "shuffle", LZW, PREDICTOR}
_LOSSLESS |= {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c", "fletcher32"}


def check_codecs(stored: Array, numbers: Values, *, exactly: bool = False) -> None:
    """Raise unless the numbers will read back. Codecs that are meant to lose precision may, unless `exactly`."""
    if not (unusual := _unusual_codecs(stored)) or not numbers.size:
        return
    path = stored.info.path
    # Scaling into a narrow type wraps what overflows. Any other codec shows what it does on one chunk.
    scales = [codec.settings["scale"] for codec in unusual if codec.name == "fixedscaleoffset"]
    if not (exactly or scales):
        numbers = np.asarray(numbers[tuple(map(slice, stored.info.grid.largest_chunk))])
    once = through_codecs(stored, numbers)
    if once is not None and not differing_numbers(numbers, once, stored.info).any():
        return
    if once is not None and (exactly or (scales and _distance(numbers, once) > 1 / min(scales))):
        raise MisfitError(path, f"Cannot write to {path!r}: its codec {unusual[0].name} cannot hold the new values.")
    # What has been rounded once moves less the second time.
    twice = None if once is None else through_codecs(stored, once)
    if once is None or twice is None or not _distance(once, twice) < _distance(numbers, once):
        raise TxstoreError(
            f"Cannot write values to {path!r}: its codec {unusual[0].name} cannot encode them so that they read back. "
            "Write references to a corrected file, or store the whole variable with other codecs "
            "(to_store with mode='a' and an encoding)."
        )


def through_codecs(stored: Array, numbers: Values) -> Values | None:
    """Return the numbers as they would read back, or None if they would not."""
    if not _unusual_codecs(stored):
        return numbers
    try:
        with without_zarrs_warnings(), np.errstate(all="ignore"):
            metadata = stored.zarr.metadata.update_shape(numbers.shape)
            trial: Any = zarr.Array(zarr.AsyncArray(metadata, zarr.storage.StorePath(zarr.storage.MemoryStore())))
            trial[...] = numbers
            return np.asarray(trial[...])
    except Exception:  # codecs raise all manner of exceptions
        return None


def _unusual_codecs(stored: Array) -> list[Codec]:
    return [codec for codec in codecs_of(stored.info.path, stored.metadata) if codec.name not in _LOSSLESS]


def _distance(left: Values, right: Values) -> float:
    if left.dtype.kind not in "iufc":
        return float((left != right).any())
    with np.errstate(all="ignore"):
        gaps = np.abs(left.astype(np.complex128) - right)
    return float(
        np.where((left == right) | (np.isnan(left) & np.isnan(right)), 0, np.nan_to_num(gaps, nan=np.inf)).max()
    )
