"""Words the failures of one array or dimension, and says where they are by label."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from types import TracebackType

import numpy as np

from txstore._dataset.versions import Version, is_unavailable
from txstore._display import span_text
from txstore._errors import CheckFailure, Message, TxstoreError
from txstore._format.rows import Ints

LISTED = 20
"""How many places are listed for one check of one array. The rest are summed up in one failure more."""


@contextlib.contextmanager
def unless_unreadable() -> Iterator[None]:
    """Wrap a read that a check can do without. If the data cannot be read, the block just ends."""
    try:
        yield
    except TxstoreError as error:
        if not is_unavailable(error):
            raise


class Failures:
    """Adds the failures at one path to a list. As a block, it turns a read that fails into a failure too."""

    def __init__(self, path: str, found: list[CheckFailure]) -> None:
        self.path, self._found = path, found

    def __enter__(self) -> Failures:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if error is None or not is_unavailable(error):
            return False
        self.add("readable", Message("it cannot be checked. ", error))
        return True

    def add(self, check: str, what: str, place: str = "") -> None:
        """Note a failure. `what` is a clause, and `place` says where it applies, if not to the whole."""
        subject = (self.path or "/") + (f" at {place}" if place else "")
        self._found.append(CheckFailure(self.path, check, Message(f"{subject}: ", what)))

    def add_at_steps(self, check: str, array: Version, steps: Ints, say: Callable[[slice], str]) -> None:
        """Note a failure for each run of neighbours among some ascending steps. `say` is given its slice of them."""
        self._add_at_spans(check, array, steps, steps + 1, say)

    def add_at_bands(self, check: str, array: Version, bands: Ints, what: str) -> None:
        """Note one failure for each run of neighbours among some ascending bands."""
        grid = array.info.grid
        self._add_at_spans(check, array, grid.starts(0, bands), grid.stops(0, bands), lambda _: what)

    def _add_at_spans(self, check: str, array: Version, starts: Ints, stops: Ints, say: Callable[[slice], str]) -> None:
        if not len(starts):
            return
        later_runs = np.flatnonzero(starts[1:] != stops[:-1])[:LISTED] + 1
        for first, stop in itertools.pairwise([0, *later_runs.tolist(), len(starts)]):
            span = range(int(starts[first]), int(stops[stop - 1]))
            place, count = place_of(array, 0, span), int((stops[first:stop] - starts[first:stop]).sum())
            self.add(
                check, say(slice(first, stop)), place if count == len(span) else f"{count:,} more steps in {place}"
            )


def place_of(array: Version, axis: int, span: range) -> str:
    """Write where some consecutive positions are: by their labels, or failing that by their indexes."""
    ends = None
    if array.coordinate(axis):
        with unless_unreadable():
            ends = array.labels(axis, np.unique([span[0], span[-1]]))
    return span_text(array.dimension(axis), span, ends)
