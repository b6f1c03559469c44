"""What all screens share: finding snapshots and nodes, rendering, and the headers of a reply."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from importlib import resources
from typing import TYPE_CHECKING, Any

import jinja2
from starlette.requests import Request
from starlette.responses import Response

from txstore._cache import Cache
from txstore._dataset.comparison import Budget, TooMuchError
from txstore._dataset.value_diff import compare_values
from txstore._display import counted, size
from txstore._errors import NotFoundError, TxstoreError
from txstore._serve.failures import PageError, explained
from txstore._serve.pages import wording
from txstore._serve.pages.pictures.bounded_array import MOST_BYTES, MOST_CHUNKS
from txstore._serve.pages.query import Query, link
from txstore._serve.snapshots import Snapshots
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Diff, SnapshotInfo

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
_DIFFS_BYTES = 32 << 20
_BYTES_PER_DIFFERENCE = 2000
_PICTURES_AT_ONCE = 2


@dataclass(frozen=True)
class Screen:
    template: str
    values: dict[str, Any]
    status: HTTPStatus = HTTPStatus.OK


class Site:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots, self.repository = snapshots, snapshots.repository
        self.drawing = threading.Semaphore(_PICTURES_AT_ONCE)
        """Held while values are in memory, so that many visitors need no more of it than a few."""
        self._diffs: Cache[Diff] = Cache(_DIFFS_BYTES)
        self._figures: Cache[list[tuple[str, str]]] = Cache(_DIFFS_BYTES // 32)
        self._templates = _templates(Url(self.repository.url).without_secrets.rstrip("/").rpartition("/")[2])

    def endpoint(self, make: Callable[[Site, Query], Screen]) -> Callable[[Request], Response]:
        """Wrap a screen as a route, which shows any failure as a page. Starlette calls it in a thread."""

        def answer(request: Request) -> Response:
            query = Query(request, request.scope["path"].rpartition("/")[2] or "./")
            try:
                return self._render(make(self, query), query)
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

    def diff(self, old_id: str, new_id: str) -> Diff:
        def load() -> tuple[Diff, int]:
            diff = self.repository.diff(old_id, new_id)
            lists = diff.added, diff.removed, diff.changed, diff.keys_added, diff.keys_removed, diff.keys_changed
            return diff, _BYTES_PER_DIFFERENCE * sum(map(len, lists))

        return self._diffs.get((old_id, new_id), load)

    def figures(self, old_id: str, new_id: str, path: str) -> list[tuple[str, str]]:
        """Return the figures of `txstore diff --values`, or none if they would take more reading than a picture."""

        def load() -> tuple[list[tuple[str, str]], int]:
            with self.drawing, contextlib.suppress(TooMuchError):
                found = compare_values(self.diff(old_id, new_id), path, Budget(MOST_CHUNKS, MOST_BYTES))
                return list(found.lines()), _BYTES_PER_DIFFERENCE
            return [], _BYTES_PER_DIFFERENCE

        return self._figures.get((old_id, new_id, path), load)

    def _render(self, screen: Screen, query: Query) -> Response:
        html = self._templates.get_template(screen.template).render(screen.values, query=query)
        # JSON can hold half of a surrogate pair, and UTF-8 cannot.
        return Response(html.encode(errors="replace"), screen.status, _HEADERS, "text/html")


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
