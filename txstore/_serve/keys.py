"""`/VIEW/REV/KEY`: the keys of a snapshot, with ranges and conditions."""

from __future__ import annotations

import asyncio
import itertools
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.types import Scope

from txstore._api.door import Item
from txstore._errors import NotFoundError
from txstore._export.listing import is_metadata
from txstore._export.view import View
from txstore._runtime import PARALLEL_REQUESTS
from txstore._serve.failures import log, report
from txstore._serve.pins import Moves, Pins
from txstore._serve.snapshots import Snapshots
from txstore._serve.visitors import SNAPSHOT_HEADER, base_url, client_of
from txstore._storage.base import Bytes

_CLIENT_COOKIE = "txstore-client"
_PIECE_BYTES = 8 << 20
_ONE_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)
_FOR_EVER = "max-age=31536000, immutable"
_ALWAYS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}


class Keys:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots, self._pins, self._moves = snapshots, Pins(), Moves(snapshots.repository)
        # Each thread comes to hold a decoder and an arena of its own, so more would only add memory.
        self._threads = ThreadPoolExecutor(PARALLEL_REQUESTS, thread_name_prefix="txstore-serve")

    async def get(self, request: Request) -> Response:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._answer, request)

    def _answer(self, request: Request) -> Response:
        name, *parts = path_parts(request.scope)
        try:
            view, rev, key = self._open(name, parts)
        except NotFoundError as error:
            # Zarr would read a 404 for a chunk as fill, though it is the whole branch that has gone.
            is_opening = len(parts) < 2 or not parts[-1] or is_metadata(parts[-1])
            return _refusal(HTTPStatus.NOT_FOUND if is_opening else HTTPStatus.GONE, str(error))
        except Exception as error:
            return _refusal(*report(error, request.url.path))
        try:
            cookie = request.cookies.get(_CLIENT_COOKIE)
            if rev == view.session.snapshot_id:
                return _reply(request, view, key, {"Cache-Control": _FOR_EVER})
            if is_metadata(key):
                reply = _reply(request, view, key, {})
                if request.method == "GET" and reply.status_code < HTTPStatus.BAD_REQUEST:
                    if cookie is None:
                        reply.set_cookie(_CLIENT_COOKIE, cookie := secrets.token_hex(8), httponly=True)
                    for sent in (cookie, None):  # it may keep no cookies, and its workers do not have them
                        self._pins.note((client_of(request, sent), name, rev), key, view.session.snapshot_id)
                return reply
            if pinned := self._pins.snapshot_for((client_of(request, cookie), name, rev), key):
                return _reply(request, self._snapshots.view(name, pinned), key, {})
            if self._moves.may_have_moved(rev, view.session, key):
                return _unplaced(request, rev, f"{base_url(request)}/{name}/{view.session.snapshot_id}")
            return _reply(request, view, key, {})
        except Exception as error:
            return _refusal(*report(error, request.url.path))

    def _open(self, name: str, parts: list[str]) -> tuple[View, str, str]:
        """Return the view, the rev and the key that a path names.

        The rev is the first part. Failing that it is the longest branch or tag that fits, since some clients and
        proxies decode the `%2F` in a name.
        """
        try:
            return self._snapshots.view(name, parts[0]), parts[0], "/".join(parts[1:])
        except NotFoundError:
            repository, path = self._snapshots.repository, "/".join(parts)
            refs = repository.list_branches() | repository.list_tags()
            rev = max((ref for ref in refs if path.startswith(f"{ref}/")), key=len, default=None)
            if rev is None:
                raise
            return self._snapshots.view(name, rev), rev, path[len(rev) + 1 :]


def path_parts(scope: Scope) -> list[str]:
    """Return the parts of the path below the app's root. They are split before decoding, so a rev can hold a slash."""
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    raw = scope.get("raw_path")
    parts = list(map(unquote, raw.decode("latin1").partition("?")[0].split("/"))) if raw else []
    if "/".join(parts) != path:  # the server gives none, or a middleware has changed the path
        parts = path.split("/")
    return parts[1 + (root.count("/") if path.startswith(f"{root}/") else 0) :]


def _reply(request: Request, view: View, key: str, caching: dict[str, str]) -> Response:
    item = view.find(key)
    if item is None:
        return _refusal(HTTPStatus.NOT_FOUND, "There is no such key. A Zarr client can open a group's URL.")
    headers = _ALWAYS | caching | {"ETag": f'"{item.tag}"', "Accept-Ranges": "bytes"}
    headers[SNAPSHOT_HEADER] = view.session.snapshot_id
    headers["Content-Type"] = "application/json" if is_metadata(key) else "application/octet-stream"
    return _send(request, item, headers)


def _unplaced(request: Request, rev: str, pinned_url: str) -> Response:
    """Refuse a chunk to a client whose metadata may be of another snapshot, and name a URL that is safe."""
    words = (
        f"Steps may have moved on {rev!r}, and the server does not know which version's metadata this client has. "
        f"Open {pinned_url}, which stays the same."
    )
    log.warning("%r was refused: %s", request.url.path, words)
    return _refusal(HTTPStatus.CONFLICT, words)


def _send(request: Request, item: Item, headers: dict[str, str]) -> Response:
    asked, tag = request.headers, headers["ETag"]
    if "if-match" in asked and not _names(asked["if-match"], tag):
        return _refusal(HTTPStatus.PRECONDITION_FAILED, "The key has changed. To read one snapshot, name its id.")
    if _names(asked.get("if-none-match", "").replace("W/", ""), tag):
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    status, start, stop = HTTPStatus.OK, 0, item.size
    # HTTP defines ranges only for GET, so HEAD describes the whole value.
    if request.method == "GET" and (part := _range(asked, tag)) is not None:
        start, stop, _ = part.indices(item.size)
        if start >= stop:
            refusal = _refusal(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, "The range is outside the value.")
            refusal.headers["Content-Range"] = f"bytes */{item.size}"
            return refusal
        status, headers["Content-Range"] = HTTPStatus.PARTIAL_CONTENT, f"bytes {start}-{stop - 1}/{item.size}"
    headers["Content-Length"] = str(stop - start)
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)
    pieces = item.pieces(start, stop, _PIECE_BYTES)
    first = next(pieces, b"")  # before the status is sent, so that most failures can still be told
    if stop - start <= _PIECE_BYTES:
        return Response(bytes(first), status, headers)
    return StreamingResponse(itertools.chain([first], _logged(pieces, request.url.path)), status, headers)


def _logged(pieces: Iterator[Bytes], path: str) -> Iterator[Bytes]:
    """Pass on the later pieces of a reply, and log a failure. That cuts the reply short, which clients notice."""
    try:
        yield from pieces
    except Exception as error:
        report(error, path)
        raise


def _names(condition: str, tag: str) -> bool:
    return any(each.strip() in (tag, "*") for each in condition.split(","))


def _range(asked: Headers, tag: str) -> slice | None:
    """Return the one range that a request asks for, or None for the whole value.

    A request for several ranges also gets the whole value, as HTTP allows.
    """
    match = _ONE_RANGE.fullmatch(asked.get("range", "").strip())
    if match is None or asked.get("if-range", tag) != tag:
        return None
    first, last = match.groups()
    if not first:
        return None if not last else slice(-int(last), None) if int(last) else slice(0)
    if last and int(last) < int(first):
        return None
    return slice(int(first), int(last) + 1 if last else None)


def _refusal(status: HTTPStatus, words: str) -> Response:
    return PlainTextResponse(words + "\n", status, _ALWAYS)
