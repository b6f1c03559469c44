"""The web page. Its screens are side by side at the app's root, so that relative links work below any prefix."""

from __future__ import annotations

from starlette.routing import BaseRoute, Route

from txstore._serve.pages import browse, change, commit, history
from txstore._serve.pages.site import Site, static_file
from txstore._serve.snapshots import Snapshots


def routes(snapshots: Snapshots) -> list[BaseRoute]:
    site = Site(snapshots)
    return [
        Route("/", site.endpoint(history.history)),
        Route("/refs", site.endpoint(history.refs)),
        Route("/browse", site.endpoint(browse.browse)),
        Route("/commit", site.endpoint(commit.commit)),
        Route("/change", site.endpoint(change.change)),
        Route("/page.css", static_file("page.css", "text/css")),
        Route("/page.js", static_file("page.js", "text/javascript")),
    ]
