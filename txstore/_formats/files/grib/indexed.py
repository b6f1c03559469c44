"""Lists the fields of a GRIB file by its *index*, the `.idx` file of wgrib2 that says where each message begins.

The index is trusted only for that. What a message holds is still for ecCodes to say, but it needs only the headers. If
anything shows that the index is not that of the file as it is now, the file is read through like any other.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from txstore._cache import Cache
from txstore._formats.files.grib.inventory import Field, Inventory, Wanted
from txstore._formats.files.grib.parser import Lister
from txstore._formats.files.kinds import OpenFile
from txstore._model.grib_messages import MESSAGE_END, MESSAGE_START, message_length, without_values
from txstore._model.limits import MiB
from txstore._storage.input_files import File

_HEADER_BYTES = 512
_LINE = re.compile(r"\d+(?:\.\d+)?:(?P<offset>\d+):d=(?P<date>\d+):(?P<name>[^:]*:[^:]*):(?P<time>.*)")
_TIMES = re.compile(r"(\d+)(?:-(\d+))?")

_is_wanted: Cache[bool] = Cache(4 * MiB)
"""For each import, what the messages that an index describes in the same words have turned out to be."""


@dataclass
class _Message:
    offset: int
    date: str
    descriptions: list[str] = field(default_factory=list)
    """What the index says of each of its fields, less its lead. A name may depend on the length of a period."""
    length: int = 0


def parse(opened: OpenFile, index: File, wanted: Wanted) -> Inventory | None:
    """Return the fields that may be wanted, and perhaps others. Return None if the index does not fit the file."""
    state = opened.state
    if (messages := _messages(index, state.size)) is None:
        return None
    is_current = (index.modified_ns or 0) >= (state.modified_ns or 0)
    keys = {each.offset: (wanted.token, *each.descriptions) for each in messages}
    # The last one shows whether the file is whole.
    messages = [
        each
        for each in messages
        if not is_current or each is messages[-1] or _is_wanted.peek(keys[each.offset]) is not False
    ]
    starts = opened.read_each([(each.offset, min(each.length, _HEADER_BYTES)) for each in messages])
    lister, fields = Lister(lambda *span: opened.read_each([span])[0]), list[Field]()
    for message, start in zip(messages, starts, strict=True):
        own = _fields_of(opened, lister, message, start)
        if not own or not all(_is_of_date(each, message.date) for each in own):
            return None
        key, is_wanted = keys[message.offset], any(wanted.may_include(each.product) for each in own)
        # The same words may stand for products that ecCodes tells apart. Then all of them are looked at.
        _is_wanted.put(key, is_wanted or bool(_is_wanted.peek(key)), sum(map(len, key)))
        fields += own
    return lister.inventory(fields)


def _messages(index: File, size: int) -> list[_Message] | None:
    messages: list[_Message] = []
    for line in index.read(0, index.size).decode(errors="replace").split("\n"):
        if not line.strip():
            continue
        if (match := _LINE.match(line)) is None:
            return None
        if not messages or messages[-1].offset != int(match["offset"]):
            messages.append(_Message(int(match["offset"]), match["date"]))
        messages[-1].descriptions.append(match["name"] + _TIMES.sub(_length, match["time"]))
    for message, end in zip(messages, [*(each.offset for each in messages[1:]), size], strict=False):
        message.length = end - message.offset
    is_whole = messages and messages[0].offset == 0 and all(each.length > len(MESSAGE_END) for each in messages)
    return messages if is_whole else None


def _length(times: re.Match[str]) -> str:
    return str(int(times[2]) - int(times[1])) if times[2] else ""


def _fields_of(opened: OpenFile, lister: Lister, message: _Message, start: bytes) -> Sequence[Field]:
    """Describe a message, given its first bytes. Return nothing if it does not lie where the index says."""

    def read(at: int, length: int) -> bytes:
        length = max(min(length, message.length - at), 0)
        is_at_hand = at + length <= len(start) or not length
        return start[at : at + length] if is_at_hand else opened.read_each([(message.offset + at, length)])[0]

    if (
        not MESSAGE_START.match(start)
        or message_length(lambda at, length: read(at, length).ljust(length, b"\0")) != message.length
    ):
        return []
    if (headers := without_values(read, message.length)) is None:
        return lister.fields_of(message.offset, read(0, message.length))
    return [each._replace(length=message.length) for each in lister.fields_of(message.offset, headers)]


def _is_of_date(own: Field, date: str) -> bool:
    """Say whether a field's run starts when the index says. wgrib2 writes four digits for the year, and wgrib two."""
    return date in re.sub(r"\D", "", str(np.datetime64(own.reference_time, "s")))
