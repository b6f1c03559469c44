"""The iterators that a Repository and a Session return, which show their first rows at a prompt."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from txstore._errors import TxstoreError
from txstore._tables import Table, as_html, as_text

T = TypeVar("T")

_ROWS_SHOWN = 10


class Results(Iterator[T]):
    """A lazy iterator. Showing it reads a few items ahead, and they are still yielded afterwards."""

    def __init__(self, items: Iterator[T], what: str, as_row: Callable[[T], Sequence[str]]) -> None:
        self._items, self._what, self._as_row = items, what, as_row
        self._ahead: deque[T] = deque()
        self._failure: BaseException | None = None

    def __next__(self) -> T:
        if self._ahead:
            return self._ahead.popleft()
        if self._failure is not None:
            raise self._failure
        return next(self._items)

    def close(self) -> None:
        """End it early, as a generator can be."""
        self._items, self._failure = iter(()), None
        self._ahead.clear()

    def __repr__(self) -> str:
        return as_text(f"iterator of {self._what}", [self._first_rows()])

    def _repr_html_(self) -> str:
        return as_html(f"Iterator of {self._what}", [self._first_rows()])

    def _first_rows(self) -> Table:
        self._read_ahead()
        rows = [self._as_row(item) for item in self._ahead][:_ROWS_SHOWN]
        if self._failure is not None:
            return Table("", rows, f"No more can be read: {self._failure}")
        return Table("", rows, "and more" if len(self._ahead) > _ROWS_SHOWN else "" if rows else "none")

    def _read_ahead(self) -> None:
        """Read one item more than is shown. A generator ends at a failure, so that is kept for whoever iterates."""
        try:
            while self._failure is None and len(self._ahead) <= _ROWS_SHOWN:
                self._ahead.append(next(self._items))
        except StopIteration:
            pass
        except BaseException as error:
            is_ordinary = isinstance(error, Exception)
            self._failure = error if is_ordinary else TxstoreError("Listing was interrupted. Make the call again.")
            if not isinstance(error, TxstoreError):
                raise
