"""Creates a repository's log, and opens it.

A place is a repository once it has the *marker*, `txstore.json`, which is written last. So nobody opens a repository
that is only half made.
"""

from __future__ import annotations

import contextlib
import operator
from functools import partial

from txstore._errors import AlreadyExistsError, Message, NotFoundError, TxstoreError, Wording
from txstore._format import envelope, names
from txstore._format.entries import Commit, State, decode_marker, encode_marker
from txstore._format.envelope import Kind
from txstore._format.records import NO_ROOTS, Snapshot, WriteSet
from txstore._log.follower import read_hint
from txstore._log.log import Log, ignores_create_if_absent
from txstore._log.state import committed_ref
from txstore._storage.base import AccessDeniedError, Bytes, Storage

DEFAULT_BRANCH = "main"


def open_log(storage: Storage) -> Log:
    """Open a repository's log by reading its marker and its hint together. No entry is read yet."""
    requests = [partial(storage.read_if_present, names.MARKER), partial(read_hint, storage)]
    marker, hint = storage.map(operator.call, requests)
    if marker is None:
        raise NotFoundError(
            Message(
                f"{storage.url} is not a txstore repository: it has no {names.MARKER}. "
                "Check the location, or create one with `txstore init`",
                Wording(" or Repository.create", ""),
                ". If it is a Zarr store or an Icechunk repository, `txstore import` brings it in.",
            )
        )
    return Log(storage, decode_marker(marker, storage.url_of(names.MARKER)), hint)


def create_log(
    storage: Storage,
    author: str,
    metadata: bytes = b"{}",
    *,
    message: str = "Repository created",
    time_ns: int | None = None,
    snapshot_id: str | None = None,
) -> Log:
    """Create a repository: write its empty first snapshot, then the first entry, and last the marker.

    Raise AlreadyExistsError if there is one, or if another creator wrote the first entry. In that case the marker is
    still written, so a creation that stopped half way is finished by the next.
    """
    log = Log(storage, "")
    log.require_writable()
    exists = AlreadyExistsError(f"There is already a repository at {storage.url}. Open it, or choose another place.")
    if names.MARKER in require_vacant(storage):
        raise exists

    snapshot_id = snapshot_id or storage.runtime.random_bytes(names.TOKEN_BYTES).hex()
    _store_empty_snapshot(storage, snapshot_id)
    log.is_storage_tested = True
    first = Commit(snapshot_id, 0, DEFAULT_BRANCH, None, (), (), 0, "init", message, author, metadata)
    won = log.send(log.prepare(State(), first, time_ns))
    log.history.repository_id = log.history.entry(0).transaction.hex()
    storage.put(names.MARKER, encode_marker(log.history.repository_id))
    if not won:
        winner = committed_ref(log.history.entry(0))
        if winner is None or winner.id != snapshot_id:  # two pushes create the same snapshot
            with contextlib.suppress(AccessDeniedError):
                storage.delete([names.snapshot(snapshot_id, 0)])
        raise exists
    return log


def require_vacant(storage: Storage) -> set[str]:
    """Refuse a place that holds other files and no repository. Return the names that are directly in it."""
    present = set(storage.children())
    if names.MARKER not in present and (foreign := sorted(name for name in present if _is_foreign(name))):
        raise TxstoreError(
            f"Cannot create a repository at {storage.url}, which already holds other files, such as {foreign[0]!r}. "
            "Choose a new or empty folder. To bring in Zarr data, import it from there."
        )
    return present


def _is_foreign(name: str) -> bool:
    """Say whether a name shows that a folder is used for something else. Hidden files do not, except Zarr's."""
    ours = names.without_temporary_suffix(name) in (names.MARKER, names.HINT, *names.AREAS)
    clutter = name == "lost+found" or (name.startswith(".") and not name.startswith(".z"))
    return not (ours or clutter)


def empty_snapshot(snapshot_id: str) -> Snapshot:
    return Snapshot(snapshot_id, NO_ROOTS, envelope.encode(Kind.WRITE_SET, WriteSet()))


def _store_empty_snapshot(storage: Storage, snapshot_id: str) -> None:
    data = envelope.encode(Kind.SNAPSHOT, empty_snapshot(snapshot_id))
    name = names.snapshot(snapshot_id, 0)
    storage.put(name, data)
    require_create_if_absent(storage, name, data)


def require_create_if_absent(storage: Storage, name: str, data: Bytes) -> None:
    """Test the storage by creating again an object that has just been stored, which it must refuse.

    If it does not, delete the object and raise, since commits there could overwrite each other.
    """
    if storage.create(name, data):
        storage.delete([name])
        raise ignores_create_if_absent(storage)
