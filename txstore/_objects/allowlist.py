"""Which sources the reader has allowed, and how to reach them. A repository is untrusted input."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from txstore._cache import Cache
from txstore._errors import TxstoreError, VirtualAccessError, VirtualSourceError
from txstore._storage.base import Storage
from txstore._storage.local import LocalStorage, file_path, file_url, real_path
from txstore._storage.locations import cloud_storage, normalize_url, open_storage

AllowVirtual = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | Mapping[Any, Any] | None

_CLIENTS_KEPT = 256
_CLIENT_BYTES = 1 << 20
_PLAIN_HTTP_PATH = re.compile(r"[\w.~-]+(?:/[\w.~-]+)*", re.ASCII)


class _Rule(NamedTuple):
    prefix: str
    access: Any
    """obstore options, an obstore store, or None."""


def below(url: str, prefix: str) -> str | None:
    """The rest of a URL after a prefix, matched on whole path segments. None if it is not below the prefix."""
    if prefix.endswith("://"):
        return url.removeprefix(prefix) if url.startswith(prefix) else None
    stem = prefix.removesuffix("/")
    return url[len(stem) + 1 :] if url == stem or url.startswith(f"{stem}/") else None


def origin(url: str) -> str:
    """The scheme, and the bucket or host."""
    return "/".join(url.split("/", 3)[:3])


class AllowList:
    def __init__(self, allowed: AllowVirtual, home: tuple[str, Mapping[str, Any] | None] = ("", None)) -> None:
        """`home` is the repository's URL and options, which also serve for sources in the same bucket."""
        if isinstance(allowed, str | os.PathLike):
            allowed = [allowed]
        pairs = allowed.items() if isinstance(allowed, Mapping) else ((prefix, None) for prefix in allowed or ())
        rules = (_Rule(normalize_url(prefix), access) for prefix, access in pairs)
        self._rules = sorted(rules, key=lambda rule: -len(rule.prefix))
        self._schemes = tuple({rule.prefix.partition("/")[0] for rule in self._rules})
        self._home = home
        self._disk = LocalStorage("/")
        self._real_prefixes: dict[str, str] = {}
        self._clients: Cache[Storage] = Cache(_CLIENTS_KEPT * _CLIENT_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return AllowList, (dict(self._rules), self._home)

    def allows(self, url: str) -> bool:
        return self._match(url) is not None

    def locate(self, url: str) -> tuple[Storage, str]:
        """The storage that holds a source, and its name there."""
        found = self._match(url)
        if found is None:
            readings = _readings(url) if "\0" not in url else [url]
            folder = readings[0].rpartition("/")[0] + "/"
            raise VirtualAccessError(
                f"A chunk is in {url}, which is outside the allowed prefixes. If you trust this repository, "
                f"open it with allow_virtual=[{folder!r}], or on the command line pass --allow {folder}"
            )
        rule, resolved = found
        is_http = url.startswith("http")
        if rule.access is not None and not isinstance(rule.access, Mapping):
            storage = self._client(rule, "")
            name = below(resolved, storage.url) if storage.url != "memory://" else None
            name = name or below(resolved, self._real_prefixes.get(rule.prefix, rule.prefix)) or ""
            return storage, unquote(name) if is_http else name
        if url.startswith("file://"):
            return self._disk, file_path(resolved).lstrip("/")
        name = (url if is_http else resolved)[len(origin(url)) + 1 :]
        if is_http and not (_PLAIN_HTTP_PATH.fullmatch(name) and url == resolved):
            return self._client(rule, url), ""  # as a name, obstore would encode it again
        if not is_http and "" in url[len(origin(url)) + 1 :].split("/"):
            raise VirtualSourceError(f"Cannot read {url}: an object's name may not have an empty part.")
        return self._client(rule, origin(url)), name

    def _match(self, url: str) -> tuple[_Rule, str] | None:
        if not url.startswith(self._schemes) or "\0" in url:
            return None
        readings = _readings(url)
        for afresh in (False, True):  # a local prefix may have become a link since it was last resolved
            for rule in self._rules:
                if afresh or rule.prefix not in self._real_prefixes:
                    self._real_prefixes[rule.prefix] = _readings(rule.prefix)[0]
                prefixes = _readings(rule.prefix) if len(readings) > 1 else [self._real_prefixes[rule.prefix]]
                if all(below(reading, prefix) is not None for reading, prefix in zip(readings, prefixes, strict=False)):
                    return rule, readings[0]
        return None

    def _client(self, rule: _Rule, root: str) -> Storage:
        def connect() -> tuple[Storage, int]:
            if not root:
                return open_storage(rule.access), _CLIENT_BYTES
            home_url, home_options = self._home
            options = home_options if rule.access is None and origin(root) == origin(home_url) else rule.access
            if root.startswith("http"):
                return cloud_storage(root, options), _CLIENT_BYTES
            return open_storage(root, options), _CLIENT_BYTES

        return self._clients.peek((rule.prefix, root)) or self._clients.get((rule.prefix, root), connect)


def _readings(url: str) -> list[str]:
    """What a URL names once `..` and links are resolved. A web server may or may not decode it first."""
    if url.startswith("file://"):
        try:
            return [file_url(real_path(file_path(url)))]
        except (OSError, ValueError) as error:
            raise TxstoreError(f"Cannot resolve {url!r}: {error}.") from None
    root = origin(url)
    if url.endswith("://"):
        return [url] * 3
    paths = [url[len(root) :]]
    if url.startswith("http"):
        path = re.sub(r"[\t\r\n]", "", re.split(r"[?#]", paths[0])[0]).replace("\\", "/")
        paths = [path, re.sub("%2e", ".", path, flags=re.IGNORECASE), unquote(path).replace("\\", "/")]
    return [root + posixpath.normpath("/" + path.lstrip("/")) for path in paths]
