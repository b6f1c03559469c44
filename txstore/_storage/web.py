"""Handles what web servers send and obstore cannot take: replies without a length, and compression on the way.

The requests here are made with urllib, using the headers, proxy and certificates that the user gave for obstore.
"""

from __future__ import annotations

import contextlib
import gzip
import http.client
import io
import ipaddress
import re
import ssl
import string
import urllib.error
import urllib.request
import zlib
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import IO, Any
from urllib.parse import quote, urlsplit

from txstore._errors import StorageError
from txstore._storage.base import Bytes, ObjectInfo
from txstore._storage.failures import StatusError

ClientOptions = Mapping[str, Any]
"""obstore's `client_options`, which hold for the requests that are made here too."""

LARGEST_WHOLE_BYTES = 1 << 30
"""The size limit for an object that can only be had whole, however little of it is wanted."""

_SILENT_SECONDS = 120
_COMPRESSIONS = {"gzip", "x-gzip", "br", "compress", "deflate", "zstd"}


def bare_etag(etag: str | None) -> str | None:
    """Return an ETag without its quotes or its `W/`, as stamps hold it."""
    return etag and etag.removeprefix("W/").strip('"')


def compressions_in(content_encoding: str | None) -> list[str]:
    """Return the compressions that a Content-Encoding header names, in the order in which they were applied.

    Anything else is ignored, since people also put such things as "utf-8" in that header.
    """
    names = [each.strip() for each in (content_encoding or "").lower().split(",")]
    return [name for name in names if name in _COMPRESSIONS]


def decompressed(data: Bytes, compressions: Sequence[str], url: str) -> Bytes:
    """Undo the compressions that a reply was sent with. Any but gzip raises."""
    for name in reversed(compressions):
        if "gzip" not in name:
            raise StorageError(f"{url} is sent with Content-Encoding: {name}. Only gzip is understood: download it.")
        try:
            data = _read_whole(gzip.GzipFile(fileobj=io.BytesIO(data)), url)  # type: ignore[arg-type]
        except (OSError, EOFError, zlib.error):
            raise StorageError(f"{url} is sent with Content-Encoding: gzip, but is not valid gzip.") from None
    return data


def headers_in(client: ClientOptions) -> dict[str, str | bytes]:
    agent = {"User-Agent": client["user_agent"]} if "user_agent" in client else {}
    return {**agent, **(client.get("default_headers") or {})}


def download(
    url: str, client: ClientOptions, start: int = 0, length: int | None = None
) -> tuple[Bytes, ObjectInfo, list[str]]:
    """Fetch a range of a file that is known to exist, or all of it if the server gives no usable range.

    Return the bytes as they were sent, facts about the whole file, and the compressions that are on the bytes.
    """
    request = _request(url, headers_in(client))
    is_ranged = bool(start or length is not None)
    if is_ranged:
        request.add_header("Range", f"bytes={start}-{'' if length is None else start + length - 1}")
    try:
        with _opener(url, client).open(request, timeout=_SILENT_SECONDS) as reply:
            data, sent = _read_whole(reply, url), reply.headers
            if reply.length:
                raise http.client.IncompleteRead(data, reply.length)
    except urllib.error.HTTPError as error:
        raise StatusError(error.code, error.reason) from None
    except (OSError, http.client.HTTPException) as error:
        raise ConnectionError(f"the connection failed: {error}") from None
    size, compressions = len(data), compressions_in(sent["Content-Encoding"])
    if reply.status == 206:
        extent = re.fullmatch(rf"bytes {start}-{start + len(data) - 1}/(\d+)", sent["Content-Range"] or "")
        if not is_ranged:
            raise StorageError(f"The server of {url} sent a part of it, when it was asked for all.")
        if compressions or not extent:
            return download(url, client)
        size = int(extent[1])
    modified_ns = None
    with contextlib.suppress(ValueError):
        modified_ns = round(parsedate_to_datetime(sent["Last-Modified"]).timestamp()) * 10**9
    return data, ObjectInfo(size, bare_etag(sent["ETag"]), modified_ns), compressions


def _request(url: str, headers: Mapping[str, str | bytes]) -> urllib.request.Request:
    """Build a request. The URL is encoded and loses any user, which urllib would take for part of the host."""
    parts = urlsplit(url)
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(quote(address, safe=string.punctuation))
    for name, value in headers.items():
        request.add_unredirected_header(name, value.decode() if isinstance(value, bytes) else value)
    return request


def _opener(url: str, client: ClientOptions) -> urllib.request.OpenerDirector:
    """Build an opener that uses the proxy and the certificates in obstore's client options."""
    handlers: list[Any] = [_KeepingHeaders]
    if proxy := client.get("proxy_url"):
        is_direct = _is_listed(urlsplit(url).hostname or "", client.get("proxy_excludes") or "")
        handlers.append(urllib.request.ProxyHandler({} if is_direct else {"http": proxy, "https": proxy}))
    certificates = [client[name] for name in ("root_certificate", "proxy_ca_certificate") if client.get(name)]
    trusts_any = str(client.get("allow_invalid_certificates")).lower() in ("true", "1")
    if certificates or trusts_any:
        context = ssl.create_default_context()
        for pem in certificates:
            context.load_verify_locations(cadata=pem.decode() if isinstance(pem, bytes) else pem)
        if trusts_any:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        handlers.append(urllib.request.HTTPSHandler(context=context))
    return urllib.request.build_opener(*handlers)


def _is_listed(host: str, excludes: str) -> bool:
    """Say whether a host is in a list like NO_PROXY, in which each entry is a host, a domain, a network or `*`."""
    for entry in (each.strip().lower().lstrip(".") for each in excludes.split(",")):
        if entry in ("*", host) or host.endswith(f".{entry}"):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


class _KeepingHeaders(urllib.request.HTTPRedirectHandler):
    """Sends the user's headers on after a redirect to the same scheme and host, and after no other."""

    def redirect_request(self, req: urllib.request.Request, *arguments: Any) -> Any:
        following = super().redirect_request(req, *arguments)
        if following and (following.type, following.host) == (req.type, req.host):
            following.unredirected_hdrs.update(req.unredirected_hdrs)
        return following


def header_of(url: str, name: str, client: ClientOptions) -> str | None:
    """Return one header of the reply to a HEAD, whatever its status. Return None if it has none, or no reply comes."""
    try:
        with _opener(url, client).open(urllib.request.Request(url, method="HEAD"), timeout=10) as reply:
            value: str | None = reply.headers[name]
    except urllib.error.HTTPError as error:
        value = error.headers[name]
    except (OSError, ValueError, http.client.HTTPException):
        value = None
    return value


def _read_whole(stream: IO[bytes], url: str) -> bytes:
    data = io.BytesIO()
    while block := stream.read(1 << 20):
        if data.write(block) and data.tell() > LARGEST_WHOLE_BYTES:
            raise StorageError(f"{url} can only be read whole, and is over the limit of 1 GiB for that. Download it.")
    return data.getvalue()
