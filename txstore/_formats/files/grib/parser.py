"""Goes through the messages of a GRIB file, and lists their fields."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

import eccodes
import numpy as np

from txstore._arrays.grib_values import Handle, opening
from txstore._errors import Message, Option
from txstore._formats.files.grib.geometries import geometry_of
from txstore._formats.files.grib.inventory import Field, Inventory
from txstore._formats.files.grib.products import Products, level_of, parameter_code, times_of
from txstore._model.grib_messages import MESSAGE_END, MESSAGE_START, field_lengths, message_length
from txstore._model.limits import MiB
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 8 * MiB
_SEARCHED_BYTES = 4096
_START_BYTES = 8
_PADDING = b"\0\r\n \x03"
_LONGEST_BULLETIN_HEADER = 512
_KEYS_OF_PACKED_DATA = ("bitsPerValue", "bitmapPresent", "numberOfDataPoints", "numberOfValues")
_NOTE = Message(
    "Readers of referenced GRIB messages need txstore with its extra 'grib'. With ",
    Option("copy", "all"),
    ", any Zarr reader will do.",
)

_products = Products()


@contextlib.contextmanager
def parse(file: File) -> Iterator[Inventory]:
    lister, fields = Lister(file.read), []
    with file.open(_REMOTE_READ_BYTES) as stream:
        for offset, message in _Messages(stream, file.size, lister.notes):
            fields += lister.fields_of(offset, message)
    yield lister.inventory(fields)


class Lister:
    """Describes the messages of one file. `read` takes an offset in that, and a number of bytes."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self.notes: list[str] = [_NOTE]
        self._read = read
        self._left_out: dict[str, None] = {}
        self._problems: dict[tuple[object, ...], str | None] = {}
        self._members_are_declared = False

    def fields_of(self, offset: int, message: bytes) -> list[Field]:
        try:
            return [field for length in field_lengths(message) for field in self._field(offset, message[:length])]
        except ValueError as error:
            raise ValueError(f"it is damaged in the message at byte {offset:,}: {error}") from None

    def inventory(self, fields: list[Field]) -> Inventory:
        if not fields:
            raise ValueError(f"ecCodes cannot describe {next(iter(self._left_out), 'any message in it')}")
        self.notes += [f"A GRIB field is left out: ecCodes cannot describe {what}." for what in self._left_out]
        return Inventory(fields=list(self._told_apart(self._without_a_lone_member(fields))), notes=self.notes)

    def _field(self, offset: int, data: bytes) -> list[Field]:
        """Describe a field. Return nothing for one that ecCodes can open and not place."""
        with opening(data) as handle:
            try:
                product, labels = _products.describe(handle)
                geometry, times = geometry_of(handle), times_of(handle, product.step_type)
            except ValueError as error:
                self._left_out[f"parameter {parameter_code(handle)} ({error})"] = None
                return []
            self._members_are_declared |= handle.get("edition") == 2 or bool(handle.get("totalNumber"))
            level, problem = level_of(handle, product.level_type), self._why_not_decoded(handle)
        return [Field(product, geometry, *times, level, labels, offset, len(data), problem=problem)]

    def _why_not_decoded(self, handle: Handle) -> str | None:
        """One trial of each kind of packed data finds out now what readers could not decode, or would crash on."""
        packing = handle.get("packingType", str) or "unknown"
        if packing.startswith(("spectral", "bifourier")):
            return "is spectral, so it has no values at points. Turn it into a grid with `cdo sp2gp`"
        has_room_for_groups = (handle.get("numberOfGroupsOfDataValues") or 0) <= (handle.get("numberOfValues") or 0)
        kind = (packing, has_room_for_groups, *map(handle.get, _KEYS_OF_PACKED_DATA))
        if kind not in self._problems:
            try:
                if len(handle.values()) != handle.get("numberOfDataPoints"):
                    raise ValueError("it has more or fewer values than points")
                self._problems[kind] = None
            except (ValueError, eccodes.CodesInternalError) as error:
                self._problems[kind] = f"cannot be decoded from its packing {packing} ({error})"
        return self._problems[kind]

    def _without_a_lone_member(self, fields: list[Field]) -> list[Field]:
        """Take away the member that ECMWF's GRIB1 gives even to a single forecast, where it is always 0."""
        members = {field.labels[0] for field in fields if field.product.dimensions[:1] == ("number",)}
        if self._members_are_declared or members != {0}:
            return fields
        return [
            field._replace(product=replace(product, dimensions=product.dimensions[1:]), labels=field.labels[1:])
            if (product := field.product).dimensions[:1] == ("number",)
            else field
            for field in fields
        ]

    def _told_apart(self, fields: list[Field]) -> Iterator[Field]:
        """Yield a field that comes twice only once. Those that differ only in their values are numbered."""
        alike: dict[Field, list[Field]] = {}
        for field in fields:
            earlier = alike.setdefault(field._replace(offset=0, length=0, problem=None), [])
            if not any(self._have_same_values(field, other) for other in earlier):
                yield field._replace(repeat=len(earlier))
                earlier.append(field)

    def _have_same_values(self, one: Field, other: Field) -> bool:
        first, second = (self._read(field.offset, field.length) for field in (one, other))
        if first == second or one.problem or other.problem:
            return first == second
        with opening(first) as left, opening(second) as right:
            return bool(np.array_equal(left.values(), right.values(), equal_nan=True))


class _Messages:
    def __init__(self, stream: IO[bytes], size: int, notes: list[str]) -> None:
        self._stream, self._size, self._notes = stream, size, notes

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yield each message after its offset. What lies between them, such as a bulletin's header, is passed over."""
        stream, size, offset = self._stream, self._size, self._next_message(0)

        def read(start: int, length: int) -> bytes:
            stream.seek(offset + start)
            return stream.read(length).ljust(length, b"\0")

        while offset < size:
            length = message_length(read)
            if length > size - offset or not (message := read(0, length)).endswith(MESSAGE_END):
                raise ValueError(
                    f"it is truncated or damaged: the message at byte {offset:,} does not end where it says"
                )
            yield offset, message
            offset = self._next_message(offset + length)

    def _next_message(self, start: int) -> int:
        """Return the offset of the next message, or the file's size. Refuse the remains of one on the way there."""
        stream, at, passed, last = self._stream, start, 0, b""
        while True:
            stream.seek(at)
            window = stream.read(_SEARCHED_BYTES + _START_BYTES - 1)
            found = MESSAGE_START.search(window)
            gap = window[: found.start() if found else _SEARCHED_BYTES]
            at, passed = at + len(gap), passed + len(gap.strip(_PADDING))
            last = (last + gap.rstrip(_PADDING))[-_START_BYTES:]
            if found or not gap:
                break
        # A download of single messages may take one byte of the next, and an overwritten file may keep its tail.
        is_cut_start = b"GRIB" in last or last in (b"GR", b"GRI")
        if is_cut_start or (found and last.endswith(MESSAGE_END)):
            raise ValueError(f"it is truncated or damaged: there is no whole GRIB message at byte {start:,}")
        if passed > _LONGEST_BULLETIN_HEADER or last == b"G" or last.endswith(MESSAGE_END):
            self._notes.append("A GRIB file also holds something else than whole messages, which is left out.")
        return at
