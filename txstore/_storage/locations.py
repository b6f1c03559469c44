"""Turns the paths, URLs and obstore stores that users give into a `Storage`.

The path of a URL is literal, never percent-decoded. The exception is an http(s) URL, which is sent as given.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from txstore._errors import TxstoreError
from txstore._storage.base import Storage
from txstore._storage.local import LocalStorage, file_path, file_url
from txstore._storage.memory import MemoryStorage
from txstore._storage.urls import Url

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_SCHEME_ALIASES = {"s3a": "s3", "gcs": "gs", "azure": "az", "local": "file"}
_CLOUD_SCHEMES = {"s3", "gs", "az", "abfs", "abfss", "adl", "http", "https"}

_named_memory: dict[str, MemoryStorage] = {}


def normalize_url(location: str | os.PathLike[str]) -> str:
    """Return a location as a URL, with one spelling for each scheme. A local path becomes an absolute file:// URL."""
    text = os.fspath(location)
    match = _SCHEME.match(text)
    if match is None:
        if not text:
            raise TxstoreError("The location is empty. Give a path or a URL.")
        return file_url(os.path.abspath(os.path.expanduser(text)))
    scheme, rest = match[1].lower(), text[match.end() :]
    scheme = _SCHEME_ALIASES.get(scheme, scheme)
    if scheme == "file":
        rest = rest.removeprefix("localhost") if rest.startswith("localhost/") else rest
        return f"file://{rest}" if rest.startswith("/") else file_url(os.path.abspath(file_path(f"file://{rest}")))
    if scheme != "memory" and scheme not in _CLOUD_SCHEMES:
        raise TxstoreError(
            f"Cannot use {text!r}: the scheme {scheme!r} is not supported. "
            "Use a local path, or a file://, s3://, gs://, az:// or http(s):// URL."
        )
    return f"{scheme}://{rest}"


def allowed_by_environment(options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the prefixes that TXSTORE_ALLOW_VIRTUAL allows, each with its storage options.

    The variable holds either prefixes between commas, which get `options`, or a JSON object from prefix to options.
    """
    text = os.environ.get("TXSTORE_ALLOW_VIRTUAL", "").strip()
    if not text.startswith("{"):
        return {prefix.strip(): options or None for prefix in re.split(r"[,\n]", text) if prefix.strip()}
    try:
        return dict(json.loads(text))
    except ValueError:
        raise TxstoreError("TXSTORE_ALLOW_VIRTUAL must hold a JSON object, or prefixes between commas.") from None


def is_absolute(location: str) -> bool:
    return _SCHEME.match(location) is not None or os.path.isabs(location)


def open_storage(location: Any, options: Mapping[str, Any] | None = None, *, confined: bool = False) -> Storage:
    """Return the storage rooted at a path, a URL or an obstore store. Nothing is read yet.

    A bare `memory://` is a new storage each time, and one with a name is shared within the process.
    """
    if isinstance(location, Storage):
        return location
    if not isinstance(location, str | os.PathLike):
        return _wrap_obstore(location, confined)
    url = Url(normalize_url(location))
    if url.is_local:
        return LocalStorage(file_path(url.text), confined=confined)
    if url.is_memory and url.is_bare_scheme:
        return MemoryStorage(url.text)
    root = url.without_query.rstrip("/") + url.query
    return _named_memory.setdefault(root, MemoryStorage(root)) if url.is_memory else cloud_storage(root, options)


def open_object(location: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> tuple[Storage, str]:
    """Return a storage, and the name in it of the one object at a path or URL."""
    url = normalize_url(location)
    if Url(url).is_web:
        return cloud_storage(url, options), ""
    folder, _, name = url.rstrip("/").rpartition("/")
    return (open_storage(url, options), "") if folder.endswith(":/") else (open_storage(f"{folder}/", options), name)


def cloud_storage(url: str, access: Any) -> Storage:
    from txstore._storage.cloud import CloudStorage  # obstore is not loaded for local work

    return CloudStorage(url, access)


def _wrap_obstore(store: Any, confined: bool) -> Storage:
    from obstore.store import AzureStore, GCSStore, HTTPStore, LocalStore, MemoryStore, S3Store

    if isinstance(store, LocalStore):  # ours syncs to disk, and obstore's does not
        return LocalStorage(str(store.prefix or "/"), confined=confined)
    if isinstance(store, MemoryStore):
        return cloud_storage("memory://", store)
    if isinstance(store, HTTPStore):
        return cloud_storage(Url(store.url).without_query.rstrip("/") + Url(store.url).query, store)
    if not isinstance(store, S3Store | GCSStore | AzureStore):
        raise TxstoreError(f"Expected a path, a URL or an obstore store, not {type(store).__name__}.")
    if isinstance(store, S3Store):
        scheme = "s3"
    elif isinstance(store, GCSStore):
        scheme = "gs"
    else:
        scheme = "az"
    config: Mapping[str, Any] = store.config
    bucket = config.get("bucket") or config.get("container_name")
    return cloud_storage(f"{scheme}://{bucket}/{store.prefix or ''}".rstrip("/"), store)
