"""Zarr v2 data types and fill values, in their v3 spelling."""

from __future__ import annotations

import base64
import math
import re
import struct
from typing import Any

import numpy as np

from txstore._model import limits
from txstore._model.codecs import named
from txstore._model.untrusted import brief

DType = np.dtype[Any]

_TYPE_STRING = re.compile(r"[<>|=]?[biufcmMSUVO]\d*(\[\w+\])?|bool|object|(u?int|float|complex)\d+")
_NOT_A_TIME = -(2**63)


class NoV3FormError(Exception):
    """Valid v2 metadata that Zarr v3 cannot express. The message says which part."""


def parse_dtype(spelled: Any) -> DType:
    if isinstance(spelled, list):
        if any(len(field) != 2 or not field[0] for field in spelled):
            raise NoV3FormError("its structured data type has a sub-array field or padding")
        dtype = np.dtype([(name, parse_dtype(field_type)) for name, field_type in spelled])
    elif isinstance(spelled, str) and _TYPE_STRING.fullmatch(spelled):
        dtype = np.dtype(spelled)
    else:
        raise ValueError(f"{brief(spelled)} is not a data type")
    if dtype.itemsize > limits.ENTRY_BYTES:
        raise ValueError(f"one item of the data type {brief(spelled)} takes {dtype.itemsize:,} bytes")
    return dtype


def is_big_endian(dtype: DType) -> bool:
    orders = _byte_orders(dtype)
    if len(orders) > 1:
        raise NoV3FormError("the fields of its structured data type have mixed byte order")
    return orders == {">"}


def _byte_orders(dtype: DType) -> set[str]:
    if dtype.names is None:
        return {dtype.str[0]} - {"|"}
    return {order for name in dtype.names for order in _byte_orders(dtype[name])}


def data_type(dtype: DType) -> Any:
    """Return the v3 name of a fixed-size type."""
    if dtype.names:
        # Newer zarr calls this "struct", which older zarr cannot read. Both read "structured".
        return named("structured", fields=[[name, data_type(dtype[name])] for name in dtype.names])
    if (dtype.kind in "biuf" and dtype.itemsize <= 8) or dtype.name in ("complex64", "complex128"):
        return dtype.name
    if dtype.kind in "mM":
        unit, scale = np.datetime_data(dtype)
        return named("numpy.datetime64" if dtype.kind == "M" else "numpy.timedelta64", unit=unit, scale_factor=scale)
    if dtype.kind in "SUV" and dtype.itemsize:
        name = {"S": "null_terminated_bytes", "U": "fixed_length_utf32", "V": "raw_bytes"}[dtype.kind]
        return named(name, length_bytes=dtype.itemsize)
    raise NoV3FormError(f"Zarr v3 has no data type for {dtype.str}")


def fill_value(value: Any, dtype: DType) -> Any:
    """Return the v3 fill value. A null one becomes zero, empty or not-a-time, which is how zarr reads it in v2."""
    if dtype.kind in "biufc":
        number = parse_number(value, dtype)
        return _spell_number(np.zeros((), dtype).item() if number is None else number)
    if dtype.kind in "mM":
        return _NOT_A_TIME if value in (None, "NaT") else int(np.int64(value))
    text = value if isinstance(value, str) else ""
    if dtype.kind in "OU":
        return text
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        data = text.encode()
    data = data[: dtype.itemsize]
    if dtype.kind == "V":
        data = np.frombuffer(data.ljust(dtype.itemsize, b"\0"), dtype).astype(dtype.newbyteorder("<")).tobytes()
    return base64.b64encode(data).decode()


def parse_number(value: Any, dtype: DType) -> bool | int | float | complex | None:
    """Read a fill value in any spelling that writers use, as the data type holds it. None if it marks nothing."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None:
        return None
    if dtype.kind in "fc":
        number = complex(*map(_real, value)) if dtype.kind == "c" and isinstance(value, list) else _real(value)
        with np.errstate(over="ignore"):  # a mask that is not rounded to the data type matches nothing
            rounded: float | complex = np.array(number).astype(dtype).item()
        return rounded
    whole = int(value) if re.fullmatch(r"-?\d+", str(value)) else _real(value)
    if isinstance(whole, float) and math.isnan(whole):
        return None
    if dtype.kind == "b":
        return bool(whole)
    # netCDF keeps unsigned data in signed types, so the same bits turn up with either sign.
    bits = 8 * dtype.itemsize
    if not -(2 ** (bits - 1)) <= whole < 2**bits or whole != int(whole):
        raise ValueError(f"the fill value {brief(value)} does not fit the data type {dtype.name}")
    return int.from_bytes((int(whole) % 2**bits).to_bytes(dtype.itemsize), signed=dtype.kind == "i")


def mask_attribute(number: bool | int | float | complex) -> Any:
    """Return the `_FillValue` attribute as xarray spells it in v3."""
    if isinstance(number, complex):
        return [mask_attribute(number.real), mask_attribute(number.imag)]
    return base64.b64encode(struct.pack("<d", number)).decode() if isinstance(number, float) else number


def _real(value: Any) -> float:
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        return float(struct.unpack("<d", base64.b64decode(value))[0])
    return float(value)


def _spell_number(number: Any) -> Any:
    if isinstance(number, complex):
        return [_spell_number(number.real), _spell_number(number.imag)]
    if isinstance(number, float) and not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    return number
