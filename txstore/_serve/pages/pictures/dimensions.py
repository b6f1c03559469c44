"""An array's dimensions: the labels along them, and finding the one that a visitor has typed."""

from __future__ import annotations

from http import HTTPStatus

import numpy as np

from txstore._display import from_to
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model import cf
from txstore._model.differences import increases
from txstore._model.given_labels import given_label
from txstore._model.labels import Labels, comparable, decode_labels
from txstore._model.values import TEXT_KINDS, Decoded, Values
from txstore._serve.failures import PageError, explained
from txstore._serve.pages import wording
from txstore._serve.pages.pictures.bounded_array import BoundedArray

_MOST_LABELS_SEARCHED = 5_000_000
_COLOUR_NAMES = {
    "band",
    "bands",
    "c",
    "channel",
    "channels",
    "color",
    "colour",
    "rgb",
    "rgba",
    "s",
    "sample",
    "samples",
}


class Dimension:
    """One axis of an array. With `by_auxiliary`, one that has no coordinate takes the labels of an auxiliary one."""

    def __init__(self, array: BoundedArray, axis: int, *, by_auxiliary: bool) -> None:
        self.axis, self.length, self.name = axis, array.info.shape[axis], array.axis_name(axis)
        own = array.array.labels_along(axis)
        self.coordinate = BoundedArray(own) if own else _auxiliary(array, axis) if by_auxiliary else None
        self.trouble = ""
        """Why positions stand in for labels, if they do."""

        attributes = own.info.attributes if own else {}
        self.compass = cf.compass_axis(self.name, attributes)
        self.horizontal = self.compass or cf.horizontal_axis(self.name, attributes)
        self.upwards = cf.upwards(attributes)
        is_named = self.name != f"dim_{axis}"
        shape = array.info.shape
        follows_an_image = axis == len(shape) - 1 and all(length > self.length for length in shape[-3:-1])
        is_like_colours = self.name.lower() in _COLOUR_NAMES if is_named else follows_an_image
        self.may_be_colours = is_like_colours and self.length in (3, 4) and len(shape) > 2

    @property
    def holds_dates(self) -> bool:
        return self.coordinate is not None and self.coordinate.info.holds_dates

    @property
    def holds_text(self) -> bool:
        return self.coordinate is not None and self.coordinate.info.dtype.kind in TEXT_KINDS

    @property
    def units(self) -> str:
        """The units of its labels, unless those are times, which show their own."""
        if self.coordinate is None or self.trouble or self.coordinate.info.holds_durations:
            return ""
        return self.coordinate.units

    @property
    def title(self) -> str:
        return f"{self.name} ({self.units})" if self.units else self.name

    def labels(self, positions: Ints) -> Values:
        """Return the labels at some positions. If they cannot be read, return the positions, and note why."""
        if self.coordinate and not self.trouble and len(positions):
            try:
                return decode_labels(self.coordinate.info, self.coordinate.stored([positions]))
            except Exception as error:
                self.trouble = explained(error, self.coordinate.info.path).words
        return positions

    def texts(self, positions: Ints) -> list[str]:
        return [*map(wording.label, self.labels(positions))]

    def text(self, position: int) -> str:
        return self.texts(np.array([position]))[0]

    def place(self, first: int, last: int | None = None) -> str:
        """Write where a position is, or a range of them, as in "level 500 hPa"."""
        ends = from_to(self.texts(np.array([first, first if last is None else last])))
        return f"{self.name} {ends} {'' if self.compass else self.units}".strip()

    def find(self, typed: str) -> tuple[int, bool]:
        """Return the position of the label that is nearest to some text, and whether it is the one that was meant."""
        if self.coordinate is None or self.trouble:
            if typed.isascii() and typed.isdecimal() and len(typed) < 20 and int(typed) < self.length:
                return int(typed), True
            raise _refusal(f"{self.name} has no coordinate, so it must be a position from 0 to {self.length - 1:,}.")
        labels, wanted = self._beside_all_labels(self.coordinate, typed)
        if (position := int(labels.find(wanted)[0])) >= 0:
            return position, True
        if labels.is_text:
            having = (at for at, text in enumerate(labels.keys.tolist()) if typed.casefold() in text.casefold())
            if (containing := next(having, None)) is None:
                raise _refusal(f"No step of {self.name} has “{typed}” in it.")
            return containing, False
        return self._nearest(labels, wanted, typed)

    def _beside_all_labels(self, coordinate: BoundedArray, typed: str) -> list[Labels]:
        if self.length > _MOST_LABELS_SEARCHED:
            raise _refusal(f"{self.name} has over {_MOST_LABELS_SEARCHED:,} steps, too many to search. Use its slider.")
        stored = coordinate.info, coordinate.stored([np.arange(self.length)])
        try:
            return comparable([stored, given_label(coordinate.info, typed)], rounded=not coordinate.info.is_packed)
        except (TxstoreError, OverflowError):
            raise _refusal(f"“{typed}” is not a value of {self.name}. Write it like {self.text(0)}.") from None

    def _nearest(self, labels: Labels, wanted: Labels, typed: str) -> tuple[int, bool]:
        with np.errstate(all="ignore"):
            offsets = increases(*(Decoded(each.keys, each.missing, None) for each in (wanted, labels)))
            if self.compass == "X" and (self.units.startswith("degree") or "lon" in self.name.lower()):
                offsets = (offsets + 180) % 360 - 180
        is_usable = np.isfinite(offsets) & ~labels.missing
        if wanted.missing[0] or not is_usable.any():
            raise _refusal(f"No step of {self.name} is near “{typed}”.")
        # A day stands for any time on it, so one at noon is not passed over for the evening before.
        following = int(np.where(is_usable & (offsets >= 0), offsets, np.inf).argmin())
        if self.holds_dates and ":" not in typed and self.text(following).startswith((typed, wanted.show(0))):
            return following, True
        nearest = int(np.where(is_usable, np.abs(offsets), np.inf).argmin())
        return nearest, offsets[nearest] == 0 or self.text(nearest) == typed


def dimensions_of(array: BoundedArray, *, by_auxiliary: bool = True) -> list[Dimension]:
    return [Dimension(array, axis, by_auxiliary=by_auxiliary) for axis in range(len(array.info.shape))]


def _auxiliary(array: BoundedArray, axis: int) -> BoundedArray | None:
    """Return an auxiliary coordinate that names the steps of an axis, as with dates or the names of stations."""
    along = (each for each in array.auxiliaries if each.info.dimensions == (array.info.dimensions[axis],))
    return next((each for each in along if each.info.holds_dates or each.info.dtype.kind in TEXT_KINDS), None)


def _refusal(words: str) -> PageError:
    return PageError(words, HTTPStatus.BAD_REQUEST)
