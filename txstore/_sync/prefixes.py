"""The prefixes of a *rewrite*, which says that the files below one prefix have copies below another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from txstore._errors import TxstoreError
from txstore._objects.allowlist import AllowList
from txstore._objects.sources import Sources, source_url
from txstore._storage.base import Options
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url
from txstore._tree.connection import Connection
from txstore._tree.relocations import relocated_url

Rewrite = Mapping[Any, str | os.PathLike[str]]
"""Its keys are paths or URLs too."""


class Prefixes:
    """Maps the URLs of originals to those of their copies, and has the means to look at both.

    Those are the allowed prefixes of the repository that was asked. The user has named these too, so they may also be
    looked at if they are on disk, or in the bucket of either repository, whose options are at hand.
    """

    def __init__(self, rewrite: Rewrite | None, own: Connection, other_url: str, other_options: Options) -> None:
        pairs = list(rewrite.items()) if isinstance(rewrite, Mapping) else []
        is_valid = all(isinstance(prefix, str | os.PathLike) for pair in pairs for prefix in pair)
        if not (is_valid and isinstance(rewrite, Mapping | None)):
            raise TxstoreError("rewrite must map each old prefix to a new one, as in {'/scratch/': 's3://archive/'}.")
        urls = [[source_url(normalize_url(prefix), own.sources.allowed) for prefix in pair] for pair in pairs]
        self._pairs = sorted(urls, key=lambda pair: -len(pair[0]))
        self._unused = {old for old, _ in urls}
        self._unmatched: str | None = None
        self._lookers = [own.sources]
        for home in (own.sources.allowed.home, (other_url, other_options)):
            named = (Url(prefix) for pair in urls for prefix in pair)
            allowed = AllowList([url.text for url in named if url.is_local or url.origin == Url(home[0]).origin], home)
            self._lookers.append(Connection(own.log, allowed, check_sources=True).sources)
        self.allowed = own.sources.allowed.joined_with(each.allowed for each in reversed(self._lookers[1:]))
        """All that may be looked at. The receiver's checks may read it too."""

    def rewritten(self, url: str) -> tuple[str, str] | None:
        """Return the URL of a file's copy and the prefix that it is below, or None if no prefix applies."""
        for old, new in self._pairs:
            if moved := relocated_url(url, old, new):
                self._unused.discard(old)
                return moved, new
        self._unmatched = url
        return None

    def looker_for(self, url: str) -> Sources | None:
        return next((sources for sources in self._lookers if sources.allowed.allows(url)), None)

    def notes(self) -> list[str]:
        """Name the prefixes that may be mistyped: they fitted nothing, while other references went as they were."""
        if self._unmatched is None:
            return []
        kept = f"and some have kept URLs such as {self._unmatched}. To change those, relocate them on the other side."
        return [f"No new reference was below {old}, {kept}" for old in sorted(self._unused)]
