"""Where an import goes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from txstore._api.door import (
    SessionDataset,
    relabelled_between,
    scratch_copy,
    session_of,
)
from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._ingest.fit import has_same_values, why_not_fit
from txstore._model.metadata import Metadata
from txstore._model.part import Variable
from txstore._model.roles import described_by, roles_of
from txstore._model.untrusted import require_plain_path

if TYPE_CHECKING:
    from txstore._api.session import Session


class Destination:
    """A group of a writable session, and whether what it already has may be overwritten."""

    def __init__(self, store: Any, group: str, *, overwrite: bool) -> None:
        self.session = session_of(store)
        if store.read_only:
            raise TxstoreError("Cannot import into a read-only store. Use a writable session or a transaction.")
        self.group = (group or "").strip("/")
        if self.group:
            require_plain_path(self.group)
        self.overwrite = overwrite
        self.notes: list[str] = []
        """For the report."""

    def in_session(self, session: Session) -> Destination:
        """Return the same group of another session, with the same notes."""
        other = copy.copy(self)
        other.session = session
        return other

    def path(self, input_path: str) -> str:
        return join(self.group, input_path)

    def existing(self, path: str) -> Metadata:
        return SessionDataset(self.session).node(path)

    def before_overwriting(self) -> Session | None:
        """Return a copy of the session for `require_labels_kept`, if one is needed."""
        return scratch_copy(self.session) if self.overwrite else None

    def require_labels_kept(self, before: Session | None, replaced: Collection[str]) -> None:
        """Refuse an import that has overwritten a coordinate, and so changed the labels of an array that stays."""
        if before is None:
            return
        arrays = [node.path for node in self.session.nodes(self.group) if node.kind == "array"]
        staying = [path for path in arrays if path not in replaced]
        for path in [*relabelled_between(before, self.session, staying), *_redescribed(before, self.session, staying)]:
            raise TxstoreError(
                f"The import replaces the coordinates of {path!r} but not that array, and they differ or cannot be "
                "read to compare. Import that array too, delete it first, or import into another group."
            )


def _redescribed(before: Session, after: Session, paths: Collection[str]) -> Iterator[str]:
    """Yield those of some arrays for which a grid mapping, or a coordinate that is no index, has other values now."""
    old, new = SessionDataset(before), SessionDataset(after)
    for group in sorted({path.rpartition("/")[0] for path in paths}):
        arrays = old.arrays_in(group)
        roles = roles_of(arrays, ())
        for was in (each for each in arrays.values() if roles[each.path] != "data" and not each.is_coordinate):
            described = [
                each.path for each in described_by(was, arrays) if each.path in paths and roles[each.path] == "data"
            ]
            if not described or was.path in paths or (now := new.member(was.path)) is None:
                continue
            if why_not_fit(now, was, ()) or not has_same_values(
                Variable(now, new.open(now).read()), was, old.open(was).read
            ):
                yield described[0]
