"""A *rolling window* keeps the labels of a dimension that are at most some age older than its newest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from txstore._api.door import SessionDataset
from txstore._format.rows import Ints
from txstore._ingest.step_ranges import StepRange, step_ranges
from txstore._ingest.trim import trim_series
from txstore._model.labels import Numbers
from txstore._model.moments import EARLIEST, as_label, moments

if TYPE_CHECKING:
    from txstore._api.session import Session


class Window:
    """It moves forward as it is shown labels. `age` is in microseconds."""

    def __init__(self, session: Session, age: int) -> None:
        self._session, self.age, self._newest = session, age, EARLIEST
        self._coordinates: set[str] = set()

    @property
    def start(self) -> int:
        """The moment of the oldest label that it would keep."""
        return max(self._newest - self.age, EARLIEST)

    def see(self, labels: Numbers) -> Ints:
        """Take note of some labels, and return their moments."""
        own = moments(*labels)
        self._newest = int(own.max(initial=self._newest))
        return own

    def cover(self, paths: Iterable[str]) -> None:
        """Have it apply to some coordinates, and take note of the labels that they have."""
        stored = SessionDataset(self._session)
        for path in set(paths) - self._coordinates:
            self._coordinates.add(path)
            if (coordinate := stored.member(path)) and coordinate.is_coordinate:
                self.see((coordinate, stored.open(coordinate).read()))

    def trim(self) -> tuple[StepRange, ...]:
        """Drop the steps that have fallen out of it, and return them."""
        stored = SessionDataset(self._session)
        coordinates = [*filter(None, map(stored.member, sorted(self._coordinates, reverse=True)))]
        ends = [
            end for each in coordinates for end in trim_series(self._session, each, as_label(each, self.start), None)
        ]
        return step_ranges(coordinates[0].name, ends) if coordinates else ()
