"""The ASGI app, with its routes and middleware."""

from __future__ import annotations

import importlib.util
from collections.abc import Awaitable, Callable, Iterable

from txstore._api.repository import Repository
from txstore._errors import TxstoreError
from txstore._export.view import VIEWS
from txstore._serve.failures import log
from txstore._serve.snapshots import Snapshots
from txstore._storage.urls import Url

_TIPS_CHECKED = 20
_FOLDERS_NAMED = 10


def asgi_app(
    repo: Repository, *, cors: str | Iterable[str] | None = None, allowed_hosts: Iterable[str] = ()
) -> Callable[..., Awaitable[None]]:
    """Return a read-only ASGI app for a repository. `/VIEW/REV/KEY` is plain Zarr, and `/` is a web page.

    VIEW is `stored`, `v2` or `plain`. A `/` in REV is percent-encoded. Failures go to the logger `txstore.serve`.

    - `cors`: the origins whose web pages may read it, or "*" for all.
    - `allowed_hosts`: names besides localhost that it answers to on loopback, as behind a proxy, or "*" for all.

    Raises TxstoreError if the extra `serve` is not installed.

        uvicorn.run(txstore.asgi_app(txstore.Repository.open("weather")))
    """
    if not isinstance(repo, Repository):
        raise TxstoreError(f"Expected a Repository, from Repository.open, and not {type(repo).__name__}.")
    require_installed("starlette", "jinja2", "PIL")
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.routing import Route

    from txstore._serve import pages
    from txstore._serve.keys import Keys
    from txstore._serve.visitors import Cors, HostCheck

    _warn_of_sources(repo)
    snapshots = Snapshots(repo)
    keys = Keys(snapshots)
    routes = [*(Route(f"/{view}/{{rest:path}}", keys.get) for view in VIEWS), *pages.routes(snapshots)]
    middleware = [Middleware(HostCheck, _listed(allowed_hosts))]
    if cors:
        middleware.append(Middleware(Cors, _listed(cors)))
    return Starlette(routes=routes, middleware=middleware)


def require_installed(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise TxstoreError(f'Serving needs {module}. In a clone of txstore, run: pip install ".[serve]"')


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _warn_of_sources(repo: Repository) -> None:
    """Log the folders of sources that are not allowed, since GDAL shows a chunk that it cannot get as fill values."""
    refs = [*sorted(repo.list_branches(), key=lambda name: (name != "main", name)), *sorted(repo.list_tags())]
    tips = {repo.lookup_snapshot(ref).id for ref in refs[:_TIPS_CHECKED]}
    sources = (source for tip in tips for source in repo.list_sources(tip))
    folders = sorted({Url(each.url).without_secrets.rpartition("/")[0] for each in sources if not each.allowed})
    for folder in folders[:_FOLDERS_NAMED]:
        log.warning("Chunks in %s/ cannot be served. If you trust it, allow it: --allow, or allow_virtual.", folder)
    if (more := len(folders) - _FOLDERS_NAMED) > 0:
        log.warning("Nor can those in %d more folders. `txstore sources list` names them.", more)
