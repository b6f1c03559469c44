"""The state of a screen, which is all in its URL's query: reading it, and making links."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from typing import Generic, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request

from txstore._serve.failures import PageError

T = TypeVar("T")

_WHOLE = re.compile(r"[0-9]{1,19}")
_RANGE = re.compile(r"([0-9]{0,19}) *: *([0-9]{0,19})")
_MOST_PAGES = 10**9


def link(screen: str, /, **values: object) -> str:
    """Return a relative URL. Empty values are left out, and a list repeats its name."""
    given = {name: value for name, value in values.items() if value not in (None, "", [])}
    return f"{screen}?{urlencode(given, doseq=True, safe='/:', errors='replace')}" if given else screen


@dataclass(frozen=True)
class Paged(Generic[T]):
    items: list[T]
    number: int
    previous: str | None
    next: str | None


class Query:
    """The query of a request. An empty value counts as not given, as that is what a form sends for a blank field."""

    def __init__(self, request: Request, screen: str, values: Mapping[str, list[str]] | None = None) -> None:
        self.request, self.screen = request, screen
        sent = request.query_params
        self.values = {name: sent.getlist(name) for name in sent} if values is None else values

    @property
    def rev(self) -> str:
        return self.text("rev") or "main"

    @property
    def path(self) -> str:
        return "".join(self.texts("path")[-1:]).strip("/")

    def text(self, name: str) -> str:
        return "".join(self.texts(name)[-1:]).strip()

    def texts(self, name: str) -> list[str]:
        return self.values.get(name, [])

    def has_any(self, names: re.Pattern[str]) -> bool:
        return any(names.fullmatch(name) and self.text(name) for name in self.values)

    def day(self, name: str) -> date | None:
        try:
            return date.fromisoformat(text) if (text := self.text(name)) else None
        except ValueError:
            raise _bad(name, "a date such as 2025-03-08") from None

    def whole(self, name: str, allowed: range, default: int) -> int:
        if not (text := self.text(name)):
            return default
        if not (_WHOLE.fullmatch(text) and int(text) in allowed):
            raise _bad(name, f"a whole number from {allowed.start:,} to {allowed.stop - 1:,}")
        return int(text)

    def number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise _bad(name, "a number")
        return number

    def part(self, name: str, length: int) -> range:
        """Return the range of positions that a value names as `start:stop`, or all of them if it is not given."""
        match = _RANGE.fullmatch(self.text(name) or ":")
        part = range(int(match[1] or 0), min(int(match[2] or length), length)) if match else None
        if not part:
            raise _bad(name, f"a range of positions within 0:{length}")
        return part

    def with_values(self, /, **values: object) -> Query:
        """Return the query with some values replaced, or with None removed."""
        kept = {name: texts for name, texts in self.values.items() if name not in values}
        given = {name: [str(value)] for name, value in values.items() if value is not None}
        return Query(self.request, self.screen, kept | given)

    def without(self, names: re.Pattern[str]) -> Query:
        return self.with_values(**dict.fromkeys(filter(names.fullmatch, self.values)))

    def changed(self, /, **values: object) -> str:
        """Return a link to this screen, with some values replaced."""
        return link(self.screen, **{name: [*filter(None, texts)] for name, texts in self.values.items()} | values)

    def paged(self, items: Iterable[T], size: int) -> Paged[T]:
        """Return the page of some items that the query asks for. No more of them are taken than that needs."""
        number = self.whole("page", range(1, _MOST_PAGES + 1), 1)
        found = list(itertools.islice(items, (number - 1) * size, number * size + 1))
        if number > 1 and not found:
            raise PageError(f"There is no page {number:,}.", HTTPStatus.NOT_FOUND)
        previous = self.changed(page=number - 1) if number > 1 else None
        return Paged(found[:size], number, previous, self.changed(page=number + 1) if len(found) > size else None)


def _bad(name: str, expected: str) -> PageError:
    return PageError(f"In the address, “{name}” must be {expected}.", HTTPStatus.BAD_REQUEST)
