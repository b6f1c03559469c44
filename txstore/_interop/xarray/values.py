"""Turns a variable's values into the numbers that an array stores, or refuses if they would read back as others.

xarray's own encoder wraps what overflows, cuts strings short, and changes the units of times that do not fit.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from txstore._errors import TxstoreError
from txstore._format.metadata import MEANING_ATTRIBUTES
from txstore._interop.metadata.placement import check_same_meaning
from txstore._interop.xarray.documents import parse_mask

PACKING = ("scale_factor", "add_offset")
_UNITS = ("units", "calendar")
_NOT_A_TIME = np.iinfo(np.int64).min
_ROUNDING_NOISE = 0.05  # in steps of a packed array: what decoding to float32 can add


@dataclass(frozen=True)
class Converter:
    """Called with a block of values. It travels to Dask's workers, so it holds no store."""

    path: str
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]
    may_round: bool = False

    @classmethod
    def of(cls, path: str, variable: xr.Variable, dtype: np.dtype[Any], stored: Mapping[str, Any]) -> Converter:
        """For writing `variable` into an array of this type with these attributes."""
        # xarray moves these to the encoding as it decodes, so in the attributes they mark values that are still raw.
        is_raw = any(key in variable.attrs for key in (*PACKING, "_Unsigned", "_FillValue", "missing_value"))
        ignored = [key for key in _UNITS if key not in variable.attrs or key not in stored]
        if not is_raw:
            ignored += [key for key in MEANING_ATTRIBUTES if key not in _UNITS]
        check_same_meaning(
            path,
            {"attributes": stored},
            {"attributes": variable.encoding | variable.attrs},
            ignore=ignored,
            way_out="Decode it first (xarray.decode_cf), or convert its values and attributes to match.",
        )
        if is_raw:
            return cls(path, dtype, {})
        # Rounding is the point of a packed array, but values that were packed more finely must not lose by it.
        is_packed = any(key in stored for key in PACKING)
        packed_alike = all(variable.encoding[key] == stored.get(key) for key in PACKING if key in variable.encoding)
        return cls(path, dtype, stored, may_round=is_packed and packed_alike)

    def __call__(self, block: Any) -> NDArray[Any]:
        values = np.asarray(block)
        if self.dtype.kind not in "iuf":
            return self._cast(values)
        missing = np.asarray(pd.isna(values))
        if values.dtype.kind in "mMO":
            values = self._count_time(values)
            if self.dtype.kind == "f" and not np.allclose(values.astype(self.dtype), values, 1e-12, 1e-9, True):
                self._refuse(f"it stores {self.dtype}, which is too coarse for the new times")
        if values.dtype.kind not in "biuf":
            self._refuse(f"it stores {self.dtype}, and the new values are {values.dtype}")
        return self._pack(values, missing)

    def _count_time(self, values: NDArray[Any]) -> NDArray[Any]:
        units = {key: self.attributes[key] for key in _UNITS if key in self.attributes}
        is_duration = values.dtype.kind == "m"
        if "units" not in units or ("since" in units["units"]) == is_duration:
            self._refuse(f"it stores {self.dtype} with units {units.get('units')!r}, not {values.dtype}")
        calendar = next((each.calendar for each in values.flat[:1] if hasattr(each, "calendar")), "standard")
        if not is_duration and _calendar_family(calendar) != _calendar_family(units.get("calendar", "standard")):
            self._refuse(f"its calendar is {units.get('calendar', 'standard')}, and that of the new times {calendar}")
        counts_whole = self.dtype.kind != "f" and not any(key in self.attributes for key in PACKING)
        coder = xr.coders.CFTimedeltaCoder() if is_duration else xr.coders.CFDatetimeCoder()
        variable = xr.Variable(
            "x", values.reshape(-1), None, units | {"dtype": np.dtype("i8" if counts_whole else "f8")}
        )
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            encoded = coder.encode(variable)
        step = units["units"].split()[0]
        if encoded.attrs.get("units", step).split()[0].lower().rstrip("s") != step.lower().rstrip("s"):
            self._refuse(f"it counts whole {units['units']}, and the new times fall in between")
        return encoded.values.reshape(values.shape)

    def _pack(self, values: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[Any]:
        is_packed = any(key in self.attributes for key in PACKING)
        if is_packed:
            scale, offset = self.attributes.get("scale_factor", 1), self.attributes.get("add_offset", 0)
            values = (values.astype(np.float64) - np.asarray(offset).item()) / np.asarray(scale).item()
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                stored = np.array(values, self.dtype)
            if (np.isinf(stored) & np.isfinite(values)).any():
                self._refuse(f"it stores {self._packing()}, and the new values are outside its range")
        else:
            stored = self._round(np.where(missing, np.zeros((), values.dtype), values), is_packed)
        mask = self._mask()
        if mask is not None and is_packed and (stored[~missing] == mask).any():
            self._refuse(f"a new value packs to {mask}, which marks missing data")
        if missing.any():
            if mask is not None:
                stored[missing] = mask
            elif self.dtype == np.int64 and "units" in self.attributes and (values[missing] == _NOT_A_TIME).all():
                stored[missing] = _NOT_A_TIME
            elif self.dtype.kind != "f":
                self._refuse(f"it stores {self.dtype} with no _FillValue, and some new values are missing")
        return stored

    def _round(self, values: NDArray[Any], is_packed: bool) -> NDArray[Any]:
        kind = {"true": "u", "false": "i"}.get(str(self.attributes.get("_Unsigned")).lower(), self.dtype.kind)
        meant = np.iinfo(f"{kind}{self.dtype.itemsize}")
        whole = np.asarray(np.rint(values)) if values.dtype.kind == "f" else values
        if whole.size and not meant.min <= whole.min().item() <= whole.max().item() <= meant.max:
            self._refuse(f"it stores {self._packing()}, and the new values are outside its range")
        noise = _ROUNDING_NOISE if is_packed else 0
        if whole is not values and not self.may_round and (np.abs(whole - values) > noise).any():
            self._refuse(
                f"it stores {self._packing()}, which would round the new values (to accept that, drop_encoding())"
                if is_packed
                else f"it stores {self.dtype}, which would round the new values"
            )
        return whole.astype(meant.dtype).astype(self.dtype)

    def _mask(self) -> Any:
        fill = self.attributes.get("_FillValue", self.attributes.get("missing_value"))
        first = fill[0] if isinstance(fill, list) and fill else fill  # there may be several missing values
        return parse_mask(self.path, first, self.dtype)

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        """For arrays of text, truth values, complex numbers, and NumPy's own times."""
        if values.dtype == self.dtype or values.dtype.kind == self.dtype.kind == "c":
            return values.astype(self.dtype, copy=False)
        try:
            if self.dtype.kind in "SUT" and values.dtype.kind == "O":
                values = np.array(np.where(pd.isna(values), "", values).tolist())
            if self.dtype.kind == "S" and values.dtype.kind in "UT":
                values = np.strings.encode(values, self.attributes.get("_Encoding", "utf-8"))
            stored = values.astype(self.dtype)
            survives = ((stored == values) | pd.isna(values)).all()
        except (TypeError, ValueError):
            survives = False
        if not survives:
            self._refuse(f"it stores {self.dtype}, which cannot hold the new {values.dtype} values")
        return stored

    def _packing(self) -> str:
        settings = [f"{key} {self.attributes[key]}" for key in PACKING if key in self.attributes]
        return f"{self.dtype} with {' and '.join(settings)}" if settings else str(self.dtype)

    def _refuse(self, cause: str) -> NoReturn:
        raise TxstoreError(
            f"Cannot write to {self.path!r}: {cause}. Adjust the values, or write the whole variable with mode='a' "
            "and an encoding that can hold them."
        )


def _calendar_family(name: str) -> str:
    same = {"gregorian": "standard", "proleptic_gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
    return same.get(name.lower(), name.lower())
