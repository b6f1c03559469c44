"""Lets imported files fill the gaps that another writer leaves, when it brings their trimmed labels back.

`known_files.py` says what it is for a file to be returning. An import of files notes that itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from txstore._api.door import SessionDataset
from txstore._format.keys import ancestors
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.record import groups_recorded_in
from txstore._ingest.request import Request

if TYPE_CHECKING:
    from txstore._api.session import Session


@contextlib.contextmanager
def noting_returns(session: Session, paths: Iterable[str], request: Request) -> Iterator[None]:
    """Note the files that are returning, after a block has carried out a request to write some arrays."""
    imports = set(_imports_near(session, paths, request.along)) if request.allow_gaps else set()
    earlier = {each: KnownFiles(session, *each).labels_now() for each in imports}
    yield
    for each, labels in earlier.items():
        if labels:
            KnownFiles(session, *each).remember_returns(labels)


def _imports_near(session: Session, paths: Iterable[str], along: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the group and the dimensions of each record that lies beside or above some arrays."""
    stored = SessionDataset(session)
    for group in {group for path in paths for group in ancestors(path)}:
        for home in (each for each in stored.arrays_in(group).values() if each.is_coordinate):
            dimensions = tuple(dict.fromkeys([home.name, *along]))
            yield from ((each, dimensions) for each in groups_recorded_in(session, home.path))
