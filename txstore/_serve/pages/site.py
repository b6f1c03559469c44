"""What all screens share: finding snapshots, remembering what is costly, rendering, and the headers of a reply."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from http import HTTPStatus
from importlib import resources
from typing import TYPE_CHECKING, Any, TypeVar

import jinja2
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from txstore._cache import Cache
from txstore._display import counted, size
from txstore._errors import NotFoundError, TxstoreError
from txstore._serve.failures import PageError, explained
from txstore._serve.keys import path_parts
from txstore._serve.pages import wording
from txstore._serve.pages.query import Query, link
from txstore._serve.snapshots import Snapshots
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Diff, Session, SnapshotInfo

T = TypeVar("T")

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REMEMBERED_BYTES = 64 << 20
_REMEMBERED_SECONDS = 300  # a source that was missing may be back
_BYTES_PER_ITEM = 2000
_PICTURES_AT_ONCE = 2


@dataclass(frozen=True)
class Screen:
    """A template and its values. It is given the request's `query`, unless they have one of their own."""

    template: str
    values: dict[str, Any]
    status: HTTPStatus = HTTPStatus.OK


@dataclass(frozen=True)
class Pin:
    """The snapshot that a screen stays on, though the rev by which it was opened may move."""

    rev: str
    snapshot: SnapshotInfo
    has_moved: bool

    @property
    def id(self) -> str | None:
        """What a link adds to the rev in order to stay. It is None for a rev that is an id already."""
        return None if self.snapshot.id == self.rev else self.snapshot.id


class Site:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots, self.repository = snapshots, snapshots.repository
        self.drawing = threading.Semaphore(_PICTURES_AT_ONCE)
        """Held while values are in memory, so that many visitors need no more of it than a few."""
        self.rehearsing = threading.Semaphore()
        """Held while a merge is tried, which may take as long as the merge would."""
        self._remembered: Cache[Any] = Cache(_REMEMBERED_BYTES)
        self._templates = _templates(Url(self.repository.url).without_secrets.rstrip("/").rpartition("/")[2])

    def endpoint(self, make: Callable[[Site, Query], Screen | dict[str, Any]]) -> Callable[[Request], Response]:
        """Wrap a screen, or an answer for the script, as a route. Any failure becomes a page. It runs in a thread."""

        def answer(request: Request) -> Response:
            query = Query(request, request.scope["path"].rpartition("/")[2] or "./")
            try:
                made = make(self, query)
                return self._render(made, query) if isinstance(made, Screen) else JSONResponse(made, headers=_HEADERS)
            except Exception as error:
                problem = explained(error, request.url.path)
                return self._render(Screen("problem.html", {"problem": problem}, problem.status), query)

        return answer

    def snapshot(self, rev: str) -> SnapshotInfo:
        try:
            return self.repository.lookup_snapshot(rev)
        except NotFoundError:
            raise PageError(f"There is no branch, tag or snapshot “{rev}”.", HTTPStatus.NOT_FOUND) from None
        except TxstoreError as error:
            if type(error) is not TxstoreError:
                raise
            raise PageError(f"Several ids begin with “{rev}”. Give more of it.", HTTPStatus.BAD_REQUEST) from None

    def live_snapshot(self, rev: str) -> SnapshotInfo:
        snapshot = self.snapshot(rev)
        if snapshot.expired:
            raise PageError(f"The snapshot {wording.short(snapshot.id)} has expired.", HTTPStatus.GONE)
        return snapshot

    def session(self, rev: str) -> Session:
        """Return a session at a rev. For an id that has been asked for lately, that takes no request."""
        try:
            return self._snapshots.session(rev)
        except TxstoreError:
            self.live_snapshot(rev)  # to say why, if the rev is to blame
            raise

    def pin(self, rev: str, snapshot_id: str) -> Pin:
        """Return the snapshot with an id, as one that a rev pointed at. With no id, it is where the rev points now."""
        snapshot = self.live_snapshot(snapshot_id or rev)
        return Pin(rev, snapshot, bool(snapshot_id) and self.id_of(rev) != snapshot.id)

    def id_of(self, rev: str) -> str | None:
        """Return the id that a rev points at now, or None if there is no such rev any more."""
        try:
            return self.snapshot(rev).id
        except PageError:
            return None

    def remembered(self, key: Hashable, make: Callable[[], T], count: Callable[[T], int] = lambda _: 1) -> T:
        """Return what was made for a key in the last few minutes, or else make it. `count` tells its small items."""

        def load() -> tuple[T, int]:
            made = make()
            return made, _BYTES_PER_ITEM * count(made)

        found: T = self._remembered.get((key, time.monotonic() // _REMEMBERED_SECONDS), load)
        return found

    def diff(self, old_id: str, new_id: str) -> Diff:
        def count(diff: Diff) -> int:
            lists = diff.added, diff.removed, diff.changed, diff.keys_added, diff.keys_removed, diff.keys_changed
            return sum(map(len, lists))

        return self.remembered(("diff", old_id, new_id), lambda: self.repository.diff(old_id, new_id), count)

    def _render(self, screen: Screen, query: Query) -> Response:
        # Only the page for an unknown address is not at the app's root.
        root = "../" * (len(path_parts(query.request.scope)) - 1)
        html = self._templates.get_template(screen.template).render({"query": query, "root": root} | screen.values)
        # JSON can hold half of a surrogate pair, and UTF-8 cannot.
        return Response(html.encode(errors="replace"), screen.status, _HEADERS, "text/html")


def not_found(site: Site, query: Query) -> Screen:
    raise PageError("There is nothing at this address.", HTTPStatus.NOT_FOUND)


def static_file(name: str, media_type: str) -> Callable[[Request], Response]:
    content = (resources.files(__package__) / "static" / name).read_bytes()
    return lambda request: Response(content, headers=_HEADERS, media_type=media_type)


def _templates(repository_name: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(link=link, repository_name=repository_name)
    templates.filters.update(
        size=size,
        short=wording.short,
        subject=wording.subject,
        moment=wording.moment,
        counted=counted,
        lengths=wording.lengths,
        type_name=wording.type_name,
        value=wording.value,
    )
    return templates
