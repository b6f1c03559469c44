"""Where a visitor reaches the app, and who the visitor is."""

from __future__ import annotations

import re
from urllib.parse import quote

from starlette.requests import Request

from txstore._format.keys import join

# What is pasted into a shell or into Python must not be able to end its quotes.
_HOST = re.compile(r"[A-Za-z0-9._:\[\]-]+")
_TELLING_HEADERS = ("x-forwarded-for", "forwarded", "authorization", "user-agent")


def base_url(request: Request) -> str:
    """Where the visitor reaches the app, which a proxy may know better than the server."""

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
    """A number for all that tells one client from another. Without a cookie, those on one machine may share it."""
    return hash((request.client and request.client.host, cookie, *map(request.headers.get, _TELLING_HEADERS)))
