"""Object stores and HTTP servers, through obstore."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import HTTPStore, MemoryStore, from_url

from txstore._errors import Message, StorageError, TxstoreError, Wording
from txstore._runtime import about_to_block, new_lock
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError, ObjectInfo, Storage
from txstore._storage.gate import Gate
from txstore._storage.memory import reduce_in_process
from txstore._storage.urls import Url

# obstore's timeout covers a whole request, so large objects move in parts that each fit within it.
_PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 4
_CLIENT_OPTIONS = {"timeout": timedelta(minutes=5)}
_RETRIES = {"max_retries": 6, "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=4)}}
_DELETES_AT_ONCE = 1000
_LARGEST_UNRANGED_BYTES = 1 << 30

_CREDENTIAL_FAILURE = re.compile(r"token|credential|metadata|\b40[13] ", re.IGNORECASE)
_OVERLOAD = re.compile(r"429 Too Many Requests|503 Service Unavailable")
_PUBLIC_BUCKET = Message(
    " To read a public bucket, pass ", Wording("the storage option skip_signature=True", "-o skip_signature=true"), "."
)
_CREDENTIAL_ADVICE = {
    "S3Store": Message(
        "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or the storage options access_key_id, "
        "secret_access_key and region; ~/.aws is not read.",
        _PUBLIC_BUCKET,
    ),
    "GCSStore": Message("Set GOOGLE_APPLICATION_CREDENTIALS, or the storage option service_account.", _PUBLIC_BUCKET),
    "AzureStore": Message(
        "Set AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or the storage options account_name "
        "and account_key.",
        _PUBLIC_BUCKET,
    ),
    "HTTPStore": "Pass what the server needs in the storage option client_options={'default_headers': ...}.",
}

_first_user_pid: int | None = None


class CloudStorage(Storage):
    """Everything below `url`, reached with obstore options or through a ready obstore store rooted there."""

    remote = True

    def __init__(self, url: str, access: Any = None) -> None:
        self.url = url
        self._access = {} if access is None else access
        self.process_local = isinstance(access, MemoryStore)
        self.writable = not Url(url).is_web
        self.gate = Gate()
        self._ignores_ranges = False
        self._client: Any = None
        self._lock = new_lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_in_process(self) if self.process_local else (CloudStorage, (self.url, self._access))

    @property
    def _store(self) -> Any:
        with self._lock:  # building a client takes milliseconds, and the first requests come together
            if self._client is None:
                self._client = self._connect()
            return self._client

    def _connect(self) -> Any:
        if not isinstance(self._access, Mapping):
            return self._access
        options = {"retry_config": _RETRIES, **self._access}
        environment = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_"))}
        endpoints = [str(value) for key, value in (environment | options).items() if "endpoint" in key.lower()]
        client: dict[str, Any] = {key: value for key, value in _CLIENT_OPTIONS.items() if key not in options}
        if "allow_http" in options or any(Url(place).scheme == "http" for place in [self.url, *endpoints]):
            client["allow_http"] = options.pop("allow_http", True)
        options["client_options"] = {**client, **(options.get("client_options") or {})}
        try:
            return from_url(_encoded(self.url), **options) if self.writable else HTTPStore(self.url, **options)
        except Exception as error:
            raise TxstoreError(f"Cannot use {self.url} with these storage options: {_summary(error)}") from None

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        if length == 0:
            return b"", self.stat(name)
        if length is None or length <= 2 * _PART_BYTES or self._ignores_ranges:
            return self._get(name, start, length)
        first, info = self._get(name, start, _PART_BYTES)
        end = min(start + length, info.size)
        parts = [first]
        for part, part_info in self.runtime.map(
            lambda at: self._get(name, at, min(_PART_BYTES, end - at)),
            range(start + _PART_BYTES, end, _PART_BYTES),
            _PARTS_AT_ONCE,
        ):
            if part_info != info:
                raise StorageError(f"{self.url_of(name)} changed while it was being read.")
            parts.append(part)
        return b"".join(parts), info

    def _get(self, name: str, start: int, length: int | None) -> tuple[Bytes, ObjectInfo]:
        with self._translating("read", name):
            return self.gate.send(lambda: self._download(name, start, length), _is_overload)

    def _download(self, name: str, start: int, length: int | None) -> tuple[Bytes, ObjectInfo]:
        if (start or length is not None) and not self._ignores_ranges:
            wanted: Any = {"offset": start} if length is None else (start, start + length)
            try:
                result = obstore.get(self._store, name, options={"range": wanted})
                info = _info(result.meta)
                return memoryview(result.bytes()), info
            except exceptions.NotSupportedError:
                self._ignores_ranges = True
        result = obstore.get(self._store, name)
        info = _info(result.meta)
        if length is not None and info.size > _LARGEST_UNRANGED_BYTES:
            raise StorageError(f"The server of {self.url_of(name)} ignores Range requests. Use one that does not.")
        return memoryview(result.bytes())[start : None if length is None else start + length], info

    def stat(self, name: str) -> ObjectInfo:
        with self._translating("read", name):
            return _info(self.gate.send(lambda: obstore.head(self._store, name), _is_overload))

    def create(self, name: str, data: Bytes) -> bool:
        with self._translating("write", name):
            try:
                self.gate.send(lambda: obstore.put(self._store, name, data, mode="create"))
            except exceptions.AlreadyExistsError:
                return False
        return True

    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        with self._translating("write", name):
            in_parts, at_once = len(data) > 2 * _PART_BYTES, 1 if self.gate.cap else _PARTS_AT_ONCE
            upload = partial(
                obstore.put,
                self._store,
                name,
                data,
                use_multipart=in_parts,
                chunk_size=_PART_BYTES,
                max_concurrency=at_once,
            )
            self.gate.send(upload, _is_overload)

    def delete(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _DELETES_AT_ONCE):
            batch = list(names[start : start + _DELETES_AT_ONCE])
            with self._translating("delete", batch[0]):
                try:
                    self.gate.send(partial(obstore.delete, self._store, batch))
                except FileNotFoundError:  # Azure gives up on the whole batch
                    for name in batch:
                        with contextlib.suppress(FileNotFoundError):
                            self.gate.send(partial(obstore.delete, self._store, name))

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        with self._translating("list", prefix):
            batches = obstore.list(self._store, prefix or None, chunk_size=1000)
            while batch := self.gate.send(lambda: next(batches, None)):
                yield from ((item["path"], item["size"]) for item in batch)

    def children(self, prefix: str = "") -> Iterator[str]:
        with self._translating("list", prefix):
            found = self.gate.send(lambda: obstore.list_with_delimiter(self._store, prefix or None))
        paths = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
        return (path.rpartition("/")[2] for path in paths)

    @contextlib.contextmanager
    def _translating(self, action: str, name: str) -> Iterator[None]:
        about_to_block()
        _refuse_forked_child(self.url)
        if action != "read" and not self.writable:
            raise StorageError(f"Cannot {action} {self.url_of(name)}: over HTTP, files can only be read by name.")
        try:
            yield
        except TxstoreError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and action == "read":
                raise MissingObjectError.at(self.url_of(name)) from None
            message = f"Cannot {action} {self.url_of(name)}: {_summary(error)}."
            advice = _CREDENTIAL_ADVICE.get(type(self._store).__name__, "")
            if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
                raise AccessDeniedError(Message(message, " ", advice)) from None
            if isinstance(error, FileNotFoundError) or "404 Not Found" in message:
                message += " Check that the bucket exists."
            elif _CREDENTIAL_FAILURE.search(_summary(error)):
                message = Message(message, " ", advice)
            raise StorageError(message) from None


def _is_overload(error: Exception) -> bool:
    return _OVERLOAD.search(str(error)) is not None


def _refuse_forked_child(url: str) -> None:
    global _first_user_pid
    _first_user_pid = _first_user_pid or os.getpid()
    if _first_user_pid != os.getpid():
        raise TxstoreError(
            f"Cannot reach {url} from a process that was forked after its parent used an object store: the request "
            "would hang. Start workers with multiprocessing.get_context('spawn')."
        )


def _encoded(url: str) -> str:
    """Our paths are literal, while obstore percent-decodes the path of a URL."""
    return url.replace("%", "%25").replace("#", "%23").replace("?", "%3F")


def _info(meta: Any) -> ObjectInfo:
    modified_ns = round(meta["last_modified"].timestamp() * 1e6) * 1000  # 0 when the server sent no date
    etag = meta["e_tag"]
    return ObjectInfo(meta["size"], etag and etag.removeprefix("W/").strip('"'), modified_ns or None)


def _summary(error: Exception) -> str:
    """obstore's message without its debug dump, and without query strings, which may hold signatures."""
    text = " ".join(str(error).partition("\n\nDebug source")[0].split())
    return re.sub(r"(https?://[^\s?]+)\?\S*", r"\1", text)[:500].rstrip(". ")
