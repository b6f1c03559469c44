"""The one comparison of values: whether two blocks differ, and by how much.

NaN equals NaN, and a missing value equals a missing one. Times in other units are converted first.
"""

from __future__ import annotations

import numpy as np

from txstore._format.rows import Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.times import NOISE, recount
from txstore._model.values import Decoded, Values, decode

_NUMBER_KINDS = set("biufc")
_FLOAT64_ROUNDING = 1e-12  # what builds up as a model works out its grid
SHARE_OF_A_STEP = 0.001
"""How far apart two places on a map may be, against the step of their grid, and still be the same."""


def differing(old: Decoded, new: Decoded, *, within_noise: bool = False) -> Mask:
    """Say which values differ. With `within_noise`, times that floats count may be slightly apart and still be equal.

    Times in other units always may, since converting them makes noise of its own.
    """
    is_missing = old.missing | new.missing
    if not is_missing.any():
        return _differing_values(old, new, within_noise)
    differs = np.asarray(old.missing != new.missing)
    differs[~is_missing] = _differing_values(old.select(~is_missing), new.select(~is_missing), within_noise)
    return differs


def differing_numbers(old: Values, new: Values, array: ArrayInfo) -> Mask:
    """Say where two blocks of one array's stored numbers stand for different values, beyond the noise of times."""
    if old.dtype.kind not in "iuf":
        return unequal(old, new)
    decoded = (decode(np.atleast_1d(numbers), array) for numbers in (old, new))
    return differing(*decoded, within_noise=True).reshape(old.shape)


def differ_only_by_rounding(old: Values, new: Values) -> bool:
    """Say whether two blocks of a coordinate's floats are apart only by their last few bits, and far less than a step.

    If either has only values that float32 holds, it may have been one, and it is that type's bits that count.
    """
    with np.errstate(all="ignore"):
        was_narrow = any(np.array_equal(each, each.astype(np.float32), equal_nan=True) for each in (old, new))
        largest = float(np.abs(old[np.isfinite(old)]).max(initial=0))
        tolerance = largest * (2 * float(np.finfo(np.float32).eps) if was_narrow else _FLOAT64_ROUNDING)
        steps = np.abs(np.diff(old.ravel()))
        if len(steps := steps[steps > 0]):
            tolerance = min(tolerance, float(np.median(steps)) * SHARE_OF_A_STEP)
        return bool(np.allclose(old, new, rtol=0, atol=tolerance, equal_nan=True))


def distances(old: Decoded, new: Decoded) -> Values:
    """Return how far apart some numbers are, in the new units. None of them may be missing."""
    return np.asarray(np.abs(increases(old, new)))


def increases(old: Decoded, new: Decoded) -> Values:
    """Return the new numbers less the old ones, in the new units. None of them may be missing."""
    with np.errstate(all="ignore"):
        if _must_recount(old, new):
            assert old.units and new.units
            whole, fraction = recount(old.values, old.units, new.units)
            return np.asarray((new.values - whole) - fraction)
        (old_high, old_low), (new_high, new_low) = _as_two_floats(_in_units_of(old, new)), _as_two_floats(new.values)
        return np.asarray((new_high - old_high) + (new_low - old_low))


def unequal(before: Values, after: Values) -> Mask:
    """Compare plain arrays so that NaN and NaT equal themselves, also in a field of a record."""
    if not before.dtype.names or before.dtype.names != after.dtype.names:
        return np.asarray((before != after) & ((before == before) | (after == after)))
    fields = [unequal(before[name], after[name]) for name in before.dtype.names]
    return np.asarray(np.any([each.any(axis=tuple(range(before.ndim, each.ndim))) for each in fields], axis=0))


def are_numbers(*blocks: Decoded) -> bool:
    return all(block.values.dtype.kind in _NUMBER_KINDS for block in blocks)


def _differing_values(old: Decoded, new: Decoded, within_noise: bool) -> Mask:
    before, after = old.values, new.values
    kinds = {before.dtype.kind, after.dtype.kind}
    if not are_numbers(old, new):
        return unequal(before, after) if "V" in kinds else unequal(before.astype(object), after.astype(object))
    noise = NOISE / new.units.step if new.units and "f" in kinds else 0
    if _must_recount(old, new):
        return np.asarray(distances(old, new) > noise)
    with np.errstate(all="ignore"):
        differs = unequal(_in_units_of(old, new), after)
    if before.dtype != after.dtype and (_is_long(before) or _is_long(after)):
        differs |= distances(old, new) > 0  # NumPy rounds long integers to compare them with floats
    if within_noise and noise and new.units and new.units.epoch is not None:
        differs &= distances(old, new) > noise
    return differs


def _must_recount(old: Decoded, new: Decoded) -> bool:
    """Say whether they are in other units of time. Durations in floats are just scaled, as they may be of any size."""
    if not (old.units and new.units) or old.units == new.units:
        return False
    return new.units.epoch is not None or "f" not in (old.values.dtype.kind, new.values.dtype.kind)


def _in_units_of(old: Decoded, new: Decoded) -> Values:
    if old.units and new.units and old.units.step != new.units.step:
        return old.values * (old.units.step / new.units.step)
    return old.values


def _is_long(values: Values) -> bool:
    """Say whether these are integers so long that floats cannot tell large neighbours apart."""
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _as_two_floats(values: Values) -> tuple[Values, Values | float]:
    """Split numbers into two floats whose sum is exactly the number."""
    if not _is_long(values):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64), 0.0
    low = np.fmod(values, 1 << 12)  # what is left has at most 52 bits
    return (values - low).astype(np.float64), low.astype(np.float64)
