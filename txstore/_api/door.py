"""A session as keys and bytes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from zarr.core.buffer import default_buffer_prototype

from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, join
from txstore._model.metadata import Documents

if TYPE_CHECKING:
    from txstore._api.session import Session

KNOWN_FILES = ".imported"
"""The folder, below a coordinate, in which `import_files` notes what it has imported."""
EXPORT_RECORD = ".exported"
"""The file in which an export that is kept up to date notes what it has written."""
CHECKOUT_RECORD = ".checkout"


def is_bookkeeping(key: str) -> bool:
    """Whether a key means something only where it is, and so is neither imported, exported nor served."""
    folder, _, name = key.rpartition("/")
    return name in (EXPORT_RECORD, CHECKOUT_RECORD) or folder.rpartition("/")[2] == KNOWN_FILES


def session_of(store: Any) -> Session:
    from txstore._api.store import Store

    if not isinstance(store, Store):
        raise TxstoreError(f"Expected the store of a txstore session (session.store), not {type(store).__name__}.")
    return store.session


def get_key(session: Session, key: str) -> bytes | None:
    value = session._own_store.get_sync(key, prototype=default_buffer_prototype())
    return None if value is None else value.to_bytes()


def get_keys(session: Session, keys: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
    """Many keys in order, with few requests and bounded memory."""
    keys, ahead = itertools.tee(keys)
    for key, data in zip(keys, session._reader.read_keys(ahead), strict=True):
        yield key, None if data is None else bytes(data)


def get_documents(session: Session, path: str) -> dict[str, bytes]:
    found = {name: get_key(session, join(path, name)) for name in sorted(DOCUMENT_NAMES)}
    return {name: data for name, data in found.items() if data is not None}


def set_key(session: Session, key: str, data: bytes) -> None:
    session._own_store.set_sync(key, default_buffer_prototype().buffer.from_bytes(data))


def set_documents(session: Session, path: str, documents: Documents) -> None:
    for name, data in documents.items():
        set_key(session, join(path, name), data)


def all_or_nothing(session: Session) -> AbstractContextManager[None]:
    """As `Session.atomic`, for work that opens arrays of its own. The caller's stay good if it fails."""
    session._reader.explained(session._writer.gathered)
    return session._writer.atomic("txstore's")


def taking_turns(session: Session) -> AbstractContextManager[object]:
    """Keeps other threads' blocks out from when work first looks at a session until it has written."""
    return session._writer.turn()
