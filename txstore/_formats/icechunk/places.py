"""From txstore's way to name a place, a URL with obstore's options, to Icechunk's."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from txstore._errors import TxstoreError
from txstore._storage.base import Options, Storage
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.options import plain
from txstore._storage.urls import Url

_S3_KEYS = ("access_key_id", "secret_access_key", "session_token")


def icechunk() -> Any:
    """Import Icechunk and return it, or say how to install it."""
    is_ours = "icechunk" not in sys.modules and "ICECHUNK_LOG" not in os.environ
    try:
        import icechunk
    except ImportError:
        raise TxstoreError(
            'This needs Icechunk, on Python 3.12 or later. In a clone of txstore, run: pip install ".[icechunk]"'
        ) from None
    if is_ours:  # or it would print a warning about concurrent commits for every folder that we open
        icechunk.set_logs_filter("error")
    return icechunk


def is_icechunk(folder: Storage) -> bool:
    """Say whether a folder is an Icechunk repository.

    Version 2 has the file `repo`, and version 1 one for each branch.
    """
    if folder.read_if_present("refs/branch.main/ref.json") is not None:
        return True
    return bytes(folder.read_if_present("repo", 0, 12) or b"") == "ICE🧊CHUNK".encode()


def storage_at(location: str, options: Options) -> Any:
    """Return Icechunk's storage for a URL and obstore's options."""
    library, url = icechunk(), Url(location)
    prefix, settings = url.path.strip("/"), _settings(location, options)
    is_anonymous = _is_true(settings.pop("skip_signature", False))
    if url.is_local:
        return library.local_filesystem_storage(file_path(url.text))
    if url.is_web:
        return library.http_storage(location)
    if url.scheme == "s3":
        given = settings["credential_provider"]() if "credential_provider" in settings else settings
        given = {"session_token": given.get("token"), **given}
        keys: dict[str, Any] = {name: given[name] for name in _S3_KEYS if given.get(name)}
        access = keys or {"anonymous" if is_anonymous else "from_env": True}
        return library.s3_storage(bucket=url.host, prefix=prefix or None, **_s3_service(settings), **access)
    config = {name: str(value) for name, value in settings.items() if isinstance(value, str | bool)}
    access = {"anonymous" if is_anonymous else "from_env": True}
    if url.scheme == "gs":
        return library.gcs_storage(bucket=url.host, prefix=prefix or None, config=config, **access)
    if url.scheme == "az":
        account = config.get("account_name") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
        return library.azure_storage(account=account, container=url.host, prefix=prefix, config=config, **access)
    raise TxstoreError(f"Icechunk cannot reach {url.without_secrets}. Use a path, or an s3://, gs:// or az:// URL.")


def container_for(prefix: str, options: Options) -> Any:
    """Return the container that lets Icechunk follow references below a prefix. It holds no credentials."""
    library, url = icechunk(), Url(prefix)
    if url.is_local:
        store = library.local_filesystem_store(file_path(url.text))
    elif url.is_web:
        store = library.http_store()
    elif url.scheme == "s3":
        service = _s3_service(_settings(prefix, options))
        store = library.s3_store(**service, s3_compatible=service["endpoint_url"] is not None)
    elif url.scheme == "gs":
        store = library.gcs_store({})
    else:
        account = _settings(prefix, options).get("account_name") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
        store = library.ObjectStoreConfig.Azure({"account": account})
    return library.VirtualChunkContainer(as_location(prefix), store)


def as_location(url: str) -> str:
    """Return a URL as Icechunk spells it. Its paths are percent-encoded, and ours are literal except on the web."""
    parts = Url(url)
    return url if parts.is_web else parts.origin + quote(parts.path)


def as_url(location: str) -> str:
    """Return one of Icechunk's locations as we spell it."""
    parts = Url(location)
    return normalize_url(location if parts.is_web else parts.origin + unquote(parts.path))


def _settings(location: str, options: Options) -> dict[str, Any]:
    """Return the settings with which txstore itself would reach a place."""
    if Url(location).scheme != "s3":
        return plain(location, options)
    from txstore._storage import aws  # obstore is not loaded for local work

    return aws.resolved(plain(location, options))


def _s3_service(settings: Mapping[str, Any]) -> dict[str, Any]:
    endpoint, environment = settings.get("aws_endpoint_url_s3"), os.environ
    region = settings.get("region") or environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
    return {
        "region": region or "us-east-1",
        "endpoint_url": endpoint,
        "allow_http": Url(endpoint or "").scheme == "http",
        "force_path_style": bool(endpoint) and not _is_true(settings.get("virtual_hosted_style_request")),
    }


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"
