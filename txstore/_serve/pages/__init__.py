"""The web page."""

from __future__ import annotations

from starlette.routing import BaseRoute

from txstore._serve.snapshots import Snapshots


def routes(snapshots: Snapshots) -> list[BaseRoute]:
    return []
