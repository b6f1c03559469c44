"""Brings storage options to one spelling, and answers questions about them.

obstore has several names for each option, and people also know those of s3fs and gcsfs.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from txstore._storage.urls import Url

_COMMON = {"anon": "skip_signature", "anonymous": "skip_signature"}
_S3 = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "profile_name": "profile",
    "requester_pays": "request_payer",
}


def plain(url: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return options in their *plain* spelling: not nested, in lower case, under obstore's names, and with no None."""
    scheme, options = Url(url).scheme, dict(given or {})
    for nested in ("config", "client_kwargs"):
        options |= options.pop(nested, None) or {}
    if scheme == "gs" and options.get("token") == "anon":
        options["anon"] = bool(options.pop("token"))
    prefix, names = ("aws_", _COMMON | _S3) if scheme == "s3" else ("", _COMMON)
    bare = {name.lower().removeprefix(prefix): value for name, value in options.items() if value is not None}
    return {names.get(name, name): value for name, value in bare.items()}


def is_true(value: Any) -> bool:
    """Say whether an option is set, in any of the ways that obstore takes."""
    return str(value).lower() in ("true", "1", "yes", "y", "on")


def for_workers(url: str, access: Any) -> Any:
    """Return options, an obstore store or None in the form in which to pickle it. Only S3's options need changing."""
    if Url(url).scheme != "s3" or not (access is None or isinstance(access, Mapping)):
        return access
    from txstore._storage import aws  # obstore is not loaded for local work

    return aws.for_workers(plain(url, access)) or access


def service_of(url: str, options: Mapping[str, Any]) -> str:
    """Name the server or account that has a bucket, since two of them can each have a bucket of one name."""
    found = plain(url, options)
    if Url(url).scheme == "s3":
        from txstore._storage import aws

        return str(aws.endpoint_of(found) or found.get("profile") or "").rstrip("/")
    naming = sorted(str(value) for name, value in found.items() if name.endswith(("endpoint", "account_name", "_url")))
    return " ".join(naming) or os.getenv("AZURE_STORAGE_ACCOUNT_NAME", "")
