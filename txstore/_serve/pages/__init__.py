"""The web page. Its screens are side by side at the app's root, so that relative links work below any prefix."""

from __future__ import annotations

from starlette.routing import BaseRoute, Route

from txstore._serve.pages import answers, browse, commit, compare, coverage, history, refs, verdict
from txstore._serve.pages.site import Site, not_found, static_file
from txstore._serve.snapshots import Snapshots


def routes(snapshots: Snapshots) -> list[BaseRoute]:
    site = Site(snapshots)
    return [
        Route("/", site.endpoint(history.history)),
        Route("/refs", site.endpoint(refs.refs)),
        Route("/browse", site.endpoint(browse.browse)),
        Route("/coverage", site.endpoint(coverage.coverage)),
        Route("/commit", site.endpoint(commit.commit)),
        Route("/change", site.endpoint(commit.change)),
        Route("/compare", site.endpoint(compare.compare)),
        Route("/verdict", site.endpoint(verdict.verdict)),
        Route("/value", site.endpoint(answers.value)),
        Route("/tip", site.endpoint(answers.tip)),
        Route("/page.css", static_file("page.css", "text/css")),
        Route("/page.js", static_file("page.js", "text/javascript")),
        Route("/pointer.js", static_file("pointer.js", "text/javascript")),
        Route("/{rest:path}", site.endpoint(not_found)),
    ]
