"""Builds obstore's clients for one place, and decides how long to go on trying a request that fails.

A client's timeouts are fixed when it is built. So there is one for each *level* of patience, and a request that stalls
is made again with the client of the next level.
"""

from __future__ import annotations

import os
import posixpath
import random
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from obstore.store import HTTPStore, S3Store, from_url

from txstore._errors import TxstoreError
from txstore._runtime import interruptibly, new_lock
from txstore._storage import aws, web
from txstore._storage.failures import Trouble, names_wrong_region, summary, trouble_of
from txstore._storage.gate import Gate
from txstore._storage.options import plain
from txstore._storage.urls import Url

T = TypeVar("T")

SILENT_SECONDS = (30, 120, 300)
"""How long a request may go without an answer, at each level of patience."""
SECONDS_OF_TROUBLE = {Trouble.OVERLOAD: 90, Trouble.OUTAGE: 15, Trouble.UNREACHABLE: 15}
"""How long to go on trying after each kind of failure. A stall is tried again until the levels run out."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 8

# obstore's own retries cannot be logged or interrupted, so they only cover a hiccup.
_QUICK_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=1)}
# Only obstore can send one part of an upload again, so at higher levels it does more of the trying.
_PATIENT_RETRIES = {"max_retries": 8, "retry_timeout": timedelta(seconds=20)}

# Options that obstore ranks below these variables, and that it gives no way to put first.
_AZURE_KEYS = (
    "AZURE_STORAGE_TOKEN",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_MASTER_KEY",
)
_GOOGLE_KEYS = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY")
_OUTRANKED = {
    "client_secret": _AZURE_KEYS,
    "federated_token_file": _AZURE_KEYS,
    "application_credentials": _GOOGLE_KEYS,
}


class Clients:
    """The clients for one URL, each built when it is first needed.

    `access` is storage options, or a ready obstore store, which is used as it is. With a ready store, or options that
    have a `retry_config`, `send` adds no retries of its own for failures that may pass.
    """

    def __init__(self, url: str, access: Any) -> None:
        self._url, self._access = url, access
        self._is_ours = isinstance(access, Mapping)
        self._retries = self._is_ours and "retry_config" not in access
        self._options: dict[str, Any] | None = None
        self._built: dict[tuple[int, bool], Any] = {}
        self._has_answered = False
        self._lock = new_lock()

    @property
    def client_options(self) -> web.ClientOptions:
        """The `client_options` that the user gave, without those that are added here."""
        return (self._access.get("client_options") if self._is_ours else self._access.client_options) or {}

    def send(self, gate: Gate, request: Callable[[Any], T], *, level: int = 0, accept_gzip: bool = False) -> T:
        """Call `request` with a client, again and again for a while if it fails in a way that may pass.

        A request that went to the wrong S3 region is made once more, in the right one.
        """
        troubled_since: float | None = None
        pause, has_moved = _FIRST_PAUSE_SECONDS, False
        while True:
            try:
                result = gate.send(partial(request, self.client(level, accept_gzip)), _is_overload)
            except TxstoreError:
                raise
            except Exception as error:
                if not has_moved and names_wrong_region(error) and self._move_to_region(error):
                    has_moved = True
                    continue
                trouble, troubled_since = trouble_of(error), troubled_since or time.monotonic()
                self._has_answered |= trouble not in (Trouble.UNREACHABLE, Trouble.STALL)
                level += trouble is Trouble.STALL
                if trouble is None or not self._is_worth_trying(trouble, level, time.monotonic() - troubled_since):
                    raise
                gate.note(f"{trouble.value}. Trying again.")
                time.sleep(random.Random().uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self._has_answered = True
                return result

    def _is_worth_trying(self, trouble: Trouble, level: int, seconds: float) -> bool:
        if not self._retries or (trouble is Trouble.UNREACHABLE and not self._has_answered):  # a wrong address
            return False
        return level < len(SILENT_SECONDS) if trouble is Trouble.STALL else seconds < SECONDS_OF_TROUBLE[trouble]

    def _move_to_region(self, error: Exception) -> bool:
        """Find the bucket's region, and have new clients built for it. Return whether it was found."""
        if self._options is None or Url(self._url).scheme != "s3":
            return False
        region = interruptibly(partial(aws.region_of, Url(self._url).host, self._options, error))
        with self._lock:
            if region and region != self._options.get("region"):
                self._options["region"] = region
                self._built.clear()
        return region is not None

    def client(self, level: int = 0, accept_gzip: bool = False) -> Any:
        """Return the client for a level of patience. With `accept_gzip`, it tells servers that it takes gzip."""
        if not self._is_ours:
            return self._access
        with self._lock:  # building a client takes milliseconds, and the first requests come together
            if (level, accept_gzip) not in self._built:
                self._built[level, accept_gzip] = self._build(level, accept_gzip)
            return self._built[level, accept_gzip]

    def _build(self, level: int, accept_gzip: bool) -> Any:
        url = Url(self._url)
        if self._options is None:
            given = plain(url.text, self._access)
            _refuse_if_outranked(url, given)
            self._options = aws.resolved(given) if url.scheme == "s3" else _azure_resolved(url, given)
        options = {"retry_config": _PATIENT_RETRIES if level else _QUICK_RETRIES, **self._options}
        client = dict(options.get("client_options") or {})
        if not {"timeout", "read_timeout"} & {*options, *client}:
            client |= {"timeout": timedelta(minutes=30), "read_timeout": timedelta(seconds=SILENT_SECONDS[level])}
        environment = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_"))}
        endpoints = [str(value) for key, value in (environment | options).items() if "endpoint" in key.lower()]
        if "allow_http" in options or any(Url(place).scheme == "http" for place in [url.text, *endpoints]):
            client.setdefault("allow_http", options.pop("allow_http", True))
        if accept_gzip:
            client["default_headers"] = {**web.headers_in(self.client_options), "Accept-Encoding": "gzip"}
        options["client_options"] = client
        try:
            if url.scheme == "s3":  # from_url cannot pass on the endpoint that outranks the environment's
                return S3Store(url.host, prefix=_without_dots(url.path).strip("/") or None, **options)
            return HTTPStore(url.text, **options) if url.is_web else from_url(_encoded(url.text), **options)
        except Exception as error:
            raise TxstoreError(f"Cannot use {url.text} with these storage options: {summary(error)}") from None


def _is_overload(error: Exception) -> bool:
    return trouble_of(error) is Trouble.OVERLOAD


def _refuse_if_outranked(url: Url, options: Mapping[str, Any]) -> None:
    """Refuse credentials in the options that obstore would silently pass over for others in the environment."""
    if url.is_web or url.scheme == "s3" or "credential_provider" in options:
        return
    for option, variables in _OUTRANKED.items():
        winners = [variable for variable in variables if os.getenv(variable)]
        if winners and any(name.endswith(option) for name in options):
            raise TxstoreError(
                f"The option {option} cannot be used for {url.text}, because obstore prefers the credentials in the "
                f"environment. Unset {' and '.join(winners)} to use it, or leave it out to use those."
            )


def _azure_resolved(url: Url, options: dict[str, Any]) -> dict[str, Any]:
    """Return options in which Azure credentials that were given beat those in the environment.

    obstore ranks them by kind, so a key or token in the environment would otherwise win. The options for other services
    are returned as they are.
    """

    def given(*endings: str) -> Any:
        return next((value for name, value in options.items() if name.endswith(endings)), None)

    key, signature = given("account_key", "access_key"), given("sas_key", "sas_token")
    if url.is_web or url.scheme == "gs" or given("storage_token", "bearer_token") or "token" in options:
        return options
    if key and os.getenv("AZURE_STORAGE_TOKEN"):
        options = {"credential_provider": aws.FixedKeys({"access_key": key}), **options}
    elif signature and not key:
        pairs = [tuple(map(unquote, pair.partition("=")[::2])) for pair in signature.lstrip("?").split("&") if pair]
        options = {"credential_provider": aws.FixedKeys({"sas_token": pairs}), **options}
    if (key or signature) and given("skip_signature") is None:
        return {**options, "skip_signature": False}
    return options


def _without_dots(path: str) -> str:
    """Resolve the `.` and `..` in a path, which are steps here as in any URL."""
    return posixpath.normpath(path) if {".", ".."} & set(path.split("/")) else path


def _encoded(url: str) -> str:
    """Escape a URL for obstore, which percent-decodes its path, while our paths are literal."""
    return url.replace("%", "%25").replace("#", "%23").replace("?", "%3F")
