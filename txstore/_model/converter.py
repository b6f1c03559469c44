"""The one check on values that are written: encode them, decode the result, and refuse unless that is what was given.

xarray's own encoder wraps what overflows, cuts text short and changes the units of times that do not fit.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.rows import Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import PACKING
from txstore._model.times import MICROSECOND, NOISE, NOT_A_TIME, TimeUnits, is_time, recount, same_calendar
from txstore._model.values import TEXT_KINDS, Decoded, Values, decode

_EXACT_FRACTIONS = 1024  # a float holds 15.5 or 0.0625 days exactly, but not an hour's worth


class Rounding(IntEnum):
    """How far a value may move as it is stored."""

    NONE = 0
    NOISE = 1
    """A time may, by the noise of the floats that count it."""
    PRECISION = 2
    """To the nearest value of a narrower float, or of the packing."""
    WHOLE = 3
    """Also to the nearest whole number."""


class MisfitError(TxstoreError):
    """An encoding cannot hold some values. A wider one could."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, str(self))


def why_not_convertible(incoming: ArrayInfo, stored: ArrayInfo) -> str | None:
    """Say why no encoding could hold one array's values in the other: their units or calendars differ."""
    units, stored_units = incoming.meaning.get("units"), stored.meaning.get("units")
    if is_time(units) and is_time(stored_units) and not same_calendar(incoming.calendar, stored.calendar):
        return f"the new times have the calendar {incoming.calendar}, not {stored.calendar}"
    if units and stored_units and units != stored_units and not (incoming.time_units and stored.time_units):
        return f"the new data has the units {units!r}, not {stored_units!r}"
    return None


def mean_the_same(one: ArrayInfo, other: ArrayInfo) -> bool:
    """Say whether a number stands for the same value in both arrays."""
    if why_not_convertible(one, other) or (one.time_units and other.time_units and one.time_units != other.time_units):
        return False
    is_packed_alike = all(one.meaning.get(key) == other.meaning.get(key) for key in (*PACKING, "_Unsigned"))
    return is_packed_alike and one.masks == other.masks


@dataclass(frozen=True)
class Converter:
    """Turns blocks of one array into the numbers of another. It travels to Dask's workers, so it holds no store."""

    incoming: ArrayInfo
    stored: ArrayInfo
    rounding: Rounding
    ordered_masks: tuple[Any, ...] = ()
    """The numbers that the caller has just named as masks. Only a value that equals one of these may become missing."""

    def __post_init__(self) -> None:
        if cause := why_not_convertible(self.incoming, self.stored):
            self._cannot(cause)

    def __call__(self, block: Values) -> Values:
        """Return the numbers to store. Raises MisfitError if they would not read back as the block."""
        dtype = self.stored.dtype
        if block.dtype == dtype and dtype.kind != "O" and mean_the_same(self.incoming, self.stored):
            return block
        try:
            with np.errstate(all="ignore"):
                numbers = self._convert(np.atleast_1d(block))
        except ValueError as error:
            self._misfit(str(error))
        return numbers.reshape(block.shape)

    def _convert(self, block: Values) -> Values:
        stored = self.stored
        given = decode(block, self.incoming)
        if stored.dtype.kind not in "iufmM":
            return self._cast(given)
        if given.values.dtype.kind not in "biuf":
            self._cannot(f"it stores {stored.dtype}, and the new values are {block.dtype}")
        units = stored.time_units
        are_dates = block.dtype.kind in "mMO" and given.units is not None
        if given.units and units and (given.units.epoch is None) == (units.epoch is None):
            numbers, changed = self._count(given, units) if are_dates or given.units != units else self._pack(given)
        elif are_dates or (given.units and units) or (stored.dtype.kind in "mM" and not given.missing.all()):
            self._cannot(f"it stores {stored.dtype} with units {stored.meaning.get('units')!r}, not {block.dtype}")
        else:
            numbers, changed = self._pack(given)

        numbers = self._with_missing(numbers, given.missing)
        reads_as_missing = decode(numbers, stored).missing
        masked = reads_as_missing & ~given.missing
        if (given.missing & ~reads_as_missing).any():
            self._misfit(f"it stores {stored.dtype} with no _FillValue, and some new values are missing")
        if (changed := changed & ~given.missing).any():
            self._misfit(self._why_changed(given, numbers, changed))
        if masked.any() and not stored.is_packed:  # a packed mask is no value that the caller could have meant
            masked &= ~np.isin(numbers, self.ordered_masks)
        if masked.any():
            self._misfit(f"a new value would be stored as {numbers[masked][0]}, which marks missing data")
        return numbers

    def _pack(self, given: Decoded) -> tuple[Values, Mask]:
        """Return the numbers to store, and which of them do not read back as they were given."""
        stored, values = self.stored, given.values
        scale, offset = stored.packing
        numbers = self._to_stored_type((values.astype(np.float64) - offset) / scale if stored.is_packed else values)
        back = self._read_back(numbers)
        exact = (back == values) & (back.astype(values.dtype) == values)
        is_time = given.units is not None and given.units.epoch is not None
        if exact.all() or not (stored.is_packed or values.dtype.kind == "f"):
            return numbers, ~exact

        tolerance: Any = 0
        if is_time and given.units:
            tolerance = 0 if self.rounding is Rounding.NONE else NOISE / given.units.step
        elif stored.dtype.kind == "f" and self.rounding >= Rounding.PRECISION:
            tolerance = np.finfo(np.float64).max
        elif self.rounding >= (Rounding.PRECISION if stored.is_packed else Rounding.WHOLE):
            tolerance = abs(scale) * 0.500001
        if stored.is_packed and not is_time:  # unpacking is float arithmetic, in the type that the values came in
            epsilon = np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps
            tolerance += np.minimum(4 * float(epsilon) * (np.abs(values) + abs(offset)), abs(scale) / 2)
        return numbers, ~(exact | (np.abs(back.astype(np.float64) - values) <= tolerance))

    def _count(self, given: Decoded, units: TimeUnits) -> tuple[Values, Mask]:
        """Do as `_pack` does, for times in other units."""
        assert given.units is not None
        present = ~given.missing
        whole, fraction = np.zeros(present.shape, np.int64), np.zeros(present.shape)
        whole[present], fraction[present] = recount(given.values[present], given.units, units)
        is_integer = self.stored.dtype.kind != "f" and not self.stored.is_packed
        scale, offset = self.stored.packing
        counts = whole + np.rint(fraction).astype(np.int64) if is_integer else (whole + fraction - offset) / scale
        numbers = self._to_stored_type(counts)
        back = self._read_back(numbers)
        back_whole = np.floor(back) if back.dtype.kind == "f" else back
        error = np.abs((back_whole.astype(np.int64) - whole) + (back - back_whole) - fraction) * units.step

        if is_integer and not self.incoming.has_noise:
            return numbers, (back != whole) | (fraction != 0)
        if not is_integer and self.rounding is Rounding.NONE and _are_clean(given):
            return numbers, (error != 0) | (fraction * _EXACT_FRACTIONS % 1 != 0)
        return numbers, ~(error <= NOISE)

    def _to_stored_type(self, numbers: Values) -> Values:
        """Cast numbers to the stored type. Whatever that spoils, reading back will show."""
        stored = self.stored
        if stored.dtype.kind == "f":
            return numbers.astype(stored.dtype)
        whole = np.rint(numbers) if numbers.dtype.kind == "f" else numbers
        return whole.astype(np.int64 if stored.dtype.kind in "mM" else stored.meant_dtype).astype(stored.dtype)

    def _read_back(self, numbers: Values) -> Values:
        """Unpack stored numbers as `decode` does, without masking any."""
        values = numbers.astype(np.int64 if numbers.dtype.kind in "mM" else self.stored.meant_dtype, copy=False)
        scale, offset = self.stored.packing
        return values.astype(np.float64) * scale + offset if self.stored.is_packed else values

    def _with_missing(self, numbers: Values, missing: Mask) -> Values:
        stored = self.stored
        if stored.masks:
            numbers[missing] = stored.masks[0]
        elif stored.dtype.kind in "fmM":
            numbers[missing] = np.nan if stored.dtype.kind == "f" else "NaT"
        elif stored.dtype == np.int64 and stored.time_units:
            numbers[missing] = NOT_A_TIME
        return numbers

    def _cast(self, given: Decoded) -> Values:
        """Convert text, truth values, complex numbers or records, which are never packed."""
        stored, values = self.stored, given.values
        kind = stored.dtype.kind
        if kind in TEXT_KINDS and given.missing.any():
            holds_bytes = any(isinstance(item, bytes) for item in values.ravel().tolist())
            values = np.where(
                given.missing, stored.masks[0] if stored.masks else b"" if holds_bytes else "", values.astype(object)
            )
        if kind == "O":
            return values.astype(object)
        if kind == "T" and values.dtype.kind == "O" and set(map(type, values.ravel().tolist())) == {str}:
            return values.astype(stored.dtype)
        try:
            if values.dtype.kind == "O":
                values = np.array(values.tolist())
            if kind == "S" and values.dtype.kind in "UT":
                values = np.strings.encode(values, stored.attributes.get("_Encoding", "utf-8"))
            numbers = values.astype(stored.dtype)
            if kind == "c":
                numbers[given.missing] = np.nan
                is_near = np.isfinite(numbers) if self.rounding >= Rounding.PRECISION else numbers == values
                survives = bool((is_near | ~np.isfinite(values) | given.missing).all())
            else:
                survives = bool((numbers == values).all()) and (kind in TEXT_KINDS or not given.missing.any())
        except (TypeError, ValueError):
            survives = False
        if not survives or (given.units and self.incoming.dtype.kind in "mMO"):
            self._misfit(f"it stores {stored.dtype}, which cannot hold the new {self.incoming.dtype} values")
        return numbers

    def _why_changed(self, given: Decoded, numbers: Values, changed: Mask) -> str:
        stored = self.stored
        settings = " and ".join(f"{name} {stored.meaning[name]}" for name in PACKING if name in stored.meaning)
        stores = f"it stores {stored.meant_dtype}" + (f" with {settings}" if settings else "")
        value, back = given.values[changed][0], self._read_back(numbers)[changed][0]
        if given.units and (units := stored.time_units) and units.epoch is not None:
            how = "is too coarse for" if stored.dtype.kind == "f" else "cannot hold"
            counted = stored.meaning.get("units", "its units")
            return f"{stores} in {counted}, which {how} the new time {given.units.show(value.item())}"
        if not abs(float(back) - float(value)) <= max(abs(stored.packing[0]), abs(float(value)) * 1e-3):
            return f"{stores}, and the new value {value} is outside its range"
        return f"{stores}, which would round the new value {value} to {back}"

    def _misfit(self, cause: str) -> NoReturn:
        raise MisfitError(
            self.stored.path,
            f"Cannot write to {self.stored.path!r}: {cause}. Adjust the values, or store the whole variable with an "
            "encoding that can hold them (to_store with mode='a' and encoding).",
        )

    def _cannot(self, cause: str) -> NoReturn:
        raise TxstoreError(f"Cannot write to {self.stored.path!r}: {cause}. Convert the new data to match.")


def _are_clean(times: Decoded) -> bool:
    """Say whether times show no sign of having been counted in floats, so that noise would be new to them."""
    assert times.units is not None
    if times.values.dtype.kind == "f":
        return not (times.values * _EXACT_FRACTIONS % 1).any()
    return times.units.step >= MICROSECOND or not (times.values * times.units.step % MICROSECOND).any()
