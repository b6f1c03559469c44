"""Shows how an attribute changed. Of one that is too long for a line, it shows only the parts that differ."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

_LONGEST_VALUE = 70
_CONTEXT = 20
_LONGEST_LIST = 10_000


def changed_parts(name: str, old: Any, new: Any) -> Iterator[str]:
    """Yield a line for each part that differs, with its name, old value and new value. None is an absent value."""
    before, after = _spelled(old), _spelled(new)
    if before == after:
        return
    is_long = max(len(before), len(after)) > _LONGEST_VALUE
    if is_long and isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changed_parts(f"{name}.{key}", old.get(key), new.get(key))
    elif is_long and isinstance(old, list) and isinstance(new, list) and len(old) + len(new) <= _LONGEST_LIST:
        yield from _changed_items(name, old, new)
    else:
        differing = (at for at, (one, other) in enumerate(zip_longest(before, after)) if one != other)
        start = max(next(differing) - _CONTEXT, 0) if is_long else 0
        yield f"{name}: {_brief(before, start)} -> {_brief(after, start)}"


def _changed_items(name: str, old: list[Any], new: list[Any]) -> Iterator[str]:
    """Yield the lines for a list, whose items are matched up first, so that one which was inserted shifts no other."""
    matcher = difflib.SequenceMatcher(None, [*map(_spelled, old)], [*map(_spelled, new)])
    for _, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        for step in range(max(old_stop - old_start, new_stop - new_start)):
            is_in_old, is_in_new = old_start + step < old_stop, new_start + step < new_stop
            before, after = old[old_start + step] if is_in_old else None, new[new_start + step] if is_in_new else None
            yield from changed_parts(f"{name}[{(new_start if is_in_new else old_start) + step}]", before, after)


def _spelled(value: Any) -> str:
    return "(none)" if value is None else json.dumps(value, ensure_ascii=False)


def _brief(text: str, start: int) -> str:
    shown = f"...{text[start:]}" if start else text
    return shown if len(shown) <= _LONGEST_VALUE else f"{shown[: _LONGEST_VALUE - 3]}..."
