"""Who a visitor is, where they reach the app, and whether they may read.

A web page elsewhere must not be able to read from a server that is meant for this machine alone.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection
from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from txstore._format.keys import join

SNAPSHOT_HEADER = "Txstore-Snapshot"
"""Names the snapshot that a reply came from."""

# What is pasted into a shell or into Python must not be able to end its quotes.
_HOST = re.compile(r"[A-Za-z0-9._:\[\]-]+")
_TELLING_HEADERS = ("x-forwarded-for", "forwarded", "authorization", "user-agent")


def base_url(request: Request) -> str:
    """Return the URL at which the visitor reaches the app. A proxy's headers count for more than the server's view."""

    def forwarded(name: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()

    scheme = forwarded("proto") if forwarded("proto") in ("http", "https") else request.scope["scheme"]
    hosts = (forwarded("host"), request.headers.get("host", ""), "localhost")
    host = next(host for host in hosts if _HOST.fullmatch(host))
    prefix, root = quote(forwarded("prefix").strip("/"), "/%"), quote(request.scope.get("root_path", "").strip("/"))
    # A proxy and the server's own settings may both tell of the same prefix.
    below = root if f"{root}/".startswith(f"{prefix}/") else join(prefix, root)
    return join(f"{scheme}://{host}", below)


def client_of(request: Request, cookie: str | None) -> int:
    """Return a number that tells one client from another. Without a cookie, those on one machine may share it."""
    return hash((request.client and request.client.host, cookie, *map(request.headers.get, _TELLING_HEADERS)))


class HostCheck:
    """Refuses a request on loopback for a foreign host, which means that somebody has pointed their name at us."""

    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, {name.lower() for name in allowed}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self._is_foreign(scope):
            words = "This server answers only to localhost. Behind a proxy, start it with --allow-host NAME.\n"
            await PlainTextResponse(words, HTTPStatus.FORBIDDEN)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _is_foreign(self, scope: Scope) -> bool:
        address, _ = scope.get("server") or ("", None)
        if "*" in self._allowed or not is_loopback(address):
            return False
        host = Headers(scope=scope).get("host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return not (is_loopback(name) or name in self._allowed)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Cors(CORSMiddleware):
    """Lets the web pages of some origins read, with ranges and conditions."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        super().__init__(
            app,
            allow_origins=[origin.rstrip("/") for origin in origins],
            allow_methods=["GET", "HEAD"],
            allow_headers=["Range", "If-Match", "If-None-Match", "If-Range"],
            expose_headers=["Accept-Ranges", "Content-Length", "Content-Range", "ETag", SNAPSHOT_HEADER],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_varying(message: Message) -> None:
            # Otherwise a reply that was cached for a request with no origin is reused, and refused, for one with.
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if "Origin" not in headers.get("Vary", ""):
                    headers.add_vary_header("Origin")
            await send(message)

        await super().__call__(scope, receive, send_varying)
