"""What the adapters may ask of the engine, beyond the public interface.

The adapters are the command line, the server, the xarray engine, the formats, `_ingest` and `_export`. They use the
public calls of Repository, Session and Store wherever those will do, and come here for the rest. They reach no private
attribute of the three, and import nothing else of the engine, so it can be rearranged behind this module.
What concerns sources is in `source_access.py`.

| Section | Gives |
|---|---|
| Keys | a session as keys and bytes |
| Blocks | all or nothing, taking turns, and a scratch copy |
| Items | values that are found first, and fetched later if at all |
| Labels | a session as a Dataset, and which arrays' labels have changed |
| Checks | which branches are protected, what their checks may read, and whether a session would pass |
| History | all branches and tags at once, and writing a history that was made elsewhere |

Importing it does not import zarr, which is slow, and which the commands that show history do without.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash

from txstore._api.session import Session
from txstore._api.versions import ancestry_of
from txstore._commit.checks.guard import Guard, NamedFiles
from txstore._commit.commit import default_author
from txstore._commit.labels import relabelled_arrays
from txstore._commit.replay import Replay as Replay
from txstore._commit.replay import Replayer as Replayer
from txstore._dataset.dataset import Dataset
from txstore._dataset.tree_dataset import Nodes
from txstore._draft.resaves import keep_known_files
from txstore._errors import CorruptionError, TxstoreError
from txstore._format.envelope import checksum
from txstore._format.keys import DOCUMENT_NAMES, Coords, Layout, ancestors, join, split_document
from txstore._format.records import Inline, Native, Source, Value, Virtual
from txstore._log.hidden_branches import visible_branches
from txstore._log.protection import protected_branches
from txstore._session.fence import ensure_marked
from txstore._session.readable import all_chunks
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.urls import Url
from txstore._tree.values import EVERYTHING

if TYPE_CHECKING:
    from txstore._api.info import SnapshotInfo
    from txstore._api.repository import Repository
    from txstore._api.store import Store
    from txstore._arrays.source import ChunkTarget
    from txstore._format.documents import Documents
    from txstore._session.reader import Reader
    from txstore._storage.base import Bytes, Storage

T = TypeVar("T")
R = TypeVar("R")

# Keys


def session_of(store: Any) -> Session:
    """Return the session of a store that a user has passed, and refuse anything but one of our stores."""
    from txstore._api.store import Store

    if not isinstance(store, Store):
        raise TxstoreError(f"Expected the store of a txstore session (session.store), not {type(store).__name__}.")
    return store.session


def own_store(session: Session) -> Store:
    """Return a store for txstore's own work, for when that needs zarr or xarray.

    What is opened and written through it does not count as the program's. Use it for one piece of work and drop it,
    because nothing stops its arrays when they go out of date.
    """
    from txstore._api.store import Store

    ensure_marked()
    store = Store(session)
    store._handles = Handles(are_ours=True)
    return store


def get_key(session: Session, key: str) -> bytes | None:
    """Return a key's bytes, or None if it is absent."""
    item = find_item(session, key)
    return None if item is None else bytes(item.read())


def get_keys(session: Session, keys: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
    """Yield each of some distinct keys with its bytes, in order, using few requests and bounded memory."""
    keys, ahead = itertools.tee(keys)
    for key, data in zip(keys, session._reader.read_keys(ahead), strict=True):
        yield key, None if data is None else bytes(data)


def get_documents(session: Session, path: str) -> dict[str, bytes]:
    """Return a node's metadata documents by name. There are none if no node is at the path."""
    found = {name: get_key(session, join(path, name)) for name in sorted(DOCUMENT_NAMES)}
    return {name: data for name, data in found.items() if data is not None}


def list_folder(session: Session, folder: str) -> list[str]:
    """Return the names of the keys and folders directly in a folder, sorted."""
    return session._reader.children(folder)


def set_key(session: Session, key: str, data: bytes) -> None:
    """Give a key some bytes. The write counts as txstore's and not as the program's."""
    store = own_store(session)
    store._check_writable()
    store._set(key, data)


def recall_known_files(session: Session) -> None:
    """Give a dataset that the session has saved anew its record of imported files back, as the commit would."""
    session._reader.explained(session._writer.edit, keep_known_files)


def set_documents(session: Session, path: str, documents: Documents) -> None:
    """Store a node's metadata documents, which are given by name."""
    for name, data in documents.items():
        set_key(session, join(path, name), data)


def delete_keys(session: Session, keys: Iterable[str]) -> None:
    """Delete some keys. Documents go last, so that each chunk still finds its array."""
    store = own_store(session)
    for key in sorted(keys, key=lambda key: (split_document(key) is not None, key)):
        store.delete_sync(key)


def delete_folder(session: Session, folder: str) -> None:
    """Delete every key below a folder, and so any nodes there."""
    own_store(session).delete_dir_sync(folder)


def storage_of(repository: Repository) -> Storage:
    """Return the repository's own storage, to tell whether another place overlaps it. Adapters never write to it."""
    return repository._connection.storage


# Blocks


def all_or_nothing(session: Session) -> AbstractContextManager[None]:
    """Return a block that leaves the session as it was if it raises.

    It differs from `Session.atomic` in what happens to the arrays that the program has open. They stay good if the
    block fails, and those that it has changed go out of date if it succeeds.
    """
    session._reader.explained(session._writer.gathered)
    return session._writer.atomic("txstore's")


def about_to_move(session: Session, paths: Collection[str]) -> None:
    """Keep the program's other threads away from some arrays, until the block of `all_or_nothing` ends."""
    session._writer.generations.begin_moving(paths, session._writer.lock)


def taking_turns(session: Session) -> AbstractContextManager[object]:
    """Return a block during which no other thread's block, commit or discard runs.

    Work that looks at a session before it writes does both within one, so that what it saw is still true.
    """
    return session._writer.turn()


def scratch_copy(session: Session) -> Session:
    """Return a private, writable copy of a writable session as it is now. Nothing written to it is ever committed."""
    return Session(session._reader.explained(session._writer.scratch))


# Items


class Item:
    """The value of a key, which has been found and is fetched only when it is read."""

    __slots__ = ("_reader", "_size", "value")

    def __init__(self, value: Value, reader: Reader | None) -> None:
        self.value = value
        """The bytes themselves, or the range of a pack or a source that holds them."""
        self._reader = reader
        self._size: int | None = None

    @classmethod
    def of_bytes(cls, data: bytes) -> Item:
        """Return an item for bytes that an adapter has made, and that no session holds."""
        return cls(Inline(data), None)

    @property
    def size(self) -> int:
        """The length in bytes. It costs a request only for a reference that runs to the end of its source."""
        if self._size is None:
            self._size = self._reader.size(self.value) if self._reader else len(self.read())
        return self._size

    @property
    def tag(self) -> str:
        """A short text that stands for the bytes, and costs no request. Equal tags mean equal bytes, in any snapshot.

        It is what `tag_of_bytes` gives, except for a reference. That has no checksum, so its tag is made from where it
        points, without giving away the URL.
        """
        value = self.value
        if isinstance(value, Inline):
            return tag_of_bytes(value.data)
        if isinstance(value, Native):
            return tag_of_checksum(value.length, value.checksum)
        stamp, held_to = value.source.stamp, value.source.held_to
        version = (stamp, held_to) if stamp and held_to else stamp or held_to
        return "v" + tag_of_bytes(repr((value.source.url, version, value.offset, value.length)).encode())

    def holder(self) -> Source:
        """Return the file that the bytes are in: a source where it is now, or a pack, which has no stamp.

        An inline value is in no file, and must not be asked.
        """
        assert self._reader is not None and not isinstance(self.value, Inline)
        connection = self._reader.readable.connection
        if isinstance(self.value, Virtual):
            return connection.relocations.current(self.value.source)
        return Source(Url(connection.storage.url_of(self.value.object)).without_secrets, None, 0, None)

    def read(self, part: slice = EVERYTHING) -> Bytes:
        """Fetch the bytes, or a slice of them."""
        if self._reader is None:
            assert isinstance(self.value, Inline)
            return self.value.data[part]
        return self._reader.fetch(self.value, part)

    def pieces(self, start: int, stop: int, piece_bytes: int) -> Iterator[Bytes]:
        """Yield a range in bounded memory. If it is the whole item, damage raises before the last piece is given."""
        is_whole = stop - start == self.size > piece_bytes
        expected = self.value.checksum if is_whole and isinstance(self.value, Native) else None
        digest = xxhash.xxh3_64()
        for at in range(start, stop, piece_bytes):
            piece = self.read(slice(at, min(at + piece_bytes, stop)))
            if expected is not None:
                digest.update(piece)
                if at + piece_bytes >= stop and digest.intdigest() != expected:
                    raise CorruptionError("A chunk does not match its checksum. `txstore verify` names the object.")
            yield piece


def tag_of_bytes(data: bytes) -> str:
    """Return the tag that some bytes have, or would have if they were stored."""
    return tag_of_checksum(len(data), checksum(data))


def tag_of_checksum(size: int, digest: int) -> str:
    """Return the tag of some bytes, given their length and checksum. Exports store tags, so the form is fixed."""
    return f"{size:x}-{digest:016x}"


def checksum_in_tag(tag: str) -> int | None:
    """Return the checksum of the bytes that a tag stands for, or None for a reference's tag, which has none."""
    return None if tag.startswith("v") else int(tag[-16:], 16)


def find_item(session: Session, key: str) -> Item | None:
    """Return a key's item, or None if it is absent."""
    value = session._reader.locate(key)
    return None if value is None else Item(value, session._reader)


def chunk_items(session: Session, path: str) -> Iterator[tuple[Coords, Item]]:
    """Yield each chunk of a node, in order. For the same as columns, use `Session.references`."""
    reader = session._reader
    return ((coords, Item(value, reader)) for coords, value in reader.chunk_values(path))


def chunk_layouts(session: Session, top: str) -> dict[str, Layout]:
    """Return how the chunk keys are spelled, for each node at and below a path that can have chunks."""
    return session._reader.layouts(top)


# Labels


class SessionDataset(Dataset):
    """A session as a Dataset. It reads key by key, so a serializable session depends on no more than it looked at."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def chunks(self, path: str, layout: Layout) -> ChunkTarget:
        return array_chunks(own_store(self.session), path, layout)

    def zarr_store(self) -> Store:
        return own_store(self.session)

    def _documents(self, path: str) -> Documents:
        return get_documents(self.session, path)

    def _list(self, group: str) -> Iterable[str]:
        return (join(group, name) for name in list_folder(self.session, group) if name not in DOCUMENT_NAMES)


def array_chunks(store: Any, path: str, layout: Layout) -> ChunkTarget:
    """Return an array's chunks, for planned reads and writes by whoever opened it through one of our stores."""
    chunks: ChunkTarget = store._chunks(path, layout)
    return chunks


def array_above(session: Session, key: str) -> str | None:
    """Return the path of the array whose folder holds a key, or None if there is none."""
    nodes = _nodes(session)
    return next((path for path in ancestors(key) if (node := nodes.get(path)) and node.index), None)


def relabelled_between(earlier: Session, later: Session, paths: Iterable[str]) -> list[str]:
    """Return those of some arrays whose labels differ between two sessions, or cannot be read to tell."""
    return list(relabelled_arrays(later._readable.connection, paths, _nodes(earlier), _nodes(later)))


def _nodes(session: Session) -> Nodes:
    """Return every node, with all its chunks."""
    if isinstance(readable := session._readable, Writer):
        return session._reader.explained(readable.gathered).draft.nodes
    return session._reader.explained(readable.tree, all_chunks).nodes


# Checks


def protected(repository: Repository) -> list[str]:
    """Return the names of the protected branches. Unlike `list_protected`, it does not read their checks."""
    return protected_branches(repository._log.refresh())


def let_checks_read(session: Session, urls: Iterable[str], options: Mapping[str, Any] | None) -> None:
    """Let the checks of a session's next commit read some files that the user has named."""
    with session._writer.lock:
        named = session._writer.named_files
        if not named or named[-1].options != options:
            named.append(NamedFiles(set(), options))
        named[-1].urls.update(urls)


def require_passing(session: Session) -> None:
    """Raise CheckError if a session's contents fail the checks of its branch. This is for dry runs."""
    connection = session._readable.connection
    if session.branch is not None:
        Guard(connection).require_passing(connection.log.refresh(), session.branch, _nodes(session))


# History


def tips(repository: Repository) -> tuple[dict[str, str], dict[str, str]]:
    """Return the snapshot id of each branch, and of each tag, from one look at the log."""
    state = repository._log.refresh()
    branches, tags = ({name: ref.id for name, ref in named.items()} for named in (visible_branches(state), state.tags))
    return branches, tags


def all_history(repository: Repository, path: str | None = None) -> Iterator[SnapshotInfo]:
    """Return what `Repository.ancestry` does, for every branch and tag together."""
    state = repository._log.refresh_for_history()
    return ancestry_of(repository._connection, [*visible_branches(state).values(), *state.tags.values()], state, path)


def is_own_plain_commit(repository: Repository, snapshot_id: str) -> bool:
    """Say whether a snapshot was made by `commit`, and its author is the one that a commit would get now."""
    commit = repository._connection.history.commit(repository._resolve(snapshot_id))
    return (commit.operation, commit.author) == ("commit", default_author())


def replayer_for(repository: Repository) -> Replayer:
    """Return what writes commits with given parents and times, which no conflict rule judges."""
    return Replayer(repository._connection)
