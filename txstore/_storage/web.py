"""What web servers send and obstore cannot take: replies without a length, and compression on the way."""

from __future__ import annotations

import contextlib
import gzip
import http.client
import io
import urllib.error
import urllib.request
import zlib
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import IO

from txstore._errors import StorageError
from txstore._storage.base import Bytes, ObjectInfo
from txstore._storage.failures import StatusError

LARGEST_WHOLE_BYTES = 1 << 30
"""For an object that can only be had whole, however little of it is wanted."""

_SILENT_SECONDS = 120
_COMPRESSIONS = {"gzip", "x-gzip", "br", "compress", "deflate", "zstd"}


def bare_etag(etag: str | None) -> str | None:
    return etag and etag.removeprefix("W/").strip('"')


def compressions_in(content_encoding: str | None) -> list[str]:
    """People also put such things as "utf-8" in that header."""
    return [name for each in (content_encoding or "").lower().split(",") if (name := each.strip()) in _COMPRESSIONS]


def decompressed(data: Bytes, compressions: Sequence[str], url: str) -> Bytes:
    for name in reversed(compressions):
        if "gzip" not in name:
            raise StorageError(f"{url} is sent with Content-Encoding: {name}. Only gzip is understood: download it.")
        try:
            data = _read_whole(gzip.GzipFile(fileobj=io.BytesIO(data)), url)  # type: ignore[arg-type]
        except (OSError, EOFError, zlib.error):
            raise StorageError(f"{url} is sent with Content-Encoding: gzip, but is not valid gzip.") from None
    return data


def download(url: str, headers: Mapping[str, str | bytes]) -> tuple[Bytes, ObjectInfo, list[str]]:
    """A reply of any length as it was sent, what it says of the object, and how it is compressed."""
    request = urllib.request.Request(url)
    for name, value in headers.items():
        request.add_unredirected_header(name, value.decode() if isinstance(value, bytes) else value)
    try:
        with urllib.request.urlopen(request, timeout=_SILENT_SECONDS) as reply:
            data, sent = _read_whole(reply, url), reply.headers
            if reply.length:
                raise http.client.IncompleteRead(data, reply.length)
    except urllib.error.HTTPError as error:
        raise StatusError(error.code, error.reason) from None
    modified_ns = None
    with contextlib.suppress(ValueError):
        modified_ns = round(parsedate_to_datetime(sent["Last-Modified"]).timestamp()) * 10**9
    return data, ObjectInfo(len(data), bare_etag(sent["ETag"]), modified_ns), compressions_in(sent["Content-Encoding"])


def header_of(url: str, name: str) -> str | None:
    """One header of the reply to a HEAD, whatever its status."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=10) as reply:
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
