"""From txstore's way to name a place, a URL with obstore's options, to Icechunk's."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from txstore._errors import TxstoreError
from txstore._formats.icechunk.credentials import cannot_pass_on, identity_in, setting
from txstore._storage.base import Options, Storage
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.options import is_true, plain
from txstore._storage.urls import Url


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


def options_of(place: Any, options: Options) -> Options:
    """Return the options that reach a place. An obstore store holds its own."""
    if isinstance(place, str | os.PathLike | Storage):
        return options
    held = {name: getattr(place, name, None) for name in ("client_options", "credential_provider")}
    return {**getattr(place, "config", {}), **held}


def storage_at(location: str, options: Options) -> Any:
    """Return Icechunk's storage for a URL and obstore's options."""
    library, url = icechunk(), Url(location)
    if url.is_local:
        return library.local_filesystem_storage(file_path(url.text))
    if not (url.is_web or url.scheme in ("s3", "gs", "az")):
        raise TxstoreError(f"Icechunk cannot reach {url.without_secrets}. Use a path, or an s3://, gs:// or az:// URL.")

    from txstore._storage.web import headers_in  # nothing for the network is loaded for local work

    prefix, settings = url.path.strip("/"), _settings(location, options)
    client = settings.get("client_options") or {}
    headers = {name: each.decode() if isinstance(each, bytes) else each for name, each in headers_in(client).items()}
    config = {name: str(value) for name, value in (client | settings).items() if isinstance(value, str | bool)}
    if Url(setting(settings, "endpoint") or "").scheme == "http":
        config.setdefault("allow_http", "true")
    if url.is_web:
        return library.http_storage(location, config or None, headers or None)
    identity = identity_in(url.scheme, settings)
    if url.scheme in ("s3", "gs"):
        place = {"bucket": url.host, "prefix": prefix or None, "headers": headers or None}
        if url.scheme == "s3":
            return library.s3_storage(**place, **_s3_service(settings), **identity)
        return library.gcs_storage(**place, config=config, **identity)
    if client.get("default_headers"):
        raise cannot_pass_on("default_headers", "Leave it out, or copy the repository to a disk first.")
    credentials = library.azure_credentials(**identity)  # azure_storage itself takes no provider
    return library.Storage.new_azure_blob(_azure_account(settings), url.host, prefix, credentials, config=config)


def container_for(prefix: str, options: Options) -> Any:
    """Return the container that lets Icechunk follow references below a prefix. It holds no credentials."""
    library, url = icechunk(), Url(prefix)
    if url.is_local:
        store = library.local_filesystem_store(file_path(url.text))
    elif url.is_web:
        store = library.http_store()
    elif url.scheme == "s3":
        service = _s3_service(_settings(prefix, options))
        if endpoint := service["endpoint_url"]:
            service["endpoint_url"] = Url(endpoint).without_secrets
        store = library.s3_store(**service, s3_compatible=bool(endpoint))
    elif url.scheme == "gs":
        store = library.gcs_store({})
    else:
        store = library.ObjectStoreConfig.Azure({"account": _azure_account(_settings(prefix, options))})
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

    given = plain(location, options)
    of_provider = plain(location, getattr(given.get("credential_provider"), "config", None))
    of_environment = {name: os.getenv(f"AWS_{name.upper()}") for name in ("skip_signature", "request_payer")}
    return of_environment | aws.resolved(of_provider | given)


def _s3_service(settings: Mapping[str, Any]) -> dict[str, Any]:
    endpoint, environment = settings.get("aws_endpoint_url_s3"), os.environ
    region = settings.get("region") or environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
    return {
        "region": region or "us-east-1",
        "endpoint_url": endpoint,
        "allow_http": Url(endpoint or "").scheme == "http",
        "force_path_style": bool(endpoint) and not is_true(settings.get("virtual_hosted_style_request")),
        "requester_pays": is_true(settings.get("request_payer")),
    }


def _azure_account(settings: Mapping[str, Any]) -> str:
    return str(setting(settings, "account_name") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", ""))
