"""Object stores and HTTP servers, reached through obstore.

Much of this copes with servers that bend the rules: they ignore Range, refuse HEAD, send no length, compress on the
way, or list folders as objects. `clients` does the retrying, and `failures` turns obstore's errors into ours.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import inspect
import math
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import obstore
from obstore import exceptions
from obstore.store import MemoryStore

from txstore._errors import StorageError, TxstoreError
from txstore._runtime import about_to_block
from txstore._storage import failures, options, web
from txstore._storage.base import (
    LARGEST_REQUEST_BYTES,
    AccessDeniedError,
    Bytes,
    MissingObjectError,
    ObjectInfo,
    Storage,
)
from txstore._storage.child_processes import obstore_works_here
from txstore._storage.clients import Clients
from txstore._storage.gate import Gate
from txstore._storage.key_lender import KeyLender
from txstore._storage.memory import reduce_in_process
from txstore._storage.urls import Url

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_PART_BYTES = LARGEST_REQUEST_BYTES // 2
_MOST_PARTS = 10_000  # S3's and GCS's limit
_PARTS_AT_ONCE = 4
# No answer comes while an upload is under way, so a large one is given longer before it counts as stalled.
_QUICK_UPLOAD_BYTES = 256 << 10
_DELETES_AT_ONCE = 1000
_MARKER_BYTES = (0, len("placeholder"))  # which GCS's console used to write


class _Reply(NamedTuple):
    """The answer to one read."""

    data: Bytes
    info: ObjectInfo
    is_whole: bool
    """Whether `data` is all of the object, which a server may send even though it was asked for a range."""


def _by_courier_if_forked(method: Method) -> Method:
    """Wrap a method that makes requests, so that in a forked process the courier calls it instead."""

    @wraps(method)
    def call(self: CloudStorage, *arguments: Any, **options: Any) -> Any:
        if obstore_works_here():
            return method(self, *arguments, **options)
        from txstore._storage import courier

        about_to_block()
        request: tuple[Any, ...] = (self.url, self._for_courier(), method.__name__, *arguments)
        if inspect.isgeneratorfunction(method):
            return courier.ask_for_each(*request, **options)
        return self.gate.send(partial(courier.ask, *request, **options), lambda _: False)

    return cast("Method", call)


class CloudStorage(Storage):
    """Everything below `url`, reached with obstore options or through a ready obstore store rooted there."""

    remote = True

    def __init__(self, url: str, access: Any = None, decompresses: bool = True) -> None:
        self.url = url
        self._access = {} if access is None else access
        self._is_web = Url(url).is_web
        self.process_local = isinstance(access, MemoryStore)
        self.writable = not self._is_web
        self.gate = Gate()
        self._clients = Clients(url, self._access)
        self._lender = KeyLender(self._access)
        self._decompresses = decompresses
        self._is_for_hints = False
        self._head_is_useless = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.process_local:
            return reduce_in_process(self)
        return CloudStorage, (self.url, options.for_workers(self.url, self._access), self._decompresses)

    def __copy__(self) -> CloudStorage:
        """Make a copy that shares this one's clients, where the default would go through `__reduce__`."""
        twin = object.__new__(CloudStorage)
        vars(twin).update(vars(self))
        return twin

    def _for_courier(self) -> bytes:
        """Return this storage as a pickle for the courier. It stays the same for as long as its keys are good."""
        if self.process_local:
            raise TxstoreError("An obstore MemoryStore cannot be used after os.fork(). Use memory:// or a folder.")
        try:
            return pickle.dumps(_Recipe(self.url, self._lender.access(), self._decompresses, self._is_for_hints))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TxstoreError(
                f"Cannot use {Url(self.url).without_secrets} in a forked process, as its obstore store cannot be "
                f"pickled: {error}. Give its URL and storage options instead."
            ) from None

    def for_hints(self) -> Storage:
        twin = copy.copy(self)
        twin._is_for_hints = True
        return twin

    def as_sent(self) -> Storage:
        twin = copy.copy(self)
        twin._decompresses = not self._is_web
        return twin

    def moved_to(self, url: str) -> Storage:
        if not isinstance(self._access, Mapping):
            return super().moved_to(url)
        moved = CloudStorage(url, self._access, self._decompresses)
        moved.gate = self.gate
        return moved

    @property
    def service(self) -> str:
        given = self._access if isinstance(self._access, Mapping) else getattr(self._access, "config", {})
        return options.service_of(self.url, given)

    @_by_courier_if_forked
    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        if length == 0:
            return b"", self.stat(name)
        in_parts = length is not None and length > LARGEST_REQUEST_BYTES
        first, info, is_whole = self._get(name, start, _PART_BYTES if in_parts else length)
        end = info.size if length is None else min(start + length, info.size)
        if info.is_compressed and not self._decompresses and (start, end) != (0, info.size):
            raise StorageError(
                f"{self.url_of(name)} is sent with a Content-Encoding, so a range of it cannot be referred to. "
                "Download it, or have the server send it as it is."
            )
        if is_whole:
            return first[start:end], info
        if not in_parts:
            return first, info

        def part_at(at: int) -> Bytes:
            part, part_info = self.fetch(name, at, min(_PART_BYTES, end - at))
            if part_info != info:
                raise StorageError(f"{self.url_of(name)} changed while it was being read.")
            return part

        rest = self.runtime.map(part_at, range(start + _PART_BYTES, end, _PART_BYTES), _PARTS_AT_ONCE)
        return b"".join([first, *rest]), info

    def _get(self, name: str, start: int, length: int | None) -> _Reply:
        """Read a range or all of an object, by another way if obstore refuses a reply that has no length."""
        with self._translating("read", name):
            try:
                return self._send(partial(self._download, name, start, length, self._is_web))
            except exceptions.GenericError as error:
                if not failures.lacks_length(error):
                    raise
            if self._is_web:
                return self._send(lambda _: self._download_without_length(name, start, length))
            # GCS gives no length for an object that it decompresses on the way, which it does unless we take gzip.
            return self._send(partial(self._download, name, start, length, True), accept_gzip=True)

    def _download(self, name: str, start: int, length: int | None, heeds_encoding: bool, client: Any) -> _Reply:
        """Ask for a range of an object, and fall back on all of it if the server ignores ranges or compresses it.

        `heeds_encoding` is normally off for a bucket. That sends an object as it was stored, whatever its
        Content-Encoding, and other clients leave it so.
        """

        def compressions(result: Any) -> Sequence[str]:
            return web.compressions_in(result.attributes.get("Content-Encoding")) if heeds_encoding else ()

        def may_hold_start() -> bool:
            """Say whether a range refused as beyond the end is no error, as the object is empty or compressed."""
            return start == 0 or bool(compressions(obstore.get(client, name, options={"range": (0, 1)})))

        if start or length is not None:
            wanted: Any = {"offset": start} if length is None else (start, start + length)
            try:
                result = obstore.get(client, name, options={"range": wanted})
                if not compressions(result):  # or else this is a range of the compressed bytes
                    info = _info(result.meta)
                    return _Reply(memoryview(result.bytes()), info, False)
            except exceptions.BaseError as error:
                # A cache that ignores one Range may honour the next, so nothing is remembered.
                if not (failures.ignores_range(error) or (failures.status_of(error) == 416 and may_hold_start())):
                    raise
        result = obstore.get(client, name)
        info, found = _info(result.meta), compressions(result)
        if length is not None and info.size > web.LARGEST_WHOLE_BYTES:
            raise StorageError(f"The server of {self.url_of(name)} ignores Range requests. Use one that does not.")
        return self._whole(name, memoryview(result.bytes()), info, found)

    def _download_without_length(self, name: str, start: int, length: int | None) -> _Reply:
        data, info, compressions = web.download(self.url_of(quote(name)), self._clients.client_options, start, length)
        is_part = len(data) < info.size
        return _Reply(data, info, False) if is_part else self._whole(name, data, info, compressions)

    def _whole(self, name: str, data: Bytes, info: ObjectInfo, compressions: Sequence[str]) -> _Reply:
        """Make the reply for a whole object, decompressed unless this storage keeps bytes as they were sent."""
        data = web.decompressed(data, compressions, self.url_of(name)) if self._decompresses else data
        return _Reply(memoryview(data), info._replace(size=len(data), is_compressed=bool(compressions)), True)

    @_by_courier_if_forked
    def stat(self, name: str) -> ObjectInfo:
        """Ask with HEAD, and fall back on a GET of one byte if that gives no usable answer.

        A web server may refuse HEAD, or answer it wrongly, so only GET can tell that a file there is absent.
        """
        has_failed = False
        if not self._head_is_useless:
            try:
                head = self._head(name)
                info = _info(head.meta)
                if not self._is_web or (info.size and not web.compressions_in(head.attributes.get("Content-Encoding"))):
                    return info
            except (MissingObjectError, StorageError) as error:
                if not (self._is_web or "Content-Length" in str(error)):
                    raise
                has_failed = self._is_web
        info = self._get(name, 0, 1).info
        self._head_is_useless |= has_failed
        return info

    def _head(self, name: str) -> Any:
        with self._translating("read", name):
            return self._send(lambda client: obstore.get(client, name, options={"head": True}))

    @_by_courier_if_forked
    def create(self, name: str, data: Bytes) -> bool:
        attempts = 0

        def upload(client: Any) -> None:
            nonlocal attempts
            attempts += 1
            obstore.put(client, name, data, mode="create")

        try:
            with self._translating("write", name), contextlib.suppress(exceptions.AlreadyExistsError):
                self._send(upload, level=len(data) > _QUICK_UPLOAD_BYTES)
                return True
        except AccessDeniedError as error:
            if attempts == 1:
                raise
            raise StorageError(*error.args) from None  # an earlier attempt was not refused, and may yet arrive
        return False

    @_by_courier_if_forked
    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        parts: dict[str, Any] = {
            "use_multipart": len(data) > LARGEST_REQUEST_BYTES,
            "chunk_size": max(_PART_BYTES, math.ceil(len(data) / _MOST_PARTS)),
            "max_concurrency": 1 if self.gate.cap else _PARTS_AT_ONCE,
        }
        with self._translating("write", name):
            self._send(lambda client: obstore.put(client, name, data, **parts), level=len(data) > _QUICK_UPLOAD_BYTES)

    @_by_courier_if_forked
    def delete(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _DELETES_AT_ONCE):
            batch = list(names[start : start + _DELETES_AT_ONCE])
            with self._translating("delete", batch[0]):
                try:
                    self._send(partial(obstore.delete, paths=batch), level=len(batch) > 10)
                except FileNotFoundError:  # Azure gives up on the whole batch
                    for name in batch:
                        with contextlib.suppress(FileNotFoundError):
                            self._send(partial(obstore.delete, paths=name))

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        return ((item["path"], item["size"]) for item in self._listed(prefix))

    def list_versions(self) -> Iterator[tuple[str, ObjectInfo | None]]:
        for item in self._listed(""):  # a listing may have finer times than the whole seconds of a header
            yield item["path"], _info(item | {"last_modified": item["last_modified"].replace(microsecond=0)})

    @_by_courier_if_forked
    def _listed(self, prefix: str) -> Iterator[Any]:
        pages = _Pages(prefix)
        with self._translating("list", prefix):
            while page := self._send(pages.next):
                yield from self._without_markers(page)

    @_by_courier_if_forked
    def children(self, prefix: str = "") -> Iterator[str]:
        with self._translating("list", prefix):
            found = self._send(lambda client: obstore.list_with_delimiter(client, prefix or None))
        paths = [*found["common_prefixes"], *(item["path"] for item in self._without_markers(found["objects"]))]
        yield from dict.fromkeys(path.rpartition("/")[2] for path in paths)

    def _without_markers(self, listed: Sequence[Any]) -> builtins.list[Any]:
        """Return the items of a listing, without the objects that only stand for folders.

        Consoles and mounts store an empty object for a folder. obstore drops the final slash that marks one, so each
        likely name is asked about.
        """
        folders = {"", *(item["path"].rpartition("/")[0] for item in listed)}  # a few kinds are not empty
        likely = [item["path"] for item in listed if item["size"] in _MARKER_BYTES or item["path"] in folders]
        markers = {name for name, is_file in zip(likely, self.map(self._is_file, likely), strict=True) if not is_file}
        return [item for item in listed if item["path"] not in markers]

    def _is_file(self, name: str) -> bool:
        if not name or name.endswith("_$folder$"):  # Hadoop's kind
            return False
        try:
            return "hdi_isfolder" not in self._head(name).attributes  # Azure's kind
        except MissingObjectError:
            return False

    def _send(self, request: Callable[[Any], T], *, level: int = 0, accept_gzip: bool = False) -> T:
        if self._is_for_hints:  # GCS takes one write a second to an object, which says nothing of its load
            return self.gate.send(partial(request, self._clients.client()), lambda _: False)
        return self._clients.send(self.gate, request, level=level, accept_gzip=accept_gzip)

    @contextlib.contextmanager
    def _translating(self, action: str, name: str) -> Iterator[None]:
        """Wrap a request: refuse it if it cannot work, and turn obstore's errors into ours."""
        about_to_block()
        if action != "read" and not self.writable:
            raise StorageError(f"Cannot {action} {self.url_of(name)}: over HTTP, files can only be read by name.")
        try:
            yield
        except TxstoreError:
            raise
        except Exception as error:
            if action == "read" and failures.is_absence(error):
                raise MissingObjectError.at(self.url_of(name)) from None
            service = "web" if self._is_web else Url(self.url).scheme
            raise failures.explained(error, action, self.url_of(name), service) from None


class _Recipe(NamedTuple):
    """What the courier needs to make a storage of its own. It is unpickled as that storage."""

    url: str
    access: Any
    decompresses: bool
    is_for_hints: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return CloudStorage, (self.url, self.access, self.decompresses), {"_is_for_hints": self.is_for_hints}


class _Pages:
    """A listing, a page at a time, that can go on after a failure.

    obstore's own cannot, so it is begun again after the last name that was given out. That works only if the names have
    come in order.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix or None
        self._stream: Iterator[Sequence[Any]] | None = None
        self._last: str | None = None
        self._is_sorted = True

    def next(self, client: Any) -> Sequence[Any]:
        stream, self._stream = self._stream, None
        if stream is None:
            if not self._is_sorted:
                raise StorageError("A listing failed part of the way, and its order is not known. Try again.")
            stream = obstore.list(client, self._prefix, offset=self._last or None, chunk_size=1000)
        page: Sequence[Any] = next(stream, ())
        self._stream = stream
        for item in page:
            self._is_sorted &= self._last is None or item["path"] > self._last
            self._last = item["path"]
        return page


def _info(meta: Any) -> ObjectInfo:
    modified_ns = round(meta["last_modified"].timestamp() * 1e6) * 1000  # 0 when the server sent no date
    return ObjectInfo(meta["size"], web.bare_etag(meta["e_tag"]), modified_ns or None)
