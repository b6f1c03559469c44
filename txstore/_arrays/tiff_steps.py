"""TIFF's LZW and its predictors, as steps from bytes to bytes, through imagecodecs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._model.codecs import LZW, PREDICTOR

Step = Callable[[Any], Any]


def tiff_steps(name: str, settings: Mapping[str, Any], chunk_bytes: int) -> tuple[Step, Step]:
    """Return the functions that encode and decode one chunk with one of these codecs."""
    try:
        import imagecodecs
    except ImportError as error:
        raise TxstoreError(
            "Chunks that refer to TIFF files with LZW or a predictor need imagecodecs. "
            'In a clone of txstore, run: pip install ".[files]"'
        ) from error
    if name == LZW:
        return imagecodecs.lzw_encode, partial(_unpack, imagecodecs.lzw_decode, chunk_bytes)
    if settings["kind"] == "floating_point":
        return partial(_of_floats, imagecodecs.floatpred_encode, settings), partial(
            _of_floats, imagecodecs.floatpred_decode, settings
        )
    return partial(_of_integers, imagecodecs.delta_encode, settings), partial(
        _of_integers, imagecodecs.delta_decode, settings
    )


def _unpack(decode: Any, chunk_bytes: int, data: Any) -> Any:
    """Decode no more than a chunk can hold. As in libtiff, whatever follows is ignored."""
    return decode(data, out=np.empty(chunk_bytes, np.uint8))


def _pixels(data: Any, kind: str, settings: Mapping[str, Any]) -> Any:
    dtype = np.dtype(f"{kind}{settings['item_bytes']}")
    numbers, row = np.frombuffer(data, dtype), (settings["width"], settings["samples"])
    if len(numbers) % math.prod(row):
        raise TxstoreError(
            f"The codec {PREDICTOR} is set for rows of {row[0]:,} pixels, which this chunk does not have."
        )
    return numbers.reshape(-1, *row)


def _of_integers(code: Any, settings: Mapping[str, Any], data: Any) -> Any:
    """Each number is told as its difference from the same sample of the pixel to its left. Floats go as their bits."""
    pixels = _pixels(data, ">u" if settings["endian"] == "big" else "<u", settings)
    coded = code(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), axis=1)
    return coded.astype(pixels.dtype, copy=False).reshape(-1).view(np.uint8)


def _of_floats(code: Any, settings: Mapping[str, Any], data: Any) -> Any:
    """Each row is sorted by the significance of its bytes, whatever the file's order. The numbers are little-endian."""
    return code(_pixels(data, "<f", settings), axis=-2).reshape(-1).view(np.uint8)
